// Einsum, as transpositions, sums and matrix products of two operands at a time.
#include <string.h>

#include "src/onnx/vectors.h"

// The axes of an ellipsis come first and the letters follow in ASCII's order, which is that of an
// implicit output.
enum { FIRST_LETTER = BROLLY_MAX_RANK, LETTERS = 26, LABELS = FIRST_LETTER + 2 * LETTERS };
enum { MAX_OPERANDS = 16 };
#define BIT(label) (UINT64_C(1) << (label))

typedef struct operand_t {
  brolly_value_t* value;
  brolly_shape_t shape;  // of known rank
  int labels[BROLLY_MAX_RANK];
} operand_t;

// Labels in an order.
typedef struct order_t {
  int count;
  int labels[LABELS];
} order_t;

static uint64_t labels_of(const operand_t* operand) {
  uint64_t labels = 0;
  for (int axis = 0; axis < operand->shape.rank; ++axis) labels |= BIT(operand->labels[axis]);
  return labels;
}

static int axis_of(const operand_t* operand, int label) {
  int axis = 0;
  while (operand->labels[axis] != label) ++axis;
  return axis;
}

// Appends those of the operand's labels that are wanted, in its order.
static void append(order_t* order, const operand_t* operand, uint64_t wanted) {
  for (int axis = 0; axis < operand->shape.rank; ++axis) {
    if (wanted & BIT(operand->labels[axis])) order->labels[order->count++] = operand->labels[axis];
  }
}

// Reads the term from `text` to `end`. An ellipsis stands for `spare` axes, or for as many as the
// declared shape leaves if that is negative.
static brolly_status_t read_term(const char* text, const char* end, int spare, operand_t* term) {
  order_t letters = {0};
  int ellipsis = -1;
  for (; text < end; ++text) {
    bool is_upper = *text >= 'A' && *text <= 'Z';
    if (is_upper || (*text >= 'a' && *text <= 'z')) {
      if (letters.count == BROLLY_MAX_RANK) return BROLLY_DECLINE("a term has too many axes");
      letters.labels[letters.count++] =
          FIRST_LETTER + (is_upper ? *text - 'A' : LETTERS + *text - 'a');
    } else if (ellipsis < 0 && end - text >= 3 && strncmp(text, "...", 3) == 0) {
      ellipsis = letters.count;
      text += 2;
    } else if (*text != ' ') {
      return BROLLY_MALFORMED("the equation has a character out of place");
    }
  }
  int declared = term->shape.rank;
  if (ellipsis >= 0 && spare < 0 && declared < 0) {
    return BROLLY_DECLINE("an ellipsis in an input of unknown rank is not supported");
  }
  if (ellipsis < 0) spare = ellipsis = 0;
  if (spare < 0) spare = declared - letters.count;
  int rank = letters.count + spare;
  if (spare < 0 || (declared >= 0 && declared != rank)) {
    return BROLLY_MALFORMED("a term of the equation does not fit an input of rank %d", declared);
  }
  if (rank > BROLLY_MAX_RANK) return BROLLY_DECLINE("a term has too many axes");
  term->shape.rank = rank;
  for (int axis = 0, letter = 0; axis < rank; ++axis) {
    bool is_spare = axis >= ellipsis && axis < ellipsis + spare;
    term->labels[axis] =
        is_spare ? FIRST_LETTER - spare + axis - ellipsis : letters.labels[letter++];
    if (declared < 0) term->shape.dims[axis] = BROLLY_UNKNOWN;
  }
  return NULL;
}

// Gives the operand a new value, whose shape it has noted already.
static void renew(const brolly_lowering_t* lowering, operand_t* operand, brolly_value_t* value) {
  operand->value = value;
  if (!lowering->failure && !value->is_constant) value->shape = operand->shape;
}

static void permute(brolly_lowering_t* lowering, operand_t* operand, const int* axes) {
  const operand_t before = *operand;
  brolly_node_t node = {.op = BROLLY_OP_TRANSPOSE,
                        .inputs = {before.value},
                        .params.transpose.rank = before.shape.rank};
  bool moves = false;
  for (int axis = 0; axis < before.shape.rank; ++axis) {
    node.params.transpose.permutation[axis] = axes[axis];
    operand->labels[axis] = before.labels[axes[axis]];
    operand->shape.dims[axis] = before.shape.dims[axes[axis]];
    moves |= axes[axis] != axis;
  }
  if (moves) renew(lowering, operand, brolly_formula_node(lowering, node, before.value->type));
}

// The order has all the operand's labels. For each other one the operand gets an axis of length 1.
static void arrange(brolly_lowering_t* lowering, operand_t* operand, const order_t* order) {
  uint64_t own = labels_of(operand);
  int axes[BROLLY_MAX_RANK] = {0};
  int64_t added[BROLLY_MAX_RANK];
  int added_count = 0;
  operand_t arranged = {.shape.rank = order->count};
  for (int index = 0; index < order->count; ++index) {
    int label = arranged.labels[index] = order->labels[index];
    arranged.shape.dims[index] =
        own & BIT(label) ? operand->shape.dims[axis_of(operand, label)] : 1;
    if (own & BIT(label)) {
      axes[index - added_count] = axis_of(operand, label);
    } else {
      added[added_count++] = index;
    }
  }
  permute(lowering, operand, axes);
  if (!added_count) return;
  brolly_value_t* list = brolly_formula_integers(lowering, added, added_count);
  renew(lowering, &arranged, OPERATOR_OF("Unsqueeze", operand->value, list));
  *operand = arranged;
}

// A list of one element.
static brolly_value_t* size_of(brolly_lowering_t* lowering, const operand_t* operand, int axis) {
  int64_t declared = operand->shape.dims[axis];
  return declared >= 0 ? LIST(declared) : DIMS(operand->value, axis, axis + 1);
}

// Joins the lists of one element that `concat` has as inputs.
static brolly_value_t* list_of(brolly_lowering_t* lowering, brolly_node_t concat) {
  if (!concat.inputs[0]) return brolly_formula_integers(lowering, NULL, 0);
  concat.op = BROLLY_OP_CONCAT;
  return brolly_formula_node(lowering, concat, BROLLY_TYPE_I64);
}

// The elements whose indices along two axes are equal lie a row and one element apart.
static void take_diagonal(brolly_lowering_t* lowering, operand_t* operand, int first, int second) {
  int rank = operand->shape.rank;
  int axes[BROLLY_MAX_RANK] = {0};
  for (int axis = 0, placed = 0; axis < rank; ++axis) {
    axes[axis == first ? rank - 2 : (axis == second ? rank - 1 : placed++)] = axis;
  }
  permute(lowering, operand, axes);
  brolly_node_t sizes = {0};
  for (int axis = 0; axis < rank - 1; ++axis) sizes.inputs[axis] = size_of(lowering, operand, axis);
  brolly_value_t* side = sizes.inputs[rank - 2];
  brolly_value_t* area = sizes.inputs[rank - 2] = BINARY(MUL, side, side);
  brolly_value_t* flat = RESHAPE(operand->value, list_of(lowering, sizes));
  --operand->shape.rank;
  renew(lowering, operand,
        OPERATOR_OF("Slice", flat, LIST(0), area, LIST(-1), BINARY(ADD, side, LIST(1))));
}

static void take_diagonals(brolly_lowering_t* lowering, operand_t* operand) {
  for (int axis = 1; axis < operand->shape.rank; ++axis) {
    int first = axis_of(operand, operand->labels[axis]);
    if (first == axis) continue;
    take_diagonal(lowering, operand, first, axis);
    axis = 0;
  }
}

static void sum_all_but(brolly_lowering_t* lowering, operand_t* operand, uint64_t kept) {
  int64_t axes[BROLLY_MAX_RANK];
  int count = 0;
  for (int axis = 0; axis < operand->shape.rank; ++axis) {
    operand->labels[axis - count] = operand->labels[axis];
    operand->shape.dims[axis - count] = operand->shape.dims[axis];
    if (!(kept & BIT(operand->labels[axis]))) axes[count++] = axis;
  }
  if (!count) return;
  operand->shape.rank -= count;
  brolly_node_t sum = {.op = BROLLY_OP_REDUCE,
                       .inputs = {operand->value, brolly_formula_integers(lowering, axes, count)},
                       .params.reduce.reduction = BROLLY_REDUCTION_SUM};
  renew(lowering, operand, brolly_formula_node(lowering, sum, operand->value->type));
}

static int64_t broadcast_size(int64_t a, int64_t b) {
  return a == 1 || (a < 0 && b != 1) ? b : a;
}

// A matrix product does not broadcast the axes that it sums, nor check each of those it has joined.
static void match_summed_axes(brolly_lowering_t* lowering, operand_t* operand,
                              const operand_t* other, uint64_t summed) {
  brolly_node_t sizes = {0};
  bool may_differ = false;
  for (int axis = 0; axis < operand->shape.rank; ++axis) {
    int label = operand->labels[axis];
    int64_t* size = &operand->shape.dims[axis];
    int across = summed & BIT(label) ? axis_of(other, label) : -1;
    int64_t wanted = across < 0 ? 1 : other->shape.dims[across];
    if (wanted == 1 || (*size > 1 && (wanted < 0 || wanted == *size))) {
      sizes.inputs[axis] = LIST(1);
      continue;
    }
    sizes.inputs[axis] = size_of(lowering, other, across);
    *size = broadcast_size(*size, wanted);
    may_differ = true;
  }
  if (!may_differ) return;
  renew(lowering, operand, OPERATOR_OF("Expand", operand->value, list_of(lowering, sizes)));
}

// Keeps the first `batch` axes, joins the next `rows` into one, and likewise the rest.
static brolly_value_t* as_matrices(brolly_lowering_t* lowering, const operand_t* operand, int batch,
                                   int rows) {
  int rank = operand->shape.rank;
  if (rows == 1 && rank == batch + 2) return operand->value;
  brolly_node_t sizes = {0};
  brolly_shape_t shape = {batch + 2};
  for (int axis = 0; axis < shape.rank; ++axis) {
    shape.dims[axis] = 1;
    sizes.inputs[axis] = LIST(1);
  }
  for (int axis = 0; axis < rank; ++axis) {
    int to = axis < batch ? axis : batch + (axis >= batch + rows);
    sizes.inputs[to] = BINARY(MUL, sizes.inputs[to], size_of(lowering, operand, axis));
    brolly_shape_t pair = {2, {shape.dims[to], operand->shape.dims[axis]}};
    shape.dims[to] = brolly_shape_count(&pair);
  }
  brolly_value_t* matrices = RESHAPE(operand->value, list_of(lowering, sizes));
  if (!lowering->failure) matrices->shape = shape;
  return matrices;
}

// Sets the labels of `result` to the order's, with the sizes that the two operands give them.
static void describe_result(const operand_t* a, const operand_t* b, const order_t* order,
                            operand_t* result) {
  result->shape.rank = order->count;
  for (int axis = 0; axis < order->count; ++axis) {
    int label = result->labels[axis] = order->labels[axis];
    result->shape.dims[axis] =
        broadcast_size(labels_of(a) & BIT(label) ? a->shape.dims[axis_of(a, label)] : 1,
                       labels_of(b) & BIT(label) ? b->shape.dims[axis_of(b, label)] : 1);
  }
}

static brolly_status_t multiply_elements(brolly_lowering_t* lowering, operand_t a, operand_t b,
                                         operand_t* out_result) {
  order_t order = {0};
  append(&order, &a, ~UINT64_C(0));
  append(&order, &b, ~labels_of(&a));
  if (order.count > BROLLY_MAX_RANK) return BROLLY_DECLINE("a partial result has too many axes");
  describe_result(&a, &b, &order, out_result);
  arrange(lowering, &a, &order);
  arrange(lowering, &b, &order);
  renew(lowering, out_result, BINARY(MUL, a.value, b.value));
  return NULL;
}

static brolly_status_t multiply_matrices(brolly_lowering_t* lowering, operand_t a, operand_t b,
                                         uint64_t summed, operand_t* out_result) {
  uint64_t shared = labels_of(&a) & labels_of(&b);
  order_t left = {0};
  append(&left, &a, shared & ~summed);
  int batch = left.count;
  order_t right = left;
  append(&left, &a, ~shared);
  int leading = left.count;
  order_t result = left;
  append(&result, &b, ~shared);
  append(&left, &b, summed);
  append(&right, &b, summed);
  append(&right, &b, ~shared);
  if (result.count > BROLLY_MAX_RANK || batch + 2 > BROLLY_MAX_RANK) {
    return BROLLY_DECLINE("a partial result has too many axes");
  }
  match_summed_axes(lowering, &a, &b, summed);
  match_summed_axes(lowering, &b, &a, summed);
  describe_result(&a, &b, &result, out_result);
  arrange(lowering, &a, &left);
  arrange(lowering, &b, &right);

  // Where B is one matrix, A's rows need not be joined.
  int kept = batch || leading == 0 ? batch : leading - 1;
  brolly_value_t* x = as_matrices(lowering, &a, kept, leading - kept);
  brolly_value_t* y = as_matrices(lowering, &b, batch, left.count - leading);
  // A constant B is packed, and a product reads through the transposition of a matrix.
  if (b.shape.rank != 2) BROLLY_TRY(brolly_lower_constants(lowering, BROLLY_FOLD_ALL));
  operand_t product = *out_result;
  product.value = OPERATOR_OF("MatMul", x, y);
  if (leading - kept != 1 || result.count - leading != 1) {
    brolly_node_t sizes = {0};
    for (int axis = 0; axis < result.count; ++axis) {
      const operand_t* source = axis < kept ? &product : (axis < leading ? &a : &b);
      sizes.inputs[axis] = size_of(lowering, source, axis_of(source, result.labels[axis]));
    }
    product.value = RESHAPE(product.value, list_of(lowering, sizes));
  }
  renew(lowering, out_result, product.value);
  return NULL;
}

// Multiplies `a` by `b`, and sums over the labels that are not needed later.
static brolly_status_t contract(brolly_lowering_t* lowering, operand_t* a, operand_t b,
                                uint64_t needed) {
  sum_all_but(lowering, a, needed | labels_of(&b));
  sum_all_but(lowering, &b, needed | labels_of(a));
  uint64_t summed = labels_of(a) & ~needed;
  if (summed && brolly_type_is_float(b.value->type)) {
    bool swaps = a->value->is_constant && !b.value->is_constant;
    return multiply_matrices(lowering, swaps ? b : *a, swaps ? *a : b, summed, a);
  }
  BROLLY_TRY(multiply_elements(lowering, *a, b, a));
  sum_all_but(lowering, a, needed);
  return NULL;
}

static brolly_status_t read_equation(brolly_lowering_t* lowering, size_t count, operand_t* operands,
                                     order_t* out_order) {
  const char* text = brolly_string_attribute(lowering, "equation", "");
  const char* arrow = strstr(text, "->");
  const char* end = arrow ? arrow : text + strlen(text);
  uint64_t seen = 0;
  uint64_t repeated = 0;
  for (size_t index = 0; index < count; ++index) {
    const char* comma = memchr(text, ',', (size_t)(end - text));
    operand_t* operand = &operands[index];
    if (!lowering->inputs[index] || !comma != (index + 1 == count)) {
      return BROLLY_MALFORMED("the equation must have one term for each input");
    }
    *operand = (operand_t){lowering->inputs[index], lowering->inputs[index]->shape};
    BROLLY_TRY(read_term(text, comma ? comma : end, -1, operand));
    for (int axis = 0; axis < operand->shape.rank; ++axis) {
      repeated |= seen & BIT(operand->labels[axis]);
      seen |= BIT(operand->labels[axis]);
    }
    if (comma) text = comma + 1;
  }

  *out_order = (order_t){0};
  if (!arrow) {
    for (int label = 0; label < LABELS; ++label) {
      bool stays = seen & BIT(label) && (label < FIRST_LETTER || !(repeated & BIT(label)));
      if (stays) out_order->labels[out_order->count++] = label;
    }
    return out_order->count > BROLLY_MAX_RANK ? BROLLY_DECLINE("the result has too many axes")
                                              : NULL;
  }
  operand_t output = {.shape.rank = BROLLY_UNKNOWN};
  int spare = __builtin_popcountll(seen & (BIT(FIRST_LETTER) - 1));
  BROLLY_TRY(read_term(arrow + 2, arrow + strlen(arrow), spare, &output));
  if (labels_of(&output) & ~seen || __builtin_popcountll(labels_of(&output)) != output.shape.rank) {
    return BROLLY_MALFORMED("each label of the output must come from an input, and stand once");
  }
  append(out_order, &output, seen);
  return NULL;
}

brolly_status_t brolly_lower_einsum(brolly_lowering_t* lowering) {
  size_t count = lowering->node->input_count;
  operand_t operands[MAX_OPERANDS];
  order_t order;
  if (count < 1 || count > MAX_OPERANDS) {
    return BROLLY_DECLINE("only 1 to %d inputs are supported", MAX_OPERANDS);
  }
  BROLLY_TRY(brolly_require_alike(lowering, BROLLY_NUMBERS | BROLLY_DOUBLES));
  BROLLY_TRY(read_equation(lowering, count, operands, &order));
  uint64_t needed[MAX_OPERANDS] = {0};  // after each operand
  for (int axis = 0; axis < order.count; ++axis) needed[count - 1] |= BIT(order.labels[axis]);
  for (size_t index = count - 1; index > 0; --index) {
    needed[index - 1] = needed[index] | labels_of(&operands[index]);
  }

  // Only a result that is not multiplied further may be rounded to 16 bits.
  brolly_type_t type = operands[0].value->type;
  bool has_partial_results =
      count > 2 || (count == 2 && (labels_of(&operands[0]) ^ labels_of(&operands[1])) & ~needed[1]);
  for (size_t index = 0; index < count; ++index) {
    operand_t* operand = &operands[index];
    if (has_partial_results && brolly_type_is_float(type) && type != BROLLY_TYPE_F32) {
      renew(lowering, operand, CAST(operand->value, BROLLY_TYPE_F32));
    }
    take_diagonals(lowering, operand);
    if (index) BROLLY_TRY(contract(lowering, &operands[0], *operand, needed[index]));
  }
  sum_all_but(lowering, &operands[0], needed[count - 1]);
  arrange(lowering, &operands[0], &order);
  return brolly_result(lowering, CAST(operands[0].value, type));
}
