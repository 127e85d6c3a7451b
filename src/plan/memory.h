// Lays out a segment's activations and scratch memory in one arena, by lifetime.
#ifndef BROLLY_PLAN_MEMORY_H_
#define BROLLY_PLAN_MEMORY_H_

#include "src/plan/program.h"

// A place in the arena. It keeps its capacity from run to run, so that the layout changes only when
// something outgrows its place.
typedef struct brolly_block_t {
  int64_t offset;
  int64_t capacity;
  int64_t bytes;  // that the latest run needed
} brolly_block_t;

// Raises the capacity to hold `bytes`. One that has grown before gets room to grow again.
void brolly_block_grow(brolly_block_t* block, int64_t bytes);

// Sets the offsets of the segment's blocks, which go by value index and by step. Returns the size
// of the arena, or BROLLY_NONE if no device could hold it. Takes time linear in the steps.
int64_t brolly_plan_memory(const brolly_program_t* program, brolly_segment_t segment,
                           brolly_block_t* values, brolly_block_t* scratch);

// The most bytes that the segment's blocks need at one step, which no layout can go below.
int64_t brolly_needed_memory(const brolly_program_t* program, brolly_segment_t segment,
                             const brolly_block_t* values, const brolly_block_t* scratch);

// Cuts the capacities of the segment's blocks down to their needs, plus an eighth if `leaves_room`.
// Returns whether any changed.
bool brolly_shrink_blocks(const brolly_program_t* program, brolly_segment_t segment,
                          brolly_block_t* values, brolly_block_t* scratch, bool leaves_room);

#endif  // BROLLY_PLAN_MEMORY_H_
