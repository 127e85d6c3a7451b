// Comparisons of slices on a GPU.
#include "kernels/arch/teams.h"
#include "kernels/compact/slices.h"

#define INSTANCE(name, function, threads) TEAM_KERNEL(name, brolly_slices_t, function, threads)
#include "kernels/compact/slices.inc"
