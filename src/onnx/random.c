// Random operators. Each node counts its own draws, so with a seed the n-th run of a session gives
// what the n-th run of any other does.
#include <inttypes.h>
#include <string.h>

#include "src/base/thread.h"
#include "src/onnx/vectors.h"

static uint64_t read_key(brolly_lowering_t* lowering) {
  const brolly_onnx_attribute_t* seed =
      brolly_attribute(lowering, "seed", BROLLY_ONNX_ATTRIBUTE_FLOAT);
  if (seed) {
    uint32_t bits;
    memcpy(&bits, seed->floats, sizeof(bits));
    return bits;
  }
  // The count tells nodes apart, and the time and the address tell processes apart.
  static uint64_t unseeded;
  uint64_t count = __atomic_fetch_add(&unseeded, 1, __ATOMIC_RELAXED);
  return (brolly_now() ^ (uintptr_t)&unseeded << 20) + count * 0x9e3779b97f4a7c15;
}

static brolly_status_t draw(brolly_lowering_t* lowering, brolly_value_t* shape,
                            brolly_random_params_t params, brolly_type_t type,
                            brolly_value_t** out_value) {
  brolly_node_t counter = {
      .op = BROLLY_OP_DRAW,
      .params.draws = brolly_graph_allocate(lowering->graph, 1, sizeof(int64_t))};
  if (!counter.params.draws) return brolly_out_of_host_memory();
  params.key = read_key(lowering);
  brolly_node_t random = {
      .op = BROLLY_OP_RANDOM,
      .inputs = {shape, brolly_formula_node(lowering, counter, BROLLY_TYPE_I64)},
      .params.random = params};
  *out_value = brolly_formula_node(lowering, random, type);
  return NULL;
}

// The variant says whether the distribution is normal.
brolly_status_t brolly_lower_random(brolly_lowering_t* lowering) {
  brolly_value_t* like = lowering->inputs[0];
  brolly_type_t type;
  BROLLY_TRY(brolly_read_type(lowering, "dtype", like ? like->type : BROLLY_TYPE_F32, BROLLY_FLOATS,
                              &type));
  brolly_value_t* shape = like ? SHAPE(like) : NULL;
  if (!like) BROLLY_TRY(brolly_integer_list(lowering, "shape", 0, &shape));
  if (!shape) return BROLLY_MALFORMED("the shape is missing");
  bool is_normal = lowering->variant;
  brolly_random_params_t params = {
      .parameters = {brolly_float_attribute(lowering, is_normal ? "mean" : "low", 0),
                     brolly_float_attribute(lowering, is_normal ? "scale" : "high", 1)},
      .is_normal = is_normal};
  return draw(lowering, shape, params, type, &lowering->outputs[0]);
}

static const brolly_random_params_t fractions = {.parameters = {0, 1}};

brolly_status_t brolly_lower_bernoulli(brolly_lowering_t* lowering) {
  brolly_value_t* chances = lowering->inputs[0];
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_FLOATS));
  brolly_type_t type;
  BROLLY_TRY(brolly_read_type(lowering, "dtype", chances->type,
                              BROLLY_NUMBERS | BROLLY_TYPES(BROLLY_TYPE_BOOL), &type));
  brolly_value_t* drawn;
  BROLLY_TRY(draw(lowering, SHAPE(chances), fractions, BROLLY_TYPE_F32, &drawn));
  return brolly_result(lowering,
                       CAST(BINARY(GREATER, CAST(chances, BROLLY_TYPE_F32), drawn), type));
}

brolly_status_t brolly_lower_multinomial(brolly_lowering_t* lowering) {
  brolly_value_t* logits = lowering->inputs[0];
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_FLOATS));
  brolly_type_t type;
  BROLLY_TRY(brolly_read_type(lowering, "dtype", BROLLY_TYPE_I32, BROLLY_INDICES, &type));
  int64_t samples = brolly_int_attribute(lowering, "sample_size", 1);
  if (samples < 1) {
    return BROLLY_MALFORMED("sample_size is %" PRId64 ", but must be positive", samples);
  }
  brolly_node_t choice = {.op = BROLLY_OP_CHOOSE_CLASS};
  BROLLY_TRY(draw(lowering, CONCAT(DIMS(logits, 0, 1), LIST(samples)), fractions, BROLLY_TYPE_F32,
                  &choice.inputs[0]));
  choice.inputs[1] = OPERATOR_OF("Softmax", CAST(logits, BROLLY_TYPE_F32));
  choice.inputs[2] = OPERATOR_OF("CumSum", choice.inputs[1], INTEGER(-1));
  return brolly_result(lowering, brolly_formula_node(lowering, choice, type));
}
