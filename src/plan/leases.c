// Gets a run the device memory that it needs from the session's workspace: an arena for each
// segment's launch, and a buffer for each tensor that must outlast one.
#include <inttypes.h>

#include "src/base/checked.h"
#include "src/plan/state.h"

// A new arena is at most a quarter larger than the run needs, plus this if the run has outgrown the
// last. Blocks that earlier shapes have made larger than that allows are cut down.
#define ARENA_SLACK_BYTES (INT64_C(16) << 20)
#define MIN_GROWN_TENSOR_BYTES (INT64_C(64) << 10)

static brolly_status_t name_activations(brolly_status_t status, int64_t bytes) {
  return brolly_status_prefix(status,
                              "allocating %" PRId64
                              " MiB of activations (a shorter input or smaller batch needs less)",
                              brolly_ceil_div(bytes, 1 << 20));
}

// A tensor that has grown before gets room to grow again, if there is any.
static brolly_status_t lease_tensor(const brolly_state_t* state, brolly_lease_t* lease,
                                    int64_t bytes) {
  brolly_workspace_t* workspace = state->program->workspace;
  brolly_lease_request_t request = {state->request->queue, BROLLY_LEASE_TENSOR, bytes};
  if (brolly_workspace_reuse(workspace, request, lease)) return NULL;
  if (lease->space) {
    brolly_lease_request_t roomy = request;
    roomy.bytes = brolly_max(bytes + bytes / 8, MIN_GROWN_TENSOR_BYTES);
    brolly_status_free(brolly_workspace_grow(workspace, roomy, lease));
    if (lease->is_held) return NULL;
  }
  return name_activations(brolly_workspace_grow(workspace, request, lease), bytes);
}

brolly_status_t brolly_state_hold(brolly_state_t* state, brolly_held_t* held, int64_t bytes,
                                  int32_t last_step) {
  bytes = brolly_max(brolly_ceil_div(bytes, BROLLY_ALIGNMENT), 1) * BROLLY_ALIGNMENT;
  if (held->lease.is_held) {
    if (bytes <= held->bytes) return NULL;
    brolly_list_remove(&state->held, &held->link);
    brolly_workspace_end_lease(state->program->workspace, &held->lease);
  }
  BROLLY_TRY(lease_tensor(state, &held->lease, bytes));
  held->bytes = bytes;
  held->last_step = last_step;
  brolly_list_append(&state->held, &held->link);
  return NULL;
}

void brolly_state_let_go(brolly_state_t* state, int32_t end) {
  for (brolly_link_t *link = state->held.first, *next; link; link = next) {
    next = link->next;
    brolly_held_t* held = BROLLY_OWNER(link, brolly_held_t, link);
    if (held->last_step >= end) continue;
    brolly_list_remove(&state->held, link);
    brolly_workspace_end_lease(state->program->workspace, &held->lease);
    if (held->result) {
      brolly_mark(state->to_emit, state->program->usages[held->result->index].producer);
    }
  }
}

static brolly_status_t lay_out(brolly_state_t* state, int32_t segment) {
  int64_t bytes = brolly_plan_memory(state->program, state->program->segments[segment],
                                     state->value_blocks, state->scratch_blocks);
  if (bytes == BROLLY_NONE) {
    return brolly_error(BROLLY_OUT_OF_MEMORY, "out of memory: the activations are too large");
  }
  state->segments[segment].arena_bytes = bytes;
  return NULL;
}

static brolly_lease_request_t arena_request(const brolly_state_t* state, int32_t segment) {
  return (brolly_lease_request_t){state->request->queue, BROLLY_LEASE_ARENA,
                                  state->segments[segment].arena_bytes};
}

static bool reuse_arena(brolly_state_t* state, int32_t segment) {
  brolly_lease_request_t request = arena_request(state, segment);
  return request.bytes == 0 || brolly_workspace_reuse(state->program->workspace, request,
                                                      &state->segments[segment].arena);
}

static brolly_status_t grow_arena(brolly_state_t* state, int32_t segment) {
  brolly_lease_request_t request = arena_request(state, segment);
  return name_activations(
      brolly_workspace_grow(state->program->workspace, request, &state->segments[segment].arena),
      request.bytes);
}

static bool shrink_blocks(brolly_state_t* state, int32_t segment, bool leaves_room) {
  return brolly_shrink_blocks(state->program, state->program->segments[segment],
                              state->value_blocks, state->scratch_blocks, leaves_room);
}

static brolly_status_t lease_arena(brolly_state_t* state, int32_t segment, bool* layout_changed) {
  if (*layout_changed) BROLLY_TRY(lay_out(state, segment));
  if (reuse_arena(state, segment)) return NULL;

  int64_t needed = brolly_needed_memory(state->program, state->program->segments[segment],
                                        state->value_blocks, state->scratch_blocks);
  int64_t allowed = needed + needed / 4 + (*layout_changed ? ARENA_SLACK_BYTES : 0);
  if (state->segments[segment].arena_bytes > allowed && shrink_blocks(state, segment, true)) {
    *layout_changed = true;
    BROLLY_TRY(lay_out(state, segment));
    if (reuse_arena(state, segment)) return NULL;
  }
  brolly_status_t status = grow_arena(state, segment);
  if (!status || !shrink_blocks(state, segment, false)) return status;

  // With no room to spare, the run takes no more than it would in a new session.
  brolly_status_free(status);
  *layout_changed = true;
  BROLLY_TRY(lay_out(state, segment));
  return reuse_arena(state, segment) ? NULL : grow_arena(state, segment);
}

brolly_status_t brolly_state_lease_arena(brolly_state_t* state, int32_t segment, bool outgrown,
                                         bool* out_moved) {
  brolly_lease_t* arena = &state->segments[segment].arena;
  const void* before = arena->memory;
  brolly_workspace_end_lease(state->program->workspace, arena);
  *out_moved = outgrown;
  BROLLY_TRY(lease_arena(state, segment, out_moved));
  *out_moved |= arena->memory != before;
  return NULL;
}
