// For kernels that need the elements of a line in order. A share has one line here.
#ifndef BROLLY_KERNELS_REDUCE_PREFIX_H_
#define BROLLY_KERNELS_REDUCE_PREFIX_H_

#include "kernels/reduce/skeleton.h"

// Moves a step's elements between the slots in which a team loads them and runs of consecutive
// positions: member m then has those from m * SLOTS on.
template <typename S, typename T>
DEVICE void exchange_slots(const S& share, T (&values)[S::SLOTS], bool to_runs) {
  static_assert(S::LINES == 1);
  // The extra column keeps neighbouring threads in different banks.
  SHARED T runs[S::BLOCK][S::SLOTS + 1];
  int first = thread_index() - (share.member << share.neighbour_bits);
  auto cell = [&](int slot, bool is_in_run) INLINED -> T& {
    if (is_in_run) return runs[thread_index()][slot];
    unsigned place = share.place(slot);
    return runs[first + (place / S::SLOTS << share.neighbour_bits)][place % S::SLOTS];
  };
  block_barrier();
  UNROLL for (int i = 0; i < S::SLOTS; ++i) cell(i, !to_runs) = values[i];
  block_barrier();
  UNROLL for (int i = 0; i < S::SLOTS; ++i) values[i] = cell(i, to_runs);
}

template <typename T>
struct Prefix {
  T before;  // the sum, or product, over the earlier members
  T total;
};

// Every thread of the block must call it.
template <typename S, typename T, typename Combine = Add>
DEVICE Prefix<T> scan_team(const S& share, T value, T neutral = 0, Combine combine = {}) {
  Prefix<T> prefix = {neutral, value};
  int span = share.team() << share.neighbour_bits;
  int step = 1 << share.neighbour_bits;
  NO_UNROLL for (; step < min(span, WAVE_SIZE); step *= 2) {
    T other = shuffle_words_xor(prefix.total, step);
    if (thread_index() & step) prefix.before = combine(prefix.before, other);
    prefix.total = combine(prefix.total, other);
  }
  if (step == span) return prefix;
  SHARED T totals[S::BLOCK];
  totals[thread_index()] = prefix.total;
  block_barrier();
  prefix.total = neutral;
  int first = thread_index() & ~(span - step);
  NO_UNROLL for (int other = first; other < first + span; other += step) {
    if (other == thread_index()) prefix.before = combine(prefix.before, prefix.total);
    prefix.total = combine(prefix.total, totals[other]);
  }
  // The next call overwrites them.
  block_barrier();
  return prefix;
}

#endif  // BROLLY_KERNELS_REDUCE_PREFIX_H_
