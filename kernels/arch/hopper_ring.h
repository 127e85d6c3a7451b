// A ring of stages in shared memory, which one warpgroup fills and two multiply from.
#ifndef BROLLY_KERNELS_ARCH_HOPPER_RING_H_
#define BROLLY_KERNELS_ARCH_HOPPER_RING_H_

#include "kernels/arch/hopper.h"
#include "kernels/arch/hopper_args.h"

enum { MULTIPLYING_WAVES = 8, FILLING_THREADS = BROLLY_RING_THREADS - MULTIPLYING_WAVES * 32 };

DEVICE int filling_thread(void) {
  return thread_index() - MULTIPLYING_WAVES * 32;
}

// Each thread has its own copy, and goes round at its own pace.
struct ring_t {
  barrier_t* barriers;  // BROLLY_RING_BARRIER_BYTES
  int stages;
  int stage;
  int parity;

  DEVICE_METHOD barrier_t* filled() const {
    return barriers + stage;
  }
  DEVICE_METHOD barrier_t* emptied(int index) const {
    return barriers + BROLLY_RING_MAX_STAGES + index;
  }
  DEVICE_METHOD void wait_until_empty() const {
    barrier_wait(emptied(stage), parity ^ 1);
  }
  DEVICE_METHOD void wait_until_full() const {
    barrier_wait(filled(), parity);
    fence_async_access();
  }
  // By every multiplying wave, once its products from that stage have ended.
  DEVICE_METHOD void release(int index) const {
    if (lane_index() == 0) barrier_arrive(emptied(index));
  }
  DEVICE_METHOD void advance() {
    if (++stage < stages) return;
    stage = 0;
    parity ^= 1;
  }
};

// For stages that the filling threads convert where they lie, each a turn after its copies start.
// A wave converts just what it copied. The ring must have three stages or more. The readers fence;
// a fence here would wait for the copies in flight.
struct lagging_filler_t {
  int pending = -1;

  // After the copies into the ring's current stage have started.
  template <typename Convert>
  DEVICE_METHOD void take_turn(const ring_t& ring, Convert convert) {
    commit_copies();
    wait_for_copies<1>();
    hand_over(ring, convert);
    pending = ring.stage;
  }

  template <typename Convert>
  DEVICE_METHOD void finish(const ring_t& ring, Convert convert) const {
    wait_for_copies<0>();
    hand_over(ring, convert);
  }

  template <typename Convert>
  DEVICE_METHOD void hand_over(const ring_t& ring, Convert convert) const {
    if (pending < 0) return;
    wave_barrier();
    convert(pending);
    barrier_arrive(ring.barriers + pending);
  }
};

// By the whole block. A stage is full after that many arrivals.
DEVICE ring_t create_ring(unsigned char* barriers, int stages, int arrivals) {
  ring_t ring = {(barrier_t*)barriers, stages, 0, 0};
  if (thread_index() < stages) {
    barrier_create(ring.barriers + thread_index(), arrivals);
    barrier_create(ring.emptied(thread_index()), MULTIPLYING_WAVES);
    fence_async_access();
  }
  block_barrier();
  return ring;
}

#endif  // BROLLY_KERNELS_ARCH_HOPPER_RING_H_
