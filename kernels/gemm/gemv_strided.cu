// The GEMV of two tensors (brolly_strided_gemv_t), which also serves matrices too small for a tile.
// The matrix is read once for each item's vectors, and those come through the cache.
#include "kernels/gemm/loaders.h"

struct Item {
  bool exists;
  int batch;
  int line;  // the first of the matrix, like the vector
  int vector;
};

template <int LINES, int VECTORS>
DEVICE Item find_item(const brolly_strided_gemv_t& p, int index) {
  Item item = {index < p.items, min(index, p.items - 1)};
  item.line = brolly_take_digit(&item.batch, p.matrix_items) * LINES;
  item.vector = brolly_take_digit(&item.batch, p.vector_items) * VECTORS;
  return item;
}

// One operand, within an item's batch.
template <typename T>
struct Side {
  const T* data;
  int lines;
  int64_t line_stride;
  int64_t k_stride;

  DEVICE_METHOD Side(const brolly_gemm_t& g, bool is_a, int batch) {
    brolly_matrix_t a = g.a;
    brolly_matrix_t b = g.b;
    brolly_matrix_t matrix = is_a ? a : b;
    data = (const T*)matrix.data + (is_a ? brolly_batch_offset(&g.batches, OPERAND_A, batch)
                                         : brolly_batch_offset(&g.batches, OPERAND_B, batch));
    lines = is_a ? g.m : g.n;
    line_stride = matrix.is_transposed ? 1 : matrix.stride;
    k_stride = matrix.is_transposed ? matrix.stride : 1;
  }

  // A line past the end repeats the last one, and its sums are dropped.
  DEVICE_METHOD const T* line(int index) const {
    return data + min(index, lines - 1) * line_stride;
  }
};

template <typename T>
DEVICE void store_sum(const brolly_strided_gemv_t& p, int batch, int line, int vector, float sum) {
  const brolly_gemm_t& g = p.gemm;
  int row = p.matrix_is_a ? line : vector;
  int column = p.matrix_is_a ? vector : line;
  if (row >= g.m || column >= g.n) return;
  if (g.schedule.partials) {
    find_partials(g, block_y(), batch, row)[column] = sum;
    return;
  }
  int64_t at = ((int64_t)batch * g.m + row) * g.n + column;
  store_output<T>(g.epilogue, at, column, sum, 0);
}

// Calls step(k, load) for k from `first` on, where load(address, count) gives a piece as floats.
// If every piece is whole and aligned, several steps' loads are in flight together.
template <typename T, int VECTORS, typename Step>
DEVICE void for_each_k(bool is_whole, int first, int end, int stride, Step step) {
  if (is_whole) {
#pragma unroll VECTORS == 1 ? 4 : 2
    for (int k = first; k < end; k += stride) {
      step(k, [](const T* at, int) INLINED { return CONVERT(float8, load_aligned(at)); });
    }
    return;
  }
  NO_UNROLL for (int k = first; k < end; k += stride) {
    step(k, [](const T* at, int count) INLINED {
      float8 piece;
      UNROLL for (int i = 0; i < PIECE; ++i) piece[i] = i < count ? (float)at[i] : 0;
      return piece;
    });
  }
}

// The lines of both operands run along memory, and a team lies within a wave.
template <typename T, int VECTORS>
DEVICE void multiply_lines(const brolly_strided_gemv_t& p, int first_k, int end_k) {
  int team = p.gemm.schedule.team;
  int shift = __builtin_ctz(team);
  int member = thread_index() & (team - 1);
  Item item = find_item<1, VECTORS>(p, block_x() * (THREADS >> shift) + (thread_index() >> shift));
  const T* line = Side<T>(p.gemm, p.matrix_is_a, item.batch).line(item.line);
  Side<T> other(p.gemm, !p.matrix_is_a, item.batch);
  const T* vectors[VECTORS];
  bool is_whole = end_k % PIECE == 0 && is_aligned(line);
  UNROLL for (int v = 0; v < VECTORS; ++v) {
    vectors[v] = other.line(item.vector + v);
    is_whole &= is_aligned(vectors[v]);
  }
  float8 sums[VECTORS] = {};
  for_each_k<T, VECTORS>(is_whole, first_k + member * PIECE, item.exists ? end_k : 0, team * PIECE,
                         [&](int k, auto load) INLINED {
                           float8 piece = load(line + k, end_k - k);
                           UNROLL for (int v = 0; v < VECTORS; ++v) {
                             sums[v] += piece * load(vectors[v] + k, end_k - k);
                           }
                         });
  float totals[VECTORS];
  UNROLL for (int v = 0; v < VECTORS; ++v) {
    totals[v] = PlainInstructions::sum_team(add_up(sums[v]), team);
  }
  NO_UNROLL for (int v = member; item.exists && v < VECTORS; v += team) {
    float total = totals[0];
    UNROLL for (int i = 1; i < VECTORS; ++i) total = v == i ? totals[i] : total;
    store_sum<T>(p, item.batch, item.line, item.vector + v, total);
  }
}

// Adjacent threads take adjacent pieces of lines, so a team is spread over the block.
template <typename T, int VECTORS>
DEVICE void multiply_transposed(const brolly_strided_gemv_t& p, int first_k, int end_k) {
  SHARED float shared[THREADS * PIECE] __attribute__((aligned(16)));
  int team = p.gemm.schedule.team;
  int items = THREADS >> __builtin_ctz(team);
  Item item = find_item<PIECE, VECTORS>(p, block_x() * items + (thread_index() & (items - 1)));
  Side<T> matrix(p.gemm, p.matrix_is_a, item.batch);
  Side<T> other(p.gemm, !p.matrix_is_a, item.batch);
  const T* lines = matrix.data + item.line;
  int count = matrix.lines - item.line;
  bool is_whole = count >= PIECE && is_aligned(lines) && matrix.k_stride * sizeof(T) % 16 == 0;
  float8 sums[VECTORS] = {};
  for_each_k<T, VECTORS>(is_whole, first_k + (thread_index() >> __builtin_ctz(items)),
                         item.exists ? end_k : 0, team, [&](int k, auto load) INLINED {
                           float8 piece = load(lines + k * matrix.k_stride, count);
                           UNROLL for (int v = 0; v < VECTORS; ++v) {
                             sums[v] +=
                                 piece * (float)other.line(item.vector + v)[k * other.k_stride];
                           }
                         });
  // The sums move down a place each turn, since registers cannot be indexed.
  NO_UNROLL for (int v = 0; v < VECTORS; ++v) {
    store_aligned(shared + thread_index() * PIECE, sums[0]);
    UNROLL for (int i = 1; i < VECTORS; ++i) sums[i - 1] = sums[i];
    block_barrier();
    NO_UNROLL for (int i = thread_index(); i < items * PIECE; i += THREADS) {
      Item own = find_item<PIECE, VECTORS>(p, block_x() * items + i / PIECE);
      float total = 0;
      for (int member = 0; member < team; ++member) total += shared[member * items * PIECE + i];
      if (own.exists) store_sum<T>(p, own.batch, own.line + i % PIECE, own.vector + v, total);
    }
    block_barrier();
  }
}

// Block y is the split.
#define INSTANCE(name, type, is_transposed, vectors)                  \
  KERNEL(name, THREADS, 2, const brolly_strided_gemv_t p) {           \
    begin_kernel();                                                   \
    int first_k = block_y() * p.gemm.schedule.split_depth;            \
    int end_k = min(first_k + p.gemm.schedule.split_depth, p.gemm.k); \
    if constexpr (is_transposed) {                                    \
      multiply_transposed<ELEMENT(type), vectors>(p, first_k, end_k); \
    } else {                                                          \
      multiply_lines<ELEMENT(type), vectors>(p, first_k, end_k);      \
    }                                                                 \
  }
#include "kernels/gemm/gemv_strided.inc"
