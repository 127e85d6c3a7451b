#include "src/base/trace.h"

#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "src/base/json.h"
#include "src/base/os.h"
#include "src/base/thread.h"

// Each event overwrites this, and writes it again.
#define ENDING "\n]\n"

static brolly_mutex_t mutex;
static FILE* _Atomic file;
static atomic_uint threads_seen;

static brolly_status_t create_file(const char* path) {
  FILE* created = brolly_os_create_stream(path);
  const char* empty =
      "[{\"ph\": \"M\", \"pid\": 1, \"name\": \"process_name\", \"args\": {\"name\": "
      "\"brolly\"}}" ENDING;
  if (created && fputs(empty, created) >= 0 && fflush(created) == 0) {
    file = created;
    return NULL;
  }
  brolly_status_t status =
      brolly_error(BROLLY_IO_ERROR, "cannot write the trace '%s': %s; change or unset BROLLY_TRACE",
                   path, strerror(errno));
  if (created) (void)fclose(created);
  return status;
}

brolly_status_t brolly_trace_start(void) {
  const char* path = brolly_environment("BROLLY_TRACE");
  if (!path) return NULL;
  brolly_mutex_lock(&mutex);
  brolly_status_t status = file ? NULL : create_file(path);
  brolly_mutex_unlock(&mutex);
  return status;
}

bool brolly_is_tracing(void) {
  return atomic_load_explicit(&file, memory_order_relaxed) != NULL;
}

// By hand, since the locale may have another decimal point.
static void print_microseconds(brolly_json_t* json, const char* key, uint64_t nanoseconds) {
  brolly_json_print(json, ", \"%s\": %" PRIu64 ".%03" PRIu64, key, nanoseconds / 1000,
                    nanoseconds % 1000);
}

static void print_event(brolly_json_t* json, const brolly_trace_event_t* event) {
  static _Thread_local unsigned thread;
  if (!thread) thread = ++threads_seen;
  brolly_json_print(json, ",\n{\"ph\": \"X\", \"pid\": 1, \"tid\": %u", thread);
  brolly_json_string(json, ", \"cat\": ", event->category);
  brolly_json_string(json, ", \"name\": ", event->name);
  print_microseconds(json, "ts", event->start);
  print_microseconds(json, "dur", event->end - event->start);
  brolly_json_print(json, ", \"args\": {\"bytes\": %" PRIu64, event->bytes);
  brolly_json_print(json, ", \"operations\": %" PRIu64, event->operations);
  if (event->model) brolly_json_print(json, ", \"model\": %" PRId32, event->model);
  if (event->step) brolly_json_print(json, ", \"step\": %" PRId32, event->step);
  if (event->last_step) {
    brolly_json_print(json, ", \"last_step\": %" PRId32 ", \"offset\": %" PRIu64, event->last_step,
                      event->offset);
  }
  if (event->node) brolly_json_string(json, ", \"node\": ", event->node);
  brolly_json_print(json, "}}" ENDING);
}

void brolly_trace(brolly_trace_event_t event) {
  if (!brolly_is_tracing()) return;
  brolly_json_t json = {0};
  print_event(&json, &event);
  json = (brolly_json_t){.buffer = malloc(json.length + 1), .capacity = json.length + 1};
  if (!json.buffer) return;
  print_event(&json, &event);
  brolly_mutex_lock(&mutex);
  if (fseek(file, -(long)strlen(ENDING), SEEK_END) == 0) {
    (void)fputs(json.buffer, file);
    (void)fflush(file);
  }
  brolly_mutex_unlock(&mutex);
  free(json.buffer);
}

void brolly_trace_now(brolly_trace_event_t event) {
  if (!brolly_is_tracing()) return;
  event.start = event.end = brolly_now();
  brolly_trace(event);
}
