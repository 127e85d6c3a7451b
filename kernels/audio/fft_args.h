// One pass of Stockham's FFT over many transforms of `length` points.
//
// A pass of radix R splits a transform into length / R columns. Column j takes the points
// j + r * length / R, multiplies them by twiddles, and transforms them in shared memory, where the
// same scheme runs in stages of small radices. A short transform is one pass of one column.
#ifndef BROLLY_KERNELS_AUDIO_FFT_ARGS_H_
#define BROLLY_KERNELS_AUDIO_FFT_ARGS_H_

#include "kernels/divisor.h"
#include "kernels/iterator.h"

enum {
  BROLLY_FFT_THREADS = 256,
  BROLLY_FFT_MAX_RADIX = 2048,
  // Of all columns of a block, with their padding.
  BROLLY_FFT_BLOCK_POINTS = BROLLY_FFT_MAX_RADIX + 128,
  BROLLY_FFT_MAX_STAGES = 7,
};

typedef struct __attribute__((aligned(8))) brolly_complex_t {
  float real;
  float imaginary;
} brolly_complex_t;

// Where a pass reads or writes, and what it does to the points on their way. The transforms are
// numbered along two axes. Strides count floats.
typedef struct brolly_fft_side_t {
  void* data;  // if NULL, a point reads as the conjugate of its chirp, even if mirrored
  int64_t outer_stride;
  int64_t inner_stride;
  int64_t point_stride;
  int32_t points;  // later ones read as zero, and are not written
  int32_t mirror;  // unless 0, a point i above half of this is the conjugate of point mirror - i
  brolly_type_t type;
  bool is_complex;
  bool conjugates;
  bool chirps;       // point i is multiplied by exp(-2 pi j i^2 / chirp_period), on the FFT's side
  bool runs_across;  // neighbouring columns lie closer than a column's points
} brolly_fft_side_t;

typedef struct brolly_fft_stage_t {
  brolly_divisor_t butterflies;  // in a column
  brolly_divisor_t done;         // the product of the earlier stages' radices
  int32_t radix;
  int32_t twiddle_step;
} brolly_fft_stage_t;

typedef struct brolly_fft_t {
  brolly_fft_side_t x;
  brolly_fft_side_t y;
  const void* window;  // of the type of x; or NULL
  // Unless NULL, x is multiplied by this and read backwards, which makes the transform an inverse.
  const brolly_complex_t* filter;
  brolly_long_divisor_t inner;    // transforms along their inner axis
  brolly_long_divisor_t columns;  // in a transform
  brolly_long_divisor_t done;     // the product of the earlier passes' radices
  brolly_long_divisor_t chirp_period;
  int64_t total_columns;
  int32_t length;
  float scale;
  brolly_divisor_t radix;
  brolly_divisor_t block_columns;
  // Stands for an output that cancels to zero while its column's first does not, and for the
  // imaginary part of a negative real one.
  float residue;
  int16_t pitch;  // between columns in shared memory
  int16_t stage_count;
  brolly_fft_stage_t stages[BROLLY_FFT_MAX_STAGES];
} brolly_fft_t;

#endif  // BROLLY_KERNELS_AUDIO_FFT_ARGS_H_
