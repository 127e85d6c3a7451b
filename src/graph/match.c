#include "src/graph/match.h"

#include <math.h>

#include "src/graph/constant.h"

// Keeps each match short, however long a chain the graph has.
enum { MAX_DEPTH = 4 };

brolly_value_t* brolly_before_float_casts(brolly_value_t* value) {
  for (int depth = 0; depth < MAX_DEPTH; ++depth) {
    const brolly_node_t* cast = brolly_map_producer(value, BROLLY_MAP_CAST);
    if (!cast || !brolly_type_is_float(value->type) ||
        !brolly_type_is_float(cast->inputs[0]->type)) {
      break;
    }
    value = cast->inputs[0];
  }
  return value;
}

bool brolly_known_number(brolly_value_t* value, float* out_number) {
  value = brolly_before_float_casts(value);
  const brolly_node_t* root = brolly_map_producer(value, BROLLY_MAP_SQRT);
  if (root) value = brolly_before_float_casts(root->inputs[0]);
  if (!value || value->shape.rank != 0 || !brolly_constant_floats(value, 1, out_number))
    return false;
  if (root) *out_number = sqrtf(*out_number);
  return true;
}

bool brolly_is_near(float number, float wanted, brolly_type_t type) {
  float tolerance = type == BROLLY_TYPE_F32 ? 1e-6f : type == BROLLY_TYPE_F16 ? 1e-3f : 8e-3f;
  return fabsf(number - wanted) <= tolerance * fabsf(wanted);
}

brolly_value_t* brolly_match_offset(brolly_value_t* value, float* out_number) {
  const brolly_node_t* add = brolly_map_producer(value, BROLLY_MAP_ADD);
  for (int side = 0; add && side < 2; ++side) {
    if (brolly_known_number(add->inputs[side], out_number)) return add->inputs[1 - side];
  }
  return NULL;
}

// NOLINTNEXTLINE(misc-no-recursion): the depth is bounded.
static bool collect(brolly_value_t* value, int depth, brolly_term_t* term) {
  const brolly_node_t* map = depth == 0 || (value->uses == 1 && depth < MAX_DEPTH)
                                 ? brolly_producer(value, BROLLY_OP_MAP)
                                 : NULL;
  float number;
  if (brolly_known_number(value, &number)) {
    term->coefficient *= number;
    return true;
  }
  if (brolly_is_map(map, BROLLY_MAP_MUL)) {
    return collect(map->inputs[0], depth + 1, term) && collect(map->inputs[1], depth + 1, term);
  }
  if (brolly_is_map(map, BROLLY_MAP_DIV) && brolly_known_number(map->inputs[1], &number)) {
    term->coefficient /= number;
    return collect(map->inputs[0], depth + 1, term);
  }
  int power = 1;
  if (brolly_is_map(map, BROLLY_MAP_POW) && brolly_known_number(map->inputs[1], &number) &&
      (number == 2 || number == 3)) {
    power = (int)number;
    value = map->inputs[0];
  }
  if (term->count + power > BROLLY_MAX_TERM_FACTORS) return false;
  while (power--) term->factors[term->count++] = value;
  return true;
}

brolly_term_t brolly_match_term(brolly_value_t* value) {
  brolly_term_t term = {.coefficient = 1};
  return value && collect(value, 0, &term) ? term : (brolly_term_t){0};
}
