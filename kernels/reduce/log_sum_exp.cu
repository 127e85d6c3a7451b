// The logarithm of a sum of exponentials, which is also the first pass of a long softmax.
#include "kernels/reduce/skeleton.h"

#include "kernels/reduce/results.h"

template <typename S>
struct ExponentialReducer {
  // The sum of exp(x - shift). The shift is the largest element, kept finite so that an infinite
  // element gives zero or infinity and not NaN.
  struct Partial {
    float shift;
    float sum;
  };
  const brolly_log_sum_exp_t& a;

  DEVICE_METHOD Partial identity() const {
    return {-__FLT_MAX__, 0};
  }

  DEVICE_METHOD Partial combine(Partial x, Partial y) const {
    float decay = fast_exp(-__builtin_fabsf(x.shift - y.shift));
    return {max(x.shift, y.shift),
            x.shift > y.shift ? x.sum + y.sum * decay : y.sum + x.sum * decay};
  }

  DEVICE_METHOD void take(const S& share, Partial (&partials)[S::LINES]) const {
    float values[S::SLOTS];
    load_slots(share, a.x, values);
    share.fill(values, NEGATIVE_INFINITY);
    float shifts[S::LINES];
    fold_slots<S>(shifts, [&](int i) INLINED { return values[i]; }, LargerNumber());
    UNROLL for (float& shift : shifts) {
      shift = __builtin_fminf(__builtin_fmaxf(shift, -__FLT_MAX__), __FLT_MAX__);
    }
    float sums[S::LINES];
    auto term = [&](int i) INLINED { return fast_exp(values[i] - shifts[i % S::LINES]); };
    fold_slots<S>(sums, term, Add());
    UNROLL for (int i = 0; i < S::LINES; ++i) partials[i] = {shifts[i], sums[i]};
  }

  DEVICE_METHOD void store(const S& share, int i, Partial total) const {
    int64_t line = share.line + i;
    float log_of_sum = logarithm(total.sum);
    if (a.y.data) return store_float(a.y.data, a.y.type, line, total.shift + log_of_sum);
    // The softmax of a line with an infinite element is all NaN.
    a.maps.centres[line] = __builtin_isinf(total.sum) ? __builtin_nanf("") : total.shift;
    a.maps.factors[line] = a.is_log ? 1.0f : 1.0f / total.sum;
    a.maps.addends[line] = a.is_log ? -log_of_sum : 0.0f;
  }
};

#define INSTANCE(name, types, access, vector, slots, threads, resident)              \
  KERNEL(name, threads, resident, const brolly_log_sum_exp_t a) {                    \
    SHARE_OF(types, access, vector, slots, threads) share(a.division);               \
    begin_kernel();                                                                  \
    reduce_lines(share, a.division, a.join, ExponentialReducer<decltype(share)>{a}); \
  }
#include "kernels/reduce/log_sum_exp.inc"
