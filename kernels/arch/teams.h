// Kernels for brolly_emit_teams, in which a team of threads shares each item.
#ifndef BROLLY_KERNELS_ARCH_TEAMS_H_
#define BROLLY_KERNELS_ARCH_TEAMS_H_

#include "kernels/arch/dialect_gpu.h"

// A team is one thread, a wave or the block.
#define TEAM_KERNEL(name, arguments_t, function, threads)                      \
  KERNEL(name, BROLLY_SIMPLE_THREADS, 3, const arguments_t a) {                \
    begin_kernel();                                                            \
    if (team_item(threads) < a.work.items)                                     \
      function(&a, team_item(threads), thread_index() % (threads), (threads)); \
  }

#endif  // BROLLY_KERNELS_ARCH_TEAMS_H_
