// Norms with a scale and a bias for each channel, of [batch, pixels, channels] or of [batch,
// channels, pixels]. The rules of simple.h hold.
#ifndef BROLLY_KERNELS_ARGS_CHANNEL_NORM_H_
#define BROLLY_KERNELS_ARGS_CHANNEL_NORM_H_

#include "kernels/args/conv.h"
#include "kernels/args/simple.h"

// Three kernels share this. The first measures each slice of each channel's pixels, the second
// joins a group's slices into factors and addends, and the third applies those.
typedef struct brolly_channel_norm_t {
  brolly_work_t work;
  brolly_conv_end_t end;  // without bias or residual
  const void* x;
  const void* scale;  // each element serves `scale_run` channels, as with the bias
  const void* bias;
  float* means;    // [batch, slices, channels]
  float* squares;  // likewise: the sums of the squared deviations from those means
  float* factors;  // [batch, channels], like the addends
  float* addends;
  int64_t image_stride;  // of the factors; 0 if all images share them
  int64_t pixels;
  int64_t slice_pixels;
  int32_t slices;
  int32_t group_channels;
  int32_t scale_run;
  int32_t channels_are_last;
  float epsilon;
  brolly_type_t scale_type;
} brolly_channel_norm_t;

#endif  // BROLLY_KERNELS_ARGS_CHANNEL_NORM_H_
