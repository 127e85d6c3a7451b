// The first pass of a norm whose lines a block cannot hold.
#include "kernels/reduce/skeleton.h"

#include "kernels/reduce/results.h"

// The mean of each part and the squares about it, merged as Chan, Golub and LeVeque do. Means count
// from the line's first element, so that a large offset costs no digits.
template <typename S>
struct MomentReducer {
  struct Partial {
    float count;
    float mean;
    float sum;
  };
  const brolly_moments_t& a;
  float origins[S::LINES];

  DEVICE_METHOD float origin(const S& share, int i) const {
    bool is_centred = a.kind == BROLLY_NORM_KIND_CENTRED;
    return is_centred ? load_float(a.x.data, a.x.type, share.origin + i) : 0;
  }

  DEVICE_METHOD Partial identity() const {
    return {0, 0, 0};
  }

  DEVICE_METHOD Partial combine(Partial x, Partial y) const {
    float count = x.count + y.count;
    float gap = y.mean - x.mean;
    float shift = gap * y.count * fast_reciprocal(max(count, 1.0f));
    return {count, x.mean + shift, x.sum + y.sum + x.count * shift * gap};
  }

  DEVICE_METHOD void take(const S& share, Partial (&partials)[S::LINES]) const {
    float values[S::SLOTS];
    load_slots(share, a.x, values);
    float count = (float)(share.accesses * S::RUN);
    float means[S::LINES] = {};
    if (a.kind == BROLLY_NORM_KIND_CENTRED) {
      UNROLL for (int i = 0; i < S::SLOTS; ++i) values[i] -= origins[i % S::LINES];
      share.fill(values, 0.0f);
      fold_slots<S>(means, [&](int i) INLINED { return values[i]; }, Add());
      UNROLL for (float& mean : means) mean *= fast_reciprocal(count);
      UNROLL for (int i = 0; i < S::SLOTS; ++i) values[i] -= means[i % S::LINES];
    }
    share.fill(values, 0.0f);
    float sums[S::LINES];
    if (a.kind == BROLLY_NORM_KIND_L1) {
      fold_slots<S>(sums, [&](int i) INLINED { return __builtin_fabsf(values[i]); }, Add());
    } else {
      fold_slots<S>(sums, [&](int i) INLINED { return values[i] * values[i]; }, Add());
    }
    UNROLL for (int i = 0; i < S::LINES; ++i) partials[i] = {count, means[i], sums[i]};
  }

  DEVICE_METHOD void store(const S& share, int i, Partial total) const {
    float first = origin(share, i);
    float centre = first + total.mean;
    store_moments(&a, share.line + i, centre, first - centre + total.mean, total.sum);
  }
};

template <typename S>
DEVICE void measure(const brolly_moments_t& a) {
  S share(a.division);
  MomentReducer<S> reducer = {a};
  begin_kernel();
  UNROLL for (int i = 0; i < S::LINES; ++i) reducer.origins[i] = reducer.origin(share, i);
  reduce_lines(share, a.division, a.join, reducer);
}

#define INSTANCE(name, types, access, vector, slots, threads, resident) \
  KERNEL(name, threads, resident, const brolly_moments_t a) {           \
    measure<SHARE_OF(types, access, vector, slots, threads)>(a);        \
  }
#include "kernels/reduce/moments.inc"
