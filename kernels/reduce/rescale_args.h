// Arguments of the second pass of a norm or softmax, whose first found a map for each line.
#ifndef BROLLY_KERNELS_REDUCE_RESCALE_ARGS_H_
#define BROLLY_KERNELS_REDUCE_RESCALE_ARGS_H_

#include "kernels/gemm/epilogue_args.h"
#include "kernels/reduce/args.h"

// y = activation(map(x) * weight + bias), where the weight and the bias go by the position in a
// line and may be absent.
typedef struct brolly_rescale_t {
  brolly_division_t division;
  brolly_operand_t x;
  brolly_operand_t y;
  brolly_operand_t weight;
  brolly_operand_t bias;
  brolly_affine_t maps;
  brolly_reciprocal_t period;  // how many maps there are; further lines take them again
  brolly_activation_t activation;
  int32_t exponentiates;  // x - centre, before the factor
} brolly_rescale_t;

#endif  // BROLLY_KERNELS_REDUCE_RESCALE_ARGS_H_
