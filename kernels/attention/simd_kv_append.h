// The first step of attention: norm and rotary for the new tokens, whose keys and values join the
// cache and whose queries are staged.
#ifndef BROLLY_KERNELS_ATTENTION_SIMD_KV_APPEND_H_
#define BROLLY_KERNELS_ATTENTION_SIMD_KV_APPEND_H_

#include "kernels/arch/simd.h"
#include "kernels/attention/cpu_args.h"
#include "kernels/attention/kv_codes.h"
#include "kernels/attention/query_tile.h"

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

static void rotate(const brolly_kv_update_t* u, const rotation_t* rotation, float* head) {
  int64_t pairs = u->rotary_width / 2;
  int64_t i = 0;
  for (; !u->rotary_interleaved && i + LANES <= pairs; i += LANES) {
    floats_t first = load_floats(head + i);
    floats_t second = load_floats(head + pairs + i);
    floats_t cosines = load_floats(rotation->cos + i);
    floats_t sines = load_floats(rotation->sin + i);
    store_floats(head + i, first * cosines - second * sines);
    store_floats(head + pairs + i, first * sines + second * cosines);
  }
  for (; i < pairs; ++i) {
    float* first = head + (u->rotary_interleaved ? 2 * i : i);
    float* second = first + (u->rotary_interleaved ? 1 : pairs);
    float rotated = *first * rotation->cos[i] - *second * rotation->sin[i];
    *second = *first * rotation->sin[i] + *second * rotation->cos[i];
    *first = rotated;
  }
}

static void prepare_head(const brolly_attention_t* a, const void* tensor, int64_t start,
                         const void* norm_weight, const rotation_t* rotation, float* out_head) {
  int64_t size = a->sdpa.head_size;
  widen(tensor, start, size, a->sdpa.type, out_head);
  if (norm_weight) {
    float scale = inverse_rms(out_head, 0, size, BROLLY_TYPE_F32, a->update.norm_epsilon);
    for (int64_t i = 0; i < size; i += LANES) {
      floats_t weights = load_up_to(norm_weight, i, size - i, a->sdpa.type);
      store_floats(out_head + i, load_floats(out_head + i) * scale * weights);
    }
  }
  rotate(&a->update, rotation, out_head);
}

static void store_head(const brolly_sdpa_t* a, bool of_values, int32_t sequence, int32_t index,
                       int32_t slot, const float* head) {
  const brolly_kv_storage_t* storage = &a->storage;
  const brolly_kv_view_t* view = of_values ? &a->value : &a->key;
  int64_t offset = brolly_kv_offset(view, sequence, index, slot);
  if (storage->coding == BROLLY_KV_PLAIN) {
    narrow(head, 1, a->head_size, a->type, view->data, offset);
    return;
  }
  uint8_t* codes = (uint8_t*)view->data + brolly_kv_bytes(storage, a->type, offset);
  const float* scales = brolly_kv_scales(storage, of_values, index, a->head_size);
  for (int32_t i = 0; i < a->head_size; ++i) {
    float scale = scales[storage->is_per_channel[of_values] ? i : 0];
    uint32_t code = brolly_encode_kv(storage->coding, head[i], scale);
    if (storage->coding != BROLLY_KV_INT4) {
      codes[i] = (uint8_t)code;
    } else {
      codes[i / 2] = (uint8_t)(i % 2 ? codes[i / 2] | code << 4 : code);
    }
  }
}

static void append_token(const brolly_attention_t* attention, int64_t row) {
  const brolly_sdpa_t* a = &attention->sdpa;
  const brolly_kv_update_t* u = &attention->update;
  brolly_new_token_t at = brolly_new_token(a, (int32_t)row);
  if (at.token < 0) {
    // Attention writes no output for padding, which later layers must not find undefined.
    int64_t bytes = a->output.row_stride * brolly_type_size(a->type);
    memset((char*)a->output.data + row * bytes, 0, (size_t)bytes);
    return;
  }
  rotation_t rotation;
  if (u->rotary_width) {
    int64_t pairs = u->rotary_width / 2;
    int64_t start = brolly_rotary_position(attention, at.sequence, at.past, at.token) * pairs;
    widen(u->cos, start, pairs, a->type, rotation.cos);
    widen(u->sin, start, pairs, a->type, rotation.sin);
  }
  int64_t size = a->head_size;
  float head[BROLLY_MAX_HEAD_SIZE];
  int32_t slot = brolly_new_slot(attention, at);
  for (int32_t i = 0; slot >= 0 && i < u->kv_heads; ++i) {
    prepare_head(attention, u->key, row * u->key_stride + i * size, u->key_norm_weight, &rotation,
                 head);
    store_head(a, false, at.sequence, i, slot, head);
    widen(u->value, row * u->value_stride + i * size, size, a->type, head);
    store_head(a, true, at.sequence, i, slot, head);
  }
  for (int32_t i = 0; i < a->heads; ++i) {
    prepare_head(attention, u->query, row * u->query_stride + i * size, u->query_norm_weight,
                 &rotation, head);
    narrow(head, 1, size, BROLLY_TYPE_F32, a->query.data, row * a->query.row_stride + i * size);
  }
}

// Blocks share out the new tokens.
VECTOR_KERNEL(kv_append) {
  const brolly_attention_t* a = arguments;
  brolly_range_t rows = brolly_block_range(brolly_token_rows(&a->sdpa), block, 0);
  for (int64_t row = rows.start; row < rows.end; ++row) append_token(a, row);
}

#endif  // BROLLY_KERNELS_ATTENTION_SIMD_KV_APPEND_H_
