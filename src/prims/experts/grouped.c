// Chooses and launches the grouped GEMM.
#include <math.h>
#include <string.h>

#include "kernels/arch/hopper_args.h"
#include "kernels/experts/cpu_args.h"
#include "src/prims/core/vector_cpu.h"
#include "src/prims/experts/products.h"
#include "src/prims/gemm/gemm.h"
#include "src/prims/gemm/product_family.h"

enum {
  STAGED_DEPTH = 64,
  // With more rows than these, the CPU expands a slab of the weight once for all of them.
  MAX_STREAMED_ROWS = 11,
};

// Cycles that a block waits in each step of the staged loop, and before its first step in any.
static const double STAGED_STEP_LATENCY = 600;
static const double JOB_LATENCY = 4000;

static const brolly_gemm_row_t rows[] = {
#define FRAGMENT_ROW(name, loop, threads, stages, type, loader, m, n, rate) \
  {BROLLY_KERNEL_##name,                                                    \
   BROLLY_LOOP_##loop,                                                      \
   false,                                                                   \
   BROLLY_TYPE_##type,                                                      \
   BROLLY_LOADER_##loader,                                                  \
   m,                                                                       \
   n,                                                                       \
   BROLLY_UNIT_COLUMNS,                                                     \
   threads,                                                                 \
   1,                                                                       \
   stages,                                                                  \
   1,                                                                       \
   rate},
#define ROW(name, chips, ...) FRAGMENT_ROW(name, WGMMA, BROLLY_RING_THREADS, 0, __VA_ARGS__)
#include "kernels/experts/wgmma_hopper.inc"
#undef ROW
#define ROW(name, chips, type, loader, m, n, rate) \
  FRAGMENT_ROW(name, MULTISTAGE, n, 2, type, loader, m, n, rate)
#include "kernels/experts/multistage_nvidia.inc"
#undef ROW
#define ROW(name, chips, type, loader, mma, is_split, m, n, ...) \
  {BROLLY_KERNEL_##name,                                         \
   BROLLY_LOOP_STAGED,                                           \
   is_split,                                                     \
   BROLLY_TYPE_##type,                                           \
   BROLLY_LOADER_##loader,                                       \
   m,                                                            \
   n,                                                            \
   STAGED_DEPTH,                                                 \
   BROLLY_PORTABLE_THREADS,                                      \
   1,                                                            \
   __VA_ARGS__},
#include "kernels/experts/staged.inc"
#undef ROW
};

// AMD runs the staged rows in its overlapped loop, whose two stages hold lines of 128 bytes.
static brolly_gemm_row_t as_compiled(const brolly_target_t* target, brolly_gemm_row_t row) {
  if (target->kind != BROLLY_TARGET_AMD) return row;
  row.loop = BROLLY_LOOP_OVERLAPPED;
  row.stages = 2;
  row.depth = row.type == BROLLY_TYPE_F32 ? 32 : 64;
  return row;
}

// Tokens are taken to spread evenly, and an expert's last group to be half full.
static brolly_cost_t price(const brolly_expert_problem_t* problem, const brolly_gemm_row_t* row,
                           int32_t group_rows) {
  const brolly_expert_product_t* product = &problem->product;
  double choices = (double)brolly_choice_count(problem);
  double used = problem->experts * (1 - exp(-choices / problem->experts));
  double groups = fmax(used, choices / group_rows + used / 2);
  double steps = (double)brolly_ceil_div(product->format.k, row->depth);
  return (brolly_cost_t){
      .blocks = (int64_t)ceil(groups) * brolly_ceil_div(product->packed_rows, row->n),
      .resident = row->resident,
      .busy = steps * row->depth * row->m * row->n / row->rate,
      .latency = JOB_LATENCY + (row->loop == BROLLY_LOOP_STAGED ? steps * STAGED_STEP_LATENCY : 0),
      .bytes = used * brolly_expert_bytes(product)};
}

brolly_selector_t brolly_choose_grouped_gemm(const brolly_target_t* target,
                                             const brolly_expert_problem_t* problem,
                                             int32_t* group_rows) {
  const brolly_weight_format_t* format = &problem->product.format;
  if (target->kind == BROLLY_TARGET_CPU) {
    *group_rows = BROLLY_CPU_GROUP_ROWS;
    return (brolly_selector_t){target, true,
                               brolly_simd_kernel(target, BROLLY_KERNEL_cpu_grouped_gemm_portable)};
  }
  brolly_selector_t selector = {target};
  int32_t most_rows = *group_rows;
  bool may_split = !target->exact_floats && format->k <= BROLLY_MAX_ACCUMULATED_DEPTH;
  for (const brolly_gemm_row_t* row = rows; row < rows + BROLLY_COUNT_OF(rows); ++row) {
    if (row->type != format->type || row->loader != problem->loader) continue;
    if (row->is_split && !may_split) continue;
    int32_t taken = (int32_t)brolly_min(row->m, most_rows);
    if (brolly_offer(&selector, row->kernel, price(problem, row, taken))) *group_rows = taken;
  }
  return selector;
}

static brolly_grid_t plan_for_cpu(const brolly_target_t* target,
                                  const brolly_expert_problem_t* problem, int64_t groups,
                                  brolly_grouped_gemm_t* gemm) {
  const brolly_expert_product_t* product = &problem->product;
  int64_t row_floats = brolly_streamed_row_floats(product->format.k) + BROLLY_PANEL_LANES;
  gemm->streamed_rows = (int32_t)brolly_min(
      MAX_STREAMED_ROWS, (int64_t)(sizeof(brolly_group_scratch_t) / sizeof(float)) / row_floats);
  int64_t panels = brolly_ceil_div(product->rows, BROLLY_PANEL_LANES);
  int64_t blocks =
      brolly_cpu_blocks(target, panels * groups, brolly_panels_of(&product->format).bytes);
  // Groups differ in size, and one may have most of the rows, so all threads share each.
  blocks = brolly_max(brolly_ceil_div(blocks, groups), brolly_min(blocks, target->processors));
  return (brolly_grid_t){.x = brolly_min(blocks, brolly_ceil_div(panels, BROLLY_TILE_PANELS)),
                         .y = groups,
                         .shared_bytes = sizeof(brolly_group_scratch_t)};
}

static brolly_grid_t plan_for_gpu(const brolly_target_t* target,
                                  const brolly_expert_problem_t* problem,
                                  const brolly_gemm_row_t* row, int64_t groups,
                                  brolly_grouped_gemm_t* gemm) {
  const brolly_weight_format_t* format = &problem->product.format;
  brolly_gemm_t operands = {.loader = problem->loader};
  if (problem->loader >= BROLLY_LOADER_PACKED) {
    operands.units = gemm->units = brolly_unit_layout(format);
  } else {
    operands.rows = gemm->rows = brolly_row_layout(format);
  }
  gemm->column_tiles =
      brolly_divisor((int32_t)brolly_ceil_div(problem->product.packed_rows, row->n));
  brolly_gemm_row_t compiled = as_compiled(target, *row);
  brolly_grid_t grid = {
      .x = groups * gemm->column_tiles.value,
      .threads = row->threads,
      .shared_bytes = brolly_gemm_shared_bytes(target, &operands, &compiled, &gemm->stages)};
  if (row->loop == BROLLY_LOOP_WGMMA) {
    grid.x = brolly_min(grid.x, target->processors);
    gemm->blocks = (int32_t)grid.x;
  }
  return grid;
}

brolly_status_t brolly_launch_grouped_gemm(brolly_emitter_t* emitter,
                                           const brolly_expert_problem_t* problem,
                                           brolly_kernel_id_t kernel,
                                           const brolly_sort_choices_t* sort) {
  const brolly_target_t* target = brolly_emitter_target(emitter);
  int64_t groups = brolly_most_groups(problem, sort->group_rows.value);
  brolly_grouped_gemm_t gemm;
  memset(&gemm, 0, sizeof(gemm));
  gemm.product = problem->product;
  gemm.groups = sort->groups;
  gemm.group_count = sort->group_count;
  gemm.sorted_rows = sort->count;
  brolly_grid_t grid;
  if (target->kind == BROLLY_TARGET_CPU) {
    grid = plan_for_cpu(target, problem, groups, &gemm);
  } else {
    const brolly_gemm_row_t* row = rows;
    while (row->kernel != kernel) ++row;
    grid = plan_for_gpu(target, problem, row, groups, &gemm);
  }
  return brolly_emit(emitter, kernel, grid, &gemm, sizeof(gemm));
}
