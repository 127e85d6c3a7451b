// Attention over a KV cache, and rotary embedding.
#include <inttypes.h>
#include <string.h>

#include "kernels/attention/args.h"
#include "src/base/checked.h"
#include "src/onnx/lowering.h"

#define MAX_HEADS 16384

// The variant says whether it is ONNX's own, which has the positions last and can do without them.
brolly_status_t brolly_lower_rotary_embedding(brolly_lowering_t* lowering) {
  int positions = lowering->variant ? 3 : 1;
  int tables = lowering->variant ? 1 : 2;
  brolly_value_t* inputs[] = {lowering->inputs[0], lowering->inputs[positions],
                              lowering->inputs[tables], lowering->inputs[tables + 1]};
  int64_t heads = brolly_int_attribute(lowering, "num_heads", 0);
  int64_t width = brolly_int_attribute(lowering, "rotary_embedding_dim", 0);
  bool interleaved = brolly_int_attribute(lowering, "interleaved", 0) == 1;
  BROLLY_TRY(brolly_only_default(lowering, "is_packed_batching", 0));
  if (brolly_float_attribute(lowering, "scale", 1.0f) != 1.0f) {
    return BROLLY_DECLINE("a scale other than 1 is not supported");
  }
  brolly_type_t type = inputs[BROLLY_ROTARY_X]->type;
  BROLLY_TRY(brolly_require_type(lowering, BROLLY_ROTARY_X, BROLLY_FLOATS));
  BROLLY_TRY(brolly_require_type(lowering, positions, BROLLY_TYPES(BROLLY_TYPE_I64)));
  BROLLY_TRY(brolly_require_type(lowering, tables, BROLLY_TYPES(type)));
  BROLLY_TRY(brolly_require_type(lowering, tables + 1, BROLLY_TYPES(type)));
  const brolly_shape_t* x = &inputs[BROLLY_ROTARY_X]->shape;
  bool needs_heads = width && !(lowering->variant && x->rank == 4);
  if (heads < 0 || heads > MAX_HEADS || width < 0 || width > INT32_MAX || (needs_heads && !heads)) {
    return BROLLY_MALFORMED(
        "num_heads %" PRId64 " and rotary_embedding_dim %" PRId64 " are not valid", heads, width);
  }
  if (x->rank == 3 && x->dims[2] >= 0 && heads * width > x->dims[2]) {
    return BROLLY_MALFORMED("rotary_embedding_dim %" PRId64 " is wider than a head", width);
  }
  brolly_node_t rotary = {.op = BROLLY_OP_ROTARY,
                          .inputs = {inputs[0], inputs[1], inputs[2], inputs[3]},
                          .params.rotary = {(int32_t)heads, (int32_t)width, interleaved}};
  return brolly_lower_to(lowering, rotary, type, &lowering->outputs[0]);
}

brolly_status_t brolly_lower_multimodal_rotary(brolly_lowering_t* lowering) {
  const brolly_onnx_attribute_t* sections =
      brolly_attribute(lowering, "mrope_section", BROLLY_ONNX_ATTRIBUTE_INTS);
  int64_t layout = brolly_int_attribute(lowering, "mrope_layout", 0);
  if (layout != 0 && layout != 1)
    return BROLLY_DECLINE("mrope_layout = %" PRId64 " is not supported", layout);
  BROLLY_TRY(brolly_lower_rotary_embedding(lowering));
  brolly_rotary_params_t* params = &lowering->outputs[0]->producer->params.rotary;
  params->sections_alternate = layout == 1;
  bool is_valid = sections && sections->count == BROLLY_COUNT_OF(params->sections);
  for (size_t index = 0; is_valid && index < sections->count; ++index) {
    is_valid = sections->ints[index] >= 0 && sections->ints[index] <= INT32_MAX / 3;
    params->sections[index] = (int32_t)sections->ints[index];
  }
  if (is_valid && brolly_sectioned_pairs(params)) return NULL;
  return BROLLY_MALFORMED("mrope_section must be three counts that add up to the rotated pairs");
}

// Those that GroupQueryAttention and PagedAttention share. They name the causal one differently.
static brolly_status_t read_attributes(brolly_lowering_t* lowering, const char* causal_name,
                                       brolly_attention_params_t* params) {
  int64_t heads = brolly_int_attribute(lowering, "num_heads", 0);
  int64_t kv_heads = brolly_int_attribute(lowering, "kv_num_heads", 0);
  int64_t window = brolly_int_attribute(lowering, "local_window_size", -1);
  if (heads <= 0 || heads > MAX_HEADS || kv_heads <= 0 || heads % kv_heads != 0) {
    return BROLLY_MALFORMED("num_heads %" PRId64 " must be a multiple of kv_num_heads %" PRId64
                            ", and from 1 to %d",
                            heads, kv_heads, MAX_HEADS);
  }
  int64_t causal = brolly_int_attribute(lowering, causal_name, 1);
  if (causal != 0 && causal != 1) return BROLLY_MALFORMED("%s must be 0 or 1", causal_name);
  if (window == 0) return BROLLY_DECLINE("local_window_size = 0 is not supported");
  *params = (brolly_attention_params_t){
      .heads = (int32_t)heads,
      .kv_heads = (int32_t)kv_heads,
      .window = window < 0 || window > BROLLY_MAX_SEQUENCE_LENGTH ? 0 : (int32_t)window,
      .scale = brolly_float_attribute(lowering, "scale", 0.0f),
      .softcap = __builtin_fmaxf(brolly_float_attribute(lowering, "softcap", 0.0f), 0.0f),
      .norm_epsilon = brolly_float_attribute(lowering, "qk_norm_epsilon", 1e-6f),
      .rotary_interleaved = brolly_int_attribute(lowering, "rotary_interleaved", 0) == 1,
      .is_bidirectional = causal == 0,
  };
  return NULL;
}

// The cache's type is known, and has the codes that `is_nibbles` says.
static brolly_status_t read_coding(brolly_lowering_t* lowering, bool is_nibbles,
                                   brolly_node_t* node) {
  static const char* const names[] = {"k_quant_type", "v_quant_type"};
  brolly_attention_params_t* params = &node->params.attention;
  brolly_type_t type = node->outputs[1]->type;
  params->coding = is_nibbles                 ? BROLLY_KV_INT4
                   : type == BROLLY_TYPE_E4M3 ? BROLLY_KV_E4M3
                   : type == BROLLY_TYPE_I8   ? BROLLY_KV_INT8
                                              : BROLLY_KV_PLAIN;
  bool is_coded = params->coding != BROLLY_KV_PLAIN;
  if (is_nibbles ? !(BROLLY_BYTES & BROLLY_TYPES(type))
                 : !is_coded && type != node->inputs[BROLLY_ATTENTION_QUERY]->type) {
    return BROLLY_DECLINE("a cache of type %s with %s is not supported", brolly_type_name(type),
                          is_nibbles ? "4-bit codes" : "these queries and whole elements");
  }
  for (int side = 0; side < 2; ++side) {
    const char* kind = brolly_string_attribute(lowering, names[side], "NONE");
    params->scales_channels[side] = strcmp(kind, "PER_CHANNEL") == 0;
    bool is_scaled = params->scales_channels[side] || strcmp(kind, "PER_TENSOR") == 0;
    if (!is_scaled && strcmp(kind, "NONE") != 0) {
      return BROLLY_DECLINE("a %s of %s is not supported", names[side], kind);
    }
    if (is_scaled != is_coded || is_coded != !!node->inputs[BROLLY_ATTENTION_KEY_SCALE + side]) {
      return BROLLY_DECLINE("%s and %s go with a quantised cache, and with no other", names[side],
                            side ? "v_scale" : "k_scale");
    }
  }
  return NULL;
}

// `sources` has the ONNX node's input for each of the primitive's, and `integers` the set of those
// that are int32.
static brolly_status_t take_inputs(brolly_lowering_t* lowering, const int* sources,
                                   uint32_t integers, brolly_node_t* node) {
  BROLLY_TRY(brolly_require_type(lowering, BROLLY_ATTENTION_QUERY, BROLLY_FLOATS));
  const brolly_value_t* past = lowering->inputs[BROLLY_ATTENTION_PAST_KEY];
  for (int slot = 0; slot <= BROLLY_ATTENTION_QUERY_COUNTS; ++slot) {
    brolly_type_t type = lowering->inputs[BROLLY_ATTENTION_QUERY]->type;
    if (integers >> slot & 1) {
      type = BROLLY_TYPE_I32;
    } else if (slot == BROLLY_ATTENTION_POSITIONS) {
      type = BROLLY_TYPE_I64;
    } else if (slot == BROLLY_ATTENTION_KEY_SCALE || slot == BROLLY_ATTENTION_VALUE_SCALE) {
      type = BROLLY_TYPE_F32;
    } else if (past && (slot == BROLLY_ATTENTION_PAST_KEY || slot == BROLLY_ATTENTION_PAST_VALUE)) {
      type = past->type;
    }
    BROLLY_TRY(brolly_require_type(lowering, sources[slot], BROLLY_TYPES(type)));
    node->inputs[slot] = lowering->inputs[sources[slot]];
  }
  return NULL;
}

// Without a past, the presents have the type that the model declares.
static brolly_status_t add_outputs(brolly_lowering_t* lowering, brolly_node_t* node) {
  const brolly_value_t* past = node->inputs[BROLLY_ATTENTION_PAST_KEY];
  brolly_type_t type = node->inputs[BROLLY_ATTENTION_QUERY]->type;
  int32_t declared = lowering->node->output_count > 1 ? lowering->node->outputs[1].type : 0;
  bool is_declared =
      declared == BROLLY_TYPE_I8 || declared == BROLLY_TYPE_U8 || declared == BROLLY_TYPE_E4M3;
  brolly_type_t cache_type = past ? past->type : is_declared ? (brolly_type_t)declared : type;
  for (int slot = 0; slot < 3; ++slot) {
    BROLLY_TRY(
        brolly_graph_add_value(lowering->graph, slot ? cache_type : type, &node->outputs[slot]));
    lowering->outputs[slot] = node->outputs[slot];
  }
  return NULL;
}

static brolly_status_t check_presence(brolly_value_t* const* inputs, bool rotates) {
  static const struct {
    int first;
    const char* names;
  } pairs[] = {
      {BROLLY_ATTENTION_KEY, "key and value"},
      {BROLLY_ATTENTION_PAST_KEY, "past_key and past_value"},
      {BROLLY_ATTENTION_COS, "cos_cache and sin_cache"},
      {BROLLY_ATTENTION_QUERY_NORM_WEIGHT, "q_norm_weight and k_norm_weight"},
  };
  for (size_t index = 0; index < BROLLY_COUNT_OF(pairs); ++index) {
    if (!inputs[pairs[index].first] != !inputs[pairs[index].first + 1]) {
      return BROLLY_MALFORMED("%s must be given both or neither", pairs[index].names);
    }
  }
  if (rotates && !inputs[BROLLY_ATTENTION_COS]) {
    return BROLLY_MALFORMED("do_rotary needs cos_cache and sin_cache");
  }
  return NULL;
}

// Each run checks all its sizes. Those that the model declares can fail its loading instead.
static brolly_status_t check_declared_sizes(const brolly_node_t* node) {
  const brolly_attention_params_t* params = &node->params.attention;
  const brolly_value_t* key = node->inputs[BROLLY_ATTENTION_KEY];
  const brolly_value_t* sink = node->inputs[BROLLY_ATTENTION_HEAD_SINK];
  int64_t width = brolly_shape_last(&node->inputs[BROLLY_ATTENTION_QUERY]->shape);
  int64_t heads_in_row = params->heads + (key ? 0 : 2 * params->kv_heads);
  if (width > 0 && width % heads_in_row != 0) {
    return BROLLY_MALFORMED("a query of width %" PRId64
                            " contradicts num_heads %d and kv_num_heads %d",
                            width, params->heads, params->kv_heads);
  }
  if (sink && brolly_shape_count(&sink->shape) >= 0 &&
      brolly_shape_count(&sink->shape) != params->heads) {
    return BROLLY_MALFORMED("head_sink has shape %s, but num_heads is %d",
                            BROLLY_SHAPE_TEXT(&sink->shape), params->heads);
  }
  if (width / heads_in_row > BROLLY_MAX_HEAD_SIZE) {
    return BROLLY_DECLINE("a head size above %d is not supported", BROLLY_MAX_HEAD_SIZE);
  }
  return NULL;
}

static brolly_status_t insert_attention(brolly_lowering_t* lowering, bool is_nibbles,
                                        brolly_node_t* node) {
  bool rotates = brolly_int_attribute(lowering, "do_rotary", 0) == 1;
  BROLLY_TRY(check_presence(node->inputs, rotates));
  if (!rotates) node->inputs[BROLLY_ATTENTION_COS] = node->inputs[BROLLY_ATTENTION_SIN] = NULL;
  if (!rotates && node->op == BROLLY_OP_ATTENTION) node->inputs[BROLLY_ATTENTION_POSITIONS] = NULL;
  BROLLY_TRY(check_declared_sizes(node));
  BROLLY_TRY(add_outputs(lowering, node));
  BROLLY_TRY(read_coding(lowering, is_nibbles, node));
  return brolly_graph_insert(lowering->graph, NULL, node);
}

static brolly_status_t check_contiguous_form(const brolly_node_t* node) {
  const brolly_attention_params_t* params = &node->params.attention;
  brolly_value_t* const* inputs = node->inputs;
  if (!inputs[BROLLY_ATTENTION_LAST_POSITIONS] || !inputs[BROLLY_ATTENTION_TOTAL_LENGTH]) {
    return BROLLY_MALFORMED("seqlens_k and total_sequence_length are required");
  }
  if (params->is_bidirectional && params->window) {
    return BROLLY_MALFORMED("local_window_size must be -1 when causal is 0");
  }
  if (params->cache_is_window &&
      (!params->window || !inputs[BROLLY_ATTENTION_PAST_KEY] || inputs[BROLLY_ATTENTION_BIAS])) {
    return BROLLY_DECLINE(
        "sliding_window_cache needs local_window_size and a past, and no attention_bias");
  }
  return NULL;
}

brolly_status_t brolly_lower_group_query_attention(brolly_lowering_t* lowering) {
  static const int sources[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16};
  brolly_node_t node = {.op = BROLLY_OP_ATTENTION, .name = lowering->name};
  brolly_attention_params_t* params = &node.params.attention;
  BROLLY_TRY(brolly_only_default(lowering, "qk_output", 0));
  BROLLY_TRY(read_attributes(lowering, "causal", params));
  BROLLY_TRY(take_inputs(lowering, sources,
                         1u << BROLLY_ATTENTION_LAST_POSITIONS |
                             1u << BROLLY_ATTENTION_TOTAL_LENGTH |
                             1u << BROLLY_ATTENTION_QUERY_COUNTS,
                         &node));
  params->smooth_softmax = brolly_int_attribute(lowering, "smooth_softmax", -1) == 1;
  params->cache_is_window = brolly_int_attribute(lowering, "sliding_window_cache", 0) == 1;
  // With query_seqlens, the total length no longer tells a first prompt.
  params->every_position_counts = node.inputs[BROLLY_ATTENTION_QUERY_COUNTS] != NULL;
  BROLLY_TRY(check_contiguous_form(&node));
  int64_t bits = brolly_int_attribute(lowering, "kv_cache_bit_width", 0);
  if (bits != 0 && bits != 4 && bits != 8) {
    return BROLLY_DECLINE("a kv_cache_bit_width of %" PRId64 " is not supported", bits);
  }
  return insert_attention(lowering, bits == 4, &node);
}

// The two attributes may also name the type that the caches have anyway.
static brolly_status_t read_cache_dtype(brolly_lowering_t* lowering, bool* out_is_nibbles) {
  static const char* const names[] = {"k_cache_dtype", "v_cache_dtype"};
  brolly_type_t type = lowering->inputs[BROLLY_ATTENTION_PAST_KEY]->type;
  *out_is_nibbles = type == BROLLY_TYPE_U8;
  const char* own = *out_is_nibbles            ? "int4"
                    : type == BROLLY_TYPE_E4M3 ? "float8e4m3fn"
                                               : brolly_type_name(type);
  for (int side = 0; side < 2; ++side) {
    const char* dtype = brolly_string_attribute(lowering, names[side], "");
    if (strcmp(dtype, own) == 0 || (!dtype[0] && !*out_is_nibbles)) continue;
    return BROLLY_DECLINE("a %s of '%s' in a cache of type %s is not supported", names[side], dtype,
                          brolly_type_name(type));
  }
  return NULL;
}

brolly_status_t brolly_lower_paged_attention(brolly_lowering_t* lowering) {
  static const int sources[] = {0, 1, 2, 3, 4, 6, 16, 8, 9, 10, 7, 11, 14, 15, 12, 13, 5};
  brolly_node_t node = {.op = BROLLY_OP_PAGED_ATTENTION, .name = lowering->name};
  if (strcmp(brolly_string_attribute(lowering, "kv_cache_layout", "SEPARATE"), "SEPARATE") != 0) {
    return BROLLY_DECLINE("only the kv_cache_layout SEPARATE is supported");
  }
  BROLLY_TRY(brolly_only_default(lowering, "rotary_offset", 0));
  BROLLY_TRY(brolly_only_default(lowering, "v_head_size", 0));
  BROLLY_TRY(read_attributes(lowering, "is_causal", &node.params.attention));
  BROLLY_TRY(take_inputs(lowering, sources,
                         1u << BROLLY_PAGED_PAST_LENGTHS | 1u << BROLLY_PAGED_BOUNDS |
                             1u << BROLLY_PAGED_SLOTS | 1u << BROLLY_PAGED_BLOCK_TABLE |
                             1u << BROLLY_PAGED_OFFSETS,
                         &node));
  if (!node.inputs[BROLLY_ATTENTION_PAST_KEY] || !node.inputs[BROLLY_PAGED_OFFSETS] ||
      !node.inputs[BROLLY_PAGED_PAST_LENGTHS] || !node.inputs[BROLLY_PAGED_BLOCK_TABLE]) {
    return BROLLY_MALFORMED(
        "key_cache, cumulative_sequence_length, past_seqlens and block_table are required");
  }
  bool is_nibbles;
  BROLLY_TRY(read_cache_dtype(lowering, &is_nibbles));
  brolly_value_t** bounds = &node.inputs[BROLLY_PAGED_BOUNDS];
  if (*bounds) {
    BROLLY_TRY(brolly_lower_to(lowering,
                               (brolly_node_t){BROLLY_OP_LENGTH_BOUNDS, .inputs = {*bounds}},
                               BROLLY_TYPE_I32, bounds));
  }
  return insert_attention(lowering, is_nibbles, &node);
}
