#include <stdio.h>
#include <string.h>
#include <windows.h>

#include "tests/fake/system.h"

// Under Wine, Linux refuses a single commitment that exceeds its memory.
#define COMMIT_STEP ((size_t)256 << 20)
#define FIRST_ARENA ((char*)0x200000000000)
#define MAX_ARENAS 8
#define MAX_PATH_LENGTH 4096

extern IMAGE_DOS_HEADER __ImageBase;

void* fake_allocate_pages(size_t size) {
  char* pages = VirtualAlloc(NULL, size, MEM_RESERVE, PAGE_NOACCESS);
  for (size_t done = 0; pages && done < size; done += COMMIT_STEP) {
    size_t step = size - done < COMMIT_STEP ? size - done : COMMIT_STEP;
    if (VirtualAlloc(pages + done, step, MEM_COMMIT, PAGE_READWRITE)) continue;
    fake_free_pages(pages, size);
    return NULL;
  }
  return pages;
}

void fake_free_pages(void* pages, size_t size) {
  (void)size;
  VirtualFree(pages, 0, MEM_RELEASE);
}

// One call cannot span allocations.
bool fake_protect_pages(void* pages, size_t size, bool accessible) {
  DWORD wanted = accessible ? PAGE_READWRITE : PAGE_NOACCESS, earlier;
  MEMORY_BASIC_INFORMATION region;
  for (char *next = pages, *end = next + size; next < end; next += region.RegionSize) {
    if (!VirtualQuery(next, &region, sizeof region)) return false;
    if (region.State != MEM_COMMIT || region.Protect == wanted) continue;
    size_t left = (size_t)(end - next);
    if (!VirtualProtect(next, left < region.RegionSize ? left : region.RegionSize, wanted,
                        &earlier)) {
      return false;
    }
  }
  return true;
}

// Wine 8 cannot map a file into reserved space. So the arena is not reserved, but lies far from
// where the system allocates, and a page reserved at its end marks it as taken.
void* fake_reserve_arena(size_t size) {
  for (char* arena = FIRST_ARENA; arena < FIRST_ARENA + MAX_ARENAS * 2 * size; arena += 2 * size) {
    if (VirtualAlloc(arena + size, 1, MEM_RESERVE, PAGE_NOACCESS)) return arena;
  }
  return NULL;
}

bool fake_place_pages(void* address, size_t size) {
  return VirtualAlloc(address, size, MEM_RESERVE | MEM_COMMIT, PAGE_NOACCESS) != NULL;
}

bool fake_place_shared_pages(void* address, size_t size, intptr_t file, uint32_t offset) {
  return fake_remove_pages(address, size, false) &&
         MapViewOfFileEx((HANDLE)file, FILE_MAP_WRITE, 0, offset, size, address) &&
         fake_protect_pages(address, size, false);
}

bool fake_remove_pages(void* address, size_t size, bool touched) {
  (void)size;
  (void)touched;
  return VirtualFree(address, 0, MEM_RELEASE) || UnmapViewOfFile(address);
}

const void* fake_load_neighbour(const char* name, const char* symbol) {
  wchar_t path[MAX_PATH_LENGTH];
  if (!GetModuleFileNameW((HMODULE)&__ImageBase, path, MAX_PATH_LENGTH)) return NULL;
  wchar_t* file = wcsrchr(path, L'\\') + 1;
  swprintf(file, (size_t)(path + MAX_PATH_LENGTH - file), L"%s.dll", name);
  HMODULE library = LoadLibraryW(path);
  return library ? (const void*)GetProcAddress(library, symbol) : NULL;
}

bool fake_locate_code(const void* code, char* out_text, size_t capacity) {
  char path[MAX_PATH_LENGTH];
  if (!GetModuleFileNameA((HMODULE)&__ImageBase, path, sizeof path)) return false;
  snprintf(out_text, capacity, "--relative-address -e %s %#tx", strrchr(path, '\\') + 1,
           (const char*)code - (const char*)&__ImageBase);
  return true;
}

void fake_on_fork(void (*handler)(void)) {
  (void)handler;
}
