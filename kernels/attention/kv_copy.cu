// Moves keys and values as they are. These kernels count in pairs of bytes, and so serve every
// type.
#include "kernels/attention/kv_copy.h"

#include "kernels/arch/pieces.h"
#include "kernels/attention/gpu_args.h"

KERNEL(kv_carry, THREADS, 4, const brolly_kv_copy_t c) {
  begin_kernel();
  const brolly_attention_t& a = c.attention;
  int64_t first = ((int64_t)(block_x() % c.parts) * THREADS + thread_index()) * PIECE;
  int64_t step = (int64_t)c.parts * THREADS * PIECE;
  int heads = a.sdpa.batch * a.update.kv_heads;
  for (int head = block_x() / c.parts; head < heads; head += c.blocks / c.parts) {
    brolly_head_copy_t copy = brolly_carry_head(&a, block_y(), head);
    if (!copy.destination) return;
    half* to = (half*)copy.destination;
    for (int64_t at = first; at < copy.copied / 2; at += step) {
      int count = (int)min<int64_t>(copy.copied / 2 - at, PIECE);
      store_piece(to + at, count, load_piece((const half*)copy.source + at, count));
    }
    for (int64_t at = copy.cleared / 2 + first; at < copy.end / 2; at += step) {
      store_piece(to + at, (int)min<int64_t>(copy.end / 2 - at, PIECE), (half8)0);
    }
  }
}

// Rows move towards the start, perhaps onto each other. So the block takes runs of them in order,
// and reads all of a run before it writes any.
DEVICE void move_strip(brolly_head_copy_t copy, int row_bytes, int strip) {
  constexpr int STRIP_PIECES = BROLLY_KV_STRIP_BYTES / 16;
  constexpr int ROWS = THREADS / STRIP_PIECES;
  constexpr int LOADS = 4;
  int column = strip * BROLLY_KV_STRIP_BYTES + thread_index() % STRIP_PIECES * 16;
  int count = (row_bytes - column) / 2;
  int64_t own = (int64_t)(thread_index() / STRIP_PIECES) * row_bytes + column;
  int64_t step = (int64_t)ROWS * row_bytes;
  NO_UNROLL for (int64_t run = 0; run < copy.end; run += LOADS * step) {
    half8 pieces[LOADS];
    UNROLL for (int i = 0; i < LOADS; ++i) {
      int64_t at = run + own + i * step;
      pieces[i] = at < copy.copied ? load_piece((const half*)(copy.source + at), count) : 0;
    }
    block_barrier();
    UNROLL for (int i = 0; i < LOADS; ++i) {
      int64_t at = run + own + i * step;
      if (at < copy.end) store_piece((half*)(copy.destination + at), count, pieces[i]);
    }
  }
}

KERNEL(kv_window, THREADS, 2, const brolly_kv_window_t w) {
  begin_kernel();
  int strips = divide_up<int>(w.row_bytes, BROLLY_KV_STRIP_BYTES);
  for (int head = block_x() / strips; head < w.batch * w.heads; head += w.blocks / strips) {
    int strip = block_x() % strips;
    bool locates = (head % w.heads | strip | block_y() | thread_index()) == 0;
    move_strip(brolly_move_window(&w, block_y(), head, locates), w.row_bytes, strip);
  }
}

KERNEL(sdpa_align_rows, THREADS, 4, const brolly_align_rows_t a) {
  begin_kernel();
  for (int64_t index = (int64_t)block_x() * THREADS + thread_index(); index < a.count;
       index += a.blocks * THREADS) {
    int64_t row = index / a.pieces;
    int head = (int)(row / a.rows);
    int first = (int)(index - row * a.pieces) * PIECE;
    int64_t at = head / a.heads * a.source.batch_stride + head % a.heads * a.source.head_stride +
                 (row - (int64_t)head * a.rows) * a.source.row_stride + first;
    half8 piece = 0;
    UNROLL for (int i = 0; i < PIECE; ++i) {
      if (first + i < a.size) piece[i] = ((const half*)a.source.data)[at + i];
    }
    store_aligned((half*)a.destination + index * PIECE, piece);
  }
}
