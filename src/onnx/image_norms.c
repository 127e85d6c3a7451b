// Norms with a scale and a bias for each channel: batch, instance and group.
#include <inttypes.h>
#include <math.h>

#include "src/graph/constant.h"
#include "src/onnx/images.h"

enum { X, SCALE, BIAS, MEAN, VARIANCE, BATCH_NORM_INPUTS };

static brolly_status_t require_floats(const brolly_lowering_t* lowering) {
  for (int slot = X; slot < BATCH_NORM_INPUTS; ++slot) {
    BROLLY_TRY(brolly_require_type(lowering, slot, BROLLY_FLOATS));
  }
  return NULL;
}

// Works out the factors now, if all four vectors are constants.
static brolly_status_t fold_statistics(brolly_lowering_t* lowering, float epsilon,
                                       brolly_node_t* norm) {
  int64_t count = brolly_shape_count(&lowering->inputs[SCALE]->shape);
  if (!lowering->inputs[SCALE]->is_constant || count < 1 || count > BROLLY_MAX_FOLDED_CHANNELS) {
    return NULL;
  }
  float* vectors[BATCH_NORM_INPUTS];
  brolly_value_t* values[BATCH_NORM_INPUTS];
  for (int slot = SCALE; slot < BATCH_NORM_INPUTS; ++slot) {
    void* data;
    BROLLY_TRY(
        brolly_constant_create(lowering->graph, BROLLY_TYPE_F32, count, &values[slot], &data));
    vectors[slot] = data;
    if (!brolly_constant_floats(lowering->inputs[slot], count, data)) return NULL;
  }
  for (int64_t channel = 0; channel < count; ++channel) {
    vectors[SCALE][channel] /= sqrtf(vectors[VARIANCE][channel] + epsilon);
  }
  norm->inputs[BROLLY_CHANNEL_NORM_SCALE] = values[SCALE];
  norm->inputs[BROLLY_CHANNEL_NORM_BIAS] = values[BIAS];
  norm->inputs[BROLLY_CHANNEL_NORM_MEAN] = values[MEAN];
  return NULL;
}

brolly_status_t brolly_lower_batch_norm(brolly_lowering_t* lowering) {
  BROLLY_TRY(require_floats(lowering));
  BROLLY_TRY(brolly_only_default(lowering, "training_mode", 0));
  BROLLY_TRY(brolly_only_default(lowering, "spatial", 1));
  // It concerns only training.
  (void)brolly_float_attribute(lowering, "momentum", 0);
  float epsilon = brolly_float_attribute(lowering, "epsilon", 1e-5f);
  brolly_node_t norm = {.op = BROLLY_OP_CHANNEL_NORM};
  BROLLY_TRY(fold_statistics(lowering, epsilon, &norm));
  if (!norm.inputs[BROLLY_CHANNEL_NORM_SCALE]) {
    brolly_value_t** inputs = lowering->inputs;
    brolly_value_t* variances =
        BINARY(ADD, CAST(inputs[VARIANCE], BROLLY_TYPE_F32), NUMBER(epsilon));
    norm.inputs[BROLLY_CHANNEL_NORM_SCALE] =
        BINARY(DIV, CAST(inputs[SCALE], BROLLY_TYPE_F32), UNARY(SQRT, variances));
    norm.inputs[BROLLY_CHANNEL_NORM_BIAS] = CAST(inputs[BIAS], BROLLY_TYPE_F32);
    norm.inputs[BROLLY_CHANNEL_NORM_MEAN] = CAST(inputs[MEAN], BROLLY_TYPE_F32);
  }
  return brolly_lower_same_type(lowering, norm);
}

static brolly_status_t lower_measuring(brolly_lowering_t* lowering,
                                       brolly_channel_norm_params_t params) {
  BROLLY_TRY(brolly_require_alike(lowering, BROLLY_FLOATS));
  params.measures = true;
  params.epsilon = brolly_float_attribute(lowering, "epsilon", 1e-5f);
  brolly_node_t norm = {.op = BROLLY_OP_CHANNEL_NORM,
                        .inputs = {NULL, lowering->inputs[SCALE], lowering->inputs[BIAS]},
                        .params.channel_norm = params};
  return brolly_lower_same_type(lowering, norm);
}

brolly_status_t brolly_lower_instance_norm(brolly_lowering_t* lowering) {
  return lower_measuring(lowering, (brolly_channel_norm_params_t){0});
}

brolly_status_t brolly_lower_group_norm(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_only_default(lowering, "stash_type", BROLLY_TYPE_F32));
  int64_t groups = brolly_int_attribute(lowering, "num_groups", 0);
  if (groups < 1 || groups > BROLLY_MAX_STENCIL_EXTENT) {
    return BROLLY_MALFORMED("num_groups is %" PRId64, groups);
  }
  brolly_channel_norm_params_t params = {.groups = (int32_t)groups,
                                         .scales_groups = lowering->node->since_version < 21};
  return lower_measuring(lowering, params);
}

brolly_status_t brolly_lower_mean_variance_norm(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_FLOATS));
  brolly_node_t mean = {.op = BROLLY_OP_REDUCE,
                        .inputs = {CAST(lowering->inputs[0], BROLLY_TYPE_F32)},
                        .params.reduce = {BROLLY_REDUCTION_SUM, BROLLY_REDUCE_MEAN, true}};
  BROLLY_TRY(brolly_integer_list(lowering, "axes", 1, &mean.inputs[1]));
  if (!mean.inputs[1]) mean.inputs[1] = brolly_formula_integers(lowering, (int64_t[]){0, 2, 3}, 3);
  brolly_value_t* centred =
      BINARY(SUB, mean.inputs[0], brolly_formula_node(lowering, mean, BROLLY_TYPE_F32));
  mean.inputs[0] = BINARY(MUL, centred, centred);
  brolly_value_t* deviation = UNARY(SQRT, brolly_formula_node(lowering, mean, BROLLY_TYPE_F32));
  deviation = BINARY(ADD, deviation, NUMBER(brolly_float_attribute(lowering, "epsilon", 1e-9f)));
  return brolly_result(lowering, CAST(BINARY(DIV, centred, deviation), lowering->inputs[0]->type));
}
