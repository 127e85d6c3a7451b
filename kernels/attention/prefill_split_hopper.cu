// Prefill of float32 with wgmma, split as kernels/gemm/split.h says. A stage's first part holds the
// high parts of its rows, and its second the low ones.
#include "kernels/attention/prefill_wgmma.h"
#include "kernels/gemm/split.h"

template <typename T, typename Head, int D, bool ADJUSTS>
struct SplitEngine : RingEngine<T, Head, D, ADJUSTS> {
  using Base = RingEngine<T, Head, D, ADJUSTS>;
  using Base::KEYS;
  static constexpr int PART_BYTES = KEYS * 128;
  static_assert(D == 64);

  // The first operands of a product's steps.
  template <int STEPS>
  struct Parts {
    uint4 high[STEPS];
    uint4 low[STEPS];
  };

  Parts<D / 16> queries;

  // A wave has two of every eight keys.
  struct Filler {
    lagging_filler_t lagging;

    DEVICE void split_stage(int stage) {
      int key = filling_thread() / 32 * 2 + lane_index() / 8 % 2 + lane_index() / 16 * 8;
      NO_UNROLL for (int i = 0; i < KEYS; i += 16) {
        unsigned char* high =
            swizzled<D>(Base::stage_rows(stage), interleaved_row(key + i), lane_index() % 8);
        split_in_place<false>(high, high + PART_BYTES);
      }
    }

    // As copy_kv_rows, but half of a piece at a time.
    DEVICE_METHOD void fill(const Head& head, int first_key, int end, const ring_t& at) {
      int key = filling_thread() / 16;
      int channel = filling_thread() % 16 * 4;
      int piece = channel / PIECE;
      int valid_rows = piece * PIECE < head.size ? end - first_key - key : 0;
      const T* source = head.run(first_key + key) + channel;
      unsigned char* rows = Base::stage_rows(at.stage) + channel / 4 % 2 * PART_BYTES;
      UNROLL for (int i = 0; i < KEYS; i += 8, source += 8 * head.pitch) {
        int row = interleaved_row(i);
        copy_async(swizzled<D>(rows, interleaved_row(key) + row % 8, piece, row / 8 * 8, 0), source,
                   i < valid_rows);
      }
      lagging.take_turn(at, [](int stage) INLINED { split_stage(stage); });
    }

    DEVICE_METHOD void finish(const ring_t& at) const {
      lagging.finish(at, [](int stage) INLINED { split_stage(stage); });
    }
  };

  // The instruction truncates what it adds to, so the small terms come first.
  template <bool TRANSPOSED, int STEPS, int TILES>
  DEVICE_METHOD void multiply(Parts<STEPS>& operands, float4 (&c)[TILES]) {
    pin_registers(operands.high);
    pin_registers(operands.low);
    this->multiply_stage(c, [&](uint64_t stage) INLINED {
      Base::template start_products<TRANSPOSED, bfloat>(operands.low, stage, c);
      Base::template start_products<TRANSPOSED, bfloat>(operands.high, stage + PART_BYTES / 16, c);
      Base::template start_products<TRANSPOSED, bfloat>(operands.high, stage, c);
    });
  }

  DEVICE_METHOD void start() {
    const T* rows[2] = {this->query_row(0), this->query_row(1)};
    float8 values[D / 16];
    UNROLL for (int i = 0; i < D / 4; i++) {
      int channel = i / 2 * PIECE;
      float2 pair = channel < this->a.head_size
                        ? ((const float2*)(rows[i % 2] + channel))[lane_index() % 4]
                        : 0;
      UNROLL for (int j = 0; j < 2; j++) values[i / 4][i % 4 * 2 + j] = pair[j];
    }
    UNROLL for (int step = 0; step < D / 16; step++) {
      SplitFloats<PIECE> parts = split_floats<PIECE>(values[step]);
      queries.high[step] = BIT_CAST(uint4, parts.high);
      queries.low[step] = BIT_CAST(uint4, parts.low);
    }
  }

  DEVICE_METHOD void score(int, typename Base::Scores& scores) {
    float4 c[1][KEYS / 8] = {};
    multiply<true>(queries, c[0]);
    Base::to_pieces(c, scores);
  }

  // The weights are finite. Each step starts from zero, since over thousands of keys the truncation
  // would cost more than the split does.
  DEVICE_METHOD void add_values(int, const typename Base::Scores& weights,
                                float8 (&sums)[D / 32][2]) {
    Parts<KEYS / 16> operands;
    UNROLL for (int step = 0; step < KEYS / 16; step++) {
      float8 values = Base::step_weights(weights, 0, step);
      float8 high;
      operands.high[step] = BIT_CAST(uint4, round_to_bfloat<PIECE>(values, high));
      operands.low[step] = BIT_CAST(uint4, round_to_bfloat<PIECE>(values - high, high));
    }
    float4 c[1][D / 8] = {};
    multiply<false>(operands, c[0]);
    float8 added[D / 32][2];
    Base::to_pieces(c, added);
    UNROLL for (int i = 0; i < D / 16; i++) sums[i / 2][i % 2] += added[i / 2][i % 2];
  }
};

#define INSTANCE(name, type, problems, head_size, adjusts, rate) \
  WGMMA_PREFILL(name, SplitEngine, type, problems, head_size, adjusts)
#include "kernels/attention/prefill_split_hopper.inc"
