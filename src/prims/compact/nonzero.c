// The two steps of NonZero. The host learns the length of the result in between.
#include "kernels/compact/args.h"
#include "kernels/extent.h"
#include "src/prims/core/simple.h"

// An empty mask has a word too, so that there always is a last running sum.
static brolly_status_t infer_tally(const brolly_call_t* call) {
  int64_t words = brolly_max(brolly_ceil_div(call->inputs[0]->count, BROLLY_WORD_BITS), 1);
  call->outputs[0]->shape = call->outputs[1]->shape = (brolly_shape_t){1, {words}};
  return NULL;
}

static brolly_status_t emit_tally(brolly_emitter_t* emitter, const brolly_call_t* call) {
  brolly_tally_t tally = {.mask = call->inputs[0]->data,
                          .words = call->outputs[1]->data,
                          .counts = call->outputs[0]->data,
                          .length = call->inputs[0]->count};
  brolly_item_kernel_t kernel = {BROLLY_KERNEL_cpu_tally, BROLLY_KERNEL_tally,
                                 .items = call->outputs[0]->count, .elements = 4};
  return brolly_emit_items(emitter, kernel, &tally, sizeof(tally));
}

const brolly_primitive_t brolly_primitive_tally = {.infer = infer_tally, .emit = emit_tally};

enum { WORDS, ENDS, TOTAL, MASK };

static brolly_role_t role(const brolly_node_t* node, int slot) {
  (void)node;
  return slot == MASK    ? BROLLY_ROLE_SHAPE
         : slot == TOTAL ? BROLLY_ROLE_HOST_SIZE
                         : BROLLY_ROLE_DATA;
}

static brolly_status_t infer_positions(const brolly_call_t* call) {
  int64_t total = brolly_host_integer(call->inputs[TOTAL], 0);
  // ONNX Runtime takes a scalar for a vector of one element.
  int64_t rank = brolly_max(call->inputs[MASK]->shape.rank, 1);
  call->outputs[0]->shape = (brolly_shape_t){2, {rank, total}};
  return NULL;
}

static brolly_status_t emit_positions(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_tensor_t* mask = call->inputs[MASK];
  brolly_positions_t positions = {.words = call->inputs[WORDS]->data,
                                  .ends = call->inputs[ENDS]->data,
                                  .y = call->outputs[0]->data,
                                  .total = call->outputs[0]->shape.dims[1],
                                  .rank = mask->shape.rank};
  for (int axis = 0; axis < mask->shape.rank; ++axis) {
    positions.dims[axis] = brolly_long_divisor(mask->shape.dims[axis]);
  }
  brolly_item_kernel_t kernel = {
      BROLLY_KERNEL_cpu_list_positions, BROLLY_KERNEL_list_positions,
      .items = (brolly_emits_for_cpu(emitter) ? call->inputs[WORDS] : mask)->count,
      .elements = BROLLY_WORD_BITS};
  return brolly_emit_items(emitter, kernel, &positions, sizeof(positions));
}

const brolly_primitive_t brolly_primitive_positions = {
    .role = role, .infer = infer_positions, .emit = emit_positions};
