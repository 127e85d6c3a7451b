// Takes one node as far as it goes: the check, compilation, and two runs.
#ifndef BROLLY_TESTS_FUZZ_NODE_TRIAL_H_
#define BROLLY_TESTS_FUZZ_NODE_TRIAL_H_

#include "brolly/brolly.h"
#include "tests/fuzz/node_case.h"

typedef enum stage_t { REFUSED, ACCEPTED, COMPILED, RAN } stage_t;

// Returns the error that stopped the node. Fails the campaign on an error that no input excuses.
brolly_status_t try_node(const node_case_t* node, brolly_queue_t* queue, stage_t* out_stage);

#endif  // BROLLY_TESTS_FUZZ_NODE_TRIAL_H_
