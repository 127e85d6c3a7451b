// Decode with mma.sync, over contiguous fp16.
#include "kernels/attention/decode_mma.h"

#include "kernels/attention/decode_nvidia.inc"
