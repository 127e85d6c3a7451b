// Attention for many tokens: the scores of a tile of keys live in registers only.
//
// Queries are the right side of both products, which leaves each lane with eight keys, or eight
// output channels, of one query. A head wider than a tile is scored in steps, and block y picks the
// channels of the output.
//
// A Problem says where a query and its output lie, adjusts its scores, and gives the factor that
// finishes its softmax. CacheProblem is the one for decoders.
#ifndef BROLLY_KERNELS_GPU_PORTABLE_ATTENTION_TILED_H_
#define BROLLY_KERNELS_GPU_PORTABLE_ATTENTION_TILED_H_

#include "kernels/gpu/portable/heads.h"
#include "kernels/gpu/portable/softmax.h"
#include "kernels/gpu/portable/tiles.h"

struct TiledQuery {
  int token;
  int head;
  float maximum;
  float total;  // of this lane's keys
};

// The keys or the values of one head.
template <typename T>
struct HeadRows {
  const T* rows;
  int pitch;
  int size;
};

template <typename Matrix, int KEYS, int CHANNELS, bool ALIGNED, typename Problem>
struct TiledAttention {
  using T = typename Matrix::Element;
  using Right = typename Matrix::Right;
  using Query = TiledQuery;
  static constexpr int ROW_PIECES = CHANNELS / PIECE;
  static constexpr int RIGHTS = BROLLY_TILE_QUERIES / WAVES / RIGHT_ROWS;
  static constexpr int KEY_SPANS = KEYS / SPAN;
  static constexpr int CHANNEL_SPANS = CHANNELS / SPAN;
  static constexpr int LOADS = KEYS * ROW_PIECES / THREADS;

  // Weights are raised by this power of two. In a long context many would otherwise be subnormal in
  // fp16, and gfx90a's matrix instructions take those for zero.
  static constexpr int WEIGHT_EXPONENT = 14;

  Problem problem;
  HeadRows<T> keys;
  HeadRows<T> values;
  int end;  // of the keys that any query of the block sees
  Query queries[RIGHTS];
  float8 sums[CHANNEL_SPANS][RIGHTS];

  // Among the block's queries.
  DEVICE int query_index(int right) {
    return (wave_index() * RIGHTS + right) * RIGHT_ROWS + lane_row();
  }

  DEVICE Tile<T, CHANNELS> key_tile() {
    SHARED Piece<T> pieces[KEYS * ROW_PIECES];
    return {(T*)pieces};
  }

  // Transposed, since the second product runs along the keys.
  DEVICE Tile<T, KEYS> value_tile() {
    SHARED Piece<T> pieces[KEYS * ROW_PIECES];
    return {(T*)pieces};
  }

  // Slots past the end may hold NaN, so they repeat the last live one and are masked.
  DEVICE_METHOD Piece<T> load_cached(HeadRows<T> x, int first_key, int slot, int channel) const {
    return load_head_piece<ALIGNED>(x.rows + (int64_t)first_key * x.pitch,
                                    min(slot, end - 1 - first_key), x.pitch, x.size, channel);
  }

  DEVICE_METHOD void load_keys(int first_key, int first_channel, Piece<T> (&loads)[LOADS]) const {
    UNROLL for (int i = 0; i < LOADS; ++i) {
      unsigned piece = i * THREADS + thread_index();
      loads[i] = load_cached(keys, first_key, piece / ROW_PIECES,
                             first_channel + piece % ROW_PIECES * PIECE);
    }
  }

  DEVICE void stage_keys(const Piece<T> (&loads)[LOADS]) {
    UNROLL for (int i = 0; i < LOADS; ++i) {
      unsigned piece = i * THREADS + thread_index();
      store_aligned(key_tile().at(piece / ROW_PIECES, piece % ROW_PIECES), loads[i]);
    }
  }

  // For the further channels of a head that is wider than a tile.
  DEVICE_METHOD void refill_keys(int first_key, int channel) const {
    Piece<T> loads[LOADS];
    load_keys(first_key, channel, loads);
    block_barrier();
    stage_keys(loads);
    block_barrier();
  }

  // A thread transposes one piece of LOADS adjacent keys.
  DEVICE unsigned value_key() {
    return (unsigned)thread_index() * LOADS % KEYS;
  }

  DEVICE unsigned value_channel() {
    return (unsigned)thread_index() * LOADS / KEYS * PIECE;
  }

  DEVICE_METHOD void load_values(int first_key, Piece<T> (&loads)[LOADS]) const {
    UNROLL for (int i = 0; i < LOADS; ++i) {
      loads[i] =
          load_cached(values, first_key, value_key() + i, block_y() * CHANNELS + value_channel());
    }
  }

  DEVICE_METHOD void load_queries(int channel, Right (&rights)[RIGHTS]) const {
    UNROLL for (int i = 0; i < RIGHTS; ++i) {
      rights[i] = Matrix::right([&](int piece) INLINED {
        int at = channel + piece * PIECE;
        Piece<T> loaded =
            load_head_piece<ALIGNED>(problem.query_row(queries[i]), 0, 0, keys.size, at);
        return at < keys.size ? loaded : 0;
      });
    }
  }

  DEVICE void score(int column, const Right (&rights)[RIGHTS],
                    float8 (&scores)[KEY_SPANS][RIGHTS]) {
    UNROLL for (int span = 0; span < KEY_SPANS; ++span) {
      Matrix::multiply(key_tile(), span * SPAN, column, rights, scores[span]);
    }
  }

  // Scores the key tile that starts at `channel`, reading the queries from memory.
  DEVICE_METHOD void score_unheld(int channel, float8 (&scores)[KEY_SPANS][RIGHTS]) const {
    int columns = min(keys.size - channel, CHANNELS);
    NO_UNROLL for (int column = 0; column < columns; column += Matrix::DEPTH) {
      Right rights[RIGHTS];
      load_queries(channel + column, rights);
      score(column, rights, scores);
    }
  }

  // Replaces the scores by their weights, and rescales what earlier tiles gave.
  DEVICE_METHOD void weigh(int first_key, float8 (&scores)[KEY_SPANS][RIGHTS]) {
    UNROLL for (int right = 0; right < RIGHTS; ++right) {
      Query& query = queries[right];
      float highest = query.maximum;
      UNROLL for (int span = 0; span < KEY_SPANS; ++span) {
        float8& piece = scores[span][right];
        piece = problem.adjust(query, first_key + span * SPAN + lane_piece() * PIECE, end, piece);
        UNROLL for (int i = 0; i < PIECE; ++i) highest = __builtin_fmaxf(highest, piece[i]);
      }
      UNROLL for (int mask = RIGHT_ROWS; mask < WAVE_SIZE; mask *= 2) {
        highest = __builtin_fmaxf(highest, shuffle_xor(highest, mask));
      }
      float rescale = fast_exp(query.maximum - highest);
      query.maximum = highest;
      query.total *= rescale;
      UNROLL for (int span = 0; span < CHANNEL_SPANS; ++span) sums[span][right] *= rescale;
      UNROLL for (int span = 0; span < KEY_SPANS; ++span) {
        float8& piece = scores[span][right];
        UNROLL for (int i = 0; i < PIECE; ++i) {
          piece[i] = fast_exp2((piece[i] - highest) * LOG2_E + WEIGHT_EXPONENT);
          query.total += piece[i];
        }
      }
    }
  }

  DEVICE_METHOD void add_values(const float8 (&weights)[KEY_SPANS][RIGHTS]) {
    UNROLL for (int key_span = 0; key_span < KEY_SPANS; ++key_span) {
      for_each_depth<Matrix, SPAN>([&](int column) INLINED {
        Right rights[RIGHTS];
        UNROLL for (int i = 0; i < RIGHTS; ++i) {
          rights[i] = Matrix::right_from_sums(weights[key_span][i], column);
        }
        UNROLL for (int span = 0; span < CHANNEL_SPANS; ++span) {
          if (span && block_y() * CHANNELS + span * SPAN >= values.size) continue;
          Matrix::multiply(value_tile(), span * SPAN, key_span * SPAN + column, rights, sums[span]);
        }
      });
    }
  }

  DEVICE_METHOD void store(int count) const {
    UNROLL for (int right = 0; right < RIGHTS; ++right) {
      const Query& query = queries[right];
      float total = query.total;
      UNROLL for (int mask = RIGHT_ROWS; mask < WAVE_SIZE; mask *= 2) {
        total += shuffle_xor(total, mask);
      }
      if (query_index(right) >= count) continue;
      constexpr float LOWER = 1.0f / (1 << WEIGHT_EXPONENT);
      float factor = LOWER * problem.factor(query, total * LOWER);
      UNROLL for (int span = 0; span < CHANNEL_SPANS; ++span) {
        int channel = block_y() * CHANNELS + span * SPAN + lane_piece() * PIECE;
        store_floats(problem.output_row(query) + channel, values.size - channel,
                     sums[span][right] * factor);
      }
    }
  }

  // Each tile is loaded while the other is multiplied. A barrier makes one tile whole, and also
  // tells that every wave has finished with the other.
  DEVICE_METHOD void compute(int start, int count) {
    // With matrix instructions, the first tile of the queries' channels fits in registers.
    constexpr int HELD = Matrix::IS_ONE_INSTRUCTION ? CHANNELS / Matrix::DEPTH : 0;
    Right held[HELD ? HELD : 1][RIGHTS];
    UNROLL for (int i = 0; i < HELD; ++i) load_queries(i * Matrix::DEPTH, held[i]);
    Piece<T> loads[LOADS] = {};
    if (start < end) load_keys(start, 0, loads);
    NO_UNROLL for (int first_key = start; first_key < end; first_key += KEYS) {
      float8 scores[KEY_SPANS][RIGHTS] = {};
      stage_keys(loads);
      block_barrier();
      load_values(first_key, loads);
      UNROLL for (int i = 0; i < HELD; ++i) {
        if (i == 0 || i * Matrix::DEPTH < keys.size) score(i * Matrix::DEPTH, held[i], scores);
      }
      NO_UNROLL for (int channel = HELD ? CHANNELS : 0; channel < keys.size; channel += CHANNELS) {
        if (channel) refill_keys(first_key, channel);
        score_unheld(channel, scores);
      }
      weigh(first_key, scores);
      stage_transposed(value_tile(), value_channel(), value_key(), loads);
      block_barrier();
      if (first_key + KEYS < end) load_keys(first_key + KEYS, 0, loads);
      add_values(scores);
    }
    store(count);
  }
};

template <typename T>
struct CacheProblem {
  const brolly_attention_t& a;
  const T* queries;
  int sequence;
  int past;

  // In the queries and in the output.
  DEVICE_METHOD int64_t offset(const TiledQuery& query) const {
    return (int64_t)(sequence * a.tokens + query.token) * (a.heads * a.head_size) +
           query.head * a.head_size;
  }

  DEVICE_METHOD const T* query_row(const TiledQuery& query) const {
    return queries + offset(query);
  }

  DEVICE_METHOD T* output_row(const TiledQuery& query) const {
    return (T*)a.output + offset(query);
  }

  DEVICE_METHOD float8 adjust(const TiledQuery& query, int key, int end, float8 scores) const {
    scores = cap_scores(a.softcap, scores * a.scale);
    if (a.bias) {
      scores += load_floats(bias_row<T>(a, sequence, query.head, query.token) + key, end - key);
    }
    return keep_scores(scores, first_visible(a, past + query.token) - key,
                       past + query.token - key);
  }

  DEVICE_METHOD float factor(const TiledQuery& query, float total) const {
    return output_factor<T>(a, query.head, query.maximum, total);
  }
};

// A block takes the queries of consecutive tokens and of all the heads that share a key head, so
// they share each tile.
template <typename Matrix, int KEYS, bool ALIGNED>
DEVICE void attend_tiled(const brolly_tiled_attention_t& arguments) {
  using T = typename Matrix::Element;
  begin_kernel();
  const brolly_attention_t& a = arguments.attention;
  int group = a.heads / a.kv_heads;
  int kv_head = block_x() % a.kv_heads;
  int sequence = block_x() / a.kv_heads % a.batch;
  // The last tokens see the most keys, so their blocks start first.
  int64_t tile = arguments.query_tiles - 1 - block_x() / a.kv_heads / a.batch;
  int first_token = (int)(tile * BROLLY_TILE_QUERIES / group);
  int first_member = (int)(tile * BROLLY_TILE_QUERIES - (int64_t)first_token * group);
  int last_token =
      min(first_token + (first_member + BROLLY_TILE_QUERIES - 1) / group, a.tokens - 1);
  int past = brolly_attention_past(&a, sequence);
  int64_t cache = cache_offset(a, sequence, kv_head);

  TiledAttention<Matrix, KEYS, BROLLY_TILE_CHANNELS, ALIGNED, CacheProblem<T>> attention = {
      {a, (const T*)arguments.queries, sequence, past},
      {(const T*)a.present_key + cache, a.head_size, a.head_size},
      {(const T*)a.present_value + cache, a.head_size, a.head_size},
      past + last_token + 1};
  UNROLL for (int i = 0; i < attention.RIGHTS; ++i) {
    // Queries past the last token repeat that token's, and are not stored.
    int member = first_member + attention.query_index(i);
    attention.queries[i] = {min(first_token + member / group, last_token),
                            kv_head * group + member % group, LOWEST_SCORE, 0};
  }
  attention.compute(first_visible(a, past + first_token),
                    (last_token - first_token + 1) * group - first_member);
}

#endif  // BROLLY_KERNELS_GPU_PORTABLE_ATTENTION_TILED_H_
