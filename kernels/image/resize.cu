// Resizing on a GPU. Finding an output's taps costs far more than adding them up, so where they are
// few a thread finds them once and then serves many channels or images.
#include "kernels/arch/dialect_gpu.h"

#include "kernels/arch/pieces.h"
#include "kernels/image/resize.h"

// An output's taps along one axis. Where it has fewer, the last is repeated: for a linear filter
// it is then the only one, and for a cubic one it has no weight.
template <int TAPS>
struct Taps {
  int offsets[TAPS];
  float weights[TAPS];

  DEVICE_METHOD Taps(const brolly_resize_t& a, const brolly_resized_axis_t& axis, int index,
                     int stride) {
    support_t support = find_support(&axis, index);
    float total = 0;
    UNROLL for (int i = 0; i < TAPS; ++i) {
      int tap = min(support.first + i, support.last);
      offsets[i] = tap_index(&axis, &support, tap) * stride;
      total += weights[i] = tap_weight(&a, &axis, &support, tap);
    }
    UNROLL for (int i = 0; i < TAPS; ++i) weights[i] *= fast_reciprocal(total);
  }
};

// The iterator counts vectors of V elements.
template <int TAPS, typename T, int V>
DEVICE void blend(const brolly_resize_t& a, const Taps<TAPS>& rows, const Taps<TAPS>& columns,
                  int64_t first, brolly_cursor_t cursor) {
  using Stored = Vector<T, V>;
  using Sums = Vector<float, V>;
  constexpr int AT_ONCE = TAPS < 4 ? 4 / TAPS : 1;
  const Stored* x = (const Stored*)a.x + first;
  Stored* y = (Stored*)a.y + cursor.at;
  int64_t y_step = brolly_dense_lane_stride(&a.iterator);
  KEEP_ROLLED for (int lane = 0; lane < cursor.count; lane += AT_ONCE) {
    Stored results[AT_ONCE];
    UNROLL for (int i = 0; i < AT_ONCE; ++i) {
      const Stored* image = x + min(lane + i, cursor.count - 1) * a.x_lane_stride;
      Sums sums = 0;
      UNROLL for (int row = 0; TAPS > 1 && row < TAPS; ++row) {
        Sums line = 0;
        UNROLL for (int column = 0; column < TAPS; ++column) {
          line += columns.weights[column] *
                  CONVERT(Sums, image[rows.offsets[row] + columns.offsets[column]]);
        }
        sums += rows.weights[row] * line;
      }
      results[i] = TAPS > 1 ? CONVERT(Stored, sums) : image[rows.offsets[0] + columns.offsets[0]];
    }
    UNROLL for (int i = 0; i < AT_ONCE; ++i) {
      if (lane + i < cursor.count) y[(lane + i) * y_step] = results[i];
    }
  }
}

template <int TAPS, typename T>
DEVICE void blend_as(const brolly_resize_t& a, const Taps<TAPS>& rows, const Taps<TAPS>& columns,
                     int64_t first, brolly_cursor_t cursor) {
  if (a.has_vectors) return blend<TAPS, T, BROLLY_RESIZE_VECTOR>(a, rows, columns, first, cursor);
  blend<TAPS, T, 1>(a, rows, columns, first, cursor);
}

template <int TAPS>
DEVICE void resize_by(const brolly_resize_t& a, int64_t item) {
  if constexpr (TAPS == 0) {
    resize_item(&a, item);
  } else {
    brolly_cursor_t cursor = brolly_cursor(item);
    int64_t first = brolly_advance(&a.iterator, &cursor, 0);
    int pitch = (int)a.inner * a.axes[1].input;
    Taps<TAPS> columns(a, a.axes[1], (int)brolly_advance(&a.iterator, &cursor, 1), (int)a.inner);
    Taps<TAPS> rows(a, a.axes[0], (int)brolly_advance(&a.iterator, &cursor, 2), pitch);
    first += brolly_advance(&a.iterator, &cursor, 3) * pitch * a.axes[0].input;
    if (a.x_type == BROLLY_TYPE_F32) return blend_as<TAPS, float>(a, rows, columns, first, cursor);
    if (a.x_type == BROLLY_TYPE_F16) return blend_as<TAPS, half>(a, rows, columns, first, cursor);
    blend_as<TAPS, bfloat>(a, rows, columns, first, cursor);
  }
}

#define INSTANCE(name, taps)                                           \
  KERNEL(name, THREADS, (taps) < 4 ? 4 : 3, const brolly_resize_t a) { \
    begin_kernel();                                                    \
    if (team_item(1) < a.work.items) resize_by<taps>(a, team_item(1)); \
  }
#include "kernels/image/resize.inc"
