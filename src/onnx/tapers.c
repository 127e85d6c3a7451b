// The windows of signal processing, which are sums of cosines.
#include "src/onnx/vectors.h"

#define FLOAT(number) brolly_formula_scalar(lowering, BROLLY_TYPE_F32, number)

// The variant is the row of the table.
brolly_status_t brolly_lower_cosine_window(brolly_lowering_t* lowering) {
  // Hann, Hamming and Blackman: the factors of cos(0), cos(x) and cos(2x).
  static const float factors[][3] = {
      {0.5f, -0.5f}, {25.0f / 46, -21.0f / 46}, {0.42f, -0.5f, 0.08f}};
  const float* own = factors[lowering->variant];
  brolly_type_t type;
  BROLLY_TRY(brolly_read_type(lowering, "output_datatype", BROLLY_TYPE_F32, BROLLY_FLOATS, &type));
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_INDICES));
  brolly_value_t* size = CAST(lowering->inputs[0], BROLLY_TYPE_I64);
  brolly_value_t* period =
      brolly_int_attribute(lowering, "periodic", 1) ? size : BINARY(SUB, size, INTEGER(1));
  brolly_value_t* step = BINARY(DIV, FLOAT(6.28318531f), CAST(period, BROLLY_TYPE_F32));
  brolly_value_t* angles = BINARY(MUL, CAST(COUNT_ALONG(size, -1), BROLLY_TYPE_F32), step);
  brolly_value_t* y = BINARY(ADD, BINARY(MUL, UNARY(COS, angles), FLOAT(own[1])), FLOAT(own[0]));
  if (own[2] != 0) {
    y = BINARY(ADD, y, BINARY(MUL, UNARY(COS, BINARY(MUL, angles, FLOAT(2))), FLOAT(own[2])));
  }
  return brolly_result(lowering, CAST(y, type));
}
