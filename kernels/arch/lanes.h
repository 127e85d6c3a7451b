// An item's lanes, which lie `step` elements apart in a tensor whose type is known only at run
// time. The type is looked at once, and every load starts before any is used. On a GPU the lanes
// past `count` load as zero.
#ifndef BROLLY_KERNELS_ARCH_LANES_H_
#define BROLLY_KERNELS_ARCH_LANES_H_

#include "kernels/arch/element.h"
#include "kernels/iterator.h"

// The address moves on from lane to lane. With a product for each, a GPU's compiler would keep them
// all in registers throughout any loop around this.
#define LOAD_LANES(lanes, element_t)                     \
  do {                                                   \
    const element_t* next = (const element_t*)data + at; \
    FOR_LANES(i, count) {                                \
      (lanes)[i] = i < count ? *next : 0;                \
      next += step;                                      \
    }                                                    \
  } while (0)

#define STORE_LANES(element_t, value)                                      \
  FOR_LANES(i, count) {                                                    \
    if (i < count) ((element_t*)data)[at + i * step] = (element_t)(value); \
  }

// NOLINTBEGIN(clang-analyzer-core.*): it loses track of how many lanes were loaded.
DEVICE void load_float_lanes(float* lanes, int count, const void* data, brolly_type_t type,
                             int64_t at, int64_t step) {
  const void* first = (const char*)data + float_bytes(type, at);
  if (step == 1 && load_floats_at_once(lanes, count, first, type)) return;
  if (step == 0) {
    float value = load_float(data, type, at);
    FOR_LANES(i, count) lanes[i] = value;
  } else if (type == BROLLY_TYPE_F32) {
    LOAD_LANES(lanes, float);
  } else {
    uint16_t bits[LANES];
    LOAD_LANES(bits, uint16_t);
    if (type == BROLLY_TYPE_F16) {
      FOR_LANES(i, count) lanes[i] = float_from_f16(bits[i]);
    } else {
      FOR_LANES(i, count) lanes[i] = float_from_bf16(bits[i]);
    }
  }
}

DEVICE void store_float_lanes(const float* lanes, int count, void* data, brolly_type_t type,
                              int64_t at, int64_t step) {
  void* first = (char*)data + float_bytes(type, at);
  if (step == 1 && store_floats_at_once(lanes, count, first, type)) return;
  if (type == BROLLY_TYPE_F32) {
    STORE_LANES(float, lanes[i])
  } else if (type == BROLLY_TYPE_F16) {
    STORE_LANES(uint16_t, f16_from_float(lanes[i]))
  } else {
    STORE_LANES(uint16_t, bf16_from_float(lanes[i]))
  }
}

DEVICE void load_integer_lanes(int64_t* lanes, int count, const void* data, brolly_type_t type,
                               int64_t at, int64_t step) {
  if (type == BROLLY_TYPE_I64) {
    LOAD_LANES(lanes, int64_t);
    return;
  }
  uint32_t bits[LANES];
  if (is_32_bits(type)) {
    LOAD_LANES(bits, uint32_t);
  } else if (is_16_bits(type)) {
    LOAD_LANES(bits, uint16_t);
  } else {
    LOAD_LANES(bits, uint8_t);
  }
  // The sign bit, which the lanes extend.
  int64_t sign = type == BROLLY_TYPE_I32   ? (int64_t)1 << 31
                 : type == BROLLY_TYPE_I16 ? 1 << 15
                                           : (type == BROLLY_TYPE_I8) << 7;
  FOR_LANES(i, count) lanes[i] = (bits[i] ^ sign) - sign;
}

DEVICE void store_integer_lanes(const int64_t* lanes, int count, void* data, brolly_type_t type,
                                int64_t at, int64_t step) {
  if (type == BROLLY_TYPE_I64) {
    STORE_LANES(int64_t, lanes[i])
  } else if (is_32_bits(type)) {
    STORE_LANES(uint32_t, lanes[i])
  } else if (is_16_bits(type)) {
    STORE_LANES(uint16_t, lanes[i])
  } else {
    STORE_LANES(uint8_t, lanes[i])
  }
}
// NOLINTEND(clang-analyzer-core.*)

#undef LOAD_LANES
#undef STORE_LANES

#endif  // BROLLY_KERNELS_ARCH_LANES_H_
