// The prefill loop: flash attention for a tile of many queries, on every GPU.
//
// An Engine brings keys and values, and does the two products with its chip's instructions. It
// leaves each lane with whole pieces: eight consecutive keys, or eight channels, of one query.
//
//   Element                          the problem's type
//   Head                             of kv_head.h; a general one also brings ragged lengths
//   QUERIES, KEYS, WAVES             of a task, of a step and of the block
//   LANE_QUERIES, SUM_PIECES         that a lane holds
//   QUERY_LANES, LANE_STRIDE         the lanes that share a query, and how far apart they are
//   ADJUSTS                          whether it allows masks, a softcap, any scale and any NaN rule
//   SPARES_ARITHMETIC                whether a branch costs it less than scaling sums or scores
//   PREFETCHES_MASK                  whether it has the registers to
//   WEIGHT_EXPONENT                  weights are raised by this power of two
//   uniform(value)                   tells the compiler that the whole wave has this value
//   first_query(), first_channel()   of the wave
//   query_index(i)                   of the lane, within the tile
//   has_queries()                    false if the wave only helps to load
//   start(), finish()                before the first step, and after the last
//   score(key, scores)               the products with the keys of one step, if it has queries
//   add_values(key, weights, sums)   likewise with the values
//   output_piece(sums)               rounds a piece of sums, with its channels in order
#ifndef BROLLY_KERNELS_ATTENTION_PREFILL_H_
#define BROLLY_KERNELS_ATTENTION_PREFILL_H_

#include "kernels/attention/gpu_args.h"
#include "kernels/attention/kv_head.h"
#include "kernels/attention/mask.h"
#include "kernels/attention/online_softmax.h"

struct PrefillTask {
  brolly_query_tile_t tile;
  int team;  // the same for the tasks that differ only in their split
  int split;
  // These are set by find_keys.
  int splits;
  brolly_key_range_t keys;
};

// Where later tokens see more keys, their tiles come first. Otherwise the tiles of a group follow
// each other, and find its keys in the cache. For a general Engine this reads the lengths.
template <typename Engine>
DEVICE PrefillTask find_task(const brolly_prefill_t& p, int tile, int part, int split) {
  bool is_causal = brolly_is_causal(&p.sdpa);
  int outer = tile;
  int inner = brolly_take_digit(&outer, p.run);
  int group = is_causal ? inner : outer;
  int index = is_causal ? p.group_tiles - 1 - outer : inner;
  PrefillTask task = {{}, part * p.tiles.value + tile, split};
  task.tile = Engine::Head::IS_GENERAL
                  ? brolly_locate_tile(&p.sdpa, group, index, Engine::QUERIES, &task.keys)
                  : brolly_query_tile(&p.sdpa, group, index, Engine::QUERIES);
  return task;
}

// Reads the lengths. Returns false if they leave this split nothing to do.
template <typename Engine>
DEVICE bool find_keys(const brolly_prefill_t& p, PrefillTask& task) {
  constexpr bool IS_GENERAL = Engine::Head::IS_GENERAL;
  brolly_key_range_t keys = IS_GENERAL ? task.keys : brolly_visible_keys(&p.sdpa, task.tile);
  task.splits = !IS_GENERAL || task.tile.count > 0;
  if (p.splits > 1 && keys.end - keys.start >= 2 * p.least_keys) {
    uint32_t count = keys.end - keys.start;
    uint32_t wanted = max(min<uint32_t>(p.splits, count / p.least_keys), 2u);
    uint32_t share =
        max(divide_up(divide_up<uint32_t>(count, Engine::KEYS), wanted), 1u) * Engine::KEYS;
    task.splits = (int)((count + share - 1) / share);
    keys.start += min(task.split, task.splits) * (int)share;
    keys.end = min(keys.end, keys.start + (int)share);
  }
  task.splits = Engine::uniform(task.splits);
  task.keys = {Engine::uniform(keys.start), Engine::uniform(keys.end), Engine::uniform(keys.lowest),
               Engine::uniform(keys.highest)};
  return task.split < task.splits;
}

template <typename Engine>
struct Prefill {
  using T = typename Engine::Element;
  static constexpr int QUERIES = Engine::LANE_QUERIES;
  // What the lanes of a query hold with one piece each.
  static constexpr int SPAN_KEYS = Engine::QUERY_LANES * PIECE;
  static constexpr int KEY_PIECES = Engine::KEYS / SPAN_KEYS;
  static constexpr int SUM_PIECES = Engine::SUM_PIECES;
  // Raised by any WEIGHT_EXPONENT, a weight of e^PEAK_SLACK still fits fp16.
  static constexpr float PEAK_SLACK = 1;
  static constexpr float LARGE_PEAK = sizeof(T) == 4 ? 16 : 256;
  using Scores = float8[KEY_PIECES][QUERIES];
  using Masks = MaskPieces<T, KEY_PIECES, SPAN_KEYS>[QUERIES];

  const brolly_prefill_t& p;
  const brolly_sdpa_t& a;
  const PrefillTask task;
  float peaks[QUERIES];
  float totals[QUERIES];  // of this lane's keys
  float8 sums[SUM_PIECES][QUERIES];

  // Within a span of keys or channels.
  DEVICE int lane_offset() {
    return (int)((unsigned)lane_index() / Engine::LANE_STRIDE % Engine::QUERY_LANES * PIECE);
  }

  template <typename Combine>
  DEVICE float across_lanes(float value, Combine combine) {
    UNROLL for (int step = 1; step < Engine::QUERY_LANES; step *= 2) {
      value = combine(value, shuffle_xor(value, step * Engine::LANE_STRIDE));
    }
    return value;
  }

  DEVICE_METHOD brolly_query_t query(int i) const {
    return brolly_tile_query(&a, task.tile, computed_here(Engine::query_index(i)));
  }

  DEVICE_METHOD void reset() {
    UNROLL for (int i = 0; i < QUERIES; ++i) {
      peaks[i] = LOWEST_SCORE;
      totals[i] = 0;
      UNROLL for (int piece = 0; piece < SUM_PIECES; ++piece) sums[piece][i] = 0;
    }
  }

  DEVICE_METHOD void raise_peak(int i, float score) {
    float peak = __builtin_fmaxf(peaks[i], score);
    float decay = decay_between(peaks[i], peak);
    peaks[i] = peak;
    totals[i] *= decay;
    UNROLL for (int piece = 0; piece < SUM_PIECES; ++piece) sums[piece][i] *= decay;
  }

  DEVICE_METHOD void load_mask(const brolly_mask_t& mask, int first_key, int i,
                               Masks& masks) const {
    masks[i].load(mask, query(i), first_key + lane_offset(), task.keys.end);
  }

  DEVICE_METHOD void cap(Scores& scores) const {
    UNROLL for (int i = 0; i < KEY_PIECES * QUERIES; ++i) {
      float8& piece = scores[i / QUERIES][i % QUERIES];
      UNROLL for (int j = 0; j < PIECE; ++j) piece[j] = cap_score(a.softcap, piece[j]);
    }
  }

  DEVICE_METHOD void adjust(int first_key, Masks& masks, Scores& scores) const {
    uncommon_path();
    UNROLL for (int i = 0; i < KEY_PIECES * QUERIES; ++i) scores[i / QUERIES][i % QUERIES] *=
        a.scale;
    if (a.softcap != 0) cap(scores);
    UNROLL for (int index = 0; index < BROLLY_MAX_MASKS; ++index) {
      const brolly_mask_t& mask = a.masks[index];
      if (!mask.rows.data) break;
      UNROLL for (int i = 0; i < QUERIES; ++i) {
        if (index || !Engine::PREFETCHES_MASK) load_mask(mask, first_key, i, masks);
        masks[i].apply(mask.rule, i, scores);
      }
    }
  }

  DEVICE_METHOD void hide_unseen(int first_key, Scores& scores) const {
    uncommon_path();
    UNROLL for (int i = 0; i < QUERIES; ++i) {
      int shift = query(i).token - first_key - lane_offset();
      int lowest = shift + task.keys.lowest;
      int highest = min(shift + task.keys.highest, task.keys.end - 1 - first_key - lane_offset());
      uint32_t seen = max(highest + 1 - lowest, 0);
      UNROLL for (int j = 0; j < KEY_PIECES * PIECE; ++j) {
        int key = j / PIECE * SPAN_KEYS + j % PIECE;
        if ((uint32_t)(key - lowest) >= seen) scores[j / PIECE][i][j % PIECE] = NEGATIVE_INFINITY;
      }
    }
  }

  DEVICE float highest_score(const Scores& scores, int i) {
    float highest = scores[0][i][0];
    UNROLL for (int j = 1; j < KEY_PIECES * PIECE; ++j) {
      highest = __builtin_fmaxf(highest, scores[j / PIECE][i][j % PIECE]);
    }
    return across_lanes(highest, [](float x, float y) INLINED { return __builtin_fmaxf(x, y); });
  }

  // Replaces the scores by their weights. Adjusted scores stay in natural units until the peak is
  // subtracted, as a mask may be the lowest float. Others are not scaled yet, and one multiply-add
  // makes each an exponent.
  DEVICE_METHOD void exponentiate(Scores& scores) {
    UNROLL for (int i = 0; i < QUERIES; ++i) {
      float highest = highest_score(scores, i);
      raise_peak(i, Engine::ADJUSTS ? highest : highest * a.scale);
      float offset = __builtin_fmaxf(peaks[i] * LOG2_E, LOWEST_SCORE);
      UNROLL for (int j = 0; j < KEY_PIECES * PIECE; ++j) {
        float score = scores[j / PIECE][i][j % PIECE];
        float weight =
            fast_exp2(Engine::ADJUSTS ? (score - peaks[i]) * LOG2_E + Engine::WEIGHT_EXPONENT
                                      : score * (a.scale * LOG2_E) - offset);
        totals[i] += weight;
        scores[j / PIECE][i][j % PIECE] = weight;
      }
    }
  }

  // The same, but a peak may lag behind the scores by PEAK_SLACK, so that few steps rescale the
  // sums. A large peak is subtracted on its own, or its rounding would show in the exponents.
  DEVICE_METHOD void exponentiate_sparingly(bool is_adjusted, Scores& scores) {
    float scale = is_adjusted ? 1 : a.scale;
    UNROLL for (int i = 0; i < QUERIES; ++i) {
      float highest = highest_score(scores, i) * scale;
      if (highest > peaks[i] + PEAK_SLACK) {
        uncommon_path();
        raise_peak(i, highest);
      }
      float slope = scale * LOG2_E;
      float offset = Engine::WEIGHT_EXPONENT - peaks[i] * LOG2_E;
      if (__builtin_fabsf(peaks[i]) > LARGE_PEAK) {
        uncommon_path();
        UNROLL for (int j = 0; j < KEY_PIECES * PIECE; ++j) {
          // Rounded as the peak was, which a multiply-add would not do.
          uint32_t scaled = BIT_CAST(uint32_t, scores[j / PIECE][i][j % PIECE] * scale);
          scores[j / PIECE][i][j % PIECE] = BIT_CAST(float, in_register(scaled)) - peaks[i];
        }
        slope = LOG2_E;
        offset = Engine::WEIGHT_EXPONENT;
      }
      UNROLL for (int j = 0; j < KEY_PIECES * PIECE; ++j) {
        float weight = fast_exp2(scores[j / PIECE][i][j % PIECE] * slope + offset);
        totals[i] += weight;
        scores[j / PIECE][i][j % PIECE] = weight;
      }
    }
  }

  // A weight of NaN shows in its total, so the loop itself need not look at each.
  DEVICE_METHOD void clear_nan(Scores& weights) const {
    float all = 0;
    UNROLL for (int i = 0; i < QUERIES; ++i) all += totals[i];
    if (__builtin_expect(!__builtin_isnan(all), 1)) return;
    computed_here(0);  // keeps the branch
    uncommon_path();
    UNROLL for (int i = 0; i < KEY_PIECES * QUERIES; ++i) {
      float8& piece = weights[i / QUERIES][i % QUERIES];
      UNROLL for (int j = 0; j < PIECE; ++j) piece[j] = zero_if_nan(piece[j]);
    }
  }

  DEVICE_METHOD void attend(Engine& engine) {
    // Every query of the tile sees the keys from this one to that one.
    int common_start = brolly_tile_query(&a, task.tile, task.tile.count).token + task.keys.lowest;
    int common_end =
        min(brolly_tile_query(&a, task.tile, 0).token + task.keys.highest + 1, task.keys.end);
    bool is_adjusted =
        Engine::ADJUSTS && (!Engine::SPARES_ARITHMETIC || adjusts_scores(a) || !(a.scale > 0));
    engine.start();
    NO_UNROLL for (int key = task.keys.start; key < task.keys.end; key += Engine::KEYS) {
      Masks masks;
      if (Engine::ADJUSTS && Engine::PREFETCHES_MASK && a.masks[0].rows.data) {
        UNROLL for (int i = 0; i < QUERIES; ++i) load_mask(a.masks[0], key, i, masks);
      }
      Scores scores;
      engine.score(key, scores);
      if (engine.has_queries()) {
        if (is_adjusted) adjust(key, masks, scores);
        if (key < common_start || key + Engine::KEYS > common_end) hide_unseen(key, scores);
        if constexpr (Engine::SPARES_ARITHMETIC) {
          exponentiate_sparingly(is_adjusted, scores);
        } else {
          exponentiate(scores);
        }
        if (Engine::ADJUSTS) clear_nan(scores);
      }
      engine.add_values(key, scores, sums);
    }
    engine.finish();
  }

  // A wave's state in memory has the order of its registers, so each lane reads just what the same
  // lane of another split wrote.
  static constexpr int STATE_VECTORS = 2 * SUM_PIECES + 1;

  DEVICE_METHOD float4* saved_state(int slot, int i) const {
    return (float4*)p.partials + (slot * QUERIES + i) * (STATE_VECTORS * WAVE_SIZE) + lane_index();
  }

  DEVICE_METHOD void save(int slot) const {
    UNROLL for (int i = 0; i < QUERIES; ++i) {
      float4* state = saved_state(slot, i);
      state[0] = (float4){peaks[i], totals[i], 0, 0};
      UNROLL for (int piece = 0; piece < SUM_PIECES; ++piece) {
        state[(2 * piece + 1) * WAVE_SIZE] = sums[piece][i].lo;
        state[(2 * piece + 2) * WAVE_SIZE] = sums[piece][i].hi;
      }
    }
  }

  DEVICE_METHOD void add_saved(int slot) {
    UNROLL for (int i = 0; i < QUERIES; ++i) {
      const float4* state = saved_state(slot, i);
      raise_peak(i, state[0].x);
      float weight = decay_between(state[0].x, peaks[i]);
      totals[i] += weight * state[0].y;
      UNROLL for (int piece = 0; piece < SUM_PIECES; ++piece) {
        sums[piece][i].lo += weight * state[(2 * piece + 1) * WAVE_SIZE];
        sums[piece][i].hi += weight * state[(2 * piece + 2) * WAVE_SIZE];
      }
    }
  }

  DEVICE bool arrives_last(uint32_t* counter, int members) {
    wave_barrier();  // the whole wave has saved its state
    uint32_t is_last = 0;
    if (lane_index() == 0) {
      is_last = (int)count_arrival(counter) == members - 1;
      if (is_last) *counter = 0;
    }
    wave_barrier();
    return shuffle_bits(is_last, 0) != 0;
  }

  // Each wave merges with its like in the other splits, up a tree. At every node the last to arrive
  // adds up all the children in order and goes on, so the result does not depend on who that is. A
  // node has the state of its first child, and the counter of its second.
  DEVICE_METHOD bool merge_splits() {
    constexpr int RADIX = BROLLY_PREFILL_MERGE_RADIX;
    int slots = (task.team * Engine::WAVES + wave_index()) * p.splits;
    int own = task.split;
    NO_UNROLL for (int stride = 1; stride < task.splits; stride *= RADIX) {
      int first = own & -(stride * RADIX);
      int end = min(first + stride * RADIX, task.splits);
      if (first + stride < end) {
        save(slots + own);
        if (!arrives_last(p.arrivals + slots + first + stride, divide_up(end - first, stride))) {
          return false;
        }
        reset();
        NO_UNROLL for (int child = first; child < end; child += stride) add_saved(slots + child);
      }
      own = first;
    }
    return true;
  }

  DEVICE_METHOD void store() const {
    constexpr float LOWER = 1.0f / (1 << Engine::WEIGHT_EXPONENT);
    int channel = Engine::first_channel() + lane_offset();
    UNROLL for (int i = 0; i < QUERIES; ++i) {
      brolly_query_t own = query(i);
      float total = across_lanes(totals[i], [](float x, float y) INLINED { return x + y; });
      float factor = LOWER * output_factor<T>(a, own.head, peaks[i], total * LOWER);
      Piece<T> pieces[SUM_PIECES];
      UNROLL for (int j = 0; j < SUM_PIECES; ++j) pieces[j] =
          Engine::output_piece(sums[j][i] * factor);
      int left = Engine::query_index(i) < task.tile.count ? a.value_size - channel : 0;
      T* output = row_of<T>(a.output, own) + channel;
      if (p.is_output_aligned) {
        UNROLL for (int j = 0; j < SUM_PIECES; ++j) {
          if (j * SPAN_KEYS < left) store_aligned(output + j * SPAN_KEYS, pieces[j]);
        }
        continue;
      }
      NO_UNROLL for (int at = 0; at < min(left, SUM_PIECES * SPAN_KEYS); at += SPAN_KEYS) {
        store_piece(output + at, left - at, pieces[0]);
        UNROLL for (int j = 1; j < SUM_PIECES; ++j) pieces[j - 1] = pieces[j];
      }
    }
  }
};

template <typename Engine>
DEVICE void run_task(const brolly_prefill_t& p, const PrefillTask& task, Engine& engine) {
  if (Engine::Head::IS_GENERAL) {
    brolly_check_blocks(&p.sdpa.storage, p.sdpa.fault, task.tile.sequence, task.keys.start,
                        task.keys.end, thread_index(), Engine::WAVES * WAVE_SIZE);
  }
  Prefill<Engine> prefill = {p, p.sdpa, task};
  prefill.reset();
  prefill.attend(engine);
  bool has_output = Engine::uniform(Engine::first_query()) < task.tile.count;
  if (has_output && prefill.merge_splits()) prefill.store();
}

// For a grid of tiles, runs of channels and splits.
template <typename Engine>
DEVICE void run_block_task(const brolly_prefill_t& p) {
  allow_next_kernel();
  constexpr bool IS_GENERAL = Engine::Head::IS_GENERAL;
  int tile = block_after_arguments(p, p.sdpa);
  // Without lengths to read, all the addresses can be ready before the wait.
  bool has_lengths = p.sdpa.lengths_kind != BROLLY_LENGTHS_NONE;
  if (IS_GENERAL && has_lengths) wait_for_previous_kernel();
  if (IS_GENERAL && (tile | block_y() | block_z()) == 0) {
    brolly_check_sequences(&p.sdpa, thread_index(), Engine::WAVES * WAVE_SIZE);
  }
  PrefillTask task = find_task<Engine>(p, tile, block_y(), block_z());
  if (has_lengths) wait_for_previous_kernel();
  bool has_keys = find_keys<Engine>(p, task);
  Engine engine(p.sdpa, task);
  wait_for_previous_kernel();
  if (has_keys) run_task(p, task, engine);
}

#endif  // BROLLY_KERNELS_ATTENTION_PREFILL_H_
