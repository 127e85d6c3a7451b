// Decides which devices a registration offers: one a GPU, or else the CPU backend, or else those
// of a delegate with its own kind of memory.
#ifndef BROLLY_EP_DISCOVERY_H_
#define BROLLY_EP_DISCOVERY_H_

#include "src/ep/factory.h"

// Asks the drivers, loads the delegates, and fills the factory's offers as BROLLY_PROFILE and
// BROLLY_DEVICE_ID say. After an error, releasing the factory still frees all.
brolly_status_t brolly_discover(brolly_factory_t* factory, brolly_hardware_list_t hardware);

#endif  // BROLLY_EP_DISCOVERY_H_
