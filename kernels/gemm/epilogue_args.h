// What follows the sums of a GEMM, a GEMV or a convolution, on every device.
#ifndef BROLLY_KERNELS_GEMM_EPILOGUE_ARGS_H_
#define BROLLY_KERNELS_GEMM_EPILOGUE_ARGS_H_

#include "kernels/common.h"

typedef enum brolly_activation_kind_t {
  BROLLY_ACTIVATION_NONE = 0,
  BROLLY_ACTIVATION_CLAMP,  // to [low, high]
  BROLLY_ACTIVATION_LEAKY,  // a negative value is multiplied by `low`
  BROLLY_ACTIVATION_SILU,
  BROLLY_ACTIVATION_GELU_TANH,
  BROLLY_ACTIVATION_GELU,
} brolly_activation_kind_t;

typedef struct brolly_activation_t {
  brolly_activation_kind_t kind;
  float low;
  float high;
} brolly_activation_t;

// y = activation(scale * sum + bias) [* scale * up] + residual, in fp32 and rounded once.
// Tensors are dense and aligned to their element only: an application may bind any address.
typedef struct brolly_epilogue_t {
  const void* bias;      // [columns] or NULL
  const void* residual;  // shaped like y, or NULL
  void* y;               // [rows, columns]; it overlaps no input
  brolly_activation_t activation;
  float scale;
  int32_t columns;
  int32_t gated;              // output c comes from two sums: the gate's at 2c, and up's at 2c + 1
  int32_t residual_is_first;  // it is added before the activation instead
  brolly_type_t type;
} brolly_epilogue_t;

#endif  // BROLLY_KERNELS_GEMM_EPILOGUE_ARGS_H_
