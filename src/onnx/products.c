// Matrix products, and lookups in a quantised matrix.
#include "src/onnx/products.h"

#include <inttypes.h>

#include "src/base/checked.h"
#include "src/graph/dequantised_weight.h"
#include "src/onnx/formula.h"

#define MIN_BLOCK 16

static brolly_status_t check_extents(int64_t n, int64_t k) {
  if (n < 0 || k < 0) return BROLLY_MALFORMED("K and N must be given, and not negative");
  if (n > 0 && k > 0 && n <= BROLLY_MAX_WEIGHT_EXTENT && k <= BROLLY_MAX_WEIGHT_EXTENT) return NULL;
  return BROLLY_DECLINE("a weight with N = %" PRId64 " and K = %" PRId64
                        " is outside the range 1 to %d",
                        n, k, BROLLY_MAX_WEIGHT_EXTENT);
}

static brolly_status_t check_quantisation(int64_t bits, int64_t block) {
  if (bits != 4 && bits != 8) {
    return BROLLY_DECLINE("bits = %" PRId64 " is not supported, only 4 and 8", bits);
  }
  if (block < MIN_BLOCK || block > BROLLY_MAX_WEIGHT_EXTENT || (block & (block - 1)) != 0) {
    return BROLLY_MALFORMED("block_size is %" PRId64 ", but must be a power of two from %d to %d",
                            block, MIN_BLOCK, BROLLY_MAX_WEIGHT_EXTENT);
  }
  return NULL;
}

// An input whose shape is known must be flat, or have `rows` first; `width` elements a row.
static brolly_status_t check_rows(const brolly_lowering_t* lowering, int slot, const char* name,
                                  int64_t rows, int64_t width) {
  if (!lowering->inputs[slot]) return NULL;
  brolly_shape_t shape = brolly_described_shape(&lowering->node->inputs[slot]);
  int64_t count = brolly_shape_count(&shape);
  if (count == rows * width && (shape.rank <= 1 || shape.dims[0] == rows)) return NULL;
  if (count < 0 && !lowering->inputs[slot]->is_constant) return NULL;
  return BROLLY_MALFORMED(
      "%s has shape %s, but the weight's size (N, K), bits and block_size call for %" PRId64
      " x %" PRId64,
      name, BROLLY_SHAPE_TEXT(&shape), rows, width);
}

static brolly_status_t lower_product(brolly_lowering_t* lowering, brolly_weight_t weight) {
  brolly_value_t* x = lowering->inputs[0];
  int64_t width = brolly_shape_last(&x->shape);
  if (width >= 0 && width != weight.format.k) {
    return BROLLY_MALFORMED("input A has shape %s, but its last dimension must be K, which is %d",
                            BROLLY_SHAPE_TEXT(&x->shape), weight.format.k);
  }
  weight.format.type = x->type;
  weight.parts[0].rows = weight.format.n;
  weight.part_count = 1;
  brolly_node_t product = {.op = BROLLY_OP_PRODUCT, .inputs = {x}};
  BROLLY_TRY(brolly_graph_intern_weight(lowering->graph, &weight, &product.weight));
  return brolly_lower_to(lowering, product, x->type, &lowering->outputs[0]);
}

static brolly_value_t* transpose(brolly_lowering_t* lowering, brolly_value_t* x) {
  return brolly_formula_node(lowering, (brolly_node_t){.op = BROLLY_OP_TRANSPOSE, .inputs = {x}},
                             x->type);
}

static bool is_packable(const brolly_value_t* b) {
  return b->is_constant && b->shape.rank == 2 && b->constant.bytes > 0 &&
         brolly_max(b->shape.dims[0], b->shape.dims[1]) <= BROLLY_MAX_WEIGHT_EXTENT;
}

static brolly_status_t multiply(brolly_lowering_t* lowering, bool transposes_a, bool transposes_b) {
  brolly_value_t* b = lowering->inputs[1];
  const brolly_weight_t* quantised = NULL;
  if (transposes_a) lowering->inputs[0] = transpose(lowering, lowering->inputs[0]);
  if (!lowering->is_trial) {
    BROLLY_TRY(brolly_dequantised_weight(lowering->graph, b, transposes_b, &quantised));
  }
  if (quantised) return lower_product(lowering, *quantised);
  if (!is_packable(b)) {
    brolly_node_t matmul = {.op = BROLLY_OP_MATMUL,
                            .inputs[1] = transposes_b ? transpose(lowering, b) : b};
    return brolly_lower_same_type(lowering, matmul);
  }
  brolly_weight_format_t format = {.n = (int32_t)b->shape.dims[!transposes_b],
                                   .k = (int32_t)b->shape.dims[transposes_b]};
  return lower_product(
      lowering,
      (brolly_weight_t){.format = format, .transposed = !transposes_b, .parts[0].values = b});
}

brolly_status_t brolly_lower_product_of(brolly_lowering_t* lowering, brolly_value_t* a,
                                        brolly_value_t* b, brolly_value_t** out_product) {
  brolly_lowering_t inner = *lowering;
  inner.inputs = (brolly_value_t* [BROLLY_MAX_NODE_INPUTS]){a, b};
  inner.outputs = out_product;
  inner.failure = NULL;
  brolly_status_t status = multiply(&inner, false, false);
  return brolly_status_join(inner.failure, status);
}

// `addend` may be NULL.
static brolly_status_t add_to_result(brolly_lowering_t* lowering, brolly_value_t* addend) {
  return addend ? brolly_result(lowering, BINARY(ADD, lowering->outputs[0], addend)) : NULL;
}

brolly_status_t brolly_lower_matmul(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_alike(lowering, BROLLY_FLOATS));
  return multiply(lowering, false, false);
}

brolly_status_t brolly_lower_fused_matmul(brolly_lowering_t* lowering) {
  float alpha = brolly_float_attribute(lowering, "alpha", 1.0f);
  BROLLY_TRY(brolly_require_alike(lowering, BROLLY_FLOATS));
  bool transposes[2] = {0};
  for (int slot = 0; slot < 2; ++slot) {
    BROLLY_TRY(brolly_only_default(lowering, slot ? "transBatchB" : "transBatchA", 0));
    if (!brolly_int_attribute(lowering, slot ? "transB" : "transA", 0)) continue;
    brolly_value_t* x = lowering->inputs[slot];
    int rank = x->shape.rank;
    if (rank < 0)
      return BROLLY_DECLINE("input %d is to be transposed, and has no known rank", slot);
    transposes[slot] = rank == 2;
    if (rank <= 2) continue;
    brolly_node_t swap = {.op = BROLLY_OP_TRANSPOSE, .inputs = {x}, .params.transpose.rank = rank};
    for (int axis = 0; axis < rank; ++axis) {
      swap.params.transpose.permutation[axis] = axis < rank - 2 ? axis : 2 * rank - 3 - axis;
    }
    lowering->inputs[slot] = brolly_formula_node(lowering, swap, x->type);
  }
  BROLLY_TRY(multiply(lowering, transposes[0], transposes[1]));
  if (alpha != 1.0f) lowering->outputs[0] = BINARY(MUL, lowering->outputs[0], NUMBER(alpha));
  return NULL;
}

brolly_status_t brolly_lower_gemm(brolly_lowering_t* lowering) {
  brolly_value_t* addend = lowering->inputs[2];
  float alpha = brolly_float_attribute(lowering, "alpha", 1.0f);
  float beta = brolly_float_attribute(lowering, "beta", 1.0f);
  BROLLY_TRY(brolly_require_alike(lowering, BROLLY_FLOATS));
  BROLLY_TRY(multiply(lowering, brolly_int_attribute(lowering, "transA", 0) != 0,
                      brolly_int_attribute(lowering, "transB", 0) != 0));
  if (alpha != 1.0f) lowering->outputs[0] = BINARY(MUL, lowering->outputs[0], NUMBER(alpha));
  if (addend && beta != 1.0f) addend = beta == 0.0f ? NULL : BINARY(MUL, addend, NUMBER(beta));
  return add_to_result(lowering, addend);
}

brolly_status_t brolly_lower_matmul_nbits(brolly_lowering_t* lowering) {
  enum { A, B, SCALES, ZERO_POINTS, GROUP_INDICES, BIAS };
  brolly_value_t** inputs = lowering->inputs;
  int64_t n = brolly_int_attribute(lowering, "N", -1);
  int64_t k = brolly_int_attribute(lowering, "K", -1);
  int64_t bits = brolly_int_attribute(lowering, "bits", 4);
  int64_t block = brolly_int_attribute(lowering, "block_size", 0);
  // It permits less accuracy, and asks for none.
  (void)brolly_int_attribute(lowering, "accuracy_level", 0);
  BROLLY_TRY(brolly_only_default(lowering, "weight_prepacked", 0));
  if (inputs[GROUP_INDICES]) return BROLLY_DECLINE("g_idx is not supported");
  BROLLY_TRY(brolly_require_type(lowering, ZERO_POINTS,
                                 BROLLY_TYPES(BROLLY_TYPE_U8) | BROLLY_TYPES(inputs[A]->type)));
  BROLLY_TRY(brolly_require_type(lowering, A, BROLLY_FLOATS));
  BROLLY_TRY(brolly_require_type(lowering, B, BROLLY_TYPES(BROLLY_TYPE_U8)));
  BROLLY_TRY(brolly_require_type(lowering, SCALES, BROLLY_TYPES(inputs[A]->type)));
  BROLLY_TRY(brolly_require_type(lowering, BIAS, BROLLY_TYPES(inputs[A]->type)));
  for (int slot = B; slot <= ZERO_POINTS; ++slot)
    BROLLY_TRY(brolly_require_constant(lowering, slot));
  BROLLY_TRY(check_extents(n, k));
  BROLLY_TRY(check_quantisation(bits, block));

  int64_t blocks = brolly_ceil_div(k, block);
  BROLLY_TRY(check_rows(lowering, B, "input B", n, blocks * block * bits / 8));
  BROLLY_TRY(check_rows(lowering, SCALES, "scales", n, blocks));
  bool fractional = inputs[ZERO_POINTS] && inputs[ZERO_POINTS]->type != BROLLY_TYPE_U8;
  BROLLY_TRY(check_rows(lowering, ZERO_POINTS, "zero_points", n,
                        fractional ? blocks : brolly_ceil_div(blocks * bits, 8)));
  BROLLY_TRY(check_rows(lowering, BIAS, "bias", 1, n));
  brolly_weight_t weight = {.format = {.n = (int32_t)n,
                                       .k = (int32_t)k,
                                       .bits = (int32_t)bits,
                                       .block = (int32_t)block,
                                       .has_zero_points = inputs[ZERO_POINTS] != NULL},
                            .parts[0] = {inputs[B], inputs[SCALES], inputs[ZERO_POINTS]}};
  if (fractional) {
    weight.expanded_from = weight.format;
    weight.format = (brolly_weight_format_t){.n = (int32_t)n, .k = (int32_t)k};
  }
  BROLLY_TRY(lower_product(lowering, weight));
  return add_to_result(lowering, inputs[BIAS]);
}

brolly_status_t brolly_lower_gather_block_quantized(brolly_lowering_t* lowering) {
  brolly_value_t** inputs = lowering->inputs;
  const brolly_onnx_value_t* data = &lowering->node->inputs[BROLLY_TABLE_VALUES];
  int64_t gather_axis = brolly_int_attribute(lowering, "gather_axis", 0);
  int64_t quantize_axis = brolly_int_attribute(lowering, "quantize_axis", 1);
  int64_t block = brolly_int_attribute(lowering, "block_size", 128);
  int64_t bits = brolly_int_attribute(lowering, "bits", 4);
  bool in_bytes = !brolly_onnx_is_nibble(data->type);
  uint32_t code_type = BROLLY_TYPES(in_bytes ? BROLLY_TYPE_U8 : data->type);
  BROLLY_TRY(brolly_require_type(lowering, BROLLY_TABLE_VALUES, code_type));
  BROLLY_TRY(brolly_require_type(lowering, BROLLY_TABLE_ZERO_POINTS, code_type));
  BROLLY_TRY(brolly_require_type(lowering, BROLLY_TABLE_INDICES, BROLLY_INDICES));
  BROLLY_TRY(brolly_require_type(lowering, BROLLY_TABLE_SCALES, BROLLY_FLOATS));
  BROLLY_TRY(brolly_require_constant(lowering, BROLLY_TABLE_SCALES));
  BROLLY_TRY(brolly_require_constant(lowering, BROLLY_TABLE_ZERO_POINTS));
  if (data->rank != 2 || (gather_axis != 0 && gather_axis != -2) ||
      (quantize_axis != 1 && quantize_axis != -1) || data->dims[0] < 0 || data->dims[1] < 0) {
    return BROLLY_DECLINE(
        "only a matrix of known shape, with gather_axis 0 and quantize_axis 1, is supported");
  }
  if (!in_bytes && bits != 4) return BROLLY_MALFORMED("bits must be 4 for 4-bit data");
  BROLLY_TRY(check_quantisation(bits, block));
  BROLLY_TRY(check_extents(data->dims[0], data->dims[1]));

  int64_t rows = data->dims[0];
  int64_t codes_in_element = in_bytes ? 8 / bits : 1;
  int64_t blocks = brolly_ceil_div(data->dims[1] * codes_in_element, block);
  int64_t zero_elements = brolly_ceil_div(blocks, codes_in_element);
  BROLLY_TRY(check_rows(lowering, BROLLY_TABLE_SCALES, "scales", rows, blocks));
  BROLLY_TRY(check_rows(lowering, BROLLY_TABLE_ZERO_POINTS, "zero_points", rows, zero_elements));
  brolly_node_t gather = {.op = BROLLY_OP_QUANTISED_GATHER,
                          .inputs = {inputs[0], inputs[1], inputs[2], inputs[3]},
                          .params.table = {.rows = rows,
                                           .width = data->dims[1] * codes_in_element,
                                           .zero_stride = zero_elements * codes_in_element,
                                           .block = (int32_t)block,
                                           .bits = (int32_t)bits,
                                           .default_zero = in_bytes ? 1 << (bits - 1) : 0,
                                           .is_signed = data->type == BROLLY_ONNX_INT4}};
  return brolly_lower_to(lowering, gather, inputs[BROLLY_TABLE_SCALES]->type,
                         &lowering->outputs[0]);
}
