// The CPU's TopK: a heap of the best k so far, with the worst of them on top.
#include "kernels/arch/dialect_cpu.h"

#include "kernels/reduce/sort_args.h"

DEVICE bool is_worse(brolly_ranked_t a, brolly_ranked_t b) {
  return a.key < b.key || (a.key == b.key && a.index > b.index);
}

// Puts `entry` at or below `hole`.
static void sift_down(brolly_ranked_t* heap, int64_t size, int64_t hole, brolly_ranked_t entry) {
  for (int64_t child; (child = 2 * hole + 1) < size; hole = child) {
    if (child + 1 < size && is_worse(heap[child + 1], heap[child])) ++child;
    if (!is_worse(heap[child], entry)) break;
    heap[hole] = heap[child];
  }
  heap[hole] = entry;
}

static void rank_line(const brolly_cpu_top_k_t* a, int64_t line) {
  const brolly_top_k_t* top_k = &a->top_k;
  int bytes = top_k->x.bytes;
  int64_t outer = line / top_k->inner;
  int64_t from = line + outer * (top_k->length - 1) * top_k->inner;
  int64_t to = line + outer * (a->k - 1) * top_k->inner;
  brolly_ranked_t* heap = a->heaps + line * a->k;
  for (int64_t index = 0; index < top_k->length; ++index) {
    uint64_t bits = brolly_load_bits(top_k->x.data, bytes, from + index * top_k->inner);
    brolly_ranked_t entry = {brolly_key(a->order, bits), index};
    // The heap fills from its leaves up.
    if (index < a->k) {
      sift_down(heap, a->k, a->k - 1 - index, entry);
    } else if (entry.key > heap[0].key) {
      sift_down(heap, a->k, 0, entry);
    }
  }
  for (int64_t place = a->k - 1; place >= 0; --place) {
    int64_t at = to + place * top_k->inner;
    top_k->indices[at] = heap[0].index;
    uint64_t bits = brolly_load_bits(top_k->x.data, bytes, from + heap[0].index * top_k->inner);
    brolly_store_bits(top_k->values, bytes, at, bits);
    sift_down(heap, place, 0, heap[place]);
  }
}

ITEM_KERNEL(cpu_top_k, brolly_cpu_top_k_t, rank_line(a, item))
