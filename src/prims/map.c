// Elementwise chains with broadcasting.
#include "src/base/checked.h"
#include "src/prims/simple.h"

static brolly_status_t infer(const brolly_call_t* call) {
  brolly_shape_t* shape = &call->outputs[0]->shape;
  *shape = call->inputs[0]->shape;
  for (int slot = 1; slot < BROLLY_MAP_MAX_INPUTS && call->inputs[slot]; ++slot) {
    BROLLY_TRY(brolly_shape_broadcast(shape, &call->inputs[slot]->shape, shape));
  }
  return NULL;
}

// Merges dimensions as far as every input allows. The innermost one left is the row.
static void lay_out(brolly_map_t* map, const brolly_tensor_t* const* inputs, int input_count,
                    const brolly_shape_t* shape) {
  int64_t dense[BROLLY_MAP_MAX_INPUTS][BROLLY_MAX_RANK];
  int64_t* merged[BROLLY_MAP_MAX_INPUTS];
  for (int slot = 0; slot < input_count; ++slot) {
    brolly_dense_strides(&inputs[slot]->shape, dense[slot]);
    map->inputs[slot].data = inputs[slot]->data;
    map->inputs[slot].type = inputs[slot]->type;
    merged[slot] = map->inputs[slot].strides;
  }
  for (int back = 1; back <= shape->rank; ++back) {
    int64_t strides[BROLLY_MAP_MAX_INPUTS];
    for (int slot = 0; slot < input_count; ++slot) {
      int rank = inputs[slot]->shape.rank;
      strides[slot] = back <= rank ? dense[slot][rank - back] : 0;
    }
    brolly_extend(&map->rows, shape->dims[shape->rank - back], input_count, merged, strides);
  }

  map->width = map->rows.rank ? map->rows.dims[0] : 1;
  for (int slot = 0; slot < input_count; ++slot) {
    map->inputs[slot].constant_in_row = merged[slot][0] == 0;
  }
  if (map->rows.rank) --map->rows.rank;
  for (int axis = 0; axis < map->rows.rank; ++axis) {
    map->rows.dims[axis] = map->rows.dims[axis + 1];
    for (int slot = 0; slot < input_count; ++slot) merged[slot][axis] = merged[slot][axis + 1];
  }
}

static brolly_status_t emit_program(brolly_emitter_t* emitter, const brolly_map_program_t* program,
                                    const brolly_tensor_t* const* inputs,
                                    const brolly_tensor_t* y) {
  brolly_map_t map = {.program = *program, .y = y->data};
  bool floats_only = true;
  int input_count = 0;
  for (; input_count < BROLLY_MAP_MAX_INPUTS && inputs[input_count]; ++input_count) {
    floats_only &= brolly_type_is_float(inputs[input_count]->type);
  }
  for (int index = 0; index < program->step_count; ++index) {
    floats_only &= brolly_type_is_float((brolly_type_t)program->steps[index].type);
  }
  lay_out(&map, inputs, input_count, &y->shape);

  int64_t lanes = brolly_lanes(emitter);
  brolly_item_kernel_t kernel = {
      BROLLY_KERNEL_cpu_map, floats_only ? BROLLY_KERNEL_map_floats_only : BROLLY_KERNEL_map_any,
      .items = y->count / map.width * brolly_ceil_div(map.width, lanes),
      .elements = brolly_min(map.width, lanes)};
  return brolly_emit_items(emitter, kernel, &map, sizeof(map));
}

brolly_status_t brolly_emit_add(brolly_emitter_t* emitter, const brolly_tensor_t* a,
                                const brolly_tensor_t* b, const brolly_tensor_t* y) {
  brolly_map_program_t program = brolly_map_program(BROLLY_MAP_ADD, a->type, y->type);
  const brolly_tensor_t* inputs[BROLLY_MAP_MAX_INPUTS] = {a, b};
  return emit_program(emitter, &program, inputs, y);
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  return emit_program(emitter, &call->node->params.map, call->inputs, call->outputs[0]);
}

const brolly_primitive_t brolly_primitive_map = {
    .infer = infer, .emit = emit, .runs_on_host = true};
