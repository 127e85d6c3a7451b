// One element of a mel matrix.
#ifndef BROLLY_KERNELS_AUDIO_MEL_H_
#define BROLLY_KERNELS_AUDIO_MEL_H_

#include "kernels/arch/element.h"
#include "kernels/audio/mel_args.h"

// In fp64, since rounding down to a bin magnifies any error. The exponential is a short series of
// a small part of its argument, squared again and again.
DEVICE double mel_edge(const brolly_mel_t* a, int64_t edge) {
  double x = (double)edge * a->log_step * 0x1p-12;
  double growth = x * (1 + x * (0.5 + x * (1.0 / 6 + x * (1.0 / 24 + x * (1.0 / 120)))));
  for (int round = 0; round < 12; ++round) growth *= 2 + growth;
  double hertz = a->lowest + (BROLLY_MEL_KNEE + a->lowest) * growth;
  return __builtin_floor(a->points * hertz / a->sample_rate);
}

DEVICE void mel_item(const brolly_mel_t* a, int64_t item) {
  int64_t bin = quotient(item, a->bands);
  int64_t band = item - bin * a->bands;
  double peak = mel_edge(a, band + 1);
  double foot = mel_edge(a, (double)bin < peak ? band : band + 2);
  float height = (float)((double)bin - foot) / (float)(peak - foot);
  a->y[item] = (double)bin == peak ? 1.0f : (peak != foot && height > 0 ? height : 0.0f);
}

#endif  // BROLLY_KERNELS_AUDIO_MEL_H_
