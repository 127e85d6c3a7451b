// The layouts are those of the vendors' manuals of their instruction sets.
#include "tests/fake/device/collectives.h"

#include <string.h>

#define UNROLL _Pragma("GCC unroll 16")
#define TILE 16

typedef float row_t __attribute__((vector_size(TILE * sizeof(float))));

// a is indexed by row and k, b by k and column, and c by row and column.
typedef struct tiles_t {
  float a[TILE][TILE];
  float b[TILE][TILE];
  float c[TILE][TILE];
} tiles_t;

void fake_shuffle(void* const* lanes) {
  for (int lane = 0; lane < FAKE_WAVE_SIZE; ++lane) {
    fake_shuffle_t* mine = lanes[lane];
    mine->result = ((const fake_shuffle_t*)lanes[mine->source_lane % FAKE_WAVE_SIZE])->bits;
  }
}

static void multiply(tiles_t* tiles) {
  for (int row = 0; row < TILE; ++row) {
    row_t sum = {0};
    UNROLL for (int k = 0; k < TILE; ++k) {
      row_t b;
      memcpy(&b, tiles->b[k], sizeof b);
      sum += tiles->a[row][k] * b;
    }
    memcpy(tiles->c[row], &sum, sizeof sum);
  }
}

void fake_mma_m16n8k16(void* const* lanes) {
  static tiles_t tiles;
  for (int lane = 0; lane < 32; ++lane) {
    const fake_fragments_t* mine = lanes[lane];
    int g = lane / 4;
    int pair = lane % 4 * 2;
    UNROLL for (int i = 0; i < 8; ++i) {
      tiles.a[g + i / 2 % 2 * 8][pair + i / 4 * 8 + i % 2] = mine->a[i];
    }
    UNROLL for (int i = 0; i < 4; ++i) tiles.b[pair + i / 2 * 8 + i % 2][g] = mine->b[i];
  }
  multiply(&tiles);
  for (int lane = 0; lane < 32; ++lane) {
    fake_fragments_t* mine = lanes[lane];
    UNROLL for (int i = 0; i < 4; ++i) {
      mine->c[i] += tiles.c[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
    }
  }
}

// Each group of 16 lanes holds a run of `count` values of k, and a run of `count` rows of c.
static inline void multiply_in_runs(void* const* lanes, int count) {
  tiles_t tiles;
  int wave_size = TILE * TILE / count;
  for (int lane = 0; lane < wave_size; ++lane) {
    const fake_fragments_t* mine = lanes[lane];
    for (int i = 0; i < count; ++i) {
      tiles.a[lane % TILE][lane / TILE * count + i] = mine->a[i];
      tiles.b[lane / TILE * count + i][lane % TILE] = mine->b[i];
    }
  }
  multiply(&tiles);
  for (int lane = 0; lane < wave_size; ++lane) {
    fake_fragments_t* mine = lanes[lane];
    for (int i = 0; i < count; ++i) mine->c[i] += tiles.c[lane / TILE * count + i][lane % TILE];
  }
}

void fake_mfma_16x16x16(void* const* lanes) {
  multiply_in_runs(lanes, 4);
}

void fake_mfma_16x16x4(void* const* lanes) {
  float a[4][TILE];
  float b[4][TILE];
  for (int lane = 0; lane < 64; ++lane) {
    const fake_fragments_t* mine = lanes[lane];
    a[lane / TILE][lane % TILE] = mine->a[0];
    b[lane / TILE][lane % TILE] = mine->b[0];
  }
  for (int lane = 0; lane < 64; ++lane) {
    float* c = ((fake_fragments_t*)lanes[lane])->c;
    for (int k = 0; k < 4; ++k) {
      for (int i = 0; i < 4; ++i) c[i] += a[k][lane / TILE * 4 + i] * b[k][lane % TILE];
    }
  }
}

void fake_wmma_gfx12(void* const* lanes) {
  multiply_in_runs(lanes, 8);
}

static float nan_if_different(const void* row, const void* twin) {
  return memcmp(row, twin, TILE * sizeof(float)) != 0 ? __builtin_nanf("") : 0;
}

// Both halves of the wave must hold the same inputs. The results are NaN where they do not.
void fake_wmma_gfx11(void* const* lanes) {
  tiles_t tiles;
  for (int lane = 0; lane < TILE; ++lane) {
    const fake_fragments_t* mine = lanes[lane];
    const fake_fragments_t* twin = lanes[lane + TILE];
    float a_error = nan_if_different(mine->a, twin->a);
    float b_error = nan_if_different(mine->b, twin->b);
    for (int k = 0; k < TILE; ++k) {
      tiles.a[lane][k] = mine->a[k] + a_error;
      tiles.b[k][lane] = mine->b[k] + b_error;
    }
  }
  multiply(&tiles);
  for (int lane = 0; lane < 32; ++lane) {
    fake_fragments_t* mine = lanes[lane];
    for (int i = 0; i < 8; ++i) mine->c[i] += tiles.c[2 * i + lane / TILE][lane % TILE];
  }
}

void fake_spread_matrices(void* const* lanes) {
  uint32_t rows[32][4];
  for (int lane = 0; lane < 32; ++lane) memcpy(rows[lane], lanes[lane], sizeof *rows);
  for (int lane = 0; lane < 32; ++lane) {
    UNROLL for (int i = 0; i < 4; ++i)((uint32_t*)lanes[lane])[i] =
        rows[8 * i + lane / 4][lane % 4];
  }
}

void fake_spread_matrices_transposed(void* const* lanes) {
  uint16_t rows[32][8];
  for (int lane = 0; lane < 32; ++lane) memcpy(rows[lane], lanes[lane], sizeof *rows);
  for (int lane = 0; lane < 32; ++lane) {
    UNROLL for (int i = 0; i < 8; ++i) {
      ((uint16_t*)lanes[lane])[i] = rows[i / 2 * 8 + lane % 4 * 2 + i % 2][lane / 4];
    }
  }
}
