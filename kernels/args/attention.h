// Causal grouped-query attention over a key and value cache.
#ifndef BROLLY_KERNELS_ARGS_ATTENTION_H_
#define BROLLY_KERNELS_ARGS_ATTENTION_H_

#include "kernels/args/common.h"

#define BROLLY_MAX_HEAD_SIZE 1024
// The most cache slots a sequence, and the most new tokens in a whole batch.
#define BROLLY_MAX_SEQUENCE_LENGTH (1 << 28)

// In order: RMS norm of each query and key head, rotary, append to the cache, scale, softcap, bias,
// causal and window mask, softmax with the sink, product with the values.
//
// Tensors are of `type` unless declared otherwise, and aligned to their element only. The live
// length is in device memory and nowhere here, so the launches stay the same from token to token.
// Cache slots past the live length may hold NaN. The struct has no padding.
typedef struct brolly_attention_t {
  const void* query;  // [batch * tokens] rows, query_stride elements apart, of [heads, head_size]
  const void* key;    // likewise, of [kv_heads, head_size]
  const void* value;
  int64_t query_stride;
  int64_t key_stride;
  int64_t value_stride;

  // [batch, kv_heads, past_capacity or capacity, head_size]. Keys and values are each either shared
  // (past == present) or not; if not, the live past is copied and unused slots become zero.
  const void* past_key;
  const void* past_value;
  void* present_key;
  void* present_value;
  const int32_t* last_positions;  // [batch]: ONNX's seqlens_k

  const void* cos;  // [rotary_rows, rotary_width / 2]; unused if rotary_width is 0
  const void* sin;
  const int64_t* position_ids;  // NULL, or rows position_stride apart
  int64_t position_stride;

  const void* query_norm_weight;  // [head_size]; both or neither
  const void* key_norm_weight;

  const void* bias;  // NULL, or [batch or 1, heads or 1, tokens, bias_columns]
  int64_t bias_batch_stride;
  int64_t bias_head_stride;
  const void* head_sink;  // [heads] or NULL

  void* output;  // [batch, tokens, heads, head_size]
  brolly_fault_sink_t fault;

  brolly_type_t type;  // F16 or F32
  int32_t batch;       // this and the next four are at least 1
  int32_t tokens;
  int32_t heads;
  int32_t kv_heads;
  int32_t head_size;
  int32_t past_capacity;
  int32_t capacity;  // at least tokens and past_capacity
  int32_t rotary_width;
  int32_t rotary_rows;  // at least 1 with rotary
  int32_t rotary_interleaved;
  int32_t positions_count_up;  // from each row's first id, as on a first prompt
  int32_t bias_columns;        // at least tokens
  int32_t window;              // keys that a token sees, itself included; 0 for all
  int32_t smooth_softmax;      // a sink of 0 where there is no head_sink
  int32_t past_is_input;       // no kernel of this run writes the past before this one
  float scale;
  float softcap;  // 0 for none
  float norm_epsilon;
  int32_t reserved;
} brolly_attention_t;

// The longest live length that every buffer can hold.
BROLLY_INLINE int32_t brolly_attention_length_limit(const brolly_attention_t* a) {
  int32_t limit = a->past_capacity + a->tokens;
  if (a->capacity < limit) limit = a->capacity;
  if (a->bias && a->bias_columns < limit) limit = a->bias_columns;
  return limit;
}

// How many cached tokens precede the new ones of a sequence; past + tokens fits every buffer.
// The padding of a short first prompt is treated as tokens, which no real token can see.
BROLLY_INLINE int32_t brolly_attention_past(const brolly_attention_t* a, int32_t sequence) {
  int64_t length = (int64_t)a->last_positions[sequence] + 1;
  int32_t limit = brolly_attention_length_limit(a);
  if (length < 0 || length > limit) {
    brolly_report_fault(a->fault, BROLLY_FAULT_SEQUENCE_LENGTH, length, limit);
    return 0;
  }
  return length > a->tokens ? (int32_t)length - a->tokens : 0;
}

// The row of the rotary tables for a new token.
BROLLY_INLINE int32_t brolly_attention_position(const brolly_attention_t* a, int32_t sequence,
                                                int32_t past, int32_t token) {
  int64_t first = past;
  int32_t step = token;
  if (a->position_ids) {
    first = a->position_ids[sequence * a->position_stride + (a->positions_count_up ? 0 : token)];
    step = a->positions_count_up ? token : 0;
  }
  if (first >= 0 && first < a->rotary_rows - step) return (int32_t)first + step;
  brolly_report_fault(a->fault, BROLLY_FAULT_POSITION,
                      first >= 0 && first < a->rotary_rows ? first + step : first, a->rotary_rows);
  return 0;
}

#endif  // BROLLY_KERNELS_ARGS_ATTENTION_H_
