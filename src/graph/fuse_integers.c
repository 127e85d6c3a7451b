// Folds into a product or convolution of codes the steps that brolly_integer_epilogue_t has: the
// cast, scales and bias of dynamic quantisation, and what a QDQ model puts between two
// quantisations. The codes of dynamic quantisation join the search for its range.
#include "src/graph/codes.h"
#include "src/graph/constant.h"
#include "src/graph/match.h"

static const brolly_node_t* sole_product(const brolly_value_t* value) {
  const brolly_node_t* conv = brolly_sole_producer(value, BROLLY_OP_INTEGER_CONV);
  return conv ? conv : brolly_sole_producer(value, BROLLY_OP_INTEGER_MATMUL);
}

// Whether nothing follows its scales and its bias, but perhaps the rounding of y.
static bool is_linear(const brolly_node_t* product) {
  const brolly_integer_params_t* params = &product->params.integer;
  return !product->inputs[BROLLY_INTEGER_RESIDUAL] && !params->inner_type &&
         params->activation.kind == BROLLY_ACTIVATION_NONE;
}

// Of two single numbers, or NULL.
static bool are_same(const brolly_value_t* a, const brolly_value_t* b) {
  if (a == b || !a || !b) return a == b;
  bool are_equal = false;
  if (a->is_constant && b->is_constant && a->type == b->type) {
    brolly_status_free(brolly_constants_equal(a, b, &are_equal));
  }
  return are_equal;
}

// A product that gives the real numbers `value` to one consumer. It may be one that gives codes,
// which are dequantised at once.
static bool open_product(const brolly_value_t* value, brolly_node_t* out_product) {
  const brolly_node_t* product = sole_product(value);
  if (product) {
    *out_product = *product;
    return brolly_type_is_float(value->type);
  }
  brolly_codes_t rounded;
  if (value->uses != 1 || !brolly_match_dequantised(value, BROLLY_MAX_RANK, &rounded)) return false;
  product = sole_product(rounded.codes);
  if (!product || !is_linear(product) ||
      !are_same(product->inputs[BROLLY_INTEGER_Y_SCALE], rounded.scale) ||
      !are_same(product->inputs[BROLLY_INTEGER_Y_ZERO], rounded.zero)) {
    return false;
  }
  *out_product = *product;
  out_product->inputs[BROLLY_INTEGER_INNER_SCALE] = rounded.scale;
  out_product->inputs[BROLLY_INTEGER_INNER_ZERO] = rounded.zero;
  out_product->inputs[BROLLY_INTEGER_Y_SCALE] = out_product->inputs[BROLLY_INTEGER_Y_ZERO] = NULL;
  out_product->params.integer.inner_type = rounded.codes->type;
  return true;
}

// The least that the result can have.
static int rank_of(const brolly_node_t* product) {
  if (product->op == BROLLY_OP_INTEGER_CONV) return product->params.integer.stencil.rank + 2;
  if (product->inputs[BROLLY_INTEGER_B]->shape.rank < 2) return 0;
  int rank = product->inputs[BROLLY_INTEGER_A]->shape.rank;
  return rank > 1 ? rank : 1;
}

static bool is_single(const brolly_node_t* product, const brolly_value_t* value) {
  return brolly_shape_count(&value->shape) == 1 && value->shape.rank <= rank_of(product);
}

static bool is_for_each_column(const brolly_node_t* product, const brolly_value_t* value) {
  const brolly_integer_params_t* params = &product->params.integer;
  const brolly_shape_t* b = &product->inputs[BROLLY_INTEGER_B]->shape;
  if (b->rank < 2) return false;
  int64_t columns = product->op == BROLLY_OP_INTEGER_CONV || params->transposes_b
                        ? b->dims[0]
                        : brolly_shape_last(b);
  return columns > 0 && value->shape.rank <= rank_of(product) &&
         brolly_shape_last(&value->shape) == columns &&
         brolly_shape_count(&value->shape) == columns;
}

static bool take_scale(brolly_node_t* product, brolly_value_t* scale) {
  brolly_value_t** inputs = product->inputs;
  bool is_one = is_single(product, scale);
  int slot =
      is_one && !inputs[BROLLY_INTEGER_A_SCALE] ? BROLLY_INTEGER_A_SCALE : BROLLY_INTEGER_B_SCALE;
  if (scale->type != BROLLY_TYPE_F32 || inputs[slot] ||
      !(is_one || is_for_each_column(product, scale))) {
    return false;
  }
  inputs[slot] = scale;
  return true;
}

// Dynamic quantisation multiplies the two scales first, which would be a launch of its own.
static bool fold_scale(brolly_node_t* product, brolly_value_t* scale) {
  const brolly_value_t* bias = product->inputs[BROLLY_INTEGER_BIAS];
  if (!is_linear(product) || (bias && bias->type != BROLLY_TYPE_I32)) return false;
  const brolly_node_t* pair = brolly_map_producer(scale, BROLLY_MAP_MUL);
  brolly_node_t both = *product;
  if (!pair || !take_scale(&both, pair->inputs[0]) || !take_scale(&both, pair->inputs[1])) {
    return take_scale(product, scale);
  }
  *product = both;
  return true;
}

static bool fold_bias(brolly_node_t* product, brolly_value_t* bias) {
  if (!is_linear(product) || product->inputs[BROLLY_INTEGER_BIAS] ||
      !is_for_each_column(product, bias)) {
    return false;
  }
  product->inputs[BROLLY_INTEGER_BIAS] = bias;
  return true;
}

// One that is known to be broadcast is better off in a map, which can take in what follows.
static bool fold_residual(brolly_node_t* product, const brolly_shape_t* shape,
                          brolly_value_t* residual) {
  const brolly_shape_t* other = &residual->shape;
  bool differs =
      residual->is_constant || (shape->rank != other->rank && shape->rank >= 0 && other->rank >= 0);
  for (int axis = 1; axis < shape->rank && shape->rank == other->rank; ++axis) {
    differs |= (shape->dims[axis] == 1) != (other->dims[axis] == 1);
  }
  if (differs || product->inputs[BROLLY_INTEGER_RESIDUAL]) return false;
  brolly_codes_t found;
  if (!brolly_match_dequantised(residual, BROLLY_MAX_RANK, &found)) {
    found = (brolly_codes_t){residual};
  }
  product->inputs[BROLLY_INTEGER_RESIDUAL] = found.codes;
  product->inputs[BROLLY_INTEGER_RESIDUAL_SCALE] = found.scale;
  product->inputs[BROLLY_INTEGER_RESIDUAL_ZERO] = found.zero;
  brolly_integer_params_t* params = &product->params.integer;
  params->residual_is_last = params->activation.kind != BROLLY_ACTIVATION_NONE;
  return true;
}

// Of a sum or a product, whose operand on this side may be the result of a product of codes.
static bool fold_binary(const brolly_node_t* map, int side, brolly_node_t* out_fused) {
  const brolly_value_t* sums = map->inputs[side];
  brolly_value_t* other = map->inputs[1 - side];
  bool adds = brolly_is_map(map, BROLLY_MAP_ADD);
  if (sums->type == BROLLY_TYPE_I32 && sole_product(sums)) {
    *out_fused = *sums->producer;
    return adds && other->type == BROLLY_TYPE_I32 && fold_bias(out_fused, other);
  }
  if (!brolly_type_is_float(other->type) || !open_product(sums, out_fused)) return false;
  if (!adds) return fold_scale(out_fused, other);
  return fold_bias(out_fused, other) || fold_residual(out_fused, &sums->shape, other);
}

static bool fold_quantisation(const brolly_node_t* quantise, brolly_node_t* out_fused) {
  brolly_value_t* scale = quantise->inputs[BROLLY_QUANTISE_SCALES];
  brolly_value_t* zero = quantise->inputs[BROLLY_QUANTISE_ZEROS];
  if (!brolly_type_is_byte(quantise->outputs[0]->type) || !brolly_is_one_number(scale) ||
      !brolly_is_one_number(zero) ||
      !open_product(quantise->inputs[BROLLY_QUANTISE_X], out_fused)) {
    return false;
  }
  out_fused->inputs[BROLLY_INTEGER_Y_SCALE] = scale;
  out_fused->inputs[BROLLY_INTEGER_Y_ZERO] = zero;
  return true;
}

static bool fold(const brolly_node_t* node, brolly_node_t* out_fused) {
  if (node->op == BROLLY_OP_QUANTISE) return fold_quantisation(node, out_fused);
  if (node->op != BROLLY_OP_MAP || !node->inputs[0]) return false;
  if (brolly_is_map(node, BROLLY_MAP_ADD) || brolly_is_map(node, BROLLY_MAP_MUL)) {
    // The second operand first: in a residual stream it is the newer.
    return fold_binary(node, 1, out_fused) || fold_binary(node, 0, out_fused);
  }
  const brolly_value_t* sums = node->inputs[0];
  if (brolly_is_map(node, BROLLY_MAP_CAST)) {
    if (sums->type != BROLLY_TYPE_I32 || !sole_product(sums)) return false;
    *out_fused = *sums->producer;
    return node->outputs[0]->type == BROLLY_TYPE_F32;
  }
  if (!open_product(sums, out_fused) || out_fused->params.integer.residual_is_last) return false;
  brolly_activation_t* activation = &out_fused->params.integer.activation;
  *activation = brolly_join_activation(*activation, node, rank_of(out_fused));
  return activation->kind != BROLLY_ACTIVATION_NONE;
}

brolly_status_t brolly_fold_into_integer_product(brolly_graph_t* graph, brolly_node_t* node) {
  brolly_node_t fused;
  if (fold(node, &fused)) brolly_graph_rewrite(graph, node, fused);
  return NULL;
}

brolly_status_t brolly_fold_into_code_range(brolly_graph_t* graph, brolly_node_t* node) {
  if (node->op != BROLLY_OP_QUANTISE || node->params.quantise.block) return NULL;
  brolly_node_t* range =
      brolly_producer(node->inputs[BROLLY_QUANTISE_SCALES], BROLLY_OP_CODE_RANGE);
  if (range && !range->outputs[2] && range->inputs[0] == node->inputs[BROLLY_QUANTISE_X] &&
      range->outputs[1] == node->inputs[BROLLY_QUANTISE_ZEROS]) {
    brolly_graph_hand_over(graph, node, range, 2);
  }
  return NULL;
}
