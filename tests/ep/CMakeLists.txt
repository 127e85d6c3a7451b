brolly_test_program(ep_logic_test logic_test.c)
add_test(NAME ep.logic COMMAND ep_logic_test)
set_tests_properties(ep.logic PROPERTIES LABELS cpu)

add_executable(ep_test host.c factory_test.c memory_test.c stream_test.c main.c)
target_include_directories(ep_test SYSTEM PRIVATE ${BROLLY_ORT_INCLUDE})
target_link_libraries(ep_test PRIVATE ${BROLLY_CMOCKA_LIBRARY} ${CMAKE_DL_LIBS})
add_dependencies(ep_test brolly stand_in)

# ONNX Runtime is not instrumented, so ThreadSanitizer cannot see its locks.
if(BROLLY_SANITIZE MATCHES thread)
  return()
endif()
foreach(backend IN LISTS BROLLY_TEST_BACKENDS)
  brolly_backend_environment(${backend} environment)
  add_test(NAME ep.${backend} COMMAND ep_test ${backend} $<TARGET_FILE:brolly> ${BROLLY_ORT_LIBRARY}
           $<TARGET_FILE:stand_in>)
  set_tests_properties(ep.${backend} PROPERTIES LABELS ${backend} TIMEOUT 300
                       ENVIRONMENT "${environment};FAKE_GPU_COUNT=2")
  add_test(NAME ep.${backend}.cycles COMMAND ep_test ${backend} $<TARGET_FILE:brolly>
           ${BROLLY_ORT_LIBRARY} $<TARGET_FILE:stand_in>)
  set_tests_properties(ep.${backend}.cycles PROPERTIES LABELS slow
                       ENVIRONMENT "${environment};FAKE_GPU_COUNT=2;EP_TEST_CYCLES=1000")
endforeach()
