// Attention with a running softmax over tiles of keys. With few queries a vector holds parts of
// one head; with many it holds one query in each lane, and both products are those of simd_tile.h.
#ifndef BROLLY_KERNELS_ATTENTION_SIMD_SDPA_H_
#define BROLLY_KERNELS_ATTENTION_SIMD_SDPA_H_

#include <float.h>

#include "kernels/arch/scalar.h"
#include "kernels/attention/cpu_args.h"
#include "kernels/attention/query_tile.h"
#include "kernels/attention/simd_kv_append.h"
#include "kernels/gemm/cpu_args.h"
#include "kernels/gemm/simd_tile.h"

// A block's queries. Lanes past `count` see no key.
typedef struct queries_t {
  const brolly_sdpa_t* a;
  brolly_type_t type;  // of the queries
  brolly_query_tile_t tile;
  brolly_key_range_t keys;
  int32_t count;
  brolly_query_t query[BROLLY_PANEL_LANES];
  int32_t first_key[BROLLY_PANEL_LANES];
  int32_t last_key[BROLLY_PANEL_LANES];
  // The softmax so far: the largest score, kept finite, and the sum of e^(score - peak).
  float peak[BROLLY_PANEL_LANES];
  float total[BROLLY_PANEL_LANES];
} queries_t;

// Later tokens may see more keys, so their blocks go first and the short ones fill in at the end.
static void find_queries(const brolly_cpu_attention_t* arguments, const brolly_cpu_block_t* block,
                         queries_t* q) {
  const brolly_sdpa_t* a = q->a = &arguments->attention.sdpa;
  uint32_t group_tiles = block->grid[0] / (uint32_t)brolly_head_groups(a);
  uint32_t index = block->grid[0] - 1 - block->index[0];
  q->type = arguments->query_type;
  q->tile = brolly_locate_tile(a, (int32_t)(index / group_tiles), (int32_t)(index % group_tiles),
                               arguments->tile_queries, &q->keys);
  q->count = q->tile.count;
  for (int32_t i = 0; i < BROLLY_PANEL_LANES; ++i) {
    q->first_key[i] = 0;
    q->last_key[i] = -1;
    q->peak[i] = -FLT_MAX;
    q->total[i] = 0;
  }
  for (int32_t i = 0; i < q->count; ++i) {
    brolly_query_t query = q->query[i] = brolly_tile_query(a, q->tile, i);
    q->first_key[i] = (int32_t)brolly_max(q->keys.start, query.token + q->keys.lowest);
    q->last_key[i] = (int32_t)brolly_min(q->keys.end - 1, query.token + q->keys.highest);
    float sink = a->sinks ? brolly_load_float(a->sinks, query.head, a->type) : 0;
    if (!a->has_sink || sink < -FLT_MAX) continue;
    q->peak[i] = sink;
    q->total[i] = 1;
  }
}

// Fills whole vectors with the scaled query.
static void load_query(const queries_t* q, int32_t i, float* out_head) {
  int64_t size = q->a->head_size;
  int64_t start = brolly_query_offset(&q->a->query, q->query[i]);
  for (int64_t d = 0; d < size; d += LANES) {
    store_floats(out_head + d,
                 load_up_to(q->a->query.data, start + d, size - d, q->type) * q->a->scale);
  }
}

static void store_output(const queries_t* q, int32_t i, const float* sums) {
  const brolly_sdpa_t* a = q->a;
  float factor = q->total[i] > 0 ? 1 / q->total[i] : brolly_undefined_factor(a, q->total[i]);
  narrow(sums, factor, a->value_size, a->type, a->output.data,
         brolly_query_offset(&a->output, q->query[i]));
}

// A run of keys or values in consecutive slots.
typedef struct rows_t {
  const char* first;
  int64_t pitch;  // in elements
} rows_t;

static rows_t stored_rows(const queries_t* q, const brolly_kv_view_t* view, int64_t key) {
  const brolly_kv_storage_t* storage = &q->a->storage;
  int64_t offset = brolly_kv_offset(view, q->tile.origin, brolly_tile_kv_head(view, q->tile),
                                    brolly_kv_slot(storage, q->tile.sequence, (int32_t)key));
  return (rows_t){(const char*)view->data + brolly_kv_bytes(storage, q->a->type, offset),
                  view->row_stride};
}

// How many keys a step from `start` takes.
static int64_t step_keys(const queries_t* q, int64_t start, int32_t most) {
  return brolly_kv_run(&q->a->storage, (int32_t)start,
                       (int32_t)brolly_min(most, q->keys.end - start));
}

// Fills whole vectors.
static void decode_row(const brolly_kv_storage_t* storage, const uint8_t* codes, int64_t size,
                       const float* scales, bool is_per_channel, float* out_floats) {
  brolly_kv_coding_t coding = storage->coding;
  uint16_t halves[BROLLY_MAX_HEAD_SIZE];
  for (int64_t i = 0; i < size / 2; ++i) {
    uint32_t pair = coding == BROLLY_KV_INT4 ? (codes[i] & 15U) | (uint32_t)(codes[i] >> 4) << 16
                                             : codes[2 * i] | (uint32_t)codes[2 * i + 1] << 16;
    pair = brolly_kv_halves(coding, pair);
    memcpy(halves + 2 * i, &pair, sizeof(pair));
  }
  for (int64_t i = 0; i < size; i += LANES) {
    floats_t numbers = load_up_to(halves, i, size - i, BROLLY_TYPE_F16) - brolly_kv_bias(coding);
    floats_t factors =
        is_per_channel ? load_up_to(scales, i, size - i, BROLLY_TYPE_F32) : splat(*scales);
    store_floats(out_floats + i, numbers * brolly_kv_factor(coding) * factors);
  }
}

// The rows as floats: where they are, or a copy in `spare`.
static rows_t float_rows(const queries_t* q, bool of_values, int64_t start, int64_t count,
                         float* spare) {
  const brolly_sdpa_t* a = q->a;
  const brolly_kv_storage_t* storage = &a->storage;
  const brolly_kv_view_t* view = of_values ? &a->value : &a->key;
  int64_t size = of_values ? a->value_size : a->head_size;
  rows_t rows = stored_rows(q, view, start);
  if (a->type == BROLLY_TYPE_F32 && storage->coding == BROLLY_KV_PLAIN) return rows;
  const float* scales =
      brolly_kv_scales(storage, of_values, brolly_tile_kv_head(view, q->tile), (int32_t)size);
  for (int64_t row = 0; row < count; ++row) {
    const char* source = rows.first + brolly_kv_bytes(storage, a->type, row * rows.pitch);
    if (storage->coding == BROLLY_KV_PLAIN) {
      widen(source, 0, size, a->type, spare + row * size);
    } else {
      decode_row(storage, (const uint8_t*)source, size, scales, storage->is_per_channel[of_values],
                 spare + row * size);
    }
  }
  return (rows_t){(const char*)spare, size};
}

INLINE floats_t cap_scores(float softcap, floats_t scores) {
  floats_t x = scores / softcap;
  floats_t squares = x * x;
  // Near zero the closed form of tanh cancels, and its series does not.
  floats_t series =
      x *
      (1 + squares * (-1.0F / 3 +
                      squares * (2.0F / 15 + squares * (-17.0F / 315 + squares * (62.0F / 2835)))));
  return choose(squares < 0.09F, series, 1 - 2 / (1 + exponential(2 * x))) * softcap;
}

// Applies the masks to one query's scores from key `start` on, which lie `step` apart.
INLINE void mask_scores(const queries_t* q, int32_t query, int64_t start, int64_t count,
                        float* scores, int64_t step) {
  const brolly_sdpa_t* a = q->a;
  for (int index = 0; index < BROLLY_MAX_MASKS && a->masks[index].rows.data; ++index) {
    const brolly_mask_t* mask = &a->masks[index];
    int64_t at = brolly_mask_offset(mask, q->query[query]) + start * mask->key_stride;
    for (int64_t key = 0; key < count; ++key, at += mask->key_stride) {
      float* score = scores + key * step;
      *score = mask->rule.kind == BROLLY_MASK_BIAS
                   ? *score + brolly_load_float(mask->rows.data, at, a->type)
                   : brolly_flag_score(mask->rule, ((const uint8_t*)mask->rows.data)[at], *score);
    }
  }
}

// A weight of NaN spoils the total, but must not reach the sums; see brolly_undefined_factor.
INLINE floats_t zero_if_nan(floats_t weights) {
  return maximum(weights, splat(0));
}

// Four keys at a time share each load of the query, and hide the latency of each other's sums.
// With `is_ragged` the head may end within a vector, and there may be fewer keys.
INLINE void score_keys(const brolly_sdpa_t* a, const float* query, const void* keys, int64_t pitch,
                       brolly_type_t type, bool is_ragged, int64_t count, float out_scores[4]) {
  int64_t size = a->head_size;
  floats_t sums[4] = {{0}};
  for (int64_t i = 0; i < size; i += LANES) {
    int64_t left = is_ragged ? size - i : LANES;
    floats_t part = load_floats(query + i);
    UNROLL for (int64_t key = 0; key < 4; ++key) {
      if (is_ragged && key >= count) continue;
      sums[key] = multiply_add(part, load_up_to(keys, key * pitch + i, left, type), sums[key]);
    }
  }
  sum_lanes_of_four(sums, out_scores);
}

// Adds the weighted values to `width` vectors of sums, of which the last may be partial.
INLINE void weigh_values(const brolly_sdpa_t* a, const float* weights, int64_t count, rows_t values,
                         brolly_type_t type, int64_t start, int width, floats_t decay,
                         float* sums) {
  int64_t left = a->value_size - start;
  floats_t parts[4] = {{0}};
  for (int64_t key = 0; key < count; ++key) {
    UNROLL for (int64_t i = 0; i < width; ++i) {
      int64_t at = key * values.pitch + start + i * LANES;
      floats_t v =
          width > 1 ? load(values.first, at, type) : load_up_to(values.first, at, left, type);
      parts[i] = multiply_add(splat(weights[key]), v, parts[i]);
    }
  }
  UNROLL for (int64_t i = 0; i < width; ++i) {
    float* out = sums + start + i * LANES;
    store_floats(out, multiply_add(load_floats(out), decay, parts[i]));
  }
}

// Turns one query's scores into weights, and returns by how much its earlier sums shrink.
static floats_t softmax_row(queries_t* q, int32_t query, int64_t start, int64_t count,
                            float* scores) {
  int64_t padded = brolly_ceil_div(count, LANES) * LANES;
  for (int64_t i = count; i < padded; ++i) scores[i] = 0;
  for (int64_t i = 0; q->a->softcap != 0 && i < count; i += LANES) {
    store_floats(scores + i, cap_scores(q->a->softcap, load_floats(scores + i)));
  }
  mask_scores(q, query, start, count, scores, 1);
  for (int64_t i = count; i < padded; ++i) scores[i] = -INFINITY;

  floats_t before = splat(q->peak[query]);
  floats_t peak = before;
  for (int64_t i = 0; i < count; i += LANES) peak = maximum(load_floats(scores + i), peak);
  peak = splat(max_lanes(peak));
  floats_t total = splat(0);
  for (int64_t i = 0; i < count; i += LANES) {
    floats_t weights = exponential(load_floats(scores + i) - peak);
    store_floats(scores + i, zero_if_nan(weights));
    total += weights;
  }
  floats_t decay = zero_if_nan(exponential(before - peak));
  q->peak[query] = peak[0];
  q->total[query] = q->total[query] * decay[0] + sum_lanes(total);
  return decay;
}

// The rows hold elements of `type`, from key `first` on.
INLINE void attend_row(queries_t* q, brolly_type_t type, int32_t query, const float* head,
                       rows_t key_rows, rows_t values, int64_t first, int64_t end, float* scores,
                       float* sums) {
  const brolly_sdpa_t* a = q->a;
  int64_t start = brolly_max(first, q->first_key[query]);
  int64_t count = brolly_min(end, q->last_key[query] + 1) - start;
  if (count <= 0) return;
  int64_t key_bytes = key_rows.pitch * brolly_type_size(type);
  const char* keys = key_rows.first + (start - first) * key_bytes;
  values.first += (start - first) * values.pitch * brolly_type_size(type);
  // Where rows are dense, each query asks for its share of the next tile, so that memory is busy
  // all the time.
  bool is_dense = key_rows.pitch == a->head_size && values.pitch == a->head_size;
  int64_t share = is_dense ? 4 * key_bytes / q->count : 0;
  int64_t ahead = BROLLY_KEY_TILE * key_bytes + query * share * (BROLLY_KEY_TILE / 4);
  for (int64_t key = 0; key < count; key += 4, ahead += share) {
    for (int64_t i = ahead; i < ahead + share; i += CACHE_LINE_BYTES) {
      __builtin_prefetch(keys + i, 0, 2);
      __builtin_prefetch(values.first + i, 0, 2);
    }
    if (a->head_size % LANES || key + 4 > count) {
      score_keys(a, head, keys + key * key_bytes, key_rows.pitch, type, true, count - key,
                 scores + key);
    } else {
      score_keys(a, head, keys + key * key_bytes, key_rows.pitch, type, false, 4, scores + key);
    }
  }

  floats_t decay = softmax_row(q, query, start, count, scores);
  int64_t size = a->value_size;
  int64_t i = 0;
  for (; i + (int64_t)4 * LANES <= size; i += (int64_t)4 * LANES) {
    weigh_values(a, scores, count, values, type, i, 4, decay, sums);
  }
  for (; i + (int64_t)2 * LANES <= size; i += (int64_t)2 * LANES) {
    weigh_values(a, scores, count, values, type, i, 2, decay, sums);
  }
  for (; i < size; i += LANES) weigh_values(a, scores, count, values, type, i, 1, decay, sums);
}

// The heads and the sums lie as [query][channel].
static void attend_few(queries_t* q, float* scores) {
  const brolly_sdpa_t* a = q->a;
  int64_t stride = brolly_streamed_columns(brolly_max(a->head_size, a->value_size));
  float* heads = scores + BROLLY_KEY_TILE;
  float* sums = heads + q->count * stride;
  memset(sums, 0, (size_t)(q->count * stride) * sizeof(float));
  for (int32_t i = 0; i < q->count; ++i) load_query(q, i, heads + i * stride);
  // Codes are decoded once for all queries, and keys and values then share the room of one tile.
  bool is_coded = a->storage.coding != BROLLY_KV_PLAIN;
  int32_t most = is_coded ? BROLLY_KEY_TILE / 2 : BROLLY_KEY_TILE;
  float* spare = sums + q->count * stride;
  for (int64_t start = q->keys.start, end; start < q->keys.end; start = end) {
    end = start + step_keys(q, start, most);
    rows_t keys =
        is_coded ? float_rows(q, false, start, end - start, spare) : stored_rows(q, &a->key, start);
    rows_t values = is_coded ? float_rows(q, true, start, end - start, spare + most * stride)
                             : stored_rows(q, &a->value, start);
    for (int32_t i = 0; i < q->count; ++i) {
      const float* head = heads + i * stride;
      float* own = sums + i * stride;
      if (is_coded || a->type == BROLLY_TYPE_F32) {
        attend_row(q, BROLLY_TYPE_F32, i, head, keys, values, start, end, scores, own);
      } else if (a->type == BROLLY_TYPE_F16) {
        attend_row(q, BROLLY_TYPE_F16, i, head, keys, values, start, end, scores, own);
      } else {
        attend_row(q, BROLLY_TYPE_BF16, i, head, keys, values, start, end, scores, own);
      }
    }
  }
  for (int32_t i = 0; i < q->count; ++i) store_output(q, i, sums + i * stride);
}

// Applies the softcap, the masks and the band to scores that lie as [key][query].
static void adjust_panel(const queries_t* q, int64_t start, int64_t count, float* scores) {
  for (int64_t i = 0; q->a->softcap != 0 && i < count * BROLLY_PANEL_LANES; i += LANES) {
    store_floats(scores + i, cap_scores(q->a->softcap, load_floats(scores + i)));
  }
  for (int32_t i = 0; i < q->count; ++i)
    mask_scores(q, i, start, count, scores + i, BROLLY_PANEL_LANES);
  if (start >= q->first_key[q->count - 1] && start + count - 1 <= q->last_key[0]) return;
  for (int64_t lane = 0; lane < BROLLY_PANEL_LANES; lane += LANES) {
    ints_t first = (ints_t)load_words(q->first_key + lane);
    ints_t last = (ints_t)load_words(q->last_key + lane);
    for (int32_t key = (int32_t)start; key < start + count; ++key) {
      float* at = scores + (key - start) * BROLLY_PANEL_LANES + lane;
      store_floats(at, choose((first <= key) & (last >= key), load_floats(at), splat(-INFINITY)));
    }
  }
}

// Turns scores into weights, and shrinks the earlier sums to match.
static void softmax_panel(queries_t* q, int64_t count, float* scores, float* sums) {
  for (int64_t lane = 0; lane < BROLLY_PANEL_LANES; lane += LANES) {
    float* end = scores + count * BROLLY_PANEL_LANES;
    floats_t before = load_floats(q->peak + lane);
    floats_t peak = before;
    for (float* row = scores; row < end; row += BROLLY_PANEL_LANES) {
      peak = maximum(load_floats(row + lane), peak);
    }
    floats_t total = splat(0);
    for (float* row = scores; row < end; row += BROLLY_PANEL_LANES) {
      floats_t weights = exponential(load_floats(row + lane) - peak);
      store_floats(row + lane, zero_if_nan(weights));
      total += weights;
    }
    floats_t decay = zero_if_nan(exponential(before - peak));
    store_floats(q->peak + lane, peak);
    store_floats(q->total + lane, multiply_add(load_floats(q->total + lane), decay, total));
    for (int64_t i = lane; i < (int64_t)q->a->value_size * BROLLY_PANEL_LANES;
         i += BROLLY_PANEL_LANES) {
      store_floats(sums + i, load_floats(sums + i) * decay);
    }
  }
}

// Scores lie as [key][query], and the heads and the sums as [channel][query].
static void attend_many(queries_t* q, float* scores) {
  const brolly_sdpa_t* a = q->a;
  float* heads = scores + (int64_t)BROLLY_KEY_TILE * BROLLY_PANEL_LANES;
  float* sums = heads + (int64_t)a->head_size * BROLLY_PANEL_LANES;
  float* spare = sums + (int64_t)a->value_size * BROLLY_PANEL_LANES;
  memset(heads, 0, (size_t)(spare - heads) * sizeof(float));
  for (int32_t i = 0; i < q->count; ++i) {
    load_query(q, i, spare);
    for (int64_t d = 0; d < a->head_size; ++d) heads[d * BROLLY_PANEL_LANES + i] = spare[d];
  }
  for (int64_t start = q->keys.start, count; start < q->keys.end; start += count) {
    count = step_keys(q, start, BROLLY_KEY_TILE);
    rows_t rows = float_rows(q, false, start, count, spare);
    const float* keys = (const float*)rows.first;
    multiply_tile((tile_product_t){keys, rows.pitch, 1, heads, scores, a->head_size, false}, count);
    adjust_panel(q, start, count, scores);
    softmax_panel(q, count, scores, sums);
    rows = float_rows(q, true, start, count, spare);
    const float* values = (const float*)rows.first;
    multiply_tile((tile_product_t){values, 1, rows.pitch, scores, sums, count, true},
                  a->value_size);
  }
  for (int32_t i = 0; i < q->count; ++i) {
    for (int64_t d = 0; d < a->value_size; ++d) spare[d] = sums[d * BROLLY_PANEL_LANES + i];
    store_output(q, i, spare);
  }
}

VECTOR_KERNEL(sdpa) {
  queries_t q;
  find_queries(arguments, block, &q);
  if (block->index[0] == 0) brolly_check_sequences(q.a, 0, 1);
  if (q.count == 0) return;
  brolly_check_blocks(&q.a->storage, q.a->fault, q.tile.sequence, q.keys.start, q.keys.end, 0, 1);
  (q.count <= BROLLY_FEW_QUERIES ? attend_few : attend_many)(&q, block->scratch);
}

#endif  // BROLLY_KERNELS_ATTENTION_SIMD_SDPA_H_
