// The steps that move a KV cache as a whole, for the CPU and the GPU.
#ifndef BROLLY_KERNELS_ATTENTION_KV_COPY_H_
#define BROLLY_KERNELS_ATTENTION_KV_COPY_H_

#include "kernels/attention/sequences.h"

// In x, blocks go round the heads of all sequences, and `parts` of them share each. In y, 0 is for
// the keys and 1 for the values.
typedef struct brolly_kv_copy_t {
  brolly_attention_t attention;
  int32_t parts;
  int32_t blocks;
} brolly_kv_copy_t;

// One of the two moves around attention over a cache that holds only the latest positions, oldest
// first, and drops capacity - window + 1 of them at a time when full. The move before drops as many
// of those as no new token sees, and the move after drops the rest. A move may be in place, and
// then most steps have nothing to move.
typedef struct brolly_kv_window_t {
  const int32_t* last_positions;  // [batch], counted from the start of each sequence
  const int32_t* query_counts;    // NULL, or [batch]
  // The move before writes these, unless they are NULL.
  int32_t* last_slots;       // [batch]: the last positions within its destination
  int64_t* first_positions;  // [batch], of the new tokens
  const void* sources[2];    // keys and values, as [batch, heads, slots, row_bytes]
  void* destinations[2];
  brolly_fault_sink_t fault;
  int32_t source_slots;
  int32_t destination_slots;
  int32_t row_bytes;
  int32_t batch;
  int32_t heads;
  int32_t capacity;
  int32_t window;
  int32_t tokens;
  int32_t is_after;
  int32_t blocks;  // in x; y is as in brolly_kv_copy_t
} brolly_kv_window_t;

// On a GPU, a block moves so many bytes of every row of a head, so that no two blocks meet.
enum { BROLLY_KV_STRIP_BYTES = 32 };

// What one head receives: `copied` bytes from the source, and zeros from `cleared` to `end`. All
// zero if no head of this cache needs a copy.
typedef struct brolly_head_copy_t {
  const char* source;
  char* destination;
  int64_t copied;
  int64_t cleared;
  int64_t end;
} brolly_head_copy_t;

// Carries the live past into a present that does not share its memory. `index` counts the heads of
// all sequences.
BROLLY_INLINE brolly_head_copy_t brolly_carry_head(const brolly_attention_t* a, bool of_values,
                                                   int32_t index) {
  brolly_kv_view_t past = brolly_past_view(a, of_values);
  brolly_kv_view_t present = a->sdpa.key;
  if (of_values) present = a->sdpa.value;
  brolly_head_copy_t copy = {0};
  if (past.data == present.data) return copy;
  int32_t sequence = index / a->update.kv_heads;
  const brolly_kv_storage_t* storage = &a->sdpa.storage;
  int64_t slot_bytes = brolly_kv_bytes(storage, a->sdpa.type, a->sdpa.head_size);
  brolly_sequence_t live = brolly_cached_sequence(&a->sdpa, sequence);
  copy.source =
      (const char*)((uintptr_t)past.data + (int64_t)index * a->update.past_capacity * slot_bytes);
  copy.destination = (char*)present.data + (int64_t)index * a->update.capacity * slot_bytes;
  copy.copied = live.past * slot_bytes;
  copy.cleared = (live.past + live.queries) * slot_bytes;
  copy.end = a->update.capacity * slot_bytes;
  return copy;
}

// How many slots are live once a sequence has that length.
BROLLY_INLINE int32_t brolly_window_slots(const brolly_kv_window_t* w, uint32_t length) {
  if (length <= (uint32_t)w->capacity) return (int32_t)length;
  return w->window + (int32_t)((length - w->capacity - 1) % (w->capacity - w->window + 1));
}

// The move of one head, counted over all sequences; all zero if it stays as it is. A caller that
// `locates` also records where the sequence's new tokens go. Attention reports a bad query count.
BROLLY_INLINE brolly_head_copy_t brolly_move_window(const brolly_kv_window_t* w, bool of_values,
                                                    int32_t index, bool locates) {
  int32_t sequence = index / w->heads;
  int64_t length = (int64_t)w->last_positions[sequence] + 1;
  if (length < 0) {
    brolly_report_fault(w->fault, BROLLY_FAULT_SEQUENCE_LENGTH, length, INT32_MAX);
    length = 0;
  }
  // A right-padded first prompt is shorter than `tokens`.
  int32_t tokens = length < w->tokens ? (int32_t)length : w->tokens;
  if (w->query_counts && (uint32_t)w->query_counts[sequence] < (uint32_t)tokens) {
    tokens = w->query_counts[sequence];
  }
  int32_t held = brolly_window_slots(w, (uint32_t)(length - tokens));
  int32_t kept = brolly_window_slots(w, (uint32_t)length);
  int32_t dropped = held + tokens - kept;
  int32_t unseen = held < w->window ? 0 : held - (w->window - 1);
  int32_t early = dropped < unseen ? dropped : unseen;
  if (locates && w->last_slots) {
    w->last_slots[sequence] = held - early + tokens - 1;
    w->first_positions[sequence] = length - tokens;
  }

  const char* source = (const char*)(of_values ? w->sources[1] : w->sources[0]);
  char* destination = (char*)(of_values ? w->destinations[1] : w->destinations[0]);
  int32_t first = w->is_after ? dropped - early : early;
  brolly_head_copy_t copy = {0};
  if (source == destination && first == 0) return copy;
  copy.source = source + ((int64_t)index * w->source_slots + first) * w->row_bytes;
  copy.destination = destination + (int64_t)index * w->destination_slots * w->row_bytes;
  copy.copied = copy.cleared = (int64_t)(w->is_after ? kept : held - early) * w->row_bytes;
  copy.end = source == destination ? copy.copied : (int64_t)w->destination_slots * w->row_bytes;
  return copy;
}

#endif  // BROLLY_KERNELS_ATTENTION_KV_COPY_H_
