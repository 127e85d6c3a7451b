#include <stdlib.h>
#include <string.h>
#include <windows.h>

#include "src/base/os.h"
#include "src/base/text_windows.h"

#define LONGEST_PATH 32768

// An address inside this library.
static const wchar_t landmark = 0;

// A path's own folder serves its dependencies. Neither search covers the working directory or PATH.
static brolly_status_t load(const char* name, HMODULE* out_module) {
  char* path = NULL;
  if (strpbrk(name, BROLLY_PATH_SEPARATORS)) BROLLY_TRY(brolly_os_real_path(name, &path));
  DWORD search = LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | (path ? LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR : 0);
  wchar_t* wide;
  brolly_status_t status = brolly_widen(path ? path : name, &wide);
  free(path);
  if (status) return status;
  // A broken library must give an error, and not a dialogue box.
  DWORD mode;
  SetThreadErrorMode(SEM_FAILCRITICALERRORS, &mode);
  *out_module = LoadLibraryExW(wide, NULL, search);
  if (!*out_module) status = brolly_status_prefix(brolly_last_error(), "%s", name);
  SetThreadErrorMode(mode, NULL);
  free(wide);
  return status;
}

static void pin(const void* address) {
  HMODULE module;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                     address, &module);
}

// ONNX Runtime may unload a plugin while its sessions and threads still live.
__attribute__((constructor)) static void stay_loaded(void) {
  pin(&landmark);
}

brolly_status_t brolly_library_open(const char* name, bool resident, void** out_library) {
  HMODULE module = NULL;
  brolly_status_t cause = load(name, &module);
  *out_library = module;
  if (cause) {
    brolly_status_t status = brolly_error(BROLLY_UNAVAILABLE, "%s", brolly_status_message(cause));
    brolly_status_free(cause);
    return status;
  }
  if (resident) pin(module);
  return NULL;
}

bool brolly_library_is_loaded(const char* name) {
  return GetModuleHandleA(name) != NULL;
}

void* brolly_library_symbol(void* library, const char* name) {
  return (void*)GetProcAddress(library, name);
}

void brolly_library_close(void* library) {
  if (library) FreeLibrary(library);
}

brolly_status_t brolly_library_path_of(const void* address, char** out_path) {
  *out_path = NULL;
  wchar_t* path = malloc(LONGEST_PATH * sizeof(wchar_t));
  if (!path) return brolly_status_from_code(BROLLY_OUT_OF_MEMORY);
  HMODULE module;
  DWORD flags =
      GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
  bool found =
      GetModuleHandleExW(flags, address, &module) && GetModuleFileNameW(module, path, LONGEST_PATH);
  brolly_status_t status = found ? brolly_narrow(path, out_path) : brolly_last_error();
  free(path);
  return status;
}

brolly_status_t brolly_library_own_path(char** out_path) {
  return brolly_library_path_of(&landmark, out_path);
}
