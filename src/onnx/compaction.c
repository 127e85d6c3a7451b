// Operators whose results have a length that depends on their data. Each comes down to NonZero,
// whose count the host fetches.
#include "src/onnx/vectors.h"

#define BOOLS BROLLY_TYPES(BROLLY_TYPE_BOOL)

// Gives the node a second output, and returns the first.
static brolly_value_t* compute_pair(brolly_lowering_t* lowering, brolly_node_t node,
                                    brolly_type_t type, brolly_type_t second_type,
                                    brolly_value_t** out_second) {
  lowering->failure = brolly_status_join(
      lowering->failure, brolly_graph_add_value(lowering->graph, second_type, &node.outputs[1]));
  brolly_value_t* first = brolly_formula_node(lowering, node, type);
  *out_second = lowering->failure ? first : node.outputs[1];
  return first;
}

// The coordinates of the true elements, as [rank, count].
static brolly_value_t* find_true(brolly_lowering_t* lowering, brolly_value_t* mask) {
  brolly_value_t* words;
  brolly_node_t tally = {.op = BROLLY_OP_TALLY, .inputs = {mask}};
  brolly_value_t* counts = compute_pair(lowering, tally, BROLLY_TYPE_I64, BROLLY_TYPE_U32, &words);
  brolly_value_t* ends = OPERATOR_OF("CumSum", counts, INTEGER(0));
  brolly_node_t list = {.op = BROLLY_OP_POSITIONS,
                        .inputs = {words, ends, GATHER(ends, LIST(-1), 0), mask}};
  return brolly_formula_node(lowering, list, BROLLY_TYPE_I64);
}

// The indices of the first k elements along the last axis. Equal elements keep their order.
static brolly_value_t* sort_order(brolly_lowering_t* lowering, brolly_value_t* x, brolly_value_t* k,
                                  bool largest_first) {
  brolly_value_t* order;
  brolly_node_t top = {
      .op = BROLLY_OP_TOP_K, .inputs = {x, k}, .params.top_k = {-1, largest_first}};
  compute_pair(lowering, top, x->type, BROLLY_TYPE_I64, &order);
  return order;
}

brolly_status_t brolly_lower_non_zero(brolly_lowering_t* lowering) {
  return brolly_result(lowering, find_true(lowering, CAST(lowering->inputs[0], BROLLY_TYPE_BOOL)));
}

// Without the attribute `axis`, flattens the first input.
static int64_t read_optional_axis(brolly_lowering_t* lowering, brolly_value_t** out_x) {
  const brolly_onnx_attribute_t* axis =
      brolly_attribute(lowering, "axis", BROLLY_ONNX_ATTRIBUTE_INT);
  *out_x = axis ? lowering->inputs[0] : FLAT(lowering->inputs[0]);
  return axis ? axis->ints[0] : 0;
}

brolly_status_t brolly_lower_compress(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_type(lowering, 1, BOOLS));
  brolly_value_t* x;
  int64_t axis = read_optional_axis(lowering, &x);
  brolly_value_t* condition =
      PART(FLAT(lowering->inputs[1]), NULL, GATHER(SHAPE(x), LIST(axis), 0));
  return brolly_result(lowering, GATHER(x, FLAT(find_true(lowering, condition)), axis));
}

// The vector whose element `places[i]` is `values[i]`, where `places` is a permutation.
static brolly_value_t* unpermute(brolly_lowering_t* lowering, brolly_value_t* values,
                                 brolly_value_t* places) {
  return brolly_formula_along(lowering, "ScatterElements", 0,
                              (brolly_value_t*[]){values, places, values}, 3);
}

// A stable sort puts equal slices in runs, each led by the one that came first.
brolly_status_t brolly_lower_unique(brolly_lowering_t* lowering) {
  enum { VALUES, FIRSTS, INVERSE, COUNTS };
  brolly_value_t* x;
  int64_t axis = read_optional_axis(lowering, &x);
  brolly_value_t* length = GATHER(SHAPE(x), LIST(axis), 0);
  brolly_node_t node = {.op = BROLLY_OP_SORT_SLICES, .inputs = {x}, .params.axis = axis};
  bool has_keys = x != lowering->inputs[0] && BROLLY_NUMBERS & BROLLY_TYPES(x->type);
  brolly_value_t* order = has_keys ? sort_order(lowering, x, length, false)
                                   : brolly_formula_node(lowering, node, BROLLY_TYPE_I64);
  node.op = BROLLY_OP_MARK_CHANGES;
  node.inputs[1] = order;
  brolly_value_t* leads = brolly_formula_node(lowering, node, BROLLY_TYPE_BOOL);
  brolly_value_t* starts = FLAT(find_true(lowering, leads));
  brolly_value_t* ends = PART(CONCAT(starts, length), LIST(1), NULL);
  brolly_value_t* runs =
      BINARY(SUB, OPERATOR_OF("CumSum", CAST(leads, BROLLY_TYPE_I64), INTEGER(0)), INTEGER(1));
  brolly_value_t* firsts = GATHER(order, starts, 0);
  brolly_value_t* counts = BINARY(SUB, ends, starts);
  if (!brolly_int_attribute(lowering, "sorted", 1)) {
    brolly_value_t* distinct = SHAPE(starts);
    brolly_value_t* by_arrival = sort_order(lowering, firsts, distinct, false);
    firsts = GATHER(firsts, by_arrival, 0);
    counts = GATHER(counts, by_arrival, 0);
    runs = GATHER(unpermute(lowering, COUNT_ALONG(distinct, -1), by_arrival), runs, 0);
  }
  lowering->outputs[VALUES] = GATHER(x, firsts, axis);
  lowering->outputs[FIRSTS] = firsts;
  lowering->outputs[INVERSE] = unpermute(lowering, runs, order);
  lowering->outputs[COUNTS] = counts;
  return NULL;
}

// How many boxes of a class need sorting. A threshold leaves so few of a detector's boxes that it
// pays for the host to wait for their number.
static brolly_value_t* count_candidates(brolly_lowering_t* lowering, brolly_value_t* scores,
                                        brolly_value_t* threshold) {
  if (!threshold) return DIMS(scores, -1, BROLLY_MAX_RANK);
  // The sort puts NaN first, so this counts whatever is not at or below the threshold.
  brolly_value_t* fails = BINARY(GREATER_OR_EQUAL, RESHAPE(threshold, LIST(1)), scores);
  brolly_value_t* passes = BINARY(EQUAL, fails, brolly_formula_zero(lowering, BROLLY_TYPE_BOOL));
  brolly_value_t* counts = OPERATOR_OF("ReduceSum", CAST(passes, BROLLY_TYPE_I32), LIST(-1));
  return BINARY(MAX, OPERATOR_OF("ReduceMax", counts),
                brolly_formula_zero(lowering, BROLLY_TYPE_I32));
}

brolly_status_t brolly_lower_non_max_suppression(brolly_lowering_t* lowering) {
  brolly_value_t** inputs = lowering->inputs;
  int64_t format = brolly_int_attribute(lowering, "center_point_box", 0);
  if (format != 0 && format != 1) return BROLLY_MALFORMED("center_point_box must be 0 or 1");
  brolly_node_t nms = {.op = BROLLY_OP_NMS, .params.boxes_have_centres = format};
  for (int slot = 0; slot < BROLLY_NMS_ORDER; ++slot) {
    uint32_t types = slot == BROLLY_NMS_MOST ? BROLLY_INDICES : BROLLY_TYPES(BROLLY_TYPE_F32);
    BROLLY_TRY(brolly_require_type(lowering, slot, types));
    nms.inputs[slot] = inputs[slot];
  }
  brolly_value_t* scores = inputs[BROLLY_NMS_SCORES];
  brolly_value_t* k = count_candidates(lowering, scores, inputs[BROLLY_NMS_SCORE_THRESHOLD]);
  brolly_value_t* order = nms.inputs[BROLLY_NMS_ORDER] = sort_order(lowering, scores, k, true);
  // Each row has an image, a class and a place in the order, which then gives way to its box.
  brolly_value_t* rows = OPERATOR_OF(
      "Transpose", find_true(lowering, brolly_formula_node(lowering, nms, BROLLY_TYPE_BOOL)));
  brolly_value_t* boxes = OPERATOR_OF("Unsqueeze", OPERATOR_OF("GatherND", order, rows), LIST(1));
  return brolly_result(lowering, SELECT(CAST(LIST(0, 0, 1), BROLLY_TYPE_BOOL), boxes, rows));
}
