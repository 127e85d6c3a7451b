// The inputs and parameters of the primitives of kernels/state/args.h.
#ifndef BROLLY_GRAPH_STATEFUL_H_
#define BROLLY_GRAPH_STATEFUL_H_

#include <stdbool.h>
#include <stdint.h>

// Of both primitives that carry a state. Their outputs are y and the present state.
enum { BROLLY_STATEFUL_PAST = 1, BROLLY_STATEFUL_OFFSETS };

enum { BROLLY_GATED_NORM_X, BROLLY_GATED_NORM_WEIGHT, BROLLY_GATED_NORM_GATE };

typedef struct brolly_gated_norm_params_t {
  float epsilon;
  bool gate_is_silu;
} brolly_gated_norm_params_t;

// Without a key and a value, the query holds all three. The last two make a gated norm of y.
enum {
  BROLLY_LINEAR_QUERY,
  BROLLY_LINEAR_KEY = BROLLY_STATEFUL_OFFSETS + 1,
  BROLLY_LINEAR_VALUE,
  BROLLY_LINEAR_DECAY,
  BROLLY_LINEAR_RATE,
  BROLLY_LINEAR_DECAY_BIAS,
  BROLLY_LINEAR_DECAY_SCALE,
  BROLLY_LINEAR_NORM_WEIGHT,
  BROLLY_LINEAR_NORM_GATE,
};

typedef struct brolly_linear_params_t {
  // Both are 0 for GatedDeltaNet's form, where heads are an axis and the state is transposed.
  int32_t query_heads;
  int32_t value_heads;
  float scale;  // 0 for 1 / sqrt(key size)
  float epsilon;
  bool normalises;
  bool rate_is_logit;
  brolly_gated_norm_params_t norm;
} brolly_linear_params_t;

// The factors have the shape of x. With offsets, x is [tokens, channels].
enum {
  BROLLY_CAUSAL_X,
  BROLLY_CAUSAL_WEIGHT = BROLLY_STATEFUL_OFFSETS + 1,
  BROLLY_CAUSAL_BIAS,
  BROLLY_CAUSAL_X_FACTOR,
  BROLLY_CAUSAL_Y_FACTOR,
};

typedef struct brolly_causal_params_t {
  int32_t dilation;
  bool channels_last;
  bool state_channels_last;
  bool applies_silu;
} brolly_causal_params_t;

#endif  // BROLLY_GRAPH_STATEFUL_H_
