// The product of codes for few rows or tiny matrices. An item is a piece of a row of y, and a team
// of threads shares its k. Rows are neighbours, so the caches serve all but the first.
#include "kernels/integer/outputs.h"

// The team's first thread gets the totals. Needs the whole block.
DEVICE void add_team(uint32_t (&sums)[PIECE], uint32_t& a_sum, int team) {
  NO_UNROLL for (int mask = min(team, WAVE_SIZE) / 2; mask; mask /= 2) {
    UNROLL for (int i = 0; i < PIECE; ++i) sums[i] += shuffle_xor_bits(sums[i], mask);
    a_sum += shuffle_xor_bits(a_sum, mask);
  }
  if (team <= WAVE_SIZE) return;
  SHARED uint32_t parts[WAVES][PIECE + 1];
  if (lane_index() == 0) {
    UNROLL for (int i = 0; i < PIECE; ++i) parts[wave_index()][i] = sums[i];
    parts[wave_index()][PIECE] = a_sum;
  }
  block_barrier();
  if (thread_index() & (team - 1)) return;
  NO_UNROLL for (int wave = wave_index() + 1; wave < wave_index() + team / WAVE_SIZE; ++wave) {
    UNROLL for (int i = 0; i < PIECE; ++i) sums[i] += parts[wave][i];
    a_sum += parts[wave][PIECE];
  }
}

KERNEL(integer_gemv, THREADS, 2, const brolly_integer_gemm_t p) {
  const brolly_gemm_t& g = p.gemm;
  int team = g.schedule.team;
  int thread = block_x() * THREADS + thread_index();
  int member = thread & (team - 1);
  int batch = thread >> __builtin_ctz(team);
  bool exists = batch < g.schedule.jobs;
  int row = brolly_take_digit(&batch, g.schedule.band_rows[0]);
  int column = brolly_take_digit(&batch, p.across) * PIECE;
  int pieces = g.k / PIECE;
  const uint4* a =
      (const uint4*)g.a.data + (brolly_batch_offset(&g.batches, 0, batch) + row) * pieces;
  const uint4* b =
      (const uint4*)g.b.data + (brolly_batch_offset(&g.batches, 1, batch) + column) * pieces;
  uint32_t sums[PIECE] = {};
  uint32_t a_sum = 0;
  begin_kernel();
  NO_UNROLL for (int piece = member; exists && piece < pieces; piece += team) {
    uint4 lines[PIECE];
    UNROLL for (int i = 0; i < PIECE; ++i) {
      lines[i] = b[(int64_t)min(i, g.n - 1 - column) * pieces + piece];
    }
    uint4 codes = a[piece] ^ sign_flip(p);
    UNROLL for (int i = 0; i < PIECE; ++i) sums[i] = dot16(codes, lines[i], sums[i]);
    a_sum = dot16(codes, EVERY_BYTE, a_sum);
  }
  add_team(sums, a_sum, team);
  if (!exists || member != 0) return;
  CodeOutputs<BROLLY_LOADER_STRIDED>(p, batch, column).store(row, sums, a_sum, 2 * g.k);
}
