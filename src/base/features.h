// What BROLLY_DISABLE can switch off, so that a user can get round a fault and locate it.
#ifndef BROLLY_BASE_FEATURES_H_
#define BROLLY_BASE_FEATURES_H_

#include <stdint.h>

#include "src/base/status.h"

typedef enum brolly_feature_t {
  BROLLY_FEATURE_HOPPER = 1 << 0,
  BROLLY_FEATURE_VENDOR = 1 << 1,
  BROLLY_FEATURE_AVX512 = 1 << 2,
  BROLLY_FEATURE_REPLAY = 1 << 3,
  BROLLY_FEATURE_OVERLAP = 1 << 4,
  BROLLY_FEATURE_FUSION = 1 << 5,
} brolly_feature_t;

// The features that the variable names, as bits. Fails on a word that names none.
brolly_status_t brolly_disabled_features(uint32_t* out_features);

#endif  // BROLLY_BASE_FEATURES_H_
