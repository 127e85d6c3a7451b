// Attention for a few tokens, which is bound by reading the cache once.
//
// A block takes one token, the query heads that share a key head, and a split of the keys. The grid
// is sized for the cache's capacity; blocks divide the live keys among themselves, those left over
// return, and the last to arrive merges the partial results.
#ifndef BROLLY_KERNELS_GPU_PORTABLE_ATTENTION_SPLIT_H_
#define BROLLY_KERNELS_GPU_PORTABLE_ATTENTION_SPLIT_H_

#include "kernels/gpu/portable/heads.h"
#include "kernels/gpu/portable/softmax.h"

// HEADS is the most query heads that the kernel has registers for.
template <typename Instructions, typename T, int HEADS, bool ALIGNED>
struct SplitAttention {
  static constexpr int KEYS = BROLLY_SPLIT_KEYS;
  static constexpr int KEY_LANES = THREADS / KEYS;
  static constexpr int HEAD_LANES = THREADS / BROLLY_SPLIT_HEADS;
  static constexpr int LANE_KEYS = KEYS / HEAD_LANES;
  // Pieces of keys or values that a lane has in flight.
  static constexpr int LOADS = 4;

  // In shared memory. The queries are in dynamic shared memory, each followed by a piece of zeros.
  struct State {
    float scores[BROLLY_SPLIT_HEADS][KEYS];
    float rescales[BROLLY_SPLIT_HEADS];
    float maxima[BROLLY_SPLIT_HEADS];
    float totals[BROLLY_SPLIT_HEADS];
    float slot_sums[THREADS * PIECE];
    bool is_last;
  };

  const brolly_split_attention_t& arguments;
  const brolly_attention_t& a;
  State& state;
  NewToken at;
  int kv_head;
  HeadRange heads;
  int pieces;  // of a head

  DEVICE_METHOD T* query(int head, int piece) const {
    return (T*)dynamic_shared() + (head * (pieces + 1) + piece) * PIECE;
  }

  DEVICE_METHOD int64_t output_offset(int head) const {
    return (((int64_t)at.sequence * a.tokens + at.token) * a.heads + heads.first + head) *
           a.head_size;
  }

  // Slots past the end may hold NaN, so they repeat the last live one and are masked.
  DEVICE_METHOD Piece<T> load_cached(const void* cache, int first_key, int slot, int end,
                                     int piece) const {
    int64_t first = cache_offset(a, at.sequence, kv_head) + (int64_t)first_key * a.head_size;
    return load_head_piece<ALIGNED>((const T*)cache + first, min(slot, end - 1 - first_key),
                                    a.head_size, a.head_size, piece * PIECE);
  }

  // Only the block whose split has the new key appends it, and only that block reads it.
  DEVICE_METHOD void stage_queries(bool appends) const {
    int stride = (pieces + 1) * PIECE;
    NO_UNROLL for (int i = thread_index(); i < heads.count * stride; i += THREADS) {
      int channel = i % stride;
      if (channel >= a.head_size) {
        query(0, 0)[i] = 0;
      } else if (arguments.queries) {
        query(0, 0)[i] = ((const T*)arguments.queries)[output_offset(i / stride) + channel];
      }
    }
    if (!arguments.queries) {
      prepare_heads(a, at, heads, {kv_head, appends ? 1 : 0}, query(0, 0), stride);
    }
    block_barrier();
  }

  // KEY_LANES lanes share a key.
  DEVICE_METHOD void score(int first_key, int end) const {
    int slot = (unsigned)thread_index() / KEY_LANES;
    int member = (unsigned)thread_index() % KEY_LANES;

    float sums[HEADS] = {};
    NO_UNROLL for (int first = member; first < pieces; first += LOADS * KEY_LANES) {
      Piece<T> loads[LOADS];
      UNROLL for (int i = 0; i < LOADS; ++i) {
        loads[i] = load_cached(a.present_key, first_key, slot, end, first + i * KEY_LANES);
      }
      UNROLL for (int head = 0; head < HEADS; ++head) {
        if (head >= heads.count) continue;
        UNROLL for (int i = 0; i < LOADS; ++i) {
          Piece<T> channels = load_aligned(query(head, min(first + i * KEY_LANES, pieces)));
          sums[head] = Instructions::dot(loads[i], channels, sums[head]);
        }
      }
    }
    UNROLL for (int head = 0; head < HEADS; ++head) {
      if (head >= heads.count) continue;
      float sum = Instructions::sum_team(sums[head], KEY_LANES);
      if (member == 0) state.scores[head][slot] = sum;
    }
  }

  // In the softmax, HEAD_LANES lanes share a head.
  DEVICE int lane_head() {
    return (unsigned)thread_index() / HEAD_LANES;
  }

  DEVICE int lane_key(int i) {
    return i * HEAD_LANES + (unsigned)thread_index() % HEAD_LANES;
  }

  // Replaces the scores by their weights.
  DEVICE_METHOD void weigh(int first_key, int end, float& maximum, float& total) const {
    int head = lane_head();
    float scores[LANE_KEYS];
    float highest = maximum;
    UNROLL for (int i = 0; i < LANE_KEYS; ++i) {
      int slot = lane_key(i);
      float value = NEGATIVE_INFINITY;
      if (head < heads.count && first_key + slot < end) {
        value = state.scores[head][slot] * a.scale;
        if (a.softcap != 0) value = cap_score(a.softcap, value);
        if (a.bias) {
          value +=
              (float)bias_row<T>(a, at.sequence, heads.first + head, at.token)[first_key + slot];
        }
      }
      scores[i] = value;
      highest = __builtin_fmaxf(highest, value);
    }
    highest = wave_max<HEAD_LANES>(highest);
    float rescale = fast_exp(maximum - highest);
    maximum = highest;
    total *= rescale;
    UNROLL for (int i = 0; i < LANE_KEYS; ++i) {
      float weight = fast_exp(scores[i] - maximum);
      state.scores[head][lane_key(i)] = weight;
      total += weight;
    }
    if (lane_key(0) == 0) state.rescales[head] = rescale;
  }

  // A thread keeps one piece of the values, for every `slots`-th key.
  struct ValueLane {
    int piece;
    int slot;
    int slots;
  };

  DEVICE_METHOD void load_values(ValueLane lane, int first_key, int end,
                                 Piece<T> (&loads)[LOADS]) const {
    UNROLL for (int i = 0; i < LOADS; ++i) {
      loads[i] =
          load_cached(a.present_value, first_key, lane.slot + i * lane.slots, end, lane.piece);
    }
  }

  // `loads` holds the first values already.
  DEVICE_METHOD void add_values(ValueLane lane, int first_key, int end, Piece<T> (&loads)[LOADS],
                                float8 (&sums)[HEADS]) const {
    UNROLL for (int head = 0; head < HEADS; ++head) {
      if (head < heads.count) sums[head] *= state.rescales[head];
    }
    int count = min(end - first_key, KEYS);
    NO_UNROLL for (int first = 0; first < count; first += LOADS * lane.slots) {
      if (first) load_values(lane, first_key + first, end, loads);
      UNROLL for (int head = 0; head < HEADS; ++head) {
        if (head >= heads.count) continue;
        UNROLL for (int i = 0; i < LOADS; ++i) {
          int slot = first + lane.slot + i * lane.slots;
          float weight = state.scores[head][min(slot, KEYS - 1)];
          sums[head] += (slot < count ? weight : 0) * CONVERT(float8, loads[i]);
        }
      }
    }
  }

  // A head's sums, then its maximum and total.
  DEVICE_METHOD float* partial(int split, int head) const {
    int64_t index = ((int64_t)block_x() * arguments.splits + split) * BROLLY_SPLIT_HEADS + head;
    return arguments.partials + index * ((pieces + 1) * PIECE);
  }

  // Adds up the slots a head at a time, and writes the output or this split's partial result.
  DEVICE_METHOD void gather_slots(int slots, bool is_whole, float8 (&sums)[HEADS]) const {
    int channels = pieces * PIECE;
    NO_UNROLL for (int head = 0; head < heads.count; ++head) {
      store_aligned(state.slot_sums + thread_index() * PIECE, sums[0]);
      UNROLL for (int i = 1; i < HEADS; ++i) sums[i - 1] = sums[i];
      block_barrier();
      float maximum = state.maxima[head];
      float total = state.totals[head];
      NO_UNROLL for (int channel = thread_index(); channel < channels; channel += THREADS) {
        float sum = 0;
        for (int slot = 0; slot < slots; ++slot) sum += state.slot_sums[slot * channels + channel];
        if (!is_whole) {
          partial(block_y(), head)[channel] = sum;
          if (channel < 2) partial(block_y(), head)[channels + channel] = channel ? total : maximum;
        } else if (channel < a.head_size) {
          ((T*)a.output)[output_offset(head) + channel] =
              (T)(sum * output_factor<T>(a, heads.first + head, maximum, total));
        }
      }
      block_barrier();  // frees the slots, and orders the partial result before the arrival
    }
  }

  DEVICE_METHOD bool arrives_last(int splits) const {
    if (thread_index() == 0) {
      uint32_t* counter = arguments.counters + block_x();
      state.is_last = count_arrival(counter) == (uint32_t)splits - 1;
      if (state.is_last) *counter = 0;
    }
    block_barrier();
    return state.is_last;
  }

  // Treats the splits as one step of keys: a split's maximum is its score, and its sums its value.
  DEVICE_METHOD void merge(ValueLane lane, int splits, float& maximum, float& total,
                           float8 (&sums)[HEADS]) const {
    float2 results[LANE_KEYS];
    maximum = LOWEST_SCORE;
    UNROLL for (int i = 0; i < LANE_KEYS; ++i) {
      results[i] = {NEGATIVE_INFINITY, 0};
      if (lane_head() < heads.count && lane_key(i) < splits) {
        results[i] = *(const float2*)(partial(lane_key(i), lane_head()) + pieces * PIECE);
      }
    }
    UNROLL for (int i = 0; i < LANE_KEYS; ++i) maximum = __builtin_fmaxf(maximum, results[i].x);
    maximum = wave_max<HEAD_LANES>(maximum);
    total = 0;
    UNROLL for (int i = 0; i < LANE_KEYS; ++i) {
      float weight = fast_exp(results[i].x - maximum);
      state.scores[lane_head()][lane_key(i)] = weight;
      total += weight * results[i].y;
    }
    block_barrier();  // the weights are whole

    UNROLL for (int head = 0; head < HEADS; ++head) sums[head] = 0;
    NO_UNROLL for (int split = lane.slot; split < splits; split += lane.slots) {
      // Heads past the last repeat it, which keeps branches from between the loads.
      UNROLL for (int head = 0; head < HEADS; ++head) {
        const float* result = partial(split, min(head, heads.count - 1));
        sums[head] += state.scores[head][split] * load_aligned(result + lane.piece * PIECE);
      }
    }
  }

  DEVICE_METHOD void compute() const {
    int length = at.past + at.token + 1;
    int first_key = first_visible(a, length - 1);
    int split_keys = divide_up(length - first_key, arguments.splits * KEYS) * KEYS;
    int splits = divide_up(length - first_key, split_keys);
    if (block_y() >= splits) return;
    first_key += block_y() * split_keys;
    int end = min(first_key + split_keys, length);
    stage_queries(end == length);

    ValueLane lane = {thread_index() % pieces, thread_index() / pieces,
                      min(THREADS / pieces, KEYS)};
    float8 sums[HEADS] = {};
    float maximum = LOWEST_SCORE;
    float total = 0;
    NO_UNROLL for (; first_key < end; first_key += KEYS) {
      Piece<T> values[LOADS];
      load_values(lane, first_key, end, values);
      score(first_key, end);
      block_barrier();  // the scores are whole
      weigh(first_key, end, maximum, total);
      block_barrier();  // so are the weights
      add_values(lane, first_key, end, values, sums);
      block_barrier();  // the scores may be overwritten
    }
    NO_UNROLL for (bool is_whole = splits == 1;; is_whole = true) {
      total = wave_sum<HEAD_LANES>(total);
      if (lane_key(0) == 0) {
        state.maxima[lane_head()] = maximum;
        state.totals[lane_head()] = total;
      }
      gather_slots(lane.slots, is_whole, sums);
      if (is_whole || !arrives_last(splits)) return;
      merge(lane, splits, maximum, total, sums);
    }
  }
};

template <typename Instructions, typename T, int HEADS, bool ALIGNED>
DEVICE void attend_split(const brolly_split_attention_t& arguments) {
  using Attention = SplitAttention<Instructions, T, HEADS, ALIGNED>;
  __attribute__((aligned(16))) SHARED typename Attention::State state;
  begin_kernel();
  const brolly_attention_t& a = arguments.attention;
  int group = a.heads / a.kv_heads;
  int first_head = block_x() % arguments.head_groups * HEADS;
  int kv_head = block_x() / arguments.head_groups % a.kv_heads;
  int row = block_x() / arguments.head_groups / a.kv_heads;
  int sequence = row / a.tokens;
  Attention attention = {arguments,
                         a,
                         state,
                         {sequence, row % a.tokens, brolly_attention_past(&a, sequence)},
                         kv_head,
                         {kv_head * group + first_head, min(group - first_head, HEADS)},
                         divide_up(a.head_size, PIECE)};
  attention.compute();
}

#endif  // BROLLY_KERNELS_GPU_PORTABLE_ATTENTION_SPLIT_H_
