// The decode loop for any GPU: attention for a few queries, which is bound by reading the keys and
// values once.
//
// The grid is sized for the most keys that there can be. Blocks divide the live keys among
// themselves, those left over return, and the last to arrive merges the partial results.
#ifndef BROLLY_KERNELS_ATTENTION_DECODE_H_
#define BROLLY_KERNELS_ATTENTION_DECODE_H_

#include "kernels/attention/gpu_args.h"
#include "kernels/attention/kv_append.h"
#include "kernels/attention/kv_head.h"
#include "kernels/attention/online_softmax.h"

// QUERIES is the most that the kernel has registers for.
template <typename Instructions, typename T, int QUERIES, bool ALIGNED>
struct Decode {
  using Rows = GeneralKvHead<T>;
  static constexpr int KEYS = BROLLY_DECODE_KEYS;
  static constexpr int KEY_LANES = THREADS / KEYS;
  static constexpr int QUERY_LANES = THREADS / BROLLY_DECODE_QUERIES;
  static constexpr int LANE_KEYS = KEYS / QUERY_LANES;
  // Pieces of keys or values that a lane has in flight.
  static constexpr int LOADS = 4;

  // In shared memory. The queries are in dynamic shared memory, each followed by a piece of zeros.
  struct State {
    float scores[BROLLY_DECODE_QUERIES][KEYS];
    float decays[BROLLY_DECODE_QUERIES];
    float peaks[BROLLY_DECODE_QUERIES];
    float totals[BROLLY_DECODE_QUERIES];
    float slot_sums[THREADS * PIECE];
    bool is_last;
  };

  const brolly_decode_t& arguments;
  const brolly_sdpa_t& a;
  State& state;
  brolly_query_tile_t tile;
  brolly_key_range_t range;
  Rows keys;
  Rows values;
  int key_pieces;
  int value_pieces;

  DEVICE_METHOD T* staged(int query, int piece) const {
    return (T*)dynamic_shared() + (query * (key_pieces + 1) + piece) * PIECE;
  }

  // With an update, only the block whose split has the new key appends it, and only that block
  // reads it.
  DEVICE_METHOD void stage_queries(bool appends) const {
    bool updates = arguments.attention.update.query;
    int stride = (key_pieces + 1) * PIECE;
    NO_UNROLL for (int i = thread_index(); i < tile.count * stride; i += THREADS) {
      int channel = i % stride;
      if (channel >= a.head_size) {
        staged(0, 0)[i] = 0;
      } else if (!updates) {
        staged(0, 0)[i] = row_of<T>(a.query, brolly_tile_query(&a, tile, i / stride))[channel];
      }
    }
    if (updates) {
      // With one token a sequence, its origin is its row.
      brolly_new_token_t at = {tile.origin, tile.sequence, 0, range.highest};
      int slot = appends ? brolly_new_slot(&arguments.attention, at) : -1;
      prepare_heads<false>(arguments.attention, at, slot, {tile.first_head, tile.count},
                           {keys.head, slot < 0 ? 0 : 1}, staged(0, 0), stride);
    }
    block_barrier();
  }

  // KEY_LANES lanes share a key.
  DEVICE_METHOD void score(int first_key, int end) const {
    int slot = (unsigned)thread_index() / KEY_LANES;
    int member = (unsigned)thread_index() % KEY_LANES;

    float sums[QUERIES] = {};
    NO_UNROLL for (int first = member; first < key_pieces; first += LOADS * KEY_LANES) {
      Piece<T> loads[LOADS];
      keys.template load<ALIGNED, KEYS>(first_key, end, loads, [&](int i) INLINED {
        return PiecePlace{slot, (first + i * KEY_LANES) * PIECE};
      });
      UNROLL for (int query = 0; query < QUERIES; ++query) {
        if (query >= tile.count) continue;
        UNROLL for (int i = 0; i < LOADS; ++i) {
          Piece<T> channels = load_aligned(staged(query, min(first + i * KEY_LANES, key_pieces)));
          sums[query] = Instructions::dot(loads[i], channels, sums[query]);
        }
      }
    }
    UNROLL for (int query = 0; query < QUERIES; ++query) {
      if (query >= tile.count) continue;
      float sum = Instructions::sum_team(sums[query], KEY_LANES);
      if (member == 0) state.scores[query][slot] = sum;
    }
  }

  // In the softmax, QUERY_LANES lanes share a query.
  DEVICE int lane_query() {
    return (unsigned)thread_index() / QUERY_LANES;
  }

  DEVICE int lane_slot(int i) {
    return i * QUERY_LANES + (unsigned)thread_index() % QUERY_LANES;
  }

  DEVICE_METHOD void mask_scores(int first_key, int end, float (&scores)[LANE_KEYS]) const {
    brolly_query_t query = brolly_tile_query(&a, tile, lane_query());
    int lowest = query.token + range.lowest;
    int highest = lane_query() < tile.count ? min(query.token + range.highest, end - 1) : -1;
    UNROLL for (int i = 0; i < LANE_KEYS; ++i) {
      int key = first_key + lane_slot(i);
      scores[i] = NEGATIVE_INFINITY;
      if (key < lowest || key > highest) continue;
      scores[i] =
          adjust_score<T>(a, query, key, state.scores[lane_query()][lane_slot(i)] * a.scale);
    }
  }

  // Leaves the scores' weights in shared memory. In the total, each counts `counts` times.
  DEVICE_METHOD void exponentiate(const float (&scores)[LANE_KEYS],
                                  const float (&counts)[LANE_KEYS], float& peak,
                                  float& total) const {
    float highest = peak;
    UNROLL for (int i = 0; i < LANE_KEYS; ++i) highest = __builtin_fmaxf(highest, scores[i]);
    highest = wave_max<QUERY_LANES>(highest);
    float decay = decay_between(peak, highest);
    peak = highest;
    total *= decay;
    UNROLL for (int i = 0; i < LANE_KEYS; ++i) {
      float weight = fast_exp(scores[i] - peak);
      state.scores[lane_query()][lane_slot(i)] = zero_if_nan(weight);
      total += weight * counts[i];
    }
    if (lane_slot(0) == 0) state.decays[lane_query()] = decay;
  }

  // A thread keeps one piece of the values, for every `slots`-th key.
  struct ValueLane {
    int piece;
    int slot;
    int slots;
  };

  DEVICE_METHOD void load_values(ValueLane lane, int first_key, int end,
                                 Piece<T> (&loads)[LOADS]) const {
    values.template load<ALIGNED, KEYS>(first_key, end, loads, [&](int i) INLINED {
      return PiecePlace{lane.slot + i * lane.slots, lane.piece * PIECE};
    });
  }

  DEVICE_METHOD void decay_sums(float8 (&sums)[QUERIES]) const {
    UNROLL for (int query = 0; query < QUERIES; ++query) {
      if (query < tile.count) sums[query] *= state.decays[query];
    }
  }

  // `loads` holds the first values already.
  DEVICE_METHOD void add_values(ValueLane lane, int first_key, int end, Piece<T> (&loads)[LOADS],
                                float8 (&sums)[QUERIES]) const {
    decay_sums(sums);
    int count = min(end - first_key, KEYS);
    NO_UNROLL for (int first = 0; first < count; first += LOADS * lane.slots) {
      if (first) load_values(lane, first_key + first, first_key + count, loads);
      UNROLL for (int query = 0; query < QUERIES; ++query) {
        if (query >= tile.count) continue;
        UNROLL for (int i = 0; i < LOADS; ++i) {
          int slot = first + lane.slot + i * lane.slots;
          float weight = state.scores[query][min(slot, KEYS - 1)];
          sums[query] += (slot < count ? weight : 0) * CONVERT(float8, loads[i]);
        }
      }
    }
  }

  DEVICE_METHOD float* partial(int split, int query) const {
    int64_t index = ((int64_t)block_x() * arguments.splits + split) * BROLLY_DECODE_QUERIES + query;
    return arguments.partials + index * brolly_decode_partial_floats(a.value_size);
  }

  // Adds up the slots a query at a time, and writes the output or this split's partial result.
  DEVICE_METHOD void gather_slots(int slots, bool is_whole, float8 (&sums)[QUERIES]) const {
    int channels = value_pieces * PIECE;
    NO_UNROLL for (int index = 0; index < tile.count; ++index) {
      store_aligned(state.slot_sums + thread_index() * PIECE, sums[0]);
      UNROLL for (int i = 1; i < QUERIES; ++i) sums[i - 1] = sums[i];
      block_barrier();
      brolly_query_t query = brolly_tile_query(&a, tile, index);
      float peak = state.peaks[index];
      float total = state.totals[index];
      NO_UNROLL for (int channel = thread_index(); channel < channels; channel += THREADS) {
        float sum = 0;
        for (int slot = 0; slot < slots; ++slot) sum += state.slot_sums[slot * channels + channel];
        if (!is_whole) {
          partial(block_y(), index)[channel] = sum;
          if (channel < 2) partial(block_y(), index)[channels + channel] = channel ? total : peak;
        } else if (channel < a.value_size) {
          row_of<T>(a.output, query)[channel] =
              (T)(sum * output_factor<T>(a, query.head, peak, total));
        }
      }
      block_barrier();  // frees the slots, and orders the partial result before the arrival
    }
  }

  DEVICE_METHOD bool arrives_last(int splits) const {
    if (thread_index() == 0) {
      uint32_t* counter = arguments.arrivals + block_x();
      state.is_last = count_arrival(counter) == (uint32_t)splits - 1;
      if (state.is_last) *counter = 0;
    }
    block_barrier();
    return state.is_last;
  }

  // Treats the splits as keys: a split's peak is its score, and its sums are its value.
  DEVICE_METHOD void merge(ValueLane lane, int splits, float& peak, float& total,
                           float8 (&sums)[QUERIES]) const {
    peak = LOWEST_SCORE;
    total = 0;
    UNROLL for (int query = 0; query < QUERIES; ++query) sums[query] = 0;
    NO_UNROLL for (int first = 0; first < splits; first += KEYS) {
      float peaks[LANE_KEYS], totals[LANE_KEYS];
      UNROLL for (int i = 0; i < LANE_KEYS; ++i) {
        float2 result = {NEGATIVE_INFINITY, 0};
        if (lane_query() < tile.count && first + lane_slot(i) < splits) {
          result =
              *(const float2*)(partial(first + lane_slot(i), lane_query()) + value_pieces * PIECE);
        }
        peaks[i] = result.x;
        totals[i] = result.y;
      }
      exponentiate(peaks, totals, peak, total);
      block_barrier();  // the weights are whole
      decay_sums(sums);
      NO_UNROLL for (int slot = lane.slot; slot < min(splits - first, KEYS); slot += lane.slots) {
        // Queries past the last repeat it, which keeps branches from between the loads.
        UNROLL for (int query = 0; query < QUERIES; ++query) {
          const float* result = partial(first + slot, min(query, tile.count - 1));
          sums[query] += state.scores[query][slot] * load_aligned(result + lane.piece * PIECE);
        }
      }
      block_barrier();  // the weights may be overwritten
    }
  }

  DEVICE_METHOD void compute() const {
    int count = max(range.end - range.start, 1);
    int split_keys = divide_up(count, arguments.splits * KEYS) * KEYS;
    int splits = divide_up(count, split_keys);
    if (block_y() >= splits) return;
    int first_key = range.start + block_y() * split_keys;
    int end = min(first_key + split_keys, range.end);
    brolly_check_blocks(&a.storage, a.fault, tile.sequence, first_key, end, thread_index(),
                        THREADS);
    stage_queries(end == range.end);

    ValueLane lane = {thread_index() % value_pieces, thread_index() / value_pieces,
                      min(THREADS / value_pieces, KEYS)};
    float8 sums[QUERIES] = {};
    float peak = LOWEST_SCORE;
    float total = 0;
    NO_UNROLL for (; first_key < end; first_key += KEYS) {
      Piece<T> loads[LOADS];
      load_values(lane, first_key, end, loads);
      score(first_key, end);
      block_barrier();  // the scores are whole
      float scores[LANE_KEYS], ones[LANE_KEYS];
      UNROLL for (int i = 0; i < LANE_KEYS; ++i) ones[i] = 1;
      mask_scores(first_key, end, scores);
      exponentiate(scores, ones, peak, total);
      block_barrier();  // so are the weights
      add_values(lane, first_key, end, loads, sums);
      block_barrier();  // the scores may be overwritten
    }
    NO_UNROLL for (bool is_whole = splits == 1;; is_whole = true) {
      total = wave_sum<QUERY_LANES>(total);
      if (lane_slot(0) == 0) {
        state.peaks[lane_query()] = peak;
        state.totals[lane_query()] = total;
      }
      gather_slots(lane.slots, is_whole, sums);
      if (is_whole || !arrives_last(splits)) return;
      merge(lane, splits, peak, total, sums);
    }
  }
};

template <typename Instructions, typename T, int QUERIES, bool ALIGNED>
DEVICE void decode(const brolly_decode_t& arguments) {
  using Loop = Decode<Instructions, T, QUERIES, ALIGNED>;
  __attribute__((aligned(16))) SHARED typename Loop::State state;
  allow_next_kernel();
  const brolly_sdpa_t& a = arguments.attention.sdpa;
  int group = block_after_arguments(arguments, a);
  int index = brolly_take_digit(&group, arguments.group_tiles);
  wait_for_previous_kernel();
  if (block_x() == 0 && block_y() == 0) brolly_check_sequences(&a, thread_index(), THREADS);
  brolly_key_range_t range;
  brolly_query_tile_t tile = brolly_locate_tile(&a, group, index, QUERIES, &range);
  if (tile.count == 0) return;
  Loop loop = {arguments,
               a,
               state,
               tile,
               range,
               key_head<typename Loop::Rows>(a, tile),
               value_head<typename Loop::Rows>(a, tile),
               divide_up(a.head_size, PIECE),
               divide_up(a.value_size, PIECE)};
  loop.compute();
}

#endif  // BROLLY_KERNELS_ATTENTION_DECODE_H_
