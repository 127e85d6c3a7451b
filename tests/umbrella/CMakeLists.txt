add_library(stand_in MODULE stand_in.c)
target_include_directories(stand_in SYSTEM PRIVATE ${BROLLY_ORT_INCLUDE})
target_link_libraries(stand_in PRIVATE ${CMAKE_DL_LIBS})

# These register and unregister the library, so they have a process apart from the other tests.
if(NOT BROLLY_SANITIZE)
  foreach(backend IN LISTS BROLLY_TEST_BACKENDS)
    brolly_add_pytest(umbrella.${backend} ${backend} umbrella tests/umbrella)
  endforeach()
endif()
