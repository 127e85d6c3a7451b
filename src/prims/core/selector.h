// The one cost model, by which every primitive chooses among kernels. A primitive offers each row
// that can run its problem, in each way of dividing the work, and launches the cheapest. Nothing is
// timed, so a choice is the same in every process.
#ifndef BROLLY_PRIMS_CORE_SELECTOR_H_
#define BROLLY_PRIMS_CORE_SELECTOR_H_

#include "src/base/status.h"
#include "src/prims/core/target.h"

// Costs are in cycles of one processor. The figures are an H100's; other chips differ more in scale
// than in proportion.
#define BROLLY_LAUNCH_CYCLES 4000.0
// A processor's share of the memory's bandwidth, in bytes a cycle.
#define BROLLY_MEMORY_RATE 12.0
// What one processor can take from the L2 cache, in bytes a cycle.
#define BROLLY_CACHE_RATE 36.0

// What one way of running a problem asks of the device.
typedef struct brolly_cost_t {
  int64_t blocks;
  int32_t resident;  // blocks that fit on a processor together; 0 means one
  double busy;       // cycles for which a block has its processor to itself
  double latency;    // cycles for which a block waits, as those beside it do meanwhile
  double bytes;      // that the whole launch moves to or from memory
  double extra;      // cycles of further steps, such as adding up the parts of a split
} brolly_cost_t;

double brolly_cycles(const brolly_target_t* target, brolly_cost_t cost);

// Starts with only its target set.
typedef struct brolly_selector_t {
  const brolly_target_t* target;
  bool has_choice;
  brolly_kernel_id_t kernel;
  double cycles;
} brolly_selector_t;

// Returns whether the target has the kernel and it is cheaper than every earlier offer. The caller
// then keeps whatever else describes this candidate.
bool brolly_offer(brolly_selector_t* selector, brolly_kernel_id_t kernel, brolly_cost_t cost);

// An error that names the work unless some offer was taken.
brolly_status_t brolly_check_choice(const brolly_selector_t* selector, const char* work);

#endif  // BROLLY_PRIMS_CORE_SELECTOR_H_
