#include "src/prims/core/selector.h"

#include <math.h>

#include "kernels/extent.h"

double brolly_cycles(const brolly_target_t* target, brolly_cost_t cost) {
  int64_t turns = brolly_ceil_div(cost.blocks, target->processors);
  int64_t rounds = brolly_ceil_div(turns, brolly_max(cost.resident, 1));
  double blocks = (double)turns * cost.busy + (double)rounds * cost.latency;
  return fmax(blocks, cost.bytes / (BROLLY_MEMORY_RATE * target->processors)) + cost.extra;
}

bool brolly_offer(brolly_selector_t* selector, brolly_kernel_id_t kernel, brolly_cost_t cost) {
  if (!brolly_target_has(selector->target, kernel)) return false;
  double cycles = brolly_cycles(selector->target, cost);
  if (selector->has_choice && cycles >= selector->cycles) return false;
  *selector = (brolly_selector_t){selector->target, true, kernel, cycles};
  return true;
}

brolly_status_t brolly_check_choice(const brolly_selector_t* selector, const char* work) {
  if (selector->has_choice) return NULL;
  return brolly_error(BROLLY_UNSUPPORTED, "this device has no kernel for %s", work);
}
