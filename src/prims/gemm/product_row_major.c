// Products with a weight that is packed row by row, on any GPU.
#include <math.h>

#include "src/base/checked.h"
#include "src/prims/gemm/gemm.h"
#include "src/prims/gemm/product_family.h"
#include "src/prims/gemm/steps.h"

typedef struct gemv_row_t {
  brolly_kernel_id_t kernel;
  brolly_type_t type;
  int32_t bits;
  bool is_biased;  // see BiasedDots
  int32_t x_rows;  // of a block
  int32_t rate;    // multiply-adds a cycle that one processor sustains
} gemv_row_t;

static const gemv_row_t gemv_rows[] = {
#define IS_BIASED_DecodedDots false
#define IS_BIASED_BiasedDots true
#define ROW(name, chips, type, bits, dots, ...) \
  {BROLLY_KERNEL_##name, BROLLY_TYPE_##type, bits, IS_BIASED_##dots, __VA_ARGS__},
#include "kernels/gemm/gemv.inc"
#include "kernels/gemm/gemv_amd.inc"
#undef ROW
};

// Quantised weights that a processor turns into numbers in a cycle.
static const double DECODED_A_CYCLE = 48;
// Cycles that it takes to bring x to shared memory.
static const double GEMV_LATENCY = 2500;

enum {
  THREADS = BROLLY_PORTABLE_THREADS,
  RESIDENT_BLOCKS = 4,             // of a GEMV, on one processor, shared memory permitting
  BLOCK_SHARED_BYTES = 64 * 1024,  // the most that a GEMV asks for
  FIXED_SHARED_BYTES = 1024,       // that it uses besides x
  MIN_TEAM = 8,                    // lanes that read one cache line
  MAX_GEMV_ROWS = 64,
  MAX_LOOPING_BLOCKS = 1 << 20,
};

typedef struct gemv_choice_t {
  const gemv_row_t* row;
  int32_t splits;
} gemv_choice_t;

static int64_t round_up(int64_t size, int64_t multiple) {
  return brolly_ceil_div(size, multiple) * multiple;
}

static int32_t value_bits(const brolly_weight_format_t* format) {
  return format->bits ? format->bits : 8 * brolly_type_size(format->type);
}

brolly_row_layout_t brolly_row_layout(const brolly_weight_format_t* format) {
  brolly_row_layout_t layout = {
      .rows = brolly_weight_rows(format),
      .columns = (int32_t)round_up(format->k, BROLLY_ROW_ALIGNMENT),
      .bits = (int16_t)format->bits,
  };
  layout.row_bytes = layout.columns / 8 * value_bits(format);
  if (format->bits) {
    layout.block_shift = (int16_t)__builtin_ctz((unsigned)format->block);
    layout.row_blocks = (int32_t)round_up(brolly_ceil_div(layout.columns, format->block), 2);
    if (format->has_zero_points) {
      layout.row_zero_point_bytes = layout.row_blocks * format->bits / 8;
    }
  }
  layout.scales_offset = (int64_t)layout.rows * layout.row_bytes;
  layout.zero_points_offset = layout.scales_offset + (int64_t)layout.rows * layout.row_blocks *
                                                         brolly_type_size(format->type);
  return layout;
}

static bool accepts(const brolly_target_t* target, const brolly_weight_format_t* format) {
  (void)format;
  return target->kind != BROLLY_TARGET_CPU;
}

static int64_t packed_bytes(const brolly_target_t* target, const brolly_weight_format_t* format) {
  (void)target;
  brolly_row_layout_t layout = brolly_row_layout(format);
  return layout.zero_points_offset + (int64_t)layout.rows * layout.row_zero_point_bytes;
}

static brolly_status_t emit_pack(brolly_emitter_t* emitter, const brolly_pack_t* pack) {
  brolly_row_pack_t arguments = {*pack, brolly_row_layout(&pack->format),
                                 brolly_min(pack->row_count, MAX_LOOPING_BLOCKS)};
  brolly_grid_t grid = {.x = arguments.blocks, .y = pack->format.gated ? 2 : 1, .threads = THREADS};
  return brolly_emit(emitter, BROLLY_KERNEL_pack_rows, grid, &arguments, sizeof arguments);
}

static brolly_status_t emit_lookup(brolly_emitter_t* emitter, const brolly_lookup_t* lookup) {
  brolly_row_lookup_t arguments = {*lookup, brolly_row_layout(&lookup->format),
                                   brolly_min(lookup->count, MAX_LOOPING_BLOCKS)};
  brolly_grid_t grid = {.x = arguments.blocks, .threads = THREADS};
  return brolly_emit(emitter, BROLLY_TYPED_KERNEL(lookup->format.type, lookup_rows), grid,
                     &arguments, sizeof arguments);
}

static int32_t split_columns(const brolly_row_layout_t* layout, int64_t splits) {
  return (int32_t)round_up(brolly_ceil_div(layout->columns, splits), BROLLY_ROW_ALIGNMENT);
}

static int32_t run_columns(const gemv_row_t* row) {
  return BROLLY_GEMV_RUN_PIECES(row->bits) * BROLLY_PIECE;
}

// The shared memory in which a GEMV keeps x.
static int32_t x_bytes(const gemv_row_t* row, int32_t columns) {
  return row->x_rows * (columns / run_columns(row)) *
         BROLLY_GEMV_SLOT_BYTES(row->bits, brolly_type_size(row->type));
}

static void offer_gemv(brolly_selector_t* selector, const brolly_gemm_t* gemm,
                       const gemv_row_t* row, gemv_choice_t* best) {
  const brolly_target_t* target = selector->target;
  const brolly_row_layout_t* layout = &gemm->rows;
  int64_t room = brolly_min(target->max_shared_bytes, BLOCK_SHARED_BYTES) - FIXED_SHARED_BYTES;
  int64_t steps = layout->columns / BROLLY_ROW_ALIGNMENT;
  int64_t most_steps = room / brolly_max(1, x_bytes(row, BROLLY_ROW_ALIGNMENT));
  int64_t least =
      brolly_ceil_div(steps, brolly_ceil_div(steps, brolly_ceil_div(steps, most_steps)));
  // The fewest rows that a block can take: a pair for each wave.
  int64_t rows = brolly_min(2 * THREADS / target->wave_size, layout->rows);
  int64_t blocks = brolly_ceil_div(gemm->m, row->x_rows) * brolly_ceil_div(layout->rows, rows);
  double weight_bytes = (double)layout->row_bytes / layout->columns;
  double arithmetic = (double)row->x_rows / row->rate + (row->bits ? 1 / DECODED_A_CYCLE : 0);
  double weight_cycles = fmax(arithmetic, weight_bytes / BROLLY_CACHE_RATE);
  for (int32_t splits = (int32_t)least; splits;
       splits = brolly_next_splits(target, blocks, steps, splits)) {
    brolly_cost_t cost = {.blocks = blocks * splits,
                          .busy = (double)rows * split_columns(layout, splits) * weight_cycles,
                          .extra = GEMV_LATENCY + brolly_split_k_cycles(target, gemm, splits)};
    if (brolly_offer(selector, row->kernel, cost)) *best = (gemv_choice_t){row, splits};
  }
}

// Picks the team that takes the fewest steps, and as many blocks as stay resident together.
static void share_out_rows(const brolly_target_t* target, const gemv_row_t* row,
                           brolly_row_gemv_t* gemv) {
  // RDNA counts a pair of compute units as one processor, with twice what a block can ask for.
  bool is_rdna = target->kind == BROLLY_TARGET_AMD && target->wave_size == 32;
  int64_t processor_bytes = (int64_t)target->max_shared_bytes * (is_rdna ? 2 : 1);
  // NVIDIA's registers hold half as many blocks.
  int64_t resident =
      brolly_min(RESIDENT_BLOCKS >> (target->kind == BROLLY_TARGET_NVIDIA),
                 processor_bytes / (x_bytes(row, gemv->split_columns) + FIXED_SHARED_BYTES));
  int64_t most_blocks = brolly_ceil_div(resident * target->processors, gemv->x_tiles);
  int64_t runs = gemv->split_columns / run_columns(row);
  int64_t least_cost = INT64_MAX;
  for (int32_t team = target->wave_size; team >= MIN_TEAM; team /= 2) {
    int64_t groups = brolly_ceil_div(gemv->layout.rows, 2 * THREADS / team);
    int64_t rounds = brolly_ceil_div(groups, most_blocks);
    // In eighths of a step, of which adding up a team's sums takes one. A smaller team reads
    // shorter stretches of memory, so it must be clearly better.
    int64_t cost = rounds * (8 * brolly_ceil_div(runs, (int64_t)BROLLY_GEMV_RUNS * team) + 1);
    if (cost + cost / 8 < least_cost) {
      least_cost = cost;
      gemv->team = team;
      gemv->blocks = (int32_t)brolly_ceil_div(groups, rounds);
    }
  }
}

static brolly_status_t launch_gemv(brolly_emitter_t* emitter, const brolly_product_t* product,
                                   brolly_gemm_t gemm, gemv_choice_t choice) {
  BROLLY_TRY(brolly_reserve_partials(emitter, &gemm, choice.splits));
  brolly_row_gemv_t gemv = {.product = *product,
                            .layout = gemm.rows,
                            .partials = gemm.schedule.partials,
                            .split_columns = split_columns(&gemm.rows, choice.splits),
                            .x_tiles = (int32_t)brolly_ceil_div(product->m, choice.row->x_rows)};
  share_out_rows(brolly_emitter_target(emitter), choice.row, &gemv);
  brolly_grid_t grid = {.x = (int64_t)gemv.blocks * gemv.x_tiles,
                        .y = choice.splits,
                        .threads = THREADS,
                        .shared_bytes = x_bytes(choice.row, gemv.split_columns)};
  BROLLY_TRY(brolly_emit(emitter, choice.row->kernel, grid, &gemv, sizeof gemv));
  return brolly_emit_split_k(emitter, gemm);
}

// Unless it is quantised, the weight is a strided matrix like any other.
static brolly_gemm_t gemm_of(const brolly_product_t* product) {
  brolly_gemm_t gemm = brolly_gemm_of(product);
  gemm.loader = product->format.bits ? BROLLY_LOADER_QUANTISED : BROLLY_LOADER_STRIDED;
  gemm.rows = brolly_row_layout(&product->format);
  gemm.b.stride = gemm.rows.columns;
  return gemm;
}

static brolly_status_t emit_product(brolly_emitter_t* emitter, const brolly_product_t* given) {
  brolly_product_t product = *given;
  brolly_gemm_t gemm = gemm_of(&product);
  brolly_selector_t selector = {brolly_emitter_target(emitter)};
  gemv_choice_t gemv = {0};
  bool suits_gemv = product.m <= MAX_GEMV_ROWS && gemm.rows.row_bytes <= BROLLY_GEMV_MAX_ROW_BYTES;
  for (size_t i = 0; suits_gemv && i < BROLLY_COUNT_OF(gemv_rows); ++i) {
    const gemv_row_t* row = &gemv_rows[i];
    if (row->type != product.format.type || row->bits != product.format.bits) continue;
    if (row->is_biased && product.format.block < run_columns(row)) continue;
    offer_gemv(&selector, &gemm, row, &gemv);
  }
  brolly_gemm_choice_t tiles;
  if (brolly_offer_gemm(&selector, &gemm, product.norm_weight ? BROLLY_LAUNCH_CYCLES : 0, &tiles)) {
    BROLLY_TRY(brolly_emit_gemm_norm(emitter, &product));
    return brolly_launch_gemm(emitter, gemm_of(&product), tiles);
  }
  if (gemv.row) return launch_gemv(emitter, &product, gemm, gemv);
  return brolly_check_choice(&selector, "a product of this type and size");
}

const brolly_product_family_t brolly_product_row_major = {
    .accepts = accepts,
    .packed_bytes = packed_bytes,
    .emit_pack = emit_pack,
    .emit_product = emit_product,
    .emit_lookup = emit_lookup,
};
