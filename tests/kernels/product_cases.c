// Which products and lookups are checked.
#include "src/base/checked.h"
#include "src/prims/gemm/gemm.h"
#include "tests/kernels/names.h"
#include "tests/kernels/product.h"

#define F16 BROLLY_TYPE_F16
#define F32 BROLLY_TYPE_F32
#define MLP_FLAGS (PRODUCT_NORM | PRODUCT_GATED | PRODUCT_SILU)

typedef struct walk_t {
  product_visitor_t visit;
  void* context;
  brolly_type_t type;
  int bits;
  bool large;
} walk_t;

// Drops what means nothing for the width of the weights.
static void add(const walk_t* walk, int block, int m, int n, int k, int flags) {
  flags &= walk->bits ? ~PRODUCT_TRANSPOSED : ~PRODUCT_ZERO_POINTS;
  product_case_t test = {walk->type, walk->bits, walk->bits ? block : 0, m, n, k, flags};
  if (is_left_out(walk->type, walk->large, block + m + n + k + flags)) return;
  walk->visit(&test, walk->context);
}

// Decode, a small batch and prefill, which families serve with different kernels.
static void add_phases(const walk_t* walk, int block, int n, int k, int flags) {
  add(walk, block, 1, n, k, flags);
  add(walk, block, 5, n, k, flags);
  add(walk, block, 33, n, k, flags);
}

static void add_row_counts(const walk_t* walk) {
  for (int m = 1; m <= 17; ++m) add(walk, 32, m, 48, 128, m % 2 ? 0 : PRODUCT_RESIDUAL);
  add(walk, 32, 64, 128, 128, 0);
  add(walk, 32, 130, 136, 192, PRODUCT_RESIDUAL | PRODUCT_ZERO_POINTS);
  add(walk, 32, 130, 72, 128, MLP_FLAGS);
  if (walk->bits == 4) add(walk, 16, 3100, 3, 16, PRODUCT_RESIDUAL);
  add(walk, 32, 300, 40, 64, PRODUCT_NORM | PRODUCT_BIAS);
}

static void add_blocks(const walk_t* walk) {
  if (walk->bits) add_phases(walk, 4096, 8, 100, PRODUCT_ZERO_POINTS);
  for (int block = 16; walk->bits && block <= 512; block *= 2) {
    add_phases(walk, block, 32, (int)brolly_max(256, 2 * (int64_t)block), 0);
    add_phases(walk, block, 20, 2 * block + block / 2, PRODUCT_ZERO_POINTS);
  }
}

static void add_ragged_shapes(const walk_t* walk) {
  add_phases(walk, 32, 1, 1, 0);
  add_phases(walk, 32, 7, 33, PRODUCT_ZERO_POINTS | PRODUCT_NORM | PRODUCT_TRANSPOSED);
  add_phases(walk, 32, 50, 80, PRODUCT_ZERO_POINTS);
  add_phases(walk, 128, 17, 80, PRODUCT_BIAS | PRODUCT_RESIDUAL);
  add_phases(walk, 16, 203, 71, MLP_FLAGS | PRODUCT_TRANSPOSED | PRODUCT_ZERO_POINTS);
  add_phases(walk, 32, 16, 4304, PRODUCT_ZERO_POINTS);
  add(walk, 32, 1, 330, 576, PRODUCT_NORM | PRODUCT_TRANSPOSED);
  add(walk, 64, 2, 64, 2048, MLP_FLAGS);
}

// Few outputs of many terms, for which families divide the columns among blocks.
static void add_long_rows(const walk_t* walk) {
  add(walk, 32, 1, 6, 33000, MLP_FLAGS | PRODUCT_ZERO_POINTS);
  add(walk, 32, 3, 9, 8300, PRODUCT_NORM | PRODUCT_RESIDUAL);
  add(walk, 32, 40, 21, 4100, MLP_FLAGS | PRODUCT_BIAS);
  add(walk, 32, 40, 75, 4100, PRODUCT_RESIDUAL);
}

static void add_fusions(const walk_t* walk) {
  static const int fusions[] = {
      PRODUCT_NORM | PRODUCT_BIAS,
      PRODUCT_SILU | PRODUCT_RESIDUAL,
      PRODUCT_GELU | PRODUCT_BIAS,
      PRODUCT_GATED | PRODUCT_SCALE,
      PRODUCT_CLAMP | PRODUCT_SCALE | PRODUCT_BIAS,
      MLP_FLAGS,
      PRODUCT_NORM | PRODUCT_GATED | PRODUCT_GELU | PRODUCT_BIAS | PRODUCT_RESIDUAL |
          PRODUCT_ZERO_POINTS | PRODUCT_MISALIGNED,
      PRODUCT_MISALIGNED | PRODUCT_RESIDUAL,
      PRODUCT_OUTLIERS,
      PRODUCT_OUTLIERS | PRODUCT_NORM,
      PRODUCT_HUGE_SUMS,
      PRODUCT_NAN,
  };
  for (size_t i = 0; i < BROLLY_COUNT_OF(fusions); ++i) add_phases(walk, 32, 64, 256, fusions[i]);
}

static void add_lookups(const walk_t* walk) {
  product_case_t plain = {walk->type, walk->bits, walk->bits ? 32 : 0, 1, 200, 256, PRODUCT_LOOKUP};
  walk->visit(&plain, walk->context);
  add(walk, 32, 6, 50, 80, PRODUCT_LOOKUP | PRODUCT_ZERO_POINTS | PRODUCT_TRANSPOSED);
  add(walk, 16, 37, 131, 49, PRODUCT_LOOKUP | PRODUCT_ZERO_POINTS | PRODUCT_MISALIGNED);
  add(walk, 128, 4, 64, 1152, PRODUCT_LOOKUP | PRODUCT_MISALIGNED);
  add(walk, 32, 3, 40, 64, PRODUCT_LOOKUP | PRODUCT_BAD_INDEX);
  add(walk, 32, 4, 40, 64, PRODUCT_LOOKUP | PRODUCT_BAD_INDEX);
}

// BERT-base and ViT-B/16 at a batch of one.
static void add_encoders(const walk_t* walk) {
  for (int m = 128; m <= 197; m += 69) {
    add(walk, 0, m, 2304, 768, PRODUCT_BIAS);
    add(walk, 0, m, 3072, 768, PRODUCT_BIAS | PRODUCT_GELU);
    add(walk, 0, m, 768, 3072, PRODUCT_BIAS | PRODUCT_RESIDUAL);
  }
}

// The projections of SmolLM2-135M, Llama 1B and 8B, Qwen2.5-7B and Gemma 3 4B.
static void add_models(const walk_t* walk) {
  static const struct {
    int n, k, flags;
  } shapes[] = {
      {6144, 4096, PRODUCT_NORM},
      {4096, 14336, PRODUCT_RESIDUAL},
      {1536, 576, MLP_FLAGS},
      {14336, 4096, MLP_FLAGS},
      {4096, 4096, PRODUCT_RESIDUAL},
      {3072, 2048, PRODUCT_NORM},
      {2048, 2048, PRODUCT_RESIDUAL},
      {8192, 2048, MLP_FLAGS},
      {2048, 8192, PRODUCT_RESIDUAL},
      {576, 1536, PRODUCT_RESIDUAL},
      {4608, 3584, PRODUCT_NORM | PRODUCT_BIAS | PRODUCT_ZERO_POINTS},
      {10240, 2560, PRODUCT_GATED | PRODUCT_GELU},
  };
  static const int row_counts[] = {1, 8, 100, 2048};
  bool is_common = walk->type == F16 && walk->bits == 4;
  for (size_t s = 0; s < (is_common ? BROLLY_COUNT_OF(shapes) : 3); ++s) {
    for (size_t r = 0; r < BROLLY_COUNT_OF(row_counts); ++r) {
      if (!walk->bits && r % 3) continue;  // unquantised weights are slow to generate
      add(walk, 32, row_counts[r], shapes[s].n, shapes[s].k, shapes[s].flags);
    }
  }
  if (!walk->bits) {
    add_encoders(walk);
    return;
  }
  add(walk, 128, 1, 4096, 4096, PRODUCT_ZERO_POINTS);
  add(walk, 128, 777, 4096, 4096, PRODUCT_ZERO_POINTS);
  add(walk, 32, 515, 1152, 4304, PRODUCT_ZERO_POINTS | PRODUCT_MISALIGNED);
  if (!is_common) return;
  add(walk, 32, 1, 128256, 2048, PRODUCT_NORM);
  add(walk, 32, 130, 128256, 2048, PRODUCT_NORM);
  add(walk, 32, 2048, 128256, 2048, PRODUCT_LOOKUP);
}

// A ragged tile beside a whole one, and then few tiles with k in some splits and in many.
static void add_gemm_row(const brolly_gemm_row_t* row, product_visitor_t visit, void* context) {
  static const int widths[] = {
      [BROLLY_LOADER_QUANTISED] = 4, [BROLLY_LOADER_PACKED_Q4] = 4, [BROLLY_LOADER_PACKED_Q8] = 8};
  int gated = row->slices > 1 ? 0 : PRODUCT_GATED;
  const struct {
    int m, n, k, flags, processors;
  } shapes[] = {
      {row->m + 9, row->n + 13, 3 * row->depth + 8, PRODUCT_GELU | PRODUCT_RESIDUAL, 1},
      {row->m + 9, row->n / 2 + 8, row->depth,
       gated | PRODUCT_NORM | PRODUCT_SILU | PRODUCT_RESIDUAL, 1},
      {17, 24, 2048, gated | PRODUCT_CLAMP | PRODUCT_ZERO_POINTS | PRODUCT_SCALE, 4},
      {16, 19, 4700, PRODUCT_RESIDUAL | PRODUCT_MISALIGNED, 64},
  };
  int bits = widths[row->loader];
  for (size_t i = 0; i < BROLLY_COUNT_OF(shapes); ++i) {
    product_case_t test = {row->type,
                           bits,
                           bits ? 32 : 0,
                           shapes[i].m,
                           shapes[i].n,
                           shapes[i].k,
                           (shapes[i].flags | PRODUCT_BIAS) & ~(bits ? 0 : PRODUCT_ZERO_POINTS),
                           {kernel_name(row->kernel), shapes[i].processors},
                           row->loader >= BROLLY_LOADER_PACKED ? &brolly_product_fragments
                                                               : &brolly_product_row_major};
    visit(&test, context);
  }
}

static void add_gemv_rows(product_visitor_t visit, void* context) {
  static const product_case_t cases[] = {
#define ROW(name, chips, type, bits, instructions, rows, rate)                           \
  {BROLLY_TYPE_##type,           bits,    (bits) ? 32 : 0,          (rows) + 1, 37, 200, \
   MLP_FLAGS | PRODUCT_RESIDUAL, {#name}, &brolly_product_row_major},
#include "kernels/gemm/gemv.inc"
#include "kernels/gemm/gemv_amd.inc"
#undef ROW
#define ROW(name, chips, type, kind, bits, zeros, ...)                            \
  {BROLLY_TYPE_##type,                                                            \
   (bits) % 16,                                                                   \
   (bits) % 16 ? 32 : 0,                                                          \
   BROLLY_GEMV_##kind == BROLLY_GEMV_BATCH ? 3 : 1,                               \
   70,                                                                            \
   264,                                                                           \
   (BROLLY_GEMV_##kind == BROLLY_GEMV_SANDWICH ? PRODUCT_SANDWICH | PRODUCT_GATED \
                                               : PRODUCT_NORM) |                  \
       ((zeros) ? PRODUCT_ZERO_POINTS : 0),                                       \
   {#name},                                                                       \
   &brolly_product_fragments},
#include "kernels/gemm/gemv_bf16_nvidia.inc"
#include "kernels/gemm/gemv_nvidia.inc"
#undef ROW
      // Too few rows to fill the device.
      {F16, 0, 0, 1, 5, 30000, PRODUCT_BIAS | PRODUCT_GATED, {.processors = 132}},
  };
  for (size_t i = 0; i < BROLLY_COUNT_OF(cases); ++i) visit(&cases[i], context);
}

void product_visit_cases(bool large, product_visitor_t visit, void* context) {
  add_gemv_rows(visit, context);
  for (size_t i = 0; i < brolly_gemm_row_count; ++i) {
    const brolly_gemm_row_t* row = &brolly_gemm_rows[i];
    if (row->loader != BROLLY_LOADER_IM2COL) add_gemm_row(row, visit, context);
  }
  static const brolly_type_t types[] = {F16, F32, BROLLY_TYPE_BF16};
  static const int widths[] = {4, 8, 0};
  for (size_t t = 0; t < BROLLY_COUNT_OF(types); ++t) {
    for (size_t w = 0; w < BROLLY_COUNT_OF(widths); ++w) {
      walk_t walk = {visit, context, types[t], widths[w], large};
      add_row_counts(&walk);
      add_blocks(&walk);
      add_ragged_shapes(&walk);
      add_long_rows(&walk);
      add_fusions(&walk);
      add_lookups(&walk);
      if (large) add_models(&walk);
    }
  }
}

void product_describe(const product_case_t* test, char* name, size_t capacity) {
  static const char* const words[] = {
      "zeros",     "gated",      "norm",       "bias",      "residual", "silu",
      "gelu",      "misaligned", "transposed", "huge_sums", "outliers", "lookup",
      "bad_index", "nan",        "clamp",      "scale",     "sandwich"};
  (void)snprintf(name, capacity, "%s,bits=%d,block=%d,m=%d,n=%d,k=%d", float_name(test->type),
                 test->bits, test->block, test->m, test->n, test->k);
  append_flags(name, capacity, test->flags, words);
  describe_steering(test->steering, name, capacity);
}

brolly_weight_format_t product_format(const product_case_t* test) {
  return (brolly_weight_format_t){
      .n = test->n,
      .k = test->k,
      .type = test->type,
      .bits = test->bits,
      .block = test->block,
      .has_zero_points = (test->flags & PRODUCT_ZERO_POINTS) != 0,
      .gated = (test->flags & PRODUCT_GATED) != 0,
  };
}
