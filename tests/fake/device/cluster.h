// The blocks of a cluster take turns, each running up to the next cluster barrier.
#ifndef BROLLY_TESTS_FAKE_DEVICE_CLUSTER_H_
#define BROLLY_TESTS_FAKE_DEVICE_CLUSTER_H_

#ifdef __cplusplus
extern "C" {
#endif

// Stricter than the hardware: shared memory is poison afterwards, since the blocks have only one.
__attribute__((visibility("hidden"))) void fake_cluster_barrier(void);

#ifdef __cplusplus
}
#endif

#endif  // BROLLY_TESTS_FAKE_DEVICE_CLUSTER_H_
