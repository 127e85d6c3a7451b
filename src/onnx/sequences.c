// Sequences of tensors, each lowered to a vector of elements and one of shapes; see
// brolly_pieces_params_t. Finding a tensor in them is shape arithmetic, which stays on the host.
#include <inttypes.h>

#include "src/graph/constant.h"
#include "src/graph/passes.h"
#include "src/onnx/vectors.h"

static brolly_value_t* padded(brolly_lowering_t* lowering, brolly_value_t* dims) {
  int64_t padding[BROLLY_MAX_RANK];
  for (int axis = 0; axis < BROLLY_MAX_RANK; ++axis) padding[axis] = -1;
  return PART(CONCAT(dims, brolly_formula_integers(lowering, padding, BROLLY_MAX_RANK)), NULL,
              LIST(BROLLY_MAX_RANK));
}

static brolly_value_t* shape_rows(brolly_lowering_t* lowering, const brolly_value_t* sequence) {
  return RESHAPE(sequence->shapes, LIST(-1, BROLLY_MAX_RANK));
}

// How many elements each tensor has. The padding counts as 1.
static brolly_value_t* sizes_in(brolly_lowering_t* lowering, const brolly_value_t* sequence) {
  brolly_node_t product = {.op = BROLLY_OP_REDUCE,
                           .inputs = {UNARY(ABS, shape_rows(lowering, sequence)), LIST(1)},
                           .params.reduce.reduction = BROLLY_REDUCTION_PRODUCT};
  return brolly_formula_node(lowering, product, BROLLY_TYPE_I64);
}

// Where one of several runs lies. `end` fails the run if there is no such position.
typedef struct span_t {
  brolly_value_t* start;
  brolly_value_t* end;
} span_t;

static span_t find_span(brolly_lowering_t* lowering, brolly_value_t* lengths,
                        brolly_value_t* position) {
  brolly_value_t* start = TOTAL(PART(lengths, NULL, position));
  return (span_t){start, BINARY(ADD, start, GATHER(lengths, position, 0))};
}

// Both values must be new.
static brolly_status_t give_sequence(brolly_lowering_t* lowering, brolly_value_t* elements,
                                     brolly_value_t* shapes) {
  if (!lowering->failure) elements->shapes = shapes;
  return brolly_result(lowering, elements);
}

static brolly_status_t require_sequence(const brolly_lowering_t* lowering) {
  return lowering->inputs[0]->shapes ? NULL : BROLLY_MALFORMED("input 0 is no sequence");
}

static brolly_status_t require_sequence_and_position(const brolly_lowering_t* lowering, int slot) {
  BROLLY_TRY(require_sequence(lowering));
  return brolly_require_type(lowering, slot, BROLLY_INDICES);
}

// As a list of one element.
static brolly_value_t* position_at(brolly_lowering_t* lowering, int slot) {
  return RESHAPE(CAST(lowering->inputs[slot], BROLLY_TYPE_I64), LIST(1));
}

brolly_status_t brolly_lower_sequence_empty(brolly_lowering_t* lowering) {
  int64_t type = brolly_int_attribute(lowering, "dtype", BROLLY_TYPE_F32);
  if (type < 0 || type > BROLLY_TYPE_BF16 || !brolly_type_size((brolly_type_t)type)) {
    return BROLLY_DECLINE("a sequence of %s is not supported", brolly_type_name((int32_t)type));
  }
  void* nothing;
  BROLLY_TRY(
      brolly_constant_create(lowering->graph, (brolly_type_t)type, 0, lowering->outputs, &nothing));
  return brolly_constant_from_integers(lowering->graph, NULL, 0, &lowering->outputs[0]->shapes);
}

brolly_status_t brolly_lower_sequence_construct(brolly_lowering_t* lowering) {
  size_t count = lowering->node->input_count;
  brolly_value_t** tensors = lowering->inputs;
  brolly_value_t** parts = brolly_graph_allocate(lowering->graph, 2 * count, sizeof(*parts));
  if (!parts) return brolly_out_of_host_memory();
  BROLLY_TRY(brolly_require_alike(lowering, ~0u));
  for (size_t index = 0; index < count; ++index) {
    if (!tensors[index]) return BROLLY_MALFORMED("input %zu is missing", index);
    parts[index] = FLAT(tensors[index]);
    parts[count + index] = padded(lowering, SHAPE(tensors[index]));
  }
  brolly_value_t* elements = brolly_formula_concat(lowering, parts, count);
  return give_sequence(lowering, elements, brolly_formula_concat(lowering, parts + count, count));
}

brolly_status_t brolly_lower_sequence_length(brolly_lowering_t* lowering) {
  BROLLY_TRY(require_sequence(lowering));
  brolly_value_t* length = DIMS(shape_rows(lowering, lowering->inputs[0]), 0, 1);
  return brolly_result(lowering, RESHAPE(length, brolly_formula_integers(lowering, NULL, 0)));
}

brolly_status_t brolly_lower_sequence_insert(brolly_lowering_t* lowering) {
  brolly_value_t* sequence = lowering->inputs[0];
  BROLLY_TRY(require_sequence_and_position(lowering, 2));
  BROLLY_TRY(brolly_require_type(lowering, 1, BROLLY_TYPES(sequence->type)));
  brolly_value_t* elements = FLAT(lowering->inputs[1]);
  brolly_value_t* shape = padded(lowering, SHAPE(lowering->inputs[1]));
  if (!lowering->inputs[2]) {
    elements = CONCAT(sequence, elements);
    return give_sequence(lowering, elements, CONCAT(sequence->shapes, shape));
  }
  brolly_value_t* position = position_at(lowering, 2);
  // There is one more offset than tensors, so a position from the end lies one further back.
  brolly_node_t sums = {.op = BROLLY_OP_SCAN,
                        .inputs = {CONCAT(LIST(0), sizes_in(lowering, sequence)), INTEGER(0)}};
  brolly_value_t* offsets = brolly_formula_node(lowering, sums, BROLLY_TYPE_I64);
  brolly_value_t* is_negative = CAST(BINARY(GREATER, INTEGER(0), position), BROLLY_TYPE_I64);
  brolly_value_t* start = GATHER(offsets, BINARY(SUB, position, is_negative), 0);
  brolly_value_t* row = BINARY(MUL, position, INTEGER(BROLLY_MAX_RANK));
  elements = CONCAT(PART(sequence, NULL, start), elements, PART(sequence, start, NULL));
  return give_sequence(
      lowering, elements,
      CONCAT(PART(sequence->shapes, NULL, row), shape, PART(sequence->shapes, row, NULL)));
}

brolly_status_t brolly_lower_sequence_erase(brolly_lowering_t* lowering) {
  brolly_value_t* sequence = lowering->inputs[0];
  BROLLY_TRY(require_sequence_and_position(lowering, 1));
  brolly_value_t* position = lowering->inputs[1] ? position_at(lowering, 1) : LIST(-1);
  span_t span = find_span(lowering, sizes_in(lowering, sequence), position);
  brolly_value_t* row = BINARY(MUL, position, INTEGER(BROLLY_MAX_RANK));
  brolly_value_t* later_shapes =
      PART(PART(sequence->shapes, row, NULL), LIST(BROLLY_MAX_RANK), NULL);
  brolly_value_t* elements =
      CONCAT(PART(sequence, NULL, span.start), PART(sequence, span.end, NULL));
  return give_sequence(lowering, elements, CONCAT(PART(sequence->shapes, NULL, row), later_shapes));
}

// Exports spell unbind and split so. The piece is a view of the whole, and no sequence is made.
static brolly_value_t* take_piece(brolly_lowering_t* lowering, const brolly_node_t* cut,
                                  brolly_value_t* position) {
  brolly_pieces_params_t params = cut->params.pieces;
  if (params.axis_is_new) {
    position = RESHAPE(position, brolly_formula_integers(lowering, NULL, 0));
    return GATHER(cut->inputs[0], position, params.axis);
  }
  span_t span = find_span(lowering, cut->inputs[1], position);
  return OPERATOR_OF("Slice", cut->inputs[0], span.start, span.end, LIST(params.axis));
}

brolly_status_t brolly_lower_sequence_at(brolly_lowering_t* lowering) {
  brolly_value_t* sequence = lowering->inputs[0];
  BROLLY_TRY(require_sequence_and_position(lowering, 1));
  brolly_value_t* position = position_at(lowering, 1);
  const brolly_node_t* cut = brolly_producer(sequence, BROLLY_OP_CUT);
  if (cut) return brolly_result(lowering, take_piece(lowering, cut, position));
  span_t span = find_span(lowering, sizes_in(lowering, sequence), position);
  brolly_value_t* row = FLAT(GATHER(shape_rows(lowering, sequence), position, 0));
  brolly_value_t* rank = TOTAL(CAST(BINARY(GREATER_OR_EQUAL, row, INTEGER(0)), BROLLY_TYPE_I64));
  brolly_value_t* elements = PART(sequence, span.start, span.end);
  return brolly_result(lowering, RESHAPE(elements, PART(row, NULL, rank)));
}

// Pieces of one length, of which the last may be shorter.
static brolly_value_t* even_lengths(brolly_lowering_t* lowering, brolly_value_t* x, int64_t axis,
                                    brolly_value_t* length) {
  bool is_known = axis < x->shape.rank && x->shape.dims[axis] >= 0;
  brolly_value_t* whole = is_known ? LIST(x->shape.dims[axis]) : DIMS(x, axis, axis + 1);
  brolly_node_t left = {.op = BROLLY_OP_RANGE, .inputs = {whole, INTEGER(0), UNARY(NEG, length)}};
  return BINARY(MIN, brolly_formula_node(lowering, left, BROLLY_TYPE_I64), length);
}

brolly_status_t brolly_lower_split_to_sequence(brolly_lowering_t* lowering) {
  brolly_value_t* x = lowering->inputs[0];
  brolly_value_t* split = lowering->inputs[1];
  int64_t axis = brolly_int_attribute(lowering, "axis", 0);
  // ONNX says that keepdims has no effect beside split. ONNX Runtime honours it beside a scalar,
  // and PyTorch's exports of unbind rely on that.
  bool drops_axis =
      !brolly_int_attribute(lowering, "keepdims", 1) && (!split || split->shape.rank == 0);
  int64_t length = 1;
  if (drops_axis && split && (!brolly_constant_integers(split, 1, &length) || length != 1)) {
    return BROLLY_DECLINE("keepdims = 0 with a scalar split is supported only for a constant 1");
  }
  BROLLY_TRY(brolly_require_type(lowering, 1, BROLLY_INDICES));
  if ((axis < 0 && x->shape.rank < 0) || (split && split->shape.rank < 0)) {
    return BROLLY_DECLINE("split, or the input of a negative axis, has no known rank");
  }
  int along;
  BROLLY_TRY(
      brolly_resolve_axis(axis, x->shape.rank < 0 ? BROLLY_MAX_RANK : x->shape.rank, &along));
  brolly_value_t* lengths = split ? CAST(split, BROLLY_TYPE_I64) : INTEGER(1);
  if (!split || split->shape.rank == 0) lengths = even_lengths(lowering, x, along, lengths);

  // Each piece has the shape of the whole, but for its length.
  int64_t is_axis[BROLLY_MAX_RANK] = {0};
  is_axis[along] = !drops_axis;
  brolly_value_t* before = DIMS(x, 0, along);
  brolly_value_t* after = DIMS(x, along + 1, BROLLY_MAX_RANK);
  brolly_value_t* common =
      padded(lowering, drops_axis ? CONCAT(before, after) : CONCAT(before, LIST(0), after));
  brolly_value_t* own = BINARY(MUL, RESHAPE(lengths, LIST(-1, 1)),
                               brolly_formula_integers(lowering, is_axis, BROLLY_MAX_RANK));
  brolly_value_t* shapes = FLAT(BINARY(ADD, own, common));
  brolly_node_t cut = {
      .op = BROLLY_OP_CUT, .inputs = {x, lengths}, .params.pieces = {along, drops_axis}};
  return give_sequence(lowering, brolly_formula_node(lowering, cut, x->type), shapes);
}

brolly_status_t brolly_lower_concat_from_sequence(brolly_lowering_t* lowering) {
  BROLLY_TRY(require_sequence(lowering));
  brolly_node_t join = {.op = BROLLY_OP_JOIN,
                        .inputs[1] = lowering->inputs[0]->shapes,
                        .params.pieces = {brolly_int_attribute(lowering, "axis", 0),
                                          brolly_int_attribute(lowering, "new_axis", 0) != 0}};
  return brolly_lower_same_type(lowering, join);
}
