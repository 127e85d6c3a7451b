// Writing and reading the packed layout of kernels/gemm/cpu_args.h, in plain C.
#include <string.h>

#include "kernels/arch/scalar.h"
#include "kernels/gemm/cpu_args.h"

// Four nibbles become four bytes.
static uint32_t spread_nibbles(uint32_t nibbles) {
  uint32_t pairs = (nibbles | nibbles << 8) & 0x00ff00ffU;
  return (pairs | pairs << 4) & 0x0f0f0f0fU;
}

static void pack_unit(const uint8_t* source, int bits, uint32_t* out_words) {
  uint32_t words[2];
  if (bits == 4) {
    memcpy(words, source, sizeof(words[0]));
    out_words[0] = spread_nibbles(words[0] & 0xffffU) | spread_nibbles(words[0] >> 16) << 4;
    return;
  }
  memcpy(words, source, sizeof(words));
  out_words[0] = (words[0] & 0x0f0f0f0fU) | (words[1] << 4 & 0xf0f0f0f0U);
  out_words[BROLLY_PANEL_LANES] = (words[0] >> 4 & 0x0f0f0f0fU) | (words[1] & 0xf0f0f0f0U);
}

static void copy_element(void* to, int64_t to_index, const void* from, int64_t from_index,
                         brolly_type_t type) {
  if (type != BROLLY_TYPE_F32) {
    ((uint16_t*)to)[to_index] = ((const uint16_t*)from)[from_index];
  } else {
    ((uint32_t*)to)[to_index] = ((const uint32_t*)from)[from_index];
  }
}

// One lane of a panel: a row of a matrix, counted from the start of the run.
typedef struct lane_t {
  int64_t index;
  const brolly_weight_rows_t* source;
  int64_t row;
} lane_t;

static void pack_block(const brolly_weight_format_t* format, const brolly_panels_t* panels,
                       lane_t lane, int64_t block, uint8_t* out_block) {
  int bits = format->bits;
  int64_t source_block = lane.row * panels->blocks + block;
  copy_element(out_block, lane.index, lane.source->scales, source_block, format->type);
  if (format->has_zero_points) {
    int64_t row_start = lane.row * brolly_ceil_div(panels->blocks * bits, 8);
    int byte = lane.source->zero_points[row_start + block * bits / 8];
    out_block[panels->zeros_offset + lane.index] = byte >> (block * bits % 8) & ((1 << bits) - 1);
  }
  int64_t units = format->block / BROLLY_CPU_UNIT_COLUMNS;
  const uint8_t* values = (const uint8_t*)lane.source->values + source_block * units * bits;
  for (int64_t unit = 0; unit < units; ++unit) {
    uint32_t* words = (uint32_t*)(out_block + panels->units_offset + unit * panels->unit_bytes);
    pack_unit(values + unit * bits, bits, words + lane.index);
  }
}

// A block packs one panel, a stretch of columns at a time so that its writes stay in the cache.
CPU_KERNEL(cpu_pack) {
  enum { STRETCH = 32 };
  const brolly_pack_t* pack = arguments;
  const brolly_weight_format_t* format = &pack->format;
  brolly_panels_t panels = brolly_panels_of(format);
  int64_t first_row = block->index[0] * panels.rows;
  int64_t rows = brolly_min(panels.rows, pack->row_count - first_row);
  uint8_t* panel =
      (uint8_t*)pack->packed + (pack->first_row + first_row) / panels.rows * panels.bytes;
  if (rows < panels.rows) memset(panel, 0, (size_t)panels.bytes);

  int64_t steps = format->bits ? panels.blocks : format->k;
  for (int64_t start = 0; start < steps; start += STRETCH) {
    for (int64_t index = 0; index < BROLLY_PANEL_LANES; ++index) {
      if (index % panels.rows >= rows) continue;
      lane_t lane = {index, &pack->source[index / panels.rows], first_row + index % panels.rows};
      for (int64_t step = start; step < brolly_min(start + STRETCH, steps); ++step) {
        if (format->bits) {
          pack_block(format, &panels, lane, step, panel + step * panels.block_bytes);
        } else {
          copy_element(panel, step * BROLLY_PANEL_LANES + index, lane.source->values,
                       lane.row * pack->row_stride + step * pack->column_stride, format->type);
        }
      }
    }
  }
}

static void unpack_block(const brolly_weight_format_t* format, const brolly_panels_t* panels,
                         const uint8_t* block, int64_t lane, int64_t columns, void* out_values) {
  float scale = brolly_load_float(block, lane, format->type);
  int zero = format->has_zero_points ? block[panels->zeros_offset + lane] : 1 << (format->bits - 1);
  for (int64_t column = 0; column < columns; ++column) {
    const uint8_t* unit =
        block + panels->units_offset + column / BROLLY_CPU_UNIT_COLUMNS * panels->unit_bytes;
    const uint32_t* words = (const uint32_t*)unit + lane;
    int shift = brolly_nibble_shift((int)(column % BROLLY_CPU_UNIT_COLUMNS));
    uint32_t value = words[0] >> shift & 15;
    if (format->bits == 8) value |= (words[BROLLY_PANEL_LANES] >> shift & 15) << 4;
    brolly_store_float(out_values, column, format->type, (float)((int)value - zero) * scale);
  }
}

static void unpack_row(const brolly_lookup_t* lookup, int64_t row, char* out_row) {
  const brolly_weight_format_t* format = &lookup->format;
  brolly_panels_t panels = brolly_panels_of(format);
  const uint8_t* panel = (const uint8_t*)lookup->packed + row / panels.rows * panels.bytes;
  int64_t lane = row % panels.rows;
  for (int64_t column = 0; !format->bits && column < format->k; ++column) {
    copy_element(out_row, column, panel, column * BROLLY_PANEL_LANES + lane, format->type);
  }
  for (int64_t block = 0; block < panels.blocks; ++block) {
    int64_t start = block * format->block;
    unpack_block(format, &panels, panel + block * panels.block_bytes, lane,
                 brolly_min(format->block, format->k - start),
                 out_row + start * brolly_type_size(format->type));
  }
}

CPU_KERNEL(cpu_lookup) {
  const brolly_lookup_t* lookup = arguments;
  int64_t row_bytes = (int64_t)lookup->format.k * brolly_type_size(lookup->format.type);
  brolly_range_t range = brolly_block_range(lookup->count, block, 0);
  for (int64_t i = range.start; i < range.end; ++i) {
    int64_t index = lookup->index_type == BROLLY_TYPE_I64 ? ((const int64_t*)lookup->indices)[i]
                                                          : ((const int32_t*)lookup->indices)[i];
    unpack_row(lookup, brolly_checked_index(lookup->fault, index, lookup->format.n),
               (char*)lookup->y + i * row_bytes);
  }
}
