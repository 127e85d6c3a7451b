# What the tests, examples and benchmark of sharing with Vulkan are built with.
find_package(Vulkan QUIET)
find_package(PNG QUIET)
find_program(BROLLY_GLSLANG glslangValidator)
find_file(BROLLY_LAVAPIPE NAMES lvp_icd.${CMAKE_SYSTEM_PROCESSOR}.json lvp_icd.json
          HINTS ${BROLLY_DEPS}/vulkan/share/vulkan/icd.d PATHS /usr/share/vulkan/icd.d)

# The programs spend their time in Vulkan and ONNX Runtime, which no sanitizer sees.
if(Vulkan_FOUND AND PNG_FOUND AND BROLLY_GLSLANG AND NOT BROLLY_SANITIZE)
  set(BROLLY_INTEROP_PROGRAMS ON)
endif()

# ONNX Runtime's wheel lacks the name by which programs load its library.
set(ort_link ${PROJECT_BINARY_DIR}/onnxruntime/libonnxruntime.so.1)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/onnxruntime)
file(CREATE_LINK ${BROLLY_ORT_LIBRARY} ${ort_link} SYMBOLIC)
add_library(onnxruntime SHARED IMPORTED)
set_target_properties(onnxruntime PROPERTIES IMPORTED_LOCATION ${ort_link}
                      INTERFACE_INCLUDE_DIRECTORIES ${BROLLY_ORT_INCLUDE})

# Makes NAME.onnx from each NAME.onnxtxt, in the folder that the program knows as MODELS.
function(brolly_use_models program)
  foreach(name IN LISTS ARGN)
    if(NOT TARGET model_${name})
      brolly_convert_model(${CMAKE_CURRENT_SOURCE_DIR}/${name}.onnxtxt ${CMAKE_CURRENT_BINARY_DIR})
    endif()
    add_dependencies(${program} model_${name})
  endforeach()
  target_compile_definitions(${program} PRIVATE MODELS="${CMAKE_CURRENT_BINARY_DIR}")
endfunction()

# Makes NAME.comp.h, which defines the array NAME_code, from each NAME.comp.
function(brolly_use_shaders program)
  file(GLOB included *.glsl)
  foreach(name IN LISTS ARGN)
    set(source ${CMAKE_CURRENT_SOURCE_DIR}/${name}.comp)
    add_custom_command(OUTPUT ${name}.comp.h DEPENDS ${source} ${included} VERBATIM COMMAND
                       ${BROLLY_GLSLANG} --quiet -V --vn ${name}_code -o ${name}.comp.h ${source})
    target_sources(${program} PRIVATE ${name}.comp.h)
  endforeach()
  target_include_directories(${program} SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endfunction()
