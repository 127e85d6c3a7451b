// One item of each step of a batch, instance or group norm.
#ifndef BROLLY_KERNELS_SIMPLE_CHANNEL_NORM_H_
#define BROLLY_KERNELS_SIMPLE_CHANNEL_NORM_H_

#include "kernels/args/channel_norm.h"
#include "kernels/simple/stencil.h"

DEVICE int64_t slice_length(const brolly_channel_norm_t* a, int64_t slice) {
  int64_t left = a->pixels - slice * a->slice_pixels;
  return left < a->slice_pixels ? left : a->slice_pixels;
}

// The sums are of differences from the slice's first pixel, so that a large mean costs no digits.
DEVICE void store_moments(const brolly_channel_norm_t* a, int64_t at, float origin, float sum,
                          float squares, int64_t length) {
  float shift = sum / (float)length;
  a->means[at] = origin + shift;
  a->squares[at] = squares - sum * shift;
}

// NOLINTBEGIN(clang-analyzer-core.*): it loses track of how many lanes were loaded.
// With the channels last. An item is one set of lanes of one slice.
DEVICE void measure_pixels_item(const brolly_channel_norm_t* a, int64_t item) {
  int channels = a->end.channels;
  int channel = take_digit(&item, (channels + LANES - 1) / LANES) * LANES;
  int count = lanes_within(channels - channel);
  int64_t at = item * channels + channel;
  int64_t slice = take_digit(&item, a->slices);
  int64_t start = (item * a->pixels + slice * a->slice_pixels) * channels + channel;
  int64_t length = slice_length(a, slice);
  float origins[LANES];
  float sums[LANES];
  float squares[LANES];
  load_floats(origins, count, a->x, a->end.type, start);
  FOR_LANES(i, count) sums[i] = squares[i] = 0.0f;
  for (int64_t pixel = 1; pixel < length; ++pixel) {
    float values[LANES];
    load_floats(values, count, a->x, a->end.type, start + pixel * channels);
    FOR_LANES(i, count) values[i] -= origins[i];
    FOR_LANES(i, count) sums[i] += values[i];
    FOR_LANES(i, count) squares[i] += values[i] * values[i];
  }
  FOR_LANES(i, count) {
    if (i < count) store_moments(a, at + i, origins[i], sums[i], squares[i], length);
  }
}

// With the channels first. An item is one slice of one channel, which `threads` threads share.
DEVICE void measure_plane_item(const brolly_channel_norm_t* a, int64_t item, int thread,
                               int threads) {
  int64_t image = item;
  int64_t channel = take_digit(&image, a->end.channels);
  int64_t slice = take_digit(&image, a->slices);
  int64_t start = (image * a->end.channels + channel) * a->pixels + slice * a->slice_pixels;
  int64_t length = slice_length(a, slice);
  float origin = load_float(a->x, a->end.type, start);
  float sum = 0.0f;
  float squares = 0.0f;
  for (int64_t pixel = (int64_t)thread * LANES; pixel < length; pixel += (int64_t)threads * LANES) {
    int count = lanes_within(length - pixel);
    float values[LANES];
    load_floats(values, count, a->x, a->end.type, start + pixel);
    FOR_LANES(i, count) values[i] -= origin;
    FOR_LANES(i, count) sum += i < count ? values[i] : 0.0f;
    squares += sum_of_squares(values, count);
  }
  sum = sum_over_threads(sum, threads);
  squares = sum_over_threads(squares, threads);
  if (thread == 0) store_moments(a, item, origin, sum, squares, length);
}

// An item is one group of one image.
DEVICE void join_moments_item(const brolly_channel_norm_t* a, int64_t item, int thread,
                              int threads) {
  int channels = a->end.channels;
  int64_t first = (int64_t)take_digit(&item, channels / a->group_channels) * a->group_channels;
  int64_t start = item * a->slices * channels + first;
  float share = 1.0f / ((float)a->pixels * (float)a->group_channels);
  // The first round finds the mean, and the second the variance about it.
  float mean = a->means[start];
  float variance = 0.0f;
  for (int round = 0; round < 2; ++round) {
    float total = 0.0f;
    for (int64_t part = thread; part < (int64_t)a->slices * a->group_channels; part += threads) {
      int64_t slice = part;
      int64_t at = start + take_digit(&slice, a->group_channels);
      at += slice * channels;
      float deviation = a->means[at] - mean;
      float weighted = deviation * (float)slice_length(a, slice);
      total += round ? weighted * deviation + a->squares[at] : weighted;
    }
    total = sum_over_threads(total, threads) * share;
    if (round == 0) mean += total;
    variance = total < 0 ? 0.0f : total;
  }
  float inverse = 1.0f / __builtin_sqrtf(variance + a->epsilon);
  for (int64_t channel = first + thread; channel < first + a->group_channels; channel += threads) {
    int64_t at = quotient(channel, a->scale_run);
    float factor = inverse * load_float(a->scale, a->scale_type, at);
    a->factors[item * channels + channel] = factor;
    a->addends[item * channels + channel] = load_float(a->bias, a->scale_type, at) - mean * factor;
  }
}

// An item is one set of lanes along the last axis.
DEVICE void scale_channels_item(const brolly_channel_norm_t* a, int64_t item) {
  int64_t width = a->channels_are_last ? a->end.channels : a->pixels;
  int64_t sets = (width + LANES - 1) / LANES;
  int64_t row = quotient(item, sets);
  int64_t column = (item - row * sets) * LANES;
  int count = lanes_within(width - column);
  float values[LANES];
  float factors[LANES];
  float addends[LANES];
  load_floats(values, count, a->x, a->end.type, row * width + column);
  if (a->channels_are_last) {
    int64_t at = quotient(row, a->pixels) * a->image_stride + column;
    load_floats(factors, count, a->factors, BROLLY_TYPE_F32, at);
    load_floats(addends, count, a->addends, BROLLY_TYPE_F32, at);
  } else {
    int64_t image = row;
    int64_t at = take_digit(&image, a->end.channels);
    at += image * a->image_stride;
    FOR_LANES(i, count) factors[i] = a->factors[at];
    FOR_LANES(i, count) addends[i] = a->addends[at];
  }
  FOR_LANES(i, count) values[i] = values[i] * factors[i] + addends[i];
  activate_lanes(a->end.activation, values, count);
  store_floats(values, count, a->end.y, a->end.type, row * width + column);
}
// NOLINTEND(clang-analyzer-core.*)

#endif  // BROLLY_KERNELS_SIMPLE_CHANNEL_NORM_H_
