// What tells one recurrent layer's arithmetic from another's.
#ifndef BROLLY_KERNELS_RECURRENT_CELL_ARGS_H_
#define BROLLY_KERNELS_RECURRENT_CELL_ARGS_H_

#include "kernels/common.h"

// The gates are in ONNX's order: input, output, forget, cell; or update, reset, hidden.
typedef enum brolly_cell_kind_t {
  BROLLY_CELL_RNN,
  BROLLY_CELL_GRU,              // resets the state, and then multiplies it
  BROLLY_CELL_GRU_RESET_AFTER,  // ONNX's linear_before_reset
  BROLLY_CELL_LSTM,
  BROLLY_CELL_LSTM_COUPLED,  // the forget gate is one minus the input gate
} brolly_cell_kind_t;

typedef enum brolly_gate_formula_t {
  BROLLY_GATE_SIGMOID,
  BROLLY_GATE_TANH,  // alpha tanh(beta x)
  BROLLY_GATE_THRESHOLDED_RELU,
  BROLLY_GATE_LEAKY_RELU,
  BROLLY_GATE_AFFINE,
  BROLLY_GATE_HARD_SIGMOID,
  BROLLY_GATE_ELU,
  BROLLY_GATE_SOFTSIGN,
  BROLLY_GATE_SOFTPLUS,
} brolly_gate_formula_t;

typedef struct brolly_gate_activation_t {
  brolly_gate_formula_t formula;
  float alpha;
  float beta;
} brolly_gate_activation_t;

typedef struct brolly_cell_t {
  brolly_cell_kind_t kind;
  int32_t units;
  int32_t directions;
  int32_t reversed;  // the direction that runs backwards, if it is below `directions`
  int32_t gates;
  float clip;                                  // infinite for none
  brolly_gate_activation_t activations[2][3];  // for each direction, ONNX's f, g and h
} brolly_cell_t;

#endif  // BROLLY_KERNELS_RECURRENT_CELL_ARGS_H_
