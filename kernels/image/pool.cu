// Pools on a GPU.
#include "kernels/arch/dialect_gpu.h"

#include "kernels/image/pool.h"

#define INSTANCE(name, threads)                                           \
  KERNEL(name, BROLLY_SIMPLE_THREADS, 4, const brolly_pooling_args_t a) { \
    constexpr int TEAM = (threads) != 0 ? (threads) : WAVE_SIZE;          \
    begin_kernel();                                                       \
    if (team_item(TEAM) < a.work.items)                                   \
      pool_item(&a, team_item(TEAM), thread_index() % TEAM, TEAM);        \
  }
#include "kernels/image/pool.inc"
