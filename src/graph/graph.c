#include "src/graph/graph.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "src/graph/weight_file.h"

brolly_status_t brolly_out_of_host_memory(void) {
  return brolly_error(BROLLY_OUT_OF_MEMORY, "out of host memory");
}

brolly_status_t brolly_graph_create(const char* model_path, brolly_graph_t** out_graph) {
  *out_graph = NULL;
  brolly_graph_t* graph = calloc(1, sizeof(*graph));
  if (!graph) return brolly_out_of_host_memory();
  graph->model_path = brolly_graph_text(graph, "%s", model_path ? model_path : "");
  if (!graph->model_path) {
    brolly_graph_destroy(graph);
    return brolly_out_of_host_memory();
  }
  *out_graph = graph;
  return NULL;
}

// NOLINTNEXTLINE(misc-no-recursion): the importer bounds the nesting of loops.
void brolly_graph_destroy(brolly_graph_t* graph) {
  if (!graph) return;
  for (brolly_loop_t* loop = graph->loops; loop; loop = loop->next)
    brolly_graph_destroy(loop->body);
  brolly_weight_files_close(graph);
  brolly_arena_clear(&graph->until_loaded);
  brolly_arena_clear(&graph->arena);
  free(graph);
}

void* brolly_graph_allocate(brolly_graph_t* graph, size_t count, size_t size) {
  return brolly_arena_allocate(&graph->arena, count, size);
}

const char* brolly_graph_text(brolly_graph_t* graph, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(NULL, 0, format, arguments);
  va_end(arguments);
  char* text = length < 0 ? NULL : brolly_graph_allocate(graph, (size_t)length + 1, 1);
  if (!text) return NULL;
  va_start(arguments, format);
  (void)vsnprintf(text, (size_t)length + 1, format, arguments);
  va_end(arguments);
  return text;
}

brolly_status_t brolly_graph_add_value(brolly_graph_t* graph, brolly_type_t type,
                                       brolly_value_t** out_value) {
  *out_value = NULL;
  if (graph->value_count == BROLLY_MAX_VALUES) {
    return brolly_error(BROLLY_OUT_OF_RANGE, "the graph has more than %d values",
                        BROLLY_MAX_VALUES);
  }
  brolly_value_t* value = brolly_graph_allocate(graph, 1, sizeof(*value));
  if (!value) return brolly_out_of_host_memory();
  *value = (brolly_value_t){
      .name = "", .type = type, .shape.rank = BROLLY_UNKNOWN, .index = graph->value_count++};
  *out_value = value;
  return NULL;
}

static void use_inputs(const brolly_node_t* node) {
  for (int slot = 0; slot < BROLLY_MAX_NODE_INPUTS; ++slot) {
    if (node->inputs[slot]) ++node->inputs[slot]->uses;
  }
}

brolly_status_t brolly_graph_insert(brolly_graph_t* graph, brolly_node_t* before,
                                    const brolly_node_t* node) {
  brolly_node_t* copy = brolly_graph_allocate(graph, 1, sizeof(*copy));
  if (!copy) return brolly_out_of_host_memory();
  *copy = *node;
  copy->origin = node->name;
  copy->heir = NULL;
  use_inputs(copy);
  for (int slot = 0; slot < BROLLY_MAX_NODE_OUTPUTS; ++slot) {
    if (copy->outputs[slot]) copy->outputs[slot]->producer = copy;
  }
  copy->next = before;
  copy->previous = before ? before->previous : graph->last;
  *(copy->previous ? &copy->previous->next : &graph->first) = copy;
  *(before ? &before->previous : &graph->last) = copy;
  return NULL;
}

brolly_status_t brolly_graph_compute(brolly_graph_t* graph, brolly_node_t* before,
                                     brolly_node_t node, brolly_type_t type,
                                     brolly_value_t** out_value) {
  BROLLY_TRY(brolly_graph_add_value(graph, type, &node.outputs[0]));
  *out_value = node.outputs[0];
  return brolly_graph_insert(graph, before, &node);
}

static bool is_unused(const brolly_node_t* node) {
  for (int slot = 0; slot < BROLLY_MAX_NODE_OUTPUTS; ++slot) {
    if (node->outputs[slot] && node->outputs[slot]->uses) return false;
  }
  return true;
}

// Removed nodes wait on a stack, linked by `previous`, for their inputs to be let go. Recursion
// would be as deep as the graph is long.
static void unlink_node(brolly_graph_t* graph, brolly_node_t* node, brolly_node_t** stack) {
  *(node->previous ? &node->previous->next : &graph->first) = node->next;
  *(node->next ? &node->next->previous : &graph->last) = node->previous;
  node->previous = *stack;
  *stack = node;
}

static void drop_use(brolly_graph_t* graph, brolly_value_t* value, brolly_node_t** stack) {
  if (value && --value->uses == 0 && value->producer && is_unused(value->producer)) {
    unlink_node(graph, value->producer, stack);
  }
}

static void drain(brolly_graph_t* graph, brolly_node_t* stack, brolly_node_t* heir) {
  while (stack) {
    brolly_node_t* node = stack;
    stack = node->previous;
    node->heir = heir;
    node->previous = graph->removed;
    graph->removed = node;
    for (int slot = 0; slot < BROLLY_MAX_NODE_INPUTS; ++slot) {
      drop_use(graph, node->inputs[slot], &stack);
    }
  }
}

static void remove_node(brolly_graph_t* graph, brolly_node_t* node, brolly_node_t* heir) {
  brolly_node_t* stack = NULL;
  unlink_node(graph, node, &stack);
  drain(graph, stack, heir);
}

void brolly_graph_set_input(brolly_graph_t* graph, brolly_node_t* node, int slot,
                            brolly_value_t* value) {
  if (value) ++value->uses;
  brolly_node_t* stack = NULL;
  const brolly_value_t* old = node->inputs[slot];
  bool is_remade = old && value && value->producer && value->index > old->index;
  drop_use(graph, node->inputs[slot], &stack);
  node->inputs[slot] = value;
  drain(graph, stack, is_remade ? value->producer : node);
}

void brolly_graph_rewrite(brolly_graph_t* graph, brolly_node_t* node, brolly_node_t replacement) {
  // A value that only changes slots must not pass through zero uses.
  use_inputs(&replacement);
  for (int slot = 0; slot < BROLLY_MAX_NODE_INPUTS; ++slot) {
    brolly_graph_set_input(graph, node, slot, NULL);
    node->inputs[slot] = replacement.inputs[slot];
  }
  node->op = replacement.op;
  node->name = replacement.name;
  node->weight = replacement.weight;
  node->second_weight = replacement.second_weight;
  node->params = replacement.params;
}

void brolly_graph_prune(brolly_graph_t* graph) {
  BROLLY_FOR_NODES(node, graph) {
    if (is_unused(node)) remove_node(graph, node, NULL);
  }
}

void brolly_graph_hand_over(brolly_graph_t* graph, brolly_node_t* node, brolly_node_t* heir,
                            int slot) {
  if (heir->outputs[slot]) heir->outputs[slot]->producer = NULL;
  heir->outputs[slot] = node->outputs[0];
  heir->outputs[slot]->producer = heir;
  remove_node(graph, node, heir);
}

void brolly_graph_make_constant(brolly_graph_t* graph, brolly_node_t* node,
                                const brolly_shape_t* shape, brolly_constant_t constant) {
  brolly_value_t* value = node->outputs[0];
  value->producer = NULL;
  value->is_constant = true;
  value->shape = *shape;
  value->constant = constant;
  if (!value->name[0]) value->name = node->name;
  remove_node(graph, node, NULL);
}

static bool same_weight(const brolly_weight_t* a, const brolly_weight_t* b) {
  if (memcmp(&a->format, &b->format, sizeof(a->format)) != 0) return false;
  if (memcmp(&a->stored, &b->stored, sizeof(a->stored)) != 0) return false;
  if (a->column_map != b->column_map) return false;
  if (a->transposed != b->transposed || a->part_count != b->part_count) return false;
  for (int index = 0; index < a->part_count; ++index) {
    const brolly_weight_part_t* left = &a->parts[index];
    const brolly_weight_part_t* right = &b->parts[index];
    if (left->values != right->values || left->scales != right->scales ||
        left->zero_points != right->zero_points) {
      return false;
    }
  }
  return true;
}

brolly_status_t brolly_graph_intern_weight(brolly_graph_t* graph, const brolly_weight_t* weight,
                                           brolly_weight_t** out_weight) {
  brolly_value_t* values = weight->parts[0].values;
  for (*out_weight = values->weights; *out_weight; *out_weight = (*out_weight)->next) {
    if (same_weight(*out_weight, weight)) return NULL;
  }
  brolly_weight_t* copy = brolly_graph_allocate(graph, 1, sizeof(*copy));
  if (!copy) return brolly_out_of_host_memory();
  *copy = *weight;
  copy->next = values->weights;
  values->weights = copy;
  *out_weight = copy;
  return NULL;
}
