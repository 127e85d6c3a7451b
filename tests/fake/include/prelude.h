// Precedes every kernel source. Unrolling would multiply the checks that the compiler inserts.
#include "kernels/gpu/arch.h"

#undef UNROLL
#define UNROLL
