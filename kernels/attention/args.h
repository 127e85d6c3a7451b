// The one attention problem, whether its keys are plain tensors or a KV cache. The structs have no
// padding, and tensors are aligned to their element only.
#ifndef BROLLY_KERNELS_ATTENTION_ARGS_H_
#define BROLLY_KERNELS_ATTENTION_ARGS_H_

#include "kernels/attention/kv_view.h"

// Of a KV cache, and of the decode kernels.
#define BROLLY_MAX_HEAD_SIZE 1024
// The most keys of a sequence, and the most queries of one head.
#define BROLLY_MAX_SEQUENCE_LENGTH (1 << 28)
// Over all sequences and heads.
#define BROLLY_MAX_QUERIES (1 << 30)
// Of a packed batch.
#define BROLLY_MAX_PACKED_SEQUENCES (1 << 20)
// A bound of the band that hides no key.
#define BROLLY_UNBOUNDED (2 * BROLLY_MAX_SEQUENCE_LENGTH)
#define BROLLY_MAX_MASKS 2

// A row for each sequence, head and token. Strides are in elements, and may be zero.
typedef struct brolly_heads_t {
  void* data;
  int64_t batch_stride;
  int64_t head_stride;
  int64_t row_stride;
} brolly_heads_t;

typedef enum brolly_mask_kind_t {
  BROLLY_MASK_BIAS,     // values of the problem's type, which are added to the scores
  BROLLY_MASK_PENALTY,  // bools: `fill` is added to the scores that they select
  BROLLY_MASK_REPLACE,  // bools: `fill` takes the place of the scores that they select
} brolly_mask_kind_t;

typedef struct brolly_mask_rule_t {
  brolly_mask_kind_t kind;
  int32_t selecting;  // the bool that selects a score: 0 or 1
  float fill;
} brolly_mask_rule_t;

typedef struct brolly_mask_t {
  brolly_heads_t rows;  // of a value for each key; no data if there is no mask
  int32_t key_stride;   // 0 or 1
  brolly_mask_rule_t rule;
} brolly_mask_t;

// What brolly_sdpa_t's `lengths` holds for each sequence.
typedef enum brolly_lengths_kind_t {
  BROLLY_LENGTHS_NONE,
  BROLLY_LENGTHS_LAST_POSITION,  // int32: the last query's position in a KV cache
  BROLLY_LENGTHS_FILLED,         // int64: how many keys there are; the queries are the last of them
  BROLLY_LENGTHS_END,            // int32: padding starts here, unless that leaves no key
  BROLLY_LENGTHS_END_AND_START,  // the same, followed by where each sequence's left padding ends
  // The rest are ragged: a sequence may have fewer queries than `queries`, and they are its last
  // keys. See sequences.h.
  //
  // int32: the last query's position. `query_counts` is NULL, or says how many rows are no padding.
  BROLLY_LENGTHS_PADDED,
  // int32, or NULL for zeros: the keys before the first query. `query_counts` has the batch + 1
  // offsets at which sequences start and end among `tokens` rows. A sequence's offset takes the
  // place of its number in the queries, the output and the views.
  BROLLY_LENGTHS_PACKED,
} brolly_lengths_kind_t;

// What becomes of a query whose softmax is undefined.
typedef enum brolly_nan_rule_t {
  BROLLY_ZERO_IF_ALL_MASKED,  // as in ONNX's Attention: only a score of NaN or infinity gives NaN
  BROLLY_NAN_IF_ALL_MASKED,   // as in a plain Softmax
  BROLLY_ZERO_IF_NAN,         // as behind Where(IsNaN(w), 0, w): all its weights are zero
} brolly_nan_rule_t;

// Scaled dot-product attention: softmax(masks(softcap(scale * query key'))) value, over the keys
// that each query sees. Scores are fp32 throughout. Keys that no query sees may hold NaN.
typedef struct brolly_sdpa_t {
  brolly_heads_t query;   // [queries, head_size]
  brolly_heads_t output;  // [queries, value_size]
  brolly_kv_view_t key;
  brolly_kv_view_t value;
  brolly_kv_storage_t storage;
  brolly_mask_t masks[BROLLY_MAX_MASKS];  // applied in order; the second needs the first
  // These are in device memory, so that a decoder's launches stay the same from token to token.
  const void* lengths;
  const int32_t* query_counts;
  const void* sinks;  // NULL, or for each head a further score that has no value
  brolly_fault_sink_t fault;

  brolly_type_t type;
  int32_t batch;  // this and the next three are at least 1
  int32_t heads;
  int32_t queries;
  int32_t value_size;
  int32_t head_size;
  int32_t keys;             // the most that a sequence can have
  brolly_divisor_t group;   // consecutive heads that have the same keys and values
  brolly_divisor_t groups;  // of one sequence
  brolly_lengths_kind_t lengths_kind;
  int32_t tokens;     // of a packed batch
  int32_t most_past;  // of a ragged sequence: the most keys that can precede its queries
  int32_t past;       // the first query's position among the keys, unless the lengths give it
  int32_t before;     // a query sees the keys from so many before its position to so many after
  int32_t after;
  int32_t has_sink;  // of 0, if there are no `sinks`
  brolly_nan_rule_t nan_rule;
  float scale;
  float softcap;  // 0 for none
  int32_t zero;   // which the compiler cannot know
} brolly_sdpa_t;

// How new tokens enter attention over a KV cache: an RMS norm of each query and key head, rotary,
// and the append to the cache that the problem's views show.
typedef struct brolly_kv_update_t {
  const void* query;  // a row for each token, query_stride elements apart, of [heads, head_size]
  const void* key;    // likewise, of [kv_heads, head_size]; NULL if the cache holds them already
  const void* value;
  int64_t query_stride;
  int64_t key_stride;
  int64_t value_stride;
  // Each is either the present cache itself, or one of past_capacity slots. In that case the live
  // past is carried over, and the present's unused slots become zero.
  const void* past_key;
  const void* past_value;
  const void* cos;  // [rotary_rows, rotary_width / 2]; unused if rotary_width is 0
  const void* sin;
  const int64_t* position_ids;  // NULL, or rows position_stride apart
  int64_t position_stride;
  const void* query_norm_weight;  // [head_size]; both or neither
  const void* key_norm_weight;
  const int32_t* slots;  // NULL, or for each token its slot in a paged cache; -1 drops the token

  int32_t kv_heads;
  int32_t past_capacity;
  int32_t capacity;  // at least the new tokens, and past_capacity
  int32_t rotary_width;
  int32_t rotary_rows;  // at least 1 with rotary
  int32_t rotary_interleaved;
  int32_t positions_count_up;  // from each row's first id, as on a first prompt
  int32_t past_is_input;       // no kernel of this run writes the past, or what locates it
  float norm_epsilon;
  int32_t reserved;
} brolly_kv_update_t;

typedef struct brolly_attention_t {
  brolly_sdpa_t sdpa;         // with an update, its queries are that update's result
  brolly_kv_update_t update;  // all zero without a KV cache
} brolly_attention_t;

BROLLY_INLINE void brolly_group_heads(brolly_sdpa_t* a, int32_t group) {
  a->group = brolly_divisor(group);
  a->groups = brolly_divisor(a->heads / group);
}

BROLLY_INLINE brolly_kv_view_t brolly_past_view(const brolly_attention_t* a, bool of_values) {
  const brolly_kv_update_t* u = &a->update;
  return brolly_cache_view(of_values ? u->past_value : u->past_key, u->kv_heads, u->past_capacity,
                           a->sdpa.head_size, a->sdpa.group);
}

BROLLY_INLINE bool brolly_is_ragged(const brolly_sdpa_t* a) {
  return a->lengths_kind >= BROLLY_LENGTHS_PADDED;
}

BROLLY_INLINE bool brolly_is_packed(const brolly_sdpa_t* a) {
  return a->lengths_kind == BROLLY_LENGTHS_PACKED;
}

// Rows of queries over all sequences, padding included.
BROLLY_INLINE int32_t brolly_token_rows(const brolly_sdpa_t* a) {
  return brolly_is_packed(a) ? a->tokens : a->batch * a->queries;
}

// Whether the problem needs a general kernel. The others take only plain, contiguous keys, and
// as many queries from each sequence.
BROLLY_INLINE bool brolly_is_general(const brolly_sdpa_t* a) {
  return brolly_is_ragged(a) || a->storage.block_table || a->storage.coding != BROLLY_KV_PLAIN;
}

// The row of the rotary tables for a new token.
BROLLY_INLINE int32_t brolly_rotary_position(const brolly_attention_t* a, int32_t sequence,
                                             int32_t past, int32_t token) {
  const brolly_kv_update_t* u = &a->update;
  int64_t first = past;
  int32_t step = token;
  if (u->position_ids) {
    first = u->position_ids[sequence * u->position_stride + (u->positions_count_up ? 0 : token)];
    step = u->positions_count_up ? token : 0;
  }
  if (first >= 0 && first < u->rotary_rows - step) return (int32_t)first + step;
  brolly_report_fault(a->sdpa.fault, BROLLY_FAULT_POSITION,
                      first >= 0 && first < u->rotary_rows ? first + step : first, u->rotary_rows);
  return 0;
}

#endif  // BROLLY_KERNELS_ATTENTION_ARGS_H_
