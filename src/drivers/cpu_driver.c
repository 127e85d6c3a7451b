// The CPU as a device. A stream is a team of threads.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "src/base/os.h"
#include "src/drivers/cpu_team.h"
#include "src/drivers/driver.h"

#if defined(__x86_64__)
#define ARCHITECTURE "x86_64"
#elif defined(__aarch64__)
#define ARCHITECTURE "aarch64"
#else
#define ARCHITECTURE "generic"
#endif

#define MAX_SCRATCH_BYTES (1U << 30)

// What lavapipe, Mesa's Vulkan driver for the CPU, puts at the start of the files that it exports.
typedef struct lavapipe_header_t {
  uint64_t file_bytes;
  uint64_t data_offset;
} lavapipe_header_t;

static brolly_status_t count(brolly_backend_t backend, int32_t* out_count) {
  (void)backend;
  *out_count = 1;
  return NULL;
}

static brolly_status_t query(brolly_backend_t backend, int32_t device_id,
                             brolly_device_info_t* out_info) {
  brolly_host_t host = brolly_host_describe();
  *out_info = (brolly_device_info_t){
      .backend = backend,
      .device_id = device_id,
      .architecture = ARCHITECTURE,
      .processors = host.cores,
      .wave_size = 1,
      .max_shared_bytes = MAX_SCRATCH_BYTES,
      .memory_bytes = host.memory_bytes,
      .integrated = 1,
#ifndef _WIN32
      .memory_handles = 1U << BROLLY_MEMORY_HANDLE_VULKAN_FD,
#endif
  };
  snprintf(out_info->name, sizeof(out_info->name), "%s", host.name);
  return NULL;
}

static brolly_status_t open_cpu(const brolly_device_info_t* info, brolly_context_t** out_context) {
  brolly_context_t* context = malloc(sizeof(*context));
  if (!context) return brolly_status_from_code(BROLLY_OUT_OF_MEMORY);
  *context = (brolly_context_t){&brolly_cpu_driver, *info};
  *out_context = context;
  return NULL;
}

static void close_cpu(brolly_context_t* context) {
  free(context);
}

static brolly_status_t allocate(brolly_context_t* context, brolly_memory_kind_t kind, size_t bytes,
                                void** out_memory) {
  (void)kind;
  // A system that overcommits would grant more, and end the process when it is used.
  *out_memory = bytes <= context->info.memory_bytes ? brolly_aligned_allocate(bytes) : NULL;
  if (*out_memory) return NULL;
  return brolly_error(BROLLY_OUT_OF_MEMORY,
                      "out of memory: cannot allocate %zu bytes on a host with %" PRIu64 " MiB",
                      bytes, context->info.memory_bytes >> 20);
}

static void free_memory(brolly_context_t* context, brolly_memory_kind_t kind, void* memory) {
  (void)context;
  (void)kind;
  brolly_aligned_free(memory);
}

static brolly_status_t import_memory(brolly_context_t* context,
                                     const brolly_memory_import_desc_t* desc,
                                     brolly_mapping_t* out_mapping) {
  (void)context;
  uint64_t file_bytes;
  lavapipe_header_t header = {0};
  BROLLY_TRY(brolly_status_prefix(brolly_os_file_bytes(desc->handle, &file_bytes),
                                  "the CPU cannot map descriptor %" PRIdPTR, desc->handle));
  if (file_bytes >= sizeof(header)) {
    BROLLY_TRY(brolly_os_read(desc->handle, 0, &header, sizeof(header)));
  }
  if (header.file_bytes != file_bytes || header.data_offset < sizeof(header) ||
      header.data_offset > file_bytes || header.data_offset % 64) {
    return brolly_error(BROLLY_UNSUPPORTED,
                        "the CPU imports only memory that lavapipe exported; use the GPU's device");
  }
  if (desc->bytes > file_bytes - header.data_offset) {
    return brolly_error(BROLLY_OUT_OF_RANGE, "the memory holds %" PRIu64 " bytes, not %" PRIu64,
                        file_bytes - header.data_offset, desc->bytes);
  }
  out_mapping->object_bytes = header.data_offset + desc->bytes;
  BROLLY_TRY(brolly_os_map(desc->handle, out_mapping->object_bytes, &out_mapping->object));
  out_mapping->address = (char*)out_mapping->object + header.data_offset;
  return NULL;
}

static void release_mapping(brolly_context_t* context, const brolly_mapping_t* mapping) {
  (void)context;
  brolly_os_unmap(mapping->object, mapping->object_bytes);
}

static brolly_status_t create_stream(brolly_context_t* context, uint32_t cpu_threads,
                                     void** out_stream) {
  brolly_cpu_team_t* team;
  BROLLY_TRY(brolly_cpu_team_create(cpu_threads ? cpu_threads : context->info.processors, &team));
  *out_stream = team;
  return NULL;
}

static void destroy_stream(brolly_context_t* context, void* stream) {
  (void)context;
  brolly_cpu_team_destroy(stream);
}

static void forget_threads(brolly_context_t* context, void* stream) {
  (void)context;
  brolly_cpu_team_forget_threads(stream);
}

static brolly_status_t finish(brolly_context_t* context, void* stream) {
  (void)context;
  (void)stream;
  return NULL;
}

static brolly_status_t copy(brolly_context_t* context, void* stream, brolly_direction_t direction,
                            void* target, const void* source, size_t bytes) {
  (void)direction;
  memmove(target, source, bytes);
  return finish(context, stream);
}

void brolly_fill_host(void* target, size_t bytes, uint32_t pattern, size_t pattern_bytes) {
  if (pattern_bytes == 1) {
    memset(target, (uint8_t)pattern, bytes);
  } else if (pattern_bytes == 2) {
    for (size_t i = 0; i < bytes / 2; i++) ((uint16_t*)target)[i] = (uint16_t)pattern;
  } else {
    for (size_t i = 0; i < bytes / 4; i++) ((uint32_t*)target)[i] = pattern;
  }
}

static brolly_status_t fill(brolly_context_t* context, void* stream, void* target, size_t bytes,
                            uint32_t pattern, size_t pattern_bytes) {
  brolly_fill_host(target, bytes, pattern, pattern_bytes);
  return finish(context, stream);
}

static brolly_status_t launch(brolly_context_t* context, void* stream,
                              const brolly_launch_t* launches, size_t launch_count,
                              brolly_launch_mode_t mode) {
  (void)context;
  (void)mode;
  return brolly_cpu_team_run(stream, launches, launch_count);
}

const brolly_driver_t brolly_cpu_driver = {
    .synchronous = true,
    .count = count,
    .query = query,
    .open = open_cpu,
    .close = close_cpu,
    .allocate = allocate,
    .free = free_memory,
    .import_memory = import_memory,
    .release_mapping = release_mapping,
    .create_stream = create_stream,
    .destroy_stream = destroy_stream,
    .finish = finish,
    .copy = copy,
    .fill = fill,
    .launch = launch,
    .forget_threads = forget_threads,
};
