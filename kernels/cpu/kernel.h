// The engine's CPU kernels have the same shape as a user's.
#ifndef BROLLY_KERNELS_CPU_KERNEL_H_
#define BROLLY_KERNELS_CPU_KERNEL_H_

#include <stdint.h>

#include "brolly/cpu_kernel.h"

#endif  // BROLLY_KERNELS_CPU_KERNEL_H_
