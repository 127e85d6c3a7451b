#include "src/base/arena.h"

#include <stdlib.h>
#include <string.h>

#include "src/base/checked.h"

#define ALIGNMENT 16
#define CHUNK_BYTES ((size_t)32 << 10)

typedef struct brolly_arena_chunk_t {
  struct brolly_arena_chunk_t* next;
  _Alignas(ALIGNMENT) unsigned char data[];
} brolly_arena_chunk_t;

static unsigned char* add_chunk(brolly_arena_t* arena, size_t bytes) {
  size_t total;
  if (!brolly_checked_add(sizeof(brolly_arena_chunk_t), bytes, &total)) return NULL;
  brolly_arena_chunk_t* chunk = calloc(1, total);
  if (!chunk) return NULL;
  chunk->next = arena->chunks;
  arena->chunks = chunk;
  return chunk->data;
}

void* brolly_arena_allocate(brolly_arena_t* arena, size_t count, size_t element_size) {
  size_t bytes;
  if (!brolly_checked_mul(count, element_size, &bytes)) return NULL;
  if (!brolly_checked_align(bytes ? bytes : 1, ALIGNMENT, &bytes)) return NULL;
  // A large request gets a chunk of its own, so that the rest of the current one is not wasted.
  if (bytes > CHUNK_BYTES / 4) return add_chunk(arena, bytes);
  if (bytes > arena->available) {
    unsigned char* fresh = add_chunk(arena, CHUNK_BYTES);
    if (!fresh) return NULL;
    arena->next = fresh;
    arena->available = CHUNK_BYTES;
  }
  void* memory = arena->next;
  arena->next += bytes;
  arena->available -= bytes;
  return memory;
}

void* brolly_arena_copy(brolly_arena_t* arena, const void* data, size_t bytes) {
  void* copy = brolly_arena_allocate(arena, bytes, 1);
  if (copy && bytes) memcpy(copy, data, bytes);
  return copy;
}

char* brolly_arena_copy_string(brolly_arena_t* arena, const char* text) {
  return brolly_arena_copy(arena, text, strlen(text) + 1);
}

void brolly_arena_clear(brolly_arena_t* arena) {
  while (arena->chunks) {
    brolly_arena_chunk_t* chunk = arena->chunks;
    arena->chunks = chunk->next;
    free(chunk);
  }
  *arena = (brolly_arena_t){0};
}
