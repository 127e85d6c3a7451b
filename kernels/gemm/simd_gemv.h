// Products of few rows, whose speed is that of reading the weight.
//
// Turning nibbles into floats would take longer than fetching them. So each group of activations
// becomes integers of 23 bits times a power of two, about as precise as fp32, and each integer
// three signed bytes, its digits. Products of digits and nibbles are exact, four to an instruction.
#ifndef BROLLY_KERNELS_GEMM_SIMD_GEMV_H_
#define BROLLY_KERNELS_GEMM_SIMD_GEMV_H_

#include "kernels/gemm/cpu_args.h"
#include "kernels/gemm/simd_epilogue.h"

enum { DIGITS = 3, PREFETCH_BYTES = 4096 };

typedef struct group_t {
  float unit;  // the value of an integer 1
  float sum;   // of the integers, for the zero point to multiply
} group_t;

// Rewrites floats in place, so that each four become one word for each digit and a spare word.
INLINE group_t split_into_digits(float* values, int columns) {
  floats_t largest = splat(0);
  floats_t poison = splat(0);  // NaN if a value is not finite
  UNROLL for (int i = 0; i < columns; i += LANES) {
    floats_t v = load_floats(values + i);
    largest = maximum(largest, (floats_t)((words_t)v & 0x7fffffffU));
    poison += v * 0;
  }
  // Powers of two keep the scaling exact. The floor keeps both of them normal.
  words_t exponent = (words_t)maximum(splat(max_lanes(largest)), splat(0x1p-100F)) >> 23;
  floats_t unit = (floats_t)((exponent - 21) << 23);
  floats_t inverse_unit = (floats_t)((254 + 21 - exponent) << 23);
  floats_t sum = poison;
  UNROLL for (int i = 0; i < columns; i += LANES) {
    floats_t shifted = multiply_add(load_floats(values + i), inverse_unit, splat(ROUNDING_SHIFT));
    sum += shifted - ROUNDING_SHIFT;
    words_t integers = (words_t)shifted - (words_t)splat(ROUNDING_SHIFT);
    // The carries of the addition make up for reading the low bytes as signed.
    store_floats(values + i, (floats_t)transpose_bytes((integers + 0x8080U) ^ 0x8080U));
  }
  return (group_t){unit[0], sum_lanes(sum)};
}

// The sums of one group of columns, in its units, for one plane of nibbles and two vectors of
// lanes.
INLINE void multiply_group(const uint8_t* plane, int unit_bytes, const int32_t* digits, int columns,
                           floats_t out_sums[2]) {
  ints_t sums[2][DIGITS] = {{{0}}};
  UNROLL for (int64_t unit = 0; unit < columns / BROLLY_CPU_UNIT_COLUMNS; ++unit) {
    const int32_t* unit_digits = digits + unit * BROLLY_CPU_UNIT_COLUMNS;
    UNROLL for (int64_t half = 0; half < 2; ++half) {
      UNROLL for (size_t strip = 0; strip < 2; ++strip) {
        words_t words = load_words(plane + unit * unit_bytes + strip * sizeof(words_t));
        words_t nibbles = (half ? words >> 4 : words) & 0x0f0f0f0fU;
        UNROLL for (int d = 0; d < DIGITS; ++d) {
          sums[strip][d] = add_digit_products(sums[strip][d], nibbles, unit_digits[4 * half + d]);
        }
      }
    }
  }
  UNROLL for (int strip = 0; strip < 2; ++strip) {
    ints_t high = finish_digit_sums(sums[strip][2]) * 256 + finish_digit_sums(sums[strip][1]);
    floats_t low = to_floats(finish_digit_sums(sums[strip][0]));
    out_sums[strip] = multiply_add(to_floats(high), splat(256), low);
  }
}

// A prefetch never faults, so it may run past the end of the weight.
INLINE void prefetch_ahead(const uint8_t* address, int64_t bytes) {
  UNROLL for (int64_t i = 0; i < bytes; i += CACHE_LINE_BYTES) {
    __builtin_prefetch(address + PREFETCH_BYTES + i);
  }
}

INLINE void stream_quantised(const brolly_weight_format_t* format, const brolly_panels_t* panels,
                             const uint8_t* block, const float* input, int bits, int columns,
                             float* out_sums) {
  const int unit_bytes = bits / 4 * BROLLY_NIBBLE_PLANE_BYTES;
  const int64_t group_bytes = (int64_t)columns / BROLLY_CPU_UNIT_COLUMNS * unit_bytes;
  const group_t* group = (const group_t*)(input + brolly_streamed_columns(format->k));
  floats_t totals[STRIPS] = {{0}};
  for (int64_t column = 0; column < format->k; block += panels->block_bytes) {
    int64_t block_end = brolly_min(column + format->block, format->k);
    const uint8_t* units = block + panels->units_offset;
    prefetch_ahead(block, (int64_t)2 * CACHE_LINE_BYTES);
    floats_t scales[STRIPS];
    floats_t zeros[STRIPS];
    UNROLL for (int64_t strip = 0; strip < STRIPS; ++strip) {
      scales[strip] = load(block, strip * LANES, format->type);
      zeros[strip] = to_floats(load_zero_points(format, panels, block, strip * LANES));
    }
    for (; column < block_end; column += columns, units += group_bytes, ++group) {
      prefetch_ahead(units, group_bytes);
      const int32_t* digits = (const int32_t*)input + column;
      UNROLL for (int64_t pair = 0; pair < STRIPS; pair += 2) {
        const uint8_t* plane = units + pair * (int64_t)sizeof(words_t);
        floats_t low[2];
        floats_t high[2];
        multiply_group(plane, unit_bytes, digits, columns, low);
        if (bits == 8) {
          multiply_group(plane + BROLLY_NIBBLE_PLANE_BYTES, unit_bytes, digits, columns, high);
        }
        UNROLL for (int64_t i = 0; i < 2; ++i) {
          floats_t sum = bits == 8 ? multiply_add(high[i], splat(16), low[i]) : low[i];
          sum = multiply_add(-zeros[pair + i], splat(group->sum), sum) * group->unit;
          totals[pair + i] = multiply_add(sum, scales[pair + i], totals[pair + i]);
        }
      }
    }
  }
  memcpy(out_sums, totals, sizeof(totals));
}

INLINE void stream_unquantised(int64_t k, brolly_type_t type, const uint8_t* panel,
                               const float* input, float* out_sums) {
  const int64_t line_bytes = (int64_t)BROLLY_PANEL_LANES * brolly_type_size(type);
  floats_t totals[STRIPS] = {{0}};
  // Short sums round less, and the processor overlaps one with the next.
  for (int64_t start = 0; start < k; start += BROLLY_GROUP_COLUMNS) {
    floats_t sums[STRIPS] = {{0}};
    for (int64_t column = start; column < brolly_min(start + BROLLY_GROUP_COLUMNS, k); ++column) {
      const uint8_t* line = panel + column * line_bytes;
      prefetch_ahead(line, line_bytes);
      UNROLL for (int64_t strip = 0; strip < STRIPS; ++strip) {
        floats_t weights = load(line, strip * LANES, type);
        sums[strip] = multiply_add(weights, splat(input[column]), sums[strip]);
      }
    }
    UNROLL for (int strip = 0; strip < STRIPS; ++strip) totals[strip] += sums[strip];
  }
  memcpy(out_sums, totals, sizeof(totals));
}

static void stream_panel(const brolly_weight_format_t* format, const brolly_panels_t* panels,
                         const uint8_t* panel, const float* input, float* out_sums) {
  bool is_small = format->block == BROLLY_SMALL_GROUP_COLUMNS;
  if (!format->bits && format->type == BROLLY_TYPE_F16) {
    stream_unquantised(format->k, BROLLY_TYPE_F16, panel, input, out_sums);
  } else if (!format->bits && format->type == BROLLY_TYPE_BF16) {
    stream_unquantised(format->k, BROLLY_TYPE_BF16, panel, input, out_sums);
  } else if (!format->bits) {
    stream_unquantised(format->k, BROLLY_TYPE_F32, panel, input, out_sums);
  } else if (format->bits == 4 && is_small) {
    stream_quantised(format, panels, panel, input, 4, BROLLY_SMALL_GROUP_COLUMNS, out_sums);
  } else if (format->bits == 4) {
    stream_quantised(format, panels, panel, input, 4, BROLLY_GROUP_COLUMNS, out_sums);
  } else if (is_small) {
    stream_quantised(format, panels, panel, input, 8, BROLLY_SMALL_GROUP_COLUMNS, out_sums);
  } else {
    stream_quantised(format, panels, panel, input, 8, BROLLY_GROUP_COLUMNS, out_sums);
  }
}

static void prepare_input(const brolly_product_t* p, int64_t row, float* out_input) {
  int64_t columns = brolly_streamed_columns(p->format.k);
  float scale = input_scale(p, row);
  for (int64_t column = 0; column < columns; column += LANES) {
    store_floats(out_input + column, load_input(p, row, column, scale));
  }
  if (!p->format.bits) return;
  group_t* group = (group_t*)(out_input + columns);
  bool is_small = p->format.block == BROLLY_SMALL_GROUP_COLUMNS;
  int64_t step = is_small ? BROLLY_SMALL_GROUP_COLUMNS : BROLLY_GROUP_COLUMNS;
  for (float* values = out_input; values < out_input + columns; values += step) {
    *group++ = is_small ? split_into_digits(values, BROLLY_SMALL_GROUP_COLUMNS)
                        : split_into_digits(values, BROLLY_GROUP_COLUMNS);
  }
}

// Blocks share out the panels. Each prepares the rows for itself, which is quicker than waiting
// for another thread to.
VECTOR_KERNEL(gemv) {
  const brolly_product_t* p = arguments;
  brolly_panels_t panels = brolly_panels_of(&p->format);
  brolly_range_t range = brolly_block_range(panels.count, block, 0);
  const uint8_t* weights = (const uint8_t*)p->packed + range.start * panels.bytes;
  for (int64_t i = 0; i < PREFETCH_BYTES; i += CACHE_LINE_BYTES) __builtin_prefetch(weights + i);

  float* inputs = block->scratch;
  int64_t row_floats = brolly_streamed_row_floats(p->format.k);
  for (int64_t row = 0; row < p->m; ++row) prepare_input(p, row, inputs + row * row_floats);
  for (int64_t panel = range.start; panel < range.end; ++panel, weights += panels.bytes) {
    for (int64_t row = 0; row < p->m; ++row) {
      float sums[BROLLY_PANEL_LANES];
      stream_panel(&p->format, &panels, weights, inputs + row * row_floats, sums);
      finish_panel(p, &panels, row, panel, sums);
    }
  }
}

#endif  // BROLLY_KERNELS_GEMM_SIMD_GEMV_H_
