// brolly_integer_epilogue_t on the lanes of a dialect, which are adjacent columns of one row.
#ifndef BROLLY_KERNELS_INTEGER_EPILOGUE_H_
#define BROLLY_KERNELS_INTEGER_EPILOGUE_H_

#include "kernels/arch/element.h"
#include "kernels/gemm/activation_lanes.h"
#include "kernels/integer/args.h"

// NOLINTBEGIN(clang-analyzer-core.*): it loses track of how many lanes were loaded.
DEVICE bool is_one_word(int count, const void* bytes) {
  return LANES == sizeof(uint64_t) && count == LANES && (uintptr_t)bytes % LANES == 0;
}

DEVICE void load_code_lanes(int32_t* lanes, int count, const uint8_t* bytes, brolly_type_t type) {
  if (is_one_word(count, bytes)) {
    uint64_t word = *(const uint64_t*)bytes;
    FOR_LANES(i, count) lanes[i] = brolly_code_of((uint8_t)(word >> i % 8 * 8), type);
  } else {
    FOR_LANES(i, count) lanes[i] = brolly_code_of(bytes[i < count ? i : 0], type);
  }
}

DEVICE void store_code_lanes(const int32_t* lanes, int count, uint8_t* bytes) {
  if (is_one_word(count, bytes)) {
    uint64_t word = 0;
    FOR_LANES(i, count) word |= (uint64_t)(uint8_t)lanes[i] << i % 8 * 8;
    *(uint64_t*)bytes = word;
    return;
  }
  FOR_LANES(i, count) {
    if (i < count) bytes[i] = (uint8_t)lanes[i];
  }
}

DEVICE brolly_coder_t load_coder(const brolly_coding_t* coding) {
  return brolly_make_coder(coding,
                           coding->scale ? load_float(coding->scale, coding->scale_type, 0) : 1.0f);
}

typedef struct coders_t {
  brolly_coder_t inner;
  brolly_coder_t residual;
  brolly_coder_t y;
} coders_t;

DEVICE coders_t load_coders(const brolly_integer_epilogue_t* codes) {
  coders_t coders = {load_coder(&codes->inner), load_coder(&codes->residual),
                     load_coder(&codes->y)};
  return coders;
}

// The code less its zero point. Ties go to even, and NaN becomes the lowest.
DEVICE float round_to_code(const brolly_coder_t* coder, float value) {
  const float rounder = 0x1.8p23f;
  value *= coder->inverse;
  value = value > coder->lowest ? value : coder->lowest;
  value = value < coder->highest ? value : coder->highest;
  return value + rounder - rounder;
}

DEVICE void load_residuals(float* lanes, int count, const brolly_epilogue_t* e, brolly_type_t type,
                           const brolly_coder_t* coder, int64_t at) {
  if (!brolly_type_is_byte(type)) {
    load_floats(lanes, count, e->residual, type, at);
    return;
  }
  int32_t codes[LANES];
  load_code_lanes(codes, count, (const uint8_t*)e->residual + at, type);
  FOR_LANES(i, count) lanes[i] = (float)(codes[i] - coder->zero) * coder->scale;
}

// The last step, which writes y from `at` on.
DEVICE void finish_values(const brolly_epilogue_t* e, const brolly_integer_epilogue_t* codes,
                          const coders_t* coders, float* values, int count, int64_t at) {
  float residuals[LANES];
  if (e->residual) load_residuals(residuals, count, e, codes->residual.type, &coders->residual, at);
  if (e->residual && e->residual_is_first) FOR_LANES(i, count) values[i] += residuals[i];
  activate_lanes(e->activation, values, count);
  if (e->residual && !e->residual_is_first) FOR_LANES(i, count) values[i] += residuals[i];
  if (!brolly_type_is_byte(e->type)) {
    store_floats(values, count, e->y, e->type, at);
    return;
  }
  int32_t results[LANES];
  FOR_LANES(i, count) results[i] = (int32_t)round_to_code(&coders->y, values[i]) + coders->y.zero;
  store_code_lanes(results, count, (uint8_t*)e->y + at);
}

// What the outputs of some columns have in common.
typedef struct columns_t {
  int32_t zeros[LANES];
  float scales[LANES];
  float biases[LANES];  // or the bits of int32
  int count;
} columns_t;

// b's lines are from `line` on, of the matrix that starts at line `first`. `column` is y's.
DEVICE void load_columns(columns_t* columns, const brolly_epilogue_t* e,
                         const brolly_integer_epilogue_t* codes, int64_t first, int line,
                         int column, int count) {
  columns->count = count;
  FOR_LANES(i, count) {
    columns->zeros[i] = brolly_line_zero(&codes->b, first, line + (i < count ? i : 0));
    columns->scales[i] = brolly_line_scale(&codes->b, first, line + (i < count ? i : 0));
    columns->biases[i] = 0.0f;
  }
  if (!e->bias) return;
  brolly_type_t type = codes->bias_type == BROLLY_TYPE_I32 ? BROLLY_TYPE_F32 : codes->bias_type;
  load_floats(columns->biases, count, e->bias, type, column);
}

// All steps, from the sums of the centred codes.
DEVICE void finish_sums(const brolly_epilogue_t* e, const brolly_integer_epilogue_t* codes,
                        const coders_t* coders, const columns_t* columns, uint32_t* sums,
                        float a_scale, int64_t at) {
  int count = columns->count;
  float values[LANES];
  bool has_integer_bias = codes->bias_type == BROLLY_TYPE_I32;
  if (has_integer_bias) FOR_LANES(i, count) sums[i] += bits_from_float(columns->biases[i]);
  if (e->type == BROLLY_TYPE_I32) {
    FOR_LANES(i, count) values[i] = float_from_bits(sums[i]);
    store_floats(values, count, e->y, BROLLY_TYPE_F32, at);
    return;
  }
  a_scale *= e->scale;
  FOR_LANES(i, count) values[i] = (float)(int32_t)sums[i] * (a_scale * columns->scales[i]);
  if (!has_integer_bias) FOR_LANES(i, count) values[i] += columns->biases[i];
  if (codes->inner.type) {
    FOR_LANES(i, count) values[i] = round_to_code(&coders->inner, values[i]) * coders->inner.scale;
  }
  finish_values(e, codes, coders, values, count, at);
}
// NOLINTEND(clang-analyzer-core.*)

#endif  // BROLLY_KERNELS_INTEGER_EPILOGUE_H_
