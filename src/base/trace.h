// The trace that BROLLY_TRACE asks for: one file for the process, in the JSON format that Perfetto
// opens. It is whole after every event. Any thread may call these.
#ifndef BROLLY_BASE_TRACE_H_
#define BROLLY_BASE_TRACE_H_

#include <stdbool.h>
#include <stdint.h>

#include "src/base/status.h"

typedef struct brolly_trace_event_t {
  const char* category;  // "load", "run", "kernel" or "copy"
  const char* name;
  const char* node;  // may be NULL
  uint64_t start;    // times of brolly_now
  uint64_t end;
  uint64_t bytes;  // loaded or copied; for a kernel, the size of its primitive's weight
} brolly_trace_event_t;

// Creates the file if the variable is set and that has not been done.
brolly_status_t brolly_trace_start(void);

bool brolly_is_tracing(void);

// Does nothing unless tracing. An event that cannot be written is lost.
void brolly_trace(brolly_trace_event_t event);

#endif  // BROLLY_BASE_TRACE_H_
