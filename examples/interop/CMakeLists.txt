add_library(ort_app STATIC ort_app.c)
target_link_libraries(ort_app PUBLIC brolly onnxruntime ${CMAKE_DL_LIBS})
add_library(vulkan_bridge STATIC renderer.c bridge.c)
target_link_libraries(vulkan_bridge PUBLIC ort_app Vulkan::Vulkan)

add_executable(chain_models chain_models.c)
target_link_libraries(chain_models PRIVATE ort_app)
brolly_use_models(chain_models colour_grade light_meter)

add_executable(vulkan_frames vulkan_frames.c)
target_link_libraries(vulkan_frames PRIVATE vulkan_bridge PNG::PNG)
brolly_use_models(vulkan_frames colour_grade)
brolly_use_shaders(vulkan_frames draw compose)
