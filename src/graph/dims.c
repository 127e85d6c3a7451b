#include "src/graph/dims.h"

#include "src/graph/constant.h"
#include "src/graph/passes.h"

// Keeps each search short, however long a chain the graph has.
enum { MAX_STEPS = 16 };

// A dimension: a number, or else an axis of a value. `axis` is negative if it counts from the back.
typedef struct dim_t {
  const brolly_value_t* value;
  int64_t axis;
  int64_t number;
} dim_t;

static const brolly_value_t* before_reshapes(const brolly_value_t* value) {
  for (int step = 0; step < MAX_STEPS && brolly_producer(value, BROLLY_OP_RESHAPE); ++step) {
    value = value->producer->inputs[0];
  }
  return value;
}

// The list of dimensions that `value` is reshaped to, or NULL.
static const brolly_value_t* shape_list(const brolly_value_t* value) {
  const brolly_node_t* reshape = brolly_producer(value, BROLLY_OP_RESHAPE);
  bool has_list = reshape && (reshape->params.reshape == BROLLY_RESHAPE_ZERO_COPIES ||
                              reshape->params.reshape == BROLLY_RESHAPE_ZERO_IS_ZERO);
  return has_list ? reshape->inputs[1] : NULL;
}

// Whether `entry` is one element of some value's shape.
static bool find_shape_entry(const brolly_value_t* entry, dim_t* out_dim) {
  const brolly_node_t* node = before_reshapes(entry)->producer;
  if (!node) return false;
  if (node->op == BROLLY_OP_SHAPE) {
    brolly_shape_params_t range = node->params.shape;
    *out_dim = (dim_t){node->inputs[0], range.start};
    return range.start == -1 ? range.end >= BROLLY_MAX_RANK : range.end - 1 == range.start;
  }
  const brolly_node_t* shape = brolly_producer(node->inputs[0], BROLLY_OP_SHAPE);
  if (!shape || shape->params.shape.start != 0 || shape->params.shape.end < BROLLY_MAX_RANK)
    return false;
  *out_dim = (dim_t){shape->inputs[0]};
  if (!brolly_constant_integers(node->inputs[1], 1, &out_dim->axis)) return false;
  int64_t end;
  return node->op == BROLLY_OP_GATHER ||
         (node->op == BROLLY_OP_SLICE && !node->inputs[4] &&
          brolly_constant_integers(node->inputs[2], 1, &end) &&
          (out_dim->axis == -1 ? end >= BROLLY_MAX_RANK
                               : end > INT64_MIN && end - 1 == out_dim->axis));
}

// Reads a list of dimensions, which is a constant or joins constants and single entries. Those that
// it cannot follow, and the reshape's 0 and -1, are all zero. Returns their count, or
// BROLLY_UNKNOWN.
static int32_t read_list(const brolly_value_t* list, dim_t* out_dims) {
  const brolly_node_t* concat = brolly_producer(list, BROLLY_OP_CONCAT);
  int32_t count = 0;
  for (int slot = 0; concat ? slot < BROLLY_MAX_NODE_INPUTS && concat->inputs[slot] : slot < 1;
       ++slot) {
    const brolly_value_t* part = concat ? concat->inputs[slot] : list;
    dim_t entry;
    bool is_entry = find_shape_entry(part, &entry);
    int64_t size = is_entry ? 1 : brolly_shape_count(&part->shape);
    if (size < 0 || size > BROLLY_MAX_RANK - count) return BROLLY_UNKNOWN;
    int64_t numbers[BROLLY_MAX_RANK];
    bool is_constant = brolly_constant_integers(before_reshapes(part), size, numbers);
    for (int64_t i = 0; i < size; ++i) {
      out_dims[count++] =
          is_entry ? entry : (dim_t){.number = is_constant && numbers[i] > 0 ? numbers[i] : 0};
    }
  }
  return count;
}

int32_t brolly_known_rank(const brolly_value_t* value) {
  if (value->shape.rank >= 0) return value->shape.rank;
  const brolly_node_t* transpose = brolly_producer(value, BROLLY_OP_TRANSPOSE);
  if (transpose && transpose->params.transpose.rank) return transpose->params.transpose.rank;
  const brolly_value_t* list = shape_list(value);
  dim_t dims[BROLLY_MAX_RANK];
  return list ? read_list(list, dims) : BROLLY_UNKNOWN;
}

static bool keeps_shape(const brolly_node_t* node) {
  if (node->op == BROLLY_OP_MAP)
    return !node->inputs[2] && (!node->inputs[1] || node->inputs[1]->shape.rank == 0);
  return node->op == BROLLY_OP_SOFTMAX ||
         (node->op == BROLLY_OP_RESHAPE && node->params.reshape == BROLLY_RESHAPE_IDENTITY);
}

// Takes one step towards where the dimension comes from. Fails if there is none.
static bool step_back(dim_t* dim) {
  const brolly_value_t* value = dim->value;
  int32_t rank = brolly_known_rank(value);
  if (rank >= 0 && (dim->axis >= rank || dim->axis < -rank)) return false;
  if (rank >= 0 && dim->axis >= 0) dim->axis -= rank;
  const brolly_node_t* node = value->producer;
  dim_t entries[BROLLY_MAX_RANK];
  if (value->shape.rank >= 0 && value->shape.dims[rank + dim->axis] > 0) {
    *dim = (dim_t){.number = value->shape.dims[rank + dim->axis]};
  } else if (node && node->outputs[0] == value && keeps_shape(node)) {
    dim->value = node->inputs[0];
  } else if (node && node->op == BROLLY_OP_TRANSPOSE && rank > 0 &&
             node->params.transpose.rank == rank) {
    *dim = (dim_t){node->inputs[0], node->params.transpose.permutation[rank + dim->axis] - rank};
  } else if (rank > 0 && shape_list(value) && read_list(shape_list(value), entries) == rank) {
    dim_t entry = entries[rank + dim->axis];
    if (!entry.value && !entry.number) return false;
    *dim = entry;
  } else {
    return false;
  }
  return true;
}

static dim_t find_origin(const brolly_value_t* value, int back) {
  dim_t dim = {value, -back};
  for (int step = 0; step < MAX_STEPS && dim.value && step_back(&dim); ++step) {
  }
  return dim;
}

bool brolly_are_dims_equal(const brolly_value_t* a, int a_back, const brolly_value_t* b,
                           int b_back) {
  dim_t first = find_origin(a, a_back);
  dim_t second = find_origin(b, b_back);
  return first.value == second.value && first.axis == second.axis && first.number == second.number;
}
