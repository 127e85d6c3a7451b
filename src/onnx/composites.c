// The operators into which ONNX Runtime's optimisers join a few standard ones. They are taken apart
// again, and brolly's own passes fuse the parts.
#include <inttypes.h>
#include <string.h>

#include "src/onnx/images.h"

#define MAX_ACTIVATION_PARAMETERS 2

// The parameters stand for alpha and then beta, or for Selu's alpha and gamma, or Clip's bounds.
static brolly_status_t activate(brolly_lowering_t* lowering, brolly_value_t* x,
                                const float* parameters, size_t count) {
  static const char* const names[] = {"",
                                      "Clip",
                                      "Elu",
                                      "HardSigmoid",
                                      "HardSwish",
                                      "LeakyRelu",
                                      "ParametricSoftplus",
                                      "Relu",
                                      "ScaledTanh",
                                      "Selu",
                                      "Tanh",
                                      "Sigmoid",
                                      "Softplus",
                                      "Softsign",
                                      "ThresholdedRelu"};
  int index;
  BROLLY_TRY(brolly_read_choice(lowering, "activation", names, BROLLY_COUNT_OF(names), &index));
  if (index == 0) return brolly_result(lowering, x);
  if (strcmp(names[index], "Clip") == 0) {
    if (count != 2) return BROLLY_MALFORMED("the activation Clip needs two bounds");
    x = BINARY(MIN, BINARY(MAX, x, NUMBER(parameters[0])), NUMBER(parameters[1]));
    return brolly_result(lowering, x);
  }
  brolly_onnx_attribute_t attributes[MAX_ACTIVATION_PARAMETERS];
  const char* second = strcmp(names[index], "Selu") == 0 ? "gamma" : "beta";
  for (size_t at = 0; at < count; ++at) {
    attributes[at] = (brolly_onnx_attribute_t){at ? second : "alpha", BROLLY_ONNX_ATTRIBUTE_FLOAT,
                                               1, .floats = &parameters[at]};
  }
  brolly_inner_operator_t inner = {names[index], &x, 1, attributes, count};
  return brolly_result(lowering, brolly_formula_operator(lowering, inner));
}

brolly_status_t brolly_lower_fused_conv(brolly_lowering_t* lowering) {
  enum { X, FILTER, BIAS, RESIDUAL };
  brolly_value_t** inputs = lowering->inputs;
  BROLLY_TRY(brolly_require_alike(lowering, BROLLY_FLOATS));
  const brolly_onnx_attribute_t* list =
      brolly_attribute(lowering, "activation_params", BROLLY_ONNX_ATTRIBUTE_FLOATS);
  if (list && list->count > MAX_ACTIVATION_PARAMETERS) {
    return BROLLY_MALFORMED("activation_params has %zu elements", list->count);
  }
  brolly_value_t* y = OPERATOR_OF("Conv", inputs[X], inputs[FILTER], inputs[BIAS]);
  if (inputs[RESIDUAL]) y = BINARY(ADD, y, inputs[RESIDUAL]);
  return activate(lowering, y, list ? list->floats : NULL, list ? list->count : 0);
}

brolly_status_t brolly_lower_fused_gemm(brolly_lowering_t* lowering) {
  static const char* const names[] = {"activation_alpha", "activation_beta", "activation_gamma"};
  float parameters[MAX_ACTIVATION_PARAMETERS];
  size_t count = 0;
  for (size_t index = 0; index < BROLLY_COUNT_OF(names); ++index) {
    const brolly_onnx_attribute_t* given =
        brolly_attribute(lowering, names[index], BROLLY_ONNX_ATTRIBUTE_FLOAT);
    if (!given) continue;
    if (count != (index ? 1 : 0)) {
      return BROLLY_DECLINE("%s is supported only as the second of two parameters", names[index]);
    }
    parameters[count++] = given->floats[0];
  }
  BROLLY_TRY(brolly_lower_gemm(lowering));
  return activate(lowering, lowering->outputs[0], parameters, count);
}

brolly_status_t brolly_lower_gemm_fast_gelu(brolly_lowering_t* lowering) {
  brolly_value_t** inputs = lowering->inputs;
  BROLLY_TRY(brolly_require_alike(lowering, BROLLY_FLOATS));
  brolly_value_t* y = OPERATOR_OF("MatMul", inputs[0], inputs[1]);
  return brolly_result(lowering, UNARY(GELU_TANH, inputs[2] ? BINARY(ADD, y, inputs[2]) : y));
}

// The filter has its channels last too.
brolly_status_t brolly_lower_nhwc_conv(brolly_lowering_t* lowering) {
  brolly_value_t** inputs = lowering->inputs;
  int rank = inputs[1]->shape.rank;
  if (rank < 3) return BROLLY_DECLINE("a filter whose rank is unknown or below 3 is not supported");
  brolly_value_t* x = brolly_formula_from_nhwc(lowering, inputs[0], rank);
  brolly_value_t* filter = brolly_formula_from_nhwc(lowering, inputs[1], rank);
  return brolly_result(lowering, TO_NHWC(OPERATOR_OF("Conv", x, filter, inputs[2]), rank));
}

brolly_status_t brolly_lower_bias_add(brolly_lowering_t* lowering) {
  brolly_value_t** inputs = lowering->inputs;
  BROLLY_TRY(brolly_require_alike(lowering, BROLLY_FLOATS));
  return brolly_result(lowering, BINARY(ADD, BINARY(ADD, inputs[0], inputs[1]), inputs[2]));
}

brolly_status_t brolly_lower_bias_split_gelu(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_alike(lowering, BROLLY_FLOATS));
  brolly_node_t split = {.op = BROLLY_OP_SPLIT,
                         .inputs = {BINARY(ADD, lowering->inputs[0], lowering->inputs[1])},
                         .params.split = {.axis = -1, .pieces = 2}};
  brolly_value_t* values = brolly_formula_node(lowering, split, split.inputs[0]->type);
  split.params.split.piece = 1;
  brolly_value_t* gates = brolly_formula_node(lowering, split, values->type);
  return brolly_result(lowering, BINARY(MUL, values, UNARY(GELU, gates)));
}

static brolly_status_t lower_activated_group_norm(brolly_lowering_t* lowering, brolly_value_t* x,
                                                  bool is_nhwc) {
  enum { GAMMA = 1, BETA, RANK = 4 };
  brolly_value_t** inputs = lowering->inputs;
  int64_t groups = brolly_int_attribute(lowering, "groups", 0);
  int64_t activation = brolly_int_attribute(lowering, "activation", 0);
  if (groups < 1 || groups > BROLLY_MAX_STENCIL_EXTENT) {
    return BROLLY_MALFORMED("groups is %" PRId64, groups);
  }
  if (activation != 0 && activation != 1) return BROLLY_MALFORMED("activation must be 0 or 1");
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_FLOATS));
  BROLLY_TRY(brolly_require_type(lowering, GAMMA, BROLLY_FLOATS));
  BROLLY_TRY(brolly_require_type(lowering, BETA, BROLLY_TYPES(inputs[GAMMA]->type)));
  brolly_node_t norm = {
      .op = BROLLY_OP_CHANNEL_NORM,
      .inputs = {is_nhwc ? brolly_formula_from_nhwc(lowering, x, RANK) : x, inputs[GAMMA],
                 inputs[BETA]},
      .params.channel_norm = {.epsilon = brolly_float_attribute(lowering, "epsilon", 1e-5f),
                              .groups = (int32_t)groups,
                              .measures = true}};
  brolly_value_t* y = brolly_formula_node(lowering, norm, inputs[0]->type);
  if (activation) y = UNARY(SILU, y);
  return brolly_result(lowering, is_nhwc ? TO_NHWC(y, RANK) : y);
}

brolly_status_t brolly_lower_activated_group_norm(brolly_lowering_t* lowering) {
  bool is_nhwc = brolly_int_attribute(lowering, "channels_last", 1) != 0;
  return lower_activated_group_norm(lowering, lowering->inputs[0], is_nhwc);
}

brolly_status_t brolly_lower_skip_group_norm(brolly_lowering_t* lowering) {
  enum { X, SKIP = 3, BIAS };
  brolly_value_t** inputs = lowering->inputs;
  BROLLY_TRY(brolly_only_default(lowering, "channels_last", 1));
  BROLLY_TRY(brolly_require_type(lowering, SKIP, BROLLY_TYPES(inputs[X]->type)));
  BROLLY_TRY(brolly_require_type(lowering, BIAS, BROLLY_TYPES(inputs[X]->type)));
  brolly_value_t* skip = inputs[SKIP];
  if (skip->shape.rank != 2 && skip->shape.rank != 4) {
    return BROLLY_DECLINE("a skip that is not known to have 2 or 4 axes is not supported");
  }
  if (skip->shape.rank == 2) {
    skip = OPERATOR_OF("Unsqueeze", skip, brolly_formula_integers(lowering, (int64_t[]){1, 2}, 2));
  }
  // The sum may pass fp16's range although its norm does not.
  brolly_value_t* sum = inputs[X];
  if (sum->type == BROLLY_TYPE_F16) sum = CAST(sum, BROLLY_TYPE_F32);
  if (inputs[BIAS]) sum = BINARY(ADD, sum, inputs[BIAS]);
  sum = BINARY(ADD, sum, skip);
  lowering->outputs[1] = CAST(sum, inputs[X]->type);
  return lower_activated_group_norm(lowering, sum, true);
}
