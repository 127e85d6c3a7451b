// The norm before a product and the epilogue after it, for kernels that cannot fuse them.
#include "kernels/gpu/portable/product_steps.h"

template <typename T>
DEVICE void normalise_rows(const brolly_product_norm_t& arguments) {
  begin_kernel();
  SHARED float sums[WAVES];
  const brolly_product_t& p = arguments.product;
  int k = p.format.k;
  for (int64_t row = block_x(); row < p.m; row += arguments.blocks) {
    const T* x = (const T*)p.x + row * k;
    T* normalised = (T*)arguments.normalised + row * k;
    float factor = norm_factor(p, x, sums);
    for_each_input<4 / sizeof(T)>(
        p, x, 0, divide_up(k, PIECE), factor, [&](int index, Piece<T> piece) INLINED {
          store_piece(normalised + index * PIECE, k - index * PIECE, piece);
        });
    block_barrier();  // the next row reuses `sums`
  }
}

KERNEL(product_norm_f16, THREADS, 4, const brolly_product_norm_t arguments) {
  normalise_rows<half>(arguments);
}

KERNEL(product_norm_f32, THREADS, 4, const brolly_product_norm_t arguments) {
  normalise_rows<float>(arguments);
}

KERNEL(product_norm_bf16, THREADS, 4, const brolly_product_norm_t arguments) {
  normalise_rows<bfloat>(arguments);
}

template <typename T>
DEVICE void finish_partials(const brolly_product_finish_t& arguments) {
  begin_kernel();
  const brolly_product_t& p = arguments.product;
  int n = p.format.n;
  int row_pieces = divide_up(n, PIECE);
  for (int64_t piece = (int64_t)block_x() * THREADS + thread_index(); piece < p.m * row_pieces;
       piece += (int64_t)arguments.blocks * THREADS) {
    int64_t row = piece / row_pieces;
    int column = (int)(piece - row * row_pieces) * PIECE;
    float8 sums = 0;
    float8 ups = 0;
    for (int split = 0; split < arguments.splits; ++split) {
      const float* partial = arguments.partials + partial_offset(p, split, row) + column;
      sums += load_piece(partial, n - column);
      if (p.format.gated) ups += load_piece(partial + n, n - column);
    }
    store_outputs<T>(p, row, column, sums, ups);
  }
}

KERNEL(product_finish_f16, THREADS, 4, const brolly_product_finish_t arguments) {
  finish_partials<half>(arguments);
}

KERNEL(product_finish_f32, THREADS, 4, const brolly_product_finish_t arguments) {
  finish_partials<float>(arguments);
}

KERNEL(product_finish_bf16, THREADS, 4, const brolly_product_finish_t arguments) {
  finish_partials<bfloat>(arguments);
}
