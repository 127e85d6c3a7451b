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

// A thread's part of a row, in registers.
struct held_row_t {
  float lanes[BROLLY_HELD_NORM_PARTS][LANES];
};

// A statement for each part of the row that the thread has, with `part`, `column` and `count`.
#define FOR_PARTS(width)                                                                        \
  UNROLL for (int part = 0; part < BROLLY_HELD_NORM_PARTS;                                      \
              ++part) if (int column = (part * BROLLY_SIMPLE_THREADS + thread_index()) * LANES, \
                          count = min((int)(width) - column, LANES);                            \
                          count > 0)

// Zeros past the row's end, and for an absent operand.
DEVICE held_row_t hold(brolly_operand_t operand, int64_t start, int64_t width) {
  held_row_t row = {};
  if (!operand.data) return row;
  FOR_PARTS(width) load_floats(row.lanes[part], count, operand.data, operand.type, start + column);
  return row;
}

DEVICE void write_held(const held_row_t& row, brolly_operand_t operand, int64_t start,
                       int64_t width) {
  FOR_PARTS(width) store_floats(row.lanes[part], count, operand.data, operand.type, start + column);
}

DEVICE void normalise_held(held_row_t& row, const held_row_t& weight, int64_t width,
                           float epsilon) {
  float squares = 0.0f;
  FOR_PARTS(width) squares += sum_of_squares(row.lanes[part], count);
  float factor = norm_factor(sum_over_threads(squares, BROLLY_SIMPLE_THREADS), width, epsilon);
  FOR_PARTS(width) FOR_LANES(i, count) row.lanes[part][i] *= factor * weight.lanes[part][i];
}

// For the few rows of a decode step, where all the time is latency. The weights are constants and
// arrive while the previous kernel ends; the rest is read once. A block takes one row.
KERNEL(norm_held, BROLLY_SIMPLE_THREADS, 1, const brolly_norm_t a) {
  allow_next_kernel();
  held_row_t inner_weight = hold(a.inner_weight, 0, a.width);
  held_row_t weight = hold(a.weight, 0, a.width);
  wait_for_previous_kernel();
  int64_t start = block_x() * a.width;
  held_row_t skip = hold(a.skip, start, a.width);
  held_row_t row = hold(a.x, start, a.width);
  if (a.inner_weight.data) normalise_held(row, inner_weight, a.width, a.inner_epsilon);
  if (a.skip.data) {
    FOR_PARTS(a.width) FOR_LANES(i, count) row.lanes[part][i] += skip.lanes[part][i];
    write_held(row, a.sum, start, a.width);
  }
  normalise_held(row, weight, a.width, a.epsilon);
  write_held(row, a.y, start, a.width);
}
