// One turn of up to CELLS neighbouring cells, given their products with the hidden state. The
// includer defines CELLS: one on a GPU, and on the CPU enough for the loops to vectorise.
#ifndef BROLLY_KERNELS_RECURRENT_CELL_H_
#define BROLLY_KERNELS_RECURRENT_CELL_H_

#include "kernels/elementwise/functions.h"
#include "kernels/recurrent/args.h"

#define FOR_CELLS(i) for (int(i) = 0; (i) < count; ++(i))

// All that cells read from memory, so that a GPU can fetch it while it multiplies.
typedef struct cells_t {
  float gates[BROLLY_MAX_GATES][CELLS];
  float extras[3][CELLS];
  float h[CELLS];
  float c[CELLS];
} cells_t;

// NOLINTBEGIN(clang-analyzer-core.*): it loses track of how many cells were loaded.
DEVICE void activate_cells(brolly_gate_activation_t f, float clip, float* x, int count) {
  FOR_CELLS(i) x[i] = x[i] > clip ? clip : (x[i] < -clip ? -clip : x[i]);
  if (f.formula == BROLLY_GATE_SIGMOID) {
    FOR_CELLS(i) x[i] = sigmoid(x[i]);
  } else if (f.formula == BROLLY_GATE_TANH) {
    FOR_CELLS(i) x[i] = f.alpha * hyperbolic_tangent(f.beta * x[i]);
  } else if (f.formula == BROLLY_GATE_THRESHOLDED_RELU) {
    FOR_CELLS(i) x[i] = x[i] <= f.alpha ? 0.0f : x[i];
  } else if (f.formula == BROLLY_GATE_LEAKY_RELU) {
    FOR_CELLS(i) x[i] = x[i] < 0 ? f.alpha * x[i] : x[i];
  } else if (f.formula == BROLLY_GATE_ELU) {
    FOR_CELLS(i) x[i] = x[i] < 0 ? f.alpha * exponential_minus_one(x[i]) : x[i];
  } else if (f.formula == BROLLY_GATE_SOFTSIGN) {
    FOR_CELLS(i) x[i] /= 1.0f + __builtin_fabsf(x[i]);
  } else if (f.formula == BROLLY_GATE_SOFTPLUS) {
    FOR_CELLS(i) x[i] = softplus(x[i]);
  } else {
    FOR_CELLS(i) x[i] = f.alpha * x[i] + f.beta;
    if (f.formula == BROLLY_GATE_AFFINE) return;
    FOR_CELLS(i) x[i] = x[i] > 1.0f ? 1.0f : (x[i] < 0 ? 0.0f : x[i]);
  }
}

DEVICE int32_t step_of(const brolly_recurrence_t* a, int32_t turn) {
  return a->cell.kind == BROLLY_CELL_GRU ? turn >> 1 : turn;
}

DEVICE bool ends_step(const brolly_recurrence_t* a, int32_t turn) {
  return a->cell.kind != BROLLY_CELL_GRU || turn & 1;
}

DEVICE int32_t stated_length(const brolly_recurrence_t* a, int32_t row) {
  return a->lengths ? a->lengths[row] : a->steps;
}

DEVICE int32_t checked_length(const brolly_recurrence_t* a, int32_t length) {
  if (length >= 0 && length <= a->steps) return length;
  brolly_report_fault(a->fault, BROLLY_FAULT_SEQUENCE_LENGTH, length, a->steps);
  return 0;
}

// Past the end of a sequence, either direction goes on through its padding.
DEVICE int64_t time_of(const brolly_recurrence_t* a, brolly_cell_place_t place, int32_t length) {
  int32_t step = step_of(a, place.turn);
  return place.direction == a->cell.reversed && step < length ? length - 1 - step : step;
}

DEVICE void fetch_cells(const brolly_recurrence_t* a, brolly_cell_place_t place, int32_t length,
                        int count, cells_t* cells) {
  const brolly_cell_t* cell = &a->cell;
  int64_t token = time_of(a, place, length) * a->batch + place.row;
  int64_t input = (token * cell->directions + place.direction) * cell->gates * cell->units;
  UNROLL for (int gate = 0; gate < BROLLY_MAX_GATES; ++gate) {
    bool exists = gate < cell->gates && step_of(a, place.turn) < length;
    int32_t at = gate * cell->units + place.unit;
    FOR_CELLS(i) cells->gates[gate][i] = exists ? a->inputs[input + at + i] : 0.0f;
  }
  UNROLL for (int gate = 0; gate < 3; ++gate) {
    int32_t at = (place.direction * 3 + gate) * cell->units + place.unit;
    FOR_CELLS(i) cells->extras[gate][i] = a->extras ? a->extras[at + i] : 0.0f;
  }
  int64_t state = brolly_state_row(a, place.direction, place.row) * a->depth + place.unit;
  const float* h =
      brolly_hidden_state(a, cell->kind == BROLLY_CELL_GRU ? place.turn & ~1 : place.turn);
  const float* c = place.turn ? a->c : a->first_c;
  FOR_CELLS(i) cells->h[i] = h ? h[state + i] : 0.0f;
  FOR_CELLS(i) cells->c[i] = c ? c[state + i] : 0.0f;
}

DEVICE void advance_lstm(const brolly_cell_t* cell, const brolly_gate_activation_t* f,
                         float (*sums)[CELLS], int count, cells_t* cells) {
  enum { INPUT, OUTPUT, FORGET, CANDIDATE };
  UNROLL for (int gate = 0; gate < BROLLY_MAX_GATES; ++gate) {
    FOR_CELLS(i) sums[gate][i] += cells->gates[gate][i];
  }
  FOR_CELLS(i) sums[INPUT][i] += cells->extras[INPUT][i] * cells->c[i];
  FOR_CELLS(i) sums[FORGET][i] += cells->extras[FORGET][i] * cells->c[i];
  activate_cells(f[0], cell->clip, sums[INPUT], count);
  activate_cells(f[0], cell->clip, sums[FORGET], count);
  activate_cells(f[1], cell->clip, sums[CANDIDATE], count);
  FOR_CELLS(i) {
    float kept = cell->kind == BROLLY_CELL_LSTM ? sums[FORGET][i] : 1.0f - sums[INPUT][i];
    cells->h[i] = cells->c[i] = kept * cells->c[i] + sums[INPUT][i] * sums[CANDIDATE][i];
    sums[OUTPUT][i] += cells->extras[OUTPUT][i] * cells->c[i];
  }
  activate_cells(f[0], cell->clip, sums[OUTPUT], count);
  activate_cells(f[2], __builtin_inff(), cells->h, count);
  FOR_CELLS(i) cells->h[i] *= sums[OUTPUT][i];
}

// Of two turns, the first leaves the reset state as h, and the update gate as c.
DEVICE void advance_gru(const brolly_cell_t* cell, const brolly_gate_activation_t* f, int32_t turn,
                        float (*sums)[CELLS], int count, cells_t* cells) {
  enum { UPDATE, RESET, HIDDEN };
  bool has_two_turns = cell->kind == BROLLY_CELL_GRU;
  if (!has_two_turns || turn % 2 == 0) {
    FOR_CELLS(i) {
      cells->c[i] = sums[UPDATE][i] + cells->gates[UPDATE][i] + cells->extras[UPDATE][i];
      sums[RESET][i] += cells->gates[RESET][i] + cells->extras[RESET][i];
    }
    activate_cells(f[0], cell->clip, cells->c, count);
    activate_cells(f[0], cell->clip, sums[RESET], count);
    if (has_two_turns) {
      FOR_CELLS(i) cells->h[i] *= sums[RESET][i];
      return;
    }
    FOR_CELLS(i) sums[HIDDEN][i] = (sums[HIDDEN][i] + cells->extras[HIDDEN][i]) * sums[RESET][i];
  }
  FOR_CELLS(i) sums[HIDDEN][i] += cells->gates[HIDDEN][i];
  activate_cells(f[1], cell->clip, sums[HIDDEN], count);
  FOR_CELLS(i) cells->h[i] = (1.0f - cells->c[i]) * sums[HIDDEN][i] + cells->c[i] * cells->h[i];
}

DEVICE void store_result(const brolly_recurrence_t* a, void* result, int64_t at,
                         const float* values, bool are_zeros, int count) {
  FOR_CELLS(i) store_float(result, a->type, at + i, are_zeros ? 0.0f : values[i]);
}

// A sequence that has ended keeps its state and gives zeros. An empty one ends with zeros as its
// state too, as in ONNX Runtime.
DEVICE void update_cells(const brolly_recurrence_t* a, brolly_cell_place_t place, int32_t length,
                         float (*sums)[CELLS], int count, cells_t* cells) {
  const brolly_cell_t* cell = &a->cell;
  const brolly_gate_activation_t* f = cell->activations[place.direction];
  int32_t step = step_of(a, place.turn);
  if (step < length && cell->gates == 4) {
    advance_lstm(cell, f, sums, count, cells);
  } else if (step < length && cell->gates == 3) {
    advance_gru(cell, f, place.turn, sums, count, cells);
  } else if (step < length) {
    FOR_CELLS(i) cells->h[i] = sums[0][i] + cells->gates[0][i];
    activate_cells(f[0], cell->clip, cells->h, count);
  }
  int64_t row = brolly_state_row(a, place.direction, place.row);
  float* h = place.turn % 2 ? a->h[0] : a->h[1];
  FOR_CELLS(i) h[row * a->depth + place.unit + i] = cells->h[i];
  FOR_CELLS(i) a->c[row * a->depth + place.unit + i] = cells->c[i];
  if (!ends_step(a, place.turn)) return;
  int64_t at = row * cell->units + place.unit;
  if (step < a->steps) {
    int64_t earlier = time_of(a, place, length) * cell->directions * a->batch * cell->units;
    store_result(a, a->y, earlier + at, cells->h, step >= length, count);
  }
  if (step + 1 < a->steps) return;
  store_result(a, a->last_h, at, cells->h, length == 0, count);
  if (a->last_c) store_result(a, a->last_c, at, cells->c, length == 0, count);
}
// NOLINTEND(clang-analyzer-core.*)

#endif  // BROLLY_KERNELS_RECURRENT_CELL_H_
