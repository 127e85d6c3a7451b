// The library's version, and its report of devices.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/images.h"
#include "src/base/json.h"
#include "src/prims/core/modules.h"
#include "src/runtime/device.h"

// Consumes the reason.
static void print_verdict(brolly_json_t* writer, const char* key, brolly_status_t reason) {
  brolly_json_print(writer, ", \"%s\": %s", key, reason ? "false" : "true");
  brolly_json_string(writer, ", \"reason\": ", reason ? brolly_status_message(reason) : "");
  brolly_status_free(reason);
}

static void print_device(brolly_json_t* writer, brolly_backend_t backend, int32_t device_id) {
  brolly_device_info_t info = {.size = sizeof(info)};
  brolly_status_t reason = brolly_device_query(backend, device_id, &info);
  brolly_json_print(writer, "{\"backend\": \"%s\", \"device_id\": %d", brolly_backend_name(backend),
                    device_id);
  brolly_json_string(writer, ", \"name\": ", info.name);
  brolly_json_string(writer, ", \"architecture\": ", info.architecture);
  brolly_json_string(writer, ", \"pci_address\": ", info.pci_address);
  brolly_json_print(writer, ", \"memory_bytes\": %" PRIu64, info.memory_bytes);
  brolly_json_print(writer, ", \"integrated\": %s", info.integrated ? "true" : "false");
  print_verdict(writer, "usable", reason ? reason : brolly_check_images(&info));
  brolly_json_print(writer, "}");
}

static void print_report(brolly_json_t* writer) {
  brolly_json_print(writer, "{\"version\": \"%s\", \"built_for\": [", brolly_version());
  for (const brolly_kernel_image_t* image = brolly_kernel_images; image->architecture; image++) {
    bool first = image == brolly_kernel_images;
    if (first || strcmp(image->architecture, image[-1].architecture) != 0) {
      brolly_json_string(writer, first ? "" : ", ", image->architecture);
    }
  }
  brolly_json_print(writer, "], \"backends\": [");
  int32_t counts[BROLLY_BACKEND_COUNT];
  for (int backend = 0; backend < BROLLY_BACKEND_COUNT; backend++) {
    brolly_json_string(writer,
                       backend ? ", {\"name\": " : "{\"name\": ", brolly_backend_name(backend));
    print_verdict(writer, "available", brolly_device_count(backend, &counts[backend]));
    char* library = backend == BROLLY_BACKEND_CPU ? NULL : brolly_gpu_library_path(backend);
    if (library) brolly_json_string(writer, ", \"library\": ", library);
    free(library);
    brolly_json_print(writer, "}");
  }
  brolly_json_print(writer, "], \"devices\": [");
  const char* separator = "";
  for (int backend = 0; backend < BROLLY_BACKEND_COUNT; backend++) {
    for (int32_t device_id = 0; device_id < counts[backend]; device_id++) {
      brolly_json_print(writer, "%s", separator);
      print_device(writer, backend, device_id);
      separator = ", ";
    }
  }
  brolly_json_print(writer, "]}");
}

const char* brolly_version(void) {
  return BROLLY_VERSION_STRING;
}

brolly_status_t brolly_describe_devices(char* buffer, size_t capacity, size_t* out_size) {
  if (out_size) *out_size = 0;
  BROLLY_BEGIN_CALL(out_size && (buffer || !capacity));
  brolly_json_t writer = {buffer, capacity};
  print_report(&writer);
  *out_size = writer.length + 1;
  if (!capacity || *out_size <= capacity) return NULL;
  return brolly_error(BROLLY_OUT_OF_RANGE, "the report needs %zu bytes, and the buffer has %zu",
                      *out_size, capacity);
}
