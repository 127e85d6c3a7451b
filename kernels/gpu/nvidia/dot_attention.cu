// Flash attention over plain keys and values, with mma.sync. Each wave takes 16 queries, and the
// next tile of keys and values arrives while it works on one.
#include "kernels/args/dot_attention.h"
#include "kernels/gpu/nvidia/prompt.h"

enum { ROWS = BROLLY_DOT_QUERIES, THREADS = ROWS * 2 };

// A lane's pairs of a mask's row, laid out as its scores are. Keys from `count` on give zero.
template <int KEY_TILES>
DEVICE void load_mask(const half* row, bool is_constant, int count, half2 (&pairs)[KEY_TILES]) {
  int key = lane_index() % 4 * 2;
  if (is_constant) {
    half value = *row;
    UNROLL for (int i = 0; i < KEY_TILES; i++) pairs[i] = value;
  } else if (count >= KEY_TILES * 8 && (uintptr_t)row % 4 == 0) {
    UNROLL for (int i = 0; i < KEY_TILES; i++) pairs[i] = *(const half2*)(row + key + i * 8);
  } else {
    UNROLL for (int i = 0; i < KEY_TILES * 2; i++) {
      int at = key + i / 2 * 8 + i % 2;
      pairs[i / 2][i % 2] = at < count ? row[at] : (half)0;
    }
  }
}

// Scores stay in natural units until their peak is subtracted, as a mask may be the lowest float.
template <int D, int KEY_TILES>
DEVICE void weigh_part(int part, float4 (&scores)[KEY_TILES], running_t<D, 1>& running) {
  float peak = running.peaks[part];
  UNROLL for (int i = 0; i < KEY_TILES * 2; i++) {
    peak = __builtin_fmaxf(peak, scores[i / 2][part * 2 + i % 2]);
  }
  peak = wave_max<4>(peak);
  float decay = fast_exp(running.peaks[part] - peak);
  running.peaks[part] = peak;
  running.totals[part] *= decay;
  UNROLL for (int i = 0; i < KEY_TILES * 2; i++) {
    float weight = fast_exp(scores[i / 2][part * 2 + i % 2] - peak);
    scores[i / 2][part * 2 + i % 2] = weight;
    running.totals[part] += weight;
  }
  UNROLL for (int i = 0; i < D / 4; i++) running.sums[0][i / 2][part * 2 + i % 2] *= decay;
}

template <int D>
struct DotAttention {
  static constexpr int KEYS = BROLLY_DOT_KEYS(D);
  static constexpr int KEY_TILES = KEYS / 8;

  const brolly_dot_attention_t& a;
  int sequence;
  int head;
  int first_query;
  brolly_sight_t sight;

  DEVICE unsigned char* key_stage(int stage) {
    return dynamic_shared() + (ROWS + stage * 2 * KEYS) * D * 2;
  }

  DEVICE unsigned char* value_stage(int stage) {
    return key_stage(stage) + KEYS * D * 2;
  }

  DEVICE_METHOD half* row_of(const brolly_heads_t& x, int row) const {
    return (half*)x.data + brolly_row_start(&x, sequence, head, row);
  }

  // Rows past the last query repeat it, and are not stored.
  DEVICE_METHOD int query(int part) const {
    return min(first_query + wave_row<1>(part), a.queries - 1);
  }

  template <int COUNT>
  DEVICE_METHOD void start_rows(unsigned char* rows, const half* source, int64_t stride,
                                int columns, int first, int end) const {
    copy_cache_rows<D, COUNT, THREADS>(rows, source, (int)stride, columns, first, end,
                                       thread_index());
  }

  DEVICE_METHOD void hide_unseen(int first_key, float4 (&scores)[KEY_TILES]) const {
    first_key += lane_index() % 4 * 2;
    UNROLL for (int part = 0; part < 2; part++) {
      int lowest = query(part) + sight.lowest - first_key;
      int highest = min(query(part) + sight.highest, sight.end - 1) - first_key;
      UNROLL for (int i = 0; i < KEY_TILES * 2; i++) {
        int key = i / 2 * 8 + i % 2;
        if (key < lowest || key > highest) scores[i / 2][part * 2 + i % 2] = NEGATIVE_INFINITY;
      }
    }
  }

  DEVICE_METHOD void attend_tile(int first_key, int stage, const half* const (&masks)[2],
                                 running_t<D, 1>& running) const {
    half2 added[2][KEY_TILES] = {};
    if (a.mask.data) {
      UNROLL for (int part = 0; part < 2; part++) {
        load_mask(masks[part] + first_key * a.mask.column_stride, !a.mask.column_stride,
                  sight.end - first_key, added[part]);
      }
    }
    float4 scores[1][KEY_TILES] = {};
    score_keys<D>(dynamic_shared(), key_stage(stage), scores);
    UNROLL for (int i = 0; i < KEY_TILES; i++) {
      half4 four = __builtin_shufflevector(added[0][i], added[1][i], 0, 1, 2, 3);
      scores[0][i] = scores[0][i] * a.scale + CONVERT(float4, four);
    }
    bool sees_all = first_key + KEYS <= min(sight.end, first_query + sight.highest + 1) &&
                    first_key >= first_query + ROWS - 1 + sight.lowest;
    if (!sees_all) hide_unseen(first_key, scores[0]);
    UNROLL for (int part = 0; part < 2; part++) weigh_part(part, scores[0], running);
    add_values(scores, value_stage(stage), running);
  }

  DEVICE_METHOD void store(const running_t<D, 1>& running) const {
    UNROLL for (int part = 0; part < 2; part++) {
      float total = wave_sum<4>(running.totals[part]);
      float factor = total == 0 ? 0 : fast_reciprocal(total);
      int columns = first_query + wave_row<1>(part) < a.queries ? a.value_size : 0;
      uint32_t* output = (uint32_t*)row_of(a.output, query(part)) + lane_index() % 4;
      UNROLL for (int i = 0; i < D / 8; i++) {
        float4 sums = running.sums[0][i] * factor;
        if (i * 8 < columns) output[i * 4] = pack_halves(sums[part * 2], sums[part * 2 + 1]);
      }
    }
  }

  DEVICE_METHOD void compute() const {
    const half* keys = row_of(a.key, 0);
    const half* values = row_of(a.value, 0);
    auto start_tile = [&](int first, int stage) __attribute__((always_inline)) {
      start_rows<KEYS>(key_stage(stage), keys, a.key.row_stride, a.head_size, first, sight.end);
      start_rows<KEYS>(value_stage(stage), values, a.value.row_stride, a.value_size, first,
                       sight.end);
      commit_copies();
    };
    start_rows<ROWS>(dynamic_shared(), row_of(a.query, 0), a.query.row_stride, a.head_size,
                     first_query, a.queries);
    start_tile(sight.start, 0);
    const half* masks[2] = {row_of(a.mask, query(0)), row_of(a.mask, query(1))};
    bool has_queries = first_query + uniform_wave_index() * 16 < a.queries;
    running_t<D, 1> running = start_running<D, 1>();
    for (int first = sight.start, stage = 0; first < sight.end; first += KEYS, stage ^= 1) {
      // After the barrier this stage is whole, and nobody still reads the other.
      wait_for_copies<0>();
      block_barrier();
      if (first + KEYS < sight.end) start_tile(first + KEYS, stage ^ 1);
      if (has_queries) attend_tile(first, stage, masks, running);
    }
    wait_for_copies<0>();
    store(running);
  }
};

template <int D>
DEVICE void dot_attention(const brolly_dot_attention_t& a) {
  allow_next_kernel();
  int runs = (a.queries + ROWS - 1) / ROWS;
  int first_query = block_x() % runs * ROWS;
  int sequence = block_x() / runs / a.heads;
  int head = block_x() / runs % a.heads;
  wait_for_previous_kernel();
  brolly_sight_t sight =
      brolly_find_sight(&a, sequence, first_query, min(first_query + ROWS, a.queries) - 1);
  DotAttention<D>{a, sequence, head, first_query, sight}.compute();
}

KERNEL(mma_dot_attention_64, THREADS, 3, const brolly_dot_attention_t a) {
  dot_attention<64>(a);
}

KERNEL(mma_dot_attention_128, THREADS, 2, const brolly_dot_attention_t a) {
  dot_attention<128>(a);
}
