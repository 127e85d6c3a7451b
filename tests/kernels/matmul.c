// Products of two tensors, in every way that they can lie.
#include <math.h>

#include "src/prims/core/layout.h"
#include "src/prims/gemm/gemm.h"
#include "tests/kernels/names.h"
#include "tests/kernels/primitive_cases.h"

#define SCALE 0.5F
#define SAMPLES 3000

enum {
  A_TRANSPOSED = 1 << 0,
  B_TRANSPOSED = 1 << 1,  // it lies as [n, k]
  MISALIGNED = 1 << 2,
  BROADCAST = 1 << 3,  // the batches are an outer product of a's and b's
  ALL_LAYOUTS = 4,
};

typedef struct matmul_case_t {
  brolly_type_t type;
  int batches;
  int m;
  int n;
  int k;
  int flags;
} matmul_case_t;

typedef struct factor_t {
  tensor_t* values;
  brolly_tensor_t tensor;
  int64_t strides[4];
} factor_t;

static factor_t make_factor(trial_t* trial, const matmul_case_t* test, brolly_shape_t shape,
                            bool is_transposed, double range) {
  int64_t count = brolly_shape_count(&shape);
  int64_t rows = shape.dims[2];
  int64_t columns = shape.dims[3];
  factor_t x = {.values = tensor_make_uniform(trial, "factor", test->type, count,
                                              test->flags & MISALIGNED, -range, range),
                .strides = {shape.dims[1] * rows * columns, rows * columns,
                            is_transposed ? 1 : columns, is_transposed ? rows : 1}};
  x.tensor = (brolly_tensor_t){x.values->device, count, test->type, shape};
  if (count) x.tensor.layout = brolly_layout_from_strides(&shape, x.strides);
  return x;
}

static double element(const factor_t* x, int64_t outer, int64_t inner, int64_t row,
                      int64_t column) {
  const int64_t* dims = x->tensor.shape.dims;
  return tensor_get(x->values, outer % dims[0] * x->strides[0] + inner % dims[1] * x->strides[1] +
                                   row * x->strides[2] + column * x->strides[3]);
}

static void check(trial_t* trial, const void* parameters) {
  const matmul_case_t* test = parameters;
  int64_t outer = test->flags & BROADCAST ? 2 : 1;
  brolly_shape_t a_shape = {4, {1, test->batches, test->m, test->k}};
  brolly_shape_t b_shape = {4, {outer, outer > 1 ? 1 : test->batches, test->k, test->n}};
  factor_t a = make_factor(trial, test, a_shape, test->flags & A_TRANSPOSED, 2);
  factor_t b = make_factor(trial, test, b_shape, test->flags & B_TRANSPOSED, 3 / sqrt(test->k + 1));
  int64_t outputs = outer * test->batches * test->m * test->n;
  tensor_t* y = tensor_make(trial, "y", test->type, outputs, test->flags & MISALIGNED);
  brolly_tensor_t result = {y->device, outputs, test->type};
  brolly_node_t node = {.op = BROLLY_OP_MATMUL, .params.matmul.scale = SCALE};
  brolly_call_t call = {&node, {&result}, {&a.tensor, &b.tensor}};
  const brolly_primitive_t* primitive = brolly_primitive(node.op);
  exit_on_error(primitive->infer(&call));
  if (!trial_run(trial, primitive->emit(trial->emitter, &call))) return;
  tensor_download(trial, y);
  trial_expect_written(trial, y);
  int64_t samples = outputs < SAMPLES ? outputs : SAMPLES;
  for (int64_t i = 0; i < samples; ++i) {
    int64_t at = trial_sample(trial, i, samples, outputs);
    int64_t batch = at / test->n / test->m;
    double sum = 0;
    for (int64_t k = 0; k < test->k; ++k) {
      sum += element(&a, 0, batch, at / test->n % test->m, k) *
             element(&b, batch / test->batches, batch, k, at % test->n);
    }
    trial_compare(trial, y, at, SCALE * sum);
  }
}

typedef struct walk_t {
  primitive_visitor_t visit;
  void* context;
} walk_t;

static void add(const walk_t* walk, matmul_case_t test, steering_t steering) {
  static const char* const words[] = {"a_transposed", "b_transposed", "misaligned", "broadcast"};
  char name[128];
  (void)snprintf(name, sizeof name, "matmul/%s,batches=%d,m=%d,n=%d,k=%d", float_name(test.type),
                 test.batches, test.m, test.n, test.k);
  append_flags(name, sizeof name, test.flags, words);
  walk->visit(&(primitive_case_t){name, steering, check, &test}, walk->context);
}

static void add_gemm_rows(const walk_t* walk) {
  for (size_t i = 0; i < brolly_gemm_row_count; ++i) {
    const brolly_gemm_row_t* row = &brolly_gemm_rows[i];
    if (row->loader != BROLLY_LOADER_STRIDED) continue;
    for (int layout = 0; layout < ALL_LAYOUTS; ++layout) {
      matmul_case_t test = {row->type, 1, row->m + 8, row->n + 8, 2 * row->depth + 8, layout};
      add(walk, test, (steering_t){kernel_name(row->kernel), 1});
    }
    add(walk, (matmul_case_t){row->type, 2, 17, 19, 1001, A_TRANSPOSED | BROADCAST | MISALIGNED},
        (steering_t){kernel_name(row->kernel), 16});
  }
}

static void add_gemv_rows(const walk_t* walk) {
  static const struct {
    const char* name;
    brolly_type_t type;
    bool is_transposed;
  } rows[] = {
#define ROW(name, chips, type, is_transposed, vectors) {#name, BROLLY_TYPE_##type, is_transposed},
#include "kernels/gemm/gemv_strided.inc"
#undef ROW
  };
  for (size_t i = 0; i < sizeof rows / sizeof *rows; ++i) {
    int both = rows[i].is_transposed ? A_TRANSPOSED : B_TRANSPOSED;
    const matmul_case_t cases[] = {
        {rows[i].type, 2, 5, 72, 96, both | BROADCAST},
        {rows[i].type, 3, 43, 3, 21, (both & A_TRANSPOSED) | MISALIGNED},
        {rows[i].type, 1, 2, 8, 20000, both},
    };
    for (size_t j = 0; j < sizeof cases / sizeof *cases; ++j) {
      add(walk, cases[j], (steering_t){rows[i].name, 132});
    }
  }
}

void matmul_visit_cases(bool large, primitive_visitor_t visit, void* context) {
  static const brolly_type_t types[] = {BROLLY_TYPE_F16, BROLLY_TYPE_F32, BROLLY_TYPE_BF16};
  // Batches, m, n and k. The last ones are for --large.
  static const int shapes[][4] = {
      {1, 1, 1, 1},          {2, 3, 4, 0},         {1, 33, 17, 1},     {70, 3, 3, 3},
      {3, 1, 40, 50},        {3, 50, 1, 40},       {2, 100, 37, 130},  {1, 600, 24, 16},
      {1, 2048, 2048, 2048}, {1, 1001, 999, 1003}, {96, 197, 64, 197}, {20000, 4, 4, 4},
      {1, 16, 24, 100000},   {1, 1, 4096, 4096},   {1, 30000, 1, 768}, {1, 30000, 6, 128},
  };
  walk_t walk = {visit, context};
  add_gemm_rows(&walk);
  add_gemv_rows(&walk);
  for (int t = 0; t < 3; ++t) {
    for (int i = 0; i < (large ? 16 : 8); ++i) {
      for (int layout = 0; layout < ALL_LAYOUTS; ++layout) {
        if (i >= 8 && layout != (t + i) % ALL_LAYOUTS) continue;
        const int* s = shapes[i];
        int flags = layout | (i < 8 && (i + layout) % 3 == 0 ? BROADCAST | MISALIGNED : 0);
        add(&walk, (matmul_case_t){types[t], s[0], s[1], s[2], s[3], flags}, (steering_t){0});
      }
    }
  }
}
