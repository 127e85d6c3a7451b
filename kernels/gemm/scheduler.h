// Which part of a GEMM a block takes, and where its sums go.
//
// A main loop's Problem is a brolly_gemm_t, or a type derived from it that overloads find_job and
// store_sums, as the grouped GEMM of kernels/experts does.
#ifndef BROLLY_KERNELS_GEMM_SCHEDULER_H_
#define BROLLY_KERNELS_GEMM_SCHEDULER_H_

#include "kernels/gemm/epilogue.h"
#include "kernels/gemm/gemm_args.h"

struct Job {
  int tile;
  int split;
  int batch;
  int row;  // the tile's first, like the column
  int column;
  int first_k;
  int steps;
};

template <brolly_loader_t LOADER, int M, int N, int DEPTH>
DEVICE Job find_job(const brolly_gemm_t& g, int index) {
  const brolly_schedule_t& s = g.schedule;
  Job job = {};
  job.split = index;
  job.tile = index = brolly_take_digit(&job.split, s.tiles);
  job.first_k = job.split * s.split_depth;
  job.steps = (int)divide_up<unsigned>(min(s.split_depth, g.k - job.first_k), DEPTH);
  if constexpr (LOADER == BROLLY_LOADER_IM2COL) {
    // The groups of a pixel share cache lines.
    job.column = brolly_take_digit(&index, s.batch_tiles) * N;
    job.batch = brolly_take_digit(&index, g.batches.dims[0]);
    job.row = index * M;
    return job;
  }
  if constexpr (LOADER == BROLLY_LOADER_STRIDED) {
    job.batch = index;
    index = brolly_take_digit(&job.batch, s.batch_tiles);
  }
  int band = index;
  index = brolly_take_digit(&band, s.band_tiles);
  brolly_divisor_t rows = s.band_rows[0];
  brolly_divisor_t last_rows = s.band_rows[1];
  job.row =
      (band * rows.value + brolly_take_digit(&index, band == s.last_band ? last_rows : rows)) * M;
  job.column = index * N;
  return job;
}

// Of the sums from (row, column) on. The groups of a convolution lie side by side in y.
template <bool GATED>
DEVICE OutputPlace find_outputs(const brolly_gemm_t& g, bool is_grouped, int batch, int row,
                                int end_row, int column) {
  column >>= GATED;
  int y_column = is_grouped ? batch * g.n + column : column;
  int64_t y_row = is_grouped ? row : (int64_t)batch * g.m + row;
  return {y_row * g.epilogue.columns + y_column, y_column, end_row - row, (g.n >> GATED) - column};
}

DEVICE float* find_partials(const brolly_gemm_t& g, int split, int batch, int row) {
  int64_t matrix = (int64_t)split * g.batches.count + batch;
  return g.schedule.partials + (matrix * g.m + row) * brolly_partial_pitch(g.n);
}

// By the whole block. True in the one that finishes the tile last, which gets the sums of all
// splits, added in their own order so that a run repeats bit for bit. `spare` is shared memory.
// A Four is four floats or integers.
template <int BLOCK, int COUNT, typename Four>
DEVICE bool join_splits(const brolly_schedule_t& s, const Job& job, Four (&sums)[COUNT],
                        uint32_t* spare) {
  constexpr int SPLIT_VECTORS = COUNT * BLOCK;
  Four* partials =
      (Four*)s.partials + (int64_t)job.tile * s.splits * SPLIT_VECTORS + thread_index();
  UNROLL for (int i = 0; i < COUNT; ++i) {
    partials[job.split * SPLIT_VECTORS + i * BLOCK] = sums[i];
    sums[i] = 0;
  }
  block_barrier();
  if (thread_index() == 0) *spare = count_arrival(s.counters + job.tile);
  block_barrier();
  if (*spare != (uint32_t)s.splits - 1) return false;
  if (thread_index() == 0) s.counters[job.tile] = 0;
  // Enough splits at a time to keep sixteen loads in flight.
  constexpr int TOGETHER = COUNT < 16 ? 16 / COUNT : 1;
  NO_UNROLL for (int first = 0; first < s.splits; first += TOGETHER) {
    UNROLL for (int split = 0; split < TOGETHER; ++split) {
      bool exists = first + split < s.splits;
      const Four* other = partials + (exists ? first + split : first) * SPLIT_VECTORS;
      UNROLL for (int i = 0; i < COUNT; ++i) {
        Four part = other[i * BLOCK];
        sums[i] += exists ? part : 0;
      }
    }
  }
  return true;
}

// Stores a lane's sums, which begin at (row, column), for another kernel to add up.
template <typename Pattern, int SUMS, int ROWS>
DEVICE void store_partials(const brolly_gemm_t& g, const Job& job, int row, int end_row, int column,
                           const Vector<float, SUMS> (&sums)[ROWS]) {
  if (column >= g.n) return;
  float* at = find_partials(g, job.split, job.batch, row) + column;
  UNROLL for (int i = 0; i < ROWS; at += Pattern::gap(i++, brolly_partial_pitch(g.n))) {
    if (Pattern::row(i) < end_row - row) *(Vector<float, SUMS>*)at = sums[i];
  }
}

DEVICE bool leaves_partials(const brolly_schedule_t& s) {
  return s.partials && !s.counters;
}

template <typename T, bool GATED, typename Pattern, int SUMS, int ROWS>
DEVICE void store_outputs(const brolly_epilogue_t& e, OutputPlace place,
                          const Vector<float, SUMS> (&sums)[ROWS]) {
  Outputs<T, GATED, SUMS, ROWS, Pattern> outputs(e, place);
  outputs.load();
  outputs.store(sums);
}

// Takes a lane's sums, which begin at (row, column) of the tile, to wherever they go next.
template <typename T, brolly_loader_t LOADER, typename Pattern, bool MAY_GATE = true, int SUMS,
          int ROWS>
DEVICE void store_sums(const brolly_gemm_t& g, const Job& job, int row, int column,
                       const Vector<float, SUMS> (&sums)[ROWS]) {
  constexpr bool IS_GROUPED = LOADER == BROLLY_LOADER_IM2COL;
  row += job.row;
  column += job.column;
  if (leaves_partials(g.schedule)) {
    store_partials<Pattern>(g, job, row, g.m, column, sums);
  } else if (IS_GROUPED || !MAY_GATE || !g.epilogue.gated) {
    store_outputs<T, false, Pattern>(
        g.epilogue, find_outputs<false>(g, IS_GROUPED, job.batch, row, g.m, column), sums);
  } else {
    store_outputs<T, true, Pattern>(
        g.epilogue, find_outputs<true>(g, IS_GROUPED, job.batch, row, g.m, column), sums);
  }
}

#endif  // BROLLY_KERNELS_GEMM_SCHEDULER_H_
