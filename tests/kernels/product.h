// Checks of a product family against a reference in double precision.
#ifndef BROLLY_TESTS_KERNELS_PRODUCT_H_
#define BROLLY_TESTS_KERNELS_PRODUCT_H_

#include "src/prims/gemm/product_family.h"
#include "tests/kernels/steering.h"

enum {
  PRODUCT_ZERO_POINTS = 1 << 0,
  PRODUCT_GATED = 1 << 1,
  PRODUCT_NORM = 1 << 2,
  PRODUCT_BIAS = 1 << 3,
  PRODUCT_RESIDUAL = 1 << 4,
  PRODUCT_SILU = 1 << 5,
  PRODUCT_GELU = 1 << 6,
  PRODUCT_MISALIGNED = 1 << 7,
  PRODUCT_TRANSPOSED = 1 << 8,  // unquantised values arrive as [k, n]
  PRODUCT_HUGE_SUMS = 1 << 9,   // partial sums pass the range of fp16, and the result does not
  PRODUCT_OUTLIERS = 1 << 10,   // a few activations dwarf the rest, and one block is all zero
  PRODUCT_LOOKUP = 1 << 11,     // looks up m rows instead
  PRODUCT_BAD_INDEX = 1 << 12,
  PRODUCT_NAN = 1 << 13,  // in the last row of x, which must spoil that row and no other
  PRODUCT_CLAMP = 1 << 14,
  PRODUCT_SCALE = 1 << 15,
  PRODUCT_SANDWICH = 1 << 16,
};

typedef struct product_case_t {
  brolly_type_t type;
  int bits;
  int block;
  int m;
  int n;
  int k;
  int flags;
  steering_t steering;
  const brolly_product_family_t* family;  // NULL for each that accepts the case
} product_case_t;

typedef void (*product_visitor_t)(const product_case_t* test, void* context);

void product_visit_cases(bool large, product_visitor_t visit, void* context);
void product_describe(const product_case_t* test, char* name, size_t capacity);
brolly_weight_format_t product_format(const product_case_t* test);
void product_check(trial_t* trial, const brolly_product_family_t* family,
                   const product_case_t* test);

#endif  // BROLLY_TESTS_KERNELS_PRODUCT_H_
