// The strided copy, on which every primitive that rearranges elements falls back.
#include <math.h>
#include <stdlib.h>

#include "src/base/checked.h"
#include "src/prims/core/layout.h"
#include "src/prims/core/selector.h"
#include "src/prims/movement/units.h"

// A GPU's load takes a cycle for each line of so many bytes that its wave touches.
#define LINE_BYTES 128

// Where the units of a copy lie in x.
typedef struct source_t {
  const void* x;
  int64_t unit_bytes;
  brolly_extent_t extent;
  int64_t strides[BROLLY_MAX_RANK];  // in bytes
} source_t;

static source_t find_units(const brolly_emitter_t* emitter, const void* x,
                           const brolly_layout_t* layout, const brolly_tensor_t* y) {
  brolly_layout_t own = brolly_is_dense(layout) ? (brolly_layout_t){{{y->count}, 1}, {1}} : *layout;
  int64_t size = brolly_max(brolly_type_size(y->type), 1);
  source_t source = {x, size};
  for (int axis = 0; axis < own.extent.rank; ++axis) own.strides[axis] *= size;
  if (own.strides[0] == size) {
    int64_t sizes = own.extent.dims[0] * size;
    for (int axis = 1; axis < own.extent.rank; ++axis) sizes |= own.strides[axis];
    source.unit_bytes = brolly_unit_bytes(emitter, (uintptr_t)x | (uintptr_t)y->data, sizes);
    own.extent.dims[0] = own.extent.dims[0] * size / source.unit_bytes;
    own.strides[0] = source.unit_bytes;
  }
  int64_t* strides = source.strides;
  for (int axis = 0; axis < own.extent.rank; ++axis) {
    brolly_extend(&source.extent, own.extent.dims[axis], 1, &strides, &own.strides[axis]);
  }
  return source;
}

// The outer axis along which x is contiguous, if the innermost is not; otherwise 0.
static int transposed_axis(const source_t* source) {
  if (llabs(source->strides[0]) <= source->unit_bytes) return 0;
  for (int axis = 1; axis < source->extent.rank; ++axis) {
    if (source->strides[axis] == source->unit_bytes) return axis;
  }
  return 0;
}

static brolly_matrices_t describe_side(const void* data, const source_t* source,
                                       const int64_t* strides, int along, int across, int shift) {
  brolly_matrices_t side = {.data = (void*)data,
                            .width = source->extent.dims[along],
                            .pitch = strides[across] / source->unit_bytes,
                            .shift = shift};
  uint64_t places = (uintptr_t)data | (uint64_t)(side.width * source->unit_bytes);
  for (int axis = 0; axis < source->extent.rank; ++axis) {
    side.strides[axis] = strides[axis] / source->unit_bytes;
    if (axis != along) places |= (uint64_t)strides[axis];
  }
  side.is_aligned = places % (4 * (uint64_t)source->unit_bytes) == 0;
  side.strides[along] *= 1 << shift;
  side.strides[across] *= BROLLY_TRANSPOSE_TILE >> shift;
  return side;
}

// The tiles that are 2^shift wide in x.
static brolly_extent_t count_tiles(const source_t* source, int x_axis, int shift) {
  brolly_extent_t tiles = source->extent;
  tiles.dims[x_axis] = brolly_ceil_div(tiles.dims[x_axis], 1 << shift);
  tiles.dims[0] = brolly_ceil_div(tiles.dims[0], BROLLY_TRANSPOSE_TILE >> shift);
  return tiles;
}

static brolly_status_t emit_tiles(brolly_emitter_t* emitter, brolly_kernel_id_t kernel,
                                  const source_t* source, int x_axis, int shift, void* y) {
  int64_t dense[BROLLY_MAX_RANK] = {source->unit_bytes};
  for (int axis = 1; axis < source->extent.rank; ++axis) {
    dense[axis] = dense[axis - 1] * source->extent.dims[axis - 1];
  }
  brolly_extent_t tiles = count_tiles(source, x_axis, shift);
  brolly_transpose_t transpose = {
      .x_axis = x_axis,
      .iterator = brolly_iterate(emitter, &tiles, (brolly_lane_rule_t){.most = 1}),
      .x = describe_side(source->x, source, source->strides, x_axis, 0, shift),
      .y =
          describe_side(y, source, dense, 0, x_axis, __builtin_ctz(BROLLY_TRANSPOSE_TILE) - shift)};
  return brolly_emit_teams(emitter, &transpose.iterator, kernel, BROLLY_SIMPLE_THREADS, &transpose,
                           sizeof(transpose));
}

// Returns the log2 of the best tile's width in x, or 0 if the plain copy is cheaper than any.
static int choose_tile(brolly_selector_t* selector, const source_t* source, int x_axis) {
  static const struct {
    brolly_kernel_id_t kernel;
    int64_t bits;
  } variants[] = {
#define ROW(name, chips, bits) {BROLLY_KERNEL_##name, bits},
#include "kernels/movement/transpose.inc"
#undef ROW
  };
  double lines = fmin(fmin(32, (double)source->extent.dims[0]),
                      32.0 * (double)llabs(source->strides[0]) / LINE_BYTES);
  brolly_cost_t plain = {
      .blocks = brolly_ceil_div(brolly_count_elements(&source->extent), BROLLY_SIMPLE_THREADS),
      .resident = 32,
      .busy = (lines + 2) * BROLLY_SIMPLE_THREADS / 32,
      .latency = 600};
  brolly_offer(selector, BROLLY_KERNEL_strided_copy, plain);
  int chosen = 0;
  int square = __builtin_ctz(BROLLY_TRANSPOSE_TILE) / 2;
  for (size_t index = 0; index < BROLLY_COUNT_OF(variants); ++index) {
    if (variants[index].bits != 8 * source->unit_bytes) continue;
    for (int shift = BROLLY_TRANSPOSE_LEAST_SHIFT;
         shift <= 2 * square - BROLLY_TRANSPOSE_LEAST_SHIFT; ++shift) {
      brolly_extent_t tiles = count_tiles(source, x_axis, shift);
      // The short rows of an oblong tile coalesce less well.
      brolly_cost_t cost = {.blocks = brolly_count_elements(&tiles),
                            .resident = 6,
                            .busy = 500 + 100 * abs(shift - square),
                            .latency = 600};
      if (brolly_offer(selector, variants[index].kernel, cost)) chosen = shift;
    }
  }
  return chosen;
}

brolly_status_t brolly_emit_layout_copy(brolly_emitter_t* emitter, const void* x,
                                        const brolly_layout_t* layout, const brolly_tensor_t* y) {
  if (y->count == 0) return NULL;
  source_t source = find_units(emitter, x, layout, y);
  brolly_lane_rule_t rule = brolly_unit_lanes(emitter, source.unit_bytes);
  int x_axis = brolly_emits_for_cpu(emitter) ? 0 : transposed_axis(&source);
  if (x_axis) {
    brolly_selector_t selector = {emitter->target};
    int shift = choose_tile(&selector, &source, x_axis);
    if (shift) return emit_tiles(emitter, selector.kernel, &source, x_axis, shift, y->data);
    // One thread takes a short run of x, so that it is fetched once.
    if (source.extent.dims[x_axis] < source.extent.dims[0]) {
      rule.axes = 1u << x_axis;
      rule.are_adjacent = true;
    }
  }
  brolly_copy_t copy = {.x = x,
                        .y = y->data,
                        .unit_bytes = source.unit_bytes,
                        .iterator = brolly_iterate(emitter, &source.extent, rule)};
  for (int axis = 0; axis < source.extent.rank; ++axis) copy.strides[axis] = source.strides[axis];
  return brolly_emit_iteration(emitter, &copy.iterator, BROLLY_KERNEL_cpu_copy,
                               BROLLY_KERNEL_strided_copy, copy.unit_bytes / 8, &copy,
                               sizeof(copy));
}

brolly_status_t brolly_emit_strided_copy(brolly_emitter_t* emitter, const void* x,
                                         const int64_t* strides, const brolly_shape_t* shape,
                                         const brolly_tensor_t* y) {
  brolly_layout_t layout = brolly_layout_from_strides(shape, strides);
  return brolly_emit_layout_copy(emitter, x, &layout, y);
}

brolly_status_t brolly_emit_copy(brolly_emitter_t* emitter, const void* x,
                                 const brolly_tensor_t* y) {
  return brolly_emit_layout_copy(emitter, x, &(brolly_layout_t){0}, y);
}

// Returns the window's first element.
static void* find_window(const brolly_tensor_t* x, const int64_t* strides, brolly_window_t window,
                         brolly_layout_t* out_layout) {
  brolly_shape_t shape = x->shape;
  shape.dims[window.axis] = window.length;
  *out_layout = brolly_layout_from_strides(&shape, strides);
  return brolly_offset(x->data, window.first * strides[window.axis] * brolly_type_size(x->type));
}

bool brolly_view_window(const brolly_tensor_t* x, brolly_window_t window, bool may_be_strided,
                        brolly_tensor_t* y) {
  int64_t strides[BROLLY_MAX_RANK];
  if (!brolly_axis_strides(x, strides)) return false;
  brolly_layout_t layout;
  void* start = find_window(x, strides, window, &layout);
  return brolly_view_as(start, layout, may_be_strided, y);
}

brolly_status_t brolly_emit_window(brolly_emitter_t* emitter, const brolly_tensor_t* x,
                                   brolly_window_t window, const brolly_tensor_t* y) {
  brolly_tensor_t source = *x;
  int64_t strides[BROLLY_MAX_RANK];
  BROLLY_TRY(brolly_make_strided(emitter, &source, strides));
  brolly_layout_t layout;
  void* start = find_window(&source, strides, window, &layout);
  return brolly_emit_layout_copy(emitter, start, &layout, y);
}
