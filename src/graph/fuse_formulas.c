// Recognises the GELUs and norms that exporters spell out for older opsets.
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

// What `value` is the mean of, along the last axis, which it keeps.
static brolly_value_t* averaged(brolly_value_t* value) {
  const brolly_node_t* mean = brolly_producer(brolly_before_float_casts(value), BROLLY_OP_REDUCE);
  int64_t axis;
  bool matches = mean && mean->params.reduce.result == BROLLY_REDUCE_MEAN &&
                 mean->params.reduce.keep_dims &&
                 brolly_constant_integers(mean->inputs[1], 1, &axis) &&
                 (axis == -1 || (axis >= 0 && axis == mean->inputs[0]->shape.rank - 1));
  return matches ? brolly_before_float_casts(mean->inputs[0]) : NULL;
}

// Whether `value` is sqrt(mean(x^2) + epsilon).
static bool is_deviation(brolly_value_t* value, const brolly_value_t* x, float* out_epsilon) {
  brolly_value_t* variance =
      brolly_match_offset(operand_of(value, BROLLY_MAP_SQRT, 0), out_epsilon);
  brolly_term_t square = brolly_match_term(averaged(variance));
  return square.count == 2 && square.coefficient == 1 &&
         brolly_before_float_casts(square.factors[0]) == x &&
         brolly_before_float_casts(square.factors[1]) == x;
}

// What `value` divides by its root mean square.
static brolly_value_t* normalised(brolly_value_t* value, float* out_epsilon) {
  brolly_value_t* x = operand_of(value, BROLLY_MAP_DIV, 0);
  if (x && is_deviation(operand_of(value, BROLLY_MAP_DIV, 1), x, out_epsilon)) return x;
  for (int side = 0; side < 2; ++side) {
    x = operand_of(value, BROLLY_MAP_MUL, side);
    brolly_value_t* inverse = operand_of(value, BROLLY_MAP_MUL, 1 - side);
    float one = 0;
    if (brolly_known_number(operand_of(inverse, BROLLY_MAP_DIV, 0), &one) && one == 1 &&
        is_deviation(operand_of(inverse, BROLLY_MAP_DIV, 1), x, out_epsilon)) {
      return x;
    }
  }
  return NULL;
}

static brolly_status_t recognise_statistics(brolly_graph_t* graph, brolly_node_t* node) {
  brolly_node_t norm = {.op = BROLLY_OP_LAYER_NORM, .name = node->name, .params.rows.axis = -1};
  brolly_value_t* x = normalised(node->outputs[0], &norm.params.rows.epsilon);
  brolly_value_t* raw = operand_of(x, BROLLY_MAP_SUB, 0);
  norm.params.rows.is_centred = raw && averaged(operand_of(x, BROLLY_MAP_SUB, 1)) == raw;
  norm.inputs[0] = norm.params.rows.is_centred ? raw : x;
  // In another type it may yet match at the cast that follows.
  if (!x || norm.inputs[0]->type != node->outputs[0]->type) return NULL;
  for (int slot = 1; slot < BROLLY_MAX_NODE_OUTPUTS; ++slot) {
    BROLLY_TRY(brolly_graph_add_value(graph, BROLLY_TYPE_F32, &node->outputs[slot]));
    node->outputs[slot]->producer = node;
  }
  brolly_graph_rewrite(graph, node, norm);
  return NULL;
}

// Whether `vector` has a constant for each element in a row of `x`.
static bool fits_rows(const brolly_value_t* vector, const brolly_value_t* x) {
  int64_t length = brolly_shape_last(&vector->shape);
  int64_t width = brolly_shape_last(&x->shape);
  return brolly_is_constant_vector(vector, length) && length > 1 && (width < 0 || width == length);
}

// A norm takes in a product with a vector as its weight, and then a sum with one as its bias.
static void fold_vector(brolly_graph_t* graph, brolly_node_t* node, int slot) {
  enum { WEIGHT = 1, BIAS };
  for (int side = 0; side < 2; ++side) {
    brolly_node_t* norm = brolly_sole_producer(node->inputs[side], BROLLY_OP_LAYER_NORM);
    brolly_value_t* vector = node->inputs[1 - side];
    if (!norm || norm->params.rows.axis != -1 || norm->inputs[slot] || norm->inputs[BIAS] ||
        vector->type != norm->inputs[0]->type || !fits_rows(vector, norm->inputs[0])) {
      continue;
    }
    if (slot == WEIGHT && !norm->params.rows.is_centred) {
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
    return;
  }
}

brolly_status_t brolly_recognise_norm(brolly_graph_t* graph, brolly_node_t* node) {
  if (node->op != BROLLY_OP_MAP || !brolly_type_is_float(node->outputs[0]->type)) return NULL;
  BROLLY_TRY(recognise_statistics(graph, node));
  bool scales = brolly_is_map(node, BROLLY_MAP_MUL);
  if (scales || brolly_is_map(node, BROLLY_MAP_ADD)) fold_vector(graph, node, scales ? 1 : 2);
  return NULL;
}
