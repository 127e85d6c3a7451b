// Recognises a group norm as PyTorch exports it, and folds what scales and shifts each channel into
// the norm or the convolution before it.
#include <math.h>

#include "kernels/arch/scalar.h"
#include "src/graph/constant.h"
#include "src/graph/passes.h"

// Whether the list that `reshape` reads is the image's shape.
static bool restores_shape(const brolly_node_t* reshape, const brolly_value_t* image) {
  const brolly_node_t* shape = brolly_producer(reshape->inputs[1], BROLLY_OP_SHAPE);
  if (shape) {
    return shape->inputs[0] == image && shape->params.shape.start == 0 &&
           shape->params.shape.end >= image->shape.rank;
  }
  brolly_shape_t literal = {.rank = image->shape.rank};
  return brolly_shape_count(&image->shape) > 0 &&
         brolly_constant_integers(reshape->inputs[1], literal.rank, literal.dims) &&
         brolly_shape_equal(&literal, &image->shape);
}

static bool is_plain_reshape(const brolly_node_t* node) {
  return node && node->op == BROLLY_OP_RESHAPE &&
         (node->params.reshape == BROLLY_RESHAPE_ZERO_COPIES ||
          node->params.reshape == BROLLY_RESHAPE_ZERO_IS_ZERO);
}

// An instance norm between a reshape to [batch, groups, the rest] and one back.
brolly_status_t brolly_recognise_group_norm(brolly_graph_t* graph, brolly_node_t* node) {
  if (!is_plain_reshape(node)) return NULL;
  const brolly_node_t* norm = brolly_sole_producer(node->inputs[0], BROLLY_OP_CHANNEL_NORM);
  if (!norm || !norm->params.channel_norm.measures || norm->params.channel_norm.groups) return NULL;
  const brolly_node_t* split = brolly_producer(norm->inputs[0], BROLLY_OP_RESHAPE);
  int64_t dims[3];
  if (!is_plain_reshape(split) || !brolly_constant_integers(split->inputs[1], 3, dims)) return NULL;
  brolly_value_t* image = split->inputs[0];
  const int64_t* sizes = image->shape.dims;
  bool keeps_batch = dims[0] ? dims[0] > 0 && dims[0] == sizes[0]
                             : split->params.reshape == BROLLY_RESHAPE_ZERO_COPIES;
  if (image->shape.rank < 2 || !keeps_batch || dims[1] < 1 || dims[1] > sizes[1] ||
      sizes[1] > BROLLY_MAX_STENCIL_EXTENT || sizes[1] % dims[1] || !restores_shape(node, image)) {
    return NULL;
  }
  brolly_node_t fused = *norm;
  fused.inputs[BROLLY_CHANNEL_NORM_X] = image;
  fused.params.channel_norm.groups = (int32_t)dims[1];
  fused.params.channel_norm.scales_groups = true;
  node->outputs[0]->shape = image->shape;
  brolly_graph_rewrite(graph, node, fused);
  return NULL;
}

// y = (x - means) * factors + addends along the last axis, in new constants of fp32.
typedef struct affine_t {
  brolly_value_t* values[3];
  float* factors;
  float* addends;
  float* means;
} affine_t;

// Reads a constant of `count` elements, or of fewer that each serve a run of channels.
static bool read_spread(const brolly_value_t* vector, int64_t count, float* out_floats) {
  int64_t length = brolly_shape_count(&vector->shape);
  if (length < 1 || count % length || !brolly_constant_floats(vector, length, out_floats))
    return false;
  for (int64_t index = count - 1; index >= 0; --index)
    out_floats[index] = out_floats[index / (count / length)];
  return true;
}

static bool is_along_channels(const brolly_value_t* operand, int rank, int64_t channels) {
  int64_t count = brolly_shape_count(&operand->shape);
  return operand->is_constant && operand->shape.rank <= rank &&
         (count == 1 || (count == channels && brolly_shape_last(&operand->shape) == channels));
}

static brolly_status_t create_affine(brolly_graph_t* graph, int64_t channels,
                                     affine_t* out_affine) {
  void* data[3];
  for (int index = 0; index < 3; ++index) {
    BROLLY_TRY(brolly_constant_create(graph, BROLLY_TYPE_F32, channels, &out_affine->values[index],
                                      &data[index]));
  }
  out_affine->factors = data[0];
  out_affine->addends = data[1];
  out_affine->means = data[2];
  for (int64_t channel = 0; channel < channels; ++channel) out_affine->factors[channel] = 1;
  return NULL;
}

// Leaves the factors NULL unless `node` is such a function of its first input, whose channels are
// last.
static brolly_status_t read_affine(brolly_graph_t* graph, const brolly_node_t* node, int rank,
                                   int64_t channels, affine_t* out_affine) {
  affine_t affine;
  *out_affine = (affine_t){0};
  const brolly_channel_norm_params_t* norm = &node->params.channel_norm;
  bool is_norm = node->op == BROLLY_OP_CHANNEL_NORM && !norm->measures && norm->channels_are_last &&
                 brolly_is_constant_vector(node->inputs[BROLLY_CHANNEL_NORM_SCALE], channels) &&
                 brolly_is_constant_vector(node->inputs[BROLLY_CHANNEL_NORM_BIAS], channels) &&
                 brolly_is_constant_vector(node->inputs[BROLLY_CHANNEL_NORM_MEAN], channels);
  bool adds = brolly_is_map(node, BROLLY_MAP_ADD);
  bool is_step = (adds || brolly_is_map(node, BROLLY_MAP_MUL)) &&
                 is_along_channels(node->inputs[1], rank, channels);
  if (!(is_norm || is_step) || channels < 1 || channels > BROLLY_MAX_FOLDED_CHANNELS) return NULL;
  BROLLY_TRY(create_affine(graph, channels, &affine));
  if (read_spread(node->inputs[1], channels, adds ? affine.addends : affine.factors) &&
      (is_step || (read_spread(node->inputs[BROLLY_CHANNEL_NORM_BIAS], channels, affine.addends) &&
                   read_spread(node->inputs[BROLLY_CHANNEL_NORM_MEAN], channels, affine.means)))) {
    *out_affine = affine;
  }
  return NULL;
}

// Makes the factors and addends of `second` those of the two in a row. A NULL vector of the first
// is neutral.
static brolly_status_t compose(brolly_graph_t* graph, const brolly_value_t* scale,
                               const brolly_value_t* bias, affine_t* second, bool* out_was_read) {
  int64_t channels = second->values[0]->shape.dims[0];
  affine_t first;
  BROLLY_TRY(create_affine(graph, channels, &first));
  *out_was_read = (!scale || read_spread(scale, channels, first.factors)) &&
                  (!bias || read_spread(bias, channels, first.addends));
  for (int64_t channel = 0; channel < channels; ++channel) {
    second->addends[channel] +=
        (first.addends[channel] - second->means[channel]) * second->factors[channel];
    second->factors[channel] *= first.factors[channel];
  }
  return NULL;
}

static brolly_status_t fold_into_norm(brolly_graph_t* graph, brolly_node_t* node,
                                      const brolly_node_t* norm) {
  const brolly_channel_norm_params_t* params = &norm->params.channel_norm;
  const brolly_shape_t* image = &norm->outputs[0]->shape;
  int64_t channels = brolly_shape_last(image);
  int64_t length = params->scales_groups ? params->groups : channels;
  brolly_node_t fused = *norm;
  brolly_value_t** scale = &fused.inputs[BROLLY_CHANNEL_NORM_SCALE];
  brolly_value_t** bias = &fused.inputs[BROLLY_CHANNEL_NORM_BIAS];
  if (!params->channels_are_last || params->activation.kind != BROLLY_ACTIVATION_NONE ||
      !brolly_is_constant_vector(*scale, length) || !brolly_is_constant_vector(*bias, length)) {
    return NULL;
  }
  affine_t affine;
  bool was_read = false;
  BROLLY_TRY(read_affine(graph, node, image->rank, channels, &affine));
  if (affine.factors) BROLLY_TRY(compose(graph, *scale, *bias, &affine, &was_read));
  if (!was_read) return NULL;
  *scale = affine.values[0];
  *bias = affine.values[1];
  fused.params.channel_norm.scales_groups = false;
  brolly_graph_rewrite(graph, node, fused);
  return NULL;
}

// A large factor could take a filter of fp16 out of range, though the results would fit.
static bool fits_filter(const affine_t* affine, int64_t channels, brolly_type_t type) {
  float most_factor = type == BROLLY_TYPE_F16 ? 256 : 0x1p64f;
  float most_addend = type == BROLLY_TYPE_F16 ? 65504 : INFINITY;
  for (int64_t channel = 0; channel < channels; ++channel) {
    if (!(fabsf(affine->factors[channel]) <= most_factor &&
          fabsf(affine->addends[channel]) <= most_addend)) {
      return false;
    }
  }
  return true;
}

// The factors go into the filter as it is packed.
static brolly_status_t fold_into_filter(brolly_graph_t* graph, brolly_node_t* node,
                                        const brolly_node_t* conv) {
  const brolly_conv_params_t* params = &conv->params.conv;
  int64_t channels = (int64_t)params->filter.groups * params->filter.outputs;
  brolly_packing_t* packing = conv->inputs[BROLLY_CONV_FILTER]->packing;
  const brolly_value_t* bias = conv->inputs[BROLLY_CONV_BIAS];
  if (!packing || conv->inputs[BROLLY_CONV_RESIDUAL] ||
      params->activation.kind != BROLLY_ACTIVATION_NONE ||
      (bias && !brolly_is_constant_vector(bias, channels))) {
    return NULL;
  }
  affine_t affine;
  bool was_read = false;
  BROLLY_TRY(read_affine(graph, node, params->stencil.rank + 2, channels, &affine));
  if (affine.factors) BROLLY_TRY(compose(graph, packing->factors, bias, &affine, &was_read));
  if (!was_read || !fits_filter(&affine, channels, brolly_final_type(graph, params->filter.type)))
    return NULL;

  brolly_node_t fused = *conv;
  void* data;
  BROLLY_TRY(brolly_constant_create(graph, params->filter.type, channels,
                                    &fused.inputs[BROLLY_CONV_BIAS], &data));
  for (int64_t channel = 0; channel < channels; ++channel) {
    brolly_store_float(data, channel, params->filter.type, affine.addends[channel]);
  }
  packing->factors = affine.values[0];
  brolly_graph_rewrite(graph, node, fused);
  return NULL;
}

brolly_status_t brolly_fold_channel_scales(brolly_graph_t* graph, brolly_node_t* node) {
  const brolly_node_t* norm = brolly_sole_producer(node->inputs[0], BROLLY_OP_CHANNEL_NORM);
  const brolly_node_t* conv = brolly_sole_producer(node->inputs[0], BROLLY_OP_CONV);
  if (norm) return fold_into_norm(graph, node, norm);
  return conv ? fold_into_filter(graph, node, conv) : NULL;
}
