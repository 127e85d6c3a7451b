// Norms of lines that a team holds in registers, and so reads once.
#include "kernels/reduce/skeleton.h"

#include "kernels/reduce/results.h"

// What `normalise` did to each line: (x - mean) * factor.
template <typename S>
struct Statistics {
  float means[S::LINES];
  float factors[S::LINES];
};

// The rounded mean leaves the deviations a small mean of their own, which is found along with their
// squares and taken out too. A constant line then gives exactly zero, whatever its size.
template <typename S>
DEVICE Statistics<S> normalise(const S& share, float length, brolly_norm_kind_t kind, float epsilon,
                               float (&values)[S::SLOTS]) {
  Statistics<S> statistics = {};
  auto value = [&](int i) INLINED { return values[i]; };
  float inverse = fast_reciprocal(length);
  float rests[S::LINES] = {};
  share.fill(values, 0.0f);
  if (kind == BROLLY_NORM_KIND_CENTRED) {
    fold_lines(share, statistics.means, value, Add());
    UNROLL for (float& mean : statistics.means) mean *= inverse;
    UNROLL for (int i = 0; i < S::SLOTS; ++i) {
      values[i] = settle(values[i] - statistics.means[i % S::LINES]);
    }
    share.fill(values, 0.0f);
    fold_slots<S>(rests, value, Add());
  }
  float sums[S::LINES];
  if (kind == BROLLY_NORM_KIND_L1) {
    fold_slots<S>(sums, [&](int i) INLINED { return __builtin_fabsf(values[i]); }, Add());
  } else {
    fold_slots<S>(sums, [&](int i) INLINED { return values[i] * values[i]; }, Add());
  }
  float2 totals[S::LINES];
  UNROLL for (int i = 0; i < S::LINES; ++i) totals[i] = {rests[i], sums[i]};
  combine_team(share, totals, Add());

  UNROLL for (int i = 0; i < S::LINES; ++i) {
    // One step of Newton's method makes the quotient exact wherever it can be.
    rests[i] = totals[i].x * inverse;
    rests[i] += __builtin_fmaf(-rests[i], length, totals[i].x) * inverse;
    float sum = totals[i].y - rests[i] * totals[i].x;
    statistics.means[i] += rests[i];
    statistics.factors[i] = norm_factor(kind, sum < 0 ? 0 : sum, inverse, epsilon);
  }
  UNROLL for (int i = 0; i < S::SLOTS; ++i) {
    values[i] = settle((values[i] - rests[i % S::LINES]) * statistics.factors[i % S::LINES]);
  }
  return statistics;
}

// With few lines all the time is latency, and a kernel that PREFETCHES spends registers on it: its
// weights arrive while the previous kernel ends, and all else in one more trip to memory.
template <typename S, bool PREFETCHES, bool TAKES_SKIP>
DEVICE void norm(const brolly_norm_t& a) {
  allow_next_kernel();
  S share(a.division, false);
  float length = (float)(int)a.division.length;
  // The bias, or else the inner weight.
  brolly_operand_t other_operand = a.bias.data || !TAKES_SKIP ? a.bias : a.inner_weight;
  Weights<S> weight;
  Weights<S> other;
  Weights<S> skip_bias;
  Tile<S> skip;
  if (PREFETCHES) {
    if (!a.has_constant_weights) wait_for_previous_kernel();
    weight.prefetch(share, a.weight);
    other.prefetch(share, other_operand);
    if (TAKES_SKIP) skip_bias.prefetch(share, a.skip_bias);
  }
  wait_for_previous_kernel();
  if (PREFETCHES && TAKES_SKIP) skip.prefetch(share, a.skip);
  float values[S::SLOTS];
  load_slots(share, a.x, values);
  if (TAKES_SKIP && a.skip.data) {
    if (a.inner_weight.data)
      normalise(share, length, BROLLY_NORM_KIND_RMS, a.inner_epsilon, values);
    other.template apply<PREFETCHES>(share, a.inner_weight, values, Multiply());
    skip.template apply<PREFETCHES>(share, a.skip, values, Add());
    skip_bias.template apply<PREFETCHES>(share, a.skip_bias, values, Add());
    if (a.sum.data) store_slots(share, a.sum, values);
  }
  Statistics<S> statistics = normalise(share, length, a.kind, a.epsilon, values);
  UNROLL for (int i = 0; i < S::LINES; ++i) {
    if (a.means && share.leads()) a.means[share.line + i] = statistics.means[i];
    if (a.factors && share.leads()) a.factors[share.line + i] = statistics.factors[i];
  }
  weight.template apply<PREFETCHES>(share, a.weight, values, Multiply());
  other.template apply<PREFETCHES>(share, a.bias, values, Add());
  store_slots(share, a.y, values);
}

#define INSTANCE(name, types, access, vector, slots, threads, resident, prefetches, takes_skip) \
  KERNEL(name, threads, resident, const brolly_norm_t a) {                                      \
    norm<SHARE_OF(types, access, vector, slots, threads), prefetches, takes_skip>(a);           \
  }
#include "kernels/reduce/norm.inc"
