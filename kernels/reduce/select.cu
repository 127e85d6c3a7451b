// The best k elements of each part of a line, found by bisecting for the k-th key.
#include "kernels/reduce/prefix.h"
#include "kernels/reduce/sort_args.h"

// Whether any thread that must keep step with this one says so: its wave, or if the teams are
// wider, its block.
template <typename S>
DEVICE bool any_says(const S& share, bool says) {
  constexpr int BLOCK_BITS = __builtin_ctz(S::BLOCK);
  int high = share.neighbour_bits + share.team_bits > WAVE_BITS ? BLOCK_BITS : WAVE_BITS;
  // The members of a team agree already.
  int low = share.neighbour_bits ? 0 : share.team_bits;
  uint32_t any[1] = {says};
  combine_threads<S::BLOCK>(any, low, high, Maximum());
  return any[0];
}

// A key that at least k of the team's keys reach and at most k exceed.
template <typename S, typename Key>
DEVICE Key find_threshold(const S& share, const Key (&keys)[S::SLOTS], int k) {
  Key best[1];
  fold_slots<S>(best, [&](int i) INLINED { return keys[i]; }, Maximum());
  // Each member has a key that reaches the lowest of their bests.
  Key bounds[2] = {best[0], (Key)~best[0]};
  combine_team(share, bounds, Maximum());
  Key high = bounds[0];
  Key low = k <= share.team() ? (Key)~bounds[1] : 0;
  while (any_says(share, low < high)) {
    Key middle = high - (high - low) / 2;
    uint32_t count[1];
    fold_lines(share, count, [&](int i) INLINED { return (uint32_t)(keys[i] >= middle); }, Add());
    if (count[0] >= (uint32_t)k) low = middle;
    if (count[0] <= (uint32_t)k) high = count[0] == (uint32_t)k ? middle : middle - 1;
  }
  return low;
}

template <typename S>
DEVICE void select(const brolly_select_t& a) {
  using Key = typename S::Word;
  S share(a.division);
  begin_kernel();
  Key keys[S::SLOTS];
  load_slots(share, a.x, keys);
  if (S::HAS_FLOATS && a.order.infinity) {
    UNROLL for (Key& key : keys) key = brolly_float_key(a.order, (uint32_t)key);
  } else {
    UNROLL for (Key& key : keys) key = (Key)brolly_integer_key(a.order, key);
  }
  // These lose every tie, since they come last.
  share.fill(keys, (Key)0);
  int length = share.left;
  int k = (int)min(a.k, (int64_t)length);
  Key threshold = k < length ? find_threshold(share, keys, k) : 0;

  exchange_slots(share, keys, true);
  // Counts the keys above the threshold in the low half, and those equal to it in the high half.
  constexpr uint32_t EQUAL = 1 << 16;
  static_assert(S::SLOTS * S::BLOCK < EQUAL);
  uint32_t counts[1];
  auto count = [&](int i) INLINED { return keys[i] == threshold ? EQUAL : keys[i] > threshold; };
  fold_slots<S>(counts, count, Add());
  Prefix<uint32_t> prefix = scan_team(share, counts[0]);
  if (!share.is_live) return;
  int equal_wanted = k - (int)(prefix.total % EQUAL);
  int equal_before = (int)(prefix.before / EQUAL);
  int64_t at = share.line * a.to.length + share.part * min(a.k, a.division.part_length) +
               prefix.before % EQUAL + min(equal_before, equal_wanted);
  int first = (int)share.start + share.member * S::SLOTS;
  UNROLL for (int i = 0; i < S::SLOTS; ++i) {
    if (keys[i] < threshold || (keys[i] == threshold && equal_before++ >= equal_wanted)) continue;
    ((Key*)a.to.keys)[at] = keys[i];
    a.to.indices[at++] = a.indices ? a.indices[share.origin + first + i] : first + i;
  }
}

#define INSTANCE(name, types, access, vector, slots, threads, resident) \
  KERNEL(name, threads, resident, const brolly_select_t a) {            \
    select<SHARE_OF(types, access, vector, slots, threads)>(a);         \
  }
#include "kernels/reduce/select.inc"
