// Thread block clusters, from sm_90 on: neighbouring blocks along x, which the hardware runs at the
// same time, so that they can wait for each other.
//
// A kernel named *_cluster_N, in a unit named cluster_*, runs in clusters of N blocks.
#ifndef BROLLY_KERNELS_ARCH_CLUSTER_H_
#define BROLLY_KERNELS_ARCH_CLUSTER_H_

#include "kernels/arch/gpu.h"

// As block_barrier, for all threads of the cluster and for global memory too.
DEVICE void cluster_barrier(void) {
  asm volatile("barrier.cluster.arrive.release;\nbarrier.cluster.wait.acquire;" ::: "memory");
}

#endif  // BROLLY_KERNELS_ARCH_CLUSTER_H_
