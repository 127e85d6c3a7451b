// LSTM, GRU and RNN: one product for the inputs of all steps and directions, and then a recurrence.
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <strings.h>

#include "src/onnx/vectors.h"

#define MAX_UNITS (1 << 20)
#define FLOAT(value) ((value) ? CAST(value, BROLLY_TYPE_F32) : NULL)

enum { X, W, R, B, LENGTHS, FIRST_H, FIRST_C, P, W_SCALE, W_ZERO, R_SCALE, R_ZERO };

static const struct {
  const char* name;
  brolly_gate_activation_t defaults;
  int parameters;  // how many of alpha and beta it takes from the node's lists
} activations[] = {
    {"Sigmoid", {BROLLY_GATE_SIGMOID}},
    {"Tanh", {BROLLY_GATE_TANH, 1, 1}},
    {"Relu", {BROLLY_GATE_THRESHOLDED_RELU}},
    {"Affine", {BROLLY_GATE_AFFINE, 1, 0}, 2},
    {"LeakyRelu", {BROLLY_GATE_LEAKY_RELU, 0.01f}, 1},
    {"ThresholdedRelu", {BROLLY_GATE_THRESHOLDED_RELU, 1}, 1},
    {"ScaledTanh", {BROLLY_GATE_TANH, 1, 1}, 2},
    {"HardSigmoid", {BROLLY_GATE_HARD_SIGMOID, 0.2f, 0.5f}, 2},
    {"Elu", {BROLLY_GATE_ELU, 1}, 1},
    {"Softsign", {BROLLY_GATE_SOFTSIGN}},
    {"Softplus", {BROLLY_GATE_SOFTPLUS}},
};

// The values of a list that no activation has taken yet.
typedef struct parameters_t {
  const brolly_onnx_attribute_t* list;
  size_t taken;
} parameters_t;

static void take_parameter(parameters_t* parameters, float* value) {
  if (parameters->list && parameters->taken < parameters->list->count) {
    *value = parameters->list->floats[parameters->taken++];
  }
}

static brolly_status_t read_activations(brolly_lowering_t* lowering, brolly_cell_t* cell) {
  const brolly_onnx_attribute_t* names =
      brolly_attribute(lowering, "activations", BROLLY_ONNX_ATTRIBUTE_STRINGS);
  parameters_t alphas = {
      brolly_attribute(lowering, "activation_alpha", BROLLY_ONNX_ATTRIBUTE_FLOATS)};
  parameters_t betas = {
      brolly_attribute(lowering, "activation_beta", BROLLY_ONNX_ATTRIBUTE_FLOATS)};
  size_t each = (size_t)brolly_max(cell->gates - 1, 1);
  size_t count = each * (size_t)cell->directions;
  // RNN's default is a list of two, whatever the direction.
  if (names && names->count && names->count != count && (each > 1 || names->count != 2)) {
    return BROLLY_MALFORMED("there are %zu activations, but must be %zu", names->count, count);
  }
  const char* next = names && names->count ? names->string : NULL;
  for (size_t index = 0; index < count; ++index) {
    const char* name = next ? next : activations[each == 1 || index % each].name;
    if (next) next += strlen(next) + 1;
    size_t row = 0;
    while (strcasecmp(activations[row].name, name) != 0) {
      if (++row == BROLLY_COUNT_OF(activations)) {
        return BROLLY_MALFORMED("'%s' is not an activation of a recurrent layer", name);
      }
    }
    brolly_gate_activation_t* f = &cell->activations[index / each][index % each];
    *f = activations[row].defaults;
    if (activations[row].parameters > 0) take_parameter(&alphas, &f->alpha);
    if (activations[row].parameters > 1) take_parameter(&betas, &f->beta);
  }
  return NULL;
}

// `units_axis` is the one of R that has the hidden size.
static brolly_status_t read_cell(brolly_lowering_t* lowering, int units_axis, brolly_cell_t* cell) {
  static const char* const directions[] = {"forward", "reverse", "bidirectional"};
  enum { FORWARD, REVERSE, BOTH };
  int direction;
  BROLLY_TRY(brolly_read_choice(lowering, "direction", directions, BROLLY_COUNT_OF(directions),
                                &direction));
  const brolly_shape_t* r = &lowering->inputs[R]->shape;
  int64_t units =
      brolly_int_attribute(lowering, "hidden_size", r->rank == 3 ? r->dims[units_axis] : 0);
  if (units < 1 || units > MAX_UNITS) {
    return BROLLY_MALFORMED("hidden_size is %" PRId64 ", but must be from 1 to %d", units,
                            MAX_UNITS);
  }
  *cell = (brolly_cell_t){.kind = (brolly_cell_kind_t)lowering->variant,
                          .units = (int32_t)units,
                          .directions = direction == BOTH ? 2 : 1,
                          .reversed = direction != REVERSE,
                          .gates = 1,
                          .clip = brolly_float_attribute(lowering, "clip", INFINITY)};
  if (!(cell->clip > 0)) return BROLLY_MALFORMED("clip is %g, but must be positive", cell->clip);
  if (cell->kind == BROLLY_CELL_LSTM) {
    cell->gates = 4;
    if (brolly_int_attribute(lowering, "input_forget", 0)) cell->kind = BROLLY_CELL_LSTM_COUPLED;
  } else if (cell->kind == BROLLY_CELL_GRU) {
    cell->gates = 3;
    if (brolly_int_attribute(lowering, "linear_before_reset", 0)) {
      cell->kind = BROLLY_CELL_GRU_RESET_AFTER;
    }
  }
  return read_activations(lowering, cell);
}

// Compares as much as is known of either shape.
static brolly_status_t check_shape(const brolly_lowering_t* lowering, int slot, const char* name,
                                   brolly_shape_t expected) {
  const brolly_value_t* value = lowering->inputs[slot];
  if (!value || value->shape.rank < 0) return NULL;
  bool fits = value->shape.rank == expected.rank;
  for (int axis = 0; fits && axis < expected.rank; ++axis) {
    int64_t dim = value->shape.dims[axis];
    fits = dim < 0 || expected.dims[axis] < 0 || dim == expected.dims[axis];
  }
  if (fits) return NULL;
  return BROLLY_MALFORMED("%s has shape %s, but must have shape %s", name,
                          BROLLY_SHAPE_TEXT(&value->shape), BROLLY_SHAPE_TEXT(&expected));
}

static brolly_value_t* transpose(brolly_lowering_t* lowering, brolly_value_t* x,
                                 brolly_transpose_params_t order) {
  if (!x) return NULL;
  brolly_node_t node = {.op = BROLLY_OP_TRANSPOSE, .inputs = {x}, .params.transpose = order};
  return brolly_formula_node(lowering, node, x->type);
}

// X times W plus the biases, in fp32. A bias that must stay inside the reset gate goes to `extras`.
static brolly_value_t* project(brolly_lowering_t* lowering, const brolly_cell_t* cell,
                               brolly_value_t** extras) {
  brolly_value_t** inputs = lowering->inputs;
  int64_t rows = (int64_t)cell->gates * cell->units;
  brolly_value_t* matrix = RESHAPE(inputs[W], LIST(cell->directions * rows, -1));
  matrix = transpose(lowering, matrix, (brolly_transpose_params_t){2, {1, 0}});
  brolly_value_t* sums = CAST(OPERATOR_OF("MatMul", inputs[X], matrix), BROLLY_TYPE_F32);
  if (!inputs[B]) return sums;
  brolly_node_t half = {.op = BROLLY_OP_SPLIT,
                        .inputs = {RESHAPE(FLOAT(inputs[B]), LIST(cell->directions, 2 * rows))},
                        .params.split = {.axis = 1, .pieces = 2}};
  brolly_value_t* bias = brolly_formula_node(lowering, half, BROLLY_TYPE_F32);
  half.params.split.piece = 1;
  brolly_value_t* recurrent_bias = brolly_formula_node(lowering, half, BROLLY_TYPE_F32);
  if (cell->kind == BROLLY_CELL_GRU_RESET_AFTER) {
    *extras = recurrent_bias;
  } else {
    bias = BINARY(ADD, bias, recurrent_bias);
  }
  return BINARY(ADD, sums, FLAT(bias));
}

static brolly_status_t lower_layer(brolly_lowering_t* lowering, const brolly_cell_t* cell) {
  static const brolly_transpose_params_t swap = {3, {1, 0, 2}};
  brolly_value_t** inputs = lowering->inputs;
  brolly_value_t** outputs = lowering->outputs;
  brolly_type_t type = inputs[X]->type;
  int64_t layout = brolly_int_attribute(lowering, "layout", 0);
  if (layout != 0 && layout != 1) return BROLLY_MALFORMED("layout must be 0 or 1");
  int64_t rows = (int64_t)cell->gates * cell->units;
  BROLLY_TRY(brolly_require_type(lowering, LENGTHS, BROLLY_TYPES(BROLLY_TYPE_I32)));
  BROLLY_TRY(check_shape(lowering, X, "X", (brolly_shape_t){3, {-1, -1, -1}}));
  BROLLY_TRY(check_shape(lowering, B, "B", (brolly_shape_t){2, {cell->directions, 2 * rows}}));
  if (layout) {
    inputs[X] = transpose(lowering, inputs[X], swap);
    inputs[FIRST_H] = transpose(lowering, inputs[FIRST_H], swap);
    inputs[FIRST_C] = transpose(lowering, inputs[FIRST_C], swap);
  }
  brolly_node_t node = {.op = BROLLY_OP_RECURRENCE, .params.cell = *cell};
  node.inputs[BROLLY_RECURRENCE_WEIGHTS] = inputs[R];
  node.inputs[BROLLY_RECURRENCE_LENGTHS] = inputs[LENGTHS];
  node.inputs[BROLLY_RECURRENCE_H] = FLOAT(inputs[FIRST_H]);
  node.inputs[BROLLY_RECURRENCE_C] = FLOAT(inputs[FIRST_C]);
  node.inputs[BROLLY_RECURRENCE_EXTRAS] = FLOAT(inputs[P]);
  node.inputs[BROLLY_RECURRENCE_INPUTS] =
      project(lowering, cell, &node.inputs[BROLLY_RECURRENCE_EXTRAS]);
  int states = cell->gates == 4 ? 2 : 1;
  for (int slot = 1; slot <= states; ++slot) {
    BROLLY_TRY(brolly_graph_add_value(lowering->graph, type, &node.outputs[slot]));
  }
  outputs[0] = brolly_formula_node(lowering, node, type);
  if (layout) {
    outputs[0] = transpose(lowering, outputs[0], (brolly_transpose_params_t){4, {2, 0, 1, 3}});
  }
  for (int slot = 1; slot <= states; ++slot) {
    outputs[slot] = layout ? transpose(lowering, node.outputs[slot], swap) : node.outputs[slot];
  }
  return NULL;
}

static brolly_status_t require_floats(const brolly_lowering_t* lowering, int first, int last) {
  for (int slot = first; slot <= last; ++slot) {
    if (slot == LENGTHS) continue;
    BROLLY_TRY(brolly_require_type(lowering, slot,
                                   BROLLY_FLOATS & BROLLY_TYPES(lowering->inputs[X]->type)));
  }
  return NULL;
}

// The variant is the plainest kind of the operator's cell.
brolly_status_t brolly_lower_recurrent(brolly_lowering_t* lowering) {
  brolly_cell_t cell;
  BROLLY_TRY(require_floats(lowering, X, P));
  BROLLY_TRY(read_cell(lowering, 2, &cell));
  int64_t rows = (int64_t)cell.gates * cell.units;
  int64_t width = brolly_shape_last(&lowering->inputs[X]->shape);
  BROLLY_TRY(check_shape(lowering, W, "W", (brolly_shape_t){3, {cell.directions, rows, width}}));
  BROLLY_TRY(
      check_shape(lowering, R, "R", (brolly_shape_t){3, {cell.directions, rows, cell.units}}));
  return lower_layer(lowering, &cell);
}

// Replaces codes of [directions, depth, rows] by floats as LSTM has them. Scales and zero points
// are one for each direction, or for each row.
static brolly_status_t dequantise(brolly_lowering_t* lowering, const brolly_cell_t* cell, int slot,
                                  int scale_slot, int64_t depth) {
  brolly_value_t** inputs = lowering->inputs;
  const char* name = slot == W ? "W" : "R";
  if (!inputs[scale_slot] || !inputs[scale_slot + 1]) {
    return BROLLY_MALFORMED("the scale or zero point of %s is missing", name);
  }
  BROLLY_TRY(brolly_require_type(lowering, slot,
                                 BROLLY_TYPES(BROLLY_TYPE_U8) | BROLLY_TYPES(BROLLY_TYPE_I8)));
  BROLLY_TRY(require_floats(lowering, scale_slot, scale_slot));
  BROLLY_TRY(brolly_require_type(lowering, scale_slot + 1, BROLLY_TYPES(inputs[slot]->type)));
  BROLLY_TRY(check_shape(lowering, slot, name,
                         (brolly_shape_t){3, {cell->directions, depth, 4L * cell->units}}));
  brolly_value_t* codes =
      transpose(lowering, inputs[slot], (brolly_transpose_params_t){3, {0, 2, 1}});
  brolly_type_t type = inputs[X]->type;
  brolly_value_t* zeros =
      CAST(RESHAPE(inputs[scale_slot + 1], LIST(cell->directions, -1, 1)), type);
  brolly_value_t* centred = BINARY(SUB, CAST(codes, type), zeros);
  inputs[slot] = BINARY(MUL, centred, RESHAPE(inputs[scale_slot], LIST(cell->directions, -1, 1)));
  return NULL;
}

// Only the weights are quantised. ONNX Runtime's CPU provider also rounds X and the states to
// bytes.
brolly_status_t brolly_lower_quantised_lstm(brolly_lowering_t* lowering) {
  brolly_cell_t cell;
  BROLLY_TRY(require_floats(lowering, X, X));
  BROLLY_TRY(require_floats(lowering, B, P));
  BROLLY_TRY(read_cell(lowering, 1, &cell));
  BROLLY_TRY(
      dequantise(lowering, &cell, W, W_SCALE, brolly_shape_last(&lowering->inputs[X]->shape)));
  BROLLY_TRY(dequantise(lowering, &cell, R, R_SCALE, cell.units));
  return lower_layer(lowering, &cell);
}
