// Packs weights into the row-major layout.
#include "kernels/gemm/row_major_args.h"
#include "kernels/gemm/row_major_codec.h"

// Moves each column of a word from ONNX's place to that of brolly_row_layout_t.
template <int BITS>
DEVICE uint32_t pair_up(uint32_t word) {
  uint32_t paired = 0;
  UNROLL for (int i = 0; i < 32 / BITS; ++i) {
    paired |= (word >> (i * BITS) & ((1u << BITS) - 1)) << (i / 2 * BITS + i % 2 * 16);
  }
  return paired;
}

template <typename T>
DEVICE void copy_padded(const T* from, int64_t stride, int count, T* to, int padded_count) {
  NO_UNROLL for (int i = thread_index(); i < padded_count; i += THREADS) {
    to[i] = i < count ? from[i * stride] : 0;
  }
}

// T is an integer as wide as the weight's type.
template <typename T>
DEVICE void pack_row(const brolly_pack_t& pack, const brolly_row_layout_t& layout,
                     brolly_weight_rows_t source, int64_t from, int64_t to) {
  uint8_t* packed = (uint8_t*)pack.packed;
  uint8_t* values = packed + to * layout.row_bytes;
  int bits = pack.format.bits;
  if (!bits) {
    return copy_padded((const T*)source.values + from * pack.row_stride, pack.column_stride,
                       pack.format.k, (T*)values, layout.columns);
  }

  int blocks = ((pack.format.k - 1) >> layout.block_shift) + 1;
  int64_t words = ((int64_t)blocks << layout.block_shift) * bits / 32;
  const uint32_t* source_words = (const uint32_t*)source.values + from * words;
  NO_UNROLL for (int i = thread_index(); i < layout.row_bytes / 4; i += THREADS) {
    uint32_t word = i < words ? source_words[i] : 0;
    ((uint32_t*)values)[i] = bits == 4 ? pair_up<4>(word) : pair_up<8>(word);
  }
  copy_padded((const T*)source.scales + from * blocks, 1, blocks,
              (T*)(packed + layout.scales_offset) + to * layout.row_blocks, layout.row_blocks);
  if (layout.row_zero_point_bytes) {
    int bytes = divide_up(blocks * bits, 8);
    copy_padded(source.zero_points + from * bytes, 1, bytes,
                packed + layout.zero_points_offset + to * layout.row_zero_point_bytes,
                layout.row_zero_point_bytes);
  }
}

// Block y is 1 for the up matrix of a gated weight.
KERNEL(pack_rows, THREADS, 4, const brolly_row_pack_t arguments) {
  begin_kernel();
  const brolly_pack_t& pack = arguments.pack;
  brolly_weight_rows_t gate = pack.source[0];
  brolly_weight_rows_t up = pack.source[1];
  brolly_weight_rows_t source = block_y() ? up : gate;
  for (int64_t row = block_x(); row < pack.row_count; row += arguments.blocks) {
    int64_t packed_row = (pack.first_row + row) * (pack.format.gated ? 2 : 1) + block_y();
    if (pack.format.type != BROLLY_TYPE_F32) {
      pack_row<uint16_t>(pack, arguments.layout, source, row, packed_row);
    } else {
      pack_row<uint32_t>(pack, arguments.layout, source, row, packed_row);
    }
  }
}
