// The CPU's audio kernels.
#include "kernels/arch/dialect_cpu.h"

// A block is one thread here.
#define block_barrier()
#include "kernels/audio/fft.h"
#include "kernels/audio/mel.h"

CPU_KERNEL(cpu_fft) {
  fft_block(arguments, block->index[0], 0, 1, block->scratch);
}

ITEM_KERNEL(cpu_mel, brolly_mel_t, mel_item(a, item))
