// What the lengths say of each sequence, and where its new tokens go. The lengths are the user's
// data, so whatever they hold, these functions give only places that exist.
#ifndef BROLLY_KERNELS_ATTENTION_SEQUENCES_H_
#define BROLLY_KERNELS_ATTENTION_SEQUENCES_H_

#include "kernels/attention/args.h"

// How many cached tokens precede the new ones of a sequence; with those they are at most `keys`.
// The padding of a short first prompt is treated as tokens, which no real token can see.
BROLLY_INLINE int32_t brolly_cached_tokens(const brolly_sdpa_t* a, int32_t sequence) {
  int64_t length = (int64_t)((const int32_t*)a->lengths)[sequence] + 1;
  if (length < 0 || length > a->keys) {
    brolly_report_fault(a->fault, BROLLY_FAULT_SEQUENCE_LENGTH, length, a->keys);
    return 0;
  }
  return length > a->queries ? (int32_t)length - a->queries : 0;
}

// A sequence with a fault has no queries.
typedef struct brolly_sequence_t {
  int32_t origin;  // its index along the batch of the queries, the output and the views
  int32_t queries;
  int32_t past;
  brolly_fault_kind_t fault;
  int32_t limit;
  int64_t value;
} brolly_sequence_t;

BROLLY_INLINE brolly_sequence_t brolly_faulty_sequence(brolly_fault_kind_t fault, int64_t value,
                                                       int32_t limit) {
  brolly_sequence_t sequence = {0, 0, 0, fault, limit, value};
  return sequence;
}

BROLLY_INLINE brolly_sequence_t brolly_padded_sequence(const brolly_sdpa_t* a, int32_t index) {
  int64_t length = (int64_t)((const int32_t*)a->lengths)[index] + 1;
  if (length < 0 || length > a->keys) {
    return brolly_faulty_sequence(BROLLY_FAULT_SEQUENCE_LENGTH, length, a->keys);
  }
  int32_t most = length < a->queries ? (int32_t)length : a->queries;
  int32_t queries = a->query_counts ? a->query_counts[index] : most;
  if (queries < 0 || queries > most) {
    return brolly_faulty_sequence(BROLLY_FAULT_QUERY_COUNT, queries, most);
  }
  brolly_sequence_t sequence = {index, queries, (int32_t)length - queries};
  if (sequence.past <= a->most_past) return sequence;
  return brolly_faulty_sequence(BROLLY_FAULT_PAST_LENGTH, sequence.past, a->most_past);
}

BROLLY_INLINE brolly_sequence_t brolly_packed_sequence(const brolly_sdpa_t* a, int32_t index) {
  int32_t start = a->query_counts[index];
  int32_t end = a->query_counts[index + 1];
  int32_t past = a->lengths ? ((const int32_t*)a->lengths)[index] : 0;
  bool starts_well = index ? start >= 0 && start <= a->tokens : start == 0;
  bool ends_well = end >= start && (index + 1 < a->batch ? end <= a->tokens : end == a->tokens);
  if (!starts_well || !ends_well) {
    return brolly_faulty_sequence(BROLLY_FAULT_OFFSET, starts_well ? end : start, a->tokens);
  }
  int32_t queries = end - start;
  if (queries > a->queries) {
    return brolly_faulty_sequence(BROLLY_FAULT_QUERY_COUNT, queries, a->queries);
  }
  // The length of an idle sequence is of no account.
  brolly_sequence_t sequence = {start, queries, queries ? past : 0};
  if (sequence.past >= 0 && sequence.past <= a->keys - queries) return sequence;
  return brolly_faulty_sequence(BROLLY_FAULT_PAST_LENGTH, past, a->keys - queries);
}

// This writes nothing, so a GPU kernel may call it before it waits for the previous one.
BROLLY_INLINE brolly_sequence_t brolly_ragged_sequence(const brolly_sdpa_t* a, int32_t index) {
  return brolly_is_packed(a) ? brolly_packed_sequence(a, index) : brolly_padded_sequence(a, index);
}

// Reports the faults of ragged sequences. One block of each attention kernel does so.
BROLLY_INLINE void brolly_check_sequences(const brolly_sdpa_t* a, int32_t thread, int32_t threads) {
  for (int32_t index = thread; brolly_is_ragged(a) && index < a->batch; index += threads) {
    brolly_sequence_t sequence = brolly_ragged_sequence(a, index);
    if (sequence.fault)
      brolly_report_fault(a->fault, sequence.fault, sequence.value, sequence.limit);
  }
}

// For a problem with a KV cache.
BROLLY_INLINE brolly_sequence_t brolly_cached_sequence(const brolly_sdpa_t* a, int32_t index) {
  if (brolly_is_ragged(a)) return brolly_ragged_sequence(a, index);
  brolly_sequence_t sequence = {index, a->queries, brolly_cached_tokens(a, index)};
  return sequence;
}

// Where a packed sequence starts, if each token takes `weight` units, in tiles of `size`, and each
// sequence adds `gap` tiles. A gap of one leaves room for every sequence's last, partial tile.
BROLLY_INLINE uint32_t brolly_packed_start(const brolly_sdpa_t* a, int32_t index, uint32_t weight,
                                           uint32_t size, uint32_t gap) {
  return (uint32_t)a->query_counts[index] * weight / size + (uint32_t)index * gap;
}

// The last packed sequence that starts at or before `place`, on that scale.
BROLLY_INLINE int32_t brolly_find_packed(const brolly_sdpa_t* a, int32_t place, uint32_t weight,
                                         uint32_t size, uint32_t gap) {
  int32_t first = 0;
  for (int32_t end = a->batch; end - first > 1;) {
    int32_t middle = (first + end) >> 1;
    bool is_reached = brolly_packed_start(a, middle, weight, size, gap) <= (uint32_t)place;
    first = is_reached ? middle : first;
    end = is_reached ? end : middle;
  }
  return first;
}

typedef struct brolly_new_token_t {
  int32_t row;  // among those of all sequences
  int32_t sequence;
  int32_t token;  // within the sequence; -1 for padding
  int32_t past;
} brolly_new_token_t;

BROLLY_INLINE brolly_new_token_t brolly_new_token(const brolly_sdpa_t* a, int32_t row) {
  bool is_packed = brolly_is_packed(a);
  int32_t index = is_packed ? brolly_find_packed(a, row, 1, 1, 0) : row / a->queries;
  brolly_sequence_t sequence = brolly_cached_sequence(a, index);
  int32_t token = row - (is_packed ? sequence.origin : index * a->queries);
  brolly_new_token_t found = {row, index, token < sequence.queries ? token : -1, sequence.past};
  return found;
}

// Where the token's key and value go in the cache; -1 for nowhere.
BROLLY_INLINE int32_t brolly_new_slot(const brolly_attention_t* attention, brolly_new_token_t at) {
  const brolly_kv_storage_t* storage = &attention->sdpa.storage;
  int32_t key = at.past + at.token;
  if (!attention->update.key) return -1;
  if (!storage->block_table) return key;
  if (attention->update.slots) {
    int32_t slot = attention->update.slots[at.row];
    int32_t limit = storage->blocks << storage->block_shift;
    if (slot >= -1 && slot < limit) return slot;
    brolly_report_fault(attention->sdpa.fault, BROLLY_FAULT_SLOT, slot, limit);
    return -1;
  }
  // The token sees its own key, so attention reports a block that does not exist.
  bool exists = (uint32_t)brolly_kv_block(storage, at.sequence, key) < (uint32_t)storage->blocks;
  return exists ? brolly_kv_slot(storage, at.sequence, key) : -1;
}

#endif  // BROLLY_KERNELS_ATTENTION_SEQUENCES_H_
