// Orders our work against what the application, or a library such as PyTorch, has put on the GPU.
//
// With user_compute_stream, each piece of a run follows that stream, which then follows it. We keep
// our own streams beneath, so that concurrent runs stay apart and closing a session never touches
// the caller's. Without the option, work on the caller's memory follows the default stream.
#ifndef BROLLY_EP_CALLER_WORK_H_
#define BROLLY_EP_CALLER_WORK_H_

#include "brolly/queue.h"
#include "src/ep/ort.h"

typedef struct brolly_caller_stream_t {
  bool is_given;
  void* native;  // NULL is the default stream
} brolly_caller_stream_t;

// One run of a fused node, or one copy. Its first three fields are the maker's to set.
typedef struct brolly_turn_t {
  const brolly_ort_t* ort;
  brolly_queue_t* queue;
  brolly_caller_stream_t caller;
  bool has_waited;
} brolly_turn_t;

// Call these before putting work on the queue: the first once, the second for each tensor.
brolly_status_t brolly_turn_begin(brolly_turn_t* turn);
brolly_status_t brolly_turn_use(brolly_turn_t* turn, const OrtValue* tensor);

// Call once the work is on the queue.
brolly_status_t brolly_turn_end(const brolly_turn_t* turn);

#endif  // BROLLY_EP_CALLER_WORK_H_
