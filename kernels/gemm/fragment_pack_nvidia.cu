// Writes the packed layout of kernels/gemm/fragment_args.h, and reads single rows back from it.
#include "kernels/arch/bfloat.h"
#include "kernels/gemm/fragment_args.h"
#include "kernels/gemm/fragment_codec.h"

DEVICE int stored_bits(const brolly_weight_format_t& format) {
  return format.bits ? format.bits : 16;
}

// Where a lane's value lies, in bits from the start of the unit. `element` counts through the eight
// values of the step's operand.
DEVICE int bit_position(int bits, int lane, int step, int element) {
  int place = bits == 4 ? element / 2 + element % 2 * 4 : element;
  int in_lane = (step * 8 + place) * bits;
  return (in_lane / 128 * 32 + lane) * 128 + in_lane % 128;
}

// One row of a source, or padding.
struct source_row_t {
  brolly_weight_rows_t source;
  int64_t index;
  bool exists;
};

DEVICE source_row_t find_source_row(const brolly_pack_t& p, int tile, int g, int lower) {
  int index = brolly_fragment_row(tile, g, lower) >> p.format.gated;
  return {p.format.gated && lower ? p.source[1] : p.source[0], index, index < p.row_count};
}

DEVICE int blocks_in_row(const brolly_weight_format_t& format) {
  return (format.k - 1) / format.block + 1;
}

template <int BITS>
DEVICE uint32_t read_field(const void* row, int64_t index) {
  const uint8_t* bytes = (const uint8_t*)row;
  return BITS == 4 ? bytes[index / 2] >> (index % 2 * 4) & 15 : bytes[index];
}

template <int BITS>
DEVICE void pack_values(const brolly_pack_t& p, const source_row_t rows[2], int first_column,
                        unsigned char* unit) {
  int64_t row_stride =
      BITS == 16 ? p.row_stride : (int64_t)blocks_in_row(p.format) * p.format.block;
  uint4 vectors[BITS / 2] = {};
  UNROLL for (int i = 0; i < 64; i++) {
    int step = i / 8;
    int element = i % 8;
    const source_row_t& row = rows[element / 2 % 2];
    int column = first_column + step * 16 + element / 4 * 8 + lane_index() % 4 * 2 + element % 2;
    if (!row.exists || column >= p.format.k) continue;
    int64_t start = row.index * row_stride;
    uint32_t value = BITS == 16
                         ? ((const uint16_t*)row.source.values)[start + column * p.column_stride]
                         : read_field<BITS>(row.source.values, start + column);
    int position = bit_position(BITS, 0, step, element);
    vectors[position / 4096][position % 128 / 32] |= value << position % 32;
  }
  UNROLL for (int i = 0; i < BITS / 2; i++)((uint4*)unit)[i * 32 + lane_index()] = vectors[i];
}

// Padding gets a scale of zero.
template <int BITS>
DEVICE void pack_groups(const brolly_unit_pack_t& a, const source_row_t rows[2], int first_column,
                        unsigned char* unit) {
  const brolly_weight_format_t& format = a.pack.format;
  int pair = lane_index() >> a.layout.group_shift;
  if (pair << a.layout.group_shift != lane_index()) return;
  int column = first_column + lane_index() % 4 * 32;
  int blocks = blocks_in_row(format);
  int block = column / format.block;
  uint32_t scales = 0;
  uint32_t zeros = 0;
  UNROLL for (int lower = 0; lower < 2; lower++) {
    const source_row_t& row = rows[lower];
    if (!row.exists || column >= format.k) continue;
    scales |= (uint32_t)((const uint16_t*)row.source.scales)[row.index * blocks + block]
              << lower * 16;
    if (!format.has_zero_points) continue;
    const uint8_t* row_zeros = row.source.zero_points + row.index * ((blocks * BITS + 7) / 8);
    zeros |= read_field<BITS>(row_zeros, block) << lower * BITS;
  }
  ((uint32_t*)(unit + scales_offset(BITS)))[pair] = scales;
  if (!format.has_zero_points) return;
  unsigned char* packed_zeros = unit + zeros_offset(BITS, a.layout.group_shift);
  if (BITS == 4) {
    packed_zeros[pair] = (uint8_t)zeros;
  } else {
    ((uint16_t*)packed_zeros)[pair] = (uint16_t)zeros;
  }
}

// A wave packs a unit: x counts tiles from the run's first, and y runs of units.
KERNEL(unit_pack, BROLLY_UNIT_PACK_THREADS, 1, const brolly_unit_pack_t a) {
  begin_kernel();
  const brolly_pack_t& p = a.pack;
  int unit_index = block_y() * (BROLLY_UNIT_PACK_THREADS / 32) + wave_index();
  if (unit_index >= a.layout.units) return;
  int g = lane_index() / 4;
  source_row_t rows[2] = {find_source_row(p, block_x(), g, 0), find_source_row(p, block_x(), g, 1)};
  int64_t tile = p.first_row / (p.format.gated ? 8 : 16) + block_x();
  unsigned char* unit =
      (unsigned char*)p.packed + (tile * a.layout.units + unit_index) * a.layout.unit_bytes;
  int first_column = unit_index * BROLLY_UNIT_COLUMNS;
  if (p.format.bits == 4) {
    pack_values<4>(p, rows, first_column, unit);
    pack_groups<4>(a, rows, first_column, unit);
  } else if (p.format.bits == 8) {
    pack_values<8>(p, rows, first_column, unit);
    pack_groups<8>(a, rows, first_column, unit);
  } else {
    pack_values<16>(p, rows, first_column, unit);
  }
}

// The bits of a 16-bit float.
DEVICE uint16_t read_weight(const brolly_unit_lookup_t& a, int row, int column) {
  const brolly_weight_format_t& format = a.lookup.format;
  auto [tile, g, lower] = brolly_fragment_place(row);
  int64_t unit_index = (int64_t)tile * a.layout.units + column / BROLLY_UNIT_COLUMNS;
  const unsigned char* unit =
      (const unsigned char*)a.lookup.packed + unit_index * a.layout.unit_bytes;
  int bits = stored_bits(format);
  int element = column / 8 % 2 * 4 + lower * 2 + column % 2;
  int position = bit_position(bits, g * 4 + column % 8 / 2, column / 16 % 8, element);
  if (bits == 16) return ((const uint16_t*)unit)[position / 16];

  int mask = (1 << bits) - 1;
  int value = unit[position / 8] >> position % 8 & mask;
  int field = ((g * 4 + column / 32 % 4) >> a.layout.group_shift) * 2 + lower;
  int zero = 1 << (bits - 1);
  if (format.has_zero_points) {
    zero = unit[zeros_offset(bits, a.layout.group_shift) + field * bits / 8] >> field * bits % 8 &
           mask;
  }
  uint16_t scale = ((const uint16_t*)(unit + scales_offset(bits)))[field];
  float code = (float)(value - zero);
  if (format.type == BROLLY_TYPE_BF16) return bf16_from_float(code * float_from_bf16(scale));
  return BIT_CAST(uint16_t, (half)(code * (float)BIT_CAST(half, scale)));
}

// A thread reads four values: x counts indices, and y runs of columns.
KERNEL(unit_lookup, BROLLY_UNIT_PACK_THREADS, 4, const brolly_unit_lookup_t a) {
  begin_kernel();
  const brolly_lookup_t& l = a.lookup;
  int first_column = (block_y() * BROLLY_UNIT_PACK_THREADS + thread_index()) * 4;
  if (first_column >= l.format.k) return;
  int64_t index = l.index_type == BROLLY_TYPE_I64 ? ((const int64_t*)l.indices)[block_x()]
                                                  : ((const int32_t*)l.indices)[block_x()];
  int row = (int)brolly_checked_index(l.fault, index, l.format.n);
  uint16_t values[4];
  UNROLL for (int i = 0; i < 4; i++) values[i] = read_weight(a, row, first_column + i);
  uint16_t* y = (uint16_t*)l.y + (int64_t)block_x() * l.format.k + first_column;
  UNROLL for (int i = 0; i < 4; i++) y[i] = values[i];
}
