// Linear quantisation, and products and convolutions of quantised integers.
#include <inttypes.h>

#include "src/onnx/formula.h"
#include "src/onnx/products.h"

#define BYTES (BROLLY_TYPES(BROLLY_TYPE_U8) | BROLLY_TYPES(BROLLY_TYPE_I8))
#define CODES (BYTES | BROLLY_TYPES(BROLLY_TYPE_U16) | BROLLY_TYPES(BROLLY_TYPE_I16))
#define NIBBLES (BROLLY_TYPES(BROLLY_ONNX_UINT4) | BROLLY_TYPES(BROLLY_ONNX_INT4))
// Up to here fp32 holds every integer.
#define EXACT_IN_FLOATS (1 << 24)
#define MAX_TERMS (EXACT_IN_FLOATS / (2 * 255))

static brolly_status_t read_layout(brolly_lowering_t* lowering, brolly_node_t* out_node) {
  brolly_value_t** inputs = lowering->inputs;
  int64_t block = brolly_int_attribute(lowering, "block_size", 0);
  if (block < 0 || block > BROLLY_MAX_ELEMENTS) {
    return BROLLY_MALFORMED("block_size %" PRId64 " is out of range", block);
  }
  *out_node = (brolly_node_t){
      .op = BROLLY_OP_QUANTISE,
      .inputs = {inputs[0], inputs[1], inputs[2]},
      .params.quantise = {.axis = brolly_int_attribute(lowering, "axis", 1), .block = block}};
  return brolly_require_type(lowering, BROLLY_QUANTISE_SCALES, BROLLY_FLOATS);
}

static brolly_status_t read_output_type(brolly_lowering_t* lowering, uint32_t types,
                                        brolly_type_t* type) {
  int64_t wanted = brolly_int_attribute(lowering, "output_dtype", 0);
  if (wanted == 0) return NULL;
  if (wanted < 0 || wanted > BROLLY_TYPE_BF16 || !(types & BROLLY_TYPES(wanted))) {
    return BROLLY_DECLINE("output_dtype %s is not supported", brolly_type_name((int32_t)wanted));
  }
  *type = (brolly_type_t)wanted;
  return NULL;
}

brolly_status_t brolly_lower_quantise(brolly_lowering_t* lowering) {
  const brolly_value_t* zeros = lowering->inputs[BROLLY_QUANTISE_ZEROS];
  brolly_type_t type = zeros ? zeros->type : BROLLY_TYPE_U8;
  brolly_node_t node;
  // It concerns only 8-bit floats.
  (void)brolly_int_attribute(lowering, "saturate", 1);
  if (brolly_int_attribute(lowering, "precision", 0) != BROLLY_TYPE_F32) {
    BROLLY_TRY(brolly_only_default(lowering, "precision", 0));
  }
  BROLLY_TRY(read_layout(lowering, &node));
  BROLLY_TRY(read_output_type(lowering, CODES, &type));
  BROLLY_TRY(brolly_require_type(lowering, BROLLY_QUANTISE_X, BROLLY_FLOATS));
  BROLLY_TRY(brolly_require_type(lowering, BROLLY_QUANTISE_ZEROS, CODES & BROLLY_TYPES(type)));
  node.params.quantise.code_type = type;
  return brolly_lower_to(lowering, node, type, &lowering->outputs[0]);
}

brolly_status_t brolly_lower_dequantise(brolly_lowering_t* lowering) {
  const brolly_onnx_value_t* x = &lowering->node->inputs[BROLLY_QUANTISE_X];
  brolly_type_t type = lowering->inputs[BROLLY_QUANTISE_SCALES]->type;
  brolly_node_t node;
  brolly_quantise_params_t* params = &node.params.quantise;
  BROLLY_TRY(read_layout(lowering, &node));
  BROLLY_TRY(read_output_type(lowering, BROLLY_FLOATS, &type));
  BROLLY_TRY(brolly_require_type(lowering, BROLLY_QUANTISE_X,
                                 CODES | NIBBLES | BROLLY_TYPES(BROLLY_TYPE_I32)));
  params->code_type = node.inputs[BROLLY_QUANTISE_X]->type;
  bool in_nibbles = brolly_onnx_is_nibble(x->type);
  BROLLY_TRY(brolly_require_type(lowering, BROLLY_QUANTISE_ZEROS,
                                 BROLLY_TYPES(in_nibbles ? x->type : (int32_t)params->code_type)));
  if (in_nibbles) {
    if (x->rank < 1) return BROLLY_DECLINE("a 4-bit scalar is not supported");
    params->code_type = x->type == BROLLY_ONNX_INT4 ? BROLLY_TYPE_I8 : BROLLY_TYPE_U8;
    params->nibble_rank = x->rank;
    for (int axis = 0; axis < x->rank; ++axis) params->nibble_dims[axis] = x->dims[axis];
  }
  return brolly_lower_to(lowering, node, type, &lowering->outputs[0]);
}

static brolly_value_t* extreme(brolly_lowering_t* lowering, brolly_reduction_t reduction) {
  brolly_node_t reduce = {.op = BROLLY_OP_REDUCE,
                          .inputs = {lowering->inputs[0]},
                          .params.reduce.reduction = reduction};
  return brolly_formula_node(lowering, reduce, BROLLY_TYPE_F32);
}

brolly_status_t brolly_lower_dynamic_quantise(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_TYPES(BROLLY_TYPE_F32)));
  brolly_value_t* zero = NUMBER(0);
  brolly_value_t* low = BINARY(MIN, extreme(lowering, BROLLY_REDUCTION_MIN), zero);
  brolly_value_t* range =
      BINARY(SUB, BINARY(MAX, extreme(lowering, BROLLY_REDUCTION_MAX), zero), low);
  // All zeros get a scale of 1, as they do from ORT.
  brolly_value_t* scale = BINARY(ADD, BINARY(DIV, range, NUMBER(255)),
                                 CAST(BINARY(EQUAL, range, zero), BROLLY_TYPE_F32));
  brolly_value_t* offset = BINARY(MIN, UNARY(NEG, BINARY(DIV, low, scale)), NUMBER(255));
  lowering->outputs[1] = scale;
  lowering->outputs[2] = CAST(UNARY(ROUND, offset), BROLLY_TYPE_U8);
  brolly_node_t node = {.op = BROLLY_OP_QUANTISE,
                        .inputs = {lowering->inputs[0], scale, lowering->outputs[2]},
                        .params.quantise.code_type = BROLLY_TYPE_U8};
  return brolly_lower_to(lowering, node, BROLLY_TYPE_U8, &lowering->outputs[0]);
}

enum { A, B, A_ZERO, B_ZERO };

// One sum of products in fp32.
typedef brolly_status_t sum_of_products_t(brolly_lowering_t* lowering, brolly_value_t* a,
                                          brolly_value_t* b, brolly_value_t** out_sums);

// `terms` counts the products in a sum.
static brolly_status_t check_integer_operands(const brolly_lowering_t* lowering, int64_t terms) {
  brolly_value_t* const* inputs = lowering->inputs;
  for (int slot = A; slot <= B; ++slot) {
    BROLLY_TRY(brolly_require_type(lowering, slot, BYTES));
    BROLLY_TRY(brolly_require_type(lowering, slot + A_ZERO, BROLLY_TYPES(inputs[slot]->type)));
  }
  if (terms < 0 || terms > MAX_TERMS) {
    return BROLLY_DECLINE("the length of the sums must be known, and at most %d", MAX_TERMS);
  }
  const brolly_shape_t* a_zero = inputs[A_ZERO] ? &inputs[A_ZERO]->shape : NULL;
  const brolly_shape_t* b_zero = inputs[B_ZERO] ? &inputs[B_ZERO]->shape : NULL;
  if ((a_zero && (a_zero->rank > 1 || brolly_shape_count(a_zero) != 1)) ||
      (b_zero && b_zero->rank != 0 && b_zero->rank != 1)) {
    return BROLLY_DECLINE(
        "input 0 may have one zero point, and input 1 one for each output channel");
  }
  return NULL;
}

// The products run in fp32, where they are exact as long as no sum can leave its integers. For
// longer sums A is therefore cut into digits, with a product for each.
static brolly_status_t lower_in_digits(brolly_lowering_t* lowering, int64_t terms, int channel_axis,
                                       sum_of_products_t* sum_of_products) {
  brolly_value_t** inputs = lowering->inputs;
  BROLLY_TRY(check_integer_operands(lowering, terms));
  brolly_node_t centre = {.op = BROLLY_OP_QUANTISE,
                          .inputs = {inputs[B], NULL, inputs[B_ZERO]},
                          .params.quantise = {.axis = channel_axis, .code_type = inputs[B]->type}};
  brolly_value_t* b;
  BROLLY_TRY(brolly_lower_to(lowering, centre, BROLLY_TYPE_F32, &b));
  b->shape = inputs[B]->shape;
  brolly_value_t* rest = CAST(inputs[A], BROLLY_TYPE_F32);
  if (inputs[A_ZERO]) rest = BINARY(SUB, rest, CAST(inputs[A_ZERO], BROLLY_TYPE_F32));

  int32_t radix = 256;
  while (terms * 255 * radix > EXACT_IN_FLOATS) radix /= 2;
  brolly_value_t* sum = NULL;
  for (int32_t weight = 1; weight < 256 && !lowering->failure; weight *= radix) {
    brolly_value_t* digit = rest;
    if (weight * radix < 256) {
      brolly_value_t* base = brolly_formula_scalar(lowering, BROLLY_TYPE_F32, (float)radix);
      rest = UNARY(FLOOR, BINARY(DIV, digit, base));
      digit = BINARY(SUB, digit, BINARY(MUL, rest, base));
    }
    brolly_value_t* term;
    BROLLY_TRY(sum_of_products(lowering, digit, b, &term));
    term = CAST(term, BROLLY_TYPE_I32);
    if (sum) {
      term = BINARY(MUL, term, brolly_formula_scalar(lowering, BROLLY_TYPE_I32, (float)weight));
    }
    sum = sum ? BINARY(ADD, sum, term) : term;
  }
  return brolly_result(lowering, sum);
}

brolly_status_t brolly_lower_matmul_integer(brolly_lowering_t* lowering) {
  const brolly_shape_t* b = &lowering->inputs[B]->shape;
  int64_t terms = b->rank >= 2 ? b->dims[b->rank - 2] : BROLLY_UNKNOWN;
  return lower_in_digits(lowering, terms, -1, brolly_lower_product_of);
}

// As a Conv with this node's attributes.
static brolly_status_t convolve(brolly_lowering_t* lowering, brolly_value_t* x,
                                brolly_value_t* filter, brolly_value_t** out_sums) {
  brolly_lowering_t inner = *lowering;
  inner.inputs = (brolly_value_t* [BROLLY_MAX_NODE_INPUTS]){x, filter};
  inner.outputs = out_sums;
  inner.failure = NULL;
  brolly_status_t status = brolly_lower_conv(&inner);
  lowering->attributes_read = inner.attributes_read;
  return brolly_status_join(inner.failure, status);
}

brolly_status_t brolly_lower_conv_integer(brolly_lowering_t* lowering) {
  const brolly_shape_t* filter = &lowering->inputs[B]->shape;
  int64_t count = filter->rank > 0 ? brolly_shape_count(filter) : BROLLY_UNKNOWN;
  return lower_in_digits(lowering, count > 0 ? count / filter->dims[0] : BROLLY_UNKNOWN, 0,
                         convolve);
}
