#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "src/base/checked.h"
#include "src/prims/core/launch_list.h"
#include "src/prims/core/modules.h"

#define MAX_GRID_YZ 65535
#define MAX_SCRATCH_BYTES (SIZE_MAX / 4)

brolly_status_t brolly_launch_list_reserve(brolly_launch_list_t* list, size_t count) {
  if (count <= list->capacity) return NULL;
  size_t capacity = count + count / 2;
  size_t bytes;
  void* grown = brolly_checked_mul(capacity, sizeof(*list->launches), &bytes)
                    ? realloc(list->launches, bytes)
                    : NULL;
  if (!grown) return brolly_error(BROLLY_OUT_OF_MEMORY, "out of host memory for launches");
  list->launches = grown;
  list->capacity = capacity;
  return NULL;
}

const brolly_target_t* brolly_emitter_target(const brolly_emitter_t* emitter) {
  return emitter->target;
}

brolly_status_t brolly_emit(brolly_emitter_t* emitter, brolly_kernel_id_t kernel,
                            brolly_grid_t grid, const void* arguments, size_t argument_bytes) {
  const brolly_target_t* target = emitter->target;
  if (argument_bytes > BROLLY_MAX_ARGUMENT_BYTES) {
    return brolly_error(BROLLY_INTERNAL, "%s has too many arguments",
                        brolly_kernel_rows[kernel].name);
  }
  if (grid.x == 0) return NULL;
  grid.y = brolly_max(grid.y, 1);
  grid.z = brolly_max(grid.z, 1);
  if (grid.x < 0 || grid.x > INT32_MAX || grid.y > MAX_GRID_YZ || grid.z > MAX_GRID_YZ ||
      (target->kind == BROLLY_TARGET_AMD && grid.x * grid.threads > UINT32_MAX)) {
    return brolly_error(BROLLY_OUT_OF_RANGE,
                        "a grid of %" PRId64 " x %" PRId64 " x %" PRId64
                        " blocks is too large for the device; use a smaller batch",
                        grid.x, grid.y, grid.z);
  }
  void* function;
  BROLLY_TRY(brolly_load_kernel(target, kernel, &function));
  BROLLY_TRY(brolly_launch_list_reserve(emitter->list, emitter->list->count + 1));
  brolly_launch_t* launch = &emitter->list->launches[emitter->list->count++];
  memset(launch, 0, offsetof(brolly_launch_t, arguments));
  launch->function = function;
  launch->grid[0] = (uint32_t)grid.x;
  launch->grid[1] = (uint32_t)grid.y;
  launch->grid[2] = (uint32_t)grid.z;
  launch->threads = (uint32_t)grid.threads;
  launch->shared_bytes = (uint32_t)grid.shared_bytes;
  launch->argument_bytes = (uint32_t)argument_bytes;
  memcpy(launch->arguments, arguments, argument_bytes);
  return NULL;
}

brolly_status_t brolly_emitter_scratch(brolly_emitter_t* emitter, int64_t count,
                                       size_t element_size, void** out_memory) {
  *out_memory = brolly_offset(emitter->scratch, (int64_t)emitter->scratch_bytes);
  size_t bytes;
  if (count < 0 || !brolly_checked_mul((size_t)count, element_size, &bytes) ||
      !brolly_checked_align(bytes, BROLLY_ALIGNMENT, &bytes) ||
      bytes > MAX_SCRATCH_BYTES - emitter->scratch_bytes) {
    return brolly_error(BROLLY_OUT_OF_MEMORY,
                        "out of memory: the scratch space needed is too large");
  }
  emitter->scratch_bytes += bytes;
  return NULL;
}

uint32_t* brolly_emitter_counters(const brolly_emitter_t* emitter) {
  return emitter->counters;
}
