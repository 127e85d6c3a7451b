// A recurrence on a GPU. A block takes a tile of units, and `slices` threads share each unit's
// weights, which they hold in registers as fp32. If the block has one tile and that has one chunk
// of depth, the weights are read once for all turns.
//
// States pass between turns through global memory, so the same code serves a block that has all
// units, a cluster that shares them, and a grid that is launched for each turn.
#ifndef BROLLY_KERNELS_RECURRENT_RECURRENCE_H_
#define BROLLY_KERNELS_RECURRENT_RECURRENCE_H_

#include "kernels/arch/dialect_gpu.h"

#define CELLS 1
#include "kernels/recurrent/cell.h"

constexpr int QUAD = BROLLY_RECURRENT_QUAD;
constexpr int QUADS = BROLLY_RECURRENT_SLICE / QUAD;
constexpr int GATES = BROLLY_MAX_GATES;
constexpr int ROWS = BROLLY_RECURRENT_ROWS;

typedef float4 weights_t[GATES][QUADS];

// Four neighbouring threads take one slice of four units, so that they read the same states.
DEVICE int thread_for(const brolly_recurrence_t& a, int unit, int slice) {
  return (unit / QUAD * a.slices + slice) * QUAD + unit % QUAD;
}

DEVICE float4 widen_quad(uint2 bits, brolly_type_t type) {
  if (type == BROLLY_TYPE_F16) return CONVERT(float4, BIT_CAST(half4, bits));
  return BIT_CAST(float4,
                  (uint4{bits.x << 16, bits.x & ~0xffffu, bits.y << 16, bits.y & ~0xffffu}));
}

// A thread's quads are `slices` apart, from `first` on. Those that do not exist are zero.
template <typename Quad>
DEVICE void load_quads(const brolly_recurrence_t& a, int unit, int first,
                       Quad (&quads)[GATES][QUADS]) {
  int row_quads = a.depth / QUAD;
  UNROLL for (int gate = 0; gate < GATES; ++gate) {
    int end = gate < a.cell.gates && unit < a.cell.units ? row_quads : 0;
    const Quad* next =
        (const Quad*)a.weights + brolly_weight_row(&a, block_y(), gate, unit) * row_quads + first;
    UNROLL for (int i = 0; i < QUADS; ++i, next += a.slices) {
      quads[gate][i] = first + i * a.slices < end ? *next : Quad{};
    }
  }
}

DEVICE void load_weights(const brolly_recurrence_t& a, int unit, int first, weights_t& weights) {
  if (a.type == BROLLY_TYPE_F32) return load_quads(a, unit, first, weights);
  uint2 bits[GATES][QUADS];
  load_quads(a, unit, first, bits);
  UNROLL for (int i = 0; i < GATES * QUADS; ++i) {
    weights[i / QUADS][i % QUADS] = widen_quad(bits[i / QUADS][i % QUADS], a.type);
  }
}

// Each thread copies one quad of each row, from quad `first` on. Padding becomes zero.
DEVICE void stage_states(const brolly_recurrence_t& a, int turn, int first_row, int rows, int first,
                         float4* staged) {
  int span = a.slices * QUADS;
  if (thread_index() >= span) return;
  const float* h = brolly_hidden_state(&a, turn);
  int k = (first + thread_index()) * QUAD;
  int left = h ? a.cell.units - k : 0;
  const float* next = h + brolly_state_row(&a, block_y(), first_row) * a.depth + k;
  float4 quads[ROWS];
  UNROLL for (int row = 0; row < ROWS; ++row, next += a.depth) {
    quads[row] = row < rows && left > 0 ? *(const float4*)next : float4{};
  }
  UNROLL for (int row = 0; row < ROWS; ++row) {
    if (row >= rows) break;
    UNROLL for (int i = 1; i < QUAD; ++i) quads[row][i] = i < left ? quads[row][i] : 0.0f;
    staged[row * span + thread_index()] = quads[row];
  }
}

// Adds the slice's share of each gate. `states` starts at the slice's first quad.
DEVICE float4 multiply_slice(const weights_t& weights, const float4* states, int slices,
                             float4 sums) {
  UNROLL for (int i = 0; i < QUADS; ++i) {
    float4 state = states[i * slices];
    UNROLL for (int k = 0; k < QUAD; ++k) {
      UNROLL for (int gate = 0; gate < GATES; ++gate) sums[gate] += weights[gate][i][k] * state[k];
    }
  }
  return sums;
}

// `end_turn` makes a turn's writes visible to all blocks that share its sequences.
template <typename Barrier>
DEVICE void run_recurrence(const brolly_recurrence_t& a, Barrier end_turn) {
  allow_next_kernel();
  if (!a.weights_are_constant) wait_for_previous_kernel();
  int span = a.slices * QUADS;
  float4* partial_sums = (float4*)dynamic_shared();
  float4* staged = partial_sums + a.tile_rows * BROLLY_RECURRENT_THREADS;
  // A thread multiplies for one unit and slice, and then updates the cell of one unit and row.
  int slice = thread_index() / QUAD % a.slices;
  int own_unit = thread_index() / QUAD / a.slices * QUAD + thread_index() % QUAD;
  int cell_unit = thread_index() % a.tile_units;
  int cell_row = thread_index() / a.tile_units;
  int first_unit = block_x() * a.block_units;
  int first_row = block_z() * a.block_rows;
  int end_row = min(first_row + a.block_rows, a.batch);

  weights_t weights = {};
  int held_unit = -1;
  for (int turn = a.first_turn; turn < a.end_turn; ++turn) {
    for (int done = 0; done < a.block_units; done += a.tile_units) {
      // To and fro, so that a turn starts with the tile that the one before left in the registers.
      int unit = first_unit + (turn % 2 ? a.block_units - a.tile_units - done : done);
      for (int row = first_row; row < end_row; row += a.tile_rows) {
        int rows = min(a.tile_rows, end_row - row);
        brolly_cell_place_t place = {turn, block_y(), row + cell_row, unit + cell_unit};
        bool has_cell = cell_row < rows && place.unit < a.cell.units;
        int length = 0;
        cells_t cells = {};
        for (int chunk = 0; chunk * QUAD < a.depth; chunk += span) {
          bool is_last = (chunk + span) * QUAD >= a.depth;
          if (held_unit != unit || chunk || !is_last) {
            held_unit = unit;
            load_weights(a, unit + own_unit, chunk + slice, weights);
            wait_for_previous_kernel();
          }
          if (has_cell) length = stated_length(&a, place.row);
          stage_states(a, turn, row, rows, chunk, staged);
          block_barrier();
          length = checked_length(&a, length);
          cells = {};
          if (has_cell && is_last) fetch_cells(&a, place, length, 1, &cells);
          KEEP_ROLLED for (int i = 0; i < rows && own_unit < a.tile_units; ++i) {
            float4* sums = &partial_sums[i * BROLLY_RECURRENT_THREADS + thread_index()];
            *sums = multiply_slice(weights, staged + i * span + slice, a.slices,
                                   chunk ? *sums : float4{});
          }
          block_barrier();
        }
        if (!has_cell) continue;
        float4 total = 0;
        for (int i = 0; i < a.slices; ++i) {
          total += partial_sums[cell_row * BROLLY_RECURRENT_THREADS + thread_for(a, cell_unit, i)];
        }
        float sums[GATES][CELLS] = {{total[0]}, {total[1]}, {total[2]}, {total[3]}};
        update_cells(&a, place, length, sums, 1, &cells);
      }
    }
    end_turn();
  }
}

#endif  // BROLLY_KERNELS_RECURRENT_RECURRENCE_H_
