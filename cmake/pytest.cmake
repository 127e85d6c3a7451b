# The Python tests, once for each backend. ONNX Runtime is not built with a sanitizer, so a
# sanitized library needs its runtime preloaded, and gets only the operator and bad-input tests.
set(selection --ignore=tests/umbrella)
set(sanitizer_environment "")
if(BROLLY_SANITIZE MATCHES address)
  execute_process(OUTPUT_VARIABLE runtime OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND
    ${CMAKE_C_COMPILER} -print-file-name=libclang_rt.asan-${CMAKE_SYSTEM_PROCESSOR}.so)
  # The runtime looks up the C++ library's exception entry points when it starts.
  set(sanitizer_environment "LD_PRELOAD=${runtime} libstdc++.so.6"
      ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1)
  # A report goes to the process's own stderr, and would be lost in pytest's capture.
  set(selection --capture=sys tests/ep tests/operators tests/models/test_bad_input.py
      tests/models/test_loading.py)
  # ONNX Runtime asks `new` for that memory, and the sanitizer's `new` aborts where it should throw.
  list(APPEND selection --deselect=tests/models/test_bad_input.py::test_run_that_needs_a_terabyte)
  # The real HIP needs a newer C++ library than the one that is preloaded.
  list(APPEND selection
       --deselect=tests/ep/test_devices.py::TestFindingHip::test_a_loaded_copy_comes_first)
endif()

# Further arguments go to pytest.
function(brolly_add_pytest name backend label)
  brolly_backend_environment(${backend} environment)
  add_test(NAME ${name} COMMAND ${BROLLY_PYTHON} -m pytest -q -p no:cacheprovider
           --backend=${backend} --library=$<TARGET_FILE:brolly> ${ARGN})
  set_tests_properties(${name} PROPERTIES WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} LABELS ${label}
                       ENVIRONMENT "${environment};${sanitizer_environment}" COST 100 TIMEOUT 3600)
endfunction()

if(NOT BROLLY_SANITIZE MATCHES thread)
  foreach(backend IN LISTS BROLLY_TEST_BACKENDS)
    brolly_add_pytest(pytest.${backend} ${backend} ${backend} ${selection} -m "not slow")
    brolly_add_pytest(pytest.${backend}.slow ${backend} slow ${selection} -m slow)
  endforeach()
endif()
