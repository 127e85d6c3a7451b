// MatMulBnb4: a weight of 4-bit floats as bitsandbytes stores them. Its levels are not evenly
// spaced, so it is expanded as the model loads.
#include <inttypes.h>

#include "kernels/arch/scalar.h"
#include "src/graph/constant.h"
#include "src/onnx/formula.h"

enum { A, CODES, ABSMAX };

// FP4, and then NF4.
static const float levels[2][16] = {
    {0, 1.0f / 192, 2.0f / 3, 1, 1.0f / 3, 0.5f, 1.0f / 6, 0.25f,  //
     -0.0f, -1.0f / 192, -2.0f / 3, -1, -1.0f / 3, -0.5f, -1.0f / 6, -0.25f},
    {-1, -0.69619280f, -0.52507305f, -0.39491749f, -0.28444138f, -0.18477343f, -0.091050036f, 0,
     0.079580300f, 0.16093020f, 0.24611230f, 0.33791524f, 0.44070983f, 0.56261700f, 0.72295684f, 1},
};

// Blocks run on across rows, and the first code of a byte is in its high bits.
static brolly_status_t expand(const brolly_lowering_t* lowering, const float* table, int64_t block,
                              brolly_arena_t* scratch, brolly_value_t* weight) {
  const brolly_value_t* packed = lowering->inputs[CODES];
  const brolly_value_t* absmax = lowering->inputs[ABSMAX];
  uint8_t* codes = brolly_arena_allocate(scratch, packed->constant.bytes, 1);
  void* scales = brolly_arena_allocate(scratch, absmax->constant.bytes, 1);
  void* data = brolly_arena_allocate(&lowering->graph->until_loaded, weight->constant.bytes, 1);
  if (!codes || !scales || !data) return brolly_out_of_host_memory();
  BROLLY_TRY(brolly_constant_read(packed, 0, packed->constant.bytes, codes));
  BROLLY_TRY(brolly_constant_read(absmax, 0, absmax->constant.bytes, scales));
  int64_t count = brolly_shape_count(&weight->shape);
  for (int64_t first = 0; first < count; first += block) {
    float scale = brolly_load_float(scales, first / block, weight->type);
    for (int64_t at = first; at < brolly_min(first + block, count); ++at) {
      int code = codes[at / 2] >> (at % 2 ? 0 : 4) & 15;
      brolly_store_float(data, at, weight->type, table[code] * scale);
    }
  }
  weight->constant.data = data;
  return NULL;
}

brolly_status_t brolly_lower_matmul_bnb4(brolly_lowering_t* lowering) {
  brolly_value_t** inputs = lowering->inputs;
  brolly_shape_t shape = {
      2, {brolly_int_attribute(lowering, "N", -1), brolly_int_attribute(lowering, "K", -1)}};
  int64_t block = brolly_int_attribute(lowering, "block_size", 0);
  int64_t kind = brolly_int_attribute(lowering, "quant_type", 1);
  BROLLY_TRY(brolly_only_default(lowering, "transB", 1));
  BROLLY_TRY(brolly_only_default(lowering, "training_mode", 0));
  BROLLY_TRY(brolly_require_type(lowering, A, BROLLY_FLOATS));
  BROLLY_TRY(brolly_require_type(lowering, CODES, BROLLY_TYPES(BROLLY_TYPE_U8)));
  BROLLY_TRY(brolly_require_type(lowering, ABSMAX, BROLLY_TYPES(inputs[A]->type)));
  BROLLY_TRY(brolly_require_constant(lowering, CODES));
  BROLLY_TRY(brolly_require_constant(lowering, ABSMAX));
  int64_t count = brolly_shape_count(&shape);
  if (count < 1 || block < 1 || block > BROLLY_MAX_ELEMENTS || (kind != 0 && kind != 1)) {
    return BROLLY_MALFORMED("N, K and block_size must be positive, and quant_type 0 or 1");
  }
  if (brolly_shape_count(&inputs[CODES]->shape) != brolly_ceil_div(count, 2) ||
      brolly_shape_count(&inputs[ABSMAX]->shape) != brolly_ceil_div(count, block)) {
    return BROLLY_MALFORMED("B and absmax do not hold %" PRId64 " codes in blocks of %" PRId64,
                            count, block);
  }

  brolly_value_t* weight;
  BROLLY_TRY(brolly_graph_add_value(lowering->graph, inputs[A]->type, &weight));
  weight->name = inputs[CODES]->name;
  weight->shape = shape;
  weight->is_constant = true;
  weight->constant.bytes = (size_t)count * (size_t)brolly_type_size(weight->type);
  brolly_arena_t scratch = {0};
  brolly_status_t status =
      lowering->is_trial ? NULL : expand(lowering, levels[kind], block, &scratch, weight);
  brolly_arena_clear(&scratch);
  BROLLY_TRY(status);
  return brolly_result(lowering,
                       OPERATOR_OF("MatMul", inputs[A], OPERATOR_OF("Transpose", weight)));
}
