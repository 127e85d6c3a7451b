// The CPU's family of products. kernels/gemm/cpu_args.h describes the layout.
#include "kernels/gemm/cpu_args.h"
#include "src/prims/core/vector_cpu.h"
#include "src/prims/gemm/product_family.h"

enum {
  // With more rows than these, expanding a slab of the weight once is quicker than streaming it
  // for each row.
  MAX_STREAMED_ROWS = 11,
  MAX_STREAMED_SCRATCH_BYTES = 1 << 20,
  // Rows are staged this many at a time, which bounds the scratch memory of a long prompt.
  MAX_STAGED_ROWS = 8 * BROLLY_TILE_ROWS,
};

static bool accepts(const brolly_target_t* target, const brolly_weight_format_t* format) {
  (void)format;
  return target->kind == BROLLY_TARGET_CPU;
}

static int64_t packed_bytes(const brolly_target_t* target, const brolly_weight_format_t* format) {
  (void)target;
  brolly_panels_t panels = brolly_panels_of(format);
  return panels.count * panels.bytes;
}

static brolly_status_t emit_pack(brolly_emitter_t* emitter, const brolly_pack_t* pack) {
  brolly_grid_t grid = {brolly_ceil_div(pack->row_count, brolly_panels_of(&pack->format).rows)};
  return brolly_emit(emitter, BROLLY_KERNEL_cpu_pack, grid, pack, sizeof(*pack));
}

static brolly_status_t emit_tiles(brolly_emitter_t* emitter,
                                  const brolly_staged_product_t* staged) {
  const brolly_target_t* target = brolly_emitter_target(emitter);
  const brolly_product_t* product = &staged->product;
  int64_t row_bytes = product->format.k * (int64_t)sizeof(float);
  brolly_grid_t rows = {brolly_cpu_blocks(target, product->m, row_bytes)};
  BROLLY_TRY(brolly_emit(emitter, brolly_simd_kernel(target, BROLLY_KERNEL_cpu_gemm_stage_portable),
                         rows, staged, sizeof(*staged)));

  int64_t panels = brolly_panels_of(&product->format).count;
  int64_t rounds = brolly_ceil_div(brolly_ceil_div(panels, BROLLY_TILE_PANELS), target->processors);
  brolly_grid_t tiles = {
      .x = brolly_min(panels, rounds * target->processors),
      .y = brolly_ceil_div(product->m, BROLLY_TILE_ROWS),
      .shared_bytes = sizeof(brolly_tile_scratch_t),
  };
  return brolly_emit(emitter, brolly_simd_kernel(target, BROLLY_KERNEL_cpu_gemm_portable), tiles,
                     staged, sizeof(*staged));
}

static brolly_status_t emit_many_rows(brolly_emitter_t* emitter, const brolly_product_t* product) {
  const brolly_weight_format_t* format = &product->format;
  int64_t rows = brolly_ceil_div(product->m, brolly_ceil_div(product->m, MAX_STAGED_ROWS));
  int64_t columns = brolly_ceil_div(format->k, BROLLY_SLAB_COLUMNS) * BROLLY_SLAB_COLUMNS;
  void* memory = NULL;
  BROLLY_TRY(brolly_emitter_scratch(emitter, rows * columns, sizeof(float), &memory));
  for (int64_t first = 0; first < product->m; first += rows) {
    int64_t skipped = first * brolly_type_size(format->type);
    brolly_staged_product_t staged = {*product, memory};
    staged.product.m = (int32_t)brolly_min(rows, product->m - first);
    staged.product.x = (const char*)product->x + skipped * format->k;
    staged.product.epilogue.y = (char*)product->epilogue.y + skipped * format->n;
    if (product->epilogue.residual) {
      staged.product.epilogue.residual =
          (const char*)product->epilogue.residual + skipped * format->n;
    }
    BROLLY_TRY(emit_tiles(emitter, &staged));
  }
  return NULL;
}

static brolly_status_t emit_product(brolly_emitter_t* emitter, const brolly_product_t* product) {
  int64_t row_bytes = brolly_streamed_row_floats(product->format.k) * (int64_t)sizeof(float);
  if (product->m > MAX_STREAMED_ROWS || product->m * row_bytes > MAX_STREAMED_SCRATCH_BYTES) {
    return emit_many_rows(emitter, product);
  }
  const brolly_target_t* target = brolly_emitter_target(emitter);
  brolly_panels_t panels = brolly_panels_of(&product->format);
  brolly_grid_t grid = {
      .x = brolly_cpu_blocks(target, panels.count, panels.bytes),
      .shared_bytes = (int32_t)(product->m * row_bytes),
  };
  return brolly_emit(emitter, brolly_simd_kernel(target, BROLLY_KERNEL_cpu_gemv_portable), grid,
                     product, sizeof(*product));
}

static brolly_status_t emit_lookup(brolly_emitter_t* emitter, const brolly_lookup_t* lookup) {
  // A row is spread over its whole panel.
  int64_t panel_bytes = brolly_panels_of(&lookup->format).bytes;
  brolly_grid_t grid = {
      brolly_cpu_blocks(brolly_emitter_target(emitter), lookup->count, panel_bytes)};
  return brolly_emit(emitter, BROLLY_KERNEL_cpu_lookup, grid, lookup, sizeof(*lookup));
}

const brolly_product_family_t brolly_product_cpu = {
    .accepts = accepts,
    .packed_bytes = packed_bytes,
    .emit_pack = emit_pack,
    .emit_product = emit_product,
    .emit_lookup = emit_lookup,
};
