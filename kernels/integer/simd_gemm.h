// The product or convolution of codes on the CPU. A block gathers a slab of its rows as unsigned
// codes, and passes it over each panel of b.
#ifndef BROLLY_KERNELS_INTEGER_SIMD_GEMM_H_
#define BROLLY_KERNELS_INTEGER_SIMD_GEMM_H_

#include "kernels/gemm/simd_epilogue.h"
#include "kernels/integer/simd_codes.h"

// Adds to each lane the products of its four signed bytes with the four unsigned ones of `codes`,
// with no saturation. The instruction set also defines CODE_TILE_HEIGHT, like TILE_HEIGHT.
INLINE words_t add_code_products(words_t sums, words_t weights, uint32_t codes);

enum { SLAB_STRIDE = BROLLY_CPU_CODE_DEPTH, PANEL_WIDTH = BROLLY_PANEL_LANES };

typedef struct code_tile_t {
  const brolly_integer_gemm_t* p;
  bool is_image;
  int32_t batch;
  int64_t first_lines[2];  // of the batch's matrices in a and b
  int32_t first_row;
  int32_t rows;
  int32_t first_column;
  int32_t columns;
  brolly_corner_t corners[BROLLY_CPU_CODE_ROWS];
  int32_t zeros[BROLLY_CPU_CODE_ROWS];
  uint32_t a_sums[BROLLY_CPU_CODE_ROWS];  // of the centred codes
} code_tile_t;

INLINE void copy_codes(uint8_t* restrict to, const uint8_t* restrict from, int64_t count,
                       uint8_t flip) {
  int64_t i = 0;
  for (; i + (int64_t)sizeof(words_t) <= count; i += sizeof(words_t)) {
    words_t words = load_words(from + i) ^ flip * 0x01010101U;
    memcpy(to + i, &words, sizeof(words));
  }
  for (; i < count; ++i) to[i] = from[i] ^ flip;
}

// Whatever a line lacks is filled with its zero point.
static inline void gather_codes(const code_tile_t* tile, int64_t first, int64_t depth,
                                uint8_t* slab) {
  const brolly_gemm_t* g = &tile->p->gemm;
  const uint8_t* a = g->a.data;
  uint8_t flip = (uint8_t)tile->p->codes.a.shift;
  if (!tile->is_image) {
    int64_t terms = tile->p->terms;
    int64_t count = brolly_min(terms - first, depth);
    a += (tile->first_lines[0] + tile->first_row) * terms + first;
    for (int64_t row = 0; row < tile->rows; ++row, slab += SLAB_STRIDE) {
      copy_codes(slab, a + row * terms, count, flip);
      if (count < depth) memset(slab + count, tile->zeros[row], (size_t)(depth - count));
    }
    return;
  }
  int64_t inputs = (int64_t)g->image.input_pieces.value * BROLLY_CODE_PIECE;
  for (int64_t done = 0, count = 0; done < depth; done += count) {
    brolly_tap_t tap = brolly_find_tap(&g->image, (int32_t)((first + done) / BROLLY_CODE_PIECE));
    count = brolly_min(inputs - 2L * tap.channel, depth - done);
    for (int64_t row = 0; row < tile->rows; ++row) {
      uint8_t* to = slab + row * SLAB_STRIDE + done;
      if (brolly_tap_is_inside(&g->image, tile->corners[row], tap)) {
        int64_t pairs = brolly_tap_offset(&g->image, tile->corners[row], tap);
        copy_codes(to, a + tile->batch * inputs + 2 * pairs, count, flip);
      } else {
        memset(to, tile->zeros[row], (size_t)count);
      }
    }
  }
}

static inline void add_line_sums(code_tile_t* tile, int64_t depth, const uint8_t* slab) {
  for (int64_t row = 0; row < tile->rows; ++row, slab += SLAB_STRIDE) {
    uint32_t sum = 0;
    for (int64_t i = 0; i < depth; ++i) sum += slab[i];
    tile->a_sums[row] += sum - (uint32_t)(depth * tile->zeros[row]);
  }
}

// sums[row][lane] (+)= the products of the slab's row with the panel's lane
typedef struct code_product_t {
  const uint8_t* slab;
  const uint32_t* panel;
  uint32_t* sums;
  int64_t words;
  bool accumulates;
} code_product_t;

INLINE void multiply_code_strips(code_product_t t, int64_t first_row, int64_t lane, int height) {
  words_t sums[CODE_TILE_HEIGHT][2];
  uint32_t* out = t.sums + first_row * PANEL_WIDTH + lane;
  UNROLL for (int64_t row = 0; row < height; ++row) {
    sums[row][0] = t.accumulates ? load_words(out + row * PANEL_WIDTH) : (words_t){0};
    sums[row][1] = t.accumulates ? load_words(out + row * PANEL_WIDTH + LANES) : (words_t){0};
  }
  for (int64_t word = 0; word < t.words; ++word) {
    words_t left = load_words(t.panel + word * PANEL_WIDTH + lane);
    words_t right = load_words(t.panel + word * PANEL_WIDTH + lane + LANES);
    UNROLL for (int row = 0; row < height; ++row) {
      uint32_t codes;
      memcpy(&codes, t.slab + (first_row + row) * SLAB_STRIDE + 4 * word, sizeof(codes));
      sums[row][0] = add_code_products(sums[row][0], left, codes);
      sums[row][1] = add_code_products(sums[row][1], right, codes);
    }
  }
  UNROLL for (int64_t row = 0; row < height; ++row) {
    memcpy(out + row * PANEL_WIDTH, &sums[row][0], sizeof(words_t));
    memcpy(out + row * PANEL_WIDTH + LANES, &sums[row][1], sizeof(words_t));
  }
}

// Takes `height` rows at a time while it can, and returns the first row that is left.
INLINE int64_t multiply_code_rows(code_product_t t, int64_t row, int64_t rows, int height) {
  for (; row + height <= rows; row += height) {
    for (int64_t lane = 0; lane < PANEL_WIDTH; lane += 2L * LANES) {
      multiply_code_strips(t, row, lane, height);
    }
  }
  return row;
}

// Inlined, its sums would compete with the caller's values for registers.
static __attribute__((noinline)) void multiply_code_panel(code_product_t t, int64_t rows) {
  int64_t row = multiply_code_rows(t, 0, rows, CODE_TILE_HEIGHT);
  if (CODE_TILE_HEIGHT > 4) row = multiply_code_rows(t, row, rows, 4);
  multiply_code_rows(t, row, rows, 1);
}

// What the outputs of each of a tile's columns have in common.
typedef struct code_columns_t {
  uint32_t b_sums[BROLLY_CPU_CODE_COLUMNS];
  int32_t zeros[BROLLY_CPU_CODE_COLUMNS];
  uint32_t integer_biases[BROLLY_CPU_CODE_COLUMNS];
  float scales[BROLLY_CPU_CODE_COLUMNS];
  float biases[BROLLY_CPU_CODE_COLUMNS];
} code_columns_t;

// `y_column` is that of the tile's first.
static inline void load_code_columns(const code_tile_t* tile, int64_t y_column,
                                     code_columns_t* columns) {
  const brolly_integer_epilogue_t* codes = &tile->p->codes;
  const void* bias = tile->p->gemm.epilogue.bias;
  int64_t first = tile->first_lines[1];
  memset(columns, 0, sizeof(*columns));
  for (int32_t i = 0; i < tile->columns; ++i) {
    int32_t line = tile->first_column + i;
    if (tile->p->gemm.k) columns->b_sums[i] = codes->b_sums[first + line];
    columns->zeros[i] = brolly_line_zero(&codes->b, first, line);
    columns->scales[i] = brolly_line_scale(&codes->b, first, line);
    if (codes->bias_type == BROLLY_TYPE_I32) {
      columns->integer_biases[i] = ((const uint32_t*)bias)[y_column + i];
    } else if (bias) {
      columns->biases[i] = brolly_load_float(bias, y_column + i, codes->bias_type);
    }
  }
}

static inline void store_code_tile(const code_tile_t* tile, const uint32_t* all_sums) {
  // Stores of bytes could alias anything, so whatever the loop reads is copied first.
  const brolly_gemm_t* g = &tile->p->gemm;
  const brolly_epilogue_t e = g->epilogue;
  const brolly_integer_epilogue_t codes = tile->p->codes;
  const brolly_coder_t inner = load_coder(&codes.inner);
  const brolly_coder_t residual = load_coder(&codes.residual);
  const brolly_coder_t y = load_coder(&codes.y);
  int64_t width = tile->columns;
  int64_t y_column = tile->first_column + (tile->is_image ? (int64_t)tile->batch * g->n : 0);
  int64_t y_row = tile->first_row + (tile->is_image ? 0 : (int64_t)tile->batch * g->m);
  code_columns_t columns;
  load_code_columns(tile, y_column, &columns);
  for (int32_t row = 0; row < tile->rows; ++row) {
    float scale =
        e.scale * brolly_line_scale(&codes.a, tile->first_lines[0], tile->first_row + row);
    uint32_t zero = (uint32_t)tile->zeros[row];
    uint32_t a_sum = tile->a_sums[row];
    for (int64_t i = 0; i < width; i += LANES) {
      int64_t at = (y_row + row) * e.columns + y_column + i;
      int64_t count = width - i;
      int64_t lane = i & (PANEL_WIDTH - 1);
      words_t sums = load_words(all_sums + (i - lane) * BROLLY_CPU_CODE_ROWS +
                                (int64_t)row * PANEL_WIDTH + lane) +
                     load_words(columns.integer_biases + i) - zero * load_words(columns.b_sums + i);
      if (codes.needs_a_sums) sums -= a_sum * load_words(columns.zeros + i);
      if (e.type == BROLLY_TYPE_I32) {
        store_up_to(e.y, at, count, BROLLY_TYPE_F32, (floats_t)sums);
        continue;
      }
      floats_t v = to_floats((ints_t)sums) * (scale * load_floats(columns.scales + i));
      v += load_floats(columns.biases + i);
      if (codes.inner.type) {
        v = (round_steps(&inner, v * inner.inverse) - ROUNDING_SHIFT) * inner.scale;
      }
      floats_t addend = {0};
      if (brolly_type_is_byte(codes.residual.type)) {
        addend = decode(&residual, codes.residual.type, (const uint8_t*)e.residual + at, count);
      } else if (e.residual) {
        addend = load_up_to(e.residual, at, count, codes.residual.type);
      }
      if (e.residual && e.residual_is_first) v += addend;
      if (e.activation.kind) v = activate(e.activation, v);
      if (e.residual && !e.residual_is_first) v += addend;
      if (brolly_type_is_byte(e.type)) {
        encode(&y, (uint8_t*)e.y + at, count, v * y.inverse);
      } else {
        store_up_to(e.y, at, count, e.type, v);
      }
    }
  }
}

static inline void find_code_tile(const brolly_integer_gemm_t* p, int32_t index,
                                  code_tile_t* tile) {
  const brolly_gemm_t* g = &p->gemm;
  tile->p = p;
  tile->is_image = g->loader == BROLLY_LOADER_IM2COL;
  tile->first_row = brolly_take_digit(&index, g->schedule.band_rows[0]) * BROLLY_CPU_CODE_ROWS;
  tile->rows = (int32_t)brolly_min(g->m - tile->first_row, BROLLY_CPU_CODE_ROWS);
  tile->first_column = brolly_take_digit(&index, g->schedule.batch_tiles) * p->across.value;
  tile->columns = (int32_t)brolly_min(g->n - tile->first_column, p->across.value);
  tile->batch = index;
  for (int i = 0; i < 2; ++i) tile->first_lines[i] = brolly_batch_offset(&g->batches, i, index);
  for (int32_t row = 0; row < tile->rows; ++row) {
    int32_t line = tile->first_row + row;
    if (tile->is_image) tile->corners[row] = brolly_find_corner(&g->image, line);
    tile->zeros[row] = brolly_line_zero(&p->codes.a, tile->first_lines[0], line);
    tile->a_sums[row] = 0;
  }
}

VECTOR_KERNEL(integer_gemm) {
  const brolly_integer_gemm_t* p = arguments;
  brolly_cpu_code_scratch_t* scratch = block->scratch;
  code_tile_t tile;
  find_code_tile(p, (int32_t)block->index[0], &tile);
  int64_t line_words = p->gemm.k / 2;
  int64_t padded_lines = brolly_ceil_div(p->gemm.n, PANEL_WIDTH) * PANEL_WIDTH;
  int64_t first_line = tile.first_lines[1] / p->gemm.n * padded_lines + tile.first_column;
  if (line_words == 0) memset(scratch->sums, 0, sizeof(scratch->sums));
  for (int64_t first = 0; first < 4 * line_words; first += BROLLY_CPU_CODE_DEPTH) {
    int64_t depth = brolly_min(4 * line_words - first, BROLLY_CPU_CODE_DEPTH);
    gather_codes(&tile, first, depth, scratch->slab);
    if (p->codes.needs_a_sums) add_line_sums(&tile, depth, scratch->slab);
    for (int64_t column = 0; column < tile.columns; column += PANEL_WIDTH) {
      const uint32_t* panel = (const uint32_t*)p->gemm.b.data + (first_line + column) * line_words;
      multiply_code_panel(
          (code_product_t){scratch->slab, panel + first / 4 * PANEL_WIDTH,
                           scratch->sums + column * BROLLY_CPU_CODE_ROWS, depth / 4, first > 0},
          tile.rows);
    }
  }
  store_code_tile(&tile, scratch->sums);
}

#endif  // BROLLY_KERNELS_INTEGER_SIMD_GEMM_H_
