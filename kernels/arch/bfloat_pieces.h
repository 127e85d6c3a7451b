// Conversions to bf16 for chips that have no instruction for it, on which the compiler's own takes
// five for each value.
#ifndef BROLLY_KERNELS_ARCH_BFLOAT_PIECES_H_
#define BROLLY_KERNELS_ARCH_BFLOAT_PIECES_H_

#include "kernels/arch/pieces.h"

// The upper halves of the floats.
template <int N>
DEVICE Vector<bfloat, N> truncate_to_bfloat(Vector<float, N> values) {
  typedef uint32_t Bits __attribute__((ext_vector_type(N)));
  typedef uint16_t Halves __attribute__((ext_vector_type(N)));
  typedef bfloat Parts __attribute__((ext_vector_type(N)));
  return BIT_CAST(Parts, CONVERT(Halves, BIT_CAST(Bits, values) >> 16));
}

// The factor adds between 0.35 and 0.71 of bf16's last place, so truncating then nearly rounds. It
// leaves what bf16 can hold as it is, infinities and NaNs too.
template <int N>
DEVICE Vector<bfloat, N> nearly_round_to_bfloat(Vector<float, N> values) {
  return truncate_to_bfloat<N>(values * (1 + 0x1.6ap-9f));
}

#endif  // BROLLY_KERNELS_ARCH_BFLOAT_PIECES_H_
