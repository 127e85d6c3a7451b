# What the tests run, in a build for Windows.
function(stand_in_library name file)
  add_library(${name} MODULE ${ARGN})
  set_target_properties(${name} PROPERTIES PREFIX "" OUTPUT_NAME ${file})
  # Their interfaces fix the signatures.
  target_compile_options(${name} PRIVATE -Wno-unused-parameter)
endfunction()
stand_in_library(stand_in_dxgi dxgi direct3d/dxgi.c)
stand_in_library(stand_in_d3d12 d3d12 direct3d/device.c direct3d/queue.c)
stand_in_library(stand_in migraphx-backend ../umbrella/stand_in.c)
target_include_directories(stand_in SYSTEM PRIVATE ${BROLLY_ORT_INCLUDE})

brolly_convert_model(${CMAKE_CURRENT_SOURCE_DIR}/identity.onnxtxt ${CMAKE_CURRENT_BINARY_DIR})
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(windows_test ${sources})
target_link_libraries(windows_test PRIVATE d3d12_bridge)
add_dependencies(windows_test model_identity model_colour_grade)
