#include "src/onnx/import.h"

#include <stdio.h>
#include <string.h>

#include "src/base/checked.h"
#include "src/graph/passes.h"
#include "src/onnx/compile.h"
#include "src/onnx/lowering.h"
#include "src/onnx/misread.h"
#include "src/prims/core/target.h"

typedef struct operator_t {
  const char* domain;
  const char* type;
  int32_t first_version;
  int32_t last_version;
  size_t min_inputs;
  size_t max_inputs;
  brolly_lower_t* lower;
  int variant;
} operator_t;

static const operator_t operators[] = {
#define OPERATOR(domain, type, first_version, last_version, min_inputs, max_inputs, lower, \
                 variant)                                                                  \
  {domain,     type,       first_version,        last_version,                             \
   min_inputs, max_inputs, brolly_lower_##lower, variant},
#include "src/onnx/operators.inc"
#undef OPERATOR
};

typedef struct binding_t {
  const char* name;
  brolly_value_t* value;
  const brolly_onnx_value_t* initializer;  // that the value was made from, if any
} binding_t;

// What a name meant before a subgraph defined it.
typedef struct shadow_t {
  binding_t* binding;
  binding_t before;
  struct shadow_t* next;
} shadow_t;

typedef struct brolly_importer_t {
  brolly_graph_t* graph;
  brolly_arena_t temporaries;
  binding_t* bindings;  // open addressing, never more than half full
  size_t capacity;
  shadow_t* shadows;  // the newest first
  int depth;          // of the subgraph being lowered
  bool is_trial;      // a node is being tried alone, so nothing produces its inputs
  // Of the body of a loop.
  struct brolly_importer_t* outer;
  int outer_depth;
  brolly_capture_t* captures;
} importer_t;

static size_t count_names(const brolly_onnx_graph_t* description, int depth) {
  size_t names = description->input_count + description->output_count;
  for (size_t index = 0; index < description->node_count; ++index) {
    const brolly_onnx_node_t* node = &description->nodes[index];
    names += node->input_count + node->output_count;
    for (size_t at = 0; at < node->attribute_count && depth < BROLLY_MAX_SUBGRAPH_DEPTH; ++at) {
      if (node->attributes[at].kind != BROLLY_ONNX_ATTRIBUTE_GRAPH) continue;
      names += count_names(node->attributes[at].graph, depth + 1);
    }
  }
  return names;
}

static brolly_status_t make_bindings(importer_t* importer, const brolly_onnx_graph_t* description) {
  importer->capacity = 2 * count_names(description, 0) + 1;
  importer->bindings =
      brolly_arena_allocate(&importer->temporaries, importer->capacity, sizeof(binding_t));
  return importer->bindings ? NULL : brolly_out_of_host_memory();
}

static brolly_status_t start(importer_t* importer, const brolly_onnx_graph_t* description) {
  BROLLY_TRY(make_bindings(importer, description));
  return brolly_graph_create(description->model_path, &importer->graph);
}

// The name's place, which is empty if the name is new.
static binding_t* find_binding(const importer_t* importer, const char* name) {
  size_t at = brolly_hash_text(name) % importer->capacity;
  while (importer->bindings[at].name && strcmp(importer->bindings[at].name, name) != 0) {
    at = (at + 1) % importer->capacity;
  }
  importer->bindings[at].name = name;
  return &importer->bindings[at];
}

// An initializer whose name was free stays bound after its subgraph, so that a weight which two
// branches read is loaded once.
static brolly_status_t define(importer_t* importer, binding_t* binding, brolly_value_t* value,
                              const brolly_onnx_value_t* initializer) {
  if (importer->depth && (binding->value || !initializer)) {
    shadow_t* shadow = brolly_arena_allocate(&importer->temporaries, 1, sizeof(*shadow));
    if (!shadow) return brolly_out_of_host_memory();
    *shadow = (shadow_t){binding, *binding, importer->shadows};
    importer->shadows = shadow;
  }
  binding->value = value;
  binding->initializer = initializer;
  return NULL;
}

// Subgraphs may each have an initializer of their own under one name.
static bool is_same_initializer(const brolly_onnx_value_t* a, const brolly_onnx_value_t* b) {
  if (a->type != b->type || a->size != b->size || !a->location != !b->location) return false;
  brolly_shape_t left = brolly_described_shape(a);
  brolly_shape_t right = brolly_described_shape(b);
  if (!brolly_shape_equal(&left, &right)) return false;
  if (a->location) return a->offset == b->offset && strcmp(a->location, b->location) == 0;
  return a->data == b->data || a->size == 0 || memcmp(a->data, b->data, a->size) == 0;
}

static bool means(const importer_t* importer, const binding_t* binding,
                  const brolly_onnx_value_t* description) {
  if (!binding->value) return false;
  if (!description->is_constant) return true;
  if (!binding->initializer) return importer->depth == 0;
  return is_same_initializer(binding->initializer, description);
}

static brolly_status_t capture(importer_t* importer, brolly_value_t* outer,
                               brolly_value_t** out_value) {
  brolly_capture_t* link = brolly_graph_allocate(importer->graph, 1, sizeof(*link));
  if (!link) return brolly_out_of_host_memory();
  BROLLY_TRY(brolly_value_like(importer->graph, outer, out_value));
  *link = (brolly_capture_t){outer, *out_value, importer->captures};
  importer->captures = link;
  return NULL;
}

// A body cuts a tensor into a sequence for itself, since a piece is then a view of that tensor.
static brolly_status_t capture_cut(importer_t* importer, const brolly_value_t* sequence,
                                   brolly_value_t** out_value) {
  brolly_node_t cut = *sequence->producer;
  for (int slot = 0; slot < 2; ++slot) {
    BROLLY_TRY(capture(importer, cut.inputs[slot], &cut.inputs[slot]));
  }
  BROLLY_TRY(brolly_graph_compute(importer->graph, NULL, cut, sequence->type, out_value));
  return capture(importer, sequence->shapes, &(*out_value)->shapes);
}

// NOLINTNEXTLINE(misc-no-recursion): the nesting of subgraphs is bounded.
static brolly_status_t resolve(importer_t* importer, const brolly_onnx_value_t* description,
                               brolly_value_t** out_value) {
  binding_t* binding = find_binding(importer, description->name);
  *out_value = binding->value;
  if (means(importer, binding, description)) return NULL;
  if (!description->is_constant && importer->outer) {
    BROLLY_TRY(resolve(importer->outer, description, out_value));
    BROLLY_TRY(brolly_producer(*out_value, BROLLY_OP_CUT)
                   ? capture_cut(importer, *out_value, out_value)
                   : capture(importer, *out_value, out_value));
    return define(importer, binding, *out_value, NULL);
  }
  if (!description->is_constant && !importer->is_trial) {
    return BROLLY_MALFORMED("nothing before it produces '%s'", description->name);
  }
  BROLLY_TRY(brolly_import_value(importer->graph, description, out_value));
  return define(importer, binding, *out_value, description->is_constant ? description : NULL);
}

static brolly_status_t find_operator(const brolly_onnx_node_t* node,
                                     const operator_t** out_operator) {
  const char* domain = node->domain && strcmp(node->domain, "ai.onnx") != 0 ? node->domain : "";
  for (size_t index = 0; index < BROLLY_COUNT_OF(operators); ++index) {
    const operator_t* row = &operators[index];
    if (strcmp(row->type, node->op_type) != 0 || strcmp(row->domain, domain) != 0) continue;
    *out_operator = row;
    if (node->since_version >= row->first_version && node->since_version <= row->last_version) {
      return NULL;
    }
    return BROLLY_DECLINE("version %d of the operator is not supported, only %d to %d",
                          node->since_version, row->first_version, row->last_version);
  }
  return BROLLY_DECLINE("the operator %s%s%s is not supported", domain, domain[0] ? "." : "",
                        node->op_type);
}

// Few operators know the narrowest types, and the rest need not check for them.
static bool may_take(const operator_t* row, int32_t type) {
  if (type == BROLLY_ORT_FLOAT8_E8M0) return row->lower == brolly_lower_experts;
  if (type == BROLLY_TYPE_E4M3) {
    return row->lower == brolly_lower_experts || row->lower == brolly_lower_group_query_attention ||
           row->lower == brolly_lower_paged_attention;
  }
  return !brolly_onnx_is_nibble(type) || row->lower == brolly_lower_gather_block_quantized ||
         row->lower == brolly_lower_dequantise;
}

static brolly_status_t gather_inputs(importer_t* importer, const operator_t* row,
                                     const brolly_lowering_t* lowering) {
  const brolly_onnx_node_t* node = lowering->node;
  for (size_t slot = 0; slot < node->input_count; ++slot) {
    const brolly_onnx_value_t* input = &node->inputs[slot];
    if (!brolly_onnx_is_present(input)) continue;
    if (slot >= row->max_inputs) {
      return BROLLY_DECLINE("input %zu ('%s') is not supported", slot, input->name);
    }
    if (!may_take(row, input->type)) {
      return BROLLY_DECLINE("input %zu of type %s is not supported", slot,
                            brolly_type_name(input->type));
    }
    BROLLY_TRY(resolve(importer, input, &lowering->inputs[slot]));
    if (row->lower != brolly_lower_conv) {
      BROLLY_TRY(brolly_fold_dequantised(importer->graph, lowering->inputs[slot]));
    }
  }
  for (size_t slot = 0; slot < row->min_inputs; ++slot) {
    if (!lowering->inputs[slot]) return BROLLY_MALFORMED("input %zu is missing", slot);
  }
  return NULL;
}

static brolly_status_t bind_output(importer_t* importer, const brolly_lowering_t* lowering,
                                   size_t slot) {
  const brolly_onnx_value_t* output = &lowering->node->outputs[slot];
  brolly_value_t* value = lowering->outputs[slot];
  if (!brolly_onnx_is_present(output)) return NULL;
  if (!value) return BROLLY_DECLINE("output %zu ('%s') is not supported", slot, output->name);
  if (output->is_sequence != (value->shapes != NULL)) {
    return BROLLY_DECLINE(
        "output %zu ('%s') must be declared a sequence if, and only if, it is one", slot,
        output->name);
  }
  if ((output->type && output->type != (int32_t)value->type) || output->rank > BROLLY_MAX_RANK) {
    return BROLLY_DECLINE("output %zu ('%s') of type %s and rank %d is not supported", slot,
                          output->name, brolly_type_name(output->type), output->rank);
  }
  binding_t* binding = find_binding(importer, output->name);
  if (binding->value && !binding->initializer && !importer->depth && !importer->outer) {
    return BROLLY_MALFORMED("'%s' is defined twice", output->name);
  }
  BROLLY_TRY(define(importer, binding, value, NULL));
  if (!value->producer || value->name[0]) return NULL;
  if (output->rank >= 0) value->shape = brolly_described_shape(output);
  value->name = brolly_arena_copy_string(&importer->graph->arena, output->name);
  return value->name ? NULL : brolly_out_of_host_memory();
}

static brolly_value_t** make_slots(importer_t* importer, size_t count) {
  count = count > BROLLY_MAX_NODE_INPUTS ? count : BROLLY_MAX_NODE_INPUTS;
  return brolly_arena_allocate(&importer->temporaries, count, sizeof(brolly_value_t*));
}

brolly_status_t brolly_lower_constants(const brolly_lowering_t* lowering,
                                       brolly_folding_t folding) {
  if (lowering->is_trial || lowering->failure) return NULL;
  return brolly_fold_constants(lowering->graph, lowering->earlier, folding);
}

brolly_status_t brolly_lower_inner(brolly_lowering_t* lowering, brolly_inner_operator_t inner,
                                   brolly_value_t** out_values) {
  BROLLY_TRY(brolly_lower_constants(lowering, BROLLY_FOLD_BUT_WEIGHTS));
  const operator_t* row = operators;
  while (row->domain[0] || strcmp(row->type, inner.type) != 0) ++row;
  importer_t* importer = lowering->importer;
  brolly_onnx_value_t* inputs =
      brolly_arena_allocate(&importer->temporaries, inner.input_count, sizeof(*inputs));
  const brolly_onnx_node_t* outer = lowering->node;
  brolly_onnx_node_t node = {
      .op_type = inner.type,
      .since_version = row->last_version,
      .inputs = inputs,
      .input_count = inner.input_count,
      .outputs = &(brolly_onnx_value_t){.rank = -1},
      .output_count = 1,
      .attributes = inner.attributes ? inner.attributes : outer->attributes,
      .attribute_count = inner.attributes ? inner.attribute_count : outer->attribute_count};
  brolly_lowering_t part = {.graph = lowering->graph,
                            .node = &node,
                            .name = lowering->name,
                            .variant = row->variant,
                            .inputs = make_slots(importer, inner.input_count),
                            .outputs = out_values,
                            .is_trial = lowering->is_trial,
                            .earlier = lowering->earlier,
                            .importer = importer};
  if (!inputs || !part.inputs) return brolly_out_of_host_memory();
  for (size_t slot = 0; slot < inner.input_count; ++slot) {
    brolly_value_t* value = part.inputs[slot] = inner.inputs[slot];
    if (!value) continue;
    inputs[slot] = (brolly_onnx_value_t){value->name, (int32_t)value->type, value->shape.rank,
                                         value->shape.dims};
  }
  brolly_status_t status = row->lower(&part);
  if (!inner.attributes) lowering->attributes_read |= part.attributes_read;
  return brolly_status_join(part.failure, status);
}

static brolly_status_t lower_node(importer_t* importer, const brolly_onnx_node_t* node,
                                  const char* name) {
  const operator_t* row = NULL;
  BROLLY_TRY(find_operator(node, &row));
  if (node->attribute_count > BROLLY_MAX_ATTRIBUTES) return BROLLY_DECLINE("too many attributes");
  brolly_lowering_t lowering = {.graph = importer->graph,
                                .node = node,
                                .name = name,
                                .variant = row->variant,
                                .inputs = make_slots(importer, node->input_count),
                                .outputs = make_slots(importer, node->output_count),
                                .is_trial = importer->is_trial,
                                .earlier = importer->graph->last,
                                .importer = importer};
  if (!lowering.inputs || !lowering.outputs) return brolly_out_of_host_memory();
  BROLLY_TRY(gather_inputs(importer, row, &lowering));
  brolly_status_t status = row->lower(&lowering);
  BROLLY_TRY(brolly_status_join(lowering.failure, status));
  for (size_t index = 0; index < node->attribute_count; ++index) {
    if (lowering.attributes_read >> index & 1) continue;
    return BROLLY_DECLINE("the attribute %s is not supported", node->attributes[index].name);
  }
  for (size_t slot = 0; slot < node->output_count; ++slot) {
    BROLLY_TRY(bind_output(importer, &lowering, slot));
  }
  return brolly_lower_constants(&lowering, BROLLY_FOLD_BUT_WEIGHTS);
}

const char* brolly_onnx_label(brolly_arena_t* arena, const brolly_onnx_node_t* node) {
  bool is_named = node->name && node->name[0];
  bool has_output = node->output_count && brolly_onnx_is_present(&node->outputs[0]);
  const char* name = is_named ? node->name : (has_output ? node->outputs[0].name : "");
  size_t size = strlen(node->op_type) + strlen(name) + sizeof(" node that makes ''");
  char* label = brolly_arena_allocate(arena, size, 1);
  if (label) {
    (void)snprintf(label, size, "%s node %s'%s'", node->op_type, is_named ? "" : "that makes ",
                   name);
  }
  return label;
}

static brolly_status_t lower_nodes(importer_t* importer, const brolly_onnx_graph_t* description) {
  for (size_t index = 0; index < description->node_count; ++index) {
    const char* name = brolly_onnx_label(&importer->graph->arena, &description->nodes[index]);
    if (!name) return brolly_out_of_host_memory();
    const brolly_onnx_node_t* node = &description->nodes[index];
    brolly_status_t status = brolly_forbid_misreading(node, lower_node(importer, node, name));
    BROLLY_TRY(brolly_status_prefix(status, "%s", name));
  }
  return NULL;
}

static brolly_status_t lower_nested(importer_t* importer, const brolly_onnx_graph_t* subgraph,
                                    brolly_value_t** out_values) {
  if (importer->outer_depth + importer->depth > BROLLY_MAX_SUBGRAPH_DEPTH) {
    return BROLLY_DECLINE("subgraphs nest more than %d deep", BROLLY_MAX_SUBGRAPH_DEPTH);
  }
  BROLLY_TRY(lower_nodes(importer, subgraph));
  for (size_t index = 0; index < subgraph->output_count; ++index) {
    const brolly_onnx_value_t* output = &subgraph->outputs[index];
    if (!brolly_onnx_is_present(output) || brolly_onnx_is_coded(output->type)) {
      return BROLLY_DECLINE("output %zu is not a tensor of whole bytes", index);
    }
    BROLLY_TRY(resolve(importer, output, &out_values[index]));
  }
  return NULL;
}

brolly_status_t brolly_lower_body(const brolly_lowering_t* lowering,
                                  const brolly_onnx_graph_t* subgraph, brolly_graph_t* body,
                                  brolly_value_t* const* arguments, brolly_value_t** out_values,
                                  brolly_capture_t** out_captures) {
  importer_t* outer = lowering->importer;
  importer_t importer = {.graph = body,
                         .is_trial = outer->is_trial,
                         .outer = outer,
                         .outer_depth = outer->outer_depth + outer->depth + 1};
  brolly_status_t status = make_bindings(&importer, subgraph);
  for (size_t index = 0; !status && index < subgraph->input_count; ++index) {
    if (!brolly_onnx_is_present(&subgraph->inputs[index])) continue;
    find_binding(&importer, subgraph->inputs[index].name)->value = arguments[index];
  }
  if (!status) status = lower_nested(&importer, subgraph, out_values);
  brolly_arena_clear(&importer.temporaries);
  *out_captures = importer.captures;
  return status;
}

brolly_status_t brolly_lower_subgraph(const brolly_lowering_t* lowering,
                                      const brolly_onnx_graph_t* subgraph,
                                      brolly_value_t** out_values) {
  importer_t* importer = lowering->importer;
  const shadow_t* outer = importer->shadows;
  if (subgraph->input_count) return BROLLY_MALFORMED("the subgraph must have no inputs");
  ++importer->depth;
  BROLLY_TRY(lower_nested(importer, subgraph, out_values));
  for (; importer->shadows != outer; importer->shadows = importer->shadows->next) {
    *importer->shadows->binding = importer->shadows->before;
  }
  --importer->depth;
  return NULL;
}

static brolly_status_t import_graph(importer_t* importer, const brolly_onnx_graph_t* description) {
  BROLLY_TRY(start(importer, description));
  brolly_graph_t* graph = importer->graph;
  graph->inputs = brolly_graph_allocate(graph, description->input_count, sizeof(brolly_value_t*));
  graph->outputs = brolly_graph_allocate(graph, description->output_count, sizeof(brolly_value_t*));
  if (!graph->inputs || !graph->outputs) return brolly_out_of_host_memory();

  for (; graph->input_count < description->input_count; ++graph->input_count) {
    brolly_onnx_value_t input = description->inputs[graph->input_count];
    brolly_value_t** value = &graph->inputs[graph->input_count];
    input.is_constant = false;
    if (input.is_sequence) return BROLLY_DECLINE("the input '%s' is a sequence", input.name);
    BROLLY_TRY(brolly_import_value(graph, &input, value));
    (*value)->is_input = true;
    find_binding(importer, (*value)->name)->value = *value;
  }
  BROLLY_TRY(lower_nodes(importer, description));
  for (; graph->output_count < description->output_count; ++graph->output_count) {
    brolly_value_t** value = &graph->outputs[graph->output_count];
    BROLLY_TRY(resolve(importer, &description->outputs[graph->output_count], value));
    if ((*value)->shapes) return BROLLY_DECLINE("the output '%s' is a sequence", (*value)->name);
    ++(*value)->uses;
  }
  return NULL;
}

brolly_status_t brolly_onnx_import(const brolly_onnx_graph_t* description,
                                   brolly_graph_t** out_graph) {
  importer_t importer = {0};
  brolly_status_t status = import_graph(&importer, description);
  brolly_arena_clear(&importer.temporaries);
  if (status) brolly_graph_destroy(importer.graph);
  *out_graph = status ? NULL : importer.graph;
  return status;
}

brolly_status_t brolly_onnx_check_node(const brolly_onnx_node_t* node, const char* model_path) {
  importer_t importer = {.is_trial = true};
  brolly_onnx_graph_t alone = {.nodes = node, .node_count = 1, .model_path = model_path};
  brolly_status_t status = start(&importer, &alone);
  if (!status) status = brolly_forbid_misreading(node, lower_node(&importer, node, ""));
  brolly_arena_clear(&importer.temporaries);
  brolly_graph_destroy(importer.graph);
  return status;
}

// NOLINTNEXTLINE(misc-no-recursion): the nesting of subgraphs is bounded.
static brolly_status_t optimise(brolly_graph_t* graph, brolly_type_t narrow_type) {
  for (brolly_loop_t* loop = graph->loops; loop; loop = loop->next)
    BROLLY_TRY(optimise(loop->body, narrow_type));
  graph->narrow_type = narrow_type;
  BROLLY_TRY(brolly_graph_optimise(graph));
  return brolly_fold_constants(graph, NULL, BROLLY_FOLD_ALL);
}

// A GPU without instructions for bf16 keeps float32, which has its range and is faster there.
static brolly_type_t narrow_type_for(brolly_device_t* device, const brolly_workspace_t* workspace) {
  brolly_precision_t precision = brolly_workspace_precision(workspace);
  if (precision == BROLLY_PRECISION_FP16) return BROLLY_TYPE_F16;
  bool is_bf16 = precision == BROLLY_PRECISION_BF16 && brolly_device_target(device).has_bf16;
  return is_bf16 ? BROLLY_TYPE_BF16 : BROLLY_TYPE_NONE;
}

brolly_status_t brolly_onnx_compile(const brolly_onnx_graph_t* graph, brolly_device_t* device,
                                    brolly_workspace_t* workspace, brolly_model_t** out_model) {
  *out_model = NULL;
  brolly_graph_t* imported;
  BROLLY_TRY(brolly_onnx_import(graph, &imported));
  brolly_status_t status = optimise(imported, narrow_type_for(device, workspace));
  if (!status) return brolly_model_create(imported, device, workspace, out_model);
  brolly_graph_destroy(imported);
  return status;
}
