// The devices that a registration offers to ONNX Runtime.
#ifndef BROLLY_EP_OFFERS_H_
#define BROLLY_EP_OFFERS_H_

#include "src/ep/delegates.h"
#include "src/ep/ort.h"
#include "src/ep/shared_device.h"

// The name in the label of our device memory.
#define BROLLY_MEMORY_NAME "Brolly"

typedef struct brolly_offer_t {
  // The id in the device's metadata and memory label.
  int32_t id;
  const OrtHardwareDevice* hardware;
  // Set for a delegate's device, which has none of the fields below.
  const OrtEpDevice* delegate_device;

  brolly_shared_device_t* device;
  uint32_t memory_vendor_id;
  bool is_disguised;  // its memory is not what its label would mean to another plugin
  // Both are NULL if the device works on ordinary host memory.
  OrtMemoryInfo* device_memory;
  OrtMemoryInfo* pinned_memory;
} brolly_offer_t;

typedef struct brolly_offers_t {
  brolly_offer_t items[BROLLY_MAX_EP_DEVICES];
  size_t count;
  const brolly_delegate_t* owner;  // whose devices they all are; NULL for ours
} brolly_offers_t;

void brolly_offers_clear(const brolly_ort_t* ort, brolly_offers_t* offers);

brolly_status_t brolly_offer_publish(const brolly_ort_t* ort, OrtEpFactory* factory,
                                     const brolly_offers_t* offers, const brolly_offer_t* offer,
                                     OrtEpDevice** out_device);

// "cpu", "cuda", "hip", or a delegate's name.
const char* brolly_offer_backend(const brolly_offers_t* offers, const brolly_offer_t* offer);

// The delegate's device that can use the offer's memory, or NULL.
const OrtEpDevice* brolly_offer_delegate_device(const brolly_ort_t* ort,
                                                const brolly_offers_t* offers,
                                                const brolly_offer_t* offer,
                                                const brolly_delegate_t* delegate);

// The offer whose OrtEpDevice has that metadata, or NULL.
const brolly_offer_t* brolly_offer_for_metadata(const brolly_ort_t* ort,
                                                const brolly_offers_t* offers,
                                                const OrtKeyValuePairs* metadata);

// The offer whose device or pinned memory that is, or NULL.
const brolly_offer_t* brolly_offer_for_memory(const brolly_ort_t* ort,
                                              const brolly_offers_t* offers,
                                              const OrtMemoryDevice* memory);

// True for pageable and for pinned memory.
bool brolly_is_host_memory(const brolly_ort_t* ort, const OrtMemoryDevice* memory);

#endif  // BROLLY_EP_OFFERS_H_
