// Launches of kernels whose items a GPU may give to single threads, to waves or to blocks.
#ifndef BROLLY_PRIMS_CORE_TEAMS_H_
#define BROLLY_PRIMS_CORE_TEAMS_H_

#include "src/prims/core/iterator.h"

// From so many steps on, a whole block shares an item.
#define BROLLY_BLOCK_TEAM_STEPS 2048

typedef struct brolly_team_kernel_t {
  brolly_kernel_id_t cpu;
  brolly_kernel_id_t by_thread;
  brolly_kernel_id_t by_wave;
  brolly_kernel_id_t by_block;
  int64_t steps;  // of an item's loop, which a team would share
} brolly_team_kernel_t;

// A team must combine its results, which pays if its loop is long, or the device mostly idle.
static inline brolly_status_t brolly_emit_team_iteration(brolly_emitter_t* emitter,
                                                         const brolly_iterator_t* iterator,
                                                         brolly_team_kernel_t kernel,
                                                         void* arguments, size_t argument_bytes) {
  enum { LONG_LOOP = 256, FEW_ITEMS_A_PROCESSOR = 64 };
  const brolly_target_t* target = emitter->target;
  bool has_few = brolly_count_items(iterator) < (int64_t)target->processors * FEW_ITEMS_A_PROCESSOR;
  if (!brolly_emits_for_cpu(emitter) && kernel.steps >= (has_few ? target->wave_size : LONG_LOOP)) {
    bool by_block = kernel.steps >= BROLLY_BLOCK_TEAM_STEPS;
    return brolly_emit_teams(emitter, iterator, by_block ? kernel.by_block : kernel.by_wave,
                             by_block ? BROLLY_SIMPLE_THREADS : target->wave_size, arguments,
                             argument_bytes);
  }
  return brolly_emit_iteration(emitter, iterator, kernel.cpu, kernel.by_thread, kernel.steps,
                               arguments, argument_bytes);
}

#endif  // BROLLY_PRIMS_CORE_TEAMS_H_
