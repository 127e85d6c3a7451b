# A toolchain file: builds for 64-bit Windows with clang, against mingw-w64's headers and libraries.
# GCC will not do, since on Windows it does not align the stack for AVX.
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR AMD64)
set(CMAKE_C_COMPILER clang-22)
set(CMAKE_C_COMPILER_TARGET x86_64-w64-mingw32)
set(CMAKE_RC_COMPILER x86_64-w64-mingw32-windres)

# clang 22 does not recognise the name of Debian's folder for libgcc.
execute_process(COMMAND x86_64-w64-mingw32-gcc-win32 -print-libgcc-file-name
                OUTPUT_VARIABLE libgcc OUTPUT_STRIP_TRAILING_WHITESPACE)
if(NOT libgcc)
  message(FATAL_ERROR "Cannot find mingw-w64. Run `tools/bootstrap windows`.")
endif()
cmake_path(GET libgcc PARENT_PATH libgcc_folder)
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-fuse-ld=lld -static -L${libgcc_folder}")
endforeach()
