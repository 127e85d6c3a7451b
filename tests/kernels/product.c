#include "tests/kernels/product.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "src/base/checked.h"
#include "tests/kernels/epilogue.h"

#define NORM_EPSILON 1e-2F  // large enough that leaving it out shows
// A product with more multiplications than this is checked on a sample of its outputs.
#define FULL_CHECK_WORK 20000000
#define SAMPLED_ROWS 24
#define SAMPLED_COLUMNS 160

// A weight as MatMulNBits or MatMul has it.
typedef struct matrix_t {
  brolly_weight_format_t format;
  int64_t blocks;          // a row
  int64_t row_bytes;       // of quantised values
  int64_t zero_row_bytes;  // of zero points
  int64_t row_stride;      // of unquantised values
  int64_t column_stride;   // likewise
  tensor_t* values;
  tensor_t* scales;
  tensor_t* zero_points;
} matrix_t;

static tensor_t* make_random_bytes(trial_t* trial, const char* name, int64_t count) {
  tensor_t* tensor = tensor_make(trial, name, BROLLY_TYPE_U8, count, false);
  for (int64_t i = 0; i < count; i += 8) {
    uint64_t bits = trial_random(trial);
    memcpy((char*)tensor->host + i, &bits, (size_t)brolly_min(8, count - i));
  }
  return tensor;
}

// Its values are such that a row has a length near 1.
static matrix_t make_matrix(trial_t* trial, const product_case_t* test) {
  matrix_t w = {.format = product_format(test)};
  int64_t n = test->n;
  double size = 1 / sqrt(test->k);
  if (!test->bits) {
    bool transposed = test->flags & PRODUCT_TRANSPOSED;
    w.row_stride = transposed ? 1 : test->k;
    w.column_stride = transposed ? n : 1;
    w.values =
        tensor_make_uniform(trial, "values", test->type, n * test->k, false, -2 * size, 2 * size);
    return w;
  }
  w.blocks = brolly_ceil_div(test->k, test->block);
  w.row_bytes = w.blocks * test->block * test->bits / 8;
  w.zero_row_bytes = brolly_ceil_div(w.blocks * test->bits, 8);
  w.values = make_random_bytes(trial, "values", n * w.row_bytes);
  double scale = 5 * size / (1 << test->bits);
  w.scales = tensor_make_uniform(trial, "scales", test->type, n * w.blocks, false, -scale, scale);
  if (w.format.has_zero_points) {
    w.zero_points = make_random_bytes(trial, "zero points", n * w.zero_row_bytes);
  }
  return w;
}

static int bit_field(const tensor_t* bytes, int64_t row_start, int64_t index, int bits) {
  int byte = ((const uint8_t*)bytes->host)[row_start + index * bits / 8];
  return (byte >> (index * bits % 8)) & ((1 << bits) - 1);
}

static void read_row(const matrix_t* w, int64_t row, double* out_row) {
  int bits = w->format.bits;
  for (int64_t c = 0; c < w->format.k; ++c) {
    if (!bits) {
      out_row[c] = tensor_get(w->values, row * w->row_stride + c * w->column_stride);
      continue;
    }
    int64_t block = c / w->format.block;
    int zero = w->zero_points ? bit_field(w->zero_points, row * w->zero_row_bytes, block, bits)
                              : 1 << (bits - 1);
    out_row[c] = (bit_field(w->values, row * w->row_bytes, c, bits) - zero) *
                 tensor_get(w->scales, row * w->blocks + block);
  }
}

// Every weight is 4, and a row of x is near 2048 in its first half and near -2048 in its second.
// Terms are small multiples of a power of two, so fp32 sums are exact in any order.
static void set_huge_sums(trial_t* trial, const product_case_t* test, matrix_t* w, tensor_t* x) {
  if (test->bits) {
    memset(w->values->host, test->bits == 4 ? 0xcc : 0x84, (size_t)w->values->count);
  }
  tensor_t* constant = w->scales ? w->scales : w->values;
  for (int64_t i = 0; i < constant->count; ++i) tensor_set(constant, i, test->bits ? 1 : 4);
  for (int64_t i = 0; i < x->count; ++i) {
    double center = i % test->k < test->k / 2 ? 2048 : -2048;
    tensor_set(x, i, center + 16 * (double)trial_random_below(trial, 4));
  }
}

static void set_outliers(trial_t* trial, const product_case_t* test, tensor_t* x) {
  for (int64_t i = 0; i < x->count; ++i) {
    tensor_set(x, i, i % test->k / 64 == 1 ? 0 : tensor_get(x, i) / 16);
  }
  for (int64_t row = 0; row < test->m; ++row) {
    tensor_set(x, row * test->k + trial_random_below(trial, 64), row % 2 ? 16 : -16);
  }
}

static brolly_weight_rows_t rows_from(const matrix_t* w, int64_t row) {
  int64_t element = brolly_type_size(w->format.type);
  int64_t offset = w->format.bits ? row * w->row_bytes : row * w->row_stride * element;
  brolly_weight_rows_t rows = {.values = (char*)w->values->device + offset};
  if (w->scales) rows.scales = (char*)w->scales->device + row * w->blocks * element;
  if (w->zero_points) rows.zero_points = (uint8_t*)w->zero_points->device + row * w->zero_row_bytes;
  return rows;
}

// Packs in up to three runs, the last first, so that a run which spills over is caught.
static const void* pack(trial_t* trial, const brolly_product_family_t* family, const matrix_t* w) {
  int64_t bytes = family->packed_bytes(brolly_emitter_target(trial->emitter), &w->format);
  tensor_t* packed = tensor_make(trial, "packed", BROLLY_TYPE_U8, bytes, false);
  int64_t n = w->format.n;
  int64_t run =
      brolly_ceil_div(brolly_ceil_div(n, 3), BROLLY_PACK_ROW_ALIGNMENT) * BROLLY_PACK_ROW_ALIGNMENT;
  for (int64_t first = (n - 1) / run * run; first >= 0; first -= run) {
    brolly_pack_t arguments = {
        .format = w->format,
        .packed = packed->device,
        .source = {rows_from(&w[0], first)},
        .row_stride = w->row_stride,
        .column_stride = w->column_stride,
        .first_row = (int32_t)first,
        .row_count = (int32_t)brolly_min(run, n - first),
    };
    if (w->format.gated) arguments.source[1] = rows_from(&w[1], first);
    if (!trial_run(trial, family->emit_pack(trial->emitter, &arguments))) return NULL;
  }
  return packed->device;
}

static void read_input(const tensor_t* x, const tensor_t* norm_weight, int64_t row, int64_t k,
                       double* out_row) {
  double squares = 0;
  for (int64_t c = 0; c < k; ++c) {
    out_row[c] = tensor_get(x, row * k + c);
    squares += out_row[c] * out_row[c];
  }
  for (int64_t c = 0; norm_weight && c < k; ++c) {
    out_row[c] *= tensor_get(norm_weight, c) / sqrt(squares / (double)k + NORM_EPSILON);
  }
}

static brolly_epilogue_t epilogue_of(const product_case_t* test) {
  brolly_activation_kind_t kind = BROLLY_ACTIVATION_NONE;
  if (test->flags & PRODUCT_SILU) kind = BROLLY_ACTIVATION_SILU;
  if (test->flags & PRODUCT_GELU) kind = BROLLY_ACTIVATION_GELU_TANH;
  if (test->flags & PRODUCT_CLAMP) kind = BROLLY_ACTIVATION_CLAMP;
  return (brolly_epilogue_t){.activation = test_activation(kind),
                             .scale = test->flags & PRODUCT_SCALE ? -0.75F : 1,
                             .columns = test->n,
                             .gated = (test->flags & PRODUCT_GATED) != 0,
                             .type = test->type};
}

typedef struct operands_t {
  matrix_t w[2];
  tensor_t* x;
  tensor_t* norm_weight;
  tensor_t* bias;
  tensor_t* residual;
  tensor_t* y;
} operands_t;

static void compare_product(trial_t* trial, const product_case_t* test, const operands_t* o) {
  int64_t k = test->k;
  brolly_epilogue_t epilogue = epilogue_of(test);
  bool is_full = k * test->m * test->n <= FULL_CHECK_WORK;
  int64_t rows = is_full ? test->m : brolly_min(test->m, SAMPLED_ROWS);
  int64_t columns = is_full ? test->n : brolly_min(test->n, SAMPLED_COLUMNS);
  int64_t* row_indices = allocate_or_exit((size_t)rows, sizeof(int64_t));
  double* inputs = allocate_or_exit((size_t)((rows + 2) * k), sizeof(double));
  double* gate = inputs + rows * k;
  double* up = gate + k;
  for (int64_t r = 0; r < rows; ++r) {
    row_indices[r] = trial_sample(trial, r, rows, test->m);
    read_input(o->x, o->norm_weight, row_indices[r], k, inputs + r * k);
  }
  for (int64_t c = 0; c < columns; ++c) {
    int64_t column = trial_sample(trial, c, columns, test->n);
    read_row(&o->w[0], column, gate);
    if (test->flags & PRODUCT_GATED) read_row(&o->w[1], column, up);
    for (int64_t r = 0; r < rows; ++r) {
      int64_t index = row_indices[r] * test->n + column;
      double value = epilogue.scale * dot(inputs + r * k, gate, k);
      value = activate(epilogue.activation, value + (o->bias ? tensor_get(o->bias, column) : 0));
      if (test->flags & PRODUCT_GATED) value *= epilogue.scale * dot(inputs + r * k, up, k);
      if (o->residual) value += tensor_get(o->residual, index);
      trial_compare(trial, o->y, index, value);
    }
  }
  free(inputs);
  free(row_indices);
  if (!is_full) trial_expect_written(trial, o->y);
}

// Checks the sum, and makes that and the outer weight the operands of the norm that follows.
static bool run_with_sandwich(trial_t* trial, const brolly_product_family_t* family,
                              const brolly_product_t* product, operands_t* o) {
  int64_t k = product->format.k;
  tensor_t* inner = tensor_make_uniform(trial, "inner weight", BROLLY_TYPE_F32, k, false, 0.5, 1.5);
  tensor_t* skip = tensor_make_uniform(trial, "skip", BROLLY_TYPE_F32, k, false, -1, 1);
  tensor_t* sum = tensor_make(trial, "sum", BROLLY_TYPE_F32, k, false);
  o->norm_weight = tensor_make_uniform(trial, "norm weight", BROLLY_TYPE_F32, k, false, 0.5, 1.5);
  brolly_sandwich_t sandwich = {inner->device, o->norm_weight->device, skip->device,
                                sum->device,   NORM_EPSILON,           NORM_EPSILON};
  if (!trial_run(trial, family->emit_sandwich(trial->emitter, product, &sandwich))) return false;
  tensor_download(trial, sum);
  double* row = allocate_or_exit((size_t)k, sizeof(double));
  read_input(o->x, inner, 0, k, row);
  for (int64_t c = 0; c < k; ++c) trial_compare(trial, sum, c, row[c] + tensor_get(skip, c));
  free(row);
  o->x = sum;
  return true;
}

static void check_product(trial_t* trial, const brolly_product_family_t* family,
                          const product_case_t* test) {
  brolly_type_t type = test->type;
  int flags = test->flags;
  bool misaligned = flags & PRODUCT_MISALIGNED;
  int64_t m = test->m;
  operands_t o = {0};
  o.w[0] = make_matrix(trial, test);
  if (flags & PRODUCT_GATED) o.w[1] = make_matrix(trial, test);
  double range = flags & PRODUCT_NORM ? 0.5 : 1.7;
  o.x = tensor_make_uniform(trial, "x", type, m * test->k, misaligned, -range, range);
  if (flags & PRODUCT_HUGE_SUMS) set_huge_sums(trial, test, &o.w[0], o.x);
  if (flags & PRODUCT_OUTLIERS) set_outliers(trial, test, o.x);
  if (flags & PRODUCT_NAN) tensor_set(o.x, (m - 1) * test->k + 5, NAN);
  if (flags & PRODUCT_NORM) {
    o.norm_weight = tensor_make_uniform(trial, "norm weight", type, test->k, false, 0.5, 1.5);
  }
  if (flags & PRODUCT_BIAS) {
    o.bias = tensor_make_uniform(trial, "bias", type, test->n, misaligned, -1, 1);
  }
  if (flags & PRODUCT_RESIDUAL) {
    o.residual = tensor_make_uniform(trial, "residual", type, m * test->n, misaligned, -1, 1);
  }
  o.y = tensor_make(trial, "y", type, m * test->n, misaligned);

  brolly_product_t product = {
      .format = o.w[0].format,
      .packed = pack(trial, family, o.w),
      .x = o.x->device,
      .norm_weight = tensor_address(o.norm_weight),
      .epilogue = epilogue_of(test),
      .m = test->m,
      .norm_epsilon = NORM_EPSILON,
  };
  product.epilogue.bias = tensor_address(o.bias);
  product.epilogue.residual = tensor_address(o.residual);
  product.epilogue.y = o.y->device;
  if (!product.packed) return;
  bool has_run = flags & PRODUCT_SANDWICH
                     ? run_with_sandwich(trial, family, &product, &o)
                     : trial_run(trial, family->emit_product(trial->emitter, &product));
  if (!has_run) return;
  tensor_download(trial, o.y);
  compare_product(trial, test, &o);
}

static void check_lookup(trial_t* trial, const brolly_product_family_t* family,
                         const product_case_t* test) {
  bool misaligned = test->flags & PRODUCT_MISALIGNED;
  int64_t n = test->n;
  int64_t k = test->k;
  matrix_t w[2] = {0};
  w[0] = make_matrix(trial, test);
  // Values near 1 make the tolerance mean something.
  tensor_t* magnitudes = w->scales ? w->scales : w->values;
  for (int64_t i = 0; i < magnitudes->count; ++i) {
    tensor_set(magnitudes, i, tensor_get(magnitudes, i) * sqrt((double)k));
  }
  brolly_type_t index_type = test->m % 2 ? BROLLY_TYPE_I64 : BROLLY_TYPE_I32;
  tensor_t* indices = tensor_make(trial, "indices", index_type, test->m, misaligned);
  for (int64_t i = 0; i < test->m; ++i) {
    tensor_set(indices, i, (double)(i ? trial_random_below(trial, 2 * n) - n : n - 1));
  }
  int64_t bad_index = index_type == BROLLY_TYPE_I64 ? -((int64_t)1 << 40) : n;
  bool is_bad = test->flags & PRODUCT_BAD_INDEX;
  if (is_bad) tensor_set(indices, 1, (double)bad_index);
  tensor_t* y = tensor_make(trial, "y", test->type, test->m * k, misaligned);

  brolly_lookup_t lookup = {
      .format = w->format,
      .packed = pack(trial, family, w),
      .indices = indices->device,
      .y = y->device,
      .fault = trial_fault_sink(trial),
      .count = test->m,
      .index_type = index_type,
  };
  if (!lookup.packed || !trial_run(trial, family->emit_lookup(trial->emitter, &lookup))) return;
  trial_expect_fault(trial, is_bad ? BROLLY_FAULT_INDEX : BROLLY_FAULT_NONE, bad_index, n);
  tensor_download(trial, y);
  double* row = allocate_or_exit((size_t)k, sizeof(double));
  for (int64_t i = 0; i < test->m; ++i) {
    if (is_bad && i == 1) continue;
    read_row(w, ((int64_t)tensor_get(indices, i) + n) % n, row);
    for (int64_t c = 0; c < k; ++c) trial_compare(trial, y, i * k + c, row[c]);
  }
  free(row);
}

void product_check(trial_t* trial, const brolly_product_family_t* family,
                   const product_case_t* test) {
  steer(trial, test->steering);
  if (test->flags & PRODUCT_LOOKUP) {
    check_lookup(trial, family, test);
  } else {
    check_product(trial, family, test);
  }
}
