// From the sums of the instructions to y, for the GEMM and the GEMV on a GPU.
#ifndef BROLLY_KERNELS_INTEGER_OUTPUTS_H_
#define BROLLY_KERNELS_INTEGER_OUTPUTS_H_

#include "kernels/arch/dialect_gpu.h"

#include "kernels/arch/integer.h"
#include "kernels/gemm/scheduler.h"
#include "kernels/integer/epilogue.h"

static_assert(LANES == PIECE);

constexpr uint32_t EVERY_BYTE = 0x01010101;

DEVICE uint32_t dot16(uint4 a, uint4 b, uint32_t sum) {
  UNROLL for (int i = 0; i < 4; ++i) sum = dot4(a[i], b[i], sum);
  return sum;
}

// What turns four of a's codes into signed ones, by an exclusive or.
DEVICE uint32_t sign_flip(const brolly_integer_gemm_t& p) {
  return p.codes.a.shift ? 128 * EVERY_BYTE : 0;
}

// A thread's piece of columns, in any row of one batch.
template <brolly_loader_t LOADER>
struct CodeOutputs {
  static constexpr bool IS_IMAGE = LOADER == BROLLY_LOADER_IM2COL;

  const brolly_integer_gemm_t& p;
  int64_t first_a;
  OutputPlace place;  // of row 0
  // Of a's first line. Most have the same for all.
  uint32_t a_zero;
  float a_scale;
  coders_t coders;
  columns_t columns;
  uint32_t b_sums[PIECE];

  DEVICE_METHOD CodeOutputs(const brolly_integer_gemm_t& problem, int batch, int column)
      : p(problem),
        first_a(IS_IMAGE ? 0 : brolly_batch_offset(&p.gemm.batches, 0, batch)),
        place(find_outputs<false>(p.gemm, IS_IMAGE, batch, 0, p.gemm.m, column)),
        a_zero(brolly_line_zero(&p.codes.a, first_a, 0)),
        a_scale(brolly_line_scale(&p.codes.a, first_a, 0)),
        coders(load_coders(&p.codes)),
        columns(),
        b_sums() {
    if (place.columns <= 0) return;
    int64_t first_b = brolly_batch_offset(&p.gemm.batches, 1, batch);
    int count = lanes_within(place.columns);
    load_columns(&columns, &p.gemm.epilogue, &p.codes, first_b, column, place.column, count);
    if (p.gemm.k == 0) return;
    FOR_LANES(i, count) b_sums[i] = p.codes.b_sums[first_b + column + (i < count ? i : 0)];
  }

  // `a_sum` is that of the `loaded` signed codes that the instructions saw. Those past the end of
  // an image's line were its zero point, and those of a matrix's zero bytes.
  DEVICE_METHOD void store(int row, uint32_t (&sums)[PIECE], uint32_t a_sum,
                           uint32_t loaded) const {
    if (place.columns <= 0 || row >= p.gemm.m) return;
    const brolly_code_operand_t& a = p.codes.a;
    uint32_t zero = a.zeros.line_step ? brolly_line_zero(&a, first_a, row) : a_zero;
    uint32_t terms = IS_IMAGE ? loaded : p.terms;
    a_sum -= terms * zero + (loaded - terms) * a.shift;
    FOR_LANES(i, PIECE) sums[i] -= zero * b_sums[i] + columns.zeros[i] * a_sum;
    finish_sums(&p.gemm.epilogue, &p.codes, &coders, &columns, sums,
                a.scales.line_step ? brolly_line_scale(&a, first_a, row) : a_scale,
                place.at + (int64_t)row * p.gemm.epilogue.columns);
  }
};

#endif  // BROLLY_KERNELS_INTEGER_OUTPUTS_H_
