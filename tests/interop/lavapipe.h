// One exportable Vulkan buffer on lavapipe. Reads and writes are commands on Vulkan's queue, and
// have ended on return.
#ifndef BROLLY_TESTS_INTEROP_LAVAPIPE_H_
#define BROLLY_TESTS_INTEROP_LAVAPIPE_H_

#include <stddef.h>

// Returns the memory's descriptor, which the caller closes.
int lavapipe_start(size_t bytes);
void lavapipe_stop(void);

// Offsets and sizes are multiples of four.
void lavapipe_write(size_t offset, const void* data, size_t bytes);
void lavapipe_read(size_t offset, void* out_data, size_t bytes);

#endif  // BROLLY_TESTS_INTEROP_LAVAPIPE_H_
