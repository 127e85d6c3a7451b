// What comes before and after the sums of a product, for few rows and for many.
#ifndef BROLLY_KERNELS_CPU_VECTOR_PRODUCT_ENDS_H_
#define BROLLY_KERNELS_CPU_VECTOR_PRODUCT_ENDS_H_

#include "kernels/cpu/vector/vector.h"

static inline float input_scale(const brolly_product_t* p, int64_t row) {
  if (!p->norm_weight) return 1;
  return inverse_rms(p->x, row * p->format.k, p->format.k, p->format.type, p->norm_epsilon);
}

// Columns of a row of x after the norm, and zero past its end.
INLINE floats_t load_input(const brolly_product_t* p, int64_t row, int64_t column, float scale) {
  int64_t left = p->format.k - column;
  floats_t x = load_up_to(p->x, row * p->format.k + column, left, p->format.type);
  if (!p->norm_weight) return x;
  return x * scale * load_up_to(p->norm_weight, column, left, p->format.type);
}

INLINE ints_t load_zero_points(const brolly_weight_format_t* format, const brolly_panels_t* panels,
                               const uint8_t* block, int64_t lane) {
  if (format->has_zero_points) return load_bytes(block + panels->zeros_offset + lane);
  return (ints_t){0} + (1 << (format->bits - 1));
}

// By the formula of error_tail in kernels/simple/functions.h.
INLINE floats_t gelu_erf(floats_t v) {
  floats_t t = 1 / (1 + 0.231641888F * maximum(-v, v));
  floats_t series =
      0.127414796F +
      t * (-0.142248368F + t * (0.710706871F + t * (-0.726576014F + t * 0.530702715F)));
  floats_t tail = t * series * exponential(-0.5F * v * v);
  return v * choose(v < 0, tail, 1 - tail);
}

INLINE floats_t activate(brolly_activation_t activation, floats_t v) {
  if (activation == BROLLY_ACTIVATION_NONE) return v;
  if (activation == BROLLY_ACTIVATION_GELU) return gelu_erf(v);
  // (1 + tanh u) / 2 is the sigmoid of 2u.
  floats_t gate =
      activation == BROLLY_ACTIVATION_SILU ? v : 1.59576912F * v * (1 + 0.044715F * v * v);
  return v / (1 + exponential(-gate));
}

// Writes the outputs of one row of x and one panel, from their BROLLY_PANEL_LANES sums.
static inline void finish_panel(const brolly_product_t* p, const brolly_panels_t* panels,
                                int64_t row, int64_t panel, const float* sums) {
  brolly_type_t type = p->format.type;
  for (int64_t lane = 0; lane < panels->rows; lane += LANES) {
    int64_t column = panel * panels->rows + lane;
    int64_t index = row * p->format.n + column;
    int64_t left = p->format.n - column;
    floats_t v = load_floats(sums + lane);
    if (p->bias) v += load_up_to(p->bias, column, left, type);
    v = activate(p->activation, v);
    if (p->format.gated) v *= load_floats(sums + panels->rows + lane);
    if (p->residual) v += load_up_to(p->residual, index, left, type);
    store_up_to(p->y, index, left, type, v);
  }
}

#endif  // BROLLY_KERNELS_CPU_VECTOR_PRODUCT_ENDS_H_
