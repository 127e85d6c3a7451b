// Kernels that reduce rows: a thread or a wave for each short one, a block for each long one.
#include "kernels/gpu/portable/dialect.h"

#include "kernels/simple/norm.h"
#include "kernels/simple/reduce.h"

ITEM_KERNEL(reduce_by_thread, brolly_reduce_t, reduce_item)

DEVICE int64_t shuffle_integer(int64_t value, int lane_mask) {
  uint64_t low = shuffle_xor_bits((uint32_t)value, lane_mask);
  uint64_t high = shuffle_xor_bits((uint32_t)(value >> 32), lane_mask);
  return (int64_t)(high << 32 | low);
}

DEVICE partial_t shuffle_partial(partial_t partial, int lane_mask) {
  return {shuffle_integer(partial.integer, lane_mask), shuffle_integer(partial.index, lane_mask),
          shuffle_xor(partial.real, lane_mask)};
}

KERNEL(reduce_by_block, BROLLY_SIMPLE_THREADS, 2, const brolly_reduce_t a) {
  enum { WAVES = BROLLY_SIMPLE_THREADS / WAVE_SIZE };
  SHARED partial_t partials[WAVES];
  begin_kernel();
  FOR_ITEMS(item, a.work, BROLLY_SIMPLE_THREADS) {
    partial_t total = reduce_part(&a, item, thread_index(), BROLLY_SIMPLE_THREADS);
    UNROLL for (int mask = WAVE_SIZE / 2; mask; mask /= 2) {
      total = reduce_combine(&a, total, shuffle_partial(total, mask));
    }
    if (lane_index() == 0) partials[wave_index()] = total;
    block_barrier();
    if (thread_index() == 0) {
      for (int wave = 1; wave < WAVES; ++wave) total = reduce_combine(&a, total, partials[wave]);
      reduce_store(&a, item, total);
    }
    // The next item overwrites the partials.
    block_barrier();
  }
}

ROW_KERNEL(norm_by_wave, brolly_norm_t, norm_row, WAVE_SIZE)
ROW_KERNEL(norm_by_block, brolly_norm_t, norm_row, BROLLY_SIMPLE_THREADS)
