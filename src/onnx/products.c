// Matrix products, and lookups in a quantised matrix.
#include "src/onnx/products.h"

#include <inttypes.h>
#include <math.h>

#include "src/base/checked.h"
#include "src/graph/constant.h"
#include "src/graph/dequantised_weight.h"
#include "src/graph/passes.h"
#include "src/onnx/integers.h"
#include "src/onnx/vectors.h"

#define MIN_BLOCK 16
#define MAX_STORED_TERMS 16

static brolly_status_t check_extents(int64_t n, int64_t k) {
  if (n < 0 || k < 0) return BROLLY_MALFORMED("K and N must be given, and not negative");
  if (n > 0 && k > 0 && n <= BROLLY_MAX_WEIGHT_EXTENT && k <= BROLLY_MAX_WEIGHT_EXTENT) return NULL;
  return BROLLY_DECLINE("a weight with N = %" PRId64 " and K = %" PRId64
                        " is outside the range 1 to %d",
                        n, k, BROLLY_MAX_WEIGHT_EXTENT);
}

brolly_status_t brolly_check_code_bits(int64_t bits) {
  if (bits == 2 || bits == 4 || bits == 8) return NULL;
  return BROLLY_DECLINE("bits = %" PRId64 " is not supported, only 2, 4 and 8", bits);
}

brolly_status_t brolly_check_block(int64_t block) {
  if (block >= MIN_BLOCK && block <= BROLLY_MAX_WEIGHT_EXTENT && !(block & (block - 1)))
    return NULL;
  return BROLLY_MALFORMED("block_size is %" PRId64 ", but must be a power of two from %d to %d",
                          block, MIN_BLOCK, BROLLY_MAX_WEIGHT_EXTENT);
}

brolly_status_t brolly_check_code_order(const brolly_stored_format_t* stored, int64_t rows) {
  if (stored->order != BROLLY_ORDER_SM80 && stored->order != BROLLY_ORDER_SM90) return NULL;
  int row_step = stored->order == BROLLY_ORDER_SM80 ? 16 / stored->bits : 1;
  int column_step = stored->order == BROLLY_ORDER_SM80 ? 64 : 128 / stored->bits;
  if (rows % row_step == 0 && stored->row_length % column_step == 0) return NULL;
  return BROLLY_MALFORMED("shuffled weights have multiples of %d rows and %d columns, not %" PRId64
                          " x %d",
                          row_step, column_step, rows, stored->row_length);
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
  if (brolly_lower_dequantised_matmul(lowering, transposes_a, transposes_b)) return NULL;
  if (transposes_a) lowering->inputs[0] = transpose(lowering, lowering->inputs[0]);
  if (!lowering->is_trial) {
    BROLLY_TRY(brolly_dequantised_weight(lowering->graph, b, transposes_b, &quantised));
  }
  if (quantised) return lower_product(lowering, *quantised);
  const brolly_node_t* turned = brolly_producer(b, BROLLY_OP_TRANSPOSE);
  if (brolly_is_matrix_transpose(turned) && is_packable(turned->inputs[0])) {
    b = turned->inputs[0];
    transposes_b = !transposes_b;
  }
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

// `addend` may be NULL.
static brolly_status_t add_to_result(brolly_lowering_t* lowering, brolly_value_t* addend) {
  return addend ? brolly_result(lowering, BINARY(ADD, lowering->outputs[0], addend)) : NULL;
}

// The product that has just been lowered scales its sums before it rounds them, where it can.
static void scale_result(brolly_lowering_t* lowering, float factor) {
  if (factor == 1.0f || lowering->failure) return;
  if (isnormal(factor)) {
    *brolly_scale_of_product(lowering->outputs[0]->producer) = factor;
  } else {
    lowering->outputs[0] = BINARY(MUL, lowering->outputs[0], NUMBER(factor));
  }
}

// Exports make positions and coordinates by such products, in types that no GEMM has. All the terms
// are stored before they are summed, so there must be few of them.
static brolly_status_t multiply_term_by_term(brolly_lowering_t* lowering) {
  brolly_value_t* a = lowering->inputs[0];
  brolly_value_t* b = lowering->inputs[1];
  int64_t k = BROLLY_UNKNOWN;
  if (brolly_min(a->shape.rank, b->shape.rank) >= 2 &&
      brolly_max(a->shape.rank, b->shape.rank) < BROLLY_MAX_RANK) {
    k = brolly_max(brolly_shape_last(&a->shape), b->shape.dims[b->shape.rank - 2]);
  }
  if (k < 0 || k > MAX_STORED_TERMS) {
    return BROLLY_DECLINE("a product of type %s needs matrices with a known K of at most %d",
                          brolly_type_name(a->type), MAX_STORED_TERMS);
  }
  // Where an operand's K is another, these fail rather than broadcast.
  brolly_value_t* rows = RESHAPE(a, CONCAT(DIMS(a, 0, -1), LIST(k, 1)));
  brolly_value_t* columns =
      RESHAPE(b, CONCAT(DIMS(b, 0, -2), LIST(1, k), DIMS(b, -1, BROLLY_MAX_RANK)));
  brolly_node_t sum = {.op = BROLLY_OP_REDUCE,
                       .inputs = {BINARY(MUL, rows, columns), LIST(-2)},
                       .params.reduce.reduction = BROLLY_REDUCTION_SUM};
  return brolly_result(lowering, brolly_formula_node(lowering, sum, a->type));
}

brolly_status_t brolly_lower_matmul(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_alike(lowering, BROLLY_NUMBERS | BROLLY_DOUBLES));
  if (!brolly_type_is_float(lowering->inputs[0]->type)) return multiply_term_by_term(lowering);
  return multiply(lowering, false, false);
}

brolly_status_t brolly_lower_fused_matmul(brolly_lowering_t* lowering) {
  float alpha = brolly_float_attribute(lowering, "alpha", 1.0f);
  BROLLY_TRY(brolly_require_alike(lowering, BROLLY_FLOATS));
  bool transposes[2] = {0};
  for (int slot = 0; slot < 2; ++slot) {
    // With `rows_lead`, the first axis goes behind those of the batch before the last two swap.
    bool rows_lead = brolly_int_attribute(lowering, slot ? "transBatchB" : "transBatchA", 0);
    bool swaps = brolly_int_attribute(lowering, slot ? "transB" : "transA", 0);
    if (!rows_lead && !swaps) continue;
    brolly_value_t* x = lowering->inputs[slot];
    int rank = x->shape.rank;
    if (rank < 0)
      return BROLLY_DECLINE("input %d is to be transposed, and has no known rank", slot);
    transposes[slot] = swaps && rank == 2;
    if (rank <= 2) continue;
    brolly_node_t swap = {.op = BROLLY_OP_TRANSPOSE, .inputs = {x}, .params.transpose.rank = rank};
    int32_t* sources = swap.params.transpose.permutation;
    for (int axis = 0; axis < rank - 2; ++axis) sources[axis] = axis + rows_lead;
    sources[rank - 2 + swaps] = rows_lead ? 0 : rank - 2;
    sources[rank - 1 - swaps] = rank - 1;
    lowering->inputs[slot] = brolly_formula_node(lowering, swap, x->type);
  }
  BROLLY_TRY(multiply(lowering, transposes[0], transposes[1]));
  scale_result(lowering, alpha);
  return NULL;
}

// Whether a packed product can add it to the sums, as a bias or as a residual.
static bool joins_product(const brolly_value_t* addend, const brolly_node_t* product) {
  if (product->op != BROLLY_OP_PRODUCT) return false;
  const brolly_shape_t* shape = &addend->shape;
  return brolly_is_constant_vector(addend, product->weight->format.n) ||
         (shape->rank == 2 && shape->dims[0] != 1 && shape->dims[1] != 1);
}

// In fp16 the product alone may be out of range though the sum is not, but by no more than a factor
// of 1 + |beta|. So it is stored that much smaller, which a power of two does exactly.
static brolly_status_t add_with_headroom(brolly_lowering_t* lowering, float alpha, float beta) {
  float headroom = exp2f(ceilf(log2f(1 + fabsf(beta))));
  scale_result(lowering, alpha / headroom);
  brolly_value_t* product =
      BINARY(MUL, CAST(lowering->outputs[0], BROLLY_TYPE_F32), NUMBER(headroom));
  brolly_value_t* addend = BINARY(MUL, CAST(lowering->inputs[2], BROLLY_TYPE_F32), NUMBER(beta));
  return brolly_result(lowering, CAST(BINARY(ADD, product, addend), BROLLY_TYPE_F16));
}

brolly_status_t brolly_lower_gemm(brolly_lowering_t* lowering) {
  brolly_value_t* addend = lowering->inputs[2];
  float alpha = brolly_float_attribute(lowering, "alpha", 1.0f);
  float beta = brolly_float_attribute(lowering, "beta", 1.0f);
  BROLLY_TRY(brolly_require_alike(lowering, BROLLY_FLOATS));
  BROLLY_TRY(multiply(lowering, brolly_int_attribute(lowering, "transA", 0) != 0,
                      brolly_int_attribute(lowering, "transB", 0) != 0));
  if (beta == 0.0f || lowering->failure) addend = NULL;
  if (addend && addend->type == BROLLY_TYPE_F16 && isfinite(beta) &&
      (beta != 1.0f || !joins_product(addend, lowering->outputs[0]->producer))) {
    return add_with_headroom(lowering, alpha, beta);
  }
  scale_result(lowering, alpha);
  if (addend && beta != 1.0f) addend = BINARY(MUL, addend, NUMBER(beta));
  return add_to_result(lowering, addend);
}

static void dequantise_at_load(brolly_weight_t* weight) {
  weight->format = (brolly_weight_format_t){.n = weight->format.n, .k = weight->format.k};
}

// Lists the columns block by block, if each block has as many as it would without g_idx.
static bool sort_columns(const int32_t* groups, int64_t k, int64_t block, int32_t* counts,
                         int32_t* out_columns) {
  for (int32_t column = 0; column < k; ++column) {
    int64_t place = groups[column] * block + counts[groups[column]];
    if (counts[groups[column]]++ == block || place >= k) return false;
    out_columns[place] = column;
  }
  return true;
}

// g_idx names the block of each column. Where it only reorders whole blocks' worth of columns, as
// GPTQ's does, the weight's columns are sorted at load and A's in each run. Otherwise the weight is
// dequantised.
static brolly_status_t apply_group_indices(brolly_lowering_t* lowering, const brolly_value_t* g_idx,
                                           int64_t block, brolly_weight_t* weight) {
  int64_t k = weight->format.k;
  int64_t blocks = brolly_ceil_div(k, block);
  int64_t count = brolly_shape_count(&g_idx->shape);
  if (count != k && count != blocks * block) {
    return BROLLY_MALFORMED("g_idx has shape %s, but K is %" PRId64,
                            BROLLY_SHAPE_TEXT(&g_idx->shape), k);
  }
  brolly_value_t* maps[2];
  void* data[2];
  for (int i = 0; i < 2; ++i) {
    BROLLY_TRY(brolly_constant_create(lowering->graph, BROLLY_TYPE_I32, k, &maps[i], &data[i]));
  }
  int32_t* counts =
      brolly_arena_allocate(&lowering->graph->until_loaded, (size_t)blocks, sizeof(int32_t));
  if (!counts) return brolly_out_of_host_memory();
  const int32_t* groups = data[0];
  BROLLY_TRY(brolly_constant_read(g_idx, 0, (size_t)k * sizeof(*groups), data[0]));
  bool is_in_order = true;
  for (int64_t column = 0; column < k; ++column) {
    if (groups[column] < 0 || groups[column] >= blocks) {
      return BROLLY_MALFORMED("g_idx holds %d, but there are %" PRId64 " blocks", groups[column],
                              blocks);
    }
    is_in_order = is_in_order && groups[column] == column / block;
  }
  if (is_in_order) return NULL;
  // A gather would hide it if A were too wide, so its width must be known.
  bool may_sort = weight->format.bits && brolly_shape_last(&lowering->inputs[0]->shape) == k;
  if (!may_sort || !sort_columns(groups, k, block, counts, data[1])) {
    dequantise_at_load(weight);
    weight->column_map = maps[0];
    return NULL;
  }
  weight->column_map = maps[1];
  brolly_node_t gather = {
      .op = BROLLY_OP_GATHER, .inputs = {lowering->inputs[0], maps[1]}, .params.gather.axis = -1};
  return brolly_lower_to(lowering, gather, lowering->inputs[0]->type, &lowering->inputs[0]);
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
  int64_t prepacked = brolly_int_attribute(lowering, "weight_prepacked", 0);
  if (prepacked < 0 || prepacked > 2) {
    return BROLLY_DECLINE("weight_prepacked = %" PRId64 " is not supported, only 0 to 2",
                          prepacked);
  }
  BROLLY_TRY(brolly_require_type(lowering, GROUP_INDICES, BROLLY_TYPES(BROLLY_TYPE_I32)));
  BROLLY_TRY(brolly_require_type(lowering, ZERO_POINTS,
                                 BROLLY_TYPES(BROLLY_TYPE_U8) | BROLLY_TYPES(inputs[A]->type)));
  BROLLY_TRY(brolly_require_type(lowering, A, BROLLY_FLOATS));
  BROLLY_TRY(brolly_require_type(lowering, B, BROLLY_TYPES(BROLLY_TYPE_U8)));
  BROLLY_TRY(brolly_require_type(lowering, SCALES, BROLLY_TYPES(inputs[A]->type)));
  BROLLY_TRY(brolly_require_type(lowering, BIAS, BROLLY_TYPES(inputs[A]->type)));
  for (int slot = B; slot <= GROUP_INDICES; ++slot)
    BROLLY_TRY(brolly_require_constant(lowering, slot));
  BROLLY_TRY(check_extents(n, k));
  BROLLY_TRY(brolly_check_code_bits(bits));
  BROLLY_TRY(brolly_check_block(block));

  int64_t blocks = brolly_ceil_div(k, block);
  // Shuffled codes have no rows to speak of, and exports give them various shapes.
  if (!prepacked || (int64_t)inputs[B]->constant.bytes != n * blocks * block * bits / 8) {
    BROLLY_TRY(check_rows(lowering, B, "input B", n, blocks * block * bits / 8));
  }
  BROLLY_TRY(check_rows(lowering, SCALES, "scales", n, blocks));
  bool fractional = inputs[ZERO_POINTS] && inputs[ZERO_POINTS]->type != BROLLY_TYPE_U8;
  BROLLY_TRY(check_rows(lowering, ZERO_POINTS, "zero_points", n,
                        fractional ? blocks : brolly_ceil_div(blocks * bits, 8)));
  BROLLY_TRY(check_rows(lowering, BIAS, "bias", 1, n));
  int64_t width = brolly_shape_last(&inputs[A]->shape);
  if (width >= 0 && width != k) {
    return BROLLY_MALFORMED(
        "input A has shape %s, but its last dimension must be K, which is %" PRId64,
        BROLLY_SHAPE_TEXT(&inputs[A]->shape), k);
  }
  brolly_weight_t weight = {.format = {.n = (int32_t)n,
                                       .k = (int32_t)k,
                                       .bits = (int32_t)bits,
                                       .block = (int32_t)block,
                                       .has_zero_points = inputs[ZERO_POINTS] != NULL},
                            .parts[0] = {inputs[B], inputs[SCALES], inputs[ZERO_POINTS]}};
  static const brolly_code_order_t orders[] = {BROLLY_ORDER_ROWS, BROLLY_ORDER_SM80,
                                               BROLLY_ORDER_SM90};
  brolly_stored_format_t stored = {
      .row_length = (int32_t)(blocks * block),
      .bits = (int32_t)bits,
      .block = (int32_t)block,
      .order = orders[prepacked],
      .scale_type = inputs[A]->type,
      .zero_type = inputs[ZERO_POINTS] ? inputs[ZERO_POINTS]->type : BROLLY_TYPE_NONE};
  BROLLY_TRY(brolly_check_code_order(&stored, n));
  if (bits == 2) weight.format.bits = 4;
  if (fractional) dequantise_at_load(&weight);
  if (inputs[GROUP_INDICES] && !lowering->is_trial) {
    BROLLY_TRY(apply_group_indices(lowering, inputs[GROUP_INDICES], block, &weight));
  }
  if (weight.format.bits != bits || prepacked || weight.column_map) weight.stored = stored;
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
  if (bits != 4 && bits != 8) {
    return BROLLY_DECLINE("bits = %" PRId64 " is not supported, only 4 and 8", bits);
  }
  BROLLY_TRY(brolly_check_block(block));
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
