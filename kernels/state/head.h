// What the GPU kernels of linear attention share: a head's operands, its gates and its state.
#ifndef BROLLY_KERNELS_STATE_HEAD_H_
#define BROLLY_KERNELS_STATE_HEAD_H_

#include "kernels/state/fetch.h"

DEVICE int64_t query_start(const brolly_linear_attention_t& a, int64_t token, int head,
                           int reader) {
  return token * a.query.stride +
         (int64_t)(head / a.states_a_query * a.readers + reader) * a.key_size;
}

DEVICE int64_t key_start(const brolly_linear_attention_t& a, int64_t token, int head) {
  return token * a.key.stride + (int64_t)(head / a.states_a_key) * a.key_size;
}

DEVICE int64_t value_start(const brolly_linear_attention_t& a, int64_t token, int head) {
  return token * a.value.stride + (int64_t)head * a.value_size;
}

// What scales a query or a key that has this sum of squares.
DEVICE float length_factor(const brolly_linear_attention_t& a, float squares) {
  if (!a.normalises) return 1;
  return squares + a.epsilon == 0 ? 0 : inverse_sqrt(squares + a.epsilon);
}

// The series keeps the digits that 1 + small would lose.
DEVICE float softplus(float x) {
  float small = fast_exp(-__builtin_fabsf(x));
  float series = small * (1 - small * (1.0f / 2 - small * (1.0f / 3 - small / 4)));
  return max(x, 0.0f) + (small < 1.0f / 32 ? series : fast_log2(1 + small) * (1 / LOG2_E));
}

// The two numbers that a token has for each head.
struct Gates {
  FetchedFloat raw_decay, raw_rate;
  float bias = 0, scale = 0;

  DEVICE_METHOD void fetch(const brolly_linear_attention_t& a, int64_t token, int head) {
    if (a.decay.data && !a.decay_is_per_key) {
      raw_decay.fetch(a.decay.data, a.decay_type, token * a.decay.stride + head);
    }
    if (a.rate.data)
      raw_rate.fetch(a.rate.data, a.rate_type, token * a.rate.stride + (int64_t)head * a.rate_step);
    if (a.decay_bias) {
      bias = a.decay_bias[head];
      scale = a.decay_scale[head];
    }
  }

  // The factor on the state, which is 1 if nothing was fetched.
  DEVICE_METHOD float retention(const brolly_linear_attention_t& a) const {
    float decay = raw_decay.value(a.decay_type);
    return fast_exp(a.decay_bias ? scale * softplus(decay + bias) : decay);
  }

  DEVICE_METHOD float rate(const brolly_linear_attention_t& a) const {
    float rate = raw_rate.value(a.rate_type);
    return a.rate_is_logit ? sigmoid(rate) : rate;
  }
};

// The COLUMNS value columns of one state that a block owns. They pass through shared memory, so
// that global memory is read and written along its rows, whichever way round the state is stored.
template <int KEYS, int COLUMNS, int BLOCK_THREADS>
struct StateSlab {
  static constexpr int SHARE = KEYS * COLUMNS / PIECE / BLOCK_THREADS;

  const brolly_linear_attention_t& a;
  float* floats;  // COLUMNS * brolly_state_pitch(KEYS) of them, in shared memory
  int slabs;      // of a state
  int state;
  int head;
  int first_column;

  DEVICE_METHOD StateSlab(const brolly_linear_attention_t& arguments, float* shared)
      : a(arguments),
        floats(shared),
        slabs(divide_up(a.value_size, COLUMNS)),
        state(block_x() / slabs),
        head(state % a.value_heads),
        first_column(block_x() % slabs * COLUMNS) {}

  DEVICE_METHOD float* at(int column, int key) const {
    return floats + column * brolly_state_pitch(KEYS) + key + key / 32;
  }

  // The piece of a column from `key` on.
  DEVICE_METHOD float8 get(int column, int key) const {
    float8 values;
    UNROLL for (int i = 0; i < PIECE; ++i) values[i] = at(column, key)[i];
    return values;
  }

  DEVICE_METHOD void set(int column, int key, float8 values) const {
    UNROLL for (int i = 0; i < PIECE; ++i) at(column, key)[i] = values[i];
  }

  // One of the thread's pieces of global memory, and where its elements lie in shared memory.
  struct Place {
    int64_t at;
    int count;
    float* shared;
    int step;
  };

  DEVICE_METHOD Place place(int turn) const {
    int element = (turn * BLOCK_THREADS + thread_index()) * PIECE;
    int64_t start = (int64_t)state * a.key_size * a.value_size;
    if (a.state_is_transposed) {
      int column = element / KEYS, key = element % KEYS;
      return {start + (int64_t)(first_column + column) * a.key_size + key,
              first_column + column < a.value_size ? a.key_size - key : 0, at(column, key), 1};
    }
    int key = element / COLUMNS, column = element % COLUMNS;
    return {start + (int64_t)key * a.value_size + first_column + column,
            key < a.key_size ? a.value_size - first_column - column : 0, at(column, key),
            brolly_state_pitch(KEYS)};
  }

  DEVICE_METHOD FetchedPiece fetch(int turn) const {
    FetchedPiece piece;
    if (a.past) piece.fetch(a.past, a.state_type, place(turn).at, place(turn).count);
    return piece;
  }

  DEVICE_METHOD void stage(int turn, FetchedPiece piece) const {
    Place to = place(turn);
    float8 values = piece.values(a.state_type);
    UNROLL for (int i = 0; i < PIECE; ++i) to.shared[i * to.step] = values[i];
  }

  DEVICE_METHOD void store() const {
    NO_UNROLL for (int turn = 0; turn < SHARE; ++turn) {
      Place from = place(turn);
      float8 values;
      UNROLL for (int i = 0; i < PIECE; ++i) values[i] = from.shared[i * from.step];
      store_as(a.state_type, a.present, from.at, from.count, values);
    }
  }
};

#endif  // BROLLY_KERNELS_STATE_HEAD_H_
