// Linear attention, causal convolutions and gated norms in each of their kernels, against double
// precision. States are updated in place in every other round.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/state/args.h"
#include "tests/kernels/drawn.h"

static const brolly_type_t types[] = {BROLLY_TYPE_F32, BROLLY_TYPE_F16, BROLLY_TYPE_BF16};

typedef struct layer_t {
  brolly_node_t node;
  operand_t inputs[BROLLY_MAX_NODE_INPUTS];
  double* past;  // a copy, which an update in place leaves alone
  tensor_t* y;
  tensor_t* present;
} layer_t;

static double given(const layer_t* layer, int slot, int64_t index) {
  return layer->inputs[slot].memory ? tensor_get(layer->inputs[slot].memory, index) : 0;
}

static double logistic(double x) {
  return 1 / (1 + exp(-x));
}

// The caller frees layer->past.
static bool run_layer(trial_t* trial, layer_t* layer, bool is_in_place) {
  const operand_t* past = &layer->inputs[BROLLY_STATEFUL_PAST];
  layer->past = allocate_or_exit((size_t)past->tensor.count + 1, sizeof(double));
  for (int64_t i = 0; i < past->tensor.count; ++i) layer->past[i] = tensor_get(past->memory, i);
  brolly_tensor_t y = {.type = layer->inputs[0].tensor.type};
  brolly_tensor_t present = {.type = past->tensor.type};
  brolly_call_t call = {
      .node = &layer->node, .outputs = {&y, &present}, .fault = trial_fault_sink(trial)};
  for (int slot = 0; slot < BROLLY_MAX_NODE_INPUTS; ++slot) {
    if (layer->inputs[slot].memory) call.inputs[slot] = &layer->inputs[slot].tensor;
  }
  const brolly_primitive_t* primitive = brolly_primitive(layer->node.op);
  if (!trial_run(trial, primitive->infer(&call))) return false;
  y.count = brolly_shape_count(&y.shape);
  layer->y = tensor_make(trial, "y", y.type, y.count, !is_in_place);
  layer->present = is_in_place
                       ? past->memory
                       : tensor_make(trial, "present", present.type, past->tensor.count, true);
  y.data = layer->y->device;
  present.data = layer->present->device;
  if (!trial_run(trial, primitive->emit(trial->emitter, &call))) return false;
  tensor_download(trial, layer->y);
  tensor_download(trial, layer->present);
  trial_expect_fault(trial, BROLLY_FAULT_NONE, 0, 0);
  return true;
}

static operand_t draw_aligned(trial_t* trial, brolly_type_t type, brolly_shape_t shape, double low,
                              double high) {
  int64_t count = brolly_shape_count(&shape);
  tensor_t* memory = tensor_make_uniform(trial, "x", type, count, false, low, high);
  return (operand_t){memory, {memory->device, count, type, shape}};
}

// Three sequences, of which the second is empty.
static void draw_offsets(trial_t* trial, layer_t* layer, int64_t first_length, int64_t tokens) {
  operand_t* offsets = &layer->inputs[BROLLY_STATEFUL_OFFSETS];
  *offsets = draw_aligned(trial, BROLLY_TYPE_I32, (brolly_shape_t){1, {4}}, 0, 1);
  const int64_t values[] = {0, first_length, first_length, tokens};
  for (int i = 0; i < 4; ++i) tensor_set(offsets->memory, i, (double)values[i]);
}

static int64_t offset(const layer_t* layer, int64_t sequence) {
  return (int64_t)given(layer, BROLLY_STATEFUL_OFFSETS, sequence);
}

typedef struct linear_case_t {
  const char* kernel;  // part of the name of those that it is for
  int64_t key_size;
  int64_t value_size;
  int64_t tokens;
  bool decays_by_key;
} linear_case_t;

// Two value heads share one key head.
enum { HEADS = 2 };

static void load_unit_vector(const layer_t* layer, int slot, int64_t token, int64_t size,
                             double* out_vector) {
  for (int64_t i = 0; i < size; ++i) out_vector[i] = given(layer, slot, token * size + i);
  double length = sqrt(dot(out_vector, out_vector, size));
  for (int64_t i = 0; i < size; ++i) out_vector[i] /= length;
}

static void compare_state(trial_t* trial, const layer_t* layer, const linear_case_t* test,
                          int64_t index) {
  int64_t size = test->key_size;
  int64_t head = index % HEADS;
  double* state = layer->past + index * size * test->value_size;
  double query[BROLLY_MAX_STATE_KEYS];
  double key[BROLLY_MAX_STATE_KEYS];
  for (int64_t token = offset(layer, index / HEADS); token < offset(layer, index / HEADS + 1);
       ++token) {
    int64_t row = token * HEADS + head;
    load_unit_vector(layer, BROLLY_LINEAR_QUERY, token, size, query);
    load_unit_vector(layer, BROLLY_LINEAR_KEY, token, size, key);
    for (int64_t v = 0; v < test->value_size; ++v) {
      double* column = state + v * size;
      for (int64_t k = 0; k < size; ++k) {
        column[k] *=
            exp(given(layer, BROLLY_LINEAR_DECAY, test->decays_by_key ? row * size + k : row));
      }
      double change =
          logistic(given(layer, BROLLY_LINEAR_RATE, row)) *
          (given(layer, BROLLY_LINEAR_VALUE, row * test->value_size + v) - dot(key, column, size));
      for (int64_t k = 0; k < size; ++k) column[k] += key[k] * change;
      trial_compare(trial, layer->y, row * test->value_size + v, dot(query, column, size));
    }
  }
  for (int64_t i = 0; i < size * test->value_size; ++i) {
    trial_compare(trial, layer->present, index * size * test->value_size + i, state[i]);
  }
}

// Returns whether the target has such a kernel.
static bool hide_other_kernels(trial_t* trial, const char* wanted) {
  bool has_it = false;
  for (brolly_kernel_id_t kernel = 0; kernel < BROLLY_KERNEL_COUNT; ++kernel) {
    has_it |= trial->target.has[kernel] && strstr(kernel_name(kernel), wanted);
  }
  for (brolly_kernel_id_t kernel = 0; has_it && kernel < BROLLY_KERNEL_COUNT; ++kernel) {
    if (!strstr(kernel_name(kernel), wanted)) trial->target.has[kernel] = false;
  }
  return has_it;
}

static void check_linear_attention(trial_t* trial, int round) {
  static const linear_case_t cases[] = {
      {"step_128x16", 128, 24, 21},
      {"step_128x64", 40, 70, 19, true},
      {"step_512x16", 300, 17, 7, true},
      {"step_128x16", 5, 3, 2, true},
      {"step_128x64", 128, 64, 3},
      {"step_512x16", 512, 16, 6},
      {"chunk_", 128, 72, 70},
      {"chunk_", 128, 64, 97},
      {"chunk_", 72, 19, 66},
  };
  const linear_case_t* test = &cases[round];
  brolly_type_t type = types[round % 3];
  int64_t tokens = test->tokens;
  layer_t layer = {{BROLLY_OP_LINEAR_ATTENTION,
                    .params.linear = {.scale = 1, .normalises = true, .rate_is_logit = true}}};
  operand_t* inputs = layer.inputs;
  bool is_chunked = strcmp(test->kernel, "chunk_") == 0;
  for (int slot = BROLLY_LINEAR_QUERY; slot <= BROLLY_LINEAR_KEY; slot += BROLLY_LINEAR_KEY) {
    inputs[slot] = (is_chunked ? draw_aligned : draw_operand)(
        trial, type, (brolly_shape_t){3, {tokens, 1, test->key_size}}, -2, 3);
  }
  inputs[BROLLY_LINEAR_VALUE] =
      draw_operand(trial, type, (brolly_shape_t){3, {tokens, HEADS, test->value_size}}, -1, 1);
  inputs[BROLLY_LINEAR_DECAY] = draw_operand(
      trial, draw_float_type(trial),
      (brolly_shape_t){2 + test->decays_by_key, {tokens, HEADS, test->key_size}}, -0.1, 0);
  inputs[BROLLY_LINEAR_RATE] =
      draw_operand(trial, draw_float_type(trial), (brolly_shape_t){2, {tokens, HEADS}}, -2, 2);
  inputs[BROLLY_STATEFUL_PAST] = draw_operand(
      trial, type, (brolly_shape_t){4, {3, HEADS, test->value_size, test->key_size}}, -1, 1);
  draw_offsets(trial, &layer, tokens * 2 / 3, tokens);
  bool may_exist = !is_chunked || type == BROLLY_TYPE_F16 || trial->target.has_bf16;
  bool is_steered = may_exist && hide_other_kernels(trial, test->kernel);
  if (run_layer(trial, &layer, round % 2)) {
    for (int64_t index = 0; index < (int64_t)3 * HEADS; ++index)
      compare_state(trial, &layer, test, index);
    if (is_steered && !strstr(trial->kernels, test->kernel))
      trial_fail(trial, "the case is for %s", test->kernel);
  }
  free(layer.past);
}

static void compare_channel(trial_t* trial, const layer_t* layer, int64_t sequence,
                            int64_t channel) {
  const brolly_shape_t* weight = &layer->inputs[BROLLY_CAUSAL_WEIGHT].tensor.shape;
  int64_t channels = weight->dims[0];
  int64_t dilation = layer->node.params.causal.dilation;
  int64_t history = (weight->dims[2] - 1) * dilation;
  int64_t length = offset(layer, sequence + 1) - offset(layer, sequence);
  int64_t first = offset(layer, sequence) * channels + channel;
  int64_t first_kept = (sequence * channels + channel) * history;
  double* line = allocate_or_exit((size_t)(history + length + 1), sizeof(*line));
  memcpy(line, layer->past + first_kept, (size_t)history * sizeof(*line));
  for (int64_t token = 0; token < length; ++token) {
    int64_t at = first + token * channels;
    line[history + token] =
        given(layer, BROLLY_CAUSAL_X, at) * given(layer, BROLLY_CAUSAL_X_FACTOR, at);
    double sum = given(layer, BROLLY_CAUSAL_BIAS, channel);
    for (int64_t tap = 0; tap < weight->dims[2]; ++tap) {
      sum += given(layer, BROLLY_CAUSAL_WEIGHT, channel * weight->dims[2] + tap) *
             line[token + tap * dilation];
    }
    trial_compare(trial, layer->y, at,
                  sum * logistic(sum) * given(layer, BROLLY_CAUSAL_Y_FACTOR, at));
  }
  for (int64_t kept = 0; kept < history; ++kept)
    trial_compare(trial, layer->present, first_kept + kept, line[length + kept]);
  free(line);
}

static void check_causal_conv(trial_t* trial, int round) {
  static const int64_t taps[] = {4, 3, 2, 2, 4, 4, 7, 3, 20, 4, 4, 3, 2, 1, 4};
  static const int32_t dilations[] = {1, 1, 1, 1, 1, 1, 1, 9, 2, 1, 1, 1, 1, 1, 1};
  // The last round's result is misaligned, which rules pieces out after all.
  bool has_pieces = round >= 9;
  brolly_type_t type = types[has_pieces ? 1 + round % 2 : round % 3];
  __typeof__(draw_operand)* draw = has_pieces ? draw_aligned : draw_operand;
  int64_t channels = has_pieces ? 40 : 17 + trial_random_below(trial, 30);
  int64_t tokens = (has_pieces ? 70 : 40) + trial_random_below(trial, 30);
  layer_t layer = {
      {BROLLY_OP_CAUSAL_CONV,
       .params.causal = {dilations[round], .channels_last = true, .applies_silu = true}}};
  static const int slots[] = {BROLLY_CAUSAL_X, BROLLY_CAUSAL_X_FACTOR, BROLLY_CAUSAL_Y_FACTOR};
  for (int i = 0; i < 3; ++i)
    layer.inputs[slots[i]] = draw(trial, type, (brolly_shape_t){2, {tokens, channels}}, -1, 1);
  layer.inputs[BROLLY_CAUSAL_WEIGHT] =
      draw(trial, type, (brolly_shape_t){3, {channels, 1, taps[round]}}, -1, 1);
  layer.inputs[BROLLY_CAUSAL_BIAS] = draw(trial, type, (brolly_shape_t){1, {channels}}, -1, 1);
  layer.inputs[BROLLY_STATEFUL_PAST] = draw(
      trial, type, (brolly_shape_t){3, {3, channels, (taps[round] - 1) * dilations[round]}}, -1, 1);
  draw_offsets(trial, &layer, 1 + round / 3 % 3, tokens);
  if (run_layer(trial, &layer, has_pieces ? round < 14 : round % 2 == 0)) {
    for (int64_t line = 0; line < 3 * channels; ++line)
      compare_channel(trial, &layer, line / channels, line % channels);
  }
  free(layer.past);
}

static void check_gated_norm(trial_t* trial, int round) {
  static const int64_t widths[] = {128, 5, 72, 2500, 4096, 1001};
  int64_t width = widths[round];
  brolly_type_t type = types[round % 3];
  brolly_shape_t shape = {2, {width > 128 ? 1 : 19, 3 * width}};
  operand_t x = draw_operand(trial, type, shape, -3, 3);
  operand_t gate = draw_operand(trial, type, shape, -3, 3);
  operand_t weight = draw_operand(trial, type, (brolly_shape_t){1, {width}}, -1, 1);
  brolly_node_t node = {BROLLY_OP_GATED_NORM, .params.gated_norm = {0.5f, round % 2}};
  operand_t y = run_node(
      trial, node, (const brolly_tensor_t*[]){&x.tensor, &weight.tensor, &gate.tensor}, 3, type);
  for (int64_t first = 0; first < y.tensor.count; first += width) {
    double squares = 0;
    for (int64_t i = first; i < first + width; ++i) squares += pow(tensor_get(x.memory, i), 2);
    for (int64_t i = first; i < first + width; ++i) {
      double z = tensor_get(gate.memory, i);
      trial_compare(trial, y.memory, i,
                    tensor_get(x.memory, i) / sqrt(squares / (double)width + 0.5) *
                        tensor_get(weight.memory, i - first) * logistic(z) * (round % 2 ? z : 1));
    }
  }
}

const drawn_case_t state_cases[] = {
    {"state/linear_attention", check_linear_attention, 9},
    {"state/causal_conv", check_causal_conv, 15},
    {"state/gated_norm", check_gated_norm, 6},
    {0},
};
