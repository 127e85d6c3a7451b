// Splits a transform into passes and stages. A length with a large prime factor becomes a
// convolution with a chirp (Bluestein's algorithm), by three transforms of a power of two.
#include "src/prims/audio/fft.h"

#include "src/base/checked.h"
#include "src/prims/core/simple.h"

// A stage of prime radix costs that many products a point, which beyond this exceeds Bluestein's.
#define MAX_PRIME 127
// Where there are several passes, a block holds enough columns for its accesses to coalesce.
#define MAX_SHARED_RADIX 256

// The largest prime factor, or anything above MAX_PRIME if that is.
static int32_t largest_factor(int32_t length) {
  int32_t largest = 1;
  for (int32_t factor = 2; factor <= MAX_PRIME && length > 1; ++factor) {
    for (; length % factor == 0; length /= factor) largest = factor;
  }
  return length > 1 ? length : largest;
}

static int32_t choose_radix(int32_t length, int32_t rest) {
  if (length <= BROLLY_FFT_MAX_RADIX) return length;
  int32_t radix = MAX_SHARED_RADIX;
  while (rest % radix) --radix;
  return radix;
}

// Radix 4 comes last, where its stores do not meet on one bank of shared memory.
static void plan_stages(brolly_fft_t* pass) {
  int32_t radix = pass->radix.value;
  int32_t fours = 1;
  while (radix % (fours * 4) == 0) fours *= 4;
  for (int32_t done = 1; done < radix;) {
    int32_t factor = done * fours < radix ? largest_factor(radix / fours / done) : 4;
    pass->stages[pass->stage_count++] = (brolly_fft_stage_t){
        brolly_divisor(radix / factor), brolly_divisor(done), factor, radix / factor / done};
    done *= factor;
  }
}

static brolly_status_t emit_pass(brolly_emitter_t* emitter, brolly_fft_t* pass) {
  int32_t radix = pass->radix.value;
  // An odd pitch puts the same point of neighbouring columns on different banks.
  pass->pitch = (int16_t)(radix | 1);
  int64_t share = brolly_ceil_div(pass->total_columns, emitter->target->processors);
  int64_t least = brolly_ceil_div(BROLLY_FFT_THREADS, radix);
  int32_t columns = (int32_t)brolly_min(brolly_min(brolly_max(share, least), pass->total_columns),
                                        BROLLY_FFT_BLOCK_POINTS / pass->pitch);
  pass->block_columns = brolly_divisor(columns);
  bool is_split = pass->columns.value > 1;
  pass->x.runs_across = is_split || pass->x.inner_stride < pass->x.point_stride;
  pass->y.runs_across =
      is_split ? pass->done.value > 1 : pass->y.inner_stride < pass->y.point_stride;
  plan_stages(pass);
  brolly_grid_t grid = {
      .x = brolly_ceil_div(pass->total_columns, columns),
      .threads = BROLLY_FFT_THREADS,
      .shared_bytes = (radix + 2 * columns * pass->pitch) * (int32_t)sizeof(brolly_complex_t)};
  return brolly_emit(emitter,
                     brolly_emits_for_cpu(emitter) ? BROLLY_KERNEL_cpu_fft : BROLLY_KERNEL_fft,
                     grid, pass, sizeof(*pass));
}

// Dense complex points for all the transforms, in scratch memory.
static brolly_status_t make_buffer(brolly_emitter_t* emitter, const brolly_transforms_t* all,
                                   brolly_fft_side_t* out_side) {
  *out_side = (brolly_fft_side_t){.outer_stride = 2 * all->inner * all->length,
                                  .inner_stride = 2L * all->length,
                                  .point_stride = 2,
                                  .points = all->length,
                                  .type = BROLLY_TYPE_F32,
                                  .is_complex = true};
  return brolly_emitter_scratch(emitter, all->outer * all->inner,
                                (size_t)all->length * sizeof(brolly_complex_t), &out_side->data);
}

// What Bluestein's three transforms share.
typedef struct convolution_t {
  int32_t chirp_period;
  const brolly_complex_t* filter;
  brolly_fft_side_t between[2];  // what passes hand to each other; made when first needed
} convolution_t;

static brolly_status_t emit_passes(brolly_emitter_t* emitter, const brolly_transforms_t* all,
                                   convolution_t* shared) {
  brolly_fft_side_t x = all->x;
  for (int32_t done = 1, index = 0; index == 0 || done < all->length; ++index) {
    int32_t radix = choose_radix(all->length, all->length / done);
    bool is_last = done * radix == all->length;
    brolly_fft_side_t* between = &shared->between[index % 2];
    if (!is_last && !between->point_stride) BROLLY_TRY(make_buffer(emitter, all, between));
    brolly_fft_t pass = {.x = x,
                         .y = is_last ? all->y : *between,
                         .window = index ? NULL : all->window,
                         .filter = index ? NULL : shared->filter,
                         .inner = brolly_long_divisor(all->inner),
                         .columns = brolly_long_divisor(all->length / radix),
                         .done = brolly_long_divisor(done),
                         .chirp_period = brolly_long_divisor(shared->chirp_period),
                         .total_columns = all->outer * all->inner * (all->length / radix),
                         .length = all->length,
                         .scale = is_last ? all->scale : 1,
                         .residue = is_last ? all->residue : 0,
                         .radix = brolly_divisor(radix)};
    BROLLY_TRY(emit_pass(emitter, &pass));
    x = *between;
    done *= radix;
  }
  return NULL;
}

brolly_status_t brolly_emit_fft(brolly_emitter_t* emitter, const brolly_transforms_t* transforms) {
  convolution_t shared = {.chirp_period = 2 * transforms->length};
  if (largest_factor(transforms->length) <= MAX_PRIME) {
    return emit_passes(emitter, transforms, &shared);
  }
  int32_t length = 1;
  while (length < 2 * transforms->length - 1) length *= 2;

  brolly_transforms_t forward = *transforms;
  forward.x.chirps = true;
  forward.length = length;
  forward.scale = 1;
  forward.residue = 0;
  BROLLY_TRY(make_buffer(emitter, &forward, &forward.y));
  BROLLY_TRY(emit_passes(emitter, &forward, &shared));

  brolly_transforms_t filter = {.x = {.points = transforms->length, .mirror = length},
                                .outer = 1,
                                .inner = 1,
                                .length = length,
                                .scale = 1.0f / (float)length};
  BROLLY_TRY(make_buffer(emitter, &filter, &filter.y));
  BROLLY_TRY(emit_passes(emitter, &filter, &shared));

  brolly_transforms_t back = *transforms;
  back.x = forward.y;
  back.window = NULL;
  back.length = length;
  back.y.chirps = true;
  shared.filter = filter.y.data;
  return emit_passes(emitter, &back, &shared);
}
