// Many small allocations that are freed together. Not thread-safe.
#ifndef BROLLY_BASE_ARENA_H_
#define BROLLY_BASE_ARENA_H_

#include <stddef.h>

// A zeroed arena is empty and ready.
typedef struct brolly_arena_t {
  struct brolly_arena_chunk_t* chunks;
  unsigned char* next;
  size_t available;
} brolly_arena_t;

// Zeroed and aligned to 16. NULL only on overflow or for lack of memory, also when count is zero.
void* brolly_arena_allocate(brolly_arena_t* arena, size_t count, size_t element_size);

// NULL for lack of memory.
void* brolly_arena_copy(brolly_arena_t* arena, const void* data, size_t bytes);
char* brolly_arena_copy_string(brolly_arena_t* arena, const char* text);

// Frees everything, and leaves the arena ready for more.
void brolly_arena_clear(brolly_arena_t* arena);

#endif  // BROLLY_BASE_ARENA_H_
