// Makes one product of the projections that a layer takes of one input, and views of its result.
#include <stdlib.h>
#include <string.h>

#include "src/base/checked.h"
#include "src/graph/codes.h"
#include "src/graph/constant.h"
#include "src/graph/passes.h"

// The limits keep each match short, however long a chain the graph has.
enum { MAX_VIEWS = 8, MAX_DISTANCE = 1024 };
// Of a weight that is copied to join another.
#define MAX_JOINED_BYTES (4 << 20)

// Products that the same node reads.
typedef struct projections_t {
  const brolly_node_t* reader;
  brolly_node_t* products[BROLLY_MAX_WEIGHT_PARTS];
  int count;
  int64_t rows;
} projections_t;

// What `value` is a view of, or rotates a view of, or appends a view of to a past.
static const brolly_value_t* behind_views(const brolly_value_t* value) {
  for (int step = 0; value && step < MAX_VIEWS; ++step) {
    const brolly_node_t* concat = brolly_producer(value, BROLLY_OP_CONCAT);
    bool takes_view = brolly_producer(value, BROLLY_OP_HALF_ROTATION) ||
                      brolly_producer(value, BROLLY_OP_REBATCH);
    if (!concat && !takes_view && !brolly_is_regrouping(value)) break;
    value = value->producer->inputs[concat ? 1 : 0];
  }
  return value;
}

static brolly_node_t* find_projection(const brolly_value_t* value) {
  return brolly_producer(behind_views(value), BROLLY_OP_PRODUCT);
}

// NULL unless all are different, and near their reader.
static brolly_node_t* find_earliest(const projections_t* set) {
  int found = 0;
  brolly_node_t* node = set->reader->previous;
  for (int distance = 0; node && distance < MAX_DISTANCE; ++distance, node = node->previous) {
    found += node == set->products[0] || node == set->products[1] || node == set->products[2];
    if (found == set->count) return node;
  }
  return NULL;
}

// Returns whether `product`, which may be NULL, can follow the others if its first row must be a
// multiple of `alignment`.
static bool add_projection(projections_t* set, brolly_node_t* product, int alignment) {
  if (!product || !brolly_are_sibling_products(product, set->count ? set->products[0] : product) ||
      product->inputs[BROLLY_PRODUCT_RESIDUAL] || product->params.product.activation.kind ||
      set->rows % alignment != 0 ||
      set->rows + product->weight->format.n > BROLLY_MAX_WEIGHT_EXTENT) {
    return false;
  }
  set->products[set->count++] = product;
  set->rows += product->weight->format.n;
  return true;
}

// A product without a bias contributes zeros. NULL if none has one.
static brolly_status_t stack_biases(brolly_graph_t* graph, const projections_t* set,
                                    const brolly_weight_format_t* format,
                                    brolly_value_t** out_bias) {
  *out_bias = NULL;
  void* data = NULL;
  size_t offset = 0;
  for (int slot = 0; slot < set->count; ++slot) {
    const brolly_value_t* bias = set->products[slot]->inputs[BROLLY_PRODUCT_BIAS];
    size_t bytes =
        (size_t)set->products[slot]->weight->format.n * (size_t)brolly_type_size(format->type);
    if (bias) {
      if (!data)
        BROLLY_TRY(brolly_constant_create(graph, format->type, format->n, out_bias, &data));
      BROLLY_TRY(brolly_constant_read(bias, 0, bytes, (char*)data + offset));
    }
    offset += bytes;
  }
  return NULL;
}

// The projections become views of `merged`, which goes before `earliest`.
static brolly_status_t make_views(brolly_graph_t* graph, const projections_t* set,
                                  brolly_node_t* earliest, brolly_node_t merged,
                                  const int64_t* sizes) {
  brolly_node_t split = {.op = BROLLY_OP_SPLIT, .name = merged.name};
  BROLLY_TRY(
      brolly_graph_compute(graph, earliest, merged, earliest->outputs[0]->type, &split.inputs[0]));
  BROLLY_TRY(brolly_constant_from_integers(graph, sizes, (size_t)set->count, &split.inputs[1]));
  for (int slot = 0; slot < set->count; ++slot) {
    split.params.split = (brolly_split_params_t){.axis = -1, .piece = slot, .pieces = set->count};
    brolly_graph_rewrite(graph, set->products[slot], split);
  }
  return NULL;
}

// `weight` holds all the projections' rows.
static brolly_status_t replace(brolly_graph_t* graph, const projections_t* set,
                               brolly_node_t* earliest, brolly_weight_t weight) {
  int64_t sizes[BROLLY_MAX_WEIGHT_PARTS];
  for (int slot = 0; slot < set->count; ++slot) sizes[slot] = set->products[slot]->weight->format.n;
  weight.format.n = (int32_t)set->rows;
  brolly_node_t merged = *set->products[0];
  BROLLY_TRY(brolly_graph_intern_weight(graph, &weight, &merged.weight));
  BROLLY_TRY(stack_biases(graph, set, &weight.format, &merged.inputs[BROLLY_PRODUCT_BIAS]));
  return make_views(graph, set, earliest, merged, sizes);
}

// The weights stay where they are, as the parts of one.
static brolly_status_t stack(brolly_graph_t* graph, const projections_t* set) {
  brolly_node_t* earliest = set->count > 1 ? find_earliest(set) : NULL;
  if (!earliest) return NULL;
  brolly_weight_t weight = *set->products[0]->weight;
  weight.part_count = set->count;
  for (int slot = 0; slot < set->count; ++slot)
    weight.parts[slot] = set->products[slot]->weight->parts[0];
  return replace(graph, set, earliest, weight);
}

// Copies the rows of `matrix` to rows that are `stride` bytes apart.
static brolly_status_t copy_rows(const brolly_value_t* matrix, size_t rows, char* to,
                                 size_t stride) {
  char* from = malloc(matrix->constant.bytes);
  if (!from) return brolly_out_of_host_memory();
  brolly_status_t status = brolly_constant_read(matrix, 0, matrix->constant.bytes, from);
  size_t bytes = matrix->constant.bytes / rows;
  for (size_t row = 0; !status && row < rows; ++row) {
    memcpy(to + row * stride, from + row * bytes, bytes);
  }
  free(from);
  return status;
}

// The columns of matrices of equally many rows, side by side, until the model is loaded.
static brolly_status_t join_columns(brolly_graph_t* graph, const brolly_value_t* const* matrices,
                                    int count, size_t rows, brolly_value_t** out_joined) {
  size_t bytes = 0;
  int64_t elements = 0;
  for (int slot = 0; slot < count; ++slot) {
    bytes += matrices[slot]->constant.bytes;
    elements += brolly_shape_count(&matrices[slot]->shape);
  }
  char* joined = brolly_arena_allocate(&graph->until_loaded, 1, bytes);
  if (!joined) return brolly_out_of_host_memory();
  size_t offset = 0;
  for (int slot = 0; slot < count; offset += matrices[slot++]->constant.bytes / rows) {
    BROLLY_TRY(copy_rows(matrices[slot], rows, joined + offset, bytes / rows));
  }
  BROLLY_TRY(brolly_graph_add_value(graph, matrices[0]->type, out_joined));
  (*out_joined)->name = matrices[0]->name;
  (*out_joined)->shape = (brolly_shape_t){2, {(int64_t)rows, elements / (int64_t)rows}};
  (*out_joined)->is_constant = true;
  (*out_joined)->constant = (brolly_constant_t){.data = joined, .bytes = bytes};
  return NULL;
}

// The two gates of linear attention have a row for each head, too few to be stacked. Gives the one
// product that then makes both, or NULL.
static brolly_status_t join_gates(brolly_graph_t* graph, const brolly_node_t* linear,
                                  brolly_node_t** out_product) {
  projections_t set = {linear};
  *out_product = NULL;
  for (int slot = BROLLY_LINEAR_DECAY; slot <= BROLLY_LINEAR_RATE; ++slot) {
    brolly_node_t* product = find_projection(linear->inputs[slot]);
    if (!add_projection(&set, product, 1) || product->weight->format.bits ||
        product->weight->stored.row_length || product->weight->format.k == 0 ||
        !product->weight->transposed ||
        product->weight->parts[0].values->constant.bytes > MAX_JOINED_BYTES) {
      return NULL;
    }
  }
  brolly_node_t* earliest = find_earliest(&set);
  if (!earliest) return NULL;
  brolly_weight_t weight = *set.products[0]->weight;
  weight.parts[0].rows = (int32_t)set.rows;
  const brolly_value_t* gates[] = {weight.parts[0].values,
                                   set.products[1]->weight->parts[0].values};
  BROLLY_TRY(join_columns(graph, gates, 2, (size_t)weight.format.k, &weight.parts[0].values));
  BROLLY_TRY(replace(graph, &set, earliest, weight));
  *out_product = earliest->inputs[0]->producer;
  return NULL;
}

// The product whose result is convolved and then split into queries, keys and values.
static brolly_node_t* find_mixed_projection(const brolly_value_t* query) {
  for (int step = 0;
       step < MAX_VIEWS && (brolly_is_regrouping(query) || brolly_producer(query, BROLLY_OP_SPLIT));
       ++step) {
    query = query->producer->inputs[0];
  }
  const brolly_node_t* conv = brolly_producer(query, BROLLY_OP_CAUSAL_CONV);
  return conv ? find_projection(conv->inputs[BROLLY_CAUSAL_X]) : NULL;
}

// A product of codes has these for each column, or one for all.
static const int COLUMN_SLOTS[] = {BROLLY_INTEGER_B_ZERO, BROLLY_INTEGER_B_SCALE,
                                   BROLLY_INTEGER_BIAS};

// Whether a product of codes, which may be NULL, is like `first` but for its columns. A weight that
// others use too would be on the device twice.
static bool can_join_codes(const brolly_node_t* product, const brolly_node_t* first) {
  if (!product) return false;
  const brolly_integer_params_t* params = &product->params.integer;
  const brolly_value_t* b = product->inputs[BROLLY_INTEGER_B];
  const brolly_value_t* first_b = first->inputs[BROLLY_INTEGER_B];
  if (!b->packing || b->shape.rank != 2 || b->uses != 1 || b->constant.bytes > MAX_JOINED_BYTES ||
      b->type != first_b->type || b->shape.dims[0] != first_b->shape.dims[0] ||
      params->transposes_b || params->activation.kind || params->inner_type ||
      params->scale != first->params.integer.scale || product->inputs[BROLLY_INTEGER_RESIDUAL] ||
      product->outputs[0]->type != first->outputs[0]->type) {
    return false;
  }
  brolly_node_t rest = *product;
  rest.inputs[BROLLY_INTEGER_B] = first->inputs[BROLLY_INTEGER_B];
  for (size_t index = 0; index < BROLLY_COUNT_OF(COLUMN_SLOTS); ++index) {
    const brolly_value_t* own = product->inputs[COLUMN_SLOTS[index]];
    brolly_value_t* other = rest.inputs[COLUMN_SLOTS[index]] = first->inputs[COLUMN_SLOTS[index]];
    if (!own && !other) continue;
    if (!own || !other || !own->is_constant || own->type != other->type) return false;
    bool is_single = brolly_is_one_number(own) && COLUMN_SLOTS[index] != BROLLY_INTEGER_BIAS;
    if (!is_single && !brolly_is_constant_vector(own, b->shape.dims[1])) return false;
  }
  return memcmp(rest.inputs, first->inputs, sizeof(rest.inputs)) == 0;
}

// A vector with the input in `slot` for every column of the products.
static brolly_status_t join_column_values(brolly_graph_t* graph, const projections_t* set,
                                          const int64_t* sizes, int slot,
                                          brolly_value_t** out_joined) {
  brolly_type_t type = set->products[0]->inputs[slot]->type;
  size_t size = (size_t)brolly_type_size(type);
  void* data;
  BROLLY_TRY(brolly_constant_create(graph, type, set->rows, out_joined, &data));
  char* to = data;
  for (int index = 0; index < set->count; ++index) {
    const brolly_value_t* part = set->products[index]->inputs[slot];
    size_t bytes = (size_t)sizes[index] * size;
    BROLLY_TRY(brolly_constant_read(part, 0, part->constant.bytes, to));
    for (size_t at = part->constant.bytes; at < bytes; at += size) memcpy(to + at, to, size);
    to += bytes;
  }
  return NULL;
}

// The queries, keys and values of a dynamically quantised model, which share their input's codes.
static brolly_status_t join_codes(brolly_graph_t* graph, const brolly_node_t* attention) {
  projections_t set = {attention, .count = 3};
  const brolly_value_t* weights[3];
  int64_t sizes[3];
  for (int slot = 0; slot < set.count; ++slot) {
    set.products[slot] =
        brolly_producer(behind_views(attention->inputs[slot]), BROLLY_OP_INTEGER_MATMUL);
    if (!can_join_codes(set.products[slot], set.products[0])) return NULL;
    weights[slot] = set.products[slot]->inputs[BROLLY_INTEGER_B];
    set.rows += sizes[slot] = weights[slot]->shape.dims[1];
  }
  brolly_node_t* earliest = find_earliest(&set);
  if (!earliest || set.rows > BROLLY_MAX_WEIGHT_EXTENT) return NULL;
  brolly_node_t merged = *set.products[0];
  brolly_value_t* b;
  BROLLY_TRY(join_columns(graph, weights, set.count, (size_t)weights[0]->shape.dims[0], &b));
  brolly_filter_t matrix = brolly_code_matrices(&b->shape, b->type, false);
  BROLLY_TRY(brolly_constant_packed(graph, b, &matrix, &merged.inputs[BROLLY_INTEGER_B]));
  for (size_t index = 0; index < BROLLY_COUNT_OF(COLUMN_SLOTS); ++index) {
    brolly_value_t** values = &merged.inputs[COLUMN_SLOTS[index]];
    if (*values) BROLLY_TRY(join_column_values(graph, &set, sizes, COLUMN_SLOTS[index], values));
  }
  for (int slot = 1; slot < set.count; ++slot) {
    merged.params.integer.b_is_symmetric &= set.products[slot]->params.integer.b_is_symmetric;
  }
  return make_views(graph, &set, earliest, merged, sizes);
}

brolly_status_t brolly_merge_projections(brolly_graph_t* graph, brolly_node_t* node) {
  projections_t set = {node};
  if (node->op == BROLLY_OP_ATTENTION || node->op == BROLLY_OP_SDPA ||
      node->op == BROLLY_OP_PAGED_ATTENTION || node->op == BROLLY_OP_PACKED_ATTENTION) {
    for (int slot = 0; slot < 3; ++slot) {
      if (!add_projection(&set, find_projection(node->inputs[slot]), BROLLY_PACK_ROW_ALIGNMENT))
        return join_codes(graph, node);
    }
  } else if (node->op == BROLLY_OP_LINEAR_ATTENTION) {
    brolly_node_t* products[] = {find_mixed_projection(node->inputs[BROLLY_LINEAR_QUERY]),
                                 find_projection(node->inputs[BROLLY_LINEAR_NORM_GATE]), NULL};
    BROLLY_TRY(join_gates(graph, node, &products[2]));
    for (int slot = 0; slot < 3; ++slot)
      add_projection(&set, products[slot], BROLLY_PACK_ROW_ALIGNMENT);
  }
  return stack(graph, &set);
}
