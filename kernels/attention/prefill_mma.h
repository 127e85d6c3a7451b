// The Engine of prefill.h for mma.sync. The queries stay in shared memory, and keys and values go
// round BUFFERS buffers each. Smaller heads than D are padded with zeros.
#ifndef BROLLY_KERNELS_ATTENTION_PREFILL_MMA_H_
#define BROLLY_KERNELS_ATTENTION_PREFILL_MMA_H_

#include "kernels/attention/prefill_fragments.h"

// A wave has TILES tiles of 16 queries, and registers for 256 channels of their output. Beyond
// that, several waves score the same queries.
template <typename T, typename HeadType, int D, int BLOCK_QUERIES, int TILES, int STEP_KEYS,
          int BUFFERS, bool ADJUSTING>
struct MmaEngine : FragmentEngine<T, TILES> {
  using Fragments = FragmentEngine<T, TILES>;
  using Head = HeadType;
  static constexpr int PARTS = BROLLY_MMA_PREFILL_PARTS(D);
  static constexpr int CHANNELS = D / PARTS;
  static constexpr int QUERIES = BLOCK_QUERIES;
  static constexpr int KEYS = STEP_KEYS;
  static constexpr int WAVES = BROLLY_MMA_PREFILL_WAVES(D, QUERIES, TILES);
  static constexpr int SUM_PIECES = CHANNELS / 32;
  static constexpr bool ADJUSTS = ADJUSTING;
  static constexpr bool SPARES_ARITHMETIC = false;
  static constexpr bool PREFETCHES_MASK = true;
  using Scores = float8[KEYS / 32][2 * TILES];

  const brolly_sdpa_t& a;
  const PrefillTask task;
  Head keys;
  Head values;
  bool is_active;

  DEVICE_METHOD MmaEngine(const brolly_sdpa_t& problem, const PrefillTask& own)
      : a(problem),
        task(own),
        keys(key_head<Head>(a, task.tile)),
        values(value_head<Head>(a, task.tile)),
        is_active(Fragments::uniform(first_query()) < task.tile.count) {}

  DEVICE int first_query() {
    return wave_index() / PARTS * TILES * 16;
  }

  DEVICE int query_index(int i) {
    return first_query() + i * 8 + lane_index() / 4;
  }

  DEVICE int first_channel() {
    return wave_index() % PARTS * CHANNELS;
  }

  DEVICE_METHOD bool has_queries() const {
    return is_active;
  }

  DEVICE_METHOD unsigned char* buffer(bool of_values, int first_key) const {
    int index = (unsigned)(first_key - task.keys.start) / KEYS % BUFFERS * 2 + of_values;
    return dynamic_shared() + (QUERIES + index * KEYS) * D * 2;
  }

  // One group of copies, which is empty past the last key.
  DEVICE_METHOD void fill(bool of_values, int first_key) const {
    if (first_key < task.keys.end) {
      copy_kv_rows<D, KEYS, WAVES * 32, true>(buffer(of_values, first_key),
                                              of_values ? values : keys, first_key, task.keys.end,
                                              0, thread_index());
    }
    commit_copies();
  }

  // After this the oldest buffer is whole, and nobody still reads the one before it.
  DEVICE void await_buffer() {
    wait_for_copies<2 * BUFFERS - 2>();
    block_barrier();
  }

  // A wave copies its own queries and channels. Each lane finds one row, and tells the others.
  DEVICE_METHOD void copy_queries() const {
    constexpr int ROW_PIECES = CHANNELS / 8;
    brolly_query_t query = brolly_tile_query(&a, task.tile, first_query() + lane_index());
    uint2 offset = BIT_CAST(uint2, brolly_query_offset(&a.query, query));
    int piece = first_channel() / 8 + lane_index() % ROW_PIECES;
    UNROLL for (int i = 0; i < TILES * 16; i += 32 / ROW_PIECES) {
      int row = i + lane_index() / ROW_PIECES;
      uint2 own = {shuffle_bits(offset.x, row), shuffle_bits(offset.y, row)};
      copy_async(swizzled<D>(dynamic_shared(), first_query() + row, piece),
                 (const T*)a.query.data + piece * 8 + BIT_CAST(int64_t, own),
                 piece * 8 < a.head_size);
    }
  }

  DEVICE_METHOD void start() const {
    if (has_queries()) copy_queries();
    UNROLL for (int i = 0; i < 2 * BUFFERS - 1; i++) fill(i % 2, task.keys.start + i / 2 * KEYS);
  }

  DEVICE void finish() {
    wait_for_copies<0>();
  }

  DEVICE_METHOD void score(int first_key, Scores& scores) const {
    await_buffer();
    fill(true, first_key + (BUFFERS - 1) * KEYS);
    // Left undefined, they would hold their registers all round the loop.
    __builtin_memset(scores, 0, sizeof(scores));
    if (!has_queries()) return;
    int lane = lane_index();
    unsigned char* rows = buffer(false, first_key);
    float4 c[TILES][KEYS / 8] = {};
    UNROLL for (int step = 0; step < D / 16; step++) {
      uint4 q[TILES];
      UNROLL for (int t = 0; t < TILES; t++) {
        q[t] = load_matrices(
            swizzled<D>(dynamic_shared(), lane % 16, lane / 16, first_query() + t * 16, step * 2));
      }
      UNROLL for (int i = 0; i < KEYS / 8; i += 2) {
        uint4 k = load_matrices(
            swizzled<D>(rows, lane / 16 * 8 + lane % 8, lane / 8 % 2, i * 8, step * 2));
        UNROLL for (int t = 0; t < TILES; t++) {
          c[t][i] = multiply_tiles<T>(q[t], k[0], k[1], c[t][i]);
          c[t][i + 1] = multiply_tiles<T>(q[t], k[2], k[3], c[t][i + 1]);
        }
      }
    }
    Fragments::to_pieces(c, scores);
  }

  DEVICE_METHOD void add_values(int first_key, const Scores& weights,
                                float8 (&sums)[SUM_PIECES][2 * TILES]) const {
    await_buffer();
    fill(false, first_key + BUFFERS * KEYS);
    if (!has_queries()) return;
    unsigned char* rows = buffer(true, first_key) + first_channel() * 2;
    float4 c[TILES][CHANNELS / 8];
    Fragments::to_fragments(sums, c);
    UNROLL for (int step = 0; step < KEYS / 16; step++) {
      uint4 w[TILES];
      UNROLL for (int t = 0; t < TILES; t++) w[t] = Fragments::pack_weights(weights, t, step);
      UNROLL for (int i = 0; i < CHANNELS / 8; i += 2) {
        uint4 v = load_matrices_transposed(
            swizzled<D>(rows, lane_index() % 16, lane_index() / 16, step * 16, i));
        UNROLL for (int t = 0; t < TILES; t++) {
          c[t][i] = multiply_tiles<T>(w[t], v[0], v[1], c[t][i]);
          c[t][i + 1] = multiply_tiles<T>(w[t], v[2], v[3], c[t][i + 1]);
        }
      }
    }
    Fragments::to_pieces(c, sums);
  }
};

#define INSTANCE(name, type, problems, head_size, queries, tiles, keys, buffers, adjusts, blocks,  \
                 rate)                                                                             \
  KERNEL(name, BROLLY_MMA_PREFILL_WAVES(head_size, queries, tiles) * 32, blocks,                   \
         const brolly_prefill_t p) {                                                               \
    using T = ELEMENT_##type;                                                                      \
    run_block_task<                                                                                \
        MmaEngine<T, HEAD_##problems<T>, head_size, queries, tiles, keys, buffers, (adjusts)>>(p); \
  }

#endif  // BROLLY_KERNELS_ATTENTION_PREFILL_MMA_H_
