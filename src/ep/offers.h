// The devices that a registration offers to ONNX Runtime: one a GPU, or else the CPU backend.
#ifndef BROLLY_EP_OFFERS_H_
#define BROLLY_EP_OFFERS_H_

#include "src/ep/ort.h"
#include "src/ep/shared_device.h"

// ORT takes no more from one factory.
#define BROLLY_MAX_OFFERS 8

typedef struct brolly_offer_t {
  brolly_shared_device_t* device;
  // The id in the device's metadata and memory label.
  int32_t id;
  uint32_t memory_vendor_id;
  // Both are NULL if the device works on ordinary host memory.
  OrtMemoryInfo* device_memory;
  OrtMemoryInfo* pinned_memory;
  // Made by us, for a GPU that ORT did not find.
  OrtHardwareDevice* own_hardware;
} brolly_offer_t;

typedef struct brolly_offers_t {
  brolly_offer_t items[BROLLY_MAX_OFFERS];
  size_t count;
} brolly_offers_t;

typedef struct brolly_hardware_list_t {
  const OrtHardwareDevice* const* items;
  size_t count;
} brolly_hardware_list_t;

// Asks the drivers, and heeds BROLLY_PROFILE and BROLLY_DEVICE_ID. With `as_amd`, all memory is
// labelled as AMD's, which onnxruntime-genai requires. Clear the offers also after an error.
brolly_status_t brolly_offers_discover(const brolly_ort_t* ort, const OrtLogger* logger,
                                       bool as_amd, brolly_offers_t* out_offers);
void brolly_offers_clear(const brolly_ort_t* ort, brolly_offers_t* offers);

// Makes the offer's OrtEpDevice, on the entry of ORT's hardware list that matches if there is one.
brolly_status_t brolly_offer_publish(const brolly_ort_t* ort, OrtEpFactory* factory,
                                     brolly_offer_t* offer, brolly_hardware_list_t hardware,
                                     OrtEpDevice** out_device);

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
