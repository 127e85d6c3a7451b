// Decode on any GPU, with plain arithmetic.
#include "kernels/attention/decode.h"

#define INSTANCE(name, type, queries, is_aligned, blocks, cycles)              \
  KERNEL(name, THREADS, blocks, const brolly_decode_t arguments) {             \
    decode<PlainInstructions, ELEMENT_##type, queries, is_aligned>(arguments); \
  }
#include "kernels/attention/decode.inc"
