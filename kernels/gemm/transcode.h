// One thread's share of a transcoded row, on the CPU or a GPU.
#ifndef BROLLY_KERNELS_GEMM_TRANSCODE_H_
#define BROLLY_KERNELS_GEMM_TRANSCODE_H_

#include "kernels/arch/element.h"
#include "kernels/gemm/transcode_args.h"

typedef struct stored_row_t {
  brolly_weight_rows_t source;
  int64_t matrix;
  int64_t in_matrix;
  int64_t index;  // among all the staged rows
  bool exists;
} stored_row_t;

DEVICE stored_row_t find_stored_row(const brolly_transcode_t* a, int64_t row) {
  const brolly_stored_format_t* s = &a->stored;
  int64_t matrix = s->packed_rows ? quotient(row, s->packed_rows) : 0;
  row -= matrix * s->packed_rows;
  bool is_apart = s->pairing == BROLLY_PAIRING_APART;
  bool is_up = row & 1;
  bool exists = !s->packed_rows || row < (int64_t)s->rows << is_apart;
  if (s->pairing != BROLLY_PAIRING_NONE) row = row / 2 + (is_up && !is_apart ? s->rows / 2 : 0);
  brolly_weight_rows_t gate = a->source[0];
  brolly_weight_rows_t up = a->source[1];
  stored_row_t found = {is_apart && is_up ? up : gate, matrix, row, matrix * s->rows + row, exists};
  return found;
}

DEVICE uint32_t read_field(const void* fields, int64_t index, int bits) {
  return (uint32_t)((const uint8_t*)fields)[index * bits >> 3] >> (index * bits & 7) &
         ((1u << bits) - 1);
}

// In codes, from the start of the row's matrix.
DEVICE int64_t code_place(const brolly_stored_format_t* s, int64_t row, uint32_t column,
                          brolly_code_order_t order, int bits) {
  if (order == BROLLY_ORDER_ROWS) return row * s->row_length + column;
  if (order == BROLLY_ORDER_COLUMNS) return (int64_t)column * s->rows + row;
  uint32_t word_codes = 16u >> bits / 4;
  uint32_t j = column & (4 * word_codes - 1);
  column += j % 8 / 2 * word_codes + j % 2 * word_codes / 2 + j / 8 - j;
  if (order == BROLLY_ORDER_SM90) return row * s->row_length + column;
  uint32_t turns = word_codes / 2;
  int64_t turn = row & (turns - 1);
  return (row - turn) * s->row_length + (column / 64 * turns + turn) * 64 + column % 64;
}

DEVICE uint32_t read_stored_code(const brolly_stored_format_t* s, const stored_row_t* row,
                                 int column, brolly_code_order_t order, int bits) {
  int64_t place = code_place(s, row->in_matrix, (uint32_t)column, order, bits);
  return read_field(row->source.values, row->matrix * s->rows * s->row_length + place, bits);
}

DEVICE int stored_blocks(const brolly_transcode_t* a) {
  return a->stored.block ? (a->format.k - 1) / a->stored.block + 1 : 1;
}

DEVICE float read_stored_scale(const brolly_transcode_t* a, const stored_row_t* row, int block) {
  int64_t at = row->index * stored_blocks(a) + block;
  if (a->stored.kind == BROLLY_CODES_INTEGER) {
    return load_float(row->source.scales, a->stored.scale_type, at);
  }
  uint32_t byte = ((const uint8_t*)row->source.scales)[at];
  if (a->stored.kind == BROLLY_CODES_MXFP4) {
    return byte == 255 ? __builtin_nanf("") : float_from_bits(byte ? byte << 23 : 1u << 22);
  }
  if ((byte & 127) == 127) return __builtin_nanf("");
  return float_from_f16((uint16_t)((byte & 128) << 8 | (byte & 127) << 7)) * 256;
}

DEVICE float read_stored_zero(const brolly_transcode_t* a, const stored_row_t* row, int block) {
  const brolly_stored_format_t* s = &a->stored;
  const uint8_t* zeros = row->source.zero_points;
  if (!zeros) return (float)(1 << (s->bits - 1));
  if (s->zero_type != BROLLY_TYPE_U8) {
    return load_float(zeros, s->zero_type, row->index * stored_blocks(a) + block);
  }
  if (s->zeros_span_rows) {
    zeros += row->matrix * ((s->rows * s->bits + 7) / 8);
    return (float)read_field(zeros, row->in_matrix, s->bits);
  }
  zeros += row->index * ((stored_blocks(a) * s->bits + 7) / 8);
  return (float)read_field(zeros, block, s->bits);
}

DEVICE uint32_t widen_code(const brolly_transcode_t* a, uint32_t code) {
  if (a->stored.bits == 2) return a->format.has_zero_points ? code : code + 6;
  if (a->stored.bits == a->format.bits) return code;
  uint32_t doubled = 0xc8643210u >> code % 8 * 4 & 15;
  return code < 8 ? 128 + doubled : 128 - doubled;
}

DEVICE uint32_t transcode_word(const brolly_transcode_t* a, const stored_row_t* row, int first) {
  const brolly_stored_format_t* s = &a->stored;
  int bits = a->format.bits;
  int count = bits == 4 ? 8 : 4;
  uint32_t word = 0;
  // Most weights are in one of the first two forms, and the CPU would be slow on the general one.
  if (!a->column_map && s->bits == bits && s->row_length % 8 == 0 && first < s->row_length) {
    if (s->order == BROLLY_ORDER_ROWS) {
      return (
          (const uint32_t*)row->source.values)[(row->index * s->row_length + first) * bits / 32];
    }
    if (s->order == BROLLY_ORDER_SM80 && bits == 4) {
      for (int i = 0; i < 8; ++i) {
        word |= read_stored_code(s, row, (first & ~7) | i, BROLLY_ORDER_SM80, 4) << 4 * i;
      }
      return word;
    }
  }
  KEEP_ROLLED for (int i = 0; i < count && first + i < a->format.k; ++i) {
    int column = a->column_map ? a->column_map[first + i] : first + i;
    word |= widen_code(a, read_stored_code(s, row, column, s->order, s->bits)) << i * bits;
  }
  return word;
}

DEVICE float transcode_value(const brolly_transcode_t* a, const stored_row_t* row, int column) {
  const brolly_stored_format_t* s = &a->stored;
  if (!s->bits) {
    return load_float(row->source.values, s->scale_type, row->index * s->row_length + column);
  }
  int block = a->column_map ? a->column_map[column] : column / s->block;
  float code = (float)read_stored_code(s, row, column, s->order, s->bits);
  return (code - read_stored_zero(a, row, block)) * read_stored_scale(a, row, block);
}

DEVICE void transcode_item(const brolly_transcode_t* a, int64_t item) {
  const brolly_weight_format_t* format = &a->format;
  int64_t index = quotient(item, a->threads);
  int thread = (int)(item - index * a->threads);
  stored_row_t row = find_stored_row(a, index);
  char* values = (char*)a->values + index * a->bytes.values;
  if (!format->bits) {
    KEEP_ROLLED for (int column = thread; column < format->k; column += a->threads) {
      store_float(values, format->type, column, row.exists ? transcode_value(a, &row, column) : 0);
    }
    return;
  }
  int word_codes = format->bits == 4 ? 8 : 4;
  KEEP_ROLLED for (int i = thread; i < a->bytes.values / 4; i += a->threads) {
    ((uint32_t*)values)[i] = row.exists ? transcode_word(a, &row, i * word_codes) : 0;
  }
  int blocks = (format->k - 1) / format->block + 1;
  int block_step = a->stored.block != 0;
  KEEP_ROLLED for (int i = thread; i < blocks; i += a->threads) {
    store_float(a->scales, format->type, index * blocks + i,
                row.exists ? read_stored_scale(a, &row, i * block_step) : 0);
  }
  int byte_codes = word_codes / 4;
  KEEP_ROLLED for (int i = thread; i < a->bytes.zero_points; i += a->threads) {
    uint32_t byte = 0;
    KEEP_ROLLED for (int j = 0; row.exists && j < byte_codes && i * byte_codes + j < blocks; ++j) {
      byte |= (uint32_t)read_stored_zero(a, &row, (i * byte_codes + j) * block_step) << 4 * j;
    }
    a->zero_points[index * a->bytes.zero_points + i] = (uint8_t)byte;
  }
}

#endif  // BROLLY_KERNELS_GEMM_TRANSCODE_H_
