// Arguments of the layers that carry a state from one run to the next. The past and the present
// state may be one buffer: whoever writes a part of it is the only one to read that part.
#ifndef BROLLY_KERNELS_STATE_ARGS_H_
#define BROLLY_KERNELS_STATE_ARGS_H_

#include "kernels/state/sequences.h"

typedef struct brolly_float_rows_t {
  const void* data;
  int64_t stride;
} brolly_float_rows_t;

// y = x / rms(x) * weight * activation(gate), over each group of `width` elements. y may be x.
typedef struct brolly_gated_norm_t {
  const void* x;
  const void* weight;
  brolly_float_rows_t gate;
  void* y;
  int64_t groups;        // below 2^31
  int32_t groups_a_row;  // of the gate
  int32_t width;
  float epsilon;
  brolly_type_t type;
  int32_t gate_is_silu;  // or else a sigmoid
  int32_t unused;
} brolly_gated_norm_t;

enum {
  BROLLY_MAX_STATE_KEYS = 512,
  // So many lanes share a value column of the state, and a block has as many such teams.
  BROLLY_STATE_TEAM = 16,
  BROLLY_STATE_TEAM_KEYS = BROLLY_STATE_TEAM * BROLLY_PIECE,
};

// Linear attention. Each value head has a state S of [key_size, value_size], and for each token
//   S = exp(decay) S
//   S += k u', where u = rate (v - S'k) under the delta rule, and u = v without a rate
//   y = scale S'q
// Adjacent value heads share a key head. They share a query head too, or each has several.
typedef struct brolly_linear_attention_t {
  brolly_float_rows_t query;  // a row for each token, like the next four
  brolly_float_rows_t key;
  brolly_float_rows_t value;
  brolly_float_rows_t decay;  // optional, like the rate
  brolly_float_rows_t rate;
  // If set, a head's decay is decay_scale * softplus(decay + decay_bias).
  const float* decay_bias;
  const float* decay_scale;
  const void* past;  // NULL for zeros
  void* present;
  void* y;  // [tokens, value_heads * readers, value_size]
  // If set, a word for each state. The last block to arrive there applies `norm` to its results.
  uint32_t* arrivals;
  void* chunks;  // see chunk_args.h
  brolly_gated_norm_t norm;
  brolly_sequences_t sequences;
  int32_t value_heads;
  int32_t states_a_key;    // value heads that share a key head
  int32_t states_a_query;  // likewise
  int32_t readers;         // query heads that share a value head
  int32_t key_size;
  int32_t value_size;
  int32_t decay_is_per_key;     // [value_heads, key_size] a token, and not [value_heads]
  int32_t rate_step;            // between heads: 1, or 0 if they share it
  int32_t rate_is_logit;        // its sigmoid is the rate
  int32_t normalises;           // q and k are divided by sqrt(sum of squares + epsilon) first
  int32_t state_is_transposed;  // [value_size, key_size]
  int32_t staged_steps;         // how many fit in the shared memory of step.cu
  float scale;
  float epsilon;
  brolly_type_t type;
  brolly_type_t decay_type;
  brolly_type_t rate_type;
  brolly_type_t state_type;
} brolly_linear_attention_t;

// Floats of shared memory for a column of the state. The padding spreads it over the banks.
BROLLY_INLINE int brolly_state_pitch(int keys) {
  return keys + keys / 32 + 1;
}

// Floats of shared memory for one step's operands: q, k, v, the two gates and any decays by key.
BROLLY_INLINE int brolly_step_floats(const brolly_linear_attention_t* a, int keys, int columns) {
  return (2 + a->decay_is_per_key) * keys + columns + 4;
}

// Element (sequence, position, channel) of a tensor. With offsets, sequences are one run of tokens.
typedef struct brolly_channels_t {
  void* data;
  int64_t sequence_stride;
  int64_t position_stride;
  int64_t channel_stride;
} brolly_channels_t;

enum { BROLLY_CONV_RUN = 8, BROLLY_SHORT_CONV_TAPS = 4 };

// A causal depthwise convolution: y = activation(conv(past and then x * x_factor) + bias) *
// y_factor. The state is the last `history` inputs. The first run of a sequence holds all the
// tokens that reach back into it.
typedef struct brolly_causal_conv_t {
  brolly_channels_t x;
  brolly_channels_t x_factor;  // optional, like the next two and the bias
  brolly_channels_t y_factor;
  brolly_channels_t past;
  brolly_channels_t present;
  brolly_channels_t y;
  const void* weight;  // [channels, taps]
  const void* bias;
  brolly_sequences_t sequences;
  int32_t channels;
  int32_t taps;
  int32_t dilation;
  int32_t history;
  int32_t run_tokens;
  int32_t runs;
  int32_t applies_silu;
  brolly_type_t type;
  // On a GPU, only the first runs then go by single channels. The items after them are aligned
  // pieces of adjacent channels, for all runs.
  int64_t takes_pieces;
} brolly_causal_conv_t;

// Where a channel's tokens start.
BROLLY_INLINE int64_t brolly_first_token(const brolly_causal_conv_t* a,
                                         const brolly_channels_t* tensor,
                                         brolly_token_span_t sequence, int64_t channel) {
  int64_t start = a->sequences.offsets ? sequence.first * tensor->position_stride
                                       : sequence.index * tensor->sequence_stride;
  return start + channel * tensor->channel_stride;
}

// Where a channel's state starts.
BROLLY_INLINE int64_t brolly_first_kept(const brolly_channels_t* state,
                                        brolly_token_span_t sequence, int64_t channel) {
  return sequence.index * state->sequence_stride + channel * state->channel_stride;
}

#endif  // BROLLY_KERNELS_STATE_ARGS_H_
