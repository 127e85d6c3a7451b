// A recurrence on a GPU as a GEMM and a launch of the cells in each turn. Where a turn has many
// sequences and units, tensor cores are worth those launches.
#ifndef BROLLY_PRIMS_RECURRENT_GEMM_TURNS_H_
#define BROLLY_PRIMS_RECURRENT_GEMM_TURNS_H_

#include "kernels/recurrent/args.h"
#include "src/prims/core/emitter.h"
#include "src/prims/core/selector.h"

// A launch in each turn counts twice, since a new number of steps is also a new graph to build.
#define BROLLY_TURN_LAUNCH_CYCLES (2 * BROLLY_LAUNCH_CYCLES)

// The cost of one turn.
brolly_cost_t brolly_price_gemm_turn(const brolly_target_t* target, const brolly_recurrence_t* a);

brolly_status_t brolly_emit_gemm_turns(brolly_emitter_t* emitter, const brolly_recurrence_t* a);

#endif  // BROLLY_PRIMS_RECURRENT_GEMM_TURNS_H_
