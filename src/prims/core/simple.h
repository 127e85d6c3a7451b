// What the simple primitives share, and what they offer to the others.
#ifndef BROLLY_PRIMS_CORE_SIMPLE_H_
#define BROLLY_PRIMS_CORE_SIMPLE_H_

#include "kernels/movement/args.h"
#include "src/prims/core/primitive.h"

// A kernel with one source for CPU and GPU, and how its items are shared out.
typedef struct brolly_item_kernel_t {
  brolly_kernel_id_t cpu;
  brolly_kernel_id_t gpu;
  int64_t items;
  int64_t elements;  // that an item touches, roughly; 0 means one
} brolly_item_kernel_t;

// `arguments` starts with a brolly_work_t, which this fills in.
brolly_status_t brolly_emit_items(brolly_emitter_t* emitter, brolly_item_kernel_t kernel,
                                  void* arguments, size_t argument_bytes);

static inline bool brolly_emits_for_cpu(const brolly_emitter_t* emitter) {
  return emitter->target->kind == BROLLY_TARGET_CPU;
}

static inline int64_t brolly_lanes(const brolly_emitter_t* emitter) {
  return brolly_emits_for_cpu(emitter) ? BROLLY_CPU_LANES : BROLLY_GPU_LANES;
}

// NULL if the input is absent.
static inline const void* brolly_input_data(const brolly_call_t* call, int slot) {
  return call->inputs[slot] ? call->inputs[slot]->data : NULL;
}

// The largest unit in which the target can move bytes, given the bitwise or of all addresses and
// that of all sizes and strides.
int64_t brolly_unit_bytes(const brolly_emitter_t* emitter, uintptr_t addresses, int64_t sizes);

// Appends an outer dimension, merging it into the last one if every stride continues that.
void brolly_extend(brolly_extent_t* extent, int64_t dim, int operands, int64_t* const* strides,
                   const int64_t* new_strides);

// Strides in elements; zero along a dimension of one.
void brolly_dense_strides(const brolly_shape_t* shape, int64_t* out_strides);

// For nodes that read all their inputs on the host, or all but the first.
brolly_role_t brolly_role_all_on_host(const brolly_node_t* node, int slot);
brolly_role_t brolly_role_rest_on_host(const brolly_node_t* node, int slot);

// The shape rule that passes the first input's shape on.
brolly_status_t brolly_infer_same_shape(const brolly_call_t* call);

// An element of an int32 or int64 tensor on the host.
int64_t brolly_host_integer(const brolly_tensor_t* tensor, int64_t index);

// Likewise, cut down to just above any valid size, so that a few can be added.
int64_t brolly_host_size(const brolly_tensor_t* tensor, int64_t index);

// The shape that a host tensor lists.
brolly_status_t brolly_host_shape(const brolly_tensor_t* dims, brolly_shape_t* out_shape);

// The axes that a host tensor lists, as bits. NULL lists none.
brolly_status_t brolly_host_axes(const brolly_tensor_t* axes, int rank, uint32_t* out_mask);

brolly_status_t brolly_rank_error(int64_t rank);

// An error that names the operand unless the tensor is NULL or has this shape.
brolly_status_t brolly_expect_shape(const brolly_tensor_t* tensor, const char* name,
                                    brolly_shape_t shape);

// Likewise, unless it is NULL or has one element.
brolly_status_t brolly_expect_one(const brolly_tensor_t* tensor, const char* name);

// `before` and `after` have an amount for each axis; a negative one crops.
brolly_status_t brolly_emit_padding(brolly_emitter_t* emitter, const brolly_tensor_t* x,
                                    const int64_t* before, const int64_t* after,
                                    brolly_pad_mode_t mode, const void* fill,
                                    const brolly_tensor_t* y);

// Fills the dense `y`, of `shape`, from `x` with these strides in elements.
brolly_status_t brolly_emit_strided_copy(brolly_emitter_t* emitter, const void* x,
                                         const int64_t* strides, const brolly_shape_t* shape,
                                         const brolly_tensor_t* y);
brolly_status_t brolly_emit_copy(brolly_emitter_t* emitter, const void* x,
                                 const brolly_tensor_t* y);

// Indices [first, first + length) along one axis of a tensor.
typedef struct brolly_window_t {
  int axis;
  int64_t first;
  int64_t length;
} brolly_window_t;

bool brolly_view_window(const brolly_tensor_t* x, brolly_window_t window, bool may_be_strided,
                        brolly_tensor_t* y);
brolly_status_t brolly_emit_window(brolly_emitter_t* emitter, const brolly_tensor_t* x,
                                   brolly_window_t window, const brolly_tensor_t* y);

// From float32 to a 16-bit type, by brolly_saturating_program.
brolly_status_t brolly_emit_saturating_cast(brolly_emitter_t* emitter, const brolly_tensor_t* x,
                                            const brolly_tensor_t* y);

// y = a + b of any float types, with broadcasting.
brolly_status_t brolly_emit_add(brolly_emitter_t* emitter, const brolly_tensor_t* a,
                                const brolly_tensor_t* b, const brolly_tensor_t* y);

// Runs launches that were emitted for brolly_host_target.
void brolly_run_on_host(const brolly_launch_list_t* list);

#endif  // BROLLY_PRIMS_CORE_SIMPLE_H_
