#include "src/ep/caller_work.h"

#include <string.h>

#include "src/ep/offers.h"
#include "src/runtime/direct.h"

// Before this release, a binding's synchronize_inputs does not reach a plugin.
#define ORT_WITH_SYNC 25

brolly_status_t brolly_turn_begin(brolly_turn_t* turn) {
  if (!turn->caller.is_given) return NULL;
  turn->has_waited = true;
  return brolly_direct_follow(turn->queue, turn->caller.native);
}

// A tensor that was made from a pointer has a label of the caller's or of ORT's making.
brolly_status_t brolly_turn_use(brolly_turn_t* turn, const OrtValue* tensor) {
  const brolly_ort_t* ort = turn->ort;
  const OrtMemoryDevice* device = ort->ep_api->Value_GetMemoryDevice(tensor);
  if (turn->has_waited || brolly_is_host_memory(ort, device)) return NULL;
  const OrtMemoryInfo* label = NULL;
  const char* name = NULL;
  BROLLY_TRY_ORT(ort, GetTensorMemoryInfo(tensor, &label));
  BROLLY_TRY_ORT(ort, MemoryInfoGetName(label, &name));
  if (strcmp(name, BROLLY_MEMORY_NAME) == 0) return NULL;
  turn->has_waited = true;
  return ort->release < ORT_WITH_SYNC ? brolly_direct_finish_device(turn->queue)
                                      : brolly_direct_follow(turn->queue, NULL);
}

brolly_status_t brolly_turn_end(const brolly_turn_t* turn) {
  return turn->caller.is_given ? brolly_direct_precede(turn->queue, turn->caller.native) : NULL;
}
