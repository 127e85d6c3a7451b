// GEMM of 16-bit types for a GPU that has no instructions for them.
#include "kernels/gemm/staged.h"

#include "kernels/gemm/staged_narrow.inc"
