// What the tiled convolutions of every family share: which tile a block has, and its last steps.
#ifndef BROLLY_KERNELS_GPU_PORTABLE_CONV_H_
#define BROLLY_KERNELS_GPU_PORTABLE_CONV_H_

#include "kernels/gpu/portable/dialect.h"
#include "kernels/gpu/portable/pieces.h"

#include "kernels/simple/conv_end.h"

static_assert(PIECE == BROLLY_CONV_PIECE);
static_assert(PIECE == LANES);

template <typename T>
struct ConvJob {
  const T* x;  // the group's, like the filter
  const T* filter;
  int group;
  int first_pixel;
  int first_channel;  // within the group
  int first_column;   // of the depth
  int end_column;
};

template <typename T, int PIXELS, int CHANNELS>
DEVICE ConvJob<T> find_conv_job(const brolly_conv_t& a) {
  ConvJob<T> job;
  int tile = block_x();
  job.first_channel = brolly_take_digit(&tile, a.channel_tiles) * CHANNELS;
  job.group = brolly_take_digit(&tile, a.groups);
  job.first_pixel = tile * PIXELS;
  job.first_column = block_y() * a.split_depth;
  job.end_column = min(job.first_column + a.split_depth, a.depth);
  job.x = (const T*)a.x + job.group * a.input_pieces.value * PIECE;
  job.filter = (const T*)a.filter + (int64_t)job.group * a.outputs * a.depth;
  return job;
}

// Rows past the end repeat the last one. Their sums are not stored.
template <typename T>
DEVICE const T* filter_row(const brolly_conv_t& a, const ConvJob<T>& job, int row) {
  return job.filter + (int64_t)min(job.first_channel + row, a.outputs - 1) * a.depth;
}

// By the whole block. True in the one that finishes the tile last, which gets the sums of all
// splits, added in their own order so that a run repeats bit for bit. `spare` is shared memory.
template <int BLOCK, int COLUMNS, int ROWS>
DEVICE bool join_splits(const brolly_conv_t& a, float8 (&sums)[COLUMNS][ROWS], uint32_t* spare) {
  constexpr int COUNT = COLUMNS * ROWS;
  constexpr int SPLIT_VECTORS = 2 * COUNT * BLOCK;
  float4* partials =
      (float4*)a.partials + (int64_t)block_x() * a.splits * SPLIT_VECTORS + thread_index();
  float4* own = partials + block_y() * SPLIT_VECTORS;
  UNROLL for (int i = 0; i < COUNT; ++i) {
    own[2 * i * BLOCK] = sums[i / ROWS][i % ROWS].lo;
    own[(2 * i + 1) * BLOCK] = sums[i / ROWS][i % ROWS].hi;
    sums[i / ROWS][i % ROWS] = 0;
  }
  block_barrier();
  if (thread_index() == 0) *spare = count_arrival(a.counters + block_x());
  block_barrier();
  if (*spare != (uint32_t)a.splits - 1) return false;
  if (thread_index() == 0) a.counters[block_x()] = 0;
  // Enough splits at a time to keep sixteen loads in flight.
  constexpr int TOGETHER = COUNT < 8 ? 8 / COUNT : 1;
  NO_UNROLL for (int first = 0; first < a.splits; first += TOGETHER) {
    UNROLL for (int split = 0; split < TOGETHER; ++split) {
      bool exists = first + split < a.splits;
      const float4* other = partials + (exists ? first + split : first) * SPLIT_VECTORS;
      UNROLL for (int i = 0; i < COUNT; ++i) {
        float8 part = __builtin_shufflevector(other[2 * i * BLOCK], other[(2 * i + 1) * BLOCK], 0,
                                              1, 2, 3, 4, 5, 6, 7);
        sums[i / ROWS][i % ROWS] += exists ? part : 0;
      }
    }
  }
  return true;
}

// Finishes one piece of channels, counted from the tile's first, of ROWS pixels that are STEP
// apart.
template <int STEP, typename T, int ROWS>
DEVICE void store_conv_pieces(const brolly_conv_t& a, const ConvJob<T>& job, int pixel, int channel,
                              const float8 (&sums)[ROWS]) {
  pixel += job.first_pixel;
  channel += job.first_channel;
  int count = a.outputs - channel;
  if (count <= 0) return;
  channel += job.group * a.outputs;
  int64_t at = (int64_t)pixel * a.end.channels + channel;
  int64_t step = (int64_t)STEP * a.end.channels;
  // Every load starts before the first store.
  Piece<T> residuals[ROWS] = {};
  UNROLL for (int row = 0; row < ROWS; ++row) {
    if (!a.end.residual || pixel + row * STEP >= a.pixels) continue;
    residuals[row] = load_piece((const T*)a.end.residual + at + row * step, count);
  }
  float8 bias = a.end.bias ? load_floats((const T*)a.end.bias + channel, count) : 0;
  UNROLL for (int row = 0; row < ROWS; ++row) {
    float values[PIECE];
    float addends[PIECE];
    FOR_LANES(i, PIECE) values[i] = sums[row][i] + bias[i];
    FOR_LANES(i, PIECE) addends[i] = (float)residuals[row][i];
    finish_conv_lanes(&a.end, values, addends, PIECE);
    float8 results;
    FOR_LANES(i, PIECE) results[i] = values[i];
    if (pixel + row * STEP < a.pixels) store_floats((T*)a.end.y + at + row * step, count, results);
  }
}

#endif  // BROLLY_KERNELS_GPU_PORTABLE_CONV_H_
