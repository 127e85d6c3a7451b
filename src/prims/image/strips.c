#include "src/prims/image/strips.h"

#include "src/base/checked.h"
#include "src/prims/image/filter.h"

enum { QUAD = BROLLY_STRIP_CHANNELS, PIXELS = BROLLY_STRIP_PIXELS, CACHE_LINE_BYTES = 128 };

// Instructions of a thread on sm_90: for each quad that it might load, and outside the loops.
static const double LOAD_INSTRUCTIONS = 7;
static const double STRIP_INSTRUCTIONS = 300;
// The same for a thread that takes a piece of one pixel, which loads three taps in each round.
static const double PIXEL_ROUND_INSTRUCTIONS = 114;
static const double PIXEL_INSTRUCTIONS = 120;

static const double INSTRUCTIONS_A_CYCLE = 128;
static const double ROUND_LATENCY = 500;
static const double BLOCK_LATENCY = 1900;

typedef struct row_t {
  brolly_kernel_id_t kernel;
  brolly_type_t type;
  bool is_depthwise;
  int32_t taps;
  int32_t resident;
} row_t;

static const row_t rows[] = {
#define ROW(name, chips, type, ...) {BROLLY_KERNEL_##name, BROLLY_TYPE_##type, __VA_ARGS__},
#include "kernels/image/strips.inc"
#undef ROW
};

static int32_t quad_bytes(const brolly_filter_t* filter) {
  return QUAD * (filter->type == BROLLY_TYPE_F32 ? 4 : 2);
}

static bool suits(const brolly_filter_t* filter, const brolly_stencil_t* stencil,
                  const brolly_shape_t* result, int64_t pixel_stride, const void* x) {
  int32_t counts =
      brolly_filter_is_depthwise(filter) ? filter->groups : filter->inputs | filter->outputs;
  return filter->groups > 1 && result->rank < BROLLY_STENCIL_AXES + 2 &&
         stencil->axes[2].stride == 1 && stencil->axes[2].dilation == 1 &&
         (counts | pixel_stride) % QUAD == 0 && pixel_stride <= INT32_MAX &&
         (uintptr_t)x % (size_t)quad_bytes(filter) == 0 &&
         brolly_shape_count(result) / QUAD <= BROLLY_MAX_CONV_PIXELS;
}

// The fewest quads that divide the channels and fill a cache line, if one of a few sizes does. Each
// quad of a grouped filter has lines of its own, so half as many serve there.
static int32_t count_slab_quads(int32_t quads, const brolly_filter_t* filter) {
  int32_t bytes = brolly_filter_is_depthwise(filter) ? CACHE_LINE_BYTES : CACHE_LINE_BYTES / 2;
  int32_t fewest = bytes / quad_bytes(filter);
  for (int32_t slab = fewest; slab < 4 * fewest; ++slab) {
    if (quads % slab == 0) return slab;
  }
  return quads;
}

// Each thread waits for so many rounds of loads.
static brolly_cost_t price_threads(int64_t threads, int32_t resident, double instructions,
                                   double rounds) {
  return (brolly_cost_t){.blocks = brolly_ceil_div(threads, BROLLY_PORTABLE_THREADS),
                         .resident = resident,
                         .busy = instructions * BROLLY_PORTABLE_THREADS / INSTRUCTIONS_A_CYCLE,
                         .latency = BLOCK_LATENCY + rounds * ROUND_LATENCY};
}

brolly_cost_t brolly_price_depthwise_pixels(const brolly_stencil_t* stencil,
                                            const brolly_shape_t* result) {
  double rounds = (double)stencil->axes[1].size * (double)brolly_ceil_div(stencil->axes[2].size, 3);
  return price_threads(brolly_shape_count(result) / BROLLY_PIECE, 3,
                       rounds * PIXEL_ROUND_INSTRUCTIONS + PIXEL_INSTRUCTIONS, rounds);
}

static brolly_cost_t price(const brolly_strips_t* s, const row_t* row) {
  double passes = (double)s->rows.size * (double)brolly_ceil_div(s->inputs, QUAD);
  double rounds = passes * (double)brolly_ceil_div(s->columns.size, row->taps);
  double taps = passes * s->columns.size;
  int32_t weights = row->is_depthwise ? 1 : QUAD;
  double loads = rounds * (PIXELS - 1 + row->taps * (1 + weights));
  double widened = row->type == BROLLY_TYPE_F32 ? 0 : rounds * (PIXELS - 1) + taps * (1 + weights);
  double instructions =
      (taps * weights * PIXELS + widened) * QUAD + loads * LOAD_INSTRUCTIONS + STRIP_INSTRUCTIONS;
  return price_threads(s->strips, row->resident, instructions, rounds);
}

bool brolly_offer_strips(brolly_selector_t* selector, const brolly_filter_t* filter,
                         const brolly_stencil_t* stencil, const brolly_shape_t* result,
                         int64_t pixel_stride, brolly_strips_t* strips) {
  if (!suits(filter, stencil, result, pixel_stride, strips->x)) return false;
  brolly_pack_filter_t layout = brolly_filter_layout(selector->target, filter);
  int32_t quads = filter->groups * filter->outputs / QUAD;
  int32_t slab_quads = count_slab_quads(quads, filter);
  int64_t row_strips = brolly_ceil_div(stencil->axes[2].output, PIXELS);
  *strips = (brolly_strips_t){
      .epilogue = strips->epilogue,
      .x = strips->x,
      .filter = strips->filter,
      .rows = stencil->axes[1],
      .columns = stencil->axes[2],
      .row_strips = brolly_divisor((int32_t)row_strips),
      .slabs = brolly_divisor(quads / slab_quads),
      .output_rows = brolly_divisor(stencil->axes[1].output),
      .slab_quads = brolly_divisor(slab_quads),
      .outputs = brolly_divisor(filter->outputs),
      .inputs = filter->inputs,
      .depth = layout.depth,
      .run = layout.run,
      .pixel_stride = (int32_t)pixel_stride,
      .strips = (int32_t)(result->dims[0] * stencil->axes[1].output * row_strips * quads)};
  for (const row_t* row = rows; row < rows + BROLLY_COUNT_OF(rows); ++row) {
    if (row->type == filter->type && row->is_depthwise == brolly_filter_is_depthwise(filter)) {
      return brolly_offer(selector, row->kernel, price(strips, row));
    }
  }
  return false;
}

brolly_status_t brolly_emit_strips(brolly_emitter_t* emitter, brolly_kernel_id_t kernel,
                                   const brolly_strips_t* strips) {
  brolly_grid_t grid = {.x = brolly_ceil_div(strips->strips, BROLLY_PORTABLE_THREADS),
                        .threads = BROLLY_PORTABLE_THREADS};
  return brolly_emit(emitter, kernel, grid, strips, sizeof(*strips));
}
