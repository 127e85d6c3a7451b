// A Hugging Face cache keeps a model as CACHE/REPOSITORY/snapshots/REVISION, a folder of links to
// CACHE/REPOSITORY/blobs/ID. Those may link on to CACHE/blobs/XX/HASH, which repositories share.
#include "src/graph/confinement.h"

#include <stdlib.h>
#include <string.h>

#include "src/base/os.h"

#define SHARED_BLOBS_MARKER ".huggingface-shared-blobs"

// The first `length` characters of a real path, up to and including a separator.
typedef struct folder_t {
  const char* path;
  size_t length;
} folder_t;

static bool is_separator(char character) {
  return character && strchr(BROLLY_PATH_SEPARATORS, character);
}

bool brolly_location_climbs_out(const char* location) {
  if (is_separator(location[0]) || brolly_path_is_absolute(location)) return true;
  int64_t depth = 0;
  for (const char* part = location; *part && depth >= 0;) {
    size_t length = strcspn(part, BROLLY_PATH_SEPARATORS);
    if (length == 2 && strncmp(part, "..", 2) == 0) {
      --depth;
    } else if (length > 1 || (length == 1 && part[0] != '.')) {
      ++depth;
    }
    part += length + (part[length] != '\0');
  }
  return depth < 0;
}

static folder_t folder_of(const char* path) {
  return (folder_t){path, brolly_path_folder_length(path)};
}

// Empty above the root.
static folder_t parent_of(folder_t folder) {
  if (folder.length) --folder.length;
  while (folder.length && !is_separator(folder.path[folder.length - 1])) --folder.length;
  return folder;
}

static bool holds(folder_t folder, const char* path) {
  return folder.length && strncmp(path, folder.path, folder.length) == 0;
}

// Whether `path` lies under the folder's child `name`.
static bool child_holds(folder_t folder, const char* name, const char* path) {
  size_t length = strlen(name);
  return holds(folder, path) && strncmp(path + folder.length, name, length) == 0 &&
         is_separator(path[folder.length + length]);
}

static bool lies_under(const char* path, const char* folder) {
  size_t length = strlen(folder);
  return strncmp(path, folder, length) == 0 &&
         (length == brolly_path_folder_length(folder) || is_separator(path[length]));
}

static bool has_marker(folder_t store) {
  char* path = malloc(store.length + sizeof(SHARED_BLOBS_MARKER));
  if (!path) return false;
  memcpy(path, store.path, store.length);
  memcpy(path + store.length, SHARED_BLOBS_MARKER, sizeof(SHARED_BLOBS_MARKER));
  char* found = NULL;
  brolly_status_free(brolly_os_real_path(path, &found));
  bool exists = found != NULL;
  free(found);
  free(path);
  return exists;
}

static bool is_repository_blob(const char* path, const char* real_folder) {
  folder_t repository = parent_of(folder_of(path));
  return child_holds(repository, "blobs", path) &&
         child_holds(repository, "snapshots", real_folder);
}

static bool is_shared_blob(const char* path, const char* real_folder, const char* real_model) {
  folder_t store = parent_of(folder_of(path));
  folder_t cache = parent_of(store);
  return child_holds(cache, "blobs", path) &&
         (holds(cache, real_folder) || holds(cache, real_model)) && has_marker(store);
}

static bool is_near(const char* path, const char* real_folder, const char* real_model) {
  return lies_under(path, real_folder) || holds(folder_of(real_model), path) ||
         is_repository_blob(path, real_folder) || is_shared_blob(path, real_folder, real_model);
}

bool brolly_is_confined(const char* real_path, const char* folder, const char* model_path) {
  char* real_folder = NULL;
  char* real_model = NULL;
  brolly_status_free(brolly_os_real_path(folder, &real_folder));
  if (model_path[0]) brolly_status_free(brolly_os_real_path(model_path, &real_model));
  bool confined = real_folder && is_near(real_path, real_folder, real_model ? real_model : "");
  free(real_folder);
  free(real_model);
  return confined;
}
