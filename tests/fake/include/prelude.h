// Precedes every kernel source. Unrolling would multiply the checks that the compiler inserts.
#include "kernels/arch/bfloat.h"
#include "kernels/arch/gpu.h"

// The compiler calls this to round to bf16, and older runtime libraries lack it.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" inline __attribute__((used, no_sanitize("all"))) bfloat __truncsfbf2(float value) {
  return BIT_CAST(bfloat, bf16_from_float(value));
}

#undef UNROLL
#define UNROLL
