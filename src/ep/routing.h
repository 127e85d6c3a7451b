// Which backend compiles a session's model. These are pure functions over tables.
#ifndef BROLLY_EP_ROUTING_H_
#define BROLLY_EP_ROUTING_H_

#include <stdbool.h>

#include "brolly/device.h"
#include "src/base/status.h"

typedef struct brolly_route_request_t {
  const char* profile;
  brolly_backend_t backend;  // of the session's device
} brolly_route_request_t;

typedef struct brolly_route_t {
  bool decoders_only;
  const char* absent;  // NULL, or the backend that the profile asked for in vain
} brolly_route_t;

// True if the profile names the kind of device to offer, where the machine has one.
bool brolly_profile_prefers(const char* profile, brolly_backend_t* out_backend);

// Fails only for an unknown profile.
brolly_status_t brolly_route(const brolly_route_request_t* request, brolly_route_t* out_route);

#endif  // BROLLY_EP_ROUTING_H_
