// Convolution. A block gathers a slab of what the stencil covers at its pixels, and passes it over
// each panel of the filter.
#ifndef BROLLY_KERNELS_IMAGE_SIMD_CONV_H_
#define BROLLY_KERNELS_IMAGE_SIMD_CONV_H_

#include "kernels/divisor.h"
#include "kernels/gemm/cpu_args.h"
#include "kernels/gemm/gemm_args.h"
#include "kernels/gemm/simd_epilogue.h"
#include "kernels/gemm/simd_tile.h"
#include "kernels/image/conv_args.h"

_Static_assert(BROLLY_CPU_FILTER_ROWS == BROLLY_PANEL_LANES, "a filter must be in panels");

typedef struct conv_tile_t {
  brolly_corner_t corners[BROLLY_CPU_CONV_PIXELS];
  int64_t group;
  int64_t first_pixel;
  int64_t pixels;
} conv_tile_t;

static inline void gather_slab(const brolly_gemm_t* g, const conv_tile_t* tile, int64_t first,
                               int64_t depth, float* slab) {
  const brolly_im2col_t* a = &g->image;
  int64_t inputs = (int64_t)a->input_pieces.value * BROLLY_PIECE;
  for (int64_t done = 0, count = 0; done < depth; done += count) {
    brolly_tap_t tap = brolly_find_tap(a, (int32_t)((first + done) / BROLLY_PIECE));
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
        store_floats(to + i, load(g->a.data, from + i, g->epilogue.type));
      for (; i < count; ++i) to[i] = brolly_load_float(g->a.data, from + i, g->epilogue.type);
    }
  }
}

VECTOR_KERNEL(conv) {
  const brolly_gemm_t* g = arguments;
  brolly_cpu_conv_scratch_t* scratch = block->scratch;
  conv_tile_t tile;
  int32_t index = (int32_t)block->index[0];
  int64_t first =
      (int64_t)brolly_take_digit(&index, g->schedule.batch_tiles) * BROLLY_CPU_CONV_CHANNELS;
  int64_t channels = brolly_min(g->n - first, BROLLY_CPU_CONV_CHANNELS);
  tile.group = brolly_take_digit(&index, g->batches.dims[0]);
  tile.first_pixel = (int64_t)index * BROLLY_CPU_CONV_PIXELS;
  tile.pixels = brolly_min(g->m - tile.first_pixel, BROLLY_CPU_CONV_PIXELS);
  for (int64_t pixel = 0; pixel < tile.pixels; ++pixel) {
    tile.corners[pixel] = brolly_find_corner(&g->image, (int32_t)(tile.first_pixel + pixel));
  }
  int64_t group_rows = brolly_ceil_div(g->n, BROLLY_PANEL_LANES) * BROLLY_PANEL_LANES;
  const float* filter = (const float*)g->b.data + (tile.group * group_rows + first) * g->k;

  for (int64_t column = 0; column < g->k; column += BROLLY_CPU_CONV_DEPTH) {
    int64_t depth = brolly_min(g->k - column, BROLLY_CPU_CONV_DEPTH);
    gather_slab(g, &tile, column, depth, scratch->inputs);
    for (int64_t row = 0; row < channels; row += BROLLY_PANEL_LANES) {
      multiply_tile((tile_product_t){.scalars = scratch->inputs,
                                     .row_stride = BROLLY_CPU_CONV_DEPTH,
                                     .depth_stride = 1,
                                     .panel = filter + row * g->k + column * BROLLY_PANEL_LANES,
                                     .sums = scratch->sums + row * BROLLY_CPU_CONV_PIXELS,
                                     .depth = depth,
                                     .accumulates = column > 0},
                    tile.pixels);
    }
  }
  for (int64_t row = 0; row < channels; row += LANES) {
    int64_t lane = row % BROLLY_PANEL_LANES;
    int64_t channel = tile.group * g->n + first + row;
    const float* sums = scratch->sums + (row - lane) * BROLLY_CPU_CONV_PIXELS + lane;
    for (int64_t pixel = 0; pixel < tile.pixels; ++pixel, sums += BROLLY_PANEL_LANES) {
      store_outputs(&g->epilogue, (tile.first_pixel + pixel) * g->epilogue.columns + channel,
                    channel, channels - row, sums, sums);
    }
  }
}

#endif  // BROLLY_KERNELS_IMAGE_SIMD_CONV_H_
