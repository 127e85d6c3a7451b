// Attention on the CPU.
#include "kernels/attention/cpu_args.h"
#include "kernels/attention/query_tile.h"
#include "src/prims/attention/attention.h"
#include "src/prims/core/vector_cpu.h"

// Queries in one tile share each fetch of the keys, so a few are divided only to employ threads.
static int32_t choose_tile(const brolly_target_t* target, int64_t groups, int64_t queries) {
  if (queries > BROLLY_FEW_QUERIES) return BROLLY_PANEL_LANES;
  int64_t best = queries;
  int64_t best_cost = INT64_MAX;
  for (int64_t size = queries; size > 0; --size) {
    int64_t rounds = brolly_ceil_div(groups * brolly_ceil_div(queries, size), target->processors);
    int64_t cost = rounds * (size + 1);  // a fetch costs about as much as one query's arithmetic
    if (cost >= best_cost) continue;
    best = size;
    best_cost = cost;
  }
  return (int32_t)best;
}

brolly_status_t brolly_emit_cpu_attention(brolly_emitter_t* emitter, brolly_attention_t attention) {
  const brolly_target_t* target = brolly_emitter_target(emitter);
  const brolly_sdpa_t* a = &attention.sdpa;
  brolly_type_t query_type = attention.update.query ? BROLLY_TYPE_F32 : a->type;
  if (attention.update.query) BROLLY_TRY(brolly_emit_kv_append(emitter, &attention, query_type));

  int32_t tile = choose_tile(target, (int64_t)a->batch * a->groups.value,
                             (int64_t)a->queries * a->group.value);
  brolly_cpu_attention_t arguments = {attention, query_type, tile};
  int64_t floats = brolly_attention_scratch_floats(brolly_max(a->head_size, a->value_size));
  brolly_grid_t grid = {.x = (int64_t)brolly_head_groups(a) * brolly_group_tiles(a, tile),
                        .shared_bytes = (int32_t)(floats * (int64_t)sizeof(float))};
  return brolly_emit(emitter, brolly_simd_kernel(target, BROLLY_KERNEL_cpu_sdpa_portable), grid,
                     &arguments, sizeof(arguments));
}
