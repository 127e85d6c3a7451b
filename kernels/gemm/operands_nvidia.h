// The operands of the GEMMs that copy asynchronously to NVIDIA's tensor cores.
//
// b is the instructions' first operand, which is the one that wgmma takes from registers, so a
// weight can be dequantised on its way. A wave takes a band of 32 of its lines as two tiles, in the
// order of brolly_fragment_row. Every operand has
//   bytes(g)               its share of a stage of shared memory
//   start(stage)           begins to copy the next DEPTH columns there
//   read(stage, step, out) gives the wave's fragments of 16 of those columns; steps come in order
#ifndef BROLLY_KERNELS_GEMM_OPERANDS_NVIDIA_H_
#define BROLLY_KERNELS_GEMM_OPERANDS_NVIDIA_H_

#include "kernels/gemm/fragment_codec.h"
#include "kernels/gemm/loaders.h"

template <bool CONDITION, typename Yes, typename No>
struct Choose {
  using Type = Yes;
};

template <typename Yes, typename No>
struct Choose<false, Yes, No> {
  using Type = No;
};

// How a block's waves divide a tile of M x N x DEPTH. SLICES waves share each sum, and COPIERS
// threads fill the stages.
//
// float32 is split (split.h), and both operands then pass for bf16 matrices with twice the columns.
// a is split where it lies in shared memory, and b in registers.
template <typename Element, brolly_loader_t LOADER_, int M_, int N_, int DEPTH_, int WAVE_M_,
          int SLICES_, int COPIERS_>
struct Tiling {
  static constexpr bool IS_SPLIT = __is_same(Element, float);
  using Output = Element;
  using T = typename Choose<IS_SPLIT, bfloat, Element>::Type;
  static constexpr brolly_loader_t LOADER = LOADER_;
  static constexpr int M = M_, N = N_, DEPTH = DEPTH_ << IS_SPLIT, WAVE_M = WAVE_M_;
  static constexpr int SLICES = SLICES_, COPIERS = COPIERS_;
  static constexpr int BANDS = N / BROLLY_BAND_ROWS;
  static constexpr int SLICE_WAVES = BANDS * (M / WAVE_M);
  static constexpr int STEPS = DEPTH / 16 / SLICES;  // of a wave, in each stage
  static constexpr bool IS_FP4 = LOADER == BROLLY_LOADER_PACKED_FP4;
  static constexpr int BITS = LOADER == BROLLY_LOADER_PACKED_Q4 || IS_FP4 ? 4
                              : LOADER == BROLLY_LOADER_PACKED_Q8         ? 8
                                                                          : 16;
  static constexpr bool IS_PACKED = LOADER >= BROLLY_LOADER_PACKED;

  // multiply_tiles' results for each of the band's tiles, and each eight rows of the wave.
  using Sums = float4[2][WAVE_M / 8];

  DEVICE int band(unsigned wave) {
    return (int)(wave % BANDS);
  }

  DEVICE int wave_row(unsigned wave) {
    return M == WAVE_M ? 0 : (int)(wave % SLICE_WAVES / BANDS * WAVE_M);
  }

  DEVICE int slice(unsigned wave) {
    return SLICES == 1 ? 0 : (int)(wave / SLICE_WAVES);
  }

  // Of the lane's first sum within the tile.
  DEVICE int lane_row(int wave) {
    return wave_row(wave) + lane_index() % 4 * 2;
  }

  DEVICE int lane_column(int wave) {
    return band(wave) * BROLLY_BAND_ROWS + lane_index() / 4 * 4;
  }

  using Pattern = RowPattern<2, 8>;

  // The lane's four adjacent sums in each of its rows.
  DEVICE void gather_rows(const Sums& sums, float4 (&rows)[WAVE_M / 4]) {
    UNROLL for (int i = 0; i < WAVE_M / 4; ++i) {
      UNROLL for (int j = 0; j < 4; ++j) rows[i][j] = sums[j / 2][i / 2][j % 2 * 2 + i % 2];
    }
  }
};

// A tile of 16-bit elements in shared memory. Rows of over 128 bytes go on in further parts. Each
// 128 bytes permute their pieces by bits of the row, so that the eight rows that are read together,
// which are 1 << KEY_SHIFT apart, fall on different banks. With no shift that is wgmma's swizzle.
template <int ROWS, int COLUMNS, int KEY_SHIFT>
struct Swizzle {
  static constexpr int ROW_BYTES = COLUMNS < 64 ? COLUMNS * 2 : 128;

  DEVICE constexpr unsigned offset(unsigned row, unsigned piece) {
    return piece / 8 * ROWS * 128 +
           ((row * ROW_BYTES + piece % 8 * 16) ^ (row >> KEY_SHIFT) % 8 * 16);
  }

  // Further on by constants, whose addition must not carry into the bits that permute.
  DEVICE unsigned moved(unsigned from, unsigned rows, unsigned pieces) {
    return (from ^ offset(rows, pieces) % 128) + offset(rows, pieces) / 128 * 128;
  }
};

// Copies an operand that is not packed. Its tile lies as it does in memory.
template <typename Tiles, Operand OPERAND, bool TRANSPOSED>
struct CopiedOperand {
  using T = typename Tiles::T;
  static constexpr bool IS_TRANSPOSED = TRANSPOSED;
  static constexpr int LINES = OPERAND == OPERAND_A ? Tiles::M : Tiles::N;
  static constexpr int ROWS = TRANSPOSED ? Tiles::DEPTH : LINES;
  static constexpr int COLUMNS = TRANSPOSED ? LINES : Tiles::DEPTH;
  static constexpr unsigned ROW_PIECES = COLUMNS / PIECE;
  static constexpr int ROW_STEP = Tiles::COPIERS / ROW_PIECES;
  static constexpr int LOADS = (ROWS + ROW_STEP - 1) / ROW_STEP;

  // A band's lines are read in fours, and a's rows of 64 bytes lie two to each 128.
  using Layout = Swizzle < ROWS, COLUMNS, OPERAND == OPERAND_B ? (TRANSPOSED ? 0 : 2) : COLUMNS<64>;

  int row;
  unsigned target;
  Loader<T, Tiles::LOADER, OPERAND, LOADS, Tiles::DEPTH> loader;

  // The halves of a piece of float32 go where its high parts and its low ones will be.
  DEVICE unsigned place_of(unsigned piece) {
    return Tiles::IS_SPLIT && OPERAND == OPERAND_A ? piece / 2 + piece % 2 * ROW_PIECES / 2 : piece;
  }

  DEVICE_METHOD CopiedOperand(const brolly_gemm_t& g, const Job& job, unsigned copier)
      : row((int)(copier / ROW_PIECES)),
        target(Layout::offset(row, place_of(copier % ROW_PIECES))),
        loader(make_loader<T, Tiles::LOADER, OPERAND, LOADS, Tiles::DEPTH>(
            g, job, TRANSPOSED, TRANSPOSED ? copier % ROW_PIECES * PIECE : row,
            TRANSPOSED ? row : copier % ROW_PIECES * PIECE, ROW_STEP)) {}

  DEVICE int bytes(const brolly_gemm_t&) {
    return LINES * Tiles::DEPTH * 2;
  }

  DEVICE_METHOD void start(unsigned char* stage) {
    loader.step([&](int i, const T* at, bool exists) INLINED {
      if ((i + 1) * ROW_STEP > ROWS && row + i * ROW_STEP >= ROWS) return;
      copy_async(stage + Layout::moved(target, i * ROW_STEP, 0), at, exists);
    });
  }
};

template <typename Tiles, bool TRANSPOSED>
struct OperandA : CopiedOperand<Tiles, OPERAND_A, TRANSPOSED> {
  using Base = CopiedOperand<Tiles, OPERAND_A, TRANSPOSED>;
  using Layout = typename Base::Layout;

  unsigned own;

  DEVICE_METHOD OperandA(const brolly_gemm_t& g, const Job& job, int copier, int wave)
      : Base(g, job, copier) {
    int lane = lane_index();
    int line = Tiles::wave_row(wave) + lane / 16 * 8;
    int k = Tiles::slice(wave) * Tiles::STEPS * 16 + lane / 8 % 2 * 8;
    own = TRANSPOSED ? Layout::offset(k + lane % 8, line / PIECE)
                     : Layout::offset(line + lane % 8, k / PIECE);
  }

  // Each result is the second operands of two instructions.
  DEVICE_METHOD void read(const unsigned char* stage, int step,
                          uint4 (&out)[Tiles::WAVE_M / 16]) const {
    UNROLL for (int i = 0; i < Tiles::WAVE_M / 16; ++i) {
      out[i] = TRANSPOSED ? load_matrices_transposed(stage + Layout::moved(own, step * 16, i * 2))
                          : load_matrices(stage + Layout::moved(own, i * 16, step * 2));
    }
  }
};

// Fills half of a band's fragments from the lane's four lines of a transposed b at two adjacent k.
DEVICE void pair_up_lines(const void* even_k, const void* odd_k, int half_step, uint4 (&out)[2]) {
  uint2 even = *(const uint2*)even_k;
  uint2 odd = *(const uint2*)odd_k;
  UNROLL for (int line = 0; line < 4; ++line) {
    out[line / 2][half_step * 2 + line % 2] =
        permute_bytes(even[line / 2], odd[line / 2], line % 2 ? 0x7632 : 0x5410);
  }
}

template <typename Tiles, bool TRANSPOSED>
struct OperandB : CopiedOperand<Tiles, OPERAND_B, TRANSPOSED> {
  using Base = CopiedOperand<Tiles, OPERAND_B, TRANSPOSED>;
  using Layout = typename Base::Layout;

  unsigned own;

  DEVICE_METHOD OperandB(const brolly_gemm_t& g, const Job& job, int copier, int wave)
      : Base(g, job, copier) {
    int lane = lane_index();
    int band = Tiles::band(wave) * BROLLY_BAND_ROWS;
    int k = Tiles::slice(wave) * Tiles::STEPS * 16;
    own = TRANSPOSED ? Layout::offset(k + lane % 4 * 2, band / PIECE + lane / 8) + lane / 4 % 2 * 8
                     : Layout::offset(band + brolly_fragment_row(0, lane % 8, lane / 8 % 2),
                                      k / PIECE + lane / 16);
  }

  DEVICE_METHOD void read(const unsigned char* stage, int step, uint4 (&out)[2]) const {
    UNROLL for (int i = 0; i < 2; ++i) {
      if constexpr (TRANSPOSED) {
        pair_up_lines(stage + Layout::moved(own, step * 16 + i * 8, 0),
                      stage + Layout::moved(own, step * 16 + i * 8 + 1, 0), i, out);
      } else {
        out[i] = load_matrices(stage + Layout::moved(own, i * 2, step * 2));
      }
    }
  }
};

// A tile past the weight's end repeats the last one, and its sums are dropped.
DEVICE const unsigned char* find_tile(const brolly_gemm_t& g, const Job& job, int tile) {
  int64_t index = min(job.column / 16 + tile, g.units.tiles - 1);
  return (const unsigned char*)g.b.data + index * g.units.units * g.units.unit_bytes;
}

// Reads a packed weight from a stage that holds DEPTH columns of each tile, one after another. A
// quantised one comes in whole units.
template <typename Tiles>
struct PackedReader {
  static constexpr int BITS = Tiles::BITS;
  static constexpr bool IS_TRANSPOSED = false;
  static constexpr int TILES = Tiles::N / 16;
  static_assert(BITS == 16 || Tiles::DEPTH == BROLLY_UNIT_COLUMNS);

  const brolly_gemm_t& g;
  int own;
  UnitCursor<BITS, Tiles::IS_FP4, typename Tiles::T> cursors[2];

  DEVICE_METHOD PackedReader(const brolly_gemm_t& gemm, int wave)
      : g(gemm),
        own(Tiles::band(wave) * 2 * tile_bytes(gemm) + Tiles::slice(wave) * Tiles::STEPS * 512),
        cursors() {}

  DEVICE int tile_bytes(const brolly_gemm_t& gemm) {
    return BITS == 16 ? Tiles::DEPTH * 32 : gemm.units.unit_bytes;
  }

  DEVICE int bytes(const brolly_gemm_t& gemm) {
    return TILES * tile_bytes(gemm);
  }

  DEVICE_METHOD void read(const unsigned char* stage, int step, uint4 (&out)[2]) {
    if (BITS != 16 && !Tiles::IS_FP4 && step == 0 && g.units.has_zero_points) {
      UNROLL for (int t = 0; t < 2; ++t) {
        cursors[t].load_zeros(stage + own + t * tile_bytes(g), g.units.group_shift);
      }
    }
    UNROLL for (int t = 0; t < 2; ++t) {
      out[t] = cursors[t].read(stage + own + t * tile_bytes(g), step, g.units.group_shift);
    }
  }
};

template <typename A, typename B>
struct OperandPair {
  using First = A;
  using Second = B;
};

// Calls body(OperandPair) with the types that suit the way in which the operands lie.
// `Packed` is b's type if it is a packed weight.
template <typename Tiles, typename Packed, typename Body>
DEVICE void with_operands(const brolly_gemm_t& g, Body body) {
  using Plain = OperandA<Tiles, false>;
  if constexpr (Tiles::IS_PACKED) {
    body(OperandPair<Plain, Packed>{});
  } else if constexpr (Tiles::LOADER == BROLLY_LOADER_IM2COL || Tiles::IS_SPLIT) {
    body(OperandPair<Plain, OperandB<Tiles, false>>{});
  } else if (!g.a.is_transposed && !g.b.is_transposed) {
    body(OperandPair<Plain, OperandB<Tiles, false>>{});
  } else if (!g.a.is_transposed) {
    body(OperandPair<Plain, OperandB<Tiles, true>>{});
  } else if (!g.b.is_transposed) {
    body(OperandPair<OperandA<Tiles, true>, OperandB<Tiles, false>>{});
  } else {
    body(OperandPair<OperandA<Tiles, true>, OperandB<Tiles, true>>{});
  }
}

#endif  // BROLLY_KERNELS_GEMM_OPERANDS_NVIDIA_H_
