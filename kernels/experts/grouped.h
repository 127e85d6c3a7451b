// The grouped GEMM, as a Problem for the main loops of kernels/gemm.
//
// To the loaders it is one product of all sorted rows with the stack of all experts. Its scheduler
// visits only the tiles in which a group's rows meet their own expert, and its epilogue drops what
// a tile covers beyond those. A job's `tile` is its group.
#ifndef BROLLY_KERNELS_EXPERTS_GROUPED_H_
#define BROLLY_KERNELS_EXPERTS_GROUPED_H_

#include "kernels/experts/epilogue.h"
#include "kernels/gemm/scheduler.h"

// Made in the kernel, so that the compiler drops the loops' code for splits, batches and
// transposes.
struct GroupedGemm : brolly_gemm_t {
  const brolly_grouped_gemm_t& grouped;

  // The previous kernel must have ended.
  DEVICE_METHOD GroupedGemm(const brolly_grouped_gemm_t& given, brolly_loader_t b_loader)
      : brolly_gemm_t(), grouped(given) {
    const brolly_expert_product_t& p = given.product;
    schedule.jobs = *given.group_count * given.column_tiles.value;
    schedule.blocks = given.blocks;
    schedule.stages = given.stages;
    a = {p.x, p.x_pitch};
    b = {p.packed, given.rows.columns, false, true};
    m = given.sorted_rows;
    n = p.format.n;
    k = p.format.k;
    if (b_loader >= BROLLY_LOADER_PACKED) {
      units = given.units;
    } else {
      rows = given.rows;
    }
  }

  // For a block that takes one job: whether there is one. Rows past its group are then not loaded.
  DEVICE_METHOD bool take_job(int index) {
    if (index >= schedule.jobs) return false;
    brolly_take_digit(&index, grouped.column_tiles);
    m = grouped.groups[index].end_row;
    return true;
  }
};

// Keeps a block that takes job after job from loading the rows past each group.
template <typename A>
DEVICE void end_at_job(const GroupedGemm& g, const Job& job, A& a) {
  a.loader.rows -= g.m - g.grouped.groups[job.tile].end_row;
}

template <brolly_loader_t LOADER, int M, int N, int DEPTH>
DEVICE Job find_job(const GroupedGemm& g, int index) {
  int column = brolly_take_digit(&index, g.grouped.column_tiles) * N;
  brolly_group_t group = g.grouped.groups[index];
  Job job = {};
  job.tile = index;
  job.row = group.first_row;
  job.column = group.expert * g.grouped.product.packed_rows + column;
  job.steps = (int)divide_up<unsigned>(g.k, DEPTH);
  return job;
}

// Every STEP-th of a row's SUMS values, from `first` on.
template <typename T, int SUMS, int STEP, int COUNT>
DEVICE void store_values(T* at, const float (&values)[COUNT], int first) {
  using Row = Words<T, SUMS / STEP>;
  Vector<float, SUMS / STEP> row;
  UNROLL for (int i = 0; i < SUMS / STEP; ++i) row[i] = values[first + i * STEP];
  Row{BIT_CAST(typename Row::Bits, CONVERT(typename Row::Elements, row))}.store(at);
}

template <typename T, brolly_loader_t LOADER, typename Pattern, bool MAY_GATE = true, int SUMS,
          int ROWS>
DEVICE void store_sums(const GroupedGemm& g, const Job& job, int row, int column,
                       const Vector<float, SUMS> (&sums)[ROWS]) {
  // The rows go through one copy of the code, a chunk at a time.
  constexpr int CHUNK = ROWS * SUMS < 16 ? ROWS : 16 / SUMS;
  const brolly_expert_product_t& p = g.grouped.product;
  brolly_group_t group = g.grouped.groups[job.tile];
  row += job.row;
  column += job.column - group.expert * p.packed_rows;
  if (column >= p.packed_rows) return;
  float scale = expert_scale(p, group.expert);
  float2 biases[SUMS / 2];
  UNROLL for (int i = 0; i < SUMS / 2; ++i) {
    biases[i] = load_bias_pair<T>(p, group.expert, column + 2 * i);
  }
  T* y = (T*)p.y + (column >> p.activation.gated);
  NO_UNROLL for (int first = 0; first < ROWS && row + Pattern::row(first) < group.end_row;
                 first += CHUNK) {
    float values[CHUNK * SUMS] = {};
    // Registers cannot be indexed, so each chunk has a branch, which the compiler must not merge.
    UNROLL for (int chunk = 0; chunk < ROWS; chunk += CHUNK) {
      if (chunk != first) continue;
      UNROLL for (int i = 0; i < CHUNK * SUMS; ++i) {
        values[i] = sums[chunk + i / SUMS][i % SUMS] * scale + biases[i % SUMS / 2][i % 2];
      }
      asm volatile("");
    }
    activate_pairs(p.activation, values);
    UNROLL for (int i = 0; i < CHUNK; ++i) {
      int y_row = row + Pattern::row(first) + Pattern::row(i);
      if (y_row >= group.end_row) continue;
      T* at = y + (int64_t)y_row * p.y_pitch;
      if (p.activation.gated) {
        store_values<T, SUMS, 2>(at, values, i * SUMS);
      } else {
        store_values<T, SUMS, 1>(at, values, i * SUMS);
      }
    }
  }
}

#endif  // BROLLY_KERNELS_EXPERTS_GROUPED_H_
