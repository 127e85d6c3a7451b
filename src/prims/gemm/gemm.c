#include "src/prims/gemm/gemm.h"

#include <math.h>

#include "kernels/arch/hopper_args.h"
#include "src/base/checked.h"
#include "src/prims/gemm/steps.h"

enum {
  // Rows of tiles whose part of a is meant to stay in the L2 cache.
  BAND_ROWS = 16,
  MAX_JOINED_SPLITS = 32,
  STAGED_LINE_BYTES = 128,
  // A thinner product has too little arithmetic to give up any precision for.
  MIN_SPLIT_EXTENT = 16,
};

typedef brolly_gemm_row_t row_t;

#define GEMM_ROW(name, loop, type, loader, ...)            \
  {BROLLY_KERNEL_##name, BROLLY_LOOP_##loop,     IS_SPLIT, \
   BROLLY_TYPE_##type,   BROLLY_LOADER_##loader, __VA_ARGS__},
#define WGMMA_ROW(name, chips, type, loader, m, n, depth, rate) \
  GEMM_ROW(name, WGMMA, type, loader, m, n, depth, BROLLY_RING_THREADS, 1, 0, 1, rate)
#define MULTISTAGE_ROW(name, chips, type, loader, m, n, depth, wave_m, slices, ...)              \
  GEMM_ROW(name, MULTISTAGE, type, loader, m, n, depth, (m) / (wave_m) * (n) * (slices), slices, \
           __VA_ARGS__)
#define STAGED_ROW(name, chips, type, loader, mma, m, n, depth, ...) \
  GEMM_ROW(name, STAGED, type, loader, m, n, depth, BROLLY_PORTABLE_THREADS, 1, __VA_ARGS__)
#define OVERLAPPED_ROW(name, chips, type, loader, mma, m, n, depth, ...) \
  GEMM_ROW(name, OVERLAPPED, type, loader, m, n, depth, BROLLY_PORTABLE_THREADS, 1, 2, __VA_ARGS__)

// Of two that cost the same, the first is taken.
const row_t brolly_gemm_rows[] = {
#define IS_SPLIT false
#define ROW WGMMA_ROW
#include "kernels/gemm/wgmma_bf16_im2col_hopper.inc"
#include "kernels/gemm/wgmma_bf16_packed_hopper.inc"
#include "kernels/gemm/wgmma_bf16_quantised_hopper.inc"
#include "kernels/gemm/wgmma_hopper.inc"
#include "kernels/gemm/wgmma_im2col_hopper.inc"
#include "kernels/gemm/wgmma_packed_hopper.inc"
#include "kernels/gemm/wgmma_quantised_hopper.inc"
#undef ROW
#define ROW MULTISTAGE_ROW
#include "kernels/gemm/multistage_bf16_im2col_nvidia.inc"
#include "kernels/gemm/multistage_bf16_nvidia.inc"
#include "kernels/gemm/multistage_bf16_packed_nvidia.inc"
#include "kernels/gemm/multistage_bf16_quantised_nvidia.inc"
#include "kernels/gemm/multistage_im2col_nvidia.inc"
#include "kernels/gemm/multistage_nvidia.inc"
#include "kernels/gemm/multistage_packed_nvidia.inc"
#include "kernels/gemm/multistage_quantised_nvidia.inc"
#undef ROW
#define ROW STAGED_ROW
#include "kernels/gemm/staged.inc"
#include "kernels/gemm/staged_narrow.inc"
#include "kernels/gemm/staged_nvidia.inc"
#undef ROW
#define ROW OVERLAPPED_ROW
#include "kernels/gemm/staged_amd.inc"
#undef ROW
#undef IS_SPLIT
#define IS_SPLIT true
#define ROW WGMMA_ROW
#include "kernels/gemm/wgmma_split_hopper.inc"
#undef ROW
#define ROW STAGED_ROW
#include "kernels/gemm/staged_split_nvidia.inc"
#undef ROW
#define ROW OVERLAPPED_ROW
#include "kernels/gemm/staged_split_amd.inc"
#undef ROW
};

const size_t brolly_gemm_row_count = BROLLY_COUNT_OF(brolly_gemm_rows);

// In cycles. These and the rates in NVIDIA's rows are fitted to an H100, over the products and
// convolutions of common models. Memory's own rate is left out, since no choice changes it.
typedef struct timing_t {
  double fetch_rate;  // bytes a cycle, like the next
  double store_rate;
  double output_cycles;
  double step_latency;
  double job_latency;
} timing_t;

static const timing_t timings[] = {
    [BROLLY_LOOP_STAGED] = {30, 45, 0.018, 590, 3400},
    [BROLLY_LOOP_OVERLAPPED] = {30, 45, 0.018, 400, 3400},
    [BROLLY_LOOP_MULTISTAGE] = {44, 31, 0.018, 130, 1900},
    [BROLLY_LOOP_WGMMA] = {44, 23, 0.06, 60, 1950},
};

static const double GELU_CYCLES = 0.095;  // for each output
static const double JOIN_LATENCY = 2900;
static const double JOIN_FACTOR = 0.75;  // reading a split's sums, against storing them

static int64_t count_tiles(const brolly_gemm_t* g, const row_t* row) {
  return brolly_ceil_div(g->m, row->m) * brolly_ceil_div(g->n, row->n) * g->batches.count;
}

static int64_t count_steps(const brolly_gemm_t* g, const row_t* row, int64_t splits) {
  return brolly_ceil_div(brolly_ceil_div(g->k, row->depth), splits);
}

static int32_t fewest_splits(const brolly_gemm_t* g, const row_t* row) {
  if (!row->is_split) return 1;
  int64_t steps = count_steps(g, row, brolly_ceil_div(g->k, BROLLY_MAX_ACCUMULATED_DEPTH));
  return (int32_t)brolly_ceil_div(count_steps(g, row, 1), steps);
}

static bool has_quantised_units(const brolly_gemm_t* g) {
  return g->loader > BROLLY_LOADER_PACKED;
}

static double b_element_bytes(const brolly_gemm_t* g) {
  if (has_quantised_units(g)) return g->units.unit_bytes / (16.0 * BROLLY_UNIT_COLUMNS);
  if (g->loader == BROLLY_LOADER_QUANTISED) return g->rows.bits / 8.0;
  return brolly_type_size(g->epilogue.type);
}

static int32_t stage_bytes(const brolly_gemm_t* g, const row_t* row) {
  if (row->loop == BROLLY_LOOP_STAGED) return (row->m + row->n) * STAGED_LINE_BYTES;
  bool is_wgmma = row->loop == BROLLY_LOOP_WGMMA;
  if (has_quantised_units(g)) {
    return row->m * row->depth * 2 + (is_wgmma ? row->n / 16 * g->units.unit_bytes : 0);
  }
  return (row->m + row->n) * row->depth * brolly_type_size(row->type);
}

static int32_t count_stages(const brolly_target_t* target, const brolly_gemm_t* g, const row_t* row,
                            int64_t steps) {
  // That loop fills its other stage even after the last step.
  if (row->loop == BROLLY_LOOP_OVERLAPPED) return row->stages;
  if (row->stages) return (int32_t)brolly_min(row->stages, steps);
  int32_t room = target->max_shared_bytes - BROLLY_RING_BARRIER_BYTES;
  return (int32_t)brolly_min(room / brolly_max(stage_bytes(g, row), 1), BROLLY_RING_MAX_STAGES);
}

static int32_t shared_bytes(const brolly_target_t* target, const brolly_gemm_t* g, const row_t* row,
                            int64_t steps) {
  int32_t bytes = count_stages(target, g, row, steps) * stage_bytes(g, row);
  if (row->loop == BROLLY_LOOP_WGMMA) return bytes + BROLLY_RING_BARRIER_BYTES;
  int32_t sum_bytes = row->slices > 1 ? row->slices * row->m * row->n * (int32_t)sizeof(float) : 0;
  return (int32_t)brolly_max(bytes, sum_bytes);
}

int32_t brolly_gemm_shared_bytes(const brolly_target_t* target, const brolly_gemm_t* gemm,
                                 const row_t* row, int32_t* out_stages) {
  *out_stages = count_stages(target, gemm, row, BROLLY_MAX_GEMM_EXTENT);
  return shared_bytes(target, gemm, row, BROLLY_MAX_GEMM_EXTENT);
}

brolly_cost_t brolly_price_gemm(const brolly_target_t* target, const brolly_gemm_t* g,
                                brolly_gemm_choice_t choice) {
  const row_t* row = choice.row;
  const timing_t* timing = &timings[row->loop];
  double element_bytes = brolly_type_size(row->type);
  double m = (double)brolly_min(row->m, g->m);
  double n = (double)brolly_min(row->n, g->n);
  double steps = (double)count_steps(g, row, choice.splits);
  double fetch = (m * element_bytes + n * b_element_bytes(g)) / timing->fetch_rate;
  double step = row->depth * fmax((double)row->m * row->n / row->rate, fetch);
  double stores = m * n * (choice.splits > 1 ? 4 : element_bytes) / timing->store_rate;
  double outputs = stores + row->m * row->n * timing->output_cycles;
  if (choice.splits == 1 && g->epilogue.residual) outputs += stores;
  if (choice.splits == 1 && g->epilogue.activation.kind >= BROLLY_ACTIVATION_GELU_TANH) {
    outputs += row->m * row->n * GELU_CYCLES;
  }
  brolly_cost_t cost = {.blocks = count_tiles(g, row) * choice.splits,
                        .resident = row->resident,
                        .busy = steps * step + outputs,
                        .latency = steps * timing->step_latency};
  // A persistent block's next operands arrive while it stores its outputs.
  *(row->loop == BROLLY_LOOP_WGMMA ? &cost.extra : &cost.latency) += timing->job_latency;
  if (choice.joins) {
    cost.extra += JOIN_LATENCY + choice.splits * stores * JOIN_FACTOR;
  } else {
    cost.extra += brolly_split_k_cycles(target, g, choice.splits);
  }
  return cost;
}

// Such a kernel copies float32 as if it were bf16, with twice the columns.
static bool doubles_columns(const row_t* row) {
  return row->is_split && row->loop == BROLLY_LOOP_WGMMA;
}

static bool can_double_columns(const brolly_gemm_t* g) {
  int32_t pixel_stride = g->loader == BROLLY_LOADER_IM2COL ? g->image.pixel_stride : 0;
  return (g->k | g->a.stride | g->b.stride | pixel_stride) < BROLLY_MAX_GEMM_EXTENT / 2;
}

static bool can_run(const brolly_target_t* target, const brolly_gemm_t* g, const row_t* row) {
  bool is_thin = brolly_min(g->k, brolly_min(g->m, g->n)) < MIN_SPLIT_EXTENT;
  if (row->is_split && (target->exact_floats || is_thin)) return false;
  if (doubles_columns(row) && !can_double_columns(g)) return false;
  return row->loader == g->loader && row->type == g->epilogue.type &&
         brolly_target_has(target, row->kernel) && !(row->slices > 1 && g->epilogue.gated) &&
         count_tiles(g, row) <= BROLLY_MAX_GEMM_EXTENT / fewest_splits(g, row) &&
         shared_bytes(target, g, row, count_steps(g, row, 1)) <= target->max_shared_bytes;
}

static bool can_join(const brolly_target_t* target, const row_t* row, int64_t tiles,
                     int64_t splits) {
  return row->loop != BROLLY_LOOP_WGMMA && splits > 1 && splits <= MAX_JOINED_SPLITS &&
         tiles <= BROLLY_EMITTER_COUNTERS &&
         tiles * splits <= (int64_t)target->processors * row->resident;
}

static bool is_transposed(const brolly_gemm_t* g, int operand) {
  return operand ? g->b.is_transposed : g->a.is_transposed;
}

static bool reads_transposed(const row_t* row, int operand) {
  if (row->loop != BROLLY_LOOP_OVERLAPPED) return !doubles_columns(row);
  return operand == 1 && row->n <= BROLLY_MOST_TRANSPOSED_LINES;
}

static bool needs_repacking(const brolly_gemm_t* g, const row_t* row, int operand) {
  if (is_transposed(g, operand) && !reads_transposed(row, operand)) return true;
  bool is_strided =
      g->loader == BROLLY_LOADER_STRIDED || (operand == 0 && g->loader != BROLLY_LOADER_IM2COL);
  return is_strided && !brolly_has_whole_pieces(g, operand);
}

static double repack_cycles(const brolly_target_t* target, const brolly_gemm_t* g,
                            const row_t* row) {
  double cycles = 0;
  for (int operand = 0; operand < 2; ++operand) {
    if (needs_repacking(g, row, operand)) cycles += brolly_repack_cycles(target, g, operand);
  }
  return cycles;
}

static brolly_status_t repack_operands(brolly_emitter_t* emitter, brolly_gemm_t* g,
                                       const row_t* row) {
  for (int operand = 0; operand < 2; ++operand) {
    if (!needs_repacking(g, row, operand)) continue;
    bool stays_transposed = is_transposed(g, operand) && reads_transposed(row, operand);
    brolly_repacking_t repacking =
        stays_transposed ? BROLLY_REPACK_TRANSPOSED : BROLLY_REPACK_ALONG_K;
    BROLLY_TRY(brolly_emit_repack(emitter, g, operand, repacking));
  }
  return NULL;
}

static void double_columns(brolly_gemm_t* g) {
  g->k = 2 * (int32_t)brolly_ceil_div(g->k, BROLLY_PIECE) * BROLLY_PIECE;
  g->schedule.split_depth *= 2;
  g->a.stride *= 2;
  g->b.stride *= 2;
  for (int axis = 0; axis < g->batches.rank; ++axis) {
    for (int operand = 0; operand < 2; ++operand) g->batches.strides[operand][axis] *= 2;
  }
  if (g->loader != BROLLY_LOADER_IM2COL) return;
  g->image.pixel_stride *= 2;
  g->image.input_pieces = brolly_divisor(2 * g->image.input_pieces.value);
}

bool brolly_offer_gemm(brolly_selector_t* selector, const brolly_gemm_t* gemm, double extra,
                       brolly_gemm_choice_t* out_choice) {
  const brolly_target_t* target = selector->target;
  bool is_taken = false;
  for (const row_t* row = brolly_gemm_rows; row < brolly_gemm_rows + brolly_gemm_row_count; ++row) {
    if (!can_run(target, gemm, row)) continue;
    double before = extra + repack_cycles(target, gemm, row);
    int64_t tiles = count_tiles(gemm, row);
    int64_t steps = count_steps(gemm, row, 1);
    for (int32_t splits = fewest_splits(gemm, row); splits;
         splits = brolly_next_splits(target, tiles, steps, splits)) {
      for (int joins = 0; joins <= can_join(target, row, tiles, splits); ++joins) {
        brolly_gemm_choice_t choice = {row, splits, joins};
        brolly_cost_t cost = brolly_price_gemm(target, gemm, choice);
        cost.extra += before;
        if (!brolly_offer(selector, row->kernel, cost)) continue;
        *out_choice = choice;
        is_taken = true;
      }
    }
  }
  return is_taken;
}

brolly_schedule_t brolly_schedule_gemm(const brolly_target_t* target, const brolly_gemm_t* g,
                                       brolly_gemm_choice_t choice) {
  const row_t* row = choice.row;
  int32_t down = (int32_t)brolly_ceil_div(g->m, row->m);
  int32_t across = (int32_t)brolly_ceil_div(g->n, row->n);
  int32_t band = (int32_t)brolly_min(down, BAND_ROWS);
  int32_t tiles = (int32_t)count_tiles(g, row);
  int32_t steps = (int32_t)count_steps(g, row, choice.splits);
  int32_t jobs = tiles * choice.splits;
  return (brolly_schedule_t){
      .splits = choice.splits,
      .split_depth = steps * row->depth,
      .jobs = jobs,
      .blocks =
          row->loop == BROLLY_LOOP_WGMMA ? (int32_t)brolly_min(jobs, target->processors) : jobs,
      .stages = count_stages(target, g, row, steps),
      .last_band = (down - 1) / band,
      .tiles = brolly_divisor(tiles),
      .batch_tiles = brolly_divisor(g->loader == BROLLY_LOADER_IM2COL ? across : down * across),
      .band_tiles = brolly_divisor(band * across),
      .band_rows = {brolly_divisor(band), brolly_divisor((down - 1) % band + 1)},
  };
}

brolly_status_t brolly_launch_gemm(brolly_emitter_t* emitter, brolly_gemm_t gemm,
                                   brolly_gemm_choice_t choice) {
  const brolly_target_t* target = brolly_emitter_target(emitter);
  const row_t* row = choice.row;
  BROLLY_TRY(repack_operands(emitter, &gemm, row));
  brolly_schedule_t* schedule = &gemm.schedule;
  *schedule = brolly_schedule_gemm(target, &gemm, choice);
  if (choice.joins) {
    // Every thread leaves equally many vectors of four sums.
    int64_t vectors = brolly_ceil_div((int64_t)row->m * row->n, 4L * row->threads) * row->threads;
    void* partials;
    BROLLY_TRY(
        brolly_emitter_scratch(emitter, schedule->jobs * vectors * 4, sizeof(float), &partials));
    schedule->partials = partials;
    schedule->counters = brolly_emitter_counters(emitter);
  } else {
    BROLLY_TRY(brolly_reserve_partials(emitter, &gemm, choice.splits));
  }
  brolly_grid_t grid = {
      .x = schedule->blocks,
      .threads = row->threads,
      .shared_bytes = shared_bytes(target, &gemm, row, schedule->split_depth / row->depth)};
  if (doubles_columns(row)) double_columns(&gemm);
  BROLLY_TRY(brolly_emit(emitter, row->kernel, grid, &gemm, sizeof gemm));
  return choice.joins ? NULL : brolly_emit_split_k(emitter, gemm);
}

brolly_status_t brolly_emit_gemm(brolly_emitter_t* emitter, const brolly_gemm_t* gemm) {
  brolly_selector_t selector = {brolly_emitter_target(emitter)};
  brolly_gemm_choice_t choice;
  if (brolly_offer_gemm(&selector, gemm, 0, &choice)) {
    return brolly_launch_gemm(emitter, *gemm, choice);
  }
  return brolly_check_choice(&selector, "a product of this type and size");
}
