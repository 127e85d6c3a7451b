// Attention and rotary embedding.
#include <inttypes.h>
#include <string.h>

#include "kernels/args/attention.h"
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

static brolly_status_t decline_other_variants(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_only_default(lowering, "causal", 1));
  BROLLY_TRY(brolly_only_default(lowering, "qk_output", 0));
  BROLLY_TRY(brolly_only_default(lowering, "kv_cache_bit_width", 0));
  if (strcmp(brolly_string_attribute(lowering, "k_quant_type", "NONE"), "NONE") != 0 ||
      strcmp(brolly_string_attribute(lowering, "v_quant_type", "NONE"), "NONE") != 0 ||
      lowering->inputs[BROLLY_ATTENTION_KEY_SCALE] ||
      lowering->inputs[BROLLY_ATTENTION_VALUE_SCALE]) {
    return BROLLY_DECLINE(
        "a quantised cache (k_quant_type, k_scale and those of v) is not supported");
  }
  return NULL;
}

static brolly_status_t read_attributes(brolly_lowering_t* lowering,
                                       brolly_attention_params_t* params) {
  int64_t heads = brolly_int_attribute(lowering, "num_heads", 0);
  int64_t kv_heads = brolly_int_attribute(lowering, "kv_num_heads", 0);
  int64_t window = brolly_int_attribute(lowering, "local_window_size", -1);
  if (heads <= 0 || heads > MAX_HEADS || kv_heads <= 0 || heads % kv_heads != 0) {
    return BROLLY_MALFORMED("num_heads %" PRId64 " must be a multiple of kv_num_heads %" PRId64
                            ", and from 1 to %d",
                            heads, kv_heads, MAX_HEADS);
  }
  if (window == 0) return BROLLY_DECLINE("local_window_size = 0 is not supported");
  *params = (brolly_attention_params_t){
      .heads = (int32_t)heads,
      .kv_heads = (int32_t)kv_heads,
      .window = window < 0 || window > BROLLY_MAX_SEQUENCE_LENGTH ? 0 : (int32_t)window,
      .scale = brolly_float_attribute(lowering, "scale", 0.0f),
      .softcap = __builtin_fmaxf(brolly_float_attribute(lowering, "softcap", 0.0f), 0.0f),
      .norm_epsilon = brolly_float_attribute(lowering, "qk_norm_epsilon", 1e-6f),
      .rotary_interleaved = brolly_int_attribute(lowering, "rotary_interleaved", 0) == 1,
      .smooth_softmax = brolly_int_attribute(lowering, "smooth_softmax", -1) == 1,
      .cache_is_window = brolly_int_attribute(lowering, "sliding_window_cache", 0) == 1,
  };
  if (params->cache_is_window && (!params->window || !lowering->inputs[BROLLY_ATTENTION_PAST_KEY] ||
                                  lowering->inputs[BROLLY_ATTENTION_BIAS])) {
    return BROLLY_DECLINE(
        "sliding_window_cache needs local_window_size and a past, and no attention_bias");
  }
  return NULL;
}

static brolly_status_t check_types(const brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_type(lowering, BROLLY_ATTENTION_QUERY, BROLLY_FLOATS));
  for (int slot = 1; slot < BROLLY_MAX_NODE_INPUTS; ++slot) {
    brolly_type_t type = lowering->inputs[BROLLY_ATTENTION_QUERY]->type;
    if (slot == BROLLY_ATTENTION_LAST_POSITIONS || slot == BROLLY_ATTENTION_TOTAL_LENGTH) {
      type = BROLLY_TYPE_I32;
    } else if (slot == BROLLY_ATTENTION_POSITIONS) {
      type = BROLLY_TYPE_I64;
    }
    BROLLY_TRY(brolly_require_type(lowering, slot, BROLLY_TYPES(type)));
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
  if (!inputs[BROLLY_ATTENTION_LAST_POSITIONS] || !inputs[BROLLY_ATTENTION_TOTAL_LENGTH]) {
    return BROLLY_MALFORMED("seqlens_k and total_sequence_length are required");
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
  if (key && key->shape.rank == 3 && key->shape.dims[1] == 0 &&
      node->inputs[BROLLY_ATTENTION_QUERY]->shape.dims[1] != 0) {
    return BROLLY_DECLINE("empty keys over another layer's cache are not supported");
  }
  return NULL;
}

brolly_status_t brolly_lower_group_query_attention(brolly_lowering_t* lowering) {
  brolly_node_t node = {.op = BROLLY_OP_ATTENTION, .name = lowering->name};
  bool rotates = brolly_int_attribute(lowering, "do_rotary", 0) == 1;
  BROLLY_TRY(decline_other_variants(lowering));
  BROLLY_TRY(read_attributes(lowering, &node.params.attention));
  BROLLY_TRY(check_types(lowering));
  BROLLY_TRY(check_presence(lowering->inputs, rotates));
  for (int slot = 0; slot < BROLLY_MAX_NODE_INPUTS; ++slot) {
    bool is_for_rotary = slot >= BROLLY_ATTENTION_COS && slot <= BROLLY_ATTENTION_POSITIONS;
    if (rotates || !is_for_rotary) node.inputs[slot] = lowering->inputs[slot];
  }
  BROLLY_TRY(check_declared_sizes(&node));
  for (int slot = 0; slot < BROLLY_MAX_NODE_OUTPUTS; ++slot) {
    BROLLY_TRY(brolly_graph_add_value(lowering->graph, node.inputs[0]->type, &node.outputs[slot]));
    lowering->outputs[slot] = node.outputs[slot];
  }
  return brolly_graph_insert(lowering->graph, NULL, &node);
}
