// A family of product kernels, and the packed layout that they share. A weight belongs to the first
// family that accepts it, for good.
#ifndef BROLLY_PRIMS_GEMM_PRODUCT_FAMILY_H_
#define BROLLY_PRIMS_GEMM_PRODUCT_FAMILY_H_

#include "kernels/gemm/fragment_args.h"
#include "kernels/gemm/row_major_args.h"
#include "src/prims/core/emitter.h"

typedef struct brolly_product_family_t {
  bool (*accepts)(const brolly_target_t* target, const brolly_weight_format_t* format);
  // Cannot overflow, given BROLLY_MAX_WEIGHT_EXTENT.
  int64_t (*packed_bytes)(const brolly_target_t* target, const brolly_weight_format_t* format);
  brolly_status_t (*emit_pack)(brolly_emitter_t* emitter, const brolly_pack_t* pack);
  brolly_status_t (*emit_product)(brolly_emitter_t* emitter, const brolly_product_t* product);
  brolly_status_t (*emit_lookup)(brolly_emitter_t* emitter, const brolly_lookup_t* lookup);
  // Optional: a product of one row, with a sandwich in the same launch.
  brolly_status_t (*emit_sandwich)(brolly_emitter_t* emitter, const brolly_product_t* product,
                                   const brolly_sandwich_t* sandwich);
  int32_t max_sandwich_columns;
} brolly_product_family_t;

// In order of preference. The last two accept every format, on a GPU and on the CPU.
extern const brolly_product_family_t brolly_product_fragments;
extern const brolly_product_family_t brolly_product_row_major;
extern const brolly_product_family_t brolly_product_cpu;

brolly_unit_layout_t brolly_unit_layout(const brolly_weight_format_t* format);
brolly_row_layout_t brolly_row_layout(const brolly_weight_format_t* format);

#endif  // BROLLY_PRIMS_GEMM_PRODUCT_FAMILY_H_
