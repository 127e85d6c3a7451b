// Makes one product of the projections that a layer takes of one input, and views of its result.
#include <string.h>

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

// The product that `value` is a view of, or whose view it rotates or appends to a past.
static brolly_node_t* find_projection(const brolly_value_t* value) {
  for (int step = 0; value && step < MAX_VIEWS; ++step) {
    const brolly_node_t* concat = brolly_producer(value, BROLLY_OP_CONCAT);
    bool takes_view = brolly_producer(value, BROLLY_OP_HALF_ROTATION) ||
                      brolly_producer(value, BROLLY_OP_REBATCH);
    if (!concat && !takes_view && !brolly_is_regrouping(value)) break;
    value = value->producer->inputs[concat ? 1 : 0];
  }
  return brolly_producer(value, BROLLY_OP_PRODUCT);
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

// `weight` holds all the projections' rows. They become views of one product, before `earliest`.
static brolly_status_t replace(brolly_graph_t* graph, const projections_t* set,
                               brolly_node_t* earliest, brolly_weight_t weight) {
  int64_t sizes[BROLLY_MAX_WEIGHT_PARTS];
  for (int slot = 0; slot < set->count; ++slot) sizes[slot] = set->products[slot]->weight->format.n;
  weight.format.n = (int32_t)set->rows;
  brolly_node_t merged = *set->products[0];
  BROLLY_TRY(brolly_graph_intern_weight(graph, &weight, &merged.weight));
  BROLLY_TRY(stack_biases(graph, set, &weight.format, &merged.inputs[BROLLY_PRODUCT_BIAS]));
  brolly_node_t split = {.op = BROLLY_OP_SPLIT, .name = merged.name};
  BROLLY_TRY(brolly_graph_compute(graph, earliest, merged, weight.format.type, &split.inputs[0]));
  BROLLY_TRY(brolly_constant_from_integers(graph, sizes, (size_t)set->count, &split.inputs[1]));
  for (int slot = 0; slot < set->count; ++slot) {
    split.params.split = (brolly_split_params_t){.axis = -1, .piece = slot, .pieces = set->count};
    brolly_graph_rewrite(graph, set->products[slot], split);
  }
  return NULL;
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

// The columns of two matrices of equally many rows, side by side, until the model is loaded.
static brolly_status_t join_columns(brolly_graph_t* graph, const brolly_value_t* left,
                                    const brolly_value_t* right, size_t rows,
                                    brolly_value_t** out_joined) {
  size_t bytes = left->constant.bytes + right->constant.bytes;
  char* joined = brolly_arena_allocate(&graph->until_loaded, 2, bytes);
  if (!joined) return brolly_out_of_host_memory();
  char* apart = joined + bytes;
  BROLLY_TRY(brolly_constant_read(left, 0, left->constant.bytes, apart));
  BROLLY_TRY(brolly_constant_read(right, 0, right->constant.bytes, apart + left->constant.bytes));
  size_t first = left->constant.bytes / rows;
  size_t second = right->constant.bytes / rows;
  for (size_t row = 0; row < rows; ++row) {
    memcpy(joined + row * (first + second), apart + row * first, first);
    memcpy(joined + row * (first + second) + first, apart + rows * first + row * second, second);
  }
  BROLLY_TRY(brolly_graph_add_value(graph, left->type, out_joined));
  (*out_joined)->name = left->name;
  (*out_joined)->shape = (brolly_shape_t){
      2,
      {(int64_t)rows,
       (brolly_shape_count(&left->shape) + brolly_shape_count(&right->shape)) / (int64_t)rows}};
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
  BROLLY_TRY(join_columns(graph, weight.parts[0].values, set.products[1]->weight->parts[0].values,
                          (size_t)weight.format.k, &weight.parts[0].values));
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

brolly_status_t brolly_merge_projections(brolly_graph_t* graph, brolly_node_t* node) {
  projections_t set = {node};
  if (node->op == BROLLY_OP_ATTENTION || node->op == BROLLY_OP_SDPA ||
      node->op == BROLLY_OP_PAGED_ATTENTION || node->op == BROLLY_OP_PACKED_ATTENTION) {
    for (int slot = 0; slot < 3; ++slot) {
      if (!add_projection(&set, find_projection(node->inputs[slot]), BROLLY_PACK_ROW_ALIGNMENT))
        return NULL;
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
