// What the host and all kernels share. Files in this folder compile as C11, CUDA and HIP.
#ifndef BROLLY_KERNELS_COMMON_H_
#define BROLLY_KERNELS_COMMON_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__CUDA__) || defined(__HIP__)
#define BROLLY_INLINE static inline __attribute__((host, device, always_inline))
#else
#define BROLLY_INLINE static inline
#endif

// The values are ONNX's.
typedef enum brolly_type_t {
  BROLLY_TYPE_NONE = 0,
  BROLLY_TYPE_F32 = 1,
  BROLLY_TYPE_U8 = 2,
  BROLLY_TYPE_I8 = 3,
  BROLLY_TYPE_U16 = 4,
  BROLLY_TYPE_I16 = 5,
  BROLLY_TYPE_I32 = 6,
  BROLLY_TYPE_I64 = 7,
  BROLLY_TYPE_BOOL = 9,
  BROLLY_TYPE_F16 = 10,
  BROLLY_TYPE_F64 = 11,
  BROLLY_TYPE_U32 = 12,
  BROLLY_TYPE_U64 = 13,
  BROLLY_TYPE_BF16 = 16,
  BROLLY_TYPE_E4M3 = 17,  // float8e4m3fn, which only a KV cache may have
} brolly_type_t;

// Zero for a value that is not listed above.
BROLLY_INLINE int brolly_type_size(brolly_type_t type) {
  switch (type) {
    case BROLLY_TYPE_U8:
    case BROLLY_TYPE_I8:
    case BROLLY_TYPE_BOOL:
    case BROLLY_TYPE_E4M3:
      return 1;
    case BROLLY_TYPE_U16:
    case BROLLY_TYPE_I16:
    case BROLLY_TYPE_F16:
    case BROLLY_TYPE_BF16:
      return 2;
    case BROLLY_TYPE_F32:
    case BROLLY_TYPE_I32:
    case BROLLY_TYPE_U32:
      return 4;
    case BROLLY_TYPE_I64:
    case BROLLY_TYPE_U64:
    case BROLLY_TYPE_F64:
      return 8;
    default:
      return 0;
  }
}

// Bad data that only a kernel can see. The kernel reports it, then goes on within bounds.
typedef enum brolly_fault_kind_t {
  BROLLY_FAULT_NONE = 0,
  BROLLY_FAULT_INDEX,            // an index outside [-limit, limit)
  BROLLY_FAULT_SEQUENCE_LENGTH,  // a length, seqlens_k + 1, outside [0, limit]
  BROLLY_FAULT_POSITION,         // a position outside the `limit` rows of the rotary tables
  BROLLY_FAULT_PAST_LENGTH,      // cached tokens of a sequence, outside [0, limit]
  BROLLY_FAULT_QUERY_COUNT,      // new tokens of a sequence, outside [0, limit]
  BROLLY_FAULT_OFFSET,           // one of the offsets that must rise from 0 to `limit`
  BROLLY_FAULT_BLOCK,            // a block of a paged cache, outside [0, limit)
  BROLLY_FAULT_SLOT,             // a slot of a paged cache, outside [-1, limit)
} brolly_fault_kind_t;

// Lives in host memory that the device can write. Of several faults in a run, any one is kept.
typedef struct brolly_fault_t {
  int64_t value;
  int64_t limit;
  int32_t kind;
  int32_t site;
} brolly_fault_t;

typedef struct brolly_fault_sink_t {
  brolly_fault_t* record;
  int64_t site;  // tells the host which node to name
} brolly_fault_sink_t;

BROLLY_INLINE void brolly_report_fault(brolly_fault_sink_t sink, brolly_fault_kind_t kind,
                                       int64_t value, int64_t limit) {
  __atomic_store_n(&sink.record->value, value, __ATOMIC_RELAXED);
  __atomic_store_n(&sink.record->limit, limit, __ATOMIC_RELAXED);
  __atomic_store_n(&sink.record->site, (int32_t)sink.site, __ATOMIC_RELAXED);
  __atomic_store_n(&sink.record->kind, (int32_t)kind, __ATOMIC_RELAXED);
}

// Wraps a negative index as ONNX does. One out of range is reported and becomes 0.
BROLLY_INLINE int64_t brolly_checked_index(brolly_fault_sink_t sink, int64_t index, int64_t limit) {
  if (index >= -limit && index < limit) return index < 0 ? index + limit : index;
  brolly_report_fault(sink, BROLLY_FAULT_INDEX, index, limit);
  return 0;
}

enum {
  BROLLY_PORTABLE_THREADS = 256,
  // Kernels move rows in pieces of this many elements: 16 bytes of fp16.
  BROLLY_PIECE = 8,
};

#endif  // BROLLY_KERNELS_COMMON_H_
