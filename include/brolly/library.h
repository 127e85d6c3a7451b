// Facts about the library as a whole.
#ifndef BROLLY_LIBRARY_H_
#define BROLLY_LIBRARY_H_

#include <stddef.h>
#include <stdint.h>

#include "brolly/status.h"

#ifdef __cplusplus
extern "C" {
#endif

BROLLY_API const char* brolly_version(void);

// Writes a JSON report of the backends and devices, with the reason for each that cannot be used.
// `out_size` receives the size needed, terminator included. With a capacity of zero that is all
// that happens; with any other that is too small, the result is BROLLY_OUT_OF_RANGE.
BROLLY_API brolly_status_t brolly_describe_devices(char* buffer, size_t capacity, size_t* out_size);

// Reads a process-wide counter, which only rises: runs.cpu, runs.cuda, runs.hip, launches,
// graph.builds, graph.patches, graph.replays, driver_allocations, bytes_to_device, bytes_to_host or
// weight_bytes_loaded.
BROLLY_API brolly_status_t brolly_counter(const char* name, uint64_t* out_value);

#ifdef __cplusplus
}
#endif

#endif  // BROLLY_LIBRARY_H_
