// From the moments of each channel to the maps of an instance or group norm.
#include "kernels/reduce/skeleton.h"

#include "kernels/reduce/results.h"

// The lines are short and few, so each pass reads them again.
template <typename S>
DEVICE void join_channels(const brolly_group_moments_t& a) {
  S share(a.division, false);
  begin_kernel();
  int64_t channels = share.is_live ? a.division.length : 0;
  float origin = a.moments.centres[share.origin];
  auto mean_of = [&](int64_t at)
                     INLINED { return a.moments.centres[at] - origin + a.moments.addends[at]; };
  auto average = [&](auto term) INLINED {
    float sum[1] = {0};
    NO_UNROLL for (int64_t i = share.member; i < channels; i += share.team()) {
      sum[0] += term(share.origin + i);
    }
    combine_team(share, sum, Add());
    return sum[0] / (float)a.division.length;
  };
  float mean = average(mean_of);
  float variance = average([&](int64_t at) INLINED {
    float gap = mean_of(at) - mean;
    return a.moments.factors[at] + gap * gap;
  });
  float centre = origin + mean;
  float factor = norm_factor(BROLLY_NORM_KIND_CENTRED, variance, 1, a.epsilon);
  NO_UNROLL for (int64_t i = share.member; i < channels; i += share.team()) {
    store_channel_map(&a, share.line, i, centre, origin - centre + mean, factor);
  }
}

#define INSTANCE(name, types, access, vector, slots, threads, resident) \
  KERNEL(name, threads, resident, const brolly_group_moments_t a) {     \
    join_channels<SHARE_OF(types, access, vector, slots, threads)>(a);  \
  }
#include "kernels/reduce/group_moments.inc"
