// The process-wide counters that brolly_counter reads.
#ifndef BROLLY_BASE_COUNTERS_H_
#define BROLLY_BASE_COUNTERS_H_

#include <stdint.h>

typedef enum brolly_counter_id_t {
  // In the order of brolly_backend_t.
  BROLLY_COUNTER_RUNS_CPU,
  BROLLY_COUNTER_RUNS_CUDA,
  BROLLY_COUNTER_RUNS_HIP,
  BROLLY_COUNTER_LAUNCHES,  // kernels run, whether launched one by one or as a graph
  BROLLY_COUNTER_GRAPH_BUILDS,
  BROLLY_COUNTER_GRAPH_PATCHES,
  BROLLY_COUNTER_GRAPH_REPLAYS,
  BROLLY_COUNTER_DRIVER_ALLOCATIONS,
  BROLLY_COUNTER_BYTES_TO_DEVICE,
  BROLLY_COUNTER_BYTES_TO_HOST,
  BROLLY_COUNTER_WEIGHT_BYTES_LOADED,
  BROLLY_COUNTER_COUNT
} brolly_counter_id_t;

void brolly_count(brolly_counter_id_t counter, uint64_t amount);

#endif  // BROLLY_BASE_COUNTERS_H_
