// Recognises the GELUs and norms that exporters spell out for older opsets.
#include "kernels/reduce/args.h"
#include "src/graph/constant.h"
#include "src/graph/match.h"

// Whether `value` is coefficient * x ^ power.
static bool is_power(brolly_value_t* value, float coefficient, const brolly_value_t* x, int power) {
  brolly_term_t term = brolly_match_term(value);
  for (int index = 0; index < term.count; ++index) {
    if (term.factors[index] != x) return false;
  }
  return term.count == power && brolly_is_near(term.coefficient, coefficient, x->type);
}

static brolly_value_t* less_one(brolly_value_t* value) {
  float number = 0;
  brolly_value_t* rest = brolly_match_offset(value, &number);
  return number == 1 ? rest : NULL;
}

// sqrt(2 / pi) * (x + 0.044715 x^3), with or without x taken out.
static bool is_tanh_argument(brolly_value_t* value, const brolly_value_t* x) {
  const float cubic = 0.044715f;
  brolly_term_t term = brolly_match_term(value);
  if (!brolly_is_near(term.coefficient, 0.79788456f, x->type)) return false;
  const brolly_node_t* add = brolly_map_producer(term.factors[0], BROLLY_MAP_ADD);
  for (int side = 0; side < 2; ++side) {
    if (term.count == 1 && add && add->inputs[side] == x &&
        is_power(add->inputs[1 - side], cubic, x, 3)) {
      return true;
    }
    if (term.count == 2 && term.factors[side] == x &&
        is_power(less_one(term.factors[1 - side]), cubic, x, 2)) {
      return true;
    }
  }
  return false;
}

brolly_status_t brolly_recognise_gelu(brolly_graph_t* graph, brolly_node_t* node) {
  if (!brolly_is_map(node, BROLLY_MAP_MUL) && !brolly_is_map(node, BROLLY_MAP_DIV)) return NULL;
  brolly_term_t term = brolly_match_term(node->outputs[0]);
  for (int side = 0; side < 2 && term.count == 2 && term.coefficient == 0.5f; ++side) {
    brolly_value_t* x = term.factors[side];
    brolly_value_t* curve = less_one(term.factors[1 - side]);
    const brolly_node_t* erf = brolly_map_producer(curve, BROLLY_MAP_ERF);
    const brolly_node_t* tanh = brolly_map_producer(curve, BROLLY_MAP_TANH);
    bool is_exact = erf && is_power(erf->inputs[0], 0.70710678f, x, 1);
    if (!is_exact && !(tanh && is_tanh_argument(tanh->inputs[0], x))) continue;
    brolly_map_op_t op = is_exact ? BROLLY_MAP_GELU : BROLLY_MAP_GELU_TANH;
    brolly_node_t gelu = {.op = BROLLY_OP_MAP,
                          .name = node->name,
                          .inputs = {x},
                          .params.map = brolly_map_program(op, x->type, x->type)};
    brolly_graph_rewrite(graph, node, gelu);
    break;
  }
  return NULL;
}

// The norms' formulas may change precision at any step, and their kernels use fp32 throughout.

static brolly_value_t* operand_of(brolly_value_t* value, brolly_map_op_t op, int slot) {
  const brolly_node_t* map = brolly_map_producer(brolly_before_float_casts(value), op);
  return map ? brolly_before_float_casts(map->inputs[slot]) : NULL;
}

// Whether the reduction keeps its axes, and covers either one or all from some axis on. That axis
// is counted from the end where the rank is known.
static bool read_axes(const brolly_node_t* reduce, brolly_rows_params_t* out_params) {
  int64_t axes[BROLLY_MAX_RANK];
  int64_t count = reduce->inputs[1] ? brolly_shape_count(&reduce->inputs[1]->shape) : 0;
  if (!reduce->params.reduce.keep_dims || count < 1 || count > BROLLY_MAX_RANK ||
      !brolly_constant_integers(reduce->inputs[1], count, axes)) {
    return false;
  }
  int rank = reduce->inputs[0]->shape.rank;
  uint32_t from_end = 0;
  for (int64_t index = 0; index < count; ++index) {
    if (axes[index] >= 0 && axes[index] < rank) axes[index] -= rank;
    if (axes[index] < 0 && axes[index] >= -count) from_end |= 1u << (-1 - axes[index]);
  }
  out_params->joins_axes = count > 1;
  out_params->axis = count > 1 ? -count : axes[0];
  return count == 1 || from_end == (1u << count) - 1;
}

// What `value` is the mean of, and over which axes.
static brolly_value_t* averaged(brolly_value_t* value, brolly_rows_params_t* out_params) {
  const brolly_node_t* mean = brolly_producer(brolly_before_float_casts(value), BROLLY_OP_REDUCE);
  bool matches =
      mean && mean->params.reduce.result == BROLLY_REDUCE_MEAN && read_axes(mean, out_params);
  return matches ? brolly_before_float_casts(mean->inputs[0]) : NULL;
}

// Whether `value` is mean(x^2) + epsilon.
static bool is_variance(brolly_value_t* value, const brolly_value_t* x,
                        brolly_rows_params_t* out_params) {
  brolly_value_t* mean = brolly_match_offset(value, &out_params->epsilon);
  brolly_term_t square = brolly_match_term(averaged(mean, out_params));
  return square.count == 2 && square.coefficient == 1 &&
         brolly_before_float_casts(square.factors[0]) == x &&
         brolly_before_float_casts(square.factors[1]) == x;
}

static bool is_number(brolly_value_t* value, float wanted) {
  float number;
  return brolly_known_number(value, &number) && number == wanted;
}

// What `value` is the inverse square root of.
static brolly_value_t* under_inverse_root(brolly_value_t* value) {
  if (is_number(operand_of(value, BROLLY_MAP_POW, 1), -0.5f)) {
    return operand_of(value, BROLLY_MAP_POW, 0);
  }
  if (!is_number(operand_of(value, BROLLY_MAP_DIV, 0), 1)) return NULL;
  return operand_of(operand_of(value, BROLLY_MAP_DIV, 1), BROLLY_MAP_SQRT, 0);
}

// What `value` divides by its root mean square.
static brolly_value_t* normalised(brolly_value_t* value, brolly_rows_params_t* out_params) {
  brolly_value_t* x = operand_of(value, BROLLY_MAP_DIV, 0);
  brolly_value_t* divisor = operand_of(value, BROLLY_MAP_DIV, 1);
  if (x && is_variance(operand_of(divisor, BROLLY_MAP_SQRT, 0), x, out_params)) return x;
  for (int side = 0; side < 2; ++side) {
    x = operand_of(value, BROLLY_MAP_MUL, side);
    brolly_value_t* factor = operand_of(value, BROLLY_MAP_MUL, 1 - side);
    if (x && is_variance(under_inverse_root(factor), x, out_params)) return x;
  }
  return NULL;
}

static brolly_status_t recognise_statistics(brolly_graph_t* graph, brolly_node_t* node) {
  brolly_node_t norm = {.op = BROLLY_OP_LAYER_NORM, .name = node->name};
  brolly_value_t* x = normalised(node->outputs[0], &norm.params.rows);
  brolly_value_t* raw = operand_of(x, BROLLY_MAP_SUB, 0);
  brolly_rows_params_t centre = {0};
  bool is_centred = raw && averaged(operand_of(x, BROLLY_MAP_SUB, 1), &centre) == raw &&
                    centre.axis == norm.params.rows.axis &&
                    centre.joins_axes == norm.params.rows.joins_axes;
  norm.params.rows.kind = is_centred ? BROLLY_NORM_KIND_CENTRED : BROLLY_NORM_KIND_RMS;
  norm.inputs[0] = is_centred ? raw : x;
  // In another type it may yet match at the cast that follows.
  if (!x || norm.inputs[0]->type != node->outputs[0]->type) return NULL;
  for (int slot = 1; slot < BROLLY_MAX_NODE_OUTPUTS; ++slot) {
    BROLLY_TRY(brolly_graph_add_value(graph, BROLLY_TYPE_F32, &node->outputs[slot]));
    node->outputs[slot]->producer = node;
  }
  brolly_graph_rewrite(graph, node, norm);
  return NULL;
}

// The declared length of an axis that is counted from the end.
static int64_t length_of(const brolly_value_t* value, int64_t axis) {
  return value->shape.rank >= -axis ? value->shape.dims[value->shape.rank + axis] : BROLLY_UNKNOWN;
}

// Whether `vector` is a constant that varies along the norm's one axis, and adds no axis to it.
static bool fits_rows(const brolly_value_t* vector, const brolly_node_t* norm) {
  const brolly_rows_params_t* params = &norm->params.rows;
  const brolly_value_t* x = norm->inputs[0];
  int64_t axis = params->axis;
  if (axis >= 0 || axis < -BROLLY_MAX_RANK || (params->joins_axes && axis != -1)) return false;
  int64_t length = length_of(vector, axis);
  return vector->is_constant && length > 1 && brolly_shape_count(&vector->shape) == length &&
         (vector->shape.rank == -axis || vector->shape.rank <= x->shape.rank) &&
         (length_of(x, axis) < 0 || length_of(x, axis) == length);
}

// A row of unknown width may turn out to be one element, which the vector then broadcasts. Such a
// row has the same statistics once it is repeated. For any other width the expansion is a view.
static brolly_status_t match_width(brolly_graph_t* graph, brolly_node_t* norm,
                                   const brolly_value_t* vector) {
  brolly_value_t* x = norm->inputs[0];
  int64_t axis = norm->params.rows.axis;
  if (length_of(x, axis) >= 0) return NULL;
  brolly_node_t expand = {.op = BROLLY_OP_EXPAND, .name = norm->name, .inputs = {x}};
  brolly_value_t* rows;
  BROLLY_TRY(brolly_constant_from_integers(graph, vector->shape.dims, (size_t)vector->shape.rank,
                                           &expand.inputs[1]));
  BROLLY_TRY(brolly_graph_compute(graph, norm, expand, x->type, &rows));
  rows->shape = x->shape;
  if (x->shape.rank >= -axis) rows->shape.dims[x->shape.rank + axis] = length_of(vector, axis);
  brolly_graph_set_input(graph, norm, 0, rows);
  return NULL;
}

// A norm takes in a product with a vector as its weight, and then a sum with one as its bias.
static brolly_status_t fold_vector(brolly_graph_t* graph, brolly_node_t* node, int slot) {
  enum { WEIGHT = 1, BIAS };
  for (int side = 0; side < 2; ++side) {
    brolly_node_t* norm = brolly_sole_producer(node->inputs[side], BROLLY_OP_LAYER_NORM);
    brolly_value_t* vector = node->inputs[1 - side];
    if (!norm || norm->inputs[slot] || norm->inputs[BIAS] ||
        vector->type != norm->inputs[0]->type || !fits_rows(vector, norm)) {
      continue;
    }
    BROLLY_TRY(match_width(graph, norm, vector));
    if (slot == WEIGHT && norm->params.rows.kind == BROLLY_NORM_KIND_RMS &&
        norm->params.rows.axis == -1) {
      // This form can go on into a product.
      brolly_node_t rms = {.op = BROLLY_OP_NORM,
                           .name = node->name,
                           .inputs = {norm->inputs[0], vector},
                           .params.norm.epsilon = norm->params.rows.epsilon};
      brolly_graph_rewrite(graph, node, rms);
    } else {
      brolly_graph_set_input(graph, norm, slot, vector);
      brolly_graph_hand_over(graph, node, norm, 0);
    }
    break;
  }
  return NULL;
}

brolly_status_t brolly_recognise_norm(brolly_graph_t* graph, brolly_node_t* node) {
  if (node->op != BROLLY_OP_MAP || !brolly_type_is_float(node->outputs[0]->type)) return NULL;
  BROLLY_TRY(recognise_statistics(graph, node));
  bool scales = brolly_is_map(node, BROLLY_MAP_MUL);
  if (!scales && !brolly_is_map(node, BROLLY_MAP_ADD)) return NULL;
  return fold_vector(graph, node, scales ? 1 : 2);
}
