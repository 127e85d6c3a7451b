# brolly_internal is the whole product as a static library, for tests of its inner layers.
# brolly is the shared library that users load.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.c kernels/*.c)
if(WIN32)
  list(FILTER sources EXCLUDE REGEX "_posix\\.c$")
else()
  list(FILTER sources EXCLUDE REGEX "_windows\\.c$")
endif()

# A file named for an instruction set is compiled for it, and is only entered after a check.
function(brolly_instruction_set suffix)
  set(matching ${sources})
  list(FILTER matching INCLUDE REGEX "_${suffix}\\.c$")
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
    set_property(SOURCE ${matching} APPEND PROPERTY COMPILE_OPTIONS ${ARGN})
  endif()
endfunction()
set(avx2 -mavx2 -mfma -mf16c)
brolly_instruction_set(avx2 ${avx2})
brolly_instruction_set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)

set(cpu_kernels ${sources})
list(FILTER cpu_kernels INCLUDE REGEX "/kernels/([^/]*/)?[^/]*$")
set_property(SOURCE ${cpu_kernels} APPEND PROPERTY COMPILE_OPTIONS
             -fno-strict-aliasing -fno-math-errno)

add_library(brolly_internal STATIC ${sources} ${BROLLY_IMAGE_TABLE})
set_target_properties(brolly_internal PROPERTIES C_VISIBILITY_PRESET hidden)
target_compile_options(brolly_internal PRIVATE -Wmissing-prototypes -Wstrict-prototypes -Wvla
                       -ffunction-sections -fdata-sections)
target_compile_definitions(brolly_internal
  PRIVATE BROLLY_BUILDING_LIBRARY
  PUBLIC BROLLY_VERSION_STRING="${PROJECT_VERSION}"
         BROLLY_WITH_CUDA=$<BOOL:${BROLLY_WITH_CUDA}> BROLLY_WITH_HIP=$<BOOL:${BROLLY_WITH_HIP}>)
target_include_directories(brolly_internal SYSTEM PRIVATE ${BROLLY_ORT_INCLUDE}
                           ${BROLLY_ZSTD_INCLUDE})
target_link_libraries(brolly_internal PUBLIC ${BROLLY_ZSTD_LIBRARY} ${BROLLY_THREADS}
                      ${CMAKE_DL_LIBS} m)

add_library(brolly SHARED $<TARGET_OBJECTS:brolly_internal>)
target_link_libraries(brolly PRIVATE brolly_internal)
if(WIN32)
  # BROLLY_API marks the exports, and src/base/library_windows.c keeps the library loaded.
  set_target_properties(brolly PROPERTIES PREFIX "" LINKER_LANGUAGE C)
  target_link_options(brolly PRIVATE LINKER:--gc-sections LINKER:--no-insert-timestamp)
  return()
endif()
set(version_script ${CMAKE_CURRENT_LIST_DIR}/exports.map)
set_target_properties(brolly PROPERTIES LINKER_LANGUAGE C LINK_DEPENDS ${version_script})
# nodelete: ONNX Runtime may unload a plugin while its sessions and threads still live.
target_link_options(brolly PRIVATE LINKER:--version-script=${version_script} LINKER:-z,nodelete
                    LINKER:--gc-sections LINKER:--as-needed LINKER:-Bsymbolic-functions)
# A sanitizer's runtime comes from the program.
if(NOT BROLLY_SANITIZE)
  target_link_options(brolly PRIVATE LINKER:--no-undefined)
endif()

# The checkout's Python package uses the library in build/, whatever other build folders exist.
if(PROJECT_BINARY_DIR STREQUAL "${PROJECT_SOURCE_DIR}/build")
  set(package ${PROJECT_SOURCE_DIR}/python/onnxruntime_ep_brolly)
  add_custom_command(TARGET brolly POST_BUILD VERBATIM
    COMMAND ${CMAKE_COMMAND} -E make_directory ${package}
    COMMAND ${CMAKE_COMMAND} -E create_symlink ../../build/$<TARGET_FILE_NAME:brolly>
            ${package}/$<TARGET_FILE_NAME:brolly>)
endif()
