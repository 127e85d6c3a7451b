// Products over the row-major packed layout, on any GPU. A cost model picks among the kernels that
// the device has.
#include "src/prims/product_family.h"
#include "src/prims/steps_portable.h"

typedef struct variant_t {
  brolly_kernel_id_t kernel;
  brolly_type_t type;
  int32_t bits;    // or TILED, for a tiled kernel, which takes every format
  int32_t x_rows;  // of a block
  int32_t rate;    // multiply-adds a cycle that one processor sustains
} variant_t;

enum { TILED = -1 };

static const variant_t variants[] = {
    {BROLLY_KERNEL_amd_streamed_1, BROLLY_TYPE_F16, 0, 1, 128},
    {BROLLY_KERNEL_amd_streamed_1_q4, BROLLY_TYPE_F16, 4, 1, 128},
    {BROLLY_KERNEL_amd_streamed_1_q8, BROLLY_TYPE_F16, 8, 1, 128},
    {BROLLY_KERNEL_amd_streamed_4, BROLLY_TYPE_F16, 0, 4, 128},
    {BROLLY_KERNEL_amd_streamed_4_q4, BROLLY_TYPE_F16, 4, 4, 128},
    {BROLLY_KERNEL_amd_streamed_4_q8, BROLLY_TYPE_F16, 8, 4, 128},
    {BROLLY_KERNEL_amd_tiled_32, BROLLY_TYPE_F16, TILED, 32, 384},
    {BROLLY_KERNEL_amd_tiled_128, BROLLY_TYPE_F16, TILED, 128, 512},
    {BROLLY_KERNEL_amd_tiled_dot2, BROLLY_TYPE_F16, TILED, 64, 128},
    {BROLLY_KERNEL_amd_tiled_f32, BROLLY_TYPE_F32, TILED, 64, 96},
    {BROLLY_KERNEL_product_streamed_f16, BROLLY_TYPE_F16, 0, 1, 32},
    {BROLLY_KERNEL_product_streamed_f16_q4, BROLLY_TYPE_F16, 4, 1, 32},
    {BROLLY_KERNEL_product_streamed_f16_q8, BROLLY_TYPE_F16, 8, 1, 32},
    {BROLLY_KERNEL_product_streamed_f32, BROLLY_TYPE_F32, 0, 1, 64},
    {BROLLY_KERNEL_product_streamed_f32_q4, BROLLY_TYPE_F32, 4, 1, 64},
    {BROLLY_KERNEL_product_streamed_f32_q8, BROLLY_TYPE_F32, 8, 1, 64},
    {BROLLY_KERNEL_product_tiled_f16, BROLLY_TYPE_F16, TILED, 64, 48},
    {BROLLY_KERNEL_product_tiled_f32, BROLLY_TYPE_F32, TILED, 64, 64},
    {BROLLY_KERNEL_product_streamed_bf16, BROLLY_TYPE_BF16, 0, 1, 32},
    {BROLLY_KERNEL_product_streamed_bf16_q4, BROLLY_TYPE_BF16, 4, 1, 32},
    {BROLLY_KERNEL_product_streamed_bf16_q8, BROLLY_TYPE_BF16, 8, 1, 32},
    {BROLLY_KERNEL_product_tiled_bf16, BROLLY_TYPE_BF16, TILED, 64, 48},
};

// The model counts cycles of one processor. Its figures are round numbers that suit many GPUs.
static const double BYTES_A_CYCLE = 8;     // a processor's share of the memory's bandwidth
static const double DECODED_A_CYCLE = 48;  // quantised weights turned into numbers
static const double LAUNCH_CYCLES = 5000;  // a further kernel

enum {
  RESIDENT_BLOCKS = 4,  // of a streamed kernel, on one processor, shared memory permitting
  BLOCK_SHARED_BYTES = 64 * 1024,  // the most that a streamed kernel asks for
  FIXED_SHARED_BYTES = 1024,       // that a streamed kernel uses besides x
  MIN_TEAM = 8,                    // lanes that read one cache line
  MAX_TILED_SPLITS = 16,
  MAX_STREAMED_ROWS = 64,
};

typedef struct choice_t {
  const variant_t* variant;
  int64_t split_columns;
  double cycles;
} choice_t;

static int64_t round_up(int64_t size, int64_t multiple) {
  return brolly_ceil_div(size, multiple) * multiple;
}

static int32_t value_bits(const brolly_weight_format_t* format) {
  return format->bits ? format->bits : 8 * brolly_type_size(format->type);
}

static brolly_row_layout_t row_layout(const brolly_weight_format_t* format) {
  brolly_row_layout_t layout = {
      .rows = format->gated ? 2 * format->n : format->n,
      .columns = (int32_t)round_up(format->k, BROLLY_TILE_DEPTH),
  };
  layout.row_bytes = layout.columns / 8 * value_bits(format);
  if (format->bits) {
    layout.block_shift = __builtin_ctz((unsigned)format->block);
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
  brolly_row_layout_t layout = row_layout(format);
  return layout.zero_points_offset + (int64_t)layout.rows * layout.row_zero_point_bytes;
}

static brolly_status_t emit_pack(brolly_emitter_t* emitter, const brolly_pack_t* pack) {
  brolly_row_pack_t arguments = {*pack, row_layout(&pack->format),
                                 brolly_looping_blocks(pack->row_count)};
  return brolly_emit(emitter, BROLLY_KERNEL_pack_rows,
                     brolly_portable_grid(arguments.blocks, pack->format.gated ? 2 : 1), &arguments,
                     sizeof arguments);
}

static brolly_status_t emit_lookup(brolly_emitter_t* emitter, const brolly_lookup_t* lookup) {
  brolly_row_lookup_t arguments = {*lookup, row_layout(&lookup->format),
                                   brolly_looping_blocks(lookup->count)};
  return brolly_emit(emitter, BROLLY_KERNEL_FOR(lookup->format.type, lookup_rows),
                     brolly_portable_grid(arguments.blocks, 1), &arguments, sizeof arguments);
}

static int64_t split_columns(const brolly_row_product_t* problem, int64_t splits) {
  return round_up(brolly_ceil_div(problem->layout.columns, splits), BROLLY_TILE_DEPTH);
}

// The cycles that one block spends on each weight: memory's or arithmetic's, whichever is more.
static double weight_cycles(const brolly_weight_format_t* format, const variant_t* variant) {
  double memory = value_bits(format) / (8.0 * BYTES_A_CYCLE);
  double arithmetic =
      (double)variant->x_rows / variant->rate + (format->bits ? 1.0 / DECODED_A_CYCLE : 0);
  return memory > arithmetic ? memory : arithmetic;
}

static double finish_cycles(const brolly_target_t* target, const brolly_row_product_t* problem,
                            int64_t splits) {
  if (splits == 1) return 0;
  double bytes = (double)problem->product.m * problem->layout.rows * (double)splits * sizeof(float);
  return LAUNCH_CYCLES + 2 * bytes / BYTES_A_CYCLE / target->processors;
}

// The shared memory in which a streamed kernel keeps x.
static int32_t staged_bytes(const variant_t* variant, int32_t columns) {
  return variant->x_rows * columns * brolly_type_size(variant->type);
}

// A streamed kernel splits the columns only where x does not fit in shared memory.
static choice_t price_streamed(const brolly_target_t* target, const brolly_row_product_t* problem,
                               const variant_t* variant) {
  const brolly_product_t* product = &problem->product;
  int64_t room = brolly_min(target->max_shared_bytes, BLOCK_SHARED_BYTES) - FIXED_SHARED_BYTES;
  int64_t most_tiles = room / brolly_max(1, staged_bytes(variant, BROLLY_TILE_DEPTH));
  int64_t most_columns = most_tiles * BROLLY_TILE_DEPTH;
  int64_t splits = brolly_ceil_div(problem->layout.columns, most_columns);
  double weights = (double)brolly_ceil_div(product->m, variant->x_rows) * problem->layout.rows *
                   problem->layout.columns;
  double cycles = weights * weight_cycles(&product->format, variant) / target->processors;
  return (choice_t){variant, split_columns(problem, splits),
                    cycles + finish_cycles(target, problem, splits)};
}

static int64_t count_tiles(const brolly_row_product_t* problem, const variant_t* variant) {
  return brolly_ceil_div(problem->product.m, variant->x_rows) *
         brolly_ceil_div(problem->layout.rows, BROLLY_TILE_WEIGHT_ROWS);
}

static choice_t price_tiled(const brolly_target_t* target, const brolly_row_product_t* problem,
                            const variant_t* variant, int64_t splits) {
  const brolly_product_t* product = &problem->product;
  int64_t columns = split_columns(problem, splits);
  splits = brolly_ceil_div(problem->layout.columns, columns);
  int64_t blocks = count_tiles(problem, variant) * splits;
  double cycles = (double)brolly_ceil_div(blocks, target->processors) *
                  (double)(BROLLY_TILE_WEIGHT_ROWS * columns) *
                  weight_cycles(&product->format, variant);
  if (product->norm_weight) cycles += LAUNCH_CYCLES;
  return (choice_t){variant, columns, cycles + finish_cycles(target, problem, splits)};
}

static void keep_cheaper(choice_t* best, choice_t other) {
  if (!best->variant || other.cycles < best->cycles) *best = other;
}

static choice_t choose(const brolly_target_t* target, const brolly_row_product_t* problem) {
  const brolly_product_t* product = &problem->product;
  choice_t best = {0};
  for (size_t i = 0; i < BROLLY_COUNT_OF(variants); ++i) {
    const variant_t* variant = &variants[i];
    if (variant->type != product->format.type || !brolly_target_has(target, variant->kernel)) {
      continue;
    }
    if (variant->bits == TILED) {
      for (int64_t splits = 1; splits <= MAX_TILED_SPLITS; splits *= 2) {
        keep_cheaper(&best, price_tiled(target, problem, variant, splits));
        // Splitting further would only round the blocks better, at a price in scratch memory.
        if (count_tiles(problem, variant) * splits >= target->processors) break;
      }
    } else if (variant->bits == product->format.bits && product->m <= MAX_STREAMED_ROWS) {
      keep_cheaper(&best, price_streamed(target, problem, variant));
    }
  }
  return best;
}

// Picks the team that takes the fewest steps, and as many blocks as stay resident together.
static brolly_grid_t shape_streamed(const brolly_target_t* target, const variant_t* variant,
                                    brolly_row_product_t* arguments) {
  int32_t shared_bytes = staged_bytes(variant, arguments->split_columns);
  // RDNA counts a pair of compute units as one processor, with twice what a block can ask for.
  bool is_rdna = target->kind == BROLLY_TARGET_AMD && target->wave_size == 32;
  int64_t processor_bytes = (int64_t)target->max_shared_bytes * (is_rdna ? 2 : 1);
  int64_t resident =
      brolly_min(RESIDENT_BLOCKS, processor_bytes / (shared_bytes + FIXED_SHARED_BYTES));
  int64_t most_blocks = brolly_ceil_div(resident * target->processors, arguments->x_tiles);
  int64_t runs = arguments->split_columns / (variant->bits ? 128 / variant->bits : BROLLY_PIECE);
  int64_t least_cost = INT64_MAX;
  for (int32_t team = target->wave_size; team >= MIN_TEAM; team /= 2) {
    int64_t groups = brolly_ceil_div(arguments->layout.rows, 2 * BROLLY_PORTABLE_THREADS / team);
    int64_t rounds = brolly_ceil_div(groups, most_blocks);
    // In eighths of a step, of which adding up a team's sums takes one. A smaller team reads
    // shorter stretches of memory, so it must be clearly better.
    int64_t cost = rounds * (8 * brolly_ceil_div(runs, (int64_t)BROLLY_STREAMED_RUNS * team) + 1);
    if (cost + cost / 8 < least_cost) {
      least_cost = cost;
      arguments->team = team;
      arguments->blocks = (int32_t)brolly_ceil_div(groups, rounds);
    }
  }
  brolly_grid_t grid = brolly_portable_grid((int64_t)arguments->blocks * arguments->x_tiles, 1);
  grid.shared_bytes = shared_bytes;
  return grid;
}

static brolly_status_t emit_product(brolly_emitter_t* emitter, const brolly_product_t* product) {
  const brolly_target_t* target = brolly_emitter_target(emitter);
  brolly_row_product_t arguments = {.product = *product, .layout = row_layout(&product->format)};
  choice_t choice = choose(target, &arguments);
  if (!choice.variant) return brolly_error(BROLLY_INTERNAL, "the device has no product kernel");
  arguments.split_columns = (int32_t)choice.split_columns;
  // A count too large for this field makes a grid that brolly_emit refuses.
  arguments.x_tiles = (int32_t)brolly_ceil_div(product->m, choice.variant->x_rows);

  brolly_grid_t grid;
  if (choice.variant->bits == TILED) {
    BROLLY_TRY(brolly_emit_product_norm(emitter, &arguments.product));
    grid = brolly_portable_grid(count_tiles(&arguments, choice.variant), 1);
  } else {
    grid = shape_streamed(target, choice.variant, &arguments);
  }
  grid.y = brolly_ceil_div(arguments.layout.columns, arguments.split_columns);
  if (grid.y > 1) {
    void* partials;
    BROLLY_TRY(brolly_emitter_scratch(emitter, grid.y * product->m,
                                      (size_t)arguments.layout.rows * sizeof(float), &partials));
    arguments.partials = partials;
  }
  BROLLY_TRY(brolly_emit(emitter, choice.variant->kernel, grid, &arguments, sizeof arguments));
  if (grid.y == 1) return NULL;
  return brolly_emit_product_finish(emitter, product, arguments.partials, (int32_t)grid.y);
}

const brolly_product_family_t brolly_product_portable = {
    .accepts = accepts,
    .packed_bytes = packed_bytes,
    .emit_pack = emit_pack,
    .emit_product = emit_product,
    .emit_lookup = emit_lookup,
};
