// Functions of one float that are formulas over the map's own operations.
#include <string.h>

#include "src/onnx/formula.h"

#define ATTRIBUTE(name, fallback) NUMBER(brolly_float_attribute(lowering, name, fallback))

// Defines brolly_lower_<name> as a formula in `x`.
#define FUNCTION(name, formula)                                      \
  brolly_status_t brolly_lower_##name(brolly_lowering_t* lowering) { \
    BROLLY_TRY(brolly_require_alike(lowering, BROLLY_FLOATS));       \
    brolly_value_t* x = lowering->inputs[0];                         \
    return brolly_result(lowering, formula);                         \
  }

static brolly_value_t* hard_sigmoid(brolly_lowering_t* lowering, brolly_value_t* x,
                                    brolly_value_t* slope, brolly_value_t* offset) {
  return BINARY(MIN, BINARY(MAX, BINARY(ADD, BINARY(MUL, x, slope), offset), NUMBER(0)), NUMBER(1));
}

static brolly_value_t* elu(brolly_lowering_t* lowering, brolly_value_t* x, brolly_value_t* alpha) {
  brolly_value_t* zero = NUMBER(0);
  brolly_value_t* below = BINARY(MUL, UNARY(EXPM1, BINARY(MIN, x, zero)), alpha);
  return BINARY(ADD, below, BINARY(MAX, x, zero));
}

static brolly_value_t* celu(brolly_lowering_t* lowering, brolly_value_t* x, brolly_value_t* alpha) {
  brolly_value_t* zero = NUMBER(0);
  brolly_value_t* below =
      BINARY(MUL, UNARY(EXPM1, BINARY(DIV, BINARY(MIN, x, zero), alpha)), alpha);
  return BINARY(ADD, below, BINARY(MAX, x, zero));
}

static brolly_value_t* swish(brolly_lowering_t* lowering, brolly_value_t* x, float alpha) {
  return BINARY(MUL, x, UNARY(SIGMOID, alpha == 1.0f ? x : BINARY(MUL, x, NUMBER(alpha))));
}

// These two are given fp32, since a chain may be cut where fp16 could not hold the quotient.
static brolly_value_t* arc_sine(brolly_lowering_t* lowering, brolly_value_t* x) {
  brolly_value_t* one = NUMBER(1);
  brolly_value_t* cosine = UNARY(SQRT, BINARY(MUL, BINARY(SUB, one, x), BINARY(ADD, x, one)));
  return UNARY(ATAN, BINARY(DIV, x, cosine));
}

static brolly_value_t* arc_cosine(brolly_lowering_t* lowering, brolly_value_t* x) {
  brolly_value_t* one = NUMBER(1);
  brolly_value_t* tangent = UNARY(SQRT, BINARY(DIV, BINARY(SUB, one, x), BINARY(ADD, x, one)));
  return BINARY(MUL, UNARY(ATAN, tangent), NUMBER(2));
}

// A second input is a bias.
static brolly_value_t* biased(brolly_lowering_t* lowering, brolly_value_t* x) {
  return lowering->inputs[1] ? BINARY(ADD, x, lowering->inputs[1]) : x;
}

FUNCTION(acos, CAST(arc_cosine(lowering, CAST(x, BROLLY_TYPE_F32)), x->type))
FUNCTION(asin, CAST(arc_sine(lowering, CAST(x, BROLLY_TYPE_F32)), x->type))
FUNCTION(biased,
         brolly_formula(lowering, (brolly_map_op_t)lowering->variant, biased(lowering, x), NULL))
FUNCTION(celu, celu(lowering, x, ATTRIBUTE("alpha", 1.0f)))
FUNCTION(cosh, BINARY(MUL, BINARY(ADD, UNARY(EXP, x), UNARY(EXP, UNARY(NEG, x))), NUMBER(0.5f)))
FUNCTION(elu, elu(lowering, x, ATTRIBUTE("alpha", 1.0f)))
FUNCTION(hard_sigmoid, hard_sigmoid(lowering, x, ATTRIBUTE("alpha", 0.2f), ATTRIBUTE("beta", 0.5f)))
FUNCTION(hard_swish, BINARY(MUL, x, hard_sigmoid(lowering, x, NUMBER(1.0f / 6), NUMBER(0.5f))))
FUNCTION(leaky_relu, BINARY(PRELU, x, ATTRIBUTE("alpha", 0.01f)))
FUNCTION(mish, BINARY(MUL, x, UNARY(TANH, UNARY(SOFTPLUS, x))))
FUNCTION(quick_gelu, swish(lowering, x, brolly_float_attribute(lowering, "alpha", 1.702f)))
FUNCTION(reciprocal, BINARY(DIV, NUMBER(1), x))
FUNCTION(selu, BINARY(MUL, elu(lowering, x, ATTRIBUTE("alpha", 1.67326319f)),
                      ATTRIBUTE("gamma", 1.05070102f)))
FUNCTION(sinh, BINARY(MUL, BINARY(SUB, UNARY(EXPM1, x), UNARY(EXPM1, UNARY(NEG, x))), NUMBER(0.5f)))
FUNCTION(softsign, BINARY(DIV, x, BINARY(ADD, UNARY(ABS, x), NUMBER(1))))
FUNCTION(swish, swish(lowering, x, brolly_float_attribute(lowering, "alpha", 1.0f)))
FUNCTION(tan, BINARY(DIV, UNARY(SIN, x), UNARY(COS, x)))
FUNCTION(thresholded_relu,
         BINARY(KEEP, x, CAST(BINARY(GREATER, x, ATTRIBUTE("alpha", 1.0f)), x->type)))

brolly_status_t brolly_lower_relu(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_NUMBERS));
  return brolly_result(lowering, BINARY(MAX, lowering->inputs[0], NUMBER(0)));
}

brolly_status_t brolly_lower_gelu(brolly_lowering_t* lowering) {
  const char* approximate = brolly_string_attribute(lowering, "approximate", "none");
  bool is_exact = strcmp(approximate, "none") == 0;
  if (!is_exact && strcmp(approximate, "tanh") != 0) {
    return BROLLY_DECLINE("approximate = '%s' is not supported", approximate);
  }
  lowering->variant = is_exact ? BROLLY_MAP_GELU : BROLLY_MAP_GELU_TANH;
  return brolly_lower_on_floats(lowering);
}
