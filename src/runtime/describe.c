// The library's version, and its report of devices.
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "kernels/images.h"
#include "src/runtime/device.h"
#include "src/runtime/engine_kernels.h"

// Counts all that is written, and stores what fits.
typedef struct writer_t {
  char* buffer;
  size_t capacity;
  size_t length;
} writer_t;

__attribute__((format(printf, 2, 3))) static void print(writer_t* writer, const char* format, ...) {
  size_t room = writer->length < writer->capacity ? writer->capacity - writer->length : 0;
  va_list arguments;
  va_start(arguments, format);
  writer->length +=
      vsnprintf(room ? writer->buffer + writer->length : NULL, room, format, arguments);
  va_end(arguments);
}

// The length of the well-formed UTF-8 sequence of several bytes at `text`, or zero.
static int sequence_length(const unsigned char* text) {
  if (text[0] < 0xc2 || text[0] > 0xf4) return 0;
  int length = 2 + (text[0] >= 0xe0) + (text[0] >= 0xf0);
  uint32_t point = text[0] & 0x7f >> length;
  for (int i = 1; i < length; i++) {
    if ((text[i] & 0xc0) != 0x80) return 0;
    point = point << 6 | (text[i] & 0x3f);
  }
  static const uint32_t lowest[] = {0, 0, 0x80, 0x800, 0x10000};
  return point >= lowest[length] && point <= 0x10ffff && point >> 11 != 0x1b ? length : 0;
}

// Reasons can quote the user's paths, which need not be UTF-8.
static void print_string(writer_t* writer, const char* before, const char* value) {
  print(writer, "%s\"", before);
  for (const unsigned char* text = (const unsigned char*)value; *text; text++) {
    int length = sequence_length(text);
    if (length) {
      print(writer, "%.*s", length, text);
      text += length - 1;
    } else if (*text < ' ' || *text > '~' || *text == '"' || *text == '\\') {
      print(writer, "\\u%04x", *text < 0x80 ? *text : 0xfffd);
    } else {
      print(writer, "%c", *text);
    }
  }
  print(writer, "\"");
}

// Ends an object, and consumes the reason.
static void print_verdict(writer_t* writer, const char* key, brolly_status_t reason) {
  print(writer, ", \"%s\": %s", key, reason ? "false" : "true");
  print_string(writer, ", \"reason\": ", reason ? brolly_status_message(reason) : "");
  print(writer, "}");
  brolly_status_free(reason);
}

static void print_device(writer_t* writer, brolly_backend_t backend, int32_t device_id) {
  brolly_device_info_t info = {.size = sizeof(info)};
  brolly_status_t reason = brolly_device_query(backend, device_id, &info);
  print(writer, "{\"backend\": \"%s\", \"device_id\": %d", brolly_backend_name(backend), device_id);
  print_string(writer, ", \"name\": ", info.name);
  print_string(writer, ", \"architecture\": ", info.architecture);
  print_string(writer, ", \"pci_address\": ", info.pci_address);
  print(writer, ", \"memory_bytes\": %" PRIu64, info.memory_bytes);
  print_verdict(writer, "usable", reason ? reason : brolly_engine_kernels_check(&info));
}

static void print_report(writer_t* writer) {
  print(writer, "{\"version\": \"%s\", \"built_for\": [", brolly_version());
  for (const brolly_kernel_image_t* image = brolly_kernel_images; image->architecture; image++) {
    bool first = image == brolly_kernel_images;
    if (first || strcmp(image->architecture, image[-1].architecture) != 0) {
      print_string(writer, first ? "" : ", ", image->architecture);
    }
  }
  print(writer, "], \"backends\": [");
  int32_t counts[BROLLY_BACKEND_COUNT];
  for (int backend = 0; backend < BROLLY_BACKEND_COUNT; backend++) {
    print_string(writer, backend ? ", {\"name\": " : "{\"name\": ", brolly_backend_name(backend));
    print_verdict(writer, "available", brolly_device_count(backend, &counts[backend]));
  }
  print(writer, "], \"devices\": [");
  const char* separator = "";
  for (int backend = 0; backend < BROLLY_BACKEND_COUNT; backend++) {
    for (int32_t device_id = 0; device_id < counts[backend]; device_id++) {
      print(writer, "%s", separator);
      print_device(writer, backend, device_id);
      separator = ", ";
    }
  }
  print(writer, "]}");
}

const char* brolly_version(void) {
  return BROLLY_VERSION_STRING;
}

brolly_status_t brolly_describe_devices(char* buffer, size_t capacity, size_t* out_size) {
  if (out_size) *out_size = 0;
  BROLLY_BEGIN_CALL(out_size && (buffer || !capacity));
  writer_t writer = {buffer, capacity};
  print_report(&writer);
  *out_size = writer.length + 1;
  if (!capacity || *out_size <= capacity) return NULL;
  return brolly_error(BROLLY_OUT_OF_RANGE, "the report needs %zu bytes, and the buffer has %zu",
                      *out_size, capacity);
}
