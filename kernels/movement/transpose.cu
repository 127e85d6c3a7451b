// Transposition through shared memory, so that both the loads and the stores coalesce.
#include "kernels/arch/dialect_gpu.h"

#include "kernels/arch/pieces.h"
#include "kernels/movement/args.h"

constexpr int TILE = BROLLY_TRANSPOSE_TILE;

// A thread's share of one side's tile: vectors of V elements, in one column of rows a step apart.
template <typename T, int V>
struct Share {
  static constexpr int VECTORS = TILE / THREADS / V;
  T* first;
  int64_t pitch;
  int column;
  int row;
  int row_step;
  int rows;  // that lie inside the matrix

  DEVICE_METHOD Share(const brolly_matrices_t& side, int64_t offset, int width, int height) {
    int element = thread_index() * V;
    column = element & ((1 << side.shift) - 1);
    row = element >> side.shift;
    row_step = THREADS * V >> side.shift;
    rows = column < width ? height : 0;
    first = (T*)side.data + offset + row * side.pitch + column;
    pitch = row_step * side.pitch;
  }

  DEVICE_METHOD bool has(int i) const {
    return row + i * row_step < rows;
  }
};

// The tile lies as x has it. Its odd pitch spreads a column over the banks.
template <typename T, int V, typename Cell>
DEVICE void load_tile(Cell* tile, int tile_pitch, Share<T, V> share) {
  Vector<T, V> vectors[share.VECTORS];
  UNROLL for (int i = 0; i < share.VECTORS; ++i) {
    vectors[i] = share.has(i) ? *(const Vector<T, V>*)(share.first + i * share.pitch) : 0;
  }
  UNROLL for (int i = 0; i < share.VECTORS; ++i) {
    Cell* cells = tile + (share.row + i * share.row_step) * tile_pitch + share.column;
    UNROLL for (int j = 0; j < V; ++j) cells[j] = vectors[i][j];
  }
}

template <typename T, int V, typename Cell>
DEVICE void store_tile(const Cell* tile, int tile_pitch, Share<T, V> share) {
  UNROLL for (int i = 0; i < share.VECTORS; ++i) {
    const Cell* cells = tile + share.column * tile_pitch + share.row + i * share.row_step;
    Vector<T, V> vector;
    UNROLL for (int j = 0; j < V; ++j) vector[j] = (T)cells[j * tile_pitch];
    if (share.has(i)) *(Vector<T, V>*)(share.first + i * share.pitch) = vector;
  }
}

template <typename T>
DEVICE void transpose_tile(const brolly_transpose_t& a, int64_t item) {
  // Narrow elements take a whole bank each.
  using Cell = decltype(T{} + 0u);
  constexpr int V = sizeof(T) < 8 ? 4 : 1;
  SHARED Cell tile[TILE + (TILE >> BROLLY_TRANSPOSE_LEAST_SHIFT)];
  brolly_cursor_t cursor = brolly_cursor(item);
  int64_t from = 0;
  int64_t to = 0;
  int x_width = 1 << a.x.shift;
  int y_width = 1 << a.y.shift;
  int tile_pitch = x_width + 1;
  KEEP_ROLLED for (int axis = 0; axis < a.iterator.rank; ++axis) {
    int64_t coordinate = brolly_advance(&a.iterator, &cursor, axis);
    from += coordinate * a.x.strides[axis];
    to += coordinate * a.y.strides[axis];
    if (axis == 0) y_width = (int)min<int64_t>(y_width, a.y.width - coordinate * y_width);
    if (axis == a.x_axis) x_width = (int)min<int64_t>(x_width, a.x.width - coordinate * x_width);
  }
  if (a.x.is_aligned) {
    load_tile(tile, tile_pitch, Share<T, V>(a.x, from, x_width, y_width));
  } else {
    load_tile(tile, tile_pitch, Share<T, 1>(a.x, from, x_width, y_width));
  }
  block_barrier();
  if (a.y.is_aligned) {
    store_tile(tile, tile_pitch, Share<T, V>(a.y, to, y_width, x_width));
  } else {
    store_tile(tile, tile_pitch, Share<T, 1>(a.y, to, y_width, x_width));
  }
}

#define INSTANCE(name, bits)                                                                      \
  KERNEL(name, THREADS, (bits) < 64 ? 3 : 1, const brolly_transpose_t a) {                        \
    begin_kernel();                                                                               \
    if (team_item(THREADS) < a.work.items) transpose_tile<uint##bits##_t>(a, team_item(THREADS)); \
  }
#include "kernels/movement/transpose.inc"
