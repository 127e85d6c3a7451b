// The scale and the zero point of dynamic quantisation, in one launch.
#include "kernels/arch/dialect_gpu.h"

#include "kernels/arch/element.h"
#include "kernels/integer/args.h"

constexpr int THREADS = BROLLY_SIMPLE_THREADS;

// The block's share of x, as one of `blocks`. NaN is passed over.
DEVICE float2 find_extremes(const float* x, int64_t count, int block, int64_t blocks) {
  float low = 0;
  float high = 0;
  for (int64_t at = ((int64_t)block * THREADS + thread_index()) * LANES; at < count;
       at += blocks * THREADS * LANES) {
    float values[LANES];
    load_floats(values, lanes_within(count - at), x, BROLLY_TYPE_F32, at);
    FOR_LANES(i, LANES) low = min(values[i], low), high = max(values[i], high);
  }
  return {-max_over_threads(-low, THREADS), max_over_threads(high, THREADS)};
}

KERNEL(code_range, THREADS, 4, const brolly_code_range_t a) {
  begin_kernel();
  float2 extremes = find_extremes(a.x, a.count, block_x(), a.blocks);
  if (a.extremes) {
    SHARED uint32_t arrival;
    if (thread_index() == 0) {
      ((float2*)a.extremes)[block_x()] = extremes;
      arrival = count_arrival(a.counter);
    }
    block_barrier();
    if (arrival != a.blocks - 1) return;
    if (thread_index() == 0) *a.counter = 0;
    extremes = find_extremes(a.extremes, 2 * a.blocks, 0, 1);
  }
  if (thread_index() == 0) brolly_store_code_range(&a, extremes.x, extremes.y);
}
