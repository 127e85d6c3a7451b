// MoE and QMoE.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "kernels/extent.h"
#include "src/onnx/lowering.h"
#include "src/onnx/products.h"

// The block in which a scale for a whole row is repeated.
#define ROW_SCALE_BLOCK 128

enum { X, LOGITS, ROUTER_WEIGHTS = 14 };
enum { FC1, FC2, FC3, FC_COUNT };

// The slots of one of FC1, FC2 and FC3; 0 for what the operator does not have.
typedef struct slots_t {
  int values;
  int bias;
  int scales;
  int zero_points;
  int global_scale;
} slots_t;

static const slots_t float_slots[FC_COUNT] = {{2, 3}, {4, 5}, {6, 7}};
static const slots_t quantised_slots[FC_COUNT] = {
    {2, 4, 3, 11, 15}, {5, 7, 6, 12, 16}, {8, 10, 9, 13}};

typedef struct mixture_t {
  brolly_lowering_t* lowering;
  bool is_quantised;
  const slots_t* slots;
  brolly_code_kind_t kind;
  brolly_pairing_t pairing;
  brolly_experts_params_t params;
  int64_t experts;
  int64_t rows[FC_COUNT];
  int64_t columns[FC_COUNT];
} mixture_t;

static brolly_value_t* input_at(const mixture_t* mixture, int slot) {
  const brolly_lowering_t* lowering = mixture->lowering;
  return slot && (size_t)slot < lowering->node->input_count ? lowering->inputs[slot] : NULL;
}

static brolly_status_t read_activation(mixture_t* mixture) {
  static const struct {
    const char* name;
    brolly_activation_t function;
    bool squares;
    bool gated;
  } kinds[] = {
      {"swiglu", {BROLLY_ACTIVATION_SILU}, .gated = true},
      {"geglu", {BROLLY_ACTIVATION_GELU_TANH}, .gated = true},
      {"silu", {BROLLY_ACTIVATION_SILU}},
      // ONNX Runtime's kernels use the approximation.
      {"gelu", {BROLLY_ACTIVATION_GELU_TANH}},
      {"relu", {BROLLY_ACTIVATION_CLAMP, 0, INFINITY}},
      {"relu2", {BROLLY_ACTIVATION_CLAMP, 0, INFINITY}, .squares = true},
      {"identity", {BROLLY_ACTIVATION_NONE}},
  };
  brolly_lowering_t* lowering = mixture->lowering;
  const char* name = brolly_string_attribute(lowering, "activation_type", "relu");
  int64_t fusion = brolly_int_attribute(lowering, "swiglu_fusion", 0);
  float alpha = brolly_float_attribute(lowering, "activation_alpha", 1);
  float beta = brolly_float_attribute(lowering, "activation_beta", 0);
  float limit = brolly_float_attribute(lowering, "swiglu_limit", INFINITY);
  bool limits_result = brolly_int_attribute(lowering, "swiglu_limit_after_activation", 0) != 0;
  size_t index = 0;
  while (index < BROLLY_COUNT_OF(kinds) && strcmp(kinds[index].name, name) != 0) ++index;
  if (index == BROLLY_COUNT_OF(kinds)) {
    return BROLLY_DECLINE("activation_type '%s' is not supported", name);
  }
  bool has_fc3 = input_at(mixture, mixture->slots[FC3].values) != NULL;
  if (fusion < 0 || fusion > 2 || (fusion && has_fc3 && kinds[index].gated)) {
    return BROLLY_MALFORMED("swiglu_fusion is %" PRId64 ", but must be 0, or without FC3 1 or 2",
                            fusion);
  }
  // Older exports have no fusion attribute, and their gates and ups alternate.
  mixture->pairing = has_fc3                             ? BROLLY_PAIRING_APART
                     : kinds[index].gated && fusion == 2 ? BROLLY_PAIRING_HALVES
                                                         : BROLLY_PAIRING_NONE;
  if (strcmp(name, "swiglu") != 0) {
    alpha = 1;
    beta = 0;
    limit = INFINITY;
  }
  mixture->params.activation =
      (brolly_expert_activation_t){.function = kinds[index].function,
                                   .alpha = alpha,
                                   .beta = beta,
                                   .gate_limit = limits_result ? INFINITY : limit,
                                   .up_limit = limit,
                                   .result_limit = limits_result ? limit : INFINITY,
                                   .squares = kinds[index].squares,
                                   .gated = kinds[index].gated || has_fc3};
  return NULL;
}

static brolly_status_t read_kind(mixture_t* mixture) {
  const char* name = brolly_string_attribute(mixture->lowering, "quant_type", "int");
  // It permits less accuracy, and asks for none.
  (void)brolly_int_attribute(mixture->lowering, "accuracy_level", 0);
  if (strcmp(name, "fp4") == 0) {
    mixture->kind = BROLLY_CODES_MXFP4;
  } else if (strcmp(name, "nvfp4") == 0) {
    mixture->kind = BROLLY_CODES_NVFP4;
  } else if (strcmp(name, "int") != 0) {
    return BROLLY_DECLINE("quant_type '%s' is not supported, only int, fp4 and nvfp4", name);
  }
  return NULL;
}

static brolly_status_t require(const mixture_t* mixture, int slot, uint32_t types, bool constant) {
  if (!input_at(mixture, slot)) return NULL;
  BROLLY_TRY(brolly_require_type(mixture->lowering, slot, types));
  return constant ? brolly_require_constant(mixture->lowering, slot) : NULL;
}

static brolly_status_t check_types(const mixture_t* mixture, int fc) {
  const slots_t* slots = &mixture->slots[fc];
  const uint32_t bytes = BROLLY_TYPES(BROLLY_TYPE_U8);
  uint32_t own = BROLLY_TYPES(mixture->lowering->inputs[X]->type);
  bool is_integer = mixture->kind == BROLLY_CODES_INTEGER;
  if (!input_at(mixture, slots->values)) {
    if (fc != FC3) return BROLLY_MALFORMED("the weights of FC%d are missing", fc + 1);
    return input_at(mixture, slots->bias) ? BROLLY_MALFORMED("FC3 has a bias but no weights")
                                          : NULL;
  }
  if (mixture->is_quantised && !input_at(mixture, slots->scales)) {
    return BROLLY_MALFORMED("the scales of FC%d are missing", fc + 1);
  }
  uint32_t scale_types = is_integer ? BROLLY_FLOATS
                         : mixture->kind == BROLLY_CODES_MXFP4
                             ? BROLLY_TYPES(BROLLY_ORT_FLOAT8_E8M0)
                             : BROLLY_TYPES(BROLLY_TYPE_E4M3);
  BROLLY_TRY(require(mixture, slots->values, mixture->is_quantised ? bytes : own, true));
  BROLLY_TRY(require(mixture, slots->scales, scale_types, true));
  BROLLY_TRY(require(mixture, slots->zero_points, is_integer ? bytes : 0, true));
  BROLLY_TRY(
      require(mixture, slots->global_scale, is_integer ? 0 : BROLLY_TYPES(BROLLY_TYPE_F32), false));
  return require(mixture, slots->bias, own, false);
}

// Scales are never shuffled, so where there are any, they tell the sizes.
static brolly_status_t read_sizes(mixture_t* mixture) {
  for (int fc = FC1; fc <= FC2; ++fc) {
    const slots_t* slots = &mixture->slots[fc];
    const brolly_value_t* rows = input_at(mixture, slots->scales ? slots->scales : slots->values);
    const brolly_shape_t* shape = &rows->shape;
    if (shape->rank < 2 || shape->rank > 3 || rows->constant.bytes == 0) {
      return BROLLY_MALFORMED("'%s' has shape %s, but needs rows for each expert", rows->name,
                              BROLLY_SHAPE_TEXT(shape));
    }
    mixture->experts = shape->dims[0];
    mixture->rows[fc] = shape->dims[1];
  }
  bool is_fused = mixture->params.activation.gated && mixture->pairing != BROLLY_PAIRING_APART;
  if (is_fused && mixture->rows[FC1] % 2) {
    return BROLLY_MALFORMED("FC1 has %" PRId64 " rows, but needs an up for each gate",
                            mixture->rows[FC1]);
  }
  mixture->rows[FC3] = mixture->rows[FC1];
  mixture->columns[FC1] = mixture->columns[FC3] = mixture->rows[FC2];
  mixture->columns[FC2] = mixture->rows[FC1] >> is_fused;
  int64_t width = brolly_shape_last(&mixture->lowering->inputs[X]->shape);
  if (width >= 0 && width != mixture->rows[FC2]) {
    return BROLLY_DECLINE("the input is %" PRId64 " wide, but FC2 has %" PRId64 " rows", width,
                          mixture->rows[FC2]);
  }
  if (mixture->experts > BROLLY_MAX_EXPERTS) {
    return BROLLY_DECLINE("%" PRId64 " experts are more than the limit of %d", mixture->experts,
                          BROLLY_MAX_EXPERTS);
  }
  return NULL;
}

static brolly_status_t expect_shape(const mixture_t* mixture, int slot, brolly_shape_t shape) {
  const brolly_value_t* value = input_at(mixture, slot);
  if (!value || brolly_shape_equal(&value->shape, &shape)) return NULL;
  return BROLLY_MALFORMED(
      "'%s' has shape %s, but the experts' sizes, bits and block_size call for %s", value->name,
      BROLLY_SHAPE_TEXT(&value->shape), BROLLY_SHAPE_TEXT(&shape));
}

// Whether the weights' shape is [experts, rows, columns] or, if transposed, [experts, columns,
// rows], with the last in bytes.
static bool has_shape(const mixture_t* mixture, int fc, int64_t bits, bool transposed) {
  int64_t middle = transposed ? mixture->columns[fc] : mixture->rows[fc];
  int64_t last = transposed ? mixture->rows[fc] : mixture->columns[fc];
  brolly_shape_t shape = {3, {mixture->experts, middle, last * bits / 8}};
  return last * bits % 8 == 0 &&
         brolly_shape_equal(&input_at(mixture, mixture->slots[fc].values)->shape, &shape);
}

// Exports for CUDA shuffle their codes, and say so only by the shapes that they give them.
static brolly_status_t read_order(const mixture_t* mixture, const int64_t* bits,
                                  brolly_code_order_t* out_order) {
  int64_t prepacked = brolly_int_attribute(mixture->lowering, "weights_prepacked", -1);
  bool plain = true;
  bool transposed = true;
  for (int fc = FC1; fc < FC_COUNT && input_at(mixture, mixture->slots[fc].values); ++fc) {
    plain = plain && has_shape(mixture, fc, bits[fc], false);
    transposed = transposed && has_shape(mixture, fc, bits[fc], true);
  }
  if (prepacked < -1 || prepacked > 1) {
    return BROLLY_MALFORMED("weights_prepacked is %" PRId64 ", but must be -1, 0 or 1", prepacked);
  }
  bool fits = transposed;
  if (mixture->kind != BROLLY_CODES_INTEGER) {
    bool in_rows = mixture->kind == BROLLY_CODES_NVFP4 && prepacked == 1;
    *out_order = in_rows ? BROLLY_ORDER_ROWS : BROLLY_ORDER_COLUMNS;
  } else if (prepacked == -1 && plain && transposed) {
    return BROLLY_MALFORMED(
        "square weights do not show whether they are shuffled for CUDA; set weights_prepacked to 1 "
        "if they are, and to 0 if not");
  } else {
    *out_order =
        prepacked == 0 || (prepacked == -1 && plain) ? BROLLY_ORDER_ROWS : BROLLY_ORDER_SM80;
    fits = plain || (transposed && prepacked != 0);
  }
  if (fits) return NULL;
  return BROLLY_MALFORMED(
      "the weights have shapes %s and %s, which do not fit their scales, bits and "
      "weights_prepacked",
      BROLLY_SHAPE_TEXT(&input_at(mixture, mixture->slots[FC1].values)->shape),
      BROLLY_SHAPE_TEXT(&input_at(mixture, mixture->slots[FC2].values)->shape));
}

// Completes `stored` from the scales and the zero points, whose shapes it checks.
static brolly_status_t read_blocks(const mixture_t* mixture, int fc,
                                   brolly_stored_format_t* stored) {
  const slots_t* slots = &mixture->slots[fc];
  const brolly_value_t* scales = input_at(mixture, slots->scales);
  const brolly_value_t* zero_points = input_at(mixture, slots->zero_points);
  int64_t block = brolly_int_attribute(mixture->lowering, "block_size", 0);
  int64_t experts = mixture->experts;
  int64_t rows = mixture->rows[fc];
  stored->scale_type = scales->type;
  stored->zero_type = zero_points ? BROLLY_TYPE_U8 : BROLLY_TYPE_NONE;
  if (mixture->kind != BROLLY_CODES_INTEGER) {
    block = mixture->kind == BROLLY_CODES_MXFP4 ? 32 : 16;
  } else if (scales->shape.rank == 2) {
    stored->zeros_span_rows = true;
    BROLLY_TRY(expect_shape(mixture, slots->scales, (brolly_shape_t){2, {experts, rows}}));
    return expect_shape(mixture, slots->zero_points,
                        (brolly_shape_t){2, {experts, brolly_ceil_div(rows * stored->bits, 8)}});
  }
  int64_t blocks = 1;
  if (block > 0) {
    BROLLY_TRY(brolly_check_block(block));
    blocks = brolly_ceil_div(mixture->columns[fc], block);
    stored->block = blocks > 1 || mixture->kind != BROLLY_CODES_INTEGER ? (int32_t)block : 0;
  }
  BROLLY_TRY(expect_shape(mixture, slots->scales, (brolly_shape_t){3, {experts, rows, blocks}}));
  return expect_shape(
      mixture, slots->zero_points,
      (brolly_shape_t){3, {experts, rows, brolly_ceil_div(blocks * stored->bits, 8)}});
}

static brolly_status_t read_quantisation(const mixture_t* mixture, brolly_stored_format_t* stored) {
  static const char* const names[] = {"fc1_expert_weight_bits", "fc2_expert_weight_bits",
                                      "fc3_expert_weight_bits"};
  int64_t common_bits = brolly_int_attribute(mixture->lowering, "expert_weight_bits", 4);
  int64_t bits[FC_COUNT];
  for (int fc = FC1; fc < FC_COUNT; ++fc) {
    bits[fc] = brolly_int_attribute(mixture->lowering, names[fc], common_bits);
    if (!input_at(mixture, mixture->slots[fc].values)) continue;
    BROLLY_TRY(brolly_check_code_bits(bits[fc]));
    if (mixture->kind != BROLLY_CODES_INTEGER && bits[fc] != 4) {
      return BROLLY_MALFORMED("FP4 weights have 4 bits, not %" PRId64, bits[fc]);
    }
  }
  brolly_code_order_t order = BROLLY_ORDER_ROWS;
  BROLLY_TRY(read_order(mixture, bits, &order));
  for (int fc = FC1; fc < FC_COUNT && input_at(mixture, mixture->slots[fc].values); ++fc) {
    stored[fc].bits = (int32_t)bits[fc];
    stored[fc].kind = mixture->kind;
    stored[fc].order = order;
    BROLLY_TRY(brolly_check_code_order(&stored[fc], mixture->rows[fc]));
    BROLLY_TRY(read_blocks(mixture, fc, &stored[fc]));
  }
  return NULL;
}

static brolly_status_t read_stored_formats(const mixture_t* mixture,
                                           brolly_stored_format_t* stored) {
  bool is_apart = mixture->pairing == BROLLY_PAIRING_APART;
  for (int fc = FC1; fc < FC_COUNT; ++fc) {
    int64_t sums = mixture->rows[fc] << (is_apart && fc != FC2);
    int64_t packed_rows =
        brolly_ceil_div(sums, BROLLY_PACK_ROW_ALIGNMENT) * BROLLY_PACK_ROW_ALIGNMENT;
    if (packed_rows > BROLLY_MAX_WEIGHT_EXTENT / mixture->experts) {
      return BROLLY_DECLINE("the experts of one product have more than %d rows in all",
                            BROLLY_MAX_WEIGHT_EXTENT);
    }
    stored[fc] =
        (brolly_stored_format_t){.rows = (int32_t)mixture->rows[fc],
                                 .packed_rows = (int32_t)packed_rows,
                                 .row_length = (int32_t)mixture->columns[fc],
                                 .pairing = fc == FC2 ? BROLLY_PAIRING_NONE : mixture->pairing,
                                 .scale_type = mixture->lowering->inputs[X]->type};
    if (mixture->is_quantised) continue;
    BROLLY_TRY(expect_shape(
        mixture, mixture->slots[fc].values,
        (brolly_shape_t){3, {mixture->experts, mixture->rows[fc], mixture->columns[fc]}}));
  }
  if (mixture->is_quantised) BROLLY_TRY(read_quantisation(mixture, stored));
  if (is_apart && memcmp(&stored[FC1], &stored[FC3], sizeof(*stored)) != 0) {
    return BROLLY_DECLINE("FC1 and FC3 must be quantised alike");
  }
  return NULL;
}

static brolly_status_t make_weight(const mixture_t* mixture, int fc, brolly_stored_format_t stored,
                                   brolly_weight_t** out_weight) {
  brolly_weight_t weight = {
      .format = {.n = (int32_t)mixture->experts * stored.packed_rows,
                 .k = stored.row_length,
                 .type = mixture->lowering->inputs[X]->type,
                 .bits = stored.bits == 2 ? 4 : stored.bits,
                 .block = stored.bits && !stored.block ? ROW_SCALE_BLOCK : stored.block,
                 .has_zero_points = stored.zero_type != BROLLY_TYPE_NONE},
      .stored = stored,
      .part_count = stored.pairing == BROLLY_PAIRING_APART ? 2 : 1};
  for (int part = 0; part < weight.part_count; ++part) {
    const slots_t* slots = &mixture->slots[part ? FC3 : fc];
    weight.parts[part] =
        (brolly_weight_part_t){input_at(mixture, slots->values), input_at(mixture, slots->scales),
                               input_at(mixture, slots->zero_points), weight.format.n};
  }
  return brolly_graph_intern_weight(mixture->lowering->graph, &weight, out_weight);
}

// The variant says whether the weights are quantised.
brolly_status_t brolly_lower_experts(brolly_lowering_t* lowering) {
  mixture_t mixture = {.lowering = lowering,
                       .is_quantised = lowering->variant,
                       .slots = lowering->variant ? quantised_slots : float_slots};
  brolly_type_t type = lowering->inputs[X]->type;
  BROLLY_TRY(brolly_only_default(lowering, "use_sparse_mixer", 0));
  BROLLY_TRY(brolly_require_type(lowering, X, BROLLY_FLOATS));
  BROLLY_TRY(require(&mixture, LOGITS, BROLLY_TYPES(type), false));
  BROLLY_TRY(require(&mixture, ROUTER_WEIGHTS, BROLLY_TYPES(type), false));
  BROLLY_TRY(read_activation(&mixture));
  if (mixture.is_quantised) BROLLY_TRY(read_kind(&mixture));
  for (int fc = FC1; fc < FC_COUNT; ++fc) BROLLY_TRY(check_types(&mixture, fc));
  BROLLY_TRY(read_sizes(&mixture));
  int64_t k = brolly_int_attribute(lowering, "k", 1);
  if (k < 1 || k > mixture.experts) {
    return BROLLY_MALFORMED("k is %" PRId64 ", but must be from 1 to the %" PRId64 " experts", k,
                            mixture.experts);
  }
  mixture.params.k = (int32_t)k;
  mixture.params.normalises = brolly_int_attribute(lowering, "normalize_routing_weights", 0) != 0;
  brolly_stored_format_t stored[FC_COUNT];
  BROLLY_TRY(read_stored_formats(&mixture, stored));

  brolly_node_t node = {
      .op = BROLLY_OP_EXPERTS,
      .inputs = {[BROLLY_EXPERTS_LOGITS] = lowering->inputs[LOGITS],
                 [BROLLY_EXPERTS_WEIGHTS] = input_at(&mixture, ROUTER_WEIGHTS),
                 [BROLLY_EXPERTS_UP_BIAS] = input_at(&mixture, mixture.slots[FC3].bias)},
      .params.experts = mixture.params};
  for (int fc = FC1; fc <= FC2; ++fc) {
    node.inputs[BROLLY_EXPERTS_BIASES + fc] = input_at(&mixture, mixture.slots[fc].bias);
    node.inputs[BROLLY_EXPERTS_SCALES + fc] = input_at(&mixture, mixture.slots[fc].global_scale);
    BROLLY_TRY(
        make_weight(&mixture, fc, stored[fc], fc == FC1 ? &node.weight : &node.second_weight));
  }
  return brolly_lower_same_type(lowering, node);
}
