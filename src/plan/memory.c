#include "src/plan/memory.h"

#include "src/base/checked.h"

#define FIRST_CAPACITY 4096
#define GROWN_CAPACITY 65536
#define MAX_HEADROOM (INT64_C(8) << 20)
#define MAX_ARENA_BYTES (INT64_C(1) << 60)
// Memory that would need a gap beyond these stays unused.
#define MAX_GAPS 256

// Free memory below `end`, in gaps that never touch.
typedef struct heap_t {
  brolly_block_t gaps[MAX_GAPS];
  int gap_count;
  int64_t end;
} heap_t;

static int64_t aligned(int64_t bytes) {
  return brolly_ceil_div(bytes, BROLLY_ALIGNMENT) * BROLLY_ALIGNMENT;
}

void brolly_block_grow(brolly_block_t* block, int64_t bytes) {
  int64_t capacity = block->capacity ? brolly_max(bytes + brolly_min(block->capacity, MAX_HEADROOM),
                                                  GROWN_CAPACITY)
                                     : brolly_max(bytes, FIRST_CAPACITY);
  block->capacity = aligned(capacity);
}

static void remove_gap(heap_t* heap, int index) {
  heap->gaps[index] = heap->gaps[--heap->gap_count];
}

// Takes the smallest gap that fits, or else extends the arena. The gap at the arena's end comes
// last, since it alone can grow to serve a larger block.
static void take(heap_t* heap, brolly_block_t* block) {
  block->offset = 0;
  if (block->capacity == 0 || heap->end > MAX_ARENA_BYTES) return;
  int best = BROLLY_NONE;
  int last = BROLLY_NONE;
  for (int index = 0; index < heap->gap_count; ++index) {
    const brolly_block_t* gap = &heap->gaps[index];
    if (gap->offset + gap->capacity == heap->end) last = index;
    if (index == last || gap->capacity < block->capacity) continue;
    if (best == BROLLY_NONE || gap->capacity < heap->gaps[best].capacity) best = index;
  }
  if (best == BROLLY_NONE && last != BROLLY_NONE && heap->gaps[last].capacity >= block->capacity) {
    best = last;
  }
  if (best != BROLLY_NONE) {
    brolly_block_t* gap = &heap->gaps[best];
    block->offset = gap->offset;
    gap->offset += block->capacity;
    gap->capacity -= block->capacity;
    if (gap->capacity == 0) remove_gap(heap, best);
    return;
  }
  block->offset = last == BROLLY_NONE ? heap->end : heap->gaps[last].offset;
  heap->end = block->offset + block->capacity;
  if (last != BROLLY_NONE) remove_gap(heap, last);
}

static void give_back(heap_t* heap, brolly_block_t block) {
  if (block.capacity == 0 || heap->end > MAX_ARENA_BYTES) return;
  for (int index = heap->gap_count - 1; index >= 0; --index) {
    brolly_block_t gap = heap->gaps[index];
    if (gap.offset + gap.capacity != block.offset && block.offset + block.capacity != gap.offset)
      continue;
    block = (brolly_block_t){brolly_min(gap.offset, block.offset), gap.capacity + block.capacity};
    remove_gap(heap, index);
  }
  if (heap->gap_count < MAX_GAPS) heap->gaps[heap->gap_count++] = block;
}

int64_t brolly_plan_memory(const brolly_program_t* program, brolly_segment_t segment,
                           brolly_block_t* values, brolly_block_t* scratch) {
  heap_t heap = {.end = 0};
  for (int32_t index = segment.first; index < segment.end; ++index) {
    const brolly_step_t* step = &program->steps[index];
    // Outputs are placed while the inputs still live, so the two never overlap.
    for (int slot = 0; slot < BROLLY_MAX_NODE_OUTPUTS && step->node->outputs[slot]; ++slot) {
      take(&heap, &values[step->node->outputs[slot]->index]);
    }
    take(&heap, &scratch[index]);
    give_back(&heap, scratch[index]);
    for (int32_t value = step->first_to_expire; value != BROLLY_NONE;
         value = program->usages[value].next_to_expire) {
      give_back(&heap, values[value]);
    }
  }
  return heap.end > MAX_ARENA_BYTES ? BROLLY_NONE : heap.end;
}

int64_t brolly_needed_memory(const brolly_program_t* program, brolly_segment_t segment,
                             const brolly_block_t* values, const brolly_block_t* scratch) {
  int64_t live = 0;
  int64_t most = 0;
  for (int32_t index = segment.first; index < segment.end; ++index) {
    const brolly_step_t* step = &program->steps[index];
    for (int slot = 0; slot < BROLLY_MAX_NODE_OUTPUTS && step->node->outputs[slot]; ++slot) {
      live += values[step->node->outputs[slot]->index].bytes;
    }
    most = brolly_max(most, live + scratch[index].bytes);
    for (int32_t value = step->first_to_expire; value != BROLLY_NONE;
         value = program->usages[value].next_to_expire) {
      live -= values[value].bytes;
    }
  }
  return most;
}

static bool shrink(brolly_block_t* block, bool leaves_room) {
  int64_t wanted = block->bytes + (leaves_room ? block->bytes / 8 : 0);
  int64_t capacity = wanted ? aligned(brolly_max(wanted, FIRST_CAPACITY)) : 0;
  if (capacity >= block->capacity) return false;
  block->capacity = capacity;
  return true;
}

bool brolly_shrink_blocks(const brolly_program_t* program, brolly_segment_t segment,
                          brolly_block_t* values, brolly_block_t* scratch, bool leaves_room) {
  bool shrunk = false;
  for (int32_t index = segment.first; index < segment.end; ++index) {
    const brolly_node_t* node = program->steps[index].node;
    for (int slot = 0; slot < BROLLY_MAX_NODE_OUTPUTS && node->outputs[slot]; ++slot) {
      shrunk |= shrink(&values[node->outputs[slot]->index], leaves_room);
    }
    shrunk |= shrink(&scratch[index], leaves_room);
  }
  return shrunk;
}
