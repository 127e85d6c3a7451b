// Elementwise chains with broadcasting.
#include <stdlib.h>

#include "src/base/checked.h"
#include "src/prims/core/iterator.h"
#include "src/prims/core/layout.h"
#include "src/prims/core/selector.h"

// From so many elements on, it pays to transpose an input first rather than read it uncoalesced.
#define MANY_ELEMENTS (1 << 18)
// Of one launch, whose places have 32 bits.
#define MOST_ELEMENTS (1 << 30)
// A GPU fetches memory in sectors of so many bytes.
#define SECTOR_BYTES 32

typedef struct variant_t {
  brolly_kernel_id_t kernel;
  int bits;
  int lanes;
  int resident;
  brolly_map_kind_t kind;
} variant_t;

static const variant_t variants[] = {
#define ROW(name, chips, bits, lanes, resident, kind) \
  {BROLLY_KERNEL_##name, bits, lanes, resident, BROLLY_MAP_KIND_##kind},
#include "kernels/elementwise/map.inc"
#undef ROW
};

static brolly_role_t role(const brolly_node_t* node, int slot) {
  (void)node, (void)slot;
  return BROLLY_ROLE_STRIDED;
}

static brolly_status_t infer(const brolly_call_t* call) {
  brolly_shape_t* shape = &call->outputs[0]->shape;
  *shape = call->inputs[0]->shape;
  for (int slot = 1; slot < BROLLY_MAP_MAX_INPUTS && call->inputs[slot]; ++slot) {
    BROLLY_TRY(brolly_shape_broadcast(shape, &call->inputs[slot]->shape, shape));
  }
  return NULL;
}

static bool is_transposed(const brolly_tensor_t* x) {
  const brolly_layout_t* layout = &x->layout;
  if (llabs(layout->strides[0]) * brolly_type_size(x->type) < SECTOR_BYTES) return false;
  for (int axis = 1; axis < layout->extent.rank; ++axis) {
    if (layout->strides[axis] == 1) return true;
  }
  return false;
}

// The inputs, broadcast to the result, with axes merged as far as every one of them allows.
typedef struct operands_t {
  brolly_extent_t extent;
  int count;
  brolly_tensor_t tensors[BROLLY_MAP_MAX_INPUTS];
  int64_t strides[BROLLY_MAP_MAX_INPUTS][BROLLY_MAX_RANK];
  brolly_tensor_t y;
} operands_t;

// Whether a view reaches further than a launch can.
static bool is_far_flung(const brolly_layout_t* layout) {
  int64_t reach = 0;
  for (int axis = 0; axis < layout->extent.rank; ++axis) {
    reach += llabs(layout->strides[axis]) * layout->extent.dims[axis];
  }
  return reach > MOST_ELEMENTS;
}

static brolly_status_t lay_out(brolly_emitter_t* emitter, const brolly_tensor_t* const* inputs,
                               const brolly_tensor_t* y, operands_t* operands) {
  *operands = (operands_t){.y = *y};
  int64_t own[BROLLY_MAP_MAX_INPUTS][BROLLY_MAX_RANK] = {0};
  int64_t* merged[BROLLY_MAP_MAX_INPUTS];
  for (int slot = 0; slot < BROLLY_MAP_MAX_INPUTS && inputs[slot]; ++slot) {
    brolly_tensor_t* x = &operands->tensors[operands->count++];
    *x = *inputs[slot];
    if ((y->count >= MANY_ELEMENTS && is_transposed(x)) || is_far_flung(&x->layout)) {
      BROLLY_TRY(brolly_make_dense(emitter, x));
    }
    BROLLY_TRY(brolly_make_strided(emitter, x, own[slot] + y->shape.rank - x->shape.rank));
    merged[slot] = operands->strides[slot];
  }
  for (int axis = y->shape.rank - 1; axis >= 0; --axis) {
    int64_t strides[BROLLY_MAP_MAX_INPUTS];
    for (int slot = 0; slot < operands->count; ++slot) strides[slot] = own[slot][axis];
    brolly_extend(&operands->extent, y->shape.dims[axis], operands->count, merged, strides);
  }
  return NULL;
}

static bool holds_vector(const brolly_tensor_t* x) {
  return ((uintptr_t)x->data &
          (uintptr_t)(brolly_min(BROLLY_MAP_VECTOR * brolly_type_size(x->type), 16) - 1)) == 0;
}

// `lane_stride` is the distance between the iterator's lanes, and `stride` that between neighbours.
static brolly_map_access_t describe_access(const brolly_map_t* map, const brolly_tensor_t* x,
                                           int64_t lane_stride, int64_t stride) {
  brolly_type_t type = brolly_type_is_wide(x->type) ? BROLLY_TYPE_I64 : x->type;
  if (map->iterator.lanes == 1) lane_stride = 0;
  if (map->lane_elements == 1) {
    int64_t vector_step =
        map->iterator.lanes > BROLLY_MAP_VECTOR ? BROLLY_MAP_VECTOR * lane_stride : 0;
    return (brolly_map_access_t){x->data, (int32_t)vector_step, (int32_t)lane_stride, type};
  }
  return (brolly_map_access_t){x->data, (int32_t)lane_stride, (int32_t)stride, type,
                               stride == 1 && holds_vector(x)};
}

static void describe_input(brolly_map_t* map, const brolly_tensor_t* x, const int64_t* strides) {
  brolly_map_input_t* input = &map->inputs[map->input_count++];
  int64_t outer = 0;
  for (int axis = 0; axis < map->iterator.rank; ++axis) {
    input->strides[axis] = (int32_t)(strides[axis] * (axis ? 1 : map->lane_elements));
    outer |= input->strides[axis];
  }
  input->access = describe_access(
      map, x, map->iterator.lane_step * input->strides[map->iterator.lane_axis], strides[0]);
  input->access.is_aligned &= outer % BROLLY_MAP_VECTOR == 0;
}

// A bit for each type that the chain holds at some step.
static uint32_t held_types(const brolly_map_program_t* program, const operands_t* operands) {
  uint32_t types = 0;
  for (int slot = 0; slot < operands->count; ++slot) types |= 1u << operands->tensors[slot].type;
  for (int index = 0; index < program->step_count; ++index)
    types |= 1u << program->steps[index].type;
  return types;
}

// More lanes share the decoding of a step and keep more loads in flight, but make fewer threads.
static const variant_t* choose_variant(const brolly_target_t* target,
                                       const brolly_map_program_t* program,
                                       const operands_t* operands) {
  int64_t count = brolly_count_elements(&operands->extent);
  brolly_selector_t selector = {target};
  const variant_t* chosen = variants;
  uint32_t types = held_types(program, operands);
  bool is_wide = types & (1u << BROLLY_TYPE_F64 | 1u << BROLLY_TYPE_U64);
  int bits = is_wide || types & (1u << BROLLY_TYPE_I64 | 1u << BROLLY_TYPE_U32) ? 64 : 32;
  bool is_cast = program->step_count == 2 && program->steps[0].operand == 0 &&
                 program->steps[1].op == BROLLY_MAP_CAST;
  for (const variant_t* variant = variants; variant < variants + BROLLY_COUNT_OF(variants);
       ++variant) {
    bool only_casts = variant->kind == BROLLY_MAP_KIND_CAST;
    if (variant->bits != bits || (variant->kind == BROLLY_MAP_KIND_WIDE_CHAIN) != is_wide ||
        (only_casts && !is_cast)) {
      continue;
    }
    double decoding = only_casts ? 20 : 40;
    double instructions = 60 + (decoding + 4.0 * variant->lanes) * (double)program->step_count;
    brolly_cost_t cost = {
        .blocks = brolly_ceil_div(count, (int64_t)variant->lanes * BROLLY_SIMPLE_THREADS),
        .resident = variant->resident,
        .busy = 2 * instructions,
        .latency = 4 * instructions + 500.0 * operands->count};
    if (brolly_offer(&selector, variant->kernel, cost)) chosen = variant;
  }
  return chosen;
}

static brolly_status_t emit_launch(brolly_emitter_t* emitter, const brolly_map_program_t* program,
                                   const operands_t* operands) {
  brolly_map_t map = {.program = *program, .lane_elements = 1};
  // The store rounds, so a last cast to a narrow float need not.
  brolly_map_step_t* last = &map.program.steps[program->step_count - 1];
  if (last->op == BROLLY_MAP_CAST && brolly_type_is_float(operands->y.type))
    last->type = BROLLY_TYPE_F32;
  brolly_extent_t extent = operands->extent;
  brolly_lane_rule_t rule = {0};
  const variant_t* variant = variants;
  if (!brolly_emits_for_cpu(emitter)) {
    if (extent.rank && extent.dims[0] % BROLLY_MAP_VECTOR == 0) {
      map.lane_elements = BROLLY_MAP_VECTOR;
      extent.dims[0] /= BROLLY_MAP_VECTOR;
    }
    variant = choose_variant(emitter->target, program, operands);
    rule.most = rule.least = variant->lanes / map.lane_elements;
  }
  map.iterator = brolly_iterate(emitter, &extent, rule);
  map.y = describe_access(&map, &operands->y,
                          brolly_dense_lane_stride(&map.iterator) * map.lane_elements, 1);
  for (int slot = 0; slot < operands->count; ++slot) {
    describe_input(&map, &operands->tensors[slot], operands->strides[slot]);
  }
  return brolly_emit_iteration(emitter, &map.iterator, BROLLY_KERNEL_cpu_map, variant->kernel, 1,
                               &map, sizeof(map));
}

// Halves the outermost axis until each part has few enough elements for one launch.
static brolly_status_t emit_parts(brolly_emitter_t* emitter, const brolly_map_program_t* program,
                                  operands_t operands) {
  brolly_extent_t* extent = &operands.extent;
  if (brolly_count_elements(extent) <= MOST_ELEMENTS)
    return emit_launch(emitter, program, &operands);
  while (extent->dims[extent->rank - 1] == 1) --extent->rank;
  int64_t axis = extent->rank - 1;
  int64_t length = extent->dims[axis];
  int64_t half = extent->dims[axis] = length < 64 ? length / 2 : length / 32 * 16;
  BROLLY_TRY(emit_parts(emitter, program, operands));
  operands.y.data = brolly_offset(
      operands.y.data, brolly_count_elements(extent) * brolly_type_size(operands.y.type));
  for (int slot = 0; slot < operands.count; ++slot) {
    brolly_tensor_t* x = &operands.tensors[slot];
    x->data =
        brolly_offset(x->data, half * operands.strides[slot][axis] * brolly_type_size(x->type));
  }
  extent->dims[axis] = length - half;
  return emit_parts(emitter, program, operands);
}

static brolly_status_t emit_program(brolly_emitter_t* emitter, const brolly_map_program_t* program,
                                    const brolly_tensor_t* const* inputs,
                                    const brolly_tensor_t* y) {
  if (y->count == 0) return NULL;
  operands_t operands;
  BROLLY_TRY(lay_out(emitter, inputs, y, &operands));
  return emit_parts(emitter, program, operands);
}

brolly_status_t brolly_emit_add(brolly_emitter_t* emitter, const brolly_tensor_t* a,
                                const brolly_tensor_t* b, const brolly_tensor_t* y) {
  brolly_map_program_t program = brolly_map_program(BROLLY_MAP_ADD, a->type, y->type);
  const brolly_tensor_t* inputs[BROLLY_MAP_MAX_INPUTS] = {a, b};
  return emit_program(emitter, &program, inputs, y);
}

brolly_status_t brolly_emit_saturating_cast(brolly_emitter_t* emitter, const brolly_tensor_t* x,
                                            const brolly_tensor_t* y) {
  brolly_map_program_t program = brolly_saturating_program(y->type);
  const brolly_tensor_t* inputs[BROLLY_MAP_MAX_INPUTS] = {x};
  return emit_program(emitter, &program, inputs, y);
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  return emit_program(emitter, &call->node->params.map, call->inputs, call->outputs[0]);
}

const brolly_primitive_t brolly_primitive_map = {
    .role = role, .infer = infer, .emit = emit, .runs_on_host = true};
