# ONNX Runtime is not instrumented, so ThreadSanitizer cannot see its locks.
if(BROLLY_SANITIZE MATCHES thread)
  return()
endif()

find_path(BROLLY_VULKAN_INCLUDE vulkan/vulkan.h)
find_library(BROLLY_VULKAN_LIBRARY vulkan)
find_file(BROLLY_LAVAPIPE NAMES lvp_icd.${CMAKE_SYSTEM_PROCESSOR}.json lvp_icd.json
          HINTS ${BROLLY_DEPS}/vulkan/share/vulkan/icd.d PATHS /usr/share/vulkan/icd.d)
if(NOT (BROLLY_VULKAN_INCLUDE AND BROLLY_VULKAN_LIBRARY AND BROLLY_LAVAPIPE))
  add_test(NAME interop.files COMMAND ${CMAKE_COMMAND} -E echo "Missing. Run tools/bootstrap test.")
  set_tests_properties(interop.files PROPERTIES LABELS interop FAIL_REGULAR_EXPRESSION Missing)
  return()
endif()

add_executable(interop_test ../ep/host.c lavapipe.c scene.c memory_test.c fence_test.c main.c)
target_include_directories(interop_test SYSTEM PRIVATE ${BROLLY_ORT_INCLUDE}
                           ${BROLLY_VULKAN_INCLUDE})
target_link_libraries(interop_test PRIVATE ${BROLLY_CMOCKA_LIBRARY} ${BROLLY_VULKAN_LIBRARY}
                      ${CMAKE_DL_LIBS})
add_dependencies(interop_test brolly)

get_directory_property(ort_library DIRECTORY ../ep DEFINITION BROLLY_ORT_LIBRARY)
set(vulkan VK_ICD_FILENAMES=${BROLLY_LAVAPIPE} VK_LOADER_LAYERS_DISABLE=~implicit~
    XDG_RUNTIME_DIR=${CMAKE_CURRENT_BINARY_DIR} MESA_SHADER_CACHE_DISABLE=true)
foreach(backend IN LISTS BROLLY_TEST_BACKENDS)
  brolly_backend_environment(${backend} environment)
  add_test(NAME interop.${backend}
           COMMAND interop_test ${backend} $<TARGET_FILE:brolly> ${ort_library})
  set_tests_properties(interop.${backend} PROPERTIES LABELS "interop;${backend}" TIMEOUT 120
                       ENVIRONMENT "${environment};${vulkan};FAKE_GPU_COUNT=2")
endforeach()
