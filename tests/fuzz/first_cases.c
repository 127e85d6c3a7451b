// Where the search starts: a valid node of each operator. One that is not listed takes square
// matrices. Of several rows that name an operator the last counts, and `ms.` singles out
// Microsoft's.
#include <stdio.h>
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
#define LIST(knowledge, type, ...)                            \
  {knowledge,                                                 \
   BROLLY_TYPE_##type,                                        \
   {1, {sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)}}, \
   NUMBERS(__VA_ARGS__)}
#define CONSTANTS(...) LIST(CONSTANT, I64, __VA_ARGS__)
#define INTEGERS(name, ...) {name, BROLLY_ONNX_ATTRIBUTE_INTS, "", CONSTANTS(__VA_ARGS__)}
#define GRAPH(name) {name, BROLLY_ONNX_ATTRIBUTE_GRAPH, "", WEIGHT(F32, 1, 2)}
#define SCALAR(type, value) {CONSTANT, BROLLY_TYPE_##type, {0}, NUMBERS(value)}
#define DECLARED_INPUT(type, ...) {DECLARED, BROLLY_TYPE_##type, NUMBERS(__VA_ARGS__), NUMBERS(1)}
#define IMAGE INPUT(F32, 1, 1, 4, 4, 6)
#define NONE {ABSENT}
// The scale and zero point of a quantised operand, and such an image with them.
#define SCALING WEIGHT(F32, 1, 1), WEIGHT(U8, 3, 1)
#define CODES INPUT(U8, 7, 1, 4, 4, 4), SCALING
// Of two sequences that share three tokens.
#define OFFSETS LIST(SYMBOLIC, I32, 0, 1, 3)

static const struct {
  const char* types;
  tensor_t inputs[MAX_INPUTS];
  attribute_t attributes[MAX_ATTRIBUTES];
} starts[] = {
    {"AffineGrid", {INPUT(F32, 1, 1, 2, 3), CONSTANTS(1, 2, 3, 4)}},
    {"And Or Xor", {INPUT(BOOL, 1, 2, 3), INPUT(BOOL, 0, 3)}},
    {"Attention",
     {DECLARED_INPUT(F16, 1, 2, 3, 8), INPUT(F16, 1, 1, 2, 5, 8), INPUT(F16, 1, 1, 2, 5, 8)}},
    {"ms.Attention",
     {INPUT(F16, 1, 1, 3, 8), WEIGHT(F16, 1, 8, 48), WEIGHT(F16, 1, 48)},
     {INTEGER("num_heads", 2)}},
    {"AveragePool LpPool MaxPool", {IMAGE}, {INTEGERS("kernel_shape", 2, 2)}},
    {"BatchNormalization",
     {IMAGE, WEIGHT(F32, 1, 4), WEIGHT(F32, 1, 4), WEIGHT(F32, 1, 4), WEIGHT(F32, 1, 4)}},
    {"BitCast Cast", {INPUT(F32, 1, 2, 3)}, {INTEGER("to", BROLLY_TYPE_I32)}},
    {"BitShift",
     {INPUT(U8, 9, 2, 3), INPUT(U8, 1, 3)},
     {{"direction", BROLLY_ONNX_ATTRIBUTE_STRING, "LEFT", WEIGHT(I64, 1, 1)}}},
    {"BitwiseAnd BitwiseOr BitwiseXor", {INPUT(I32, 9, 2, 3), INPUT(I32, 3, 3)}},
    {"BitwiseNot", {INPUT(I32, 9, 2, 3)}},
    {"BlackmanWindow HammingWindow HannWindow", {SCALAR(I64, 8)}},
    {"CenterCropPad Expand Reshape Tile", {INPUT(F32, 1, 2, 3), CONSTANTS(2, 3)}},
    {"Col2Im", {INPUT(F32, 1, 1, 8, 12), CONSTANTS(4, 5), CONSTANTS(2, 2)}},
    {"Compress", {INPUT(F32, 1, 2, 3), INPUT(BOOL, 1, 2)}},
    {"ConstantOfShape", {CONSTANTS(2, 3)}},
    {"ConvInteger", {INPUT(U8, 7, 1, 4, 4, 4), WEIGHT(U8, 1, 2, 4, 3, 3)}},
    {"Crop", {IMAGE}, {INTEGERS("border", 1, 1, 1, 1)}},
    {"CumProd CumSum SequenceAt", {INPUT(F32, 1, 2, 3), SCALAR(I64, 1)}},
    {"DeformConv", {IMAGE, WEIGHT(F32, 1, 3, 4, 2, 2), INPUT(F32, 1, 1, 8, 3, 5)}},
    {"DepthToSpace SpaceToDepth", {IMAGE}, {INTEGER("blocksize", 2)}},
    {"DynamicSlice", {INPUT(F32, 1, 3, 4), CONSTANTS(1, 1), CONSTANTS(3, 3)}},
    {"EmbedLayerNormalization",
     {INPUT(I32, 1, 2, 3), NONE, WEIGHT(F32, 1, 5, 8), WEIGHT(F32, 1, 5, 8), NONE,
      WEIGHT(F32, 1, 8), WEIGHT(F32, 1, 8)}},
    {"Gather GatherElements GatherND", {INPUT(F32, 1, 3, 4), INPUT(I64, 1, 2, 2)}},
    {"GlobalAveragePool GlobalLpPool GlobalMaxPool MeanVarianceNormalization", {IMAGE}},
    {"GridSample", {IMAGE, INPUT(F32, 1, 1, 3, 3, 2)}},
    {"GroupNormalization",
     {IMAGE, WEIGHT(F32, 1, 4), WEIGHT(F32, 1, 4)},
     {INTEGER("num_groups", 2)}},
    {"If", {INPUT(BOOL, 1, 1)}, {GRAPH("then_branch"), GRAPH("else_branch")}},
    {"InstanceNormalization", {IMAGE, WEIGHT(F32, 1, 4), WEIGHT(F32, 1, 4)}},
    {"LRN", {IMAGE}, {INTEGER("size", 3)}},
    {"Loop", {INPUT(I64, 3, 1), INPUT(BOOL, 1, 1), INPUT(F32, 1, 2, 3)}, {GRAPH("body")}},
    {"MatMulInteger", {INPUT(U8, 7, 3, 16), WEIGHT(I8, 1, 16, 4)}},
    {"MaxUnpool", {IMAGE, INPUT(I64, 1, 1, 4, 4, 6)}, {INTEGERS("kernel_shape", 2, 2)}},
    {"MultiHeadAttention",
     {DECLARED_INPUT(F16, 1, 3, 16), DECLARED_INPUT(F16, 1, 5, 16), DECLARED_INPUT(F16, 1, 5, 16)},
     {INTEGER("num_heads", 2)}},
    {"NhwcConv", {INPUT(F16, 1, 1, 6, 5, 8), WEIGHT(F16, 1, 16, 3, 3, 8)}},
    {"NonMaxSuppression", {INPUT(F32, 1, 1, 5, 4), INPUT(F32, 1, 1, 2, 5), CONSTANTS(3)}},
    {"Not", {INPUT(BOOL, 1, 2, 3)}},
    {"OneHot", {INPUT(I64, 1, 2, 3), SCALAR(I64, 4), WEIGHT(F32, 1, 2)}},
    {"QAttention",
     {INPUT(U8, 7, 1, 3, 8), WEIGHT(I8, 1, 8, 48), WEIGHT(F32, 1, 48), SCALAR(F32, 1),
      SCALAR(F32, 1)},
     {INTEGER("num_heads", 2)}},
    {"QLinearAveragePool", {CODES, SCALING}, {INTEGERS("kernel_shape", 2, 2)}},
    {"RandomNormal RandomUniform", {NONE}, {INTEGERS("shape", 2, 3)}},
    {"Range", {SCALAR(I64, 1), INPUT(I64, 9, 1), SCALAR(I64, 2)}},
    {"Resize", {IMAGE, NONE, WEIGHT(F32, 2, 4)}},
    {"ReverseSequence", {INPUT(F32, 1, 3, 2), INPUT(I64, 2, 2)}},
    {"RoiAlign", {IMAGE, INPUT(F32, 2, 2, 4), INPUT(I64, 0, 2)}},
    {"Scan",
     {INPUT(F32, 1, 3), INPUT(F32, 1, 4, 3)},
     {GRAPH("body"), INTEGER("num_scan_inputs", 1)}},
    {"ScatterND", {INPUT(F32, 1, 3, 4), INPUT(I64, 1, 2, 1), INPUT(F32, 1, 2, 4)}},
    {"SimplifiedLayerNormalization", {INPUT(F16, 1, 3, 8), WEIGHT(F16, 1, 8)}},
    {"SkipSimplifiedLayerNormalization",
     {INPUT(F16, 1, 3, 8), INPUT(F16, 1, 3, 8), WEIGHT(F16, 1, 8)}},
    {"TensorScatter", {INPUT(F32, 1, 2, 5, 4), INPUT(F32, 1, 2, 2, 4)}},
    {"TopK Unsqueeze", {INPUT(F32, 1, 2, 3), CONSTANTS(2)}},
    {"Upsample", {IMAGE, WEIGHT(F32, 2, 4)}},
    {"Where", {INPUT(BOOL, 1, 3), INPUT(F32, 1, 2, 3), INPUT(F32, 1, 1)}},
    {"CausalConvWithState",
     {INPUT(F16, 1, 2, 4, 9), WEIGHT(F16, 1, 4, 1, 3), WEIGHT(F16, 1, 4), INPUT(F16, 1, 2, 4, 2)}},
    {"Conv", {INPUT(F16, 1, 1, 8, 6, 5), WEIGHT(F16, 1, 16, 8, 3, 3), WEIGHT(F16, 1, 16)}},
    {"ConvTranspose", {INPUT(F16, 1, 1, 8, 6, 5), WEIGHT(F16, 1, 8, 4, 3, 3)}},
    {"DFT", {INPUT(F32, 1, 2, 6, 1), WEIGHT(I64, 7, 1)}},
    {"QuantizeLinear", {INPUT(F32, 1, 3, 4), SCALING}},
    {"DequantizeLinear", {CODES}},
    {"DynamicQuantizeLSTM",
     {INPUT(F32, 1, 3, 2, 5), WEIGHT(U8, 7, 1, 5, 12), WEIGHT(U8, 7, 1, 3, 12),
      WEIGHT(F32, 1, 1, 24), INPUT(I32, 2, 2), INPUT(F32, 1, 1, 2, 3), INPUT(F32, 1, 1, 2, 3),
      WEIGHT(F32, 1, 1, 9), SCALING, SCALING}},
    {"DynamicQuantizeMatMul", {INPUT(F32, 1, 3, 4), WEIGHT(U8, 7, 4, 5), SCALING}},
    {"Einsum",
     {INPUT(F32, 1, 2, 3, 3, 4), WEIGHT(F32, 1, 2, 4, 5)},
     {{"equation", BROLLY_ONNX_ATTRIBUTE_STRING, "...iij,...jk->...ki", WEIGHT(I64, 1, 1)}}},
    {"FusedConv", {INPUT(F16, 1, 1, 8, 6, 5), WEIGHT(F16, 1, 16, 8, 3, 3), WEIGHT(F16, 1, 16)}},
    {"GatedDeltaNet",
     {INPUT(F16, 1, 3, 1, 8), INPUT(F16, 1, 3, 1, 8), INPUT(F16, 1, 3, 2, 4), OFFSETS,
      INPUT(F32, 0, 3, 2), INPUT(F32, 1, 3, 2), INPUT(F32, 1, 2, 2, 4, 8), WEIGHT(F32, 1, 2),
      WEIGHT(F32, 1, 2)}},
    {"GatedRMSNorm", {INPUT(F16, 1, 3, 8), WEIGHT(F16, 1, 4), INPUT(F16, 1, 3, 8)}},
    {"GatherBlockQuantized",
     {WEIGHT(U8, 7, 5, 16), INPUT(I64, 1, 3), WEIGHT(F16, 1, 5, 2), WEIGHT(U8, 3, 5, 1)},
     {INTEGER("block_size", 16)}},
    {"GroupNorm",
     {INPUT(F16, 1, 1, 2, 3, 8), WEIGHT(F32, 1, 8), WEIGHT(F32, 1, 8)},
     {INTEGER("groups", 2)}},
    {"GroupQueryAttention",
     {INPUT(F16, 1, 1, 3, 64), INPUT(F16, 1, 1, 3, 32), INPUT(F16, 1, 1, 3, 32),
      INPUT(F16, 1, 1, 2, 5, 16), INPUT(F16, 1, 1, 2, 5, 16), INPUT(I32, 7, 1), INPUT(I32, 8, 1),
      WEIGHT(F16, 1, 9, 8), WEIGHT(F16, 1, 9, 8)},
     {INTEGER("num_heads", 4), INTEGER("kv_num_heads", 2), INTEGER("do_rotary", 1)}},
    {"PackedMultiHeadAttention",
     {DECLARED_INPUT(F16, 3, 16), DECLARED_INPUT(F16, 3, 16), DECLARED_INPUT(F16, 3, 16),
      WEIGHT(F16, 1, 48), INPUT(I32, 0, 2, 2), OFFSETS},
     {INTEGER("num_heads", 2)}},
    {"PagedAttention",
     {INPUT(F16, 1, 3, 32), INPUT(F16, 1, 3, 16), INPUT(F16, 1, 3, 16), INPUT(F16, 1, 2, 4, 2, 8),
      INPUT(F16, 1, 2, 4, 2, 8), OFFSETS, INPUT(I32, 2, 2), INPUT(I32, 1, 2, 2)},
     {INTEGER("num_heads", 4), INTEGER("kv_num_heads", 2)}},
    {"GRU",
     {INPUT(F32, 1, 3, 2, 5), WEIGHT(F32, 1, 1, 12, 5), WEIGHT(F32, 1, 1, 12, 4),
      WEIGHT(F32, 1, 1, 24)}},
    {"LSTM",
     {INPUT(F16, 1, 3, 2, 5), WEIGHT(F16, 1, 1, 12, 5), WEIGHT(F16, 1, 1, 12, 3),
      WEIGHT(F16, 1, 1, 24), INPUT(I32, 2, 2), INPUT(F16, 1, 1, 2, 3)}},
    {"MatMulBnb4",
     {INPUT(F16, 1, 3, 16), WEIGHT(U8, 7, 32), WEIGHT(F16, 1, 4)},
     {INTEGER("K", 16), INTEGER("N", 4), INTEGER("block_size", 16)}},
    {"MatMulIntegerToFloat", {INPUT(U8, 7, 3, 4), WEIGHT(U8, 7, 4, 5), WEIGHT(F32, 1, 1), SCALING}},
    {"MatMulNBits",
     {INPUT(F16, 1, 3, 64), WEIGHT(U8, 7, 5, 2, 16), WEIGHT(F16, 1, 5, 2), WEIGHT(U8, 3, 5, 1)},
     {INTEGER("K", 64), INTEGER("N", 5), INTEGER("block_size", 32)}},
    {"MelWeightMatrix",
     {WEIGHT(I64, 4, 1), WEIGHT(I64, 16, 1), INPUT(I64, 64, 1), WEIGHT(F32, 1, 1),
      WEIGHT(F32, 30, 1)}},
    {"MRotaryEmbedding",
     {INPUT(F32, 1, 1, 2, 3, 16), INPUT(I64, 2, 3, 1, 3), WEIGHT(F32, 1, 9, 8),
      WEIGHT(F32, 1, 9, 8)},
     {{"mrope_section",
       BROLLY_ONNX_ATTRIBUTE_INTS,
       "",
       {CONSTANT, BROLLY_TYPE_I64, NUMBERS(3), NUMBERS(4, 2, 2)}}}},
    {"LinearAttention",
     {INPUT(F32, 1, 2, 3, 8), INPUT(F32, 1, 2, 3, 8), INPUT(F32, 1, 2, 3, 6),
      INPUT(F32, 1, 2, 2, 4, 3), INPUT(F32, 0, 2, 3, 2), INPUT(F32, 1, 2, 3, 2)},
     {INTEGER("q_num_heads", 2), INTEGER("kv_num_heads", 2)}},
    {"MoE",
     {INPUT(F32, 1, 3, 6), INPUT(F32, 1, 3, 4), WEIGHT(F32, 1, 4, 5, 6), WEIGHT(F32, 1, 4, 5),
      WEIGHT(F32, 1, 4, 6, 5), WEIGHT(F32, 1, 4, 6)},
     {INTEGER("k", 2)}},
    {"Pad", {INPUT(F32, 1, 3, 4), WEIGHT(I64, 1, 4)}},
    {"QGemm", {INPUT(U8, 7, 3, 4), SCALING, WEIGHT(U8, 7, 4, 5), SCALING}},
    {"QLinearAdd", {CODES, CODES, SCALING}},
    {"QLinearConcat", {SCALING, CODES, CODES}},
    {"QLinearConv", {CODES, WEIGHT(U8, 7, 8, 4, 3, 3), SCALING, SCALING}},
    {"QLinearGlobalAveragePool", {CODES, SCALING}},
    {"QLinearLeakyRelu", {CODES, SCALING}},
    {"QLinearMatMul", {CODES, WEIGHT(U8, 7, 4, 5), SCALING, SCALING}},
    {"QLinearMul", {CODES, CODES, SCALING}},
    {"QLinearReduceMean", {CODES, SCALING}},
    {"QLinearSigmoid", {CODES, SCALING}},
    {"QLinearSoftmax", {CODES, SCALING}},
    {"QLinearWhere", {INPUT(BOOL, 1, 4), CODES, CODES, SCALING}},
    {"QMoE",
     {INPUT(F16, 1, 3, 32), INPUT(F16, 1, 3, 4), WEIGHT(U8, 7, 4, 16, 16), WEIGHT(F16, 1, 4, 16, 2),
      WEIGHT(F16, 1, 4, 16), WEIGHT(U8, 7, 4, 32, 8), WEIGHT(F16, 1, 4, 32, 1)},
     {INTEGER("k", 2), INTEGER("block_size", 16)}},
    {"RNN", {INPUT(F32, 1, 3, 2, 5), WEIGHT(F32, 1, 1, 4, 5), WEIGHT(F32, 1, 1, 4, 4)}},
    {"RotaryEmbedding",
     {INPUT(F32, 1, 1, 2, 3, 16), WEIGHT(F32, 1, 9, 8), WEIGHT(F32, 1, 9, 8), INPUT(I64, 2, 1, 3)}},
    {"ms.RotaryEmbedding",
     {INPUT(F32, 1, 1, 2, 3, 16), INPUT(I64, 2, 1, 3), WEIGHT(F32, 1, 9, 8), WEIGHT(F32, 1, 9, 8)}},
    {"STFT", {INPUT(F32, 1, 2, 20, 1), WEIGHT(I64, 3, 1), WEIGHT(F32, 1, 8)}},
    {"Scatter ScatterElements", {INPUT(F32, 1, 3, 4), INPUT(I64, 1, 2, 4), INPUT(F32, 1, 2, 4)}},
    {"SkipGroupNorm",
     {INPUT(F16, 1, 1, 2, 3, 8), WEIGHT(F32, 1, 8), WEIGHT(F32, 1, 8), INPUT(F16, 1, 1, 8)},
     {INTEGER("groups", 2)}},
    {"Slice", {INPUT(F32, 1, 3, 4), WEIGHT(I64, 1, 2), WEIGHT(I64, 3, 2)}},
    {"VarlenCausalConvWithState",
     {INPUT(F16, 1, 3, 4), WEIGHT(F16, 1, 4, 1, 3), OFFSETS, WEIGHT(F16, 1, 4),
      INPUT(F16, 1, 2, 4, 2)}},
};

bool is_one_of(const char* type, const char* types) {
  size_t length = strlen(type);
  for (const char* at = types; (at = strstr(at, type)); at += length) {
    if ((at == types || at[-1] == ' ') && (!at[length] || at[length] == ' ')) return true;
  }
  return false;
}

node_case_t first_case(const operator_t* row) {
  node_case_t node = {row, row->last_version, row->min_inputs, .output_count = 1};
  for (int slot = 0; slot < MAX_INPUTS; ++slot) {
    node.inputs[slot] = (tensor_t)WEIGHT(F32, 1, 2, 2);
    if (slot >= row->min_inputs) node.inputs[slot].knowledge = ABSENT;
  }
  node.inputs[0].knowledge = DECLARED;
  for (int slot = 0; slot < MAX_OUTPUTS; ++slot) node.outputs[slot].knowledge = UNRANKED;

  if (is_one_of(row->type, "Loop Scan")) node.output_count = 2;

  char qualified[64];
  snprintf(qualified, sizeof(qualified), "%s.%s", row->domain[0] ? "ms" : "", row->type);
  for (size_t i = BROLLY_COUNT_OF(starts); i--;) {
    if (!is_one_of(row->type, starts[i].types) && !is_one_of(qualified, starts[i].types)) continue;
    for (int slot = 0; slot < MAX_INPUTS; ++slot) {
      if (starts[i].inputs[slot].knowledge == ABSENT) continue;
      node.inputs[slot] = starts[i].inputs[slot];
      node.input_count = slot + 1;
    }
    memcpy(node.attributes, starts[i].attributes, sizeof(node.attributes));
    while (node.attributes[node.attribute_count].name) ++node.attribute_count;
    break;
  }
  return node;
}
