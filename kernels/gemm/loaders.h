// Where a thread finds its pieces of an operand, whichever way they then travel.
//
// A thread takes LOADS pieces of each step's tile, in one column of pieces and ROW_STEP rows apart.
// step(take) calls take(i, address, exists) for each, and moves on along k. A piece that does not
// exist stands for zeros, and its address must not be read.
#ifndef BROLLY_KERNELS_GEMM_LOADERS_H_
#define BROLLY_KERNELS_GEMM_LOADERS_H_

#include "kernels/gemm/scheduler.h"

template <typename T, int LOADS, int DEPTH>
struct StridedLoader {
  const T* next;
  int stride;
  int row_step;
  int rows;  // that exist from `next` on, like the columns
  int columns;
  bool is_transposed;

  template <typename Take>
  DEVICE_METHOD void step(Take take) {
    // Written as a selection, this would be taken apart again for each piece.
    int existing = min(rows, min(columns, 1) * LOADS * row_step);
    const T* at = next;
    UNROLL for (int i = 0; i < LOADS; ++i, at += (uint64_t)(uint32_t)stride * (uint32_t)row_step) {
      take(i, at, i * row_step < existing);
    }
    next += is_transposed ? (int64_t)DEPTH * stride : DEPTH;
    rows -= is_transposed ? DEPTH : 0;
    columns -= is_transposed ? 0 : DEPTH;
  }
};

enum Operand { OPERAND_A, OPERAND_B };

// The thread's first piece is at that line and k of the job's tile.
template <typename T, brolly_loader_t LOADER, Operand OPERAND, int LOADS, int DEPTH>
DEVICE StridedLoader<T, LOADS, DEPTH> load_strided(const brolly_gemm_t& g, const Job& job,
                                                   bool is_transposed, int line, int k,
                                                   int row_step) {
  const brolly_matrix_t& matrix = OPERAND == OPERAND_A ? g.a : g.b;
  int lines = OPERAND == OPERAND_A ? g.m : g.n;
  line += OPERAND == OPERAND_A ? job.row : job.column;
  k += job.first_k;
  int row = is_transposed ? k : line;
  int column = is_transposed ? line : k;
  const T* next = (const T*)matrix.data + (int64_t)row * matrix.stride + column;
  if (LOADER == BROLLY_LOADER_STRIDED) next += brolly_batch_offset(&g.batches, OPERAND, job.batch);
  if (LOADER == BROLLY_LOADER_IM2COL) next += job.batch * g.batches.strides[OPERAND][0];
  return {next,
          matrix.stride,
          row_step,
          (is_transposed ? g.k : lines) - row,
          (is_transposed ? lines : g.k) - column,
          is_transposed};
}

template <typename T, int LOADS, int DEPTH>
struct Im2colLoader {
  const brolly_im2col_t& image;
  const T* group;
  int piece;
  brolly_corner_t corners[LOADS];

  DEVICE_METHOD Im2colLoader(const brolly_gemm_t& g, const Job& job, int line, int k, int row_step)
      : image(g.image),
        group((const T*)g.a.data + job.batch * g.image.input_pieces.value * PIECE),
        piece((int)((unsigned)(job.first_k + k) / PIECE)) {
    UNROLL for (int i = 0; i < LOADS; ++i) {
      corners[i] = brolly_find_corner(&image, job.row + line + i * row_step);
    }
  }

  template <typename Take>
  DEVICE_METHOD void step(Take take) {
    brolly_tap_t tap = brolly_find_tap(&image, piece);
    // Counted in bytes, each address is one multiply-add.
    const char* channels = (const char*)(group + tap.channel);
    uint32_t pixel_bytes = (uint32_t)image.pixel_stride * (uint32_t)sizeof(T);
    UNROLL for (int i = 0; i < LOADS; ++i) {
      take(i, (const T*)(channels + (uint64_t)(corners[i].index + tap.offset.index) * pixel_bytes),
           brolly_tap_is_inside(&image, corners[i], tap));
    }
    piece += DEPTH / PIECE;
  }
};

// The loader of an operand that is not packed.
template <typename T, brolly_loader_t LOADER, Operand OPERAND, int LOADS, int DEPTH>
DEVICE auto make_loader(const brolly_gemm_t& g, const Job& job, bool is_transposed, int line, int k,
                        int row_step) {
  if constexpr (LOADER == BROLLY_LOADER_IM2COL && OPERAND == OPERAND_A) {
    return Im2colLoader<T, LOADS, DEPTH>(g, job, line, k, row_step);
  } else {
    return load_strided<T, LOADER, OPERAND, LOADS, DEPTH>(g, job, is_transposed, line, k, row_step);
  }
}

template <typename T, brolly_loader_t LOADER, Operand OPERAND, int LOADS, int DEPTH>
using Loader = decltype(make_loader<T, LOADER, OPERAND, LOADS, DEPTH>(
    *(const brolly_gemm_t*)nullptr, Job{}, false, 0, 0, 0));

#endif  // BROLLY_KERNELS_GEMM_LOADERS_H_
