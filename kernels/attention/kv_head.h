// The keys or the values that a tile attends to, as the GPU's kernels read them. A kernel's loop is
// written once, and takes either kind of head.
#ifndef BROLLY_KERNELS_ATTENTION_KV_HEAD_H_
#define BROLLY_KERNELS_ATTENTION_KV_HEAD_H_

#include "kernels/attention/kv_codes.h"
#include "kernels/attention/operands.h"

// Where a piece lies, from the first key of a step.
struct PiecePlace {
  int key;
  int channel;
};

// Takes out the first element, and appends `last`. A loop that stays rolled goes through registers
// so, as it cannot index them.
template <typename Element, int N>
DEVICE Element shift_in(Element (&elements)[N], Element last) {
  Element first = elements[0];
  UNROLL for (int i = 1; i < N; ++i) elements[i - 1] = elements[i];
  elements[N - 1] = last;
  return first;
}

// Plain elements in consecutive slots.
template <typename T>
struct KvHead {
  static constexpr bool IS_GENERAL = false;
  const T* first;
  int pitch;
  int size;

  DEVICE KvHead of(const brolly_sdpa_t&, const brolly_kv_view_t& view, bool,
                   brolly_query_tile_t tile, int size) {
    int64_t offset = brolly_kv_offset(&view, tile.origin, brolly_tile_kv_head(&view, tile), 0);
    return {(const T*)view.data + offset, view.row_stride, size};
  }

  // The start of a run of rows, `pitch` apart.
  DEVICE_METHOD const T* run(int key) const {
    return first + (int64_t)key * pitch;
  }

  // Loads piece i from place(i), as load_row_piece does. Keys from `end` on may hold NaN, so they
  // repeat the last live one, and must be masked. So must any that lie KEYS or more from the first.
  template <bool ALIGNED, int KEYS, int N, typename Place>
  DEVICE_METHOD void load(int first_key, int end, Piece<T> (&pieces)[N], Place place) const {
    UNROLL for (int i = 0; i < N; ++i) {
      PiecePlace at = place(i);
      pieces[i] = load_row_piece<ALIGNED>(run(first_key), min(at.key, end - 1 - first_key), pitch,
                                          size, at.channel);
    }
  }
};

// In any storage, though in codes only if DECODES. Most steps lie within one block of plain
// elements, and after one look at the table are read as those of a KvHead are.
template <typename T, bool DECODES = true>
struct GeneralKvHead {
  static constexpr bool IS_GENERAL = true;
  const brolly_kv_storage_t& storage;
  const uint8_t* first;
  int pitch;
  int size;
  int sequence;
  int head;
  bool of_values;

  DEVICE GeneralKvHead of(const brolly_sdpa_t& a, const brolly_kv_view_t& view, bool of_values,
                          brolly_query_tile_t tile, int size) {
    int head = brolly_tile_kv_head(&view, tile);
    int64_t offset = brolly_kv_offset(&view, tile.origin, head, 0);
    int64_t bytes = DECODES ? brolly_kv_bytes(&a.storage, a.type, offset) : offset * sizeof(T);
    return {
        a.storage, (const uint8_t*)view.data + bytes, view.row_stride, size, tile.sequence, head,
        of_values};
  }

  DEVICE_METHOD bool is_coded() const {
    return DECODES && storage.coding != BROLLY_KV_PLAIN;
  }

  DEVICE_METHOD bool is_plain_run(int first_key, int count) const {
    return !is_coded() && brolly_kv_run(&storage, first_key, count) == count;
  }

  DEVICE_METHOD int slot(int key) const {
    return brolly_kv_slot(&storage, sequence, key);
  }

  // Of plain elements.
  DEVICE_METHOD KvHead<T> from_slot(int slot) const {
    return {(const T*)first + (int64_t)slot * pitch, pitch, size};
  }

  // A channel past the row's end repeats its last piece, here and in `decode`.
  DEVICE_METHOD uint2 load_codes(int slot, int channel) const {
    int64_t at = (int64_t)slot * pitch + min(channel, size - PIECE);
    if (storage.coding != BROLLY_KV_INT4) return *(const uint2*)(first + at);
    return (uint2){*(const uint32_t*)(first + (at >> 1)), 0};
  }

  DEVICE_METHOD Piece<T> decode(uint2 codes, int channel) const {
    brolly_kv_coding_t coding = storage.coding;
    // Each word gets two codes: those of channels 0 and 2, 1 and 3, 4 and 6, 5 and 7 of bytes; or
    // 0 and 4, 1 and 5, 2 and 6, 3 and 7 of nibbles.
    bool is_nibbles = coding == BROLLY_KV_INT4;
    uint4 pairs = is_nibbles ? codes.xxxx >> (uint4){0, 4, 8, 12} & 0x000f000f
                             : codes.xxyy >> (uint4){0, 8, 0, 8} & 0x00ff00ff;
    UNROLL for (int i = 0; i < 4; ++i) pairs[i] = brolly_kv_halves(coding, pairs[i]);
    float8 numbers = CONVERT(float8, BIT_CAST(half8, pairs)) - brolly_kv_bias(coding);
    numbers = is_nibbles ? numbers.s02461357 : numbers.s02134657;
    const float* scales = brolly_kv_scales(&storage, of_values, computed_here(head), size);
    bool is_per_channel = of_values ? storage.is_per_channel[1] : storage.is_per_channel[0];
    float8 factors =
        is_per_channel ? load_aligned(scales + min(channel, size - PIECE)) : (float8)*scales;
    return CONVERT(Piece<T>, numbers * brolly_kv_factor(coding) * factors);
  }

  template <bool ALIGNED, int KEYS, int N, typename Place>
  DEVICE_METHOD void load(int first_key, int end, Piece<T> (&pieces)[N], Place place) const {
    int count = min(end - first_key, KEYS);
    if (__builtin_expect(is_plain_run(first_key, count), 1)) {
      return from_slot(slot(first_key)).template load<ALIGNED, KEYS>(0, count, pieces, place);
    }
    uncommon_path();
    count = computed_here(count);
    int slots[N];
    UNROLL for (int i = 0; i < N; ++i) slots[i] = slot(first_key + min(place(i).key, count - 1));
    if (is_coded()) {
      uint2 codes[N];
      UNROLL for (int i = 0; i < N; ++i) {
        codes[i] = load_codes(slots[i], place(i).channel);
        pieces[i] = 0;
      }
      NO_UNROLL for (int i = 0; i < N; ++i) {
        shift_in(pieces, decode(shift_in(codes, codes[0]), place(i).channel));
      }
      return;
    }
    UNROLL for (int i = 0; i < N; ++i) {
      pieces[i] = load_row_piece<ALIGNED>(from_slot(slots[i]).first, 0, 0, size, place(i).channel);
    }
  }
};

// The kinds that rows name.
#define HEAD_DENSE KvHead
#define HEAD_GENERAL GeneralKvHead

template <typename Head>
DEVICE Head key_head(const brolly_sdpa_t& a, brolly_query_tile_t tile) {
  return Head::of(a, a.key, false, tile, a.head_size);
}

template <typename Head>
DEVICE Head value_head(const brolly_sdpa_t& a, brolly_query_tile_t tile) {
  return Head::of(a, a.value, true, tile, a.value_size);
}

#endif  // BROLLY_KERNELS_ATTENTION_KV_HEAD_H_
