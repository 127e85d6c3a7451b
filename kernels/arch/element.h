// Elements whose type is known only at run time.
//
// This is in the common part of C and CUDA, like the item kernels that build on it. Its
// includer first includes kernels/arch/dialect_cpu.h or kernels/arch/dialect_gpu.h.
#ifndef BROLLY_KERNELS_ARCH_ELEMENT_H_
#define BROLLY_KERNELS_ARCH_ELEMENT_H_

#include "kernels/arch/bfloat.h"
#include "kernels/items.h"

DEVICE float load_float(const void* data, brolly_type_t type, int64_t at) {
  if (type == BROLLY_TYPE_F32) return ((const float*)data)[at];
  uint16_t bits = ((const uint16_t*)data)[at];
  return type == BROLLY_TYPE_F16 ? float_from_f16(bits) : float_from_bf16(bits);
}

DEVICE void store_float(void* data, brolly_type_t type, int64_t at, float value) {
  if (type == BROLLY_TYPE_F32) {
    ((float*)data)[at] = value;
  } else {
    ((uint16_t*)data)[at] =
        type == BROLLY_TYPE_F16 ? f16_from_float(value) : bf16_from_float(value);
  }
}

DEVICE float round_float(brolly_type_t type, float value) {
  if (type == BROLLY_TYPE_F16) return float_from_f16(f16_from_float(value));
  return type == BROLLY_TYPE_BF16 ? float_from_bf16(bf16_from_float(value)) : value;
}

// The value that an integer has once it is stored as `type`.
DEVICE int64_t wrap_integer(brolly_type_t type, int64_t value) {
  switch (type) {
    case BROLLY_TYPE_BOOL:
      return value != 0;
    case BROLLY_TYPE_U8:
      return (uint8_t)value;
    case BROLLY_TYPE_I8:
      return (int8_t)value;
    case BROLLY_TYPE_U16:
      return (uint16_t)value;
    case BROLLY_TYPE_I16:
      return (int16_t)value;
    case BROLLY_TYPE_U32:
      return (uint32_t)value;
    case BROLLY_TYPE_I32:
      return (int32_t)value;
    default:
      return value;
  }
}

// Not by brolly_type_size, whose switch a GPU would fetch from a table in memory.
DEVICE bool is_32_bits(brolly_type_t type) {
  return type == BROLLY_TYPE_I32 || type == BROLLY_TYPE_U32;
}

DEVICE bool is_16_bits(brolly_type_t type) {
  return type == BROLLY_TYPE_I16 || type == BROLLY_TYPE_U16;
}

DEVICE int64_t load_integer(const void* data, brolly_type_t type, int64_t at) {
  if (type == BROLLY_TYPE_I64) return ((const int64_t*)data)[at];
  if (is_32_bits(type)) return wrap_integer(type, ((const uint32_t*)data)[at]);
  if (is_16_bits(type)) return wrap_integer(type, ((const uint16_t*)data)[at]);
  return wrap_integer(type, ((const uint8_t*)data)[at]);
}

DEVICE void store_integer(void* data, brolly_type_t type, int64_t at, int64_t value) {
  if (type == BROLLY_TYPE_I64) {
    ((int64_t*)data)[at] = value;
  } else if (is_32_bits(type)) {
    ((uint32_t*)data)[at] = (uint32_t)value;
  } else if (is_16_bits(type)) {
    ((uint16_t*)data)[at] = (uint16_t)value;
  } else {
    ((uint8_t*)data)[at] = (uint8_t)wrap_integer(type, value);
  }
}

DEVICE int64_t wrapping_add(int64_t a, int64_t b) {
  return (int64_t)((uint64_t)a + (uint64_t)b);
}

// Of a >= 0 and b > 0. A GPU takes several times as long over 64 bits.
DEVICE int64_t quotient(int64_t a, int64_t b) {
  return (a | b) >> 32 ? a / b : (int64_t)((uint32_t)a / (uint32_t)b);
}

// Where element `index` of a dense tensor lies in a strided one.
DEVICE int64_t strided_offset(const brolly_extent_t* extent, const int64_t* strides,
                              int64_t index) {
  if (extent->rank == 0) return 0;
  int64_t offset = 0;
  for (int axis = 0; axis < extent->rank - 1; ++axis) {
    int64_t outer = quotient(index, extent->dims[axis]);
    offset += (index - outer * extent->dims[axis]) * strides[axis];
    index = outer;
  }
  return offset + index * strides[extent->rank - 1];
}

// How many of the `remaining` elements of a row fit in one item's lanes.
DEVICE int lanes_within(int64_t remaining) {
  int count = remaining < LANES ? (int)remaining : LANES;
  if (count < 1 || count > LANES) __builtin_unreachable();
  return count;
}

DEVICE int64_t float_bytes(brolly_type_t type, int64_t count) {
  return count << (1 + (type == BROLLY_TYPE_F32));
}

// Lanes past `count` are zero on a GPU and untouched on the CPU.
DEVICE void load_floats(float* lanes, int count, const void* data, brolly_type_t type, int64_t at) {
  const void* first = (const char*)data + float_bytes(type, at);
  if (load_floats_at_once(lanes, count, first, type)) return;
  FOR_LANES(i, count) lanes[i] = 0.0f;
  KEEP_ROLLED for (int i = 0; i < count; ++i) set_lane(lanes, i, load_float(first, type, i));
}

DEVICE void store_floats(const float* lanes, int count, void* data, brolly_type_t type,
                         int64_t at) {
  void* first = (char*)data + float_bytes(type, at);
  if (store_floats_at_once(lanes, count, first, type)) return;
  KEEP_ROLLED for (int i = 0; i < count; ++i) store_float(first, type, i, get_lane(lanes, i));
}

#endif  // BROLLY_KERNELS_ARCH_ELEMENT_H_
