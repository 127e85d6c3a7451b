// Attention on any GPU: split along the keys for a few tokens, tiled for many.
#include "src/prims/attention_family.h"
#include "src/prims/steps_portable.h"

enum {
  // Each token of a split kernel reads the cache anew, but up to this many would leave a tiled
  // kernel with too few blocks.
  MAX_SPLIT_TOKENS = 4,

  BLOCKS_A_PROCESSOR = 2,
};

typedef struct variant_t {
  brolly_kernel_id_t kernel;
  brolly_type_t type;
  int32_t heads;    // the most query heads of a split kernel's block; 0 for a tiled kernel
  bool is_aligned;  // needs heads of whole pieces, aligned to 16 bytes
} variant_t;

// In order of preference.
static const variant_t variants[] = {
    {BROLLY_KERNEL_amd_attention_split_4, BROLLY_TYPE_F16, 4, true},
    {BROLLY_KERNEL_amd_attention_split_8, BROLLY_TYPE_F16, BROLLY_SPLIT_HEADS, true},
    {BROLLY_KERNEL_amd_attention_tiled, BROLLY_TYPE_F16, 0, true},
    {BROLLY_KERNEL_amd_attention_tiled_f32, BROLLY_TYPE_F32, 0, true},
    {BROLLY_KERNEL_attention_split_f16, BROLLY_TYPE_F16, BROLLY_SPLIT_HEADS, false},
    {BROLLY_KERNEL_attention_split_f32, BROLLY_TYPE_F32, BROLLY_SPLIT_HEADS, false},
    {BROLLY_KERNEL_attention_tiled_f16, BROLLY_TYPE_F16, 0, false},
    {BROLLY_KERNEL_attention_tiled_f32, BROLLY_TYPE_F32, 0, false},
};

// Emits the first kernel that the device has for the problem, and for `heads` as variant_t has
// them.
static brolly_status_t emit_variant(brolly_emitter_t* emitter, const brolly_attention_t* attention,
                                    int32_t heads, brolly_grid_t grid, const void* arguments,
                                    size_t size) {
  bool is_aligned =
      attention->head_size % BROLLY_PIECE == 0 &&
      ((uintptr_t)attention->present_key | (uintptr_t)attention->present_value) % 16 == 0;
  for (size_t i = 0; i < BROLLY_COUNT_OF(variants); ++i) {
    const variant_t* variant = &variants[i];
    bool fits = heads ? variant->heads >= heads : variant->heads == 0;
    if (fits && variant->type == attention->type && (is_aligned || !variant->is_aligned) &&
        brolly_target_has(brolly_emitter_target(emitter), variant->kernel)) {
      return brolly_emit(emitter, variant->kernel, grid, arguments, size);
    }
  }
  return brolly_error(BROLLY_INTERNAL, "the device has no attention kernel");
}

static bool accepts(const brolly_target_t* target, const brolly_attention_t* attention) {
  (void)attention;
  return target->kind != BROLLY_TARGET_CPU;
}

// Depends on the cache's capacity and not on its live length, so the launch can be replayed.
static int32_t count_splits(const brolly_target_t* target, const brolly_attention_t* attention,
                            int64_t blocks) {
  if (blocks > BROLLY_EMITTER_COUNTERS) return 1;
  int64_t keys = brolly_attention_length_limit(attention);
  if (attention->window) keys = brolly_min(keys, attention->window);
  int64_t wanted = brolly_ceil_div((int64_t)BLOCKS_A_PROCESSOR * target->processors, blocks);
  return (int32_t)brolly_min(brolly_min(wanted, BROLLY_SPLIT_KEYS),
                             brolly_ceil_div(keys, BROLLY_SPLIT_KEYS));
}

static brolly_status_t emit_split(brolly_emitter_t* emitter, const brolly_attention_t* attention) {
  const brolly_target_t* target = brolly_emitter_target(emitter);
  int32_t group = attention->heads / attention->kv_heads;
  brolly_split_attention_t arguments = {
      .attention = *attention,
      .head_groups = (int32_t)brolly_ceil_div(group, BROLLY_SPLIT_HEADS),
  };
  // The kernel can append a key itself only if no other block reads that key.
  if (attention->tokens > 1 || arguments.head_groups > 1) {
    void* queries;
    BROLLY_TRY(brolly_emit_cache_append(emitter, attention, &queries));
    arguments.queries = queries;
  }
  int64_t blocks =
      (int64_t)attention->batch * attention->tokens * attention->kv_heads * arguments.head_groups;
  int32_t padded_head =
      (int32_t)(brolly_ceil_div(attention->head_size, BROLLY_PIECE) + 1) * BROLLY_PIECE;
  arguments.splits = count_splits(target, attention, blocks);
  if (arguments.splits > 1) {
    void* partials;
    BROLLY_TRY(brolly_emitter_scratch(emitter, blocks * arguments.splits * BROLLY_SPLIT_HEADS,
                                      (size_t)padded_head * sizeof(float), &partials));
    arguments.partials = partials;
    arguments.counters = brolly_emitter_counters(emitter);
  }
  int32_t heads = (int32_t)brolly_min(group, BROLLY_SPLIT_HEADS);
  brolly_grid_t grid = brolly_portable_grid(blocks, arguments.splits);
  grid.shared_bytes = heads * padded_head * brolly_type_size(attention->type);
  return emit_variant(emitter, attention, heads, grid, &arguments, sizeof arguments);
}

static brolly_status_t emit_tiled(brolly_emitter_t* emitter, const brolly_attention_t* attention) {
  void* queries;
  BROLLY_TRY(brolly_emit_cache_append(emitter, attention, &queries));
  int64_t group = attention->heads / attention->kv_heads;
  brolly_tiled_attention_t arguments = {
      .attention = *attention,
      .queries = queries,
      .query_tiles = brolly_ceil_div(attention->tokens * group, BROLLY_TILE_QUERIES),
  };
  brolly_grid_t grid =
      brolly_portable_grid(arguments.query_tiles * attention->batch * attention->kv_heads,
                           brolly_ceil_div(attention->head_size, BROLLY_TILE_CHANNELS));
  return emit_variant(emitter, attention, 0, grid, &arguments, sizeof arguments);
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_attention_t* attention) {
  BROLLY_TRY(brolly_emit_cache_carry(emitter, attention));
  return attention->tokens <= MAX_SPLIT_TOKENS ? emit_split(emitter, attention)
                                               : emit_tiled(emitter, attention);
}

const brolly_attention_family_t brolly_attention_portable = {.accepts = accepts, .emit = emit};
