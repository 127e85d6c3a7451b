// A problem's tensors as typed rows, for the GPU's kernels.
#ifndef BROLLY_KERNELS_ATTENTION_OPERANDS_H_
#define BROLLY_KERNELS_ATTENTION_OPERANDS_H_

#include "kernels/arch/pieces.h"
#include "kernels/attention/query_tile.h"

// The types that rows name.
#define ELEMENT_F16 half
#define ELEMENT_BF16 bfloat
#define ELEMENT_F32 float

template <typename T>
DEVICE T* row_of(const brolly_heads_t& x, brolly_query_t query) {
  return (T*)x.data + brolly_query_offset(&x, query);
}

// Keeps the compiler from hoisting what follows from `value` out of a loop that is short of
// registers.
DEVICE int computed_here(int value) {
#if defined(__HIP__)
  asm volatile("" : "+v"(value));
#else
  asm volatile("" : "+r"(value));
#endif
  return value;
}

// block_x(), by way of every line of the kernel's arguments. On NVIDIA's chips the first read of
// each misses the constant cache, and that is better done while the previous kernel still runs.
template <typename Arguments>
DEVICE int block_after_arguments(const Arguments& arguments, const brolly_sdpa_t& a) {
  if (IS_AMD) return block_x();
  constexpr int WORDS = sizeof(Arguments) / 4;
  constexpr int LINE_WORDS = 16;
  const int32_t* words = (const int32_t*)&arguments;
  int all = words[WORDS - 1];
  UNROLL for (int i = 0; i < WORDS; i += LINE_WORDS) all |= words[i];
  return block_x() + (all & a.zero);
}

DEVICE int whole_pieces(int size) {
  return (size + PIECE - 1) & -PIECE;
}

// A piece of the row that is `row` rows after `rows`. A channel past the row's end gives zeros.
// If ALIGNED, every piece is whole and aligned, and such a channel repeats the last piece instead:
// the load then needs no branch, and the caller must discard it or multiply it by zero.
template <bool ALIGNED, typename T>
DEVICE Piece<T> load_row_piece(const T* rows, uint32_t row, int pitch, int size, int channel) {
  if (!ALIGNED) return load_piece(rows + (row * pitch + channel), size - channel);
  uint32_t bytes = (row * pitch + min(channel, whole_pieces(size) - PIECE)) * (uint32_t)sizeof(T);
  return load_aligned((const T*)((const uint8_t*)rows + bytes));
}

#endif  // BROLLY_KERNELS_ATTENTION_OPERANDS_H_
