// Weighs the GEMV kernels for two strided matrices against the GEMM's tiles.
#include <math.h>

#include "src/base/checked.h"
#include "src/prims/gemm/gemm.h"
#include "src/prims/gemm/steps.h"

enum { THREADS = BROLLY_PORTABLE_THREADS, RESIDENT_BLOCKS = 4 };

// In cycles of a processor.
static const double MULTIPLY_ADDS_A_CYCLE = 48;
static const double BLOCK_LATENCY = 1500;
static const double STEP_LATENCY = 200;
static const double OUTPUT_CYCLES = 1;
// A piece that is not whole and aligned takes a load for each element.
static const double RAGGED_FACTOR = 3;
// A team that reads less than this at a time wastes much of each transaction.
static const double FULL_RATE_BYTES = 128;

typedef struct row_t {
  brolly_kernel_id_t kernel;
  brolly_type_t type;
  bool is_transposed;
  int32_t vectors;
} row_t;

static const row_t rows[] = {
#define ROW(name, chips, type, ...) {BROLLY_KERNEL_##name, BROLLY_TYPE_##type, __VA_ARGS__},
#include "kernels/gemm/gemv_strided.inc"
#undef ROW
};

typedef struct choice_t {
  const row_t* row;
  int matrix;  // which operand
  int32_t team;
  int32_t splits;
} choice_t;

static const brolly_matrix_t* operand_of(const brolly_gemm_t* g, int operand) {
  return operand ? &g->b : &g->a;
}

static int64_t matrix_items(const brolly_gemm_t* g, choice_t choice) {
  return brolly_ceil_div(choice.matrix ? g->n : g->m, choice.row->is_transposed ? BROLLY_PIECE : 1);
}

static int64_t vector_items(const brolly_gemm_t* g, choice_t choice) {
  return brolly_ceil_div(choice.matrix ? g->m : g->n, choice.row->vectors);
}

static int64_t count_items(const brolly_gemm_t* g, choice_t choice) {
  return matrix_items(g, choice) * vector_items(g, choice) * g->batches.count;
}

static int64_t count_blocks(const brolly_gemm_t* g, choice_t choice) {
  return brolly_ceil_div(count_items(g, choice), THREADS / choice.team);
}

// How much of k a team takes in a step.
static int64_t step_depth(choice_t choice) {
  return (int64_t)choice.team * (choice.row->is_transposed ? 1 : BROLLY_PIECE);
}

static int64_t count_steps(const brolly_gemm_t* g, choice_t choice) {
  return brolly_ceil_div(brolly_ceil_div(g->k, step_depth(choice)), choice.splits);
}

// Dot products need the vectors to run along memory, as the matrix's lines do.
static bool turns_vectors(const brolly_gemm_t* g, choice_t choice) {
  return !choice.row->is_transposed && operand_of(g, !choice.matrix)->is_transposed;
}

static brolly_cost_t price(const brolly_target_t* target, const brolly_gemm_t* g, choice_t choice) {
  const row_t* row = choice.row;
  double piece_bytes = BROLLY_PIECE * brolly_type_size(row->type);
  int64_t items = brolly_min(count_items(g, choice), THREADS / choice.team);
  double run_bytes = piece_bytes * (double)(row->is_transposed ? items : choice.team);
  double step = piece_bytes / BROLLY_CACHE_RATE * fmax(1, sqrt(FULL_RATE_BYTES / run_bytes));
  if (!brolly_has_whole_pieces(g, choice.matrix)) step *= RAGGED_FACTOR;
  step += BROLLY_PIECE * row->vectors / MULTIPLY_ADDS_A_CYCLE;
  double steps = (double)count_steps(g, choice);
  double outputs = (double)items * row->vectors * (row->is_transposed ? BROLLY_PIECE : 1);
  brolly_cost_t cost = {
      .blocks = count_blocks(g, choice) * choice.splits,
      .resident = RESIDENT_BLOCKS,
      .busy = (steps + 1) * step * (double)items * choice.team + outputs * OUTPUT_CYCLES,
      .latency = BLOCK_LATENCY + steps * STEP_LATENCY,
      .extra = brolly_split_k_cycles(target, g, choice.splits),
  };
  // One thread adds up a team's sums.
  if (row->is_transposed) cost.latency += 10.0 * choice.team * row->vectors;
  if (turns_vectors(g, choice)) cost.extra += brolly_repack_cycles(target, g, !choice.matrix);
  return cost;
}

static void offer_teams(brolly_selector_t* selector, const brolly_gemm_t* g, choice_t choice,
                        choice_t* best) {
  const brolly_target_t* target = selector->target;
  int32_t largest = choice.row->is_transposed ? THREADS : target->wave_size;
  for (choice.team = 1; choice.team <= largest; choice.team *= 2) {
    choice.splits = 1;
    int64_t blocks = count_blocks(g, choice);
    int64_t steps = count_steps(g, choice);
    for (; choice.splits;
         choice.splits = brolly_next_splits(target, blocks, steps, choice.splits)) {
      if (brolly_offer(selector, choice.row->kernel, price(target, g, choice))) *best = choice;
    }
    if (steps <= 1) return;
  }
}

static brolly_status_t launch(brolly_emitter_t* emitter, const brolly_gemm_t* g, choice_t choice) {
  brolly_strided_gemv_t gemv = {.gemm = *g,
                                .matrix_items = brolly_divisor((int32_t)matrix_items(g, choice)),
                                .vector_items = brolly_divisor((int32_t)vector_items(g, choice)),
                                .items = (int32_t)count_items(g, choice),
                                .matrix_is_a = !choice.matrix};
  if (turns_vectors(g, choice)) {
    BROLLY_TRY(brolly_emit_repack(emitter, &gemv.gemm, !choice.matrix, BROLLY_REPACK_ALONG_K));
  }
  gemv.gemm.schedule.team = choice.team;
  gemv.gemm.schedule.split_depth = (int32_t)(count_steps(g, choice) * step_depth(choice));
  BROLLY_TRY(brolly_reserve_partials(emitter, &gemv.gemm, choice.splits));
  brolly_grid_t grid = {.x = count_blocks(g, choice), .y = choice.splits, .threads = THREADS};
  BROLLY_TRY(brolly_emit(emitter, choice.row->kernel, grid, &gemv, sizeof gemv));
  return brolly_emit_split_k(emitter, gemv.gemm);
}

brolly_status_t brolly_emit_strided_product(brolly_emitter_t* emitter, const brolly_gemm_t* gemm) {
  brolly_selector_t selector = {brolly_emitter_target(emitter)};
  choice_t best = {0};
  for (const row_t* row = rows; row < rows + BROLLY_COUNT_OF(rows); ++row) {
    for (int matrix = 1; matrix >= 0; --matrix) {
      choice_t choice = {row, matrix};
      if (row->type == gemm->epilogue.type &&
          row->is_transposed == (bool)operand_of(gemm, matrix)->is_transposed &&
          count_items(gemm, choice) <= BROLLY_MAX_GEMM_EXTENT) {
        offer_teams(&selector, gemm, choice, &best);
      }
    }
  }
  brolly_gemm_choice_t tiles;
  if (gemm->k && brolly_offer_gemm(&selector, gemm, 0, &tiles)) {
    return brolly_launch_gemm(emitter, *gemm, tiles);
  }
  if (best.row) return launch(emitter, gemm, best);
  return brolly_check_choice(&selector, "a product of this type and size");
}
