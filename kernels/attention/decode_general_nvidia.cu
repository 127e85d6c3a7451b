// Decode with mma.sync for general problems and for bf16: a module that other models never load.
#include "kernels/attention/decode_mma.h"

#include "kernels/attention/decode_general_nvidia.inc"
