// Running sums and products along lines.
#include "kernels/reduce/prefix.h"

template <typename S>
DEVICE void scan(const brolly_scan_t& a) {
  using Partial = PartialOf<S>;
  using Value = typename Choose<S::HAS_FLOATS || S::HAS_DOUBLES, Partial, typename S::Word>::Type;
  auto combine = [&](Value x, Value y) INLINED { return a.multiplies ? x * y : x + y; };
  Value neutral = (Value)a.multiplies;
  S share(a.division);
  begin_kernel();
  Value carried[1] = {neutral};
  if (share.part > 0) {
    NO_UNROLL for (int part = share.member; part < share.part; part += share.team()) {
      Partial partial = ((const Partial*)a.partials)[part * a.division.lines + share.line];
      carried[0] = combine(carried[0], (Value)partial);
    }
    combine_team(share, carried, combine);
  }
  NO_UNROLL for (; share.has_step(); share.advance()) {
    Value values[S::SLOTS];
    load_slots(share, a.x, values);
    share.fill(values, neutral);
    exchange_slots(share, values, true);
    Value total = neutral;
    UNROLL for (Value& value : values) {
      Value before = total;
      total = combine(total, value);
      value = a.is_exclusive ? before : total;
    }
    Prefix<Value> prefix = scan_team(share, total, neutral, combine);
    Value earlier = combine(carried[0], prefix.before);
    UNROLL for (Value& value : values) value = combine(value, earlier);
    carried[0] = combine(carried[0], prefix.total);
    exchange_slots(share, values, false);
    store_slots(share, a.y, values);
  }
}

#define INSTANCE(name, types, access, vector, slots, threads, resident) \
  KERNEL(name, threads, resident, const brolly_scan_t a) {              \
    scan<SHARE_OF(types, access, vector, slots, threads)>(a);           \
  }
#include "kernels/reduce/scan.inc"
