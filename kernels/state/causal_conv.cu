// A causal depthwise convolution. A thread takes one run of one channel, or of a piece of channels,
// and its neighbours take the next ones. A sequence's first run alone reads and writes its state.
#include "kernels/arch/dialect_gpu.h"

#include "kernels/arch/element.h"
#include "kernels/arch/pieces.h"
#include "kernels/state/args.h"

// One channel of a tensor.
struct Line {
  void* data;
  int64_t first;
  int64_t step;

  template <typename T>
  DEVICE_METHOD T* at(int position) const {
    return (T*)data + first + position * step;
  }

  DEVICE_METHOD float load(brolly_type_t type, int position) const {
    return load_float(data, type, first + position * step);
  }

  DEVICE_METHOD void store(brolly_type_t type, int position, float value) const {
    store_float(data, type, first + position * step, value);
  }
};

struct Channel {
  int index;
  bool is_piece;  // and `index` its first channel
  brolly_run_t run;
  Line x, x_factor, y_factor, y, past, present;
};

// Returns whether the thread has a channel.
DEVICE bool find_channel(const brolly_causal_conv_t& a, Channel& c) {
  int64_t item = (int64_t)block_x() * BROLLY_PORTABLE_THREADS + thread_index();
  int64_t single_items = (int64_t)a.sequences.count * a.channels;
  c.is_piece = a.takes_pieces && item >= single_items;
  int width = c.is_piece ? PIECE : 1, across = c.is_piece ? a.channels / PIECE : a.channels;
  if (c.is_piece) item -= single_items;
  int64_t number = quotient(item, across);
  if (number >= a.runs) return false;
  c.index = (int)(item - number * across) * width;
  if (a.takes_pieces && !c.is_piece) {
    brolly_token_span_t sequence = brolly_token_span(&a.sequences, (int)number);
    c.run = {sequence, 0, min(sequence.length, a.run_tokens)};
  } else {
    c.run = brolly_find_run(&a.sequences, (int)number, a.run_tokens);
  }
  auto tokens = [&](const brolly_channels_t& tensor) {
    return Line{tensor.data, brolly_first_token(&a, &tensor, c.run.sequence, c.index),
                tensor.position_stride};
  };
  auto state = [&](const brolly_channels_t& tensor) {
    return Line{tensor.data, brolly_first_kept(&tensor, c.run.sequence, c.index),
                tensor.position_stride};
  };
  c.x = tokens(a.x);
  c.x_factor = tokens(a.x_factor);
  c.y_factor = tokens(a.y_factor);
  c.y = tokens(a.y);
  c.past = state(a.past);
  c.present = state(a.present);
  return c.run.length >= 0;
}

DEVICE void convolve(const brolly_causal_conv_t& a, const Channel& c) {
  // A product is rounded as the state would hold it, so that a prompt and single steps agree.
  auto input = [&](int position) {
    if (position < 0) return c.past.data ? c.past.load(a.type, a.history + position) : 0.0f;
    float x = c.x.load(a.type, position);
    return c.x_factor.data ? round_float(a.type, x * c.x_factor.load(a.type, position)) : x;
  };
  KEEP_ROLLED for (int token = c.run.start; token < c.run.start + c.run.length; ++token) {
    float sum = a.bias ? load_float(a.bias, a.type, c.index) : 0;
    KEEP_ROLLED for (int tap = 0; tap < a.taps; ++tap) {
      sum += load_float(a.weight, a.type, (int64_t)c.index * a.taps + tap) *
             input(token - a.history + tap * a.dilation);
    }
    if (a.applies_silu) sum = silu(sum);
    c.y.store(a.type, token, c.y_factor.data ? sum * c.y_factor.load(a.type, token) : sum);
  }
  if (c.run.start) return;
  // In rising order, no place is written before it has been read.
  KEEP_ROLLED for (int kept = 0; kept < a.history; ++kept) {
    c.present.store(a.type, kept, input(c.run.sequence.length - a.history + kept));
  }
}

constexpr int TAPS = BROLLY_SHORT_CONV_TAPS;

// The weights of a piece of channels, tap by tap. A shorter filter lacks the oldest taps.
template <typename T>
DEVICE void load_taps(const brolly_causal_conv_t& a, int first, float8 (&weights)[TAPS]) {
  const T* filter = (const T*)a.weight + (int64_t)first * a.taps;
  Piece<T> stored[TAPS];
  UNROLL for (int i = 0; i < TAPS; ++i) {
    stored[i] = load_aligned(filter + min(i, a.taps - 1) * PIECE);
  }
  UNROLL for (int taps = 1; taps <= TAPS; ++taps) {
    if (taps != a.taps) continue;
    UNROLL for (int i = 0; i < PIECE * taps; ++i) {
      weights[TAPS - taps + i % taps][i / taps] = (float)stored[i / PIECE][i % PIECE];
    }
  }
}

// Each token is loaded while the one before it is worked on.
template <typename T>
DEVICE void convolve_piece(const brolly_causal_conv_t& a, const Channel& c) {
  if (c.run.start == 0 || c.run.length == 0) return;
  auto floats = [](const T* at) INLINED { return CONVERT(float8, load_aligned(at)); };
  int token = c.run.start - a.history, end = c.run.start + c.run.length;
  Piece<T> next = load_aligned(c.x.at<T>(token));
  // sums[tap] has the bias and the taps before that one, of a token that is yet to come.
  float8 weights[TAPS] = {}, sums[TAPS];
  load_taps<T>(a, c.index, weights);
  float8 bias = a.bias ? floats((const T*)a.bias + c.index) : (float8)0;
  UNROLL for (float8& sum : sums) sum = bias;
  NO_UNROLL for (; token < end; ++token) {
    float8 x = CONVERT(float8, next);
    next = load_aligned(c.x.at<T>(min(token + 1, end - 1)));
    if (c.x_factor.data)
      x = CONVERT(float8, CONVERT(Piece<T>, x * floats(c.x_factor.at<T>(token))));
    float8 y = sums[TAPS - 1] + weights[TAPS - 1] * x;
    UNROLL for (int tap = TAPS - 2; tap >= 0; --tap) {
      if (tap >= TAPS - a.taps) sums[tap + 1] = sums[tap] + weights[tap] * x;
    }
    if (token < c.run.start) continue;
    if (a.applies_silu) UNROLL for (int i = 0; i < PIECE; ++i) y[i] = silu(y[i]);
    if (c.y_factor.data) y *= floats(c.y_factor.at<T>(token));
    store_aligned(c.y.at<T>(token), CONVERT(Piece<T>, y));
  }
}

// Every load starts before any is used.
template <typename T>
DEVICE void convolve_short(const brolly_causal_conv_t& a, const Channel& c) {
  // Pieces of float32 would not fit the registers.
  if (sizeof(T) == 2 && c.is_piece) return convolve_piece<T>(a, c);
  constexpr int BACK = TAPS - 1, RUN = BROLLY_CONV_RUN;
  // A shorter filter lacks the oldest taps.
  int missing = TAPS - a.taps;
  // The tokens before the run, those of the run, and the last of the sequence.
  auto position = [&](int i) {
    return i < BACK + RUN ? c.run.start + i - BACK : c.run.sequence.length + i - 2 * BACK - RUN;
  };
  auto is_needed = [&](int i) {
    if (i >= BACK + RUN) return i - BACK - RUN >= missing && c.run.start == 0;
    return i < BACK ? i >= missing : i - BACK < c.run.length;
  };
  auto is_past = [&](int i) { return (i < BACK || i >= BACK + RUN) && position(i) < 0; };
  auto is_read = [&](int i) { return is_needed(i) && (!is_past(i) || c.past.data); };
  // What is not needed is read from the filter, since a load in a branch is waited for there.
  const T* filter = (const T*)a.weight + (int64_t)c.index * a.taps;
  T x[2 * BACK + RUN], weights[TAPS];
  UNROLL for (int i = 0; i < 2 * BACK + RUN; ++i) {
    const T* past = c.past.data ? c.past.at<T>(a.history + position(i)) : filter;
    const T* at = is_past(i) ? past : c.x.at<T>(position(i));
    x[i] = *(is_read(i) ? at : filter);
  }
  UNROLL for (int tap = 0; tap < TAPS; ++tap) weights[tap] = filter[max(tap - missing, 0)];
  T bias = *(a.bias ? (const T*)a.bias + c.index : filter);
  float x_factors[2 * BACK + RUN], y_factors[RUN];
  auto has_x_factor = [&](int i) { return c.x_factor.data && is_needed(i) && !is_past(i); };
  auto has_y_factor = [&](int i) { return c.y_factor.data && i < c.run.length; };
  UNROLL for (float& factor : x_factors) factor = 1;
  UNROLL for (float& factor : y_factors) factor = 1;
  if (c.x_factor.data || c.y_factor.data) {
    UNROLL for (int i = 0; i < 2 * BACK + RUN; ++i) {
      x_factors[i] = (float)*(has_x_factor(i) ? c.x_factor.at<T>(position(i)) : filter);
    }
    UNROLL for (int i = 0; i < RUN; ++i) {
      y_factors[i] = (float)*(has_y_factor(i) ? c.y_factor.at<T>(c.run.start + i) : filter);
    }
    auto keep_if = [](bool exists, float factor) { return exists ? factor : 1; };
    UNROLL for (int i = 0; i < 2 * BACK + RUN; ++i) x_factors[i] =
        keep_if(has_x_factor(i), settle(x_factors[i]));
    UNROLL for (int i = 0; i < RUN; ++i) y_factors[i] =
        keep_if(has_y_factor(i), settle(y_factors[i]));
  }
  auto input = [&](int i) { return (T)(is_read(i) ? (float)x[i] * x_factors[i] : 0); };
  UNROLL for (int i = 0; i < BACK; ++i) {
    if (is_needed(BACK + RUN + i)) *c.present.at<T>(i - missing) = input(BACK + RUN + i);
  }
  UNROLL for (int i = 0; i < RUN; ++i) {
    if (i >= c.run.length) return;
    float sum = a.bias ? (float)bias : 0;
    UNROLL for (int tap = 0; tap < TAPS; ++tap) {
      sum = tap >= missing ? sum + (float)weights[tap] * (float)input(i + tap) : sum;
    }
    *c.y.at<T>(c.run.start + i) = (T)((a.applies_silu ? silu(sum) : sum) * y_factors[i]);
  }
}

// Since the last step, the weights have driven the filter and the state out of the cache.
DEVICE void prefetch_operands(const brolly_causal_conv_t& a) {
  int64_t item = (int64_t)block_x() * BROLLY_PORTABLE_THREADS + thread_index();
  int size = a.type == BROLLY_TYPE_F32 ? 4 : 2;
  if (item < a.channels) prefetch((const char*)a.weight + item * a.taps * size);
  if (a.past.data && a.history && item < (int64_t)a.sequences.count * a.channels) {
    prefetch((const char*)a.past.data + item * a.history * size);
  }
}

#define INSTANCE(name, function)                                           \
  KERNEL(name, BROLLY_PORTABLE_THREADS, 2, const brolly_causal_conv_t a) { \
    allow_next_kernel();                                                   \
    prefetch_operands(a);                                                  \
    wait_for_previous_kernel();                                            \
    Channel channel;                                                       \
    if (find_channel(a, channel)) function(a, channel);                    \
  }
#include "kernels/state/causal_conv.inc"
