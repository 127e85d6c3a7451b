// Floats whose type is known only at run time, fetched in one step and converted in another. A
// conversion waits for its load, so a kernel starts all its loads first and pays their latency
// once.
#ifndef BROLLY_KERNELS_STATE_FETCH_H_
#define BROLLY_KERNELS_STATE_FETCH_H_

#include "kernels/arch/pieces.h"
#include "kernels/state/args.h"

#if IS_AMD
#include "kernels/arch/amd_lanes.h"
using TeamInstructions = AmdInstructions;
#else
using TeamInstructions = PlainInstructions;
#endif

constexpr int TEAM = BROLLY_STATE_TEAM;

DEVICE int team_index(void) {
  return (int)((unsigned)thread_index() / TEAM);
}

DEVICE int team_lane(void) {
  return (int)((unsigned)thread_index() % TEAM);
}

// Needs every lane of the wave.
DEVICE float team_sum(float value) {
  return TeamInstructions::sum_team(value, TEAM);
}

struct FetchedFloat {
  uint32_t bits = 0;

  DEVICE_METHOD void fetch(const void* data, brolly_type_t type, int64_t at) {
    bits = type == BROLLY_TYPE_F32 ? ((const uint32_t*)data)[at] : ((const uint16_t*)data)[at];
  }

  DEVICE_METHOD float value(brolly_type_t type) const {
    if (type == BROLLY_TYPE_F16) return (float)BIT_CAST(half, (uint16_t)bits);
    return BIT_CAST(float, type == BROLLY_TYPE_F32 ? bits : bits << 16);
  }
};

DEVICE char* address_of(const void* data, brolly_type_t type, int64_t at) {
  return (char*)data + at * (type == BROLLY_TYPE_F32 ? 4 : 2);
}

// One loop serves all types where a piece is short or misaligned, which keeps the kernels small.
struct FetchedPiece {
  uint4 low = 0;  // all eight elements of a 16-bit type
  uint4 high = 0;

  // `count` may be any number. The elements past it are zero.
  DEVICE_METHOD void fetch(const void* data, brolly_type_t type, int64_t at, int count) {
    const uint4* words = (const uint4*)address_of(data, type, at);
    low = high = 0;
    if (__builtin_expect(count >= PIECE && is_aligned(words), 1)) {
      low = words[0];
      if (type == BROLLY_TYPE_F32) high = words[1];
      return;
    }
    NO_UNROLL for (int i = min(count, PIECE) * (type == BROLLY_TYPE_F32 ? 2 : 1) - 1; i >= 0; --i) {
      high = high << 16 | (uint4){low.w, high.x, high.y, high.z} >> 16;
      low = low << 16 | (uint4){0, low.x, low.y, low.z} >> 16;
      low.x |= ((const uint16_t*)words)[i];
    }
  }

  DEVICE_METHOD float8 values(brolly_type_t type) const {
    float8 result;
    UNROLL for (int i = 0; i < PIECE; ++i) {
      uint32_t word = low[i / 2];
      uint32_t wide = type == BROLLY_TYPE_F32 ? (i < 4 ? low : high)[i % 4]
                      : i % 2                 ? word & 0xffff0000
                                              : word << 16;
      result[i] =
          type == BROLLY_TYPE_F16 ? (float)BIT_CAST(half2, word)[i % 2] : BIT_CAST(float, wide);
    }
    return result;
  }
};

DEVICE void store_as(brolly_type_t type, void* data, int64_t at, float value) {
  if (type == BROLLY_TYPE_F32) {
    ((float*)data)[at] = value;
  } else {
    ((half*)data)[at] = type == BROLLY_TYPE_F16 ? (half)value : BIT_CAST(half, (bfloat)value);
  }
}

DEVICE void store_as(brolly_type_t type, void* data, int64_t at, int count, float8 values) {
  char* first = address_of(data, type, at);
  if (__builtin_expect(count >= PIECE && is_aligned(first), 1)) {
    if (type == BROLLY_TYPE_F32) return store_aligned((float*)first, values);
    if (type == BROLLY_TYPE_F16) return store_aligned((half*)first, CONVERT(half8, values));
    return store_aligned((bfloat*)first, CONVERT(bfloat8, values));
  }
  NO_UNROLL for (int i = 0; i < min(count, PIECE); ++i) {
    store_as(type, first, i, values[0]);
    values = values.s12345670;
  }
}

#endif  // BROLLY_KERNELS_STATE_FETCH_H_
