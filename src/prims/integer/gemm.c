#include "src/prims/integer/gemm.h"

#include "kernels/gemm/cpu_args.h"
#include "src/base/checked.h"
#include "src/prims/core/simple.h"
#include "src/prims/core/vector_cpu.h"
#include "src/prims/gemm/gemm.h"
#include "src/prims/gemm/steps.h"

enum { THREADS = BROLLY_PORTABLE_THREADS, PAIRS = BROLLY_CODE_DEPTH / 2, GEMV_RESIDENT = 2 };

// In cycles. They are estimates, like the rates in the rows.
static const double GEMV_STEP_LATENCY = 600;
static const double GEMV_JOB_LATENCY = 3000;
static const double GEMV_OUTPUT_CYCLES = 600;  // of a block

// As products of fp16 with half the terms, which move the same bytes.
static const brolly_gemm_row_t rows[] = {
#define ROW(name, chips, loader_name, tile_m, tile_n, stage_count, blocks, code_rate) \
  {.kernel = BROLLY_KERNEL_##name,                                                    \
   .loop = LOOP,                                                                      \
   .type = BROLLY_TYPE_F16,                                                           \
   .loader = BROLLY_LOADER_##loader_name,                                             \
   .m = (tile_m),                                                                     \
   .n = (tile_n),                                                                     \
   .depth = PAIRS,                                                                    \
   .threads = THREADS,                                                                \
   .slices = 1,                                                                       \
   .stages = (stage_count),                                                           \
   .resident = (blocks),                                                              \
   .rate = (code_rate) / 2},
#define LOOP BROLLY_LOOP_MULTISTAGE
#include "kernels/integer/gemm_nvidia.inc"
#undef LOOP
#define LOOP BROLLY_LOOP_STAGED
#include "kernels/integer/gemm.inc"
#include "kernels/integer/gemm_amd.inc"
#undef LOOP
#undef ROW
};

// The GEMV has no row.
typedef struct choice_t {
  brolly_gemm_choice_t gemm;
  int32_t team;
} choice_t;

// What a thread leaves for the last block of its tile: its sums, and four of a's.
static int64_t partial_bytes(const brolly_gemm_row_t* row) {
  return ((int64_t)row->m * row->n + 4L * THREADS) * (int64_t)sizeof(int32_t);
}

static int32_t shared_bytes(const brolly_gemm_row_t* row) {
  int64_t height = row->loop == BROLLY_LOOP_STAGED ? BROLLY_STAGED_SUM_ROWS : row->m;
  return (int32_t)brolly_max(
      (int64_t)row->stages * (row->m + row->n) * BROLLY_CODE_DEPTH,
      (int64_t)sizeof(int32_t) * height * (row->n + BROLLY_STAGED_SUM_PADDING));
}

static void offer_row(brolly_selector_t* selector, brolly_gemm_t g, const brolly_gemm_row_t* row,
                      choice_t* choice) {
  const brolly_target_t* target = selector->target;
  int64_t tiles = brolly_ceil_div(g.m, row->m) * brolly_ceil_div(g.n, row->n) * g.batches.count;
  if (row->loader != g.loader || g.k == 0 || tiles > BROLLY_MAX_GEMM_EXTENT ||
      shared_bytes(row) > target->max_shared_bytes) {
    return;
  }
  g.epilogue.type = row->type;
  for (int32_t splits = 1; splits && (splits == 1 || tiles <= BROLLY_EMITTER_COUNTERS);
       splits = brolly_next_splits(target, tiles, brolly_ceil_div(g.k, PAIRS), splits)) {
    brolly_gemm_choice_t candidate = {row, splits, .joins = splits > 1};
    brolly_cost_t cost = brolly_price_gemm(target, &g, candidate);
    // However few of a tile's outputs exist, its last block reads all.
    if (splits > 1) cost.extra += (double)(splits * partial_bytes(row)) / (4 * BROLLY_CACHE_RATE);
    if (brolly_offer(selector, row->kernel, cost)) *choice = (choice_t){candidate};
  }
}

static int64_t count_gemv_items(const brolly_gemm_t* g) {
  return brolly_ceil_div(g->n, BROLLY_PIECE) * g->m * g->batches.count;
}

static void offer_gemv(brolly_selector_t* selector, const brolly_gemm_t* g, choice_t* choice) {
  int64_t pieces = g->k / BROLLY_PIECE;
  int64_t items = count_gemv_items(g);
  double step_bytes = (double)(brolly_min(g->n, BROLLY_PIECE) + 1) * BROLLY_CODE_PIECE;
  for (int32_t team = 1; team <= THREADS && items <= BROLLY_MAX_GEMM_EXTENT / team; team *= 2) {
    double steps = (double)brolly_ceil_div(pieces, team);
    double threads = (double)brolly_min(items * team, THREADS);
    // Memory moves at least two pieces at a time, and a cache line has eight.
    double waste = 1 + (double)(brolly_min(pieces, 8) - 1) / (2.0 * team);
    brolly_cost_t cost = {
        .blocks = brolly_ceil_div(items * team, THREADS),
        .resident = GEMV_RESIDENT,
        .busy = threads * steps * step_bytes * waste / BROLLY_CACHE_RATE + GEMV_OUTPUT_CYCLES,
        .latency = steps * GEMV_STEP_LATENCY + GEMV_JOB_LATENCY};
    if (brolly_offer(selector, BROLLY_KERNEL_integer_gemv, cost))
      *choice = (choice_t){.team = team};
  }
}

static brolly_status_t emit_gemv(brolly_emitter_t* emitter, brolly_integer_gemm_t* p,
                                 int32_t team) {
  brolly_gemm_t* g = &p->gemm;
  g->schedule = (brolly_schedule_t){
      .jobs = (int32_t)count_gemv_items(g), .band_rows = {brolly_divisor(g->m)}, .team = team};
  p->across = brolly_divisor((int32_t)brolly_ceil_div(g->n, BROLLY_PIECE));
  brolly_grid_t grid = {.x = brolly_ceil_div((int64_t)g->schedule.jobs * team, THREADS),
                        .threads = THREADS};
  return brolly_emit(emitter, BROLLY_KERNEL_integer_gemv, grid, p, sizeof(*p));
}

static brolly_status_t emit_tiles(brolly_emitter_t* emitter, brolly_integer_gemm_t* p,
                                  brolly_gemm_choice_t choice) {
  brolly_schedule_t* schedule = &p->gemm.schedule;
  *schedule = brolly_schedule_gemm(emitter->target, &p->gemm, choice);
  if (choice.joins) {
    void* partials;
    BROLLY_TRY(brolly_emitter_scratch(emitter, schedule->jobs, (size_t)partial_bytes(choice.row),
                                      &partials));
    schedule->partials = partials;
    schedule->counters = brolly_emitter_counters(emitter);
  }
  brolly_grid_t grid = {
      .x = schedule->jobs, .threads = THREADS, .shared_bytes = shared_bytes(choice.row)};
  return brolly_emit(emitter, choice.row->kernel, grid, p, sizeof(*p));
}

// Wide blocks gather each row less often, and narrow ones leave no thread idle.
static brolly_status_t emit_for_cpu(brolly_emitter_t* emitter, brolly_integer_gemm_t* p) {
  enum { BLOCKS_A_THREAD = 4 };
  brolly_gemm_t* g = &p->gemm;
  int64_t down = brolly_ceil_div(g->m, BROLLY_CPU_CODE_ROWS);
  int64_t wanted = (int64_t)BLOCKS_A_THREAD * (emitter->target->processors - 1);
  int32_t width = BROLLY_CPU_CODE_COLUMNS;
  while (width > BROLLY_PANEL_LANES &&
         down * g->batches.count * brolly_ceil_div(g->n, width) < wanted) {
    width /= 2;
  }
  int64_t across = brolly_ceil_div(g->n, width);
  p->across = brolly_divisor(width);
  g->schedule = (brolly_schedule_t){.batch_tiles = brolly_divisor((int32_t)across),
                                    .band_rows = {brolly_divisor((int32_t)down)}};
  brolly_grid_t grid = {.x = down * across * g->batches.count,
                        .shared_bytes = sizeof(brolly_cpu_code_scratch_t)};
  brolly_kernel_id_t kernel =
      brolly_simd_kernel(emitter->target, BROLLY_KERNEL_cpu_integer_gemm_portable);
  return brolly_emit(emitter, kernel, grid, p, sizeof(*p));
}

brolly_status_t brolly_emit_integer_gemm(brolly_emitter_t* emitter, brolly_integer_gemm_t problem) {
  if (brolly_emits_for_cpu(emitter)) return emit_for_cpu(emitter, &problem);
  brolly_selector_t selector = {emitter->target};
  choice_t choice = {0};
  for (size_t index = 0; index < BROLLY_COUNT_OF(rows); ++index) {
    offer_row(&selector, problem.gemm, &rows[index], &choice);
  }
  if (problem.gemm.loader == BROLLY_LOADER_STRIDED) offer_gemv(&selector, &problem.gemm, &choice);
  BROLLY_TRY(brolly_check_choice(&selector, "a product of integers of this size"));
  return choice.gemm.row ? emit_tiles(emitter, &problem, choice.gemm)
                         : emit_gemv(emitter, &problem, choice.team);
}

bool brolly_has_code_pieces(const brolly_emitter_t* emitter, const void* codes, int64_t length) {
  uintptr_t address = brolly_emits_for_cpu(emitter) ? 0 : (uintptr_t)codes;
  return (address | (uintptr_t)length) % BROLLY_CODE_PIECE == 0;
}

brolly_status_t brolly_emit_unfold_codes(brolly_emitter_t* emitter, int64_t images, int32_t groups,
                                         brolly_unfold_codes_t* unfold) {
  const brolly_stencil_axis_t* axes = unfold->stencil.axes;
  int32_t inputs = unfold->stencil.channels / groups;
  int64_t pieces =
      brolly_ceil_div((int64_t)axes[0].size * axes[2].size * inputs, BROLLY_CODE_PIECE);
  brolly_shape_t copied = {6,
                           {images, axes[0].output, axes[1].input, axes[2].output, groups, pieces}};
  int64_t items = brolly_shape_count(&copied);
  if (items < 0 || items > BROLLY_MAX_GEMM_EXTENT ||
      groups * pieces > BROLLY_MAX_GEMM_EXTENT / BROLLY_PIECE) {
    return brolly_product_too_large();
  }
  unfold->image_stride =
      (int64_t)axes[0].input * axes[1].input * axes[2].input * unfold->stencil.channels;
  unfold->pieces = brolly_divisor((int32_t)pieces);
  unfold->groups = brolly_divisor(groups);
  unfold->dims[0] = brolly_divisor(axes[0].output);
  unfold->dims[1] = brolly_divisor(axes[1].input);
  unfold->dims[2] = brolly_divisor(axes[2].output);
  unfold->channels = brolly_divisor(inputs);
  unfold->last_size = brolly_divisor(axes[2].size);
  void* copy;
  BROLLY_TRY(brolly_emitter_scratch(emitter, items, BROLLY_CODE_PIECE, &copy));
  unfold->y = copy;
  brolly_item_kernel_t kernel = {BROLLY_KERNEL_cpu_unfold_codes, BROLLY_KERNEL_unfold_codes,
                                 .items = items, .elements = BROLLY_CODE_PIECE};
  return brolly_emit_items(emitter, kernel, unfold, sizeof(*unfold));
}
