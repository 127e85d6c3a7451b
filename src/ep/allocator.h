// ORT's allocators of device and pinned memory, over the device's pools.
#ifndef BROLLY_EP_ALLOCATOR_H_
#define BROLLY_EP_ALLOCATOR_H_

#include "src/ep/factory.h"
#include "src/ep/session_memory.h"

// `session` is that of the allocator's device, or NULL for an allocator that belongs to none.
brolly_status_t brolly_allocator_create(brolly_factory_t* factory, const OrtMemoryInfo* memory,
                                        brolly_session_memory_t* session,
                                        OrtAllocator** out_allocator);
void brolly_allocator_destroy(OrtAllocator* base);

// OrtAllocator can only return NULL, so the reason waits here for the caller that sees the NULL.
// Returns the calling thread's latest failure once, and otherwise NULL.
brolly_status_t brolly_allocator_take_failure(void);

// Some releases of ORT go on with a tensor whose allocation failed. This fails for such a tensor.
brolly_status_t brolly_check_tensor_memory(const brolly_ort_t* ort, const OrtValue* tensor);

#endif  // BROLLY_EP_ALLOCATOR_H_
