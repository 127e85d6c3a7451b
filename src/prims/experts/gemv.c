// Chooses and launches the GEMV of the chosen experts.
#include <string.h>

#include "src/prims/experts/products.h"
#include "src/prims/gemm/product_family.h"

typedef struct row_t {
  brolly_kernel_id_t kernel;
  brolly_type_t type;
  int32_t bits;
  bool is_fp4;
  bool takes_fragments;
} row_t;

static const row_t rows[] = {
#define ROW(name, chips, type, bits, is_fp4, instructions) \
  {BROLLY_KERNEL_##name, BROLLY_TYPE_##type, bits, is_fp4, false},
#include "kernels/experts/gemv.inc"
#undef ROW
#define ROW(name, chips, type, bits, is_fp4, blocks) \
  {BROLLY_KERNEL_##name, BROLLY_TYPE_##type, bits, is_fp4, true},
#include "kernels/experts/gemv_nvidia.inc"
#undef ROW
};

// Weights that a processor multiplies in a cycle, by a count of instructions.
static const double FRAGMENT_RATE = 64;
static const double ROW_MAJOR_RATE = 32;
// Cycles until a block's first weights arrive, after its choices have.
static const double LATENCY = 2500;

enum {
  THREADS = BROLLY_PORTABLE_THREADS,
  RESIDENT_BLOCKS = 4,
  MAX_LINES = 4096,
  FIXED_SHARED_BYTES = 1024,
  // With the smallest teams a block takes BROLLY_PACK_ROW_ALIGNMENT rows.
  MIN_TEAM_LANES = 8,
  MIN_TEAM_WAVES = 2,
};

static bool has_fragments(const brolly_expert_problem_t* problem) {
  return problem->loader >= BROLLY_LOADER_PACKED;
}

// Everything but the choices, and the grid.
static brolly_grid_t plan(const brolly_target_t* target, const brolly_expert_problem_t* problem,
                          brolly_expert_gemv_t* out_gemv) {
  const brolly_weight_format_t* format = &problem->product.format;
  memset(out_gemv, 0, sizeof(*out_gemv));
  out_gemv->product = problem->product;
  out_gemv->x_share = brolly_divisor(problem->is_second ? 1 : problem->k);
  out_gemv->terms = problem->is_second ? problem->k : 1;
  out_gemv->is_weighted = problem->is_second;
  brolly_grid_t grid = {.y = brolly_choice_count(problem) / out_gemv->terms, .threads = THREADS};
  int32_t team = target->wave_size;
  int32_t least_team = MIN_TEAM_LANES;
  int32_t member_rows = 2 * THREADS;  // of a block whose teams have one member
  if (has_fragments(problem)) {
    out_gemv->units = brolly_unit_layout(format);
    out_gemv->term_loads = brolly_divisor(out_gemv->units.units);
    team = THREADS / target->wave_size;
    least_team = MIN_TEAM_WAVES;
    member_rows = 16 * team;
  } else {
    out_gemv->rows = brolly_row_layout(format);
    int32_t columns = out_gemv->rows.columns;
    out_gemv->term_loads =
        brolly_divisor(columns / (format->bits ? 128 / format->bits : BROLLY_PIECE));
    grid.shared_bytes = (int32_t)brolly_min(
        (int64_t)out_gemv->terms * columns * brolly_type_size(format->type), INT32_MAX / 2);
  }
  // A smaller team is better if it still has all its loads in flight at once, or if the device is
  // full anyway, since each block first waits for its choices and its x.
  int64_t loads = (int64_t)out_gemv->terms * out_gemv->term_loads.value;
  for (;; team /= 2) {
    grid.x = brolly_ceil_div(problem->product.rows, member_rows / team);
    bool is_full = grid.x * grid.y >= (int64_t)4 * RESIDENT_BLOCKS * target->processors;
    if (team == least_team || (!is_full && loads > BROLLY_EXPERT_GEMV_LOADS * team / 2)) break;
  }
  out_gemv->team = team;
  return grid;
}

brolly_selector_t brolly_choose_expert_gemv(const brolly_target_t* target,
                                            const brolly_expert_problem_t* problem) {
  const brolly_expert_product_t* product = &problem->product;
  brolly_selector_t selector = {target};
  int64_t choices = brolly_choice_count(problem);
  if (target->kind == BROLLY_TARGET_CPU || problem->k > BROLLY_MAX_GEMV_TERMS ||
      choices > MAX_LINES || (has_fragments(problem) && (uintptr_t)product->x % 4)) {
    return selector;
  }
  brolly_expert_gemv_t gemv;
  brolly_grid_t grid = plan(target, problem, &gemv);
  if (grid.shared_bytes > target->max_shared_bytes - FIXED_SHARED_BYTES) return selector;
  double weights = (double)choices * product->rows * product->format.k;
  brolly_cost_t cost = {.blocks = grid.x * grid.y,
                        .resident = RESIDENT_BLOCKS,
                        .busy = weights / (double)(grid.x * grid.y) /
                                (has_fragments(problem) ? FRAGMENT_RATE : ROW_MAJOR_RATE),
                        .bytes = (double)choices * brolly_expert_bytes(product),
                        .extra = LATENCY};
  for (const row_t* row = rows; row < rows + BROLLY_COUNT_OF(rows); ++row) {
    if (row->type == product->format.type && row->bits == product->format.bits &&
        row->is_fp4 == brolly_is_fp4(problem->loader) &&
        row->takes_fragments == has_fragments(problem)) {
      brolly_offer(&selector, row->kernel, cost);
    }
  }
  return selector;
}

brolly_status_t brolly_launch_expert_gemv(brolly_emitter_t* emitter,
                                          const brolly_expert_problem_t* problem,
                                          brolly_kernel_id_t kernel,
                                          const brolly_choice_t* choices) {
  brolly_expert_gemv_t gemv;
  brolly_grid_t grid = plan(brolly_emitter_target(emitter), problem, &gemv);
  gemv.choices = choices;
  return brolly_emit(emitter, kernel, grid, &gemv, sizeof(gemv));
}
