// The GEMV of the chosen experts' row-major weights, on any GPU.
//
// A block keeps the inputs of all its terms in shared memory, and treats them as one long row. Each
// team of lanes streams a pair of rows of each term's expert past it. So the second product adds up
// a token's experts with no further launch, in a fixed order.
#include "kernels/experts/epilogue.h"
#include "kernels/experts/fp4.h"

#if IS_AMD
#include "kernels/arch/amd_lanes.h"
using HalfInstructions = AmdInstructions;
#else
using HalfInstructions = PlainInstructions;
#endif

template <typename Instructions, typename T, int BITS, bool FP4>
struct ExpertGemv {
  // A run is one 16-byte load, except for unquantised fp32.
  static constexpr int PIECES = BITS ? 16 / BITS : 1;
  static constexpr int LOADS = BROLLY_EXPERT_GEMV_LOADS;

  const brolly_expert_gemv_t& a;
  Weights weights;
  int runs;                // of all terms
  brolly_choice_t* terms;  // in shared memory; the weights take in all factors of the sums

  // Lanes take consecutive runs. Storing x by piece, then run, keeps them on different banks.
  DEVICE_METHOD T* staged(int run, int piece) const {
    return (T*)dynamic_shared() + (piece * runs + run) * PIECE;
  }

  DEVICE_METHOD void stage() const {
    brolly_choice_t own = find_term(a, min(thread_index(), a.terms - 1));
    NO_UNROLL for (unsigned index = thread_index(); index < (unsigned)runs * PIECES;
                   index += THREADS) {
      int term = (int)(index / PIECES);
      int column = (brolly_take_digit(&term, a.term_loads) * PIECES + index % PIECES) * PIECE;
      store_aligned(staged(index / PIECES, index % PIECES),
                    load_piece(find_term_input<T>(a, term) + column, a.product.format.k - column));
    }
    own.weight *= expert_scale(a.product, own.expert) * (FP4 ? FP4_DIVISOR : BITS ? DIVISOR<T> : 1);
    if (thread_index() < a.terms) terms[thread_index()] = own;
    block_barrier();
  }

  DEVICE_METHOD float multiply(const Run<T, PIECES>& run, int column,
                               const Piece<T> (&x)[PIECES]) const {
    float sum = 0;
    UNROLL for (int first = 0; first < PIECES; first += BLOCK_PIECES) {
      float unscaled = 0;
      UNROLL for (int i = first; i < min(first + BLOCK_PIECES, PIECES); ++i) {
        if constexpr (FP4) {
          unscaled = Instructions::dot(fp4_piece(run, i), x[i], unscaled);
        } else {
          unscaled = Instructions::dot(unscaled_piece(weights, run, column, i), x[i], unscaled);
        }
      }
      sum += BITS ? unscaled * (float)run_scale(weights, run, column, first) : unscaled;
    }
    return sum;
  }

  // Runs past the end repeat the last one, which keeps branches from between the loads.
  DEVICE_METHOD float2 multiply_runs(int row, int first) const {
    Run<T, PIECES> pairs[LOADS][2];
    int columns[LOADS];
    float factors[LOADS];
    UNROLL for (int i = 0; i < LOADS; ++i) {
      int term = min(first + i * a.team, runs - 1);
      columns[i] = brolly_take_digit(&term, a.term_loads) * PIECES * PIECE;
      factors[i] = terms[term].weight;
      int even = terms[term].expert * a.product.packed_rows + row;
      UNROLL for (int side = 0; side < 2; ++side) {
        load_run<Instructions>(weights, even + side, columns[i], pairs[i][side]);
      }
    }
    float2 sums = 0;
    UNROLL for (int i = 0; i < LOADS; ++i) {
      if (first + i * a.team >= runs) continue;
      Piece<T> x[PIECES];
      UNROLL for (int j = 0; j < PIECES; ++j) x[j] = load_aligned(staged(first + i * a.team, j));
      sums += float2{multiply(pairs[i][0], columns[i], x), multiply(pairs[i][1], columns[i], x)} *
              factors[i];
    }
    return sums;
  }

  // An expert's packed rows are a whole number of blocks.
  DEVICE_METHOD void compute() const {
    int member = thread_index() & (a.team - 1);
    int row = 2 * ((block_x() * THREADS + thread_index()) >> __builtin_ctz(a.team));
    stage();
    float2 sums = sum_biases<T>(a, row, member, a.team);
    NO_UNROLL for (int first = member; first < runs; first += LOADS * a.team) {
      sums += multiply_runs(row, first);
    }
    sums = {Instructions::sum_team(sums.x, a.team), Instructions::sum_team(sums.y, a.team)};
    if (member == 0) store_pair<T>(a.product, block_y(), row, sums);
  }
};

#define INSTANCE(name, type, bits, is_fp4, Instructions)                                       \
  KERNEL(name, THREADS, 2, const brolly_expert_gemv_t a) {                                     \
    SHARED brolly_choice_t terms[BROLLY_MAX_GEMV_TERMS];                                       \
    begin_kernel();                                                                            \
    Weights weights = {(const uint8_t*)a.product.packed, a.rows, bits};                        \
    ExpertGemv<Instructions, ELEMENT(type), bits, is_fp4>{a, weights,                          \
                                                          a.terms * a.term_loads.value, terms} \
        .compute();                                                                            \
  }
#include "kernels/experts/gemv.inc"
