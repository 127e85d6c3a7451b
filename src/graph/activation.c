// Recognises the maps that an epilogue can apply.
#include <math.h>

#include "src/graph/constant.h"
#include "src/graph/passes.h"

brolly_activation_t brolly_join_activation(brolly_activation_t before, const brolly_node_t* map,
                                           int rank) {
  const brolly_activation_t none = {BROLLY_ACTIVATION_NONE};
  bool is_first = before.kind == BROLLY_ACTIVATION_NONE;
  if (is_first && brolly_is_map(map, BROLLY_MAP_SILU)) {
    return (brolly_activation_t){BROLLY_ACTIVATION_SILU};
  }
  if (is_first && brolly_is_map(map, BROLLY_MAP_GELU)) {
    return (brolly_activation_t){BROLLY_ACTIVATION_GELU};
  }
  if (is_first && brolly_is_map(map, BROLLY_MAP_GELU_TANH)) {
    return (brolly_activation_t){BROLLY_ACTIVATION_GELU_TANH};
  }
  const brolly_value_t* operand = map->inputs[1];
  float number;
  if (!operand || operand->shape.rank > rank || !brolly_constant_floats(operand, 1, &number) ||
      isnan(number)) {
    return none;
  }
  if (is_first && brolly_is_map(map, BROLLY_MAP_PRELU)) {
    return (brolly_activation_t){BROLLY_ACTIVATION_LEAKY, number};
  }
  if (is_first && brolly_is_map(map, BROLLY_MAP_MAX)) {
    return (brolly_activation_t){BROLLY_ACTIVATION_CLAMP, number, INFINITY};
  }
  if ((is_first || before.kind == BROLLY_ACTIVATION_CLAMP) && brolly_is_map(map, BROLLY_MAP_MIN)) {
    return (brolly_activation_t){BROLLY_ACTIVATION_CLAMP, is_first ? -INFINITY : before.low,
                                 is_first || number < before.high ? number : before.high};
  }
  return none;
}
