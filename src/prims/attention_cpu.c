// The CPU's family of attention.
#include "kernels/cpu/heavy.h"
#include "src/prims/attention_family.h"
#include "src/prims/vector_cpu.h"

// With more queries on one key head than these, they are worth a panel of their own.
enum { MAX_FEW_QUERIES = 16 };

static bool accepts(const brolly_target_t* target, const brolly_attention_t* attention) {
  (void)attention;
  return target->kind == BROLLY_TARGET_CPU;
}

// Queries in one block share each fetch of the cache, so they are split only to employ threads.
static int64_t few_queries_per_block(const brolly_target_t* target, int64_t caches,
                                     int64_t queries) {
  int64_t best = queries;
  int64_t best_cost = INT64_MAX;
  for (int64_t size = queries; size > 0; --size) {
    int64_t rounds = brolly_ceil_div(caches * brolly_ceil_div(queries, size), target->processors);
    int64_t cost = rounds * (size + 1);  // a fetch costs about as much as one query's arithmetic
    if (cost >= best_cost) continue;
    best = size;
    best_cost = cost;
  }
  return best;
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_attention_t* a) {
  const brolly_target_t* target = brolly_emitter_target(emitter);
  int64_t caches = (int64_t)a->batch * a->kv_heads;
  if (a->past_key != a->present_key || a->past_value != a->present_value) {
    brolly_grid_t grid = {.x = caches, .y = 2};
    BROLLY_TRY(brolly_emit(emitter, BROLLY_KERNEL_cpu_cache_carry, grid, a, sizeof(*a)));
  }

  int64_t rows = (int64_t)a->batch * a->tokens;
  int64_t row_bytes = (int64_t)a->heads * a->head_size * (int64_t)sizeof(float);
  void* memory = NULL;
  BROLLY_TRY(brolly_emitter_scratch(emitter, rows, (size_t)row_bytes, &memory));
  int64_t queries = (int64_t)a->tokens * (a->heads / a->kv_heads);
  bool is_few = queries <= MAX_FEW_QUERIES;
  brolly_staged_attention_t staged = {
      .attention = *a,
      .queries = memory,
      .queries_per_block =
          is_few ? few_queries_per_block(target, caches, queries) : BROLLY_PANEL_LANES,
  };
  brolly_grid_t append = {brolly_cpu_blocks(target, rows, row_bytes)};
  BROLLY_TRY(brolly_emit(emitter, brolly_vector_kernel(target, BROLLY_VECTOR_CACHE_APPEND), append,
                         &staged, sizeof(staged)));

  brolly_grid_t attend = {
      .x = caches * brolly_ceil_div(queries, staged.queries_per_block),
      .shared_bytes = (int32_t)(brolly_attention_scratch_floats(a->head_size) * sizeof(float)),
  };
  brolly_vector_kernel_t kernel = is_few ? BROLLY_VECTOR_ATTEND_FEW : BROLLY_VECTOR_ATTEND_MANY;
  return brolly_emit(emitter, brolly_vector_kernel(target, kernel), attend, &staged,
                     sizeof(staged));
}

const brolly_attention_family_t brolly_attention_cpu = {.accepts = accepts, .emit = emit};
