// Weights that are stored in a form which no family packs. Loading transcodes them first, a run of
// rows at a time. The structs have no padding, since they are compared bytewise.
#ifndef BROLLY_KERNELS_GEMM_TRANSCODE_ARGS_H_
#define BROLLY_KERNELS_GEMM_TRANSCODE_ARGS_H_

#include "kernels/gemm/args.h"
#include "kernels/items.h"

typedef enum brolly_code_kind_t {
  BROLLY_CODES_INTEGER,
  BROLLY_CODES_MXFP4,  // E2M1 floats, with E8M0 scales
  BROLLY_CODES_NVFP4,  // E2M1 floats, with E4M3 scales
} brolly_code_kind_t;

// Where a matrix's codes lie. Its scales and zero points are always in rows.
typedef enum brolly_code_order_t {
  BROLLY_ORDER_ROWS,
  BROLLY_ORDER_COLUMNS,
  // As ONNX Runtime's CUDA provider wants them: permuted within each 128 bits of a row and, for
  // sm_80, with 16 / bits rows taking turns every 64 columns.
  BROLLY_ORDER_SM80,
  BROLLY_ORDER_SM90,
} brolly_code_order_t;

// How gate and up rows are stored. Once transcoded, they alternate.
typedef enum brolly_pairing_t {
  BROLLY_PAIRING_NONE,    // they alternate already, or there is no gate
  BROLLY_PAIRING_HALVES,  // all gates, and then all ups
  BROLLY_PAIRING_APART,   // the ups are a second part
} brolly_pairing_t;

// All zero for a weight that needs no transcoding.
typedef struct brolly_stored_format_t {
  // A stack of experts has `rows` stored rows in each matrix of a part. Each takes packed_rows of
  // the weight, a multiple of BROLLY_PACK_ROW_ALIGNMENT. Both are zero for a single matrix.
  int32_t rows;
  int32_t packed_rows;
  int32_t row_length;  // in codes or values, with any padding
  int32_t bits;        // 2, 4 or 8; 0 for values of scale_type
  int32_t block;       // 0 for one scale a row
  brolly_code_kind_t kind;
  brolly_code_order_t order;
  brolly_pairing_t pairing;
  brolly_type_t scale_type;  // of integer codes
  brolly_type_t zero_type;   // U8 for codes, or a float
  int32_t zeros_span_rows;   // a matrix's zero points, one a row, are packed as a single run
} brolly_stored_format_t;

BROLLY_INLINE bool brolly_is_transcoded(const brolly_stored_format_t* stored) {
  return stored->row_length != 0;
}

// The bytes of one row, as a family's packing takes it.
typedef struct brolly_row_bytes_t {
  int64_t values;
  int64_t scales;
  int64_t zero_points;
} brolly_row_bytes_t;

// Writes rows of `format` from the stored ones. Codes of 2 bits become the same numbers in 4 bits.
// FP4 codes stay as they are if the format has 4 bits, and with 8 become twice their value. If the
// format has no bits, the rows are dequantised. Rows of padding have the value zero.
typedef struct brolly_transcode_t {
  brolly_work_t work;  // an item is one of the `threads` that share a row
  brolly_weight_rows_t source[2];
  // NULL, or for each column: the stored column that it comes from or, if the rows are dequantised,
  // the block whose scale and zero point it has.
  const int32_t* column_map;
  void* values;
  void* scales;
  uint8_t* zero_points;
  brolly_row_bytes_t bytes;
  brolly_weight_format_t format;
  brolly_stored_format_t stored;
  int32_t threads;
} brolly_transcode_t;

#endif  // BROLLY_KERNELS_GEMM_TRANSCODE_ARGS_H_
