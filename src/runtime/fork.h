// What becomes of the runtime in a forked child, which has only the thread that forked.
//
// The CPU device carries on if it was at rest, and starts new threads as it needs them. A GPU's
// driver cannot, and the signals of a semaphore might never come. So a child is refused if the
// parent had either, or had operations pending.
#ifndef BROLLY_RUNTIME_FORK_H_
#define BROLLY_RUNTIME_FORK_H_

#include <stdbool.h>

// Call before making anything that owns a thread.
void brolly_process_watch(void);

// Counts the GPUs and semaphores alive.
void brolly_process_hold(void);
void brolly_process_drop(void);

// True in a child that is refused.
bool brolly_process_forked(void);

#endif  // BROLLY_RUNTIME_FORK_H_
