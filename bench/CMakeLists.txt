add_executable(runtime_bench runtime_bench.c)
target_link_libraries(runtime_bench PRIVATE brolly_internal)

if(BROLLY_INTEROP_PROGRAMS)
  add_subdirectory(interop)
endif()
