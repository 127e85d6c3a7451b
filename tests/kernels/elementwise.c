// Maps, quantisation and rotary embedding, against double precision.
#include <math.h>

#include "src/prims/core/simple.h"
#include "tests/kernels/drawn.h"

// Some of the shape's axes become one, to be broadcast.
static brolly_shape_t draw_part(trial_t* trial, brolly_shape_t shape) {
  for (int axis = 0; axis < shape.rank; ++axis) {
    if (trial_random_below(trial, 3) == 0) shape.dims[axis] = 1;
  }
  return shape;
}

// Where(c, b - 2 * a, a), in which `a` is a view that runs backwards along one axis.
static void check_map(trial_t* trial, int round) {
  static const brolly_type_t types[] = {BROLLY_TYPE_F32, BROLLY_TYPE_F16, BROLLY_TYPE_BF16,
                                        BROLLY_TYPE_I32, BROLLY_TYPE_I64};
  brolly_type_t type = types[round % 5];
  brolly_shape_t shape = draw_shape(trial, 1 + round % 4);
  double limit = brolly_type_is_float(type) ? 1 : 1e8;
  operand_t a = draw_operand(trial, type, shape, -limit, limit);
  operand_t b = draw_operand(trial, type, draw_part(trial, shape), -limit, limit);
  operand_t c = draw_operand(trial, BROLLY_TYPE_BOOL, draw_part(trial, shape), 0, 2);
  int64_t strides[BROLLY_MAX_RANK];
  int backwards = (int)trial_random_below(trial, shape.rank);
  brolly_dense_strides(&shape, strides);
  brolly_tensor_t view = a.tensor;
  view.data =
      (char*)view.data + (shape.dims[backwards] - 1) * strides[backwards] * brolly_type_size(type);
  strides[backwards] *= -1;
  view.layout = brolly_layout_from_strides(&shape, strides);

  const int32_t bits_of_two = 0x40000000;
  uint8_t own = (uint8_t)type;
  brolly_map_program_t program = {
      {{BROLLY_MAP_LOAD, BROLLY_TYPE_BOOL, 2},
       {BROLLY_MAP_TEST, BROLLY_TYPE_BOOL},
       {BROLLY_MAP_LOAD, own, 0},
       {BROLLY_MAP_SAVE, own},
       {BROLLY_MAP_MUL, own, BROLLY_MAP_IMMEDIATE, .immediate = limit > 1 ? 2 : bits_of_two},
       {BROLLY_MAP_SUB, own, 1, .reversed = true},
       {BROLLY_MAP_CHOOSE, own, BROLLY_MAP_SAVED}},
      7};
  const brolly_tensor_t* inputs[] = {&view, &b.tensor, &c.tensor};
  operand_t y =
      run_node(trial, (brolly_node_t){.op = BROLLY_OP_MAP, .params.map = program}, inputs, 3, type);
  FOR_ELEMENTS (y) {
    double second = element_at(&b, at);
    bool is_chosen = element_at(&c, at) != 0;
    at[backwards] = shape.dims[backwards] - 1 - at[backwards];
    double first = element_at(&a, at);
    (limit > 1 ? trial_compare_exactly : trial_compare)(trial, y.memory, index,
                                                        is_chosen ? second - 2 * first : first);
  }
}

// Within a range that every type holds.
static void check_cast(trial_t* trial, int round) {
  static const brolly_type_t types[] = {BROLLY_TYPE_U8,   BROLLY_TYPE_I8,  BROLLY_TYPE_F16,
                                        BROLLY_TYPE_BF16, BROLLY_TYPE_I32, BROLLY_TYPE_F32};
  brolly_type_t from = types[round % 6];
  brolly_type_t to = types[round / 6];
  brolly_shape_t shape = {2, {3, 9000 + round % 5}};
  operand_t x = draw_operand(trial, from, shape, 0, 120);
  brolly_node_t node = {.op = BROLLY_OP_MAP,
                        .params.map = brolly_map_program(BROLLY_MAP_CAST, from, to)};
  operand_t y = run_node(trial, node, (const brolly_tensor_t*[]){&x.tensor}, 1, to);
  FOR_ELEMENTS (y) {
    double value = element_at(&x, at);
    if (brolly_type_is_float(to)) {
      trial_compare(trial, y.memory, index, value);
    } else {
      trial_compare_exactly(trial, y.memory, index, trunc(value));
    }
  }
}

// fp32's difference from a float64, which any rounding on the way would spoil.
static void check_doubles(trial_t* trial, int round) {
  brolly_shape_t shape = draw_shape(trial, 1 + round % 3);
  operand_t a = draw_operand(trial, BROLLY_TYPE_F32, shape, -1, 1);
  operand_t b = draw_operand(trial, BROLLY_TYPE_F64, draw_part(trial, shape), -1, 1);
  brolly_map_program_t program = {{{BROLLY_MAP_LOAD, BROLLY_TYPE_F32},
                                   {BROLLY_MAP_CAST, BROLLY_TYPE_F64},
                                   {BROLLY_MAP_SUB, BROLLY_TYPE_F64, 1, .reversed = true}},
                                  3};
  operand_t y = run_node(trial, (brolly_node_t){.op = BROLLY_OP_MAP, .params.map = program},
                         (const brolly_tensor_t*[]){&a.tensor, &b.tensor}, 2, BROLLY_TYPE_F64);
  FOR_ELEMENTS (y)
    trial_compare_exactly(trial, y.memory, index, element_at(&b, at) - element_at(&a, at));
}

// A formula that the GPU applies to one vector at a time.
static void check_long_formula(trial_t* trial, int round) {
  brolly_shape_t shape = {2, {3, 2000 + round}};
  operand_t base = draw_operand(trial, BROLLY_TYPE_F32, shape, 0.5, 2);
  operand_t exponent = draw_operand(trial, BROLLY_TYPE_F32, draw_part(trial, shape), -3, 3);
  brolly_node_t node = {
      .op = BROLLY_OP_MAP,
      .params.map = brolly_map_program(BROLLY_MAP_POW, BROLLY_TYPE_F32, BROLLY_TYPE_F32)};
  const brolly_tensor_t* inputs[] = {&base.tensor, &exponent.tensor};
  operand_t y = run_node(trial, node, inputs, 2, BROLLY_TYPE_F32);
  FOR_ELEMENTS (y)
    trial_compare(trial, y.memory, index, pow(element_at(&base, at), element_at(&exponent, at)));
}

static void check_quantisation(trial_t* trial, int round) {
  bool writes_codes = round % 2;
  int along = round % 3;
  brolly_quantise_params_t params = {along, round / 2 % 2 * 5, BROLLY_TYPE_U8};
  brolly_shape_t shape = draw_shape(trial, 3);
  brolly_shape_t blocks = params.block ? shape : (brolly_shape_t){1, {shape.dims[along]}};
  if (params.block) blocks.dims[along] = brolly_ceil_div(shape.dims[along], params.block);
  operand_t x = writes_codes ? draw_operand(trial, BROLLY_TYPE_F32, shape, -3, 3)
                             : draw_operand(trial, BROLLY_TYPE_U8, shape, 0, 256);
  operand_t scales = draw_operand(trial, BROLLY_TYPE_F32, blocks, 0.01, 0.03);
  operand_t zeros = draw_operand(trial, BROLLY_TYPE_U8, blocks, 100, 150);
  const brolly_tensor_t* inputs[] = {&x.tensor, &scales.tensor, &zeros.tensor};
  operand_t y =
      run_node(trial, (brolly_node_t){.op = BROLLY_OP_QUANTISE, .params.quantise = params}, inputs,
               3, writes_codes ? BROLLY_TYPE_U8 : BROLLY_TYPE_F32);
  FOR_ELEMENTS (y) {
    double value = element_at(&x, at);
    if (params.block) at[along] /= params.block;
    double scale = element_at(&scales, params.block ? at : at + along);
    double zero = element_at(&zeros, params.block ? at : at + along);
    trial_compare(trial, y.memory, index,
                  writes_codes ? fmin(fmax(rintf((float)(value / scale)) + zero, 0), 255)
                               : (value - zero) * scale);
  }
}

static void check_rotation(trial_t* trial, int round) {
  enum { TOKENS = 9, PAIRS = 6 };
  brolly_type_t type = draw_float_type(trial);
  brolly_rotary_params_t params = {.width = 2 * PAIRS, .interleaved = round % 2};
  operand_t x =
      draw_operand(trial, type, (brolly_shape_t){4, {2, 1 + 5 * round, TOKENS, 16}}, -1, 1);
  brolly_shape_t table = {3, {1 + round / 2 % 2, TOKENS, PAIRS}};
  operand_t cosines = draw_operand(trial, type, table, -1, 1);
  operand_t sines = draw_operand(trial, type, table, -1, 1);
  const brolly_tensor_t* inputs[] = {&x.tensor, NULL, &cosines.tensor, &sines.tensor};
  operand_t y = run_node(trial, (brolly_node_t){.op = BROLLY_OP_ROTARY, .params.rotary = params},
                         inputs, 4, type);
  FOR_ELEMENTS (y) {
    double value = element_at(&x, at);
    if (at[3] < params.width) {
      int64_t angle[] = {at[0], at[2], params.interleaved ? at[3] / 2 : at[3] % PAIRS};
      int sign = (params.interleaved ? at[3] % 2 : at[3] / PAIRS) ? 1 : -1;
      at[3] -= sign * (params.interleaved ? 1 : PAIRS);
      value = value * element_at(&cosines, angle) +
              sign * element_at(&x, at) * element_at(&sines, angle);
    }
    trial_compare(trial, y.memory, index, value);
  }
}

// The first rounds have whole vectors on both sides of the cut.
static void check_half_rotation(trial_t* trial, int round) {
  static const int64_t lengths[][2] = {{64, 32}, {24, 8}, {7, 3}, {10, -4}, {6, 0}, {6, 9}};
  int64_t length = lengths[round][0];
  int64_t cut = lengths[round][1];
  operand_t x =
      draw_operand(trial, draw_float_type(trial), (brolly_shape_t){4, {2, 3, 9, length}}, -1, 1);
  operand_t cosines =
      draw_operand(trial, draw_float_type(trial), (brolly_shape_t){2, {9, length}}, -1, 1);
  operand_t sines =
      draw_operand(trial, draw_float_type(trial), (brolly_shape_t){4, {2, 1, 9, length}}, -1, 1);
  brolly_tensor_t given_cut = {&cut, 1, BROLLY_TYPE_I64, {1, {1}}};
  const brolly_tensor_t* inputs[] = {&x.tensor, &cosines.tensor, &sines.tensor, &given_cut};
  operand_t y =
      run_node(trial, (brolly_node_t){.op = BROLLY_OP_HALF_ROTATION}, inputs, 4, x.tensor.type);
  int64_t shift = cut < 0 ? cut + length : brolly_min(cut, length);
  FOR_ELEMENTS (y) {
    double kept = element_at(&x, at) * element_at(&cosines, at + 2);
    double sine = element_at(&sines, (int64_t[]){at[0], 0, at[2], at[3]});
    int sign = at[3] + shift < length ? -1 : 1;
    at[3] = (at[3] + shift) % length;
    trial_compare(trial, y.memory, index, kept + sign * element_at(&x, at) * sine);
  }
}

const drawn_case_t elementwise_cases[] = {
    {"elementwise/map", check_map, 60},
    {"elementwise/cast", check_cast, 36},
    {"elementwise/doubles", check_doubles, 6},
    {"elementwise/power", check_long_formula, 4},
    {"elementwise/quantise", check_quantisation, 12},
    {"elementwise/rotary", check_rotation, 4},
    {"elementwise/half_rotation", check_half_rotation, 6},
    {0},
};
