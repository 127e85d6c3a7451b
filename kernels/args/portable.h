// Arguments and the packed weight layout of the portable products and attention, which the AMD
// kernels share. The structs have no padding, since launches are compared bytewise.
#ifndef BROLLY_KERNELS_ARGS_PORTABLE_H_
#define BROLLY_KERNELS_ARGS_PORTABLE_H_

#include "kernels/args/attention.h"
#include "kernels/args/product.h"

enum {
  BROLLY_PORTABLE_THREADS = 256,
  // Kernels move rows in pieces of this many elements: 16 bytes of fp16.
  BROLLY_PIECE = 8,
  // The runs of each packed row, 16 bytes each, that a lane of a streamed product loads at a time.
  BROLLY_STREAMED_RUNS = 2,
  // A tile of a product spans this many packed rows, and advances by this many columns.
  BROLLY_TILE_WEIGHT_ROWS = 128,
  BROLLY_TILE_DEPTH = 64,
  // A block of tiled attention takes this many queries, and writes this many of their channels.
  BROLLY_TILE_QUERIES = 128,
  BROLLY_TILE_CHANNELS = 128,
  // A block of split attention takes up to this many query heads, and this many keys a step.
  BROLLY_SPLIT_HEADS = 8,
  BROLLY_SPLIT_KEYS = 64,
};

// Three row-major planes: values, scales, then zero points, the last bit-packed as in ONNX. A gated
// weight has gate row r in packed row 2r and up row r in 2r + 1. Rows are padded with zeros to a
// multiple of BROLLY_TILE_DEPTH columns. Within each 32-bit word of quantised values, column 2j
// starts at bit j * bits and column 2j + 1 at 16 bits above it, so one mask yields an fp16 pair.
typedef struct brolly_row_layout_t {
  int64_t scales_offset;
  int64_t zero_points_offset;
  int32_t rows;
  int32_t columns;
  int32_t row_bytes;
  int32_t row_blocks;            // even, since kernels load two scales at a time
  int32_t row_zero_point_bytes;  // 0 without zero points
  int32_t block_shift;
} brolly_row_layout_t;

// In the structs below, `blocks` is the size of a grid whose blocks loop over their work.

typedef struct brolly_row_pack_t {
  brolly_pack_t pack;
  brolly_row_layout_t layout;
  int64_t blocks;
} brolly_row_pack_t;

typedef struct brolly_row_lookup_t {
  brolly_lookup_t lookup;
  brolly_row_layout_t layout;
  int64_t blocks;
} brolly_row_lookup_t;

typedef struct brolly_product_norm_t {
  brolly_product_t product;
  void* normalised;
  int64_t blocks;
} brolly_product_norm_t;

typedef struct brolly_product_finish_t {
  brolly_product_t product;
  const float* partials;
  int32_t splits;
  int32_t blocks;
} brolly_product_finish_t;

// Block y covers split_columns columns. With more than one split, sums go to `partials`.
typedef struct brolly_row_product_t {
  brolly_product_t product;
  brolly_row_layout_t layout;
  float* partials;        // NULL, or as brolly_emit_product_finish takes them
  int32_t split_columns;  // a multiple of BROLLY_TILE_DEPTH
  int32_t x_tiles;        // groups of x's rows; the fastest part of block x
  int32_t blocks;         // streamed kernels: the blocks that share the weight's rows
  int32_t team;           // streamed kernels: the lanes that share a pair of packed rows
} brolly_row_product_t;

typedef struct brolly_cache_carry_t {
  brolly_attention_t attention;
  int32_t parts;  // blocks that share one head's cache
  int32_t blocks;
} brolly_cache_carry_t;

typedef struct brolly_cache_append_t {
  brolly_attention_t attention;
  void* queries;
  int64_t blocks;
} brolly_cache_append_t;

typedef struct brolly_split_attention_t {
  brolly_attention_t attention;
  // From the cache append; or NULL, if there is one token and the kernel does that step itself.
  const void* queries;
  float* partials;  // [blocks in x, splits, BROLLY_SPLIT_HEADS, pieces of a head + 1, BROLLY_PIECE]
  uint32_t* counters;
  int32_t splits;       // at most BROLLY_SPLIT_KEYS
  int32_t head_groups;  // blocks that share a key head
} brolly_split_attention_t;

typedef struct brolly_tiled_attention_t {
  // In front, since clang widens its load of the scale to 32 bytes, and no longer knows a pointer
  // that comes out of those to be global.
  const void* queries;
  brolly_attention_t attention;
  int64_t query_tiles;  // of one sequence and key head
} brolly_tiled_attention_t;

#endif  // BROLLY_KERNELS_ARGS_PORTABLE_H_
