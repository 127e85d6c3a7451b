// The registers of the GPU's interpreter of maps, and their way to and from tensors of any type.
#ifndef BROLLY_KERNELS_ELEMENTWISE_MAP_REGISTERS_H_
#define BROLLY_KERNELS_ELEMENTWISE_MAP_REGISTERS_H_

#include "kernels/arch/pieces.h"
#include "kernels/elementwise/map_formulas.h"

constexpr int VECTOR = BROLLY_MAP_VECTOR;

// Each lane holds an integer, or the bits of an fp32. `Word` is int32_t or int64_t.
template <typename Word, int N>
struct Register {
  Word lanes[N];

  template <typename Function>
  DEVICE_METHOD void apply(Function function) {
    UNROLL for (int i = 0; i < N; ++i) lanes[i] = (Word)function(lanes[i]);
  }
};

#define LANE_FUNCTION(formula) [=](auto a) INLINED { return formula; }

DEVICE float as_float(int64_t word) {
  return float_from_bits((uint32_t)word);
}

// Hides where a value came from. Otherwise the compiler works out all that depends on a thread's
// count of lanes ahead of the loop over steps, and keeps it in registers.
DEVICE int opaque(int value) {
#ifdef __HIP__
  asm volatile("" : "+v"(value));
#else
  asm volatile("" : "+r"(value));
#endif
  return value;
}

// A thread's first `count` lanes in a tensor.
struct Places {
  brolly_map_access_t access;
  int first;
  int count;
};

// Calls visit(i, place) for the first lane of each vector. A lane past the count gets the place of
// an earlier one, so that loads need no branch.
template <int N, typename Visit>
DEVICE void for_vectors(Places places, Visit visit) {
  int last = (opaque(places.count) - 1) >> 2;
  static_assert(VECTOR == 1 << 2);
  UNROLL for (int i = 0; i < N / VECTOR; ++i) {
    visit(i * VECTOR, places.first + (i ? min(i, last) : 0) * places.access.vector_step);
  }
}

// Likewise, for each lane.
template <int N, typename Visit>
DEVICE void for_elements(Places places, Visit visit) {
  int last = opaque(places.count) - 1;
  for_vectors<N>(places, [&](int first, int at) INLINED {
    int room = max(last - first, 0);
    UNROLL for (int i = 0; i < VECTOR; ++i) {
      visit(first + i, at + (i ? min(i, room) : 0) * places.access.element_step);
    }
  });
}

// No access is wider than 16 bytes, so none needs a greater alignment.
template <typename T>
struct Elements {
  static constexpr int ALIGNMENT = sizeof(T) < 8 ? VECTOR * sizeof(T) : 16;
  typedef T Access __attribute__((ext_vector_type(VECTOR), aligned(ALIGNMENT)));
};

template <typename T, typename Word, int N, typename Convert>
DEVICE void load_as(Register<Word, N>& to, Places places, Convert convert) {
  using Access = typename Elements<T>::Access;
  const T* data = (const T*)places.access.data;
  if (!places.access.is_aligned) {
    for_elements<N>(places, [&](int i, int at) INLINED { to.lanes[i] = (Word)convert(data[at]); });
    return;
  }
  for_vectors<N>(places, [&](int first, int at) INLINED {
    Access vector = *(const Access*)(data + at);
    UNROLL for (int i = 0; i < VECTOR; ++i) to.lanes[first + i] = (Word)convert(vector[i]);
  });
}

template <typename T, typename Word, int N, typename Convert>
DEVICE void store_as(const Register<Word, N>& from, Places places, Convert convert) {
  using Access = typename Elements<T>::Access;
  T* data = (T*)places.access.data;
  places.count = opaque(places.count);
  if (!places.access.is_aligned) {
    for_elements<N>(places, [&](int i, int at) INLINED {
      if (i < places.count) data[at] = (T)convert(from.lanes[i]);
    });
    return;
  }
  for_vectors<N>(places, [&](int first, int at) INLINED {
    Access vector;
    UNROLL for (int i = 0; i < VECTOR; ++i) vector[i] = (T)convert(from.lanes[first + i]);
    if (first < places.count) *(Access*)(data + at) = vector;
  });
}

// Gives each integer the value that it has once it is stored as `type`.
template <typename Word, int N>
DEVICE void wrap(Register<Word, N>& value, brolly_type_t type) {
  if (type == BROLLY_TYPE_BOOL) return value.apply(LANE_FUNCTION(a != 0));
  if (type == BROLLY_TYPE_I64 || (sizeof(Word) == 4 && type == BROLLY_TYPE_I32)) return;
  uint32_t mask = is_32_bits(type) ? UINT32_MAX : is_16_bits(type) ? UINT16_MAX : UINT8_MAX;
  bool is_signed = type == BROLLY_TYPE_I32 || type == BROLLY_TYPE_I16 || type == BROLLY_TYPE_I8;
  int64_t sign = is_signed ? mask / 2 + 1 : 0;
  value.apply(LANE_FUNCTION((((uint32_t)a & mask) ^ sign) - sign));
}

template <typename Word, int N>
DEVICE void load(Register<Word, N>& to, Places places) {
  brolly_type_t type = places.access.type;
  if (type == BROLLY_TYPE_F16) {
    return load_as<half>(to, places, LANE_FUNCTION(bits_from_float((float)a)));
  }
  if (type == BROLLY_TYPE_BF16) {
    return load_as<uint16_t>(to, places, LANE_FUNCTION((uint32_t)a << 16));
  }
  if (type == BROLLY_TYPE_F32 || is_32_bits(type)) {
    load_as<uint32_t>(to, places, LANE_FUNCTION(a));
  } else if (is_16_bits(type)) {
    load_as<uint16_t>(to, places, LANE_FUNCTION(a));
  } else if (sizeof(Word) == 8 && type == BROLLY_TYPE_I64) {
    load_as<uint64_t>(to, places, LANE_FUNCTION(a));
  } else {
    load_as<uint8_t>(to, places, LANE_FUNCTION(a));
  }
  if (type != BROLLY_TYPE_F32 && type != BROLLY_TYPE_U8) wrap(to, type);
}

template <typename Word, int N>
DEVICE void store(Register<Word, N> from, Places places) {
  brolly_type_t type = places.access.type;
  if (type == BROLLY_TYPE_BF16) {
    from.apply(LANE_FUNCTION(BIT_CAST(uint16_t, (bfloat)as_float(a))));
  }
  if (type == BROLLY_TYPE_F16) {
    store_as<half>(from, places, LANE_FUNCTION(as_float(a)));
  } else if (type == BROLLY_TYPE_F32 || is_32_bits(type)) {
    store_as<uint32_t>(from, places, LANE_FUNCTION(a));
  } else if (type == BROLLY_TYPE_BF16 || is_16_bits(type)) {
    store_as<uint16_t>(from, places, LANE_FUNCTION(a));
  } else if (sizeof(Word) == 8 && type == BROLLY_TYPE_I64) {
    store_as<uint64_t>(from, places, LANE_FUNCTION(a));
  } else {
    store_as<uint8_t>(from, places, LANE_FUNCTION(a));
  }
}

#endif  // BROLLY_KERNELS_ELEMENTWISE_MAP_REGISTERS_H_
