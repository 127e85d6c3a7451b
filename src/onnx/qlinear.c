// Operators that take and give 8-bit codes, with a scale and a zero point for each operand.
// Products and convolutions multiply the codes. Any other is a standard operator in fp32 between
// the codes' conversions.
#include "src/onnx/images.h"
#include "src/onnx/integers.h"

#define FLOAT(value) CAST(value, BROLLY_TYPE_F32)

// The slots of an operand. The scale and the zero point may be absent.
typedef struct operand_t {
  int codes;
  int scale;
  int zero;
} operand_t;

static operand_t three_from(int slot) {
  return (operand_t){slot, slot + 1, slot + 2};
}

static brolly_status_t check_operand(const brolly_lowering_t* lowering, operand_t operand) {
  const brolly_value_t* codes = lowering->inputs[operand.codes];
  if (!codes || !lowering->inputs[operand.scale]) {
    return BROLLY_MALFORMED("input %d or its scale is missing", operand.codes);
  }
  BROLLY_TRY(brolly_require_type(lowering, operand.codes, BROLLY_BYTES));
  BROLLY_TRY(brolly_require_type(lowering, operand.scale, BROLLY_FLOATS));
  return brolly_require_type(lowering, operand.zero, BROLLY_TYPES(codes->type));
}

// The real values of the operand whose three inputs start at `slot`.
static brolly_value_t* reals_of(brolly_lowering_t* lowering, int slot) {
  brolly_value_t** inputs = lowering->inputs;
  lowering->failure =
      brolly_status_join(lowering->failure, check_operand(lowering, three_from(slot)));
  if (lowering->failure) return inputs[0];
  brolly_node_t node = {.op = BROLLY_OP_QUANTISE,
                        .inputs = {inputs[slot], inputs[slot + 1], inputs[slot + 2]},
                        .params.quantise = {.axis = 1, .code_type = inputs[slot]->type}};
  brolly_value_t* reals = brolly_formula_node(lowering, node, BROLLY_TYPE_F32);
  if (!lowering->failure) reals->shape = inputs[slot]->shape;
  return reals;
}

// The output's scale is at `slot`, and its zero point after it.
static brolly_status_t read_output_type(const brolly_lowering_t* lowering, int slot,
                                        brolly_type_t* out_type) {
  int typed = lowering->inputs[slot + 1] ? slot + 1 : 0;
  *out_type = lowering->inputs[typed]->type;
  if (!lowering->inputs[slot]) return BROLLY_MALFORMED("the output's scale is missing");
  BROLLY_TRY(brolly_require_type(lowering, slot, BROLLY_FLOATS));
  return brolly_require_type(lowering, typed, BROLLY_BYTES);
}

// Sets the result to the codes of `reals`. `slot` is as above.
static brolly_status_t encode(brolly_lowering_t* lowering, brolly_value_t* reals, int slot) {
  brolly_type_t type;
  BROLLY_TRY(read_output_type(lowering, slot, &type));
  brolly_node_t node = {.op = BROLLY_OP_QUANTISE,
                        .inputs = {reals, lowering->inputs[slot], lowering->inputs[slot + 1]},
                        .params.quantise = {.axis = -1, .code_type = type}};
  return brolly_lower_to(lowering, node, type, &lowering->outputs[0]);
}

// The variant is the operation.
brolly_status_t brolly_lower_qlinear_binary(brolly_lowering_t* lowering) {
  brolly_value_t* a = reals_of(lowering, 0);
  brolly_value_t* b = reals_of(lowering, 3);
  return encode(lowering, brolly_formula(lowering, (brolly_map_op_t)lowering->variant, a, b), 6);
}

// The standard operator has the node's name without the prefix.
brolly_status_t brolly_lower_qlinear_unary(brolly_lowering_t* lowering) {
  const char* type = lowering->node->op_type + sizeof("QLinear") - 1;
  return encode(lowering, OPERATOR_OF(type, reals_of(lowering, 0)), 3);
}

brolly_status_t brolly_lower_qlinear_pool(brolly_lowering_t* lowering) {
  if (!brolly_int_attribute(lowering, "channels_last", 0)) {
    return brolly_lower_qlinear_unary(lowering);
  }
  BROLLY_TRY(brolly_require_rank(lowering, 3));
  int rank = lowering->inputs[0]->shape.rank;
  const char* type = lowering->node->op_type + sizeof("QLinear") - 1;
  brolly_value_t* image = brolly_formula_from_nhwc(lowering, reals_of(lowering, 0), rank);
  return encode(lowering, TO_NHWC(OPERATOR_OF(type, image), rank), 3);
}

brolly_status_t brolly_lower_qlinear_softmax(brolly_lowering_t* lowering) {
  brolly_node_t softmax = {
      .op = BROLLY_OP_SOFTMAX,
      .inputs = {reals_of(lowering, 0)},
      .params.rows = {.axis = brolly_int_attribute(lowering, "axis", -1),
                      .joins_axes = brolly_int_attribute(lowering, "opset", 13) < 13}};
  return encode(lowering, brolly_formula_node(lowering, softmax, BROLLY_TYPE_F32), 3);
}

brolly_status_t brolly_lower_qlinear_where(brolly_lowering_t* lowering) {
  brolly_value_t* if_true = reals_of(lowering, 1);
  brolly_value_t* if_false = reals_of(lowering, 4);
  return encode(lowering, OPERATOR_OF("Where", lowering->inputs[0], if_true, if_false), 7);
}

brolly_status_t brolly_lower_qlinear_concat(brolly_lowering_t* lowering) {
  enum { FIRST = 2 };
  size_t count = (lowering->node->input_count - FIRST) / 3;
  if (FIRST + 3 * count != lowering->node->input_count) {
    return BROLLY_MALFORMED("each tensor must come with a scale and a zero point");
  }
  brolly_value_t** parts = brolly_graph_allocate(lowering->graph, count, sizeof(*parts));
  if (!parts) return brolly_out_of_host_memory();
  for (size_t index = 0; index < count; ++index) {
    parts[index] = reals_of(lowering, (int)(FIRST + 3 * index));
  }
  brolly_inner_operator_t concat = {"Concat", parts, count};
  return encode(lowering, brolly_formula_operator(lowering, concat), 0);
}

static brolly_status_t read_codes(const brolly_lowering_t* lowering, operand_t operand,
                                  brolly_codes_t* out_codes) {
  brolly_value_t* const* inputs = lowering->inputs;
  *out_codes = (brolly_codes_t){inputs[operand.codes], inputs[operand.scale], inputs[operand.zero]};
  return check_operand(lowering, operand);
}

// The inputs of QLinearMatMul and QLinearConv, up to the output's zero point.
static brolly_status_t read_qlinear_product(const brolly_lowering_t* lowering,
                                            brolly_integer_product_t* out_product) {
  enum { A = 0, B = 3, Y_SCALE = 6, Y_ZERO };
  *out_product = (brolly_integer_product_t){.y_scale = lowering->inputs[Y_SCALE],
                                            .y_zero = lowering->inputs[Y_ZERO]};
  BROLLY_TRY(read_codes(lowering, three_from(A), &out_product->a));
  BROLLY_TRY(read_codes(lowering, three_from(B), &out_product->b));
  return read_output_type(lowering, Y_SCALE, &out_product->type);
}

brolly_status_t brolly_lower_qlinear_matmul(brolly_lowering_t* lowering) {
  brolly_integer_product_t product;
  BROLLY_TRY(read_qlinear_product(lowering, &product));
  return brolly_result(lowering, brolly_formula_integer_matmul(lowering, product));
}

// In either layout the filter is as Conv has it, with a scale for all or for each output channel.
brolly_status_t brolly_lower_qlinear_conv(brolly_lowering_t* lowering) {
  enum { BIAS = 8 };
  brolly_integer_product_t product;
  BROLLY_TRY(read_qlinear_product(lowering, &product));
  BROLLY_TRY(brolly_require_type(lowering, BIAS, BROLLY_TYPES(BROLLY_TYPE_I32)));
  product.bias = lowering->inputs[BIAS];
  int rank = product.b.codes->shape.rank;
  if (!brolly_int_attribute(lowering, "channels_last", 0) || rank < 3) {
    return brolly_result(lowering, brolly_formula_integer_conv(lowering, product));
  }
  product.a.codes = brolly_formula_from_nhwc(lowering, product.a.codes, rank);
  brolly_value_t* image = brolly_formula_integer_conv(lowering, product);
  // The shape that was declared for the node's result has the channels last already.
  if (!lowering->failure) {
    image->producer->inputs[0]->shape = brolly_described_shape(&lowering->node->outputs[0]);
  }
  return brolly_result(lowering, TO_NHWC(image, rank));
}

// `slot` is that of the bias, whose type the scale of B shares with the result. The next three
// operators spell out what may be broadcast in any way, and fusion takes back the usual ways.
static brolly_status_t finish_in_floats(brolly_lowering_t* lowering, brolly_value_t* y,
                                        brolly_type_t type, int slot) {
  BROLLY_TRY(brolly_require_type(lowering, slot, BROLLY_TYPES(type)));
  if (lowering->inputs[slot]) y = BINARY(ADD, y, lowering->inputs[slot]);
  return brolly_result(lowering, CAST(y, type));
}

brolly_status_t brolly_lower_matmul_integer_to_float(brolly_lowering_t* lowering) {
  brolly_integer_product_t product = {.type = BROLLY_TYPE_I32};
  BROLLY_TRY(read_codes(lowering, (operand_t){0, 2, 4}, &product.a));
  BROLLY_TRY(read_codes(lowering, (operand_t){1, 3, 5}, &product.b));
  // The optimiser takes these scales from multiplications, so they are broadcast as they are.
  brolly_type_t type = product.b.scale->type;
  brolly_value_t* factor = BINARY(MUL, FLOAT(product.a.scale), FLOAT(product.b.scale));
  product.a.scale = product.b.scale = NULL;
  brolly_value_t* sums = FLOAT(brolly_formula_integer_matmul(lowering, product));
  return finish_in_floats(lowering, BINARY(MUL, sums, factor), type, 6);
}

brolly_status_t brolly_lower_dynamic_quantise_matmul(brolly_lowering_t* lowering) {
  brolly_integer_product_t product = {.type = BROLLY_TYPE_F32};
  BROLLY_TRY(read_codes(lowering, three_from(1), &product.b));
  brolly_value_t* a[3];
  brolly_inner_operator_t quantise = {"DynamicQuantizeLinear", lowering->inputs, 1};
  BROLLY_TRY(brolly_lower_inner(lowering, quantise, a));
  product.a = (brolly_codes_t){a[0], a[1], a[2]};
  return finish_in_floats(lowering, brolly_formula_integer_matmul(lowering, product),
                          product.b.scale->type, 4);
}

brolly_status_t brolly_lower_qgemm(brolly_lowering_t* lowering) {
  enum { A = 0, B = 3, BIAS = 6, Y_SCALE };
  brolly_integer_product_t product = {
      .type = BROLLY_TYPE_I32, .transposes_b = brolly_int_attribute(lowering, "transB", 0) != 0};
  BROLLY_TRY(read_codes(lowering, three_from(A), &product.a));
  BROLLY_TRY(read_codes(lowering, three_from(B), &product.b));
  BROLLY_TRY(brolly_require_type(lowering, BIAS, BROLLY_TYPES(BROLLY_TYPE_I32)));
  if (brolly_int_attribute(lowering, "transA", 0)) {
    brolly_node_t transpose = {.op = BROLLY_OP_TRANSPOSE, .inputs = {product.a.codes}};
    product.a.codes = brolly_formula_node(lowering, transpose, product.a.codes->type);
  }
  float alpha = brolly_float_attribute(lowering, "alpha", 1.0f);
  brolly_value_t* a_scale = FLOAT(product.a.scale);
  if (alpha != 1.0f) {
    a_scale = BINARY(MUL, a_scale, brolly_formula_scalar(lowering, BROLLY_TYPE_F32, alpha));
  }
  brolly_value_t* factor = BINARY(MUL, a_scale, FLOAT(product.b.scale));
  product.a.scale = product.b.scale = NULL;
  brolly_value_t* sums = brolly_formula_integer_matmul(lowering, product);
  if (lowering->inputs[BIAS]) sums = BINARY(ADD, sums, lowering->inputs[BIAS]);
  brolly_value_t* y = BINARY(MUL, FLOAT(sums), factor);
  return lowering->inputs[Y_SCALE] ? encode(lowering, y, Y_SCALE) : brolly_result(lowering, y);
}
