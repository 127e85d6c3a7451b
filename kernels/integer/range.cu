// Dynamic quantisation: the scale, the zero point and the codes.
#include "kernels/arch/dialect_gpu.h"

#include "kernels/integer/epilogue.h"

constexpr int THREADS = BROLLY_SIMPLE_THREADS;

DEVICE int64_t first_element(int block) {
  return ((int64_t)block * THREADS + thread_index()) * LANES;
}

// The block's share of x, as one of `blocks`. NaN is passed over.
DEVICE float2 find_extremes(const float* x, int64_t count, int block, int64_t blocks) {
  float low = 0;
  float high = 0;
  for (int64_t at = first_element(block); at < count; at += blocks * THREADS * LANES) {
    float values[LANES];
    load_floats(values, lanes_within(count - at), x, BROLLY_TYPE_F32, at);
    FOR_LANES(i, LANES) low = min(values[i], low), high = max(values[i], high);
  }
  return {-max_over_threads(-low, THREADS), max_over_threads(high, THREADS)};
}

KERNEL(code_range, THREADS, 4, const brolly_code_range_t a) {
  begin_kernel();
  float2 extremes =
      find_extremes(a.x, a.count, a.extremes ? block_x() : 0, a.extremes ? a.blocks : 1);
  if (a.extremes) {
    if (thread_index() == 0) ((float2*)a.extremes)[block_x()] = extremes;
    return;
  }
  float scale = brolly_range_scale(extremes.x, extremes.y);
  uint8_t zero = brolly_range_zero(extremes.x, scale);
  if (block_x() == 0 && thread_index() == 0) *a.scale = scale, *a.zero = zero;
  for (int64_t at = first_element(block_x()); at < a.code_count; at += a.blocks * THREADS * LANES) {
    int count = lanes_within(a.code_count - at);
    float values[LANES];
    int32_t codes[LANES];
    load_floats(values, count, a.reals, BROLLY_TYPE_F32, at);
    FOR_LANES(i, LANES) {
      float code = __builtin_rintf(values[i] / scale) + (float)zero;
      // NaN becomes the lowest code.
      codes[i] = code > 0 ? (int32_t)min(code, 255.0f) : 0;
    }
    store_code_lanes(codes, count, a.codes + at);
  }
}
