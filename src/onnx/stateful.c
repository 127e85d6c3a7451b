// Linear attention, causal convolutions, and the gates around them. The gates become maps, which
// fusion folds back into the recurrence along with those that an export spells out.
#include "kernels/state/args.h"
#include "src/onnx/vectors.h"

#define MAX_HEADS 65536
#define MAX_DILATION (1 << 20)
// What the CPU provider adds to the squares under qk_l2_norm.
#define L2_EPSILON 1e-12f

#define READ_CHOICE(name, names, out_index) \
  brolly_read_choice(lowering, name, names, BROLLY_COUNT_OF(names), out_index)

// Appends a primitive whose outputs are the result and the present state.
static brolly_status_t add_stateful(brolly_lowering_t* lowering, brolly_node_t node,
                                    brolly_type_t state_type) {
  if (lowering->failure) return NULL;
  BROLLY_TRY(brolly_graph_add_value(lowering->graph, state_type, &node.outputs[1]));
  lowering->outputs[1] = node.outputs[1];
  return brolly_lower_same_type(lowering, node);
}

// Sets the gates that the rule uses, and the scale.
static brolly_status_t read_rule(brolly_lowering_t* lowering, int decay_slot, brolly_node_t* node) {
  enum { NO_RATE = 1, NO_DECAY = 2 };
  static const char* const rules[] = {"gated_delta", "gated", "delta", "linear"};
  int rule;
  BROLLY_TRY(READ_CHOICE("update_rule", rules, &rule));
  for (int gate = 0; gate < 2; ++gate) {
    if (rule & (gate ? NO_RATE : NO_DECAY)) continue;
    node->inputs[BROLLY_LINEAR_DECAY + gate] = lowering->inputs[decay_slot + gate];
    if (!lowering->inputs[decay_slot + gate]) {
      return BROLLY_MALFORMED("update_rule '%s' needs %s", rules[rule], gate ? "beta" : "decay");
    }
    BROLLY_TRY(brolly_require_type(lowering, decay_slot + gate, BROLLY_FLOATS));
  }
  // A hint, which does not change the result.
  brolly_int_attribute(lowering, "chunk_size", 0);
  node->params.linear.scale = brolly_float_attribute(lowering, "scale", 0);
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_FLOATS));
  BROLLY_TRY(brolly_require_type(lowering, 1, BROLLY_TYPES(lowering->inputs[0]->type)));
  return brolly_require_type(lowering, 2, BROLLY_TYPES(lowering->inputs[0]->type));
}

static brolly_status_t check_key_size(int64_t size) {
  if (size <= BROLLY_MAX_STATE_KEYS) return NULL;
  return BROLLY_DECLINE("keys of more than %d elements are not supported", BROLLY_MAX_STATE_KEYS);
}

brolly_status_t brolly_lower_linear_attention(brolly_lowering_t* lowering) {
  enum { QUERY, KEY, VALUE, PAST, DECAY };
  brolly_value_t** inputs = lowering->inputs;
  int64_t query_heads = brolly_int_attribute(lowering, "q_num_heads", 0);
  int64_t value_heads = brolly_int_attribute(lowering, "kv_num_heads", 0);
  if (brolly_min(query_heads, value_heads) < 1 ||
      brolly_max(query_heads, value_heads) > MAX_HEADS) {
    return BROLLY_MALFORMED("q_num_heads and kv_num_heads must be from 1 to %d", MAX_HEADS);
  }
  BROLLY_TRY(brolly_only_default(lowering, "state_window", 0));
  BROLLY_TRY(brolly_require_type(lowering, PAST, BROLLY_FLOATS));
  BROLLY_TRY(check_key_size(brolly_shape_last(&inputs[QUERY]->shape) / query_heads));
  brolly_node_t node = {.op = BROLLY_OP_LINEAR_ATTENTION,
                        .inputs = {[BROLLY_STATEFUL_PAST] = inputs[PAST],
                                   [BROLLY_LINEAR_KEY] = inputs[KEY],
                                   inputs[VALUE]},
                        .params.linear = {(int32_t)query_heads, (int32_t)value_heads}};
  BROLLY_TRY(read_rule(lowering, DECAY, &node));
  // Without a past, only the model's declaration tells the state's type.
  brolly_type_t state_type = inputs[inputs[PAST] ? PAST : QUERY]->type;
  if (!inputs[PAST] && lowering->node->output_count > 1) {
    brolly_type_t declared = (brolly_type_t)lowering->node->outputs[1].type;
    if (brolly_type_is_float(declared)) state_type = declared;
  }
  return add_stateful(lowering, node, state_type);
}

// In fp32, as the exponential magnifies its errors.
static brolly_value_t* softplus_decay(brolly_lowering_t* lowering, brolly_value_t* x,
                                      brolly_value_t* bias, brolly_value_t* scale) {
  return BINARY(MUL, UNARY(SOFTPLUS, BINARY(ADD, CAST(x, BROLLY_TYPE_F32), bias)), scale);
}

brolly_status_t brolly_lower_linear_attention_gate(brolly_lowering_t* lowering) {
  enum { A, BIAS, SCALE, B };
  brolly_value_t** inputs = lowering->inputs;
  BROLLY_TRY(brolly_require_type(lowering, A, BROLLY_FLOATS));
  BROLLY_TRY(brolly_require_type(lowering, BIAS, BROLLY_TYPES(BROLLY_TYPE_F32)));
  BROLLY_TRY(brolly_require_type(lowering, SCALE, BROLLY_TYPES(BROLLY_TYPE_F32)));
  BROLLY_TRY(brolly_require_type(lowering, B, BROLLY_TYPES(inputs[A]->type)));
  if (inputs[B]) lowering->outputs[1] = UNARY(SIGMOID, inputs[B]);
  return brolly_result(
      lowering,
      CAST(softplus_decay(lowering, inputs[A], inputs[BIAS], inputs[SCALE]), inputs[A]->type));
}

enum {
  NET_QUERY,
  NET_KEY,
  NET_VALUE,
  NET_OFFSETS,
  NET_DECAY,
  NET_BETA,
  NET_PAST,
  NET_A_LOG,
  NET_BIAS,
  NET_CAPTURES
};

static brolly_status_t activate_decay(brolly_lowering_t* lowering, brolly_value_t** decay) {
  enum { NONE, SOFTPLUS, QWEN };
  static const char* const activations[] = {"none", "softplus", "qwen", "sigmoid", "kda"};
  brolly_value_t** inputs = lowering->inputs;
  int activation;
  BROLLY_TRY(READ_CHOICE("gate_activation", activations, &activation));
  float bound = brolly_float_attribute(lowering, "gate_lower_bound", -5);
  if (activation == NONE || !*decay) return NULL;
  if (!inputs[NET_A_LOG] || !inputs[NET_BIAS])
    return BROLLY_DECLINE("gate_activation needs a_log and dt_bias");
  int rank = inputs[NET_QUERY]->shape.rank;
  if (rank < 0 || (*decay)->shape.rank < 0)
    return BROLLY_DECLINE("gate_activation needs a query and a decay of known rank");
  brolly_value_t* factor = UNARY(EXP, inputs[NET_A_LOG]);
  brolly_value_t* bias = inputs[NET_BIAS];
  if ((*decay)->shape.rank == rank + !inputs[NET_KEY]) {
    // There is a decay for each element of a key, and a bias for each of those or for each head.
    bias = RESHAPE(bias, CONCAT(SHAPE(inputs[NET_A_LOG]), LIST(-1)));
    factor = RESHAPE(factor, LIST(-1, 1));
  }
  if (activation <= QWEN) {
    *decay = softplus_decay(lowering, *decay, bias, UNARY(NEG, factor));
  } else {
    brolly_value_t* sum = BINARY(ADD, CAST(*decay, BROLLY_TYPE_F32), bias);
    *decay = BINARY(MUL, UNARY(SIGMOID, BINARY(MUL, sum, factor)), NUMBER(bound));
  }
  return NULL;
}

brolly_status_t brolly_lower_gated_delta_net(brolly_lowering_t* lowering) {
  static const char* const activations[] = {"none", "sigmoid"};
  brolly_value_t** inputs = lowering->inputs;
  int rate_is_logit;
  BROLLY_TRY(READ_CHOICE("beta_activation", activations, &rate_is_logit));
  BROLLY_TRY(brolly_only_default(lowering, "state_update_capacity", 0));
  if (inputs[NET_CAPTURES]) return BROLLY_MALFORMED("capture_count needs a state_update_capacity");
  if (!inputs[NET_KEY] != !inputs[NET_VALUE])
    return BROLLY_MALFORMED("key and value must come together");
  BROLLY_TRY(brolly_require_type(lowering, NET_OFFSETS, BROLLY_TYPES(BROLLY_TYPE_I32)));
  for (int slot = NET_PAST; slot <= NET_BIAS; ++slot) {
    BROLLY_TRY(brolly_require_type(lowering, slot, BROLLY_TYPES(BROLLY_TYPE_F32)));
  }
  if (inputs[NET_KEY]) BROLLY_TRY(check_key_size(brolly_shape_last(&inputs[NET_KEY]->shape)));
  if (inputs[NET_PAST]) BROLLY_TRY(check_key_size(brolly_shape_last(&inputs[NET_PAST]->shape)));
  brolly_node_t node = {
      .op = BROLLY_OP_LINEAR_ATTENTION,
      .inputs = {[BROLLY_STATEFUL_PAST] = inputs[NET_PAST],
                 inputs[NET_OFFSETS],
                 inputs[NET_KEY],
                 inputs[NET_VALUE]},
      .params.linear = {.epsilon = L2_EPSILON,
                        .normalises = brolly_int_attribute(lowering, "qk_l2_norm", 0) != 0,
                        .rate_is_logit = rate_is_logit}};
  BROLLY_TRY(read_rule(lowering, NET_DECAY, &node));
  BROLLY_TRY(activate_decay(lowering, &node.inputs[BROLLY_LINEAR_DECAY]));
  return add_stateful(lowering, node, BROLLY_TYPE_F32);
}

// Given the node's optional inputs and its layouts.
static brolly_status_t add_causal_conv(brolly_lowering_t* lowering, brolly_node_t node) {
  static const char* const activations[] = {"none", "silu", "swish"};
  int activation;
  BROLLY_TRY(READ_CHOICE("activation", activations, &activation));
  BROLLY_TRY(brolly_only_default(lowering, "state_update_capacity", 0));
  int64_t dilation = brolly_int_attribute(lowering, "dilation", 1);
  if (dilation < 1) return BROLLY_MALFORMED("the dilation must be positive");
  if (dilation > MAX_DILATION)
    return BROLLY_DECLINE("a dilation above %d is not supported", MAX_DILATION);
  node.op = BROLLY_OP_CAUSAL_CONV;
  node.inputs[BROLLY_CAUSAL_WEIGHT] = lowering->inputs[1];
  node.params.causal.dilation = (int32_t)dilation;
  node.params.causal.applies_silu = activation != 0;
  return add_stateful(lowering, node, lowering->inputs[0]->type);
}

brolly_status_t brolly_lower_causal_conv(brolly_lowering_t* lowering) {
  enum { BIAS = 2, PAST };
  BROLLY_TRY(brolly_require_alike(lowering, BROLLY_FLOATS));
  BROLLY_TRY(brolly_only_default(lowering, "ndim", 1));
  BROLLY_TRY(brolly_only_default(lowering, "state_window", 0));
  BROLLY_TRY(brolly_only_default(lowering, "state_length", 0));
  BROLLY_TRY(brolly_only_default(lowering, "input_channels", 0));
  BROLLY_TRY(brolly_only_default(lowering, "input_channel_offset", 0));
  bool last = brolly_int_attribute(lowering, "channels_last", 0) != 0;
  int64_t state_last = brolly_int_attribute(lowering, "state_channels_last", -1);
  return add_causal_conv(
      lowering, (brolly_node_t){.inputs = {[BROLLY_STATEFUL_PAST] = lowering->inputs[PAST],
                                           [BROLLY_CAUSAL_BIAS] = lowering->inputs[BIAS]},
                                .params.causal = {.channels_last = last,
                                                  .state_channels_last =
                                                      state_last < 0 ? last : state_last != 0}});
}

brolly_status_t brolly_lower_ragged_causal_conv(brolly_lowering_t* lowering) {
  enum { X, WEIGHT, OFFSETS, BIAS, PAST, CAPTURES, KERNEL_DELTA, PREVIOUS_MASK };
  brolly_value_t** inputs = lowering->inputs;
  BROLLY_TRY(brolly_require_type(lowering, X, BROLLY_FLOATS));
  for (int slot = WEIGHT; slot <= PAST; ++slot) {
    BROLLY_TRY(brolly_require_type(
        lowering, slot, BROLLY_TYPES(slot == OFFSETS ? BROLLY_TYPE_I32 : inputs[X]->type)));
  }
  BROLLY_TRY(brolly_only_default(lowering, "delta_offset", 0));
  BROLLY_TRY(brolly_only_default(lowering, "group_size", 1));
  if (inputs[CAPTURES] || inputs[KERNEL_DELTA] || inputs[PREVIOUS_MASK]) {
    return BROLLY_DECLINE("capture_count, kernel_delta and previous_mask are not supported");
  }
  return add_causal_conv(lowering, (brolly_node_t){.inputs = {[BROLLY_STATEFUL_PAST] = inputs[PAST],
                                                              inputs[OFFSETS],
                                                              [BROLLY_CAUSAL_BIAS] = inputs[BIAS]},
                                                   .params.causal.channels_last = true});
}

brolly_status_t brolly_lower_gated_rms_norm(brolly_lowering_t* lowering) {
  enum { SIGMOID = 2 };
  static const char* const activations[] = {"silu", "swish", "sigmoid"};
  int activation;
  BROLLY_TRY(READ_CHOICE("activation", activations, &activation));
  BROLLY_TRY(brolly_require_alike(lowering, BROLLY_FLOATS));
  return brolly_lower_same_type(
      lowering,
      (brolly_node_t){
          .op = BROLLY_OP_GATED_NORM,
          .inputs = {[BROLLY_GATED_NORM_WEIGHT] = lowering->inputs[1], lowering->inputs[2]},
          .params.gated_norm = {brolly_float_attribute(lowering, "epsilon", 1e-5f),
                                activation != SIGMOID}});
}

brolly_status_t brolly_lower_gated_add(brolly_lowering_t* lowering) {
  enum { X, Y, GATE, GATE_WEIGHT };
  brolly_value_t** inputs = lowering->inputs;
  BROLLY_TRY(brolly_require_alike(lowering, BROLLY_FLOATS));
  brolly_value_t* gate = inputs[GATE];
  if (inputs[GATE_WEIGHT]) gate = UNARY(SIGMOID, OPERATOR_OF("MatMul", gate, inputs[GATE_WEIGHT]));
  return brolly_result(lowering, BINARY(ADD, inputs[X], BINARY(MUL, inputs[Y], gate)));
}
