// The CPU's interpreter of elementwise chains. Each step is a loop over all of an item's lanes.
#ifndef BROLLY_KERNELS_ELEMENTWISE_MAP_CPU_H_
#define BROLLY_KERNELS_ELEMENTWISE_MAP_CPU_H_

#include "kernels/arch/lanes.h"
#include "kernels/elementwise/map_wide.h"

// `type` says which array counts.
typedef struct map_register_t {
  float floats[LANES];
  int64_t integers[LANES];
  brolly_type_t type;
} map_register_t;

#define MAP_LANES(element_t, from, to, formula) \
  FOR_LANES(i, count) {                         \
    element_t a = left->from[i];                \
    element_t b = right->from[i];               \
    (void)b;                                    \
    value->to[i] = formula;                     \
  }                                             \
  break;

// NOLINTBEGIN(clang-analyzer-core.*): it loses track of how many lanes were loaded.
DEVICE void map_floats(int op, int count, map_register_t* value, const map_register_t* left,
                       const map_register_t* right) {
#define ARITHMETIC(name, formula) \
  case BROLLY_MAP_##name:         \
    MAP_LANES(float, floats, floats, formula)
#define COMPARISON(name, formula) \
  case BROLLY_MAP_##name:         \
    MAP_LANES(float, floats, integers, formula)
  switch (op) {
    MAP_FLOAT_FORMULAS(ARITHMETIC)
    MAP_COMPARISONS(COMPARISON)
    MAP_LONG_FORMULAS(ARITHMETIC)
    default:
      __builtin_unreachable();
  }
#undef ARITHMETIC
#undef COMPARISON
}

DEVICE void map_integers(int op, int count, map_register_t* value, const map_register_t* left,
                         const map_register_t* right) {
#define ARITHMETIC(name, formula) \
  case BROLLY_MAP_##name:         \
    MAP_LANES(int64_t, integers, integers, (int64_t)(formula))
  switch (op) {
    MAP_INTEGER_FORMULAS(ARITHMETIC)
    MAP_COMPARISONS(ARITHMETIC)
    default:
      MAP_LANES(int64_t, integers, integers, map_long_integer(op, a, b))
  }
#undef ARITHMETIC
}

DEVICE void map_move(map_register_t* to, const map_register_t* from, int count) {
  to->type = from->type;
  if (brolly_type_is_float(from->type)) {
    FOR_LANES(i, count) to->floats[i] = from->floats[i];
  } else {
    FOR_LANES(i, count) to->integers[i] = from->integers[i];
  }
}

DEVICE void map_load(map_register_t* to, const brolly_map_t* map, int slot, int64_t at, int count) {
  const brolly_map_access_t* x = &map->inputs[slot].access;
  // `at` is negative in a view that runs backwards.
  const void* first = (const char*)x->data + at * brolly_type_size(x->type);
  to->type = x->type;
  if (brolly_type_is_float(x->type)) {
    load_float_lanes(to->floats, count, first, x->type, 0, x->element_step);
  } else {
    load_integer_lanes(to->integers, count, first, x->type, 0, x->element_step);
  }
  if (to->type == BROLLY_TYPE_BOOL) FOR_LANES(i, count) to->integers[i] = to->integers[i] != 0;
}

DEVICE void map_fill(map_register_t* to, brolly_type_t type, int32_t immediate, int count) {
  to->type = type;
  if (brolly_type_is_float(type)) {
    FOR_LANES(i, count) to->floats[i] = float_from_bits((uint32_t)immediate);
  } else {
    FOR_LANES(i, count) to->integers[i] = immediate;
  }
}

DEVICE void map_cast(map_register_t* value, brolly_type_t type, int count) {
  bool from_floats = brolly_type_is_float(value->type);
  if (brolly_type_is_float(type)) {
    if (!from_floats) FOR_LANES(i, count) value->floats[i] = (float)value->integers[i];
    FOR_LANES(i, count) value->floats[i] = round_float(type, value->floats[i]);
  } else if (from_floats) {
    FOR_LANES(i, count) {
      float a = value->floats[i];
      value->integers[i] = type == BROLLY_TYPE_BOOL ? a != 0
                           : needs_64_bits(type)    ? int64_from_float(a)
                                                    : int32_from_float(a);
    }
  }
}

// Not inlined, so that it does not crowd the common steps.
static __attribute__((noinline)) void map_wide_step(brolly_map_step_t step, int count,
                                                    map_register_t* value,
                                                    const map_register_t* left,
                                                    const map_register_t* right) {
  brolly_type_t from = value->type;
  brolly_type_t to = (brolly_type_t)step.type;
  FOR_LANES(i, count) {
    if (step.op != BROLLY_MAP_CAST) {
      value->integers[i] = map_wide(step.op, from, left->integers[i], right->integers[i]);
      continue;
    }
    int64_t lane =
        brolly_type_is_float(from) ? bits_from_float(value->floats[i]) : value->integers[i];
    value->integers[i] = cast_wide(from, to, lane);
    value->floats[i] = round_float(to, float_from_bits((uint32_t)value->integers[i]));
  }
}

DEVICE void map_choose(map_register_t* value, const bool* tested, const map_register_t* operand,
                       int count) {
  if (brolly_type_is_float(value->type)) {
    FOR_LANES(i, count) value->floats[i] = tested[i] ? value->floats[i] : operand->floats[i];
  } else {
    FOR_LANES(i, count) value->integers[i] = tested[i] ? value->integers[i] : operand->integers[i];
  }
}

DEVICE void map_item(const brolly_map_t* map, int64_t item) {
  brolly_cursor_t cursor = brolly_cursor(item);
  int64_t offsets[BROLLY_MAP_MAX_INPUTS] = {0};
  for (int axis = 0; axis < map->iterator.rank; ++axis) {
    int64_t coordinate = brolly_advance_short(&map->iterator, &cursor, axis);
    for (int slot = 0; slot < map->input_count; ++slot) {
      offsets[slot] += coordinate * map->inputs[slot].strides[axis];
    }
  }
  int count = lanes_within(cursor.count);
  map_register_t value;
  map_register_t loaded;
  map_register_t saved;
  bool tested[LANES];
  value.type = saved.type = BROLLY_TYPE_F32;
  for (int index = 0; index < map->program.step_count; ++index) {
    brolly_map_step_t step = map->program.steps[index];
    brolly_type_t type = (brolly_type_t)step.type;
    bool loads = step.op == BROLLY_MAP_LOAD;
    map_register_t* operand = brolly_map_has_operand(step.op) && !loads ? &loaded : &value;
    if (brolly_map_has_operand(step.op)) {
      if (step.operand == BROLLY_MAP_SAVED) {
        map_move(operand, &saved, count);
      } else if (step.operand == BROLLY_MAP_IMMEDIATE) {
        map_fill(operand, loads ? type : value.type, step.immediate, count);
      } else {
        map_load(operand, map, step.operand, offsets[step.operand], count);
      }
    }
    const map_register_t* left = step.reversed ? operand : &value;
    const map_register_t* right = step.reversed ? &value : operand;
    if (step.op == BROLLY_MAP_SAVE) {
      map_move(&saved, &value, count);
    } else if (step.op == BROLLY_MAP_TEST) {
      FOR_LANES(i, count) tested[i] = value.integers[i];
    } else if (step.op == BROLLY_MAP_CHOOSE) {
      map_choose(&value, tested, operand, count);
    } else if (!loads && (brolly_type_is_wide(value.type) || brolly_type_is_wide(type))) {
      map_wide_step(step, count, &value, left, right);
    } else if (step.op == BROLLY_MAP_CAST) {
      map_cast(&value, type, count);
    } else if (!loads && brolly_type_is_float(value.type)) {
      map_floats(step.op, count, &value, left, right);
    } else if (!loads) {
      map_integers(step.op, count, &value, left, right);
    }
    value.type = type;
    if (!loads && !brolly_type_is_float(type)) {
      FOR_LANES(i, count) value.integers[i] = wrap_integer(type, value.integers[i]);
    }
  }
  if (brolly_type_is_float(value.type)) {
    store_float_lanes(value.floats, count, map->y.data, map->y.type, cursor.at,
                      map->y.element_step);
  } else {
    store_integer_lanes(value.integers, count, map->y.data, map->y.type, cursor.at,
                        map->y.element_step);
  }
}
// NOLINTEND(clang-analyzer-core.*)

#endif  // BROLLY_KERNELS_ELEMENTWISE_MAP_CPU_H_
