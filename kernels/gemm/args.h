// Products with a constant weight matrix, quantised or not, and the other uses of that matrix.
// The structs have no padding, since launches are compared bytewise.
#ifndef BROLLY_KERNELS_GEMM_ARGS_H_
#define BROLLY_KERNELS_GEMM_ARGS_H_

#include "kernels/gemm/epilogue_args.h"

// The most rows or columns of a weight, so that kernels can count both in 32 bits.
#define BROLLY_MAX_WEIGHT_EXTENT (1 << 24)
#define BROLLY_PACK_ROW_ALIGNMENT 64

// A matrix W of n rows and k columns, both at least 1. W[r][c] = (q - zero) * scale if quantised.
typedef struct brolly_weight_format_t {
  int32_t n;
  int32_t k;
  brolly_type_t type;       // any float: of activations, scales and unquantised values
  int32_t bits;             // 4 or 8; 0 when unquantised
  int32_t block;            // columns that share a scale: a power of two, at least 16
  int32_t has_zero_points;  // without them, zero is 2^(bits-1)
  int32_t gated;            // two matrices of n rows each, gate and up, packed as one
  int32_t reserved;
} brolly_weight_format_t;

// Rows of a matrix in device memory, laid out as MatMulNBits has them: each row of `values` holds
// whole blocks, and each row of the bit-packed `zero_points` whole bytes. Each pointer is aligned
// to 16 bytes.
typedef struct brolly_weight_rows_t {
  const void* values;
  const void* scales;
  const uint8_t* zero_points;
} brolly_weight_rows_t;

// Brings a run of rows into the packed layout, padding included; `packed` starts out undefined.
typedef struct brolly_pack_t {
  brolly_weight_format_t format;
  void* packed;                    // the whole weight, aligned to 256 bytes
  brolly_weight_rows_t source[2];  // both start at first_row; the second is `up` of a gated weight
  int64_t row_stride;              // of unquantised values, in elements: (k, 1) or (1, n)
  int64_t column_stride;
  int32_t first_row;  // a multiple of BROLLY_PACK_ROW_ALIGNMENT
  int32_t row_count;  // likewise, unless the run ends the matrix
} brolly_pack_t;

// The epilogue of h W', where h is x, or the RMS norm of x's rows times norm_weight. Sums are kept
// in fp32. Tensors are dense, of format.type and aligned to their element only.
typedef struct brolly_product_t {
  brolly_weight_format_t format;
  const void* packed;
  const void* x;               // [m, k]
  const void* norm_weight;     // [k] or NULL; a constant, aligned to 16 bytes
  brolly_epilogue_t epilogue;  // whose bias is a constant
  int32_t m;                   // at least 1
  float norm_epsilon;
} brolly_product_t;

// The sums of each row of x. On a GPU, a gated weight has gate row r as its row 2r, and up row r as
// its row 2r + 1.
BROLLY_INLINE int32_t brolly_weight_rows(const brolly_weight_format_t* format) {
  return format->gated ? 2 * format->n : format->n;
}

// A norm on either side of a residual addition, as Gemma has them, in front of a product that has
// no norm of its own: sum = rms(x) * inner_weight + skip, and h = rms(sum) * weight. Each array is
// of k floats, and aligned to 16 bytes.
typedef struct brolly_sandwich_t {
  const float* inner_weight;  // a constant
  const float* weight;        // a constant
  const float* skip;
  float* sum;
  float inner_epsilon;
  float epsilon;
} brolly_sandwich_t;

// y[i] = W[indices[i]] of a weight that is not gated, so that tied embeddings need no second copy.
typedef struct brolly_lookup_t {
  brolly_weight_format_t format;
  const void* packed;
  const void* indices;  // [count]; see brolly_checked_index
  void* y;              // [count, k]
  brolly_fault_sink_t fault;
  int64_t count;             // at least 1
  brolly_type_t index_type;  // I32 or I64
  int32_t reserved;
} brolly_lookup_t;

#endif  // BROLLY_KERNELS_GEMM_ARGS_H_
