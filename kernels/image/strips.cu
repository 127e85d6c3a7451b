// Depthwise convolution, and that of narrow groups, with a strip of outputs in each thread.
#include "kernels/gemm/epilogue.h"
#include "kernels/image/strips_args.h"

constexpr int QUAD = BROLLY_STRIP_CHANNELS;
constexpr int PIXELS = BROLLY_STRIP_PIXELS;

// Adds what up to TAPS adjacent taps give from one quad of inputs. `column` is that of the first
// pixel's first tap, where `x` points. No tap that the filter lacks is multiplied, even by zero,
// or an infinity would spread beyond the stencil.
template <typename T, bool IS_DEPTHWISE, int TAPS>
DEVICE void add_taps(const brolly_strips_t& s, const T* x, int column, const T* filter, int taps,
                     float4 (&sums)[PIXELS]) {
  using Quad = Words<T, QUAD>;
  // A depthwise quad has one weight for each output; otherwise each output has a quad of its own.
  constexpr int WEIGHTS = IS_DEPTHWISE ? 1 : QUAD;
  Quad window[PIXELS + TAPS - 1] = {};
  UNROLL for (int i = 0; i < PIXELS + TAPS - 1; ++i, x += s.pixel_stride) {
    bool is_used = i < PIXELS || i - PIXELS + 1 < taps;
    if (is_used && (unsigned)(column + i) < (unsigned)s.columns.input) window[i].load(x);
  }
  Quad weights[TAPS][WEIGHTS] = {};
  UNROLL for (int tap = 0; tap < TAPS;
              ++tap, filter += IS_DEPTHWISE ? s.epilogue.columns : s.inputs) {
    UNROLL for (int i = 0; i < WEIGHTS; ++i) {
      if (tap == 0 || tap < taps) weights[tap][i].load(filter + i * s.depth);
    }
  }
  UNROLL for (int tap = 0; tap < TAPS; ++tap) {
    if (tap > 0 && tap >= taps) break;
    UNROLL for (int i = 0; i < WEIGHTS * PIXELS * QUAD; ++i) {
      int output = i % QUAD;
      int pixel = i / QUAD % PIXELS;
      int input = IS_DEPTHWISE ? output : i / QUAD / PIXELS;
      sums[pixel][output] += window[pixel + tap][input] * weights[tap][output % WEIGHTS][input];
    }
  }
}

template <typename T, bool IS_DEPTHWISE, int TAPS>
DEVICE void convolve_strip(const brolly_strips_t& s) {
  begin_kernel();
  int image = block_x() * THREADS + thread_index();
  if (image >= s.strips) return;
  int quad = brolly_take_digit(&image, s.slab_quads);
  int row = brolly_take_digit(&image, s.output_rows);
  int channel = (brolly_take_digit(&image, s.slabs) * s.slab_quads.value + quad) * QUAD;
  int column = brolly_take_digit(&image, s.row_strips) * PIXELS;
  int group = channel;
  if (!IS_DEPTHWISE) brolly_take_digit(&group, s.outputs);
  int channels = s.epilogue.columns;
  int inputs = IS_DEPTHWISE ? 1 : s.inputs;

  float4 sums[PIXELS] = {};
  NO_UNROLL for (int tap_row = 0; tap_row < s.rows.size; ++tap_row) {
    int input_row = row * s.rows.stride - s.rows.before + tap_row * s.rows.dilation;
    if ((unsigned)input_row >= (unsigned)s.rows.input) continue;
    // As two loops, this would keep the address of every load in registers, and spill.
    NO_UNROLL for (int first = 0, input = 0; first < s.columns.size;) {
      int input_column = column - s.columns.before + first;
      int pixel = (image * s.rows.input + input_row) * s.columns.input + input_column;
      const T* x = (const T*)s.x + (int64_t)pixel * s.pixel_stride + (group * inputs + input);
      int64_t weight =
          IS_DEPTHWISE ? (tap_row * s.columns.size + first) * channels + channel
                       : (int64_t)channel * s.depth + (tap_row * s.run + first * inputs + input);
      add_taps<T, IS_DEPTHWISE, TAPS>(s, x, input_column, (const T*)s.filter + weight,
                                      s.columns.size - first, sums);
      input = !IS_DEPTHWISE && input + QUAD < inputs ? input + QUAD : 0;
      first += input ? 0 : TAPS;
    }
  }
  int pixel = (image * s.rows.output + row) * s.columns.output + column;
  Outputs<T, false, QUAD, PIXELS, RowPattern<1, 1>, 4 * QUAD> outputs(
      s.epilogue, {(int64_t)pixel * channels + channel, channel, s.columns.output - column, QUAD});
  outputs.load();
  outputs.store(sums);
}

#define INSTANCE(name, type, is_depthwise, taps, blocks)   \
  KERNEL(name, THREADS, blocks, const brolly_strips_t s) { \
    convolve_strip<ELEMENT(type), is_depthwise, taps>(s);  \
  }
#include "kernels/image/strips.inc"
