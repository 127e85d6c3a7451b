#include "tests/engine/builder.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NAME_BYTES 16

builder_t* start_graph(size_t most_nodes) {
  builder_t* builder = calloc(1, sizeof(*builder));
  builder->nodes = brolly_arena_allocate(&builder->arena, most_nodes, sizeof(*builder->nodes));
  builder->graph = (brolly_onnx_graph_t){
      .nodes = builder->nodes, .inputs = builder->inputs, .outputs = builder->outputs};
  return builder;
}

void free_graph(builder_t* builder) {
  brolly_arena_clear(&builder->arena);
  free(builder);
}

static void set_shape(builder_t* builder, value_t* value, brolly_shape_t shape) {
  value->rank = shape.rank;
  value->dims = brolly_arena_copy(&builder->arena, shape.dims, sizeof(shape.dims));
}

static value_t make_value(builder_t* builder, int32_t type, brolly_shape_t shape) {
  char* name = brolly_arena_allocate(&builder->arena, NAME_BYTES, 1);
  (void)snprintf(name, NAME_BYTES, "v%d", builder->names++);
  value_t value = {.name = name, .type = type};
  set_shape(builder, &value, shape);
  return value;
}

value_t add_input(builder_t* builder, brolly_type_t type, brolly_shape_t shape) {
  return builder->inputs[builder->graph.input_count++] = make_value(builder, type, shape);
}

void add_output(builder_t* builder, value_t value) {
  builder->outputs[builder->graph.output_count++] = value;
}

value_t add_constant(builder_t* builder, brolly_shape_t shape) {
  size_t count = (size_t)brolly_shape_count(&shape);
  float* data = brolly_arena_allocate(&builder->arena, count, sizeof(float));
  for (size_t index = 0; index < count; ++index) data[index] = (float)index;
  value_t value = make_value(builder, BROLLY_TYPE_F32, shape);
  value.is_constant = true;
  value.data = data;
  value.size = count * sizeof(float);
  return value;
}

value_t add_integers(builder_t* builder, const int64_t* integers, size_t count) {
  value_t value = make_value(builder, BROLLY_TYPE_I64, SHAPE((int64_t)count));
  value.is_constant = true;
  value.size = count * sizeof(*integers);
  value.data = brolly_arena_copy(&builder->arena, integers, value.size);
  return value;
}

value_t add_node(builder_t* builder, const char* op_type, const value_t* inputs, size_t count) {
  static const char microsoft[] = "com.microsoft.";
  bool is_microsoft = strncmp(op_type, microsoft, strlen(microsoft)) == 0;
  bool has_one_version = is_microsoft || strcmp(op_type, "SimplifiedLayerNormalization") == 0;
  value_t result = make_value(builder, inputs[0].type, (brolly_shape_t){BROLLY_UNKNOWN});
  builder->nodes[builder->graph.node_count++] = (brolly_onnx_node_t){
      .op_type = is_microsoft ? op_type + strlen(microsoft) : op_type,
      .domain = is_microsoft ? "com.microsoft" : "",
      .since_version = has_one_version ? 1 : 13,
      .inputs = brolly_arena_copy(&builder->arena, inputs, count * sizeof(*inputs)),
      .input_count = count,
      .outputs = brolly_arena_copy(&builder->arena, &result, sizeof(result)),
      .output_count = 1,
      .attributes =
          brolly_arena_allocate(&builder->arena, MAX_ATTRIBUTES, sizeof(brolly_onnx_attribute_t)),
  };
  return result;
}

void set_attribute(builder_t* builder, const char* name, int64_t value) {
  brolly_onnx_node_t* node = &builder->nodes[builder->graph.node_count - 1];
  ((brolly_onnx_attribute_t*)node->attributes)[node->attribute_count++] =
      (brolly_onnx_attribute_t){.name = name,
                                .kind = BROLLY_ONNX_ATTRIBUTE_INT,
                                .count = 1,
                                .ints = brolly_arena_copy(&builder->arena, &value, sizeof(value))};
}

value_t declare_result(builder_t* builder, brolly_type_t type, brolly_shape_t shape) {
  value_t* result = (value_t*)builder->nodes[builder->graph.node_count - 1].outputs;
  result->type = type;
  set_shape(builder, result, shape);
  return *result;
}

void expect_ok(brolly_status_t status) {
  if (status) fail_msg("%s", brolly_status_message(status));
}

void expect_error(brolly_status_t status, const char* part_of_message) {
  const char* message = status ? brolly_status_message(status) : "success";
  if (!strstr(message, part_of_message)) fail_msg("expected '%s' in: %s", part_of_message, message);
  brolly_status_free(status);
}
