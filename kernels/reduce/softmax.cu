// Softmax of lines that a team holds in registers, and so reads once.
#include "kernels/reduce/skeleton.h"

#include "kernels/elementwise/functions.h"

template <typename S>
DEVICE void softmax(const brolly_softmax_t& a) {
  S share(a.division, false);
  begin_kernel();
  float values[S::SLOTS];
  load_slots(share, a.x, values);
  share.fill(values, NEGATIVE_INFINITY);
  float largest[S::LINES];
  fold_lines(share, largest, [&](int i) INLINED { return values[i]; }, LargerNumber());
  float sums[S::LINES];
  auto take_power = [&](int i) INLINED {
    float exponent = values[i] - largest[i % S::LINES];
    float power = fast_exp(exponent);
    values[i] = settle(a.is_log ? exponent : power);
    return power;
  };
  fold_lines(share, sums, take_power, Add());
  UNROLL for (int line = 0; line < S::LINES; ++line) {
    float factor = a.is_log ? 1.0f : 1.0f / sums[line];
    float addend = a.is_log ? -logarithm(sums[line]) : 0.0f;
    UNROLL for (int i = line; i < S::SLOTS; i += S::LINES) values[i] = values[i] * factor + addend;
  }
  store_slots(share, a.y, values);
}

#define INSTANCE(name, types, access, vector, slots, threads, resident) \
  KERNEL(name, threads, resident, const brolly_softmax_t a) {           \
    softmax<SHARE_OF(types, access, vector, slots, threads)>(a);        \
  }
#include "kernels/reduce/softmax.inc"
