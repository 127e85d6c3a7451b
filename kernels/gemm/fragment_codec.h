// Turns a packed unit (kernels/gemm/fragment_args.h) into operands for the tensor cores. BITS is 4,
// 8 or 16 throughout, T is half or bfloat, a step is 16 columns, and a quarter is 32.
#ifndef BROLLY_KERNELS_GEMM_FRAGMENT_CODEC_H_
#define BROLLY_KERNELS_GEMM_FRAGMENT_CODEC_H_

#include "kernels/arch/nvidia.h"
#include "kernels/gemm/fp4.h"

// Bits set into the mantissa of 1024 count as whole numbers, and so do bits 4 to 7 in that of 64.
#define PAIR_OF_1024 0x64006400u
#define PAIR_OF_64 0x54005400u
// In bf16 that holds for the seven low bits of 128.
#define BFLOAT_PAIR_OF_128 0x43004300u
#define BFLOAT_PAIR_OF_1 0x3f803f80u
#define PAIR_OF_SIGNS 0x80008000u

template <typename T>
constexpr bool IS_BFLOAT = __is_same(T, bfloat);

template <typename T>
constexpr uint32_t PAIR_OF_MINUS_1 = IS_BFLOAT<T> ? 0xbf80bf80u : 0xbc00bc00u;

template <typename T>
DEVICE float2 floats_of_pair(uint32_t pair) {
  if constexpr (IS_BFLOAT<T>) return BIT_CAST(float2, (uint2{pair << 16, pair & 0xffff0000u}));
  return CONVERT(float2, BIT_CAST(half2, pair));
}

// Two of a word's bytes, each less 128, as bf16. The mantissa takes a byte's seven low bits, and
// its high bit decides between subtracting 256 and 128.
DEVICE uint32_t centre_bytes(uint32_t word, bool takes_upper) {
  uint32_t bytes = permute_bytes(word, 0, takes_upper ? 0x4342 : 0x4140);
  return multiply_add_bfloats(mask_and_set(bytes, 0x007f007fu, BFLOAT_PAIR_OF_128),
                              BFLOAT_PAIR_OF_1, mask_and_flip(bytes, 0x00800080u, 0xc380c380u));
}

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
template <int BITS, typename T>
DEVICE uint32_t widen_zeros(uint32_t zeros) {
  if constexpr (IS_BFLOAT<T>) {
    return BITS == 4 ? mask_and_set(zeros * 0x1001u, 0x000f000fu, BFLOAT_PAIR_OF_128)
                     : centre_bytes(zeros, false);
  }
  if (BITS == 4) return mask_and_set(zeros * 0x10001u, 0x00f0000fu, 0x54006400u);
  return permute_bytes(zeros, PAIR_OF_1024, 0x5150);
}

// The zeros of a weight without zero points, widened.
template <int BITS, typename T>
DEVICE uint32_t wide_middle_zeros(void) {
  if (IS_BFLOAT<T>) return BITS == 4 ? 0x43084308u : 0;
  return BITS == 4 ? 0x54806408u : 0x64806480u;
}

// As widen_fp4, in bf16 and whole. Its divisor would be 2^126, which fp32 sums cannot carry.
DEVICE uint32_t widen_fp4_to_bfloats(uint32_t word, int index) {
  uint32_t high = word << (12 - 4 * index);
  return multiply_add_bfloats((high & PAIR_OF_SIGNS) | (high >> 6 & 0x01c001c0u), 0x7e807e80u,
                              PAIR_OF_SIGNS);
}

// A step's operand, each value plus an offset: 1024 or 64 in fp16, and 128 or -128 in bf16. FP4 has
// none, and in fp16 is over its divisor. `words` is the lane's vector that holds
// the step.
template <int BITS, bool FP4, typename T>
DEVICE uint4 widen_values(uint4 words, int step) {
  uint4 a;
  UNROLL for (int i = 0; i < 4; i++) {
    if constexpr (IS_BFLOAT<T> && FP4) {
      a[i] = widen_fp4_to_bfloats(words[step % 4], i);
    } else if constexpr (IS_BFLOAT<T>) {
      a[i] = BITS == 4 ? mask_and_set(words[step % 4] >> i * 4, 0x000f000fu, BFLOAT_PAIR_OF_128)
                       : centre_bytes(words[step % 2 * 2 + i / 2], i % 2);
    } else if (FP4) {
      a[i] = widen_fp4(words[step % 4], i);
    } else if (BITS == 4) {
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
template <int BITS, bool FP4, typename T>
DEVICE uint4 dequantise(uint4 words, int step, uint32_t scales, uint32_t zeros) {
  if (BITS == 16) return words;
  uint4 a = widen_values<BITS, FP4, T>(words, step);
  UNROLL for (int i = 0; i < 4; i++) {
    uint32_t widened = a[i];
    if constexpr (IS_BFLOAT<T>) {
      uint32_t selector = i % 2 ? 0x3232 : 0x1010;
      // The difference is a whole number of at most eight bits, which bf16 holds exactly.
      if (!FP4 && (!__builtin_constant_p(zeros) || zeros)) {
        widened =
            multiply_add_bfloats(permute_bytes(zeros, 0, selector), PAIR_OF_MINUS_1<T>, widened);
      }
      a[i] = multiply_add_bfloats(widened, permute_bytes(scales, 0, selector), PAIR_OF_SIGNS);
      continue;
    }
    half2 values = FP4 ? BIT_CAST(half2, widened) * (half)FP4_DIVISOR
                       : BIT_CAST(half2, widened) - BIT_CAST(half2, zeros)[i % 2];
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
template <bool FP4 = false, typename T = half, int BITS>
DEVICE void dequantise_quarter(const unit_t<BITS>& unit, int quarter, bool may_have_zeros,
                               uint4 out_a[2]) {
  uint32_t scales = 0;
  uint32_t zeros = wide_middle_zeros<BITS, T>();
  if (BITS != 16) {
    int holder = (lane_index() & ~3) + quarter;
    scales = shuffle_bits(unit.scales, holder);
    if (may_have_zeros) zeros = shuffle_bits(widen_zeros<BITS, T>(unit.zeros), holder);
  }
  UNROLL for (int i = 0; i < 2; i++) {
    int step = quarter * 2 + i;
    out_a[i] = dequantise<BITS, FP4, T>(unit.vectors[step * BITS / 16], step, scales, zeros);
  }
}

// Adds a unit's products with one token to `rows`, the lane's part of the sums of rows g and g + 8.
// `b` has quarter t of the token in column 2t. Each lane then gets the sums of the very quarter
// whose scales it holds, and applies scale and zero once, not to every weight.
template <bool ZEROS, bool FP4, typename T = half, int BITS>
DEVICE void multiply_quarters(const unit_t<BITS>& unit, uint4 b, float2& rows) {
  float4 start = 0;
  if (!FP4) {
    uint4 minus_ones = PAIR_OF_MINUS_1<T>;
    start = multiply_tiles<T>(minus_ones, b[2], b[3], multiply_tiles<T>(minus_ones, b[0], b[1], 0));
    uint32_t zeros = ZEROS ? widen_zeros<BITS, T>(unit.zeros) : wide_middle_zeros<BITS, T>();
    start.even *= floats_of_pair<T>(zeros);
  }
  float2 scales = floats_of_pair<T>(unit.scales);
  UNROLL for (int quarter = 0; quarter < 4; quarter++) {
    float4 sums = start;
    UNROLL for (int i = 0; i < 2; i++) {
      int step = quarter * 2 + i;
      sums = multiply_tiles<T>(widen_values<BITS, FP4, T>(unit.vectors[step * BITS / 16], step),
                               b[2 * i], b[2 * i + 1], sums);
    }
    UNROLL for (int i = 0; i < 2; i++) {
      rows[i] = multiply_add_if(lane_index() % 4 == quarter, sums[2 * i], scales[i], rows[i]);
    }
  }
}

// Gives the operands of a unit in shared memory. Steps must come in order. Loading part of a vector
// would meet bank conflicts, so each step leaves the rest for the next.
template <int BITS, bool FP4, typename T>
struct UnitCursor {
  uint4 words = 0;
  uint32_t scales = 0;
  uint4 zeros = wide_middle_zeros<BITS, T>();  // of each quarter

  DEVICE int pair_of(int quarter, int group_shift) {
    return ((lane_index() & ~3) + quarter) >> group_shift;
  }

  // Before the first step of each unit, if the weight has zero points.
  DEVICE_METHOD void load_zeros(const unsigned char* unit, int group_shift) {
    const unsigned char* packed = unit + zeros_offset(BITS, group_shift);
    UNROLL for (int quarter = 0; quarter < 4; ++quarter) {
      int pair = pair_of(quarter, group_shift);
      zeros[quarter] =
          widen_zeros<BITS, T>(BITS == 4 ? packed[pair] : ((const uint16_t*)packed)[pair]);
    }
  }

  DEVICE_METHOD uint4 read(const unsigned char* unit, int step, int group_shift) {
    if (BITS != 16 && step % 2 == 0) {
      scales = ((const uint32_t*)(unit + scales_offset(BITS)))[pair_of(step / 2, group_shift)];
    }
    if (step * BITS % 16 == 0) words = ((const uint4*)unit)[step * BITS / 16 * 32 + lane_index()];
    return dequantise<BITS, FP4, T>(words, step, scales, zeros[step / 2]);
  }
};

#endif  // BROLLY_KERNELS_GEMM_FRAGMENT_CODEC_H_
