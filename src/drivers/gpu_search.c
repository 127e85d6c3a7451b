// NVIDIA's library comes with the driver, and the system's loader finds it. HIP is a package of its
// own, often one that the loader knows nothing of. docs/manual/install.md lists the places.
#include "src/drivers/gpu_search.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "src/base/checked.h"
#include "src/base/os.h"

#ifdef _WIN32
#define CUDA_NAME "nvcuda.dll"
#define LIBRARY_FOLDER "bin"
static const char* const hip_names[] = {"amdhip64_7.dll", "amdhip64_6.dll", "amdhip64.dll"};
#else
#include <glob.h>
#define CUDA_NAME "libcuda.so.1"
#define LIBRARY_FOLDER "lib"
#define OLD_HIP_NAME "libamdhip64.so.5"
static const char* const hip_names[] = {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"};
#endif

#define MAX_PATH_BYTES 4096

typedef struct search_t {
  brolly_try_library_t try_library;
  void* context;
  bool is_done;
  brolly_status_t refusal;  // of the first file that exists
} search_t;

static void offer(search_t* search, const char* file) {
  if (search->is_done) return;
  brolly_status_t refusal = search->try_library(search->context, file);
  search->is_done = !refusal;
  search->refusal = brolly_status_join(search->refusal, refusal);
}

static void offer_if_present(search_t* search, const char* path) {
  char* real_path = NULL;
  brolly_status_free(brolly_os_real_path(path, &real_path));
  if (!real_path) return;
  // Loading an old HIP would leave its libraries in the process, for a newer one to link against.
  if (strstr(real_path + brolly_path_folder_length(real_path), ".so.5")) {
    search->refusal = brolly_status_join(
        search->refusal, brolly_error(BROLLY_UNAVAILABLE, "%s is too old", real_path));
  } else {
    offer(search, path);
  }
  free(real_path);
}

// A relative `root` would let the working directory supply code.
static void search_folder(search_t* search, const char* root, const char* folder) {
  if (!root || !brolly_path_is_absolute(root)) return;
  for (size_t i = 0; i < BROLLY_COUNT_OF(hip_names) && !search->is_done; i++) {
    char path[MAX_PATH_BYTES];
    int length = snprintf(path, sizeof(path), "%s/%s/%s", root, folder, hip_names[i]);
    if (length > 0 && length < MAX_PATH_BYTES) offer_if_present(search, path);
  }
}

// Searches `folder` in each match of `pattern` under `root`, the highest version first.
static void search_matches(search_t* search, const char* root, const char* pattern,
                           const char* folder) {
#ifdef _WIN32
  (void)search, (void)root, (void)pattern, (void)folder;
#else
  char path[MAX_PATH_BYTES];
  glob_t matches = {0};
  if (!root || search->is_done) return;
  int length = snprintf(path, sizeof(path), "%s/%s", root, pattern);
  if (length > 0 && length < MAX_PATH_BYTES && glob(path, 0, NULL, &matches) == 0) {
    for (size_t i = matches.gl_pathc; i--;) search_folder(search, matches.gl_pathv[i], folder);
  }
  globfree(&matches);
#endif
}

// Python packages lie beside the one that holds this library, or else in the active environment.
static void search_packages(search_t* search, const char* folder) {
  static const char* const environments[] = {"VIRTUAL_ENV", "CONDA_PREFIX"};
  char* own = NULL;
  brolly_status_free(brolly_library_own_path(&own));
  for (int level = 0; own && level < 2; level++) {
    size_t length = brolly_path_folder_length(own);
    own[length ? length - 1 : 0] = '\0';
  }
  search_folder(search, own, folder);
  free(own);
  for (size_t i = 0; i < BROLLY_COUNT_OF(environments); i++) {
    search_matches(search, brolly_environment(environments[i]), "lib/python3*/site-packages",
                   folder);
  }
}

// The loader cannot say whether a name is missing or broken, so its refusals count for least.
static void search_system(search_t* search) {
  search_t by_name = {search->try_library, search->context, search->is_done};
  size_t unversioned = BROLLY_COUNT_OF(hip_names) - 1;
  for (size_t i = 0; i < unversioned; i++) offer(&by_name, hip_names[i]);
  search->is_done = by_name.is_done;
  search_folder(search, "/opt/rocm", LIBRARY_FOLDER);
  search_matches(search, "/opt/rocm", "core*", LIBRARY_FOLDER);
  search_matches(search, "/opt", "rocm-*", LIBRARY_FOLDER);
  by_name.is_done = search->is_done;
  offer(&by_name, hip_names[unversioned]);
  search->is_done = by_name.is_done;
#ifdef OLD_HIP_NAME
  // Debian 12 and Ubuntu 24.04 have this one, and its owner should learn that it will not do.
  void* old = NULL;
  if (!search->is_done) brolly_status_free(brolly_library_open(OLD_HIP_NAME, true, &old));
  if (old) offer(search, OLD_HIP_NAME);
  brolly_library_close(old);
#endif
  search->refusal = brolly_status_join(search->refusal, by_name.refusal);
}

brolly_status_t brolly_gpu_search(brolly_backend_t backend, brolly_try_library_t try_library,
                                  void* context) {
  static const char* const roots[] = {"ROCM_PATH", "HIP_PATH", "CONDA_PREFIX"};
  if (backend == BROLLY_BACKEND_CUDA) return try_library(context, CUDA_NAME);
  search_t search = {try_library, context};
  // Two copies in one process would share neither streams nor memory.
  for (size_t i = 0; i < BROLLY_COUNT_OF(hip_names); i++) {
    if (brolly_library_is_loaded(hip_names[i])) offer(&search, hip_names[i]);
  }
  for (size_t i = 0; i < BROLLY_COUNT_OF(roots); i++) {
    search_folder(&search, brolly_environment(roots[i]), LIBRARY_FOLDER);
  }
  search_packages(&search, "_rocm_sdk_core/" LIBRARY_FOLDER);
  search_packages(&search, "torch/lib");
  search_system(&search);
  if (!search.is_done) return search.refusal;
  brolly_status_free(search.refusal);
  return NULL;
}
