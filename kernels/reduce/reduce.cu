// Sums, products, maxima and minima of lines.
#include "kernels/reduce/skeleton.h"

#include "kernels/reduce/results.h"

template <typename S>
struct Reducer {
  // An integer maximum or minimum is the largest key, and a minimum of floats the largest negative.
  using Partial = PartialOf<S>;
  using Word = typename S::Word;
  const brolly_reduce_t& a;

  DEVICE_METHOD bool is_extreme() const {
    return a.reduction == BROLLY_REDUCTION_MAX || a.reduction == BROLLY_REDUCTION_MIN;
  }

  DEVICE_METHOD Partial identity() const {
    if constexpr (S::HAS_FLOATS || S::HAS_DOUBLES) {
      if (is_extreme()) return NEGATIVE_INFINITY;
    }
    return a.reduction == BROLLY_REDUCTION_PRODUCT;
  }

  DEVICE_METHOD Partial combine(Partial x, Partial y) const {
    if (is_extreme()) return Maximum()(x, y);
    return a.reduction == BROLLY_REDUCTION_PRODUCT ? x * y : x + y;
  }

  DEVICE_METHOD void take(const S& share, float (&partials)[S::LINES]) const {
    float values[S::SLOTS];
    load_slots(share, a.x, values);
    float sign = a.reduction == BROLLY_REDUCTION_MIN ? -1.0f : 1.0f;
    share.fill(values, sign * identity());
    auto value = [&](int i) INLINED { return values[i]; };
    if (a.reduction == BROLLY_REDUCTION_SUM) {
      fold_slots<S>(partials, value, Add());
    } else if (is_extreme()) {
      fold_slots<S>(partials, [&](int i) INLINED { return sign * values[i]; }, Maximum());
    } else if (a.reduction == BROLLY_REDUCTION_SUM_OF_SQUARES) {
      fold_slots<S>(partials, [&](int i) INLINED { return values[i] * values[i]; }, Add());
    } else if (a.reduction == BROLLY_REDUCTION_SUM_OF_MAGNITUDES) {
      fold_slots<S>(partials, [&](int i) INLINED { return __builtin_fabsf(values[i]); }, Add());
    } else {
      fold_slots<S>(partials, value, Multiply());
    }
  }

  DEVICE_METHOD void take(const S& share, double (&partials)[S::LINES]) const {
    double values[S::SLOTS];
    load_slots(share, a.x, values);
    double sign = a.reduction == BROLLY_REDUCTION_MIN ? -1.0 : 1.0;
    share.fill(values, sign * identity());
    fold_slots<S>(
        partials, [&](int i) INLINED { return sign * values[i]; },
        [&](double x, double y) INLINED { return combine(x, y); });
  }

  DEVICE_METHOD void take(const S& share, uint64_t (&partials)[S::LINES]) const {
    Word bits[S::SLOTS];
    load_slots(share, a.x, bits);
    Word flips = (Word)brolly_integer_key(a.order, 0);
    share.fill(bits, is_extreme() ? flips : (Word)identity());
    auto key = [&](int i) INLINED { return bits[i] ^ flips; };
    if (a.reduction == BROLLY_REDUCTION_SUM) {
      // A key is the element plus its sign bit, and needs no sign extension.
      fold_slots<S>(partials, key, Add());
      UNROLL for (uint64_t& partial : partials) partial -= S::SLOTS / S::LINES * a.order.sign;
      return;
    }
    // A product wraps in the element's own width, so the bits above that do not count.
    Word results[S::LINES];
    if (is_extreme()) {
      fold_slots<S>(results, key, Maximum());
    } else {
      fold_slots<S>(results, [&](int i) INLINED { return bits[i]; }, Multiply());
    }
    UNROLL for (int i = 0; i < S::LINES; ++i) partials[i] = results[i];
  }

  DEVICE_METHOD void store(const S& share, int i, Partial total) const {
    if constexpr (S::HAS_FLOATS) {
      store_float_result(&a, share.line + i, a.reduction == BROLLY_REDUCTION_MIN ? -total : total);
    } else if constexpr (S::HAS_DOUBLES) {
      store_double_result(&a, share.line + i, total);
    } else {
      store_integer_result(&a, share.line + i, total);
    }
  }
};

#define INSTANCE(name, types, access, vector, slots, threads, resident)   \
  KERNEL(name, threads, resident, const brolly_reduce_t a) {              \
    SHARE_OF(types, access, vector, slots, threads) share(a.division);    \
    begin_kernel();                                                       \
    reduce_lines(share, a.division, a.join, Reducer<decltype(share)>{a}); \
  }
#include "kernels/reduce/reduce.inc"
