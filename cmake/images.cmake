# Compresses what kernels.cmake compiles, and sets BROLLY_IMAGE_TABLE to a generated C file that
# embeds it behind the table of kernels/images.h.

# AMD's chips of one generation get nearly the same code. So each is stored as its difference from
# the first of its generation, and that one as its difference from AMD's first. NVIDIA's differ too
# much to repay unpacking a second image at each load.
function(brolly_base_of chip out)
  string(REGEX MATCH "^gfx(9|1.)" generation ${chip})
  set(${out} "" PARENT_SCOPE)
  foreach(prefix IN ITEMS gfx ${generation})
    set(relatives ${BROLLY_BUILT_CHIPS})
    list(FILTER relatives INCLUDE REGEX "^${prefix}")
    list(POP_FRONT relatives first)
    if(chip IN_LIST relatives)
      set(${out} ${first} PARENT_SCOPE)
    endif()
  endforeach()
endfunction()

# The slowest level costs seconds for each chip, and matters only to the size of a full build.
set(level -9)
if(BROLLY_CHIPS STREQUAL "all")
  set(level -19)
endif()

if(BROLLY_BUILT_CHIPS)
  find_program(BROLLY_ZSTD zstd)
  brolly_require(BROLLY_ZSTD "the zstd program (zstd)")
endif()

set(images "")
set(BROLLY_IMAGE_DATA "")
set(BROLLY_IMAGE_ROWS "")
foreach(chip IN LISTS BROLLY_BUILT_CHIPS)
  brolly_base_of(${chip} relative)
  brolly_units_for(${chip} units)
  foreach(unit IN LISTS units)
    string(MAKE_C_IDENTIFIER ${unit} name)
    set(place kernels/${chip}/${name})
    set(image ${PROJECT_BINARY_DIR}/${place})
    set(base "")
    set(dictionary "")
    set(base_row 0)
    if(relative)
      set(base ${PROJECT_BINARY_DIR}/kernels/${relative}/${name})
      set(dictionary -D ${base})
      list(FIND images ${base}.zst index)
      set(base_row "&brolly_kernel_images[${index}]")
    endif()
    add_custom_command(OUTPUT ${image}.zst DEPENDS ${image} ${base}
      COMMAND ${BROLLY_ZSTD} -q -f ${level} ${dictionary} ${image} -o ${image}.zst
      # zstd gives its output the time of its input.
      COMMAND ${CMAKE_COMMAND} -E touch ${image}.zst
      COMMENT "Compressing ${unit} for ${chip}" VERBATIM)
    list(APPEND images ${image}.zst)
    string(MAKE_C_IDENTIFIER brolly_image_${chip}_${name} symbol)
    string(APPEND BROLLY_IMAGE_DATA "EMBED(${symbol}, \"${place}.zst\")\n")
    string(APPEND BROLLY_IMAGE_ROWS
           "    {\"${chip}\", \"${unit}\", ${symbol}, ${symbol}_end, ${base_row}},\n")
  endforeach()
endforeach()

set(BROLLY_IMAGE_TABLE ${PROJECT_BINARY_DIR}/kernels/images.c)
configure_file(${CMAKE_CURRENT_LIST_DIR}/images.c.in ${BROLLY_IMAGE_TABLE} @ONLY)
set_source_files_properties(${BROLLY_IMAGE_TABLE} PROPERTIES OBJECT_DEPENDS "${images}")
