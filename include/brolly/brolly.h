// brolly's runtime: queues, timeline semaphores, queue-ordered allocation and file transfers, the
// same on the CPU, CUDA and HIP. docs/manual/runtime.md states what it promises.
//
// Throughout:
// - Every function may be called from any thread.
// - An object starts with one reference, which the caller owns. Release functions accept NULL.
//   Objects may be released in any order, also while operations that use them are pending.
// - A struct's first field is its own size, so that later releases can add fields. Fields left
//   zero take their defaults.
#ifndef BROLLY_BROLLY_H_
#define BROLLY_BROLLY_H_

#include "brolly/buffer.h"
#include "brolly/cpu_kernel.h"
#include "brolly/device.h"
#include "brolly/file.h"
#include "brolly/import.h"
#include "brolly/kernel.h"
#include "brolly/library.h"
#include "brolly/pool.h"
#include "brolly/queue.h"
#include "brolly/sampling.h"
#include "brolly/semaphore.h"
#include "brolly/status.h"

#endif  // BROLLY_BROLLY_H_
