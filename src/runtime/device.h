// An open device, and what its queues, pools and transfers share.
#ifndef BROLLY_RUNTIME_DEVICE_H_
#define BROLLY_RUNTIME_DEVICE_H_

#include "brolly/brolly.h"
#include "src/drivers/driver.h"
#include "src/runtime/object.h"

#define BROLLY_MAX_QUEUES 4096

// What a layer above keeps with a device: the engine's loaded code. It heads that layer's struct.
typedef struct brolly_attachment_t {
  void (*destroy)(brolly_device_t* device);
} brolly_attachment_t;

struct brolly_device_t {
  brolly_object_t object;
  const brolly_driver_t* driver;
  brolly_context_t* context;
  uint32_t transfer_threads;
  uint32_t disabled_features;  // as BROLLY_DISABLE was when the device opened

  // Made on first use, under setup_lock, which may be held across calls into the driver.
  brolly_mutex_t setup_lock;
  struct brolly_transfers_t* transfers;
  brolly_attachment_t* _Atomic attachment;

  // Set once, under the runtime's lock.
  _Atomic brolly_status_t loss;

  // Under the runtime's lock.
  brolly_link_t link;
  brolly_list_t pools;
  brolly_pool_t* default_pools[BROLLY_MEMORY_KIND_COUNT];
  brolly_list_t spare_marks;
  // By slot. Sequence numbers rise across all queues, so a slot's number stays true when a later
  // queue takes the slot over.
  uint32_t slot_count;
  brolly_queue_t* queues[BROLLY_MAX_QUEUES];
  uint64_t completed_sequence[BROLLY_MAX_QUEUES];
};

// For a forked child, in which only the CPU is open. False if it had operations pending.
bool brolly_devices_forget_threads_locked(void);

// The device's loss, if it is lost.
static inline brolly_status_t brolly_device_check(brolly_device_t* device) {
  brolly_status_t loss = device->loss;
  return loss ? brolly_status_share(loss) : NULL;
}

// Returns `status`, the result of a driver's call, having noted any loss that it reports.
brolly_status_t brolly_device_watch(brolly_device_t* device, brolly_status_t status);

brolly_status_t brolly_check_memory_kind(brolly_memory_kind_t kind);

// If `status` is a lack of memory, frees it, trims the device's pools and returns true.
bool brolly_device_make_room(brolly_device_t* device, brolly_status_t status);

// The status of a driver's call that takes memory, as streams, code and graphs do too. What the
// pools have cached must not make it fail. The caller does not hold the runtime's lock.
#define BROLLY_CALL_WITH_ROOM(device, field, ...)                                     \
  __extension__({                                                                     \
    brolly_status_t first_ = (device)->driver->field((device)->context, __VA_ARGS__); \
    brolly_device_make_room(device, first_)                                           \
        ? (device)->driver->field((device)->context, __VA_ARGS__)                     \
        : first_;                                                                     \
  })

brolly_status_t brolly_device_allocate(brolly_device_t* device, brolly_memory_kind_t kind,
                                       uint64_t bytes, void** out_memory);

#endif  // BROLLY_RUNTIME_DEVICE_H_
