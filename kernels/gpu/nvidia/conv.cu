// Convolution in fp16 with mma.sync, through a ring of stages that asynchronous copies fill. Pixels
// are the instruction's rows and channels its columns. A name gives those of a tile.
#include "kernels/gpu/nvidia/instructions.h"
#include "kernels/gpu/portable/conv.h"

// A wave's channels come in bands of four instructions' columns.
constexpr int BAND = 32;

// The channel that a row of the filter's tile holds. With this order a lane's two columns of each
// of a band's instructions are eight neighbours, which it stores at once.
DEVICE int channel_in_row(int row) {
  return (row & ~(BAND - 1)) | (row & 6) << 2 | (row >> 2 & 6) | (row & 1);
}

// The permutation puts any eight rows in a run on different banks.
template <int DEPTH>
DEVICE unsigned piece_offset(unsigned row, unsigned piece) {
  return (row * DEPTH + (piece ^ (DEPTH == 64 ? row % 8 : row / 2 % 4)) * PIECE) * sizeof(half);
}

template <int BLOCK, int PIXELS, int CHANNELS>
DEVICE void prefetch_residual(const brolly_conv_t& a, const ConvJob<half>& job) {
  constexpr int LINE = 64;
  constexpr unsigned LINES = (CHANNELS + LINE - 1) / LINE;
  for (unsigned line = thread_index(); line < PIXELS * LINES; line += BLOCK) {
    int pixel = job.first_pixel + (int)(line / LINES);
    int channel = job.first_channel + (int)(line % LINES) * LINE;
    if (pixel >= a.pixels || channel >= a.outputs) continue;
    prefetch((const half*)a.end.residual + (int64_t)pixel * a.end.channels +
             (job.group * a.outputs + channel));
  }
}

template <int PIXELS, int CHANNELS, int DEPTH, int WAVE_PIXELS, int WAVE_CHANNELS, int STAGES>
DEVICE void convolve(const brolly_conv_t& a) {
  constexpr int WAVE_COLUMNS = CHANNELS / WAVE_CHANNELS;
  constexpr int BLOCK = PIXELS / WAVE_PIXELS * WAVE_COLUMNS * WAVE_SIZE;
  constexpr int ROW_PIECES = DEPTH / PIECE;
  constexpr int ROWS_AT_ONCE = BLOCK / ROW_PIECES;
  constexpr int ROW_BYTES = DEPTH * sizeof(half);
  constexpr int STAGE_BYTES = (PIXELS + CHANNELS) * ROW_BYTES;
  constexpr int X_LOADS = PIXELS / ROWS_AT_ONCE;
  constexpr int FILTER_LOADS = CHANNELS / ROWS_AT_ONCE;
  constexpr int ROW_TILES = WAVE_PIXELS / 16;
  constexpr int COLUMN_TILES = WAVE_CHANNELS / 8;

  ConvJob<half> job = find_conv_job<half, PIXELS, CHANNELS>(a);
  int steps = (int)((unsigned)(job.end_column - job.first_column) / DEPTH);
  int own_row = (int)((unsigned)thread_index() / ROW_PIECES);
  int own_piece = (int)((unsigned)thread_index() % ROW_PIECES);
  unsigned char* own_place = dynamic_shared() + piece_offset<DEPTH>(own_row, own_piece);
  own_piece += (int)((unsigned)job.first_column / PIECE);

  const half* filter_rows[FILTER_LOADS];
  bool row_exists[FILTER_LOADS];
  UNROLL for (int i = 0; i < FILTER_LOADS; ++i) {
    int channel = channel_in_row(own_row + i * ROWS_AT_ONCE);
    filter_rows[i] = filter_row(a, job, channel) + own_piece * PIECE;
    // These copies bypass the first-level cache, so repeats of one row would queue at the second.
    row_exists[i] = job.first_channel + channel < a.outputs;
  }
  auto fetch_filter = [&](int step, int stage) INLINED {
    UNROLL for (int i = 0; i < FILTER_LOADS; ++i) {
      copy_async(own_place + stage * STAGE_BYTES + (PIXELS + i * ROWS_AT_ONCE) * ROW_BYTES,
                 filter_rows[i] + step * DEPTH, row_exists[i]);
    }
  };
  if (!a.filter_is_constant) wait_for_previous_kernel();
  UNROLL for (int step = 0; step < STAGES - 1; ++step) {
    if (step < steps) fetch_filter(step, step);
  }

  brolly_corner_t corners[X_LOADS];
  UNROLL for (int i = 0; i < X_LOADS; ++i) {
    corners[i] = brolly_find_corner(&a, job.first_pixel + own_row + i * ROWS_AT_ONCE);
  }
  auto fetch_x = [&](int step, int stage) INLINED {
    brolly_tap_t tap = brolly_find_tap(&a, own_piece + step * ROW_PIECES);
    UNROLL for (int i = 0; i < X_LOADS; ++i) {
      copy_async(own_place + stage * STAGE_BYTES + i * ROWS_AT_ONCE * ROW_BYTES,
                 job.x + brolly_tap_offset(&a, corners[i], tap),
                 brolly_tap_is_inside(&a, corners[i], tap));
    }
  };
  wait_for_previous_kernel();
  UNROLL for (int step = 0; step < STAGES - 1; ++step) {
    if (step < steps) fetch_x(step, step);
    commit_copies();
  }

  if (a.end.residual) prefetch_residual<BLOCK, PIXELS, CHANNELS>(a, job);

  int lane = lane_index();
  int wave_pixel = wave_index() / WAVE_COLUMNS * WAVE_PIXELS;
  int wave_channel = wave_index() % WAVE_COLUMNS * WAVE_CHANNELS;
  unsigned x_offset = piece_offset<DEPTH>(wave_pixel + lane % 16, lane / 16);
  unsigned filter_offset =
      piece_offset<DEPTH>(PIXELS + wave_channel + lane / 16 * 8 + lane % 8, lane / 8 % 2);
  float4 tiles[ROW_TILES][COLUMN_TILES] = {};
  int stage = 0;
  NO_UNROLL for (int step = 0; step < steps; ++step) {
    wait_for_copies<STAGES - 2>();
    block_barrier();  // this stage is whole, and the one before it is free
    const unsigned char* operands = dynamic_shared() + stage * STAGE_BYTES;
    UNROLL for (int slice = 0; slice < DEPTH / 16; ++slice) {
      unsigned flip = slice * 16 * sizeof(half);
      uint4 left[ROW_TILES];
      uint4 right[COLUMN_TILES / 2];
      UNROLL for (int j = 0; j < COLUMN_TILES / 2; ++j) {
        right[j] = load_matrices(operands + (filter_offset ^ flip) + j * 16 * ROW_BYTES);
      }
      UNROLL for (int i = 0; i < ROW_TILES; ++i) {
        left[i] = load_matrices(operands + (x_offset ^ flip) + i * 16 * ROW_BYTES);
      }
      UNROLL for (int i = 0; i < ROW_TILES; ++i) {
        UNROLL for (int j = 0; j < COLUMN_TILES; ++j) {
          tiles[i][j] = multiply_tiles(left[i], right[j / 2][j % 2 * 2],
                                       right[j / 2][j % 2 * 2 + 1], tiles[i][j]);
        }
      }
      // The addresses are worked out while the first products run.
      if (slice == 0 && step + STAGES - 1 < steps) {
        fetch_filter(step + STAGES - 1, stage ? stage - 1 : STAGES - 1);
        fetch_x(step + STAGES - 1, stage ? stage - 1 : STAGES - 1);
      }
    }
    commit_copies();
    stage = stage == STAGES - 1 ? 0 : stage + 1;
  }

  // Any earlier, and the next kernel's blocks only take the room that this one's could use.
  allow_next_kernel();

  float8 sums[WAVE_CHANNELS / BAND][2 * ROW_TILES];
  UNROLL for (int row = 0; row < 2 * ROW_TILES; ++row) {
    UNROLL for (int i = 0; i < 2 * COLUMN_TILES; ++i) {
      sums[i / PIECE][row][i % PIECE] = tiles[row / 2][i / 2][row % 2 * 2 + i % 2];
    }
  }
  if (a.splits > 1 && !join_splits<BLOCK>(a, sums, (uint32_t*)dynamic_shared())) return;
  UNROLL for (int band = 0; band < WAVE_CHANNELS / BAND; ++band) {
    store_conv_pieces<8>(a, job, wave_pixel + lane / 4,
                         wave_channel + band * BAND + lane % 4 * PIECE, sums[band]);
  }
}

// On these chips the largest tiles would spill registers with as many blocks on a processor.
#if __CUDA_ARCH__ < 800 || __CUDA_ARCH__ >= 1000
#define FITTING(blocks, outputs) ((blocks) - ((outputs) >= 128 * 64))
#else
#define FITTING(blocks, outputs) (blocks)
#endif

#define CONV_KERNEL(pixels, channels, depth, wave_pixels, wave_channels, stages, blocks) \
  KERNEL(conv_##pixels##x##channels,                                                     \
         (pixels) / (wave_pixels) * ((channels) / (wave_channels)) * WAVE_SIZE,          \
         FITTING(blocks, (pixels) * (channels)), const brolly_conv_t a) {                \
    convolve<pixels, channels, depth, wave_pixels, wave_channels, stages>(a);            \
  }
BROLLY_NVIDIA_CONV_TILES(CONV_KERNEL)
