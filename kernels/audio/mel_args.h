// Triangular filters, evenly spaced on the mel scale, as a matrix of [bins, bands].
#ifndef BROLLY_KERNELS_AUDIO_MEL_ARGS_H_
#define BROLLY_KERNELS_AUDIO_MEL_ARGS_H_

#include "kernels/items.h"

// The mel scale is the logarithm of the frequency plus this many hertz.
#define BROLLY_MEL_KNEE 700.0

typedef struct brolly_mel_t {
  brolly_work_t work;
  float* y;
  int64_t bands;
  double lowest;    // hertz
  double log_step;  // from one edge to the next
  double points;    // a frequency falls in bin floor(points * hertz / sample_rate)
  double sample_rate;
} brolly_mel_t;

#endif  // BROLLY_KERNELS_AUDIO_MEL_ARGS_H_
