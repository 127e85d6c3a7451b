// Adds up the partial sums of a split GEMM or GEMV, and applies the epilogue. A team of lanes
// shares the splits of one piece, always in the same way, so that a run repeats bit for bit.
#include "kernels/gemm/scheduler.h"

template <typename T, bool GATED>
DEVICE void add_splits(const brolly_gemm_t& g) {
  const brolly_schedule_t& s = g.schedule;
  int thread = block_x() * THREADS + thread_index();
  int member = thread & (s.team - 1);
  int batch = thread >> __builtin_ctz(s.team);
  bool exists = batch < s.jobs;
  int column = brolly_take_digit(&batch, s.band_tiles) * PIECE;
  int row = brolly_take_digit(&batch, s.band_rows[0]);
  Outputs<T, GATED, PIECE, 1, RowPattern<1, 1>> outputs(
      g.epilogue,
      find_outputs<GATED>(g, g.loader == BROLLY_LOADER_IM2COL, batch, row, g.m, column));
  const float* partials = find_partials(g, 0, batch, row) + column;
  int64_t split_floats = (int64_t)s.jobs * PIECE;
  wait_for_previous_kernel();
  if (exists && member == 0) outputs.load();
  float8 sums[1] = {};
  _Pragma("unroll 4") for (int split = member; exists && split < s.splits; split += s.team) {
    sums[0] += load_aligned(partials + split * split_floats);
  }
  for (int mask = s.team / 2; mask; mask /= 2) {
    UNROLL for (int i = 0; i < PIECE; ++i) sums[0][i] += shuffle_xor(sums[0][i], mask);
  }
  if (exists && member == 0) outputs.store(sums);
}

// The schedule's jobs are pieces; a band is a row of them, and its rows are a batch's.
#define INSTANCE(name, type)                        \
  KERNEL(name, THREADS, 2, const brolly_gemm_t g) { \
    allow_next_kernel();                            \
    if (g.epilogue.gated) {                         \
      add_splits<ELEMENT(type), true>(g);           \
    } else {                                        \
      add_splits<ELEMENT(type), false>(g);          \
    }                                               \
  }
#include "kernels/gemm/split_k.inc"
