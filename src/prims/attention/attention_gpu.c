// Chooses and launches attention on a GPU. Nothing here depends on a cache's live length: kernels
// are priced and their grids sized for the most keys that there can be, so launches can be
// replayed.
#include <math.h>

#include "kernels/attention/gpu_args.h"
#include "kernels/attention/query_tile.h"
#include "kernels/extent.h"
#include "src/prims/attention/attention.h"
#include "src/prims/attention/candidates.h"
#include "src/prims/core/selector.h"

// From a block's start to its first product, and from its last product to its end.
#define BLOCK_CYCLES 4000.0
// For results to pass through memory and be merged, at one level of the tree.
#define MERGE_CYCLES 5000.0
// Of a kernel that loops over its work. Every device allows as many.
enum { MAX_BLOCKS = 1 << 20 };

// The problem, and the cheapest way to run it so far: with one of the two kinds of kernel.
typedef struct choice_t {
  const brolly_attention_t* attention;
  brolly_selector_t selector;
  const brolly_decode_kernel_t* decode;
  const brolly_prefill_kernel_t* prefill;
  int32_t splits;
} choice_t;

static brolly_heads_t rows_of(const brolly_kv_view_t* view) {
  return (brolly_heads_t){view->data, view->batch_stride, view->head_stride, view->row_stride};
}

// Whether rows of that size are whole pieces, aligned to 16 bytes.
static bool is_aligned(brolly_heads_t x, int32_t size) {
  return size > 0 && (uintptr_t)x.data % 16 == 0 &&
         (size | x.batch_stride | x.head_stride | x.row_stride) % BROLLY_PIECE == 0;
}

// The queries of an update will be.
static bool are_operands_aligned(const brolly_sdpa_t* a) {
  return is_aligned(a->query, a->head_size) && is_aligned(rows_of(&a->key), a->head_size) &&
         is_aligned(rows_of(&a->value), a->value_size);
}

static int64_t widest(const brolly_sdpa_t* a) {
  return brolly_max(a->head_size, a->value_size);
}

static int64_t count_tiles(const brolly_sdpa_t* a, int32_t queries) {
  return (int64_t)brolly_head_groups(a) * brolly_group_tiles(a, queries);
}

// The most that a tile of so many queries sees.
static int64_t tile_keys(const brolly_sdpa_t* a, int32_t queries) {
  int64_t tokens = brolly_min(brolly_ceil_div(queries, a->group.value), a->queries);
  return brolly_min(a->keys, (int64_t)a->before + a->after + tokens);
}

// What the memory must deliver, if the cache holds whatever is read again.
static double memory_bytes(const brolly_sdpa_t* a) {
  double keys = (double)a->batch * a->groups.value * (double)tile_keys(a, BROLLY_MAX_QUERIES);
  double queries = (double)brolly_token_rows(a) * a->heads;
  int64_t channels = a->head_size + a->value_size;
  return keys * (double)brolly_kv_bytes(&a->storage, a->type, channels) +
         queries * (double)channels * brolly_type_size(a->type);
}

static brolly_problems_t kind_of(const brolly_sdpa_t* a) {
  if (a->storage.coding != BROLLY_KV_PLAIN) return BROLLY_PROBLEMS_GENERAL;
  return brolly_is_general(a) ? BROLLY_PROBLEMS_UNCODED : BROLLY_PROBLEMS_DENSE;
}

// A decode kernel appends one plain token, to the slot from which it would read it.
static bool does_update(const brolly_attention_t* attention, const brolly_decode_kernel_t* kernel) {
  const brolly_sdpa_t* a = &attention->sdpa;
  return attention->update.key && !attention->update.slots && a->queries == 1 &&
         a->lengths_kind != BROLLY_LENGTHS_PADDED && a->storage.coding == BROLLY_KV_PLAIN &&
         a->group.value <= kernel->updated_heads;
}

static bool can_decode(const choice_t* choice, const brolly_decode_kernel_t* kernel) {
  const brolly_attention_t* attention = choice->attention;
  const brolly_sdpa_t* a = &attention->sdpa;
  uintptr_t pasts = (uintptr_t)attention->update.past_key | (uintptr_t)attention->update.past_value;
  bool aligned = are_operands_aligned(a) && is_aligned(a->output, a->value_size) && pasts % 16 == 0;
  return kernel->type == a->type && kernel->problems >= kind_of(a) &&
         (aligned || !kernel->needs_aligned_rows) &&
         widest(a) <= (kernel->head_size ? kernel->head_size : BROLLY_MAX_HEAD_SIZE) &&
         (!kernel->needs_update || does_update(attention, kernel)) &&
         kernel->shared_bytes + BROLLY_MMA_DECODE_STATIC_BYTES <=
             choice->selector.target->max_shared_bytes;
}

// Enough to fill the device, unless one block could not merge them in good time.
static int64_t decode_splits(const brolly_target_t* target, const brolly_decode_kernel_t* kernel,
                             int64_t tiles, int64_t steps) {
  if (tiles > BROLLY_EMITTER_COUNTERS) return 1;
  int64_t wanted = brolly_min((int64_t)kernel->filling * target->processors / tiles, steps);
  return brolly_max(1, brolly_min(wanted, brolly_max(kernel->keys, steps / 4)));
}

static void offer_decode(choice_t* choice, const brolly_decode_kernel_t* kernel) {
  if (!can_decode(choice, kernel)) return;
  const brolly_sdpa_t* a = &choice->attention->sdpa;
  int64_t tiles = count_tiles(a, kernel->queries);
  int64_t steps = brolly_max(brolly_ceil_div(tile_keys(a, kernel->queries), kernel->keys), 1);
  // Two steps cost less than merging two blocks.
  int64_t splits = steps > 2 ? decode_splits(choice->selector.target, kernel, tiles, steps) : 1;
  double keys = (double)(brolly_ceil_div(steps, splits) * kernel->keys);
  bool appends_first = choice->attention->update.query && !does_update(choice->attention, kernel);
  brolly_cost_t cost = {
      .blocks = tiles * splits,
      .resident = kernel->resident,
      .busy = keys * kernel->key_cycles * (double)brolly_max(widest(a), kernel->head_size) / 128,
      .latency = BLOCK_CYCLES,
      .bytes = memory_bytes(a),
      .extra = (splits > 1) * MERGE_CYCLES / 2 + appends_first * BROLLY_LAUNCH_CYCLES};
  // Small blocks take more steps, which only a neighbour on their processor makes up for.
  bool is_small = kernel->shared_bytes && kernel->resident > 1;
  if (is_small && tiles <= choice->selector.target->processors) cost.extra += MERGE_CYCLES;
  if (!brolly_offer(&choice->selector, kernel->id, cost)) return;
  choice->decode = kernel;
  choice->prefill = NULL;
  choice->splits = (int32_t)splits;
}

static bool can_prefill(const choice_t* choice, const brolly_prefill_kernel_t* kernel) {
  const brolly_sdpa_t* a = &choice->attention->sdpa;
  bool is_plain = !a->masks[0].rows.data && a->softcap == 0 && a->scale > 0 &&
                  a->nan_rule != BROLLY_ZERO_IF_NAN;
  // Blocks are not copied to aligned rows, since only the device knows which are in use.
  if (a->storage.block_table && !are_operands_aligned(a)) return false;
  if (kernel->splits_floats && choice->selector.target->exact_floats) return false;
  return kernel->type == a->type && kernel->problems >= kind_of(a) &&
         (is_plain || kernel->adjusts_scores) &&
         (!kernel->head_size || widest(a) <= kernel->head_size) &&
         kernel->shared_bytes <= choice->selector.target->max_shared_bytes;
}

static int64_t channel_runs(const brolly_sdpa_t* a, const brolly_prefill_kernel_t* kernel) {
  return brolly_ceil_div(a->value_size, kernel->channels);
}

static double key_cycles(const brolly_sdpa_t* a, const brolly_prefill_kernel_t* kernel) {
  int64_t depth = brolly_max(a->head_size, kernel->channels);
  return (double)kernel->queries * (double)(depth + kernel->channels) / kernel->rate;
}

// Where blocks are meant to share a processor, they hide each other's waits; a lone one cannot.
static double block_latency(const brolly_target_t* target, const brolly_prefill_kernel_t* kernel,
                            int64_t blocks, double busy) {
  return BLOCK_CYCLES + (kernel->resident > 1 && blocks <= target->processors ? busy / 2 : 0);
}

// Keys are split only among processors that would otherwise be idle.
static void offer_prefill(choice_t* choice, const brolly_prefill_kernel_t* kernel) {
  if (!can_prefill(choice, kernel)) return;
  const brolly_target_t* target = choice->selector.target;
  const brolly_sdpa_t* a = &choice->attention->sdpa;
  int64_t tasks = count_tiles(a, kernel->queries) * channel_runs(a, kernel);
  int64_t slots = brolly_min((int64_t)target->processors * kernel->resident,
                             BROLLY_EMITTER_COUNTERS * target->wave_size / kernel->threads);
  int64_t keys = tile_keys(a, kernel->queries);
  // Over many rounds, what counts of causal attention is the average tile.
  if (a->after == 0 && tasks > slots) keys = brolly_max(keys / 2, keys - a->queries / 2);
  int64_t steps = brolly_max(brolly_ceil_div(keys, kernel->keys), 1);
  double extra = choice->attention->update.query ? BROLLY_LAUNCH_CYCLES : 0;
  if (!are_operands_aligned(a)) {
    extra +=
        3 * BROLLY_LAUNCH_CYCLES + 2 * memory_bytes(a) / (BROLLY_MEMORY_RATE * target->processors);
  }
  int64_t most = brolly_max(brolly_min(slots / tasks, steps), 1);
  for (int64_t splits = most; splits > 0; splits /= 2) {
    double busy = (double)(brolly_ceil_div(steps, splits) * kernel->keys) * key_cycles(a, kernel);
    double levels = log((double)splits) / log(BROLLY_PREFILL_MERGE_RADIX);
    brolly_cost_t cost = {.blocks = tasks * splits,
                          .resident = kernel->resident,
                          .busy = busy,
                          .latency = block_latency(target, kernel, tasks * splits, busy),
                          .bytes = memory_bytes(a),
                          .extra = extra + (splits > 1 ? fmax(levels, 1) * MERGE_CYCLES : 0)};
    if (!brolly_offer(&choice->selector, kernel->id, cost)) continue;
    choice->decode = NULL;
    choice->prefill = kernel;
    choice->splits = (int32_t)splits;
  }
}

static brolly_status_t emit_decode(brolly_emitter_t* emitter, const brolly_attention_t* attention,
                                   const brolly_decode_kernel_t* kernel, int32_t splits) {
  const brolly_sdpa_t* a = &attention->sdpa;
  brolly_decode_t arguments = {
      .attention = *attention,
      .group_tiles = brolly_divisor(brolly_group_tiles(a, kernel->queries)),
      .splits = splits};
  brolly_grid_t grid = {count_tiles(a, kernel->queries), splits, .threads = kernel->threads,
                        .shared_bytes = kernel->shared_bytes};
  if (!grid.shared_bytes) {
    // Like a partial result, a staged query has one piece more than its head.
    int64_t queries = brolly_min((int64_t)a->queries * a->group.value, kernel->queries);
    grid.shared_bytes =
        (int32_t)queries * brolly_decode_partial_floats(a->head_size) * brolly_type_size(a->type);
  }
  if (splits > 1) {
    int32_t floats =
        brolly_decode_partial_floats(kernel->head_size ? kernel->head_size : a->value_size);
    BROLLY_TRY(brolly_emitter_scratch(emitter, grid.x * splits * BROLLY_DECODE_QUERIES * floats,
                                      sizeof(float), (void**)&arguments.partials));
    arguments.arrivals = brolly_emitter_counters(emitter);
  }
  return brolly_emit(emitter, kernel->id, grid, &arguments, sizeof(arguments));
}

// Unless the rows of `x` are whole, aligned pieces, replaces it by a copy whose rows are.
static brolly_status_t align_rows(brolly_emitter_t* emitter, const brolly_sdpa_t* a, int32_t heads,
                                  int32_t rows, int32_t size, brolly_heads_t* x) {
  if (is_aligned(*x, size)) return NULL;
  bool is_packed = brolly_is_packed(a);
  if (is_packed) rows = a->tokens;
  int32_t pairs = brolly_type_size(a->type) / 2;
  int64_t padded = brolly_max(brolly_ceil_div(size, BROLLY_PIECE), 1) * BROLLY_PIECE;
  brolly_align_rows_t copy = {
      .source = {x->data, x->batch_stride * pairs, x->head_stride * pairs, x->row_stride * pairs},
      .heads = heads,
      .rows = rows,
      .pieces = (int32_t)(padded / BROLLY_PIECE * pairs),
      .size = size * pairs};
  int64_t all_rows = (int64_t)(is_packed ? 1 : a->batch) * heads * rows;
  BROLLY_TRY(brolly_emitter_scratch(emitter, all_rows, (size_t)padded * (size_t)pairs * 2,
                                    &copy.destination));
  *x = (brolly_heads_t){copy.destination, is_packed ? padded : padded * rows * heads, padded * rows,
                        padded};
  if (!rows) return NULL;
  copy.count = all_rows * copy.pieces;
  copy.blocks = brolly_min(brolly_ceil_div(copy.count, BROLLY_PORTABLE_THREADS), MAX_BLOCKS);
  return brolly_emit(emitter, BROLLY_KERNEL_sdpa_align_rows,
                     (brolly_grid_t){copy.blocks, .threads = BROLLY_PORTABLE_THREADS}, &copy,
                     sizeof(copy));
}

static brolly_status_t align_view(brolly_emitter_t* emitter, const brolly_sdpa_t* a, int32_t size,
                                  brolly_kv_view_t* view) {
  brolly_heads_t x = rows_of(view);
  BROLLY_TRY(align_rows(emitter, a, a->heads / view->group.value, a->keys, size, &x));
  *view =
      (brolly_kv_view_t){x.data, x.batch_stride, x.head_stride, (int32_t)x.row_stride, view->group};
  return NULL;
}

static brolly_status_t emit_prefill(brolly_emitter_t* emitter, brolly_sdpa_t a,
                                    const brolly_prefill_kernel_t* kernel, int32_t splits) {
  BROLLY_TRY(align_rows(emitter, &a, a.heads, a.queries, a.head_size, &a.query));
  BROLLY_TRY(align_view(emitter, &a, a.head_size, &a.key));
  BROLLY_TRY(align_view(emitter, &a, a.value_size, &a.value));
  a.head_size = (int32_t)brolly_max(a.head_size, 1);
  brolly_grid_t grid = {count_tiles(&a, kernel->queries), channel_runs(&a, kernel), splits,
                        kernel->threads, kernel->shared_bytes};
  brolly_prefill_t arguments = {.sdpa = a,
                                .tiles = brolly_divisor((int32_t)grid.x),
                                .group_tiles = brolly_group_tiles(&a, kernel->queries),
                                .splits = splits,
                                .is_output_aligned = is_aligned(a.output, a.value_size)};
  arguments.run =
      brolly_divisor(brolly_is_causal(&a) ? brolly_head_groups(&a) : arguments.group_tiles);
  int64_t tasks = grid.x * grid.y * grid.z;
  if (splits > 1) {
    // The live keys get as many splits as the most keys, unless they are too few to pay for that.
    double paying = fmin(MERGE_CYCLES / key_cycles(&a, kernel),
                         (double)tile_keys(&a, kernel->queries) / splits);
    arguments.least_keys = (int32_t)fmax(paying, 1);
    arguments.arrivals = brolly_emitter_counters(emitter);
    BROLLY_TRY(brolly_emitter_scratch(
        emitter, tasks * kernel->queries * BROLLY_PREFILL_PARTIAL_FLOATS(kernel->channels),
        sizeof(float), (void**)&arguments.partials));
  }
  if (kernel->is_persistent) {
    arguments.blocks = (int32_t)brolly_min(tasks, brolly_emitter_target(emitter)->processors);
    grid.x = arguments.blocks;
    grid.z = 1;
  }
  return brolly_emit(emitter, kernel->id, grid, &arguments, sizeof(arguments));
}

brolly_status_t brolly_emit_gpu_attention(brolly_emitter_t* emitter, brolly_attention_t attention) {
  choice_t choice = {&attention, {brolly_emitter_target(emitter)}};
  for (const brolly_decode_kernel_t* kernel = brolly_decode_kernels; kernel->type; ++kernel) {
    offer_decode(&choice, kernel);
  }
  for (const brolly_prefill_kernel_t* kernel = brolly_prefill_kernels; kernel->type; ++kernel) {
    offer_prefill(&choice, kernel);
  }
  if (!choice.decode && !choice.prefill) return brolly_check_choice(&choice.selector, "attention");
  if (attention.update.query && !(choice.decode && does_update(&attention, choice.decode))) {
    BROLLY_TRY(brolly_emit_kv_append(emitter, &attention, attention.sdpa.type));
  }
  return choice.decode ? emit_decode(emitter, &attention, choice.decode, choice.splits)
                       : emit_prefill(emitter, attention.sdpa, choice.prefill, choice.splits);
}
