// Other vendors' plugin libraries, loaded as backends for as long as one factory lives.
#ifndef BROLLY_EP_DELEGATES_H_
#define BROLLY_EP_DELEGATES_H_

#include "src/ep/options.h"
#include "src/ep/ort.h"

#define BROLLY_MAX_DELEGATES 16

typedef struct brolly_delegate_t {
  char name[BROLLY_MAX_PROFILE_LENGTH + 1];  // its profile
  // Why it cannot be used. If set, the rest is empty and the library is unloaded.
  brolly_status_t failure;
  void* library;
  ReleaseEpApiFactoryFn release_factory;
  // The library's first factory that has a device, and those devices.
  OrtEpFactory* factory;
  OrtEpDevice* devices[BROLLY_MAX_EP_DEVICES];
  size_t device_count;
} brolly_delegate_t;

typedef struct brolly_delegates_t {
  brolly_delegate_t items[BROLLY_MAX_DELEGATES];
  size_t count;
} brolly_delegates_t;

// Loads those in BROLLY_DELEGATES, and AMD's backends where they lie beside this library. One that
// is broken is logged and keeps its failure.
void brolly_delegates_load(const brolly_ort_t* ort, const OrtLogger* logger,
                           brolly_hardware_list_t hardware, brolly_delegates_t* out_delegates);
void brolly_delegates_unload(const brolly_ort_t* ort, brolly_delegates_t* delegates);

// The delegate's device that computes in `memory`, which is NULL for ordinary host memory.
const OrtEpDevice* brolly_delegate_device_for(const brolly_ort_t* ort,
                                              const brolly_delegate_t* delegate,
                                              const OrtMemoryInfo* memory);

#endif  // BROLLY_EP_DELEGATES_H_
