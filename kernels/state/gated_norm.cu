// A gated RMS norm in a launch of its own.
#include "kernels/state/gated_norm.h"

DEVICE float block_sum(float value) {
  SHARED float parts[THREADS / TEAM];
  value = team_sum(value);
  if (team_lane() == 0) parts[team_index()] = value;
  block_barrier();
  return team_sum(parts[team_lane()]);
}

template <int SHARERS>
DEVICE void gated_norm(const brolly_gated_norm_t& a) {
  begin_kernel();
  uint32_t group = (uint32_t)block_x() * (THREADS / SHARERS) + thread_index() / SHARERS;
  normalise_group(a, group, group < a.groups ? a.width : 0, thread_index() % SHARERS, SHARERS,
                  [](float value)
                      INLINED { return SHARERS == TEAM ? team_sum(value) : block_sum(value); });
}

#define INSTANCE(name, sharers)                           \
  KERNEL(name, THREADS, 3, const brolly_gated_norm_t a) { \
    gated_norm<sharers>(a);                               \
  }
#include "kernels/state/gated_norm.inc"
