set(folders ${BROLLY_BUILT_CHIPS})
list(FILTER folders INCLUDE REGEX "^gfx")
list(TRANSFORM folders PREPEND ${PROJECT_BINARY_DIR}/kernels/)
if(folders AND NOT BROLLY_KERNELS_FROM)
  add_test(NAME amd.code
           COMMAND ${BROLLY_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/check_code.py ${folders})
  set_tests_properties(amd.code PROPERTIES LABELS hip)
endif()
