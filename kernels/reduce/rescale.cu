// Applies a map to each line: a batch norm, or the second pass of a long norm or softmax.
#include "kernels/reduce/skeleton.h"

#include "kernels/gemm/activation_lanes.h"
#include "kernels/reduce/rescale_args.h"

// A part is one step long.
template <typename S>
DEVICE void rescale(const brolly_rescale_t& a) {
  S share(a.division);
  int64_t map = share.line - brolly_quotient(share.line, a.period) * a.period.value;
  begin_kernel();
  float centres[S::LINES];
  float factors[S::LINES];
  float addends[S::LINES];
  UNROLL for (int i = 0; i < S::LINES; ++i) {
    centres[i] = a.maps.centres ? a.maps.centres[map + i] : 0;
    factors[i] = a.maps.factors[map + i];
    addends[i] = a.maps.addends[map + i];
  }
  float values[S::SLOTS];
  load_slots(share, a.x, values);
  UNROLL for (int i = 0; i < S::SLOTS; ++i) values[i] -= centres[i % S::LINES];
  if (a.exponentiates) {
    UNROLL for (float& value : values) value = settle(fast_exp(value));
  }
  UNROLL for (int i = 0; i < S::SLOTS; ++i) {
    values[i] = settle(values[i] * factors[i % S::LINES] + addends[i % S::LINES]);
  }
  Weights<S> weights;
  weights.template apply<false>(share, a.weight, values, Multiply());
  weights.template apply<false>(share, a.bias, values, Add());
  UNROLL for (int i = 0; i < S::SLOTS; i += LANES) activate_lanes(a.activation, values + i, LANES);
  store_slots(share, a.y, values);
}

#define INSTANCE(name, types, access, vector, slots, threads, resident) \
  KERNEL(name, threads, resident, const brolly_rescale_t a) {           \
    rescale<SHARE_OF(types, access, vector, slots, threads)>(a);        \
  }
#include "kernels/reduce/rescale.inc"
