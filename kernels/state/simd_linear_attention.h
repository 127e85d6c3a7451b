// Linear attention on the CPU. An item is a few vectors of one state's value columns, which stay in
// the first-level cache while all the tokens of the sequence pass through them.
#ifndef BROLLY_KERNELS_STATE_SIMD_LINEAR_ATTENTION_H_
#define BROLLY_KERNELS_STATE_SIMD_LINEAR_ATTENTION_H_

#include "kernels/state/simd_lanes.h"

enum { SLAB_VECTORS = 4, SLAB_COLUMNS = SLAB_VECTORS * LANES };

typedef struct slab_t {
  const brolly_linear_attention_t* a;
  int64_t state;
  int64_t head;
  int64_t first_column;
  floats_t rows[BROLLY_MAX_STATE_KEYS][SLAB_VECTORS];
} slab_t;

static void move_slab(slab_t* slab, bool stores) {
  const brolly_linear_attention_t* a = slab->a;
  int64_t key_step = a->state_is_transposed ? 1 : a->value_size;
  int64_t step = a->state_is_transposed ? a->key_size : 1;
  for (int64_t key = 0; key < a->key_size; ++key) {
    for (int64_t v = 0; v < SLAB_VECTORS; ++v) {
      int64_t column = slab->first_column + v * LANES;
      int64_t at = slab->state * a->key_size * a->value_size + key * key_step + column * step;
      int64_t left = a->value_size - column;
      if (stores) {
        store_apart(a->present, at, step, left, a->state_type, slab->rows[key][v]);
      } else {
        slab->rows[key][v] =
            a->past ? load_apart(a->past, at, step, left, a->state_type) : splat(0);
      }
    }
  }
}

// Returns what scales the query or the key.
static float load_head(const brolly_linear_attention_t* a, brolly_float_rows_t rows, int64_t token,
                       int64_t head, float* out_head) {
  floats_t squares = splat(0);
  for (int64_t key = 0; key < a->key_size; key += LANES) {
    floats_t v = load_apart(rows.data, token * rows.stride + head * a->key_size + key, 1,
                            a->key_size - key, a->type);
    squares = multiply_add(v, v, squares);
    store_floats(out_head + key, v);
  }
  if (!a->normalises) return 1;
  float total = sum_lanes(squares) + a->epsilon;
  return total == 0 ? 0 : 1 / sqrtf(total);
}

static void load_retentions(const brolly_linear_attention_t* a, int64_t token, int64_t head,
                            float* out_retentions) {
  int64_t row = token * a->decay.stride;
  float decay = a->decay.data && !a->decay_is_per_key
                    ? brolly_load_float(a->decay.data, row + head, a->decay_type)
                    : 0;
  if (a->decay_bias) {
    decay += a->decay_bias[head];
    decay = a->decay_scale[head] * (fmaxf(decay, 0) + log1pf(expf(-fabsf(decay))));
  }
  floats_t retention = splat(expf(decay));
  for (int64_t key = 0; key < a->key_size; key += LANES) {
    if (a->decay_is_per_key) {
      retention = exponential(load_apart(a->decay.data, row + head * a->key_size + key, 1,
                                         a->key_size - key, a->decay_type));
    }
    store_floats(out_retentions + key, retention);
  }
}

// S'weights, added to `sums`.
INLINE void read_slab(const slab_t* slab, const float* weights, floats_t* sums) {
  for (int64_t key = 0; key < slab->a->key_size; ++key) {
    UNROLL for (int v = 0; v < SLAB_VECTORS; ++v) sums[v] =
        multiply_add(splat(weights[key]), slab->rows[key][v], sums[v]);
  }
}

static void update_slab(slab_t* slab, int64_t token) {
  const brolly_linear_attention_t* a = slab->a;
  float keys[BROLLY_MAX_STATE_KEYS];
  float retentions[BROLLY_MAX_STATE_KEYS];
  float factor = load_head(a, a->key, token, slab->head / a->states_a_key, keys);
  load_retentions(a, token, slab->head, retentions);
  floats_t recalled[SLAB_VECTORS] = {{0}};
  float rate = 1;
  if (a->rate.data) {
    float retained[BROLLY_MAX_STATE_KEYS];
    for (int64_t key = 0; key < a->key_size; key += LANES) {
      store_floats(retained + key,
                   load_floats(keys + key) * factor * load_floats(retentions + key));
    }
    read_slab(slab, retained, recalled);
    rate = brolly_load_float(a->rate.data, token * a->rate.stride + slab->head * a->rate_step,
                             a->rate_type);
    if (a->rate_is_logit) rate = 1 / (1 + expf(-rate));
  }
  floats_t changes[SLAB_VECTORS];
  UNROLL for (int64_t v = 0; v < SLAB_VECTORS; ++v) {
    int64_t column = slab->first_column + v * LANES;
    floats_t value =
        load_apart(a->value.data, token * a->value.stride + slab->head * a->value_size + column, 1,
                   a->value_size - column, a->type);
    changes[v] = (value - recalled[v]) * (rate * factor);
  }
  for (int64_t key = 0; key < a->key_size; ++key) {
    UNROLL for (int v = 0; v < SLAB_VECTORS; ++v) {
      slab->rows[key][v] =
          multiply_add(splat(keys[key]), changes[v], slab->rows[key][v] * retentions[key]);
    }
  }
}

static void answer_query(const slab_t* slab, int64_t token, int64_t reader) {
  const brolly_linear_attention_t* a = slab->a;
  float query[BROLLY_MAX_STATE_KEYS];
  float factor = a->scale * load_head(a, a->query, token,
                                      slab->head / a->states_a_query * a->readers + reader, query);
  floats_t sums[SLAB_VECTORS] = {{0}};
  read_slab(slab, query, sums);
  int64_t row = (token * a->value_heads + slab->head) * a->readers + reader;
  UNROLL for (int64_t v = 0; v < SLAB_VECTORS; ++v) {
    int64_t column = slab->first_column + v * LANES;
    store_apart(a->y, row * a->value_size + column, 1, a->value_size - column, a->type,
                sums[v] * factor);
  }
}

VECTOR_KERNEL(linear_attention) {
  const brolly_linear_attention_t* a = arguments;
  int64_t slabs = brolly_ceil_div(a->value_size, SLAB_COLUMNS);
  brolly_range_t items = brolly_block_range(slabs * a->value_heads * a->sequences.count, block, 0);
  slab_t slab;
  slab.a = a;
  for (int64_t item = items.start; item < items.end; ++item) {
    slab.state = item / slabs;
    slab.head = slab.state % a->value_heads;
    slab.first_column = item % slabs * SLAB_COLUMNS;
    brolly_token_span_t sequence =
        brolly_token_span(&a->sequences, (int32_t)(slab.state / a->value_heads));
    move_slab(&slab, false);
    for (int64_t token = sequence.first; token < sequence.first + sequence.length; ++token) {
      update_slab(&slab, token);
      for (int64_t reader = 0; reader < a->readers; ++reader) answer_query(&slab, token, reader);
    }
    move_slab(&slab, true);
  }
}

#endif  // BROLLY_KERNELS_STATE_SIMD_LINEAR_ATTENTION_H_
