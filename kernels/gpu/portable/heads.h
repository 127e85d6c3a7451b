// A new token's heads on their way into attention: RMS norm, rotary, and the cache.
#ifndef BROLLY_KERNELS_GPU_PORTABLE_HEADS_H_
#define BROLLY_KERNELS_GPU_PORTABLE_HEADS_H_

#include "kernels/gpu/portable/pieces.h"

// Where one key head of a sequence starts in the present keys or values.
DEVICE int64_t cache_offset(const brolly_attention_t& a, int sequence, int kv_head) {
  return ((int64_t)sequence * a.kv_heads + kv_head) * a.capacity * a.head_size;
}

// A piece of a head, which is `row` rows after `rows`. A channel past the head's end gives zeros.
// If ALIGNED, every piece is whole and aligned, and such a channel repeats the last piece instead:
// the load then needs no branch, and the caller must discard it or multiply it by zero.
template <bool ALIGNED, typename T>
DEVICE Piece<T> load_head_piece(const T* rows, uint32_t row, int pitch, int head_size,
                                int channel) {
  if (!ALIGNED) return load_piece(rows + (row * pitch + channel), head_size - channel);
  uint32_t bytes = (row * pitch + min(channel, head_size - PIECE)) * (uint32_t)sizeof(T);
  return load_aligned((const T*)((const uint8_t*)rows + bytes));
}

template <typename T>
struct Head {
  const T* source;
  const T* norm_weight;
  T* destination;
  int size;  // 0 for a team that has no head but must take part in shuffles
  int rotary_width;
};

template <typename T>
DEVICE float8 load_channels(const Head<T>& head, float factor, int channel, int count) {
  float8 values = load_floats(head.source + channel, count);
  if (head.norm_weight) values *= factor * load_floats(head.norm_weight + channel, count);
  return values;
}

DEVICE void rotate(float8& first, float8& second, float8 cos, float8 sin, bool interleaved) {
  float8 x =
      interleaved ? __builtin_shufflevector(first, second, 0, 2, 4, 6, 8, 10, 12, 14) : first;
  float8 y =
      interleaved ? __builtin_shufflevector(first, second, 1, 3, 5, 7, 9, 11, 13, 15) : second;
  float8 u = x * cos - y * sin;
  float8 v = x * sin + y * cos;
  first = interleaved ? __builtin_shufflevector(u, v, 0, 8, 1, 9, 2, 10, 3, 11) : u;
  second = interleaved ? __builtin_shufflevector(u, v, 4, 12, 5, 13, 6, 14, 7, 15) : v;
}

// A lane takes two pieces at a time, which hold both members of eight rotary pairs.
template <typename T>
DEVICE void prepare_head(const brolly_attention_t& a, const Head<T>& head, int position, int team) {
  int member = thread_index() & (team - 1);
  float factor = 1;
  if (a.query_norm_weight) {
    float sum = sum_squares(head.source, head.norm_weight ? head.size : 0, member, team);
    factor =
        inverse_sqrt(PlainInstructions::sum_team(sum, team) / (float)a.head_size + a.norm_epsilon);
  }
  int pairs = head.rotary_width / 2;
  int rotated_steps = divide_up(pairs, PIECE);
  int steps = rotated_steps + divide_up(head.size - head.rotary_width, 2 * PIECE);
  NO_UNROLL for (int step = member; step < steps; step += team) {
    bool rotated = step < rotated_steps;
    int pair = step * PIECE;
    int first_at = rotated ? 2 * pair : head.rotary_width + (step - rotated_steps) * 2 * PIECE;
    int first_count = (rotated ? head.rotary_width : head.size) - first_at;
    int second_at = first_at + PIECE;
    int second_count = first_count - PIECE;
    if (rotated && !a.rotary_interleaved) {
      first_at = pair;
      second_at = pairs + pair;
      first_count = second_count = pairs - pair;
    }
    float8 first = load_channels(head, factor, first_at, first_count);
    float8 second = load_channels(head, factor, second_at, second_count);
    if (rotated) {
      int64_t at = (int64_t)position * pairs + pair;
      rotate(first, second, load_floats((const T*)a.cos + at, pairs - pair),
             load_floats((const T*)a.sin + at, pairs - pair), a.rotary_interleaved);
    }
    store_floats(head.destination + first_at, first_count, first);
    store_floats(head.destination + second_at, second_count, second);
  }
}

struct NewToken {
  int sequence;
  int token;
  int past;
};

struct HeadRange {
  int first;
  int count;
};

// The whole block writes some query heads to `queries`, `query_stride` elements apart, and appends
// some key and value heads to the cache.
template <typename T>
DEVICE void prepare_heads(const brolly_attention_t& a, NewToken at, HeadRange query_heads,
                          HeadRange kv_heads, T* queries, int query_stride) {
  int position = a.rotary_width ? brolly_attention_position(&a, at.sequence, at.past, at.token) : 0;
  int64_t row = (int64_t)at.sequence * a.tokens + at.token;
  int team_shift = 0;
  while (team_shift < 5 && (2 * PIECE << team_shift) < a.head_size) ++team_shift;
  // The keys start a new wave, since the queries may go to shared memory and no store should have
  // to reach both kinds of memory.
  int wave_teams = WAVE_SIZE >> team_shift;
  int first_key = (query_heads.count + wave_teams - 1) & -wave_teams;
  int count = first_key + 2 * kv_heads.count;
  NO_UNROLL for (int first = 0; first < count; first += THREADS >> team_shift) {
    int index = first + (thread_index() >> team_shift);
    int kv_index = index - first_key;
    Head<T> head = {};
    if (index < query_heads.count) {
      int64_t channel = (int64_t)(query_heads.first + index) * a.head_size;
      head = {(const T*)a.query + row * a.query_stride + channel, (const T*)a.query_norm_weight,
              queries + (int64_t)index * query_stride, a.head_size, a.rotary_width};
    } else if (kv_index >= 0 && index < count) {
      bool is_key = kv_index < kv_heads.count;
      int kv_head = kv_heads.first + (is_key ? kv_index : kv_index - kv_heads.count);
      int64_t channel = (int64_t)kv_head * a.head_size;
      int64_t slot =
          cache_offset(a, at.sequence, kv_head) + (int64_t)(at.past + at.token) * a.head_size;
      const T* key = (const T*)a.key + row * a.key_stride;
      const T* value = (const T*)a.value + row * a.value_stride;
      T* keys = (T*)a.present_key;
      T* values = (T*)a.present_value;
      head = {(is_key ? key : value) + channel, is_key ? (const T*)a.key_norm_weight : nullptr,
              (is_key ? keys : values) + slot, a.head_size, is_key ? a.rotary_width : 0};
    }
    prepare_head(a, head, position, 1 << team_shift);
  }
}

#endif  // BROLLY_KERNELS_GPU_PORTABLE_HEADS_H_
