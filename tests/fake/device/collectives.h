// Host models of the instructions that a whole wave runs together, each a fake_collective_t.
#ifndef BROLLY_TESTS_FAKE_DEVICE_COLLECTIVES_H_
#define BROLLY_TESTS_FAKE_DEVICE_COLLECTIVES_H_

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(hidden)

typedef struct fake_shuffle_t {
  uint32_t bits;
  uint32_t source_lane;
  uint32_t result;
} fake_shuffle_t;

void fake_shuffle(void* const* lanes);

// A lane's registers for c += a b, widened to floats. An instruction uses as many elements of each
// as it has.
typedef struct fake_fragments_t {
  __attribute__((aligned(64))) float a[16];
  float b[16];
  float c[8];
} fake_fragments_t;

void fake_mma_m16n8k16(void* const* lanes);
void fake_mfma_16x16x16(void* const* lanes);
void fake_mfma_16x16x4(void* const* lanes);
void fake_wmma_gfx11(void* const* lanes);
void fake_wmma_gfx12(void* const* lanes);

// ldmatrix.x4, in place, on the row of eight uint16_t that each lane has loaded.
void fake_spread_matrices(void* const* lanes);
void fake_spread_matrices_transposed(void* const* lanes);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif  // BROLLY_TESTS_FAKE_DEVICE_COLLECTIVES_H_
