// How every brolly call reports failure. The library never aborts, exits or prints.
#ifndef BROLLY_STATUS_H_
#define BROLLY_STATUS_H_

#if defined(_WIN32) && defined(BROLLY_BUILDING_LIBRARY)
#define BROLLY_API __declspec(dllexport)
#elif defined(_WIN32)
#define BROLLY_API
#else
#define BROLLY_API __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
extern "C" {
#endif

// Values never change. Later releases may add some, up to 255.
typedef enum brolly_code_t {
  BROLLY_OK = 0,
  BROLLY_INVALID_ARGUMENT = 1,
  BROLLY_OUT_OF_RANGE = 2,
  BROLLY_OUT_OF_MEMORY = 3,
  BROLLY_NOT_FOUND = 4,
  BROLLY_UNSUPPORTED = 5,
  BROLLY_UNAVAILABLE = 6,
  BROLLY_IO_ERROR = 7,
  BROLLY_DRIVER_ERROR = 8,
  BROLLY_DEVICE_LOST = 9,
  BROLLY_INTERNAL = 10,
  BROLLY_TIMED_OUT = 11,
  BROLLY_CANCELLED = 12,
  BROLLY_WOULD_BLOCK = 13,
  BROLLY_WRONG_DEVICE = 14,
  BROLLY_WRONG_USAGE = 15,
  BROLLY_ACCESS_DENIED = 16,
  BROLLY_INVALID_STATE = 17,
} brolly_code_t;

// NULL means success. The receiver of any other status owns it and ends it with
// brolly_status_free. A status is immutable, so any thread may read it.
typedef struct brolly_status_impl_t* brolly_status_t;

BROLLY_API brolly_code_t brolly_status_code(brolly_status_t status);

// The cause and, where there is one, the remedy. Never NULL; lives as long as the status.
BROLLY_API const char* brolly_status_message(brolly_status_t status);

// Accepts NULL.
BROLLY_API void brolly_status_free(brolly_status_t status);

#ifdef __cplusplus
}
#endif

#endif  // BROLLY_STATUS_H_
