// One block of a pass of an FFT, by a team of threads. On the CPU the team is one thread.
#ifndef BROLLY_KERNELS_AUDIO_FFT_H_
#define BROLLY_KERNELS_AUDIO_FFT_H_

#include "kernels/arch/element.h"
#include "kernels/audio/fft_args.h"

typedef brolly_complex_t complex_t;

DEVICE complex_t complex_of(float real, float imaginary) {
  complex_t z = {real, imaginary};
  return z;
}

DEVICE complex_t plus(complex_t a, complex_t b) {
  return complex_of(a.real + b.real, a.imaginary + b.imaginary);
}

DEVICE complex_t minus(complex_t a, complex_t b) {
  return complex_of(a.real - b.real, a.imaginary - b.imaginary);
}

DEVICE complex_t times(complex_t a, complex_t b) {
  return complex_of(a.real * b.real - a.imaginary * b.imaginary,
                    a.real * b.imaginary + a.imaginary * b.real);
}

DEVICE bool is_zero(complex_t z) {
  return z.real == 0 && z.imaginary == 0;
}

DEVICE complex_t times_minus_j(complex_t z) {
  return complex_of(z.imaginary, -z.real);
}

// exp(-2 pi j k / n), for 0 <= k < n. Whole quarter turns come off in integers, so they are exact,
// and the error does not grow with n.
DEVICE complex_t root_of_unity(int32_t k, int32_t n) {
  float part = 1.0f / (float)n;
  uint32_t quarters = ((uint32_t)(8.0f * (float)k * part) + 1) / 2;
  float r = (float)(int32_t)(4 * (uint32_t)k - quarters * (uint32_t)n) * part * 1.57079633f;
  float s = r * r;
  complex_t z = complex_of(
      1.0f - s * (0.5f - s * (1.0f / 24 - s * (1.0f / 720 - s * (1.0f / 40320)))),
      r * s * (1.0f / 6 - s * (1.0f / 120 - s * (1.0f / 5040 - s * (1.0f / 362880)))) - r);
  if (quarters & 1) z = times_minus_j(z);
  return quarters & 2 ? complex_of(-z.real, -z.imaginary) : z;
}

DEVICE complex_t chirp(const brolly_fft_t* a, int32_t point) {
  int64_t square = (int64_t)point * point;
  return root_of_unity((int32_t)brolly_take_long_digit(&square, a->chirp_period),
                       (int32_t)a->chirp_period.value);
}

// One of a block's points, as a thread finds it on either side.
typedef struct fft_place_t {
  int64_t transform;  // where it starts
  int32_t column;     // within the transform
  int32_t twist;      // the column's place among those that earlier passes have combined
  int32_t point;      // within the column
  int32_t slot;       // in shared memory
} fft_place_t;

// Fails for a column past the last.
DEVICE bool find_place(const brolly_fft_t* a, const brolly_fft_side_t* side, int64_t first_column,
                       int32_t index, fft_place_t* out_place) {
  int32_t digit = brolly_take_digit(&index, side->runs_across ? a->block_columns : a->radix);
  int32_t column = side->runs_across ? digit : index;
  out_place->point = side->runs_across ? index : digit;
  out_place->slot = column * a->pitch + out_place->point;
  out_place->column = out_place->twist = 0;
  int64_t rest = first_column + column;
  if (rest >= a->total_columns) return false;
  if (a->columns.value > 1) {
    int64_t within = brolly_take_long_digit(&rest, a->columns);
    out_place->column = (int32_t)within;
    out_place->twist = (int32_t)brolly_take_long_digit(&within, a->done);
  }
  int64_t inner = brolly_take_long_digit(&rest, a->inner);
  out_place->transform = rest * side->outer_stride + inner * side->inner_stride;
  return true;
}

DEVICE complex_t load_point(const brolly_fft_t* a, int64_t transform, int32_t point) {
  const brolly_fft_side_t* x = &a->x;
  if (a->filter && point) point = a->length - point;
  bool is_mirrored = x->mirror && point > x->mirror / 2;
  int32_t stored = is_mirrored ? x->mirror - point : point;
  if ((is_mirrored && stored < 1) || stored >= x->points) return complex_of(0, 0);
  if (!x->data) {
    complex_t z = chirp(a, stored);
    return complex_of(z.real, -z.imaginary);
  }
  int64_t at = transform + stored * x->point_stride;
  complex_t z = complex_of(load_float(x->data, x->type, at),
                           x->is_complex ? load_float(x->data, x->type, at + 1) : 0.0f);
  if (x->conjugates != is_mirrored) z.imaginary = -z.imaginary;
  if (a->window) {
    float weight = load_float(a->window, x->type, point);
    z = complex_of(z.real * weight, z.imaginary * weight);
  }
  if (x->chirps) z = times(z, chirp(a, point));
  return a->filter ? times(z, a->filter[point]) : z;
}

DEVICE void store_point(const brolly_fft_t* a, int64_t transform, int32_t point, complex_t z) {
  const brolly_fft_side_t* y = &a->y;
  if (point >= y->points) return;
  if (y->chirps) z = times(z, chirp(a, point));
  int64_t at = transform + point * y->point_stride;
  store_float(y->data, y->type, at, z.real * a->scale);
  if (!y->is_complex) return;
  // The addition makes a zero positive, so that the phase of a real number is 0 or pi.
  store_float(y->data, y->type, at + 1,
              z.imaginary * (y->conjugates ? -a->scale : a->scale) + 0.0f);
}

DEVICE void run_butterfly_of_four(const brolly_fft_t* a, const brolly_fft_stage_t* stage,
                                  const complex_t* roots, int32_t index, const complex_t* from,
                                  complex_t* to) {
  int32_t j = brolly_take_digit(&index, stage->butterflies);
  int32_t group = j;
  int32_t twist = brolly_take_digit(&group, stage->done);
  complex_t z[4];
  UNROLL for (int r = 0; r < 4; ++r) {
    int32_t at = index * a->pitch + j + r * stage->butterflies.value;
    int32_t root = r * twist * stage->twiddle_step;
    z[r] = r ? times(from[at], roots[root]) : from[at];
  }
  complex_t even[] = {plus(z[0], z[2]), minus(z[0], z[2])};
  complex_t odd[] = {plus(z[1], z[3]), times_minus_j(minus(z[1], z[3]))};
  UNROLL for (int q = 0; q < 4; ++q) {
    int32_t at = index * a->pitch + (group * 4 + q) * stage->done.value + twist;
    to[at] = q < 2 ? plus(even[q], odd[q]) : minus(even[q - 2], odd[q - 2]);
  }
}

// One output of a butterfly of any radix, whose own roots and twiddles combine into one power.
DEVICE void sum_butterfly(const brolly_fft_t* a, const brolly_fft_stage_t* stage,
                          const complex_t* roots, int32_t index, const complex_t* from,
                          complex_t* to) {
  int32_t output = brolly_take_digit(&index, a->radix);
  int32_t j = brolly_take_digit(&output, stage->butterflies);
  int32_t group = j;
  int32_t place = brolly_take_digit(&group, stage->done) + output * stage->done.value;
  int32_t at = index * a->pitch + j;
  complex_t sum = from[at];
  for (int32_t r = 1, root = 0; r < stage->radix; ++r) {
    root += place * stage->twiddle_step;
    if (root >= a->radix.value) root -= a->radix.value;
    at += stage->butterflies.value;
    sum = plus(sum, times(from[at], roots[root]));
  }
  at = index * a->pitch + group * stage->radix * stage->done.value + place;
  to[at] = sum;
}

// `memory` holds the roots of a column, and the block's columns twice over.
DEVICE void fft_block(const brolly_fft_t* a, int64_t block, int thread, int threads,
                      complex_t* memory) {
  int32_t radix = a->radix.value;
  int32_t points = a->block_columns.value * radix;
  int32_t slots = a->block_columns.value * a->pitch;
  int64_t first_column = block * a->block_columns.value;
  int32_t done = (int32_t)a->done.value;
  complex_t* from = memory + radix;
  complex_t* to = from + slots;
  for (int32_t k = thread; k < radix; k += threads) memory[k] = root_of_unity(k, radix);
  fft_place_t place;
  for (int32_t index = thread; index < points; index += threads) {
    complex_t z = complex_of(0, 0);
    if (find_place(a, &a->x, first_column, index, &place)) {
      z = load_point(a, place.transform, place.column + place.point * (int32_t)a->columns.value);
      if (place.twist) z = times(z, root_of_unity(place.point * place.twist, done * radix));
    }
    from[place.slot] = z;
  }
  block_barrier();
  for (int32_t number = 0; number < a->stage_count; ++number) {
    const brolly_fft_stage_t* stage = &a->stages[number];
    if (stage->radix == 4) {
      for (int32_t index = thread; index < points / 4; index += threads) {
        run_butterfly_of_four(a, stage, memory, index, from, to);
      }
    } else {
      for (int32_t index = thread; index < points; index += threads) {
        sum_butterfly(a, stage, memory, index, from, to);
      }
    }
    complex_t* written = to;
    to = from;
    from = written;
    block_barrier();
  }
  for (int32_t index = thread; index < points; index += threads) {
    if (!find_place(a, &a->y, first_column, index, &place)) continue;
    int32_t point = (place.column - place.twist) * radix + place.twist + place.point * done;
    complex_t z = from[place.slot];
    if (is_zero(z) && !is_zero(from[place.slot - place.point])) z.real = a->residue;
    if (z.imaginary == 0.0f && z.real < 0.0f) z.imaginary = a->residue;
    store_point(a, place.transform, point, z);
  }
}

#endif  // BROLLY_KERNELS_AUDIO_FFT_H_
