// The second of the two kernels of chunk_args.h. A wave owns 16 value columns of a state, which
// stay in its registers as sums from the first chunk to the last. They are the right side of every
// product, so only what all waves share passes through shared memory.
//
// The chunks follow each other, so a block's time is that of one wave's instructions. In a 16-bit
// type, further waves therefore stage each chunk while the one before it is multiplied.
#ifndef BROLLY_KERNELS_STATE_CHUNK_SCAN_H_
#define BROLLY_KERNELS_STATE_CHUNK_SCAN_H_

#include "kernels/state/chunk_tiles.h"

template <typename Tiles>
struct ChunkScan {
  using T = typename Tiles::T;
  using Sums = typename Tiles::Sums;
  using Fetched = typename Tiles::Fetched;
  static constexpr int STAGES = BROLLY_CHUNK_STAGES(sizeof(T));
  using Slab = StateSlab<CHUNK_KEYS, BROLLY_CHUNK_COLUMNS, STAGES * CHUNK_THREADS>;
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

  struct Values {
    T elements[SPANS][RIGHTS][PIECE];
  };

  // The stages take the slab's place while the state is in registers.
  struct Stage {
    typename Tiles::Heads keys, queries;
    typename Tiles::template Left<FOLD, 2 * CHUNK> carried_keys;
    typename Tiles::template Left<CHUNK, 2 * CHUNK> triangles;
    brolly_chunk_factors_t* factors;

    DEVICE_METHOD explicit Stage(unsigned chunk)
        : keys{(typename Tiles::Element*)(dynamic_shared() +
                                          chunk % STAGES * brolly_chunk_stage_bytes(sizeof(T)))},
          queries{keys.end()},
          carried_keys{queries.end()},
          triangles{carried_keys.end()},
          factors((brolly_chunk_factors_t*)triangles.end()) {}
  };

  const brolly_linear_attention_t& a;
  Slab slab;
  Sums state[KEY_SPANS];

  DEVICE_METHOD explicit ChunkScan(const brolly_linear_attention_t& arguments)
      : a(arguments), slab(a, (float*)dynamic_shared()) {}

  DEVICE int column(int index) {
    return (int)((unsigned)wave_index() % BROLLY_CHUNK_WAVES) * RIGHT_ROWS +
           Tiles::right_row(index);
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

  DEVICE void stage(const Next& next, Stage into) {
    auto [keys, queries, carried_keys, triangles, factors] = into;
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
  DEVICE_METHOD Values fetch_values(int64_t first, int length) const {
    Values values;
    const T* rows = (const T*)a.value.data + value_start(a, first, slab.head);
    int first_token = (int)unhoisted(Tiles::first_left(0));
    UNROLL for (int i = 0; i < SPANS * RIGHTS * PIECE; ++i) {
      int span = i / PIECE / RIGHTS, right = i / PIECE % RIGHTS;
      uint32_t token = min(first_token + span * LEFTS + i % PIECE, length - 1);
      uint32_t place = min(slab.first_column + column(right), a.value_size - 1);
      values.elements[span][right][i % PIECE] = rows[token * (uint32_t)a.value.stride + place];
    }
    return values;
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

  DEVICE_METHOD void advance(int64_t first, int length, Stage staged, const Values& values) {
    auto [keys, queries, carried_keys, triangles, factors] = staged;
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
          recalled[span][i][e] =
              (float)values.elements[span][i][e] - recall[e] * recalled[span][i][e];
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

  DEVICE_METHOD void load_slab() const {
    NO_UNROLL for (int turn = 0; turn < Slab::SHARE; turn += 2) {
      FetchedPiece near = slab.fetch(turn), far = slab.fetch(turn + 1);
      slab.stage(turn, near);
      slab.stage(turn + 1, far);
    }
    block_barrier();
  }

  DEVICE_METHOD void get_state() {
    UNROLL for (int i = 0; i < KEY_SPANS * RIGHTS; ++i) {
      state[i / RIGHTS][i % RIGHTS] = slab.get(column(i % RIGHTS), Tiles::first_left(i / RIGHTS));
    }
  }

  DEVICE_METHOD void set_state() const {
    UNROLL for (int i = 0; i < KEY_SPANS * RIGHTS; ++i) {
      slab.set((int)unhoisted(column(i % RIGHTS)), Tiles::first_left(i / RIGHTS),
               state[i / RIGHTS][i % RIGHTS]);
    }
  }
};

template <typename Tiles>
DEVICE void scan_chunks(const brolly_linear_attention_t& a) {
  using Scan = ChunkScan<Tiles>;
  using Stage = typename Scan::Stage;
  begin_kernel();
  Scan scan(a);
  brolly_token_span_t sequence = brolly_token_span(&a.sequences, scan.slab.state / a.value_heads);
  int first_run = brolly_first_run(&a.sequences, sequence.index, sequence.first, CHUNK);
  int chunks = divide_up(sequence.length, CHUNK);
  auto first = [&](int chunk) INLINED { return sequence.first + chunk * CHUNK; };
  auto left = [&](int chunk) INLINED { return sequence.length - chunk * CHUNK; };
  typename Scan::Next next;
  auto fetch = [&](int chunk)
                   INLINED { scan.fetch(next, first_run + chunk, first(chunk), left(chunk)); };
  auto fetch_values = [&](int chunk)
                          INLINED { return scan.fetch_values(first(chunk), left(chunk)); };
  scan.load_slab();
  if (Scan::STAGES == 1) {
    scan.get_state();
    NO_UNROLL for (int chunk = 0; chunk < chunks; ++chunk) {
      fetch(chunk);
      block_barrier();
      scan.stage(next, Stage(0));
      block_barrier();
      scan.advance(first(chunk), left(chunk), Stage(0), fetch_values(chunk));
    }
    block_barrier();
    scan.set_state();
  } else if (uniform_wave_index() < BROLLY_CHUNK_WAVES) {
    if (chunks) fetch(0);
    shared_barrier();  // the state has left the slab
    NO_UNROLL for (int chunk = 0; chunk < chunks; ++chunk) {
      typename Scan::Next fetched = next;
      fetch(min(chunk + 1, chunks - 1));
      scan.stage(fetched, Stage(chunk));
      shared_barrier();  // this stage is whole, and the other is free
    }
    shared_barrier();
  } else {
    scan.get_state();
    typename Scan::Values values;
    if (chunks) values = fetch_values(0);
    shared_barrier();
    NO_UNROLL for (int chunk = 0; chunk < chunks; ++chunk) {
      typename Scan::Values fetched = values;
      values = fetch_values(min(chunk + 1, chunks - 1));
      shared_barrier();
      scan.advance(first(chunk), left(chunk), Stage(chunk), fetched);
    }
    shared_barrier();  // nobody still reads a stage
    scan.set_state();
  }
  block_barrier();
  scan.slab.store();
}

#endif  // BROLLY_KERNELS_STATE_CHUNK_SCAN_H_
