// Turns a packed unit (kernels/args/nvidia.h) into operands for the tensor cores. BITS is 4, 8 or
// 16 throughout, a step is 16 columns, and a quarter is 32.
#ifndef BROLLY_KERNELS_GPU_NVIDIA_UNIT_H_
#define BROLLY_KERNELS_GPU_NVIDIA_UNIT_H_

#include "kernels/args/nvidia.h"
#include "kernels/gpu/nvidia/instructions.h"

// Bits set into the mantissa of 1024 count as whole numbers, and so do bits 4 to 7 in that of 64.
#define PAIR_OF_1024 0x64006400u
#define PAIR_OF_64 0x54005400u

DEVICE int scales_offset(int bits) {
  return 256 * bits;
}

DEVICE int zeros_offset(int bits, int group_shift) {
  return scales_offset(bits) + (128 >> group_shift);
}

template <int BITS>
DEVICE uint32_t middle_zeros(void) {
  return BITS == 4 ? 0x88u : 0x8080u;
}

// The zero points of the rows g and g + 8, with the offsets that widen_values gives to their
// values.
template <int BITS>
DEVICE uint32_t widen_zeros(uint32_t zeros) {
  if (BITS == 4) return mask_and_set(zeros * 0x10001u, 0x00f0000fu, 0x54006400u);
  return permute_bytes(zeros, PAIR_OF_1024, 0x5150);
}

// The zeros of a weight without zero points, widened.
template <int BITS>
DEVICE uint32_t wide_middle_zeros(void) {
  return BITS == 4 ? 0x54806408u : 0x64806480u;
}

// A step's operand, each value plus 1024 or 64. `words` is the lane's vector that holds the step.
template <int BITS>
DEVICE uint4 widen_values(uint4 words, int step) {
  uint4 a;
  UNROLL for (int i = 0; i < 4; i++) {
    if (BITS == 4) {
      uint32_t word = words[step % 4] >> (i / 2 * 8);
      a[i] = i % 2 ? mask_and_set(word, 0x00f000f0u, PAIR_OF_64)
                   : mask_and_set(word, 0x000f000fu, PAIR_OF_1024);
    } else {
      a[i] = permute_bytes(words[step % 2 * 2 + i / 2], PAIR_OF_1024, i % 2 ? 0x5352 : 0x5150);
    }
  }
  return a;
}

// `scales` and the widened `zeros` are pairs for the lane's two rows.
template <int BITS>
DEVICE uint4 dequantise(uint4 words, int step, uint32_t scales, uint32_t zeros) {
  if (BITS == 16) return words;
  uint4 a = widen_values<BITS>(words, step);
  UNROLL for (int i = 0; i < 4; i++) {
    uint32_t widened = a[i];
    half2 values = BIT_CAST(half2, widened) - BIT_CAST(half2, zeros)[i % 2];
    a[i] = BIT_CAST(uint32_t, values* BIT_CAST(half2, scales)[i % 2]);
  }
  return a;
}

// A lane's share of a unit. To save registers it holds the scales and zeros of quarter t alone.
template <int BITS>
struct unit_t {
  uint4 vectors[BITS / 2];
  uint32_t scales;
  uint32_t zeros;
};

template <int BITS>
DEVICE void load_unit(unit_t<BITS>& unit, const unsigned char* packed, int group_shift,
                      bool has_zeros) {
  int lane = lane_index();
  UNROLL for (int i = 0; i < BITS / 2; i++) {
    unit.vectors[i] = load_once((const uint4*)packed + i * 32 + lane);
  }
  if (BITS == 16) return;
  int pair = lane >> group_shift;
  unit.scales = load_once((const uint32_t*)(packed + scales_offset(BITS)) + pair);
  unit.zeros = middle_zeros<BITS>();
  if (!has_zeros) return;
  const unsigned char* zeros = packed + zeros_offset(BITS, group_shift);
  unit.zeros = BITS == 4 ? load_once(zeros + pair) : load_once((const uint16_t*)zeros + pair);
}

// The operands of a quarter's two steps. The whole wave must call it.
template <int BITS>
DEVICE void dequantise_quarter(const unit_t<BITS>& unit, int quarter, bool may_have_zeros,
                               uint4 out_a[2]) {
  uint32_t scales = 0;
  uint32_t zeros = wide_middle_zeros<BITS>();
  if (BITS != 16) {
    int holder = (lane_index() & ~3) + quarter;
    scales = shuffle_bits(unit.scales, holder);
    if (may_have_zeros) zeros = shuffle_bits(widen_zeros<BITS>(unit.zeros), holder);
  }
  UNROLL for (int i = 0; i < 2; i++) {
    int step = quarter * 2 + i;
    out_a[i] = dequantise<BITS>(unit.vectors[step * BITS / 16], step, scales, zeros);
  }
}

// The same from a unit in shared memory. `words` carries a vector from one quarter to the next:
// loading a part of one would meet bank conflicts.
template <int BITS>
DEVICE void dequantise_quarter(const unsigned char* unit, int quarter, int group_shift,
                               bool has_zeros, uint4& words, uint4 out_a[2]) {
  uint32_t scales = 0;
  uint32_t zeros = wide_middle_zeros<BITS>();
  if (BITS != 16) {
    int pair = ((lane_index() & ~3) + quarter) >> group_shift;
    scales = ((const uint32_t*)(unit + scales_offset(BITS)))[pair];
    const unsigned char* packed_zeros = unit + zeros_offset(BITS, group_shift);
    if (has_zeros) {
      zeros =
          widen_zeros<BITS>(BITS == 4 ? packed_zeros[pair] : ((const uint16_t*)packed_zeros)[pair]);
    }
  }
  UNROLL for (int i = 0; i < 2; i++) {
    int step = quarter * 2 + i;
    if (step * BITS % 16 == 0) words = ((const uint4*)unit)[step * BITS / 16 * 32 + lane_index()];
    out_a[i] = dequantise<BITS>(words, step, scales, zeros);
  }
}

#endif  // BROLLY_KERNELS_GPU_NVIDIA_UNIT_H_
