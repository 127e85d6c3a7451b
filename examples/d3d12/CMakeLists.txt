# Windows finds a program's libraries beside it, so all of this goes where brolly.dll is. That
# includes ONNX Runtime, or the older one in System32 would be taken.
find_file(BROLLY_ORT_LIBRARY onnxruntime.dll HINTS ${BROLLY_DEPS}/windows/onnxruntime/capi)
brolly_require(BROLLY_ORT_LIBRARY "onnxruntime.dll (ONNX Runtime's wheel for Windows has it)")
configure_file(${BROLLY_ORT_LIBRARY} ${PROJECT_BINARY_DIR}/onnxruntime.dll COPYONLY)
brolly_convert_model(${PROJECT_SOURCE_DIR}/examples/interop/colour_grade.onnxtxt
                     ${PROJECT_BINARY_DIR})

add_library(d3d12_bridge STATIC bridge.c producer.c ../interop/ort_app.c)
target_include_directories(d3d12_bridge SYSTEM PUBLIC ${BROLLY_ORT_INCLUDE})
target_link_libraries(d3d12_bridge PUBLIC brolly ${BROLLY_ORT_LIBRARY} d3d12 dxgi)

add_executable(d3d12_frames d3d12_frames.c)
set_target_properties(d3d12_frames PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(d3d12_frames PRIVATE d3d12_bridge)
add_dependencies(d3d12_frames model_colour_grade)
