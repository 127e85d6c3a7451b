// A session's execution provider.
#ifndef BROLLY_EP_PROVIDER_H_
#define BROLLY_EP_PROVIDER_H_

#include "src/ep/factory.h"

// The result is a delegate's own provider if the session is routed to one. `metadata` is that of
// each OrtEpDevice that the session was given.
//
// Fails only for lack of memory. Python answers an error from here by running the model on the CPU,
// and ORT only logs one from GetCapability, so the provider keeps those and fails in Compile.
brolly_status_t brolly_provider_create(brolly_factory_t* factory,
                                       const OrtKeyValuePairs* const* metadata, size_t count,
                                       const OrtSessionOptions* session, const OrtLogger* logger,
                                       OrtEp** out_provider);
void brolly_provider_destroy(OrtEp* base);

#endif  // BROLLY_EP_PROVIDER_H_
