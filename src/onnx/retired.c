// Experimental operators that left the standard with opset 10. ONNX Runtime still runs them, and
// models converted from Core ML, Caffe and Keras in those years still have them.
#include <string.h>

#include "src/graph/constant.h"
#include "src/onnx/vectors.h"

brolly_status_t brolly_lower_image_scaler(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_FLOATS));
  const brolly_onnx_attribute_t* list =
      brolly_attribute(lowering, "bias", BROLLY_ONNX_ATTRIBUTE_FLOATS);
  brolly_value_t* scale = NUMBER(brolly_float_attribute(lowering, "scale", 1));
  brolly_value_t* x = lowering->inputs[0];
  brolly_value_t* y = BINARY(MUL, CAST(x, BROLLY_TYPE_F32), scale);
  if (list && list->count) {
    brolly_value_t* bias;
    void* data;
    BROLLY_TRY(brolly_constant_create(lowering->graph, BROLLY_TYPE_F32, (int64_t)list->count, &bias,
                                      &data));
    memcpy(data, list->floats, list->count * sizeof(float));
    y = BINARY(ADD, y, RESHAPE(bias, LIST(-1, 1, 1)));
  }
  return brolly_result(lowering, CAST(y, x->type));
}

brolly_status_t brolly_lower_crop(brolly_lowering_t* lowering) {
  enum { LEFT, TOP, RIGHT, BOTTOM };
  int32_t border[4] = {0};
  int32_t size[2] = {0};
  BROLLY_TRY(brolly_read_extents(lowering, "border", 4, 0, border));
  BROLLY_TRY(brolly_read_extents(lowering, "scale", 2, 1, size));
  brolly_value_t* starts = LIST(border[TOP], border[LEFT]);
  brolly_value_t* ends = size[0] ? LIST(border[TOP] + size[0], border[LEFT] + size[1])
                                 : LIST(border[BOTTOM] ? -border[BOTTOM] : INT64_MAX,
                                        border[RIGHT] ? -border[RIGHT] : INT64_MAX);
  return brolly_result(lowering,
                       OPERATOR_OF("Slice", lowering->inputs[0], starts, ends, LIST(2, 3)));
}
