// The index of each line's largest or smallest element.
#include "kernels/reduce/skeleton.h"

template <typename S>
struct IndexReducer {
  using Word = typename S::Word;
  // Of equal keys the one of higher rank wins. No element has rank zero.
  struct Partial {
    uint64_t key;
    int64_t rank;
  };
  const brolly_reduce_t& a;

  DEVICE_METHOD bool takes_last() const {
    return a.result == BROLLY_REDUCE_LAST_INDEX;
  }

  DEVICE_METHOD Partial identity() const {
    return {0, 0};
  }

  DEVICE_METHOD Partial combine(Partial x, Partial y) const {
    bool keeps = (x.key > y.key) | ((x.key == y.key) & (x.rank > y.rank));
    return {keeps ? x.key : y.key, keeps ? x.rank : y.rank};
  }

  // Finds each line's best value first, and only then which slots hold it.
  DEVICE_METHOD void take(const S& share, Partial (&partials)[S::LINES]) const {
    using Value = typename Choose<S::HAS_FLOATS, float, Word>::Type;
    Value values[S::SLOTS];
    load_slots(share, a.x, values);
    if constexpr (S::HAS_FLOATS) {
      UNROLL for (float& value : values) value *= a.order.flip ? -1.0f : 1.0f;
    } else {
      UNROLL for (Word& value : values) value = (Word)brolly_integer_key(a.order, value);
    }
    // Slots past the end repeat earlier ones, so they can tie with the best but never beat it.
    Value bests[S::LINES];
    fold_slots<S>(bests, [&](int i) INLINED { return values[i]; }, Maximum());
    UNROLL for (int line = 0; line < S::LINES; ++line) {
      uint32_t ties = 0;
      UNROLL for (int i = line; i < S::SLOTS; i += S::LINES) {
        bool is_best = values[i] == bests[line];
        if constexpr (S::HAS_FLOATS) is_best |= __builtin_isnan(values[i]);
        ties |= is_best ? 1u << i : 0;
      }
      ties &= ~0u >> (32 - share.accesses * S::VECTOR);
      int slot = takes_last() ? 31 - __builtin_clz(ties) : __builtin_ctz(ties);
      int64_t position = share.start + share.place(slot);
      partials[line] = {key_of(bests[line]),
                        takes_last() ? position + 1 : a.division.length - position};
    }
  }

  DEVICE_METHOD void store(const S& share, int i, Partial total) const {
    ((int64_t*)a.y.data)[share.line + i] =
        takes_last() ? total.rank - 1 : a.division.length - total.rank;
  }

 private:
  DEVICE uint64_t key_of(float value) {
    return brolly_float_key(brolly_key_order(BROLLY_TYPE_F32, false), bits_from_float(value));
  }
  DEVICE uint64_t key_of(Word key) {
    return key;
  }
};

#define INSTANCE(name, types, access, vector, slots, threads, resident)        \
  KERNEL(name, threads, resident, const brolly_reduce_t a) {                   \
    SHARE_OF(types, access, vector, slots, threads) share(a.division);         \
    begin_kernel();                                                            \
    reduce_lines(share, a.division, a.join, IndexReducer<decltype(share)>{a}); \
  }
#include "kernels/reduce/arg_reduce.inc"
