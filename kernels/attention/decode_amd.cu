// Decode with AMD's dot products.
#include "kernels/arch/amd_lanes.h"
#include "kernels/attention/decode.h"

// Most of these chips have no dot product of bf16, which a shift makes fp32.
struct DecodeInstructions : AmdInstructions {
  using AmdInstructions::dot;

  DEVICE float dot(bfloat8 a, bfloat8 b, float sum) {
    return PlainInstructions::dot(a, b, sum);
  }
};

#define INSTANCE(name, type, queries, is_aligned, blocks, cycles)               \
  KERNEL(name, THREADS, blocks, const brolly_decode_t arguments) {              \
    decode<DecodeInstructions, ELEMENT_##type, queries, is_aligned>(arguments); \
  }
#include "kernels/attention/decode_amd.inc"
