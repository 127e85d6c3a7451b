#include "src/graph/weight_file.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "src/base/os.h"

// Some exporters write a file for each tensor, so the oldest are closed again.
#define MAX_OPEN_FILES 64
#define FILE_BUCKETS 1024

struct brolly_weight_file_t {
  brolly_graph_t* graph;
  const char* location;
  brolly_weight_file_t* next;  // in its bucket
  brolly_file_t* file;         // NULL while closed
  brolly_os_handle_t handle;
  uint64_t bytes;
};

struct brolly_weight_files_t {
  brolly_weight_file_t* buckets[FILE_BUCKETS];
  brolly_weight_file_t* open[MAX_OPEN_FILES];
  size_t opened;
};

brolly_status_t brolly_weight_file_find(brolly_graph_t* graph, const char* location,
                                        brolly_weight_file_t** out_file) {
  *out_file = NULL;
  if (!graph->files) graph->files = brolly_graph_allocate(graph, 1, sizeof(*graph->files));
  if (!graph->files) return brolly_out_of_host_memory();
  brolly_weight_file_t** bucket = &graph->files->buckets[brolly_hash_text(location) % FILE_BUCKETS];
  for (*out_file = *bucket; *out_file; *out_file = (*out_file)->next) {
    if (strcmp((*out_file)->location, location) == 0) return NULL;
  }
  brolly_weight_file_t* file = brolly_graph_allocate(graph, 1, sizeof(*file));
  const char* copy = brolly_arena_copy_string(&graph->arena, location);
  if (!file || !copy) return brolly_out_of_host_memory();
  *file = (brolly_weight_file_t){.graph = graph, .location = copy, .next = *bucket};
  *out_file = *bucket = file;
  return NULL;
}

// Whether the real path `path` lies under the real folder that holds `neighbour`.
static bool lies_beside(const char* path, const char* neighbour) {
  return strncmp(path, neighbour, brolly_path_folder_length(neighbour)) == 0;
}

static bool lies_under(const char* path, const char* folder) {
  size_t length = strlen(folder);
  return strncmp(path, folder, length) == 0 &&
         (length == brolly_path_folder_length(folder) ||
          (path[length] && strchr(BROLLY_PATH_SEPARATORS, path[length])));
}

static bool climbs_out(const char* location) {
  if (location[0] && strchr(BROLLY_PATH_SEPARATORS, location[0])) return true;
  if (brolly_path_is_absolute(location)) return true;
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

// Links may lead to the model's folder, or to that of the file which the model itself links to: a
// Hugging Face snapshot is a folder of links into one folder of blobs.
static bool is_confined(const char* real_path, const char* folder, const char* model_path) {
  char* real_folder = NULL;
  char* real_model = NULL;
  brolly_status_free(brolly_os_real_path(folder, &real_folder));
  if (model_path[0]) brolly_status_free(brolly_os_real_path(model_path, &real_model));
  bool confined = (real_folder && lies_under(real_path, real_folder)) ||
                  (real_model && lies_beside(real_path, real_model));
  free(real_folder);
  free(real_model);
  return confined;
}

static brolly_status_t open_real_path(brolly_weight_file_t* file, const char* path) {
  BROLLY_TRY(brolly_os_open(path, BROLLY_OS_READ, &file->handle));
  brolly_status_t status = brolly_os_file_bytes(file->handle, &file->bytes);
  if (!status) status = brolly_file_open(path, BROLLY_ACCESS_READ, 0, &file->file);
  if (status) brolly_os_close(file->handle);
  return status;
}

static void close_file(brolly_weight_file_t* file) {
  if (!file || !file->file) return;
  brolly_file_release(file->file);
  brolly_os_close(file->handle);
  file->file = NULL;
}

static brolly_status_t leaves_folder(void) {
  return brolly_error(BROLLY_INVALID_ARGUMENT,
                      "the path leads outside the model's folder; keep weights beside the model");
}

static brolly_status_t open_file(brolly_weight_file_t* file) {
  if (climbs_out(file->location)) return leaves_folder();
  brolly_graph_t* graph = file->graph;
  int length = (int)brolly_path_folder_length(graph->model_path);
  const char* folder = length ? brolly_graph_text(graph, "%.*s", length, graph->model_path) : "./";
  const char* path = folder ? brolly_graph_text(graph, "%s%s", folder, file->location) : NULL;
  if (!path) return brolly_out_of_host_memory();

  char* real_path;
  BROLLY_TRY(brolly_os_real_path(path, &real_path));
  brolly_status_t status = is_confined(real_path, folder, graph->model_path)
                               ? open_real_path(file, real_path)
                               : leaves_folder();
  free(real_path);
  if (status) return status;
  brolly_weight_file_t** slot = &graph->files->open[graph->files->opened++ % MAX_OPEN_FILES];
  close_file(*slot);
  *slot = file;
  return NULL;
}

brolly_status_t brolly_weight_file_open(const brolly_value_t* constant, brolly_file_t** out_file) {
  *out_file = NULL;
  brolly_weight_file_t* file = constant->constant.file;
  if (!file->file) {
    BROLLY_TRY(brolly_status_prefix(open_file(file), "weight file '%s'", file->location));
  }
  uint64_t offset = constant->constant.offset;
  if (offset > file->bytes || constant->constant.bytes > file->bytes - offset) {
    return brolly_error(BROLLY_OUT_OF_RANGE,
                        "weight file '%s' is truncated: it has %" PRIu64
                        " bytes, but '%s' takes %zu from offset %" PRIu64 "; fetch it again",
                        file->location, file->bytes, constant->name, constant->constant.bytes,
                        offset);
  }
  *out_file = file->file;
  return NULL;
}

brolly_status_t brolly_weight_file_read(const brolly_value_t* constant, size_t offset, size_t bytes,
                                        void* out_data) {
  brolly_file_t* opened;
  BROLLY_TRY(brolly_weight_file_open(constant, &opened));
  const brolly_weight_file_t* file = constant->constant.file;
  return brolly_status_prefix(
      brolly_os_read(file->handle, constant->constant.offset + offset, out_data, bytes),
      "weight file '%s'", file->location);
}

void brolly_weight_files_close(brolly_graph_t* graph) {
  if (!graph->files) return;
  for (size_t index = 0; index < MAX_OPEN_FILES; ++index) {
    close_file(graph->files->open[index]);
    graph->files->open[index] = NULL;
  }
}
