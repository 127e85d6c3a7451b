// Cases that draw their own shapes and types from the trial's seed, and run one whole primitive.
#ifndef BROLLY_TESTS_KERNELS_DRAWN_H_
#define BROLLY_TESTS_KERNELS_DRAWN_H_

#include "kernels/extent.h"
#include "src/prims/core/layout.h"
#include "tests/kernels/trial.h"

typedef struct drawn_case_t {
  const char* name;
  void (*check)(trial_t* trial, int round);
  int rounds;
} drawn_case_t;

// Each ends with a case that has no name.
extern const drawn_case_t elementwise_cases[];
extern const drawn_case_t movement_cases[];
extern const drawn_case_t image_cases[];
extern const drawn_case_t recurrent_cases[];
extern const drawn_case_t state_cases[];
extern const drawn_case_t audio_cases[];
extern const drawn_case_t random_cases[];
extern const drawn_case_t reduce_cases[];
extern const drawn_case_t sort_cases[];
extern const drawn_case_t sample_cases[];
extern const drawn_case_t compact_cases[];

typedef struct operand_t {
  tensor_t* memory;
  brolly_tensor_t tensor;
} operand_t;

// Of `rank` axes. Most have enough elements for several lanes an item on one processor.
brolly_shape_t draw_shape(trial_t* trial, int rank);
brolly_type_t draw_float_type(trial_t* trial);
// Dense, sometimes misaligned, and uniform in [low, high).
operand_t draw_operand(trial_t* trial, brolly_type_t type, brolly_shape_t shape, double low,
                       double high);
// A list that the primitive reads on the host.
brolly_tensor_t host_list(brolly_type_t type, const void* values, int64_t count);

// Infers, emits and runs the node on one processor, and fetches its result. An input may be NULL.
// After a failure the result has no elements.
operand_t run_node(trial_t* trial, brolly_node_t node, const brolly_tensor_t* const* inputs,
                   int count, brolly_type_t type);

void find_coordinates(const brolly_shape_t* shape, int64_t index, int64_t* out_coordinates);
// Broadcasts along the axes of length one.
double element_at(const operand_t* x, const int64_t* coordinates);

// Runs the statement that follows for each element of `y`, with its `index` and coordinates `at`.
#define FOR_ELEMENTS(y)                                                                    \
  for (int64_t index = 0, at[BROLLY_MAX_RANK] = {0};                                       \
       index < (y).tensor.count && (find_coordinates(&(y).tensor.shape, index, at), true); \
       ++index)

#endif  // BROLLY_TESTS_KERNELS_DRAWN_H_
