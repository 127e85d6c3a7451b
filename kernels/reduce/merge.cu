// One pass of a stable merge sort, in which each element finds its own place.
#include "kernels/arch/dialect_gpu.h"

#include "kernels/arch/element.h"
#include "kernels/reduce/sort_args.h"

// How many of keys [0, count) come before the one at `own`.
template <typename Key>
DEVICE uint32_t count_before(const Key* keys, uint32_t count, uint32_t own) {
  Key key = keys[own];
  uint32_t place = 0;
  _Pragma("unroll 8") for (uint32_t i = 0; i < count; ++i) {
    place += i < own ? keys[i] >= key : keys[i] > key;
  }
  return place;
}

// The same for sorted runs. The searches go in step, so that their loads overlap.
template <typename Key>
DEVICE uint32_t search_runs(const Key* keys, uint32_t count, uint32_t own, uint32_t run) {
  Key key = keys[own];
  uint32_t found[BROLLY_MERGE_WAYS] = {};
  KEEP_ROLLED for (uint32_t step = 1u << (31 - __builtin_clz(run)); step; step /= 2) {
    UNROLL for (int way = 0; way < BROLLY_MERGE_WAYS; ++way) {
      uint64_t probe = (uint64_t)way * run + found[way] + step - 1;
      bool exists = found[way] + step <= run && probe < count;
      Key rival = keys[exists ? probe : own];
      if (exists && (probe < own ? rival >= key : rival > key)) found[way] += step;
    }
  }
  uint32_t place = 0;
  UNROLL for (uint32_t before : found) place += before;
  return place;
}

template <typename Key>
DEVICE void merge(const brolly_merge_t& a) {
  int64_t item = (int64_t)block_x() * BROLLY_MERGE_THREADS + thread_index();
  begin_kernel();
  if (item >= a.count) return;
  int64_t list = quotient(item, a.from.length);
  uint32_t position = (uint32_t)(item - list * a.from.length);
  uint32_t span = (uint32_t)min((int64_t)a.run * a.ways, a.from.length);
  uint32_t merged = position / span;
  uint32_t own = position - merged * span;
  uint32_t count = min(span, (uint32_t)a.from.length - merged * span);
  const Key* keys = (const Key*)a.from.keys + item - own;
  int32_t index = a.from.indices[item];
  int64_t place =
      a.run == 1 ? count_before(keys, count, own) : search_runs(keys, count, own, (uint32_t)a.run);
  if (place >= a.k) return;

  const brolly_top_k_t& top_k = a.top_k;
  if (!top_k.values) {
    int64_t at = list * a.to.length + merged * min((int64_t)span, a.k) + place;
    ((Key*)a.to.keys)[at] = keys[own];
    a.to.indices[at] = index;
    return;
  }
  int64_t outer = quotient(list, top_k.inner);
  int64_t from = list + (outer * (top_k.length - 1) + index) * top_k.inner;
  int64_t at = list + (outer * (a.k - 1) + place) * top_k.inner;
  top_k.indices[at] = index;
  int bytes = top_k.x.bytes;
  brolly_store_bits(top_k.values, bytes, at, brolly_load_bits(top_k.x.data, bytes, from));
}

#define INSTANCE(name, key_bits)                                  \
  KERNEL(name, BROLLY_MERGE_THREADS, 4, const brolly_merge_t a) { \
    merge<uint##key_bits##_t>(a);                                 \
  }
#include "kernels/reduce/merge.inc"
