#include "src/prims/core/primitive.h"

#define PRIMITIVE(op, name) extern const brolly_primitive_t brolly_primitive_##name;
#include "src/prims/core/primitives.inc"
#undef PRIMITIVE

const brolly_primitive_t* brolly_primitive(brolly_op_t op) {
  static const brolly_primitive_t* const primitives[BROLLY_OP_COUNT] = {
#define PRIMITIVE(op, name) [BROLLY_OP_##op] = &brolly_primitive_##name,
#include "src/prims/core/primitives.inc"
#undef PRIMITIVE
  };
  return primitives[op];
}
