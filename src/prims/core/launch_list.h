// The plan's side of the emitter.
#ifndef BROLLY_PRIMS_CORE_LAUNCH_LIST_H_
#define BROLLY_PRIMS_CORE_LAUNCH_LIST_H_

#include "src/base/launch.h"
#include "src/prims/core/emitter.h"

// Of every block of memory that the plan hands out.
#define BROLLY_ALIGNMENT 256
// Stands for an address that is not known yet.
#define BROLLY_PLACEHOLDER ((void*)BROLLY_ALIGNMENT)

// A zeroed list is empty. Its owner frees `launches`.
typedef struct brolly_launch_list_t {
  brolly_launch_t* launches;
  size_t count;
  size_t capacity;
} brolly_launch_list_t;

// Makes room for `count` launches in all.
brolly_status_t brolly_launch_list_reserve(brolly_launch_list_t* list, size_t count);

struct brolly_emitter_t {
  const brolly_target_t* target;
  brolly_launch_list_t* list;  // appended to
  uint32_t* counters;
  // Scratch memory is handed out with no limit. The launches are good only if the memory here turns
  // out to be as large as scratch_bytes.
  void* scratch;
  size_t scratch_bytes;
};

// An address in memory that may be NULL, a placeholder or the device's.
static inline void* brolly_offset(const void* address, int64_t bytes) {
  return (void*)((uintptr_t)address + (uintptr_t)bytes);
}

#endif  // BROLLY_PRIMS_CORE_LAUNCH_LIST_H_
