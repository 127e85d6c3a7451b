# One suite for every backend: the promises, and the stress catalogue at three scales.
file(GLOB sources CONFIGURE_DEPENDS *.c)
brolly_test_program(runtime_test ${sources})
foreach(call malloc calloc posix_memalign realpath free pthread_create pread pwrite fdatasync)
  target_link_options(runtime_test PRIVATE LINKER:--wrap=${call})
endforeach()

# The public headers stand alone, in C and in C++.
file(GLOB headers ${PROJECT_SOURCE_DIR}/include/brolly/*.h)
foreach(standard c11 c++11)
  string(REPLACE 11 "" language ${standard})
  add_test(NAME runtime_headers_${language}
           COMMAND ${CMAKE_C_COMPILER} -x ${language} -std=${standard} -pedantic -Wall -Wextra
                   -Werror -fsyntax-only -I${PROJECT_SOURCE_DIR}/include ${headers})
  set_tests_properties(runtime_headers_${language} PROPERTIES LABELS runtime)
endforeach()

function(runtime_tests backend chip)
  set(code none)
  if(chip)
    if(NOT chip IN_LIST BROLLY_BUILT_CHIPS)
      return()
    endif()
    set(source ${CMAKE_CURRENT_SOURCE_DIR}/kernels.cu)
    set(code ${CMAKE_CURRENT_BINARY_DIR}/kernels_${chip})
    brolly_kernel_commands(${chip} ${source} ${code})
    add_custom_command(OUTPUT ${code} ${commands} DEPENDS ${source} kernels.h VERBATIM)
    add_custom_target(runtime_kernels_${chip} DEPENDS ${code})
    add_dependencies(runtime_test runtime_kernels_${chip})
  endif()
  brolly_backend_environment(${backend} environment)
  add_test(NAME runtime_${backend} COMMAND runtime_test ${backend} ${code} quick)
  add_test(NAME runtime_stress_${backend} COMMAND runtime_test ${backend} ${code} full)
  set_tests_properties(runtime_${backend} PROPERTIES LABELS runtime)
  set_tests_properties(runtime_stress_${backend} PROPERTIES LABELS stress TIMEOUT 14400)
  set_tests_properties(runtime_${backend} runtime_stress_${backend} PROPERTIES
                       ENVIRONMENT "${environment};FAKE_GPU_ARCH=${chip}")
endfunction()

runtime_tests(cpu "")
runtime_tests(cuda sm_90)
runtime_tests(hip gfx942)
