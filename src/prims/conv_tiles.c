#include "src/prims/conv_tiles.h"

#include "kernels/args/portable.h"
#include "src/base/checked.h"
#include "src/prims/vector_cpu.h"

#define MAX_SPLITS 32

typedef struct tile_t {
  brolly_kernel_id_t kernel;
  brolly_type_t type;
  int32_t pixels;
  int32_t channels;
  int32_t depth;
  int32_t threads;
  int32_t stages;    // of dynamic shared memory
  int32_t resident;  // blocks on a processor
} tile_t;

// Of two that cost the same, the first is taken.
static const tile_t tiles[] = {
#define TILE(pixels, channels, depth, wave_pixels, wave_channels, stages, blocks) \
  {BROLLY_KERNEL_conv_##pixels##x##channels,                                      \
   BROLLY_TYPE_F16,                                                               \
   pixels,                                                                        \
   channels,                                                                      \
   depth,                                                                         \
   (pixels) / (wave_pixels) * ((channels) / (wave_channels)) * 32,                \
   stages,                                                                        \
   blocks},
    BROLLY_NVIDIA_CONV_TILES(TILE)
#undef TILE
        {BROLLY_KERNEL_amd_conv_128x128, BROLLY_TYPE_F16, 128, 128, 64, BROLLY_PORTABLE_THREADS, 0,
         2},
    {BROLLY_KERNEL_amd_conv_64x64, BROLLY_TYPE_F16, 64, 64, 64, BROLLY_PORTABLE_THREADS, 0, 2},
    {BROLLY_KERNEL_amd_conv_f32_128x64, BROLLY_TYPE_F32, 128, 64, 32, BROLLY_PORTABLE_THREADS, 0,
     2},
    {BROLLY_KERNEL_conv_f32_128x64, BROLLY_TYPE_F32, 128, 64, 32, BROLLY_PORTABLE_THREADS, 0, 2},
};

typedef struct choice_t {
  const tile_t* tile;
  int64_t tiles;
  int64_t splits;
  int64_t split_steps;
} choice_t;

static int64_t count_tiles(const brolly_conv_t* conv, int64_t pixels, int64_t channels) {
  return brolly_ceil_div(conv->pixels, pixels) * brolly_ceil_div(conv->outputs, channels) *
         conv->groups.value;
}

// In a processor's cycles.
static double cost(const brolly_target_t* target, choice_t choice) {
  const double bytes_a_cycle = 32;
  const double step_latency = 150;
  const double block_latency = 2000;
  const double join_latency = 2500;
  const tile_t* tile = choice.tile;
  double area = tile->pixels * tile->channels;
  double products_a_cycle = tile->type == BROLLY_TYPE_F16 ? 1200 : 64;
  double step = area * tile->depth / products_a_cycle;
  double fetch = (tile->pixels + tile->channels) * tile->depth * 2 / bytes_a_cycle;
  if (fetch > step) step = fetch;
  int64_t blocks = brolly_ceil_div(choice.tiles * choice.splits, target->processors);
  double rounds = (double)brolly_ceil_div(blocks, tile->resident);
  double steps = (double)choice.split_steps;
  double stores = area * (choice.splits > 1 ? 4 : 2) / bytes_a_cycle;
  double cycles =
      (double)blocks * (steps * step + stores) + rounds * (block_latency + steps * step_latency);
  if (choice.splits > 1) cycles += join_latency + (double)choice.splits * stores / 2;
  return cycles;
}

static choice_t choose(const brolly_target_t* target, const brolly_conv_t* conv) {
  choice_t best = {0};
  for (const tile_t* tile = tiles; tile < tiles + BROLLY_COUNT_OF(tiles); ++tile) {
    if (tile->type != conv->end.type || !brolly_target_has(target, tile->kernel)) continue;
    choice_t choice = {tile, count_tiles(conv, tile->pixels, tile->channels)};
    int64_t steps = conv->depth / tile->depth;
    int64_t room =
        brolly_min((int64_t)target->processors * tile->resident, BROLLY_EMITTER_COUNTERS);
    int64_t most = brolly_max(brolly_min(room / choice.tiles, MAX_SPLITS), 1);
    for (int64_t splits = 1; splits <= most; ++splits) {
      choice.split_steps = brolly_ceil_div(steps, splits);
      choice.splits = brolly_ceil_div(steps, choice.split_steps);
      if (!best.tile || cost(target, choice) < cost(target, best)) best = choice;
    }
  }
  return best;
}

static brolly_status_t emit_for_cpu(brolly_emitter_t* emitter, brolly_conv_t conv) {
  conv.channel_tiles =
      brolly_divisor((int32_t)brolly_ceil_div(conv.outputs, BROLLY_CPU_CONV_CHANNELS));
  brolly_grid_t grid = {.x = count_tiles(&conv, BROLLY_CPU_CONV_PIXELS, BROLLY_CPU_CONV_CHANNELS),
                        .shared_bytes = sizeof(brolly_cpu_conv_scratch_t)};
  return brolly_emit(emitter,
                     brolly_vector_kernel(brolly_emitter_target(emitter), BROLLY_VECTOR_CONV), grid,
                     &conv, sizeof(conv));
}

brolly_status_t brolly_emit_conv_tiles(brolly_emitter_t* emitter, brolly_conv_t conv) {
  const brolly_target_t* target = brolly_emitter_target(emitter);
  if (target->kind == BROLLY_TARGET_CPU) return emit_for_cpu(emitter, conv);
  choice_t choice = choose(target, &conv);
  const tile_t* tile = choice.tile;
  if (!tile) return brolly_error(BROLLY_INTERNAL, "this device has no kernel for convolutions");
  conv.channel_tiles = brolly_divisor((int32_t)brolly_ceil_div(conv.outputs, tile->channels));
  conv.splits = (int32_t)choice.splits;
  conv.split_depth = (int32_t)choice.split_steps * tile->depth;
  if (choice.splits > 1) {
    void* partials;
    BROLLY_TRY(brolly_emitter_scratch(emitter,
                                      choice.tiles * choice.splits * tile->pixels * tile->channels,
                                      sizeof(float), &partials));
    conv.partials = partials;
    conv.counters = brolly_emitter_counters(emitter);
  }
  int32_t stage_bytes =
      (tile->pixels + tile->channels) * tile->depth * brolly_type_size(tile->type);
  brolly_grid_t grid = {
      .x = choice.tiles,
      .y = choice.splits,
      .threads = tile->threads,
      .shared_bytes = (int32_t)brolly_min(tile->stages, choice.split_steps) * stage_bytes};
  return brolly_emit(emitter, tile->kernel, grid, &conv, sizeof(conv));
}
