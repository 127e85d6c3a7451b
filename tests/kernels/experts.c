// A mixture of experts, from transcoding its weights to its result, on each row of its products.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "src/prims/experts/experts.h"
#include "src/prims/gemm/product_family.h"
#include "src/prims/gemm/transcode.h"
#include "tests/kernels/drawn.h"
#include "tests/kernels/primitive_cases.h"

enum { EXPERTS = 4, CHOSEN = 2, BLOCK = 32 };

static const double ALPHA = 1.5, BETA = 0.5, LIMIT = 1.25;

typedef struct mixture_case_t {
  const char* kernel;
  brolly_type_t type;
  int bits;
  bool is_fp4;
  const brolly_product_family_t* family;  // NULL for the target's choice
  int tokens;
  bool is_symmetric;
  int hidden;
  int inner;
  bool gated;
} mixture_case_t;

typedef struct expert_stack_t {
  brolly_weight_t weight;
  double* values;  // [EXPERTS, rows, columns]
  operand_t bias;
  operand_t scales;
} expert_stack_t;

static int field_of(const tensor_t* bytes, int64_t index, int bits) {
  return ((const uint8_t*)bytes->host)[index * bits / 8] >> index * bits % 8 & ((1 << bits) - 1);
}

// Gives rows a length near 1.
static brolly_weight_rows_t draw_stored(trial_t* trial, const mixture_case_t* test, int64_t rows,
                                        int64_t columns, double* out_values) {
  static const double levels[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  double size = 1 / sqrt((double)columns);
  int bits = test->bits;
  if (!bits) {
    tensor_t* values = tensor_make_uniform(trial, "values", test->type, rows * columns, false,
                                           -2 * size, 2 * size);
    for (int64_t i = 0; i < values->count; ++i) out_values[i] = tensor_get(values, i);
    return (brolly_weight_rows_t){values->device};
  }
  int64_t blocks = brolly_ceil_div(columns, BLOCK);
  int64_t zero_bytes = brolly_ceil_div(blocks * bits, 8);
  double scale = 4 * size / (1 << bits);
  tensor_t* codes =
      tensor_make_uniform(trial, "codes", BROLLY_TYPE_U8, rows * columns * bits / 8, false, 0, 256);
  tensor_t* zeros =
      tensor_make_uniform(trial, "zeros", BROLLY_TYPE_U8, rows * zero_bytes, false, 0, 256);
  tensor_t* scales =
      test->is_fp4
          ? tensor_make_uniform(trial, "scales", BROLLY_TYPE_U8, rows * blocks, false, 120, 124)
          : tensor_make_uniform(trial, "scales", test->type, rows * blocks, false, -scale, scale);
  for (int64_t i = 0; i < rows * columns; ++i) {
    int64_t block = i % columns / BLOCK;
    int code = field_of(codes, i, bits);
    int zero = test->is_symmetric
                   ? 1 << (bits - 1)
                   : field_of(zeros, i / columns * zero_bytes * 8 / bits + block, bits);
    scale = tensor_get(scales, i / columns * blocks + block);
    out_values[i] = test->is_fp4 ? (code < 8 ? 1 : -1) * levels[code % 8] * exp2(scale - 127)
                                 : (code - zero) * scale;
  }
  return (brolly_weight_rows_t){codes->device, scales->device,
                                test->is_fp4 || test->is_symmetric ? NULL : zeros->device};
}

static void* make_bytes(trial_t* trial, const char* name, int64_t count) {
  return tensor_make(trial, name, BROLLY_TYPE_U8, count, false)->device;
}

static expert_stack_t load_stack(trial_t* trial, const mixture_case_t* test, int rows,
                                 int columns) {
  int packed_rows = (rows + BROLLY_PACK_ROW_ALIGNMENT - 1) & -BROLLY_PACK_ROW_ALIGNMENT;
  int block = test->bits ? BLOCK : 0;
  expert_stack_t stack = {
      .weight = {.format = {EXPERTS * packed_rows, columns, test->type, test->bits, block,
                            test->bits && !test->is_fp4 && !test->is_symmetric},
                 .stored = {rows, packed_rows, columns, test->bits, block,
                            test->is_fp4 ? BROLLY_CODES_MXFP4 : BROLLY_CODES_INTEGER,
                            .scale_type = test->type, .zero_type = BROLLY_TYPE_U8}},
      .values = allocate_or_exit((size_t)EXPERTS * rows * columns, sizeof(double)),
      .bias = draw_operand(trial, test->type, (brolly_shape_t){2, {EXPERTS, rows}}, -0.5, 0.5),
      .scales = draw_operand(trial, BROLLY_TYPE_F32, (brolly_shape_t){1, {EXPERTS}}, 0.5, 1)};
  brolly_weight_t* weight = &stack.weight;
  brolly_choose_expert_layout(&trial->target, weight);
  if (test->family) weight->family = test->family;
  int64_t n = weight->format.n;
  brolly_row_bytes_t bytes = brolly_row_bytes(&weight->format);
  brolly_transcode_t transcode = {
      .source[0] = draw_stored(trial, test, (int64_t)EXPERTS * rows, columns, stack.values),
      .values = make_bytes(trial, "transcoded values", n * bytes.values),
      .scales = make_bytes(trial, "transcoded scales", n * bytes.scales),
      .zero_points = make_bytes(trial, "transcoded zeros", n * bytes.zero_points),
      .format = weight->format,
      .stored = weight->stored};
  weight->packed =
      make_bytes(trial, "packed", weight->family->packed_bytes(&trial->target, &weight->format));
  brolly_pack_t pack = {.format = weight->format,
                        .packed = weight->packed,
                        .source[0] = {transcode.values, transcode.scales, transcode.zero_points},
                        .row_stride = columns,
                        .column_stride = 1,
                        .row_count = (int32_t)n};
  if (trial_run(trial, brolly_emit_transcode(trial->emitter, transcode, n))) {
    trial_run(trial, weight->family->emit_pack(trial->emitter, &pack));
  }
  return stack;
}

static double apply_row(const expert_stack_t* stack, int64_t expert, int64_t row, const double* x) {
  int64_t at = expert * stack->weight.stored.rows + row;
  int64_t k = stack->weight.format.k;
  return dot(stack->values + at * k, x, k) * tensor_get(stack->scales.memory, expert) +
         tensor_get(stack->bias.memory, at);
}

// `logits` are one token's; the chosen ones are struck out. `work` has room for x, h and y.
static void compute_token(const mixture_case_t* test, const expert_stack_t* stacks, double* logits,
                          double* work) {
  double* h = work + test->hidden;
  double* y = h + test->inner;
  double total = 0;
  for (int e = 0; e < EXPERTS; ++e) total += exp(logits[e]);
  for (int i = 0; i < test->hidden; ++i) y[i] = 0;
  for (int choice = 0; choice < CHOSEN; ++choice) {
    int best = 0;
    for (int e = 1; e < EXPERTS; ++e) best = logits[e] > logits[best] ? e : best;
    for (int i = 0; i < test->inner; ++i) {
      double gate = fmin(apply_row(&stacks[0], best, i << test->gated, work), LIMIT);
      h[i] = gate / (1 + exp(-ALPHA * gate));
      if (!test->gated) continue;
      h[i] *= fmax(fmin(apply_row(&stacks[0], best, 2 * i + 1, work), LIMIT), -LIMIT) + BETA;
    }
    for (int i = 0; i < test->hidden; ++i) {
      y[i] += exp(logits[best]) / total * apply_row(&stacks[1], best, i, h);
    }
    logits[best] = -INFINITY;
  }
}

static void check(trial_t* trial, const void* parameters) {
  const mixture_case_t* test = parameters;
  expert_stack_t stacks[2];
  stacks[0] = load_stack(trial, test, test->inner << test->gated, test->hidden);
  stacks[1] = load_stack(trial, test, test->hidden, test->inner);
  // The GEMV of fragments takes no x that is misaligned.
  brolly_shape_t shape = {2, {test->tokens, test->hidden}};
  tensor_t* x =
      tensor_make_uniform(trial, "x", test->type, brolly_shape_count(&shape),
                          !test->gated && test->family != &brolly_product_fragments, -2, 2);
  operand_t logits =
      draw_operand(trial, test->type, (brolly_shape_t){2, {test->tokens, EXPERTS}}, -1, 1);
  // Nearly every token chooses the last expert, and none the second.
  for (int64_t token = 0; token < test->tokens; ++token) {
    tensor_set(logits.memory, token * EXPERTS + 1, -2);
    if (token % 16) tensor_set(logits.memory, token * EXPERTS + 3, 1.5);
  }
  brolly_node_t node = {.op = BROLLY_OP_EXPERTS,
                        .weight = &stacks[0].weight,
                        .second_weight = &stacks[1].weight,
                        .params.experts = {.activation = {{BROLLY_ACTIVATION_SILU},
                                                          (float)ALPHA,
                                                          (float)BETA,
                                                          (float)LIMIT,
                                                          (float)LIMIT,
                                                          INFINITY,
                                                          .gated = test->gated},
                                           .k = CHOSEN}};
  const brolly_tensor_t* inputs[] = {&(brolly_tensor_t){x->device, x->count, test->type, shape},
                                     &logits.tensor,
                                     [BROLLY_EXPERTS_BIASES] = &stacks[0].bias.tensor,
                                     &stacks[1].bias.tensor,
                                     &stacks[0].scales.tensor,
                                     &stacks[1].scales.tensor};
  operand_t y = run_node(trial, node, inputs, BROLLY_COUNT_OF(inputs), test->type);
  double* work = allocate_or_exit((size_t)2 * test->hidden + test->inner, sizeof(double));
  for (int64_t token = 0; token < y.tensor.count / test->hidden; ++token) {
    double own[EXPERTS];
    for (int e = 0; e < EXPERTS; ++e) own[e] = tensor_get(logits.memory, token * EXPERTS + e);
    for (int i = 0; i < test->hidden; ++i) work[i] = tensor_get(x, token * test->hidden + i);
    compute_token(test, stacks, own, work);
    for (int i = 0; i < test->hidden; ++i) {
      trial_compare(trial, y.memory, token * test->hidden + i,
                    work[test->hidden + test->inner + i]);
    }
  }
  free(work);
  for (int i = 0; i < 2; ++i) free(stacks[i].values);
}

#define BITS_STRIDED 0, false
#define BITS_QUANTISED 4, false
#define BITS_FP4 4, true
#define BITS_PACKED_Q4 4, false
#define BITS_PACKED_Q8 8, false
#define BITS_PACKED_FP4 4, true

// A GEMM gets enough tokens for an expert to have two groups.
static const mixture_case_t rows[] = {
    {NULL, BROLLY_TYPE_F32, 4, true, NULL, 3},
    {NULL, BROLLY_TYPE_F16, 4, false, NULL, 20},
#define ROW(name, chips, type, bits, is_fp4, ...) \
  {#name, BROLLY_TYPE_##type, bits, is_fp4, &brolly_product_row_major, 2},
#include "kernels/experts/gemv.inc"
#undef ROW
#define ROW(name, chips, type, bits, is_fp4, zeros, ...) \
  {#name, BROLLY_TYPE_##type, bits, is_fp4, &brolly_product_fragments, 2, !(zeros)},
#include "kernels/experts/gemv_nvidia.inc"
#undef ROW
#define ROW(name, chips, type, loader, mma, is_split, m, ...) \
  {#name, BROLLY_TYPE_##type, BITS_##loader, &brolly_product_row_major, (m) + 12},
#include "kernels/experts/staged.inc"
#undef ROW
#define ROW(name, chips, type, loader, m, ...) \
  {#name, BROLLY_TYPE_##type, BITS_##loader, &brolly_product_fragments, (m) + 12},
#include "kernels/experts/multistage_nvidia.inc"
#include "kernels/experts/wgmma_hopper.inc"
#undef ROW
};

void experts_visit_cases(bool large, primitive_visitor_t visit, void* context) {
  // Hidden and inner sizes. The first is gated, and has two tiles of columns in every kernel.
  static const int sizes[][2] = {{72, 136}, {168, 24}, {2880, 704}};
  for (size_t row = 0; row < BROLLY_COUNT_OF(rows); ++row) {
    for (int size = 0; size < 2 + large; ++size) {
      mixture_case_t test = rows[row];
      test.hidden = sizes[size][0];
      test.inner = sizes[size][1];
      test.gated = size != 1;
      if (!test.gated && test.tokens > 5) test.tokens = 5;
      char name[100];
      (void)snprintf(name, sizeof(name), "experts/%s,tokens=%d,hidden=%d,inner=%d",
                     brolly_type_name(test.type), test.tokens, test.hidden, test.inner);
      visit(&(primitive_case_t){name, {test.kernel}, check, &test}, context);
    }
  }
}
