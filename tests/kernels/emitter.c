#include "tests/kernels/emitter.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "src/base/checked.h"
#include "src/prims/core/launch_list.h"
#include "src/prims/core/modules.h"

#define MAX_LAUNCHES 256
#define COUNTER_BYTES (BROLLY_EMITTER_COUNTERS * sizeof(uint32_t))

typedef struct harness_t {
  brolly_emitter_t emitter;  // of which primitives read only the target
  brolly_launch_t launches[MAX_LAUNCHES];
  size_t count;
  trial_t* trial;
  tensor_t* counters;
} harness_t;

static bool launched[BROLLY_KERNEL_COUNT];

bool was_launched(brolly_kernel_id_t kernel) {
  return launched[kernel];
}

brolly_emitter_t* emitter_create(trial_t* trial) {
  harness_t* harness = allocate_or_exit(1, sizeof(*harness));
  harness->trial = trial;
  harness->counters = tensor_make(trial, "counters", BROLLY_TYPE_I32, BROLLY_EMITTER_COUNTERS, 0);
  memset(harness->counters->host, 0, COUNTER_BYTES);
  harness->emitter =
      (brolly_emitter_t){.target = &trial->target, .counters = harness->counters->device};
  return &harness->emitter;
}

void emitter_destroy(brolly_emitter_t* emitter) {
  free(emitter);
}

brolly_status_t emitter_flush(brolly_emitter_t* emitter) {
  harness_t* harness = (harness_t*)emitter;
  size_t count = harness->count;
  harness->count = 0;
  BROLLY_TRY(device_launch(harness->trial->device, harness->launches, count));
  tensor_download(harness->trial, harness->counters);
  for (int64_t i = 0; i < BROLLY_EMITTER_COUNTERS; ++i) {
    trial_compare_exactly(harness->trial, harness->counters, i, 0);
  }
  return NULL;
}

const brolly_target_t* brolly_emitter_target(const brolly_emitter_t* emitter) {
  return emitter->target;
}

static void note_kernel(trial_t* trial, const char* name) {
  size_t used = strlen(trial->kernels);
  if (strstr(trial->kernels, name)) return;
  (void)snprintf(trial->kernels + used, sizeof(trial->kernels) - used, " %s", name);
}

brolly_status_t brolly_emit(brolly_emitter_t* emitter, brolly_kernel_id_t kernel,
                            brolly_grid_t grid, const void* arguments, size_t argument_bytes) {
  harness_t* harness = (harness_t*)emitter;
  const brolly_target_t* target = emitter->target;
  const char* name = kernel_name(kernel);
  note_kernel(harness->trial, name);
  void* function;
  BROLLY_TRY(brolly_load_kernel(target, kernel, &function));
  bool is_gpu = target->kind != BROLLY_TARGET_CPU;
  if (grid.x < 1 || grid.x > INT32_MAX || grid.y > UINT16_MAX || grid.z > UINT16_MAX ||
      (is_gpu && grid.shared_bytes > target->max_shared_bytes) ||
      argument_bytes > BROLLY_MAX_ARGUMENT_BYTES || harness->count == MAX_LAUNCHES) {
    return brolly_error(BROLLY_INTERNAL, "the launch of %s is past a limit", name);
  }
  launched[kernel] = true;
  brolly_launch_t* launch = &harness->launches[harness->count++];
  *launch = (brolly_launch_t){
      .function = function,
      .grid = {(uint32_t)grid.x, (uint32_t)brolly_max(grid.y, 1), (uint32_t)brolly_max(grid.z, 1)},
      .threads = (uint32_t)grid.threads,
      .shared_bytes = (uint32_t)grid.shared_bytes,
      .argument_bytes = (uint32_t)argument_bytes,
  };
  memcpy(launch->arguments, arguments, argument_bytes);
  return NULL;
}

brolly_status_t brolly_emitter_scratch(brolly_emitter_t* emitter, int64_t count,
                                       size_t element_size, void** out_memory) {
  int64_t bytes = count * (int64_t)element_size;
  *out_memory =
      tensor_make(((harness_t*)emitter)->trial, "scratch", BROLLY_TYPE_U8, bytes, false)->device;
  return NULL;
}

uint32_t* brolly_emitter_counters(const brolly_emitter_t* emitter) {
  return emitter->counters;
}
