// The trace that BROLLY_TRACE asks for: one file for the process, in the JSON format that Perfetto
// opens. It is whole after every event. Any thread may call these.
#ifndef BROLLY_BASE_TRACE_H_
#define BROLLY_BASE_TRACE_H_

#include <stdbool.h>
#include <stdint.h>

#include "src/base/status.h"

typedef struct brolly_trace_event_t {
  const char* category;  // docs/manual/tracing.md lists them
  const char* name;
  const char* node;  // may be NULL
  uint64_t start;    // times of brolly_now
  uint64_t end;
  uint64_t bytes;       // loaded or copied; for a product's kernel, the size of its weight
  uint64_t operations;  // of a product's kernel: its multiplications and additions
  // Models, and the steps of each, count from 1; 0 where there is none.
  int32_t model;
  int32_t step;
  int32_t last_step;  // until which a block of memory is held
  uint64_t offset;    // of that block
} brolly_trace_event_t;

// Creates the file if the variable is set and that has not been done.
brolly_status_t brolly_trace_start(void);

bool brolly_is_tracing(void);

// Does nothing unless tracing. An event that cannot be written is lost.
void brolly_trace(brolly_trace_event_t event);

// For an event that happens at once and takes no time.
void brolly_trace_now(brolly_trace_event_t event);

#endif  // BROLLY_BASE_TRACE_H_
