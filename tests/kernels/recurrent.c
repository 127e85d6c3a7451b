// Recurrences in each way of dividing the work, against double precision.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/kernels/drawn.h"

typedef struct recurrent_case_t {
  brolly_cell_kind_t kind;
  int32_t units;
  int32_t directions;
  int64_t batch;
  int64_t steps;
  int32_t processors;
  const char* on_hopper;  // part of the name of the kernel that the case is for
} recurrent_case_t;

typedef struct layer_t {
  brolly_cell_t cell;
  operand_t inputs[BROLLY_RECURRENCE_C + 1];
} layer_t;

static double logistic(double x) {
  return 1 / (1 + exp(-x));
}

static double given(const layer_t* layer, int slot, int64_t index) {
  return layer->inputs[slot].memory ? tensor_get(layer->inputs[slot].memory, index) : 0;
}

static double multiply(const layer_t* layer, int64_t row, const double* h) {
  double sum = 0;
  for (int64_t k = 0; k < layer->cell.units; ++k) {
    sum += given(layer, BROLLY_RECURRENCE_WEIGHTS, row * layer->cell.units + k) * h[k];
  }
  return sum;
}

// `state` is h, c and room for two more vectors. `input` is where the step's gates start.
static void take_step(const layer_t* layer, int64_t direction, int64_t input, double* state) {
  int64_t units = layer->cell.units;
  int64_t first = direction * layer->cell.gates * units;
  double* h = state;
  double* c = h + units;
  double* next = c + units;
  double* reset = next + units;
#define INPUT(gate) given(layer, BROLLY_RECURRENCE_INPUTS, input + (gate) * units + u)
#define EXTRA(gate) given(layer, BROLLY_RECURRENCE_EXTRAS, (direction * 3 + (gate)) * units + u)
#define PRODUCT(gate, vector) multiply(layer, first + (gate) * units + u, vector)
  for (int64_t u = 0; u < units && layer->cell.kind == BROLLY_CELL_GRU; ++u) {
    reset[u] = h[u] * logistic(INPUT(1) + PRODUCT(1, h));
  }
  for (int64_t u = 0; u < units; ++u) {
    double lead = INPUT(0) + PRODUCT(0, h);
    if (layer->cell.kind == BROLLY_CELL_RNN) {
      next[u] = tanh(lead);
    } else if (layer->cell.kind == BROLLY_CELL_LSTM) {
      c[u] = c[u] * logistic(INPUT(2) + PRODUCT(2, h) + EXTRA(2) * c[u]) +
             logistic(lead + EXTRA(0) * c[u]) * tanh(INPUT(3) + PRODUCT(3, h));
      next[u] = tanh(c[u]) * logistic(INPUT(1) + PRODUCT(1, h) + EXTRA(1) * c[u]);
    } else {
      double recalled =
          layer->cell.kind == BROLLY_CELL_GRU
              ? PRODUCT(2, reset)
              : logistic(INPUT(1) + PRODUCT(1, h) + EXTRA(1)) * (PRODUCT(2, h) + EXTRA(2));
      double kept = logistic(lead + EXTRA(0));
      next[u] = kept * h[u] + (1 - kept) * tanh(INPUT(2) + recalled);
    }
  }
  memcpy(h, next, (size_t)units * sizeof(*h));
}

static void compare_sequence(trial_t* trial, const layer_t* layer, const recurrent_case_t* test,
                             int64_t sequence, tensor_t* const* results) {
  int64_t units = test->units;
  int64_t direction = sequence / test->batch;
  int64_t row = sequence % test->batch;
  double* state = allocate_or_exit(4 * (size_t)units, sizeof(*state));
  for (int64_t u = 0; u < units; ++u) {
    state[u] = given(layer, BROLLY_RECURRENCE_H, sequence * units + u);
    state[units + u] = given(layer, BROLLY_RECURRENCE_C, sequence * units + u);
  }
  int64_t length = (int64_t)given(layer, BROLLY_RECURRENCE_LENGTHS, row);
  for (int64_t step = 0; step < test->steps; ++step) {
    int64_t time = direction && step < length ? length - 1 - step : step;
    int64_t token = (time * test->batch + row) * test->directions + direction;
    if (step < length) take_step(layer, direction, token * layer->cell.gates * units, state);
    int64_t first = (time * test->directions * test->batch + sequence) * units;
    for (int64_t u = 0; u < units; ++u) {
      trial_compare(trial, results[0], first + u, step < length ? state[u] : 0);
    }
  }
  for (int64_t u = 0; u < units; ++u) {
    trial_compare(trial, results[1], sequence * units + u, state[u]);
    if (results[2]) trial_compare(trial, results[2], sequence * units + u, state[units + u]);
  }
  free(state);
}

static layer_t draw_layer(trial_t* trial, const recurrent_case_t* test, brolly_type_t type) {
  int32_t gates = test->kind == BROLLY_CELL_LSTM ? 4 : (test->kind == BROLLY_CELL_RNN ? 1 : 3);
  layer_t layer = {{test->kind, test->units, test->directions, 1, gates, INFINITY}};
  for (int index = 0; index < 6; ++index) {
    bool is_gate = gates > 1 && index % 3 == 0;
    layer.cell.activations[index / 3][index % 3] =
        (brolly_gate_activation_t){is_gate ? BROLLY_GATE_SIGMOID : BROLLY_GATE_TANH, 1, 1};
  }
  int64_t rows = (int64_t)gates * test->units;
  double bound = 2 / sqrt(test->units);
  brolly_shape_t state = {3, {test->directions, test->batch, test->units}};
  operand_t* inputs = layer.inputs;
  inputs[BROLLY_RECURRENCE_INPUTS] =
      draw_operand(trial, BROLLY_TYPE_F32,
                   (brolly_shape_t){3, {test->steps, test->batch, test->directions * rows}}, -1, 1);
  inputs[BROLLY_RECURRENCE_WEIGHTS] = draw_operand(
      trial, type, (brolly_shape_t){3, {test->directions, rows, test->units}}, -bound, bound);
  inputs[BROLLY_RECURRENCE_LENGTHS] = draw_operand(
      trial, BROLLY_TYPE_I32, (brolly_shape_t){1, {test->batch}}, 1, (double)test->steps + 1);
  tensor_set(inputs[BROLLY_RECURRENCE_LENGTHS].memory, 0, (double)test->steps);
  if (test->kind != BROLLY_CELL_GRU_RESET_AFTER) {
    inputs[BROLLY_RECURRENCE_H] = draw_operand(trial, BROLLY_TYPE_F32, state, -1, 1);
  }
  if (gates == 4) inputs[BROLLY_RECURRENCE_C] = draw_operand(trial, BROLLY_TYPE_F32, state, -1, 1);
  if (gates == 4 || test->kind == BROLLY_CELL_GRU_RESET_AFTER) {
    inputs[BROLLY_RECURRENCE_EXTRAS] = draw_operand(
        trial, BROLLY_TYPE_F32, (brolly_shape_t){2, {test->directions, 3L * test->units}}, -1, 1);
  }
  return layer;
}

static void check_recurrence(trial_t* trial, int round) {
  static const recurrent_case_t cases[] = {
      {BROLLY_CELL_LSTM, 5, 2, 19, 4, 2, " recurrence"},
      {BROLLY_CELL_GRU, 64, 2, 11, 3, 2, " recurrence"},
      {BROLLY_CELL_RNN, 130, 1, 3, 5, 1, " recurrence"},
      {BROLLY_CELL_LSTM, 128, 1, 5, 6, 4, "cluster_2"},
      {BROLLY_CELL_GRU, 110, 2, 2, 4, 8, "cluster_2"},
      {BROLLY_CELL_LSTM, 256, 2, 3, 5, 32, "cluster_8"},
      {BROLLY_CELL_GRU_RESET_AFTER, 201, 1, 10, 5, 12, "cluster_8"},
      {BROLLY_CELL_GRU, 300, 1, 2, 3, 16, "recurrence"},
      {BROLLY_CELL_LSTM, 640, 1, 1, 2, 132, " recurrence"},
      {BROLLY_CELL_RNN, 1030, 1, 2, 2, 132, " recurrence"},
      {BROLLY_CELL_LSTM, 24, 2, 90, 3, 1, "gemm_cells"},
      {BROLLY_CELL_GRU, 37, 2, 70, 3, 1, "gemm_cells"},
      {BROLLY_CELL_GRU_RESET_AFTER, 16, 1, 130, 2, 1, "gemm_cells"},
  };
  static const brolly_type_t types[] = {BROLLY_TYPE_F32, BROLLY_TYPE_F16, BROLLY_TYPE_BF16};
  const recurrent_case_t* test = &cases[round];
  brolly_type_t type = types[round % 3];
  layer_t layer = draw_layer(trial, test, type);
  brolly_node_t node = {.op = BROLLY_OP_RECURRENCE, .params.cell = layer.cell};
  brolly_tensor_t outputs[3] = {0};
  brolly_call_t call = {
      .node = &node, .outputs = {&outputs[0], &outputs[1]}, .fault = trial_fault_sink(trial)};
  if (layer.cell.gates == 4) call.outputs[2] = &outputs[2];
  for (int slot = 0; slot <= BROLLY_RECURRENCE_C; ++slot) {
    if (layer.inputs[slot].memory) call.inputs[slot] = &layer.inputs[slot].tensor;
  }
  const brolly_primitive_t* primitive = brolly_primitive(node.op);
  if (!trial_run(trial, primitive->infer(&call))) return;
  tensor_t* results[3] = {0};
  for (int slot = 0; slot < 3 && call.outputs[slot]; ++slot) {
    results[slot] = tensor_make(trial, "y", type, brolly_shape_count(&outputs[slot].shape), slot);
    outputs[slot].data = results[slot]->device;
    outputs[slot].type = type;
  }
  trial->target.processors = test->processors;
  if (!trial_run(trial, primitive->emit(trial->emitter, &call))) return;
  for (int slot = 0; slot < 3 && results[slot]; ++slot) tensor_download(trial, results[slot]);
  trial_expect_fault(trial, BROLLY_FAULT_NONE, 0, 0);
  for (int64_t sequence = 0; sequence < test->directions * test->batch; ++sequence) {
    compare_sequence(trial, &layer, test, sequence, results);
  }
  if (brolly_target_has(&trial->target, BROLLY_KERNEL_hopper_recurrence_cluster_8) &&
      !strstr(trial->kernels, test->on_hopper)) {
    trial_fail(trial, "the case is for %s", test->on_hopper);
  }
}

const drawn_case_t recurrent_cases[] = {
    {"recurrent/recurrence", check_recurrence, 13},
    {0},
};
