# Builds with `tools/fetch_conda.py toolchain`, for any x86-64 Linux with glibc 2.28 or newer.
cmake_path(SET toolchain NORMALIZE ${CMAKE_CURRENT_LIST_DIR}/../.deps/toolchain)
set(CMAKE_C_COMPILER ${toolchain}/bin/clang-22)
set(CMAKE_SYSROOT ${toolchain}/x86_64-conda-linux-gnu/sysroot)
set(CMAKE_EXE_LINKER_FLAGS_INIT "-fuse-ld=lld --rtlib=compiler-rt --unwindlib=none")
set(CMAKE_SHARED_LINKER_FLAGS_INIT ${CMAKE_EXE_LINKER_FLAGS_INIT})
set(CMAKE_SKIP_RPATH ON)

set(BROLLY_CLANG ${CMAKE_C_COMPILER} CACHE FILEPATH "")
set(BROLLY_PTXAS ${toolchain}/bin/ptxas CACHE FILEPATH "")
set(BROLLY_ZSTD ${toolchain}/bin/zstd CACHE FILEPATH "")
set(BROLLY_ZSTD_LIBRARY ${toolchain}/lib/libzstd.a CACHE FILEPATH "")
set(BROLLY_ZSTD_INCLUDE ${toolchain}/include CACHE PATH "")
