// A session's device memory: the workspace of its models, and the pool of the tensors that ORT
// allocates for it. With a limit the session has a capped pool of its own, which the workspace
// counts against; without one it uses the device's default pool. Thread-safe.
#ifndef BROLLY_EP_SESSION_MEMORY_H_
#define BROLLY_EP_SESSION_MEMORY_H_

#include "src/ep/shared_device.h"

typedef struct brolly_session_memory_t brolly_session_memory_t;

// Creates no GPU context. A limit of zero is none. The device must outlive the result.
brolly_status_t brolly_session_memory_create(brolly_shared_device_t* device, uint64_t limit_bytes,
                                             brolly_precision_t precision,
                                             brolly_session_memory_t** out_memory);

// Tensors may outlive their session, so each allocator holds a reference. Release accepts NULL.
brolly_session_memory_t* brolly_session_memory_retain(brolly_session_memory_t* memory);
void brolly_session_memory_release(brolly_session_memory_t* memory);

// The session's own release, after its models have been destroyed. All its memory goes back to the
// driver, that of tensors once they are freed. Accepts NULL.
void brolly_session_memory_close(brolly_session_memory_t* memory);

// A new reference.
brolly_status_t brolly_session_memory_pool(brolly_session_memory_t* memory,
                                           brolly_pool_t** out_pool);

// Lends the workspace for loading models. `among_several` says that the session has, or will have,
// more than one.
brolly_status_t brolly_session_memory_workspace(brolly_session_memory_t* memory, bool among_several,
                                                brolly_workspace_t** out_workspace);

// Gives the driver the session's activations, and all that the pools hold unused.
void brolly_session_memory_shrink(brolly_session_memory_t* memory);

#endif  // BROLLY_EP_SESSION_MEMORY_H_
