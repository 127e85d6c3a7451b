// Products and convolutions of codes, and the range of dynamic quantisation. Scales are powers of
// two, so every result is exact.
#include <math.h>
#include <stdio.h>

#include "kernels/integer/args.h"
#include "tests/kernels/drawn.h"
#include "tests/kernels/primitive_cases.h"

enum { SIDE = 5, SAMPLES = 1500 };

// A product has `groups` batches, and a convolution takes as many images as give it m pixels.
typedef struct integer_case_t {
  bool is_conv;
  int groups;
  int m;
  int n;
  int k;        // of a convolution, a group's channels
  int variant;  // bits 0 and 1: signs; 2: codes as results; 3: a residual that is broadcast
} integer_case_t;

static operand_t draw_codes(trial_t* trial, bool is_signed, brolly_shape_t shape) {
  return is_signed ? draw_operand(trial, BROLLY_TYPE_I8, shape, -128.99, 128)
                   : draw_operand(trial, BROLLY_TYPE_U8, shape, 0, 256);
}

static operand_t make_scale(trial_t* trial, double scale) {
  return draw_operand(trial, BROLLY_TYPE_F32, (brolly_shape_t){0}, scale, scale);
}

static double get(const operand_t* x, int64_t index) {
  return tensor_get(x->memory, index % x->tensor.count);
}

static double product_sum(const integer_case_t* test, const operand_t* x, int64_t at) {
  int64_t row = at / test->n;
  int64_t batch = row / test->m;
  int64_t column = at % test->n;
  double sum = 0;
  for (int64_t k = 0; k < test->k; ++k) {
    sum += (get(&x[BROLLY_INTEGER_A], row * test->k + k) - get(&x[BROLLY_INTEGER_A_ZERO], row)) *
           (get(&x[BROLLY_INTEGER_B], (batch * test->k + k) * test->n + column) -
            get(&x[BROLLY_INTEGER_B_ZERO], column));
  }
  return sum;
}

// Of a 3 x 3 filter with a padding of 1.
static double conv_sum(const integer_case_t* test, const operand_t* x, int64_t at) {
  int64_t channel = at % ((int64_t)test->groups * test->n);
  int64_t pixel = at / ((int64_t)test->groups * test->n);
  double sum = 0;
  for (int64_t tap = 0; tap < 9; ++tap) {
    int64_t row = pixel / SIDE % SIDE + tap / 3 - 1;
    int64_t column = pixel % SIDE + tap % 3 - 1;
    if (row < 0 || row >= SIDE || column < 0 || column >= SIDE) continue;
    int64_t source = (pixel / SIDE / SIDE * SIDE + row) * SIDE + column;
    for (int64_t k = 0; k < test->k; ++k) {
      double code =
          get(&x[BROLLY_INTEGER_A], (source * test->groups + channel / test->n) * test->k + k);
      sum += (code - get(&x[BROLLY_INTEGER_A_ZERO], 0)) *
             (get(&x[BROLLY_INTEGER_B], (channel * test->k + k) * 9 + tap) -
              get(&x[BROLLY_INTEGER_B_ZERO], channel));
    }
  }
  return sum;
}

// Sets the node, the operands and the zero points, and returns the result's shape.
static brolly_shape_t draw_factors(trial_t* trial, const integer_case_t* test, brolly_node_t* node,
                                   operand_t* x) {
  brolly_shape_t a = {3, {test->groups, test->m, test->k}};
  brolly_shape_t b = {3, {test->groups, test->k, test->n}};
  brolly_shape_t y = {3, {test->groups, test->m, test->n}};
  brolly_shape_t a_zeros = {3, {test->groups, test->m, 1}};
  *node = (brolly_node_t){.op = BROLLY_OP_INTEGER_MATMUL};
  if (test->is_conv) {
    int64_t images = brolly_ceil_div(test->m, (int64_t)SIDE * SIDE);
    a = (brolly_shape_t){4, {images, SIDE, SIDE, (int64_t)test->groups * test->k}};
    y = (brolly_shape_t){4, {images, SIDE, SIDE, (int64_t)test->groups * test->n}};
    b = (brolly_shape_t){4, {y.dims[3], test->k, 3, 3}};
    a_zeros.rank = 0;
    const brolly_stencil_axis_t axis = {
        .size = 3, .stride = 1, .dilation = 1, .before = 1, .after = 1};
    node->op = BROLLY_OP_INTEGER_CONV;
    node->params.integer = (brolly_integer_params_t){
        .stencil = {{{.size = 1, .stride = 1, .dilation = 1}, axis, axis}, 2},
        .filter = {test->groups,
                   test->n,
                   test->k,
                   {1, 3, 3},
                   .type = test->variant & 2 ? BROLLY_TYPE_I8 : BROLLY_TYPE_U8}};
  }
  x[BROLLY_INTEGER_A] = draw_codes(trial, test->variant & 1, a);
  x[BROLLY_INTEGER_B] = draw_codes(trial, test->variant & 2, b);
  x[BROLLY_INTEGER_A_ZERO] = draw_codes(trial, test->variant & 1, a_zeros);
  x[BROLLY_INTEGER_B_ZERO] =
      draw_codes(trial, test->variant & 2, (brolly_shape_t){1, {brolly_shape_last(&y)}});
  return y;
}

static void check_product(trial_t* trial, const void* parameters) {
  const integer_case_t* test = parameters;
  operand_t x[BROLLY_MAX_NODE_INPUTS] = {0};
  brolly_node_t node;
  brolly_shape_t shape = draw_factors(trial, test, &node, x);
  brolly_shape_t columns = {1, {brolly_shape_last(&shape)}};
  bool gives_codes = test->variant & 4;
  double scale = exp2(-ceil(log2(1 + 100.0 * test->k * (test->is_conv ? 9 : 1))));
  x[BROLLY_INTEGER_BIAS] = draw_operand(trial, BROLLY_TYPE_I32, columns, -9999, 9999);
  if (gives_codes) {
    node.params.integer.inner_type = BROLLY_TYPE_I8;
    node.params.integer.activation = (brolly_activation_t){BROLLY_ACTIVATION_CLAMP, -99, 999};
    x[BROLLY_INTEGER_A_SCALE] = make_scale(trial, scale);
    x[BROLLY_INTEGER_RESIDUAL] = draw_codes(trial, true, test->variant & 8 ? columns : shape);
    x[BROLLY_INTEGER_RESIDUAL_SCALE] = make_scale(trial, 0.5);
    x[BROLLY_INTEGER_Y_SCALE] = make_scale(trial, 2);
    x[BROLLY_INTEGER_Y_ZERO] = draw_operand(trial, BROLLY_TYPE_U8, (brolly_shape_t){0}, 40, 200);
  }
  brolly_type_t type = gives_codes ? BROLLY_TYPE_U8 : BROLLY_TYPE_I32;
  int64_t count = brolly_shape_count(&shape);
  tensor_t* y = tensor_make(trial, "y", type, count, test->variant % 5 == 0);
  brolly_tensor_t result = {y->device, count, type};
  node.inputs[BROLLY_INTEGER_B] = &(brolly_value_t){.shape = x[BROLLY_INTEGER_B].tensor.shape};
  brolly_call_t call = {&node, {&result}};
  for (int slot = 0; slot < BROLLY_MAX_NODE_INPUTS; ++slot) {
    call.inputs[slot] = x[slot].memory ? &x[slot].tensor : NULL;
  }
  exit_on_error(brolly_primitive(node.op)->infer(&call));
  if (!trial_run(trial, brolly_primitive(node.op)->emit(trial->emitter, &call))) return;
  tensor_download(trial, y);
  for (int64_t i = 0; i < count && i < SAMPLES; ++i) {
    int64_t at = trial_sample(trial, i, brolly_min(count, SAMPLES), count);
    double value = (test->is_conv ? conv_sum : product_sum)(test, x, at);
    value += get(&x[BROLLY_INTEGER_BIAS], at);
    if (gives_codes) {
      value = fmin(fmax(rint((float)value * scale), -128), 127);
      value = fmax(value + get(&x[BROLLY_INTEGER_RESIDUAL], at) / 2, -99);
      value = fmin(fmax(rint(value / 2) + get(&x[BROLLY_INTEGER_Y_ZERO], 0), 0), 255);
    }
    trial_compare_exactly(trial, y, at, value);
  }
}

// The range, the codes that it gives, and their real values.
static void check_dynamic_quantisation(trial_t* trial, const void* parameters) {
  brolly_shape_t shape = {1, {*(const int*)parameters}};
  operand_t x = draw_operand(trial, BROLLY_TYPE_F32, shape, -20, 40);
  tensor_set(x.memory, shape.dims[0] - 1, -20.5);
  tensor_set(x.memory, trial_random_below(trial, shape.dims[0] - 1), 43.25);
  tensor_t* scale = tensor_make(trial, "scale", BROLLY_TYPE_F32, 1, false);
  tensor_t* zero = tensor_make(trial, "zero", BROLLY_TYPE_U8, 1, false);
  brolly_tensor_t found[] = {{scale->device, 1, scale->type}, {zero->device, 1, zero->type}};
  brolly_node_t node = {.op = BROLLY_OP_CODE_RANGE};
  brolly_call_t call = {&node, {&found[0], &found[1]}, {&x.tensor}};
  if (!trial_run(trial, brolly_primitive(node.op)->emit(trial->emitter, &call))) return;
  tensor_download(trial, scale);
  tensor_download(trial, zero);
  trial_compare_exactly(trial, scale, 0, 0.25);
  trial_compare_exactly(trial, zero, 0, 82);
  node = (brolly_node_t){.op = BROLLY_OP_QUANTISE, .params.quantise.code_type = BROLLY_TYPE_U8};
  const brolly_tensor_t* inputs[] = {&x.tensor, &found[0], &found[1]};
  operand_t codes = run_node(trial, node, inputs, 3, BROLLY_TYPE_U8);
  inputs[0] = &codes.tensor;
  operand_t y = run_node(trial, node, inputs, 3, BROLLY_TYPE_F32);
  for (int64_t at = 0; at < y.tensor.count; ++at) {
    trial_compare_exactly(trial, y.memory, at, rint(4 * get(&x, at)) / 4);
  }
}

typedef struct walk_t {
  primitive_visitor_t visit;
  void* context;
} walk_t;

static void add(const walk_t* walk, integer_case_t test, steering_t steering) {
  char name[128];
  (void)snprintf(name, sizeof name, "integer/%s,groups=%d,m=%d,n=%d,k=%d,variant=%d",
                 test.is_conv ? "conv" : "matmul", test.groups, test.m, test.n, test.k,
                 test.variant);
  walk->visit(&(primitive_case_t){name, steering, check_product, &test}, walk->context);
}

static void add_rows(const walk_t* walk) {
  static const struct {
    const char* name;
    brolly_loader_t loader;
    int m;
    int n;
  } rows[] = {
#define ROW(name, chips, loader, m, n, ...) {#name, BROLLY_LOADER_##loader, m, n},
#include "kernels/integer/gemm.inc"
#include "kernels/integer/gemm_amd.inc"
#include "kernels/integer/gemm_nvidia.inc"
#undef ROW
      {"integer_gemv", BROLLY_LOADER_STRIDED, 1, 8}};
  for (size_t i = 0; i < BROLLY_COUNT_OF(rows); ++i) {
    bool is_conv = rows[i].loader == BROLLY_LOADER_IM2COL;
    steering_t alone = {rows[i].name, 1};
    steering_t split = {rows[i].name, 64};
    add(walk, (integer_case_t){is_conv, 1, rows[i].m + 8, rows[i].n + 8, is_conv ? 32 : 272, 0},
        alone);
    add(walk, (integer_case_t){is_conv, 2, 37, 19, is_conv ? 5 : 45, 7}, alone);
    add(walk,
        (integer_case_t){is_conv, 1, rows[i].m - 3 + 4 * (rows[i].m == 1), 11, is_conv ? 336 : 5001,
                         2},
        split);
  }
}

void integer_visit_cases(bool large, primitive_visitor_t visit, void* context) {
  // The last ones are for --large.
  static const integer_case_t shapes[] = {
      {false, 1, 1, 1, 1},       {false, 2, 3, 4, 0},       {false, 40, 3, 3, 3},
      {false, 1, 101, 290, 530}, {true, 1, 25, 40, 3},      {true, 19, 50, 1, 1},
      {true, 272, 25, 1, 1},     {true, 2, 100, 33, 80},    {false, 1, 4096, 3072, 768},
      {false, 1, 1, 4096, 4096}, {false, 96, 197, 64, 197}, {true, 1, 25000, 128, 128},
  };
  static const int lengths[] = {2, 77, 40001};
  walk_t walk = {visit, context};
  add_rows(&walk);
  for (int i = 0; i < (large ? 12 : 8); ++i) {
    for (int turn = 0; turn < 2; ++turn) {
      integer_case_t test = shapes[i];
      test.variant = turn ? 4 + (i + 1) % 4 + i % 3 / 2 * 8 : i % 4;
      add(&walk, test, (steering_t){0});
    }
  }
  for (size_t i = 0; i < BROLLY_COUNT_OF(lengths); ++i) {
    char name[64];
    (void)snprintf(name, sizeof name, "integer/range,length=%d", lengths[i]);
    visit(&(primitive_case_t){name, {.processors = 3}, check_dynamic_quantisation, &lengths[i]},
          context);
  }
}
