// Naming and choosing cases.
#ifndef BROLLY_TESTS_KERNELS_NAMES_H_
#define BROLLY_TESTS_KERNELS_NAMES_H_

#include <stdio.h>
#include <string.h>

#include "kernels/common.h"

// Appends ",word" for each bit that is set; `words` is in the order of the bits.
static inline void append_flags(char* name, size_t capacity, int flags, const char* const* words) {
  for (int bit = 0; flags >> bit; ++bit) {
    size_t used = strlen(name);
    if (flags >> bit & 1) (void)snprintf(name + used, capacity - used, ",%s", words[bit]);
  }
}

static inline const char* float_name(brolly_type_t type) {
  if (type == BROLLY_TYPE_BF16) return "bf16";
  return type == BROLLY_TYPE_F16 ? "f16" : "f32";
}

// bf16 runs the same source as the other types, so short of --large it gets one case in eleven.
static inline bool is_left_out(brolly_type_t type, bool large, int digest) {
  return type == BROLLY_TYPE_BF16 && !large && digest % 11 != 0;
}

#endif  // BROLLY_TESTS_KERNELS_NAMES_H_
