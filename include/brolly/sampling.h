// Chooses a decoder's next token from logits in host memory.
#ifndef BROLLY_SAMPLING_H_
#define BROLLY_SAMPLING_H_

#include <stddef.h>
#include <stdint.h>

#include "brolly/status.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum brolly_logit_type_t {
  BROLLY_LOGITS_FLOAT32 = 0,
  BROLLY_LOGITS_FLOAT16 = 1,
  BROLLY_LOGITS_BFLOAT16 = 2,
} brolly_logit_type_t;

// The temperature applies first, then top-k, then top-p, then min-p.
typedef struct brolly_sample_desc_t {
  size_t size;
  double temperature;  // 0 takes the largest logit, and the first of equal ones
  double top_p;        // up to 1; 0 is off
  // 0 is off. The least likely tokens, which together hold under a millionth, are then left out.
  uint32_t top_k;
  brolly_logit_type_t type;
  double min_p;  // up to 1: leaves out tokens below this share of the likeliest one's probability
} brolly_sample_desc_t;

// `draw` is the caller's random number, uniform in [0, 1]; 0 gives the likeliest token. Minus
// infinity rules a token out. A NaN, plus infinity or no finite logit is BROLLY_OUT_OF_RANGE.
BROLLY_API brolly_status_t brolly_sample(const brolly_sample_desc_t* desc, const void* logits,
                                         uint32_t count, double draw, uint32_t* out_token);

#ifdef __cplusplus
}
#endif

#endif  // BROLLY_SAMPLING_H_
