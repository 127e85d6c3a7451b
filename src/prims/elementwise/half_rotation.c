// Rotary embedding as PyTorch models spell it out, with operands of any layout and float type.
#include "kernels/elementwise/half_rotation_args.h"
#include "kernels/extent.h"
#include "src/prims/core/iterator.h"
#include "src/prims/core/layout.h"

enum { X, COS, SIN, CUT };

static brolly_role_t role(const brolly_node_t* node, int slot) {
  (void)node;
  return slot == CUT ? BROLLY_ROLE_HOST : BROLLY_ROLE_STRIDED;
}

static brolly_status_t infer(const brolly_call_t* call) {
  brolly_shape_t* shape = &call->outputs[0]->shape;
  *shape = call->inputs[X]->shape;
  int axis;
  BROLLY_TRY(brolly_resolve_axis(-1, shape->rank, &axis));
  BROLLY_TRY(brolly_expect_one(call->inputs[CUT], "each of starts and ends"));
  BROLLY_TRY(brolly_shape_broadcast(shape, &call->inputs[COS]->shape, shape));
  return brolly_shape_broadcast(shape, &call->inputs[SIN]->shape, shape);
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_tensor_t* y = call->outputs[0];
  int last = y->shape.rank - 1;
  int64_t length = brolly_shape_last(&call->inputs[X]->shape);
  int64_t cut = brolly_host_integer(call->inputs[CUT], 0);
  cut = brolly_min(brolly_max(cut < 0 ? cut + length : cut, 0), length);
  int64_t channels = y->shape.dims[last];
  // One channel of x may be broadcast.
  brolly_half_rotation_t rotation = {
      .y = y->data, .type = y->type, .cut = cut, .negated = cut ? length - cut : channels};

  brolly_strided_floats_t* operands[CUT] = {&rotation.x, &rotation.cos, &rotation.sin};
  int64_t own[CUT][BROLLY_MAX_RANK] = {0};
  int64_t* outer_strides[CUT];
  for (int slot = X; slot < CUT; ++slot) {
    brolly_tensor_t x = *call->inputs[slot];
    BROLLY_TRY(brolly_make_strided(emitter, &x, own[slot] + y->shape.rank - x.shape.rank));
    *operands[slot] = (brolly_strided_floats_t){x.data, {own[slot][last]}, x.type};
    outer_strides[slot] = operands[slot]->strides + 1;
  }
  brolly_extent_t outer = {0};
  for (int axis = last - 1; axis >= 0; --axis) {
    brolly_extend(&outer, y->shape.dims[axis], CUT, outer_strides,
                  (int64_t[]){own[X][axis], own[COS][axis], own[SIN][axis]});
  }
  brolly_extent_t extent = {{channels}, outer.rank + 1};
  for (int axis = 0; axis < outer.rank; ++axis) extent.dims[axis + 1] = outer.dims[axis];

  int64_t lanes = brolly_lanes(emitter) | rotation.negated;
  brolly_lane_rule_t rule = {.most = lanes & -lanes, .axes = 1, .are_adjacent = true};
  rotation.iterator = brolly_iterate(emitter, &extent, rule);
  return brolly_emit_iteration(emitter, &rotation.iterator, BROLLY_KERNEL_cpu_half_rotation,
                               BROLLY_KERNEL_half_rotation, 1, &rotation, sizeof(rotation));
}

const brolly_primitive_t brolly_primitive_half_rotation = {
    .role = role, .infer = infer, .emit = emit};
