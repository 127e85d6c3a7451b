find_program(BROLLY_PYTHON python3 HINTS ${PROJECT_SOURCE_DIR}/.venv/bin)
brolly_require(BROLLY_PYTHON "Python 3")

# Adds the target model_NAME, which makes `folder`/NAME.onnx from `source`, a NAME.onnxtxt.
function(brolly_convert_model source folder)
  set(convert "import onnx, sys" "onnx.save(onnx.load(sys.argv[1]), sys.argv[2])")
  list(JOIN convert "$<SEMICOLON>" convert)
  cmake_path(GET source STEM name)
  set(model ${folder}/${name}.onnx)
  add_custom_command(OUTPUT ${model} DEPENDS ${source} VERBATIM
                     COMMAND ${BROLLY_PYTHON} -W ignore -c "${convert}" ${source} ${model})
  add_custom_target(model_${name} DEPENDS ${model})
endfunction()
