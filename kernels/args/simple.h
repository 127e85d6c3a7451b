// Arguments of the kernels that have one source for CPU and GPU. The structs have no padding, and
// tensors are aligned to their element only.
#ifndef BROLLY_KERNELS_ARGS_SIMPLE_H_
#define BROLLY_KERNELS_ARGS_SIMPLE_H_

#include "kernels/args/common.h"

#define BROLLY_MAX_RANK 8
#define BROLLY_SIMPLE_THREADS 256
// How many neighbours a thread takes from a row at a time.
#define BROLLY_GPU_LANES 8
#define BROLLY_CPU_LANES 256
#define BROLLY_MAX_STORE_BYTES 256

BROLLY_INLINE bool brolly_type_is_float(brolly_type_t type) {
  return type == BROLLY_TYPE_F32 || type == BROLLY_TYPE_F16 || type == BROLLY_TYPE_BF16;
}

// Block b takes the items from b * per_block on.
typedef struct brolly_work_t {
  int64_t items;
  int64_t per_block;
} brolly_work_t;

// Dimensions, innermost first.
typedef struct brolly_extent_t {
  int64_t dims[BROLLY_MAX_RANK];
  int64_t rank;
} brolly_extent_t;

// Gathers strided units into a dense tensor. An item is one unit.
typedef struct brolly_copy_t {
  brolly_work_t work;
  const void* x;
  void* y;
  brolly_extent_t extent;
  int64_t strides[BROLLY_MAX_RANK];
  int64_t unit_bytes;  // a power of two; on a GPU at most 16, and a divisor of both addresses
} brolly_copy_t;

#define BROLLY_CONCAT_PARTS 16

typedef struct brolly_concat_part_t {
  const void* x;
  int64_t stride;  // of its rows
  int64_t end;     // in a row of y
} brolly_concat_part_t;

// Each row of y is one row of each part in turn. An item is one unit of y, as in a copy.
typedef struct brolly_concat_t {
  brolly_work_t work;
  void* y;
  int64_t row_units;
  int64_t unit_bytes;
  brolly_concat_part_t parts[BROLLY_CONCAT_PARTS];
} brolly_concat_t;

// Brings a few bytes from the host to the device within the launch itself. An item is one byte.
typedef struct brolly_store_t {
  brolly_work_t work;
  void* y;
  uint8_t bytes[BROLLY_MAX_STORE_BYTES];
} brolly_store_t;

// y[o, i, u] = x[o, indices[i], u]. An item is one unit of y.
typedef struct brolly_gather_t {
  brolly_work_t work;
  const void* x;
  const void* indices;
  void* y;
  brolly_fault_sink_t fault;
  int64_t axis_length;  // at least 1
  int64_t index_count;
  int64_t slice_units;
  int32_t unit_bytes;  // as in brolly_copy_t
  brolly_type_t index_type;
} brolly_gather_t;

// y[i] = row indices[i] of a table whose blocks restart on each row. An item is one element of y.
typedef struct brolly_quantised_gather_t {
  brolly_work_t work;
  const uint8_t* values;          // rows of `width` codes, lowest bits first
  const void* scales;             // [rows, blocks] of `type`
  const uint8_t* zero_points;     // NULL, or rows zero_stride codes apart
  const void* float_zero_points;  // NULL, or like the scales
  const void* indices;            // NULL for each row in turn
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
} brolly_quantised_gather_t;

typedef enum brolly_reduction_t {
  BROLLY_REDUCTION_SUM,
  BROLLY_REDUCTION_PRODUCT,
  BROLLY_REDUCTION_MAX,
  BROLLY_REDUCTION_MIN,
} brolly_reduction_t;

typedef enum brolly_reduce_result_t {
  BROLLY_REDUCE_VALUE,
  BROLLY_REDUCE_MEAN,         // of a sum
  BROLLY_REDUCE_FIRST_INDEX,  // of an extreme
  BROLLY_REDUCE_LAST_INDEX,
} brolly_reduce_result_t;

// An item is one element of y, the reduction of `length` elements of x.
typedef struct brolly_reduce_t {
  brolly_work_t work;
  const void* x;
  void* y;
  brolly_extent_t kept;
  int64_t kept_strides[BROLLY_MAX_RANK];
  brolly_extent_t reduced;
  int64_t reduced_strides[BROLLY_MAX_RANK];
  int64_t length;
  int64_t addend;    // added to an integer result, which is then cast to y_type
  int64_t identity;  // of the reduction, if x holds integers
  brolly_reduction_t reduction;
  brolly_reduce_result_t result;
  brolly_type_t x_type;
  brolly_type_t y_type;
} brolly_reduce_t;

typedef struct brolly_operand_t {
  void* data;
  brolly_type_t type;
  int32_t reserved;
} brolly_operand_t;

// How many sets of lanes a GPU thread can hold of each of a norm's operands.
#define BROLLY_HELD_NORM_PARTS 3

// Without a skip, y = rms(x) * weight. With one, sum = x + skip and y = rms(sum) * weight, where x
// stands for rms(x) * inner_weight if that is given. All are floats. An item is one row.
typedef struct brolly_norm_t {
  brolly_work_t work;
  brolly_operand_t x;
  brolly_operand_t inner_weight;
  brolly_operand_t skip;
  brolly_operand_t sum;
  brolly_operand_t weight;
  brolly_operand_t y;
  int64_t width;
  float inner_epsilon;
  float epsilon;
} brolly_norm_t;

// An item is one element. Both tensors are [batch, tokens, heads, head_size] or, with heads_first,
// [batch, heads, tokens, head_size].
typedef struct brolly_rotary_t {
  brolly_work_t work;
  const void* x;
  const int64_t* positions;  // [batch, tokens], the first alone, or NULL for a row each
  const void* cos;           // [table_rows, width / 2]
  const void* sin;
  void* y;
  brolly_fault_sink_t fault;
  int64_t tokens;
  int64_t heads;
  int64_t head_size;
  int64_t width;
  int64_t table_rows;  // at least 1
  brolly_type_t type;
  int32_t interleaved;
  int32_t heads_first;
  int32_t positions_count_up;
} brolly_rotary_t;

// A cache that holds only the latest positions, oldest first, and drops `eviction` of them at a
// time when full. Attention runs on a wide copy, with room for the new tokens as well.
typedef struct brolly_window_cache_t {
  brolly_work_t work;
  const int32_t* last_positions;  // [batch], counted from the start of each sequence
  int32_t* last_slots;            // [batch]: the same within the wide copy
  int64_t* first_positions;       // [batch], of the new tokens
  const void* wide[2];            // keys and values: [batch, heads, capacity + tokens] rows
  void* present[2];               // [batch, heads, capacity] rows
  brolly_fault_sink_t fault;
  int64_t heads;
  int64_t capacity;
  int64_t eviction;
  int64_t tokens;
  int64_t row_units;
  int64_t unit_bytes;  // as in brolly_copy_t
} brolly_window_cache_t;

#endif  // BROLLY_KERNELS_ARGS_SIMPLE_H_
