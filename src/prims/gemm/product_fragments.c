// Products with a weight that is packed as fragments, for NVIDIA's tensor cores.
#include "src/base/checked.h"
#include "src/prims/gemm/gemm.h"
#include "src/prims/gemm/product_family.h"
#include "src/prims/gemm/steps.h"

enum {
  // What a GEMV's static shared memory can take.
  SHARED_RESERVE = 2048,
  // Loads in flight need the rest of the multiprocessor's memory as cache.
  GEMV_SHARED_BYTES = 128 * 1024,
  // Two blocks then fit in the half of a multiprocessor's memory that is shared.
  MAX_SANDWICH_COLUMNS = 3840,
  // About what a wave of a GEMV keeps in flight.
  RING_BYTES = 5600,
};

static bool accepts(const brolly_target_t* target, const brolly_weight_format_t* format) {
  brolly_kernel_id_t gemv =
      format->type == BROLLY_TYPE_F16 ? BROLLY_KERNEL_mma_gemv_f16 : BROLLY_KERNEL_mma_gemv_bf16;
  return format->type != BROLLY_TYPE_F32 && brolly_target_has(target, gemv) && format->k % 8 == 0 &&
         (!format->bits || format->block >= 32);
}

static int32_t tiles_of(const brolly_weight_format_t* format, int32_t rows) {
  return 2 * (int32_t)brolly_ceil_div(rows, BROLLY_BAND_ROWS / (format->gated ? 2 : 1));
}

brolly_unit_layout_t brolly_unit_layout(const brolly_weight_format_t* format) {
  brolly_unit_layout_t layout = {
      .tiles = tiles_of(format, format->n),
      .units = (int32_t)brolly_ceil_div(format->k, BROLLY_UNIT_COLUMNS),
      .unit_bytes = 16 * BROLLY_UNIT_COLUMNS * 2,
  };
  if (!format->bits) return layout;
  layout.group_shift = (int16_t)brolly_min(format->block / 64, 2);
  layout.has_zero_points = format->has_zero_points != 0;
  int32_t groups = 16 * (4 >> layout.group_shift);
  int32_t zero_bytes = format->has_zero_points ? groups * format->bits / 8 : 0;
  // Whole sectors of 32 bytes, the least that memory delivers.
  layout.unit_bytes = 256 * format->bits + groups * 2 + (zero_bytes + 31) / 32 * 32;
  return layout;
}

static int64_t packed_bytes(const brolly_target_t* target, const brolly_weight_format_t* format) {
  (void)target;
  brolly_unit_layout_t layout = brolly_unit_layout(format);
  return (int64_t)layout.tiles * layout.units * layout.unit_bytes;
}

static brolly_status_t emit_pack(brolly_emitter_t* emitter, const brolly_pack_t* pack) {
  brolly_unit_pack_t arguments = {*pack, brolly_unit_layout(&pack->format)};
  brolly_grid_t grid = {
      .x = tiles_of(&pack->format, pack->row_count),
      .y = brolly_ceil_div(arguments.layout.units, BROLLY_UNIT_PACK_THREADS / 32),
      .threads = BROLLY_UNIT_PACK_THREADS,
  };
  return brolly_emit(emitter, BROLLY_KERNEL_unit_pack, grid, &arguments, sizeof arguments);
}

static brolly_status_t emit_lookup(brolly_emitter_t* emitter, const brolly_lookup_t* lookup) {
  brolly_unit_lookup_t arguments = {*lookup, brolly_unit_layout(&lookup->format)};
  brolly_grid_t grid = {
      .x = lookup->count,
      .y = brolly_ceil_div(lookup->format.k / 4, BROLLY_UNIT_PACK_THREADS),
      .threads = BROLLY_UNIT_PACK_THREADS,
  };
  return brolly_emit(emitter, BROLLY_KERNEL_unit_lookup, grid, &arguments, sizeof arguments);
}

typedef struct gemv_row_t {
  brolly_kernel_id_t kernel;
  brolly_type_t type;
  brolly_gemv_kind_t kind;
  int32_t bits;
  bool has_zero_points;
} gemv_row_t;

static const gemv_row_t gemv_rows[] = {
#define ROW(name, chips, type, kind, bits, zeros, ...) \
  {BROLLY_KERNEL_##name, BROLLY_TYPE_##type, BROLLY_GEMV_##kind, (bits) % 16, zeros},
#include "kernels/gemm/gemv_bf16_nvidia.inc"
#include "kernels/gemm/gemv_nvidia.inc"
#undef ROW
};

typedef struct gemv_plan_t {
  brolly_gemv_kind_t kind;
  int32_t splits;
  int32_t units_per_split;
  int32_t rows;  // of shared memory
  bool fuses_norm;
  brolly_grid_t grid;
} gemv_plan_t;

static int64_t gemv_room(const brolly_target_t* target) {
  return brolly_min(target->max_shared_bytes, GEMV_SHARED_BYTES) - SHARED_RESERVE;
}

static int64_t tile_sum_bytes(const brolly_product_t* product) {
  return (int64_t)product->m * 16 * (int64_t)sizeof(float);
}

// How much of each of `rows` rows fits in shared memory.
static int64_t fitting_units(const brolly_target_t* target, const brolly_product_t* product,
                             int64_t rows) {
  int64_t room = gemv_room(target) - (BROLLY_BATCH_WAVES + 4) * tile_sum_bytes(product);
  return (room / rows - brolly_gemv_pitch(0)) / (BROLLY_UNIT_COLUMNS * 2L);
}

static gemv_plan_t plan_gemv(const brolly_target_t* target, const brolly_fragment_gemv_t* gemv,
                             int32_t splits) {
  const brolly_product_t* product = &gemv->product;
  const brolly_unit_layout_t* layout = &gemv->layout;
  gemv_plan_t plan = {
      .kind = gemv->sandwich.skip ? BROLLY_GEMV_SANDWICH : BROLLY_GEMV_SINGLE,
      .splits = splits,
      .units_per_split = (int32_t)brolly_ceil_div(layout->units, splits),
      .fuses_norm = product->norm_weight && splits == 1 &&
                    layout->units <= fitting_units(target, product, product->m + 1)};
  if (product->m > 1 || splits > 1) plan.kind = BROLLY_GEMV_BATCH;
  plan.rows = product->m + (gemv->sandwich.skip ? BROLLY_SANDWICH_ROWS : plan.fuses_norm);
  int64_t row_bytes = (int64_t)plan.rows * brolly_gemv_pitch(plan.units_per_split);
  // Blocks fill every slot of the device, even if some get no tile. Were there fewer, dependent
  // launch would put them wherever a slot comes free first: two on some multiprocessors, and none
  // on others.
  bool is_batch = plan.kind == BROLLY_GEMV_BATCH;
  int32_t waves = is_batch ? BROLLY_BATCH_WAVES : BROLLY_SINGLE_WAVES;
  int64_t slots = brolly_max(1, target->processors * (is_batch ? 1 : 2) / splits);
  int64_t most_tiles = (gemv_room(target) - row_bytes) / tile_sum_bytes(product) - waves;
  int64_t blocks = brolly_ceil_div(layout->tiles, most_tiles * slots) * slots;
  int64_t sum_bytes = (brolly_ceil_div(layout->tiles, blocks) + waves) * tile_sum_bytes(product);
  plan.grid = (brolly_grid_t){.x = blocks,
                              .y = splits,
                              .threads = waves * 32,
                              .shared_bytes = (int32_t)(row_bytes + sum_bytes)};
  return plan;
}

static bool offer_gemv(brolly_selector_t* selector, const brolly_fragment_gemv_t* gemv,
                       const gemv_plan_t* plan) {
  const brolly_product_t* product = &gemv->product;
  const brolly_unit_layout_t* layout = &gemv->layout;
  const gemv_row_t* row = gemv_rows;
  while (row->type != product->format.type || row->kind != plan->kind ||
         row->bits != product->format.bits ||
         row->has_zero_points != (bool)layout->has_zero_points) {
    ++row;
  }
  brolly_gemm_t gemm = brolly_gemm_of(product);
  brolly_cost_t cost = {
      .blocks = (int64_t)layout->tiles * plan->splits,
      .busy = (double)plan->units_per_split * layout->unit_bytes / BROLLY_CACHE_RATE,
      .bytes = (double)layout->tiles * layout->units * layout->unit_bytes,
      .extra = brolly_split_k_cycles(selector->target, &gemm, plan->splits)};
  if (product->norm_weight && !plan->fuses_norm) cost.extra += BROLLY_LAUNCH_CYCLES;
  return brolly_offer(selector, row->kernel, cost);
}

// x queues behind the weights that a block has asked for, and memory then idles while x is
// normalised. Holding some back fills that gap. It loses where a wave has little else to load.
static bool gains_by_holding_back(const brolly_fragment_gemv_t* gemv, const gemv_plan_t* plan) {
  const brolly_unit_layout_t* layout = &gemv->layout;
  int64_t waves = plan->grid.x * plan->grid.y * plan->grid.threads / 32;
  int64_t wave_bytes = (int64_t)layout->tiles * layout->units * layout->unit_bytes / waves;
  if (plan->kind == BROLLY_GEMV_BATCH) return wave_bytes > RING_BYTES;
  return plan->fuses_norm && wave_bytes > 3L * RING_BYTES;
}

// x is aligned to 16 bytes.
static brolly_status_t emit_gemv(brolly_emitter_t* emitter, const brolly_product_t* product,
                                 const brolly_sandwich_t* sandwich) {
  const brolly_target_t* target = brolly_emitter_target(emitter);
  brolly_fragment_gemv_t gemv = {
      .product = *product, .layout = brolly_unit_layout(&product->format), .sandwich = *sandwich};
  int32_t units = gemv.layout.units;
  int64_t most_units = fitting_units(target, product, product->m);
  int64_t least =
      brolly_ceil_div(units, brolly_ceil_div(units, brolly_ceil_div(units, most_units)));
  brolly_selector_t selector = {target};
  gemv_plan_t best = {0};
  for (int32_t splits = (int32_t)least; splits;) {
    gemv_plan_t plan = plan_gemv(target, &gemv, splits);
    if (offer_gemv(&selector, &gemv, &plan)) best = plan;
    splits = sandwich->skip ? 0 : brolly_next_splits(target, gemv.layout.tiles, units, splits);
  }
  if (!best.splits) return brolly_check_choice(&selector, "a product of few rows");
  if (!best.fuses_norm) BROLLY_TRY(brolly_emit_gemm_norm(emitter, &gemv.product));
  brolly_gemm_t gemm = brolly_gemm_of(product);
  BROLLY_TRY(brolly_reserve_partials(emitter, &gemm, best.splits));
  gemv.partials = gemm.schedule.partials;
  gemv.tiles_per_block = (int32_t)(gemv.layout.tiles / best.grid.x);
  gemv.longer_blocks = (int32_t)(gemv.layout.tiles % best.grid.x);
  gemv.units_per_split = best.units_per_split;
  gemv.rows = (int16_t)best.rows;
  gemv.holds_back = gains_by_holding_back(&gemv, &best);
  BROLLY_TRY(brolly_emit(emitter, selector.kernel, best.grid, &gemv, sizeof gemv));
  return brolly_emit_split_k(emitter, gemm);
}

static brolly_status_t emit_product(brolly_emitter_t* emitter, const brolly_product_t* given) {
  brolly_product_t product = *given;
  bool is_gemv = product.m <= BROLLY_GEMV_MAX_TOKENS;
  if (!is_gemv) BROLLY_TRY(brolly_emit_gemm_norm(emitter, &product));
  brolly_gemm_t gemm = brolly_gemm_of(&product);
  if (is_gemv) {
    if (!brolly_has_whole_pieces(&gemm, 0))
      BROLLY_TRY(brolly_emit_repack(emitter, &gemm, 0, BROLLY_REPACK_ALONG_K));
    product.x = gemm.a.data;
    return emit_gemv(emitter, &product, &(brolly_sandwich_t){0});
  }
  int32_t bits = product.format.bits;
  gemm.loader = bits == 4   ? BROLLY_LOADER_PACKED_Q4
                : bits == 8 ? BROLLY_LOADER_PACKED_Q8
                            : BROLLY_LOADER_PACKED;
  gemm.units = brolly_unit_layout(&product.format);
  return brolly_emit_gemm(emitter, &gemm);
}

const brolly_product_family_t brolly_product_fragments = {
    .accepts = accepts,
    .packed_bytes = packed_bytes,
    .emit_pack = emit_pack,
    .emit_product = emit_product,
    .emit_lookup = emit_lookup,
    .emit_sandwich = emit_gemv,
    .max_sandwich_columns = MAX_SANDWICH_COLUMNS,
};
