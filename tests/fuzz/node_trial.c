#include "tests/fuzz/node_trial.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/arch/half.h"
#include "src/onnx/compile.h"
#include "src/onnx/import.h"
#include "src/onnx/lowering.h"
#include "src/runtime/direct.h"
#include "tests/fuzz/campaign.h"

// A larger tensor is only declared, and its node is not run.
#define MAX_ELEMENTS (1 << 15)
#define MAX_BLOCKS 256
#define MAX_TRIPS 64

// Every piece is a block of its own, so that a sanitizer sees a read beyond it.
typedef struct trial_t {
  brolly_queue_t* queue;
  void* blocks[MAX_BLOCKS];
  size_t block_count;
  void* outputs[2 * MAX_OUTPUTS];
  size_t output_count;
  brolly_onnx_value_t graph_inputs[MAX_INPUTS], graph_outputs[MAX_OUTPUTS];
  brolly_run_input_t feeds[MAX_INPUTS];
  bool can_run;
} trial_t;

static void* keep(trial_t* trial, const void* data, size_t bytes) {
  void* block = calloc(bytes + !bytes, 1);
  if (!block || trial->block_count == MAX_BLOCKS) abort();
  if (data) memcpy(block, data, bytes);
  return trial->blocks[trial->block_count++] = block;
}

static float to_float(int64_t number) {
  return number == INT64_MIN ? NAN : number == INT64_MAX ? INFINITY : (float)number / 2;
}

static int64_t element_count(const int64_t* dims, size_t rank) {
  brolly_shape_t shape = {(int32_t)brolly_min((int64_t)rank, BROLLY_MAX_RANK)};
  if (rank) memcpy(shape.dims, dims, (size_t)shape.rank * sizeof(*dims));
  int64_t count = brolly_shape_count(&shape);
  return rank > BROLLY_MAX_RANK || count > MAX_ELEMENTS ? -1 : count;
}

static void fill(trial_t* trial, const tensor_t* tensor, int64_t count,
                 brolly_onnx_value_t* value) {
  size_t size = (size_t)brolly_type_size(tensor->type);
  if (brolly_onnx_is_nibble(tensor->type)) size = 1, count = (count + 1) / 2;
  value->size = (size_t)count * size;
  char* data = keep(trial, NULL, value->size);
  for (int64_t i = 0; i < count; ++i) {
    int64_t bits = tensor->values.items[i % tensor->values.count];
    float real = to_float(bits);
    if (tensor->type == BROLLY_TYPE_BOOL) bits &= 1;
    if (tensor->type == BROLLY_TYPE_I32 && bits == INT64_MAX) bits = INT32_MAX;
    if (tensor->type == BROLLY_TYPE_F32) memcpy(&bits, &real, sizeof(real));
    if (tensor->type == BROLLY_TYPE_F16) bits = f16_from_float(real);
    memcpy(data + (size_t)i * size, &bits, size);
  }
  value->data = data;
}

// `out_feed` gets the true shape, and no data if the tensor is too large to make.
static brolly_onnx_value_t describe(trial_t* trial, const tensor_t* tensor, char letter, int slot,
                                    brolly_run_input_t* out_feed) {
  char name[16] = "";
  if (tensor->knowledge != ABSENT) snprintf(name, sizeof(name), "%c%d", letter, slot);
  size_t rank = (size_t)tensor->dims.count;
  int64_t* dims = keep(trial, tensor->dims.items, rank * sizeof(int64_t));
  for (size_t axis = 0; axis < rank; ++axis) dims[axis] = dims[axis] < 0 ? 1 : dims[axis];
  int64_t* declared = keep(trial, dims, rank * sizeof(int64_t));
  if (tensor->knowledge == SYMBOLIC) memset(declared, -1, rank * sizeof(int64_t));
  brolly_onnx_value_t value = {keep(trial, name, sizeof(name)), tensor->type,
                               tensor->knowledge == UNRANKED ? -1 : (int32_t)rank, declared};
  int64_t count = element_count(dims, rank);
  if (count >= 0 && tensor->values.count) fill(trial, tensor, count, &value);
  *out_feed = (brolly_run_input_t){value.data, dims, rank, .on_host = true};
  value.is_constant = tensor->knowledge == CONSTANT && value.data;
  if (!value.is_constant) value.data = NULL, value.size = 0;
  return value;
}

static brolly_onnx_attribute_t describe_attribute(trial_t* trial, const attribute_t* attribute,
                                                  int slot) {
  const numbers_t* numbers = &attribute->tensor.values;
  brolly_onnx_attribute_t result = {attribute->name, attribute->kind, 1};
  if (result.kind == BROLLY_ONNX_ATTRIBUTE_INTS || result.kind == BROLLY_ONNX_ATTRIBUTE_FLOATS) {
    result.count =
        attribute->tensor.knowledge == UNRANKED && numbers->count == 1 ? 0 : (size_t)numbers->count;
  }
  float* floats = keep(trial, NULL, result.count * sizeof(float));
  for (size_t i = 0; i < result.count; ++i) floats[i] = to_float(numbers->items[i]);
  result.floats = floats;
  result.ints = keep(trial, numbers->items, result.count * sizeof(int64_t));
  result.string = attribute->string;

  tensor_t constant = attribute->tensor;
  constant.knowledge = CONSTANT;
  if (element_count(constant.dims.items, (size_t)constant.dims.count) < 0) constant.dims.count = 0;
  brolly_onnx_value_t value = describe(trial, &constant, 'a', slot, &(brolly_run_input_t){0});
  result.tensor = keep(trial, &value, sizeof(value));
  brolly_onnx_graph_t branch = {.outputs = result.tensor, .output_count = 1};
  result.graph = keep(trial, &branch, sizeof(branch));
  return result;
}

// A body that hands its inputs on. A Loop's first input, the iteration, comes back last.
static const brolly_onnx_graph_t* describe_body(trial_t* trial, const brolly_onnx_node_t* node) {
  bool is_loop = strcmp(node->op_type, "Loop") == 0;
  size_t count = node->input_count;
  brolly_onnx_value_t* inputs = keep(trial, NULL, (count + 1) * sizeof(*inputs));
  for (size_t i = 0; i < count; ++i) {
    char name[16];
    snprintf(name, sizeof(name), "b%d", (int)i);
    inputs[i] = (brolly_onnx_value_t){keep(trial, name, sizeof(name)), node->inputs[i].type, -1};
    if (is_loop && i < 2) inputs[i].type = i ? BROLLY_TYPE_BOOL : BROLLY_TYPE_I64;
  }
  inputs[count] = inputs[0];
  brolly_onnx_graph_t body = {
      .inputs = inputs, .input_count = count, .outputs = inputs + is_loop, .output_count = count};
  return keep(trial, &body, sizeof(body));
}

// No sequence may enter or leave a model, so one node before makes it, and one after joins it.
static void add_sequence_nodes(trial_t* trial, brolly_onnx_graph_t* graph,
                               brolly_onnx_value_t* input, brolly_onnx_value_t* output) {
  static const int64_t zero = 0;
  static const brolly_onnx_attribute_t axis = {"axis", BROLLY_ONNX_ATTRIBUTE_INT, 1, &zero};
  brolly_onnx_node_t own = *graph->nodes;
  brolly_onnx_node_t* nodes = keep(trial, NULL, 3 * sizeof(*nodes));
  size_t count = 0;
  int32_t type = own.input_count ? input->type : BROLLY_TYPE_F32;
  if (is_one_of(own.op_type,
                "ConcatFromSequence SequenceAt SequenceErase SequenceInsert SequenceLength")) {
    nodes[count++] = (brolly_onnx_node_t){
        "before", "SplitToSequence", "", 11, keep(trial, input, sizeof(*input)), 1, input, 1};
    *input = (brolly_onnx_value_t){"s", type, -1, .is_sequence = true};
  }
  nodes[count++] = own;
  bool is_empty = is_one_of(own.op_type, "SequenceEmpty");
  if (is_empty ||
      is_one_of(own.op_type, "SequenceConstruct SequenceErase SequenceInsert SplitToSequence")) {
    nodes[count++] = (brolly_onnx_node_t){"after",
                                          is_empty ? "SequenceLength" : "ConcatFromSequence",
                                          "",
                                          11,
                                          output,
                                          1,
                                          keep(trial, output, sizeof(*output)),
                                          1,
                                          &axis,
                                          !is_empty};
    *output = (brolly_onnx_value_t){"t", type, -1, .is_sequence = true};
  }
  graph->nodes = nodes;
  graph->node_count = count;
}

static brolly_onnx_graph_t describe_graph(trial_t* trial, const node_case_t* node) {
  brolly_onnx_graph_t graph = {
      .node_count = 1, .inputs = trial->graph_inputs, .outputs = trial->graph_outputs};
  size_t inputs = (size_t)node->input_count, outputs = (size_t)node->output_count;
  size_t attributes = (size_t)node->attribute_count;
  brolly_onnx_value_t* input = keep(trial, NULL, inputs * sizeof(*input));
  brolly_onnx_value_t* output = keep(trial, NULL, outputs * sizeof(*output));
  brolly_onnx_attribute_t* attribute = keep(trial, NULL, attributes * sizeof(*attribute));
  brolly_run_input_t feed;
  for (int i = 0; i < node->input_count; ++i) {
    input[i] = describe(trial, &node->inputs[i], 'x', i, &feed);
    if (!brolly_onnx_is_present(&input[i]) || input[i].is_constant) continue;
    trial->can_run &= feed.data != NULL;
    trial->feeds[graph.input_count] = feed;
    trial->graph_inputs[graph.input_count++] = input[i];
  }
  for (int i = 0; i < node->output_count; ++i) {
    output[i] = describe(trial, &node->outputs[i], 'y', i, &feed);
    if (brolly_onnx_is_present(&output[i])) trial->graph_outputs[graph.output_count++] = output[i];
  }
  for (int i = 0; i < node->attribute_count; ++i) {
    attribute[i] = describe_attribute(trial, &node->attributes[i], i);
  }
  brolly_onnx_node_t described = {
      "n",    node->row->type, node->row->domain, node->version, input,
      inputs, output,          outputs,           attribute,     attributes};
  for (size_t i = 0; i < attributes; ++i) {
    if (strcmp(attribute[i].name, "body") == 0)
      attribute[i].graph = describe_body(trial, &described);
  }
  graph.nodes = keep(trial, &described, sizeof(described));
  add_sequence_nodes(trial, &graph, input, output);
  return graph;
}

typedef struct output_request_t {
  trial_t* trial;
  const int* element_sizes;
} output_request_t;

static brolly_status_t allocate_output(void* context, size_t index, const int64_t* dims,
                                       size_t rank, void** out_data) {
  const output_request_t* request = context;
  trial_t* trial = request->trial;
  int64_t count = element_count(dims, rank);
  if (count < 0) return brolly_error(BROLLY_OUT_OF_MEMORY, "the output is too large to try");
  BROLLY_TRY(brolly_direct_allocate(brolly_queue_device(trial->queue), BROLLY_MEMORY_DEVICE,
                                    (size_t)(count * request->element_sizes[index]), out_data));
  trial->outputs[trial->output_count++] = *out_data;
  return NULL;
}

static brolly_status_t run(trial_t* trial, brolly_model_t* model, const int* element_sizes) {
  output_request_t outputs = {trial, element_sizes};
  brolly_run_request_t request = {trial->queue, trial->feeds, allocate_output, &outputs};
  brolly_run_t* started;
  BROLLY_TRY(brolly_model_submit(model, &request, &started));
  brolly_status_t status = brolly_direct_finish(trial->queue);
  return brolly_status_join(status, brolly_run_finish(started));
}

// A model need not declare the types of its outputs.
static brolly_status_t find_element_sizes(const brolly_onnx_graph_t* description, int* out_sizes) {
  brolly_graph_t* graph;
  BROLLY_TRY(brolly_onnx_import(description, &graph));
  for (size_t i = 0; i < graph->output_count; ++i) {
    out_sizes[i] = brolly_type_size(graph->outputs[i]->type);
  }
  brolly_graph_destroy(graph);
  return NULL;
}

static brolly_status_t advance(trial_t* trial, const brolly_onnx_graph_t* graph, stage_t* stage) {
  for (size_t i = 0; i < graph->node_count; ++i) {
    BROLLY_TRY(brolly_onnx_check_node(&graph->nodes[i], NULL));
  }
  *stage = ACCEPTED;
  int element_sizes[MAX_OUTPUTS];
  brolly_status_t status = find_element_sizes(graph, element_sizes);
  // A weight's contents are read only now, and several nodes may contradict each other.
  if (brolly_status_code(status) == BROLLY_INVALID_ARGUMENT) return status;
  if (status && graph->node_count > 1) return status;
  if (status) fail("accepted alone, but not in a graph: %s", brolly_status_message(status));
  brolly_model_t* model;
  BROLLY_TRY(brolly_onnx_compile(graph, brolly_queue_device(trial->queue), NULL, &model));
  *stage = COMPILED;
  if (trial->can_run) {
    status = run(trial, model, element_sizes);
    brolly_status_t again = run(trial, model, element_sizes);
    if (!status != !again) {
      fail("only one of two equal runs failed: %s", brolly_status_message(status ? status : again));
    }
    brolly_status_free(again);
    if (!status) *stage = RAN;
  }
  brolly_model_destroy(model);
  return status;
}

static bool is_endless(const node_case_t* node) {
  // Even an empty tensor can have a long axis to scan.
  for (int slot = 0; is_one_of(node->row->type, "Scan") && slot < node->input_count; ++slot) {
    const numbers_t* dims = &node->inputs[slot].dims;
    for (int axis = 0; axis < dims->count; ++axis) {
      if (dims->items[axis] > MAX_TRIPS) return true;
    }
  }
  const tensor_t* trips = &node->inputs[0];
  return is_one_of(node->row->type, "Loop") &&
         (trips->knowledge == ABSENT || trips->values.items[0] > MAX_TRIPS);
}

brolly_status_t try_node(const node_case_t* node, brolly_queue_t* queue, stage_t* out_stage) {
  trial_t trial = {.queue = queue, .can_run = true};
  *out_stage = REFUSED;
  if (is_endless(node)) return brolly_error(BROLLY_UNSUPPORTED, "the loop is too long to try");
  brolly_onnx_graph_t graph = describe_graph(&trial, node);
  brolly_status_t status = advance(&trial, &graph, out_stage);
  brolly_code_t code = brolly_status_code(status);
  if (status && code != BROLLY_INVALID_ARGUMENT && code != BROLLY_OUT_OF_RANGE &&
      code != BROLLY_OUT_OF_MEMORY && code != BROLLY_UNSUPPORTED) {
    fail("an error that blames no input: %s", brolly_status_message(status));
  }
  while (trial.block_count) free(trial.blocks[--trial.block_count]);
  while (trial.output_count) {
    brolly_direct_free(brolly_queue_device(queue), BROLLY_MEMORY_DEVICE,
                       trial.outputs[--trial.output_count]);
  }
  return status;
}
