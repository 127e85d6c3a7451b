// What a run needs for itself. It outlives the run, and the next one redoes only the steps whose
// inputs have changed in shape, address or, on the host, value.
#ifndef BROLLY_PLAN_STATE_H_
#define BROLLY_PLAN_STATE_H_

#include "src/base/list.h"
#include "src/plan/memory.h"
#include "src/plan/model.h"
#include "src/runtime/replay.h"

#define BROLLY_MAX_CHANGED_LAUNCHES 256

// Device memory that a run holds for one tensor outside the arena.
typedef struct brolly_held_t {
  brolly_link_t link;
  brolly_lease_t lease;
  int64_t bytes;
  int32_t last_step;
  const brolly_value_t* result;  // if it holds a step's result, which each run must place anew
} brolly_held_t;

// Holds an input that came in host memory, or an output that cannot be written in its place yet.
typedef struct brolly_staged_t {
  brolly_held_t held;
  void* mapped;  // pinned memory, for a small input that kernels read from there
} brolly_staged_t;

// The addresses at which kernels read an input.
typedef struct brolly_input_span_t {
  const brolly_value_t* value;
  uintptr_t start;
  uintptr_t end;
  uintptr_t reach;  // the highest end of this span and those before it
} brolly_input_span_t;

typedef struct brolly_step_state_t {
  brolly_call_t call;
  uint32_t first_launch;
  uint32_t launch_count;
  void* host_memory;  // for the result of a step on the host
  size_t host_capacity;
  struct brolly_loop_state_t* loop;  // made when the step first runs, if it is a loop
} brolly_step_state_t;

typedef struct brolly_segment_state_t {
  brolly_lease_t arena;  // held only while the segment is launched
  int64_t arena_bytes;   // of its layout
  brolly_launch_list_t list;
  bool list_is_valid;
  brolly_replay_t* replay;
} brolly_segment_state_t;

typedef struct brolly_state_t {
  const brolly_program_t* program;
  brolly_arena_t arrays;
  brolly_tensor_t* tensors;  // by value index
  brolly_block_t* value_blocks;
  brolly_held_t* carried;  // for values that a later segment reads; NULL if there is one segment
  brolly_list_t held;
  brolly_step_state_t* steps;
  brolly_block_t* scratch_blocks;
  brolly_segment_state_t* segments;
  brolly_staged_t* staged;           // for each input, and then for each output
  brolly_input_span_t* input_spans;  // by address
  void** output_addresses;           // the caller's
  bool* taken;                       // by branch: what its condition was when last worked out

  // A bit for each step that has to work out its shapes, or its launches, again.
  uint64_t* to_infer;
  uint64_t* to_emit;
  brolly_launch_list_t emitted;  // by one step
  // The launches of the current segment that differ from the last run's, as far as they fit.
  uint32_t changed[BROLLY_MAX_CHANGED_LAUNCHES];
  size_t changed_count;

  uint32_t* counters;
  brolly_fault_t* fault;
  brolly_fault_t host_fault;

  const brolly_run_request_t* request;  // during a submission
  // Whether an earlier run, on the request's queue, may still use the state's device memory.
  bool in_flight;
  // Whether the latest run's kernels read an input from the state's host memory.
  bool reads_host_memory;
} brolly_state_t;

// state.c. A state that failed to initialise must be released too.
brolly_status_t brolly_state_initialise(brolly_state_t* state, const brolly_program_t* program,
                                        brolly_queue_t* queue);
// Enough to plan with, but not to launch.
brolly_status_t brolly_state_initialise_on_host(brolly_state_t* state,
                                                const brolly_program_t* program);
void brolly_state_release(brolly_state_t* state);

// Has the next run start from nothing, after one that stopped half way.
void brolly_state_invalidate(brolly_state_t* state);

// Puts one run on the request's queue. After a failure, wait for that queue and invalidate the
// state.
brolly_status_t brolly_state_issue(brolly_state_t* state, const brolly_run_request_t* request);

// Turns a recorded fault into an error, and clears it.
brolly_status_t brolly_state_take_fault(const brolly_state_t* state, brolly_fault_t* fault);

// Tell the readers of a value.
void brolly_state_shape_changed(brolly_state_t* state, const brolly_value_t* value);
void brolly_state_address_changed(brolly_state_t* state, const brolly_value_t* value);
void brolly_state_host_value_changed(brolly_state_t* state, const brolly_value_t* value);

// bind.c
brolly_status_t brolly_state_bind_inputs(brolly_state_t* state);
brolly_status_t brolly_state_bind_outputs(brolly_state_t* state, int32_t segment);
// After the last segment: copies staged outputs to the caller's memory.
brolly_status_t brolly_state_deliver_outputs(brolly_state_t* state);

// aliasing.c. The first is called once the inputs are bound. The second says whether writing an
// output at `address` would spoil an input that its step, or a later one, reads.
void brolly_state_locate_inputs(brolly_state_t* state);
bool brolly_state_clobbers_input(const brolly_state_t* state, const brolly_value_t* output,
                                 const void* address);

// infer.c: shapes, and values on the host.
brolly_status_t brolly_state_infer(brolly_state_t* state, int32_t segment);
brolly_status_t brolly_state_infer_shapes(brolly_state_t* state, int32_t index);
brolly_status_t brolly_state_evaluate_on_host(brolly_state_t* state, int32_t index);

// rehearsal.c
brolly_status_t brolly_rehearse(const brolly_program_t* program);

// loop.c. The first runs all iterations of a step, and waits for them. The second accepts NULL.
brolly_status_t brolly_state_run_loop(brolly_state_t* state, int32_t index);
void brolly_loop_state_destroy(struct brolly_loop_state_t* run);

// leases.c. Memory is at `held->lease.memory` until brolly_state_let_go is given an end beyond
// `last_step`. A second call before that keeps the memory, unless it asks for more.
brolly_status_t brolly_state_hold(brolly_state_t* state, brolly_held_t* held, int64_t bytes,
                                  int32_t last_step);
void brolly_state_let_go(brolly_state_t* state, int32_t end);
// Lays the segment's blocks out again if one is `outgrown` or memory requires it, and leases an
// arena. `out_moved` says whether addresses may have changed.
brolly_status_t brolly_state_lease_arena(brolly_state_t* state, int32_t segment, bool outgrown,
                                         bool* out_moved);

// launch.c: addresses and launches.
brolly_status_t brolly_state_launch(brolly_state_t* state, int32_t segment);

// trace_plan.c: lists where the segment's tensors lie.
void brolly_state_trace_memory(const brolly_state_t* state, int32_t segment);

// trace.c: in place of the replay.
brolly_status_t brolly_state_launch_traced(const brolly_state_t* state, int32_t segment);

// A skipped step's outputs have no shape or address that can be trusted.
static inline bool brolly_state_skips(const brolly_state_t* state, const brolly_step_t* step) {
  int32_t branch = step->branch;
  while (branch != BROLLY_NONE && state->taken[branch]) {
    branch = state->program->branches[branch].parent;
  }
  return branch != BROLLY_NONE;
}

static inline void brolly_mark(uint64_t* bits, int32_t step) {
  bits[step / 64] |= UINT64_C(1) << (step % 64);
}

// Clears and returns the first mark in [from, end); `end` if there is none.
static inline int32_t brolly_take_mark(uint64_t* bits, int32_t from, int32_t end) {
  for (; from < end; from = (from | 63) + 1) {
    uint64_t word = bits[from / 64] >> (from % 64);
    if (!word) continue;
    int32_t step = from + __builtin_ctzll(word);
    if (step >= end) break;
    bits[step / 64] &= ~(UINT64_C(1) << (step % 64));
    return step;
  }
  return end;
}

#endif  // BROLLY_PLAN_STATE_H_
