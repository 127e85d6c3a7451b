// ORT's streams and notifications. A stream's handle is the CUstream or hipStream_t.
#ifndef BROLLY_EP_SYNC_STREAM_H_
#define BROLLY_EP_SYNC_STREAM_H_

#include "src/ep/factory.h"

brolly_status_t brolly_sync_stream_create(brolly_factory_t* factory, const OrtMemoryDevice* memory,
                                          OrtSyncStreamImpl** out_stream);

#endif  // BROLLY_EP_SYNC_STREAM_H_
