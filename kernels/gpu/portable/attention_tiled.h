// Attention for many tokens: the scores of a tile of keys live in registers only.
//
// A block takes the queries of consecutive tokens and of all the heads that share a key head, so
// they share each tile. Queries are the right side of both products, which leaves each lane with
// eight keys, or eight output channels, of one query. A head wider than a tile is scored in steps,
// and block y picks the channels of the output.
#ifndef BROLLY_KERNELS_GPU_PORTABLE_ATTENTION_TILED_H_
#define BROLLY_KERNELS_GPU_PORTABLE_ATTENTION_TILED_H_

#include "kernels/gpu/portable/heads.h"
#include "kernels/gpu/portable/softmax.h"
#include "kernels/gpu/portable/tiles.h"

template <typename Matrix, int KEYS>
struct TiledAttention {
  using T = typename Matrix::Element;
  using Right = typename Matrix::Right;
  static constexpr int CHANNELS = BROLLY_TILE_CHANNELS;
  static constexpr int ROW_PIECES = CHANNELS / PIECE;
  static constexpr int RIGHTS = BROLLY_TILE_QUERIES / WAVES / RIGHT_ROWS;
  static constexpr int KEY_SPANS = KEYS / SPAN;
  static constexpr int CHANNEL_SPANS = CHANNELS / SPAN;
  static constexpr int LOADS = KEYS * ROW_PIECES / THREADS;

  struct Query {
    int64_t offset;  // in the queries and in the output
    int token;
    int head;
    bool exists;
    float maximum;
    float total;  // of this lane's keys
  };

  const brolly_attention_t& a;
  const T* query_rows;
  const T* keys;
  const T* values;
  int sequence;
  int past;
  int end;  // of the keys that any query of the block sees
  Query queries[RIGHTS];
  float8 sums[CHANNEL_SPANS][RIGHTS];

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
  DEVICE_METHOD Piece<T> load_cached(const T* cache, int key, int channel) const {
    return load_piece(cache + (int64_t)min(key, end - 1) * a.head_size + channel,
                      a.head_size - channel);
  }

  DEVICE_METHOD void load_keys(int first_key, int first_channel, Piece<T> (&loads)[LOADS]) const {
    UNROLL for (int i = 0; i < LOADS; ++i) {
      unsigned piece = i * THREADS + thread_index();
      loads[i] = load_cached(keys, first_key + piece / ROW_PIECES,
                             first_channel + piece % ROW_PIECES * PIECE);
    }
  }

  DEVICE void stage_keys(const Piece<T> (&loads)[LOADS]) {
    UNROLL for (int i = 0; i < LOADS; ++i) {
      unsigned piece = i * THREADS + thread_index();
      store_aligned(key_tile().at(piece / ROW_PIECES, piece % ROW_PIECES), loads[i]);
    }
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
          load_cached(values, first_key + value_key() + i, block_y() * CHANNELS + value_channel());
    }
  }

  DEVICE void stage_values(const Piece<T> (&loads)[LOADS]) {
    UNROLL for (int channel = 0; channel < PIECE; ++channel) {
      Vector<T, LOADS> across;
      UNROLL for (int i = 0; i < LOADS; ++i) across[i] = loads[i][channel];
      T* piece = value_tile().at(value_channel() + channel, value_key() / PIECE);
      *(Vector<T, LOADS>*)(piece + value_key() % PIECE) = across;
    }
  }

  DEVICE_METHOD void load_queries(int channel, Right (&rights)[RIGHTS]) const {
    UNROLL for (int i = 0; i < RIGHTS; ++i) {
      rights[i] = Matrix::right([&](int piece) INLINED {
        int at = channel + piece * PIECE;
        return load_piece(query_rows + queries[i].offset + at, a.head_size - at);
      });
    }
  }

  // With matrix instructions the queries stay in registers, so long as a head fits one tile.
  static constexpr int HELD = Matrix::IS_ONE_INSTRUCTION ? CHANNELS / Matrix::DEPTH : 1;

  DEVICE_METHOD void score(int first_channel, bool is_held, Right (&held)[HELD][RIGHTS],
                           float8 (&scores)[KEY_SPANS][RIGHTS]) const {
    if (HELD > 1 && !is_held) {
      UNROLL for (int i = 0; i < HELD; ++i)
          load_queries(first_channel + i * Matrix::DEPTH, held[i]);
    }
    for_each_depth<Matrix, CHANNELS>([&](int column) INLINED {
      if (first_channel + column >= a.head_size) return;
      if (HELD == 1) load_queries(first_channel + column, held[0]);
      UNROLL for (int span = 0; span < KEY_SPANS; ++span) {
        Matrix::multiply(key_tile(), span * SPAN, column, held[column / Matrix::DEPTH % HELD],
                         scores[span]);
      }
    });
  }

  DEVICE_METHOD float8 adjust(const Query& query, int key, float8 scores) const {
    scores *= a.scale;
    if (a.softcap != 0) {
      NO_UNROLL for (int i = 0; i < PIECE; ++i) {
        scores[0] = cap_score(a, scores[0]);
        scores = scores.s12345670;
      }
    }
    if (a.bias) {
      scores += load_floats(bias_row<T>(a, sequence, query.head, query.token) + key, end - key);
    }
    int last = past + query.token - key;
    int first = first_visible(a, past + query.token) - key;
    if (first > 0 || last < PIECE - 1) {
      UNROLL for (int i = 0; i < PIECE; ++i) {
        if (i < first || i > last) scores[i] = NEGATIVE_INFINITY;
      }
    }
    return scores;
  }

  // Replaces the scores by their weights, and rescales what earlier tiles gave.
  DEVICE_METHOD void weigh(int first_key, float8 (&scores)[KEY_SPANS][RIGHTS]) {
    UNROLL for (int right = 0; right < RIGHTS; ++right) {
      Query& query = queries[right];
      float highest = query.maximum;
      UNROLL for (int span = 0; span < KEY_SPANS; ++span) {
        float8& piece = scores[span][right];
        piece = adjust(query, first_key + span * SPAN + lane_piece() * PIECE, piece);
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
          piece[i] = fast_exp(piece[i] - highest);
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
          if (block_y() * CHANNELS + span * SPAN >= a.head_size) continue;
          Matrix::multiply(value_tile(), span * SPAN, key_span * SPAN + column, rights, sums[span]);
        }
      });
    }
  }

  DEVICE_METHOD void store() const {
    UNROLL for (int right = 0; right < RIGHTS; ++right) {
      const Query& query = queries[right];
      float total = query.total;
      UNROLL for (int mask = RIGHT_ROWS; mask < WAVE_SIZE; mask *= 2) {
        total += shuffle_xor(total, mask);
      }
      if (!query.exists) continue;
      float factor = output_factor<T>(a, query.head, query.maximum, total);
      UNROLL for (int span = 0; span < CHANNEL_SPANS; ++span) {
        int channel = block_y() * CHANNELS + span * SPAN + lane_piece() * PIECE;
        store_floats((T*)a.output + query.offset + channel, a.head_size - channel,
                     sums[span][right] * factor);
      }
    }
  }

  // Each tile is loaded while the other is multiplied. A barrier makes one tile whole, and also
  // tells that every wave has finished with the other.
  DEVICE_METHOD void compute(int start) {
    Right held[HELD][RIGHTS] = {};
    Piece<T> loads[LOADS];
    load_keys(start, 0, loads);
    NO_UNROLL for (int first_key = start; first_key < end; first_key += KEYS) {
      float8 scores[KEY_SPANS][RIGHTS] = {};
      NO_UNROLL for (int channel = 0; channel < a.head_size; channel += CHANNELS) {
        if (channel) block_barrier();  // a wide head fills the key tile again
        stage_keys(loads);
        block_barrier();
        if (channel + CHANNELS < a.head_size) {
          load_keys(first_key, channel + CHANNELS, loads);
        } else {
          load_values(first_key, loads);
        }
        score(channel, first_key > start && a.head_size <= CHANNELS, held, scores);
      }
      weigh(first_key, scores);
      stage_values(loads);
      block_barrier();
      if (first_key + KEYS < end) load_keys(first_key + KEYS, 0, loads);
      add_values(scores);
    }
    store();
  }
};

template <typename Matrix, int KEYS>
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

  TiledAttention<Matrix, KEYS> attention = {a,
                                            (const T*)arguments.queries,
                                            (const T*)a.present_key + cache,
                                            (const T*)a.present_value + cache,
                                            sequence,
                                            past,
                                            past + last_token + 1,
                                            {},
                                            {}};
  UNROLL for (int i = 0; i < attention.RIGHTS; ++i) {
    int member = first_member + (wave_index() * attention.RIGHTS + i) * RIGHT_ROWS + lane_row();
    int wanted_token = first_token + member / group;
    int token = min(wanted_token, last_token);
    int head = kv_head * group + member % group;
    int64_t offset = (((int64_t)sequence * a.tokens + token) * a.heads + head) * a.head_size;
    attention.queries[i] = {offset, token, head, wanted_token == token, LOWEST_SCORE, 0};
  }
  attention.compute(first_visible(a, past + first_token));
}

#endif  // BROLLY_KERNELS_GPU_PORTABLE_ATTENTION_TILED_H_
