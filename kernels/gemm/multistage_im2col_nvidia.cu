// Convolution with mma.sync. Each tile takes at most 64 KiB, so that two share a processor.
#include "kernels/gemm/multistage.h"

#include "kernels/gemm/multistage_im2col_nvidia.inc"
