# What the library is built with. tools/bootstrap puts whatever the system lacks under .deps/.
set(BROLLY_DEPS ${PROJECT_SOURCE_DIR}/.deps)

# `what` names the thing, and the package that has it. A path that the user gave may be wrong too.
function(brolly_require variable what)
  if(NOT ${variable} OR (IS_ABSOLUTE "${${variable}}" AND NOT EXISTS "${${variable}}"))
    message(FATAL_ERROR "Cannot find ${what}. Run tools/bootstrap, or set -D${variable}=PATH.")
  endif()
endfunction()

# On Windows, the C library has the threads.
if(NOT WIN32)
  find_package(Threads REQUIRED)
  set(BROLLY_THREADS Threads::Threads)
endif()

find_path(BROLLY_ORT_INCLUDE onnxruntime_ep_c_api.h
          HINTS ${BROLLY_DEPS}/onnxruntime/include
          PATH_SUFFIXES onnxruntime onnxruntime/core/session)
brolly_require(BROLLY_ORT_INCLUDE "the C headers of ONNX Runtime (its release archives have them)")
file(STRINGS ${BROLLY_ORT_INCLUDE}/onnxruntime_c_api.h api REGEX "^#define ORT_API_VERSION ")
string(REGEX MATCH "[0-9]+" api "${api}")
if(api LESS 26)
  message(FATAL_ERROR "${BROLLY_ORT_INCLUDE} holds the headers of ONNX Runtime 1.${api}, but "
          "building needs 1.26 or newer. Run tools/bootstrap, or set -DBROLLY_ORT_INCLUDE=PATH.")
endif()

if(WIN32 AND NOT BROLLY_ZSTD_LIBRARY)
  # Debian and conda-forge have no zstd built for mingw-w64, so its decoder is compiled here.
  find_path(BROLLY_ZSTD_INCLUDE decompress/zstd_decompress.c HINTS ${BROLLY_DEPS}/windows/zstd/lib)
  brolly_require(BROLLY_ZSTD_INCLUDE "the lib folder of zstd's source")
  file(GLOB sources ${BROLLY_ZSTD_INCLUDE}/common/*.c ${BROLLY_ZSTD_INCLUDE}/decompress/*.c)
  add_library(zstd_decoder STATIC ${sources})
  target_compile_definitions(zstd_decoder PRIVATE ZSTD_DISABLE_ASM DYNAMIC_BMI2=0)
  target_compile_options(zstd_decoder PRIVATE -w -ffunction-sections)
  set(BROLLY_ZSTD_LIBRARY zstd_decoder)
else()
  find_library(BROLLY_ZSTD_LIBRARY NAMES libzstd.a zstd)
  brolly_require(BROLLY_ZSTD_LIBRARY "the zstd library (libzstd-dev)")
  find_path(BROLLY_ZSTD_INCLUDE zstd.h)
  brolly_require(BROLLY_ZSTD_INCLUDE "zstd.h (libzstd-dev)")
endif()
