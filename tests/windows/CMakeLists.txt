# The tests of the Windows build, which run under Wine. docs/guide/testing.md describes them.
if(WIN32)
  include(programs.cmake)
  return()
endif()
if(BROLLY_SANITIZE)
  return()
endif()

# They start by making that build, which takes its GPU code from this one if it can.
set(kernels "")
if(sm_90 IN_LIST BROLLY_BUILT_CHIPS AND gfx1151 IN_LIST BROLLY_BUILT_CHIPS)
  set(kernels ${PROJECT_BINARY_DIR})
endif()
set(build ${PROJECT_BINARY_DIR}/windows)
add_test(NAME windows.configure COMMAND ${CMAKE_COMMAND} -S ${PROJECT_SOURCE_DIR} -B ${build}
         -G ${CMAKE_GENERATOR} --toolchain ${PROJECT_SOURCE_DIR}/cmake/mingw.cmake
         "-DBROLLY_CHIPS=sm_90 gfx1151" -DBROLLY_KERNELS_FROM=${kernels}
         -DCMAKE_C_COMPILER_LAUNCHER=${CMAKE_C_COMPILER_LAUNCHER})
add_test(NAME windows.build COMMAND ${CMAKE_COMMAND} --build ${build} -j 2)
set(wine ${CMAKE_CURRENT_SOURCE_DIR}/wine.sh ${build})
add_test(NAME wine.start COMMAND ${wine} start)
add_test(NAME wine.stop COMMAND ${wine} stop)
set_tests_properties(windows.configure PROPERTIES FIXTURES_SETUP windows_folder)
set_tests_properties(windows.build PROPERTIES FIXTURES_REQUIRED windows_folder
                     FIXTURES_SETUP windows_build PROCESSORS 2 TIMEOUT 3600)
set_tests_properties(wine.start PROPERTIES FIXTURES_REQUIRED windows_build FIXTURES_SETUP wine)
set_tests_properties(wine.stop PROPERTIES FIXTURES_CLEANUP wine)

# Runs the further arguments where `backend` is the only one with GPUs, two fake ones.
function(wine_test name backend)
  set(environment FAKE_GPU_COUNT=2 BROLLY_CUDA_LIBRARY= BROLLY_HIP_LIBRARY=)
  if(NOT backend STREQUAL cpu)
    string(TOUPPER ${backend} vendor)
    list(APPEND environment BROLLY_${vendor}_LIBRARY=./fake_${backend}.dll STAND_IN_MEMORY=hip)
  endif()
  add_test(NAME windows.${name} COMMAND ${wine} ${ARGN})
  set_tests_properties(windows.${name} PROPERTIES LABELS windows FIXTURES_REQUIRED wine TIMEOUT 300
                       ENVIRONMENT "${environment}")
endfunction()

function(expect_output name pattern)
  set_tests_properties(windows.${name} PROPERTIES PASS_REGULAR_EXPRESSION ${pattern})
endfunction()

wine_test(system cpu windows_test.exe system)
wine_test(cpu cpu windows_test.exe cpu)
wine_test(example.cpu cpu d3d12_frames.exe)
expect_output(example.cpu "needs a GPU")
foreach(backend cuda hip)
  wine_test(${backend} ${backend} windows_test.exe ${backend})
  wine_test(example.${backend} ${backend} d3d12_frames.exe)
  # The colour is what ONNX Runtime's CPU provider makes of that frame.
  expect_output(example.${backend} "0.5261 0.4856 0.4698[\r\n]+4 runs on brolly's ${backend}")
  wine_test(rule.${backend} ${backend} windows_test.exe ${backend} gpu_waits_first)
  expect_output(rule.${backend} "the wait for 1 is submitted before its signal")
endforeach()
wine_test(rule.d3d12 cuda windows_test.exe cuda queue_waits_first)
expect_output(rule.d3d12 "the wait for 1 precedes its signal")

set(site "${build}/site é站")
add_test(NAME windows.exports COMMAND ${BROLLY_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/check_package.py
         ${build}/brolly.dll ${site})
set_tests_properties(windows.exports PROPERTIES LABELS windows FIXTURES_REQUIRED windows_build
                     FIXTURES_SETUP windows_wheel)

# Further arguments go to a Python for Windows, which has that wheel.
function(wine_python_test name backend)
  wine_test(python.${name} ${backend} ${BROLLY_DEPS}/windows-python/python.exe ${ARGN})
  set_property(TEST windows.python.${name} APPEND PROPERTY ENVIRONMENT PYTHONPATH=Z:${site})
  set_tests_properties(windows.python.${name} PROPERTIES LABELS slow TIMEOUT 900
                       FIXTURES_REQUIRED "wine;windows_wheel")
endfunction()

foreach(backend cpu cuda hip)
  wine_python_test(selftest.${backend} ${backend} -m onnxruntime_ep_brolly selftest)
endforeach()
# Windows forbids three of these names and ONNX Runtime the fourth, and Wine makes no links.
set(selection "not hub_cache and not (any_path and (quotes or newline or dots or long))")
set(suites engine/test_trace.py models/test_concurrency.py models/test_loading.py
    operators/test_elementwise.py operators/test_products.py)
list(TRANSFORM suites PREPEND Z:${PROJECT_SOURCE_DIR}/tests/)
wine_python_test(pytest cpu -m pytest -q -p no:cacheprovider -o pythonpath=tests -m "not slow"
                 -k ${selection} --library=Z:${build}/brolly.dll ${suites})
set_property(TEST windows.python.pytest APPEND PROPERTY ENVIRONMENT PYTHONUTF8=1)
