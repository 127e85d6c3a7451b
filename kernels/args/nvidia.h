// Arguments and geometry of the kernels for NVIDIA's tensor cores.
//
// A packed weight is a row of units for each tile. A tile is 16 rows of the weight, or 8 gate rows
// and their 8 up rows, and a unit is 128 of its columns:
//   values   in the order of multiply_tiles' A operand; lanes alternate every 16 bytes
//   scales   [8][groups] pairs of fp16, for the rows g and g + 8
//   zeros    [8][groups] pairs of 4 or 8 bits, if the weight has zero points
// The same bytes serve mma.sync in decode and wgmma in prefill.
#ifndef BROLLY_KERNELS_ARGS_NVIDIA_H_
#define BROLLY_KERNELS_ARGS_NVIDIA_H_

#include "kernels/args/attention.h"
#include "kernels/args/product.h"

enum {
  BROLLY_UNIT_COLUMNS = 128,
  BROLLY_UNIT_PACK_THREADS = 256,

  // Two blocks fill a multiprocessor for one token; for more, one block shares their activations.
  BROLLY_SINGLE_WAVES = 8,
  BROLLY_BATCH_WAVES = 16,
  BROLLY_STREAM_MAX_TOKENS = 8,
  // Of shared memory, for its three arrays of floats.
  BROLLY_SANDWICH_ROWS = 6,

  // A panel is the tiles that one block of a tiled product takes: two for each of its 8 waves.
  BROLLY_PANEL_TILES = 16,
  BROLLY_PANEL_STAGING_BYTES = 8 * 32 * 80,

  // Of the kernels that use wgmma.
  BROLLY_RING_THREADS = 384,
  BROLLY_RING_MAX_STAGES = 8,
  BROLLY_RING_BARRIER_BYTES = BROLLY_RING_MAX_STAGES * 16,
  BROLLY_WIDE_ROWS = 128,
  BROLLY_WIDE_KEYS = 128,
  BROLLY_WIDE_STAGES = 6,

  BROLLY_STEP_HEADS = 8,
  BROLLY_STEP_CACHE_BYTES = 65536,

  BROLLY_PROMPT_WAVES = 4,
};

typedef struct brolly_unit_layout_t {
  int32_t tiles;
  int32_t units;  // of one tile
  int32_t unit_bytes;
  int32_t group_shift;  // a unit has 4 >> group_shift groups of columns that share a scale
} brolly_unit_layout_t;

typedef struct brolly_unit_pack_t {
  brolly_pack_t pack;
  brolly_unit_layout_t layout;
} brolly_unit_pack_t;

typedef struct brolly_unit_lookup_t {
  brolly_lookup_t lookup;
  brolly_unit_layout_t layout;
} brolly_unit_lookup_t;

typedef struct brolly_unit_align_t {
  const void* source;
  void* aligned;
  int64_t count;
} brolly_unit_align_t;

// A product of a few tokens, bound by streaming the weight. Its columns are split among blocks when
// x does not fit shared memory; it then has no norm.
typedef struct brolly_stream_product_t {
  brolly_product_t product;
  brolly_unit_layout_t layout;
  brolly_sandwich_t sandwich;  // zeros for none
  float* partials;             // [splits][m][n, or gate then up], or NULL when there is one split
  int32_t tiles_per_block;
  int32_t longer_blocks;  // the first blocks, which take one tile more
  int32_t units_per_split;
  int32_t rows;  // of shared memory
} brolly_stream_product_t;

// The bytes from one token's activations to the next in shared memory; the 16 spread the banks.
BROLLY_INLINE int32_t brolly_stream_pitch(int32_t units) {
  return units * BROLLY_UNIT_COLUMNS * 2 + 16;
}

// A product of many tokens, whose x is aligned to 16 bytes and needs no norm. A job is one panel,
// one run of tokens and one split of the columns.
typedef struct brolly_panel_product_t {
  brolly_product_t product;
  brolly_unit_layout_t layout;
  float* partials;  // as in brolly_stream_product_t
  int32_t panels;
  int32_t token_runs;
  int32_t units_per_split;
  int32_t jobs;
  int32_t blocks;
  int32_t stages;
} brolly_panel_product_t;

// Attention for one new token a sequence. A block takes up to BROLLY_STEP_HEADS query heads of one
// key head, over one split of the cache.
typedef struct brolly_step_attention_t {
  brolly_attention_t attention;
  float* partials;     // [teams][splits][BROLLY_STEP_HEADS][padded head size + 4]
  uint32_t* arrivals;  // [teams]; a team is the blocks that differ only in their split
  int32_t splits;
  int32_t head_runs;  // of one key head
} brolly_step_attention_t;

// Attention for many new tokens, already rotated and in the cache.
typedef struct brolly_prompt_attention_t {
  brolly_attention_t attention;
  const void* queries;
  int32_t runs;  // of rows, over all sequences and key heads
  int32_t blocks;
} brolly_prompt_attention_t;

// Kernels exist for head sizes of 64, 128 and 256, and pad smaller heads with zeros.
#define BROLLY_STEP_WAVES(head_size) ((head_size) > 128 ? 4 : 8)
#define BROLLY_STEP_KEYS(head_size) (BROLLY_STEP_CACHE_BYTES / 4 / (head_size))
#define BROLLY_PROMPT_ROWS(head_size) ((head_size) > 64 ? 64 : 128)
#define BROLLY_PROMPT_KEYS(head_size) ((head_size) > 128 ? 32 : 64)

#endif  // BROLLY_KERNELS_ARGS_NVIDIA_H_
