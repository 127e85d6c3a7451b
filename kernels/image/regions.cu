// RoiAlign and MaxPool's indices on a GPU, where several threads may share a large region.
#include "kernels/arch/teams.h"
#include "kernels/image/sample.h"
#include "kernels/image/windows.h"

#define INSTANCE TEAM_KERNEL
#include "kernels/image/regions.inc"
