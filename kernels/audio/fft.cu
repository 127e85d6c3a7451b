// The FFT on a GPU.
#include "kernels/arch/dialect_gpu.h"
#include "kernels/audio/fft.h"

#define INSTANCE(name)                                                                          \
  KERNEL(name, BROLLY_FFT_THREADS, 4, const brolly_fft_t a) {                                   \
    begin_kernel();                                                                             \
    fft_block(&a, block_x(), thread_index(), BROLLY_FFT_THREADS, (complex_t*)dynamic_shared()); \
  }
#include "kernels/audio/fft.inc"
