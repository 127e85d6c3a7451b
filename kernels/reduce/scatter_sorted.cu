// A scatter into a copy of the table, whose updates are sorted by target. It serves products of
// integers, for which there is no atomic, and tables far larger than their updates.
#include "kernels/arch/dialect_gpu.h"

#include "kernels/reduce/scatter.h"

DEVICE void list_targets(const brolly_scatter_sorted_t& a, int64_t update) {
  ((uint64_t*)a.sorted.keys)[update] = (uint64_t)find_target(&a.targets, update);
  a.sorted.indices[update] = (int32_t)update;
}

// A total is a double's bits if the reduction rounds, and otherwise an element's.
DEVICE uint64_t load_total(const brolly_scatter_t& a, const void* data, int64_t at) {
  if (!scatters_reals(&a)) return brolly_load_bits(data, a.updates.bytes, at);
  return BIT_CAST(uint64_t, (double)load_float(data, a.updates.type, at));
}

DEVICE uint64_t combine_totals(const brolly_scatter_t& a, uint64_t x, uint64_t y) {
  if (!scatters_reals(&a)) return combine_bits(&a, x, y);
  return BIT_CAST(uint64_t, combine_reals(&a, BIT_CAST(double, x), BIT_CAST(double, y)));
}

// Over the updates in [first, end) that go where the first does. Each step takes the highest level
// that has an entry there, so the steps are few however many updates meet.
DEVICE uint64_t combine_run(const brolly_scatter_sorted_t& a, int64_t first, int64_t end,
                            int64_t column) {
  const brolly_scatter_t& scatter = a.scatter;
  const uint64_t* targets = (const uint64_t*)a.sorted.keys;
  uint64_t total = 0;
  for (int64_t at = first; at < end && targets[at] == targets[first];) {
    // The levels hold only runs that began earlier.
    bool begins = a.is_last && at == first;
    int level = begins ? 0 : min(__builtin_ctzll(at) / BROLLY_SCATTER_LEVEL_BITS, a.filled_levels);
    int shift = level * BROLLY_SCATTER_LEVEL_BITS;
    uint64_t next = level ? a.levels[level - 1][(at >> shift) * scatter.run.value + column]
                          : load_total(scatter, scatter.updates.data,
                                       a.sorted.indices[at] * scatter.run.value + column);
    total = at == first ? next : combine_totals(scatter, total, next);
    at += (int64_t)1 << shift;
  }
  return total;
}

DEVICE void combine_sorted(const brolly_scatter_sorted_t& a, int64_t item) {
  const brolly_scatter_t& scatter = a.scatter;
  const uint64_t* targets = (const uint64_t*)a.sorted.keys;
  int64_t entry = brolly_quotient(item, scatter.run);
  int64_t column = item - entry * scatter.run.value;
  int shift = a.is_last ? 0 : (a.filled_levels + 1) * BROLLY_SCATTER_LEVEL_BITS;
  int64_t first = entry << shift;
  int64_t to = (int64_t)targets[first] * scatter.run.value + column;
  if (!scatter.reduces) {
    if (first + 1 < a.sorted.length && targets[first + 1] == targets[first]) return;
    int64_t from = a.sorted.indices[first] * scatter.run.value + column;
    return move_unit(scatter.y, to, scatter.updates.data, from, scatter.updates.bytes);
  }
  bool begins = first == 0 || targets[first - 1] != targets[first];
  if (begins != (bool)a.is_last) return;
  int64_t end = min(a.is_last ? first + a.meeting : (entry + 1) << shift, a.sorted.length);
  uint64_t total = combine_run(a, first, end, column);
  if (!a.is_last) {
    a.levels[a.filled_levels][item] = total;
    return;
  }
  total = combine_totals(scatter, load_total(scatter, scatter.y, to), total);
  if (scatters_reals(&scatter)) {
    store_float(scatter.y, scatter.updates.type, to, (float)BIT_CAST(double, total));
  } else {
    brolly_store_bits(scatter.y, scatter.updates.bytes, to, total);
  }
}

#define INSTANCE(name, step)                                                \
  KERNEL(name, BROLLY_SIMPLE_THREADS, 4, const brolly_scatter_sorted_t a) { \
    begin_kernel();                                                         \
    FOR_ITEMS(item, a.work, 1) step(a, item);                               \
  }
#include "kernels/reduce/scatter_sorted.inc"
