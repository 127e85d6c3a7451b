#include "src/plan/weight_index.h"

#include <stdlib.h>
#include <string.h>

#include "src/graph/weight_file.h"

#define MULTIPLIER UINT64_C(0x9e3779b97f4a7c15)
#define FIRST_CAPACITY 64

// The table has open addressing, and is never more than half full.
typedef struct brolly_weight_entry_t {
  brolly_weight_key_t key;
  void* address;  // NULL in a free entry
} entry_t;

typedef enum source_t { ABSENT, IN_MEMORY, IN_FILE } source_t;

// Folding the two halves of the product lets every bit of the input reach every bit of the result.
static uint64_t mix(uint64_t state, uint64_t word) {
  __extension__ unsigned __int128 product = (unsigned __int128)(state ^ word) * MULTIPLIER;
  return ((uint64_t)product ^ (uint64_t)(product >> 64)) + state + MULTIPLIER;
}

static brolly_weight_key_t with_words(brolly_weight_key_t key, const uint64_t* words) {
  for (int lane = 0; lane < 4; ++lane) key.words[lane] = mix(key.words[lane], words[lane]);
  return key;
}

// The length goes in too, so that no two sequences of calls give one sequence of words.
static brolly_weight_key_t with_bytes(brolly_weight_key_t key, const void* data, size_t bytes) {
  uint64_t words[4] = {bytes, bytes, bytes, bytes};
  key = with_words(key, words);
  const char* next = data;
  const size_t stride = sizeof(words);
  for (; bytes >= stride; bytes -= stride, next += stride) {
    memcpy(words, next, stride);
    key = with_words(key, words);
  }
  memset(words, 0, sizeof(words));
  if (bytes) memcpy(words, next, bytes);
  return with_words(key, words);
}

static brolly_weight_key_t with_source(brolly_weight_key_t key, const brolly_value_t* value) {
  if (!value) return with_words(key, (uint64_t[4]){ABSENT});
  const brolly_constant_t* constant = &value->constant;
  size_t bytes = brolly_stored_bytes(constant);
  uint64_t type = 2 * (uint64_t)value->type + constant->is_narrowed;
  if (!constant->file) {
    key = with_words(key, (uint64_t[4]){IN_MEMORY, type});
    return with_bytes(key, constant->data, bytes);
  }
  const char* location = brolly_weight_file_location(constant->file);
  key = with_words(key, (uint64_t[4]){IN_FILE, type, constant->offset, bytes});
  return with_bytes(key, location, strlen(location));
}

brolly_weight_key_t brolly_key_of_constant(const brolly_value_t* constant) {
  brolly_weight_key_t key = with_source((brolly_weight_key_t){{1, 2, 3, 4}}, constant);
  const brolly_packing_t* packing = constant->packing;
  if (!packing) return key;
  return with_source(with_bytes(key, &packing->filter, sizeof(packing->filter)), packing->factors);
}

brolly_weight_key_t brolly_key_of_matrix(const brolly_weight_t* weight) {
  brolly_weight_key_t key = {{5, 6, 7, 8}};
  key = with_bytes(key, &weight->format, sizeof(weight->format));
  key = with_bytes(key, &weight->stored, sizeof(weight->stored));
  key = with_source(key, weight->column_map);
  for (int index = 0; index < weight->part_count; ++index) {
    const brolly_weight_part_t* part = &weight->parts[index];
    key = with_words(key, (uint64_t[4]){(uint64_t)part->rows, weight->transposed});
    key = with_source(with_source(with_source(key, part->values), part->scales), part->zero_points);
  }
  return key;
}

static entry_t* place_of(const brolly_weight_index_t* index, const brolly_weight_key_t* key) {
  size_t at = (key->words[0] ^ key->words[1] ^ key->words[2] ^ key->words[3]) % index->capacity;
  while (index->entries[at].address && memcmp(&index->entries[at].key, key, sizeof(*key)) != 0) {
    at = (at + 1) % index->capacity;
  }
  return &index->entries[at];
}

void* brolly_weight_index_find(const brolly_weight_index_t* index, const brolly_weight_key_t* key) {
  return index->count ? place_of(index, key)->address : NULL;
}

static brolly_status_t grow(brolly_weight_index_t* index) {
  size_t capacity = index->capacity ? 2 * index->capacity : FIRST_CAPACITY;
  brolly_weight_index_t grown = {calloc(capacity, sizeof(entry_t)), index->count, capacity};
  if (!grown.entries) return brolly_out_of_host_memory();
  for (size_t at = 0; at < index->capacity; ++at) {
    const entry_t* entry = &index->entries[at];
    if (entry->address) *place_of(&grown, &entry->key) = *entry;
  }
  free(index->entries);
  *index = grown;
  return NULL;
}

brolly_status_t brolly_weight_index_add(brolly_weight_index_t* index,
                                        const brolly_weight_key_t* key, void* address) {
  if (2 * (index->count + 1) > index->capacity) BROLLY_TRY(grow(index));
  entry_t* entry = place_of(index, key);
  index->count += !entry->address;
  *entry = (entry_t){*key, address};
  return NULL;
}

void brolly_weight_index_clear(brolly_weight_index_t* index) {
  free(index->entries);
  *index = (brolly_weight_index_t){0};
}
