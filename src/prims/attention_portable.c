// Attention on any GPU. A split kernel reads the cache once for each token, but spreads the keys
// over the device; a tiled kernel shares the keys among tokens. A cost model picks between them.
#include "src/prims/attention_family.h"
#include "src/prims/steps_portable.h"

typedef struct variant_t {
  brolly_kernel_id_t kernel;
  brolly_type_t type;
  int32_t heads;       // the most query heads of a split kernel's block, or TILED
  int32_t key_cycles;  // that a block spends on a key of 128 channels; a round number
  bool is_aligned;     // needs heads of whole pieces, aligned to 16 bytes
} variant_t;

enum { TILED = 0, BLOCKS_A_PROCESSOR = 2 };

// Of those that cost the same, the first is taken.
static const variant_t variants[] = {
    {BROLLY_KERNEL_amd_attention_split_4, BROLLY_TYPE_F16, 4, 64, true},
    {BROLLY_KERNEL_amd_attention_split_8, BROLLY_TYPE_F16, BROLLY_SPLIT_HEADS, 64, true},
    {BROLLY_KERNEL_amd_attention_tiled, BROLLY_TYPE_F16, TILED, 128, true},
    {BROLLY_KERNEL_amd_attention_tiled_f32, BROLLY_TYPE_F32, TILED, 384, true},
    {BROLLY_KERNEL_attention_split_f16, BROLLY_TYPE_F16, BROLLY_SPLIT_HEADS, 128, false},
    {BROLLY_KERNEL_attention_split_f32, BROLLY_TYPE_F32, BROLLY_SPLIT_HEADS, 128, false},
    {BROLLY_KERNEL_attention_tiled_f16, BROLLY_TYPE_F16, TILED, 512, false},
    {BROLLY_KERNEL_attention_tiled_f32, BROLLY_TYPE_F32, TILED, 512, false},
    {BROLLY_KERNEL_attention_split_bf16, BROLLY_TYPE_BF16, BROLLY_SPLIT_HEADS, 128, false},
    {BROLLY_KERNEL_attention_tiled_bf16, BROLLY_TYPE_BF16, TILED, 512, false},
};

static bool accepts(const brolly_target_t* target, const brolly_attention_t* attention) {
  (void)attention;
  return target->kind != BROLLY_TARGET_CPU;
}

static int32_t group_size(const brolly_attention_t* attention) {
  return attention->heads / attention->kv_heads;
}

static int32_t split_heads(const brolly_attention_t* attention) {
  return (int32_t)brolly_min(group_size(attention), BROLLY_SPLIT_HEADS);
}

static int32_t head_groups(const brolly_attention_t* attention) {
  return (int32_t)brolly_ceil_div(group_size(attention), BROLLY_SPLIT_HEADS);
}

// Before the keys are split.
static int64_t split_blocks(const brolly_attention_t* attention) {
  return (int64_t)attention->batch * attention->tokens * attention->kv_heads *
         head_groups(attention);
}

static int64_t query_tiles(const brolly_attention_t* attention) {
  return brolly_ceil_div((int64_t)attention->tokens * group_size(attention), BROLLY_TILE_QUERIES);
}

static brolly_grid_t tiled_grid(const brolly_attention_t* attention) {
  return brolly_portable_grid(query_tiles(attention) * attention->batch * attention->kv_heads,
                              brolly_ceil_div(attention->head_size, BROLLY_TILE_CHANNELS));
}

static bool can_run(const brolly_target_t* target, const brolly_attention_t* attention,
                    const variant_t* variant) {
  bool is_aligned =
      attention->head_size % BROLLY_PIECE == 0 &&
      ((uintptr_t)attention->present_key | (uintptr_t)attention->present_value) % 16 == 0;
  return brolly_target_has(target, variant->kernel) && variant->type == attention->type &&
         (variant->heads == TILED || variant->heads >= split_heads(attention)) &&
         (is_aligned || !variant->is_aligned);
}

// Cycles for each key, summed over the processors, idle ones included. The live length scales every
// kernel's cost alike, so the choice does not need it.
static int64_t price(const brolly_target_t* target, const brolly_attention_t* attention,
                     const variant_t* variant) {
  if (variant->heads != TILED) return split_blocks(attention) * variant->key_cycles;
  brolly_grid_t grid = tiled_grid(attention);
  return brolly_ceil_div(grid.x * grid.y, target->processors) * target->processors *
         variant->key_cycles;
}

// Depends on the cache's capacity and not on its live length, so the launch can be replayed.
static int32_t count_splits(const brolly_target_t* target, const brolly_attention_t* attention) {
  int64_t blocks = split_blocks(attention);
  if (blocks > BROLLY_EMITTER_COUNTERS) return 1;
  int64_t keys = brolly_attention_length_limit(attention);
  if (attention->window) keys = brolly_min(keys, attention->window);
  int64_t wanted = brolly_ceil_div((int64_t)BLOCKS_A_PROCESSOR * target->processors, blocks);
  return (int32_t)brolly_min(brolly_min(wanted, BROLLY_SPLIT_KEYS),
                             brolly_ceil_div(keys, BROLLY_SPLIT_KEYS));
}

static brolly_status_t emit_split(brolly_emitter_t* emitter, const brolly_attention_t* attention,
                                  brolly_kernel_id_t kernel) {
  brolly_split_attention_t arguments = {
      .attention = *attention,
      .splits = count_splits(brolly_emitter_target(emitter), attention),
      .head_groups = head_groups(attention),
  };
  // The kernel can append a key itself only if no other block reads that key.
  if (attention->tokens > 1 || arguments.head_groups > 1) {
    void* queries;
    BROLLY_TRY(brolly_emit_cache_append(emitter, attention, &queries));
    arguments.queries = queries;
  }
  brolly_grid_t grid = brolly_portable_grid(split_blocks(attention), arguments.splits);
  // Staged queries and partial results both have one piece more than a head.
  int32_t padded_head =
      (int32_t)(brolly_ceil_div(attention->head_size, BROLLY_PIECE) + 1) * BROLLY_PIECE;
  grid.shared_bytes = split_heads(attention) * padded_head * brolly_type_size(attention->type);
  if (arguments.splits > 1) {
    void* partials;
    BROLLY_TRY(brolly_emitter_scratch(emitter, grid.x * grid.y * BROLLY_SPLIT_HEADS,
                                      (size_t)padded_head * sizeof(float), &partials));
    arguments.partials = partials;
    arguments.counters = brolly_emitter_counters(emitter);
  }
  return brolly_emit(emitter, kernel, grid, &arguments, sizeof arguments);
}

static brolly_status_t emit_tiled(brolly_emitter_t* emitter, const brolly_attention_t* attention,
                                  brolly_kernel_id_t kernel) {
  void* queries;
  BROLLY_TRY(brolly_emit_cache_append(emitter, attention, &queries));
  brolly_tiled_attention_t arguments = {queries, *attention, query_tiles(attention)};
  return brolly_emit(emitter, kernel, tiled_grid(attention), &arguments, sizeof arguments);
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_attention_t* attention) {
  const brolly_target_t* target = brolly_emitter_target(emitter);
  const variant_t* best = NULL;
  for (size_t i = 0; i < BROLLY_COUNT_OF(variants); ++i) {
    const variant_t* variant = &variants[i];
    if (!can_run(target, attention, variant)) continue;
    if (!best || price(target, attention, variant) < price(target, attention, best)) best = variant;
  }
  if (!best) return brolly_error(BROLLY_INTERNAL, "the device has no attention kernel");
  BROLLY_TRY(brolly_emit_cache_carry(emitter, attention));
  return best->heads == TILED ? emit_tiled(emitter, attention, best->kernel)
                              : emit_split(emitter, attention, best->kernel);
}

const brolly_attention_family_t brolly_attention_portable = {.accepts = accepts, .emit = emit};
