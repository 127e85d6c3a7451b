// Fourier transforms and the mel matrix.
#include "src/onnx/vectors.h"

brolly_status_t brolly_lower_dft(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_type(lowering, BROLLY_DFT_X, BROLLY_FLOATS));
  BROLLY_TRY(brolly_require_type(lowering, BROLLY_DFT_LENGTH, BROLLY_INDICES));
  BROLLY_TRY(brolly_require_type(lowering, BROLLY_DFT_AXIS, BROLLY_INDICES));
  brolly_node_t dft = {
      .op = BROLLY_OP_DFT,
      .inputs = {NULL, lowering->inputs[BROLLY_DFT_LENGTH], lowering->inputs[BROLLY_DFT_AXIS]},
      .params.fourier = {.is_onesided = brolly_int_attribute(lowering, "onesided", 0) != 0,
                         .is_inverse = brolly_int_attribute(lowering, "inverse", 0) != 0}};
  if (!dft.inputs[BROLLY_DFT_AXIS]) {
    bool is_old = lowering->node->since_version < 20;
    dft.inputs[BROLLY_DFT_AXIS] = LIST(is_old ? brolly_int_attribute(lowering, "axis", 1) : -2);
  }
  return brolly_lower_same_type(lowering, dft);
}

brolly_status_t brolly_lower_stft(brolly_lowering_t* lowering) {
  brolly_value_t** inputs = lowering->inputs;
  BROLLY_TRY(brolly_require_type(lowering, BROLLY_STFT_X, BROLLY_FLOATS));
  BROLLY_TRY(brolly_require_type(lowering, BROLLY_STFT_STEP, BROLLY_INDICES));
  BROLLY_TRY(brolly_require_type(lowering, BROLLY_STFT_WINDOW, BROLLY_TYPES(inputs[0]->type)));
  BROLLY_TRY(brolly_require_type(lowering, BROLLY_STFT_LENGTH, BROLLY_INDICES));
  brolly_node_t stft = {
      .op = BROLLY_OP_STFT,
      .inputs = {NULL, inputs[BROLLY_STFT_STEP], inputs[BROLLY_STFT_WINDOW],
                 inputs[BROLLY_STFT_LENGTH]},
      .params.fourier.is_onesided = brolly_int_attribute(lowering, "onesided", 1) != 0};
  return brolly_lower_same_type(lowering, stft);
}

brolly_status_t brolly_lower_mel_weight_matrix(brolly_lowering_t* lowering) {
  brolly_type_t type;
  BROLLY_TRY(brolly_read_type(lowering, "output_datatype", BROLLY_TYPE_F32, BROLLY_NUMBERS, &type));
  brolly_node_t mel = {.op = BROLLY_OP_MEL};
  for (int slot = 0; slot <= BROLLY_MEL_HIGHEST; ++slot) {
    bool is_hertz = slot >= BROLLY_MEL_LOWEST;
    BROLLY_TRY(brolly_require_type(lowering, slot, is_hertz ? BROLLY_FLOATS : BROLLY_INDICES));
    mel.inputs[slot] = lowering->inputs[slot];
    if (is_hertz) mel.inputs[slot] = CAST(mel.inputs[slot], BROLLY_TYPE_F32);
  }
  return brolly_result(lowering, CAST(brolly_formula_node(lowering, mel, BROLLY_TYPE_F32), type));
}
