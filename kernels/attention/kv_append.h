// A new token's heads on their way into attention: RMS norm, rotary, and the cache.
#ifndef BROLLY_KERNELS_ATTENTION_KV_APPEND_H_
#define BROLLY_KERNELS_ATTENTION_KV_APPEND_H_

#include "kernels/attention/kv_codes.h"
#include "kernels/attention/operands.h"

template <typename T>
struct Head {
  const T* source;
  const T* norm_weight;
  T* destination;
  int size;  // 0 for a team that has no head but must take part in shuffles
  int rotary_width;
  const float* scales;  // NULL unless the destination takes codes
  bool is_per_channel;
};

template <typename T>
DEVICE float8 load_channels(const Head<T>& head, float factor, int channel, int count) {
  float8 values = load_floats(head.source + channel, count);
  if (head.norm_weight) values *= factor * load_floats(head.norm_weight + channel, count);
  return values;
}

template <bool ENCODES, typename T>
DEVICE void store_channels(const brolly_sdpa_t& a, const Head<T>& head, int channel, int count,
                           float8 values) {
  if (!ENCODES || !head.scales) return store_floats(head.destination + channel, count, values);
  if (count <= 0) return;
  // Each code enters at the top, which leaves nibbles in the upper word.
  bool is_nibbles = a.storage.coding == BROLLY_KV_INT4;
  int bits = is_nibbles ? 4 : 8;
  uint64_t codes = 0;
  NO_UNROLL for (int i = 0; i < PIECE; ++i) {
    float scale = head.scales[head.is_per_channel ? channel + i : 0];
    uint64_t code = brolly_encode_kv(a.storage.coding, values[0], scale);
    codes = codes >> bits | code << (64 - bits);
    values = values.s12345670;
  }
  if (is_nibbles) {
    ((uint32_t*)head.destination)[channel / PIECE] = (uint32_t)(codes >> 32);
  } else {
    ((uint64_t*)head.destination)[channel / PIECE] = codes;
  }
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
template <bool ENCODES, typename T>
DEVICE void prepare_head(const brolly_attention_t& a, const Head<T>& head, int position, int team) {
  const brolly_kv_update_t& u = a.update;
  int member = thread_index() & (team - 1);
  float factor = 1;
  if (u.query_norm_weight) {
    float sum = sum_squares(head.source, head.norm_weight ? head.size : 0, member, team);
    factor = inverse_sqrt(PlainInstructions::sum_team(sum, team) / (float)a.sdpa.head_size +
                          u.norm_epsilon);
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
    if (rotated && !u.rotary_interleaved) {
      first_at = pair;
      second_at = pairs + pair;
      first_count = second_count = pairs - pair;
    }
    float8 first = load_channels(head, factor, first_at, first_count);
    float8 second = load_channels(head, factor, second_at, second_count);
    if (rotated) {
      int64_t at = (int64_t)position * pairs + pair;
      rotate(first, second, load_floats((const T*)u.cos + at, pairs - pair),
             load_floats((const T*)u.sin + at, pairs - pair), u.rotary_interleaved);
    }
    store_channels<ENCODES>(a.sdpa, head, first_at, first_count, first);
    store_channels<ENCODES>(a.sdpa, head, second_at, second_count, second);
  }
}

struct HeadRange {
  int first;
  int count;
};

// The whole block writes some query heads to `queries`, `query_stride` elements apart, and appends
// some key and value heads to that slot of the cache, which may take codes if ENCODES.
template <bool ENCODES, typename T>
DEVICE void prepare_heads(const brolly_attention_t& a, brolly_new_token_t at, int slot,
                          HeadRange query_heads, HeadRange kv_heads, T* queries, int query_stride) {
  const brolly_kv_update_t& u = a.update;
  int position = u.rotary_width ? brolly_rotary_position(&a, at.sequence, at.past, at.token) : 0;
  int64_t row = at.row;
  int team_shift = 0;
  while (team_shift < 5 && (2 * PIECE << team_shift) < a.sdpa.head_size) ++team_shift;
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
      int64_t channel = (int64_t)(query_heads.first + index) * a.sdpa.head_size;
      head = {(const T*)u.query + row * u.query_stride + channel, (const T*)u.query_norm_weight,
              queries + (int64_t)index * query_stride, a.sdpa.head_size, u.rotary_width};
    } else if (kv_index >= 0 && index < count) {
      bool is_key = kv_index < kv_heads.count;
      int kv_head = kv_heads.first + (is_key ? kv_index : kv_index - kv_heads.count);
      int64_t channel = (int64_t)kv_head * a.sdpa.head_size;
      // Both caches have one shape.
      int64_t offset = brolly_kv_offset(&a.sdpa.key, at.sequence, kv_head, slot);
      const T* key = (const T*)u.key + row * u.key_stride;
      const T* value = (const T*)u.value + row * u.value_stride;
      T* keys = (T*)a.sdpa.key.data;
      T* values = (T*)a.sdpa.value.data;
      T* cache = is_key ? keys : values;
      head = {(is_key ? key : value) + channel, is_key ? (const T*)u.key_norm_weight : nullptr,
              cache, a.sdpa.head_size, is_key ? u.rotary_width : 0};
      const brolly_kv_storage_t& storage = a.sdpa.storage;
      if (ENCODES && storage.coding != BROLLY_KV_PLAIN) {
        head.destination = (T*)((uint8_t*)cache + brolly_kv_bytes(&storage, a.sdpa.type, offset));
        head.scales = brolly_kv_scales(&storage, !is_key, kv_head, a.sdpa.head_size);
        head.is_per_channel = is_key ? storage.is_per_channel[0] : storage.is_per_channel[1];
      } else {
        head.destination += offset;
      }
    }
    prepare_head<ENCODES>(a, head, position, 1 << team_shift);
  }
}

#endif  // BROLLY_KERNELS_ATTENTION_KV_APPEND_H_
