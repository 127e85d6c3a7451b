#include "src/ep/transfer.h"

#include <stdlib.h>
#include <string.h>

#include "src/ep/allocator.h"
#include "src/ep/cache_watch.h"
#include "src/ep/sync_stream.h"
#include "src/runtime/direct.h"

#define BOUNCE_BYTES ((size_t)8 << 20)

typedef struct transfer_t {
  OrtDataTransferImpl base;
  brolly_factory_t* factory;
  brolly_cache_watch_t watch;
} transfer_t;

// One end of a copy.
typedef struct end_t {
  const brolly_offer_t* offer;  // NULL for memory that is not ours
  bool on_host;
  const OrtValue* tensor;
  char* data;
  size_t bytes;
} end_t;

static end_t locate(const brolly_factory_t* factory, const OrtMemoryDevice* memory) {
  return (end_t){.offer = brolly_offer_for_memory(&factory->ort, &factory->offers, memory),
                 .on_host = brolly_is_host_memory(&factory->ort, memory)};
}

static bool can_copy_between(end_t source, end_t target) {
  return (source.offer || target.offer) && (source.offer || source.on_host) &&
         (target.offer || target.on_host);
}

static bool ORT_API_CALL can_copy(const OrtDataTransferImpl* base, const OrtMemoryDevice* source,
                                  const OrtMemoryDevice* target) {
  const brolly_factory_t* factory = ((const transfer_t*)base)->factory;
  return can_copy_between(locate(factory, source), locate(factory, target));
}

static brolly_status_t read_end(const brolly_factory_t* factory, const OrtValue* tensor,
                                end_t* out_end) {
  const brolly_ort_t* ort = &factory->ort;
  const void* data = NULL;
  *out_end = locate(factory, ort->ep_api->Value_GetMemoryDevice(tensor));
  BROLLY_TRY_ORT(ort, GetTensorSizeInBytes(tensor, &out_end->bytes));
  BROLLY_TRY_ORT(ort, GetTensorData(tensor, &data));
  out_end->tensor = tensor;
  out_end->data = (char*)data;
  return data ? NULL : brolly_check_tensor_memory(ort, tensor);
}

// Returns once the copy is on the stream, or, with no stream, once it has ended.
static brolly_status_t copy_on_device(brolly_shared_device_t* device, brolly_stream_t* stream,
                                      end_t source, end_t target) {
  brolly_queue_t* queue = stream ? brolly_stream_queue(stream) : NULL;
  if (!queue) BROLLY_TRY(brolly_shared_device_open(device, &queue));

  // Only a wait can fill pageable memory. For a token's logits, this is the run's one wait.
  if (target.on_host && !(stream && target.offer)) {
    uint64_t mark = stream ? brolly_stream_mark(stream) : 0;
    BROLLY_TRY(brolly_direct_download(queue, target.data, source.data, source.bytes));
    if (stream) brolly_stream_note_finished(stream, mark);
    return NULL;
  }
  brolly_direction_t direction = BROLLY_DEVICE_TO_DEVICE;
  if (source.on_host) direction = BROLLY_HOST_TO_DEVICE;
  if (target.on_host) direction = BROLLY_DEVICE_TO_HOST;
  BROLLY_TRY(brolly_direct_copy(queue, direction, target.data, source.data, source.bytes));
  if (!stream) return brolly_direct_finish(queue);
  brolly_stream_note_work(stream);
  return NULL;
}

// A copy with no stream follows the default stream, as cudaMemcpy does.
static brolly_status_t follow_default_stream(brolly_shared_device_t* device) {
  brolly_queue_t* queue = NULL;
  BROLLY_TRY(brolly_shared_device_open(device, &queue));
  return brolly_direct_follow(queue, NULL);
}

static brolly_status_t copy_in_turn(const brolly_ort_t* ort, OrtSyncStream* ort_stream,
                                    end_t source, end_t target) {
  brolly_shared_device_t* device = (source.on_host ? target : source).offer->device;
  const void* native = ort_stream ? ort->api->SyncStream_GetHandle(ort_stream) : NULL;
  brolly_stream_t* stream = brolly_stream_find(device, native);
  if (!stream) {
    BROLLY_TRY(follow_default_stream(device));
    return copy_on_device(device, NULL, source, target);
  }
  brolly_turn_t turn = {ort, brolly_stream_queue(stream),
                        brolly_sync_stream_caller(ort, ort_stream)};
  BROLLY_TRY(brolly_turn_begin(&turn));
  BROLLY_TRY(brolly_turn_use(&turn, source.tensor));
  BROLLY_TRY(brolly_turn_use(&turn, target.tensor));
  BROLLY_TRY(copy_on_device(device, stream, source, target));
  BROLLY_TRY(brolly_turn_end(&turn));
  return brolly_sync_stream_is_borrowed(ort, ort_stream) ? brolly_stream_wait(stream) : NULL;
}

static brolly_status_t copy_between_devices(end_t source, end_t target) {
  BROLLY_TRY(follow_default_stream(source.offer->device));
  BROLLY_TRY(follow_default_stream(target.offer->device));
  end_t bounce = {.on_host = true, .data = malloc(BOUNCE_BYTES)};
  if (!bounce.data) return brolly_error(BROLLY_OUT_OF_MEMORY, "no host memory to stage a copy");
  brolly_status_t status = NULL;
  for (size_t left = source.bytes; left && !status; left -= bounce.bytes) {
    source.bytes = bounce.bytes = left < BOUNCE_BYTES ? left : BOUNCE_BYTES;
    status = copy_on_device(source.offer->device, NULL, source, bounce);
    if (!status) status = copy_on_device(target.offer->device, NULL, bounce, target);
    source.data += bounce.bytes;
    target.data += bounce.bytes;
  }
  free(bounce.data);
  return status;
}

// For a copy that the host makes, which must still come after the stream's earlier work.
static brolly_status_t wait_for_stream(end_t end, const void* native_stream) {
  brolly_stream_t* stream = end.offer ? brolly_stream_find(end.offer->device, native_stream) : NULL;
  return stream ? brolly_direct_finish(brolly_stream_queue(stream)) : NULL;
}

static brolly_status_t copy_tensor(transfer_t* transfer, const OrtValue* source_tensor,
                                   const OrtValue* target_tensor, OrtSyncStream* ort_stream) {
  const brolly_factory_t* factory = transfer->factory;
  end_t source;
  end_t target;
  BROLLY_TRY(read_end(factory, source_tensor, &source));
  BROLLY_TRY(read_end(factory, target_tensor, &target));
  if (source.bytes != target.bytes) {
    return brolly_error(BROLLY_INVALID_ARGUMENT, "cannot copy %zu bytes into a tensor of %zu",
                        source.bytes, target.bytes);
  }
  if (!source.bytes) return NULL;
  if (!can_copy_between(source, target)) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "a tensor to copy is on another provider's device");
  }
  if (source.data == target.data && source.offer == target.offer) return NULL;

  const void* native = ort_stream ? factory->ort.api->SyncStream_GetHandle(ort_stream) : NULL;
  if (source.on_host != target.on_host || (!source.on_host && source.offer == target.offer)) {
    if (native && (!source.offer || !target.offer)) {
      brolly_cache_watch_note(&transfer->watch, &factory->ort, factory->logger,
                              source.on_host ? source_tensor : target_tensor, source.on_host);
    }
    return copy_in_turn(&factory->ort, ort_stream, source, target);
  }
  BROLLY_TRY(wait_for_stream(source, native));
  BROLLY_TRY(wait_for_stream(target, native));
  if (!source.on_host) return copy_between_devices(source, target);
  memmove(target.data, source.data, source.bytes);
  return NULL;
}

static OrtStatus* ORT_API_CALL copy_tensors(OrtDataTransferImpl* base, const OrtValue** sources,
                                            OrtValue** targets, OrtSyncStream** streams,
                                            size_t count) {
  transfer_t* transfer = (transfer_t*)base;
  brolly_status_t status = NULL;
  for (size_t i = 0; !status && i < count; ++i) {
    status = copy_tensor(transfer, sources[i], targets[i], streams ? streams[i] : NULL);
  }
  return brolly_status_to_ort(&transfer->factory->ort, status);
}

static void ORT_API_CALL release(OrtDataTransferImpl* base) {
  brolly_factory_release(((transfer_t*)base)->factory);
  free(base);
}

brolly_status_t brolly_transfer_create(brolly_factory_t* factory,
                                       OrtDataTransferImpl** out_transfer) {
  transfer_t* transfer = malloc(sizeof(*transfer));
  if (!transfer) return brolly_error(BROLLY_OUT_OF_MEMORY, "no host memory for a data transfer");
  *transfer = (transfer_t){.base = {.ort_version_supported = factory->ort.version,
                                    .Release = release,
                                    .CanCopy = can_copy,
                                    .CopyTensors = copy_tensors},
                           .factory = brolly_factory_retain(factory)};
  *out_transfer = &transfer->base;
  return NULL;
}
