// The fused operators of encoders: ONNX's Attention, and ONNX Runtime's Attention, QAttention,
// MultiHeadAttention, PackedMultiHeadAttention and EmbedLayerNormalization. Views split and join
// the heads.
#include <inttypes.h>
#include <math.h>

#include "kernels/attention/args.h"
#include "src/base/checked.h"
#include "src/graph/constant.h"
#include "src/onnx/formula.h"

// What ONNX Runtime adds to the score of a padded key, unless the node says otherwise.
#define MASK_FILTER_VALUE (-10000.0f)

#define INTEGERS(...)                                \
  integers(lowering, (const int64_t[]){__VA_ARGS__}, \
           sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t))

// These helpers fail as those of formula.h do.
static brolly_value_t* integers(brolly_lowering_t* lowering, const int64_t* list, size_t count) {
  brolly_value_t* value;
  lowering->failure = brolly_status_join(
      lowering->failure, brolly_constant_from_integers(lowering->graph, list, count, &value));
  return lowering->failure ? lowering->inputs[0] : value;
}

static brolly_value_t* apply(brolly_lowering_t* lowering, brolly_node_t node) {
  return brolly_formula_node(lowering, node, node.inputs[0]->type);
}

static brolly_value_t* regroup(brolly_lowering_t* lowering, brolly_reshape_mode_t mode,
                               brolly_value_t* x, brolly_value_t* list) {
  return apply(lowering,
               (brolly_node_t){BROLLY_OP_RESHAPE, .inputs = {x, list}, .params.reshape = mode});
}

static brolly_value_t* swap_axes(brolly_lowering_t* lowering, brolly_value_t* x, int first) {
  brolly_node_t transpose = {BROLLY_OP_TRANSPOSE, .inputs = {x},
                             .params.transpose = {4, {0, 1, 2, 3}}};
  transpose.params.transpose.permutation[first] = first + 1;
  transpose.params.transpose.permutation[first + 1] = first;
  return apply(lowering, transpose);
}

static brolly_value_t* pick(brolly_lowering_t* lowering, brolly_value_t* x, int axis, int index) {
  brolly_value_t* indices = INTEGERS(index);
  if (!lowering->failure) indices->shape.rank = 0;
  return apply(lowering, (brolly_node_t){BROLLY_OP_GATHER, .inputs = {x, indices},
                                         .params.gather = {axis, .picks_one = true}});
}

// `first` may be NULL.
static brolly_value_t* join(brolly_lowering_t* lowering, brolly_value_t* first,
                            brolly_value_t* second, int axis) {
  if (!first) return second;
  return apply(lowering,
               (brolly_node_t){BROLLY_OP_CONCAT, .inputs = {first, second}, .params.axis = axis});
}

// From [batch, tokens, width] to [batch, heads, tokens, head size].
static brolly_value_t* split_heads(brolly_lowering_t* lowering, brolly_value_t* x, int64_t heads) {
  return swap_axes(lowering,
                   regroup(lowering, BROLLY_RESHAPE_ZERO_COPIES, x, INTEGERS(0, 0, heads, -1)), 1);
}

static brolly_value_t* join_heads(brolly_lowering_t* lowering, brolly_value_t* x) {
  return regroup(lowering, BROLLY_RESHAPE_ZERO_COPIES, swap_axes(lowering, x, 1),
                 INTEGERS(0, 0, -1));
}

// The node's keys lie as its values do. Outputs 1 and 2 become the keys and values after the past.
static brolly_value_t* attend(brolly_lowering_t* lowering, brolly_node_t node,
                              brolly_value_t* past_key, brolly_value_t* past_value) {
  brolly_value_t** inputs = node.inputs;
  node.op = BROLLY_OP_SDPA;
  inputs[BROLLY_SDPA_PAST] = past_key;
  lowering->outputs[1] = join(lowering, past_key, inputs[BROLLY_SDPA_KEY], 2);
  inputs[BROLLY_SDPA_KEY] = swap_axes(lowering, lowering->outputs[1], 2);
  inputs[BROLLY_SDPA_VALUE] = lowering->outputs[2] =
      join(lowering, past_value, inputs[BROLLY_SDPA_VALUE], 2);
  return apply(lowering, node);
}

// After the masks that the node has. `penalty` joins the scores in fp32, where `is_seen` is false.
static void add_penalty(brolly_node_t* node, brolly_value_t* is_seen, float penalty) {
  int index = node->inputs[BROLLY_SDPA_MASKS] != NULL;
  node->inputs[BROLLY_SDPA_MASKS + index] = is_seen;
  node->params.sdpa.masks[index] = (brolly_mask_rule_t){BROLLY_MASK_PENALTY, false, penalty};
}

static brolly_status_t read_heads(brolly_lowering_t* lowering, const char* name,
                                  int64_t* out_heads) {
  *out_heads = brolly_int_attribute(lowering, name, 0);
  if (*out_heads > 0 && *out_heads <= BROLLY_MAX_SEQUENCE_LENGTH) return NULL;
  return BROLLY_MALFORMED("%s is %" PRId64 ", but must be given and positive", name, *out_heads);
}

// The inputs in `slots`, as bits, must have the first one's type.
static brolly_status_t require_floats(const brolly_lowering_t* lowering, uint32_t slots) {
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_FLOATS));
  for (int slot = 1; slots >> slot; ++slot) {
    if (!(slots >> slot & 1)) continue;
    BROLLY_TRY(brolly_require_type(lowering, slot, BROLLY_TYPES(lowering->inputs[0]->type)));
  }
  return NULL;
}

static brolly_status_t require_both(brolly_value_t* const* pair, const char* names) {
  return !pair[0] == !pair[1] ? NULL : BROLLY_MALFORMED("%s must be given both or neither", names);
}

static int32_t read_window(brolly_lowering_t* lowering, const char* name) {
  int64_t size = brolly_int_attribute(lowering, name, -1);
  return size < 0 || size > BROLLY_MAX_SEQUENCE_LENGTH ? -1 : (int32_t)size;
}

brolly_status_t brolly_lower_attention(brolly_lowering_t* lowering) {
  enum { Q, K, V, MASK, PAST_KEY, PAST_VALUE, LENGTHS };
  brolly_value_t** inputs = lowering->inputs;
  BROLLY_TRY(require_floats(lowering, 1 << K | 1 << V | 1 << PAST_KEY | 1 << PAST_VALUE));
  BROLLY_TRY(brolly_require_type(lowering, MASK, BROLLY_NUMBERS | BROLLY_TYPES(BROLLY_TYPE_BOOL)));
  BROLLY_TRY(brolly_require_type(lowering, LENGTHS, BROLLY_TYPES(BROLLY_TYPE_I64)));
  BROLLY_TRY(require_both(inputs + PAST_KEY, "past_key and past_value"));
  if (inputs[LENGTHS] && inputs[PAST_KEY]) {
    return BROLLY_MALFORMED("nonpad_kv_seqlen cannot be given with a past");
  }
  if (brolly_int_attribute(lowering, "softmax_precision", 0) == BROLLY_TYPE_F64) {
    return BROLLY_DECLINE("a softmax_precision of double is not supported");
  }
  // It concerns only the last output, which declines the node.
  (void)brolly_int_attribute(lowering, "qk_matmul_output_mode", 0);
  brolly_node_t node = {
      .inputs = {inputs[Q], inputs[K], inputs[V], [BROLLY_SDPA_LENGTHS] = inputs[LENGTHS]},
      .params.sdpa = {.scale = brolly_float_attribute(lowering, "scale", 0),
                      .softcap = fmaxf(brolly_float_attribute(lowering, "softcap", 0), 0),
                      .before = read_window(lowering, "left_window_size"),
                      .after = read_window(lowering, "right_window_size"),
                      .groups_heads = true,
                      .mask_may_be_short = lowering->node->since_version >= 24}};
  if (brolly_float_attribute(lowering, "scale", 1) <= 0) {
    return BROLLY_DECLINE("a scale that is not positive is not supported");
  }
  if (brolly_int_attribute(lowering, "is_causal", 0)) node.params.sdpa.after = 0;
  if (inputs[MASK] && inputs[MASK]->type == BROLLY_TYPE_BOOL) {
    add_penalty(&node, inputs[MASK], -INFINITY);
  } else if (inputs[MASK]) {
    node.inputs[BROLLY_SDPA_MASKS] = CAST(inputs[MASK], inputs[Q]->type);
  }

  int rank = inputs[Q]->shape.rank;
  bool names_heads = brolly_int_attribute(lowering, "q_num_heads", 0) != 0;
  (void)brolly_int_attribute(lowering, "kv_num_heads", 0);
  if (rank != 3 && rank != 4 && (rank != BROLLY_UNKNOWN || names_heads)) {
    return BROLLY_DECLINE("a Q that is not declared to have 3 or 4 axes is not supported");
  }
  for (int slot = Q; rank == 3 && slot <= V; ++slot) {
    int64_t heads;
    BROLLY_TRY(read_heads(lowering, slot == Q ? "q_num_heads" : "kv_num_heads", &heads));
    node.inputs[slot] = split_heads(lowering, inputs[slot], heads);
  }
  brolly_value_t* y = attend(lowering, node, inputs[PAST_KEY], inputs[PAST_VALUE]);
  return brolly_result(lowering, rank == 3 ? join_heads(lowering, y) : y);
}

// What ONNX Runtime's two operators share. The mask is lengths, or a flag for each key.
static brolly_status_t read_fused(brolly_lowering_t* lowering, int mask_slot, brolly_value_t* bias,
                                  brolly_node_t* out_node) {
  float penalty = brolly_float_attribute(lowering, "mask_filter_value", MASK_FILTER_VALUE);
  bool is_causal = brolly_int_attribute(lowering, "unidirectional", 0) == 1;
  *out_node = (brolly_node_t){.inputs[BROLLY_SDPA_MASKS] = bias,
                              .params.sdpa = {brolly_float_attribute(lowering, "scale", 0),
                                              .before = -1, .after = is_causal ? 0 : -1}};
  brolly_value_t* mask = lowering->inputs[mask_slot];
  if (!mask) return NULL;
  BROLLY_TRY(brolly_require_type(lowering, mask_slot, BROLLY_TYPES(BROLLY_TYPE_I32)));
  if (mask->shape.rank == 1 && penalty <= MASK_FILTER_VALUE) {
    out_node->inputs[BROLLY_SDPA_LENGTHS] = mask;
    return NULL;
  }
  if (mask->shape.rank != 2 && mask->shape.rank != 3) {
    return BROLLY_DECLINE(
        "a mask must have 2 or 3 axes, or 1 with a mask_filter_value of -10000 or less");
  }
  mask = regroup(lowering, BROLLY_RESHAPE_UNSQUEEZE, mask,
                 mask->shape.rank == 2 ? INTEGERS(1, 2) : INTEGERS(1));
  add_penalty(out_node, BINARY(GREATER, mask, brolly_formula_zero(lowering, BROLLY_TYPE_I32)),
              penalty);
  return NULL;
}

// A part of a constant vector as a constant of its own, which a product can take as its bias.
static brolly_status_t add_bias_part(brolly_lowering_t* lowering, const brolly_value_t* bias,
                                     int64_t first, int64_t count, brolly_value_t** x) {
  brolly_value_t* part;
  void* data;
  BROLLY_TRY(brolly_constant_create(lowering->graph, bias->type, count, &part, &data));
  BROLLY_TRY(brolly_constant_read(bias, (size_t)(first * brolly_type_size(bias->type)),
                                  part->constant.bytes, data));
  *x = BINARY(ADD, *x, part);
  return NULL;
}

// Keys and values that already have their heads split get no bias.
static brolly_status_t add_biases(brolly_lowering_t* lowering, const brolly_value_t* bias,
                                  int operands, brolly_value_t** qkv) {
  int64_t width = brolly_shape_last(&qkv[0]->shape);
  if (!bias->is_constant || bias->shape.rank != 1 || width <= 0 ||
      bias->shape.dims[0] <= 2 * width) {
    return BROLLY_DECLINE("a bias must be a constant vector, for queries of a declared width");
  }
  for (int slot = 0; slot < operands; ++slot) {
    int64_t count = slot < 2 ? width : bias->shape.dims[0] - 2 * width;
    BROLLY_TRY(add_bias_part(lowering, bias, slot * width, count, &qkv[slot]));
  }
  return NULL;
}

brolly_status_t brolly_lower_multi_head_attention(brolly_lowering_t* lowering) {
  enum { Q, K, V, BIAS, MASK, SCORE_BIAS, PAST_KEY, PAST_VALUE };
  brolly_value_t** inputs = lowering->inputs;
  int64_t heads;
  brolly_node_t node;
  BROLLY_TRY(read_heads(lowering, "num_heads", &heads));
  BROLLY_TRY(require_floats(lowering, 0xff & ~(1u << MASK)));
  BROLLY_TRY(require_both(inputs + PAST_KEY, "past_key and past_value"));
  BROLLY_TRY(read_fused(lowering, MASK, inputs[SCORE_BIAS], &node));
  // Without values, all or the last two are packed as [batch, tokens, heads, 3 or 2, head size].
  int packed = !inputs[K] ? Q : !inputs[V] ? K : V + 1;
  int key_rank = packed > V ? inputs[K]->shape.rank : 3;
  if ((key_rank != 3 && key_rank != 4) || (packed <= V && (inputs[BIAS] || inputs[V]))) {
    return BROLLY_DECLINE("keys must be declared to have 3 or 4 axes, or be packed without a bias");
  }
  if (key_rank == 4 && inputs[PAST_KEY]) {
    return BROLLY_DECLINE("a past with keys of 4 axes is not supported");
  }
  int unsplit = key_rank == 4 ? 1 : 3;
  for (int slot = Q; slot <= V; ++slot) node.inputs[slot] = inputs[slot];
  if (inputs[BIAS]) BROLLY_TRY(add_biases(lowering, inputs[BIAS], unsplit, node.inputs));
  for (int slot = Q; slot < unsplit; ++slot) {
    node.inputs[slot] =
        slot < packed ? split_heads(lowering, node.inputs[slot], heads)
                      : swap_axes(lowering, pick(lowering, inputs[packed], 3, slot - packed), 1);
  }
  return brolly_result(
      lowering, join_heads(lowering, attend(lowering, node, inputs[PAST_KEY], inputs[PAST_VALUE])));
}

brolly_status_t brolly_lower_packed_multi_head_attention(brolly_lowering_t* lowering) {
  enum { Q, K, V, BIAS, TOKEN_OFFSET, OFFSETS, SCORE_BIAS };
  brolly_value_t** inputs = lowering->inputs;
  int64_t heads;
  BROLLY_TRY(read_heads(lowering, "num_heads", &heads));
  BROLLY_TRY(require_floats(lowering, 1 << K | 1 << V | 1 << BIAS | 1 << SCORE_BIAS));
  BROLLY_TRY(brolly_require_type(lowering, OFFSETS, BROLLY_TYPES(BROLLY_TYPE_I32)));
  BROLLY_TRY(require_both(inputs + K, "key and value"));
  if (!inputs[TOKEN_OFFSET] || !inputs[OFFSETS]) {
    return BROLLY_MALFORMED("token_offset and cumulative_sequence_length are required");
  }
  if (inputs[BIAS] && !inputs[K]) return BROLLY_DECLINE("a bias with packed QKV is not supported");
  // No key is padding.
  (void)brolly_float_attribute(lowering, "mask_filter_value", 0);
  brolly_node_t node = {
      BROLLY_OP_PACKED_ATTENTION,
      .inputs = {inputs[Q], inputs[K], inputs[V], inputs[OFFSETS], inputs[TOKEN_OFFSET],
                 inputs[SCORE_BIAS]},
      .params.attention = {(int32_t)heads, .scale = brolly_float_attribute(lowering, "scale", 0)}};
  if (inputs[BIAS]) BROLLY_TRY(add_biases(lowering, inputs[BIAS], 3, node.inputs));
  for (int slot = Q; slot <= V; ++slot) {
    // Without keys and values, all three are packed as [tokens, heads, 3, head size].
    node.inputs[slot] = inputs[K] ? regroup(lowering, BROLLY_RESHAPE_ZERO_COPIES, node.inputs[slot],
                                            INTEGERS(0, heads, -1))
                                  : pick(lowering, inputs[Q], 2, slot);
  }
  return brolly_result(lowering, apply(lowering, node));
}

// The product with the weights, which are the second input, plus the bias.
static brolly_status_t project(brolly_lowering_t* lowering, brolly_value_t** out_product) {
  brolly_onnx_node_t first_two = *lowering->node;
  first_two.input_count = 2;
  const brolly_onnx_node_t* whole = lowering->node;
  lowering->node = &first_two;
  brolly_status_t status = brolly_lower_matmul(lowering);
  lowering->node = whole;
  BROLLY_TRY(status);
  *out_product = lowering->outputs[0];
  if (lowering->inputs[2]) *out_product = BINARY(ADD, *out_product, lowering->inputs[2]);
  return NULL;
}

// `qkv` has each token's queries, keys and values side by side.
static brolly_status_t attend_to_projection(brolly_lowering_t* lowering, brolly_value_t* qkv,
                                            int mask_slot, brolly_value_t* past,
                                            brolly_value_t* score_bias) {
  int64_t heads;
  brolly_node_t node;
  BROLLY_TRY(read_heads(lowering, "num_heads", &heads));
  BROLLY_TRY(brolly_only_default(lowering, "do_rotary", 0));
  BROLLY_TRY(brolly_only_default(lowering, "past_present_share_buffer", 0));
  (void)brolly_int_attribute(lowering, "rotary_embedding_dim", 0);
  BROLLY_TRY(read_fused(lowering, mask_slot, score_bias, &node));
  brolly_node_t split = {BROLLY_OP_SPLIT, .inputs = {qkv},
                         .params.split = {.axis = -1, .pieces = 3}};
  BROLLY_TRY(brolly_integer_list(lowering, "qkv_hidden_sizes", BROLLY_MAX_NODE_INPUTS - 1,
                                 &split.inputs[1]));
  for (int slot = 0; slot < 3; ++slot) {
    split.params.split.piece = slot;
    node.inputs[slot] = split_heads(lowering, apply(lowering, split), heads);
  }
  brolly_value_t* y = attend(lowering, node, past ? pick(lowering, past, 0, 0) : NULL,
                             past ? pick(lowering, past, 0, 1) : NULL);
  brolly_value_t** present = lowering->outputs + 1;
  for (int side = 0; side < 2; ++side) {
    present[side] = regroup(lowering, BROLLY_RESHAPE_UNSQUEEZE, present[side], INTEGERS(0));
  }
  present[0] = join(lowering, present[0], present[1], 0);
  return brolly_result(lowering, join_heads(lowering, y));
}

brolly_status_t brolly_lower_projected_attention(brolly_lowering_t* lowering) {
  enum { X, WEIGHTS, BIAS, MASK, PAST, SCORE_BIAS };
  BROLLY_TRY(require_floats(lowering, 0x3f & ~(1u << MASK)));
  brolly_value_t* qkv;
  BROLLY_TRY(project(lowering, &qkv));
  return attend_to_projection(lowering, qkv, MASK, lowering->inputs[PAST],
                              lowering->inputs[SCORE_BIAS]);
}

brolly_status_t brolly_lower_quantised_attention(brolly_lowering_t* lowering) {
  enum { X, WEIGHTS, BIAS, X_SCALE, WEIGHT_SCALES, MASK, X_ZERO, WEIGHT_ZEROS, PAST };
  brolly_value_t** inputs = lowering->inputs;
  brolly_type_t type = inputs[BIAS]->type;
  for (int slot = BIAS; slot <= WEIGHT_SCALES; ++slot) {
    BROLLY_TRY(brolly_require_type(lowering, slot, BROLLY_FLOATS));
  }
  BROLLY_TRY(brolly_require_type(lowering, PAST, BROLLY_TYPES(type)));
  brolly_value_t* sums = OPERATOR_OF("MatMulInteger", inputs[X], inputs[WEIGHTS], inputs[X_ZERO],
                                     inputs[WEIGHT_ZEROS]);
  brolly_value_t* scales = BINARY(MUL, CAST(inputs[X_SCALE], BROLLY_TYPE_F32),
                                  CAST(inputs[WEIGHT_SCALES], BROLLY_TYPE_F32));
  brolly_value_t* qkv = BINARY(ADD, BINARY(MUL, CAST(sums, BROLLY_TYPE_F32), scales),
                               CAST(inputs[BIAS], BROLLY_TYPE_F32));
  return attend_to_projection(lowering, CAST(qkv, type), MASK, inputs[PAST], NULL);
}

static brolly_value_t* look_up(brolly_lowering_t* lowering, brolly_value_t* table,
                               brolly_value_t* ids) {
  return apply(lowering, (brolly_node_t){BROLLY_OP_GATHER, .inputs = {table, ids}});
}

brolly_status_t brolly_lower_embed_layer_norm(brolly_lowering_t* lowering) {
  enum { IDS, SEGMENT_IDS, WORDS, POSITIONS, SEGMENTS, GAMMA, BETA, MASK, POSITION_IDS };
  brolly_value_t** inputs = lowering->inputs;
  if (!inputs[WORDS] || !inputs[POSITIONS] || !inputs[GAMMA] || !inputs[BETA] ||
      !inputs[SEGMENT_IDS] != !inputs[SEGMENTS]) {
    return BROLLY_MALFORMED("an embedding, its ids, gamma or beta is missing");
  }
  for (int slot = 0; slot <= POSITION_IDS; ++slot) {
    uint32_t floats = BROLLY_FLOATS & BROLLY_TYPES(inputs[WORDS]->type);
    BROLLY_TRY(brolly_require_type(
        lowering, slot, slot >= WORDS && slot <= BETA ? floats : BROLLY_TYPES(BROLLY_TYPE_I32)));
  }
  // It says only whether the second output is wanted.
  (void)brolly_int_attribute(lowering, "mask_index_type", 0);
  brolly_value_t* positions = inputs[POSITION_IDS];
  if (!positions) {
    brolly_node_t shape = {BROLLY_OP_SHAPE, .inputs = {inputs[IDS]}, .params.shape = {1, 2}};
    brolly_value_t* tokens = brolly_formula_node(lowering, shape, BROLLY_TYPE_I64);
    positions = apply(
        lowering, (brolly_node_t){BROLLY_OP_RANGE, .inputs = {INTEGERS(0), tokens, INTEGERS(1)}});
  }
  // The norm takes the last term, so that no sum is rounded to fp16 on the way.
  brolly_value_t* first = look_up(lowering, inputs[WORDS], inputs[IDS]);
  brolly_value_t* last = look_up(lowering, inputs[POSITIONS], positions);
  brolly_type_t type = first->type;
  if (inputs[SEGMENTS]) {
    first = BINARY(ADD, CAST(first, BROLLY_TYPE_F32), CAST(last, BROLLY_TYPE_F32));
    last = look_up(lowering, inputs[SEGMENTS], inputs[SEGMENT_IDS]);
  }
  brolly_node_t norm = {
      .op = BROLLY_OP_NORM,
      .inputs = {first, inputs[GAMMA], last, [BROLLY_NORM_BIAS] = inputs[BETA]},
      .params.norm = {.epsilon = brolly_float_attribute(lowering, "epsilon", 1e-12f),
                      .kind = BROLLY_NORM_KIND_CENTRED}};
  BROLLY_TRY(brolly_graph_add_value(lowering->graph, type, &norm.outputs[1]));
  // Without a mask the lengths are zero.
  brolly_value_t* flags = inputs[MASK] ? inputs[MASK] : BINARY(SUB, inputs[IDS], inputs[IDS]);
  flags = CAST(BINARY(EQUAL, flags, NUMBER(1)), BROLLY_TYPE_I32);
  lowering->outputs[1] =
      apply(lowering, (brolly_node_t){BROLLY_OP_REDUCE, .inputs = {flags, INTEGERS(1)}});
  lowering->outputs[2] = norm.outputs[1];
  return brolly_lower_to(lowering, norm, type, &lowering->outputs[0]);
}
