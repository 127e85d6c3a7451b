// The decode loop for NVIDIA's tensor cores. Smaller heads than D are padded with zeros.
//
// Blocks split the live keys, and the last to finish merges their results. Within a block each wave
// streams its own keys and values, and needs no barrier. A kernel that UPDATES also normalises,
// rotates and appends its one token, and fetches its first keys while the previous kernel still
// runs, on a guess of the live length. A general kernel does so whenever the problem has an update.
#ifndef BROLLY_KERNELS_ATTENTION_DECODE_MMA_H_
#define BROLLY_KERNELS_ATTENTION_DECODE_MMA_H_

#include "kernels/attention/gpu_args.h"
#include "kernels/attention/online_softmax.h"
#include "kernels/attention/tiles_nvidia.h"

enum { QUERIES = BROLLY_DECODE_QUERIES, KEY_ROW = QUERIES, VALUE_ROW, FRESH_ROWS };

// The block's keys.
struct span_t {
  int first;
  int end;
  int stored;  // keys from here on are not in memory; with an update, this is the new one
  int splits;  // that have keys
};

template <int KEYS>
DEVICE span_t find_span(const brolly_decode_t& s, int start, int end, int stored) {
  int passes = max((end - start + KEYS - 1) / KEYS, 1);
  // A second pass costs less than merging two blocks.
  int passes_per_split = passes <= 2 ? 2 : (passes + s.splits - 1) / s.splits;
  int first = start + block_y() * passes_per_split * KEYS;
  return {first, min(first + passes_per_split * KEYS, end), stored,
          (passes + passes_per_split - 1) / passes_per_split};
}

// A wave's ROWS keys or values in shared memory.
template <int D, int ROWS, typename Head>
struct buffer_t {
  unsigned char* rows;
  Head head;

  DEVICE_METHOD void start(const span_t& span, int first) const {
    if (first < span.end) {
      copy_kv_rows<D, ROWS, 32, false>(rows, head, first, span.stored, 0, lane_index());
    }
    commit_copies();
  }

  // Waits for the rows, while the other buffer's stay in flight, and puts the new row among them.
  DEVICE_METHOD void finish(const span_t& span, int first, bool updates, const void* fresh) const {
    wait_for_copies<1>();
    wave_barrier();
    if (!updates || span.stored >= first + ROWS) return;
    if (lane_index() < D / 8) {
      *(uint4*)swizzled<D>(rows, span.stored - first, lane_index()) =
          ((const uint4*)fresh)[lane_index()];
    }
    wave_barrier();
  }
};

// Writes one normalised and rotated head, padded with zeros, by a whole wave.
template <int D, typename T>
DEVICE void prepare_head(const brolly_attention_t& a, const T* source, const T* norm_weight,
                         int rotary_width, int position, T* out_row) {
  int pairs = rotary_width / 2;
  const T* cos = (const T*)a.update.cos + (int64_t)position * pairs;
  const T* sin = (const T*)a.update.sin + (int64_t)position * pairs;
  // A lane takes both values of a rotary pair, or two neighbours past the rotary width.
  int index[D / 64][2];
  T values[D / 64][2], weights[D / 64][2], turn[D / 64][2];
  UNROLL for (int i = 0; i < D / 64; i++) {
    int pair = i * 32 + lane_index();
    bool apart = pair < pairs && !a.update.rotary_interleaved;
    bool exists = pair * 2 < a.sdpa.head_size;
    UNROLL for (int j = 0; j < 2; j++) {
      index[i][j] = apart ? pair + j * pairs : pair * 2 + j;
      values[i][j] = exists ? source[index[i][j]] : (T)0;
      weights[i][j] = exists && norm_weight ? norm_weight[index[i][j]] : (T)1;
    }
    turn[i][0] = pair < pairs ? cos[pair] : (T)1;
    turn[i][1] = pair < pairs ? sin[pair] : (T)0;
  }
  float factor = 1;
  if (norm_weight) {
    float squares = 0;
    UNROLL for (int i = 0; i < D / 32; i++) {
      squares += (float)values[i / 2][i % 2] * (float)values[i / 2][i % 2];
    }
    factor = inverse_sqrt(wave_sum(squares) * fast_reciprocal((float)a.sdpa.head_size) +
                          a.update.norm_epsilon);
  }
  UNROLL for (int i = 0; i < D / 64; i++) {
    float x = (float)values[i][0] * factor * (float)weights[i][0];
    float y = (float)values[i][1] * factor * (float)weights[i][1];
    out_row[index[i][0]] = (T)(x * (float)turn[i][0] - y * (float)turn[i][1]);
    out_row[index[i][1]] = (T)(y * (float)turn[i][0] + x * (float)turn[i][1]);
  }
}

// A wave's softmax so far. `peak` and `total` are those of query g, the latter spread over its four
// lanes. Queries are the columns of `sums`, so that no half of a tile goes to waste.
template <int D>
struct running_t {
  float peak;
  float total;
  float4 sums[D / 16];
};

// Scores for query g and the keys 8i + 2t and the next. `query` is the lane's row for
// load_matrices.
template <int D, int ROWS, typename T>
DEVICE void score_keys(const T* query, unsigned char* keys, float2 (&out_scores)[ROWS / 8]) {
  float4 sums[ROWS / 8] = {};
  UNROLL for (int j = 0; j < D / 32; j++) {
    uint4 q = load_matrices(query + j * 32);
    UNROLL for (int i = 0; i < ROWS / 8; i++) {
      uint4 k = load_matrices(swizzled<D>(keys, lane_index() % 8, lane_index() / 8, i * 8, j * 4));
      sums[i] = multiply_tiles<T>((uint4){q[0], 0, q[1], 0}, k[0], k[1], sums[i]);
      sums[i] = multiply_tiles<T>((uint4){q[2], 0, q[3], 0}, k[2], k[3], sums[i]);
    }
  }
  UNROLL for (int i = 0; i < ROWS / 8; i++) out_scores[i] = sums[i].lo;
}

// Replaces the scores by their weights.
template <int D, int ROWS>
DEVICE void exponentiate(float2 (&scores)[ROWS / 8], running_t<D>& running) {
  float peak = running.peak;
  UNROLL for (int i = 0; i < ROWS / 4; i++) peak = __builtin_fmaxf(peak, scores[i / 2][i % 2]);
  peak = wave_max<4>(peak);
  float decay = decay_between(running.peak, peak);
  running.peak = peak;
  running.total *= decay;
  UNROLL for (int i = 0; i < ROWS / 4; i++) {
    float weight = fast_exp(scores[i / 2][i % 2] - peak);
    running.total += weight;
    scores[i / 2][i % 2] = zero_if_nan(weight);
  }
  float first_decay = shuffle(decay, lane_index() % 4 * 8);
  float second_decay = shuffle(decay, lane_index() % 4 * 8 + 4);
  UNROLL for (int i = 0; i < D / 16; i++) {
    running.sums[i] *= (float4){first_decay, second_decay, first_decay, second_decay};
  }
}

template <int D, int ROWS, typename T>
DEVICE void add_values(const float2 (&weights)[ROWS / 8], unsigned char* values,
                       running_t<D>& running) {
  UNROLL for (int i = 0; i < ROWS / 16; i++) {
    uint32_t b0 = pack_pair<T>(weights[2 * i][0], weights[2 * i][1]);
    uint32_t b1 = pack_pair<T>(weights[2 * i + 1][0], weights[2 * i + 1][1]);
    int row = lane_index() / 16 * 8 + lane_index() % 8;
    UNROLL for (int j = 0; j < D / 16; j++) {
      uint4 v =
          load_matrices_transposed(swizzled<D>(values, row, lane_index() / 8 % 2, i * 16, j * 2));
      running.sums[j] = multiply_tiles<T>(v, b0, b1, running.sums[j]);
    }
  }
}

// A wave's result is a row for each query: D sums, the peak, the total and two unused values.
template <int D>
DEVICE void store_wave_result(const running_t<D>& running, float* rows) {
  int g = lane_index() / 4;
  int t = lane_index() % 4;
  float total = wave_sum<4>(running.total);
  if (t == 0) *(float2*)(rows + g * (D + 4) + D) = (float2){running.peak, total};
  UNROLL for (int i = 0; i < D / 4; i++) {
    rows[(t * 2 + i % 2) * (D + 4) + i / 2 * 8 + g] = running.sums[i / 4][i % 4];
  }
}

struct merged_t {
  float2 sums;
  float peak;
  float total;
};

// Merges two columns of one query's rows, `stride` apart, with BATCH loads in flight.
template <int D, int BATCH>
DEVICE merged_t merge_rows(const float* row, int column, int count, int stride) {
  merged_t merged = {0, LOWEST_SCORE, 0};
  for (int first = 0; first < count; first += BATCH, row += BATCH * stride) {
    float2 sums[BATCH], softmax[BATCH];
    float peak = merged.peak;
    UNROLL for (int i = 0; i < BATCH; i++) {
      bool exists = first + i < count;
      sums[i] = exists ? *(const float2*)(row + i * stride + column) : (float2)0;
      softmax[i] = exists ? *(const float2*)(row + i * stride + D) : (float2){LOWEST_SCORE, 0};
    }
    UNROLL for (int i = 0; i < BATCH; i++) peak = __builtin_fmaxf(peak, softmax[i][0]);
    float decay = decay_between(merged.peak, peak);
    merged = {merged.sums * decay, peak, merged.total * decay};
    UNROLL for (int i = 0; i < BATCH; i++) {
      float weight = decay_between(softmax[i][0], peak);
      merged.sums += sums[i] * weight;
      merged.total += softmax[i][1] * weight;
    }
  }
  return merged;
}

template <typename T, typename Head, int D, int BLOCK_WAVES, int KEYS, bool UPDATES>
struct MmaDecode {
  static constexpr bool IS_GENERAL = Head::IS_GENERAL;
  static constexpr int ROWS = KEYS / BLOCK_WAVES;
  using Buffer = buffer_t<D, ROWS, Head>;

  const brolly_decode_t& s;
  const brolly_sdpa_t& a;
  brolly_query_tile_t tile;
  brolly_key_range_t ragged_keys;
  int kv_index;  // the head in the KV cache
  Buffer keys;
  Buffer values;
  T (*fresh)[D + 8];  // the tile's queries, then the new key and the new value

  DEVICE bool updates(const brolly_decode_t& s) {
    return IS_GENERAL ? s.attention.update.query != nullptr : UPDATES;
  }

  DEVICE_METHOD brolly_query_t query(int index) const {
    if (!UPDATES) return brolly_tile_query(&a, tile, index);
    return {tile.sequence, tile.first_head + tile.first + min(index, tile.count - 1), 0,
            tile.origin};
  }

  // It reports no fault for a wrong guess of `past`.
  DEVICE_METHOD void prepare_token(int past, int wave) const {
    const brolly_kv_update_t& u = s.attention.update;
    int position = min(past, u.rotary_rows - 1);
    if (u.rotary_width && u.position_ids) {
      position = brolly_rotary_position(&s.attention, tile.sequence, 0, 0);
    }
    for (int task = wave; task < tile.count + 2; task += BLOCK_WAVES) {
      bool is_query = task < tile.count;
      bool is_key = task == tile.count;
      const void* tensor = is_query ? u.query : is_key ? u.key : u.value;
      int64_t stride = is_query ? u.query_stride : is_key ? u.key_stride : u.value_stride;
      const void* norm_weight = is_query ? u.query_norm_weight
                                : is_key ? u.key_norm_weight
                                         : nullptr;
      int head = is_query ? query(task).head : kv_index;
      prepare_head<D>(s.attention, (const T*)tensor + tile.origin * stride + head * a.head_size,
                      (const T*)norm_weight, is_query || is_key ? u.rotary_width : 0, position,
                      fresh[is_query ? task : KEY_ROW + task - tile.count]);
    }
  }

  DEVICE_METHOD void append_token() const {
    int thread = BLOCK_WAVES * 32 - 1 - thread_index();  // the last waves have least to do
    int piece = thread % 32;
    if (thread >= 64 || piece * 8 >= a.head_size) return;
    int past = brolly_cached_tokens(&a, tile.sequence);
    if (s.attention.update.rotary_width)
      brolly_rotary_position(&s.attention, tile.sequence, past, 0);
    int slot =
        IS_GENERAL ? brolly_new_slot(&s.attention, {tile.origin, tile.sequence, 0, past}) : past;
    if (IS_GENERAL && slot < 0) return;
    T* cache = (T*)(thread < 32 ? a.key.data : a.value.data);
    uint4* row = (uint4*)(cache + brolly_kv_offset(&a.key, tile.sequence, kv_index, slot));
    row[piece] = ((uint4*)fresh[KEY_ROW + thread / 32])[piece];
  }

  // Each wave checks its own guess, and goes round again if it was wrong. For one token, the
  // lengths of a packed batch are last positions too.
  DEVICE_METHOD span_t start_with_update(int wave) const {
    const int32_t* latest = (const int32_t*)a.lengths + tile.sequence;
    if (!s.attention.update.past_is_input) wait_for_previous_kernel();
    int32_t guess = (int32_t)shuffle_bits((uint32_t)load_latest(latest), 0);
    for (;;) {
      int past = guess < a.keys ? max(guess, 0) : 0;
      span_t span = find_span<KEYS>(s, max(past - a.before, 0), past + 1, past);
      keys.start(span, span.first + wave * ROWS);
      values.start(span, span.first + wave * ROWS);
      wait_for_previous_kernel();
      int32_t last_position = load_latest(latest);
      if (block_y() < span.splits) prepare_token(past, wave);
      if (last_position == guess) return span;
      guess = last_position;
      wait_for_copies<0>();
    }
  }

  DEVICE_METHOD span_t start(brolly_key_range_t range, int wave) const {
    span_t span = find_span<KEYS>(s, range.start, range.end, range.end);
    keys.start(span, span.first + wave * ROWS);
    values.start(span, span.first + wave * ROWS);
    int index = thread_index() / (D / 8);
    int channel = thread_index() % (D / 8) * 8;
    for (; index < tile.count; index += BLOCK_WAVES * 32 / (D / 8)) {
      const T* row = row_of<T>(a.query, query(index));
      store_aligned(fresh[index] + channel,
                    channel < a.head_size ? load_aligned(row + channel) : 0);
    }
    return span;
  }

  // The lane's query sees the keys from `lowest` to `highest`.
  DEVICE_METHOD void mask_scores(int first, int lowest, int highest,
                                 float2 (&scores)[ROWS / 8]) const {
    first += lane_index() % 4 * 2;
    UNROLL for (int i = 0; i < ROWS / 8; i++) scores[i] *= a.scale;
    if (adjusts_scores(a)) {
      UNROLL for (int i = 0; i < ROWS / 4; i++) {
        int key = first + i / 2 * 8 + i % 2;
        if (key > highest) continue;
        scores[i / 2][i % 2] = adjust_score<T, UPDATES ? 1 : BROLLY_MAX_MASKS>(
            a, query(lane_index() / 4), key, scores[i / 2][i % 2]);
      }
    }
    UNROLL for (int i = 0; i < ROWS / 4; i++) {
      int key = first + i / 2 * 8 + i % 2;
      if ((!UPDATES && key < lowest) || key > highest) scores[i / 2][i % 2] = NEGATIVE_INFINITY;
    }
  }

  DEVICE_METHOD void store_result(int index, int column, const merged_t& merged) const {
    if (column >= a.value_size) return;
    brolly_query_t own = query(index);
    float2 result = merged.sums * output_factor<T>(a, own.head, merged.peak, merged.total);
    *(uint32_t*)(row_of<T>(a.output, own) + column) = pack_pair<T>(result.x, result.y);
  }

  // Merges the results of the block's first `waves` waves, and then perhaps those of the splits.
  DEVICE_METHOD void merge_results(int splits, int waves) const {
    constexpr int QUERY_STEP = BLOCK_WAVES * 64 / D;
    constexpr int ROW_FLOATS = D + PIECE;  // as brolly_decode_partial_floats
    constexpr int PARTIAL = QUERIES * ROW_FLOATS;
    SHARED bool is_last;
    int column = thread_index() % (D / 2) * 2;
    float* partials = s.partials + (int64_t)block_x() * s.splits * PARTIAL;
    for (int index = thread_index() / (D / 2); index < tile.count; index += QUERY_STEP) {
      merged_t merged = merge_rows<D, BLOCK_WAVES>((float*)dynamic_shared() + index * (D + 4),
                                                   column, waves, ROWS * D);
      if (splits == 1) {
        store_result(index, column, merged);
        continue;
      }
      float* row = partials + block_y() * PARTIAL + index * ROW_FLOATS;
      *(float2*)(row + column) = merged.sums;
      if (column == 0) *(float2*)(row + D) = (float2){merged.peak, merged.total};
    }
    if (splits == 1) return;

    block_barrier();
    if (thread_index() == 0) {
      is_last = (int)count_arrival(s.arrivals + block_x()) == splits - 1;
      if (is_last) s.arrivals[block_x()] = 0;
    }
    block_barrier();
    if (!is_last) return;
    for (int index = thread_index() / (D / 2); index < tile.count; index += QUERY_STEP) {
      store_result(index, column,
                   merge_rows<D, 16>(partials + index * ROW_FLOATS, column, splits, PARTIAL));
    }
  }

  DEVICE_METHOD void compute(int wave) const {
    span_t span;
    int lowest = 0;
    int highest = INT32_MAX;
    if (updates(s)) {
      span = start_with_update(wave);
    } else {
      wait_for_previous_kernel();
      brolly_key_range_t range =
          IS_GENERAL && brolly_is_ragged(&a) ? ragged_keys : brolly_visible_keys(&a, tile);
      span = start(range, wave);
      lowest = query(lane_index() / 4).token + range.lowest;
      highest = query(lane_index() / 4).token + range.highest;
    }
    if (block_y() >= span.splits) return;
    if (IS_GENERAL) {
      brolly_check_blocks(&a.storage, a.fault, tile.sequence, span.first, span.end, thread_index(),
                          BLOCK_WAVES * 32);
    }
    highest = min(highest, span.end - 1);
    block_barrier();

    const T* own_query = fresh[min(lane_index() % 8, tile.count - 1)] + lane_index() / 8 * 8;
    running_t<D> running = {LOWEST_SCORE, 0, {}};
    for (int first = span.first + wave * ROWS; first < span.end; first += KEYS) {
      float2 scores[ROWS / 8];
      keys.finish(span, first, updates(s), fresh[KEY_ROW]);
      score_keys<D, ROWS>(own_query, keys.rows, scores);
      wave_barrier();
      keys.start(span, first + KEYS);
      mask_scores(first, lowest, highest, scores);
      exponentiate<D, ROWS>(scores, running);
      values.finish(span, first, updates(s), fresh[VALUE_ROW]);
      add_values<D, ROWS, T>(scores, values.rows, running);
      wave_barrier();
      values.start(span, first + KEYS);
    }
    store_wave_result(running, (float*)keys.rows);
    block_barrier();
    merge_results(span.splits, min(BLOCK_WAVES, (span.end - span.first + ROWS - 1) / ROWS));
    if (updates(s) && tile.first == 0 && block_y() == 0) append_token();
  }
};

template <typename T, typename Head, int D, int BLOCK_WAVES, int KEYS, bool UPDATES>
DEVICE void decode(const brolly_decode_t& s) {
  using Loop = MmaDecode<T, Head, D, BLOCK_WAVES, KEYS, UPDATES>;
  SHARED __attribute__((aligned(16))) T fresh[FRESH_ROWS][D + 8];
  static_assert(sizeof(fresh) < BROLLY_MMA_DECODE_STATIC_BYTES);
  allow_next_kernel();
  const brolly_sdpa_t& a = s.attention.sdpa;
  int wave = uniform_wave_index();
  int group = block_after_arguments(s, a);
  int index = brolly_take_digit(&group, s.group_tiles);
  brolly_query_tile_t tile = brolly_query_tile(&a, group, index, QUERIES);
  brolly_key_range_t ragged_keys = {};
  if (Head::IS_GENERAL && brolly_is_ragged(&a)) {
    if (!s.attention.update.past_is_input) wait_for_previous_kernel();
    tile = brolly_ragged_tile(&a, group, index, QUERIES, &ragged_keys);
  }
  // The present may not hold the past before the previous kernel has ended. A paged one is the
  // past.
  bool reads_past = Loop::updates(s) && !(Head::IS_GENERAL && a.storage.block_table);
  brolly_kv_view_t keys = reads_past ? brolly_past_view(&s.attention, false) : a.key;
  brolly_kv_view_t values = reads_past ? brolly_past_view(&s.attention, true) : a.value;
  unsigned char* mine = dynamic_shared() + wave * 2 * Loop::ROWS * D * 2;
  Loop loop = {s,
               a,
               tile,
               ragged_keys,
               brolly_tile_kv_head(&keys, tile),
               {mine, Head::of(a, keys, false, tile, a.head_size)},
               {mine + Loop::ROWS * D * 2,
                Head::of(a, values, true, tile, UPDATES ? a.head_size : a.value_size)},
               fresh};
  if (!Head::IS_GENERAL || tile.count > 0) loop.compute(wave);
  if (!Head::IS_GENERAL) return;
  wait_for_previous_kernel();
  // The last split is the one that most often has no keys.
  if (block_x() == 0 && block_y() == s.splits - 1) {
    brolly_check_sequences(&a, thread_index(), BLOCK_WAVES * 32);
  }
}

#define INSTANCE(name, type, problems, head_size, waves, keys, updates, blocks) \
  KERNEL(name, (waves) * 32, (blocks) + 1, const brolly_decode_t s) {           \
    using T = ELEMENT_##type;                                                   \
    decode<T, HEAD_##problems<T>, head_size, waves, keys, updates>(s);          \
  }

#endif  // BROLLY_KERNELS_ATTENTION_DECODE_MMA_H_
