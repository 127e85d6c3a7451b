// float32 as the sum of two bf16, for matrix instructions that take no float32. Of the four
// products of two such sums, that of the low parts is left out, which errs by about 5e-6. bf16 has
// float32's range, so nothing is scaled.
#ifndef BROLLY_KERNELS_GEMM_SPLIT_H_
#define BROLLY_KERNELS_GEMM_SPLIT_H_

#include "kernels/arch/bfloat_pieces.h"

template <int N>
struct SplitFloats {
  Vector<bfloat, N> high;
  Vector<bfloat, N> low;
};

// Also gives the result as floats. Taking those from whole words keeps the conversions in pairs,
// which NVIDIA does four times as fast.
template <int N>
DEVICE Vector<bfloat, N> round_to_bfloat(Vector<float, N> values, Vector<float, N>& out_rounded) {
  typedef bfloat Parts __attribute__((ext_vector_type(N)));
  typedef uint32_t Pairs __attribute__((ext_vector_type((N + 1) / 2)));
  Parts parts = CONVERT(Parts, values);
  if constexpr (N == 1) {
    out_rounded = (float)parts[0];
  } else {
    Pairs pairs = BIT_CAST(Pairs, parts);
    UNROLL for (int i = 0; i < N; ++i) {
      uint32_t pair = pairs[i / 2];
      out_rounded[i] = BIT_CAST(float, i % 2 ? pair & 0xffff0000 : pair << 16);
    }
  }
  return parts;
}

constexpr float LARGEST_BFLOAT = 0x1.fep127f;

// For chips without a conversion to bf16, and with no branch.
template <int N>
DEVICE SplitFloats<N> split_by_truncating(Vector<float, N> values) {
  Vector<float, N> high;
  UNROLL for (int i = 0; i < N; ++i) {
    float value = values[i];
    float limit = __builtin_isinf(value) ? 1.0f : LARGEST_BFLOAT;
    high[i] =
        BIT_CAST(float, (BIT_CAST(uint32_t, clamp_magnitude(value, limit)) + 0x8000) & 0xffff0000);
  }
  return {truncate_to_bfloat<N>(high), nearly_round_to_bfloat<N>(values - high)};
}

// An infinity goes into the low part, which meets only high parts, beside a small high part of its
// sign. So it gives NaN just where it would in float32.
template <int N>
DEVICE SplitFloats<N> split_floats(Vector<float, N> values) {
  if (IS_AMD) return split_by_truncating<N>(values);
  Vector<float, N> rounded;
  Vector<bfloat, N> high = round_to_bfloat<N>(values, rounded);
  Vector<float, N> low = values - rounded;
  float check = low[0];
  UNROLL for (int i = 1; i < N; ++i) check += low[i];
  if (__builtin_expect(!(__builtin_fabsf(check) < LARGEST_BFLOAT), 0)) {
    Vector<float, N> finite;
    UNROLL for (int i = 0; i < N; ++i) {
      float value = values[i];
      float limit = __builtin_isinf(value) ? 1.0f : LARGEST_BFLOAT;
      finite[i] = clamp_magnitude(value, limit);
    }
    high = round_to_bfloat<N>(finite, rounded);
    low = values - rounded;
  }
  return {high, round_to_bfloat<N>(low, rounded)};
}

// Replaces the two halves of a piece by its high parts and its low ones. If INTERLEAVES, the
// halves' elements alternate in each.
template <bool INTERLEAVES>
DEVICE void split_in_place(void* first, void* second) {
  float8 values;
  values.lo = *(const float4*)first;
  values.hi = *(const float4*)second;
  SplitFloats<PIECE> parts = split_floats<PIECE>(INTERLEAVES ? values.s04152637 : values);
  *(uint4*)first = BIT_CAST(uint4, parts.high);
  *(uint4*)second = BIT_CAST(uint4, parts.low);
}

#endif  // BROLLY_KERNELS_GEMM_SPLIT_H_
