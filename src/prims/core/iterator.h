// The host's half of kernels/iterator.h: it chooses the lanes, and launches the items.
#ifndef BROLLY_PRIMS_CORE_ITERATOR_H_
#define BROLLY_PRIMS_CORE_ITERATOR_H_

#include "kernels/iterator.h"
#include "src/prims/core/simple.h"

// What a kernel allows of its lanes.
typedef struct brolly_lane_rule_t {
  int64_t most;   // 0 means as many as the target has
  int64_t least;  // to which they may be cut to fill a GPU; 0 means one
  uint32_t axes;  // a bit for each axis that they may run along; 0 means any
  // They are neighbours on a GPU too, and never fewer to fill it.
  bool are_adjacent;
} brolly_lane_rule_t;

// `extent` has no empty axis.
brolly_iterator_t brolly_iterate(const brolly_emitter_t* emitter, const brolly_extent_t* extent,
                                 brolly_lane_rule_t rule);

int64_t brolly_count_elements(const brolly_extent_t* extent);
int64_t brolly_count_items(const brolly_iterator_t* iterator);

// Launches an ITERATING_KERNEL, each of whose lanes touches about `elements` elements. `arguments`
// starts with a brolly_work_t, which this fills in.
brolly_status_t brolly_emit_iteration(brolly_emitter_t* emitter, const brolly_iterator_t* iterator,
                                      brolly_kernel_id_t cpu, brolly_kernel_id_t gpu,
                                      int64_t elements, void* arguments, size_t argument_bytes);

// Likewise, for a GPU kernel in which `team` threads share each item.
brolly_status_t brolly_emit_teams(brolly_emitter_t* emitter, const brolly_iterator_t* iterator,
                                  brolly_kernel_id_t kernel, int team, void* arguments,
                                  size_t argument_bytes);

// For a kernel that does the same for all channels and images, and finds the axes between them
// costly. `extent` has the channels first and the images last.
brolly_iterator_t brolly_iterate_images(const brolly_emitter_t* emitter,
                                        const brolly_extent_t* extent);

#endif  // BROLLY_PRIMS_CORE_ITERATOR_H_
