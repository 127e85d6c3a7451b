# The fake CUDA and HIP libraries, and the kernels compiled for the host that they run.
# docs/guide/fakes.md describes them.
set(vector_flags -mavx2 -mfma -mf16c -fno-math-errno -fno-strict-aliasing)

# AddressSanitizer's pass, made to call device/access.c at each load and store and do nothing else.
set(pass_options instrumentation-with-call-threshold=0 memory-access-callback-prefix=fake_check_
    kernel-mem-intrinsic-prefix stack=0 globals=0 opt-globals=0 opt-same-temp=0 opt-stack recover=0)
list(TRANSFORM pass_options PREPEND -mllvm=-asan-)
set(host_kernel_flags -x c++ -std=c++17 -O1 -gline-tables-only -fvisibility=hidden
    -ffreestanding -fno-exceptions -fexcess-precision=16 ${vector_flags}
    -fsanitize=alignment,array-bounds -fno-sanitize-recover=all ${pass_options}
    -I${CMAKE_CURRENT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR} -include prelude.h)
if(WIN32)
  set(system windows)
  # clang's driver does not offer the pass for Windows, so its front end is asked directly.
  list(APPEND host_kernel_flags --target=${CMAKE_C_COMPILER_TARGET} -fno-rtlib-defaultlib
       -Xclang -fsanitize=kernel-address)
  # GPU code is ELF on every system. The host's header serves, without what is particular to Linux.
  file(READ /usr/include/elf.h elf)
  string(REGEX REPLACE "#include <(bits/[a-z]+|features)\\.h>" "" elf "${elf}")
  file(GENERATE OUTPUT system/elf.h CONTENT "${elf}")
  include_directories(SYSTEM ${CMAKE_CURRENT_BINARY_DIR}/system)
else()
  set(system posix)
  list(APPEND host_kernel_flags -fPIC -fsanitize=kernel-address -fno-sanitize-recover=all)
endif()

# The fakes stand for the vendors' binaries, so they are never sanitized.
function(fake_library name folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.c)
  list(FILTER sources EXCLUDE REGEX "_(posix|windows)\\.c$")
  file(GLOB own_system ${folder}/*_${system}.c system_${system}.c)
  add_library(${name} MODULE ${sources} ${own_system} ${ARGN})
  set_target_properties(${name} PROPERTIES C_VISIBILITY_PRESET hidden)
  target_compile_options(${name} PRIVATE -O2 -fno-sanitize=all)
  if(WIN32)
    set_target_properties(${name} PROPERTIES PREFIX "")
    target_link_libraries(${name} PRIVATE winpthread)
    return()
  endif()
  target_link_options(${name} PRIVATE -fno-sanitize=all LINKER:--no-undefined LINKER:-z,nodelete)
  target_link_libraries(${name} PRIVATE Threads::Threads ${CMAKE_DL_LIBS} m)
endfunction()

# The kernels as `driver` runs them for the built chips that match `pattern`. Tests may bring their
# own, as tests/*/*.cu. Further arguments are the macros that the GPU compiler would define.
function(fake_kernels name driver pattern family wave_size)
  if(NOT BROLLY_BUILT_CHIPS MATCHES ${pattern})
    return()
  endif()
  file(GLOB units CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
       ${PROJECT_SOURCE_DIR}/tests/*/*.cu)
  # Of NVIDIA's chips, Hopper has every unit.
  string(REPLACE nvidia sm_90 chip ${name})
  brolly_units_for(${chip} own_units)
  list(TRANSFORM own_units REPLACE "^(.+)$" "kernels/\\1.cu")
  list(APPEND units ${own_units})
  set(defines -DFAKE_WAVE_SIZE=${wave_size} -DFAKE_NVIDIA=$<STREQUAL:${family},nvidia>)
  set(objects "")
  foreach(unit IN LISTS units)
    string(MAKE_C_IDENTIFIER ${name}_${unit} object)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${object}.o)
    add_custom_command(OUTPUT ${object}
      COMMAND ${CMAKE_C_COMPILER_LAUNCHER} ${BROLLY_CLANG} ${host_kernel_flags} ${ARGN}
              ${defines} -MD -MF ${object}.d -c ${PROJECT_SOURCE_DIR}/${unit}
              -o ${object}
      DEPENDS ${PROJECT_SOURCE_DIR}/${unit} DEPFILE ${object}.d
      COMMENT "Compiling ${unit} for the host as ${name}" VERBATIM)
    list(APPEND objects ${object})
  endforeach()
  fake_library(fake_kernels_${name} device ${objects})
  target_compile_options(fake_kernels_${name} PRIVATE ${vector_flags} ${defines})
  add_dependencies(${driver} fake_kernels_${name})
endfunction()

# The default device is the first of the further arguments that is built, or else any built chip.
function(fake_driver backend pattern)
  set(built ${BROLLY_BUILT_CHIPS})
  list(FILTER built INCLUDE REGEX "^${pattern}[0-9a]+$")
  foreach(chip IN LISTS ARGN built)
    if(chip IN_LIST built)
      fake_library(fake_${backend} driver)
      target_compile_definitions(fake_${backend} PRIVATE FAKE_HIP=$<STREQUAL:${backend},hip>
                                 FAKE_DEFAULT_CHIP="${chip}")
      return()
    endif()
  endforeach()
endfunction()

fake_driver(cuda sm_ sm_90 sm_80)
fake_driver(hip gfx gfx942 gfx1151)
fake_kernels(nvidia fake_cuda sm_ nvidia 32)
fake_kernels(gfx942 fake_hip "gfx90a|gfx942" amd 64 -D__GFX9__)
fake_kernels(gfx950 fake_hip gfx950 amd 64 -D__GFX9__ -D__gfx950__)
fake_kernels(gfx1030 fake_hip gfx1030 amd 32 -D__GFX10__)
fake_kernels(gfx1151 fake_hip "gfx11[0-9]" amd 32 -D__GFX11__)
fake_kernels(gfx1201 fake_hip "gfx12[0-9]" amd 32 -D__GFX12__)

if(WIN32)
  return()
endif()

# The fakes' own tests, which show that each check can fail.
foreach(chip sm_90 gfx942 gfx1151)
  if(NOT chip IN_LIST BROLLY_BUILT_CHIPS)
    continue()
  endif()
  if(NOT TARGET fake_test)
    add_executable(fake_test fake_test.c)
    # As Python does, which puts the linker's symbols of the program ahead of a library's.
    set_target_properties(fake_test PROPERTIES ENABLE_EXPORTS ON)
    target_link_libraries(fake_test PRIVATE ${BROLLY_CMOCKA_LIBRARY} ${CMAKE_DL_LIBS})
  endif()
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/flawed.cu)
  set(image ${CMAKE_CURRENT_BINARY_DIR}/flawed_${chip})
  brolly_kernel_commands(${chip} ${source} ${image})
  add_custom_command(OUTPUT ${image} ${commands} DEPENDS ${source} flawed.h VERBATIM)
  add_custom_target(fake_test_${chip} DEPENDS ${image})
  set(backend hip)
  if(chip MATCHES sm_)
    set(backend cuda)
  endif()
  add_dependencies(fake_test fake_test_${chip} fake_${backend})
  add_test(NAME fake_${chip} COMMAND fake_test $<TARGET_FILE:fake_${backend}> ${image})
  set_tests_properties(fake_${chip} PROPERTIES LABELS ${backend} ENVIRONMENT FAKE_GPU_ARCH=${chip})
endforeach()
