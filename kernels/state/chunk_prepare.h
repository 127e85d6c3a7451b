// The first of the two kernels of chunk_args.h. A block takes one chunk of one value head.
#ifndef BROLLY_KERNELS_STATE_CHUNK_PREPARE_H_
#define BROLLY_KERNELS_STATE_CHUNK_PREPARE_H_

#include "kernels/state/chunk_tiles.h"

// Rows are padded by one access, to spread them over the banks.
struct ChunkScratchpad {
  alignas(
      16) float decays[CHUNK][CHUNK + 4];  // [t][s]: how much of token s's unit key is left at t
  alignas(
      16) float overlaps[CHUNK][CHUNK + 4];  // [t][s]: how much of token s's update token t undoes
  float retentions[CHUNK];
  float rates[CHUNK];
  float query_factors[CHUNK];
  float key_factors[CHUNK];
};

// By the thread of token s.
DEVICE void multiply_decays(const brolly_linear_attention_t& a, ChunkScratchpad& pad, int s,
                            brolly_chunk_factors_t* factors) {
  float before = 1;
  float after = pad.key_factors[s];
  UNROLL for (int t = 0; t < CHUNK; ++t) {
    before *= t <= s ? pad.retentions[t] : 1;
    after *= t <= s ? 1 : pad.retentions[t];
    pad.decays[t][s] = t >= s ? after : 0;
  }
  factors->recalled[s] = a.rate.data ? before * pad.key_factors[s] : 0;
  factors->read[s] = before * pad.query_factors[s];
  factors->carried[s] = after;
  if (s == CHUNK - 1) factors->retention = before;
}

// Column s of T = (I + overlaps)^-1 diag(rates), by forward substitution in fp32.
template <typename T>
DEVICE void solve_column(const brolly_linear_attention_t& a, const ChunkScratchpad& pad, int s,
                         T* triangles) {
  float column[CHUNK];
  UNROLL for (int t = 0; t < CHUNK; ++t) column[t] = t == s ? pad.rates[s] : 0;
  if (a.rate.data) {
    UNROLL for (int t = 1; t < CHUNK; ++t) {
      UNROLL for (int first = 0; first < t; first += 4) {
        float4 overlaps = *(const float4*)&pad.overlaps[t][first];
        UNROLL for (int i = 0; i < 4; ++i) {
          if (first + i < t) column[t] -= overlaps[i] * column[first + i];
        }
      }
    }
  }
  UNROLL for (int t = 0; t < CHUNK; ++t) triangles[t * 2 * CHUNK + s] = (T)column[t];
}

template <typename Tiles>
DEVICE void prepare_chunk(const brolly_linear_attention_t& a) {
  using T = typename Tiles::T;
  SHARED ChunkScratchpad pad;
  begin_kernel();
  int number = block_x() / a.value_heads, head = block_x() % a.value_heads;
  brolly_run_t run = brolly_find_run(&a.sequences, number, CHUNK);
  if (run.length <= 0) return;
  int first = run.sequence.first + run.start;
  typename Tiles::Heads keys{(typename Tiles::Element*)dynamic_shared()}, queries{keys.end()};
  typename Tiles::Fetched fetched;
  fetched.fetch(a, first, run.length, head);
  Gates gates;
  if (thread_index() < run.length) gates.fetch(a, first + thread_index(), head);
  fetched.stage(queries, keys);
  auto factor = [&](Piece<T> piece) INLINED {
    return length_factor(a, team_sum(PlainInstructions::dot(piece, piece, 0)));
  };
  UNROLL for (int i = 0; i < fetched.ROWS; ++i) {
    float query_factor = a.scale * factor(fetched.queries[i]), key_factor = factor(fetched.keys[i]);
    if (team_lane() != 0) continue;
    pad.query_factors[fetched.token(i)] = query_factor;
    pad.key_factors[fetched.token(i)] = key_factor;
  }
  if (thread_index() < CHUNK) {
    pad.retentions[thread_index()] = gates.retention(a);
    pad.rates[thread_index()] = a.rate.data ? gates.rate(a) : 1;
  }
  block_barrier();

  brolly_chunk_factors_t* factors = Tiles::record(a, number, head);
  T* triangles = (T*)(factors + 1);
  if (thread_index() < CHUNK) multiply_decays(a, pad, thread_index(), factors);
  // Two waves make K K', and two Q K'.
  bool has_queries = wave_index() >= 2;
  int first_row = wave_index() % 2 * RIGHT_ROWS;
  typename Tiles::Sums dots[Tiles::SPANS] = {};
  NO_UNROLL for (int key = 0; key < a.key_size; key += Tiles::LEFTS) {
    auto right = (has_queries ? queries : keys).as_right(first_row, key);
    UNROLL for (int span = 0; span < Tiles::SPANS; ++span)
        keys.multiply(span * Tiles::LEFTS, key, right, dots[span]);
  }
  block_barrier();

  UNROLL for (int i = 0; i < Tiles::SPANS * Tiles::RIGHTS; ++i) {
    int t = first_row + Tiles::right_row(i % Tiles::RIGHTS),
        s = Tiles::first_left(i / Tiles::RIGHTS);
    float8 weights = dots[i / Tiles::RIGHTS][i % Tiles::RIGHTS] * load_aligned(&pad.decays[t][s]);
    if (has_queries) {
      store_aligned(triangles + t * 2 * CHUNK + CHUNK + s,
                    CONVERT(Piece<T>, weights * pad.query_factors[t]));
    } else {
      store_aligned(&pad.overlaps[t][s], weights * (pad.key_factors[t] * pad.rates[t]));
    }
  }
  block_barrier();
  if (thread_index() < CHUNK) solve_column(a, pad, thread_index(), triangles);
}

#endif  // BROLLY_KERNELS_STATE_CHUNK_PREPARE_H_
