// What comes before and after the sums of a product, for few rows and for many.
#ifndef BROLLY_KERNELS_GEMM_SIMD_EPILOGUE_H_
#define BROLLY_KERNELS_GEMM_SIMD_EPILOGUE_H_

#include "kernels/arch/simd.h"
#include "kernels/gemm/cpu_args.h"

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

// By the formula of error_tail in kernels/elementwise/functions.h.
INLINE floats_t gelu_erf(floats_t v) {
  floats_t t = 1 / (1 + 0.231641888F * maximum(-v, v));
  floats_t series =
      0.127414796F +
      t * (-0.142248368F + t * (0.710706871F + t * (-0.726576014F + t * 0.530702715F)));
  floats_t tail = t * series * exponential(-0.5F * v * v);
  return v * choose(v < 0, tail, 1 - tail);
}

INLINE floats_t activate(brolly_activation_t activation, floats_t v) {
  switch (activation.kind) {
    case BROLLY_ACTIVATION_NONE:
      return v;
    case BROLLY_ACTIVATION_CLAMP:
      v = choose(v < activation.low, splat(activation.low), v);
      return choose(v > activation.high, splat(activation.high), v);
    case BROLLY_ACTIVATION_LEAKY:
      return choose(v < 0, v * activation.low, v);
    case BROLLY_ACTIVATION_SILU:
      return v / (1 + exponential(-v));
    case BROLLY_ACTIVATION_GELU_TANH:
      // (1 + tanh u) / 2 is the sigmoid of 2u.
      return v / (1 + exponential(-1.59576912F * v * (1 + 0.044715F * v * v)));
    default:
      return gelu_erf(v);
  }
}

// Writes up to `count` outputs from y[at] on. `ups` is read only if the epilogue is gated.
INLINE void store_outputs(const brolly_epilogue_t* e, int64_t at, int64_t column, int64_t count,
                          const float* sums, const float* ups) {
  floats_t v = load_floats(sums) * e->scale;
  if (e->bias) v += load_up_to(e->bias, column, count, e->type);
  if (e->residual && e->residual_is_first) v += load_up_to(e->residual, at, count, e->type);
  v = activate(e->activation, v);
  if (e->gated) v *= load_floats(ups) * e->scale;
  if (e->residual && !e->residual_is_first) v += load_up_to(e->residual, at, count, e->type);
  store_up_to(e->y, at, count, e->type, v);
}

// Writes the outputs of one row of x and one panel, from their BROLLY_PANEL_LANES sums.
static inline void finish_panel(const brolly_product_t* p, const brolly_panels_t* panels,
                                int64_t row, int64_t panel, const float* sums) {
  for (int64_t lane = 0; lane < panels->rows; lane += LANES) {
    int64_t column = panel * panels->rows + lane;
    store_outputs(&p->epilogue, row * p->format.n + column, column, p->format.n - column,
                  sums + lane, sums + panels->rows + lane);
  }
}

#endif  // BROLLY_KERNELS_GEMM_SIMD_EPILOGUE_H_
