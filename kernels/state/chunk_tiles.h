// The operands of the chunked kernels on a Matrix of kernels/arch/mma.h. A wave's right side is 16
// rows. float32 is split into two bf16, as kernels/gemm/split.h describes.
#ifndef BROLLY_KERNELS_STATE_CHUNK_TILES_H_
#define BROLLY_KERNELS_STATE_CHUNK_TILES_H_

#include "kernels/gemm/mma.h"
#include "kernels/state/chunk_args.h"
#include "kernels/state/head.h"

constexpr int CHUNK = BROLLY_CHUNK_TOKENS;
constexpr int CHUNK_KEYS = BROLLY_CHUNK_KEYS;
constexpr int CHUNK_THREADS = BROLLY_CHUNK_WAVES * WAVE_SIZE;

// Hides an offset from the compiler, which would otherwise hold every address that derives from it
// in registers throughout the loop over chunks.
DEVICE uint32_t unhoisted(uint32_t offset) {
  return BIT_CAST(uint32_t, settle(BIT_CAST(float, offset)));
}

template <typename Input, typename MatrixType>
struct ChunkTiles {
  using T = Input;
  using Matrix = MatrixType;
  using Element = typename Matrix::Element;
  static constexpr int PARTS = __is_same(T, Element) ? 1 : 2;
  static constexpr int LEFTS = Lanes<Matrix>::LEFTS;
  static constexpr int SPANS = CHUNK / LEFTS;
  static constexpr int RIGHTS = RIGHT_ROWS / Lanes<Matrix>::RIGHTS;  // rows that a lane has
  static_assert(Matrix::DEPTH == LEFTS, "a span of sums must be the right side of one product");

  // A lane's share of a span of left rows by the wave's right rows.
  using Sums = float8[RIGHTS];

  DEVICE int right_row(int index) {
    return index * Lanes<Matrix>::RIGHTS + Lanes<Matrix>::row();
  }

  DEVICE int first_left(int span) {
    return span * LEFTS + Lanes<Matrix>::piece() * PIECE;
  }

  struct Right {
    typename Matrix::Right parts[PARTS][RIGHTS];
  };

  DEVICE Right right_from(const Sums& sums) {
    Right right;
    UNROLL for (int i = 0; i < RIGHTS; ++i) {
      if constexpr (PARTS == 1) {
        right.parts[0][i] = Matrix::right_from_sums(sums[i], 0);
      } else {
        float8 high;
        round_to_bfloat<PIECE>(sums[i], high);
        right.parts[0][i] = Matrix::right_from_sums(high, 0);
        right.parts[1][i] = Matrix::right_from_sums(sums[i] - high, 0);
      }
    }
    return right;
  }

  // Stored as panels of one width, so that a lane's addresses in all of them differ by constants.
  template <int ROWS, int COLUMNS>
  struct Left {
    static constexpr unsigned PANEL = 64;

    Element* elements;

    DEVICE_METHOD Element* end() const {
      return elements + PARTS * ROWS * COLUMNS;
    }

    // The panel that holds `column`, from `row` on, which is a multiple of 16.
    DEVICE_METHOD Tile<Element, PANEL> panel(int part, int row, unsigned column) const {
      return {elements + part * ROWS * COLUMNS + (column / PANEL * ROWS + row) * PANEL};
    }

    template <typename From, int N>
    DEVICE_METHOD void put(int row, int column, Vector<From, N> values) const {
      put_converted(panel(0, 0, column), row, column % PANEL, values);
      if constexpr (PARTS == 2) {
        Vector<float, N> high;
        round_to_bfloat<N>(values, high);
        put_converted(panel(1, 0, column), row, column % PANEL, values - high);
      }
    }

    // The wave's 16 rows from `row` on.
    DEVICE_METHOD Right as_right(int row, int column) const {
      Right right;
      UNROLL for (int i = 0; i < PARTS * RIGHTS; ++i) {
        right.parts[i / RIGHTS][i % RIGHTS] = Matrix::right([&](int piece) INLINED {
          return panel(i / RIGHTS, row, column)
              .load(right_row(i % RIGHTS), column % PANEL / PIECE + piece);
        });
      }
      return right;
    }

    DEVICE_METHOD void multiply(int row, int column, const Right& right, Sums& sums) const {
      if constexpr (PARTS == 2) {
        Matrix::multiply(panel(1, row, column), 0, column % PANEL, right.parts[0], sums);
        Matrix::multiply(panel(0, row, column), 0, column % PANEL, right.parts[1], sums);
      }
      Matrix::multiply(panel(0, row, column), 0, column % PANEL, right.parts[0], sums);
#if defined(__GFX11__) || defined(__GFX12__)
      // RDNA's operands spill if the compiler loads them far ahead.
      end_region();
#endif
    }
  };

  using Heads = Left<CHUNK, CHUNK_KEYS>;

  // The thread's share of a chunk's queries and keys: a team takes ROWS adjacent tokens.
  struct Fetched {
    static constexpr int ROWS = CHUNK * TEAM / CHUNK_THREADS;
    Piece<T> queries[ROWS], keys[ROWS];

    DEVICE int token(int index) {
      return team_index() * ROWS + index;
    }

    DEVICE_METHOD void fetch(const brolly_linear_attention_t& a, int64_t first, int length,
                             int head) {
      uint32_t key = team_lane() * PIECE, first_token = unhoisted(token(0));
      const T* query_rows = (const T*)a.query.data + query_start(a, first, head, 0);
      const T* key_rows = (const T*)a.key.data + key_start(a, first, head);
      UNROLL for (int i = 0; i < ROWS; ++i) {
        queries[i] = keys[i] = Piece<T>{};
        if ((int)first_token + i >= length || (int)key >= a.key_size) continue;
        queries[i] =
            load_aligned(query_rows + ((first_token + i) * (uint32_t)a.query.stride + key));
        keys[i] = load_aligned(key_rows + ((first_token + i) * (uint32_t)a.key.stride + key));
      }
    }

    DEVICE_METHOD void stage(Heads query_tile, Heads key_tile) const {
      unsigned key = unhoisted(team_lane()) % TEAM * PIECE;
      UNROLL for (int i = 0; i < ROWS; ++i) {
        query_tile.put(token(i), key, queries[i]);
        key_tile.put(token(i), key, keys[i]);
      }
    }
  };

  DEVICE brolly_chunk_factors_t* record(const brolly_linear_attention_t& a, int64_t run, int head) {
    return (brolly_chunk_factors_t*)((char*)a.chunks +
                                     (run * a.value_heads + head) * brolly_chunk_bytes(sizeof(T)));
  }
};

#endif  // BROLLY_KERNELS_STATE_CHUNK_TILES_H_
