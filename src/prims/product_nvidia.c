// Chooses among the product kernels for NVIDIA's tensor cores.
#include <math.h>

#include "kernels/args/nvidia.h"
#include "src/base/checked.h"
#include "src/prims/product_family.h"
#include "src/prims/slab_nvidia.h"
#include "src/prims/steps_portable.h"

enum {
  // What a streaming kernel's static shared memory can take.
  SHARED_RESERVE = 2048,
  // Loads in flight need the rest of the multiprocessor's memory as cache.
  STREAM_SHARED_BYTES = 128 * 1024,
  MAX_SPLITS = 32,
  // Two blocks then fit in the half of a multiprocessor's memory that is shared.
  MAX_SANDWICH_COLUMNS = 3840,
};

static bool accepts(const brolly_target_t* target, const brolly_weight_format_t* format) {
  return brolly_target_has(target, BROLLY_KERNEL_unit_pack) && format->type == BROLLY_TYPE_F16 &&
         format->k % 8 == 0 && (!format->bits || format->block >= 32);
}

static int32_t tiles_of(const brolly_weight_format_t* format, int32_t rows) {
  return (int32_t)brolly_ceil_div(rows, format->gated ? 8 : 16);
}

static brolly_unit_layout_t layout_of(const brolly_weight_format_t* format) {
  brolly_unit_layout_t layout = {
      .tiles = tiles_of(format, format->n),
      .units = (int32_t)brolly_ceil_div(format->k, BROLLY_UNIT_COLUMNS),
      .unit_bytes = 16 * BROLLY_UNIT_COLUMNS * 2,
  };
  if (!format->bits) return layout;
  layout.group_shift = format->block >= 128 ? 2 : format->block / 64;
  int32_t groups = 16 * (4 >> layout.group_shift);
  int32_t zero_bytes = format->has_zero_points ? groups * format->bits / 8 : 0;
  // Whole sectors of 32 bytes, the least that memory delivers.
  layout.unit_bytes = 256 * format->bits + groups * 2 + (zero_bytes + 31) / 32 * 32;
  return layout;
}

static int64_t packed_bytes(const brolly_target_t* target, const brolly_weight_format_t* format) {
  (void)target;
  brolly_unit_layout_t layout = layout_of(format);
  return (int64_t)layout.tiles * layout.units * layout.unit_bytes;
}

static brolly_status_t emit_pack(brolly_emitter_t* emitter, const brolly_pack_t* pack) {
  brolly_unit_pack_t arguments = {*pack, layout_of(&pack->format)};
  brolly_grid_t grid = {
      .x = tiles_of(&pack->format, pack->row_count),
      .y = brolly_ceil_div(arguments.layout.units, BROLLY_UNIT_PACK_THREADS / 32),
      .threads = BROLLY_UNIT_PACK_THREADS,
  };
  return brolly_emit(emitter, BROLLY_KERNEL_unit_pack, grid, &arguments, sizeof arguments);
}

static brolly_status_t emit_lookup(brolly_emitter_t* emitter, const brolly_lookup_t* lookup) {
  brolly_unit_lookup_t arguments = {*lookup, layout_of(&lookup->format)};
  brolly_grid_t grid = {
      .x = lookup->count,
      .y = brolly_ceil_div(lookup->format.k / 4, BROLLY_UNIT_PACK_THREADS),
      .threads = BROLLY_UNIT_PACK_THREADS,
  };
  return brolly_emit(emitter, BROLLY_KERNEL_unit_lookup, grid, &arguments, sizeof arguments);
}

static brolly_status_t align_input(brolly_emitter_t* emitter, brolly_product_t* product) {
  if ((uintptr_t)product->x % 16 == 0) return NULL;
  brolly_unit_align_t arguments = {.source = product->x, .count = product->m * product->format.k};
  BROLLY_TRY(brolly_emitter_scratch(emitter, arguments.count, 2, &arguments.aligned));
  product->x = arguments.aligned;
  brolly_grid_t grid = {.x = brolly_ceil_div(arguments.count, BROLLY_UNIT_PACK_THREADS),
                        .threads = BROLLY_UNIT_PACK_THREADS};
  return brolly_emit(emitter, BROLLY_KERNEL_unit_align, grid, &arguments, sizeof arguments);
}

// NULL for one split.
static brolly_status_t reserve_partials(brolly_emitter_t* emitter, const brolly_product_t* product,
                                        int32_t splits, float** out_partials) {
  void* partials = NULL;
  if (splits > 1) {
    int64_t width = (int64_t)product->format.n * (product->format.gated ? 2 : 1);
    BROLLY_TRY(
        brolly_emitter_scratch(emitter, splits * product->m * width, sizeof(float), &partials));
  }
  *out_partials = partials;
  return NULL;
}

typedef struct stream_kernels_t {
  brolly_kernel_id_t single;
  brolly_kernel_id_t sandwich;
  brolly_kernel_id_t batch;
} stream_kernels_t;

#define STREAM_KERNELS(format)                                                     \
  {BROLLY_KERNEL_single_product_##format, BROLLY_KERNEL_sandwich_product_##format, \
   BROLLY_KERNEL_batch_product_##format}

static brolly_kernel_id_t stream_kernel(const brolly_stream_product_t* arguments, bool single) {
  static const stream_kernels_t table[] = {STREAM_KERNELS(f16), STREAM_KERNELS(q4),
                                           STREAM_KERNELS(q4_zeros), STREAM_KERNELS(q8),
                                           STREAM_KERNELS(q8_zeros)};
  const brolly_weight_format_t* format = &arguments->product.format;
  stream_kernels_t kernels =
      table[format->bits ? format->bits / 2 - 1 + (format->has_zero_points != 0) : 0];
  if (!single) return kernels.batch;
  return arguments->sandwich.skip ? kernels.sandwich : kernels.single;
}

static brolly_status_t emit_stream(brolly_emitter_t* emitter, const brolly_product_t* product,
                                   const brolly_sandwich_t* sandwich) {
  const brolly_target_t* target = brolly_emitter_target(emitter);
  brolly_stream_product_t arguments = {
      .product = *product, .layout = layout_of(&product->format), .sandwich = *sandwich};
  const brolly_unit_layout_t* layout = &arguments.layout;
  int64_t sum_bytes = product->m * 16 * (int64_t)sizeof(float);
  int64_t room = brolly_min(target->max_shared_bytes, STREAM_SHARED_BYTES) - SHARED_RESERVE;
  int64_t row_room = room - (BROLLY_BATCH_WAVES + 4) * sum_bytes;
  if ((product->m + 1) * brolly_stream_pitch(layout->units) > row_room) {
    BROLLY_TRY(brolly_emit_product_norm(emitter, &arguments.product));
  }
  int64_t most_units =
      (row_room / product->m - brolly_stream_pitch(0)) / (BROLLY_UNIT_COLUMNS * 2L);
  arguments.units_per_split =
      (int32_t)brolly_ceil_div(layout->units, brolly_ceil_div(layout->units, most_units));
  int32_t splits = (int32_t)brolly_ceil_div(layout->units, arguments.units_per_split);
  int norm_rows = sandwich->skip ? BROLLY_SANDWICH_ROWS : arguments.product.norm_weight != NULL;
  arguments.rows = (int32_t)product->m + norm_rows;
  int64_t row_bytes = (int64_t)arguments.rows * brolly_stream_pitch(arguments.units_per_split);

  // Blocks fill every slot of the device, even if some get no tile. Were there fewer, dependent
  // launch would put them wherever a slot comes free first: two on some multiprocessors, and none
  // on others.
  bool single = product->m == 1 && splits == 1;
  int32_t waves = single ? BROLLY_SINGLE_WAVES : BROLLY_BATCH_WAVES;
  int64_t slots = brolly_max(1, target->processors * (single ? 2 : 1) / splits);
  int64_t most_tiles = (room - row_bytes) / sum_bytes - waves;
  int64_t blocks = brolly_ceil_div(layout->tiles, most_tiles * slots) * slots;
  arguments.tiles_per_block = (int32_t)(layout->tiles / blocks);
  arguments.longer_blocks = (int32_t)(layout->tiles % blocks);
  brolly_grid_t grid = {
      .x = blocks,
      .y = splits,
      .threads = waves * 32,
      .shared_bytes =
          (int32_t)(row_bytes + (brolly_ceil_div(layout->tiles, blocks) + waves) * sum_bytes),
  };
  BROLLY_TRY(reserve_partials(emitter, product, splits, &arguments.partials));
  BROLLY_TRY(
      brolly_emit(emitter, stream_kernel(&arguments, single), grid, &arguments, sizeof arguments));
  if (splits == 1) return NULL;
  return brolly_emit_product_finish(emitter, &arguments.product, arguments.partials, splits);
}

typedef struct panel_kernel_t {
  brolly_kernel_id_t id;
  int32_t bits;
  int32_t tokens;
  bool wide;  // uses wgmma
} panel_kernel_t;

static const panel_kernel_t panel_kernels[] = {
    {BROLLY_KERNEL_wide_product_q4_128, 4, 128, true},
    {BROLLY_KERNEL_wide_product_q4_64, 4, 64, true},
    {BROLLY_KERNEL_wide_product_q4_32, 4, 32, true},
    {BROLLY_KERNEL_wide_product_q8_128, 8, 128, true},
    {BROLLY_KERNEL_wide_product_q8_32, 8, 32, true},
    {BROLLY_KERNEL_wide_product_f16_128, 0, 128, true},
    {BROLLY_KERNEL_wide_product_f16_32, 0, 32, true},
    {BROLLY_KERNEL_panel_product_q4_96, 4, 96, false},
    {BROLLY_KERNEL_panel_product_q4_32, 4, 32, false},
    {BROLLY_KERNEL_panel_product_q8_96, 8, 96, false},
    {BROLLY_KERNEL_panel_product_q8_32, 8, 32, false},

    {BROLLY_KERNEL_panel_product_f16_64, 0, 64, false},
};

typedef struct panel_plan_t {
  const panel_kernel_t* kernel;
  int32_t splits;
  double cycles;
} panel_plan_t;

// The estimate, in cycles of an H100. Other chips differ more in scale than in proportion.
static double panel_cycles(const brolly_target_t* target, const brolly_panel_product_t* arguments,
                           const panel_kernel_t* kernel, int32_t splits) {
  const double memory_bytes_per_cycle = 12.0 * target->processors;
  const brolly_unit_layout_t* layout = &arguments->layout;
  int64_t m = arguments->product.m;
  int64_t jobs = arguments->panels * brolly_ceil_div(m, kernel->tokens) * splits;
  double unit = kernel->wide ? 400.0 + 15.0 * kernel->tokens : 600.0 + 28.0 * kernel->tokens;
  double job = (double)brolly_ceil_div(layout->units, splits) * unit + 20.0 * kernel->tokens;
  double cycles = (double)brolly_ceil_div(jobs, target->processors) * job;
  double weight_bytes = (double)layout->tiles * layout->units * layout->unit_bytes;
  if (cycles < weight_bytes / memory_bytes_per_cycle)
    cycles = weight_bytes / memory_bytes_per_cycle;
  if (splits == 1) return cycles;
  double partial_bytes = (double)splits * (double)m * layout->tiles * 16 * sizeof(float);
  return cycles + 4000 + 1.5 * partial_bytes / memory_bytes_per_cycle;
}

static panel_plan_t plan_panels(const brolly_target_t* target,
                                const brolly_panel_product_t* arguments) {
  int32_t units = arguments->layout.units;
  panel_plan_t best = {.cycles = INFINITY};
  for (size_t i = 0; i < BROLLY_COUNT_OF(panel_kernels); i++) {
    const panel_kernel_t* kernel = &panel_kernels[i];
    if (kernel->bits != arguments->product.format.bits) continue;
    if (!brolly_target_has(target, kernel->id)) continue;
    // Splitting is for filling the device, which also bounds the memory for partial sums.
    int64_t jobs = arguments->panels * brolly_ceil_div(arguments->product.m, kernel->tokens);
    int64_t most =
        brolly_min(brolly_min(units, MAX_SPLITS), 4 * (int64_t)target->processors / jobs);
    for (int32_t splits = 1; splits == 1 || splits <= most; splits++) {
      if (brolly_ceil_div(units, brolly_ceil_div(units, splits)) != splits) continue;
      double cycles = panel_cycles(target, arguments, kernel, splits);
      if (cycles < best.cycles) best = (panel_plan_t){kernel, splits, cycles};
    }
  }
  return best;
}

static brolly_grid_t shape_panel_launch(const brolly_target_t* target, const panel_kernel_t* kernel,
                                        brolly_panel_product_t* arguments) {
  int32_t stage_bytes = kernel->tokens * BROLLY_UNIT_COLUMNS * 2;
  if (!kernel->wide) {
    int64_t shared_bytes = brolly_max(2 * (int64_t)stage_bytes, BROLLY_PANEL_STAGING_BYTES);
    return (brolly_grid_t){
        .x = arguments->jobs, .threads = 256, .shared_bytes = (int32_t)shared_bytes};
  }
  stage_bytes += BROLLY_PANEL_TILES * arguments->layout.unit_bytes;
  int32_t fixed_bytes = BROLLY_PANEL_STAGING_BYTES + BROLLY_RING_BARRIER_BYTES;
  arguments->stages = (int32_t)brolly_min((target->max_shared_bytes - fixed_bytes) / stage_bytes,
                                          BROLLY_RING_MAX_STAGES);
  arguments->blocks = (int32_t)brolly_min(arguments->jobs, target->processors);
  return (brolly_grid_t){.x = arguments->blocks,
                         .threads = BROLLY_RING_THREADS,
                         .shared_bytes = arguments->stages * stage_bytes + fixed_bytes};
}

static brolly_status_t emit_panels(brolly_emitter_t* emitter, const brolly_product_t* product) {
  const brolly_target_t* target = brolly_emitter_target(emitter);
  brolly_panel_product_t arguments = {.product = *product, .layout = layout_of(&product->format)};
  BROLLY_TRY(brolly_emit_product_norm(emitter, &arguments.product));
  arguments.panels = (int32_t)brolly_ceil_div(arguments.layout.tiles, BROLLY_PANEL_TILES);
  panel_plan_t plan = plan_panels(target, &arguments);
  if (brolly_slab_cycles(target, product) < plan.cycles) {
    return brolly_emit_slabs(emitter, &arguments.product, arguments.layout);
  }
  if (!plan.kernel) return brolly_error(BROLLY_INTERNAL, "no product kernel for this device");
  int64_t token_runs = brolly_ceil_div(product->m, plan.kernel->tokens);
  if (token_runs > INT32_MAX / 2 / arguments.panels / plan.splits) {
    return brolly_error(BROLLY_OUT_OF_RANGE, "a product of %lld rows is too large; split the batch",
                        (long long)product->m);
  }
  arguments.token_runs = (int32_t)token_runs;
  arguments.jobs = arguments.token_runs * arguments.panels * plan.splits;
  arguments.units_per_split = (int32_t)brolly_ceil_div(arguments.layout.units, plan.splits);
  BROLLY_TRY(reserve_partials(emitter, product, plan.splits, &arguments.partials));
  brolly_grid_t grid = shape_panel_launch(target, plan.kernel, &arguments);
  BROLLY_TRY(brolly_emit(emitter, plan.kernel->id, grid, &arguments, sizeof arguments));
  if (plan.splits == 1) return NULL;
  return brolly_emit_product_finish(emitter, &arguments.product, arguments.partials, plan.splits);
}

static brolly_status_t emit_product(brolly_emitter_t* emitter, const brolly_product_t* product) {
  brolly_product_t aligned = *product;
  BROLLY_TRY(align_input(emitter, &aligned));
  return product->m <= BROLLY_STREAM_MAX_TOKENS
             ? emit_stream(emitter, &aligned, &(brolly_sandwich_t){0})
             : emit_panels(emitter, &aligned);
}

const brolly_product_family_t brolly_product_nvidia = {
    .accepts = accepts,
    .packed_bytes = packed_bytes,
    .emit_pack = emit_pack,
    .emit_product = emit_product,
    .emit_lookup = emit_lookup,
    .emit_sandwich = emit_stream,
    .max_sandwich_columns = MAX_SANDWICH_COLUMNS,
};
