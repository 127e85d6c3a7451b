#include "src/prims/core/simple.h"

#include <inttypes.h>

#include "kernels/arch/cpu.h"
#include "src/base/checked.h"

// Enough to hide the cost of handing a block to a thread.
#define CPU_BLOCK_ELEMENTS 16384
#define MAX_BLOCKS (1 << 20)
#define MAX_GPU_UNIT_BYTES 16
#define MAX_CPU_UNIT_BYTES 16384

brolly_status_t brolly_emit_items(brolly_emitter_t* emitter, brolly_item_kernel_t kernel,
                                  void* arguments, size_t argument_bytes) {
  bool on_cpu = brolly_emits_for_cpu(emitter);
  int64_t step = on_cpu ? brolly_ceil_div(CPU_BLOCK_ELEMENTS, brolly_max(kernel.elements, 1))
                        : BROLLY_SIMPLE_THREADS;
  brolly_work_t* work = arguments;
  work->items = kernel.items;
  work->per_block = step * brolly_max(brolly_ceil_div(kernel.items, step * MAX_BLOCKS), 1);
  brolly_grid_t grid = {.x = brolly_ceil_div(work->items, work->per_block),
                        .threads = BROLLY_SIMPLE_THREADS};
  return brolly_emit(emitter, on_cpu ? kernel.cpu : kernel.gpu, grid, arguments, argument_bytes);
}

int64_t brolly_unit_bytes(const brolly_emitter_t* emitter, uintptr_t addresses, int64_t sizes) {
  uint64_t bits = (uint64_t)sizes;
  bits |= brolly_emits_for_cpu(emitter) ? MAX_CPU_UNIT_BYTES : addresses | MAX_GPU_UNIT_BYTES;
  return (int64_t)(bits & (0 - bits));
}

void brolly_extend(brolly_extent_t* extent, int64_t dim, int operands, int64_t* const* strides,
                   const int64_t* new_strides) {
  if (dim == 1) return;
  int64_t last = extent->rank - 1;
  bool continues = last >= 0;
  for (int operand = 0; operand < operands && continues; ++operand) {
    continues = new_strides[operand] == strides[operand][last] * extent->dims[last];
  }
  if (continues) {
    extent->dims[last] *= dim;
    return;
  }
  for (int operand = 0; operand < operands; ++operand) {
    strides[operand][extent->rank] = new_strides[operand];
  }
  extent->dims[extent->rank++] = dim;
}

void brolly_dense_strides(const brolly_shape_t* shape, int64_t* out_strides) {
  int64_t stride = 1;
  for (int axis = shape->rank - 1; axis >= 0; --axis) {
    out_strides[axis] = shape->dims[axis] == 1 ? 0 : stride;
    stride *= shape->dims[axis];
  }
}

brolly_role_t brolly_role_all_on_host(const brolly_node_t* node, int slot) {
  (void)node, (void)slot;
  return BROLLY_ROLE_HOST;
}

brolly_role_t brolly_role_rest_on_host(const brolly_node_t* node, int slot) {
  (void)node;
  return slot > 0 ? BROLLY_ROLE_HOST : BROLLY_ROLE_DATA;
}

brolly_status_t brolly_infer_same_shape(const brolly_call_t* call) {
  call->outputs[0]->shape = call->inputs[0]->shape;
  return NULL;
}

int64_t brolly_host_integer(const brolly_tensor_t* tensor, int64_t index) {
  return tensor->type == BROLLY_TYPE_I32 ? ((const int32_t*)tensor->data)[index]
                                         : ((const int64_t*)tensor->data)[index];
}

int64_t brolly_host_size(const brolly_tensor_t* tensor, int64_t index) {
  const int64_t limit = 4 * BROLLY_MAX_ELEMENTS;
  return brolly_min(brolly_max(brolly_host_integer(tensor, index), -limit), limit);
}

brolly_status_t brolly_host_shape(const brolly_tensor_t* dims, brolly_shape_t* out_shape) {
  if (dims->count > BROLLY_MAX_RANK) return brolly_rank_error(dims->count);
  out_shape->rank = (int32_t)dims->count;
  for (int axis = 0; axis < out_shape->rank; ++axis) {
    out_shape->dims[axis] = brolly_host_integer(dims, axis);
    if (out_shape->dims[axis] < 0)
      return brolly_error(BROLLY_INVALID_ARGUMENT, "the size for axis %d is negative", axis);
  }
  return NULL;
}

brolly_status_t brolly_expect_one(const brolly_tensor_t* tensor, const char* name) {
  if (!tensor || tensor->count == 1) return NULL;
  return brolly_error(BROLLY_INVALID_ARGUMENT, "%s has shape %s, but must have one element", name,
                      BROLLY_SHAPE_TEXT(&tensor->shape));
}

brolly_status_t brolly_host_axes(const brolly_tensor_t* axes, int rank, uint32_t* out_mask) {
  *out_mask = 0;
  for (int64_t index = 0; axes && index < axes->count; ++index) {
    int axis;
    BROLLY_TRY(brolly_resolve_axis(brolly_host_integer(axes, index), rank, &axis));
    *out_mask |= 1u << axis;
  }
  return NULL;
}

brolly_status_t brolly_rank_error(int64_t rank) {
  return brolly_error(BROLLY_OUT_OF_RANGE, "a rank of %" PRId64 " is above brolly's limit of %d",
                      rank, BROLLY_MAX_RANK);
}

brolly_status_t brolly_expect_shape(const brolly_tensor_t* tensor, const char* name,
                                    brolly_shape_t shape) {
  if (!tensor || brolly_shape_equal(&tensor->shape, &shape)) return NULL;
  return brolly_error(BROLLY_INVALID_ARGUMENT, "%s has shape %s, but must have shape %s", name,
                      BROLLY_SHAPE_TEXT(&tensor->shape), BROLLY_SHAPE_TEXT(&shape));
}

void brolly_run_on_host(const brolly_launch_list_t* list) {
  for (size_t index = 0; index < list->count; ++index) {
    const brolly_launch_t* launch = &list->launches[index];
    brolly_cpu_block_t block = {.grid = {launch->grid[0], 1, 1}};
    for (; block.index[0] < block.grid[0]; ++block.index[0]) {
      ((brolly_cpu_kernel_t)launch->function)(launch->arguments, &block);
    }
  }
}
