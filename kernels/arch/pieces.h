// Rows as pieces of eight elements, which move in 16-byte accesses wherever the address allows.
#ifndef BROLLY_KERNELS_ARCH_PIECES_H_
#define BROLLY_KERNELS_ARCH_PIECES_H_

#include "kernels/arch/gpu.h"

#define NO_UNROLL _Pragma("nounroll")
// For lambdas: one left as a call would move the arrays that it captures from registers to memory.
#define INLINED __attribute__((always_inline))

constexpr int THREADS = BROLLY_PORTABLE_THREADS;
constexpr int WAVES = THREADS / WAVE_SIZE;
constexpr int PIECE = BROLLY_PIECE;

template <typename T, int N>
using Vector = T __attribute__((ext_vector_type(N)));

template <typename T>
using Piece = Vector<T, PIECE>;

template <typename I>
DEVICE I divide_up(I a, I b) {
  return (a + b - 1) / b;
}

// Of numbers below 2^24, which AMD multiplies four times as fast.
DEVICE uint32_t small_product(uint32_t a, uint32_t b) {
  __builtin_assume(a < 1 << 24 && b < 1 << 24);
  return a * b;
}

// AMD's compiler moves no instruction across this point.
DEVICE void end_region(void) {
#if defined(__HIP__)
  __builtin_amdgcn_sched_barrier(0);
#endif
}

DEVICE bool is_aligned(const void* address) {
  return (uintptr_t)address % 16 == 0;
}

// A piece of fp32 is two accesses, so it too needs an alignment of only 16 bytes.
DEVICE half8 load_aligned(const half* at) {
  return *(const half8*)at;
}

DEVICE bfloat8 load_aligned(const bfloat* at) {
  return BIT_CAST(bfloat8, *(const uint4*)at);
}

DEVICE float8 load_aligned(const float* at) {
  const float4* halves = (const float4*)at;
  return __builtin_shufflevector(halves[0], halves[1], 0, 1, 2, 3, 4, 5, 6, 7);
}

// Zeros if the piece does not exist, and `at` is then not read.
template <typename T>
DEVICE Piece<T> load_if_exists(const T* at, bool exists) {
#if defined(__HIP__)
  return load_aligned(address_or_zeros(at, exists));
#else
  return exists ? load_aligned(at) : (T)0;
#endif
}

DEVICE void store_aligned(half* at, half8 piece) {
  *(half8*)at = piece;
}

DEVICE void store_aligned(bfloat* at, bfloat8 piece) {
  *(uint4*)at = BIT_CAST(uint4, piece);
}

DEVICE void store_aligned(float* at, float8 piece) {
  ((float4*)at)[0] = piece.lo;
  ((float4*)at)[1] = piece.hi;
}

// Reads the first `count` elements, any number, and gives zero for the rest. The slow path shifts
// them in, because indexing the piece would move it from registers to memory.
DEVICE float8 load_piece(const float* at, int count) {
  if (__builtin_expect(count >= PIECE && is_aligned(at), 1)) return load_aligned(at);
  float8 piece = 0;
  NO_UNROLL for (int i = min(count, PIECE) - 1; i >= 0; --i) {
    piece = piece.s70123456;
    piece[0] = at[i];
  }
  return piece;
}

// Shifts whole words, or each element would take a register of its own on the fast path too.
DEVICE half8 load_piece(const half* at, int count) {
  uint4 words = 0;
  if (__builtin_expect(count >= PIECE && is_aligned(at), 1)) {
    words = *(const uint4*)at;
  } else {
    NO_UNROLL for (int i = min(count, PIECE) - 1; i >= 0; --i) {
      words = words << 16 | words.wxyz >> 16;
      words.x |= ((const uint16_t*)at)[i];
    }
  }
  return BIT_CAST(half8, words);
}

DEVICE bfloat8 load_piece(const bfloat* at, int count) {
  return BIT_CAST(bfloat8, load_piece((const half*)at, count));
}

template <typename T>
DEVICE void store_piece(T* at, int count, Piece<T> piece) {
  if (__builtin_expect(count >= PIECE && is_aligned(at), 1)) return store_aligned(at, piece);
  NO_UNROLL for (int i = 0; i < min(count, PIECE); ++i) {
    at[i] = piece[0];
    piece = piece.s12345670;
  }
}

template <typename T>
DEVICE float8 load_floats(const T* at, int count) {
  return CONVERT(float8, load_piece(at, count));
}

template <typename T>
DEVICE void store_floats(T* at, int count, float8 values) {
  store_piece(at, count, CONVERT(Piece<T>, values));
}

// The arithmetic and the weight loads that every GPU has. A family may offer better ones.
struct PlainInstructions {
  template <typename A, typename B>
  DEVICE float dot(A a, B b, float sum) {
    UNROLL for (int i = 0; i < PIECE; ++i) sum += (float)a[i] * (float)b[i];
    return sum;
  }

  // Over each aligned team of lanes, a power of two. Needs every lane of the wave.
  DEVICE float sum_team(float value, int team) {
    for (int mask = team / 2; mask; mask /= 2) value += shuffle_xor(value, mask);
    return value;
  }

  DEVICE uint4 load_once(const uint4* at) {
    return *at;
  }
};

// The sum of the squares of a row's pieces `first`, `first + step` and so on.
template <typename T>
DEVICE float sum_squares(const T* row, int size, int first, int step) {
  float sum = 0;
  NO_UNROLL for (int column = first * PIECE; column < size; column += 2 * step * PIECE) {
    Piece<T> near = load_piece(row + column, size - column);
    Piece<T> far = load_piece(row + column + step * PIECE, size - column - step * PIECE);
    sum = PlainInstructions::dot(far, far, PlainInstructions::dot(near, near, sum));
  }
  return sum;
}

#endif  // BROLLY_KERNELS_ARCH_PIECES_H_
