// One element of a tensor of any float type.
#ifndef BROLLY_KERNELS_ARCH_SCALAR_H_
#define BROLLY_KERNELS_ARCH_SCALAR_H_

#include "kernels/arch/bfloat.h"
#include "kernels/arch/half.h"

static inline float brolly_load_float(const void* tensor, int64_t index, brolly_type_t type) {
  if (type == BROLLY_TYPE_F16) return float_from_f16(((const uint16_t*)tensor)[index]);
  if (type == BROLLY_TYPE_BF16) return float_from_bf16(((const uint16_t*)tensor)[index]);
  return ((const float*)tensor)[index];
}

static inline void brolly_store_float(void* tensor, int64_t index, brolly_type_t type,
                                      float value) {
  if (type == BROLLY_TYPE_F16) {
    ((uint16_t*)tensor)[index] = f16_from_float(value);
  } else if (type == BROLLY_TYPE_BF16) {
    ((uint16_t*)tensor)[index] = bf16_from_float(value);
  } else {
    ((float*)tensor)[index] = value;
  }
}

#endif  // BROLLY_KERNELS_ARCH_SCALAR_H_
