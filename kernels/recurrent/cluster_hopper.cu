// A recurrence whose weights are spread over the registers of a cluster.
#include "kernels/arch/cluster.h"
#include "kernels/recurrent/recurrence.h"

#define INSTANCE(name, blocks)                                             \
  KERNEL(name, BROLLY_RECURRENT_THREADS, 1, const brolly_recurrence_t a) { \
    run_recurrence(a, [] { cluster_barrier(); });                          \
  }
#include "kernels/recurrent/cluster_hopper.inc"
