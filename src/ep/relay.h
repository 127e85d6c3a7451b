// A factory whose devices are a delegate's passes all that concerns their memory on to it.
#ifndef BROLLY_EP_RELAY_H_
#define BROLLY_EP_RELAY_H_

#include "src/ep/factory.h"

// Points the factory's table at `factory->offers.owner`. ORT calls none of the entries concerned
// before it has asked for the devices.
void brolly_relay_install(brolly_factory_t* factory);

#endif  // BROLLY_EP_RELAY_H_
