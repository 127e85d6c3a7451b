// A gated RMS norm on the CPU.
#ifndef BROLLY_KERNELS_STATE_SIMD_GATED_NORM_H_
#define BROLLY_KERNELS_STATE_SIMD_GATED_NORM_H_

#include "kernels/state/simd_lanes.h"

VECTOR_KERNEL(gated_norm) {
  const brolly_gated_norm_t* a = arguments;
  brolly_range_t groups = brolly_block_range(a->groups, block, 0);
  for (int64_t group = groups.start; group < groups.end; ++group) {
    int64_t start = group * a->width;
    int64_t gate_start =
        group / a->groups_a_row * a->gate.stride + group % a->groups_a_row * a->width;
    float factor = inverse_rms(a->x, start, a->width, a->type, a->epsilon);
    for (int64_t column = 0; column < a->width; column += LANES) {
      int64_t left = a->width - column;
      floats_t gate = load_apart(a->gate.data, gate_start + column, 1, left, a->type);
      floats_t y = load_apart(a->x, start + column, 1, left, a->type) * factor *
                   load_apart(a->weight, column, 1, left, a->type) * logistic(gate);
      store_apart(a->y, start + column, 1, left, a->type, a->gate_is_silu ? y * gate : y);
    }
  }
}

#endif  // BROLLY_KERNELS_STATE_SIMD_GATED_NORM_H_
