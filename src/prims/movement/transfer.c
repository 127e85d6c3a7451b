// Small values on their way between the host and the device, and shapes, which start on the host.
#include <string.h>

#include "kernels/movement/args.h"
#include "src/base/checked.h"
#include "src/prims/core/simple.h"

// The bytes travel in the launches, so the host's copy may change as soon as they are made.
static brolly_status_t emit_bytes(brolly_emitter_t* emitter, const void* bytes,
                                  const brolly_tensor_t* y) {
  int64_t total = brolly_tensor_bytes(y);
  for (int64_t done = 0; done < total; done += BROLLY_MAX_STORE_BYTES) {
    brolly_store_t store = {.y = brolly_offset(y->data, done)};
    brolly_item_kernel_t kernel = {BROLLY_KERNEL_cpu_store, BROLLY_KERNEL_store_bytes,
                                   .items = brolly_min(total - done, BROLLY_MAX_STORE_BYTES)};
    memcpy(store.bytes, (const char*)bytes + done, (size_t)kernel.items);
    BROLLY_TRY(brolly_emit_items(emitter, kernel, &store, sizeof(store)));
  }
  return NULL;
}

static brolly_status_t emit_upload(brolly_emitter_t* emitter, const brolly_call_t* call) {
  return emit_bytes(emitter, call->inputs[0]->data, call->outputs[0]);
}

const brolly_primitive_t brolly_primitive_upload = {
    .role = brolly_role_all_on_host, .infer = brolly_infer_same_shape, .emit = emit_upload};

// The plan does the fetching, since that waits for the queue.
const brolly_primitive_t brolly_primitive_fetch = {.infer = brolly_infer_same_shape};

static brolly_role_t shape_role(const brolly_node_t* node, int slot) {
  (void)node, (void)slot;
  return BROLLY_ROLE_SHAPE;
}

static int64_t clamped_axis(int64_t axis, int rank) {
  return brolly_min(brolly_max(axis < 0 ? axis + rank : axis, 0), rank);
}

static brolly_status_t infer_shape(const brolly_call_t* call) {
  const brolly_shape_params_t* params = &call->node->params.shape;
  int rank = call->inputs[0]->shape.rank;
  int64_t count = clamped_axis(params->end, rank) - clamped_axis(params->start, rank);
  call->outputs[0]->shape = (brolly_shape_t){1, {brolly_max(count, 0)}};
  return NULL;
}

static brolly_status_t emit_shape(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_shape_t* shape = &call->inputs[0]->shape;
  const int64_t* first = shape->dims + clamped_axis(call->node->params.shape.start, shape->rank);
  return emit_bytes(emitter, first, call->outputs[0]);
}

const brolly_primitive_t brolly_primitive_shape = {
    .role = shape_role, .infer = infer_shape, .emit = emit_shape, .runs_on_host = true};
