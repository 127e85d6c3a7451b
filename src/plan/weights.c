// Brings the constants into one block of device memory. Plain ones go straight to their place.
// Matrices pass through a staging area, in runs of rows, into their family's packed layout, and
// convolutions' filters pass through it whole. A narrowed constant is staged as float32 and
// converted on the device. Those that another model of the session has loaded stay where they are.
#include <stdlib.h>

#include "src/base/checked.h"
#include "src/base/counters.h"
#include "src/base/thread.h"
#include "src/base/trace.h"
#include "src/graph/weight_file.h"
#include "src/plan/program.h"
#include "src/plan/weight_index.h"
#include "src/prims/core/simple.h"
#include "src/prims/experts/experts.h"
#include "src/prims/gemm/product_family.h"
#include "src/prims/gemm/transcode.h"
#include "src/prims/image/filter.h"
#include "src/runtime/direct.h"

// A GPU needs large batches for its line rate; the CPU is quickest when they stay in its cache.
#define GPU_STAGING_BYTES (INT64_C(96) << 20)
#define CPU_STAGING_BYTES (INT64_C(16) << 20)
#define MAX_RANGES 512
// Values, scales and zero points, of gate and up.
#define RANGES_IN_RUN 6
// Of a plain constant that is narrowed, as it is stored.
#define MIN_CONVERTED_BYTES (INT64_C(1) << 20)

// A plain constant or a matrix.
typedef struct item_t {
  const brolly_value_t* value;  // of a matrix, its first part's values
  brolly_weight_t* weight;
  int64_t bytes;            // on the device
  brolly_weight_key_t key;  // if weights are shared
} item_t;

typedef struct loader_t {
  brolly_program_t* program;
  brolly_queue_t* queue;
  brolly_weight_index_t* index;  // NULL unless weights are shared
  item_t* items;
  size_t item_count;
  void* memory;
  void* staging;
  int64_t staging_bytes;
  uint64_t bytes_loaded;

  // The batch being put together. Each range holds a reference to its file.
  int64_t staged;
  brolly_file_range_t ranges[MAX_RANGES];
  size_t range_count;
  brolly_launch_list_t packs;
} loader_t;

static int64_t aligned(int64_t bytes) {
  return brolly_ceil_div(bytes, BROLLY_ALIGNMENT) * BROLLY_ALIGNMENT;
}

static int64_t bytes_of(const brolly_value_t* value) {
  return value ? (int64_t)value->constant.bytes : 0;
}

// What it takes in the staging area until it is converted.
static int64_t unconverted_bytes(const brolly_value_t* value) {
  return value && value->constant.is_narrowed ? (int64_t)brolly_stored_bytes(&value->constant) : 0;
}

static int64_t staged_bytes(const brolly_value_t* value) {
  return unconverted_bytes(value) + bytes_of(value);
}

static int64_t staged_filter_bytes(const brolly_value_t* filter) {
  return aligned(unconverted_bytes(filter)) + aligned(bytes_of(filter)) +
         aligned(bytes_of(filter->packing->factors));
}

// The parts that are staged together: gate and up, or one alone.
static int sides_of(const brolly_weight_t* weight) {
  return weight->format.gated || weight->stored.pairing == BROLLY_PAIRING_APART ? 2 : 1;
}

// What a row takes in the staging area, together with its twin in a gated matrix.
static int64_t staged_row_bytes(const brolly_weight_t* weight) {
  const brolly_weight_part_t* part = &weight->parts[0];
  int64_t stored =
      staged_bytes(part->values) + staged_bytes(part->scales) + staged_bytes(part->zero_points);
  int64_t bytes = brolly_ceil_div(stored, part->rows) * sides_of(weight);
  if (!brolly_is_transcoded(&weight->stored)) return bytes;
  brolly_row_bytes_t row = brolly_row_bytes(&weight->format);
  return bytes + (row.values + row.scales + row.zero_points) * (weight->format.gated ? 2 : 1);
}

// What a run takes besides its rows. Each range may be converted into another, and that one
// transcoded into a third. All are aligned.
static int64_t run_overhead(const brolly_weight_t* weight) {
  return (int64_t)3 * RANGES_IN_RUN * BROLLY_ALIGNMENT + aligned(bytes_of(weight->column_map));
}

// Runs are multiples of this, which keeps each expert whole.
static int64_t run_step(const brolly_weight_t* weight) {
  return weight->stored.packed_rows ? weight->stored.packed_rows : BROLLY_PACK_ROW_ALIGNMENT;
}

// A transposed matrix has no runs of rows in its file, so it is staged whole.
static int64_t shortest_run(const brolly_weight_t* weight, int64_t rows_left) {
  return weight->transposed ? rows_left : brolly_min(rows_left, run_step(weight));
}

static int compare_places(const void* file_a, uint64_t offset_a, const void* file_b,
                          uint64_t offset_b) {
  if (file_a != file_b) return (uintptr_t)file_a < (uintptr_t)file_b ? -1 : 1;
  return (offset_a > offset_b) - (offset_a < offset_b);
}

static int compare_items(const void* a, const void* b) {
  const brolly_constant_t* left = &((const item_t*)a)->value->constant;
  const brolly_constant_t* right = &((const item_t*)b)->value->constant;
  return compare_places(left->file, left->offset, right->file, right->offset);
}

static int compare_ranges(const void* a, const void* b) {
  const brolly_file_range_t* left = a;
  const brolly_file_range_t* right = b;
  return compare_places(left->file, left->offset, right->file, right->offset);
}

static brolly_status_t check_file(const brolly_value_t* value) {
  brolly_file_t* file;
  return value && value->constant.file ? brolly_weight_file_open(value, &file) : NULL;
}

static void** address_of(const loader_t* loader, const item_t* item) {
  if (item->weight) return &item->weight->packed;
  return &loader->program->usages[item->value->index].constant_address;
}

static void add_item(loader_t* loader, item_t item) {
  if (loader->index) {
    item.key = item.weight ? brolly_key_of_matrix(item.weight) : brolly_key_of_constant(item.value);
    *address_of(loader, &item) = brolly_weight_index_find(loader->index, &item.key);
  }
  if (!*address_of(loader, &item)) loader->items[loader->item_count++] = item;
}

static brolly_status_t add_matrix(loader_t* loader, brolly_weight_t* weight) {
  const brolly_target_t* target = &loader->program->target;
  if (!weight || weight->family) return NULL;
  for (int part = 0; part < weight->part_count; ++part) {
    BROLLY_TRY(check_file(weight->parts[part].values));
    BROLLY_TRY(check_file(weight->parts[part].scales));
    BROLLY_TRY(check_file(weight->parts[part].zero_points));
  }
  if (weight->stored.packed_rows) {
    brolly_choose_expert_layout(target, weight);
  } else {
    weight->family = brolly_choose_product_family(target, &weight->format);
  }
  int64_t bytes = weight->family->packed_bytes(target, &weight->format);
  add_item(loader, (item_t){weight->parts[0].values, weight, aligned(bytes)});
  return NULL;
}

// Lists what to load, and finds any bad file before memory is spent.
static brolly_status_t collect_items(loader_t* loader) {
  const brolly_program_t* program = loader->program;
  for (int32_t index = 0; index < program->graph->value_count; ++index) {
    const brolly_value_t* value = program->usages[index].value;
    if (!value || !value->is_constant || value->on_host) continue;
    BROLLY_TRY(check_file(value));
    int64_t bytes = value->packing
                        ? brolly_packed_filter_bytes(&program->target, &value->packing->filter)
                        : bytes_of(value);
    add_item(loader, (item_t){value, NULL, aligned(bytes)});
  }
  BROLLY_FOR_NODES(node, program->graph) {
    BROLLY_TRY(add_matrix(loader, node->weight));
    BROLLY_TRY(add_matrix(loader, node->second_weight));
  }
  qsort(loader->items, loader->item_count, sizeof(item_t), compare_items);
  return NULL;
}

// Where memory is short, smaller batches only take longer.
static brolly_status_t allocate_staging(loader_t* loader, int64_t least, int64_t most) {
  const brolly_program_t* program = loader->program;
  int64_t batch = program->target.kind == BROLLY_TARGET_CPU ? CPU_STAGING_BYTES : GPU_STAGING_BYTES;
  loader->staging_bytes = brolly_min(brolly_max(least, batch), most);
  brolly_status_t status =
      brolly_workspace_allocate(program->workspace, loader->staging_bytes, &loader->staging);
  if (!status || loader->staging_bytes <= least) return status;
  brolly_status_free(status);
  loader->staging_bytes = least;
  return brolly_workspace_allocate(program->workspace, least, &loader->staging);
}

static brolly_status_t allocate_memory(loader_t* loader) {
  brolly_program_t* program = loader->program;
  size_t total = BROLLY_ALIGNMENT;
  int64_t all_staged = 0;
  int64_t enough = 0;
  for (size_t index = 0; index < loader->item_count; ++index) {
    const brolly_weight_t* weight = loader->items[index].weight;
    if (!brolly_checked_add(total, (size_t)loader->items[index].bytes, &total) ||
        total > INT64_MAX) {
      return brolly_error(BROLLY_OUT_OF_MEMORY, "out of memory: the weights are too large");
    }
    const brolly_value_t* value = loader->items[index].value;
    if (!weight) {
      int64_t bytes =
          value->packing ? staged_filter_bytes(value) : aligned(unconverted_bytes(value));
      enough = brolly_max(enough, value->packing ? bytes : brolly_min(bytes, MIN_CONVERTED_BYTES));
      all_staged = brolly_min(all_staged + bytes, INT64_MAX / 2);
    }
    for (int part = 0; weight && part < weight->part_count; ++part) {
      int64_t run = shortest_run(weight, weight->parts[part].rows);
      enough = brolly_max(enough, run * staged_row_bytes(weight) + run_overhead(weight));
      all_staged = brolly_min(
          all_staged + weight->parts[part].rows * staged_row_bytes(weight) + run_overhead(weight),
          INT64_MAX / 2);
    }
  }
  program->weight_bytes = total;
  brolly_status_t status =
      brolly_workspace_allocate(program->workspace, (int64_t)total, &loader->memory);
  if (!status && all_staged) status = allocate_staging(loader, enough, all_staged);
  return brolly_status_prefix(status, "loading %zu MiB of weights", total >> 20);
}

static void clear_batch(loader_t* loader) {
  for (size_t index = 0; index < loader->range_count; ++index) {
    brolly_file_release(loader->ranges[index].file);
  }
  loader->range_count = 0;
  loader->packs.count = 0;
  loader->staged = 0;
}

// The queue's order protects the staging area, so the next batch is read while this one is packed.
static brolly_status_t flush(loader_t* loader) {
  qsort(loader->ranges, loader->range_count, sizeof(*loader->ranges), compare_ranges);
  BROLLY_TRY(
      brolly_status_prefix(brolly_direct_read(loader->queue, loader->ranges, loader->range_count),
                           "reading the weight file"));
  BROLLY_TRY(brolly_direct_launch(loader->queue, loader->packs.launches, loader->packs.count));
  clear_batch(loader);
  return NULL;
}

static brolly_status_t transfer_stored(loader_t* loader, const brolly_value_t* value,
                                       int64_t offset, int64_t bytes, void* target) {
  const brolly_constant_t* constant = &value->constant;
  loader->bytes_loaded += (uint64_t)bytes;
  if (!constant->file) {
    return brolly_direct_copy(loader->queue, BROLLY_HOST_TO_DEVICE, target,
                              brolly_offset(constant->data, offset), (size_t)bytes);
  }
  brolly_file_t* file;
  BROLLY_TRY(brolly_weight_file_open(value, &file));
  brolly_file_retain(file);
  loader->ranges[loader->range_count++] =
      (brolly_file_range_t){file, constant->offset + (uint64_t)offset, (uint64_t)bytes, target};
  return NULL;
}

static void* take_staging(loader_t* loader, int64_t bytes) {
  void* start = brolly_offset(loader->staging, loader->staged);
  loader->staged += aligned(bytes);
  return start;
}

// The range counts bytes of the value's own type. The batch has room for converting it.
static brolly_status_t transfer(loader_t* loader, const brolly_value_t* value, int64_t offset,
                                int64_t bytes, void* target) {
  if (!value->constant.is_narrowed) return transfer_stored(loader, value, offset, bytes, target);
  int64_t count = bytes / (int64_t)sizeof(uint16_t);
  brolly_tensor_t stored = {take_staging(loader, 2 * bytes), count, BROLLY_TYPE_F32, {1, {count}}};
  brolly_tensor_t converted = {target, count, value->type, stored.shape};
  BROLLY_TRY(transfer_stored(loader, value, 2 * offset, 2 * bytes, stored.data));
  brolly_emitter_t emitter = {.target = &loader->program->target, .list = &loader->packs};
  return brolly_emit_saturating_cast(&emitter, &stored, &converted);
}

static brolly_status_t stage_rows(loader_t* loader, const brolly_weight_t* weight,
                                  const brolly_weight_part_t* part, int64_t first, int64_t count,
                                  brolly_weight_rows_t* out_rows) {
  const brolly_value_t* sources[] = {part->values, part->scales, part->zero_points};
  void* targets[BROLLY_COUNT_OF(sources)] = {0};
  // The sources divide evenly into experts, or else into rows.
  int64_t unit = brolly_max(weight->stored.packed_rows, 1);
  for (size_t index = 0; index < BROLLY_COUNT_OF(sources); ++index) {
    if (!sources[index]) continue;
    int64_t unit_bytes = bytes_of(sources[index]) / (part->rows / unit);
    int64_t bytes = count / unit * unit_bytes;
    targets[index] = take_staging(loader, bytes);
    BROLLY_TRY(transfer(loader, sources[index], first / unit * unit_bytes, bytes, targets[index]));
  }
  *out_rows = (brolly_weight_rows_t){targets[0], targets[1], targets[2]};
  return NULL;
}

// How many of the rows left the batch has room for; 0 if it is full.
static int64_t next_run(const loader_t* loader, const brolly_weight_t* weight, int64_t rows_left) {
  int64_t room =
      (loader->staging_bytes - loader->staged - run_overhead(weight)) / staged_row_bytes(weight);
  if (loader->range_count + RANGES_IN_RUN > MAX_RANGES) return 0;
  if (room < shortest_run(weight, rows_left)) return 0;
  return room >= rows_left ? rows_left : room - room % run_step(weight);
}

// Replaces the staged rows with rows of the weight's format.
static brolly_status_t transcode_rows(loader_t* loader, brolly_emitter_t* emitter,
                                      const brolly_weight_t* weight, brolly_pack_t* pack) {
  brolly_row_bytes_t bytes = brolly_row_bytes(&weight->format);
  brolly_transcode_t transcode = {.format = weight->format, .stored = weight->stored};
  if (weight->column_map) {
    void* map = take_staging(loader, bytes_of(weight->column_map));
    BROLLY_TRY(transfer(loader, weight->column_map, 0, bytes_of(weight->column_map), map));
    transcode.column_map = map;
  }
  for (int side = 0; side <= weight->format.gated; ++side) {
    transcode.source[0] = pack->source[side];
    transcode.source[1] = pack->source[1];
    transcode.values = take_staging(loader, pack->row_count * bytes.values);
    transcode.scales = take_staging(loader, pack->row_count * bytes.scales);
    transcode.zero_points = take_staging(loader, pack->row_count * bytes.zero_points);
    BROLLY_TRY(brolly_emit_transcode(emitter, transcode, pack->row_count));
    pack->source[side] =
        (brolly_weight_rows_t){transcode.values, transcode.scales, transcode.zero_points};
  }
  return NULL;
}

static brolly_status_t load_part(loader_t* loader, const brolly_weight_t* weight,
                                 const brolly_weight_part_t* part, int32_t first_row) {
  brolly_emitter_t emitter = {.target = &loader->program->target, .list = &loader->packs};
  for (int64_t done = 0; done < part->rows;) {
    if (next_run(loader, weight, part->rows - done) == 0) BROLLY_TRY(flush(loader));
    int64_t count = next_run(loader, weight, part->rows - done);
    brolly_pack_t pack = {.format = weight->format,
                          .packed = weight->packed,
                          .row_stride = weight->transposed ? 1 : weight->format.k,
                          .column_stride = weight->transposed ? part->rows : 1,
                          .first_row = first_row + (int32_t)done,
                          .row_count = (int32_t)count};
    for (int side = 0; side < sides_of(weight); ++side) {
      BROLLY_TRY(stage_rows(loader, weight, part + side, done, count, &pack.source[side]));
    }
    if (brolly_is_transcoded(&weight->stored)) {
      BROLLY_TRY(transcode_rows(loader, &emitter, weight, &pack));
    }
    BROLLY_TRY(weight->family->emit_pack(&emitter, &pack));
    done += count;
  }
  return NULL;
}

static brolly_status_t load_filter(loader_t* loader, const brolly_value_t* value, void* address) {
  if (loader->staged + staged_filter_bytes(value) > loader->staging_bytes)
    BROLLY_TRY(flush(loader));
  const brolly_value_t* sources[] = {value, value->packing->factors};
  void* staged[BROLLY_COUNT_OF(sources)] = {0};
  for (size_t index = 0; index < BROLLY_COUNT_OF(sources) && sources[index]; ++index) {
    staged[index] = brolly_offset(loader->staging, loader->staged);
    loader->staged += aligned(bytes_of(sources[index]));
    BROLLY_TRY(transfer(loader, sources[index], 0, bytes_of(sources[index]), staged[index]));
  }
  brolly_emitter_t emitter = {.target = &loader->program->target, .list = &loader->packs};
  return brolly_emit_pack_filter(&emitter, &value->packing->filter, staged[0], staged[1], address);
}

static brolly_status_t load_narrowed(loader_t* loader, const brolly_value_t* value, void* address) {
  for (int64_t done = 0; done < bytes_of(value);) {
    int64_t room = (loader->staging_bytes - loader->staged) / BROLLY_ALIGNMENT * BROLLY_ALIGNMENT;
    int64_t bytes = brolly_min(room / 2, bytes_of(value) - done);
    if (bytes) BROLLY_TRY(transfer(loader, value, done, bytes, brolly_offset(address, done)));
    done += bytes;
    if (done < bytes_of(value)) BROLLY_TRY(flush(loader));
  }
  return NULL;
}

static brolly_status_t load_item(loader_t* loader, const item_t* item, void* address) {
  brolly_weight_t* weight = item->weight;
  *address_of(loader, item) = address;
  if (!weight) {
    if (loader->range_count == MAX_RANGES) BROLLY_TRY(flush(loader));
    if (item->value->packing) return load_filter(loader, item->value, address);
    if (item->value->constant.is_narrowed) return load_narrowed(loader, item->value, address);
    return transfer(loader, item->value, 0, bytes_of(item->value), address);
  }
  const brolly_weight_part_t* part = weight->parts;
  for (int32_t row = 0; row < weight->format.n; row += part->rows, ++part) {
    BROLLY_TRY(load_part(loader, weight, part, row));
  }
  return NULL;
}

static brolly_status_t load(loader_t* loader) {
  BROLLY_TRY(collect_items(loader));
  if (loader->item_count == 0) return NULL;
  BROLLY_TRY(allocate_memory(loader));
  BROLLY_TRY(brolly_queue_create(loader->program->device, NULL, &loader->queue));
  void* address = loader->memory;
  for (size_t index = 0; index < loader->item_count; ++index) {
    BROLLY_TRY(load_item(loader, &loader->items[index], address));
    address = brolly_offset(address, loader->items[index].bytes);
  }
  return flush(loader);
}

static brolly_status_t publish(const loader_t* loader) {
  for (size_t index = 0; loader->index && index < loader->item_count; ++index) {
    const item_t* item = &loader->items[index];
    BROLLY_TRY(brolly_weight_index_add(loader->index, &item->key, *address_of(loader, item)));
  }
  return NULL;
}

brolly_status_t brolly_program_load_weights(brolly_program_t* program) {
  uint64_t start = brolly_now();
  size_t most_items = (size_t)program->graph->value_count + 2 * (size_t)program->step_count;
  loader_t loader = {.program = program,
                     .index = brolly_workspace_weights(program->workspace),
                     .items = calloc(most_items + 1, sizeof(item_t))};
  brolly_status_t status = loader.items ? load(&loader) : brolly_out_of_host_memory();
  if (loader.queue) status = brolly_status_join(status, brolly_direct_finish(loader.queue));
  brolly_queue_release(loader.queue);
  clear_batch(&loader);
  brolly_workspace_free(program->workspace, loader.staging);
  if (status) brolly_workspace_free(program->workspace, loader.memory);
  if (!status) status = publish(&loader);
  free(loader.packs.launches);
  free(loader.items);
  brolly_weight_files_close(program->graph);
  brolly_arena_clear(&program->graph->until_loaded);
  brolly_count(BROLLY_COUNTER_WEIGHT_BYTES_LOADED, loader.bytes_loaded);
  brolly_trace((brolly_trace_event_t){"load", "load weights", .start = start, .end = brolly_now(),
                                      .bytes = loader.bytes_loaded});
  return status;
}
