// Arguments of the simple kernels that decoders do not need. The rules of simple.h hold.
#ifndef BROLLY_KERNELS_ARGS_GENERAL_H_
#define BROLLY_KERNELS_ARGS_GENERAL_H_

#include "kernels/args/simple.h"

// Softmax or layer norm. An item is one row of `width` elements, `stride` apart.
typedef struct brolly_rows_t {
  brolly_work_t work;
  const void* x;
  void* y;
  const void* weight;  // [width] or NULL, like the bias
  const void* bias;
  float* means;  // [rows], like the factors
  float* factors;
  int64_t width;
  int64_t stride;
  brolly_type_t type;
  int32_t is_log;
  int32_t is_centred;
  float epsilon;
} brolly_rows_t;

// The widest row that a wave holds in registers, and the threads of a block of such waves.
#define BROLLY_HELD_ROW_WIDTH 1024
#define BROLLY_HELD_ROW_THREADS 128

#define BROLLY_MATMUL_ROWS 4

// y = a b, of dense matrices whose batches broadcast. An item is one set of lanes in each of
// BROLLY_MATMUL_ROWS rows.
typedef struct brolly_matmul_t {
  brolly_work_t work;
  const void* a;
  const void* b;
  void* y;
  brolly_extent_t batches;
  int64_t a_strides[BROLLY_MAX_RANK];  // in matrices
  int64_t b_strides[BROLLY_MAX_RANK];
  int64_t m;
  int64_t n;
  int64_t k;
  brolly_type_t type;
  int32_t reserved;
} brolly_matmul_t;

// Moves elements between a dense tensor and the places in a table that indices name. An item is one
// element of the dense tensor.
typedef struct brolly_indexed_t {
  brolly_work_t work;
  void* table;
  void* dense;
  const void* indices;
  brolly_fault_sink_t fault;
  // What an item's own coordinates add to its place in the table.
  brolly_extent_t extent;
  int64_t strides[BROLLY_MAX_RANK];
  // Each `run` items share one tuple of `depth` indices, along axes of these lengths and strides.
  int64_t run;
  int64_t depth;
  int64_t axis_lengths[BROLLY_MAX_RANK];  // at least 1
  int64_t axis_strides[BROLLY_MAX_RANK];
  int64_t element_bytes;
  brolly_type_t index_type;
  int32_t writes_table;
} brolly_indexed_t;

// A scatter that combines its updates with the table. An item is all the updates that could meet:
// `count` of them, `stride` apart. It takes them in order, so the result does not vary.
typedef struct brolly_combine_t {
  brolly_work_t work;
  brolly_indexed_t scatter;  // whose own work is unused
  int64_t count;
  int64_t stride;
  brolly_reduction_t reduction;
  brolly_type_t type;
} brolly_combine_t;

typedef enum brolly_pad_mode_t {
  BROLLY_PAD_CONSTANT,
  BROLLY_PAD_EDGE,
  BROLLY_PAD_REFLECT,
  BROLLY_PAD_WRAP,
} brolly_pad_mode_t;

// An item is one element of y. The arrays go innermost first, as extents do.
typedef struct brolly_pad_t {
  brolly_work_t work;
  const void* x;     // the first element that is not cropped
  const void* fill;  // one element
  void* y;
  brolly_extent_t extent;
  int64_t before[BROLLY_MAX_RANK];
  int64_t lengths[BROLLY_MAX_RANK];  // after cropping; at least 1 unless the mode is CONSTANT
  int64_t strides[BROLLY_MAX_RANK];
  brolly_pad_mode_t mode;
  int32_t element_bytes;
} brolly_pad_t;

// Keeps the elements whose column - row lies in [lowest, highest]. An item is one element.
typedef struct brolly_band_t {
  brolly_work_t work;
  const void* x;
  const void* fill;
  void* y;
  int64_t rows;
  int64_t columns;
  int64_t lowest;
  int64_t highest;
  int64_t element_bytes;
} brolly_band_t;

// y[i] = start + i * step. An item is one element.
typedef struct brolly_ramp_t {
  brolly_work_t work;
  void* y;
  int64_t integer_start;
  int64_t integer_step;
  float start;
  float step;
  brolly_type_t type;
  int32_t reserved;
} brolly_ramp_t;

// Running sums. An item is one row of `width` elements, `stride` apart.
typedef struct brolly_scan_t {
  brolly_work_t work;
  const void* x;
  void* y;
  int64_t width;
  int64_t stride;
  brolly_type_t type;
  int16_t is_exclusive;
  int16_t is_reversed;
} brolly_scan_t;

#endif  // BROLLY_KERNELS_ARGS_GENERAL_H_
