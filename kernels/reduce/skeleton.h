// The skeleton of every GPU kernel that works along lines: which elements a thread takes, how it
// loads and stores them, and how a team and the blocks of a line combine their results.
//
// Every unit's rows begin ROW(name, chips, types, access, vector, slots, threads, resident):
// - types is the BROLLY_TYPE_SET_ of its operands. Within a set the type is a uniform branch, which
//   costs a memory-bound kernel little and saves an instance for each type.
// - access is a BROLLY_LINE_, and vector the elements of one load or store.
// - slots is how many elements a thread holds at a time.
// - resident is how many blocks fit on a processor, which bounds the registers.
#ifndef BROLLY_KERNELS_REDUCE_SKELETON_H_
#define BROLLY_KERNELS_REDUCE_SKELETON_H_

#include "kernels/arch/dialect_gpu.h"

#include "kernels/arch/element.h"
#include "kernels/arch/pieces.h"
#include "kernels/reduce/args.h"

#define SHARE_OF(types, access, vector, slots, threads) \
  Share<BROLLY_TYPE_SET_##types, BROLLY_LINE_##access, vector, slots, threads>

constexpr int WAVE_BITS = __builtin_ctz(WAVE_SIZE);

template <bool CONDITION, typename IfTrue, typename IfFalse>
struct Choose {
  using Type = IfTrue;
};
template <typename IfTrue, typename IfFalse>
struct Choose<false, IfTrue, IfFalse> {
  using Type = IfFalse;
};

// A thread's share of the lines. It goes through its part in steps, in each of which the members of
// its team take turns with their accesses, so that neighbouring threads touch neighbouring memory.
template <uint32_t TYPE_SET, brolly_line_access_t ACCESS, int VECTOR_LENGTH, int SLOT_COUNT,
          int BLOCK_THREADS>
struct Share {
  static constexpr uint32_t TYPES = TYPE_SET;
  static constexpr int SLOTS = SLOT_COUNT;
  static constexpr int BLOCK = BLOCK_THREADS;
  // An access fills VECTOR slots, with RUN positions of each of LINES lines.
  static constexpr int VECTOR = VECTOR_LENGTH;
  static constexpr bool HAS_ROWS = ACCESS == BROLLY_LINE_ALONG;
  static constexpr int RUN = HAS_ROWS ? VECTOR : 1;
  static constexpr int LINES = VECTOR / RUN;
  static constexpr int ACCESSES = SLOTS / VECTOR;
  static constexpr bool HAS_FLOATS = (TYPES & BROLLY_TYPE_SET_FLOATS) != 0;
  static constexpr bool HAS_DOUBLES = TYPES == BROLLY_TYPE_SET_DOUBLES;
  // Holds the bits of any element.
  using Word = typename Choose<HAS_DOUBLES || (TYPES & BROLLY_TYPE_SET_LONGS) != 0, uint64_t,
                               uint32_t>::Type;

  int neighbour_bits;
  int team_bits;
  int member;
  int tile;
  int part;
  bool is_live;    // the last tile may have teams to spare, which take part only in barriers
  int64_t line;    // the first; slot i belongs to line + i % LINES
  int64_t origin;  // where that line starts
  int64_t stride;
  int64_t start;  // of the step
  int left;       // positions from there to the end of the part
  int accesses;   // that lie within the part, in this step

  // A kernel that never has several parts says so, which spares it much of this arithmetic.
  DEVICE_METHOD explicit Share(const brolly_division_t& division, bool has_parts = true) {
    neighbour_bits = HAS_ROWS ? 0 : division.neighbour_bits;
    team_bits = division.team_bits;
    member = thread_index() >> neighbour_bits & (team() - 1);
    part = has_parts && division.parts > 1 ? (int)brolly_quotient(block_x(), division.tiles) : 0;
    tile = block_x() - part * (int)division.tiles.value;
    int group = thread_index() >> (neighbour_bits + team_bits);
    int team_index = group << neighbour_bits | (thread_index() & ((1 << neighbour_bits) - 1));
    line = (int64_t)tile * division.tile_lines + team_index * LINES;
    is_live = line < division.lines;
    if (!is_live) line = 0;

    stride = HAS_ROWS ? 1 : division.stride;
    origin = line * division.length;
    if (!HAS_ROWS && division.inner.value > 1) {
      int64_t outer = brolly_quotient(line, division.inner);
      origin = line + outer * (division.length - 1) * division.inner.value;
    }
    if (VECTOR == 1 && stride < 0) origin -= (division.length - 1) * stride;
    start = part * division.part_length;
    left = (int)(has_parts ? min(division.part_length, division.length - start) : division.length);
    count_accesses();
  }

  DEVICE_METHOD int team() const {
    return 1 << team_bits;
  }

  // Whether the thread is the one that writes what there is one of for a line.
  DEVICE_METHOD bool leads() const {
    return is_live && member == 0;
  }

  // The same for the whole block.
  DEVICE_METHOD bool has_step() const {
    return left > 0;
  }

  DEVICE_METHOD void advance() {
    start += (ACCESSES * RUN) << team_bits;
    left -= (ACCESSES * RUN) << team_bits;
    count_accesses();
  }

  DEVICE_METHOD bool holds(int slot) const {
    return slot / VECTOR < accesses;
  }

  // The position of a slot's element, counted from the start of the step.
  DEVICE_METHOD unsigned place(int slot) const {
    return (unsigned)(((slot / VECTOR << team_bits) + member) * RUN + slot % RUN);
  }

  // Gives the slots past the end of the part a value that changes no result.
  template <typename T>
  DEVICE_METHOD void fill(T (&values)[SLOTS], T neutral) const {
    if (accesses == ACCESSES) return;
    UNROLL for (int i = 0; i < SLOTS; ++i) values[i] = holds(i) ? values[i] : neutral;
  }

 private:
  DEVICE_METHOD void count_accesses() {
    int count = ((left >> __builtin_ctz(RUN)) - member + team() - 1) >> team_bits;
    accesses = is_live ? min(max(count, 0), ACCESSES) : 0;
  }
};

// What a sum or product of a share's elements is kept in.
template <typename S>
using PartialOf = typename Choose<S::HAS_FLOATS, float,
                                  typename Choose<S::HAS_DOUBLES, double, uint64_t>::Type>::Type;

// How an element of type Element, which is as wide as Bits, becomes a value: decode takes the one
// at `index` of a word. An integer stays as its bits, with zeros above them.
template <typename BitsType, typename ElementType = BitsType>
struct Codec {
  using Bits = BitsType;
  using Element = ElementType;

  template <typename Word>
  DEVICE auto decode(Word word, int index) {
    if constexpr (__is_same(Element, float)) {
      return float_from_bits(word);
    } else if constexpr (__is_same(Element, double)) {
      return BIT_CAST(double, word);
    } else if constexpr (__is_same(Element, half)) {
      return (float)BIT_CAST(half2, word)[index];
    } else if constexpr (__is_same(Element, bfloat)) {
      return float_from_bits(index ? word & 0xffff0000 : word << 16);
    } else {
      return (Word)(Bits)(word >> index * 8 * sizeof(Bits));
    }
  }
};

// Calls `function` with the codec of an operand that is read as floats, as doubles or as bits.
template <typename S, typename Function>
DEVICE void with_codec(brolly_operand_t operand, float, Function function) {
  if (S::TYPES >> BROLLY_TYPE_F32 & 1 && operand.type == BROLLY_TYPE_F32) {
    function(Codec<uint32_t, float>());
  } else if (S::TYPES == BROLLY_TYPE_SET_F16 ||
             (S::TYPES != BROLLY_TYPE_SET_BF16 && operand.type == BROLLY_TYPE_F16)) {
    function(Codec<uint16_t, half>());
  } else {
    function(Codec<uint16_t, bfloat>());
  }
}

template <typename S, typename Function>
DEVICE void with_codec(brolly_operand_t, double, Function function) {
  function(Codec<uint64_t, double>());
}

template <typename S, typename Function>
DEVICE void with_codec(brolly_operand_t operand, typename S::Word, Function function) {
  if constexpr (sizeof(typename S::Word) == 8) {
    function(Codec<uint64_t>());
  } else if (S::TYPES & ~BROLLY_TYPE_SET_HALVES && operand.bytes == 4) {
    function(Codec<uint32_t>());
  } else if (S::TYPES & BROLLY_TYPE_SET_BYTES && operand.bytes == 1) {
    function(Codec<uint8_t>());
  } else {
    function(Codec<uint16_t>());
  }
}

// A thread's elements as they lie in memory: those of a tensor that is laid out as the lines are,
// or else of a vector that has one for each position in a line. Each access has VECTOR words, and
// fills as many as it needs.
template <typename S, bool IS_TENSOR>
struct Elements {
  static constexpr int VECTOR = IS_TENSOR ? S::VECTOR : S::RUN;
  static constexpr int COUNT = S::ACCESSES * VECTOR;
  using Word = typename S::Word;
  Word words[COUNT];

  // An access past the end repeats the last one, which leaves the loads free of branches.
  template <typename T>
  DEVICE_METHOD void load_as(const S& share, const void* data) {
    const T* first = first_of<T>(share, data, share.accesses ? share.start + share.place(0) : 0);
    unsigned last = (unsigned)max(share.accesses - 1, 0);
    UNROLL for (unsigned i = 0; i < S::ACCESSES; ++i) {
      const T* at = access(share, first, min(i, last));
      if constexpr (VECTOR == 1) {
        words[i] = *at;
      } else {
        constexpr unsigned WORDS = VECTOR * sizeof(T) / 4;
        auto packed = *(const Vector<uint32_t, WORDS>*)at;
        UNROLL for (unsigned word = 0; word < WORDS; ++word) {
          words[i * VECTOR + word] = packed[word];
        }
      }
    }
  }

  template <typename Element, typename Value>
  DEVICE void store_as(const S& share, void* data, const Value (&values)[COUNT]) {
    auto* first = first_of<Element>(share, data, share.start + share.place(0));
    UNROLL for (int i = 0; i < S::ACCESSES; ++i) {
      if (i >= share.accesses) continue;
      Vector<Value, VECTOR> vector;
      UNROLL for (int lane = 0; lane < VECTOR; ++lane) vector[lane] = values[i * VECTOR + lane];
      using Encoded = Vector<Element, VECTOR>;
      *(Encoded*)access(share, first, i) = CONVERT(Encoded, vector);
    }
  }

  // Starts the loads and converts nothing, so that those of several operands are in flight
  // together.
  DEVICE_METHOD void prefetch(const S& share, brolly_operand_t from) {
    if (!from.data) return;
    with_codec<S>(from, Word(), [&](auto codec) INLINED {
      load_as<typename decltype(codec)::Bits>(share, from.data);
    });
  }

  template <bool WAS_PREFETCHED, typename Value>
  DEVICE_METHOD void read(const S& share, brolly_operand_t from, Value (&values)[S::SLOTS]) {
    visit<WAS_PREFETCHED, Value>(share, from,
                                 [&](int i, Value value) INLINED { values[i] = value; });
  }

  // Replaces each value by combine(value, element), unless the operand is absent.
  template <bool WAS_PREFETCHED, typename Combine>
  DEVICE_METHOD void apply(const S& share, brolly_operand_t from, float (&values)[S::SLOTS],
                           Combine combine) {
    if (!from.data) return;
    visit<WAS_PREFETCHED, float>(share, from, [&](int i, float element) INLINED {
      values[i] = settle(combine(values[i], element));
    });
  }

 private:
  template <bool WAS_PREFETCHED, typename Value, typename Use>
  DEVICE_METHOD void visit(const S& share, brolly_operand_t from, Use use) {
    with_codec<S>(from, Value(), [&](auto codec) INLINED {
      using T = typename decltype(codec)::Bits;
      if (!WAS_PREFETCHED) load_as<T>(share, from.data);
      constexpr int PER_WORD = sizeof(T) < 4 ? 4 / sizeof(T) : 1;
      UNROLL for (int i = 0; i < S::SLOTS; ++i) {
        int element = i / (S::SLOTS / COUNT);
        int lane = element % VECTOR;
        use(i, codec.decode(words[element - lane + lane / PER_WORD], lane % PER_WORD));
      }
    });
  }

  template <typename T>
  DEVICE T* first_of(const S& share, const void* data, int64_t position) {
    return (T*)data + (IS_TENSOR ? share.origin + position * share.stride : position);
  }

  template <typename T>
  DEVICE T* access(const S& share, T* first, unsigned index) {
    using Byte = typename Choose<__is_const(T), const char, char>::Type;
    unsigned step = (unsigned)(S::RUN * sizeof(T)) << share.team_bits;
    if (IS_TENSOR && !S::HAS_ROWS) return (T*)((Byte*)first + index * (step * share.stride));
    // The wide product is one instruction, but the compiler keeps it for later operands, in twice
    // the registers. Those are short where a thread has many vectors.
    return (T*)((Byte*)first + (S::VECTOR == 1 ? (size_t)index * step : (size_t)(index * step)));
  }
};

template <typename S>
using Tile = Elements<S, true>;
template <typename S>
using Weights = Elements<S, false>;

template <typename S, typename Value>
DEVICE void load_slots(const S& share, brolly_operand_t from, Value (&values)[S::SLOTS]) {
  Tile<S> tile;
  tile.template read<false>(share, from, values);
}

template <typename S, typename Value>
DEVICE void store_slots(const S& share, brolly_operand_t to, const Value (&values)[S::SLOTS]) {
  with_codec<S>(to, Value(), [&](auto codec) INLINED {
    Tile<S>::template store_as<typename decltype(codec)::Element>(share, to.data, values);
  });
}

struct Add {
  template <typename T>
  DEVICE_METHOD T operator()(T a, T b) const {
    return a + b;
  }
};

struct Multiply {
  template <typename T>
  DEVICE_METHOD T operator()(T a, T b) const {
    return a * b;
  }
};

// The larger, or NaN if either is.
struct Maximum {
  DEVICE_METHOD float operator()(float a, float b) const {
    return __builtin_elementwise_maximum(a, b);
  }

  DEVICE_METHOD double operator()(double a, double b) const {
    return a > b || __builtin_isnan(a) ? a : b;
  }
  template <typename T>
  DEVICE_METHOD T operator()(T a, T b) const {
    return max(a, b);
  }
};

// The larger of those that are not NaN, which some chips find sooner.
struct LargerNumber {
  DEVICE_METHOD float operator()(float a, float b) const {
    return __builtin_fmaxf(a, b);
  }
};

// Combines term(slot) over the slots of each line. A tree keeps rounding errors and latency small.
template <typename S, typename T, typename Term, typename Combine>
DEVICE void fold_slots(T (&results)[S::LINES], Term term, Combine combine) {
  constexpr int WAYS = S::SLOTS < 8 ? S::SLOTS : 8;
  T ways[WAYS];
  UNROLL for (int i = 0; i < S::SLOTS; ++i) {
    ways[i % WAYS] = i < WAYS ? term(i) : combine(ways[i % WAYS], (T)term(i));
  }
  UNROLL for (int i = WAYS - 1; i >= S::LINES; --i) {
    int below = i - (1 << (31 - __builtin_clz(i)));
    ways[below] = combine(ways[below], ways[i]);
  }
  UNROLL for (int i = 0; i < S::LINES; ++i) results[i] = ways[i];
}

template <typename T>
DEVICE T shuffle_words_xor(T value, int lane_mask) {
  struct Words {
    uint32_t words[sizeof(T) / 4];
  } bits = BIT_CAST(Words, value);
  UNROLL for (uint32_t& word : bits.words) word = shuffle_xor_bits(word, lane_mask);
  return BIT_CAST(T, bits);
}

// Over the threads whose indices differ only in bits [low, high), all of which get the result.
// Every thread of the block must call it.
template <int BLOCK, typename T, int N, typename Combine>
DEVICE void combine_threads(T (&values)[N], int low, int high, Combine combine) {
  // The unrolled forms are for single values, which are what the kernels bound by latency combine.
  auto exchange = [&](int mask) INLINED {
    UNROLL for (T& value : values) value = combine(value, shuffle_words_xor(value, mask));
  };
  if (N == 1 && low == 0 && 1 << high >= WAVE_SIZE) {
    UNROLL for (int mask = 1; mask < WAVE_SIZE; mask *= 2) exchange(mask);
  } else {
    NO_UNROLL for (int mask = 1 << low; mask < min(1 << high, WAVE_SIZE); mask *= 2) exchange(mask);
  }
  int step_bits = max(low, WAVE_BITS);
  if (step_bits >= high) return;
  SHARED T shared[N][BLOCK];
  UNROLL for (int i = 0; i < N; ++i) shared[i][thread_index()] = values[i];
  block_barrier();
  int count = 1 << (high - step_bits);
  int first = thread_index() & ~((count - 1) << step_bits);
  if (N == 1 && low == 0) {
    // Each lane fetches one wave's result, which all lanes of that wave had.
    values[0] = shared[0][first + ((lane_index() & (count - 1)) << WAVE_BITS)];
    UNROLL for (int mask = 1; mask < BLOCK / WAVE_SIZE; mask *= 2) {
      if (mask < count) exchange(mask);
    }
  } else {
    UNROLL for (int i = 0; i < N; ++i) values[i] = shared[i][first];
    NO_UNROLL for (int other = 1; other < count; ++other) {
      UNROLL for (int i = 0; i < N; ++i) {
        values[i] = combine(values[i], shared[i][first + (other << step_bits)]);
      }
    }
  }
  // The next call overwrites them.
  block_barrier();
}

template <typename S, typename T, int N, typename Combine>
DEVICE void combine_team(const S& share, T (&values)[N], Combine combine) {
  int low = share.neighbour_bits;
  combine_threads<S::BLOCK>(values, low, low + share.team_bits, combine);
}

// Combines term(slot) over each line, which the team holds whole.
template <typename S, typename T, typename Term, typename Combine>
DEVICE void fold_lines(const S& share, T (&results)[S::LINES], Term term, Combine combine) {
  fold_slots<S>(results, term, combine);
  combine_team(share, results, combine);
}

// Whether this block is the last of its tile to get here. It then sees what the others wrote.
DEVICE bool arrives_last(uint32_t* counter, int parts) {
  SHARED bool is_last;
  block_barrier();
  if (thread_index() == 0) {
    is_last = count_arrival(counter) == (uint32_t)parts - 1;
    if (is_last) *counter = 0;
  }
  block_barrier();
  return is_last;
}

// Reduces each line. A reducer has a type Partial and these methods:
//   identity()              the partial result of no elements;
//   take(share, partials)   the partial results of the share's step, one for each line;
//   combine(a, b)           the partial result of two;
//   store(share, i, total)  finishes the share's line i.
// The order of combining is fixed by the division, so results repeat bit for bit.
template <typename S, typename Reducer>
DEVICE void reduce_lines(S& share, const brolly_division_t& division, const brolly_join_t& join,
                         const Reducer& reducer) {
  using Partial = typename Reducer::Partial;
  static_assert(sizeof(Partial) <= BROLLY_PARTIAL_BYTES);
  auto combine = [&](Partial a, Partial b) INLINED { return reducer.combine(a, b); };
  Partial totals[S::LINES];
  UNROLL for (Partial& total : totals) total = reducer.identity();
  NO_UNROLL for (; share.accesses; share.advance()) {
    Partial partials[S::LINES];
    reducer.take(share, partials);
    UNROLL for (int i = 0; i < S::LINES; ++i) totals[i] = combine(totals[i], partials[i]);
  }
  // The block that joins the parts goes round twice.
  NO_UNROLL for (bool is_whole = division.parts == 1;; is_whole = true) {
    combine_team(share, totals, combine);
    if (is_whole) break;
    Partial* parts = (Partial*)join.partials + share.line;
    UNROLL for (int i = 0; i < S::LINES; ++i) {
      if (share.leads()) parts[share.part * division.lines + i] = totals[i];
      totals[i] = reducer.identity();
    }
    if (!join.counters || !arrives_last(&join.counters[share.tile], division.parts)) return;
    _Pragma("unroll 2") for (int part = share.member; part < division.parts; part += share.team()) {
      UNROLL for (int i = 0; i < S::LINES; ++i) {
        totals[i] = combine(totals[i], parts[part * division.lines + i]);
      }
    }
  }
  if (!share.leads()) return;
  // Rolled, since finishing a line takes far more code than moving the totals up.
  NO_UNROLL for (int i = 0; i < S::LINES; ++i) {
    reducer.store(share, i, totals[0]);
    UNROLL for (int next = 1; next < S::LINES; ++next) totals[next - 1] = totals[next];
  }
}

#endif  // BROLLY_KERNELS_REDUCE_SKELETON_H_
