// The kernels that move elements, against a walk over the result's coordinates.
#include "kernels/movement/args.h"
#include "tests/kernels/drawn.h"

// One of each size.
static brolly_type_t type_of(int round) {
  static const brolly_type_t types[] = {BROLLY_TYPE_U8, BROLLY_TYPE_F16, BROLLY_TYPE_F32,
                                        BROLLY_TYPE_I64};
  return types[round % 4];
}

static operand_t draw_table(trial_t* trial, int round, int rank) {
  return draw_operand(trial, type_of(round), draw_shape(trial, rank), 0, 255);
}

static void check_transposition(trial_t* trial, int round) {
  // The first rounds are matrices that take tiles, of whole vectors or not.
  static const brolly_shape_t matrices[] = {{2, {128, 60}}, {2, {61, 127}}, {3, {2, 16, 252}}};
  bool is_matrix = round / 4 < (int)BROLLY_COUNT_OF(matrices);
  brolly_shape_t shape = is_matrix ? matrices[round / 4] : draw_shape(trial, 2 + round % 5);
  operand_t x = draw_operand(trial, type_of(round), shape, 0, 255);
  brolly_node_t node = {.op = BROLLY_OP_TRANSPOSE, .params.transpose.rank = shape.rank};
  int32_t* sources = node.params.transpose.permutation;
  for (int axis = 0; axis < shape.rank; ++axis) {
    int64_t other =
        is_matrix ? axis - (axis == shape.rank - 1) : trial_random_below(trial, axis + 1);
    sources[axis] = sources[other];
    sources[other] = axis;
  }
  operand_t y = run_node(trial, node, (const brolly_tensor_t*[]){&x.tensor}, 1, x.tensor.type);
  FOR_ELEMENTS (y) {
    int64_t from[BROLLY_MAX_RANK];
    for (int axis = 0; axis < shape.rank; ++axis) from[sources[axis]] = at[axis];
    trial_compare_exactly(trial, y.memory, index, element_at(&x, from));
  }
}

static void check_concatenation(trial_t* trial, int round) {
  enum { PARTS = 3 };
  int along = round % 3;
  brolly_shape_t shape = draw_shape(trial, 3);
  int64_t length = shape.dims[along];
  operand_t parts[PARTS];
  for (int part = 0; part < PARTS; ++part) {
    shape.dims[along] = part ? trial_random_below(trial, 5) * length / 4 : length;
    parts[part] = draw_operand(trial, type_of(round), shape, 0, 255);
  }
  const brolly_tensor_t* inputs[] = {&parts[0].tensor, &parts[1].tensor, &parts[2].tensor};
  brolly_node_t node = {.op = BROLLY_OP_CONCAT, .params.axis = along};
  operand_t y = run_node(trial, node, inputs, PARTS, type_of(round));
  FOR_ELEMENTS (y) {
    const operand_t* part = parts;
    for (; at[along] >= part->tensor.shape.dims[along]; ++part) {
      at[along] -= part->tensor.shape.dims[along];
    }
    trial_compare_exactly(trial, y.memory, index, element_at(part, at));
  }
}

// Negative if the constant stands there.
static int64_t padded_place(brolly_pad_mode_t mode, int64_t place, int64_t length) {
  while (place < 0 || place >= length) {
    if (mode == BROLLY_PAD_CONSTANT) return -1;
    if (mode == BROLLY_PAD_EDGE || length == 1) return place < 0 ? 0 : length - 1;
    if (mode == BROLLY_PAD_WRAP) place += place < 0 ? length : -length;
    if (mode == BROLLY_PAD_REFLECT) place = place < 0 ? -place : 2 * length - 2 - place;
  }
  return place;
}

static void check_padding(trial_t* trial, int round) {
  enum { RANK = 3 };
  operand_t x = draw_table(trial, round, RANK);
  operand_t fill = draw_operand(trial, x.tensor.type, (brolly_shape_t){0}, 0, 255);
  int64_t pads[2 * RANK] = {0};
  for (int turn = 0; turn < 3; ++turn) {
    int64_t end = trial_random_below(trial, BROLLY_COUNT_OF(pads));
    pads[end] = trial_random_below(trial, 6) - (x.tensor.shape.dims[end % RANK] > 4 ? 2 : 0);
  }
  brolly_tensor_t list = host_list(BROLLY_TYPE_I64, pads, BROLLY_COUNT_OF(pads));
  brolly_node_t node = {.op = BROLLY_OP_PAD, .params.pad = (brolly_pad_mode_t)(round / 4 % 4)};
  const brolly_tensor_t* inputs[] = {&x.tensor, &fill.tensor, &list};
  operand_t y = run_node(trial, node, inputs, 3, x.tensor.type);
  FOR_ELEMENTS (y) {
    bool is_filled = false;
    for (int axis = 0; axis < RANK; ++axis) {
      int64_t cropped = brolly_max(-pads[axis], 0);
      int64_t length = x.tensor.shape.dims[axis] - cropped + brolly_min(pads[RANK + axis], 0);
      at[axis] = padded_place(node.params.pad, at[axis] - brolly_max(pads[axis], 0), length);
      is_filled |= at[axis] < 0;
      at[axis] += cropped;
    }
    trial_compare_exactly(trial, y.memory, index, element_at(is_filled ? &fill : &x, at));
  }
}

static void check_triangle(trial_t* trial, int round) {
  operand_t x = draw_table(trial, round, 3);
  operand_t fill = draw_operand(trial, x.tensor.type, (brolly_shape_t){0}, 0, 255);
  int64_t diagonal = trial_random_below(trial, 9) - 4;
  brolly_tensor_t list = host_list(BROLLY_TYPE_I64, &diagonal, 1);
  brolly_node_t node = {.op = BROLLY_OP_TRIANGLE, .params.is_upper = round % 3 == 0};
  const brolly_tensor_t* inputs[] = {&x.tensor, &fill.tensor, &list};
  operand_t y = run_node(trial, node, inputs, 3, x.tensor.type);
  FOR_ELEMENTS (y) {
    bool is_kept = node.params.is_upper ? at[2] - at[1] >= diagonal : at[2] - at[1] <= diagonal;
    trial_compare_exactly(trial, y.memory, index, element_at(is_kept ? &x : &fill, at));
  }
}

// Of slices, or of single elements.
static void check_gather(trial_t* trial, int round) {
  operand_t x = draw_table(trial, round, 3);
  int along = round % 3;
  bool takes_slices = round / 4 % 2;
  double length = (double)x.tensor.shape.dims[along];
  brolly_shape_t shape = takes_slices ? (brolly_shape_t){1, {(int64_t)length + 1}} : x.tensor.shape;
  operand_t indices =
      draw_operand(trial, round % 5 ? BROLLY_TYPE_I64 : BROLLY_TYPE_I32, shape, -length, length);
  brolly_node_t slices = {.op = BROLLY_OP_GATHER, .params.gather.axis = along};
  brolly_node_t elements = {.op = BROLLY_OP_INDEXED, .params.indexed.axis = along};
  const brolly_tensor_t* inputs[] = {&x.tensor, &indices.tensor};
  operand_t y = run_node(trial, takes_slices ? slices : elements, inputs, 2, x.tensor.type);
  FOR_ELEMENTS (y) {
    double chosen = element_at(&indices, takes_slices ? at + along : at);
    at[along] = (int64_t)(chosen < 0 ? chosen + length : chosen);
    trial_compare_exactly(trial, y.memory, index, element_at(&x, at));
  }
}

static void check_quantised_gather(trial_t* trial, int round) {
  enum { ROWS = 7 };
  brolly_table_params_t table = {ROWS, 70 + 26 * (round % 2), .block = round % 3 ? 32 : 6,
                                 .bits = 4, .default_zero = 8};
  int64_t blocks = brolly_ceil_div(table.width, table.block);
  brolly_type_t type = draw_float_type(trial);
  operand_t codes =
      draw_operand(trial, BROLLY_TYPE_U8, (brolly_shape_t){2, {ROWS, table.width / 2}}, 0, 256);
  operand_t indices = draw_operand(trial, BROLLY_TYPE_I64, (brolly_shape_t){1, {20}}, 0, ROWS);
  operand_t scales = draw_operand(trial, type, (brolly_shape_t){2, {ROWS, blocks}}, 0.1, 0.3);
  brolly_node_t node = {.op = BROLLY_OP_QUANTISED_GATHER, .params.table = table};
  const brolly_tensor_t* inputs[] = {&codes.tensor, &indices.tensor, &scales.tensor};
  operand_t y = run_node(trial, node, inputs, 3, type);
  FOR_ELEMENTS (y) {
    int64_t row = (int64_t)element_at(&indices, at);
    int code = (int)element_at(&codes, (int64_t[]){row, at[1] / 2}) >> at[1] % 2 * 4 & 15;
    double scale = element_at(&scales, (int64_t[]){row, at[1] / table.block});
    trial_compare(trial, y.memory, index, (code - 8) * scale);
  }
}

static void check_range(trial_t* trial, int round) {
  const int64_t bounds[] = {round - 3, 2000, round + 2};
  brolly_tensor_t lists[3];
  for (int slot = 0; slot < 3; ++slot) lists[slot] = host_list(BROLLY_TYPE_I64, &bounds[slot], 1);
  const brolly_tensor_t* inputs[] = {&lists[0], &lists[1], &lists[2]};
  operand_t y = run_node(trial, (brolly_node_t){.op = BROLLY_OP_RANGE}, inputs, 3, BROLLY_TYPE_I64);
  FOR_ELEMENTS (y)
    trial_compare_exactly(trial, y.memory, index, (double)(bounds[0] + index * bounds[2]));
}

static void check_upload(trial_t* trial, int round) {
  operand_t x = draw_operand(trial, type_of(round), (brolly_shape_t){1, {300}}, 0, 255);
  brolly_tensor_t list = host_list(x.tensor.type, x.memory->host, x.tensor.count);
  operand_t y = run_node(trial, (brolly_node_t){.op = BROLLY_OP_UPLOAD},
                         (const brolly_tensor_t*[]){&list}, 1, list.type);
  FOR_ELEMENTS (y) trial_compare_exactly(trial, y.memory, index, element_at(&x, at));
}

const drawn_case_t movement_cases[] = {
    {"movement/transpose", check_transposition, 60},
    {"movement/concat", check_concatenation, 24},
    {"movement/pad", check_padding, 48},
    {"movement/triangle", check_triangle, 12},
    {"movement/gather", check_gather, 24},
    {"movement/quantised_gather", check_quantised_gather, 6},
    {"movement/range", check_range, 2},
    {"movement/upload", check_upload, 2},
    {0},
};
