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
  bool takes_zero_points;
} row_t;

static const row_t rows[] = {
#define ROW(name, chips, type, bits, is_fp4, instructions) \
  {BROLLY_KERNEL_##name, BROLLY_TYPE_##type, bits, is_fp4, false, true},
#include "kernels/experts/gemv.inc"
#undef ROW
#define ROW(name, chips, type, bits, is_fp4, zeros, ring) \
  {BROLLY_KERNEL_##name, BROLLY_TYPE_##type, bits, is_fp4, true, zeros},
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
  // Their sums take little of the shared memory.
  MAX_BLOCK_TILES = 64,
  TILE_SUM_BYTES = 64,
  // A block could stream so many units in the time that it takes to start and to end.
  BLOCK_UNITS = 48,
};

static bool has_fragments(const brolly_expert_problem_t* problem) {
  return problem->loader >= BROLLY_LOADER_PACKED;
}

static int32_t staged_bytes(const brolly_expert_gemv_t* gemv, int64_t columns) {
  int64_t bytes = gemv->terms * columns * brolly_type_size(gemv->product.format.type);
  return (int32_t)brolly_min(bytes, INT32_MAX / 2);
}

static void plan_row_major(const brolly_target_t* target, brolly_expert_gemv_t* gemv,
                           brolly_grid_t* grid) {
  const brolly_weight_format_t* format = &gemv->product.format;
  gemv->rows = brolly_row_layout(format);
  gemv->term_loads =
      brolly_divisor(gemv->rows.columns / (format->bits ? 128 / format->bits : BROLLY_PIECE));
  grid->shared_bytes = staged_bytes(gemv, gemv->rows.columns);
  // A smaller team is better if it still has all its loads in flight at once, or if the device is
  // full anyway, since each block first waits for its choices and its x.
  int64_t loads = (int64_t)gemv->terms * gemv->term_loads.value;
  for (gemv->team = target->wave_size;; gemv->team /= 2) {
    grid->x = brolly_ceil_div(gemv->product.rows, 2 * THREADS / gemv->team);
    bool is_full = grid->x * grid->y >= (int64_t)4 * RESIDENT_BLOCKS * target->processors;
    if (gemv->team == MIN_TEAM_LANES) return;
    if (!is_full && loads > BROLLY_EXPERT_GEMV_LOADS * gemv->team / 2) return;
  }
}

// Blocks fill whole rounds of the device's slots, as few as leave each an even share.
static void plan_fragments(const brolly_target_t* target, brolly_expert_gemv_t* gemv,
                           brolly_grid_t* grid) {
  gemv->units = brolly_unit_layout(&gemv->product.format);
  gemv->term_loads = brolly_divisor(gemv->units.units);
  int64_t tiles = 2 * brolly_ceil_div(gemv->product.rows, BROLLY_BAND_ROWS);
  int64_t slots = (int64_t)BROLLY_FRAGMENT_EXPERT_BLOCKS * target->processors;
  int64_t fewest_rounds = brolly_ceil_div(brolly_ceil_div(tiles, MAX_BLOCK_TILES) * grid->y, slots);
  int64_t least = INT64_MAX;
  for (int64_t rounds = fewest_rounds; rounds <= 4 * fewest_rounds; ++rounds) {
    int64_t blocks = rounds * slots / grid->y;
    int64_t block_units = brolly_ceil_div(tiles, blocks) * gemv->terms * gemv->units.units;
    if (rounds * (block_units + BLOCK_UNITS) >= least) continue;
    least = rounds * (block_units + BLOCK_UNITS);
    grid->x = blocks;
  }
  gemv->tiles_per_block = (int32_t)(tiles / grid->x);
  gemv->longer_blocks = (int32_t)(tiles % grid->x);
  grid->shared_bytes = staged_bytes(gemv, (int64_t)gemv->units.units * BROLLY_UNIT_COLUMNS) +
                       (gemv->tiles_per_block + THREADS / target->wave_size) * TILE_SUM_BYTES;
}

// Everything but the choices, and the grid.
static brolly_grid_t plan(const brolly_target_t* target, const brolly_expert_problem_t* problem,
                          brolly_expert_gemv_t* out_gemv) {
  memset(out_gemv, 0, sizeof(*out_gemv));
  out_gemv->product = problem->product;
  out_gemv->x_share = brolly_divisor(problem->is_second ? 1 : problem->k);
  out_gemv->terms = problem->is_second ? problem->k : 1;
  out_gemv->is_weighted = problem->is_second;
  brolly_grid_t grid = {1, brolly_choice_count(problem) / out_gemv->terms, .threads = THREADS};
  (has_fragments(problem) ? plan_fragments : plan_row_major)(target, out_gemv, &grid);
  return grid;
}

brolly_selector_t brolly_choose_expert_gemv(const brolly_target_t* target,
                                            const brolly_expert_problem_t* problem) {
  const brolly_expert_product_t* product = &problem->product;
  brolly_selector_t selector = {target};
  int64_t choices = brolly_choice_count(problem);
  if (target->kind == BROLLY_TARGET_CPU || problem->k > BROLLY_MAX_GEMV_TERMS ||
      choices > MAX_LINES || (has_fragments(problem) && (uintptr_t)product->x % 16)) {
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
        row->takes_fragments == has_fragments(problem) &&
        (row->takes_zero_points || !product->format.has_zero_points)) {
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
