// Attention for one new token, with its norm, rotation and append, in one launch.
//
// Each key head is read once. Blocks split the live cache, and the last to finish merges their
// results. Within a block each wave streams its own keys and values, and needs no barrier. The
// first of them are fetched while the previous kernel still runs, on a guess of the live length.
#include "kernels/gpu/nvidia/scores.h"

enum { HEADS = BROLLY_STEP_HEADS, KEY_ROW = HEADS, VALUE_ROW = HEADS + 1, FRESH_ROWS = HEADS + 2 };

// What a block works on, whatever the live length.
struct team_t {
  int sequence;
  int first_head;
  int heads;
  int kv_head;
  bool appends;
  const half* keys;
  const half* values;
};

DEVICE team_t find_team(const brolly_step_attention_t& s) {
  const brolly_attention_t& a = s.attention;
  int group = a.heads / a.kv_heads;
  int run = block_x() % s.head_runs;
  int cache = block_x() / s.head_runs;
  team_t team;
  team.sequence = cache / a.kv_heads;
  team.kv_head = cache % a.kv_heads;
  team.first_head = team.kv_head * group + run * HEADS;
  team.heads = min<int>(HEADS, group - run * HEADS);
  team.appends = run == 0;
  int64_t offset = (int64_t)cache * a.past_capacity * a.head_size;
  team.keys = (const half*)a.past_key + offset;
  team.values = (const half*)a.past_value + offset;
  return team;
}

// The block's keys. The new one, at `past`, is not in the cache yet.
struct span_t {
  int past;
  int first;
  int end;
  int splits;  // that have keys
};

template <int D>
DEVICE span_t find_span(const brolly_step_attention_t& s, int32_t last_position) {
  constexpr int KEYS = BROLLY_STEP_KEYS(D);
  const brolly_attention_t& a = s.attention;
  span_t span;
  span.past = last_position < brolly_attention_length_limit(&a) ? max(last_position, 0) : 0;
  int seen = a.window ? min(a.window, span.past + 1) : span.past + 1;
  int passes = (seen + KEYS - 1) / KEYS;
  // A second pass costs less than merging two blocks.
  int passes_per_split = passes <= 2 ? 2 : (passes + s.splits - 1) / s.splits;
  span.splits = (passes + passes_per_split - 1) / passes_per_split;
  span.first = span.past + 1 - seen + block_y() * passes_per_split * KEYS;
  span.end = min(span.first + passes_per_split * KEYS, span.past + 1);
  return span;
}

// A wave's rows of keys or values in shared memory.
template <int D>
struct window_t {
  static constexpr int ROWS = BROLLY_STEP_KEYS(D) / BROLLY_STEP_WAVES(D);
  unsigned char* rows;
  const half* cache;

  DEVICE_METHOD void start(const brolly_attention_t& a, const span_t& span, int first) const {
    if (first < span.end) {
      start_cache_rows<D, ROWS, 32>(rows, cache, a.head_size, first, span.past, lane_index());
    } else {
      commit_copies();
    }
  }

  // Waits for the rows, while the other window's stay in flight, and puts the new row among them.
  DEVICE_METHOD void finish(const span_t& span, int first, const half* fresh) const {
    wait_for_copies<1>();
    wave_barrier();
    if (span.past >= first + ROWS) return;
    if (lane_index() < D / 8) {
      *(uint4*)row_vector<D>(rows, span.past - first, lane_index()) =
          ((const uint4*)fresh)[lane_index()];
    }
    wave_barrier();
  }
};

// Writes one normalised and rotated head, padded with zeros, by a whole wave.
template <int D>
DEVICE void prepare_head(const brolly_attention_t& a, const half* source, const half* norm_weight,
                         int rotary_width, int position, half* out_row) {
  int pairs = rotary_width / 2;
  const half* cos = (const half*)a.cos + (int64_t)position * pairs;
  const half* sin = (const half*)a.sin + (int64_t)position * pairs;
  // A lane takes both values of a rotary pair, or two neighbours past the rotary width.
  int index[D / 64][2];
  half values[D / 64][2], weights[D / 64][2], turn[D / 64][2];
  UNROLL for (int i = 0; i < D / 64; i++) {
    int pair = i * 32 + lane_index();
    bool apart = pair < pairs && !a.rotary_interleaved;
    bool exists = pair * 2 < a.head_size;
    UNROLL for (int j = 0; j < 2; j++) {
      index[i][j] = apart ? pair + j * pairs : pair * 2 + j;
      values[i][j] = exists ? source[index[i][j]] : (half)0;
      weights[i][j] = exists && norm_weight ? norm_weight[index[i][j]] : (half)1;
    }
    turn[i][0] = pair < pairs ? cos[pair] : (half)1;
    turn[i][1] = pair < pairs ? sin[pair] : (half)0;
  }
  float factor = 1;
  if (norm_weight) {
    float squares = 0;
    UNROLL for (int i = 0; i < D / 32; i++) {
      squares += (float)values[i / 2][i % 2] * (float)values[i / 2][i % 2];
    }
    factor = inverse_sqrt(wave_sum(squares) * fast_reciprocal((float)a.head_size) + a.norm_epsilon);
  }
  UNROLL for (int i = 0; i < D / 64; i++) {
    float x = (float)values[i][0] * factor * (float)weights[i][0];
    float y = (float)values[i][1] * factor * (float)weights[i][1];
    out_row[index[i][0]] = (half)(x * (float)turn[i][0] - y * (float)turn[i][1]);
    out_row[index[i][1]] = (half)(y * (float)turn[i][0] + x * (float)turn[i][1]);
  }
}

// Fills `fresh` with the team's queries, the new key and the new value. It reports no fault for a
// wrong guess of `past`.
template <int D>
DEVICE void prepare_token(const brolly_attention_t& a, const team_t& team, int past, int wave,
                          half (*fresh)[D + 8]) {
  int position = min(past, a.rotary_rows - 1);
  if (a.rotary_width && a.position_ids)
    position = brolly_attention_position(&a, team.sequence, 0, 0);
  for (int task = wave; task < team.heads + 2; task += BROLLY_STEP_WAVES(D)) {
    bool is_query = task < team.heads;
    bool is_key = task == team.heads;
    const void* tensor = is_query ? a.query : is_key ? a.key : a.value;
    int64_t stride = is_query ? a.query_stride : is_key ? a.key_stride : a.value_stride;
    const void* norm_weight = is_query ? a.query_norm_weight : is_key ? a.key_norm_weight : nullptr;
    int head = is_query ? team.first_head + task : team.kv_head;
    prepare_head<D>(a, (const half*)tensor + team.sequence * stride + head * a.head_size,
                    (const half*)norm_weight, is_query || is_key ? a.rotary_width : 0, position,
                    fresh[is_query ? task : KEY_ROW + task - team.heads]);
  }
}

template <int D>
DEVICE void append_token(const brolly_attention_t& a, const team_t& team, half (*fresh)[D + 8]) {
  int thread = BROLLY_STEP_WAVES(D) * 32 - 1 - thread_index();  // the last waves have least to do
  int vector = thread % 32;
  if (thread >= 64 || vector * 8 >= a.head_size) return;
  int past = brolly_attention_past(&a, team.sequence);
  if (a.rotary_width) brolly_attention_position(&a, team.sequence, past, 0);
  int64_t slot = ((int64_t)team.sequence * a.kv_heads + team.kv_head) * a.capacity + past;
  half* cache = (half*)(thread < 32 ? a.present_key : a.present_value);
  ((uint4*)(cache + slot * a.head_size))[vector] = ((uint4*)fresh[KEY_ROW + thread / 32])[vector];
}

// A wave's softmax so far. `peak` and `total` are those of head g, the latter spread over its four
// lanes. Heads are the columns of `sums`, so that no half of a tile goes to waste.
template <int D>
struct running_t {
  float peak;
  float total;
  float4 sums[D / 16];
};

// Scores for head g and the keys 8i + 2t and the next. `query` is the lane's row for load_matrices.
template <int D, int ROWS>
DEVICE void score_keys(const half* query, unsigned char* keys, float2 (&out_scores)[ROWS / 8]) {
  float4 sums[ROWS / 8] = {};
  UNROLL for (int j = 0; j < D / 32; j++) {
    uint4 q = load_matrices(query + j * 32);
    UNROLL for (int i = 0; i < ROWS / 8; i++) {
      uint4 k =
          load_matrices(row_vector<D>(keys, lane_index() % 8, lane_index() / 8, i * 8, j * 4));
      sums[i] = multiply_tiles((uint4){q[0], 0, q[1], 0}, k[0], k[1], sums[i]);
      sums[i] = multiply_tiles((uint4){q[2], 0, q[3], 0}, k[2], k[3], sums[i]);
    }
  }
  UNROLL for (int i = 0; i < ROWS / 8; i++) out_scores[i] = sums[i].lo;
}

template <int D, int ROWS>
DEVICE void weigh_scores(const brolly_attention_t& a, const team_t& team, int first, int end,
                         float2 (&scores)[ROWS / 8], running_t<D>& running) {
  int head = team.first_head + min(lane_index() / 4, team.heads - 1);
  float peak = running.peak;
  UNROLL for (int i = 0; i < ROWS / 4; i++) {
    int key = first + i / 2 * 8 + lane_index() % 4 * 2 + i % 2;
    float score = scores[i / 2][i % 2];
    if (a.softcap != 0 || a.bias) {
      score = adjust_score(
          a, score, a.bias && key < end ? bias_row(a, team.sequence, head, 0) + key : nullptr);
    }
    scores[i / 2][i % 2] = key < end ? score * score_factor(a) : NEGATIVE_INFINITY;
    peak = __builtin_fmaxf(peak, scores[i / 2][i % 2]);
  }
  peak = wave_max<4>(peak);
  float decay = fast_exp2(running.peak - peak);
  running.peak = peak;
  running.total *= decay;
  UNROLL for (int i = 0; i < ROWS / 4; i++) {
    scores[i / 2][i % 2] = fast_exp2(scores[i / 2][i % 2] - peak);
    running.total += scores[i / 2][i % 2];
  }
  float first_decay = shuffle(decay, lane_index() % 4 * 8);
  float second_decay = shuffle(decay, lane_index() % 4 * 8 + 4);
  UNROLL for (int i = 0; i < D / 16; i++) {
    running.sums[i] *= (float4){first_decay, second_decay, first_decay, second_decay};
  }
}

template <int D, int ROWS>
DEVICE void add_values(const float2 (&weights)[ROWS / 8], unsigned char* values,
                       running_t<D>& running) {
  UNROLL for (int i = 0; i < ROWS / 16; i++) {
    uint32_t b0 = pack_halves(weights[2 * i][0], weights[2 * i][1]);
    uint32_t b1 = pack_halves(weights[2 * i + 1][0], weights[2 * i + 1][1]);
    int row = lane_index() / 16 * 8 + lane_index() % 8;
    UNROLL for (int j = 0; j < D / 16; j++) {
      uint4 v =
          load_matrices_transposed(row_vector<D>(values, row, lane_index() / 8 % 2, i * 16, j * 2));
      running.sums[j] = multiply_tiles(v, b0, b1, running.sums[j]);
    }
  }
}

// A partial result is a row for each head: D sums, the peak, the total and two unused values.
template <int D>
DEVICE void store_partial(const running_t<D>& running, float* partial) {
  int g = lane_index() / 4;
  int t = lane_index() % 4;
  float total = wave_sum<4>(running.total);
  if (t == 0) *(float2*)(partial + g * (D + 4) + D) = (float2){running.peak, total};
  UNROLL for (int i = 0; i < D / 4; i++) {
    partial[(t * 2 + i % 2) * (D + 4) + i / 2 * 8 + g] = running.sums[i / 4][i % 4];
  }
}

struct merged_t {
  float2 sums;
  float peak;
  float total;
};

// Merges two columns of one head's rows, `stride` apart, with BATCH loads in flight.
template <int D, int BATCH>
DEVICE merged_t merge_partials(const float* row, int column, int count, int stride) {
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
    float decay = fast_exp2(merged.peak - peak);
    merged = {merged.sums * decay, peak, merged.total * decay};
    UNROLL for (int i = 0; i < BATCH; i++) {
      float weight = fast_exp2(softmax[i][0] - peak);
      merged.sums += sums[i] * weight;
      merged.total += softmax[i][1] * weight;
    }
  }
  return merged;
}

DEVICE void store_result(const brolly_attention_t& a, const team_t& team, int head, int column,
                         const merged_t& merged) {
  if (column >= a.head_size) return;
  head += team.first_head;
  float2 result = merged.sums * output_factor(a, head, merged.peak, merged.total);
  half* output = (half*)a.output + ((int64_t)team.sequence * a.heads + head) * a.head_size;
  *(half2*)(output + column) = CONVERT(half2, result);
}

// Merges the results of the block's first `waves` waves, and then perhaps those of the team.
template <int D>
DEVICE void merge_results(const brolly_step_attention_t& s, const team_t& team, int splits,
                          int waves) {
  constexpr int WAVES = BROLLY_STEP_WAVES(D);
  constexpr int PARTIAL = HEADS * (D + 4);
  constexpr int HEAD_STEP = WAVES * 64 / D;
  SHARED bool is_last;
  int column = thread_index() % (D / 2) * 2;
  float* partials = s.partials + (int64_t)block_x() * s.splits * PARTIAL;
  for (int head = thread_index() / (D / 2); head < team.heads; head += HEAD_STEP) {
    merged_t merged = merge_partials<D, WAVES>((float*)dynamic_shared() + head * (D + 4), column,
                                               waves, BROLLY_STEP_CACHE_BYTES / 4 / WAVES);
    if (splits == 1) {
      store_result(s.attention, team, head, column, merged);
      continue;
    }
    float* row = partials + block_y() * PARTIAL + head * (D + 4);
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
  for (int head = thread_index() / (D / 2); head < team.heads; head += HEAD_STEP) {
    store_result(s.attention, team, head, column,
                 merge_partials<D, 16>(partials + head * (D + 4), column, splits, PARTIAL));
  }
}

template <int D>
DEVICE void step_attention(const brolly_step_attention_t& s) {
  constexpr int ROWS = window_t<D>::ROWS;
  SHARED __attribute__((aligned(16))) half fresh[FRESH_ROWS][D + 8];
  allow_next_kernel();
  const brolly_attention_t& a = s.attention;
  int wave = uniform_wave_index();
  team_t team = find_team(s);
  unsigned char* mine = dynamic_shared() + wave * 2 * ROWS * D * 2;
  window_t<D> keys = {mine, team.keys};
  window_t<D> values = {mine + ROWS * D * 2, team.values};

  // Each wave checks its own guess, and goes round again if it was wrong.
  if (!a.past_is_input) wait_for_previous_kernel();
  int32_t guess = (int32_t)shuffle_bits((uint32_t)load_latest(a.last_positions + team.sequence), 0);
  span_t span;
  for (;;) {
    span = find_span<D>(s, guess);
    keys.start(a, span, span.first + wave * ROWS);
    values.start(a, span, span.first + wave * ROWS);
    wait_for_previous_kernel();
    int32_t last_position = load_latest(a.last_positions + team.sequence);
    if (block_y() < span.splits) prepare_token<D>(a, team, span.past, wave, fresh);
    if (last_position == guess) break;
    guess = last_position;
    wait_for_copies<0>();
  }
  if (block_y() >= span.splits) return;
  block_barrier();

  const half* query = fresh[min(lane_index() % 8, team.heads - 1)] + lane_index() / 8 * 8;

  running_t<D> running = {LOWEST_SCORE, 0, {}};
  for (int first = span.first + wave * ROWS; first < span.end; first += BROLLY_STEP_KEYS(D)) {
    float2 scores[ROWS / 8];
    keys.finish(span, first, fresh[KEY_ROW]);
    score_keys<D, ROWS>(query, keys.rows, scores);
    wave_barrier();
    keys.start(a, span, first + BROLLY_STEP_KEYS(D));
    weigh_scores<D, ROWS>(a, team, first, span.end, scores, running);
    values.finish(span, first, fresh[VALUE_ROW]);
    add_values<D, ROWS>(scores, values.rows, running);
    wave_barrier();
    values.start(a, span, first + BROLLY_STEP_KEYS(D));
  }
  store_partial(running, (float*)mine);
  block_barrier();
  int waves = min(BROLLY_STEP_WAVES(D), (span.end - span.first + ROWS - 1) / ROWS);
  merge_results<D>(s, team, span.splits, waves);
  if (team.appends && block_y() == 0) append_token<D>(a, team, fresh);
}

#define STEP_ATTENTION(name, head_size)                                                 \
  KERNEL(name, BROLLY_STEP_WAVES(head_size) * 32, 2, const brolly_step_attention_t s) { \
    step_attention<head_size>(s);                                                       \
  }

STEP_ATTENTION(step_attention_64, 64)
STEP_ATTENTION(step_attention_128, 128)
STEP_ATTENTION(step_attention_256, 256)
