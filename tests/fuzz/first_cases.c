// Where the search starts. Any operator can start from square matrices; the few listed here have
// more sizes that must agree than chance would find.
#include <string.h>

#include "src/base/checked.h"
#include "tests/fuzz/node_case.h"

#define NUMBERS(...)                                      \
  {                                                       \
    sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), { \
      __VA_ARGS__                                         \
    }                                                     \
  }
#define INPUT(type, value, ...)                           \
  {                                                       \
    SYMBOLIC, BROLLY_TYPE_##type, NUMBERS(__VA_ARGS__), { \
      1, {                                                \
        value                                             \
      }                                                   \
    }                                                     \
  }
#define WEIGHT(type, value, ...)                          \
  {                                                       \
    CONSTANT, BROLLY_TYPE_##type, NUMBERS(__VA_ARGS__), { \
      1, {                                                \
        value                                             \
      }                                                   \
    }                                                     \
  }
#define INTEGER(name, value) {name, BROLLY_ONNX_ATTRIBUTE_INT, "", WEIGHT(I64, value, 1)}

static const struct {
  const char* type;
  tensor_t inputs[MAX_INPUTS];
  attribute_t attributes[MAX_ATTRIBUTES];
} starts[] = {
    {"Conv", {INPUT(F16, 1, 1, 8, 6, 5), WEIGHT(F16, 1, 16, 8, 3, 3), WEIGHT(F16, 1, 16)}},
    {"ConvTranspose", {INPUT(F16, 1, 1, 8, 6, 5), WEIGHT(F16, 1, 8, 4, 3, 3)}},
    {"GatherBlockQuantized",
     {WEIGHT(U8, 7, 5, 16), INPUT(I64, 1, 3), WEIGHT(F16, 1, 5, 2), WEIGHT(U8, 3, 5, 1)},
     {INTEGER("block_size", 16)}},
    {"GroupQueryAttention",
     {INPUT(F16, 1, 1, 3, 64), INPUT(F16, 1, 1, 3, 32), INPUT(F16, 1, 1, 3, 32),
      INPUT(F16, 1, 1, 2, 5, 16), INPUT(F16, 1, 1, 2, 5, 16), INPUT(I32, 7, 1), INPUT(I32, 8, 1),
      WEIGHT(F16, 1, 9, 8), WEIGHT(F16, 1, 9, 8)},
     {INTEGER("num_heads", 4), INTEGER("kv_num_heads", 2), INTEGER("do_rotary", 1)}},
    {"MatMulNBits",
     {INPUT(F16, 1, 3, 64), WEIGHT(U8, 7, 5, 2, 16), WEIGHT(F16, 1, 5, 2), WEIGHT(U8, 3, 5, 1)},
     {INTEGER("K", 64), INTEGER("N", 5), INTEGER("block_size", 32)}},
    {"Pad", {INPUT(F32, 1, 3, 4), WEIGHT(I64, 1, 4)}},
    {"RotaryEmbedding",
     {INPUT(F32, 1, 1, 2, 3, 16), INPUT(I64, 2, 1, 3), WEIGHT(F32, 1, 9, 8), WEIGHT(F32, 1, 9, 8)}},
    {"ScatterElements", {INPUT(F32, 1, 3, 4), INPUT(I64, 1, 2, 4), INPUT(F32, 1, 2, 4)}},
    {"Slice", {INPUT(F32, 1, 3, 4), WEIGHT(I64, 1, 2), WEIGHT(I64, 3, 2)}},
};

node_case_t first_case(const operator_t* row) {
  node_case_t node = {row, row->last_version, row->min_inputs, .output_count = 1};
  for (int slot = 0; slot < MAX_INPUTS; ++slot) {
    node.inputs[slot] = (tensor_t)WEIGHT(F32, 1, 2, 2);
    if (slot >= row->min_inputs) node.inputs[slot].knowledge = ABSENT;
  }
  node.inputs[0].knowledge = DECLARED;
  for (int slot = 0; slot < MAX_OUTPUTS; ++slot) node.outputs[slot].knowledge = UNRANKED;

  for (size_t i = 0; i < BROLLY_COUNT_OF(starts); ++i) {
    if (strcmp(starts[i].type, row->type) != 0) continue;
    for (int slot = 0; slot < MAX_INPUTS; ++slot) {
      if (starts[i].inputs[slot].knowledge == ABSENT) continue;
      node.inputs[slot] = starts[i].inputs[slot];
      node.input_count = slot + 1;
    }
    memcpy(node.attributes, starts[i].attributes, sizeof(node.attributes));
    while (node.attributes[node.attribute_count].name) ++node.attribute_count;
  }
  return node;
}
