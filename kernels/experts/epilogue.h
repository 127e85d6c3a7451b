// What follows the sums of an expert's product on a GPU.
#ifndef BROLLY_KERNELS_EXPERTS_EPILOGUE_H_
#define BROLLY_KERNELS_EXPERTS_EPILOGUE_H_

#include "kernels/experts/args.h"
#include "kernels/gemm/epilogue.h"

DEVICE float expert_scale(const brolly_expert_product_t& p, int expert) {
  return p.scales ? p.scale * p.scales[expert] : p.scale;
}

// Of an even row of the expert's matrix, and of the next.
template <typename T>
DEVICE float2 load_bias_pair(const brolly_expert_product_t& p, int expert, int row) {
  bool gated = p.activation.gated;
  int at = expert * p.bias_pitch + (row >> gated) * p.bias_step;
  const T* odd = (const T*)(gated ? p.up_bias : p.bias);
  return {p.bias && row < p.rows ? (float)((const T*)p.bias)[at] : 0,
          odd && row + 1 < p.rows ? (float)odd[at + !gated] : 0};
}

// NaN stays NaN.
DEVICE float at_most(float x, float limit) {
  return x > limit ? limit : x;
}

// Applies the function to every STEP-th value.
template <int STEP, int COUNT>
DEVICE void apply_function(const brolly_expert_activation_t& a, float (&values)[COUNT]) {
#define EACH UNROLL for (int i = 0; i < COUNT; i += STEP)
  EACH values[i] = at_most(values[i], a.gate_limit);
  if (a.function.kind == BROLLY_ACTIVATION_SILU) {
    EACH values[i] *= sigmoid(a.alpha * values[i]);
  } else {
    ACTIVATE_EACH(a.function, EACH, values[i])
  }
  EACH values[i] = at_most(values[i], a.result_limit) * (a.squares ? values[i] : 1);
#undef EACH
}

// Turns pairs of adjacent sums, scaled and biased, into outputs. Those of a gated product are left
// in the even places.
template <int COUNT>
DEVICE void activate_pairs(const brolly_expert_activation_t& a, float (&values)[COUNT]) {
  if (a.gated) {
    apply_function<2>(a, values);
    UNROLL for (int i = 0; i < COUNT; i += 2) {
      values[i] *= clamp_between(values[i + 1], -a.up_limit, a.up_limit) + a.beta;
    }
  } else if (a.function.kind != BROLLY_ACTIVATION_NONE) {
    apply_function<1>(a, values);
  }
}

// Finishes a GEMV's sums of an even row and the next.
template <typename T>
DEVICE void store_pair(const brolly_expert_product_t& p, int line, int row, float2 sums) {
  float values[2] = {sums.x, sums.y};
  activate_pairs(p.activation, values);
  T* y = (T*)p.y + (int64_t)line * p.y_pitch + (row >> p.activation.gated);
  if (row < p.rows) y[0] = (T)values[0];
  if (row + 1 < p.rows && !p.activation.gated) y[1] = (T)values[1];
}

// The choice that is this term of the block's line of a GEMV.
DEVICE brolly_choice_t find_term(const brolly_expert_gemv_t& a, int term) {
  brolly_choice_t choice = a.choices[block_y() * a.terms + term];
  return {choice.expert, a.is_weighted ? choice.weight : 1};
}

template <typename T>
DEVICE const T* find_term_input(const brolly_expert_gemv_t& a, int term) {
  int row = block_y() * a.terms + term;
  brolly_take_digit(&row, a.x_share);
  return (const T*)a.product.x + (int64_t)row * a.product.x_pitch;
}

// The weighted biases of every `step`-th term from `first` on, which lanes add up with their sums.
template <typename T>
DEVICE float2 sum_biases(const brolly_expert_gemv_t& a, int row, int first, int step) {
  float2 sums = 0;
  if (!a.product.bias && !a.product.up_bias) return sums;
  NO_UNROLL for (int term = first; term < a.terms; term += step) {
    brolly_choice_t choice = find_term(a, term);
    sums += load_bias_pair<T>(a.product, choice.expert, row) * choice.weight;
  }
  return sums;
}

#endif  // BROLLY_KERNELS_EXPERTS_EPILOGUE_H_
