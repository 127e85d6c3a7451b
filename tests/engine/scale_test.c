// Loading takes time in proportion to the number of weights. That cannot be seen through ONNX
// Runtime, whose own time grows with their square; test_large_graphs.py covers the rest.
#include <time.h>

#include "brolly/device.h"
#include "tests/engine/builder.h"

enum { WIDTH = 8, NODES_IN_LAYER = 5, NODES = 100000, GROWTH = 10 };

static double seconds_a_node(brolly_device_t* device, size_t nodes) {
  builder_t* b = start_graph(nodes);
  value_t x = add_input(b, BROLLY_TYPE_F32, SHAPE(-1, WIDTH));
  while (b->graph.node_count + NODES_IN_LAYER <= nodes) {
    value_t y = NODE(b, "SimplifiedLayerNormalization", x, add_constant(b, SHAPE(WIDTH)));
    y = NODE(b, "MatMul", y, add_constant(b, SHAPE(WIDTH, WIDTH)));
    y = NODE(b, "Tanh", NODE(b, "Add", y, add_constant(b, SHAPE(WIDTH))));
    x = NODE(b, "Add", x, y);
  }
  add_output(b, x);

  clock_t start = clock();
  for (size_t index = 0; index < b->graph.node_count; ++index) {
    expect_ok(brolly_onnx_check_node(&b->nodes[index], NULL));
  }
  brolly_model_t* model;
  expect_ok(brolly_onnx_compile(&b->graph, device, NULL, &model));
  double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
  brolly_model_destroy(model);
  free_graph(b);
  return seconds / (double)nodes;
}

static void time_is_linear_in_the_weights(void** state) {
  (void)state;
  brolly_device_t* device;
  brolly_device_desc_t desc = {.size = sizeof(desc), .backend = BROLLY_BACKEND_CPU};
  expect_ok(brolly_device_open(&desc, &device));
  double small = seconds_a_node(device, NODES / GROWTH);
  double large = seconds_a_node(device, NODES);
  brolly_device_release(device);
  print_message("a node: %.1f then %.1f us\n", small * 1e6, large * 1e6);
  // With the square of the nodes, each would be GROWTH times dearer. Cache misses make it two.
  assert_true(large < 5 * small);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(time_is_linear_in_the_weights)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
