// The harness's own emitter: unlike the plan's, it gives scratch memory guards and fills it with
// NaN, and checks that the counters come back to zero.
#ifndef BROLLY_TESTS_KERNELS_EMITTER_H_
#define BROLLY_TESTS_KERNELS_EMITTER_H_

#include "tests/kernels/trial.h"

brolly_emitter_t* emitter_create(trial_t* trial);
void emitter_destroy(brolly_emitter_t* emitter);

// Runs and forgets the launches emitted so far.
brolly_status_t emitter_flush(brolly_emitter_t* emitter);

// Whether any trial has launched the kernel.
bool was_launched(brolly_kernel_id_t kernel);

#endif  // BROLLY_TESTS_KERNELS_EMITTER_H_
