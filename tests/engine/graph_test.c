// What fusion and planning make of a graph. Needs no device.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/arch/half.h"
#include "src/graph/passes.h"
#include "src/onnx/import.h"
#include "src/plan/memory.h"
#include "src/plan/placement.h"
#include "tests/engine/builder.h"

#define WIDTH 128
#define HEAD 64
#define LAYERS 3

typedef struct decoder_t {
  bool has_bias;
  bool has_head_norms;
  bool has_rotary_nodes;
  bool has_post_norms;

  builder_t* builder;
  value_t lengths;
  value_t total;
  value_t positions;
  value_t table;
} decoder_t;

static value_t normalise(builder_t* b, value_t x, int64_t width) {
  return NODE(b, "SimplifiedLayerNormalization", x, add_constant(b, SHAPE(width)));
}

static value_t project(builder_t* b, value_t x) {
  NODE(b, "MatMul", x, add_constant(b, SHAPE(WIDTH, WIDTH)));
  return declare_result(b, BROLLY_TYPE_F32, SHAPE(-1, -1, WIDTH));
}

static value_t make_heads(const decoder_t* decoder, value_t x, bool are_values) {
  builder_t* b = decoder->builder;
  x = project(b, x);
  if (decoder->has_bias) x = NODE(b, "Add", x, add_constant(b, SHAPE(WIDTH)));
  if (decoder->has_head_norms && !are_values) {
    x = normalise(b, NODE(b, "Reshape", x, INTEGERS(b, 0, -1, HEAD)), HEAD);
    NODE(b, "Reshape", x, INTEGERS(b, 0, -1, WIDTH));
    x = declare_result(b, BROLLY_TYPE_F32, SHAPE(-1, -1, WIDTH));
  }
  if (!decoder->has_rotary_nodes || are_values) return x;
  return NODE(b, "com.microsoft.RotaryEmbedding", x, decoder->positions, decoder->table,
              decoder->table);
}

static value_t add_to_stream(const decoder_t* decoder, value_t stream, value_t update) {
  builder_t* b = decoder->builder;
  update = project(b, update);
  NODE(b, "Add", stream, decoder->has_post_norms ? normalise(b, update, WIDTH) : update);
  return declare_result(b, BROLLY_TYPE_F32, SHAPE(-1, -1, WIDTH));
}

static value_t add_layer(const decoder_t* decoder, value_t stream) {
  builder_t* b = decoder->builder;
  const value_t none = {0};
  value_t x = normalise(b, stream, WIDTH);
  value_t attended = NODE(b, "com.microsoft.GroupQueryAttention", make_heads(decoder, x, false),
                          make_heads(decoder, x, false), make_heads(decoder, x, true), none, none,
                          decoder->lengths, decoder->total);
  set_attribute(b, "num_heads", WIDTH / HEAD);
  set_attribute(b, "kv_num_heads", WIDTH / HEAD);
  stream = add_to_stream(decoder, stream, attended);
  x = normalise(b, stream, WIDTH);
  value_t gate = project(b, x);
  value_t silu = NODE(b, "Mul", gate, NODE(b, "Sigmoid", gate));
  return add_to_stream(decoder, stream, NODE(b, "Mul", silu, project(b, x)));
}

static value_t cast_to_int32(builder_t* b, value_t x) {
  NODE(b, "Cast", x);
  set_attribute(b, "to", BROLLY_TYPE_I32);
  return declare_result(b, BROLLY_TYPE_I32, SHAPE(-1));
}

// The embedding is the transpose of the head, which sees only the last token.
static builder_t* build_decoder(decoder_t decoder) {
  builder_t* b = decoder.builder = start_graph(64 * (LAYERS + 1));
  value_t mask = add_input(b, BROLLY_TYPE_I64, SHAPE(-1, -1));
  NODE(b, "ReduceSum", mask, INTEGERS(b, 1));
  value_t sums = declare_result(b, BROLLY_TYPE_I64, SHAPE(-1, 1));
  decoder.lengths = cast_to_int32(b, NODE(b, "Sub", sums, INTEGERS(b, 1)));
  decoder.total = cast_to_int32(b, NODE(b, "Gather", NODE(b, "Shape", mask), INTEGERS(b, 1)));
  decoder.positions = add_input(b, BROLLY_TYPE_I64, SHAPE(-1, -1));
  decoder.table = add_constant(b, SHAPE(8, HEAD / 2));

  value_t head = add_constant(b, SHAPE(WIDTH, 200));
  value_t stream =
      NODE(b, "Gather", NODE(b, "Transpose", head), add_input(b, BROLLY_TYPE_I64, SHAPE(-1, -1)));
  for (int layer = 0; layer < LAYERS; ++layer) stream = add_layer(&decoder, stream);
  value_t last = NODE(b, "Gather", normalise(b, stream, WIDTH), INTEGERS(b, -1));
  set_attribute(b, "axis", -2);
  add_output(b, NODE(b, "MatMul", last, head));
  return b;
}

static brolly_program_t analyse(const builder_t* builder) {
  brolly_program_t program = {0};
  expect_ok(brolly_onnx_import(&builder->graph, &program.graph));
  expect_ok(brolly_graph_optimise(program.graph));
  expect_ok(brolly_place(program.graph));
  expect_ok(brolly_program_analyse(&program));
  return program;
}

// A letter for each step on the device, leaving out views.
static void expect_steps(builder_t* builder, const char* expected) {
  static const char letters[BROLLY_OP_COUNT] = {
      [BROLLY_OP_MAP] = 'm',     [BROLLY_OP_REDUCE] = 'r',    [BROLLY_OP_LOOKUP] = 'l',
      [BROLLY_OP_PRODUCT] = 'P', [BROLLY_OP_ATTENTION] = 'A', [BROLLY_OP_NORM] = 'n',
      [BROLLY_OP_ROTARY] = 'o',  [BROLLY_OP_UPLOAD] = 'u'};
  brolly_program_t program = analyse(builder);
  char actual[128] = "";
  for (int32_t index = 0; index < program.step_count; ++index) {
    const brolly_step_t* step = &program.steps[index];
    if (!step->on_host) actual[strlen(actual)] = letters[step->node->op];
  }
  assert_string_equal(actual, expected);
  assert_int_equal(program.segment_count, 1);
  brolly_graph_destroy(program.graph);
  free_graph(builder);
}

static void a_layer_is_five_primitives(void** state) {
  (void)state;
  const decoder_t decoders[] = {
      {0},
      {.has_bias = true},
      {.has_head_norms = true},
      {.has_head_norms = true, .has_rotary_nodes = true},
  };
  for (size_t index = 0; index < BROLLY_COUNT_OF(decoders); ++index) {
    expect_steps(build_decoder(decoders[index]), "rlPAPPPPAPPPPAPPPP");
  }
}

static void so_is_a_layer_with_four_norms(void** state) {
  (void)state;
  expect_steps(build_decoder((decoder_t){.has_post_norms = true}), "rlPAPPPPAPPPPAPPPnmP");
}

static void elementwise_chains_join(void** state) {
  (void)state;
  builder_t* b = start_graph(8);
  value_t cap = add_constant(b, SHAPE(1));
  value_t x = NODE(b, "Tanh", NODE(b, "Div", add_input(b, BROLLY_TYPE_F32, SHAPE(-1)), cap));
  add_output(b, NODE(b, "Sub", cap, NODE(b, "Mul", x, x)));
  expect_steps(b, "m");
}

static void a_long_chain_needs_memory_for_two_values(void** state) {
  (void)state;
  enum { NODES = 100000, BYTES = 4096 };
  builder_t* b = start_graph(NODES);
  value_t x = add_input(b, BROLLY_TYPE_F32, SHAPE(-1));
  for (int index = 0; index < NODES; ++index) x = NODE(b, "Tanh", x);
  add_output(b, x);
  brolly_program_t program = analyse(b);
  assert_int_equal(program.step_count, brolly_ceil_div(NODES, BROLLY_MAP_MAX_STEPS - 1));

  brolly_block_t* values = calloc(program.graph->value_count, sizeof(*values));
  brolly_block_t* scratch = calloc(program.step_count, sizeof(*scratch));
  for (int32_t index = 0; index < program.graph->value_count; ++index)
    values[index].capacity = BYTES;
  assert_int_equal(brolly_plan_memory(&program, program.segments[0], values, scratch), 2 * BYTES);
  free(values);
  free(scratch);
  brolly_graph_destroy(program.graph);
  free_graph(b);
}

static void half_conversions_match_the_compiler(void** state) {
  (void)state;
  for (uint32_t bits = 0; bits <= UINT16_MAX; ++bits) {
    uint16_t half = (uint16_t)bits;
    _Float16 rounded;
    memcpy(&rounded, &half, sizeof(half));
    float exact = (float)rounded;
    if (__builtin_isnan(exact)) {
      assert_true(__builtin_isnan(float_from_f16(f16_from_float(float_from_f16(half)))));
      continue;
    }
    assert_int_equal(bits_from_float(float_from_f16(half)), bits_from_float(exact));
    // On both sides of the tie above this value, and far into the next subnormal step.
    const uint32_t offsets[] = {0, 0xfff, 0x1000, 0x1001, 0x400000};
    for (size_t index = 0; index < BROLLY_COUNT_OF(offsets) && __builtin_isfinite(exact); ++index) {
      float value = float_from_bits(bits_from_float(exact) + offsets[index]);
      rounded = (_Float16)value;
      uint16_t ours = f16_from_float(value);
      assert_memory_equal(&ours, &rounded, sizeof(ours));
    }
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_layer_is_five_primitives),
      cmocka_unit_test(so_is_a_layer_with_four_norms),
      cmocka_unit_test(elementwise_chains_join),
      cmocka_unit_test(a_long_chain_needs_memory_for_two_values),
      cmocka_unit_test(half_conversions_match_the_compiler),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
