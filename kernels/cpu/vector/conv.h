// Convolution. A block gathers a slab of what the stencil covers at its pixels, and passes it over
// each panel of the filter.
#ifndef BROLLY_KERNELS_CPU_VECTOR_CONV_H_
#define BROLLY_KERNELS_CPU_VECTOR_CONV_H_

#include "kernels/args/conv.h"
#include "kernels/cpu/vector/tile.h"

_Static_assert(BROLLY_CPU_FILTER_ROWS == BROLLY_PANEL_LANES, "a filter must be in panels");

typedef struct conv_tile_t {
  brolly_corner_t corners[BROLLY_CPU_CONV_PIXELS];
  int64_t group;
  int64_t first_pixel;
  int64_t pixels;
} conv_tile_t;

static inline void gather_slab(const brolly_conv_t* a, const conv_tile_t* tile, int64_t first,
                               int64_t depth, float* slab) {
  int64_t inputs = (int64_t)a->input_pieces.value * BROLLY_CONV_PIECE;
  for (int64_t done = 0, count = 0; done < depth; done += count) {
    brolly_tap_t tap = brolly_find_tap(a, (int32_t)((first + done) / BROLLY_CONV_PIECE));
    count = brolly_min(inputs - tap.channel, depth - done);
    for (int64_t pixel = 0; pixel < tile->pixels; ++pixel) {
      float* to = slab + pixel * BROLLY_CPU_CONV_DEPTH + done;
      if (!brolly_tap_is_inside(a, tile->corners[pixel], tap)) {
        memset(to, 0, (size_t)count * sizeof(float));
        continue;
      }
      int64_t from = tile->group * inputs + brolly_tap_offset(a, tile->corners[pixel], tap);
      int64_t i = 0;
      for (; i + LANES <= count; i += LANES)
        store_floats(to + i, load(a->x, from + i, a->end.type));
      for (; i < count; ++i) to[i] = brolly_load_float(a->x, from + i, a->end.type);
    }
  }
}

INLINE floats_t activate_conv(brolly_conv_activation_t activation, floats_t v) {
  switch (activation.function) {
    case BROLLY_CONV_CLAMP:
      v = choose(v < activation.low, splat(activation.low), v);
      return choose(v > activation.high, splat(activation.high), v);
    case BROLLY_CONV_LEAKY:
      return choose(v < 0, v * activation.low, v);
    case BROLLY_CONV_SILU:
      return v / (1 + exponential(-v));
    default:
      return v;
  }
}

// `sums` is one vector of a panel, whose first lane is this channel of the group.
static inline void store_conv_strip(const brolly_conv_t* a, const conv_tile_t* tile,
                                    int64_t channel, const float* sums) {
  const brolly_conv_end_t* end = &a->end;
  int64_t left = a->outputs - channel;
  channel += tile->group * a->outputs;
  floats_t bias = end->bias ? load_up_to(end->bias, channel, left, end->type) : splat(0);
  for (int64_t pixel = 0; pixel < tile->pixels; ++pixel) {
    int64_t at = (tile->first_pixel + pixel) * end->channels + channel;
    floats_t v = load_floats(sums + pixel * BROLLY_PANEL_LANES) + bias;
    floats_t residual = end->residual ? load_up_to(end->residual, at, left, end->type) : splat(0);
    v = end->residual_is_last ? activate_conv(end->activation, v) + residual
                              : activate_conv(end->activation, v + residual);
    store_up_to(end->y, at, left, end->type, v);
  }
}

VECTOR_KERNEL(conv) {
  const brolly_conv_t* a = arguments;
  brolly_cpu_conv_scratch_t* scratch = block->scratch;
  conv_tile_t tile;
  int32_t index = (int32_t)block->index[0];
  int64_t first = (int64_t)brolly_take_digit(&index, a->channel_tiles) * BROLLY_CPU_CONV_CHANNELS;
  int64_t channels = brolly_min(a->outputs - first, BROLLY_CPU_CONV_CHANNELS);
  tile.group = brolly_take_digit(&index, a->groups);
  tile.first_pixel = (int64_t)index * BROLLY_CPU_CONV_PIXELS;
  tile.pixels = brolly_min(a->pixels - tile.first_pixel, BROLLY_CPU_CONV_PIXELS);
  for (int64_t pixel = 0; pixel < tile.pixels; ++pixel) {
    tile.corners[pixel] = brolly_find_corner(a, (int32_t)(tile.first_pixel + pixel));
  }
  int64_t group_rows = brolly_ceil_div(a->outputs, BROLLY_PANEL_LANES) * BROLLY_PANEL_LANES;
  const float* filter = (const float*)a->filter + (tile.group * group_rows + first) * a->depth;

  for (int64_t column = 0; column < a->depth; column += BROLLY_CPU_CONV_DEPTH) {
    int64_t depth = brolly_min(a->depth - column, BROLLY_CPU_CONV_DEPTH);
    gather_slab(a, &tile, column, depth, scratch->inputs);
    for (int64_t row = 0; row < channels; row += BROLLY_PANEL_LANES) {
      multiply_tile((tile_product_t){.scalars = scratch->inputs,
                                     .row_stride = BROLLY_CPU_CONV_DEPTH,
                                     .depth_stride = 1,
                                     .panel = filter + row * a->depth + column * BROLLY_PANEL_LANES,
                                     .sums = scratch->sums + row * BROLLY_CPU_CONV_PIXELS,
                                     .depth = depth,
                                     .accumulates = column > 0},
                    tile.pixels);
    }
  }
  for (int64_t row = 0; row < channels; row += LANES) {
    int64_t lane = row % BROLLY_PANEL_LANES;
    store_conv_strip(a, &tile, first + row,
                     scratch->sums + (row - lane) * BROLLY_CPU_CONV_PIXELS + lane);
  }
}

#endif  // BROLLY_KERNELS_CPU_VECTOR_CONV_H_
