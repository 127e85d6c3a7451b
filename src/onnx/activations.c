// Functions of one float that are formulas over the map's own operations.
#include <string.h>

#include "src/onnx/formula.h"

#define ATTRIBUTE(name, fallback) NUMBER(brolly_float_attribute(lowering, name, fallback))

// Defines brolly_lower_<name> as a formula in `x`.
#define TYPED_FUNCTION(name, types, formula)                         \
  brolly_status_t brolly_lower_##name(brolly_lowering_t* lowering) { \
    BROLLY_TRY(brolly_require_alike(lowering, types));               \
    brolly_value_t* x = lowering->inputs[0];                         \
    return brolly_result(lowering, formula);                         \
  }
#define FUNCTION(name, formula) TYPED_FUNCTION(name, BROLLY_FLOATS | BROLLY_DOUBLES, formula)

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

// For a formula whose intermediate results fp16 could not hold, since a chain may be cut anywhere.
#define WIDE_FUNCTION(name, function) \
  TYPED_FUNCTION(name, BROLLY_FLOATS, CAST(function(lowering, CAST(x, BROLLY_TYPE_F32)), x->type))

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

static brolly_value_t* hyperbolic_cosine(brolly_lowering_t* lowering, brolly_value_t* x) {
  return BINARY(MUL, BINARY(ADD, UNARY(EXP, x), UNARY(EXP, UNARY(NEG, x))), NUMBER(0.5f));
}

static brolly_value_t* hyperbolic_sine(brolly_lowering_t* lowering, brolly_value_t* x) {
  return BINARY(MUL, BINARY(SUB, UNARY(EXPM1, x), UNARY(EXPM1, UNARY(NEG, x))), NUMBER(0.5f));
}

// log(1 + x), also where the sum loses most of x.
static brolly_value_t* log_one_plus(brolly_lowering_t* lowering, brolly_value_t* x) {
  brolly_value_t* sum = BINARY(ADD, x, NUMBER(1));
  brolly_value_t* correction = BINARY(DIV, x, BINARY(SUB, sum, NUMBER(1)));
  return SELECT(BINARY(EQUAL, sum, NUMBER(1)), x, BINARY(MUL, UNARY(LOG, sum), correction));
}

// log(1 + rest), or log(2x) from where the two are equal and `rest` might overflow.
static brolly_value_t* area(brolly_lowering_t* lowering, brolly_value_t* x, brolly_value_t* rest) {
  return SELECT(BINARY(GREATER, x, NUMBER(4096)), BINARY(ADD, UNARY(LOG, x), NUMBER(0.693147181f)),
                log_one_plus(lowering, rest));
}

static brolly_value_t* area_sine(brolly_lowering_t* lowering, brolly_value_t* x) {
  brolly_value_t* size = UNARY(ABS, x);
  brolly_value_t* square = BINARY(MUL, x, x);
  brolly_value_t* root = UNARY(SQRT, BINARY(ADD, square, NUMBER(1)));
  brolly_value_t* rest = BINARY(ADD, BINARY(DIV, square, BINARY(ADD, root, NUMBER(1))), size);
  return BINARY(MUL, area(lowering, size, rest), UNARY(SIGN, x));
}

static brolly_value_t* area_cosine(brolly_lowering_t* lowering, brolly_value_t* x) {
  brolly_value_t* less = BINARY(SUB, x, NUMBER(1));
  brolly_value_t* root = BINARY(MUL, UNARY(SQRT, less), UNARY(SQRT, BINARY(ADD, x, NUMBER(1))));
  return area(lowering, x, BINARY(ADD, root, less));
}

static brolly_value_t* area_tangent(brolly_lowering_t* lowering, brolly_value_t* x) {
  brolly_value_t* difference =
      BINARY(SUB, log_one_plus(lowering, x), log_one_plus(lowering, UNARY(NEG, x)));
  return BINARY(MUL, difference, NUMBER(0.5f));
}

static brolly_value_t* shrink(brolly_lowering_t* lowering, brolly_value_t* x) {
  float limit = brolly_float_attribute(lowering, "lambd", 0.5f);
  brolly_value_t* bias = ATTRIBUTE("bias", 0.0f);
  brolly_value_t* above =
      SELECT(BINARY(GREATER, x, NUMBER(limit)), BINARY(SUB, x, bias), NUMBER(0));
  return SELECT(BINARY(GREATER, NUMBER(-limit), x), BINARY(ADD, x, bias), above);
}

// alpha * f(beta * x), where the variant is f.
static brolly_value_t* scaled(brolly_lowering_t* lowering, brolly_value_t* x) {
  brolly_value_t* inner = BINARY(MUL, x, ATTRIBUTE("beta", 1.0f));
  return BINARY(MUL, brolly_formula(lowering, (brolly_map_op_t)lowering->variant, inner, NULL),
                ATTRIBUTE("alpha", 1.0f));
}

// A second input is a bias.
static brolly_value_t* biased(brolly_lowering_t* lowering, brolly_value_t* x) {
  return lowering->inputs[1] ? BINARY(ADD, x, lowering->inputs[1]) : x;
}

WIDE_FUNCTION(acos, arc_cosine)
WIDE_FUNCTION(acosh, area_cosine)
FUNCTION(affine, BINARY(ADD, BINARY(MUL, x, ATTRIBUTE("alpha", 1.0f)), ATTRIBUTE("beta", 0.0f)))
WIDE_FUNCTION(asin, arc_sine)
WIDE_FUNCTION(asinh, area_sine)
WIDE_FUNCTION(atanh, area_tangent)
FUNCTION(biased,
         brolly_formula(lowering, (brolly_map_op_t)lowering->variant, biased(lowering, x), NULL))
FUNCTION(celu, celu(lowering, x, ATTRIBUTE("alpha", 1.0f)))
WIDE_FUNCTION(cosh, hyperbolic_cosine)
FUNCTION(elu, elu(lowering, x, ATTRIBUTE("alpha", 1.0f)))
FUNCTION(hard_sigmoid, hard_sigmoid(lowering, x, ATTRIBUTE("alpha", 0.2f), ATTRIBUTE("beta", 0.5f)))
FUNCTION(hard_swish, BINARY(MUL, x, hard_sigmoid(lowering, x, NUMBER(1.0f / 6), NUMBER(0.5f))))
FUNCTION(leaky_relu, BINARY(PRELU, x, ATTRIBUTE("alpha", 0.01f)))
FUNCTION(mish, BINARY(MUL, x, UNARY(TANH, UNARY(SOFTPLUS, x))))
FUNCTION(quick_gelu, swish(lowering, x, brolly_float_attribute(lowering, "alpha", 1.702f)))
FUNCTION(reciprocal, BINARY(DIV, NUMBER(1), x))
FUNCTION(scaled, scaled(lowering, x))
FUNCTION(selu, BINARY(MUL, elu(lowering, x, ATTRIBUTE("alpha", 1.67326319f)),
                      ATTRIBUTE("gamma", 1.05070102f)))
FUNCTION(shrink, shrink(lowering, x))
WIDE_FUNCTION(sinh, hyperbolic_sine)
FUNCTION(softsign, BINARY(DIV, x, BINARY(ADD, UNARY(ABS, x), NUMBER(1))))
FUNCTION(swish, swish(lowering, x, brolly_float_attribute(lowering, "alpha", 1.0f)))
FUNCTION(tan, BINARY(DIV, UNARY(SIN, x), UNARY(COS, x)))
FUNCTION(thresholded_relu, SELECT(BINARY(GREATER, x, ATTRIBUTE("alpha", 1.0f)), x, NUMBER(0)))

brolly_status_t brolly_lower_relu(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_NUMBERS | BROLLY_DOUBLES));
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
