// The steps that keep a KV cache, around the attention kernels.
#include "kernels/attention/gpu_args.h"
#include "kernels/attention/kv_copy.h"
#include "kernels/extent.h"
#include "src/prims/attention/attention.h"
#include "src/prims/core/vector_cpu.h"

// Each thread of a copy moves about this many bytes.
enum { COPY_THREAD_BYTES = 64 };
// Of a kernel that loops over its work. Every device allows as many.
enum { MAX_BLOCKS = 1 << 20 };

static bool is_cpu(const brolly_emitter_t* emitter) {
  return brolly_emitter_target(emitter)->kind == BROLLY_TARGET_CPU;
}

static void bind_band(brolly_attention_t* attention, int32_t window) {
  brolly_sdpa_t* a = &attention->sdpa;
  brolly_group_heads(a, a->heads / attention->update.kv_heads);
  a->value_size = a->head_size;
  a->before = window ? (int32_t)brolly_min(window - 1, BROLLY_UNBOUNDED) : BROLLY_UNBOUNDED;
  a->after = 0;
}

void brolly_bind_kv_cache(brolly_attention_t* attention, void* keys, void* values, int32_t capacity,
                          int32_t window) {
  brolly_sdpa_t* a = &attention->sdpa;
  brolly_kv_update_t* u = &attention->update;
  bind_band(attention, window);
  u->capacity = capacity;
  a->key = brolly_cache_view(keys, u->kv_heads, capacity, a->head_size, a->group);
  a->value = brolly_cache_view(values, u->kv_heads, capacity, a->head_size, a->group);
  // The longest live length that every buffer can hold.
  a->keys = (int32_t)brolly_min(u->past_capacity + a->queries, capacity);
  if (a->masks[0].rows.data) a->keys = (int32_t)brolly_min(a->keys, a->masks[0].rows.row_stride);
  a->most_past = u->past_capacity;
  a->lengths_kind = a->query_counts ? BROLLY_LENGTHS_PADDED : BROLLY_LENGTHS_LAST_POSITION;
}

void brolly_bind_paged_cache(brolly_attention_t* attention, void* keys, void* values,
                             int32_t window) {
  brolly_sdpa_t* a = &attention->sdpa;
  bind_band(attention, window);
  int32_t row_stride = attention->update.kv_heads * a->head_size;
  a->key = (brolly_kv_view_t){keys, 0, a->head_size, row_stride, a->group};
  a->value = (brolly_kv_view_t){values, 0, a->head_size, row_stride, a->group};
  a->lengths_kind = BROLLY_LENGTHS_PACKED;
  attention->update.past_key = keys;
  attention->update.past_value = values;
}

// The grid of a kernel that copies every head of the present cache; see brolly_kv_copy_t.
static brolly_grid_t copy_grid(const brolly_emitter_t* emitter, const brolly_attention_t* a,
                               int32_t* out_parts) {
  int64_t heads = (int64_t)a->sdpa.batch * a->update.kv_heads;
  int64_t bytes = brolly_kv_bytes(&a->sdpa.storage, a->sdpa.type, a->sdpa.key.head_stride);
  *out_parts = 1;
  if (is_cpu(emitter)) {
    return (brolly_grid_t){brolly_cpu_blocks(brolly_emitter_target(emitter), heads, bytes), 2};
  }
  int64_t parts = brolly_ceil_div(bytes, (int64_t)BROLLY_PORTABLE_THREADS * COPY_THREAD_BYTES);
  *out_parts = (int32_t)brolly_max(brolly_min(parts, MAX_BLOCKS), 1);
  return (brolly_grid_t){brolly_min(heads, MAX_BLOCKS / *out_parts) * *out_parts, 2,
                         .threads = BROLLY_PORTABLE_THREADS};
}

// Carries the past into an unshared present.
static brolly_status_t emit_carry(brolly_emitter_t* emitter, const brolly_attention_t* attention) {
  if (attention->update.past_key == attention->sdpa.key.data &&
      attention->update.past_value == attention->sdpa.value.data) {
    return NULL;
  }
  brolly_kv_copy_t copy = {*attention};
  brolly_grid_t grid = copy_grid(emitter, attention, &copy.parts);
  copy.blocks = (int32_t)grid.x;
  return brolly_emit(emitter, is_cpu(emitter) ? BROLLY_KERNEL_cpu_kv_carry : BROLLY_KERNEL_kv_carry,
                     grid, &copy, sizeof(copy));
}

// The first row that can do the update. Every type has a general one.
static brolly_kernel_id_t find_append(const brolly_attention_t* attention) {
  static const struct append_row_t {
    brolly_kernel_id_t id;
    brolly_type_t type;
    bool is_general;
  } rows[] = {
#define ROW(name, chips, type, is_general, blocks) \
  {BROLLY_KERNEL_##name, BROLLY_TYPE_##type, is_general},
#include "kernels/attention/kv_append.inc"
#undef ROW
  };
  bool is_general = brolly_is_general(&attention->sdpa) || !attention->update.key;
  const struct append_row_t* row = rows;
  while (row->type != attention->sdpa.type || (is_general && !row->is_general)) ++row;
  return row->id;
}

static brolly_status_t launch_append(brolly_emitter_t* emitter,
                                     const brolly_attention_t* attention) {
  const brolly_target_t* target = brolly_emitter_target(emitter);
  const brolly_sdpa_t* a = &attention->sdpa;
  int64_t rows = brolly_token_rows(a);
  if (is_cpu(emitter)) {
    brolly_grid_t grid = {
        brolly_cpu_blocks(target, rows, a->query.row_stride * (int64_t)sizeof(float))};
    return brolly_emit(emitter, brolly_simd_kernel(target, BROLLY_KERNEL_cpu_kv_append_portable),
                       grid, attention, sizeof(*attention));
  }
  brolly_kv_append_t arguments = {*attention, (int32_t)brolly_min(rows, MAX_BLOCKS),
                                  rows < target->processors ? 2 : 1};
  brolly_grid_t grid = {arguments.blocks, arguments.parts, .threads = BROLLY_PORTABLE_THREADS};
  return brolly_emit(emitter, find_append(attention), grid, &arguments, sizeof(arguments));
}

brolly_status_t brolly_emit_kv_append(brolly_emitter_t* emitter, brolly_attention_t* attention,
                                      brolly_type_t query_type) {
  brolly_sdpa_t* a = &attention->sdpa;
  a->query =
      brolly_token_major_heads(NULL, brolly_is_packed(a) ? 1 : a->queries, a->heads, a->head_size);
  BROLLY_TRY(brolly_emitter_scratch(emitter, brolly_token_rows(a) * a->query.row_stride,
                                    (size_t)brolly_type_size(query_type), &a->query.data));
  BROLLY_TRY(launch_append(emitter, attention));
  attention->update = (brolly_kv_update_t){0};
  return NULL;
}

brolly_status_t brolly_emit_attention(brolly_emitter_t* emitter,
                                      const brolly_attention_t* attention) {
  if (attention->update.key) BROLLY_TRY(emit_carry(emitter, attention));
  return is_cpu(emitter) ? brolly_emit_cpu_attention(emitter, *attention)
                         : brolly_emit_gpu_attention(emitter, *attention);
}

static brolly_status_t emit_window_move(brolly_emitter_t* emitter, brolly_kv_window_t w) {
  const brolly_target_t* target = brolly_emitter_target(emitter);
  int64_t heads = (int64_t)w.batch * w.heads;
  if (is_cpu(emitter)) {
    brolly_grid_t grid = {brolly_cpu_blocks(target, heads, (int64_t)w.capacity * w.row_bytes), 2};
    return brolly_emit(emitter, BROLLY_KERNEL_cpu_kv_window, grid, &w, sizeof(w));
  }
  // No more blocks than the device holds at once, since most often they find nothing to move.
  int64_t strips = brolly_ceil_div(w.row_bytes, BROLLY_KV_STRIP_BYTES);
  w.blocks = (int32_t)(brolly_min(heads, brolly_ceil_div(2 * (int64_t)target->processors, strips)) *
                       strips);
  return brolly_emit(emitter, BROLLY_KERNEL_kv_window,
                     (brolly_grid_t){w.blocks, 2, .threads = BROLLY_PORTABLE_THREADS}, &w,
                     sizeof(w));
}

// The attention kernels see an ordinary cache that starts at the oldest position still held. That
// is the present itself if the new tokens fit beside the window, and otherwise a longer copy.
brolly_status_t brolly_emit_windowed_attention(brolly_emitter_t* emitter,
                                               brolly_attention_t attention) {
  brolly_sdpa_t* a = &attention.sdpa;
  brolly_kv_update_t* u = &attention.update;
  bool is_staged = a->before + a->queries > u->capacity;
  brolly_kv_window_t before = {
      .last_positions = a->lengths,
      .query_counts = a->query_counts,
      .sources = {u->past_key, u->past_value},
      .destinations = {a->key.data, a->value.data},
      .fault = a->fault,
      .source_slots = u->capacity,
      .destination_slots = u->capacity + (is_staged ? a->queries : 0),
      .row_bytes = (int32_t)brolly_kv_bytes(&a->storage, a->type, a->head_size),
      .batch = a->batch,
      .heads = u->kv_heads,
      .capacity = u->capacity,
      .window = a->before + 1,
      .tokens = a->queries};
  brolly_kv_window_t after = before;
  after.is_after = true;
  after.source_slots = before.destination_slots;
  after.destination_slots = u->capacity;
  for (int i = 0; i < 2; ++i) {
    int64_t rows = (int64_t)a->batch * u->kv_heads * before.destination_slots;
    if (is_staged) {
      BROLLY_TRY(
          brolly_emitter_scratch(emitter, rows, (size_t)before.row_bytes, &before.destinations[i]));
    }
    after.sources[i] = before.destinations[i];
  }
  BROLLY_TRY(
      brolly_emitter_scratch(emitter, a->batch, sizeof(int32_t), (void**)&before.last_slots));
  BROLLY_TRY(
      brolly_emitter_scratch(emitter, a->batch, sizeof(int64_t), (void**)&before.first_positions));

  u->past_key = before.destinations[0];
  u->past_value = before.destinations[1];
  u->past_capacity = before.destination_slots;
  u->past_is_input = false;
  brolly_bind_kv_cache(&attention, before.destinations[0], before.destinations[1],
                       before.destination_slots, before.window);
  a->lengths = before.last_slots;
  if (u->rotary_width && !u->position_ids) {
    u->position_ids = before.first_positions;
    u->position_stride = u->positions_count_up = 1;
  }
  BROLLY_TRY(emit_window_move(emitter, before));
  BROLLY_TRY(brolly_emit_attention(emitter, &attention));
  // All that one token drops, it cannot see.
  return a->queries == 1 ? NULL : emit_window_move(emitter, after);
}
