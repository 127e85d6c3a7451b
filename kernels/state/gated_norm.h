// One group of a gated RMS norm.
#ifndef BROLLY_KERNELS_STATE_GATED_NORM_H_
#define BROLLY_KERNELS_STATE_GATED_NORM_H_

#include "kernels/state/fetch.h"

// By `threads` threads, of which this is number `lane`. sum(value) adds over them all, and needs
// every lane of the wave; so threads with no group take part too, with a width of 0.
template <typename Sum>
DEVICE void normalise_group(const brolly_gated_norm_t& a, uint32_t group, int width, int lane,
                            int threads, Sum sum) {
  int64_t start = (int64_t)group * a.width;
  uint32_t gate_row = group / (uint32_t)a.groups_a_row;
  int64_t gate_start =
      gate_row * a.gate.stride + (int64_t)(group - gate_row * a.groups_a_row) * a.width;
  float factor = 0;
  // The first turn finds the factor, while its weight and gate arrive.
  NO_UNROLL for (int column = lane * PIECE; column == lane * PIECE || column < width;
                 column += threads * PIECE) {
    FetchedPiece x, weight, gate;
    x.fetch(a.x, a.type, start + column, width - column);
    weight.fetch(a.weight, a.type, column, width - column);
    gate.fetch(a.gate.data, a.type, gate_start + column, width - column);
    float8 values = x.values(a.type);
    if (column == lane * PIECE) {
      float squares = add_up(values * values);
      NO_UNROLL for (int later = column + threads * PIECE; later < width;
                     later += threads * PIECE) {
        x.fetch(a.x, a.type, start + later, width - later);
        squares += add_up(x.values(a.type) * x.values(a.type));
      }
      factor = inverse_sqrt(sum(squares) / (float)a.width + a.epsilon);
    }
    float8 gates = gate.values(a.type);
    UNROLL for (int i = 0; i < PIECE; ++i) gates[i] =
        sigmoid(gates[i]) * (a.gate_is_silu ? gates[i] : 1);
    store_as(a.type, a.y, start + column, width - column,
             values * factor * weight.values(a.type) * gates);
  }
}

#endif  // BROLLY_KERNELS_STATE_GATED_NORM_H_
