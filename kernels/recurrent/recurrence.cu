// A recurrence whose blocks do not wait for each other.
#include "kernels/recurrent/recurrence.h"

#define INSTANCE(name, blocks)                                             \
  KERNEL(name, BROLLY_RECURRENT_THREADS, 1, const brolly_recurrence_t a) { \
    run_recurrence(a, [] { block_barrier(); });                            \
  }
#include "kernels/recurrent/recurrence.inc"
