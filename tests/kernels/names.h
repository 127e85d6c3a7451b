// Naming a case after its flags.
#ifndef BROLLY_TESTS_KERNELS_NAMES_H_
#define BROLLY_TESTS_KERNELS_NAMES_H_

#include <stdio.h>
#include <string.h>

// Appends ",word" for each bit that is set; `words` is in the order of the bits.
static inline void append_flags(char* name, size_t capacity, int flags, const char* const* words) {
  for (int bit = 0; flags >> bit; ++bit) {
    size_t used = strlen(name);
    if (flags >> bit & 1) (void)snprintf(name + used, capacity - used, ",%s", words[bit]);
  }
}

#endif  // BROLLY_TESTS_KERNELS_NAMES_H_
