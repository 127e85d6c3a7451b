// The norm before a product, for kernels that have no prologue. A block takes a row.
#include "kernels/gemm/epilogue.h"
#include "kernels/gemm/gemm_args.h"
#include "kernels/gemm/prologue.h"

template <typename T>
DEVICE void normalise_row(const brolly_gemm_norm_t& arguments) {
  begin_kernel();
  SHARED float sums[WAVES];
  const brolly_product_t& p = arguments.product;
  int k = p.format.k;
  const T* x = (const T*)p.x + (int64_t)block_x() * k;
  T* normalised = (T*)arguments.normalised + (int64_t)block_x() * k;
  float factor = norm_factor(p, x, sums);
  for_each_input<4 / sizeof(T)>(p, x, 0, divide_up(k, PIECE), factor,
                                [&](int index, Piece<T> piece) INLINED {
                                  store_piece(normalised + index * PIECE, k - index * PIECE, piece);
                                });
}

#define INSTANCE(name, type)                                     \
  KERNEL(name, THREADS, 4, const brolly_gemm_norm_t arguments) { \
    normalise_row<ELEMENT(type)>(arguments);                     \
  }
#include "kernels/gemm/norm.inc"
