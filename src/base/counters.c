#include "src/base/counters.h"

#include <stdatomic.h>
#include <string.h>

#include "brolly/library.h"
#include "src/base/status.h"

static const char* const names[BROLLY_COUNTER_COUNT] = {
    [BROLLY_COUNTER_RUNS_CPU] = "runs.cpu",
    [BROLLY_COUNTER_RUNS_CUDA] = "runs.cuda",
    [BROLLY_COUNTER_RUNS_HIP] = "runs.hip",
    [BROLLY_COUNTER_LAUNCHES] = "launches",
    [BROLLY_COUNTER_GRAPH_BUILDS] = "graph.builds",
    [BROLLY_COUNTER_GRAPH_PATCHES] = "graph.patches",
    [BROLLY_COUNTER_GRAPH_REPLAYS] = "graph.replays",
    [BROLLY_COUNTER_DRIVER_ALLOCATIONS] = "driver_allocations",
    [BROLLY_COUNTER_BYTES_TO_DEVICE] = "bytes_to_device",
    [BROLLY_COUNTER_BYTES_TO_HOST] = "bytes_to_host",
    [BROLLY_COUNTER_WEIGHT_BYTES_LOADED] = "weight_bytes_loaded",
};

static _Atomic uint64_t values[BROLLY_COUNTER_COUNT];

void brolly_count(brolly_counter_id_t counter, uint64_t amount) {
  atomic_fetch_add_explicit(&values[counter], amount, memory_order_relaxed);
}

brolly_status_t brolly_counter(const char* name, uint64_t* out_value) {
  if (!name || !out_value) return brolly_error(BROLLY_INVALID_ARGUMENT, "an argument is NULL");
  *out_value = 0;
  for (int i = 0; i < BROLLY_COUNTER_COUNT; i++) {
    if (strcmp(name, names[i]) != 0) continue;
    *out_value = atomic_load_explicit(&values[i], memory_order_relaxed);
    return NULL;
  }
  return brolly_error(BROLLY_NOT_FOUND, "no counter is named '%s'; brolly/library.h lists them",
                      name);
}
