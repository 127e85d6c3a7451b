// Host models of Hopper's asynchronous barriers, bulk copies and warpgroup products. Each completes
// as late as the hardware may, so a kernel that omits a wait computes with poison.
#ifndef BROLLY_TESTS_FAKE_DEVICE_HOPPER_H_
#define BROLLY_TESTS_FAKE_DEVICE_HOPPER_H_

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(hidden)

void fake_hopper_begin_block(void);

void fake_barrier_create(const void* address, int arrivals);
void fake_barrier_arrive(const void* address, int expected_bytes);
void fake_barrier_arrive_after_copies(const void* address);
void fake_barrier_wait(const void* address, int parity);
void fake_copy_bulk(void* target, const void* source, int bytes, const void* address);

// A lane's operands of wgmma with A in registers.
typedef struct fake_wgmma_t {
  __attribute__((aligned(32))) float a[8];
  uint64_t b;  // the descriptor
  float* c;
  int32_t columns;
  bool is_k_major;
  bool is_bfloat;
} fake_wgmma_t;

// These three need the whole wave.
void fake_wgmma_start(fake_wgmma_t* operands);
void fake_wgmma_commit(void);
void fake_wgmma_wait(int groups_left);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif  // BROLLY_TESTS_FAKE_DEVICE_HOPPER_H_
