// What the primitives that move units (kernels/movement/args.h) share.
#ifndef BROLLY_PRIMS_MOVEMENT_UNITS_H_
#define BROLLY_PRIMS_MOVEMENT_UNITS_H_

#include "kernels/extent.h"
#include "kernels/movement/args.h"
#include "src/prims/core/iterator.h"

// An item moves at most 64 bytes on a GPU, as move_lanes requires, and 64 KiB on the CPU.
static inline brolly_lane_rule_t brolly_unit_lanes(const brolly_emitter_t* emitter,
                                                   int64_t unit_bytes) {
  int64_t bytes = brolly_emits_for_cpu(emitter) ? 65536 : 64;
  return (brolly_lane_rule_t){
      .most = brolly_min(brolly_lanes(emitter), bytes / brolly_max(unit_bytes, 1))};
}

// `gather` is complete but for its iterator, and its units are the elements of `extent`.
brolly_status_t brolly_emit_gather(brolly_emitter_t* emitter, brolly_gather_t gather,
                                   brolly_extent_t extent);

#endif  // BROLLY_PRIMS_MOVEMENT_UNITS_H_
