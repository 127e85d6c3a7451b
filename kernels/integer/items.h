// One item of each kernel on codes that has one source for the CPU and the GPU. The includer
// defines add_atomically(cell, value) for 32-bit words.
#ifndef BROLLY_KERNELS_INTEGER_ITEMS_H_
#define BROLLY_KERNELS_INTEGER_ITEMS_H_

#include "kernels/image/stencil.h"
#include "kernels/integer/epilogue.h"

enum { PIECE_WORDS = BROLLY_CODE_PIECE / 4 };

// The first word of a packed line. The next ones are `panel_lines` apart.
DEVICE uint32_t* find_packed_line(const brolly_pack_codes_t* a, int64_t matrix, int64_t line) {
  int lane = take_digit(&line, a->panel_lines);
  return a->y + (matrix * a->panels + line) * (a->depth / 4) * a->panel_lines + lane;
}

// Neighbouring items follow the source along memory.
DEVICE void pack_codes_item(const brolly_pack_codes_t* a, int64_t item) {
  const brolly_filter_t* filter = &a->filter;
  int lines = a->panels * a->panel_lines;
  int line = filter->transposed_taps ? take_digit(&item, lines) : 0;
  int piece = take_digit(&item, a->depth / BROLLY_CODE_PIECE);
  if (!filter->transposed_taps) line = take_digit(&item, lines);
  int64_t taps = (int64_t)filter->size[0] * filter->size[1] * filter->size[2];
  int64_t input_stride = filter->transposed_taps ? filter->outputs : taps;
  int64_t start = item * filter->outputs * filter->inputs * taps +
                  line * (filter->transposed_taps ? 1 : filter->inputs * taps);
  int64_t tap1 = (int64_t)piece * BROLLY_CODE_PIECE;
  int64_t tap0 = take_digit(&tap1, a->run);
  int input = take_digit(&tap0, filter->inputs);
  int tap2 = take_digit(&tap0, filter->size[2]);
  uint32_t flip = filter->type == BROLLY_TYPE_U8 ? 128 : 0;
  uint32_t* words = find_packed_line(a, item, line) + (int64_t)piece * PIECE_WORDS * a->panel_lines;
  KEEP_ROLLED for (int64_t index = 0; index < PIECE_WORDS; ++index) {
    uint32_t word = 0;
    UNROLL for (int i = 0; i < 4; ++i) {
      int64_t tap = (tap0 * filter->size[1] + tap1) * filter->size[2] + tap2;
      if (line < filter->outputs && tap0 < filter->size[0]) {
        word |= (a->x[start + input * input_stride + tap] ^ flip) << 8 * i;
      }
      input = input + 1 < filter->inputs ? input + 1 : 0;
      tap2 += input == 0;
      tap0 += tap2 == filter->size[2];
      if (tap2 == filter->size[2]) tap2 = 0;
    }
    words[index * a->panel_lines] = word;
  }
  if (piece == 0 && line < filter->outputs) a->sums[item * filter->outputs + line] = 0;
}

// Integers add up alike in any order, so a run still repeats bit for bit.
DEVICE void sum_codes_item(const brolly_pack_codes_t* a, int64_t item) {
  enum { WORDS = BROLLY_SUMMED_CODES / 4 };
  int line = take_digit(&item, a->filter.outputs);
  int first = take_digit(&item, (a->depth / 4 + WORDS - 1) / WORDS) * WORDS;
  const uint32_t* words = find_packed_line(a, item, line);
  uint32_t sum = 0;
  for (int64_t index = first; index < first + WORDS && index < a->depth / 4; ++index) {
    uint32_t word = words[index * a->panel_lines];
    UNROLL for (int i = 0; i < 4; ++i) sum += (uint32_t)(int8_t)(word >> 8 * i);
  }
  add_atomically(a->sums + item * a->filter.outputs + line, sum);
}

DEVICE void unfold_codes_item(const brolly_unfold_codes_t* a, int64_t item) {
  const brolly_stencil_axis_t* axes = a->stencil.axes;
  int32_t image = (int32_t)item;
  int32_t tap = brolly_take_digit(&image, a->pieces) * BROLLY_CODE_PIECE;
  int64_t group = brolly_take_digit(&image, a->groups);
  int first_column = brolly_take_digit(&image, a->dims[2]) * axes[2].stride - axes[2].before;
  int row = brolly_take_digit(&image, a->dims[1]);
  int first_plane = brolly_take_digit(&image, a->dims[0]) * axes[0].stride - axes[0].before;
  int64_t start = image * a->image_stride + group * a->channels.value;
  int channel = brolly_take_digit(&tap, a->channels);
  int last_tap = brolly_take_digit(&tap, a->last_size);
  uint32_t fill = a->zero ? *a->zero : 0;
  uint32_t words[PIECE_WORDS] = {0};
  UNROLL for (int i = 0; i < BROLLY_CODE_PIECE; ++i) {
    unsigned plane = first_plane + (unsigned)tap * axes[0].dilation;
    unsigned column = first_column + last_tap * axes[2].dilation;
    unsigned pixel = (plane * axes[1].input + row) * axes[2].input + column;
    uint32_t code = fill;
    if (tap < axes[0].size && plane < (unsigned)axes[0].input && column < (unsigned)axes[2].input) {
      code = a->x[start + (int64_t)pixel * a->stencil.channels + channel];
    }
    words[i / 4] |= code << i % 4 * 8;
    channel = channel + 1 < a->channels.value ? channel + 1 : 0;
    last_tap += channel == 0;
    tap += last_tap == a->last_size.value;
    if (last_tap == a->last_size.value) last_tap = 0;
  }
  UNROLL for (int i = 0; i < PIECE_WORDS; ++i) a->y[item * PIECE_WORDS + i] = words[i];
}

// NOLINTBEGIN(clang-analyzer-core.*): it loses track of how many lanes were loaded.
DEVICE void integer_depthwise_item(const brolly_integer_depthwise_t* a, int64_t item) {
  const brolly_stencil_t* stencil = &a->stencil;
  const brolly_integer_epilogue_t* codes = &a->codes;
  spot_t spot = find_spot(stencil, item);
  columns_t columns;
  load_columns(&columns, &a->epilogue, codes, 0, spot.channel, spot.channel, spot.count);
  int32_t zero = brolly_line_zero(&codes->a, 0, 0) - codes->a.shift;
  uint32_t sums[LANES];
  FOR_LANES(i, spot.count) sums[i] = 0;
  int taps[BROLLY_STENCIL_AXES];
  FOR_TAPS(taps, spot) {
    int64_t tap = (taps[0] * stencil->axes[1].size + taps[1]) * stencil->axes[2].size + taps[2];
    int32_t values[LANES];
    int32_t weights[LANES];
    load_code_lanes(values, spot.count,
                    a->x + pixel_under(stencil, &spot, taps) * stencil->channels + spot.channel,
                    codes->a.type);
    load_code_lanes(weights, spot.count, a->filter + tap * a->filter_stride + spot.channel,
                    BROLLY_TYPE_I8);
    // Both factors fit 16 bits, which multiply faster.
    FOR_LANES(i, spot.count) {
      sums[i] += (uint32_t)((int16_t)(values[i] - zero) * (int16_t)(weights[i] - columns.zeros[i]));
    }
  }
  coders_t coders = load_coders(codes);
  finish_sums(&a->epilogue, codes, &coders, &columns, sums, brolly_line_scale(&codes->a, 0, 0),
              spot.pixel * stencil->channels + spot.channel);
}

DEVICE void integer_finish_item(const brolly_integer_finish_t* a, int64_t item) {
  int count = lanes_within(a->count - item * LANES);
  float values[LANES];
  load_floats(values, count, a->values, BROLLY_TYPE_F32, item * LANES);
  coders_t coders = load_coders(&a->codes);
  finish_values(&a->epilogue, &a->codes, &coders, values, count, item * LANES);
}
// NOLINTEND(clang-analyzer-core.*)

#endif  // BROLLY_KERNELS_INTEGER_ITEMS_H_
