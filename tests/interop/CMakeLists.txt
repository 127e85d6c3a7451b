# ONNX Runtime is not instrumented, so ThreadSanitizer cannot see its locks.
if(BROLLY_SANITIZE MATCHES thread)
  return()
endif()

if(NOT (Vulkan_FOUND AND PNG_FOUND AND BROLLY_GLSLANG AND BROLLY_LAVAPIPE))
  add_test(NAME interop.files COMMAND ${CMAKE_COMMAND} -E echo "Missing. Run tools/bootstrap test.")
  set_tests_properties(interop.files PROPERTIES LABELS interop FAIL_REGULAR_EXPRESSION Missing)
  return()
endif()

add_executable(interop_test ../ep/host.c lavapipe.c scene.c memory_test.c fence_test.c main.c)
target_include_directories(interop_test SYSTEM PRIVATE ${BROLLY_ORT_INCLUDE})
target_link_libraries(interop_test PRIVATE ${BROLLY_CMOCKA_LIBRARY} Vulkan::Vulkan ${CMAKE_DL_LIBS})
add_dependencies(interop_test brolly)

add_library(pose_as_gpu MODULE pose_as_gpu.c)
target_link_libraries(pose_as_gpu PRIVATE Vulkan::Vulkan Threads::Threads ${CMAKE_DL_LIBS})

set(vulkan VK_ICD_FILENAMES=${BROLLY_LAVAPIPE} VK_LOADER_LAYERS_DISABLE=~implicit~
    XDG_RUNTIME_DIR=${CMAKE_CURRENT_BINARY_DIR} MESA_SHADER_CACHE_DISABLE=true)
foreach(backend IN LISTS BROLLY_TEST_BACKENDS)
  brolly_backend_environment(${backend} environment)
  add_test(NAME interop.${backend}
           COMMAND interop_test ${backend} $<TARGET_FILE:brolly> ${BROLLY_ORT_LIBRARY})
  set_tests_properties(interop.${backend} PROPERTIES LABELS "interop;${backend}" TIMEOUT 120
                       ENVIRONMENT "${environment};${vulkan};FAKE_GPU_COUNT=2")
  if(BROLLY_INTEROP_PROGRAMS)
    add_test(NAME interop.${backend}.programs WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
             COMMAND ${BROLLY_PYTHON} -m pytest -q -p no:cacheprovider --backend=${backend}
                     --library=$<TARGET_FILE:brolly> tests/interop/check_programs.py)
    set_tests_properties(interop.${backend}.programs PROPERTIES LABELS "interop;${backend}"
                         TIMEOUT 300 ENVIRONMENT "${environment};${vulkan}")
  endif()
endforeach()
