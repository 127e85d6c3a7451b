// Arguments of the GPU's attention kernels, and the geometry that their launches need. The structs
// have no padding.
#ifndef BROLLY_KERNELS_ATTENTION_GPU_ARGS_H_
#define BROLLY_KERNELS_ATTENTION_GPU_ARGS_H_

#include "kernels/attention/args.h"

// A block takes one tile of queries (x) and one split of its keys (y).
typedef struct brolly_decode_t {
  brolly_attention_t attention;  // with an update, which is of one token, if the kernel is to do it
  float* partials;               // [blocks, BROLLY_DECODE_QUERIES, a row of partial results]
  uint32_t* arrivals;            // one for each tile
  brolly_divisor_t group_tiles;
  int32_t splits;
} brolly_decode_t;

enum {
  // The most queries of a tile.
  BROLLY_DECODE_QUERIES = 8,
  // Keys a step, in the portable kernel.
  BROLLY_DECODE_KEYS = 64,
  // A bound on what NVIDIA's kernel has in shared memory beside a step's keys and values.
  BROLLY_MMA_DECODE_STATIC_BYTES = 8192,
};

// A row of partial results is a query's sums in whole pieces, then a piece that starts with its
// largest score and its total.
BROLLY_INLINE int32_t brolly_decode_partial_floats(int32_t value_size) {
  return (value_size + 2 * BROLLY_PIECE - 1) / BROLLY_PIECE * BROLLY_PIECE;
}

// A task is one tile of queries, one run of the output's channels and one split of the keys. Rows
// of queries, keys and values are whole pieces, aligned to 16 bytes and zero past their size.
typedef struct brolly_prefill_t {
  // These are in front, since clang widens its load of the scale to 32 bytes, and no longer knows a
  // pointer that comes out of those to be global.
  float* partials;     // BROLLY_PREFILL_PARTIAL_FLOATS for each query of each task
  uint32_t* arrivals;  // one for each wave of each task
  brolly_sdpa_t sdpa;
  // Tiles go through so many groups at a time if they are causal, and else through one group's.
  brolly_divisor_t run;
  brolly_divisor_t tiles;
  int32_t group_tiles;
  int32_t splits;             // the most; the live keys decide how many there are
  int32_t least_keys;         // that are worth a split of their own
  int32_t blocks;             // of a kernel whose blocks take task after task
  int32_t is_output_aligned;  // as the operands are
  int32_t reserved;
} brolly_prefill_t;

// The sums, and four floats for each lane that shares the query.
#define BROLLY_PREFILL_PARTIAL_FLOATS(channels) ((channels) + 32)

enum {
  // So many splits are merged at a time, in a tree.
  BROLLY_PREFILL_MERGE_RADIX = 4,
  BROLLY_WGMMA_PREFILL_QUERIES = 128,
  BROLLY_WGMMA_PREFILL_KEYS = 128,
  BROLLY_WGMMA_PREFILL_STAGES = 6,
};

#define BROLLY_PORTABLE_PREFILL_THREADS(queries) (2 * (queries))
#define BROLLY_MMA_PREFILL_PARTS(head_size) (((head_size) + 255) / 256)
#define BROLLY_MMA_PREFILL_WAVES(head_size, queries, tiles) \
  ((queries) / 16 / (tiles) * BROLLY_MMA_PREFILL_PARTS(head_size))
#define BROLLY_MMA_PREFILL_BYTES(head_size, queries, keys, buffers) \
  (((queries) + 2 * (buffers) * (keys)) * (head_size) * 2)

// Copies rows of any alignment into dense, whole pieces. Sizes and strides count pairs of bytes, so
// that one kernel serves every type.
typedef struct brolly_align_rows_t {
  brolly_heads_t source;
  void* destination;  // [batch, heads, rows, pieces]
  int64_t count;      // of all the pieces
  int32_t heads;
  int32_t rows;
  int32_t pieces;
  int32_t size;  // of a row
  int64_t blocks;
} brolly_align_rows_t;

typedef struct brolly_kv_append_t {
  brolly_attention_t attention;
  int32_t blocks;
  int32_t parts;  // along y; with two, the queries have blocks of their own
} brolly_kv_append_t;

#endif  // BROLLY_KERNELS_ATTENTION_GPU_ARGS_H_
