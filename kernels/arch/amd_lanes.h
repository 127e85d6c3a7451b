// What every AMD chip does better than PlainInstructions.
#ifndef BROLLY_KERNELS_ARCH_AMD_LANES_H_
#define BROLLY_KERNELS_ARCH_AMD_LANES_H_

#include "kernels/arch/amd.h"
#include "kernels/arch/pieces.h"

struct AmdInstructions {
  DEVICE float dot(half8 a, half8 b, float sum) {
    sum = dot2(a.s01, b.s01, sum);
    sum = dot2(a.s23, b.s23, sum);
    sum = dot2(a.s45, b.s45, sum);
    return dot2(a.s67, b.s67, sum);
  }

  template <int MASK>
  DEVICE float mirrored(float value) {
    return BIT_CAST(float, mirror_lanes<MASK>(BIT_CAST(uint32_t, value)));
  }

  // For teams of at least four. Lanes that already agree may swap in any order, so mirrors do.
  DEVICE float sum_team(float value, int team) {
    value += mirrored<1>(value);
    value += mirrored<2>(value);
    if (team > 4) value += mirrored<7>(value);
    if (team > 8) value += mirrored<15>(value);
    if (team > 16) value += shuffle_xor(value, 16);
    if (WAVE_SIZE > 32 && team > 32) value += shuffle_xor(value, 32);
    return value;
  }

  DEVICE uint4 load_once(const uint4* at) {
    return load_nontemporal(at);
  }
};

#endif  // BROLLY_KERNELS_ARCH_AMD_LANES_H_
