// What the fakes need of the operating system.
#ifndef BROLLY_TESTS_FAKE_SYSTEM_H_
#define BROLLY_TESTS_FAKE_SYSTEM_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif

// Zeroed pages that cost nothing until they are touched. NULL on failure.
void* fake_allocate_pages(size_t size);
void fake_free_pages(void* pages, size_t size);
// The range may cover parts of the arena that are not in use.
bool fake_protect_pages(void* pages, size_t size, bool accessible);

// Address space, in which the calls below place inaccessible pages. NULL on failure.
void* fake_reserve_arena(size_t size);
bool fake_place_pages(void* address, size_t size);
// Replaces placed pages with a part of a file, given as a descriptor or a section's handle.
bool fake_place_shared_pages(void* address, size_t size, intptr_t file, uint32_t offset);
bool fake_remove_pages(void* address, size_t size, bool touched);

// A symbol of the library `name` that lies beside this one, or NULL.
const void* fake_load_neighbour(const char* name, const char* symbol);
// Writes the arguments with which llvm-symbolizer finds that code.
bool fake_locate_code(const void* code, char* out_text, size_t capacity);

void fake_on_fork(void (*handler)(void));

#endif  // BROLLY_TESTS_FAKE_SYSTEM_H_
