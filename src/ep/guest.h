// Sessions that a delegate runs. ORT is given the delegate's own OrtEp: a kernel-registry plugin
// casts that pointer back to its class, so no wrapper can stand in between.
#ifndef BROLLY_EP_GUEST_H_
#define BROLLY_EP_GUEST_H_

#include "src/ep/factory.h"

brolly_status_t brolly_guest_create(brolly_factory_t* factory, const brolly_offer_t* offer,
                                    const brolly_delegate_t* delegate,
                                    const OrtSessionOptions* session, const OrtLogger* logger,
                                    OrtEp** out_provider);

// False, with no effect, if the provider is not a delegate's.
bool brolly_guest_destroy(brolly_factory_t* factory, OrtEp* provider);

#endif  // BROLLY_EP_GUEST_H_
