#include <dlfcn.h>

#include "src/base/os.h"

brolly_status_t brolly_library_open(const char* name, bool resident, void** out_library) {
  *out_library = dlopen(name, RTLD_NOW | RTLD_LOCAL | (resident ? RTLD_NODELETE : 0));
  if (*out_library) return NULL;
  const char* reason = dlerror();
  return brolly_error(BROLLY_UNAVAILABLE, "%s", reason ? reason : name);
}

bool brolly_library_is_loaded(const char* name) {
  void* library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
  brolly_library_close(library);
  return library != NULL;
}

void* brolly_library_symbol(void* library, const char* name) {
  return dlsym(library, name);
}

void brolly_library_close(void* library) {
  if (library) dlclose(library);
}

brolly_status_t brolly_library_path_of(const void* address, char** out_path) {
  *out_path = NULL;
  Dl_info found;
  if (!dladdr(address, &found) || !found.dli_fname) {
    return brolly_error(BROLLY_NOT_FOUND, "the loader does not know where a library lies");
  }
  return brolly_os_real_path(found.dli_fname, out_path);
}

brolly_status_t brolly_library_own_path(char** out_path) {
  static const char landmark = 0;
  return brolly_library_path_of(&landmark, out_path);
}
