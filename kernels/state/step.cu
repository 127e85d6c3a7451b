// Linear attention token by token, with the state in registers: it is read once and written once.
//
// Value columns are independent, so a team of lanes owns whole columns and needs no barrier between
// tokens. The teams first stage one step each in shared memory. A step is a token and one of the
// query heads that read its state; only a token's first step updates it.
#include "kernels/state/gated_norm.h"
#include "kernels/state/head.h"

// One step's operands in shared memory, in fp32. See brolly_step_floats.
template <int PIECES, int COLUMNS>
struct Step {
  static constexpr int KEYS = PIECES * BROLLY_STATE_TEAM_KEYS;
  enum {
    QUERY = 0,
    KEY = KEYS,
    VALUE = 2 * KEYS,
    RETENTION = VALUE + COLUMNS,
    RATE,
    RETENTIONS = RETENTION + 4
  };

  float* floats;

  // The halves of a piece lie apart, so that a team reads adjacent words.
  DEVICE_METHOD float4* at(int vector, int piece) const {
    return (float4*)(floats + vector) + piece * 2 * TEAM + team_lane();
  }

  DEVICE_METHOD float8 get(int vector, int piece) const {
    return __builtin_shufflevector(at(vector, piece)[0], at(vector, piece)[TEAM], 0, 1, 2, 3, 4, 5,
                                   6, 7);
  }

  DEVICE_METHOD void set(int vector, int piece, float8 values) const {
    at(vector, piece)[0] = values.lo;
    at(vector, piece)[TEAM] = values.hi;
  }
};

DEVICE int first_key(int piece) {
  return (piece * TEAM + team_lane()) * PIECE;
}

template <int PIECES, int COLUMNS>
DEVICE void stage_retentions(const brolly_linear_attention_t& a, Step<PIECES, COLUMNS> step,
                             int64_t start) {
  NO_UNROLL for (int piece = 0; piece < PIECES; ++piece) {
    FetchedPiece decays;
    decays.fetch(a.decay.data, a.decay_type, start + first_key(piece),
                 a.key_size - first_key(piece));
    float8 retentions = decays.values(a.decay_type);
    UNROLL for (int i = 0; i < PIECE; ++i) retentions[i] = fast_exp(retentions[i]);
    step.set(step.RETENTIONS, piece, retentions);
  }
}

// By every team, of which only those that have a step touch memory.
template <int PIECES, int COLUMNS>
DEVICE void stage_step(const brolly_linear_attention_t& a, Step<PIECES, COLUMNS> step,
                       bool has_step, int64_t token, int reader, int head, int first_column) {
  FetchedPiece queries[PIECES], keys[PIECES];
  FetchedFloat values[COLUMNS / TEAM];
  Gates gates;
  if (has_step) {
    UNROLL for (int piece = 0; piece < PIECES; ++piece) {
      int key = first_key(piece);
      queries[piece].fetch(a.query.data, a.type, query_start(a, token, head, reader) + key,
                           a.key_size - key);
      keys[piece].fetch(a.key.data, a.type, key_start(a, token, head) + key, a.key_size - key);
    }
    UNROLL for (int i = 0; i < COLUMNS / TEAM; ++i) {
      int column = first_column + i * TEAM + team_lane();
      if (column < a.value_size)
        values[i].fetch(a.value.data, a.type, value_start(a, token, head) + column);
    }
    gates.fetch(a, token, head);
  }
  auto stage = [&](int vector, const FetchedPiece(&fetched)[PIECES], float scale) INLINED {
    float8 pieces[PIECES], squares = 0;
    UNROLL for (int piece = 0; piece < PIECES; ++piece) {
      pieces[piece] = fetched[piece].values(a.type);
      squares += pieces[piece] * pieces[piece];
    }
    if (a.normalises) scale *= length_factor(a, team_sum(add_up(squares)));
    if (!has_step) return;
    UNROLL for (int piece = 0; piece < PIECES; ++piece)
        step.set(vector, piece, pieces[piece] * scale);
  };
  stage(step.QUERY, queries, a.scale);
  stage(step.KEY, keys, 1);
  if (!has_step) return;
  UNROLL for (int i = 0; i < COLUMNS / TEAM; ++i) {
    step.floats[step.VALUE + i * TEAM + team_lane()] = values[i].value(a.type);
  }
  if (team_lane() == 0) {
    step.floats[step.RETENTION] = gates.retention(a);
    step.floats[step.RATE] = gates.rate(a);
  }
  if (a.decay_is_per_key)
    stage_retentions(a, step, token * a.decay.stride + (int64_t)head * a.key_size);
}

template <int PIECES>
DEVICE float dot_column(const float8 (&vector)[PIECES], const float8 (&column)[PIECES]) {
  float8 products = vector[0] * column[0];
  UNROLL for (int piece = 1; piece < PIECES; ++piece) products += vector[piece] * column[piece];
  return team_sum(add_up(products));
}

template <int PIECES, int SHARE>
DEVICE void update(const brolly_linear_attention_t& a, Step<PIECES, SHARE * TEAM> step,
                   float8 (&state)[SHARE][PIECES]) {
  float8 key[PIECES];
  UNROLL for (int piece = 0; piece < PIECES; ++piece) {
    key[piece] = step.get(step.KEY, piece);
    float8 retention =
        a.decay_is_per_key ? step.get(step.RETENTIONS, piece) : step.floats[step.RETENTION];
    UNROLL for (int i = 0; i < SHARE; ++i) state[i][piece] *= retention;
  }
  float changes[SHARE];
  UNROLL for (int i = 0; i < SHARE; ++i) changes[i] =
      step.floats[step.VALUE + team_index() * SHARE + i];
  if (a.rate.data) {
    UNROLL for (int i = 0; i < SHARE; ++i) {
      changes[i] = step.floats[step.RATE] * (changes[i] - dot_column(key, state[i]));
    }
  }
  UNROLL for (int i = 0; i < SHARE; ++i) {
    UNROLL for (int piece = 0; piece < PIECES; ++piece) state[i][piece] += key[piece] * changes[i];
  }
}

// The results of a head come from several blocks, so the last one to finish normalises them.
DEVICE void normalise_if_last(const brolly_linear_attention_t& a, brolly_token_span_t sequence,
                              int state, int head, int slabs) {
  SHARED bool is_last;
  if (thread_index() == 0) {
    is_last = count_arrival(&a.arrivals[state]) == (uint32_t)slabs - 1;
    if (is_last) a.arrivals[state] = 0;
  }
  block_barrier();
  if (!is_last) return;
  NO_UNROLL for (int first = 0; first < sequence.length; first += TEAM) {
    int token = first + team_index();
    normalise_group(a.norm, (uint32_t)(sequence.first + token) * a.value_heads + head,
                    token < sequence.length ? a.value_size : 0, team_lane(), TEAM,
                    [](float value) INLINED { return team_sum(value); });
  }
}

// Since the last step, the weights have driven all these out of the cache.
template <typename Slab>
DEVICE void prefetch_operands(const brolly_linear_attention_t& a, const Slab& slab) {
  NO_UNROLL for (int turn = 0; a.past && turn < Slab::SHARE; ++turn) {
    auto place = slab.place(turn);
    if (place.count > 0) prefetch(address_of(a.past, a.state_type, place.at));
  }
  int column = thread_index() * PIECE;
  if (a.arrivals && column < a.value_size) prefetch(address_of(a.norm.weight, a.type, column));
  if (a.decay_bias && thread_index() == 0) {
    prefetch(a.decay_bias + slab.head);
    prefetch(a.decay_scale + slab.head);
  }
}

template <int PIECES, int SHARE>
DEVICE void step_through(const brolly_linear_attention_t& a) {
  constexpr int COLUMNS = SHARE * TEAM;
  using Operands = Step<PIECES, COLUMNS>;
  using Slab = StateSlab<Operands::KEYS, COLUMNS, THREADS>;
  allow_next_kernel();
  Slab slab(a, (float*)dynamic_shared());
  prefetch_operands(a, slab);
  wait_for_previous_kernel();
  // Until the first steps are staged, these registers hold the bits of the past as it was fetched.
  float8 state[SHARE][PIECES];
  static_assert(Slab::SHARE == SHARE * PIECES);
  UNROLL for (int i = 0; i < Slab::SHARE; ++i) state[i / PIECES][i % PIECES] =
      BIT_CAST(float8, slab.fetch(i));
  brolly_token_span_t sequence = brolly_token_span(&a.sequences, slab.state / a.value_heads);
  int steps = sequence.length * a.readers;
  int column = team_index() * SHARE;
  auto operands = [&](int slot) INLINED {
    return Operands{slab.at(COLUMNS, 0) + slot * brolly_step_floats(&a, Operands::KEYS, COLUMNS)};
  };
  NO_UNROLL for (int first = 0; first == 0 || first < steps; first += a.staged_steps) {
    if (first) block_barrier();
    int own = first + team_index();
    stage_step(a, operands(team_index()), team_index() < a.staged_steps && own < steps,
               sequence.first + own / a.readers, own % a.readers, slab.head, slab.first_column);
    if (first == 0) {
      UNROLL for (int i = 0; i < Slab::SHARE; ++i)
          slab.stage(i, BIT_CAST(FetchedPiece, state[i / PIECES][i % PIECES]));
    }
    block_barrier();
    if (first == 0) {
      UNROLL for (int i = 0; i < Slab::SHARE; ++i) {
        state[i / PIECES][i % PIECES] = slab.get(column + i / PIECES, first_key(i % PIECES));
      }
    }
    int count = min(a.staged_steps, steps - first);
    // Lane i keeps those of step i.
    float results[SHARE] = {};
    NO_UNROLL for (int slot = 0, reader = first % a.readers; slot < count; ++slot) {
      if (reader == 0) update(a, operands(slot), state);
      reader = reader + 1 == a.readers ? 0 : reader + 1;
      float8 query[PIECES];
      UNROLL for (int piece = 0; piece < PIECES; ++piece) query[piece] =
          operands(slot).get(Operands::QUERY, piece);
      UNROLL for (int i = 0; i < SHARE; ++i) {
        float result = dot_column(query, state[i]);
        if (slot == team_lane()) results[i] = result;
      }
    }
    int step = first + team_lane();
    int64_t row =
        ((int64_t)(sequence.first + step / a.readers) * a.value_heads + slab.head) * a.readers +
        step % a.readers;
    UNROLL for (int i = 0; i < SHARE; ++i) {
      int place = slab.first_column + column + i;
      if (team_lane() < count && place < a.value_size)
        store_as(a.type, a.y, row * a.value_size + place, results[i]);
    }
  }
  UNROLL for (int i = 0; i < SHARE * PIECES; ++i) {
    slab.set(column + i / PIECES, first_key(i % PIECES), state[i / PIECES][i % PIECES]);
  }
  block_barrier();
  // The arrival would wait for the state's stores, if it came after them.
  if (a.arrivals) normalise_if_last(a, sequence, slab.state, slab.head, slab.slabs);
  slab.store();
}

#define INSTANCE(name, pieces, share)                                              \
  KERNEL(name, THREADS, (pieces) > 1 ? 1 : 2, const brolly_linear_attention_t a) { \
    step_through<pieces, share>(a);                                                \
  }
#include "kernels/state/step.inc"
