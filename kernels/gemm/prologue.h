// The RMS norm in front of a product, a piece at a time.
#ifndef BROLLY_KERNELS_GEMM_PROLOGUE_H_
#define BROLLY_KERNELS_GEMM_PROLOGUE_H_

#include "kernels/arch/pieces.h"
#include "kernels/gemm/args.h"

// The whole block finds the factor that gives a row of x a mean square of 1. `sums` is shared
// memory for WAVES values, which must not be written again before the next barrier.
template <typename T>
DEVICE float norm_factor(const brolly_product_t& p, const T* row, float* sums) {
  float sum = wave_sum(sum_squares(row, p.format.k, thread_index(), THREADS));
  if (lane_index() == 0) sums[wave_index()] = sum;
  block_barrier();
  sum = 0;
  UNROLL for (int wave = 0; wave < WAVES; ++wave) sum += sums[wave];
  return inverse_sqrt(sum / (float)p.format.k + p.norm_epsilon);
}

// The whole block calls keep(index, piece) for `count` pieces of a row of x from `first_column` on,
// normalised if the product asks for it. Threads load LOADS pieces before they wait for any.
template <int LOADS, typename T, typename Keep>
DEVICE void for_each_input(const brolly_product_t& p, const T* row, int first_column, int count,
                           float factor, Keep keep) {
  NO_UNROLL for (int first = thread_index(); first < count; first += LOADS * THREADS) {
    Piece<T> pieces[LOADS];
    Piece<T> weights[LOADS] = {};
    UNROLL for (int i = 0; i < LOADS; ++i) {
      int column = first_column + (first + i * THREADS) * PIECE;
      if (first + i * THREADS >= count) continue;
      pieces[i] = load_piece(row + column, p.format.k - column);
      if (p.norm_weight)
        weights[i] = load_piece((const T*)p.norm_weight + column, p.format.k - column);
    }
    UNROLL for (int i = 0; i < LOADS; ++i) {
      if (first + i * THREADS >= count) continue;
      if (p.norm_weight) {
        pieces[i] =
            CONVERT(Piece<T>, CONVERT(float8, pieces[i]) * factor * CONVERT(float8, weights[i]));
      }
      keep(first + i * THREADS, pieces[i]);
    }
  }
}

#endif  // BROLLY_KERNELS_GEMM_PROLOGUE_H_
