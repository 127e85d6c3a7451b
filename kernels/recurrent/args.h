// The serial part of an LSTM, GRU or RNN, whose products of the input are known for all steps.
//
// It goes in turns. A turn multiplies the hidden states by the weights and updates every cell, and
// needs all that the turn before wrote. A step is one turn, or two for BROLLY_CELL_GRU.
#ifndef BROLLY_KERNELS_RECURRENT_ARGS_H_
#define BROLLY_KERNELS_RECURRENT_ARGS_H_

#include "kernels/items.h"
#include "kernels/recurrent/cell_args.h"

enum {
  BROLLY_MAX_GATES = 4,
  // Rows of weights and of states are padded to a multiple of this, and aligned as much.
  BROLLY_RECURRENT_QUAD = 4,
  BROLLY_RECURRENT_THREADS = 256,
  // A GPU thread holds so many weights of each gate of one unit.
  BROLLY_RECURRENT_SLICE = 32,
  BROLLY_RECURRENT_MAX_SLICES = 32,
  // The most sequences that a block takes through the weights at once.
  BROLLY_RECURRENT_ROWS = 8,
  BROLLY_RECURRENT_CPU_UNITS = 64,
};

// The grid is units by directions by sequences. States are [directions][batch][depth] in fp32.
typedef struct brolly_recurrence_t {
  const float* inputs;     // [steps][batch][directions][gates][units], with the biases
  const void* weights;     // [directions][gates][units][depth]
  const float* extras;     // [directions][3][units]: peepholes, or the bias inside the reset gate
  const int32_t* lengths;  // this and the one before and the next two may be NULL
  const float* first_h;
  const float* first_c;
  float* h[2];   // a turn writes the one that it does not read
  float* c;      // also the update gate between a GRU's two turns
  void* y;       // [steps][directions][batch][units]
  void* last_h;  // [directions][batch][units]
  void* last_c;  // NULL but for an LSTM
  brolly_fault_sink_t fault;
  brolly_cell_t cell;
  brolly_type_t type;  // of the weights and the results
  int32_t weights_are_constant;
  int32_t steps;
  int32_t batch;
  int32_t depth;
  int32_t first_turn;
  int32_t end_turn;
  int32_t block_rows;
  int32_t block_units;  // a multiple of tile_units
  int32_t tile_units;   // that a block takes at once
  int32_t tile_rows;    // likewise, on a GPU
  int32_t slices;       // threads that share a unit
} brolly_recurrence_t;

// The cells of turn `first_turn`, after a GEMM. Turn -1 only gives the first GEMM its operand.
typedef struct brolly_gemm_cells_t {
  brolly_work_t work;
  brolly_recurrence_t recurrence;
  const void* sums;  // [directions][batch][gates][units]; NULL for zeros
  void* operand;     // the new h, laid out as a state; this and the sums have the weights' type
} brolly_gemm_cells_t;

// Some neighbouring units of one sequence, in one turn.
typedef struct brolly_cell_place_t {
  int32_t turn;
  int32_t direction;
  int32_t row;
  int32_t unit;
} brolly_cell_place_t;

// The state that a turn multiplies by the weights; NULL for zeros.
BROLLY_INLINE const float* brolly_hidden_state(const brolly_recurrence_t* a, int32_t turn) {
  if (turn == 0) return a->first_h;
  return turn % 2 ? a->h[1] : a->h[0];
}

BROLLY_INLINE int64_t brolly_state_row(const brolly_recurrence_t* a, int32_t direction,
                                       int32_t row) {
  return (int64_t)direction * a->batch + row;
}

BROLLY_INLINE int64_t brolly_weight_row(const brolly_recurrence_t* a, int32_t direction,
                                        int32_t gate, int32_t unit) {
  return (direction * a->cell.gates + gate) * a->cell.units + unit;
}

// The half of the CPU's kernel that is the same for every instruction set.
void brolly_update_cpu_cells(const brolly_recurrence_t* a, brolly_cell_place_t place, int count,
                             float sums[BROLLY_MAX_GATES][BROLLY_RECURRENT_CPU_UNITS]);

#endif  // BROLLY_KERNELS_RECURRENT_ARGS_H_
