// brolly_epilogue_t on a GPU.
#ifndef BROLLY_KERNELS_GEMM_EPILOGUE_H_
#define BROLLY_KERNELS_GEMM_EPILOGUE_H_

#include "kernels/arch/pieces.h"
#include "kernels/gemm/activation.h"

template <brolly_type_t TYPE>
struct ElementOf {
  using Type = float;
};

template <>
struct ElementOf<BROLLY_TYPE_F16> {
  using Type = half;
};

template <>
struct ElementOf<BROLLY_TYPE_BF16> {
  using Type = bfloat;
};

// The type that a row names as F16, BF16 or F32.
#define ELEMENT(type) ElementOf<BROLLY_TYPE_##type>::Type

// Turns `values`, which hold scale * sum + bias, into outputs. The functions take a value's index.
template <int COUNT, typename Up, typename Residual>
DEVICE void apply_epilogue(const brolly_epilogue_t& e, bool gated, float (&values)[COUNT], Up up,
                           Residual residual) {
  if (e.residual && e.residual_is_first) {
    UNROLL for (int i = 0; i < COUNT; ++i) values[i] += residual(i);
  }
  ACTIVATE_EACH(e.activation, UNROLL for (int i = 0; i < COUNT; ++i), values[i])
  UNROLL for (int i = 0; gated && i < COUNT; ++i) values[i] *= e.scale * up(i);
  if (e.residual && !e.residual_is_first) {
    UNROLL for (int i = 0; i < COUNT; ++i) values[i] += residual(i);
  }
}

// An element of the bias or the residual, or zero if there is none.
template <typename T>
DEVICE T load_addend(const void* addends, int64_t at) {
  return addends ? ((const T*)addends)[at] : (T)0;
}

// Stores the one output y[at]. `up` counts only if the epilogue is gated.
template <typename T>
DEVICE void store_output(const brolly_epilogue_t& e, int64_t at, float sum, float up, T bias,
                         T residual) {
  float value[1] = {sum * e.scale + (float)bias};
  apply_epilogue(
      e, e.gated, value, [&](int) INLINED { return up; },
      [&](int) INLINED { return (float)residual; });
  ((T*)e.y)[at] = (T)value[0];
}

template <typename T>
DEVICE void store_output(const brolly_epilogue_t& e, int64_t at, int column, float sum, float up) {
  store_output(e, at, sum, up, load_addend<T>(e.bias, column), load_addend<T>(e.residual, at));
}

// WIDTH adjacent elements, kept as whole words so that 16-bit ones share registers.
template <typename T, int WIDTH>
struct Words {
  static constexpr int BYTES = WIDTH * sizeof(T);
  static constexpr int ALIGNMENT = BYTES < 16 ? BYTES : 16;
  typedef uint32_t Bits __attribute__((ext_vector_type(BYTES / 4), aligned(ALIGNMENT)));
  typedef T Elements __attribute__((ext_vector_type(WIDTH)));

  Bits bits;

  DEVICE_METHOD void load(const T* at) {
    bits = *(const Bits*)at;
  }

  // The first `count`, of any alignment.
  DEVICE_METHOD void load_each(const T* at, int count) {
    bits = 0;
    UNROLL for (int i = 0; i < WIDTH; ++i) {
      if constexpr (sizeof(T) == 2) {
        bits[i / 2] |= (i < count ? (uint32_t)((const uint16_t*)at)[i] : 0u) << i % 2 * 16;
      } else {
        bits[i] = i < count ? ((const uint32_t*)at)[i] : 0u;
      }
    }
  }

  DEVICE_METHOD void store(T* at) const {
    *(Bits*)at = bits;
  }

  DEVICE_METHOD void store_each(T* at, int count) const {
    UNROLL for (int i = 0; i < WIDTH; ++i) {
      if (i < count) at[i] = BIT_CAST(Elements, bits)[i];
    }
  }

  DEVICE_METHOD float operator[](int i) const {
    return (float)BIT_CAST(Elements, bits)[i];
  }
};

// Where a lane's outputs begin, and how many rows and columns of y lie from there on.
struct OutputPlace {
  int64_t at;
  int column;  // of the bias
  int rows;
  int columns;
};

// A lane's rows come in runs of RUN, which start STEP apart.
template <int RUN, int STEP>
struct RowPattern {
  DEVICE constexpr int row(int index) {
    return index / RUN * STEP + index % RUN;
  }

  // From that row to the next, in a matrix of this pitch. Stepping keeps few addresses in
  // registers.
  DEVICE uint64_t gap(int index, int pitch) {
    return (uint64_t)(uint32_t)pitch * (uint32_t)(row(index + 1) - row(index));
  }
};

// A lane's outputs from SUMS adjacent sums in each of ROWS rows. Loading is apart from storing, so
// that a kernel can start the loads early. At most UNROLLED sums have code of their own.
template <typename T, bool GATED, int SUMS, int ROWS, typename Pattern, int UNROLLED = 32>
struct Outputs {
  static constexpr int WIDTH = GATED ? SUMS / 2 : SUMS;
  // Many rows go through one copy of the code, a chunk at a time.
  static constexpr int CHUNK_SUMS = ROWS * SUMS > 64 && ROWS* SUMS <= 128 && sizeof(T) == 2
                                        ? UNROLLED
                                        : UNROLLED / 2;
  static constexpr int CHUNK = ROWS * SUMS <= UNROLLED ? ROWS : CHUNK_SUMS / SUMS;
  static_assert(ROWS % CHUNK == 0);
  // Whether there are registers for two chunks of residuals.
  static constexpr bool LOADS_AHEAD = ROWS * SUMS <= 64;

  using Sums = Vector<float, SUMS>[ROWS];
  using Row = Words<T, WIDTH>;

  const brolly_epilogue_t& e;
  OutputPlace place;
  bool is_whole;  // each row is one aligned access
  Row bias;
  Row residuals[CHUNK];

  DEVICE_METHOD Outputs(const brolly_epilogue_t& epilogue, OutputPlace where)
      : e(epilogue), place(where), bias(), residuals() {
    uintptr_t offsets = (uintptr_t)(place.at | e.columns) * sizeof(T);
    is_whole = place.columns >= WIDTH &&
               ((uintptr_t)e.y | (uintptr_t)e.residual | offsets) % Row::ALIGNMENT == 0;
    if (place.columns <= 0) place.rows = 0;
  }

  // `first` is the row at which a chunk begins. Ragged rows share one copy of their code, so the
  // chunk moves down a place each turn.
  DEVICE_METHOD void load_residuals(int first, Row (&rows)[CHUNK]) const {
    if (!e.residual) return;
    const T* at = (const T*)e.residual + place.at + (int64_t)first * e.columns;
    int existing = place.rows - first;
    if (is_whole) {
      UNROLL for (int i = 0; i < CHUNK; at += Pattern::gap(i++, e.columns)) {
        if (Pattern::row(i) < existing) rows[i].load(at);
      }
      return;
    }
    NO_UNROLL for (int i = 0; i < CHUNK; at += Pattern::gap(i++, e.columns)) {
      UNROLL for (int j = 1; j < CHUNK; ++j) rows[j - 1] = rows[j];
      rows[CHUNK - 1].load_each(at, Pattern::row(i) < existing ? place.columns : 0);
    }
  }

  DEVICE_METHOD void load() {
    load_residuals(0, residuals);
    if (!e.bias) return;
    const T* at = (const T*)e.bias + place.column;
    if (place.columns >= WIDTH && (uintptr_t)at % Row::ALIGNMENT == 0) {
      bias.load(at);
    } else {
      bias.load_each(at, place.columns);
    }
  }

  // Registers cannot be indexed, so each chunk has a branch that takes its sums.
  template <int FIRST = 0>
  DEVICE_METHOD void take_chunk(const Sums& sums, int first, float (&values)[CHUNK * WIDTH],
                                float (&ups)[CHUNK * WIDTH]) const {
    if constexpr (FIRST + CHUNK < ROWS) {
      if (first != FIRST) return take_chunk<FIRST + CHUNK>(sums, first, values, ups);
    }
    UNROLL for (int i = 0; i < CHUNK * WIDTH; ++i) {
      int column = i % WIDTH;
      values[i] = sums[FIRST + i / WIDTH][GATED ? 2 * column : column] * e.scale + bias[column];
      ups[i] = GATED ? sums[FIRST + i / WIDTH][2 * column + 1] : 0;
    }
    // Keeps the compiler from merging the branches into one indexed access.
    if constexpr (CHUNK < ROWS) asm volatile("");
  }

  DEVICE_METHOD void store_chunk(int first, const float (&values)[CHUNK * WIDTH]) const {
    T* at = (T*)e.y + place.at + (int64_t)first * e.columns;
    int existing = place.rows - first;
    Row rows[CHUNK];
    UNROLL for (int i = 0; i < CHUNK; ++i) {
      Vector<float, WIDTH> row;
      UNROLL for (int j = 0; j < WIDTH; ++j) row[j] = values[i * WIDTH + j];
      rows[i].bits = BIT_CAST(typename Row::Bits, CONVERT(typename Row::Elements, row));
    }
    if (is_whole) {
      UNROLL for (int i = 0; i < CHUNK; at += Pattern::gap(i++, e.columns)) {
        if (Pattern::row(i) < existing) rows[i].store(at);
      }
      return;
    }
    NO_UNROLL for (int i = 0; i < CHUNK && Pattern::row(i) < existing;
                   at += Pattern::gap(i++, e.columns)) {
      rows[0].store_each(at, place.columns);
      UNROLL for (int j = 1; j < CHUNK; ++j) rows[j - 1] = rows[j];
    }
  }

  // Comes after load().
  DEVICE_METHOD void store(const Sums& sums) {
    NO_UNROLL for (int first = 0; first < ROWS; first += CHUNK) {
      bool is_last = first + CHUNK == ROWS;
      Row next[CHUNK] = {};
      if (LOADS_AHEAD && !is_last) load_residuals(Pattern::row(first + CHUNK), next);
      float values[CHUNK * WIDTH];
      float ups[CHUNK * WIDTH];
      take_chunk(sums, first, values, ups);
      apply_epilogue(
          e, GATED, values, [&](int i) INLINED { return ups[i]; },
          [&](int i) INLINED { return residuals[i / WIDTH][i % WIDTH]; });
      UNROLL for (int i = 0; LOADS_AHEAD && i < CHUNK; ++i) residuals[i] = next[i];
      if (!LOADS_AHEAD && !is_last) load_residuals(Pattern::row(first + CHUNK), residuals);
      store_chunk(Pattern::row(first), values);
    }
  }
};

#endif  // BROLLY_KERNELS_GEMM_EPILOGUE_H_
