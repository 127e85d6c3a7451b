// Fourier transforms of any length.
#ifndef BROLLY_PRIMS_AUDIO_FFT_H_
#define BROLLY_PRIMS_AUDIO_FFT_H_

#include "kernels/audio/fft_args.h"
#include "src/prims/core/emitter.h"

#define BROLLY_MAX_FFT_LENGTH (1 << 28)

// There are outer * inner forward transforms. The sides leave `chirps` and `runs_across` false.
typedef struct brolly_transforms_t {
  brolly_fft_side_t x;
  brolly_fft_side_t y;
  const void* window;
  int64_t outer;
  int64_t inner;
  int32_t length;
  float scale;
  float residue;  // see brolly_fft_t
} brolly_transforms_t;

brolly_status_t brolly_emit_fft(brolly_emitter_t* emitter, const brolly_transforms_t* transforms);

#endif  // BROLLY_PRIMS_AUDIO_FFT_H_
