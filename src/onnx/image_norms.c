// Norms with a scale and a bias for each channel: batch, instance and group.
#include <inttypes.h>
#include <math.h>

#include "src/graph/constant.h"
#include "src/onnx/images.h"

enum { X, SCALE, BIAS, MEAN, VARIANCE, BATCH_NORM_INPUTS };

// The shape in which a vector broadcasts along axis 1.
static brolly_shape_t channel_shape(int rank, int64_t channels) {
  return (brolly_shape_t){rank - 1, {channels, 1, 1, 1, 1, 1, 1}};
}

static brolly_value_t* along_channels(brolly_lowering_t* lowering, brolly_value_t* vector,
                                      int rank) {
  brolly_shape_t shape = channel_shape(rank, brolly_shape_count(&vector->shape));
  brolly_value_t* result = vector;
  if (vector->is_constant) {
    lowering->failure = brolly_status_join(lowering->failure,
                                           brolly_constant_alias(lowering->graph, vector, &result));
  } else {
    result = brolly_formula_reshape(lowering, vector,
                                    brolly_formula_integers(lowering, shape.dims, shape.rank));
  }
  if (lowering->failure) return vector;
  result->shape = shape;
  return result;
}

static brolly_value_t* scale_and_shift(brolly_lowering_t* lowering, brolly_value_t* x,
                                       brolly_value_t* scale, brolly_value_t* bias, int rank) {
  return BINARY(ADD, BINARY(MUL, x, along_channels(lowering, scale, rank)),
                along_channels(lowering, bias, rank));
}

static brolly_status_t require_floats(const brolly_lowering_t* lowering, int lowest_rank) {
  for (int slot = X; slot < BATCH_NORM_INPUTS; ++slot) {
    BROLLY_TRY(brolly_require_type(lowering, slot, BROLLY_FLOATS));
  }
  return brolly_require_rank(lowering, lowest_rank);
}

// Works out the factors and addends now. Leaves them NULL unless all four vectors are constants.
static brolly_status_t fold_statistics(brolly_lowering_t* lowering, float epsilon,
                                       brolly_value_t** out_factors, brolly_value_t** out_addends) {
  int64_t count = brolly_shape_count(&lowering->inputs[SCALE]->shape);
  if (count < 1 || count > BROLLY_MAX_STENCIL_EXTENT || !lowering->inputs[SCALE]->is_constant)
    return NULL;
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
    vectors[BIAS][channel] -= vectors[MEAN][channel] * vectors[SCALE][channel];
  }
  *out_factors = values[SCALE];
  *out_addends = values[BIAS];
  return NULL;
}

brolly_status_t brolly_lower_batch_norm(brolly_lowering_t* lowering) {
  BROLLY_TRY(require_floats(lowering, 2));
  BROLLY_TRY(brolly_only_default(lowering, "training_mode", 0));
  BROLLY_TRY(brolly_only_default(lowering, "spatial", 1));
  // It concerns only training.
  (void)brolly_float_attribute(lowering, "momentum", 0);
  float epsilon = brolly_float_attribute(lowering, "epsilon", 1e-5f);
  brolly_value_t** inputs = lowering->inputs;
  brolly_value_t* factors = NULL;
  brolly_value_t* addends = NULL;
  BROLLY_TRY(fold_statistics(lowering, epsilon, &factors, &addends));
  if (!factors) {
    brolly_value_t* variances =
        BINARY(ADD, CAST(inputs[VARIANCE], BROLLY_TYPE_F32), NUMBER(epsilon));
    factors = BINARY(DIV, CAST(inputs[SCALE], BROLLY_TYPE_F32), UNARY(SQRT, variances));
    addends = BINARY(SUB, CAST(inputs[BIAS], BROLLY_TYPE_F32), BINARY(MUL, factors, inputs[MEAN]));
  }
  return brolly_result(
      lowering, scale_and_shift(lowering, inputs[X], factors, addends, inputs[X]->shape.rank));
}

// Over the axes from 2 on.
static brolly_value_t* normalise(brolly_lowering_t* lowering, brolly_value_t* x) {
  brolly_node_t norm = {
      .op = BROLLY_OP_LAYER_NORM,
      .inputs = {x},
      .params.rows = {2, .is_centred = true,
                      .epsilon = brolly_float_attribute(lowering, "epsilon", 1e-5f)}};
  for (int slot = 1; slot < BROLLY_MAX_NODE_OUTPUTS; ++slot) {
    lowering->failure = brolly_status_join(
        lowering->failure,
        brolly_graph_add_value(lowering->graph, BROLLY_TYPE_F32, &norm.outputs[slot]));
  }
  return brolly_formula_node(lowering, norm, x->type);
}

brolly_status_t brolly_lower_instance_norm(brolly_lowering_t* lowering) {
  BROLLY_TRY(require_floats(lowering, 3));
  brolly_value_t** inputs = lowering->inputs;
  return brolly_result(lowering,
                       scale_and_shift(lowering, normalise(lowering, inputs[X]), inputs[SCALE],
                                       inputs[BIAS], inputs[X]->shape.rank));
}

// Before version 21 the scale and the bias are for each group.
brolly_status_t brolly_lower_group_norm(brolly_lowering_t* lowering) {
  BROLLY_TRY(require_floats(lowering, 2));
  BROLLY_TRY(brolly_only_default(lowering, "stash_type", BROLLY_TYPE_F32));
  int64_t groups = brolly_int_attribute(lowering, "num_groups", 0);
  if (groups < 1) return BROLLY_MALFORMED("num_groups is %" PRId64, groups);
  brolly_value_t** inputs = lowering->inputs;
  bool is_by_group = lowering->node->since_version < 21;
  brolly_node_t shape = {
      .op = BROLLY_OP_SHAPE, .inputs = {inputs[X]}, .params.shape.end = BROLLY_MAX_RANK};
  brolly_value_t* y = brolly_formula_integers(lowering, (int64_t[]){0, groups, -1}, 3);
  y = normalise(lowering, brolly_formula_reshape(lowering, inputs[X], y));
  if (is_by_group) y = scale_and_shift(lowering, y, inputs[SCALE], inputs[BIAS], 3);
  y = brolly_formula_reshape(lowering, y, brolly_formula_node(lowering, shape, BROLLY_TYPE_I64));
  if (is_by_group) return brolly_result(lowering, y);
  return brolly_result(
      lowering, scale_and_shift(lowering, y, inputs[SCALE], inputs[BIAS], inputs[X]->shape.rank));
}
