// Loop and Scan. The body becomes a graph of its own; see brolly_loop_t.
#include <inttypes.h>

#include "src/graph/constant.h"
#include "src/onnx/vectors.h"

// A loop under construction.
typedef struct builder_t {
  brolly_lowering_t* lowering;
  const brolly_onnx_graph_t* subgraph;
  brolly_node_t node;
  brolly_value_t** arguments;  // one for each input of the subgraph
  brolly_value_t** results;    // one for each of its outputs
  brolly_capture_t* captures;
} builder_t;

static brolly_value_t** make_list(const builder_t* builder, size_t count) {
  return brolly_graph_allocate(builder->lowering->graph, count, sizeof(brolly_value_t*));
}

static brolly_status_t begin(brolly_lowering_t* lowering, builder_t* out_builder) {
  const brolly_onnx_attribute_t* body =
      brolly_attribute(lowering, "body", BROLLY_ONNX_ATTRIBUTE_GRAPH);
  if (!body) return BROLLY_MALFORMED("the body is missing");
  brolly_loop_t* loop = brolly_graph_allocate(lowering->graph, 1, sizeof(*loop));
  *out_builder = (builder_t){lowering, body->graph, {.op = BROLLY_OP_LOOP, .params.loop = loop}};
  out_builder->arguments = make_list(out_builder, body->graph->input_count);
  out_builder->results = make_list(out_builder, body->graph->output_count);
  if (!loop || !out_builder->arguments || !out_builder->results) return brolly_out_of_host_memory();
  loop->next = lowering->graph->loops;
  lowering->graph->loops = loop;
  return brolly_graph_create(lowering->graph->model_path, &loop->body);
}

// An input of the body, whose shape may change from one iteration to the next.
static brolly_status_t add_argument(builder_t* builder, size_t slot,
                                    const brolly_value_t* operand) {
  if (!operand) return BROLLY_MALFORMED("the value for the body's input %zu is missing", slot);
  brolly_value_t shapes = {.name = "", .type = BROLLY_TYPE_I64, .shape.rank = BROLLY_UNKNOWN};
  brolly_value_t model = {.name = operand->name,
                          .type = operand->type,
                          .shape = brolly_described_shape(&builder->subgraph->inputs[slot]),
                          .shapes = operand->shapes ? &shapes : NULL};
  return brolly_value_like(builder->node.params.loop->body, &model, &builder->arguments[slot]);
}

static brolly_status_t lower_body(builder_t* builder) {
  return brolly_status_prefix(
      brolly_lower_body(builder->lowering, builder->subgraph, builder->node.params.loop->body,
                        builder->arguments, builder->results, &builder->captures),
      "in the body");
}

// Returns how many inputs the body gains: two for a sequence, and none for a constant or for a
// capture that nothing reads.
static int32_t add_operand(builder_t* builder, brolly_value_t* outer, brolly_value_t* inner,
                           bool is_captured) {
  brolly_graph_t* body = builder->node.params.loop->body;
  brolly_value_t** list = &builder->node.inputs[BROLLY_LOOP_OPERANDS];
  int32_t count = 0;
  for (; inner; outer = outer->shapes, inner = inner->shapes) {
    if (inner->is_constant || (is_captured && !inner->uses)) continue;
    brolly_node_t link = {
        .op = BROLLY_OP_LOOP_OPERAND, .inputs = {outer, *list}, .params.is_captured = is_captured};
    *list = brolly_formula_node(builder->lowering, link, BROLLY_TYPE_U8);
    body->inputs[body->input_count++] = inner;
    ++count;
  }
  return count;
}

static void add_output(brolly_graph_t* body, brolly_value_t* value) {
  for (; value; value = value->shapes) {
    body->outputs[body->output_count++] = value;
    ++value->uses;
  }
}

// What the two operators differ in. The lists are parts of the lowering's and the builder's.
typedef struct signature_t {
  brolly_value_t* iteration;
  brolly_value_t* condition;  // NULL if the body cannot end the loop
  brolly_value_t* const* operands;
  brolly_value_t* const* arguments;
  brolly_value_t* const* results;
  const brolly_onnx_value_t* described_results;
  size_t carried_count;
  size_t sliced_count;
} signature_t;

static brolly_status_t add_operands(builder_t* builder, const signature_t* signature) {
  brolly_lowering_t* lowering = builder->lowering;
  brolly_loop_t* loop = builder->node.params.loop;
  size_t count = signature->carried_count + signature->sliced_count;
  size_t most = count;
  for (const brolly_capture_t* capture = builder->captures; capture; capture = capture->next)
    ++most;
  loop->body->inputs = make_list(builder, 1 + 2 * most);
  if (!loop->body->inputs) return brolly_out_of_host_memory();
  loop->body->inputs[loop->body->input_count++] = signature->iteration;

  // The list starts with a link that means nothing, so that it is never empty.
  brolly_node_t first = {.op = BROLLY_OP_LOOP_OPERAND,
                         .inputs = {brolly_formula_zero(lowering, BROLLY_TYPE_U8)}};
  builder->node.inputs[BROLLY_LOOP_OPERANDS] = brolly_formula_node(lowering, first, BROLLY_TYPE_U8);
  for (size_t index = 0; index < count; ++index) {
    *(index < signature->carried_count ? &loop->carried_count : &loop->sliced_count) +=
        add_operand(builder, signature->operands[index], signature->arguments[index], false);
  }
  for (const brolly_capture_t* capture = builder->captures; capture; capture = capture->next) {
    add_operand(builder, capture->outer, capture->inner, true);
  }
  return NULL;
}

static brolly_status_t add_outputs(builder_t* builder, const signature_t* signature) {
  brolly_loop_t* loop = builder->node.params.loop;
  size_t count = builder->lowering->node->output_count;
  loop->body->outputs = make_list(builder, 2 * count + 1);
  loop->slice_shapes = brolly_graph_allocate(loop->body, count, sizeof(*loop->slice_shapes));
  if (!loop->body->outputs || !loop->slice_shapes) return brolly_out_of_host_memory();
  for (size_t index = 0; index < count; ++index) {
    brolly_value_t* result = signature->results[index];
    if (index < signature->carried_count) {
      const brolly_value_t* argument = signature->arguments[index];
      if (result->type != argument->type || !result->shapes != !argument->shapes) {
        return BROLLY_MALFORMED("the body changes the type of carried value %zu", index);
      }
    } else if (result->shapes) {
      return BROLLY_MALFORMED("a scan output must be a tensor");
    } else {
      loop->slice_shapes[loop->stacked_count++] =
          brolly_described_shape(&signature->described_results[index]);
    }
    add_output(loop->body, result);
  }
  loop->has_condition = signature->condition != NULL;
  add_output(loop->body, signature->condition);
  return NULL;
}

// Appends the loop, and sets all the node's outputs.
static brolly_status_t finish(builder_t* builder, const signature_t* signature) {
  brolly_lowering_t* lowering = builder->lowering;
  BROLLY_TRY(add_outputs(builder, signature));
  brolly_graph_prune(builder->node.params.loop->body);
  BROLLY_TRY(add_operands(builder, signature));
  brolly_node_t pick = {.op = BROLLY_OP_LOOP_RESULT};
  BROLLY_TRY(brolly_lower_to(lowering, builder->node, BROLLY_TYPE_U8, &pick.inputs[0]));
  for (size_t index = 0; index < lowering->node->output_count; ++index) {
    brolly_value_t** output = &lowering->outputs[index];
    for (const brolly_value_t* result = signature->results[index]; result;
         result = result->shapes) {
      BROLLY_TRY(brolly_lower_to(lowering, pick, result->type, output));
      ++pick.params.result_index;
      output = &(*output)->shapes;
    }
  }
  return NULL;
}

static bool is_always_true(const brolly_value_t* condition) {
  uint8_t truth = false;
  if (condition->is_constant && condition->constant.bytes == 1) {
    brolly_status_free(brolly_constant_read(condition, 0, 1, &truth));
  }
  return truth;
}

// As ONNX Runtime does, it obeys the body's condition even if the node has none.
brolly_status_t brolly_lower_loop(brolly_lowering_t* lowering) {
  enum { TRIPS, CONDITION, CARRIED };
  builder_t builder;
  BROLLY_TRY(begin(lowering, &builder));
  const brolly_onnx_graph_t* subgraph = builder.subgraph;
  size_t count = (size_t)brolly_max((int64_t)lowering->node->input_count, CARRIED);
  if (subgraph->input_count != count ||
      subgraph->output_count != lowering->node->output_count + 1 ||
      lowering->node->output_count < count - CARRIED) {
    return BROLLY_MALFORMED("the body's inputs and outputs do not match the node's");
  }
  BROLLY_TRY(brolly_require_type(lowering, TRIPS, BROLLY_INDICES));
  BROLLY_TRY(brolly_require_type(lowering, CONDITION, BROLLY_TYPES(BROLLY_TYPE_BOOL)));
  builder.node.inputs[BROLLY_LOOP_TRIPS] = lowering->inputs[TRIPS];
  builder.node.inputs[BROLLY_LOOP_CONDITION] = lowering->inputs[CONDITION];

  brolly_value_t** arguments = builder.arguments;
  brolly_value_t iteration = {.name = "iteration", .type = BROLLY_TYPE_I64};
  BROLLY_TRY(add_argument(&builder, TRIPS, &iteration));
  // An iteration runs only if this is true.
  void* truth;
  BROLLY_TRY(brolly_constant_create(builder.node.params.loop->body, BROLLY_TYPE_BOOL, 1,
                                    &arguments[CONDITION], &truth));
  *(uint8_t*)truth = true;
  arguments[CONDITION]->name = "condition";
  for (int slot = TRIPS; slot <= CONDITION; ++slot) {
    arguments[slot]->shape = (brolly_shape_t){subgraph->inputs[slot].rank == 1, {1}};
  }
  for (size_t slot = CARRIED; slot < count; ++slot) {
    BROLLY_TRY(add_argument(&builder, slot, lowering->inputs[slot]));
  }
  BROLLY_TRY(lower_body(&builder));
  brolly_value_t* condition = builder.results[0];
  if (condition->type != BROLLY_TYPE_BOOL || condition->shapes) {
    return BROLLY_MALFORMED("the body's first output must be a bool");
  }
  signature_t signature = {.iteration = arguments[TRIPS],
                           .condition = is_always_true(condition) ? NULL : condition,
                           .operands = lowering->inputs + CARRIED,
                           .arguments = arguments + CARRIED,
                           .results = builder.results + 1,
                           .described_results = subgraph->outputs + 1,
                           .carried_count = count - CARRIED};
  return finish(&builder, &signature);
}

// An element of a list of attributes, which is all zeros if absent.
static brolly_status_t read_entry(brolly_lowering_t* lowering, const char* name, size_t index,
                                  int64_t* out_entry) {
  const brolly_onnx_attribute_t* list =
      brolly_attribute(lowering, name, BROLLY_ONNX_ATTRIBUTE_INTS);
  if (list && index >= list->count) return BROLLY_MALFORMED("%s is too short", name);
  *out_entry = list ? list->ints[index] : 0;
  return NULL;
}

static brolly_value_t* reverse_first_axis(brolly_lowering_t* lowering, brolly_value_t* x) {
  return OPERATOR_OF("Slice", x, LIST(-1), LIST(INT64_MIN), LIST(0), LIST(-1));
}

// A loop scans forwards along the first axis. Turns an input of Scan so, or an output back.
static brolly_status_t orient(brolly_lowering_t* lowering, bool is_input, size_t index, int rank,
                              brolly_value_t** value) {
  int64_t axis;
  int64_t reverses;
  BROLLY_TRY(read_entry(lowering, is_input ? "scan_input_axes" : "scan_output_axes", index, &axis));
  BROLLY_TRY(read_entry(lowering, is_input ? "scan_input_directions" : "scan_output_directions",
                        index, &reverses));
  if (reverses && !is_input) *value = reverse_first_axis(lowering, *value);
  if (axis != 0) {
    if (rank < 0 || rank > BROLLY_MAX_RANK) {
      return BROLLY_DECLINE("a scan along axis %" PRId64 " needs a known rank", axis);
    }
    int along;
    BROLLY_TRY(brolly_resolve_axis(axis, rank, &along));
    brolly_node_t turn = {
        .op = BROLLY_OP_TRANSPOSE, .inputs = {*value}, .params.transpose.rank = rank};
    for (int at = 0; at < rank; ++at) {
      int from = at == 0 ? along : at - (at <= along);
      turn.params.transpose.permutation[is_input ? at : from] = is_input ? from : at;
    }
    *value = brolly_formula_node(lowering, turn, (*value)->type);
  }
  if (reverses && is_input) *value = reverse_first_axis(lowering, *value);
  return NULL;
}

brolly_status_t brolly_lower_scan(brolly_lowering_t* lowering) {
  builder_t builder;
  BROLLY_TRY(begin(lowering, &builder));
  const brolly_onnx_node_t* node = lowering->node;
  int64_t sliced = brolly_int_attribute(lowering, "num_scan_inputs", 0);
  size_t carried = node->input_count - (size_t)sliced;
  if (sliced < 1 || (uint64_t)sliced > node->input_count || node->output_count < carried ||
      builder.subgraph->input_count != node->input_count ||
      builder.subgraph->output_count != node->output_count) {
    return BROLLY_MALFORMED("num_scan_inputs, the body and the node do not match");
  }
  for (size_t slot = 0; slot < node->input_count; ++slot) {
    brolly_value_t** input = &lowering->inputs[slot];
    BROLLY_TRY(add_argument(&builder, slot, *input));
    if ((*input)->shapes) return BROLLY_MALFORMED("input %zu is a sequence", slot);
    if (slot < carried) continue;
    BROLLY_TRY(orient(lowering, true, slot - carried, (*input)->shape.rank, input));
  }
  signature_t signature = {.operands = lowering->inputs,
                           .arguments = builder.arguments,
                           .results = builder.results,
                           .described_results = builder.subgraph->outputs,
                           .carried_count = carried,
                           .sliced_count = (size_t)sliced};
  BROLLY_TRY(brolly_graph_add_value(builder.node.params.loop->body, BROLLY_TYPE_I64,
                                    &signature.iteration));
  BROLLY_TRY(lower_body(&builder));
  BROLLY_TRY(finish(&builder, &signature));
  for (size_t slot = carried; slot < node->output_count; ++slot) {
    int rank = builder.subgraph->outputs[slot].rank;
    BROLLY_TRY(orient(lowering, false, slot - carried, rank < 0 ? rank : rank + 1,
                      &lowering->outputs[slot]));
  }
  return NULL;
}
