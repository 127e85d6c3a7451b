// One item of GridSample, of RoiAlign and of a deformable im2col, which share their interpolation.
#ifndef BROLLY_KERNELS_IMAGE_SAMPLE_H_
#define BROLLY_KERNELS_IMAGE_SAMPLE_H_

#include "kernels/arch/lanes.h"
#include "kernels/image/sample_args.h"

// Coordinates come from data, so they may be huge or NaN. Within this bound they fit an int.
#define FARTHEST 0x1p30f

// NaN gives `low`.
DEVICE float bounded(float value, float low, float high) {
  return value > low ? (value < high ? value : high) : low;
}

// The pixel that a tap reads, or -1 for none.
DEVICE int pixel_of_tap(brolly_interpolation_t how, int tap, int length) {
  if ((unsigned)tap < (unsigned)length) return tap;
  if (how.border == BROLLY_BORDER_ZEROS) return -1;
  if (how.border == BROLLY_BORDER_EDGE || length == 1) return tap < 0 ? 0 : length - 1;
  int repeats_edge = !how.aligns_corners;
  int period = 2 * (length - 1 + repeats_edge);
  int phase = (tap < 0 ? -tap - repeats_edge : tap) % period;
  return phase < length ? phase : period - repeats_edge - phase;
}

DEVICE float weight_at(brolly_interpolant_t interpolant, float d) {
  if (interpolant != BROLLY_INTERPOLANT_CUBIC) {
    return interpolant == BROLLY_INTERPOLANT_LINEAR ? 1.0f - d : 1.0f;
  }
  // Keys' cubic convolution with a = -0.75.
  return d <= 1.0f ? (1.25f * d - 2.25f) * d * d + 1.0f
                   : -0.75f * (((d - 5.0f) * d + 8.0f) * d - 4.0f);
}

// NOLINTBEGIN(clang-analyzer-core.*): it loses track of how many lanes were loaded.
// Adds to `results` the weighted taps around `place`, or keeps the largest of them. `origin` is the
// first lane's first pixel.
DEVICE void interpolate(const brolly_image_t* x, brolly_interpolation_t how, int64_t origin,
                        const float* place, bool keeps_largest, int count, float* results) {
  int first[BROLLY_STENCIL_AXES];
  float excess[BROLLY_STENCIL_AXES];
  int bits = (int)how.interpolant;
  UNROLL for (int axis = 0; axis < BROLLY_STENCIL_AXES; ++axis) {
    float centre = bounded(place[axis], -FARTHEST, FARTHEST);
    float below = bits ? __builtin_floorf(centre) : __builtin_rintf(centre);
    first[axis] = (int)below;
    excess[axis] = centre - below;
  }
  KEEP_ROLLED for (int tap = 0; tap < 1 << bits * how.axes; ++tap) {
    int64_t at = origin;
    float weight = 1.0f;
    bool is_outside = false;
    UNROLL for (int inner = 0; inner < BROLLY_STENCIL_AXES; ++inner) {
      if (inner >= how.axes) continue;
      int axis = BROLLY_STENCIL_AXES - 1 - inner;
      int step = (tap >> bits * inner & ((1 << bits) - 1)) - bits / 2;
      int pixel = pixel_of_tap(how, first[axis] + step, x->lengths[axis]);
      is_outside |= pixel < 0;
      at += pixel * x->strides[axis];
      weight *= weight_at(how.interpolant, __builtin_fabsf((float)step - excess[axis]));
    }
    if (is_outside) continue;
    float values[LANES];
    load_float_lanes(values, count, x->data, x->type, at, x->channel_stride);
    FOR_LANES(i, count) {
      float term = weight * values[i];
      results[i] = keeps_largest ? (term > results[i] ? term : results[i]) : results[i] + term;
    }
  }
}

DEVICE void grid_sample_item(const brolly_grid_sample_t* a, int64_t item) {
  brolly_interpolation_t how = a->interpolation;
  brolly_cursor_t cursor = brolly_cursor(item);
  int64_t point = brolly_advance(&a->iterator, &cursor, 0);
  int64_t channel = brolly_advance(&a->iterator, &cursor, 1);
  int64_t image = brolly_advance(&a->iterator, &cursor, 2);
  float place[BROLLY_STENCIL_AXES] = {0};
  UNROLL for (int inner = 0; inner < BROLLY_STENCIL_AXES; ++inner) {
    if (inner >= how.axes) continue;
    int axis = BROLLY_STENCIL_AXES - 1 - inner;
    int64_t at = (image * a->points + point) * how.axes + inner;
    float from_start = load_float(a->grid, (brolly_type_t)a->grid_type, at) + 1.0f;
    float length = (float)a->x.lengths[axis];
    place[axis] =
        0.5f * (how.aligns_corners ? from_start * (length - 1.0f) : from_start * length - 1.0f);
  }
  int count = cursor.count;
  float results[LANES];
  FOR_LANES(i, count) results[i] = 0.0f;
  interpolate(&a->x, how, image * a->x.image_stride + channel * a->x.channel_stride, place, false,
              count, results);
  store_float_lanes(results, count, a->y, a->x.type, cursor.at,
                    brolly_dense_lane_stride(&a->iterator));
}

// The samples of a bin along one axis. Only `count` of them, from `first` on, can lie on the image,
// so a region far larger than the image costs no more than the image.
typedef struct bin_t {
  float start;
  float spacing;
  int samples;
  int first;
  int count;
} bin_t;

// `side` is 0 for the rows and 1 for the columns.
DEVICE bin_t find_bin(const brolly_roi_align_t* a, int64_t region, int side, int index) {
  const brolly_bins_t* bins = &a->bins;
  float shift = bins->centres_pixels ? 0.5f : 0.0f;
  float start = load_float(a->regions, a->x.type, 4 * region + 1 - side) * bins->scale - shift;
  float end = load_float(a->regions, a->x.type, 4 * region + 3 - side) * bins->scale - shift;
  float length = end - start;
  if (!bins->centres_pixels && length < 1.0f) length = 1.0f;
  length /= (float)bins->counts[side];
  float samples =
      bins->samples ? (float)bins->samples : bounded(__builtin_ceilf(length), 0.0f, FARTHEST);
  bin_t bin = {start + (float)index * length, length / samples, (int)samples, 0, (int)samples};
  if (!bins->samples) {
    float limit = (float)a->x.lengths[1 + side];
    bin.first = (int)bounded((-1.0f - bin.start) / bin.spacing - 1.0f, 0.0f, samples);
    bin.count = (int)bounded((limit - bin.start) / bin.spacing + 1.0f, 0.0f, samples) - bin.first;
  }
  return bin;
}

// Returns whether the sample lies within a pixel of the image.
DEVICE bool place_sample(const bin_t* bin, int index, int length, float* out_place) {
  float place = bin->start + ((float)(bin->first + index) + 0.5f) * bin->spacing;
  *out_place = bounded(place, 0.0f, (float)(length - 1));
  return place >= -1.0f && place <= (float)length;
}

// `threads` threads share the samples of a bin. ONNX defines the maximum over the weighted taps.
DEVICE void roi_align_item(const brolly_roi_align_t* a, int64_t item, int thread, int threads) {
  brolly_cursor_t cursor = brolly_cursor(item);
  int column = (int)brolly_advance(&a->iterator, &cursor, 0);
  int row = (int)brolly_advance(&a->iterator, &cursor, 1);
  int64_t origin = brolly_advance(&a->iterator, &cursor, 2) * a->x.channel_stride;
  int64_t region = brolly_advance(&a->iterator, &cursor, 3);
  origin += brolly_checked_index(a->fault, a->image_indices[region], a->images) * a->x.image_stride;
  bin_t rows = find_bin(a, region, 0, row);
  bin_t columns = find_bin(a, region, 1, column);
  float samples = (float)rows.samples * (float)columns.samples;
  bool keeps_largest = a->bins.keeps_largest;
  // A sample off the image counts as zero.
  bool has_zero = rows.count < rows.samples || columns.count < columns.samples || samples == 0;
  int count = cursor.count;
  float results[LANES];
  FOR_LANES(i, count) results[i] = keeps_largest ? -__builtin_inff() : 0.0f;
  brolly_interpolation_t how = {BROLLY_INTERPOLANT_LINEAR, BROLLY_BORDER_EDGE, false, 2};
  column = thread;
  row = columns.count > 0 ? 0 : rows.count;
  KEEP_ROLLED while (row < rows.count) {
    if (column >= columns.count) {
      column -= columns.count;
      ++row;
      continue;
    }
    float place[BROLLY_STENCIL_AXES] = {0};
    if (place_sample(&rows, row, a->x.lengths[1], &place[1]) &&
        place_sample(&columns, column, a->x.lengths[2], &place[2])) {
      interpolate(&a->x, how, origin, place, keeps_largest, count, results);
    } else {
      has_zero = true;
    }
    column += threads;
  }
  float share = samples > 0 ? 1.0f / samples : 0.0f;
  FOR_LANES(i, count) {
    results[i] = keeps_largest
                     ? max_over_threads(has_zero && results[i] < 0 ? 0.0f : results[i], threads)
                     : sum_over_threads(results[i], threads) * share;
  }
  if (thread != 0) return;
  store_float_lanes(results, count, a->y, a->x.type, cursor.at,
                    brolly_dense_lane_stride(&a->iterator));
}

DEVICE float load_pixel(const brolly_image_t* x, int64_t image, int64_t channel, const int* pixel) {
  int64_t at = image * x->image_stride + channel * x->channel_stride;
  UNROLL for (int axis = 0; axis < BROLLY_STENCIL_AXES; ++axis) at +=
      pixel[axis] * x->strides[axis];
  return load_float(x->data, x->type, at);
}

DEVICE void deform_item(const brolly_deform_t* a, int64_t item) {
  enum { FIRST_PIXEL_AXIS = 4 };
  brolly_cursor_t cursor = brolly_cursor(item);
  int32_t channel = (int32_t)brolly_advance(&a->iterator, &cursor, 0);
  channel += (int32_t)brolly_advance(&a->iterator, &cursor, 1) * a->run;
  int32_t tap = (int32_t)brolly_advance(&a->iterator, &cursor, 2);
  channel += (int32_t)brolly_advance(&a->iterator, &cursor, 3) * a->group_channels;
  int pixel[BROLLY_STENCIL_AXES];
  UNROLL for (int inner = 0; inner < BROLLY_STENCIL_AXES; ++inner) {
    pixel[BROLLY_STENCIL_AXES - 1 - inner] =
        (int)brolly_advance(&a->iterator, &cursor, FIRST_PIXEL_AXIS + inner);
  }
  int64_t image = brolly_advance(&a->iterator, &cursor, FIRST_PIXEL_AXIS + BROLLY_STENCIL_AXES);
  int32_t offset_group = channel;
  brolly_take_digit(&offset_group, a->offset_group_channels);
  int64_t entry = (int64_t)offset_group * a->taps + tap;
  float place[BROLLY_STENCIL_AXES] = {0};
  UNROLL for (int inner = 0; inner < BROLLY_STENCIL_AXES; ++inner) {
    if (inner >= a->axes) continue;
    int index = BROLLY_STENCIL_AXES - 1 - inner;
    const brolly_stencil_axis_t* axis = &a->stencil.axes[index];
    int regular = pixel[index] * axis->stride - axis->before +
                  brolly_take_digit(&tap, a->sizes[index]) * axis->dilation;
    place[index] =
        (float)regular + load_pixel(&a->offsets, image, (entry + 1) * a->axes - 1 - inner, pixel);
  }
  float factor = a->mask.data ? load_pixel(&a->mask, image, entry, pixel) : 1.0f;
  int count = cursor.count;
  float results[LANES];
  FOR_LANES(i, count) results[i] = 0.0f;
  brolly_interpolation_t how = {BROLLY_INTERPOLANT_LINEAR, BROLLY_BORDER_ZEROS, false, a->axes};
  interpolate(&a->x, how, image * a->x.image_stride + channel * a->x.channel_stride, place, false,
              count, results);
  FOR_LANES(i, count) results[i] *= factor;
  store_float_lanes(results, count, a->y, a->x.type, cursor.at, 1);
}
// NOLINTEND(clang-analyzer-core.*)

#undef FARTHEST

#endif  // BROLLY_KERNELS_IMAGE_SAMPLE_H_
