// What each primitive allows when a float32 graph is given a 16-bit type; see narrow.c.
#ifndef BROLLY_GRAPH_NARROW_RULES_H_
#define BROLLY_GRAPH_NARROW_RULES_H_

#include "src/graph/graph.h"

typedef enum brolly_narrow_kind_t {
  BROLLY_NARROW_NEVER,     // as for any primitive that has no rule
  BROLLY_NARROW_PRODUCT,   // it gains the matrix instructions, so narrowing starts here
  BROLLY_NARROW_TABLE,     // a lookup in a constant, which halves in size
  BROLLY_NARROW_MOVE,      // it has the type of its operands
  BROLLY_NARROW_FORMULA,   // it computes in fp32, and its result may have any type
  BROLLY_NARROW_STATISTIC  // likewise, but the result needs the range of fp32
} brolly_narrow_kind_t;

// The masks have a bit for each input. A float input that is in neither of the first two must be
// float32.
typedef struct brolly_narrow_rule_t {
  brolly_narrow_kind_t kind;
  uint32_t alike;    // these have the type of the result
  uint32_t any;      // these have any float type
  uint32_t precise;  // coordinates, angles and what is rounded, which need every bit
  uint32_t scores;   // these go into a softmax, and may hold a mask
  int residual;      // the input that is added last of all; 0 for none
  int outputs;       // how many outputs after the first have its type
} brolly_narrow_rule_t;

// Maps must still be one operation each.
brolly_narrow_rule_t brolly_narrow_rule(const brolly_node_t* node);

// Whether an output of the node can be as large as this input.
bool brolly_passes_on_magnitude(const brolly_node_t* node, int slot, int output);

#endif  // BROLLY_GRAPH_NARROW_RULES_H_
