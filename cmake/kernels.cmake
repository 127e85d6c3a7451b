# Compiles each kernels/<family>/<unit>.cu for each chip, into kernels/<chip>/<family>_<unit>.

# sm_80 also serves sm_86 to sm_89. compute_90 is PTX, for chips later than those listed.
set(nvidia_chips sm_75 sm_80 sm_90 sm_100 sm_120 compute_90)
set(amd_chips gfx942 gfx90a gfx950 gfx1030 gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1200
    gfx1201 gfx9-4-generic gfx10-3-generic gfx11-generic gfx12-generic)

# Sets `out` to the entry of those lists whose code runs on `chip`, or to nothing.
function(brolly_code_for chip out)
  set(code "")
  if(chip IN_LIST nvidia_chips OR chip IN_LIST amd_chips)
    set(code ${chip})
  elseif(chip MATCHES "^sm_(8|9|10|12)[0-9]a?$")
    set(code sm_${CMAKE_MATCH_1}0)
  elseif(chip MATCHES "^sm_[1-9][0-9][0-9]$")
    set(code compute_90)
  elseif(chip MATCHES "^gfx103.$")
    set(code gfx10-3-generic)
  elseif(chip MATCHES "^gfx(11[05].|120.)$")
    string(SUBSTRING ${chip} 0 5 family)
    set(code ${family}-generic)
  elseif(chip MATCHES "^(sm_|gfx)[0-9a-f]+$")
    message(WARNING "brolly has no kernels for ${chip}.")
  else()
    message(FATAL_ERROR "BROLLY_CHIPS holds ${chip}; a chip is named like sm_90 or gfx942.")
  endif()
  set(${out} ${code} PARENT_SCOPE)
endfunction()

string(REGEX REPLACE "[ ,]+" ";" asked "${BROLLY_CHIPS}")
if(asked STREQUAL "all")
  set(asked ${nvidia_chips} ${amd_chips})
endif()
set(chips "")
foreach(chip ${asked})
  brolly_code_for(${chip} code)
  list(APPEND chips ${code})
endforeach()
list(REMOVE_DUPLICATES chips)
if(NOT BROLLY_WITH_CUDA)
  list(REMOVE_ITEM chips ${nvidia_chips})
endif()
if(NOT BROLLY_WITH_HIP)
  list(REMOVE_ITEM chips ${amd_chips})
endif()
set(BROLLY_BUILT_CHIPS ${chips})

if(chips)
  find_program(BROLLY_CLANG clang-22 HINTS ${BROLLY_DEPS}/bin)
  brolly_require(BROLLY_CLANG "clang 22, which compiles the GPU kernels (clang-22)")
endif()
if(chips MATCHES gfx)
  execute_process(COMMAND ${BROLLY_CLANG} -print-prog-name=ld.lld OUTPUT_VARIABLE lld
                  OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(NOT EXISTS "${lld}")
    message(FATAL_ERROR "Cannot find lld, which links AMD's kernels (lld-22). Run tools/bootstrap.")
  endif()
endif()
if(chips MATCHES "sm_|compute_")
  file(GLOB ptxas_folders ${PROJECT_SOURCE_DIR}/.venv/lib/*/site-packages/nvidia/cuda_nvcc/bin)
  find_program(BROLLY_PTXAS ptxas HINTS ${ptxas_folders})
  brolly_require(BROLLY_PTXAS "ptxas 12.8 or newer (the nvidia-cuda-nvcc-cu12 wheel)")
endif()

set(kernel_flags -std=c++17 -ffreestanding -fno-strict-aliasing -O3 --cuda-device-only -nogpuinc
    -nogpulib -Wall -Wextra -Wshadow -Werror -Wno-missing-field-initializers
    -I${PROJECT_SOURCE_DIR})

# Sets `commands` to what turns `source` into `image`, and leaves the assembly beside it to read.
# ptxas and lld refuse undefined symbols.
function(brolly_kernel_commands chip source image)
  set(clang ${BROLLY_CLANG} ${kernel_flags})
  if(chip IN_LIST amd_chips)
    # HIP 6.0 reads version 5, but generic targets need 6.
    set(version 5)
    if(chip MATCHES generic)
      set(version 6)
    endif()
    list(APPEND clang -x hip --offload-arch=${chip} --no-gpu-bundle-output
         -mcode-object-version=${version} ${source})
    # clang's driver drops -MD from a HIP device compilation, so its front end is asked directly.
    set(commands
        COMMAND ${clang} -E -o ${image}.i -Xclang -dependency-file -Xclang ${image}.d
        -Xclang -MT -Xclang ${image}
        COMMAND ${CMAKE_C_COMPILER_LAUNCHER} ${clang} -S -o ${image}.s
        COMMAND ${BROLLY_CLANG} --target=amdgcn-amd-amdhsa -mcpu=${chip}
        -mcode-object-version=${version} -Wl,--no-undefined ${image}.s -o ${image} PARENT_SCOPE)
    return()
  endif()

  string(REPLACE sm_90 sm_90a target ${chip})
  string(REPLACE compute_ sm_ target ${target})
  # The lowest PTX version that knows the chip, so that the oldest drivers can read it.
  set(ptx 80)
  if(chip MATCHES "sm_1..")
    set(ptx 87)
  endif()
  # A toolkit that clang finds would raise the PTX version.
  set(commands COMMAND ${CMAKE_C_COMPILER_LAUNCHER} ${clang} -x cuda --cuda-gpu-arch=${target}
      --cuda-feature=+ptx${ptx} --cuda-path=/none -fcuda-short-ptr
      -MD -MF ${image}.d -MT ${image}
      -S ${source} -o ${image}.ptx)
  if(source MATCHES "/cluster_[^/]*$")
    list(APPEND commands COMMAND ${CMAKE_COMMAND} -DPTX=${image}.ptx
         -P ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/clusters.cmake)
  endif()
  set(assemble COMMAND ${BROLLY_PTXAS} -arch=${target} ${image}.ptx -o ${image})
  if(chip MATCHES compute_)
    list(APPEND commands ${assemble} -O0 COMMAND ${CMAKE_COMMAND} -E copy ${image}.ptx ${image})
  else()
    list(APPEND commands ${assemble} --warn-on-spills)
  endif()
  set(commands ${commands} PARENT_SCOPE)
endfunction()

# The lists that kernels/rows.h includes. UNIT names the unit whose rows follow.
file(GLOB row_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/kernels kernels/*/*.inc)
set(cpu_rows "")
set(gpu_rows "")
foreach(file IN LISTS row_files)
  string(REPLACE .inc "" unit ${file})
  if(unit MATCHES /cpu$)
    string(APPEND cpu_rows "#include \"kernels/${file}\"\n")
  else()
    string(APPEND gpu_rows "#define UNIT \"${unit}\"\n#include \"kernels/${file}\"\n#undef UNIT\n")
  endif()
endforeach()
file(CONFIGURE OUTPUT generated/kernels/cpu_rows.inc CONTENT "${cpu_rows}")
file(CONFIGURE OUTPUT generated/kernels/gpu_rows.inc CONTENT "${gpu_rows}")
include_directories(${PROJECT_BINARY_DIR}/generated)

# Sets `out` to the units of `chip`, such as gemm/gemv. One whose name ends in _nvidia, _hopper or
# _amd is for those chips alone.
file(GLOB BROLLY_UNITS CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/kernels kernels/*/*.cu)
list(TRANSFORM BROLLY_UNITS REPLACE "\\.cu$" "")
function(brolly_units_for chip out)
  set(foreign "amd|hopper")
  if(chip MATCHES gfx)
    set(foreign "nvidia|hopper")
  elseif(chip STREQUAL sm_90)
    set(foreign amd)
  endif()
  set(units ${BROLLY_UNITS})
  list(FILTER units EXCLUDE REGEX "_(${foreign})$")
  set(${out} ${units} PARENT_SCOPE)
endfunction()

foreach(chip IN LISTS chips)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/kernels/${chip})
  brolly_units_for(${chip} units)
  # The checks of the code read whole folders, so what units that are gone have left must go too.
  file(GLOB stale ${PROJECT_BINARY_DIR}/kernels/${chip}/*)
  foreach(unit IN LISTS units)
    set(source ${PROJECT_SOURCE_DIR}/kernels/${unit}.cu)
    string(MAKE_C_IDENTIFIER ${unit} name)
    set(image ${PROJECT_BINARY_DIR}/kernels/${chip}/${name})
    list(FILTER stale EXCLUDE REGEX "/${name}(\\.[a-z]+)?$")
    if(BROLLY_KERNELS_FROM)
      set(built ${BROLLY_KERNELS_FROM}/kernels/${chip}/${name})
      add_custom_command(OUTPUT ${image} DEPENDS ${built} VERBATIM
                         COMMAND ${CMAKE_COMMAND} -E copy ${built} ${image})
    else()
      brolly_kernel_commands(${chip} ${source} ${image})
      add_custom_command(OUTPUT ${image} ${commands} DEPENDS ${source} DEPFILE ${image}.d
                         COMMENT "Compiling ${unit}.cu for ${chip}" VERBATIM)
    endif()
  endforeach()
  if(stale)
    file(REMOVE ${stale})
  endif()
endforeach()
