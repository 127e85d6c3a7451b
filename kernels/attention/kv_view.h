// Where keys and values lie, and in what form. Every kernel finds them through a view of each, and
// the storage that the two share.
#ifndef BROLLY_KERNELS_ATTENTION_KV_VIEW_H_
#define BROLLY_KERNELS_ATTENTION_KV_VIEW_H_

#include "kernels/divisor.h"

// Kernels address a run of keys in 32 bits.
#define BROLLY_MAX_KV_ROW_STRIDE (1 << 20)

// A dense row for each sequence, head and slot. Strides are in elements, and may be zero.
typedef struct brolly_kv_view_t {
  void* data;
  int64_t batch_stride;
  int64_t head_stride;
  int32_t row_stride;
  brolly_divisor_t group;  // consecutive query heads that share one head of the view
} brolly_kv_view_t;

// A quantised element is its code times a scale.
typedef enum brolly_kv_coding_t {
  BROLLY_KV_PLAIN,  // the problem's type
  BROLLY_KV_INT8,
  BROLLY_KV_INT4,  // plus 8, and two to a byte, the low half first
  BROLLY_KV_E4M3,
} brolly_kv_coding_t;

// All zero for plain elements, each key's in the slot of its own number. Rows of codes are whole
// pieces, and they and their scales start at multiples of 16 bytes.
typedef struct brolly_kv_storage_t {
  // NULL, or for each sequence the blocks of slots that hold its keys, in order. All sequences then
  // share the slots, and the views' batch_stride is zero.
  const int32_t* block_table;
  const float* scales[2];  // of the keys and of the values: one, or [heads, head_size]
  int32_t is_per_channel[2];
  int32_t table_stride;
  int32_t block_shift;  // a block has two to this power of slots
  int32_t blocks;       // at least 1
  brolly_kv_coding_t coding;
} brolly_kv_storage_t;

// Of a KV cache: [batch, heads, capacity, head_size].
BROLLY_INLINE brolly_kv_view_t brolly_cache_view(const void* data, int32_t heads, int32_t capacity,
                                                 int32_t head_size, brolly_divisor_t group) {
  int64_t head_stride = (int64_t)capacity * head_size;
  brolly_kv_view_t view = {(void*)data, heads * head_stride, head_stride, head_size, group};
  return view;
}

// In elements. `head` counts the view's own heads.
BROLLY_INLINE int64_t brolly_kv_offset(const brolly_kv_view_t* view, int32_t sequence, int32_t head,
                                       int32_t slot) {
  return (uint32_t)sequence * view->batch_stride + (uint32_t)head * view->head_stride +
         (int64_t)slot * view->row_stride;
}

// Of so many elements, in a problem of that type.
BROLLY_INLINE int64_t brolly_kv_bytes(const brolly_kv_storage_t* storage, brolly_type_t type,
                                      int64_t elements) {
  if (storage->coding != BROLLY_KV_PLAIN) return elements >> (storage->coding == BROLLY_KV_INT4);
  return elements * (type == BROLLY_TYPE_F32 ? 4 : 2);
}

// The scale of a head's first channel. Those of the others follow if it is per channel.
BROLLY_INLINE const float* brolly_kv_scales(const brolly_kv_storage_t* storage, bool of_values,
                                            int32_t head, int32_t head_size) {
  const float* scales = of_values ? storage->scales[1] : storage->scales[0];
  bool is_per_channel = of_values ? storage->is_per_channel[1] : storage->is_per_channel[0];
  return is_per_channel ? scales + (int64_t)head * head_size : scales;
}

// What the table says of a key, right or wrong.
BROLLY_INLINE int32_t brolly_kv_block(const brolly_kv_storage_t* storage, int32_t sequence,
                                      int32_t key) {
  return (storage->block_table +
          (int64_t)sequence * storage->table_stride)[(uint32_t)key >> storage->block_shift];
}

// A block that does not exist gives a slot that does; brolly_check_blocks reports it.
BROLLY_INLINE int32_t brolly_kv_slot(const brolly_kv_storage_t* storage, int32_t sequence,
                                     int32_t key) {
  if (!storage->block_table) return key;
  uint32_t block = (uint32_t)brolly_kv_block(storage, sequence, key);
  uint32_t last = (uint32_t)storage->blocks - 1;
  return (int32_t)((block < last ? block : last) << storage->block_shift) |
         (key & ((1 << storage->block_shift) - 1));
}

// How many keys from `key` on, up to `most`, are sure to lie in consecutive slots.
BROLLY_INLINE int32_t brolly_kv_run(const brolly_kv_storage_t* storage, int32_t key, int32_t most) {
  int32_t size = 1 << storage->block_shift;
  int32_t left = size - (key & (size - 1));
  return storage->block_table && left < most ? left : most;
}

// Reports any block of the keys [start, end) that does not exist. Threads can share the work.
BROLLY_INLINE void brolly_check_blocks(const brolly_kv_storage_t* storage,
                                       brolly_fault_sink_t fault, int32_t sequence, int32_t start,
                                       int32_t end, int32_t thread, int32_t threads) {
  if (!storage->block_table || start >= end) return;
  int32_t last = (end - 1) >> storage->block_shift;
  for (int32_t index = (start >> storage->block_shift) + thread; index <= last; index += threads) {
    int32_t block = brolly_kv_block(storage, sequence, index << storage->block_shift);
    if ((uint32_t)block >= (uint32_t)storage->blocks) {
      brolly_report_fault(fault, BROLLY_FAULT_BLOCK, block, storage->blocks);
    }
  }
}

#endif  // BROLLY_KERNELS_ATTENTION_KV_VIEW_H_
