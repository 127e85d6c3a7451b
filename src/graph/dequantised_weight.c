#include "src/graph/dequantised_weight.h"

#include <string.h>

#include "kernels/elementwise/quantise_args.h"
#include "src/base/checked.h"
#include "src/graph/constant.h"
#include "src/graph/passes.h"

#define MIN_BLOCK 16
// For a matrix whose scales do not change along k.
#define WHOLE_ROW_BLOCK 128
// Rows that are written together, so that a [k, n] matrix is read in whole cache lines.
#define BAND_ROWS 64

// A matrix of n rows of k, as the model stores it.
typedef struct source_t {
  brolly_value_t* codes;
  const brolly_value_t* scales;  // NULL for ones, in fp32
  const brolly_value_t* zeros;
  brolly_weight_format_t format;
  brolly_type_t code_type;
  int64_t code_strides[2];   // from row to row, and from column to column
  int64_t scale_strides[2];  // from row to row, and from block to block
} source_t;

typedef struct brolly_rewritten_t {
  source_t source;
  brolly_weight_t weight;
  struct brolly_rewritten_t* next;
} rewritten_t;

static bool find_scale_layout(const brolly_quantise_params_t* params, int k_axis,
                              source_t* source) {
  const brolly_value_t* given = source->scales ? source->scales : source->zeros;
  brolly_weight_format_t* format = &source->format;
  int64_t count = given ? brolly_shape_count(&given->shape) : 1;
  if (source->zeros &&
      (int64_t)source->zeros->constant.bytes != brolly_ceil_div(count * format->bits, 8)) {
    return false;
  }
  format->block = WHOLE_ROW_BLOCK;
  if (count == 1) return true;
  if (params->axis < -2 || params->axis > 1) return false;
  bool is_along_k = brolly_wrap_axis(params->axis, 2) == k_axis;
  if (!params->block) {
    source->scale_strides[0] = 1;
    return !is_along_k && brolly_is_constant_vector(given, format->n);
  }
  if (!is_along_k || params->block < MIN_BLOCK || params->block > BROLLY_MAX_WEIGHT_EXTENT ||
      (params->block & (params->block - 1)) != 0) {
    return false;
  }
  format->block = (int32_t)params->block;
  int64_t blocks = brolly_ceil_div(format->k, format->block);
  source->scale_strides[0] = k_axis ? blocks : 1;
  source->scale_strides[1] = k_axis ? 1 : format->n;
  return given->shape.rank == 2 && given->shape.dims[k_axis] == blocks &&
         given->shape.dims[!k_axis] == format->n;
}

static bool find_source(const brolly_value_t* b, bool transposes, source_t* source) {
  const brolly_node_t* transpose = brolly_producer(b, BROLLY_OP_TRANSPOSE);
  if (brolly_is_matrix_transpose(transpose)) {
    b = transpose->inputs[0];
    transposes = !transposes;
  }
  const brolly_node_t* node = brolly_producer(b, BROLLY_OP_QUANTISE);
  if (!node) return false;
  const brolly_quantise_params_t* params = &node->params.quantise;
  *source = (source_t){0};
  source->codes = node->inputs[BROLLY_QUANTISE_X];
  source->scales = node->inputs[BROLLY_QUANTISE_SCALES];
  source->zeros = node->inputs[BROLLY_QUANTISE_ZEROS];
  source->code_type = params->code_type;
  if (!source->codes->is_constant || (source->scales && !source->scales->is_constant) ||
      (source->zeros && !source->zeros->is_constant)) {
    return false;
  }
  int rank = params->nibble_rank ? params->nibble_rank : source->codes->shape.rank;
  const int64_t* dims = params->nibble_rank ? params->nibble_dims : source->codes->shape.dims;
  if (rank != 2 || source->codes->constant.bytes == 0 ||
      brolly_type_size(source->codes->type) != 1 ||
      brolly_max(dims[0], dims[1]) > BROLLY_MAX_WEIGHT_EXTENT ||
      b->type != (source->scales ? source->scales->type : BROLLY_TYPE_F32)) {
    return false;
  }
  source->format = (brolly_weight_format_t){.n = (int32_t)dims[!transposes],
                                            .k = (int32_t)dims[transposes],
                                            .type = b->type,
                                            .bits = params->nibble_rank ? 4 : 8};
  source->code_strides[!transposes] = dims[1];
  source->code_strides[transposes] = 1;
  return find_scale_layout(params, transposes, source);
}

// Of the same codes.
static bool is_same_reading(const source_t* a, const source_t* b) {
  return a->scales == b->scales && a->zeros == b->zeros &&
         memcmp(&a->format, &b->format, sizeof(a->format)) == 0 &&
         memcmp(a->code_strides, b->code_strides, sizeof(a->code_strides)) == 0;
}

// NULL stays NULL.
static brolly_status_t bytes_of(const brolly_value_t* value, brolly_arena_t* arena,
                                const uint8_t** out_bytes) {
  *out_bytes = value ? value->constant.data : NULL;
  if (!value || !value->constant.file) return NULL;
  uint8_t* copy = brolly_arena_allocate(arena, value->constant.bytes, 1);
  if (!copy) return brolly_out_of_host_memory();
  *out_bytes = copy;
  return brolly_constant_read(value, 0, value->constant.bytes, copy);
}

static brolly_status_t make_rows(brolly_graph_t* graph, brolly_type_t type, int64_t rows,
                                 int64_t width, brolly_value_t** out_value, uint8_t** out_bytes) {
  size_t row_bytes = (size_t)width * (size_t)brolly_type_size(type);
  *out_bytes = brolly_arena_allocate(&graph->until_loaded, (size_t)rows, row_bytes);
  if (!*out_bytes) return brolly_out_of_host_memory();
  BROLLY_TRY(brolly_graph_add_value(graph, type, out_value));
  (*out_value)->shape = (brolly_shape_t){2, {rows, width}};
  (*out_value)->is_constant = true;
  (*out_value)->constant = (brolly_constant_t){*out_bytes, .bytes = (size_t)rows * row_bytes};
  return NULL;
}

// A weight's codes are unsigned, so signed ones move up by half their range. NULL holds zeros.
static int unsigned_code(const source_t* source, const uint8_t* codes, int64_t at) {
  int bits = source->format.bits;
  int code = !codes ? 0 : (bits == 8 ? codes[at] : brolly_nibble(codes, BROLLY_TYPE_U8, at));
  return source->code_type == BROLLY_TYPE_I8 ? code ^ 1 << (bits - 1) : code;
}

static void put_code(uint8_t* row, int bits, int64_t column, int code) {
  row[column * bits >> 3] |= (uint8_t)(code << (column * bits & 7));
}

static brolly_status_t rewrite_codes(brolly_graph_t* graph, const source_t* source,
                                     brolly_arena_t* scratch, brolly_weight_part_t* part) {
  const brolly_weight_format_t format = source->format;
  int64_t row_bytes = brolly_ceil_div(format.k, format.block) * format.block * format.bits / 8;
  const uint8_t* from;
  uint8_t* to;
  BROLLY_TRY(bytes_of(source->codes, scratch, &from));
  BROLLY_TRY(make_rows(graph, BROLLY_TYPE_U8, format.n, row_bytes, &part->values, &to));
  int64_t band = source->code_strides[0] == 1 ? BAND_ROWS : 1;
  for (int64_t first = 0; first < format.n; first += band) {
    for (int64_t column = 0; column < format.k; ++column) {
      for (int64_t row = first; row < brolly_min(first + band, format.n); ++row) {
        int64_t at = row * source->code_strides[0] + column * source->code_strides[1];
        put_code(to + row * row_bytes, format.bits, column, unsigned_code(source, from, at));
      }
    }
  }
  return NULL;
}

// Zero points that all have the default value are left out, which the kernels are quicker for.
static brolly_status_t rewrite_scales(brolly_graph_t* graph, const source_t* source,
                                      brolly_arena_t* scratch, brolly_weight_part_t* part) {
  static const float one = 1.0f;
  const brolly_weight_format_t format = source->format;
  int64_t blocks = brolly_ceil_div(format.k, format.block);
  int64_t zero_bytes = brolly_ceil_div(blocks * format.bits, 8);
  int64_t size = brolly_type_size(format.type);
  const uint8_t* scales;
  const uint8_t* zeros;
  uint8_t* new_scales;
  uint8_t* new_zeros;
  BROLLY_TRY(bytes_of(source->scales, scratch, &scales));
  BROLLY_TRY(bytes_of(source->zeros, scratch, &zeros));
  BROLLY_TRY(make_rows(graph, format.type, format.n, blocks, &part->scales, &new_scales));
  BROLLY_TRY(
      make_rows(graph, BROLLY_TYPE_U8, format.n, zero_bytes, &part->zero_points, &new_zeros));
  bool is_symmetric = true;
  for (int64_t row = 0; row < format.n; ++row) {
    for (int64_t block = 0; block < blocks; ++block) {
      int64_t at = row * source->scale_strides[0] + block * source->scale_strides[1];
      const void* scale = scales ? scales + at * size : (const void*)&one;
      memcpy(new_scales + (row * blocks + block) * size, scale, (size_t)size);
      int zero = unsigned_code(source, zeros, at);
      put_code(new_zeros + row * zero_bytes, format.bits, block, zero);
      is_symmetric &= zero == 1 << (format.bits - 1);
    }
  }
  if (is_symmetric) part->zero_points = NULL;
  return NULL;
}

brolly_status_t brolly_dequantised_weight(brolly_graph_t* graph, const brolly_value_t* b,
                                          bool transposes, const brolly_weight_t** out_weight) {
  *out_weight = NULL;
  source_t source;
  if (!find_source(b, transposes, &source)) return NULL;
  brolly_value_t* codes = source.codes;
  // ORT gives each consumer a DequantizeLinear of its own.
  for (const rewritten_t* known = codes->rewritten; known; known = known->next) {
    if (!is_same_reading(&known->source, &source)) continue;
    *out_weight = &known->weight;
    return NULL;
  }
  rewritten_t* fresh = brolly_graph_allocate(graph, 1, sizeof(*fresh));
  if (!fresh) return brolly_out_of_host_memory();
  brolly_weight_part_t* part = fresh->weight.parts;
  brolly_arena_t scratch = {0};
  brolly_status_t status = rewrite_codes(graph, &source, &scratch, part);
  if (!status) status = rewrite_scales(graph, &source, &scratch, part);
  brolly_arena_clear(&scratch);
  BROLLY_TRY(status);
  fresh->source = source;
  fresh->weight.format = source.format;
  fresh->weight.format.has_zero_points = part->zero_points != NULL;
  fresh->next = codes->rewritten;
  codes->rewritten = fresh;
  *out_weight = &fresh->weight;
  return NULL;
}
