// One item of each kernel that slides a stencil over an image, lanes being neighbouring channels.
#ifndef BROLLY_KERNELS_IMAGE_STENCIL_H_
#define BROLLY_KERNELS_IMAGE_STENCIL_H_

#include "kernels/arch/element.h"
#include "kernels/divisor.h"
#include "kernels/gemm/activation_lanes.h"
#include "kernels/image/args.h"
#include "kernels/image/reach.h"

// Returns the remainder, and leaves the quotient in `number`.
DEVICE int take_digit(int64_t* number, int base) {
  int64_t whole = *number;
  *number = quotient(whole, base);
  return (int)(whole - *number * base);
}

typedef struct spot_t {
  reach_t reaches[BROLLY_STENCIL_AXES];
  int64_t image;
  int64_t pixel;
  int channel;
  int count;  // of lanes
} spot_t;

DEVICE spot_t find_spot(const brolly_stencil_t* stencil, int64_t item) {
  spot_t spot;
  spot.channel = take_digit(&item, (stencil->channels + LANES - 1) / LANES) * LANES;
  spot.count = lanes_within(stencil->channels - spot.channel);
  spot.pixel = item;
  UNROLL for (int index = BROLLY_STENCIL_AXES - 1; index >= 0; --index) {
    const brolly_stencil_axis_t* axis = &stencil->axes[index];
    spot.reaches[index] = find_reach(axis, axis->output > 1 ? take_digit(&item, axis->output) : 0);
  }
  spot.image = item;
  return spot;
}

// The input pixel under these taps.
DEVICE int64_t pixel_under(const brolly_stencil_t* stencil, const spot_t* spot, const int* taps) {
  int64_t pixel = spot->image;
  UNROLL for (int index = 0; index < BROLLY_STENCIL_AXES; ++index) {
    const brolly_stencil_axis_t* axis = &stencil->axes[index];
    pixel = pixel * axis->input + (spot->reaches[index].start + taps[index] * axis->dilation);
  }
  return pixel;
}

#define FOR_REACH(taps, spot, axis)               \
  for ((taps)[axis] = (spot).reaches[axis].first; \
       (taps)[axis] < (spot).reaches[axis].first + (spot).reaches[axis].count; ++(taps)[axis])
#define FOR_TAPS(taps, spot) \
  FOR_REACH(taps, spot, 0) FOR_REACH(taps, spot, 1) FOR_REACH(taps, spot, 2)

// NOLINTBEGIN(clang-analyzer-core.*): it loses track of how many lanes were loaded.
DEVICE void load_bias(float* lanes, int count, const void* bias, brolly_type_t type, int64_t at) {
  FOR_LANES(i, count) lanes[i] = 0.0f;
  if (bias) load_floats(lanes, count, bias, type, at);
}

DEVICE void depthwise_item(const brolly_depthwise_t* a, int64_t item) {
  const brolly_stencil_t* stencil = &a->stencil;
  brolly_type_t type = a->epilogue.type;
  spot_t spot = find_spot(stencil, item);
  float sums[LANES];
  float values[LANES];
  float weights[LANES];
  load_bias(sums, spot.count, a->epilogue.bias, type, spot.channel);
  FOR_LANES(i, spot.count) values[i] = weights[i] = 1.0f;
  int taps[BROLLY_STENCIL_AXES];
  FOR_TAPS(taps, spot) {
    int64_t tap = (taps[0] * stencil->axes[1].size + taps[1]) * stencil->axes[2].size + taps[2];
    load_floats(values, spot.count, a->x, type,
                pixel_under(stencil, &spot, taps) * a->pixel_stride + spot.channel);
    if (a->filter) {
      load_floats(weights, spot.count, a->filter, type, tap * stencil->channels + spot.channel);
    }
    FOR_LANES(i, spot.count) sums[i] += values[i] * weights[i];
  }
  int64_t at = spot.pixel * stencil->channels + spot.channel;
  const brolly_epilogue_t* e = &a->epilogue;
  if (e->residual) load_floats(values, spot.count, e->residual, type, at);
  if (e->residual && e->residual_is_first) FOR_LANES(i, spot.count) sums[i] += values[i];
  activate_lanes(e->activation, sums, spot.count);
  if (e->residual && !e->residual_is_first) FOR_LANES(i, spot.count) sums[i] += values[i];
  store_floats(sums, spot.count, e->y, type, at);
}

// A pixel of x, and the tap of it that lands on some place of y.
typedef struct landing_t {
  int from;  // negative once there are no more
  int tap;
} landing_t;

// The last that comes from a pixel below `end`.
DEVICE landing_t landing_below(const brolly_stencil_axis_t* axis, int place, int end) {
  int last = (place + axis->before) / axis->stride;
  landing_t landing = {last < end ? last : end - 1, 0};
  for (; landing.from >= 0; --landing.from) {
    int distance = place + axis->before - landing.from * axis->stride;
    if (distance > (axis->size - 1) * axis->dilation) break;
    landing.tap = axis->dilation > 1 ? distance / axis->dilation : distance;
    if (landing.tap * axis->dilation == distance) return landing;
  }
  landing.from = -1;
  return landing;
}

#define FOR_LANDINGS(landing, axis, place)                                                    \
  for (landing_t landing = landing_below(&(axis), place, (axis).output); (landing).from >= 0; \
       (landing) = landing_below(&(axis), place, (landing).from))

DEVICE void col2im_item(const brolly_col2im_t* a, int64_t item) {
  const brolly_stencil_axis_t* axes = a->stencil.axes;
  int channels = a->stencil.channels;
  int channel = take_digit(&item, (channels + LANES - 1) / LANES) * LANES;
  int count = lanes_within(channels - channel);
  int64_t at = item * channels + channel;
  int64_t group = take_digit(&item, a->groups);
  int column = take_digit(&item, axes[2].input);
  int row = take_digit(&item, axes[1].input);
  int plane = take_digit(&item, axes[0].input);
  float sums[LANES];
  load_bias(sums, count, a->bias, a->type, group * channels + channel);
  FOR_LANDINGS(deep, axes[0], plane) {
    int64_t planes = item * axes[0].output + deep.from;
    FOR_LANDINGS(high, axes[1], row) {
      int64_t rows = planes * axes[1].output + high.from;
      FOR_LANDINGS(wide, axes[2], column) {
        int64_t source = ((rows * axes[2].output + wide.from) * a->groups + group) * axes[0].size;
        source = ((source + deep.tap) * axes[1].size + high.tap) * axes[2].size + wide.tap;
        float values[LANES];
        load_floats(values, count, a->x, a->type, source * channels + channel);
        FOR_LANES(i, count) sums[i] += values[i];
      }
    }
  }
  store_floats(sums, count, a->y, a->type, at);
}
// NOLINTEND(clang-analyzer-core.*)

// `type` is a constant. Nothing uses a load before the last has started.
DEVICE void im2col_piece(const brolly_im2col_copy_t* a, int64_t item, brolly_type_t type) {
  const brolly_stencil_axis_t* axes = a->stencil.axes;
  int32_t image = (int32_t)item;
  int32_t tap = brolly_take_digit(&image, a->pieces) * BROLLY_PIECE;
  int64_t group = brolly_take_digit(&image, a->groups);
  int first_column = brolly_take_digit(&image, a->dims[2]) * axes[2].stride - axes[2].before;
  int row = brolly_take_digit(&image, a->dims[1]);
  int first_plane = brolly_take_digit(&image, a->dims[0]) * axes[0].stride - axes[0].before;
  int64_t start = image * a->image_stride + group * a->channels.value * a->channel_stride;
  int channel = brolly_take_digit(&tap, a->channels);
  int last_tap = brolly_take_digit(&tap, a->last_size);
  uint32_t bits[BROLLY_PIECE];
  UNROLL for (int i = 0; i < BROLLY_PIECE; ++i) {
    unsigned plane = first_plane + (unsigned)tap * axes[0].dilation;
    unsigned column = first_column + last_tap * axes[2].dilation;
    unsigned pixel = (plane * axes[1].input + row) * axes[2].input + column;
    int64_t at = start + (int64_t)((uint64_t)pixel * a->pixel_stride +
                                   (uint64_t)(unsigned)channel * a->channel_stride);
    bits[i] = 0;
    if (tap < axes[0].size && plane < (unsigned)axes[0].input && column < (unsigned)axes[2].input) {
      bits[i] = type != BROLLY_TYPE_F32 ? ((const uint16_t*)a->x)[at] : ((const uint32_t*)a->x)[at];
    }
    channel = channel + 1 < a->channels.value ? channel + 1 : 0;
    last_tap += channel == 0;
    tap += last_tap == a->last_size.value;
    if (last_tap == a->last_size.value) last_tap = 0;
  }
  float values[LANES];
  UNROLL for (int i = 0; i < BROLLY_PIECE; ++i) {
    values[i] = type == BROLLY_TYPE_F16
                    ? float_from_f16((uint16_t)bits[i])
                    : float_from_bits(bits[i] << (type == BROLLY_TYPE_BF16 ? 16 : 0));
  }
  store_floats(values, BROLLY_PIECE, a->y, type, item * BROLLY_PIECE);
}

DEVICE void im2col_item(const brolly_im2col_copy_t* a, int64_t item) {
  if (a->type == BROLLY_TYPE_F16) {
    im2col_piece(a, item, BROLLY_TYPE_F16);
  } else if (a->type == BROLLY_TYPE_BF16) {
    im2col_piece(a, item, BROLLY_TYPE_BF16);
  } else {
    im2col_piece(a, item, BROLLY_TYPE_F32);
  }
}

DEVICE void pack_filter_item(const brolly_pack_filter_t* a, int64_t item) {
  const brolly_filter_t* filter = &a->filter;
  int64_t group = item;
  int64_t output = take_digit(&group, a->panel_rows);
  int64_t tap1 = take_digit(&group, a->depth);
  output += (int64_t)take_digit(&group, a->panels) * a->panel_rows;
  int64_t tap0 = take_digit(&tap1, a->run);
  int64_t input = take_digit(&tap0, filter->inputs);
  int64_t tap2 = take_digit(&tap0, filter->size[2]);
  int64_t at = ((group * filter->outputs + output) * filter->inputs + input) * filter->size[0];
  at = ((at + tap0) * filter->size[1] + tap1) * filter->size[2] + tap2;
  bool is_inside = output < filter->outputs && tap0 < filter->size[0] && tap1 < filter->size[1];
  float factor = is_inside && a->factors ? a->factors[group * filter->outputs + output] : 1.0f;
  if (filter->transposed_taps) {
    int channels = filter->outputs / filter->transposed_taps;
    int64_t channel = take_digit(&output, channels);
    const int64_t taps[BROLLY_STENCIL_AXES] = {tap0, tap1, tap2};
    int64_t step = 1;
    at = 0;
    UNROLL for (int axis = BROLLY_STENCIL_AXES - 1; axis >= 0; --axis) {
      int phases = filter->phases[axis];
      at += ((filter->size[axis] - 1 - taps[axis]) * phases + take_digit(&output, phases)) * step;
      step *= (int64_t)filter->size[axis] * phases;
    }
    at += ((group * filter->inputs + input) * channels + channel) * step;
  }
  store_float(a->y, a->y_type, item,
              is_inside ? load_float(a->x, filter->type, at) * factor : 0.0f);
}

#endif  // BROLLY_KERNELS_IMAGE_STENCIL_H_
