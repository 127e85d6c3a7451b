// A causal depthwise convolution on the CPU. An item is one run of a vector of channels.
#ifndef BROLLY_KERNELS_STATE_SIMD_CAUSAL_CONV_H_
#define BROLLY_KERNELS_STATE_SIMD_CAUSAL_CONV_H_

#include "kernels/state/simd_lanes.h"

typedef struct conv_item_t {
  const brolly_causal_conv_t* a;
  brolly_run_t run;
  int64_t channel;
} conv_item_t;

INLINE floats_t load_token(const conv_item_t* item, const brolly_channels_t* tensor,
                           int64_t token) {
  const brolly_causal_conv_t* a = item->a;
  int64_t first = brolly_first_token(a, tensor, item->run.sequence, item->channel);
  return load_apart(tensor->data, first + token * tensor->position_stride, tensor->channel_stride,
                    a->channels - item->channel, a->type);
}

// A product is rounded as the state would hold it, so that a prompt and single steps agree.
static floats_t load_conv_input(const conv_item_t* item, int64_t position) {
  const brolly_causal_conv_t* a = item->a;
  if (position < 0) {
    if (!a->past.data) return splat(0);
    int64_t first = brolly_first_kept(&a->past, item->run.sequence, item->channel);
    return load_apart(a->past.data, first + (a->history + position) * a->past.position_stride,
                      a->past.channel_stride, a->channels - item->channel, a->type);
  }
  floats_t x = load_token(item, &a->x, position);
  if (!a->x_factor.data) return x;
  union {
    float floats[LANES];
    uint16_t halves[LANES];
  } rounded;
  store_apart(&rounded, 0, 1, LANES, a->type, x * load_token(item, &a->x_factor, position));
  return load(&rounded, 0, a->type);
}

// Of at most BROLLY_CONV_RUN tokens.
static void convolve_tokens(const conv_item_t* item, int64_t start, int64_t count) {
  const brolly_causal_conv_t* a = item->a;
  int64_t left = a->channels - item->channel;
  floats_t sums[BROLLY_CONV_RUN];
  floats_t inputs[BROLLY_CONV_RUN];  // a ring, in which adjacent taps share all but one
  floats_t bias = a->bias ? load_apart(a->bias, item->channel, 1, left, a->type) : splat(0);
  for (int64_t i = 0; i < count; ++i) sums[i] = bias;
  for (int64_t tap = 0; tap < a->taps; ++tap) {
    floats_t weight = load_apart(a->weight, item->channel * a->taps + tap, a->taps, left, a->type);
    uint64_t shift = (uint64_t)tap * (uint64_t)a->dilation;
    for (int64_t i = 0; i < count; ++i) {
      floats_t* input = &inputs[(shift + (uint64_t)i) % BROLLY_CONV_RUN];
      if (tap == 0 || i + a->dilation >= count)
        *input = load_conv_input(item, start - a->history + (int64_t)shift + i);
      sums[i] = multiply_add(weight, *input, sums[i]);
    }
  }
  int64_t first = brolly_first_token(a, &a->y, item->run.sequence, item->channel);
  for (int64_t i = 0; i < count; ++i) {
    floats_t y = a->applies_silu ? sums[i] * logistic(sums[i]) : sums[i];
    if (a->y_factor.data) y *= load_token(item, &a->y_factor, start + i);
    store_apart(a->y.data, first + (start + i) * a->y.position_stride, a->y.channel_stride, left,
                a->type, y);
  }
}

VECTOR_KERNEL(causal_conv) {
  const brolly_causal_conv_t* a = arguments;
  int64_t vectors = brolly_ceil_div(a->channels, LANES);
  brolly_range_t items = brolly_block_range(a->runs * vectors, block, 0);
  conv_item_t item = {a};
  for (int64_t index = items.start; index < items.end; ++index) {
    item.channel = index % vectors * LANES;
    if (index == items.start || item.channel == 0) {
      item.run = brolly_find_run(&a->sequences, (int32_t)(index / vectors), a->run_tokens);
    }
    for (int64_t done = 0; done < item.run.length; done += BROLLY_CONV_RUN) {
      convolve_tokens(&item, item.run.start + done,
                      brolly_min(BROLLY_CONV_RUN, item.run.length - done));
    }
    if (item.run.start) continue;
    // In rising order, no place is written before it has been read.
    int64_t first = brolly_first_kept(&a->present, item.run.sequence, item.channel);
    for (int64_t kept = 0; kept < a->history; ++kept) {
      store_apart(a->present.data, first + kept * a->present.position_stride,
                  a->present.channel_stride, a->channels - item.channel, a->type,
                  load_conv_input(&item, item.run.sequence.length - a->history + kept));
    }
  }
}

#endif  // BROLLY_KERNELS_STATE_SIMD_CAUSAL_CONV_H_
