// Attention with a running softmax over tiles of keys. With few queries a vector holds parts of
// one head; with many it holds one query in each lane, and both products are those of tile.h.
#ifndef BROLLY_KERNELS_CPU_VECTOR_ATTEND_H_
#define BROLLY_KERNELS_CPU_VECTOR_ATTEND_H_

#include <float.h>

#include "kernels/cpu/vector/cache_append.h"
#include "kernels/cpu/vector/tile.h"

// A block's queries. Lanes past `count` see no key.
typedef struct queries_t {
  int64_t count;
  const float* values;  // [count][head_size]
  int64_t cache_start;  // of their key head, in elements
  int32_t first_key[BROLLY_PANEL_LANES];
  int32_t last_key[BROLLY_PANEL_LANES];
  int64_t bias_start[BROLLY_PANEL_LANES];
  int64_t output_start[BROLLY_PANEL_LANES];
  // The softmax so far: the largest score, kept finite, and the sum of e^(score - largest).
  float largest[BROLLY_PANEL_LANES];
  float total[BROLLY_PANEL_LANES];
} queries_t;

// Later tokens see more keys, so their blocks go first and the short ones fill in at the end.
static void find_queries(const brolly_staged_attention_t* staged, const brolly_cpu_block_t* block,
                         queries_t* q) {
  const brolly_attention_t* a = &staged->attention;
  int64_t group = a->heads / a->kv_heads;
  int64_t per_cache = group * a->tokens;
  int64_t blocks_per_cache = brolly_ceil_div(per_cache, staged->queries_per_block);
  int64_t index = block->grid[0] - 1 - block->index[0];
  int64_t cache = index / blocks_per_cache;
  int64_t first = index % blocks_per_cache * staged->queries_per_block;
  int64_t sequence = cache / a->kv_heads;
  int64_t past = brolly_attention_past(a, (int32_t)sequence);
  q->count = brolly_min(staged->queries_per_block, per_cache - first);
  q->values = staged->queries + (cache * per_cache + first) * a->head_size;
  q->cache_start = cache * a->capacity * a->head_size;
  for (int64_t i = 0; i < BROLLY_PANEL_LANES; ++i) {
    q->first_key[i] = 0;
    q->last_key[i] = -1;
    q->largest[i] = -FLT_MAX;
    q->total[i] = 0;
  }
  for (int64_t i = 0; i < q->count; ++i) {
    int64_t token = (first + i) / group;
    int64_t head = cache % a->kv_heads * group + (first + i) % group;
    q->last_key[i] = (int32_t)(past + token);
    if (a->window) q->first_key[i] = (int32_t)brolly_max(0, past + token + 1 - a->window);
    q->bias_start[i] =
        sequence * a->bias_batch_stride + head * a->bias_head_stride + token * a->bias_columns;
    q->output_start[i] = ((sequence * a->tokens + token) * a->heads + head) * a->head_size;
    if (!a->head_sink && !a->smooth_softmax) continue;
    float sink = a->head_sink ? brolly_load_float(a->head_sink, head, a->type) : 0;
    if (sink < -FLT_MAX) continue;
    q->largest[i] = sink;
    q->total[i] = 1;
  }
}

// The output of a query that sees nothing is zero.
static inline float inverse_total(const queries_t* q, int64_t i) {
  return q->total[i] == 0 ? 0 : 1 / q->total[i];
}

INLINE floats_t cap_scores(const brolly_attention_t* a, floats_t scores) {
  if (a->softcap <= 0) return scores;
  floats_t x = scores / a->softcap;
  floats_t squares = x * x;
  // Near zero the closed form of tanh cancels, and its series does not.
  floats_t series =
      x *
      (1 + squares * (-1.0F / 3 +
                      squares * (2.0F / 15 + squares * (-17.0F / 315 + squares * (62.0F / 2835)))));
  return choose(squares < 0.09F, series, 1 - 2 / (1 + exponential(2 * x))) * a->softcap;
}

// Four keys at a time share each load of the query, and hide the latency of each other's sums.
// With `is_ragged` the head may end within a vector, and there may be fewer keys.
INLINE void score_keys(const float* query, const void* keys, int64_t size, brolly_type_t type,
                       bool is_ragged, int64_t count, float out_scores[4]) {
  floats_t sums[4] = {{0}};
  for (int64_t i = 0; i < size; i += LANES) {
    int64_t left = is_ragged ? size - i : LANES;
    floats_t part = load_up_to(query, i, left, BROLLY_TYPE_F32);
    UNROLL for (int64_t key = 0; key < 4; ++key) {
      if (is_ragged && key >= count) continue;
      sums[key] = multiply_add(part, load_up_to(keys, key * size + i, left, type), sums[key]);
    }
  }
  sum_lanes_of_four(sums, out_scores);
}

// Adds the weighted values to `width` vectors of sums, of which the last may be partial.
INLINE void weigh_values(const float* weights, int64_t count, const void* values, int64_t size,
                         brolly_type_t type, int64_t start, int width, floats_t decay,
                         float* sums) {
  floats_t parts[4] = {{0}};
  for (int64_t key = 0; key < count; ++key) {
    UNROLL for (int64_t i = 0; i < width; ++i) {
      int64_t at = key * size + start + i * LANES;
      floats_t v = width > 1 ? load(values, at, type) : load_up_to(values, at, size - start, type);
      parts[i] = multiply_add(splat(weights[key]), v, parts[i]);
    }
  }
  UNROLL for (int64_t i = 0; i < width; ++i) {
    float* out = sums + start + i * LANES;
    store_floats(out, multiply_add(load_floats(out), decay, parts[i]));
  }
}

// Turns one query's scores into weights, and returns by how much its earlier sums shrink.
static floats_t soften_row(const brolly_attention_t* a, queries_t* q, int64_t query, int64_t start,
                           int64_t count, float* scores) {
  int64_t padded = brolly_ceil_div(count, LANES) * LANES;
  for (int64_t i = count; i < padded; ++i) scores[i] = 0;
  for (int64_t i = 0; i < count && (a->bias || a->softcap > 0); i += LANES) {
    floats_t v = cap_scores(a, load_floats(scores + i));
    if (a->bias) v += load_up_to(a->bias, q->bias_start[query] + start + i, count - i, a->type);
    store_floats(scores + i, v);
  }
  for (int64_t i = count; i < padded; ++i) scores[i] = -INFINITY;

  floats_t before = splat(q->largest[query]);
  floats_t largest = before;
  for (int64_t i = 0; i < count; i += LANES) largest = maximum(load_floats(scores + i), largest);
  largest = splat(max_lanes(largest));
  floats_t total = splat(0);
  for (int64_t i = 0; i < count; i += LANES) {
    floats_t weights = exponential(load_floats(scores + i) - largest);
    store_floats(scores + i, weights);
    total += weights;
  }
  floats_t decay = exponential(before - largest);
  q->largest[query] = largest[0];
  q->total[query] = q->total[query] * decay[0] + sum_lanes(total);
  return decay;
}

INLINE void attend_row(const brolly_attention_t* a, brolly_type_t type, queries_t* q, int64_t query,
                       int64_t start, int64_t count, float* scores, float* sums) {
  int64_t size = a->head_size;
  int64_t offset = (q->cache_start + start * size) * brolly_type_size(type);
  const char* keys = (const char*)a->present_key + offset;
  const char* values = (const char*)a->present_value + offset;
  int64_t key_bytes = size * brolly_type_size(type);
  const float* head = q->values + query * size;
  // Each query asks for its share of the next tile, so that memory is busy all the time.
  int64_t share = 4 * key_bytes / q->count;
  int64_t ahead = BROLLY_KEY_TILE * key_bytes + query * share * (BROLLY_KEY_TILE / 4);
  for (int64_t key = 0; key < count; key += 4, ahead += share) {
    for (int64_t i = ahead; i < ahead + share; i += CACHE_LINE_BYTES) {
      __builtin_prefetch(keys + i, 0, 2);
      __builtin_prefetch(values + i, 0, 2);
    }
    if (size % LANES || key + 4 > count) {
      score_keys(head, keys + key * key_bytes, size, type, true, count - key, scores + key);
    } else {
      score_keys(head, keys + key * key_bytes, size, type, false, 4, scores + key);
    }
  }

  floats_t decay = soften_row(a, q, query, start, count, scores);
  int64_t i = 0;
  for (; i + (int64_t)4 * LANES <= size; i += (int64_t)4 * LANES) {
    weigh_values(scores, count, values, size, type, i, 4, decay, sums);
  }
  for (; i + (int64_t)2 * LANES <= size; i += (int64_t)2 * LANES) {
    weigh_values(scores, count, values, size, type, i, 2, decay, sums);
  }
  for (; i < size; i += LANES) weigh_values(scores, count, values, size, type, i, 1, decay, sums);
}

VECTOR_KERNEL(attend_few) {
  const brolly_staged_attention_t* staged = arguments;
  const brolly_attention_t* a = &staged->attention;
  queries_t q;
  find_queries(staged, block, &q);
  int64_t stride = brolly_streamed_columns(a->head_size);
  float* scores = block->scratch;
  float* sums = scores + BROLLY_KEY_TILE;
  memset(sums, 0, (size_t)(q.count * stride) * sizeof(float));
  for (int64_t tile = q.first_key[0]; tile <= q.last_key[q.count - 1]; tile += BROLLY_KEY_TILE) {
    for (int64_t i = 0; i < q.count; ++i) {
      int64_t start = brolly_max(tile, q.first_key[i]);
      int64_t count = brolly_min(tile + BROLLY_KEY_TILE, q.last_key[i] + 1) - start;
      if (count <= 0) continue;
      if (a->type == BROLLY_TYPE_F16) {
        attend_row(a, BROLLY_TYPE_F16, &q, i, start, count, scores, sums + i * stride);
      } else if (a->type == BROLLY_TYPE_BF16) {
        attend_row(a, BROLLY_TYPE_BF16, &q, i, start, count, scores, sums + i * stride);
      } else {
        attend_row(a, BROLLY_TYPE_F32, &q, i, start, count, scores, sums + i * stride);
      }
    }
  }
  for (int64_t i = 0; i < q.count; ++i) {
    narrow(sums + i * stride, inverse_total(&q, i), a->head_size, a->type, a->output,
           q.output_start[i]);
  }
}

// A tile of keys or values as floats: the cache itself, or a copy in `spare`.
static const float* tile_floats(const brolly_attention_t* a, const void* cache, int64_t start,
                                int64_t count, float* spare) {
  if (a->type == BROLLY_TYPE_F32) return (const float*)cache + start;
  widen(cache, start, count, a->type, spare);
  return spare;
}

// Applies the cap, the bias and the mask to scores that lie as [key][query].
static void adjust_panel(const brolly_attention_t* a, const queries_t* q, int64_t start,
                         int64_t count, float* scores) {
  for (int64_t i = 0; a->softcap > 0 && i < count * BROLLY_PANEL_LANES; i += LANES) {
    store_floats(scores + i, cap_scores(a, load_floats(scores + i)));
  }
  for (int64_t i = 0; a->bias && i < q->count; ++i) {
    for (int64_t key = 0; key < count; ++key) {
      scores[key * BROLLY_PANEL_LANES + i] +=
          brolly_load_float(a->bias, q->bias_start[i] + start + key, a->type);
    }
  }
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
static void soften_panel(queries_t* q, int64_t count, float* scores, int64_t size, float* sums) {
  for (int64_t lane = 0; lane < BROLLY_PANEL_LANES; lane += LANES) {
    float* end = scores + count * BROLLY_PANEL_LANES;
    floats_t before = load_floats(q->largest + lane);
    floats_t largest = before;
    for (float* row = scores; row < end; row += BROLLY_PANEL_LANES) {
      largest = maximum(load_floats(row + lane), largest);
    }
    floats_t total = splat(0);
    for (float* row = scores; row < end; row += BROLLY_PANEL_LANES) {
      floats_t weights = exponential(load_floats(row + lane) - largest);
      store_floats(row + lane, weights);
      total += weights;
    }
    floats_t decay = exponential(before - largest);
    store_floats(q->largest + lane, largest);
    store_floats(q->total + lane, multiply_add(load_floats(q->total + lane), decay, total));
    for (int64_t i = lane; i < size * BROLLY_PANEL_LANES; i += BROLLY_PANEL_LANES) {
      store_floats(sums + i, load_floats(sums + i) * decay);
    }
  }
}

VECTOR_KERNEL(attend_many) {
  const brolly_staged_attention_t* staged = arguments;
  const brolly_attention_t* a = &staged->attention;
  queries_t q;
  find_queries(staged, block, &q);
  int64_t size = a->head_size;
  float* scores = block->scratch;                                         // [key][query]
  float* heads = scores + (int64_t)BROLLY_KEY_TILE * BROLLY_PANEL_LANES;  // [head_size][query]
  float* sums = heads + size * BROLLY_PANEL_LANES;                        // likewise
  float* spare = sums + size * BROLLY_PANEL_LANES;
  memset(heads, 0, (size_t)(spare - heads) * sizeof(float));
  for (int64_t i = 0; i < q.count; ++i) {
    for (int64_t d = 0; d < size; ++d) heads[d * BROLLY_PANEL_LANES + i] = q.values[i * size + d];
  }

  int64_t end = q.last_key[q.count - 1] + 1;
  for (int64_t start = q.first_key[0]; start < end; start += BROLLY_KEY_TILE) {
    int64_t count = brolly_min(BROLLY_KEY_TILE, end - start);
    int64_t element = q.cache_start + start * size;
    const float* keys = tile_floats(a, a->present_key, element, count * size, spare);
    multiply_tile((tile_product_t){keys, size, 1, heads, scores, size, false}, count);
    adjust_panel(a, &q, start, count, scores);
    soften_panel(&q, count, scores, size, sums);
    const float* values = tile_floats(a, a->present_value, element, count * size, spare);
    multiply_tile((tile_product_t){values, 1, size, scores, sums, count, true}, size);
  }

  for (int64_t i = 0; i < q.count; ++i) {
    for (int64_t d = 0; d < size; ++d) spare[d] = sums[d * BROLLY_PANEL_LANES + i];
    narrow(spare, inverse_total(&q, i), size, a->type, a->output, q.output_start[i]);
  }
}

#endif  // BROLLY_KERNELS_CPU_VECTOR_ATTEND_H_
