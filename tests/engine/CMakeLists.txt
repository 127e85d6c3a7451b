brolly_test_program(graph_test builder.c graph_test.c)
add_test(NAME engine.graph COMMAND graph_test)
set_tests_properties(engine.graph PROPERTIES LABELS "engine;cpu")

brolly_test_program(run_test bad_shapes.c builder.c run_test.c)
foreach(backend ${BROLLY_TEST_BACKENDS})
  add_test(NAME engine.run.${backend} COMMAND run_test ${backend})
  brolly_backend_environment(${backend} environment)
  set_tests_properties(engine.run.${backend} PROPERTIES ENVIRONMENT "${environment}"
                       LABELS "engine;${backend}")
endforeach()

if(NOT BROLLY_SANITIZE)
  brolly_test_program(scale_test builder.c scale_test.c)
  add_test(NAME engine.scale COMMAND scale_test)
  set_tests_properties(engine.scale PROPERTIES LABELS "engine;cpu")
endif()
