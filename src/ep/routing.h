// Which backend compiles a session's model. These are pure functions over tables.
#ifndef BROLLY_EP_ROUTING_H_
#define BROLLY_EP_ROUTING_H_

#include <stdbool.h>

#include "brolly/device.h"
#include "src/base/status.h"

#define BROLLY_OWN_ENGINE (-1)

typedef struct brolly_candidate_t {
  const char* name;
  bool usable;  // it is loaded and can use the device's memory
} brolly_candidate_t;

typedef struct brolly_route_request_t {
  const char* profile;
  brolly_backend_t backend;  // of the device
  bool lacks_engine;         // we have no kernels for the device, or its memory is a delegate's
  const char* architecture;  // may be NULL
  bool for_webnn;
  const brolly_candidate_t* delegates;
  size_t delegate_count;
} brolly_route_request_t;

typedef struct brolly_route_t {
  int delegate;  // an index into the request's, or BROLLY_OWN_ENGINE
  bool decoders_only;
  const char* absent;  // NULL, or the backend that the profile asked for in vain
} brolly_route_t;

// True if the profile names the kind of device to offer, where the machine has one.
bool brolly_profile_prefers(const char* profile, brolly_backend_t* out_backend);

// The profile of a delegate that a user calls `name`; NULL if that is one of our own.
const char* brolly_delegate_profile(const char* name);

// Fails only for an unknown profile.
brolly_status_t brolly_route(const brolly_route_request_t* request, brolly_route_t* out_route);

#endif  // BROLLY_EP_ROUTING_H_
