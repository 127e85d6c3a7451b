// A program, and the pool of states from which each run takes one.
#include "src/plan/model.h"

#include <stdlib.h>

#include "src/base/counters.h"
#include "src/base/thread.h"
#include "src/base/trace.h"
#include "src/plan/state.h"
#include "src/prims/core/modules.h"
#include "src/runtime/direct.h"

// Beyond this many detached runs on one queue, a further run that needs a state waits for one.
#define MAX_DETACHED_RUNS 4

struct brolly_run_t {
  brolly_state_t state;
  brolly_model_t* model;
  brolly_run_t* next;     // in the pool
  brolly_queue_t* queue;  // of the latest run; only compared once that has been detached
  uint64_t mark;          // the workspace's, once the latest run was submitted
  // Reaches `detachments` when the latest detached run has ended.
  brolly_semaphore_t* ended;
  uint64_t detachments;
};

struct brolly_model_t {
  brolly_program_t program;
  brolly_backend_t backend;
  brolly_mutex_t mutex;
  brolly_run_t* pool;  // the most recently used first
};

static brolly_status_t join_workspace(brolly_program_t* program, brolly_workspace_t* workspace) {
  if (!workspace) {
    return brolly_workspace_create(&(brolly_workspace_desc_t){program->device},
                                   &program->workspace);
  }
  brolly_workspace_retain(workspace);
  program->workspace = workspace;
  return NULL;
}

brolly_status_t brolly_model_create(brolly_graph_t* graph, brolly_device_t* device,
                                    brolly_workspace_t* workspace, brolly_model_t** out_model) {
  *out_model = NULL;
  brolly_model_t* model = calloc(1, sizeof(*model));
  if (!model) {
    brolly_graph_destroy(graph);
    return brolly_out_of_host_memory();
  }
  brolly_device_retain(device);
  model->program =
      (brolly_program_t){.graph = graph, .device = device, .target = brolly_device_target(device)};
  model->program.target.exact_floats =
      brolly_workspace_precision(workspace) == BROLLY_PRECISION_EXACT;
  model->backend = brolly_device_info(device)->backend;
  brolly_status_t status = brolly_trace_start();
  if (!status) status = brolly_check_images(brolly_device_info(device));
  if (!status) status = join_workspace(&model->program, workspace);
  if (!status) status = brolly_program_build(&model->program);
  if (!status) status = brolly_rehearse(&model->program);
  if (status) {
    brolly_model_destroy(model);
    return status;
  }
  brolly_program_trace(&model->program);
  *out_model = model;
  return NULL;
}

// A run whose queue has failed counts as ended.
static void wait_until_ended(brolly_run_t* run, uint64_t timeout_ns) {
  if (!run->state.in_flight) return;
  brolly_status_t status = brolly_semaphore_wait(run->ended, run->detachments, timeout_ns);
  run->state.in_flight = status && brolly_status_code(status) == BROLLY_TIMED_OUT;
  brolly_status_free(status);
}

static void destroy_run(brolly_run_t* run) {
  wait_until_ended(run, BROLLY_FOREVER);
  brolly_state_release(&run->state);
  brolly_semaphore_release(run->ended);
  free(run);
}

void brolly_model_destroy(brolly_model_t* model) {
  if (!model) return;
  while (model->pool) {
    brolly_run_t* run = model->pool;
    model->pool = run->next;
    destroy_run(run);
  }
  brolly_workspace_release(model->program.workspace);
  brolly_device_release(model->program.device);
  brolly_graph_destroy(model->program.graph);
  free(model);
}

// The queue's order lets a run follow one in flight in the same state, unless the host would
// overwrite inputs that the earlier one has yet to read. A state whose detached run met bad data is
// kept for the queue that must hear of it.
static bool is_free_for(const brolly_run_t* run, const brolly_queue_t* queue) {
  if (run->state.in_flight) return run->queue == queue && !run->state.reads_host_memory;
  return run->queue == queue || run->state.fault->kind == BROLLY_FAULT_NONE;
}

// A fault must be heard first. Otherwise a state stays with its queue, as the queue's arena does.
static int urgency(const brolly_run_t* run, const brolly_queue_t* queue) {
  if (!run->state.in_flight && run->state.fault->kind) return 2;
  return run->queue == queue;
}

// NULL if a new state is called for.
static brolly_run_t* take_from_pool(brolly_model_t* model, const brolly_queue_t* queue) {
  brolly_mutex_lock(&model->mutex);
  brolly_run_t** chosen = NULL;
  brolly_run_t** oldest = NULL;
  int detached = 0;
  for (brolly_run_t** link = &model->pool; *link; link = &(*link)->next) {
    brolly_run_t* run = *link;
    wait_until_ended(run, 0);
    if (is_free_for(run, queue)) {
      if (!chosen || urgency(run, queue) > urgency(*chosen, queue)) chosen = link;
    } else if (run->queue == queue) {
      oldest = link;
      ++detached;
    }
  }
  bool must_wait = !chosen && detached >= MAX_DETACHED_RUNS;
  if (must_wait) chosen = oldest;
  brolly_run_t* run = chosen ? *chosen : NULL;
  if (run) *chosen = run->next;
  brolly_mutex_unlock(&model->mutex);
  if (must_wait) wait_until_ended(run, BROLLY_FOREVER);
  return run;
}

static void return_to_pool(brolly_run_t* run) {
  brolly_model_t* model = run->model;
  brolly_mutex_lock(&model->mutex);
  run->next = model->pool;
  model->pool = run;
  brolly_mutex_unlock(&model->mutex);
}

static brolly_status_t acquire(brolly_model_t* model, brolly_queue_t* queue,
                               brolly_run_t** out_run) {
  *out_run = take_from_pool(model, queue);
  if (*out_run) return NULL;
  brolly_run_t* run = calloc(1, sizeof(*run));
  if (!run) return brolly_out_of_host_memory();
  run->model = model;
  brolly_status_t status = brolly_state_initialise(&run->state, &model->program, queue);
  if (status) {
    destroy_run(run);
    return status;
  }
  *out_run = run;
  return NULL;
}

static brolly_status_t issue(brolly_state_t* state, const brolly_run_request_t* request) {
  if (!state->in_flight) {
    brolly_status_t earlier = brolly_state_take_fault(state, state->fault);
    if (earlier) return brolly_status_prefix(earlier, "an earlier run on this stream failed");
  }
  return brolly_state_issue(state, request);
}

brolly_status_t brolly_model_submit(brolly_model_t* model, const brolly_run_request_t* request,
                                    brolly_run_t** out_run) {
  *out_run = NULL;
  brolly_run_t* run;
  BROLLY_TRY(acquire(model, request->queue, &run));
  run->queue = request->queue;
  brolly_status_t status = issue(&run->state, request);
  run->mark = brolly_workspace_mark(model->program.workspace);
  if (status) {
    brolly_status_free(brolly_direct_finish(request->queue));
    brolly_state_invalidate(&run->state);
    // Bad data in an earlier segment is the likelier cause.
    return brolly_status_join(brolly_run_finish(run), status);
  }
  brolly_count(BROLLY_COUNTER_RUNS_CPU + model->backend, 1);
  *out_run = run;
  return NULL;
}

static void tell_workspace(const brolly_run_t* run) {
  brolly_timepoint_t end = {run->state.in_flight ? run->ended : NULL, run->detachments};
  brolly_workspace_note_end(run->model->program.workspace, run->queue, run->mark, end);
}

brolly_status_t brolly_run_finish(brolly_run_t* run) {
  run->state.in_flight = false;
  tell_workspace(run);
  brolly_status_t status = brolly_state_take_fault(&run->state, run->state.fault);
  return_to_pool(run);
  return status;
}

void brolly_run_detach(brolly_run_t* run) {
  brolly_status_t status = run->ended ? NULL : brolly_semaphore_create(0, &run->ended);
  if (!status) {
    brolly_timepoint_t end = {run->ended, ++run->detachments};
    brolly_order_t order = {.size = sizeof(order),
                            .signals = &end,
                            .signal_count = 1,
                            .room_timeout_ns = BROLLY_FOREVER};
    status = brolly_queue_barrier(run->queue, &order);
  }
  run->state.in_flight = !status;
  if (status) brolly_status_free(brolly_status_join(status, brolly_direct_finish(run->queue)));
  tell_workspace(run);
  return_to_pool(run);
}
