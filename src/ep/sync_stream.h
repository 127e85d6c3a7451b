// ORT's streams and notifications. A stream's handle is the CUstream or hipStream_t.
#ifndef BROLLY_EP_SYNC_STREAM_H_
#define BROLLY_EP_SYNC_STREAM_H_

#include "src/ep/caller_work.h"
#include "src/ep/factory.h"

// `caller` is the user_compute_stream of the session that wants the stream, or NULL for no session.
brolly_status_t brolly_sync_stream_create(brolly_factory_t* factory, const OrtMemoryDevice* memory,
                                          const brolly_caller_stream_t* caller,
                                          OrtSyncStreamImpl** out_stream);

// The user_compute_stream of the session that made the stream, which may be of any provider.
brolly_caller_stream_t brolly_sync_stream_caller(const brolly_ort_t* ort, OrtSyncStream* stream);

// Whether the calling thread is within a run of one of our sessions.
void brolly_note_running(bool is_running);

// ORT copies an input as it is bound, on a stream that it borrows from the session's pool, and
// does not wait. The run may then get another stream, so such a copy must be finished.
bool brolly_sync_stream_is_borrowed(const brolly_ort_t* ort, OrtSyncStream* stream);

#endif  // BROLLY_EP_SYNC_STREAM_H_
