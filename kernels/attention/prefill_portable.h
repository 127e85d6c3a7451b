// The Engine of prefill.h for any Matrix of kernels/arch/mma.h. Tiles pass through registers, where
// they take the Matrix's type.
//
// Queries are the right side of both products. If IS_WIDE, a head of more than CHANNELS is scored
// in steps, and block y picks the channels of the output.
#ifndef BROLLY_KERNELS_ATTENTION_PREFILL_PORTABLE_H_
#define BROLLY_KERNELS_ATTENTION_PREFILL_PORTABLE_H_

#include "kernels/attention/prefill.h"
#include "kernels/attention/split_matrix.h"

template <typename T, typename HeadType, typename Matrix, int CHANNELS, bool IS_WIDE, int TILE,
          int LEAST_KEYS>
struct PortableEngine {
  using Element = T;
  using Head = HeadType;
  using Staged = typename Matrix::Element;
  using Right = typename Matrix::Right;
  static constexpr int SPAN = Lanes<Matrix>::LEFTS;
  static constexpr int RIGHT_ROWS = Lanes<Matrix>::RIGHTS;
  static constexpr int QUERIES = TILE;
  static constexpr int KEYS = LEAST_KEYS < SPAN ? SPAN : LEAST_KEYS;
  static constexpr int THREADS = BROLLY_PORTABLE_PREFILL_THREADS(QUERIES);
  static constexpr int WAVES = THREADS / WAVE_SIZE;
  static constexpr int LANE_QUERIES = QUERIES / WAVES / RIGHT_ROWS;
  static constexpr int SUM_PIECES = CHANNELS / SPAN;
  static constexpr int QUERY_LANES = SPAN / PIECE;
  static constexpr int LANE_STRIDE = Lanes<Matrix>::PIECE_STRIDE;
  static constexpr bool ADJUSTS = true;
  static constexpr bool SPARES_ARITHMETIC = true;
  static constexpr bool PREFETCHES_MASK = false;
  // In a long context many weights would otherwise be subnormal in fp16, and gfx90a's matrix
  // instructions take those for zero.
  static constexpr int WEIGHT_EXPONENT = __is_same(Staged, half) ? 14 : 0;

  static constexpr int ROW_PIECES = CHANNELS / PIECE;
  static constexpr int LOADS = KEYS * ROW_PIECES / THREADS;
  // Steps of the queries' first channels that stay in registers. Split on RDNA 3, none fit.
  static constexpr bool HOLDS_QUERIES =
      Matrix::IS_ONE_INSTRUCTION && CHANNELS * Staging<Matrix>::PARTS <= 128 && sizeof(Right) < 64;
  static constexpr int HELD = HOLDS_QUERIES ? CHANNELS / Matrix::DEPTH : 0;

  // Around a branch, AMD's compiler keeps two copies of a matrix instruction's sums.
  static constexpr bool SKIPS_VALUES = !(IS_AMD && Matrix::IS_ONE_INSTRUCTION);

  using Scores = float8[KEYS / SPAN][LANE_QUERIES];

  const brolly_sdpa_t& a;
  const PrefillTask task;
  Head keys;
  Head values;
  Right held[HELD ? HELD : 1][LANE_QUERIES];
  Piece<T> loads[LOADS];  // of the tile that is on its way

  DEVICE_METHOD PortableEngine(const brolly_sdpa_t& problem, const PrefillTask& own)
      : a(problem),
        task(own),
        keys(key_head<Head>(a, task.tile)),
        values(value_head<Head>(a, task.tile)) {}

  DEVICE int uniform(int value) {
#if defined(__HIP__)
    value = __builtin_amdgcn_readfirstlane(value);
#endif
    return value;
  }

  DEVICE int first_query() {
    return wave_index() * LANE_QUERIES * RIGHT_ROWS;
  }

  DEVICE int query_index(int i) {
    return first_query() + i * RIGHT_ROWS + Lanes<Matrix>::row();
  }

  DEVICE int first_channel() {
    return block_y() * CHANNELS;
  }

  DEVICE Piece<T> output_piece(float8 sums) {
    return CONVERT(Piece<T>, sums);
  }

  DEVICE_METHOD bool has_queries() const {
    return uniform(first_query()) < uniform(task.tile.count);
  }

  DEVICE Tile<Staged, CHANNELS> key_tile() {
    SHARED Piece<Staged> pieces[KEYS * ROW_PIECES];
    return {(Staged*)pieces};
  }

  // Transposed, since the second product runs along the keys.
  DEVICE Tile<Staged, KEYS> value_tile() {
    SHARED Piece<Staged> pieces[KEYS * ROW_PIECES];
    return {(Staged*)pieces};
  }

  DEVICE_METHOD void load_keys(int first_key, int channel, Piece<T> (&pieces)[LOADS]) const {
    keys.template load<true, KEYS>(first_key, task.keys.end, pieces, [&](int i) INLINED {
      unsigned piece = i * THREADS + computed_here(thread_index());
      return PiecePlace{(int)(piece / ROW_PIECES), channel + (int)(piece % ROW_PIECES * PIECE)};
    });
  }

  DEVICE void stage_keys(const Piece<T> (&pieces)[LOADS]) {
    UNROLL for (int i = 0; i < LOADS; ++i) {
      unsigned piece = i * THREADS + thread_index();
      Staging<Matrix>::put(key_tile(), piece / ROW_PIECES, piece % ROW_PIECES,
                           CONVERT(Piece<Staged>, pieces[i]));
    }
  }

  // For the further channels of a head that is wider than a tile.
  DEVICE_METHOD void refill_keys(int first_key, int channel) const {
    uncommon_path();
    Piece<T> pieces[LOADS];
    load_keys(first_key, channel, pieces);
    shared_barrier();
    stage_keys(pieces);
    shared_barrier();
  }

  // A thread transposes one piece of LOADS adjacent keys.
  DEVICE unsigned value_key() {
    return (unsigned)thread_index() * LOADS % KEYS;
  }

  DEVICE unsigned value_channel() {
    return (unsigned)thread_index() * LOADS / KEYS * PIECE;
  }

  DEVICE_METHOD void load_values(int first_key) {
    values.template load<true, KEYS>(first_key, task.keys.end, loads, [&](int i) INLINED {
      return PiecePlace{(int)value_key() + i, first_channel() + (int)value_channel()};
    });
  }

  DEVICE_METHOD void stage_values() const {
    Piece<Staged> pieces[LOADS];
    UNROLL for (int i = 0; i < LOADS; ++i) pieces[i] = CONVERT(Piece<Staged>, loads[i]);
    Staging<Matrix>::put_transposed(value_tile(), value_channel(), value_key(), pieces);
  }

  DEVICE_METHOD void load_queries(int channel, Right (&rights)[LANE_QUERIES]) const {
    UNROLL for (int i = 0; i < LANE_QUERIES; ++i) {
      const T* row =
          row_of<T>(a.query, brolly_tile_query(&a, task.tile, computed_here(query_index(i))));
      rights[i] = Matrix::right([&](int piece) INLINED {
        int at = channel + piece * PIECE;
        Piece<T> loaded = load_row_piece<true>(row, 0, 0, keys.size, at);
        return at < keys.size ? CONVERT(Piece<Staged>, loaded) : 0;
      });
    }
  }

  DEVICE void multiply_keys(int column, const Right (&rights)[LANE_QUERIES], Scores& scores) {
    UNROLL for (int span = 0; span < KEYS / SPAN; ++span) {
      Matrix::multiply(key_tile(), span * SPAN, column, rights, scores[span]);
    }
    end_region();  // or the loads of every step would be gathered at the start, and spill
  }

  // Scores the key tile that starts at `channel`, reading the queries from memory.
  DEVICE_METHOD void score_unheld(int channel, Scores& scores) const {
    int columns = has_queries() ? min(keys.size - channel, CHANNELS) : 0;
    NO_UNROLL for (int column = 0; column < columns; column += Matrix::DEPTH) {
      Right rights[LANE_QUERIES];
      load_queries(channel + column, rights);
      multiply_keys(column, rights, scores);
    }
  }

  DEVICE_METHOD void start() {
    UNROLL for (int i = 0; i < HELD; ++i) load_queries(i * Matrix::DEPTH, held[i]);
    if (task.keys.start < task.keys.end) load_keys(task.keys.start, 0, loads);
  }

  DEVICE void finish() {}

  // Each tile is loaded while the one before is multiplied. A barrier makes one tile whole, and
  // also tells that every wave has finished with the other.
  DEVICE_METHOD void score(int first_key, Scores& scores) {
    stage_keys(loads);
    shared_barrier();
    load_values(first_key);
    if (has_queries()) {
      UNROLL for (int i = 0; i < KEYS / SPAN * LANE_QUERIES; ++i) {
        scores[i / LANE_QUERIES][i % LANE_QUERIES] = 0;
      }
      // Heads of 80 and 96 skip the last quarter. More branches would keep the loads apart.
      UNROLL for (int i = 0; i < HELD; ++i) {
        if (i == HELD - HELD / 4 && keys.size <= i * Matrix::DEPTH) break;
        multiply_keys(i * Matrix::DEPTH, held[i], scores);
      }
    }
    if (!IS_WIDE && HELD) return;
    NO_UNROLL for (int channel = HELD ? CHANNELS : 0; channel < keys.size; channel += CHANNELS) {
      if (channel) refill_keys(first_key, channel);
      score_unheld(channel, scores);
    }
  }

  DEVICE_METHOD void add_values(int first_key, const Scores& weights,
                                float8 (&sums)[SUM_PIECES][LANE_QUERIES]) {
    stage_values();
    shared_barrier();
    if (first_key + KEYS < task.keys.end) load_keys(first_key + KEYS, 0, loads);
    if (!has_queries()) return;
    UNROLL for (int key_span = 0; key_span < KEYS / SPAN; ++key_span) {
      for_each_depth<Matrix, SPAN>([&](int column) INLINED {
        Right rights[LANE_QUERIES];
        UNROLL for (int i = 0; i < LANE_QUERIES; ++i) {
          rights[i] = Matrix::right_from_sums(weights[key_span][i], column);
        }
        UNROLL for (int span = 0; span < SUM_PIECES; ++span) {
          if (SKIPS_VALUES && span && first_channel() + span * SPAN >= values.size) continue;
          Matrix::multiply(value_tile(), span * SPAN, key_span * SPAN + column, rights, sums[span]);
        }
      });
    }
  }
};

#define PORTABLE_PREFILL(name, type, problems, Matrix, channels, is_wide, queries, keys, blocks) \
  KERNEL(name, BROLLY_PORTABLE_PREFILL_THREADS(queries), blocks, const brolly_prefill_t p) {     \
    using T = ELEMENT_##type;                                                                    \
    run_block_task<                                                                              \
        PortableEngine<T, HEAD_##problems<T>, Matrix, channels, is_wide, queries, (keys)>>(p);   \
  }

#endif  // BROLLY_KERNELS_ATTENTION_PREFILL_PORTABLE_H_
