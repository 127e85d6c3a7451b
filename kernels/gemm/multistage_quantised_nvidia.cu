// GEMM of quantised packed weights with mma.sync. More rows would not leave registers for the
// next unit.
#include "kernels/gemm/multistage.h"

#include "kernels/gemm/multistage_quantised_nvidia.inc"
