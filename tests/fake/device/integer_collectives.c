// The layouts are those of NVIDIA's PTX manual and of AMD's matrix instruction calculator.
#include "tests/fake/device/integer_collectives.h"

#include <string.h>

#include "tests/fake/device/thread.h"

#define TILE 16
#define MAX_DEPTH 32

// a is indexed by row and k, and b by column and k.
typedef struct tiles_t {
  int16_t a[TILE][MAX_DEPTH];
  int16_t b[TILE][MAX_DEPTH];
} tiles_t;

static uint32_t product(const tiles_t* tiles, int row, int column) {
  int32_t sum = 0;
  for (int k = 0; k < MAX_DEPTH; ++k) sum += tiles->a[row][k] * tiles->b[column][k];
  return (uint32_t)sum;
}

void fake_mma_m16n8k32_s8(void* const* lanes) {
  tiles_t tiles = {0};
  for (int lane = 0; lane < 32; ++lane) {
    const fake_byte_fragments_t* mine = lanes[lane];
    for (int i = 0; i < 16; ++i) {
      int row = i < 4 || (i >= 8 && i < 12) ? lane / 4 : lane / 4 + 8;
      tiles.a[row][lane % 4 * 4 + i % 4 + (i < 8 ? 0 : 16)] = (int16_t)mine->a[i];
    }
    for (int i = 0; i < 8; ++i) {
      tiles.b[lane / 4][lane % 4 * 4 + i % 4 + (i < 4 ? 0 : 16)] = (int16_t)mine->b[i];
    }
  }
  for (int lane = 0; lane < 32; ++lane) {
    fake_byte_fragments_t* mine = lanes[lane];
    for (int i = 0; i < 4; ++i) {
      mine->c[i] += product(&tiles, lane / 4 + (i < 2 ? 0 : 8), lane % 4 * 2 + i % 2);
    }
  }
}

// Each group of 16 lanes holds a run of eight values of k, and a run of the rows of c.
static void multiply_in_runs(void* const* lanes, int wave_size) {
  tiles_t tiles = {0};
  for (int lane = 0; lane < wave_size; ++lane) {
    const fake_byte_fragments_t* mine = lanes[lane];
    for (int i = 0; i < 8; ++i) {
      tiles.a[lane % TILE][lane / TILE * 8 + i] = (int16_t)mine->a[i];
      tiles.b[lane % TILE][lane / TILE * 8 + i] = (int16_t)mine->b[i];
    }
  }
  int rows = TILE * TILE / wave_size;
  for (int lane = 0; lane < wave_size; ++lane) {
    fake_byte_fragments_t* mine = lanes[lane];
    for (int i = 0; i < rows; ++i)
      mine->c[i] += product(&tiles, lane / TILE * rows + i, lane % TILE);
  }
}

void fake_mfma_16x16x32_i8(void* const* lanes) {
  multiply_in_runs(lanes, 64);
}

void fake_wmma_gfx12_i8(void* const* lanes) {
  multiply_in_runs(lanes, 32);
}

void fake_wmma_gfx11_i8(void* const* lanes) {
  tiles_t tiles = {0};
  for (int lane = 0; lane < TILE; ++lane) {
    const fake_byte_fragments_t* mine = lanes[lane];
    const fake_byte_fragments_t* twin = lanes[lane + TILE];
    if (memcmp(mine->a, twin->a, TILE) != 0 || memcmp(mine->b, twin->b, TILE) != 0) {
      fake_kernel_fault(NULL, "the halves of a wave give WMMA different inputs");
    }
    for (int k = 0; k < TILE; ++k) {
      tiles.a[lane][k] = (int16_t)mine->a[k];
      tiles.b[lane][k] = (int16_t)mine->b[k];
    }
  }
  for (int lane = 0; lane < 32; ++lane) {
    fake_byte_fragments_t* mine = lanes[lane];
    for (int i = 0; i < 8; ++i) mine->c[i] += product(&tiles, 2 * i + lane / TILE, lane % TILE);
  }
}
