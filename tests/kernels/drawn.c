#include "tests/kernels/drawn.h"

#define MOST_ELEMENTS 12000

brolly_shape_t draw_shape(trial_t* trial, int rank) {
  static const int64_t lengths[] = {1, 2, 3, 4, 5, 8, 12, 17, 32, 49, 64, 100};
  brolly_shape_t shape = {.rank = rank};
  for (int axis = 0; axis < rank; ++axis) shape.dims[axis] = 1;
  for (int turn = 0; turn < 2 * rank; ++turn) {
    int64_t length = lengths[trial_random_below(trial, BROLLY_COUNT_OF(lengths))];
    if (brolly_shape_count(&shape) * length > MOST_ELEMENTS) continue;
    shape.dims[trial_random_below(trial, rank)] *= length;
  }
  return shape;
}

brolly_type_t draw_float_type(trial_t* trial) {
  static const brolly_type_t types[] = {BROLLY_TYPE_F32, BROLLY_TYPE_F16, BROLLY_TYPE_BF16};
  return types[trial_random_below(trial, BROLLY_COUNT_OF(types))];
}

static operand_t describe(tensor_t* memory, brolly_shape_t shape) {
  return (operand_t){memory, {memory->device, memory->count, memory->type, shape}};
}

operand_t draw_operand(trial_t* trial, brolly_type_t type, brolly_shape_t shape, double low,
                       double high) {
  bool misaligned = trial_random_below(trial, 5) == 0;
  return describe(
      tensor_make_uniform(trial, "x", type, brolly_shape_count(&shape), misaligned, low, high),
      shape);
}

brolly_tensor_t host_list(brolly_type_t type, const void* values, int64_t count) {
  return (brolly_tensor_t){(void*)values, count, type, {1, {count}}};
}

operand_t run_node(trial_t* trial, brolly_node_t node, const brolly_tensor_t* const* inputs,
                   int count, brolly_type_t type) {
  const brolly_primitive_t* primitive = brolly_primitive(node.op);
  brolly_tensor_t result = {.type = type};
  brolly_call_t call = {.node = &node, .outputs = {&result}, .fault = trial_fault_sink(trial)};
  for (int slot = 0; slot < count; ++slot) call.inputs[slot] = inputs[slot];
  if (!trial_run(trial, primitive->infer(&call))) return (operand_t){0};
  bool misaligned = trial_random_below(trial, 5) == 0;
  operand_t y = describe(
      tensor_make(trial, "y", type, brolly_shape_count(&result.shape), misaligned), result.shape);
  result = y.tensor;
  trial->target.processors = 1;
  if (!trial_run(trial, result.count ? primitive->emit(trial->emitter, &call) : NULL)) {
    return (operand_t){0};
  }
  tensor_download(trial, y.memory);
  trial_expect_fault(trial, BROLLY_FAULT_NONE, 0, 0);
  return y;
}

void find_coordinates(const brolly_shape_t* shape, int64_t index, int64_t* out_coordinates) {
  for (int axis = shape->rank - 1; axis >= 0; --axis) {
    out_coordinates[axis] = index % shape->dims[axis];
    index /= shape->dims[axis];
  }
}

double element_at(const operand_t* x, const int64_t* coordinates) {
  const brolly_shape_t* shape = &x->tensor.shape;
  int64_t index = 0;
  for (int axis = 0; axis < shape->rank; ++axis) {
    index = index * shape->dims[axis] + (shape->dims[axis] > 1 ? coordinates[axis] : 0);
  }
  return tensor_get(x->memory, index);
}
