# What the library is built with. tools/bootstrap puts whatever the system lacks under .deps/.
set(BROLLY_DEPS ${PROJECT_SOURCE_DIR}/.deps)

function(brolly_require variable what)
  if(NOT ${variable})
    message(FATAL_ERROR "Cannot find ${what}. Run tools/bootstrap, or set -D${variable}=PATH.")
  endif()
endfunction()

find_package(Threads REQUIRED)

find_path(BROLLY_ORT_INCLUDE onnxruntime_ep_c_api.h
          HINTS ${BROLLY_DEPS}/onnxruntime/include
          PATH_SUFFIXES onnxruntime onnxruntime/core/session)
brolly_require(BROLLY_ORT_INCLUDE "the C headers of ONNX Runtime 1.26 or newer")

find_library(BROLLY_ZSTD_LIBRARY NAMES libzstd.a zstd)
brolly_require(BROLLY_ZSTD_LIBRARY "the zstd library (libzstd-dev)")
