// Keys and values in shared memory, as NVIDIA's matrix instructions want them.
#ifndef BROLLY_KERNELS_ATTENTION_TILES_NVIDIA_H_
#define BROLLY_KERNELS_ATTENTION_TILES_NVIDIA_H_

#include "kernels/arch/nvidia.h"
#include "kernels/attention/kv_head.h"

// Rows of D values, whose pieces are swizzled so that any eight rows reach all banks.
template <int D>
DEVICE unsigned char* swizzled(unsigned char* rows, int row, int piece) {
  return rows + row * D * 2 + (piece ^ (row & 7)) * 16;
}

// The same, `row` and `piece` past a lane's own place; `row` is a multiple of 8, and `piece` has no
// bit in common with the lane's. For constants this costs four registers, not one for each address.
template <int D>
DEVICE unsigned char* swizzled(unsigned char* rows, int lane_row, int lane_piece, int row,
                               int piece) {
  return swizzled<D>(rows, lane_row, lane_piece | (piece & 7)) + row * D * 2 + piece / 8 * 128;
}

// A product leaves a lane two of every eight columns. If each run of 32 keys takes these rows, the
// lane's eight columns are consecutive keys.
DEVICE constexpr int interleaved_row(int key) {
  return (key & ~0x1e) | (key & 0x06) << 2 | (key & 0x18) >> 2;
}

// Starts to copy D channels of ROWS keys. Keys from `end` on, which may hold NaN, and channels past
// the head's become zero.
template <int D, int ROWS, int COPIERS, bool INTERLEAVED, typename T>
DEVICE void copy_kv_rows(unsigned char* rows, const KvHead<T>& head, int first_key, int end,
                         int channel, int thread) {
  constexpr int PASS = COPIERS / (D / 8);
  int key = thread / (D / 8);
  int piece = thread % (D / 8);
  channel += piece * 8;
  int valid_rows = channel < head.size ? end - first_key - key : 0;
  const T* source = head.run(first_key + key) + channel;
  int own_row = INTERLEAVED ? interleaved_row(key) : key;
  UNROLL for (int i = 0; i < ROWS; i += PASS) {
    int row = INTERLEAVED ? interleaved_row(i) : i;
    copy_async(swizzled<D>(rows, own_row + row % 8, piece, row / 8 * 8, 0), source, i < valid_rows);
    source += PASS * head.pitch;
  }
}

// Keys that span blocks are looked up one by one, a few at a time. Codes pass through registers, so
// they are in place at once.
template <int D, int ROWS, int COPIERS, bool INTERLEAVED, typename T, bool DECODES>
DEVICE void copy_kv_rows(unsigned char* rows, const GeneralKvHead<T, DECODES>& head, int first_key,
                         int end, int channel, int thread) {
  int count = min(end - first_key, ROWS);
  if (__builtin_expect(head.is_plain_run(first_key, count), 1)) {
    return copy_kv_rows<D, ROWS, COPIERS, INTERLEAVED>(rows, head.from_slot(head.slot(first_key)),
                                                       0, count, channel, thread);
  }
  constexpr int PASS = COPIERS / (D / 8);
  constexpr int BATCH = ROWS / PASS < 4 ? ROWS / PASS : 4;
  thread = computed_here(thread);
  int piece = thread % (D / 8);
  channel += piece * 8;
  int valid_rows = channel < head.size ? count : 0;
  auto target = [&](int key) INLINED {
    return swizzled<D>(rows, INTERLEAVED ? interleaved_row(key) : key, piece);
  };
  NO_UNROLL for (int key = thread / (D / 8); key < ROWS; key += BATCH * PASS) {
    int slots[BATCH];
    UNROLL for (int i = 0; i < BATCH; i++) {
      slots[i] = head.slot(first_key + min(key + i * PASS, count - 1));
    }
    if (head.is_coded()) {
      uint2 codes[BATCH];
      UNROLL for (int i = 0; i < BATCH; i++) codes[i] = head.load_codes(slots[i], channel);
      NO_UNROLL for (int row = key; row < key + BATCH * PASS; row += PASS) {
        uint4 decoded = BIT_CAST(uint4, head.decode(shift_in(codes, codes[0]), channel));
        *(uint4*)target(row) = row < valid_rows ? decoded : 0;
      }
      continue;
    }
    UNROLL for (int i = 0; i < BATCH; i++) {
      copy_async(target(key + i * PASS), head.from_slot(slots[i]).first + channel,
                 key + i * PASS < valid_rows);
    }
  }
}

template <typename T>
DEVICE uint32_t pack_pair(float first, float second) {
  using Pair = Vector<T, 2>;
  return BIT_CAST(uint32_t, CONVERT(Pair, ((float2){first, second})));
}

#endif  // BROLLY_KERNELS_ATTENTION_TILES_NVIDIA_H_
