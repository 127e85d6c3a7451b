// Small fp32 graphs for tests of the engine, which need no ONNX Runtime. Failures fail the test.
#ifndef BROLLY_TESTS_ENGINE_BUILDER_H_
#define BROLLY_TESTS_ENGINE_BUILDER_H_

// cmocka needs these first.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "src/base/arena.h"
#include "src/base/checked.h"
#include "src/graph/shape.h"
#include "src/onnx/compile.h"

#define MAX_GRAPH_VALUES 16
#define MAX_ATTRIBUTES 4

typedef brolly_onnx_value_t value_t;

typedef struct builder_t {
  brolly_arena_t arena;
  brolly_onnx_graph_t graph;
  brolly_onnx_node_t* nodes;
  value_t inputs[MAX_GRAPH_VALUES];
  value_t outputs[MAX_GRAPH_VALUES];
  int names;
} builder_t;

#define SHAPE(...) \
  ((brolly_shape_t){sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}})
#define LIST(type, ...) (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}) / sizeof(type)

// The result has the type of the first input, and no declared shape.
#define NODE(builder, op_type, ...) add_node(builder, op_type, LIST(value_t, __VA_ARGS__))
#define INTEGERS(builder, ...) add_integers(builder, LIST(int64_t, __VA_ARGS__))

builder_t* start_graph(size_t most_nodes);
void free_graph(builder_t* builder);

value_t add_input(builder_t* builder, brolly_type_t type, brolly_shape_t shape);
void add_output(builder_t* builder, value_t value);
// The floats 0, 1, 2 and so on.
value_t add_constant(builder_t* builder, brolly_shape_t shape);
value_t add_integers(builder_t* builder, const int64_t* integers, size_t count);
value_t add_node(builder_t* builder, const char* op_type, const value_t* inputs, size_t count);

// These change the latest node.
void set_attribute(builder_t* builder, const char* name, int64_t value);
value_t declare_result(builder_t* builder, brolly_type_t type, brolly_shape_t shape);

void expect_ok(brolly_status_t status);
void expect_error(brolly_status_t status, const char* part_of_message);

#endif  // BROLLY_TESTS_ENGINE_BUILDER_H_
