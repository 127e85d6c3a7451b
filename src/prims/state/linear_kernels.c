// Chooses the kernels of linear attention.
#include "kernels/state/chunk_args.h"
#include "src/base/checked.h"
#include "src/prims/core/selector.h"
#include "src/prims/core/simple.h"
#include "src/prims/core/vector_cpu.h"
#include "src/prims/state/state.h"

// These come from counting instructions, and have not been fitted to a GPU.
#define TRIP_CYCLES 1000.0         // to memory, for the state or for staged tokens
#define STEP_LATENCY_CYCLES 300.0  // two sums across a team
#define STEP_PIECE_CYCLES 130.0    // a block reads a piece a lane of q and of k
#define STEP_COLUMN_CYCLES 70.0    // a block updates and reads a piece a lane of the state
#define PREPARE_CYCLES 700.0       // for which a chunk keeps a processor busy
#define PREPARE_LATENCY_CYCLES 3500.0
#define SCAN_CYCLES 2500.0  // a chunk, in a 16-bit type

enum { CPU_COLUMNS = 16 };

typedef struct step_row_t {
  brolly_kernel_id_t kernel;
  int32_t pieces;
  int32_t share;
} step_row_t;

static const step_row_t step_rows[] = {
#define ROW(name, chips, pieces, share) {BROLLY_KERNEL_##name, pieces, share},
#include "kernels/state/step.inc"
#undef ROW
};

typedef struct chunk_row_t {
  brolly_kernel_id_t kernel;
  brolly_chunk_stage_t stage;
  brolly_type_t type;
} chunk_row_t;

static const chunk_row_t chunk_rows[] = {
#define ROW(name, chips, stage, type) \
  {BROLLY_KERNEL_##name, BROLLY_CHUNK_##stage, BROLLY_TYPE_##type},
#include "kernels/state/chunk_amd.inc"
#include "kernels/state/chunk_nvidia.inc"
#undef ROW
};

static int64_t count_states(const brolly_linear_attention_t* a) {
  return (int64_t)a->sequences.count * a->value_heads;
}

// Offsets are on the device. A ragged batch is taken to be one prompt beside single tokens.
static int64_t longest_sequence(const brolly_sequences_t* all) {
  return all->offsets ? brolly_max(all->tokens - all->count + 1, 1) : all->tokens / all->count;
}

// The blocks of the longest sequence, and as many like them as the other tokens would make.
static int64_t count_long_blocks(const brolly_linear_attention_t* a, int64_t columns) {
  int64_t sequences =
      brolly_ceil_div(a->sequences.tokens, brolly_max(longest_sequence(&a->sequences), 1));
  return sequences * a->value_heads * brolly_ceil_div(a->value_size, columns);
}

static double state_bytes(const brolly_linear_attention_t* a) {
  return 2.0 * (double)count_states(a) * a->key_size * a->value_size *
         brolly_type_size(a->state_type);
}

static int32_t staged_steps(const brolly_linear_attention_t* a, const step_row_t* row) {
  int64_t steps = brolly_max(longest_sequence(&a->sequences), 1) * a->readers;
  return (int32_t)brolly_min(steps, BROLLY_STATE_TEAM / row->pieces);
}

static brolly_cost_t price_steps(const brolly_linear_attention_t* a, const step_row_t* row) {
  double steps = (double)longest_sequence(&a->sequences) * a->readers;
  // Moving the state in and out costs about as much as two steps.
  return (brolly_cost_t){
      .blocks = count_long_blocks(a, (int64_t)row->share * BROLLY_STATE_TEAM),
      .resident = row->pieces > 1 ? 1 : 2,
      .busy = (steps + 2) * row->pieces * (STEP_PIECE_CYCLES + row->share * STEP_COLUMN_CYCLES),
      .latency = TRIP_CYCLES + steps * (STEP_LATENCY_CYCLES + TRIP_CYCLES / staged_steps(a, row)),
      .bytes = state_bytes(a)};
}

static brolly_status_t emit_steps(brolly_emitter_t* emitter, brolly_linear_attention_t* a,
                                  const step_row_t* row) {
  int keys = row->pieces * BROLLY_STATE_TEAM_KEYS;
  int columns = row->share * BROLLY_STATE_TEAM;
  a->staged_steps = staged_steps(a, row);
  // One block normalises all of a head's results, so there must be few.
  if (a->norm.y && a->norm.width == a->value_size && a->readers == 1 &&
      longest_sequence(&a->sequences) <= BROLLY_STATE_TEAM &&
      count_states(a) <= BROLLY_EMITTER_COUNTERS) {
    a->arrivals = brolly_emitter_counters(emitter);
  }
  int floats =
      columns * brolly_state_pitch(keys) + a->staged_steps * brolly_step_floats(a, keys, columns);
  brolly_grid_t grid = {count_states(a) * brolly_ceil_div(a->value_size, columns),
                        .threads = BROLLY_PORTABLE_THREADS, floats * (int32_t)sizeof(float)};
  return brolly_emit(emitter, row->kernel, grid, a, sizeof(*a));
}

static bool has_whole_pieces(const brolly_linear_attention_t* a, brolly_float_rows_t rows) {
  return ((uintptr_t)rows.data | (uintptr_t)(rows.stride * brolly_type_size(a->type))) % 16 == 0;
}

static bool can_chunk(const brolly_target_t* target, const brolly_linear_attention_t* a) {
  // The state is multiplied in the operands' type. fp16 holds one that the model keeps in fp16, and
  // one under the delta rule, which stays near the values; a plain sum may outgrow it.
  bool state_fits = a->type != BROLLY_TYPE_F16 || a->state_type == BROLLY_TYPE_F16 || a->rate.data;
  int64_t stride = brolly_max(brolly_max(a->query.stride, a->key.stride),
                              brolly_max(a->value.stride, (int64_t)a->value_heads * a->value_size));
  return state_fits && stride <= BROLLY_CHUNK_MAX_STRIDE &&
         !(a->type == BROLLY_TYPE_F32 && target->exact_floats) && a->readers == 1 &&
         !a->decay_is_per_key && a->key_size <= BROLLY_CHUNK_KEYS &&
         a->key_size % BROLLY_PIECE == 0 && has_whole_pieces(a, a->query) &&
         has_whole_pieces(a, a->key);
}

static int64_t count_records(const brolly_linear_attention_t* a) {
  return (int64_t)brolly_count_runs(&a->sequences, BROLLY_CHUNK_TOKENS) * a->value_heads;
}

static brolly_cost_t price_chunks(const brolly_target_t* target,
                                  const brolly_linear_attention_t* a) {
  double passes = a->type == BROLLY_TYPE_F32 ? 3 : 1;
  brolly_cost_t prepare = {count_records(a), 4, PREPARE_CYCLES * passes, PREPARE_LATENCY_CYCLES};
  double chunks = (double)brolly_ceil_div(longest_sequence(&a->sequences), BROLLY_CHUNK_TOKENS);
  return (brolly_cost_t){.blocks = count_long_blocks(a, BROLLY_CHUNK_COLUMNS),
                         .busy = chunks * SCAN_CYCLES * passes,
                         .latency = 4 * TRIP_CYCLES,
                         .bytes = state_bytes(a),
                         .extra = BROLLY_LAUNCH_CYCLES + brolly_cycles(target, prepare)};
}

static brolly_status_t emit_chunks(brolly_emitter_t* emitter, brolly_linear_attention_t* a,
                                   const chunk_row_t* scan) {
  int size = brolly_type_size(a->type);
  BROLLY_TRY(brolly_emitter_scratch(emitter, count_records(a), (size_t)brolly_chunk_bytes(size),
                                    &a->chunks));
  brolly_grid_t grid = {count_records(a),
                        .threads = BROLLY_CHUNK_WAVES * emitter->target->wave_size,
                        brolly_chunk_shared_bytes(BROLLY_CHUNK_PREPARE, size)};
  BROLLY_TRY(brolly_emit(emitter, scan[-1].kernel, grid, a, sizeof(*a)));
  grid.x = count_states(a) * brolly_ceil_div(a->value_size, BROLLY_CHUNK_COLUMNS);
  grid.threads *= BROLLY_CHUNK_STAGES(size);
  grid.shared_bytes = brolly_chunk_shared_bytes(BROLLY_CHUNK_SCAN, size);
  return brolly_emit(emitter, scan->kernel, grid, a, sizeof(*a));
}

static brolly_status_t emit_for_gpu(brolly_emitter_t* emitter, brolly_linear_attention_t* a) {
  brolly_selector_t selector = {emitter->target};
  const step_row_t* steps = step_rows;
  for (const step_row_t* row = step_rows; row < step_rows + BROLLY_COUNT_OF(step_rows); ++row) {
    if (a->key_size > row->pieces * BROLLY_STATE_TEAM_KEYS) continue;
    if (brolly_offer(&selector, row->kernel, price_steps(a, row))) steps = row;
  }
  for (const chunk_row_t* row = chunk_rows; row < chunk_rows + BROLLY_COUNT_OF(chunk_rows); ++row) {
    if (row->stage == BROLLY_CHUNK_SCAN && row->type == a->type && can_chunk(selector.target, a) &&
        brolly_offer(&selector, row->kernel, price_chunks(selector.target, a))) {
      return emit_chunks(emitter, a, row);
    }
  }
  BROLLY_TRY(brolly_check_choice(&selector, "linear attention"));
  return emit_steps(emitter, a, steps);
}

static brolly_status_t emit_for_cpu(brolly_emitter_t* emitter, const brolly_linear_attention_t* a) {
  int64_t items = count_states(a) * brolly_ceil_div(a->value_size, CPU_COLUMNS);
  int64_t bytes = (a->sequences.tokens / a->sequences.count + INT64_C(1)) * a->key_size *
                  CPU_COLUMNS * (int64_t)sizeof(float);
  return brolly_emit(
      emitter, brolly_simd_kernel(emitter->target, BROLLY_KERNEL_cpu_linear_attention_portable),
      (brolly_grid_t){brolly_cpu_blocks(emitter->target, items, bytes)}, a, sizeof(*a));
}

brolly_status_t brolly_emit_linear_attention(brolly_emitter_t* emitter,
                                             brolly_linear_attention_t* a) {
  BROLLY_TRY(brolly_emits_for_cpu(emitter) ? emit_for_cpu(emitter, a) : emit_for_gpu(emitter, a));
  return a->norm.y && !a->arrivals ? brolly_emit_gated_norm(emitter, &a->norm) : NULL;
}
