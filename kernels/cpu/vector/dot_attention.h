// Attention over plain keys and values, from the steps of attend.h. A block takes up to
// BROLLY_PANEL_LANES queries of one head.
#ifndef BROLLY_KERNELS_CPU_VECTOR_DOT_ATTENTION_H_
#define BROLLY_KERNELS_CPU_VECTOR_DOT_ATTENTION_H_

#include "kernels/args/dot_attention.h"
#include "kernels/cpu/vector/attend.h"

// Fewer queries than this take turns, since they would leave most of a panel empty.
enum { PANEL_QUERIES = 6 };

typedef struct dot_block_t {
  const brolly_dot_attention_t* a;
  // Only its softcap is set, which is all that the steps of attend.h then look at.
  brolly_attention_t capping;
  int32_t sequence;
  int32_t head;
  int32_t first;
  brolly_sight_t sight;
  queries_t q;
} dot_block_t;

static inline int64_t dot_row(const dot_block_t* b, const brolly_heads_t* x, int64_t row) {
  return brolly_row_start(x, b->sequence, b->head, (int32_t)row);
}

static void find_dot_queries(const brolly_cpu_block_t* block, dot_block_t* b) {
  const brolly_dot_attention_t* a = b->a;
  int64_t runs = brolly_ceil_div(a->queries, BROLLY_PANEL_LANES);
  b->sequence = (int32_t)(block->index[0] / runs / a->heads);
  b->head = (int32_t)(block->index[0] / runs % a->heads);
  b->first = (int32_t)(block->index[0] % runs * BROLLY_PANEL_LANES);
  b->q.count = brolly_min(BROLLY_PANEL_LANES, a->queries - b->first);
  b->sight = brolly_find_sight(a, b->sequence, b->first, b->first + (int32_t)b->q.count - 1);
  for (int32_t i = 0; i < BROLLY_PANEL_LANES; ++i) {
    b->q.first_key[i] = (int32_t)brolly_max(b->sight.start, b->first + i + b->sight.lowest);
    b->q.last_key[i] = (int32_t)brolly_min(b->sight.end - 1, b->first + i + b->sight.highest);
    b->q.largest[i] = -FLT_MAX;
  }
}

// Adds a query's mask for the keys from `start` on, to scores that are `step` apart.
static void add_mask(const dot_block_t* b, int64_t query, int64_t start, int64_t count,
                     float* scores, int64_t step) {
  const brolly_heads_t* mask = &b->a->mask;
  if (!mask->data) return;
  int64_t at = dot_row(b, mask, b->first + query) + start * mask->column_stride;
  for (int64_t key = 0; key < count; ++key) {
    scores[key * step] += brolly_load_float(mask->data, at + key * mask->column_stride, b->a->type);
  }
}

static void cap_all(const dot_block_t* b, float* scores, int64_t count) {
  for (int64_t i = 0; b->a->softcap > 0 && i < count; i += LANES) {
    store_floats(scores + i, cap_scores(&b->capping, load_floats(scores + i)));
  }
}

// Rows of keys or values as floats, `*out_stride` apart: where they are, or a copy in `spare`.
static const float* dot_tile(const dot_block_t* b, const brolly_heads_t* x, int64_t start,
                             int64_t count, int64_t size, float* spare, int64_t* out_stride) {
  int64_t at = dot_row(b, x, start);
  bool is_wide = b->a->type == BROLLY_TYPE_F32;
  *out_stride = is_wide ? x->row_stride : size;
  if (is_wide) return (const float*)x->data + at;
  for (int64_t row = 0; row < count; ++row) {
    widen(x->data, at + row * x->row_stride, size, b->a->type, spare + row * size);
  }
  return spare;
}

static void attend_in_turn(dot_block_t* b, int64_t query, float* scores, float* head, float* sums) {
  static const brolly_attention_t unadjusted;
  const brolly_dot_attention_t* a = b->a;
  widen(a->query.data, dot_row(b, &a->query, b->first + query), a->head_size, a->type, head);
  memset(sums, 0, (size_t)brolly_streamed_columns(a->value_size) * sizeof(float));
  int64_t end = b->q.last_key[query] + 1;
  for (int64_t start = b->q.first_key[query]; start < end; start += BROLLY_KEY_TILE) {
    int64_t count = brolly_min(BROLLY_KEY_TILE, end - start);
    memset(scores, 0, BROLLY_KEY_TILE * sizeof(float));
    int64_t keys = dot_row(b, &a->key, start);
    for (int64_t key = 0; key < count; ++key, keys += a->key.row_stride) {
      floats_t sum = splat(0);
      for (int64_t i = 0; i < a->head_size; i += LANES) {
        sum = multiply_add(load_up_to(head, i, a->head_size - i, BROLLY_TYPE_F32),
                           load_up_to(a->key.data, keys + i, a->head_size - i, a->type), sum);
      }
      scores[key] = sum_lanes(sum) * a->scale;
    }
    cap_all(b, scores, count);
    add_mask(b, query, start, count, scores, 1);
    floats_t decay = soften_row(&unadjusted, &b->q, query, start, count, scores);
    int64_t values = dot_row(b, &a->value, start);
    for (int64_t i = 0; i < a->value_size; i += LANES) {
      floats_t sum = load_floats(sums + i) * decay;
      for (int64_t key = 0; key < count; ++key) {
        int64_t at = values + key * a->value.row_stride + i;
        sum = multiply_add(splat(scores[key]),
                           load_up_to(a->value.data, at, a->value_size - i, a->type), sum);
      }
      store_floats(sums + i, sum);
    }
  }
  narrow(sums, inverse_total(&b->q, query), a->value_size, a->type, a->output.data,
         dot_row(b, &a->output, b->first + query));
}

// Scores lie as [key][query], and the heads and sums as [channel][query].
static void attend_together(dot_block_t* b, float* scores, float* heads, float* sums,
                            float* spare) {
  static const brolly_attention_t unadjusted;
  const brolly_dot_attention_t* a = b->a;
  memset(heads, 0, (size_t)(spare - heads) * sizeof(float));
  for (int64_t i = 0; i < b->q.count; ++i) {
    widen(a->query.data, dot_row(b, &a->query, b->first + i), a->head_size, a->type, spare);
    for (int64_t d = 0; d < a->head_size; ++d) {
      heads[d * BROLLY_PANEL_LANES + i] = spare[d] * a->scale;
    }
  }
  for (int64_t start = b->sight.start; start < b->sight.end; start += BROLLY_KEY_TILE) {
    int64_t count = brolly_min(BROLLY_KEY_TILE, b->sight.end - start);
    int64_t stride;
    const float* keys = dot_tile(b, &a->key, start, count, a->head_size, spare, &stride);
    multiply_tile((tile_product_t){keys, stride, 1, heads, scores, a->head_size, false}, count);
    cap_all(b, scores, count * BROLLY_PANEL_LANES);
    for (int64_t i = 0; i < b->q.count; ++i) {
      add_mask(b, i, start, count, scores + i, BROLLY_PANEL_LANES);
    }
    adjust_panel(&unadjusted, &b->q, start, count, scores);
    soften_panel(&b->q, count, scores, a->value_size, sums);
    const float* values = dot_tile(b, &a->value, start, count, a->value_size, spare, &stride);
    multiply_tile((tile_product_t){values, 1, stride, scores, sums, count, true}, a->value_size);
  }
  for (int64_t i = 0; i < b->q.count; ++i) {
    for (int64_t d = 0; d < a->value_size; ++d) spare[d] = sums[d * BROLLY_PANEL_LANES + i];
    narrow(spare, inverse_total(&b->q, i), a->value_size, a->type, a->output.data,
           dot_row(b, &a->output, b->first + i));
  }
}

VECTOR_KERNEL(dot_attention) {
  const brolly_dot_attention_t* a = arguments;
  dot_block_t b = {a, {.softcap = a->softcap}};
  find_dot_queries(block, &b);
  float* scores = block->scratch;
  float* heads = scores + (int64_t)BROLLY_KEY_TILE * BROLLY_PANEL_LANES;
  float* sums = heads + (int64_t)a->head_size * BROLLY_PANEL_LANES;
  if (b.q.count >= PANEL_QUERIES) {
    attend_together(&b, scores, heads, sums, sums + (int64_t)a->value_size * BROLLY_PANEL_LANES);
    return;
  }
  for (int64_t i = 0; i < b.q.count; ++i) attend_in_turn(&b, i, scores, heads, sums);
}

#endif  // BROLLY_KERNELS_CPU_VECTOR_DOT_ATTENTION_H_
