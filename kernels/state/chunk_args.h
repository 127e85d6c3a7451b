// Linear attention over a prompt, a chunk of tokens at a time, on matrix instructions.
//
// With S the state before a chunk, and its queries, keys and values as the rows of Q, K and V:
//   U = T (V - a K S)      what each token adds to the state, along its key
//   Y = b Q S + P U
//   S = r S + (c K)' U
// T and P are lower triangular, a, b and c scale rows, and r is a number. None of them depends on
// S, so a first kernel makes them for all chunks at once, and a second takes the chunks in order.
//
// Every decay in them is a product of the tokens' own factors. Nothing is divided by a decay, and
// no logarithms are subtracted, so decays of any strength are as exact as they are token by token.
#ifndef BROLLY_KERNELS_STATE_CHUNK_ARGS_H_
#define BROLLY_KERNELS_STATE_CHUNK_ARGS_H_

#include "kernels/state/args.h"

enum {
  BROLLY_CHUNK_TOKENS = 32,
  BROLLY_CHUNK_KEYS = BROLLY_STATE_TEAM_KEYS,  // shorter keys are padded with zeros
  BROLLY_CHUNK_MAX_STRIDE = 1 << 24,  // between tokens, so that offsets within a chunk fit 32 bits
  BROLLY_CHUNK_WAVES = 4,
  BROLLY_CHUNK_COLUMNS = BROLLY_CHUNK_WAVES * 16,  // of values, that a block of the scan takes
};

typedef enum brolly_chunk_stage_t { BROLLY_CHUNK_PREPARE, BROLLY_CHUNK_SCAN } brolly_chunk_stage_t;

typedef struct brolly_chunk_factors_t {
  float recalled[BROLLY_CHUNK_TOKENS];  // a
  float read[BROLLY_CHUNK_TOKENS];      // b
  float carried[BROLLY_CHUNK_TOKENS];   // c
  float retention;                      // r
  float unused[3];
} brolly_chunk_factors_t;

// For each run and head, `chunks` holds the factors, and then T and P side by side in the operands'
// type.
BROLLY_INLINE int brolly_chunk_bytes(int element_bytes) {
  return (int)sizeof(brolly_chunk_factors_t) +
         2 * BROLLY_CHUNK_TOKENS * BROLLY_CHUNK_TOKENS * element_bytes;
}

// The chunks that the scan holds in shared memory. It has BROLLY_CHUNK_WAVES waves for each.
#define BROLLY_CHUNK_STAGES(element_bytes) ((element_bytes) == 2 ? 2 : 1)

// Q, K, K' and a record of `chunks`. The tiles' addresses must keep their place among the banks.
BROLLY_INLINE int brolly_chunk_stage_bytes(int element_bytes) {
  int keys = BROLLY_CHUNK_TOKENS * BROLLY_CHUNK_KEYS * element_bytes;
  return (3 * keys + brolly_chunk_bytes(element_bytes) + 127) / 128 * 128;
}

// A block's dynamic shared memory: Q and K, or in the scan its stages or else the state.
BROLLY_INLINE int brolly_chunk_shared_bytes(brolly_chunk_stage_t stage, int element_bytes) {
  if (stage == BROLLY_CHUNK_PREPARE) {
    return 2 * BROLLY_CHUNK_TOKENS * BROLLY_CHUNK_KEYS * element_bytes;
  }
  int tiles = BROLLY_CHUNK_STAGES(element_bytes) * brolly_chunk_stage_bytes(element_bytes);
  int state = BROLLY_CHUNK_COLUMNS * brolly_state_pitch(BROLLY_CHUNK_KEYS) * (int)sizeof(float);
  return tiles > state ? tiles : state;
}

#endif  // BROLLY_KERNELS_STATE_CHUNK_ARGS_H_
