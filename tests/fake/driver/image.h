// Reads cubins, PTX and AMD code objects, as far as a loader must.
#ifndef BROLLY_TESTS_FAKE_DRIVER_IMAGE_H_
#define BROLLY_TESTS_FAKE_DRIVER_IMAGE_H_

#include "tests/fake/driver/state.h"

// A size is -1 where the format does not give it.
typedef struct kernel_needs_t {
  int argument_bytes;
  int static_shared_bytes;
} kernel_needs_t;

// Refuses an image that the driver's chip cannot run.
result_t check_image(const void* image, size_t* out_size);
bool find_in_image(const void* image, const char* name, kernel_needs_t* out_needs);

#endif  // BROLLY_TESTS_FAKE_DRIVER_IMAGE_H_
