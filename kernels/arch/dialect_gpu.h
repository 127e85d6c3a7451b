// What code written for both CPU and GPU means on a GPU: eight lanes a thread, held in registers.
#ifndef BROLLY_KERNELS_ARCH_DIALECT_GPU_H_
#define BROLLY_KERNELS_ARCH_DIALECT_GPU_H_

#include "kernels/arch/gpu.h"
#include "kernels/iterator.h"

#define LANES BROLLY_GPU_LANES
// Every lane runs, whatever the count, since registers cannot be indexed.
#define FOR_LANES(i, count) UNROLL for (int(i) = ((void)(count), 0); (i) < LANES; ++(i))

// The block's items, of which each group of `threads` takes one at a time.
#define FOR_ITEMS(item, work, threads)                                                \
  for (int64_t item = block_x() * (work).per_block + thread_index() / (threads),      \
               end_ = min((work).items, ((int64_t)block_x() + 1) * (work).per_block); \
       (item) < end_; (item) += BROLLY_SIMPLE_THREADS / (threads))

// A kernel in which each thread takes items of its own.
#define ITEM_KERNEL(name, arguments_t, function)                \
  KERNEL(name, BROLLY_SIMPLE_THREADS, 2, const arguments_t a) { \
    begin_kernel();                                             \
    FOR_ITEMS(item, a.work, 1) function(&a, item);              \
  }

// The one item of a team of `threads` under brolly_emit_teams; it may lie past the last. A loop
// over items would hold its invariants in registers, and these kernels need many threads at once.
DEVICE int64_t team_item(int threads) {
  int64_t block = (int64_t)block_y() * BROLLY_ITERATOR_GRID_WIDTH + block_x();
  return block * (BROLLY_SIMPLE_THREADS / threads) + (int)((unsigned)thread_index() / threads);
}

#define ITERATING_KERNEL(name, arguments_t, function)            \
  KERNEL(name, BROLLY_SIMPLE_THREADS, 4, const arguments_t a) {  \
    begin_kernel();                                              \
    if (team_item(1) < a.work.items) function(&a, team_item(1)); \
  }

// For a rare path, whose addresses would otherwise take registers from the common one.
#define KEEP_ROLLED _Pragma("nounroll")

DEVICE void set_lane(float* lanes, int lane, float value) {
  FOR_LANES(i, LANES) lanes[i] = i == lane ? value : lanes[i];
}

DEVICE float get_lane(const float* lanes, int lane) {
  uint32_t bits = 0;
  FOR_LANES(i, LANES) bits |= BIT_CAST(uint32_t, lanes[i]) & (i == lane ? ~0u : 0u);
  return BIT_CAST(float, bits);
}

DEVICE float float_from_bits(uint32_t bits) {
  return BIT_CAST(float, bits);
}

DEVICE uint32_t bits_from_float(float value) {
  return BIT_CAST(uint32_t, value);
}

DEVICE float float_from_f16(uint16_t bits) {
  return (float)BIT_CAST(half, bits);
}

DEVICE uint16_t f16_from_float(float value) {
  return BIT_CAST(uint16_t, (half)value);
}

DEVICE bool is_whole_vector(int count, const void* data) {
  return count == LANES && (uintptr_t)data % 16 == 0;
}

DEVICE bool load_floats_at_once(float* lanes, int count, const void* data, brolly_type_t type) {
  if (!is_whole_vector(count, data)) return false;
  if (type == BROLLY_TYPE_F16) {
    half8 vector = *(const half8*)data;
    FOR_LANES(i, count) lanes[i] = (float)vector[i];
  } else if (type == BROLLY_TYPE_BF16) {
    uint4 words = *(const uint4*)data;
    FOR_LANES(i, count) lanes[i] = float_from_bits(words[i / 2] >> i % 2 * 16 << 16);
  } else {
    const float4* vectors = (const float4*)data;
    float4 low = vectors[0];
    float4 high = vectors[1];
    FOR_LANES(i, count) lanes[i] = i < 4 ? low[i % 4] : high[i % 4];
  }
  return true;
}

DEVICE bool store_floats_at_once(const float* lanes, int count, void* data, brolly_type_t type) {
  if (!is_whole_vector(count, data)) return false;
  float8 vector;
  FOR_LANES(i, count) vector[i] = lanes[i];
  if (type == BROLLY_TYPE_F16) {
    *(half8*)data = CONVERT(half8, vector);
  } else if (type == BROLLY_TYPE_BF16) {
    *(uint4*)data = BIT_CAST(uint4, CONVERT(bfloat8, vector));
  } else {
    float4* vectors = (float4*)data;
    vectors[0] = vector.lo;
    vectors[1] = vector.hi;
  }
  return true;
}

// `threads` is one, a wave or the block, all of which get the result.
template <bool IS_MAX>
DEVICE float combine_threads(float value, int threads) {
  enum { PARTS = BROLLY_SIMPLE_THREADS / WAVE_SIZE };
  if (threads == 1) return value;
  value = IS_MAX ? wave_max(value) : wave_sum(value);
  if (threads == WAVE_SIZE) return value;
  SHARED float parts[PARTS];
  if (lane_index() == 0) parts[wave_index()] = value;
  block_barrier();
  float total = parts[0];
  UNROLL for (int wave = 1; wave < PARTS; ++wave) {
    total = IS_MAX ? max(total, parts[wave]) : total + parts[wave];
  }
  // The next call overwrites the parts.
  block_barrier();
  return total;
}

DEVICE float sum_over_threads(float value, int threads) {
  return combine_threads<false>(value, threads);
}

DEVICE float max_over_threads(float value, int threads) {
  return combine_threads<true>(value, threads);
}

DEVICE void move_unit(void* y, int64_t to, const void* x, int64_t from, int64_t unit_bytes) {
  switch (unit_bytes) {
    case 1:
      ((uint8_t*)y)[to] = ((const uint8_t*)x)[from];
      break;
    case 2:
      ((uint16_t*)y)[to] = ((const uint16_t*)x)[from];
      break;
    case 4:
      ((uint32_t*)y)[to] = ((const uint32_t*)x)[from];
      break;
    case 8:
      ((uint64_t*)y)[to] = ((const uint64_t*)x)[from];
      break;
    default:
      ((uint4*)y)[to] = ((const uint4*)x)[from];
  }
}

template <typename Unit, int MOST>
DEVICE void move_lanes_as(void* y, int64_t at, int64_t step, const char* const* from, int count) {
  Unit units[MOST];
  UNROLL for (int i = 0; i < MOST; ++i) units[i] = i < count ? *(const Unit*)from[i] : Unit{};
  UNROLL for (int i = 0; i < MOST; ++i) {
    if (i < count) ((Unit*)y)[at + i * step] = units[i];
  }
}

// Unit `at + i * step` of y becomes the one at `from[i]`. Wide units have only half the lanes.
DEVICE void move_lanes(void* y, int64_t at, int64_t step, const char* const* from, int count,
                       int64_t unit_bytes) {
  if (unit_bytes == 16) return move_lanes_as<uint4, LANES / 2>(y, at, step, from, count);
  if (unit_bytes == 8) return move_lanes_as<uint2, LANES>(y, at, step, from, count);
  if (unit_bytes == 4) return move_lanes_as<uint32_t, LANES>(y, at, step, from, count);
  if (unit_bytes == 2) return move_lanes_as<uint16_t, LANES>(y, at, step, from, count);
  move_lanes_as<uint8_t, LANES>(y, at, step, from, count);
}

#endif  // BROLLY_KERNELS_ARCH_DIALECT_GPU_H_
