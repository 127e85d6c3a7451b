# Seeded generators. FUZZ_SECONDS=600 makes a campaign of each; see docs/guide/testing.md.
if(BROLLY_SANITIZE MATCHES thread OR WIN32)
  return()
endif()

file(GLOB lowering CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/onnx/*)
add_custom_command(OUTPUT vocabulary.inc DEPENDS vocabulary.py ${lowering} VERBATIM
  COMMAND ${BROLLY_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/vocabulary.py vocabulary.inc)
brolly_test_program(node_fuzz campaign.c first_cases.c node_case.c node_fuzz.c node_trial.c
                    vocabulary.inc)
target_link_options(node_fuzz PRIVATE LINKER:--wrap=posix_memalign)
target_include_directories(node_fuzz PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
foreach(backend IN LISTS BROLLY_TEST_BACKENDS)
  # The fake GPUs check every access by themselves.
  if(backend STREQUAL cpu OR NOT BROLLY_SANITIZE)
    brolly_backend_environment(${backend} environment)
    add_test(NAME fuzz.nodes.${backend} COMMAND node_fuzz ${backend} 20000)
    set_tests_properties(fuzz.nodes.${backend} PROPERTIES LABELS "fuzz;${backend}"
                         ENVIRONMENT "${environment};FAKE_GPU_MEMORY=67108864")
  endif()
endforeach()

brolly_test_program(settings_fuzz campaign.c settings_fuzz.c)
target_include_directories(settings_fuzz SYSTEM PRIVATE ${BROLLY_ORT_INCLUDE})
foreach(subject options delegates)
  add_test(NAME fuzz.${subject} COMMAND settings_fuzz ${subject} 10000)
  set_tests_properties(fuzz.${subject} PROPERTIES LABELS fuzz)
endforeach()
