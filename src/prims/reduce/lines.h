// Chooses the kernel for work along lines (kernels/reduce/lines.h), and how to divide that work.
#ifndef BROLLY_PRIMS_REDUCE_LINES_H_
#define BROLLY_PRIMS_REDUCE_LINES_H_

#include "kernels/extent.h"
#include "kernels/reduce/args.h"
#include "src/prims/core/primitive.h"
#include "src/prims/core/selector.h"

// A kernel's row; kernels/reduce/skeleton.h describes the fields.
typedef struct brolly_line_row_t {
  brolly_kernel_id_t kernel;
  uint32_t types;
  brolly_line_access_t access;
  int32_t vector;
  int32_t slots;
  int32_t threads;
  int32_t resident;
  bool prefetches;  // this and the next are for norms
  bool takes_skip;
} brolly_line_row_t;

// How a unit's kernels can take a long line.
typedef enum brolly_split_t {
  BROLLY_SPLIT_HELD,     // not at all: a team holds it whole
  BROLLY_SPLIT_NONE,     // in as many steps as one team needs
  BROLLY_SPLIT_STEPS,    // with a block for each step
  BROLLY_SPLIT_JOINED,   // in parts, whose results the last block joins
  BROLLY_SPLIT_CARRIED,  // in parts, given a result for each from an earlier launch
} brolly_split_t;

// The kernels that do one job.
typedef struct brolly_line_unit_t {
  const char* job;
  const brolly_line_row_t* rows;
  size_t row_count;
  brolly_split_t split;
  int32_t instructions;  // for each element, roughly
  int32_t tensors;       // that they read or write
  int32_t combinations;  // over the team: in each step, or if the split is JOINED in all
  brolly_kernel_id_t cpu;
} brolly_line_unit_t;

// The lines of a problem, and what its operands ask of a kernel.
typedef struct brolly_lines_t {
  int64_t count;
  int64_t length;
  int64_t inner;
  uint32_t types;       // a bit for each
  int32_t bytes;        // of the widest element
  uintptr_t addresses;  // the bitwise or of all, counted in elements
  bool is_reversed;
  bool has_weights;
  bool has_skip;
  int64_t part_length;        // unless zero, the one that it must be
  int64_t least_part_length;  // or all that a block can take in a step
} brolly_lines_t;

// Along the axes [first, end).
brolly_lines_t brolly_lines_along(const brolly_shape_t* shape, int first, int end);

// All zero for NULL.
brolly_operand_t brolly_operand(const brolly_tensor_t* tensor);

// Notes an operand that the kernel loads or stores by vectors if it can, and returns it.
brolly_operand_t brolly_add_operand(brolly_lines_t* lines, brolly_operand_t operand);

typedef struct brolly_line_plan_t {
  const char* job;
  brolly_selector_t choice;
  brolly_division_t division;
  int32_t threads;
} brolly_line_plan_t;

// The plan has no choice if no kernel of the unit can take the lines.
brolly_line_plan_t brolly_plan_lines(const brolly_target_t* target, const brolly_line_unit_t* unit,
                                     const brolly_lines_t* lines);

// What a JOINED plan needs, which is nothing if it has one part.
brolly_status_t brolly_take_join(brolly_emitter_t* emitter, const brolly_line_plan_t* plan,
                                 brolly_join_t* out_join);

// Scratch memory for those of the arrays that are NULL.
brolly_status_t brolly_take_maps(brolly_emitter_t* emitter, int64_t lines, brolly_affine_t* maps);

// `arguments` starts with a brolly_division_t, which this fills in.
brolly_status_t brolly_emit_lines(brolly_emitter_t* emitter, const brolly_line_plan_t* plan,
                                  void* arguments, size_t argument_bytes);

#endif  // BROLLY_PRIMS_REDUCE_LINES_H_
