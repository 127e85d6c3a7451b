// Keys: unsigned integers that order the elements of any type, the best one highest.
#ifndef BROLLY_KERNELS_REDUCE_ORDER_H_
#define BROLLY_KERNELS_REDUCE_ORDER_H_

#include "kernels/items.h"

typedef struct brolly_key_order_t {
  uint64_t sign;      // the sign bit; zero if the type has none
  uint64_t infinity;  // its bits; zero for integers
  uint64_t flip;      // all of the type's bits if the smallest element is the best, or else zero
} brolly_key_order_t;

BROLLY_INLINE brolly_key_order_t brolly_key_order(brolly_type_t type, bool smallest_is_best) {
  uint64_t top = (uint64_t)1 << ((8 * brolly_type_size(type) - 1) & 63);
  bool is_signed = brolly_type_is_float(type) || type == BROLLY_TYPE_I8 ||
                   type == BROLLY_TYPE_I16 || type == BROLLY_TYPE_I32 || type == BROLLY_TYPE_I64;
  brolly_key_order_t order = {is_signed ? top : 0, 0, smallest_is_best ? top | (top - 1) : 0};
  if (type == BROLLY_TYPE_F32) order.infinity = 0x7f800000;
  if (type == BROLLY_TYPE_BF16) order.infinity = 0x7f80;
  if (type == BROLLY_TYPE_F16) order.infinity = 0x7c00;
  return order;
}

// The two zeros are equal, and NaN is the largest float.
BROLLY_INLINE uint32_t brolly_float_key(brolly_key_order_t order, uint32_t bits) {
  uint32_t sign = (uint32_t)order.sign;
  uint32_t magnitude = bits & (sign - 1);
  uint32_t key = bits & sign ? sign - magnitude : sign + magnitude;
  return (magnitude > (uint32_t)order.infinity ? sign | (sign - 1) : key) ^ (uint32_t)order.flip;
}

// It is its own inverse.
BROLLY_INLINE uint64_t brolly_integer_key(brolly_key_order_t order, uint64_t bits) {
  return bits ^ order.sign ^ order.flip;
}

BROLLY_INLINE uint64_t brolly_key(brolly_key_order_t order, uint64_t bits) {
  return order.infinity ? brolly_float_key(order, (uint32_t)bits) : brolly_integer_key(order, bits);
}

// A maximum or minimum is NaN if any element is, so here NaN is the best either way.
BROLLY_INLINE uint64_t brolly_extreme_key(brolly_key_order_t order, uint64_t bits) {
  if (!order.infinity) return brolly_integer_key(order, bits);
  bits ^= order.flip & order.sign;
  order.flip = 0;
  return brolly_float_key(order, (uint32_t)bits);
}

BROLLY_INLINE uint64_t brolly_extreme_from_key(brolly_key_order_t order, uint64_t key) {
  if (!order.infinity) return brolly_integer_key(order, key);
  uint64_t bits = key >= order.sign ? key - order.sign : 2 * order.sign - key;
  return bits ^ (order.flip & order.sign);
}

BROLLY_INLINE uint64_t brolly_load_bits(const void* data, int bytes, int64_t at) {
  if (bytes == 4) return ((const uint32_t*)data)[at];
  if (bytes == 2) return ((const uint16_t*)data)[at];
  return bytes == 8 ? ((const uint64_t*)data)[at] : ((const uint8_t*)data)[at];
}

BROLLY_INLINE void brolly_store_bits(void* data, int bytes, int64_t at, uint64_t bits) {
  if (bytes == 4) {
    ((uint32_t*)data)[at] = (uint32_t)bits;
  } else if (bytes == 2) {
    ((uint16_t*)data)[at] = (uint16_t)bits;
  } else if (bytes == 8) {
    ((uint64_t*)data)[at] = bits;
  } else {
    ((uint8_t*)data)[at] = (uint8_t)bits;
  }
}

#endif  // BROLLY_KERNELS_REDUCE_ORDER_H_
