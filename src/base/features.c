#include "src/base/features.h"

#include <string.h>
#include <strings.h>

#include "kernels/extent.h"
#include "src/base/os.h"

#define SEPARATORS ", ;\t\r\n"
#define MAX_QUOTED_BYTES 64

// In the order of the bits.
static const char* const names[] = {"hopper", "vendor", "avx512", "replay", "overlap", "fusion"};

static uint32_t find_feature(const char* word, size_t length) {
  for (size_t bit = 0; bit < BROLLY_COUNT_OF(names); ++bit) {
    if (strlen(names[bit]) == length && strncasecmp(word, names[bit], length) == 0) {
      return 1U << bit;
    }
  }
  return 0;
}

brolly_status_t brolly_disabled_features(uint32_t* out_features) {
  *out_features = 0;
  const char* text = brolly_environment("BROLLY_DISABLE");
  while (text && *(text += strspn(text, SEPARATORS))) {
    size_t length = strcspn(text, SEPARATORS);
    uint32_t feature = find_feature(text, length);
    if (!feature) {
      return brolly_error(BROLLY_INVALID_ARGUMENT,
                          "BROLLY_DISABLE holds '%.*s'; it takes a list of hopper, vendor, avx512, "
                          "replay, overlap and fusion",
                          (int)brolly_min((int64_t)length, MAX_QUOTED_BYTES), text);
    }
    *out_features |= feature;
    text += length;
  }
  return NULL;
}
