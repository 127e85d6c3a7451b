// Stands in for kernels/arch/cluster.h.
#ifndef BROLLY_TESTS_FAKE_INCLUDE_KERNELS_ARCH_CLUSTER_H_
#define BROLLY_TESTS_FAKE_INCLUDE_KERNELS_ARCH_CLUSTER_H_

#include "kernels/arch/gpu.h"
#include "tests/fake/device/cluster.h"

DEVICE void cluster_barrier(void) {
  fake_cluster_barrier();
}

#endif  // BROLLY_TESTS_FAKE_INCLUDE_KERNELS_ARCH_CLUSTER_H_
