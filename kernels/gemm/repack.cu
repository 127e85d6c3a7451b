// Copies a matrix to where whole, aligned pieces can be loaded from it. A thread writes one.
#include "kernels/gemm/epilogue.h"
#include "kernels/gemm/gemm_args.h"

template <typename T>
DEVICE void repack(const brolly_repack_t& r) {
  begin_kernel();
  int batch = block_x() * THREADS + thread_index();
  if (batch >= r.pieces) return;
  // Adjacent threads read adjacent elements.
  int row = r.column_stride == 1 ? 0 : brolly_take_digit(&batch, r.rows);
  int column = brolly_take_digit(&batch, r.row_pieces) * PIECE;
  if (r.column_stride == 1) row = brolly_take_digit(&batch, r.rows);
  const T* source = (const T*)r.source + brolly_batch_offset(&r.batches, 0, batch) +
                    (int64_t)row * r.row_stride + (int64_t)column * r.column_stride;
  Piece<T> values;
  if (r.column_stride == 1 && column + PIECE <= r.columns && is_aligned(source)) {
    values = load_aligned(source);
  } else {
    UNROLL for (int i = 0; i < PIECE; ++i) {
      values[i] = column + i < r.columns ? source[(int64_t)i * r.column_stride] : (T)0;
    }
  }
  T* target =
      (T*)r.target + ((int64_t)batch * r.rows.value + row) * r.row_pieces.value * PIECE + column;
  store_aligned(target, values);
}

#define INSTANCE(name, type)                          \
  KERNEL(name, THREADS, 4, const brolly_repack_t r) { \
    repack<ELEMENT(type)>(r);                         \
  }
#include "kernels/gemm/repack.inc"
