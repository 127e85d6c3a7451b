# tests/python/test_examples.py links this against the ONNX Runtime under test, and runs it.
add_library(run_model OBJECT run_model.c)
target_include_directories(run_model SYSTEM PRIVATE ${BROLLY_ORT_INCLUDE})

add_executable(stream_file stream_file.c)
target_link_libraries(stream_file PRIVATE brolly)
foreach(backend IN LISTS BROLLY_TEST_BACKENDS)
  brolly_backend_environment(${backend} environment)
  add_test(NAME example_stream_file_${backend}
           COMMAND sh -c "seq 4000000 > $1 && \"$0\" $1; rm $1" $<TARGET_FILE:stream_file>
                   lines_${backend})
  set_tests_properties(example_stream_file_${backend} PROPERTIES LABELS runtime
                       ENVIRONMENT "${environment}"
                       PASS_REGULAR_EXPRESSION "^4000000 lines, through ${backend}\n$")
endforeach()

if(BROLLY_INTEROP_PROGRAMS)
  add_subdirectory(interop)
endif()
