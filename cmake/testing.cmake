# What the CMakeLists.txt of each test folder uses.
find_library(BROLLY_CMOCKA_LIBRARY cmocka)
brolly_require(BROLLY_CMOCKA_LIBRARY "cmocka (libcmocka-dev)")

# C programs use the ONNX Runtime in the Python environment, unless told another.
if(NOT BROLLY_ORT_LIBRARY)
  execute_process(OUTPUT_VARIABLE package OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND ${BROLLY_PYTHON}
    -c "import importlib.util as util; print(util.find_spec('onnxruntime').origin)")
  cmake_path(GET package PARENT_PATH package)
  file(GLOB BROLLY_ORT_LIBRARY ${package}/capi/libonnxruntime.so.*)
  brolly_require(BROLLY_ORT_LIBRARY "ONNX Runtime's library (the onnxruntime wheel)")
endif()

# The backends that this build can test: the CPU, and each fake driver that has code to load.
set(BROLLY_TEST_BACKENDS cpu)
if(BROLLY_BUILT_CHIPS MATCHES sm_)
  list(APPEND BROLLY_TEST_BACKENDS cuda)
endif()
if(BROLLY_BUILT_CHIPS MATCHES gfx)
  list(APPEND BROLLY_TEST_BACKENDS hip)
endif()

# Sets `out` to the environment in which `backend` is the only one with a GPU, a fake one.
function(brolly_backend_environment backend out)
  set(cuda /none)
  set(hip /none)
  set(${backend} ${PROJECT_BINARY_DIR}/tests/fake/libfake_${backend}.so)
  set(${out} BROLLY_CUDA_LIBRARY=${cuda} BROLLY_HIP_LIBRARY=${hip} PARENT_SCOPE)
endfunction()

# A cmocka program that can call every layer of the product. The caller adds the tests.
function(brolly_test_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE brolly_internal ${BROLLY_CMOCKA_LIBRARY})
endfunction()
