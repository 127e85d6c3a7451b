#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "tests/fake/system.h"

// Anywhere if `address` is NULL, or else in place of what is there.
static void* map_pages(void* address, size_t size, int protection) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0);
  void* pages = mmap(address, size, protection, flags, -1, 0);
  return pages == MAP_FAILED ? NULL : pages;
}

void* fake_allocate_pages(size_t size) {
  return map_pages(NULL, size, PROT_READ | PROT_WRITE);
}

void fake_free_pages(void* pages, size_t size) {
  munmap(pages, size);
}

bool fake_protect_pages(void* pages, size_t size, bool accessible) {
  return mprotect(pages, size, accessible ? PROT_READ | PROT_WRITE : PROT_NONE) == 0;
}

void* fake_reserve_arena(size_t size) {
  return map_pages(NULL, size, PROT_NONE);
}

// The arena consists of such pages already.
bool fake_place_pages(void* address, size_t size) {
  (void)address;
  (void)size;
  return true;
}

bool fake_place_shared_pages(void* address, size_t size, intptr_t file, uint32_t offset) {
  return mmap(address, size, PROT_NONE, MAP_SHARED | MAP_FIXED, (int)file, offset) != MAP_FAILED;
}

bool fake_remove_pages(void* address, size_t size, bool touched) {
  return !touched || map_pages(address, size, PROT_NONE);
}

const void* fake_load_neighbour(const char* name, const char* symbol) {
  Dl_info self;
  dladdr((const void*)fake_load_neighbour, &self);
  const char* slash = strrchr(self.dli_fname, '/');
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%.*slib%s.so", slash ? (int)(slash + 1 - self.dli_fname) : 0,
           self.dli_fname, name);
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) fprintf(stderr, "%s\n", dlerror());
  return library ? dlsym(library, symbol) : NULL;
}

bool fake_locate_code(const void* code, char* out_text, size_t capacity) {
  Dl_info library;
  if (!dladdr(code, &library)) return false;
  snprintf(out_text, capacity, "-e %s %#tx", library.dli_fname,
           (const char*)code - (const char*)library.dli_fbase);
  return true;
}

void fake_on_fork(void (*handler)(void)) {
  pthread_atfork(NULL, NULL, handler);
}
