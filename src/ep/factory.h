// One registration of the library with one ONNX Runtime.
#ifndef BROLLY_EP_FACTORY_H_
#define BROLLY_EP_FACTORY_H_

#include <stdatomic.h>

#include "src/ep/offers.h"
#include "src/ep/ort.h"

typedef struct brolly_factory_t {
  OrtEpFactory base;
  brolly_ort_t ort;
  const char* name;
  // ORT lets an application unregister the library while sessions and tensors live. So each object
  // that we hand out holds a reference.
  atomic_size_t references;
  brolly_offers_t offers;
} brolly_factory_t;

brolly_factory_t* brolly_factory_retain(brolly_factory_t* factory);
void brolly_factory_release(brolly_factory_t* factory);

#endif  // BROLLY_EP_FACTORY_H_
