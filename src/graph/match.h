// Reads expressions off a graph whose maps are still one operation each.
#ifndef BROLLY_GRAPH_MATCH_H_
#define BROLLY_GRAPH_MATCH_H_

#include "src/graph/passes.h"

// The map of just `op` that makes `value`, or NULL. `value` may be NULL, here and below.
static inline brolly_node_t* brolly_map_producer(const brolly_value_t* value, brolly_map_op_t op) {
  brolly_node_t* map = brolly_producer(value, BROLLY_OP_MAP);
  return brolly_is_map(map, op) ? map : NULL;
}

// What `value` is a cast of, from one float type to another; or itself.
brolly_value_t* brolly_before_float_casts(brolly_value_t* value);

// Whether `value` is a float of rank 0 that is known now: a constant, or a cast or root of one.
bool brolly_known_number(brolly_value_t* value, float* out_number);

// Whether `number` is `wanted`, as far as an exporter can tell in that type.
bool brolly_is_near(float number, float wanted, brolly_type_t type);

// The other operand, if `value` is a sum with a known number.
brolly_value_t* brolly_match_offset(brolly_value_t* value, float* out_number);

#define BROLLY_MAX_TERM_FACTORS 3

// A known number times a few values. There are none if the product has too many.
typedef struct brolly_term_t {
  float coefficient;
  int count;
  brolly_value_t* factors[BROLLY_MAX_TERM_FACTORS];
} brolly_term_t;

// Takes apart products, squares, cubes and divisions by numbers, unless others use them too.
brolly_term_t brolly_match_term(brolly_value_t* value);

#endif  // BROLLY_GRAPH_MATCH_H_
