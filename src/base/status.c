#include "src/base/status.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "src/base/checked.h"

// A status whose address is at most this is a bare code.
#define MAX_CODE 255

struct brolly_status_impl_t {
  atomic_size_t references;
  brolly_code_t code;
  char message[];
};

static bool has_message(brolly_status_t status) {
  return (uintptr_t)status > MAX_CODE;
}

// The message is the formatted text, then ": " and `cause` if there is one. NULL without memory.
__attribute__((format(printf, 3, 0))) static brolly_status_t compose(brolly_code_t code,
                                                                     const char* cause,
                                                                     const char* format,
                                                                     va_list arguments) {
  va_list measured;
  va_copy(measured, arguments);
  int length = vsnprintf(NULL, 0, format, measured);
  va_end(measured);
  if (length < 0) return NULL;
  size_t capacity = (size_t)length + (cause ? strlen(cause) + 2 : 0) + 1;
  brolly_status_t status = malloc(sizeof(*status) + capacity);
  if (!status) return NULL;
  atomic_init(&status->references, 1);
  status->code = code;
  vsnprintf(status->message, capacity, format, arguments);
  if (cause) snprintf(status->message + length, capacity - length, ": %s", cause);
  return status;
}

brolly_status_t brolly_status_from_code(brolly_code_t code) {
  return (brolly_status_t)(uintptr_t)(code == BROLLY_OK ? BROLLY_INTERNAL : code);
}

brolly_status_t brolly_error(brolly_code_t code, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  brolly_status_t status = compose(code, NULL, format, arguments);
  va_end(arguments);
  return status ? status : brolly_status_from_code(code);
}

brolly_status_t brolly_status_prefix(brolly_status_t status, const char* format, ...) {
  if (!status) return NULL;
  va_list arguments;
  va_start(arguments, format);
  brolly_status_t longer =
      compose(brolly_status_code(status), brolly_status_message(status), format, arguments);
  va_end(arguments);
  return brolly_status_join(longer, status);
}

brolly_status_t brolly_status_share(brolly_status_t status) {
  if (has_message(status)) atomic_fetch_add_explicit(&status->references, 1, memory_order_relaxed);
  return status;
}

brolly_status_t brolly_status_join(brolly_status_t first, brolly_status_t second) {
  if (!first) return second;
  brolly_status_free(second);
  return first;
}

brolly_code_t brolly_status_code(brolly_status_t status) {
  return has_message(status) ? status->code : (brolly_code_t)(uintptr_t)status;
}

const char* brolly_status_message(brolly_status_t status) {
  static const char* const stock[] = {
      [BROLLY_OK] = "success",
      [BROLLY_INVALID_ARGUMENT] = "invalid argument",
      [BROLLY_OUT_OF_RANGE] = "out of range",
      [BROLLY_OUT_OF_MEMORY] = "out of memory",
      [BROLLY_NOT_FOUND] = "not found",
      [BROLLY_UNSUPPORTED] = "not supported",
      [BROLLY_UNAVAILABLE] = "not available",
      [BROLLY_IO_ERROR] = "input or output failed",
      [BROLLY_DRIVER_ERROR] = "the GPU driver failed",
      [BROLLY_DEVICE_LOST] = "the device is lost; restart the process",
      [BROLLY_INTERNAL] = "internal error",
      [BROLLY_TIMED_OUT] = "timed out",
      [BROLLY_CANCELLED] = "the operation was cancelled",
      [BROLLY_WOULD_BLOCK] = "the queue is full; wait for room, or create it with more capacity",
      [BROLLY_WRONG_DEVICE] = "the object belongs to another device",
      [BROLLY_WRONG_USAGE] = "the buffer does not allow this usage",
      [BROLLY_ACCESS_DENIED] = "access denied",
      [BROLLY_INVALID_STATE] = "the object's state does not allow this",
  };
  if (has_message(status)) return status->message;
  return (uintptr_t)status < BROLLY_COUNT_OF(stock) ? stock[(uintptr_t)status] : "failed";
}

void brolly_status_free(brolly_status_t status) {
  if (has_message(status) && atomic_fetch_sub(&status->references, 1) == 1) free(status);
}
