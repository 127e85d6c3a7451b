// Host models of the matrix instructions on signed bytes, each a fake_collective_t.
#ifndef BROLLY_TESTS_FAKE_DEVICE_INTEGER_COLLECTIVES_H_
#define BROLLY_TESTS_FAKE_DEVICE_INTEGER_COLLECTIVES_H_

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(hidden)

// A lane's registers for c += a b. An instruction uses as many elements of each as it has.
typedef struct fake_byte_fragments_t {
  __attribute__((aligned(32))) int8_t a[16];
  int8_t b[16];
  uint32_t c[8];
} fake_byte_fragments_t;

void fake_mma_m16n8k32_s8(void* const* lanes);
void fake_mfma_16x16x32_i8(void* const* lanes);
void fake_wmma_gfx11_i8(void* const* lanes);
void fake_wmma_gfx12_i8(void* const* lanes);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif  // BROLLY_TESTS_FAKE_DEVICE_INTEGER_COLLECTIVES_H_
