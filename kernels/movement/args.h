// Arguments of the kernels that move elements about. Most move units: a power of two of bytes,
// which on a GPU is at most 16 and divides every address. Their iterators count units, and their
// other strides are in bytes.
#ifndef BROLLY_KERNELS_MOVEMENT_ARGS_H_
#define BROLLY_KERNELS_MOVEMENT_ARGS_H_

#include "kernels/iterator.h"

// Gathers strided units into a dense tensor.
typedef struct brolly_copy_t {
  brolly_work_t work;
  const void* x;
  void* y;
  int64_t unit_bytes;
  brolly_iterator_t iterator;
  int64_t strides[BROLLY_MAX_RANK];
} brolly_copy_t;

#define BROLLY_TRANSPOSE_TILE 4096
// The log2 of the shortest side that a tile can have.
#define BROLLY_TRANSPOSE_LEAST_SHIFT 4

// One side of a transposition: matrices with contiguous rows. All is counted in elements.
typedef struct brolly_matrices_t {
  void* data;
  int64_t width;
  int64_t pitch;
  int32_t shift;                     // the log2 of a tile's width
  int32_t is_aligned;                // each row is whole vectors of four elements
  int64_t strides[BROLLY_MAX_RANK];  // from tile to tile
} brolly_matrices_t;

// A block transposes one tile through shared memory. The iterator counts tiles; its axis 0 runs
// along the rows of y, and `x_axis` along those of x.
typedef struct brolly_transpose_t {
  brolly_work_t work;
  int64_t x_axis;
  brolly_iterator_t iterator;
  brolly_matrices_t x;
  brolly_matrices_t y;
} brolly_transpose_t;

#define BROLLY_CONCAT_PARTS 16

typedef struct brolly_concat_part_t {
  const void* x;
  int64_t stride;  // of its rows
  int64_t end;     // in units of a row of y
} brolly_concat_part_t;

// Each row of y is one row of each part in turn. The iterator's axes are the columns and the rows.
typedef struct brolly_concat_t {
  brolly_work_t work;
  void* y;
  int64_t unit_bytes;
  brolly_iterator_t iterator;
  brolly_concat_part_t parts[BROLLY_CONCAT_PARTS];
} brolly_concat_t;

// Brings a few bytes from the host to the device within the launch itself. An item is one byte.
typedef struct brolly_store_t {
  brolly_work_t work;
  void* y;
  uint8_t bytes[BROLLY_MAX_STORE_BYTES];
} brolly_store_t;

// An axis of x along which an index chooses.
typedef struct brolly_indexed_axis_t {
  int64_t length;  // at least 1
  int64_t stride;
} brolly_indexed_axis_t;

// Every kind of gather. A unit's place in x is what its own coordinates give, plus what a tuple of
// `depth` indices gives.
typedef struct brolly_gather_t {
  brolly_work_t work;
  const void* x;
  const void* indices;
  void* y;
  brolly_fault_sink_t fault;
  int32_t unit_bytes;
  int16_t index_type;  // a brolly_type_t
  int16_t depth;
  brolly_iterator_t iterator;
  int64_t strides[BROLLY_MAX_RANK];
  int64_t index_strides[BROLLY_MAX_RANK];  // in elements
  brolly_indexed_axis_t axes[BROLLY_MAX_RANK];
} brolly_gather_t;

// y[i] = row indices[i] of a table whose blocks restart on each row. The iterator's axes are the
// columns and the rows of y, and an item's lanes are neighbours in one block.
typedef struct brolly_quantised_gather_t {
  brolly_work_t work;
  const uint8_t* values;       // rows of `width` codes, lowest bits first
  const void* scales;          // [rows, blocks] of `type`
  const uint8_t* zero_points;  // NULL, or rows zero_stride codes apart
  const void* indices;
  void* y;
  brolly_fault_sink_t fault;
  int64_t rows;  // at least 1
  int64_t width;
  int64_t blocks;
  int64_t zero_stride;
  int32_t block;
  int32_t bits;
  int32_t is_signed;
  int32_t default_zero;
  brolly_type_t type;
  brolly_type_t index_type;
  brolly_iterator_t iterator;
} brolly_quantised_gather_t;

typedef enum brolly_pad_mode_t {
  BROLLY_PAD_CONSTANT,
  BROLLY_PAD_EDGE,
  BROLLY_PAD_REFLECT,
  BROLLY_PAD_WRAP,
} brolly_pad_mode_t;

typedef struct brolly_padded_axis_t {
  int64_t before;
  int64_t length;  // after cropping; at least 1 unless the mode is CONSTANT
  int64_t stride;
  brolly_long_divisor_t period;  // after which WRAP or REFLECT repeats
} brolly_padded_axis_t;

typedef struct brolly_pad_t {
  brolly_work_t work;
  const void* x;     // the first element that is not cropped
  const void* fill;  // one unit
  void* y;
  brolly_pad_mode_t mode;
  int32_t unit_bytes;
  brolly_iterator_t iterator;
  brolly_padded_axis_t axes[BROLLY_MAX_RANK];
} brolly_pad_t;

// Keeps the elements whose column - row lies in [lowest, highest]. The iterator's axes are the
// columns, the rows and the matrices.
typedef struct brolly_band_t {
  brolly_work_t work;
  const void* x;
  const void* fill;
  void* y;
  int64_t lowest;
  int64_t highest;
  int64_t element_bytes;
  brolly_iterator_t iterator;
} brolly_band_t;

// y[i] = start + i * step. An item is one element.
typedef struct brolly_ramp_t {
  brolly_work_t work;
  void* y;
  int64_t integer_start;
  int64_t integer_step;
  double start;
  double step;
  brolly_type_t type;
  int32_t reserved;
} brolly_ramp_t;

#endif  // BROLLY_KERNELS_MOVEMENT_ARGS_H_
