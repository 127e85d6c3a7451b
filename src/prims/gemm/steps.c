#include "src/prims/gemm/steps.h"

#include "src/base/checked.h"
#include "src/prims/core/selector.h"

enum {
  THREADS = BROLLY_PORTABLE_THREADS,
  PIECE_ALIGNMENT = 16,
  MAX_SPLIT_BLOCKS = 4,  // on a processor
  // Up to this many, every number of splits is tried.
  FINE_SPLITS = 32,
  // That a lane adds up by itself.
  SERIAL_SPLITS = 16,
};

// From sm_90 on, a kernel starts while the one before it ends.
static double launch_cycles(const brolly_target_t* target) {
  bool overlaps = target->kind == BROLLY_TARGET_NVIDIA && target->architecture >= 90;
  return BROLLY_LAUNCH_CYCLES * (overlaps ? 0.8 : 1.25);
}

double brolly_copy_cycles(const brolly_target_t* target, double bytes) {
  return launch_cycles(target) + 2 * bytes / (BROLLY_MEMORY_RATE * target->processors);
}

brolly_gemm_t brolly_gemm_of(const brolly_product_t* product) {
  return (brolly_gemm_t){.a = {product->x, product->format.k},
                         .b = {product->packed, .is_weight = true},
                         .m = product->m,
                         .n = brolly_weight_rows(&product->format),
                         .k = product->format.k,
                         .epilogue = product->epilogue,
                         .batches.count = 1};
}

brolly_status_t brolly_emit_gemm_norm(brolly_emitter_t* emitter, brolly_product_t* product) {
  if (!product->norm_weight) return NULL;
  brolly_type_t type = product->format.type;
  brolly_gemm_norm_t arguments = {.product = *product};
  size_t row_bytes = (size_t)product->format.k * (size_t)brolly_type_size(type);
  BROLLY_TRY(brolly_emitter_scratch(emitter, product->m, row_bytes, &arguments.normalised));
  product->x = arguments.normalised;
  product->norm_weight = NULL;
  brolly_grid_t grid = {.x = product->m, .threads = THREADS};
  return brolly_emit(emitter, BROLLY_TYPED_KERNEL(type, gemm_norm), grid, &arguments,
                     sizeof arguments);
}

static int32_t count_lines(const brolly_gemm_t* gemm, int operand) {
  return operand ? gemm->n : gemm->m;
}

bool brolly_has_whole_pieces(const brolly_gemm_t* gemm, int operand) {
  const brolly_matrix_t* matrix = operand ? &gemm->b : &gemm->a;
  if (matrix->is_weight) return true;
  int64_t strides = matrix->stride;
  for (int axis = 0; axis < gemm->batches.rank; ++axis) {
    strides |= gemm->batches.strides[operand][axis];
  }
  uintptr_t places =
      (uintptr_t)matrix->data | (uintptr_t)strides * (size_t)brolly_type_size(gemm->epilogue.type);
  int32_t length = matrix->is_transposed ? count_lines(gemm, operand) : gemm->k;
  return places % PIECE_ALIGNMENT == 0 && length % BROLLY_PIECE == 0;
}

// The operand's distinct matrices: one that is broadcast is copied once.
static brolly_batches_t own_batches(const brolly_batches_t* all, int operand) {
  brolly_batches_t own = {.count = 1};
  for (int axis = 0; axis < all->rank; ++axis) {
    if (!all->strides[operand][axis]) continue;
    own.count *= all->dims[axis].value;
    own.dims[own.rank] = all->dims[axis];
    own.strides[0][own.rank++] = all->strides[operand][axis];
  }
  return own;
}

double brolly_repack_cycles(const brolly_target_t* target, const brolly_gemm_t* gemm, int operand) {
  double bytes = (double)own_batches(&gemm->batches, operand).count * count_lines(gemm, operand) *
                 gemm->k * brolly_type_size(gemm->epilogue.type);
  return brolly_copy_cycles(target, bytes);
}

brolly_status_t brolly_emit_repack(brolly_emitter_t* emitter, brolly_gemm_t* gemm, int operand,
                                   brolly_repacking_t repacking) {
  bool is_transposed = repacking == BROLLY_REPACK_TRANSPOSED;
  brolly_matrix_t* matrix = operand ? &gemm->b : &gemm->a;
  int32_t rows = is_transposed ? gemm->k : count_lines(gemm, operand);
  int32_t columns = is_transposed ? count_lines(gemm, operand) : gemm->k;
  int32_t row_pieces = (int32_t)brolly_ceil_div(columns, BROLLY_PIECE);
  bool turns = is_transposed != (bool)matrix->is_transposed;
  brolly_repack_t repack = {.source = matrix->data,
                            .batches = own_batches(&gemm->batches, operand),
                            .rows = brolly_divisor(rows),
                            .row_pieces = brolly_divisor(row_pieces),
                            .columns = columns,
                            .row_stride = turns ? 1 : matrix->stride,
                            .column_stride = turns ? matrix->stride : 1};
  int64_t pieces = (int64_t)rows * row_pieces;
  if (pieces > BROLLY_MAX_GEMM_EXTENT / repack.batches.count) return brolly_product_too_large();
  repack.pieces = (int32_t)pieces * repack.batches.count;
  size_t element_bytes = (size_t)brolly_type_size(gemm->epilogue.type);
  BROLLY_TRY(
      brolly_emitter_scratch(emitter, repack.pieces, BROLLY_PIECE * element_bytes, &repack.target));
  *matrix = (brolly_matrix_t){repack.target, row_pieces * BROLLY_PIECE, is_transposed};
  int64_t stride = pieces * BROLLY_PIECE;
  for (int axis = 0; axis < gemm->batches.rank; ++axis) {
    if (!gemm->batches.strides[operand][axis]) continue;
    gemm->batches.strides[operand][axis] = stride;
    stride *= gemm->batches.dims[axis].value;
  }
  brolly_grid_t grid = {.x = brolly_ceil_div(repack.pieces, THREADS), .threads = THREADS};
  brolly_kernel_id_t kernel =
      element_bytes == 2 ? BROLLY_KERNEL_gemm_repack_16 : BROLLY_KERNEL_gemm_repack_32;
  return brolly_emit(emitter, kernel, grid, &repack, sizeof repack);
}

int32_t brolly_next_splits(const brolly_target_t* target, int64_t blocks, int64_t steps,
                           int32_t splits) {
  int64_t most = brolly_min(steps, (int64_t)MAX_SPLIT_BLOCKS * target->processors / blocks);
  for (int64_t next = splits + 1 + splits / FINE_SPLITS * 2; next <= most; ++next) {
    if (brolly_ceil_div(steps, brolly_ceil_div(steps, next)) == next) return (int32_t)next;
  }
  return 0;
}

static int64_t count_partial_pieces(const brolly_gemm_t* gemm) {
  return (int64_t)gemm->batches.count * gemm->m * (brolly_partial_pitch(gemm->n) / BROLLY_PIECE);
}

double brolly_split_k_cycles(const brolly_target_t* target, const brolly_gemm_t* gemm,
                             int32_t splits) {
  if (splits == 1) return 0;
  double bytes = (double)splits * (double)count_partial_pieces(gemm) * BROLLY_PIECE * sizeof(float);
  // Most of them stay in the L2 cache.
  return launch_cycles(target) + 0.7 * bytes / (BROLLY_MEMORY_RATE * target->processors);
}

brolly_status_t brolly_reserve_partials(brolly_emitter_t* emitter, brolly_gemm_t* gemm,
                                        int32_t splits) {
  void* partials = NULL;
  if (splits > 1) {
    BROLLY_TRY(brolly_emitter_scratch(emitter, splits * count_partial_pieces(gemm),
                                      BROLLY_PIECE * sizeof(float), &partials));
  }
  gemm->schedule.splits = splits;
  gemm->schedule.partials = partials;
  return NULL;
}

brolly_status_t brolly_emit_split_k(brolly_emitter_t* emitter, brolly_gemm_t gemm) {
  brolly_schedule_t* schedule = &gemm.schedule;
  if (schedule->splits == 1) return NULL;
  int32_t team = 1;
  while (team < brolly_emitter_target(emitter)->wave_size &&
         team * SERIAL_SPLITS < schedule->splits) {
    team *= 2;
  }
  int64_t pieces = count_partial_pieces(&gemm);
  if (pieces > BROLLY_MAX_GEMM_EXTENT / team) return brolly_product_too_large();
  schedule->team = team;
  schedule->jobs = (int32_t)pieces;
  schedule->band_tiles = brolly_divisor(brolly_partial_pitch(gemm.n) / BROLLY_PIECE);
  schedule->band_rows[0] = brolly_divisor(gemm.m);
  brolly_grid_t grid = {.x = brolly_ceil_div(pieces * team, THREADS), .threads = THREADS};
  return brolly_emit(emitter, BROLLY_TYPED_KERNEL(gemm.epilogue.type, gemm_add_splits), grid, &gemm,
                     sizeof gemm);
}

brolly_status_t brolly_product_too_large(void) {
  return brolly_error(BROLLY_OUT_OF_RANGE,
                      "a product may have at most %d rows, columns, terms or batches; use a "
                      "smaller batch",
                      BROLLY_MAX_GEMM_EXTENT);
}
