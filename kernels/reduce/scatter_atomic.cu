// A scatter in three steps: clear the cells, gather the updates in them, and merge them with the
// table. scatter_args.h says what the cells hold.
#include "kernels/arch/dialect_gpu.h"

#include "kernels/arch/lanes.h"
#include "kernels/reduce/fixed_point.h"
#include "kernels/reduce/scatter.h"
#include "kernels/reduce/skeleton.h"

// Infinities are counted: positive ones in the low half of a cell, negative ones in the high half.
constexpr uint64_t NEGATIVE_INFINITY_COUNT = 1ull << 32;
// Factors that have no logarithm. NaN counts as both.
enum : uint32_t { HAS_ZERO = 1, HAS_INFINITY = 2 };

template <typename T>
DEVICE void atomic_add(T* cell, T value) {
  __scoped_atomic_fetch_add(cell, value, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
}

template <typename T>
DEVICE void atomic_max(T* cell, T value) {
  __scoped_atomic_fetch_max(cell, value, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
}

DEVICE uint32_t load_float_bits(brolly_operand_t from, int64_t at) {
  return bits_from_float(load_float(from.data, from.type, at));
}

DEVICE void clear_cells(const brolly_scatter_atomic_t& a) {
  FOR_ITEMS(item, a.work, 1)((uint4*)a.memory)[item] = 0;
  if (block_x() != 0 || !scatters_reals(&a.scatter)) return;
  // Any top exponent gives the right result. One with room above the sample's gives it soonest.
  constexpr int ROOM = 3;
  int64_t at = a.update_elements * thread_index() / BROLLY_SIMPLE_THREADS;
  uint32_t largest[1] = {load_float_bits(a.scatter.updates, at) & MAGNITUDE};
  if (largest[0] >= INFINITE) largest[0] = 0;
  combine_threads<BROLLY_SIMPLE_THREADS>(largest, 0, __builtin_ctz(BROLLY_SIMPLE_THREADS),
                                         Maximum());
  int exponent = exponent_of(largest[0] ? largest[0] : bits_from_float(1.0f));
  if (thread_index() == 0) *a.cells.top_exponent = min(exponent + ROOM, LARGEST_EXPONENT);
}

// Joins a thread's successive updates of one cell, which spares the atomics where many meet.
struct Pending {
  const brolly_scatter_atomic_t& a;
  int64_t cell = -1;
  uint64_t value = 0;

  DEVICE_METHOD bool adds() const {
    return a.scatter.reduces && !scatters_extremes(&a.scatter);
  }

  DEVICE_METHOD void flush() {
    if (value == 0) return;
    if (!a.scatter.reduces) {
      atomic_max(&a.cells.peaks[cell], (uint32_t)value);
    } else if (adds()) {
      atomic_add(&(a.cells.is_second_pass ? a.cells.rests : a.cells.totals)[cell], value);
    } else {
      atomic_max(&a.cells.totals[cell], value);
    }
    value = 0;
  }

  DEVICE_METHOD void take(int64_t next_cell, uint64_t next_value) {
    if (next_cell != cell) flush();
    cell = next_cell;
    value = adds() ? value + next_value : max(value, next_value);
  }
};

DEVICE int64_t update_of(const brolly_scatter_atomic_t& a, int64_t at) {
  return a.scatter.run.value == 1 ? at : brolly_quotient(at, a.scatter.run);
}

DEVICE int64_t find_cell(const brolly_scatter_atomic_t& a, int64_t at, int64_t first_index) {
  int64_t update = update_of(a, at);
  return (find_target_from(&a.targets, update, first_index) - update) * a.scatter.run.value + at;
}

DEVICE int64_t load_first_index(const brolly_scatter_atomic_t& a, int64_t at) {
  return load_index(&a.targets, update_of(a, at), 0);
}

// Calls take(bits, cell) for each of the thread's floats, several of which are loaded at once with
// their indices.
template <typename Take>
DEVICE void for_each_float(const brolly_scatter_atomic_t& a, Take take) {
  constexpr int AT_ONCE = 4;
  int64_t first = block_x() * a.work.per_block;
  int end = (int)min(a.work.items - first, a.work.per_block);
  int at = thread_index();
  KEEP_ROLLED while (at < end) {
    uint4 loaded;
    Vector<int64_t, AT_ONCE> indices;
    UNROLL for (int i = 0; i < AT_ONCE; ++i) {
      int64_t own = first + min(at + i * BROLLY_SIMPLE_THREADS, end - 1);
      indices[i] = load_first_index(a, own);
      loaded[i] = load_float_bits(a.scatter.updates, own);
    }
    KEEP_ROLLED for (int i = 0; i < AT_ONCE && at < end; ++i, at += BROLLY_SIMPLE_THREADS) {
      take(loaded.x, find_cell(a, first + at, indices.x));
      loaded = loaded.yzwx;
      indices = indices.yzwx;
    }
  }
}

DEVICE int find_short_cell(const brolly_scatter_atomic_t& a, int at, int64_t index) {
  const brolly_short_targets_t& targets = a.short_targets;
  int cell = (int)brolly_checked_index(a.targets.fault, index, a.targets.axis_lengths[0]) *
             (int)a.targets.axis_strides[0];
  UNROLL for (int axis = 0; axis < 2; ++axis) {
    cell += brolly_take_digit(&at, targets.dims[axis]) * targets.strides[axis];
  }
  return cell + at * targets.strides[2];
}

// The same with short targets, in a third of the instructions.
template <typename Take>
DEVICE void for_each_short_float(const brolly_scatter_atomic_t& a, Take take) {
  constexpr int STEP = BROLLY_SIMPLE_THREADS;
  int first = block_x() * (int)a.work.per_block;
  int end = min((int)a.work.items, first + (int)a.work.per_block);
  KEEP_ROLLED for (int at = first + thread_index(); at < end;) {
    int count = min((end - at + STEP - 1) / STEP, LANES);
    int64_t indices[LANES];
    float values[LANES];
    if (a.targets.index_type == BROLLY_TYPE_I64) {
      load_integer_lanes(indices, count, a.targets.indices, BROLLY_TYPE_I64, at, STEP);
    } else {
      load_integer_lanes(indices, count, a.targets.indices, BROLLY_TYPE_I32, at, STEP);
    }
    load_float_lanes(values, count, a.scatter.updates.data, a.scatter.updates.type, at, STEP);
    UNROLL for (int i = 0; i < LANES; ++i, at += STEP) {
      if (i < count) take(bits_from_float(values[i]), find_short_cell(a, at, indices[i]));
    }
  }
}

DEVICE void gather_factors(const brolly_scatter_atomic_t& a, Pending& pending) {
  for_each_float(a, [&](uint32_t bits, int64_t cell) INLINED {
    uint32_t magnitude = bits & MAGNITUDE;
    uint32_t flags = (magnitude == 0 || magnitude > INFINITE ? HAS_ZERO : 0u) |
                     (magnitude >= INFINITE ? HAS_INFINITY : 0u);
    if (flags) {
      __scoped_atomic_fetch_or(&a.cells.peaks[cell], flags, __ATOMIC_RELAXED,
                               __MEMORY_SCOPE_DEVICE);
      bits = (bits & ~MAGNITUDE) | bits_from_float(1.0f);
    }
    pending.take(cell, to_logarithm(bits, a.cells.fraction_bits));
  });
}

DEVICE void gather_terms(const brolly_scatter_atomic_t& a, Pending& pending) {
  const brolly_scatter_cells_t& cells = a.cells;
  if (cells.is_second_pass && !cells.blocks_with_rests[block_x()]) return;
  int top_exponent = *cells.top_exponent;
  auto take = [&](uint32_t bits, int64_t cell) INLINED {
    Fixed fixed = to_fixed(bits, top_exponent, cells.fraction_bits);
    if (cells.is_second_pass && fixed.is_exact) return;
    if (cells.is_second_pass) {
      uint32_t peak = cells.peaks[cell];
      fixed = to_fixed(bits, exponent_of(peak), cells.fraction_bits);
      if (peak >= INFINITE) {
        fixed.value = (bits & MAGNITUDE) < INFINITE ? 0
                      : bits > MAGNITUDE            ? NEGATIVE_INFINITY_COUNT
                                                    : 1;
      }
    } else if (!fixed.is_exact) {
      atomic_max(&cells.peaks[cell], bits & MAGNITUDE);
      cells.blocks_with_rests[block_x()] = true;
      return;
    }
    pending.take(cell, fixed.value);
  };
  a.short_targets.exist ? for_each_short_float(a, take) : for_each_float(a, take);
}

DEVICE void gather_updates(const brolly_scatter_atomic_t& a) {
  const brolly_scatter_t& scatter = a.scatter;
  Pending pending = {a};
  if (scatters_reals(&scatter)) {
    scatter.reduction == BROLLY_REDUCTION_SUM ? gather_terms(a, pending)
                                              : gather_factors(a, pending);
  } else if (scatter.reduces) {
    FOR_ITEMS(at, a.work, 1) {
      uint64_t bits = brolly_load_bits(scatter.updates.data, scatter.updates.bytes, at);
      pending.take(find_cell(a, at, load_first_index(a, at)),
                   pending.adds() ? bits : brolly_extreme_key(scatter.order, bits));
    }
  } else {
    FOR_ITEMS(update, a.work, 1) {
      pending.take(find_target(&a.targets, update), update + 1);
    }
  }
  pending.flush();
}

DEVICE double sum_of_updates(const brolly_scatter_cells_t& cells, int64_t at) {
  double sum = from_fixed(cells.totals[at], *cells.top_exponent, cells.fraction_bits);
  uint32_t peak = cells.peaks[at];
  if (peak == 0) return sum;
  uint64_t rest = cells.rests[at];
  if (peak < INFINITE) return sum + from_fixed(rest, exponent_of(peak), cells.fraction_bits);
  if (peak > INFINITE) return __builtin_nan("");
  return (rest % NEGATIVE_INFINITY_COUNT ? __builtin_inf() : 0) -
         (rest / NEGATIVE_INFINITY_COUNT ? __builtin_inf() : 0);
}

DEVICE double product_of_updates(const brolly_scatter_cells_t& cells, int64_t at) {
  double product = from_logarithm(cells.totals[at], cells.fraction_bits);
  if (cells.peaks[at] & HAS_ZERO) product *= 0;
  return cells.peaks[at] & HAS_INFINITY ? product * __builtin_inf() : product;
}

DEVICE void merge_cells(const brolly_scatter_atomic_t& a) {
  const brolly_scatter_t& scatter = a.scatter;
  int bytes = scatter.updates.bytes;
  FOR_ITEMS(at, a.work, 1) {
    if (!scatter.reduces) {
      int64_t slice = brolly_quotient(at, scatter.run);
      int64_t update = (int64_t)a.cells.peaks[slice] - 1;
      int64_t from = update < 0 ? at : (update - slice) * scatter.run.value + at;
      move_unit(scatter.y, at, update < 0 ? a.table : scatter.updates.data, from, bytes);
    } else if (scatters_reals(&scatter)) {
      float old = load_float(a.table, scatter.updates.type, at);
      double result = old;
      if (scatter.reduction == BROLLY_REDUCTION_PRODUCT) {
        result *= product_of_updates(a.cells, at);
      } else if (double sum = sum_of_updates(a.cells, at); sum != 0) {
        result += sum;
      }
      store_float(scatter.y, scatter.updates.type, at, (float)result);
    } else {
      uint64_t total = a.cells.totals[at];
      uint64_t bits = brolly_load_bits(a.table, bytes, at);
      if (!scatters_extremes(&scatter)) {
        bits += total;
      } else if (total > brolly_extreme_key(scatter.order, bits)) {
        bits = brolly_extreme_from_key(scatter.order, total);
      }
      brolly_store_bits(scatter.y, bytes, at, bits);
    }
  }
}

#define INSTANCE(name, step)                                                \
  KERNEL(name, BROLLY_SIMPLE_THREADS, 3, const brolly_scatter_atomic_t a) { \
    begin_kernel();                                                         \
    step(a);                                                                \
  }
#include "kernels/reduce/scatter_atomic.inc"
