// What all runs of a model share and none changes: the nodes as an array of steps, who reads each
// value and until when, and the weights on the device.
#ifndef BROLLY_PLAN_PROGRAM_H_
#define BROLLY_PLAN_PROGRAM_H_

#include "brolly/device.h"
#include "src/plan/workspace.h"
#include "src/prims/core/primitive.h"

#define BROLLY_NONE (-1)

typedef struct brolly_reader_t {
  int32_t step;
  brolly_role_t role;
} brolly_reader_t;

typedef struct brolly_usage_info_t {
  const brolly_value_t* value;  // NULL if no step touches it
  brolly_reader_t* readers;
  int32_t reader_count;
  int32_t device_readers;  // those whose kernels read it
  int32_t producer;        // a step, or BROLLY_NONE
  int32_t last_step;       // that needs its memory, also through a view
  int32_t last_view_step;  // that needs it through a view, or BROLLY_NONE
  int32_t next_to_expire;  // the next value with that last step, or BROLLY_NONE
  int32_t input_index;     // among the graph's inputs, or BROLLY_NONE
  bool may_be_strided;
  void* constant_address;
} brolly_usage_info_t;

typedef struct brolly_step_t {
  const brolly_node_t* node;
  const brolly_primitive_t* primitive;
  int32_t segment;
  int32_t branch;              // the innermost that alone needs the step, or BROLLY_NONE
  int32_t decides;             // the first of two branches whose condition it gives, or BROLLY_NONE
  int32_t first_to_expire;     // a value whose last step this is, or BROLLY_NONE
  struct brolly_body_t* body;  // of a loop
  bool on_host;
  bool is_only_shaped;  // nothing needs more than the shapes of its outputs
} brolly_step_t;

// The steps that only one side of an If needs. Branches come in pairs, for false and for true.
typedef struct brolly_branch_t {
  int32_t decider;  // the step that gives the condition, before all of the branch's own
  int32_t end;      // after the last of them
  int32_t parent;   // the branch that holds the If, or BROLLY_NONE
  int32_t depth;
} brolly_branch_t;

// Steps whose shapes are all known before any of them runs. Most models have one segment; another
// starts where a shape depends on what a kernel computed.
typedef struct brolly_segment_t {
  int32_t first;
  int32_t end;
} brolly_segment_t;

typedef struct brolly_program_t {
  brolly_graph_t* graph;  // owns the arrays below
  brolly_device_t* device;
  brolly_workspace_t* workspace;  // owns the weights
  brolly_target_t target;
  brolly_step_t* steps;
  int32_t step_count;
  brolly_usage_info_t* usages;  // by value index
  brolly_segment_t* segments;
  int32_t segment_count;
  int32_t* fetches;  // the steps that read the device's memory or a counter, and so run every time
  int32_t fetch_count;
  brolly_branch_t* branches;
  int32_t branch_count;
  size_t weight_bytes;  // apart from those that an earlier model of the session loaded
  int32_t trace_number;
} brolly_program_t;

typedef struct brolly_body_t {
  brolly_program_t program;
  const brolly_value_t** operands;  // in the enclosing graph
} brolly_body_t;

// Places the graph, fills in the rest of the program and loads the weights, for its loops too.
brolly_status_t brolly_program_build(brolly_program_t* program);

// Fills in a program whose graph has been placed; all but the weights and the loops' bodies.
brolly_status_t brolly_program_analyse(brolly_program_t* program);

// The last part of that: finds the steps that a run may skip.
brolly_status_t brolly_program_find_branches(brolly_program_t* program);

// Reads, uploads and packs the weights, and waits for that.
brolly_status_t brolly_program_load_weights(brolly_program_t* program);

// If tracing, lists the steps, the nodes that each stands for, and the weights.
void brolly_program_trace(brolly_program_t* program);

#endif  // BROLLY_PLAN_PROGRAM_H_
