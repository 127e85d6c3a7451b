// The second of the two kernels of chunk_args.h. A wave owns 16 value columns of a state, which
// stay in its registers as sums from the first chunk to the last. They are the right side of every
// product, so only what all waves share passes through shared memory.
#ifndef BROLLY_KERNELS_STATE_CHUNK_SCAN_H_
#define BROLLY_KERNELS_STATE_CHUNK_SCAN_H_

#include "kernels/state/chunk_tiles.h"

template <typename Tiles>
struct ChunkScan {
  using T = typename Tiles::T;
  using Sums = typename Tiles::Sums;
  using Fetched = typename Tiles::Fetched;
  using Slab = StateSlab<CHUNK_KEYS, BROLLY_CHUNK_COLUMNS, CHUNK_THREADS>;
  static constexpr int LEFTS = Tiles::LEFTS, SPANS = Tiles::SPANS, RIGHTS = Tiles::RIGHTS;
  static constexpr int KEY_SPANS = CHUNK_KEYS / LEFTS;
  static constexpr int TRIANGLE_SHARE = 2 * CHUNK * CHUNK / PIECE / CHUNK_THREADS;
  static constexpr int FACTOR_QUADS = sizeof(brolly_chunk_factors_t) / sizeof(float4);
  // The halves of (c K)' lie side by side, as rows of 32 elements would share their banks.
  static constexpr int FOLD = CHUNK_KEYS / 2;

  // The thread's share of the next chunk, on its way to shared memory.
  struct Next {
    Fetched heads;
    Vector<float, Fetched::ROWS> carried;
    Piece<T> triangles[TRIANGLE_SHARE];
    float4 factors;
  };

  const brolly_linear_attention_t& a;
  Slab slab;
  // The tiles take the slab's place while the state is in registers.
  typename Tiles::Heads keys, queries;
  typename Tiles::template Left<FOLD, 2 * CHUNK> carried_keys;
  typename Tiles::template Left<CHUNK, 2 * CHUNK> triangles;
  brolly_chunk_factors_t* factors;
  Sums state[KEY_SPANS];

  DEVICE_METHOD explicit ChunkScan(const brolly_linear_attention_t& arguments)
      : a(arguments),
        slab(a, (float*)dynamic_shared()),
        keys{(typename Tiles::Element*)dynamic_shared()},
        queries{keys.end()},
        carried_keys{queries.end()},
        triangles{carried_keys.end()},
        factors((brolly_chunk_factors_t*)triangles.end()) {}

  DEVICE int column(int index) {
    return wave_index() * RIGHT_ROWS + Tiles::right_row(index);
  }

  DEVICE_METHOD void fetch(Next& next, int run, int first, int length) const {
    const brolly_chunk_factors_t* record = Tiles::record(a, run, slab.head);
    next.heads.fetch(a, first, length, slab.head);
    unsigned thread = unhoisted(thread_index()) % CHUNK_THREADS;
    next.carried = *(const decltype(next.carried)*)&record->carried[Fetched::token(0)];
    UNROLL for (int i = 0; i < TRIANGLE_SHARE; ++i) {
      next.triangles[i] =
          load_aligned((const T*)(record + 1) + (i * CHUNK_THREADS + thread) * PIECE);
    }
    next.factors = ((const float4*)record)[min(thread_index(), FACTOR_QUADS - 1)];
  }

  DEVICE_METHOD void stage(const Next& next) const {
    next.heads.stage(queries, keys);
    unsigned thread = unhoisted(thread_index()) % CHUNK_THREADS;
    UNROLL for (int j = 0; j < PIECE; ++j) {
      unsigned key = thread % TEAM * PIECE + j;
      Vector<float, Fetched::ROWS> across;
      UNROLL for (int i = 0; i < Fetched::ROWS; ++i) across[i] = (float)next.heads.keys[i][j];
      carried_keys.put(key % FOLD, key / FOLD * CHUNK + thread / TEAM * Fetched::ROWS,
                       across * next.carried);
    }
    UNROLL for (int i = 0; i < TRIANGLE_SHARE; ++i) {
      unsigned element = (i * CHUNK_THREADS + thread) * PIECE;
      triangles.put(element / (2 * CHUNK), element % (2 * CHUNK), next.triangles[i]);
    }
    if (thread_index() < FACTOR_QUADS) ((float4*)factors)[thread_index()] = next.factors;
  }

  // Loads have no branches, in which each would be waited for. A token or a column past the end
  // repeats the last one, and nothing comes of it: its key is zero, or it is never stored.
  DEVICE_METHOD void fetch_values(int64_t first, int length,
                                  T (&values)[SPANS][RIGHTS][PIECE]) const {
    const T* rows = (const T*)a.value.data + value_start(a, first, slab.head);
    int first_token = (int)unhoisted(Tiles::first_left(0));
    UNROLL for (int i = 0; i < SPANS * RIGHTS * PIECE; ++i) {
      int span = i / PIECE / RIGHTS, right = i / PIECE % RIGHTS;
      uint32_t token = min(first_token + span * LEFTS + i % PIECE, length - 1);
      uint32_t place = min(slab.first_column + column(right), a.value_size - 1);
      values[span][right][i % PIECE] = rows[token * (uint32_t)a.value.stride + place];
    }
  }

  DEVICE_METHOD void store_results(int64_t first, int length, const Sums (&results)[SPANS]) const {
    T* rows = (T*)a.y + (first * a.value_heads + slab.head) * a.value_size;
    uint32_t stride = a.value_heads * a.value_size;
    int first_token = (int)unhoisted(Tiles::first_left(0));
    UNROLL for (int i = 0; i < SPANS * RIGHTS; ++i) {
      int token = first_token + i / RIGHTS * LEFTS, place = slab.first_column + column(i % RIGHTS);
      int count = place < a.value_size ? length - token : 0;
      UNROLL for (int e = 0; e < PIECE; ++e) {
        if (e < count) rows[(token + e) * stride + place] = (T)results[i / RIGHTS][i % RIGHTS][e];
      }
    }
  }

  DEVICE_METHOD void advance(int64_t first, int length) {
    T values[SPANS][RIGHTS][PIECE];
    fetch_values(first, length, values);
    Sums recalled[SPANS] = {}, results[SPANS] = {}, changes[SPANS] = {};
    UNROLL for (int part = 0; part < KEY_SPANS; ++part) {
      auto right = Tiles::right_from(state[part]);
      UNROLL for (int span = 0; span < SPANS; ++span) {
        keys.multiply(span * LEFTS, part * LEFTS, right, recalled[span]);
        queries.multiply(span * LEFTS, part * LEFTS, right, results[span]);
      }
      UNROLL for (float8& sums : state[part]) sums *= factors->retention;
    }
    UNROLL for (int span = 0; span < SPANS; ++span) {
      float8 recall = load_aligned(&factors->recalled[Tiles::first_left(span)]);
      UNROLL for (int i = 0; i < RIGHTS; ++i) {
        results[span][i] *= load_aligned(&factors->read[Tiles::first_left(span)]);
        UNROLL for (int e = 0; e < PIECE; ++e) {
          recalled[span][i][e] = (float)values[span][i][e] - recall[e] * recalled[span][i][e];
        }
      }
      auto right = Tiles::right_from(recalled[span]);
      UNROLL for (int later = span; later < SPANS; ++later) {
        triangles.multiply(later * LEFTS, span * LEFTS, right, changes[later]);
      }
    }
    UNROLL for (int span = 0; span < SPANS; ++span) {
      auto right = Tiles::right_from(changes[span]);
      UNROLL for (int later = span; later < SPANS; ++later) {
        triangles.multiply(later * LEFTS, CHUNK + span * LEFTS, right, results[later]);
      }
      UNROLL for (int key = 0; key < CHUNK_KEYS; key += LEFTS) {
        carried_keys.multiply(key % FOLD, key / FOLD * CHUNK + span * LEFTS, right,
                              state[key / LEFTS]);
      }
    }
    // The products would otherwise sink past the stores' branches, and their operands spill.
    UNROLL for (int i = 0; i < RIGHTS; ++i) {
      UNROLL for (Sums& sums : state) sums[i][0] = settle(sums[i][0]);
      UNROLL for (Sums& sums : results) sums[i][0] = settle(sums[i][0]);
    }
    store_results(first, length, results);
  }

  DEVICE_METHOD void load_state() {
    NO_UNROLL for (int turn = 0; turn < Slab::SHARE; turn += 2) {
      FetchedPiece near = slab.fetch(turn), far = slab.fetch(turn + 1);
      slab.stage(turn, near);
      slab.stage(turn + 1, far);
    }
    block_barrier();
    UNROLL for (int i = 0; i < KEY_SPANS * RIGHTS; ++i) {
      state[i / RIGHTS][i % RIGHTS] = slab.get(column(i % RIGHTS), Tiles::first_left(i / RIGHTS));
    }
  }

  DEVICE_METHOD void store_state() const {
    block_barrier();
    UNROLL for (int i = 0; i < KEY_SPANS * RIGHTS; ++i) {
      slab.set((int)unhoisted(column(i % RIGHTS)), Tiles::first_left(i / RIGHTS),
               state[i / RIGHTS][i % RIGHTS]);
    }
    block_barrier();
    slab.store();
  }
};

template <typename Tiles>
DEVICE void scan_chunks(const brolly_linear_attention_t& a) {
  // Split operands leave no registers for the next chunk while this one is multiplied.
  constexpr bool FETCHES_AHEAD = Tiles::PARTS == 1;
  begin_kernel();
  ChunkScan<Tiles> scan(a);
  brolly_token_span_t sequence = brolly_token_span(&a.sequences, scan.slab.state / a.value_heads);
  int first_run = brolly_first_run(&a.sequences, sequence.index, sequence.first, CHUNK);
  typename ChunkScan<Tiles>::Next next;
  auto fetch = [&](int done) INLINED {
    scan.fetch(next, first_run + done / CHUNK, sequence.first + done, sequence.length - done);
  };
  scan.load_state();
  if (FETCHES_AHEAD && sequence.length > 0) fetch(0);
  NO_UNROLL for (int done = 0; done < sequence.length; done += CHUNK) {
    if (!FETCHES_AHEAD) fetch(done);
    block_barrier();
    scan.stage(next);
    block_barrier();
    if (FETCHES_AHEAD && done + CHUNK < sequence.length) fetch(done + CHUNK);
    scan.advance(sequence.first + done, sequence.length - done);
  }
  scan.store_state();
}

#endif  // BROLLY_KERNELS_STATE_CHUNK_SCAN_H_
