// One registration of the library with one ONNX Runtime.
#ifndef BROLLY_EP_FACTORY_H_
#define BROLLY_EP_FACTORY_H_

#include <stdatomic.h>

#include "src/base/thread.h"
#include "src/ep/offers.h"
#include "src/ep/ort.h"

typedef struct brolly_factory_t {
  OrtEpFactory base;
  brolly_ort_t ort;
  const OrtLogger* logger;
  const char* name;
  bool as_amd;  // all our memory is labelled as AMD's, which onnxruntime-genai requires
  // ORT lets an application unregister the library while sessions and tensors live. So each object
  // that we hand out holds a reference.
  atomic_size_t references;

  // Filled when ORT asks for our devices, and constant from then on.
  brolly_offers_t offers;
  brolly_delegates_t delegates;
  OrtHardwareDevice* own_hardware[BROLLY_MAX_EP_DEVICES];  // for devices that ORT did not find
  size_t own_hardware_count;

  brolly_mutex_t mutex;  // guards the list
  struct brolly_guest_t* guests;
} brolly_factory_t;

brolly_factory_t* brolly_factory_retain(brolly_factory_t* factory);
void brolly_factory_release(brolly_factory_t* factory);

#endif  // BROLLY_EP_FACTORY_H_
