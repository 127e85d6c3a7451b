// The CPU's way through lines. A block takes its tile in bundles: one row, whose lanes are
// neighbouring positions, or some neighbouring columns, with a lane for each. Sums are in double.
#ifndef BROLLY_KERNELS_REDUCE_CPU_LINES_H_
#define BROLLY_KERNELS_REDUCE_CPU_LINES_H_

#include "kernels/arch/dialect_cpu.h"

#include "kernels/reduce/results.h"

typedef struct bundle_t {
  int64_t line;  // the first
  int64_t tile_end;
  int64_t outer;
  int64_t origin;  // where that line starts
  int64_t stride;
  int64_t start;  // of the block's part
  int64_t end;
  int lines;  // zero after the last bundle
  int lanes;
  bool is_row;
} bundle_t;

// The elements that fill the lanes once.
typedef struct run_t {
  int64_t position;
  int64_t at;
  int count;  // zero after the last run
} run_t;

DEVICE bundle_t next_bundle(const brolly_division_t* division, bundle_t bundle) {
  int64_t inner = division->inner.value;
  bundle.line += bundle.lines;
  bundle.outer = brolly_quotient(bundle.line, division->inner);
  int64_t column = bundle.line - bundle.outer * inner;
  bundle.origin = bundle.outer * division->length * inner + column;
  bundle.lines = (int)brolly_min(brolly_min(bundle.tile_end - bundle.line, inner - column), LANES);
  bundle.lanes = bundle.is_row ? (int)brolly_min(brolly_max(bundle.end - bundle.start, 1), LANES)
                               : bundle.lines;
  return bundle;
}

DEVICE bundle_t first_bundle(const brolly_division_t* division, const brolly_cpu_block_t* block) {
  int64_t part = block->index[0] / division->tiles.value;
  int64_t line = block->index[0] % division->tiles.value * division->tile_lines;
  bundle_t bundle = {.line = line,
                     .tile_end = brolly_min(line + division->tile_lines, division->lines),
                     .stride = division->inner.value,
                     .start = part * division->part_length,
                     .end = brolly_min((part + 1) * division->part_length, division->length),
                     .is_row = division->inner.value == 1};
  return next_bundle(division, bundle);
}

DEVICE run_t run_from(const bundle_t* bundle, int64_t position) {
  int64_t left = brolly_max(bundle->end - position, 0);
  int count = bundle->is_row ? (int)brolly_min(left, LANES) : (left ? bundle->lines : 0);
  return (run_t){position, bundle->origin + position * bundle->stride, count};
}

#define FOR_BUNDLES(bundle, division, block)                            \
  for (bundle_t bundle = first_bundle(division, block); (bundle).lines; \
       (bundle) = next_bundle(division, bundle))

#define FOR_RUNS(run, bundle)                                      \
  for (run_t run = run_from(bundle, (bundle)->start); (run).count; \
       (run) = run_from(bundle, (run).position + ((bundle)->is_row ? LANES : 1)))

// NOLINTBEGIN(clang-analyzer-core.*): it loses track of how many lanes were loaded.
DEVICE void load_run(float* values, run_t run, brolly_operand_t from) {
  load_floats(values, run.count, from.data, from.type, run.at);
}

DEVICE void store_run(const float* values, run_t run, brolly_operand_t to) {
  store_floats(values, run.count, to.data, to.type, run.at);
}

// Multiplies or adds by a vector with an element for each position, unless that is absent.
DEVICE void apply_vector(float* values, const bundle_t* bundle, run_t run, brolly_operand_t vector,
                         bool multiplies) {
  if (!vector.data) return;
  float operands[LANES];
  if (bundle->is_row) {
    load_floats(operands, run.count, vector.data, vector.type, run.position);
  } else {
    float operand = load_float(vector.data, vector.type, run.position);
    FOR_LANES(i, run.count) operands[i] = operand;
  }
  FOR_LANES(i, run.count)
  values[i] = multiplies ? values[i] * operands[i] : values[i] + operands[i];
}

// An expression for each lane `i` of a run, which also sees the lane's `line` within the bundle.
#define FOR_RUN_LANES(bundle, run, expression)                             \
  do {                                                                     \
    if ((bundle)->is_row) {                                                \
      const int line = 0;                                                  \
      FOR_LANES(i, (run).count)(expression);                               \
    } else {                                                               \
      for (int i = 0, line = 0; i < (run).count; line = ++i) (expression); \
    }                                                                      \
  } while (0)

// Adds a run to the sum of each line.
DEVICE void add_run(double* sums, const float* values, const bundle_t* bundle, run_t run) {
  enum { WAYS = 8 };
  if (!bundle->is_row) {
    FOR_LANES(i, run.count) sums[i] += values[i];
    return;
  }
  double ways[WAYS] = {0};
  int done = 0;
  for (; done + WAYS <= run.count; done += WAYS)
    FOR_LANES(way, WAYS) ways[way] += values[done + way];
  for (; done < run.count; ++done) ways[0] += values[done];
  FOR_LANES(way, WAYS / 2) ways[way] += ways[way + WAYS / 2];
  sums[0] += (ways[0] + ways[1]) + (ways[2] + ways[3]);
}
// NOLINTEND(clang-analyzer-core.*)

#endif  // BROLLY_KERNELS_REDUCE_CPU_LINES_H_
