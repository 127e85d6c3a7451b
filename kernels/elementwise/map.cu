// The GPU's interpreter of elementwise chains. Each step is decoded once for all of a thread's
// lanes.
#include "kernels/arch/dialect_gpu.h"

#include "kernels/elementwise/map_registers.h"
#include "kernels/elementwise/map_wide.h"

// The loop stays rolled and takes one vector at a time. Registers cannot be indexed, so they
// rotate.
template <typename Word, int N, typename Formula>
DEVICE void apply_long(Register<Word, N>& left, Register<Word, N> right, bool reversed,
                       Formula formula) {
  KEEP_ROLLED for (int round = 0; round < N / VECTOR; ++round) {
    Word results[VECTOR];
    UNROLL for (int i = 0; i < VECTOR; ++i) {
      results[i] = formula(reversed ? right.lanes[i] : left.lanes[i],
                           reversed ? left.lanes[i] : right.lanes[i]);
    }
    UNROLL for (int i = 0; i < N; ++i) {
      left.lanes[i] = i + VECTOR < N ? left.lanes[(i + VECTOR) % N] : results[i % VECTOR];
      if (i + VECTOR < N) right.lanes[i] = right.lanes[(i + VECTOR) % N];
    }
  }
}

// The accumulator changes in place. Swapping it with the operand first would take a third register.
template <typename Word, int N, typename Formula>
DEVICE void apply_short(Register<Word, N>& value, const Register<Word, N>& operand, bool reversed,
                        Formula formula) {
  if (reversed) {
    UNROLL for (int i = 0; i < N; ++i) value.lanes[i] = formula(operand.lanes[i], value.lanes[i]);
  } else {
    UNROLL for (int i = 0; i < N; ++i) value.lanes[i] = formula(value.lanes[i], operand.lanes[i]);
  }
}

#define MAP_CASE(name, apply, read, formula)                                                 \
  case BROLLY_MAP_##name:                                                                    \
    return apply(value, operand, brolly_map_has_operand(BROLLY_MAP_##name) && step.reversed, \
                 [](Word left, Word right) INLINED {                                         \
                   auto a = read(left);                                                      \
                   [[maybe_unused]] auto b = read(right);                                    \
                   return (Word)(formula);                                                   \
                 });
#define FLOAT_CASE(name, formula) MAP_CASE(name, apply_short, as_float, bits_from_float(formula))
#define LONG_FLOAT_CASE(name, formula) \
  MAP_CASE(name, apply_long, as_float, bits_from_float(formula))
#define FLOAT_COMPARISON_CASE(name, formula) MAP_CASE(name, apply_short, as_float, formula)
#define INTEGER_CASE(name, formula) MAP_CASE(name, apply_short, (Word), formula)

template <typename Word, int N>
DEVICE void map_floats(brolly_map_step_t step, Register<Word, N>& value,
                       const Register<Word, N>& operand) {
  switch (step.op) {
    MAP_FLOAT_FORMULAS(FLOAT_CASE)
    MAP_COMPARISONS(FLOAT_COMPARISON_CASE)
    MAP_LONG_FORMULAS(LONG_FLOAT_CASE)
    default:
      __builtin_unreachable();
  }
}

template <typename Word, int N>
DEVICE void map_integers(brolly_map_step_t step, Register<Word, N>& value,
                         const Register<Word, N>& operand) {
  switch (step.op) {
    MAP_INTEGER_FORMULAS(INTEGER_CASE)
    MAP_COMPARISONS(INTEGER_CASE)
    default:
      apply_long(value, operand, step.reversed,
                 [=](Word a, Word b) INLINED { return (Word)map_long_integer(step.op, a, b); });
  }
}

template <typename Word, int N>
DEVICE void map_cast(Register<Word, N>& value, brolly_type_t from, brolly_type_t to) {
  bool from_floats = brolly_type_is_float(from);
  if (brolly_type_is_float(to)) {
    if (!from_floats) value.apply(LANE_FUNCTION(bits_from_float((float)a)));
    if (to == BROLLY_TYPE_F16) {
      value.apply(LANE_FUNCTION(bits_from_float(round_float(BROLLY_TYPE_F16, as_float(a)))));
    } else if (to == BROLLY_TYPE_BF16) {
      value.apply(LANE_FUNCTION(bits_from_float(round_float(BROLLY_TYPE_BF16, as_float(a)))));
    }
    return;
  }
  if (from_floats && to == BROLLY_TYPE_BOOL) return value.apply(LANE_FUNCTION(as_float(a) != 0));
  if (from_floats && sizeof(Word) == 8 && needs_64_bits(to)) {
    value.apply(LANE_FUNCTION(int64_from_float(as_float(a))));
  } else if (from_floats) {
    value.apply(LANE_FUNCTION(int32_from_float(as_float(a))));
  }
  wrap(value, to);
}

// One lane at a time, so that the long functions of float64 are compiled once.
template <typename Word, int N>
DEVICE void map_wide_step(brolly_map_step_t step, brolly_type_t type, Register<Word, N>& value,
                          Register<Word, N> operand) {
  brolly_type_t to = (brolly_type_t)step.type;
  KEEP_ROLLED for (int round = 0; round < N; ++round) {
    Word a = value.lanes[0];
    Word b = operand.lanes[0];
    UNROLL for (int i = 1; i < N; ++i) {
      value.lanes[i - 1] = value.lanes[i];
      operand.lanes[i - 1] = operand.lanes[i];
    }
    value.lanes[N - 1] = step.op == BROLLY_MAP_CAST ? cast_wide(type, to, a)
                                                    : map_wide(step.op, type, step.reversed ? b : a,
                                                               step.reversed ? a : b);
  }
  if (step.op == BROLLY_MAP_CAST && !brolly_type_is_wide(to)) {
    map_cast(value, brolly_type_is_float(to) ? BROLLY_TYPE_F32 : BROLLY_TYPE_I64, to);
  }
}

template <typename Word, int N>
DEVICE void cast_item(const brolly_map_t& map, int item) {
  const brolly_map_input_t& x = map.inputs[0];
  brolly_cursor_t cursor = brolly_cursor(item);
  int first = 0;
  KEEP_ROLLED for (int axis = 0; axis < map.iterator.rank; ++axis) {
    first += brolly_advance_short(&map.iterator, &cursor, axis) * x.strides[axis];
  }
  int count = cursor.count * map.lane_elements;
  Register<Word, N> value;
  load(value, {x.access, first, count});
  map_cast(value, x.access.type, (brolly_type_t)map.program.steps[1].type);
  store(value, {map.y, (int)cursor.at * map.lane_elements, count});
}

template <typename Word, int N, bool TAKES_WIDE>
DEVICE void chain_item(const brolly_map_t& map, int item) {
  brolly_cursor_t cursor = brolly_cursor(item);
  int firsts[BROLLY_MAP_MAX_INPUTS] = {};
  KEEP_ROLLED for (int axis = 0; axis < map.iterator.rank; ++axis) {
    int coordinate = brolly_advance_short(&map.iterator, &cursor, axis);
    UNROLL for (int slot = 0; slot < BROLLY_MAP_MAX_INPUTS; ++slot) {
      firsts[slot] += coordinate * map.inputs[slot].strides[axis];
    }
  }
  int count = cursor.count * map.lane_elements;

  // Few chains save a value, so it does not take registers from all of them.
  SHARED Word saved[N][THREADS];
  uint32_t tested = 0;
  // Nearly every chain starts by loading its first input, which then skips the decoding.
  Register<Word, N> value;
  brolly_type_t type =
      TAKES_WIDE ? (brolly_type_t)map.program.steps[0].type : map.inputs[0].access.type;
  load(value, {map.inputs[0].access, firsts[0], count});
  KEEP_ROLLED for (int index = map.program.steps[0].operand == 0;
                   index < (int)map.program.step_count; ++index) {
    brolly_map_step_t step = map.program.steps[index];
    Register<Word, N> operand;
    if (brolly_map_has_operand(step.op) && step.operand < BROLLY_MAP_MAX_INPUTS) {
      int first = 0;
      UNROLL for (int slot = 0; slot < BROLLY_MAP_MAX_INPUTS; ++slot) {
        first |= slot == step.operand ? firsts[slot] : 0;
      }
      load(operand, {map.inputs[step.operand].access, first, count});
    } else if (step.operand == BROLLY_MAP_SAVED) {
      UNROLL for (int i = 0; i < N; ++i) operand.lanes[i] = saved[i][thread_index()];
    } else {
      UNROLL for (int i = 0; i < N; ++i) operand.lanes[i] = step.immediate;
    }

    if (step.op == BROLLY_MAP_LOAD) {
      value = operand;
    } else if (step.op == BROLLY_MAP_SAVE) {
      UNROLL for (int i = 0; i < N; ++i) saved[i][thread_index()] = value.lanes[i];
    } else if (step.op == BROLLY_MAP_TEST) {
      tested = 0;
      UNROLL for (int i = 0; i < N; ++i) tested |= (uint32_t)value.lanes[i] << i;
    } else if (step.op == BROLLY_MAP_CHOOSE) {
      UNROLL for (int i = 0; i < N; ++i) {
        value.lanes[i] = tested >> i & 1 ? value.lanes[i] : operand.lanes[i];
      }
    } else if (TAKES_WIDE &&
               (brolly_type_is_wide(type) || brolly_type_is_wide((brolly_type_t)step.type))) {
      if constexpr (TAKES_WIDE) map_wide_step(step, type, value, operand);
    } else if (step.op == BROLLY_MAP_CAST) {
      map_cast(value, type, (brolly_type_t)step.type);
    } else if (brolly_type_is_float(type)) {
      map_floats(step, value, operand);
    } else {
      map_integers(step, value, operand);
      wrap(value, (brolly_type_t)step.type);
    }
    type = (brolly_type_t)step.type;
  }
  store(value, {map.y, (int)cursor.at * map.lane_elements, count});
}

template <typename Word, int N, brolly_map_kind_t KIND>
DEVICE void map_item(const brolly_map_t& map, int item) {
  if constexpr (KIND == BROLLY_MAP_KIND_CAST) {
    cast_item<Word, N>(map, item);
  } else {
    chain_item<Word, N, KIND == BROLLY_MAP_KIND_WIDE_CHAIN>(map, item);
  }
}

#define INSTANCE(name, bits, lanes, blocks, kind)                                                  \
  KERNEL(name, BROLLY_SIMPLE_THREADS, blocks, const brolly_map_t a) {                              \
    begin_kernel();                                                                                \
    int item = block_x() * THREADS + thread_index();                                               \
    if (item < (int)a.work.items) map_item<int##bits##_t, lanes, BROLLY_MAP_KIND_##kind>(a, item); \
  }
#include "kernels/elementwise/map.inc"
