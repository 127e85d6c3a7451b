// A chain of elementwise operations, interpreted in one pass over memory.
#ifndef BROLLY_KERNELS_ELEMENTWISE_MAP_ARGS_H_
#define BROLLY_KERNELS_ELEMENTWISE_MAP_ARGS_H_

#include "kernels/iterator.h"

#define BROLLY_MAP_MAX_INPUTS 4
#define BROLLY_MAP_MAX_STEPS 20
// The operands that name no input: the saved value, and the step's own number.
#define BROLLY_MAP_SAVED BROLLY_MAP_MAX_INPUTS
#define BROLLY_MAP_IMMEDIATE (BROLLY_MAP_SAVED + 1)
// On a GPU, so many neighbours move in one access.
#define BROLLY_MAP_VECTOR 4

// Each step replaces the accumulator `a`; map_formulas.h says by what.
typedef enum brolly_map_op_t {
  // Without an operand.
  BROLLY_MAP_SAVE,
  BROLLY_MAP_TEST,  // notes which lanes of a bool are true, for CHOOSE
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
  BROLLY_MAP_SQUARE,
  BROLLY_MAP_CUBE,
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
  BROLLY_MAP_OR,
  BROLLY_MAP_CHOOSE,  // `a` where the last TEST was true, and the operand elsewhere
} brolly_map_op_t;

BROLLY_INLINE bool brolly_map_has_operand(int op) {
  return op >= BROLLY_MAP_LOAD;
}

// A lane holds the bits of these as it would an int64, and map_wide.h computes with them.
BROLLY_INLINE bool brolly_type_is_wide(brolly_type_t type) {
  return type == BROLLY_TYPE_F64 || type == BROLLY_TYPE_U64;
}

typedef struct brolly_map_step_t {
  uint8_t op;         // a brolly_map_op_t
  uint8_t type;       // a brolly_type_t: that of the result
  uint8_t operand;    // an input's index, BROLLY_MAP_SAVED or BROLLY_MAP_IMMEDIATE
  uint8_t reversed;   // the operand stands on the left
  int32_t immediate;  // an integer, or the bits of an fp32
} brolly_map_step_t;

// Starts with a LOAD. Floats stay in fp32 between steps; integers wrap to their type.
typedef struct brolly_map_program_t {
  brolly_map_step_t steps[BROLLY_MAP_MAX_STEPS];
  int64_t step_count;
} brolly_map_program_t;

// The programs that a GPU's kernel takes.
typedef enum brolly_map_kind_t {
  BROLLY_MAP_KIND_CHAIN,
  BROLLY_MAP_KIND_WIDE_CHAIN,  // with float64 and uint64
  // One input and one cast. With no operand to hold, more threads fit, which bytes need in order to
  // keep memory busy.
  BROLLY_MAP_KIND_CAST,
} brolly_map_kind_t;

// On a GPU, a thread's lanes are vectors of BROLLY_MAP_VECTOR elements. Steps count elements.
typedef struct brolly_map_access_t {
  void* data;
  int32_t vector_step;
  int32_t element_step;
  brolly_type_t type;
  int32_t is_aligned;  // a vector is one access
} brolly_map_access_t;

typedef struct brolly_map_input_t {
  brolly_map_access_t access;
  int32_t strides[BROLLY_MAX_RANK];
} brolly_map_input_t;

// Every place is below 2^31, since an interpreter has no instructions to spare for longer ones.
typedef struct brolly_map_t {
  brolly_work_t work;
  int32_t input_count;
  int32_t lane_elements;  // the iterator counts single elements, or whole vectors
  brolly_map_access_t y;
  brolly_iterator_t iterator;
  brolly_map_program_t program;
  brolly_map_input_t inputs[BROLLY_MAP_MAX_INPUTS];
} brolly_map_t;

#endif  // BROLLY_KERNELS_ELEMENTWISE_MAP_ARGS_H_
