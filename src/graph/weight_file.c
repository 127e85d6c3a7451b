#include "src/graph/weight_file.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "src/base/os.h"
#include "src/graph/confinement.h"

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

static brolly_status_t open_path(brolly_weight_file_t* file, const char* path) {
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
  if (brolly_location_climbs_out(file->location)) return leaves_folder();
  brolly_graph_t* graph = file->graph;
  int length = (int)brolly_path_folder_length(graph->model_path);
  const char* folder = length ? brolly_graph_text(graph, "%.*s", length, graph->model_path) : "./";
  const char* path = folder ? brolly_graph_text(graph, "%s%s", folder, file->location) : NULL;
  if (!path) return brolly_out_of_host_memory();

  // Only for comparing: Windows may give it in a form that cannot be opened.
  char* real_path;
  BROLLY_TRY(brolly_os_real_path(path, &real_path));
  brolly_status_t status = brolly_is_confined(real_path, folder, graph->model_path)
                               ? open_path(file, path)
                               : leaves_folder();
  free(real_path);
  if (status) return status;
  brolly_weight_file_t** slot = &graph->files->open[graph->files->opened++ % MAX_OPEN_FILES];
  close_file(*slot);
  *slot = file;
  return NULL;
}

const char* brolly_weight_file_location(const brolly_weight_file_t* file) {
  return file->location;
}

brolly_status_t brolly_weight_file_open(const brolly_value_t* constant, brolly_file_t** out_file) {
  *out_file = NULL;
  brolly_weight_file_t* file = constant->constant.file;
  if (!file->file) {
    BROLLY_TRY(brolly_status_prefix(open_file(file), "weight file '%s'", file->location));
  }
  uint64_t offset = constant->constant.offset;
  size_t bytes = brolly_stored_bytes(&constant->constant);
  if (offset > file->bytes || bytes > file->bytes - offset) {
    return brolly_error(BROLLY_OUT_OF_RANGE,
                        "weight file '%s' is truncated: it has %" PRIu64
                        " bytes, but '%s' takes %zu from offset %" PRIu64 "; fetch it again",
                        file->location, file->bytes, constant->name, bytes, offset);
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
