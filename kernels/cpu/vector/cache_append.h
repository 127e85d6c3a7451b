// The first step of attention: norm and rotary for the new tokens, whose keys and values join the
// cache and whose queries are staged.
#ifndef BROLLY_KERNELS_CPU_VECTOR_CACHE_APPEND_H_
#define BROLLY_KERNELS_CPU_VECTOR_CACHE_APPEND_H_

#include "kernels/cpu/vector/vector.h"

// The rotary tables' row for a token. Both leave room for a whole vector past their end.
typedef struct rotation_t {
  float cos[BROLLY_MAX_HEAD_SIZE / 2 + LANES];
  float sin[BROLLY_MAX_HEAD_SIZE / 2 + LANES];
} rotation_t;

// Fills whole vectors, with zeros past `count`.
static inline void widen(const void* tensor, int64_t start, int64_t count, brolly_type_t type,
                         float* out_floats) {
  for (int64_t i = 0; i < count; i += LANES) {
    store_floats(out_floats + i, load_up_to(tensor, start + i, count - i, type));
  }
}

static inline void narrow(const float* floats, float scale, int64_t count, brolly_type_t type,
                          void* tensor, int64_t start) {
  for (int64_t i = 0; i < count; i += LANES) {
    store_up_to(tensor, start + i, count - i, type, load_floats(floats + i) * scale);
  }
}

static void rotate(const brolly_attention_t* a, const rotation_t* rotation, float* head) {
  int64_t pairs = a->rotary_width / 2;
  int64_t i = 0;
  for (; !a->rotary_interleaved && i + LANES <= pairs; i += LANES) {
    floats_t first = load_floats(head + i);
    floats_t second = load_floats(head + pairs + i);
    floats_t cosines = load_floats(rotation->cos + i);
    floats_t sines = load_floats(rotation->sin + i);
    store_floats(head + i, first * cosines - second * sines);
    store_floats(head + pairs + i, first * sines + second * cosines);
  }
  for (; i < pairs; ++i) {
    float* first = head + (a->rotary_interleaved ? 2 * i : i);
    float* second = first + (a->rotary_interleaved ? 1 : pairs);
    float rotated = *first * rotation->cos[i] - *second * rotation->sin[i];
    *second = *first * rotation->sin[i] + *second * rotation->cos[i];
    *first = rotated;
  }
}

static void prepare_head(const brolly_attention_t* a, const void* tensor, int64_t start,
                         const void* norm_weight, const rotation_t* rotation, float* out_head) {
  int64_t size = a->head_size;
  widen(tensor, start, size, a->type, out_head);
  if (norm_weight) {
    float scale = inverse_rms(out_head, 0, size, BROLLY_TYPE_F32, a->norm_epsilon);
    for (int64_t i = 0; i < size; i += LANES) {
      floats_t weights = load_up_to(norm_weight, i, size - i, a->type);
      store_floats(out_head + i, load_floats(out_head + i) * scale * weights);
    }
  }
  rotate(a, rotation, out_head);
}

static void append_token(const brolly_staged_attention_t* staged, int64_t row) {
  const brolly_attention_t* a = &staged->attention;
  int32_t sequence = (int32_t)(row / a->tokens);
  int32_t token = (int32_t)(row % a->tokens);
  int32_t past = brolly_attention_past(a, sequence);
  rotation_t rotation;
  if (a->rotary_width) {
    int64_t pairs = a->rotary_width / 2;
    int64_t start = brolly_attention_position(a, sequence, past, token) * pairs;
    widen(a->cos, start, pairs, a->type, rotation.cos);
    widen(a->sin, start, pairs, a->type, rotation.sin);
  }
  int64_t size = a->head_size;
  int64_t group = a->heads / a->kv_heads;
  float head[BROLLY_MAX_HEAD_SIZE];
  for (int64_t kv_head = 0; kv_head < a->kv_heads; ++kv_head) {
    int64_t cache = (int64_t)sequence * a->kv_heads + kv_head;
    int64_t slot = (cache * a->capacity + past + token) * size;
    prepare_head(a, a->key, row * a->key_stride + kv_head * size, a->key_norm_weight, &rotation,
                 head);
    narrow(head, 1, size, a->type, a->present_key, slot);
    widen(a->value, row * a->value_stride + kv_head * size, size, a->type, head);
    narrow(head, 1, size, a->type, a->present_value, slot);
    for (int64_t member = 0; member < group; ++member) {
      prepare_head(a, a->query, row * a->query_stride + (kv_head * group + member) * size,
                   a->query_norm_weight, &rotation, head);
      narrow(head, a->scale, size, BROLLY_TYPE_F32, staged->queries,
             ((cache * a->tokens + token) * group + member) * size);
    }
  }
}

// Blocks share out the new tokens.
VECTOR_KERNEL(cache_append) {
  const brolly_staged_attention_t* staged = arguments;
  const brolly_attention_t* a = &staged->attention;
  brolly_range_t rows = brolly_block_range((int64_t)a->batch * a->tokens, block, 0);
  for (int64_t row = rows.start; row < rows.end; ++row) append_token(staged, row);
}

#endif  // BROLLY_KERNELS_CPU_VECTOR_CACHE_APPEND_H_
