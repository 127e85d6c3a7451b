// A chain of elementwise operations, interpreted in one pass over memory.
#ifndef BROLLY_KERNELS_ARGS_MAP_H_
#define BROLLY_KERNELS_ARGS_MAP_H_

#include "kernels/args/simple.h"

#define BROLLY_MAP_MAX_INPUTS 4
#define BROLLY_MAP_MAX_STEPS 16
// The operand that names the saved value rather than an input.
#define BROLLY_MAP_SAVED BROLLY_MAP_MAX_INPUTS

// Each step replaces the accumulator `a`; kernels/simple/map.h has the formulas.
typedef enum brolly_map_op_t {
  // Without an operand.
  BROLLY_MAP_SAVE,
  BROLLY_MAP_CAST,
  BROLLY_MAP_SIGMOID,
  BROLLY_MAP_TANH,
  BROLLY_MAP_SILU,
  BROLLY_MAP_GELU,
  BROLLY_MAP_GELU_TANH,
  BROLLY_MAP_ABS,
  BROLLY_MAP_NEG,
  BROLLY_MAP_SIGN,
  BROLLY_MAP_FLOOR,
  BROLLY_MAP_CEIL,
  BROLLY_MAP_ROUND,
  BROLLY_MAP_SQRT,
  BROLLY_MAP_EXP,
  BROLLY_MAP_EXPM1,
  BROLLY_MAP_LOG,
  BROLLY_MAP_SOFTPLUS,
  BROLLY_MAP_ERF,
  BROLLY_MAP_SIN,
  BROLLY_MAP_COS,
  BROLLY_MAP_ATAN,
  // With an operand.
  BROLLY_MAP_LOAD,
  BROLLY_MAP_ADD,
  BROLLY_MAP_SUB,
  BROLLY_MAP_MUL,
  BROLLY_MAP_DIV,
  BROLLY_MAP_GREATER,
  BROLLY_MAP_GREATER_OR_EQUAL,
  BROLLY_MAP_EQUAL,
  BROLLY_MAP_MAX,
  BROLLY_MAP_MIN,
  BROLLY_MAP_POW,
  BROLLY_MAP_MOD,
  BROLLY_MAP_FMOD,
  BROLLY_MAP_PRELU,
  BROLLY_MAP_AND,
  BROLLY_MAP_XOR,
  // A choice is KEEP(x, condition) OR DROP(y, condition), since one of the two has no bit set.
  BROLLY_MAP_OR,
  BROLLY_MAP_KEEP,
  BROLLY_MAP_DROP,
} brolly_map_op_t;

BROLLY_INLINE bool brolly_map_has_operand(int op) {
  return op >= BROLLY_MAP_LOAD;
}

typedef struct brolly_map_step_t {
  uint8_t op;        // a brolly_map_op_t
  uint8_t type;      // a brolly_type_t: that of the result
  uint8_t operand;   // an input's index, or BROLLY_MAP_SAVED
  uint8_t reversed;  // the operand stands on the left
} brolly_map_step_t;

// Starts with a LOAD. Floats stay in fp32 between steps; integers wrap to their type.
typedef struct brolly_map_program_t {
  brolly_map_step_t steps[BROLLY_MAP_MAX_STEPS];
  int64_t step_count;
} brolly_map_program_t;

typedef struct brolly_map_input_t {
  const void* data;
  int64_t strides[BROLLY_MAX_RANK];  // for each of brolly_map_t's row dimensions
  brolly_type_t type;
  int32_t constant_in_row;
} brolly_map_input_t;

// The output is dense: `rows`, each of `width` elements. An item is one set of lanes in a row.
typedef struct brolly_map_t {
  brolly_work_t work;
  brolly_map_program_t program;
  brolly_extent_t rows;
  int64_t width;
  void* y;
  brolly_map_input_t inputs[BROLLY_MAP_MAX_INPUTS];
} brolly_map_t;

#endif  // BROLLY_KERNELS_ARGS_MAP_H_
