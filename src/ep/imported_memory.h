// A renderer's memory as ORT holds it, and the tensors that lie in it.
#ifndef BROLLY_EP_IMPORTED_MEMORY_H_
#define BROLLY_EP_IMPORTED_MEMORY_H_

#include "src/ep/factory.h"

// The mapping lasts until the handle and all its tensors have been released. The last of those
// releases waits for the device's streams.
brolly_status_t brolly_imported_memory_create(brolly_factory_t* factory,
                                              const brolly_offer_t* offer,
                                              const OrtEpDevice* ep_device,
                                              brolly_memory_handle_t type,
                                              const OrtExternalMemoryDescriptor* desc,
                                              OrtExternalMemoryHandle** out_handle);

// Refuses a handle that was not imported for `offer`.
brolly_status_t brolly_imported_memory_wrap(const OrtExternalMemoryHandle* handle,
                                            const brolly_offer_t* offer,
                                            const OrtExternalTensorDescriptor* desc,
                                            OrtValue** out_tensor);

#endif  // BROLLY_EP_IMPORTED_MEMORY_H_
