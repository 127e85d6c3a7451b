# The Python tests, once for each backend. ONNX Runtime is not built with a sanitizer, so a
# sanitized library needs its runtime preloaded, and only the operator tests are worth their time.
if(BROLLY_SANITIZE MATCHES thread)
  return()
endif()

set(selection "")
set(sanitizer_environment "")
if(BROLLY_SANITIZE MATCHES address)
  execute_process(OUTPUT_VARIABLE runtime OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND
    ${CMAKE_C_COMPILER} -print-file-name=libclang_rt.asan-${CMAKE_SYSTEM_PROCESSOR}.so)
  # The runtime looks up the C++ library's exception entry points when it starts.
  set(sanitizer_environment "LD_PRELOAD=${runtime} libstdc++.so.6" ASAN_OPTIONS=detect_leaks=0)
  set(selection tests/operators)
endif()

foreach(backend IN LISTS BROLLY_TEST_BACKENDS)
  brolly_backend_environment(${backend} environment)
  set(pytest ${BROLLY_PYTHON} -m pytest -q -p no:cacheprovider --backend=${backend}
      --library=$<TARGET_FILE:brolly> ${selection})
  add_test(NAME pytest.${backend} COMMAND ${pytest} -m "not slow")
  add_test(NAME pytest.${backend}.slow COMMAND ${pytest} -m slow)
  set_tests_properties(pytest.${backend} pytest.${backend}.slow PROPERTIES
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} ENVIRONMENT "${environment};${sanitizer_environment}"
    LABELS ${backend} COST 100)
  set_tests_properties(pytest.${backend}.slow PROPERTIES LABELS slow TIMEOUT 7200)
endforeach()
