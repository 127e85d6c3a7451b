// One ONNX Runtime's function tables, and statuses to and from it.
//
// A process may hold several ONNX Runtimes of different versions, which share our statics. So the
// tables travel with each object and never sit in a global.
#ifndef BROLLY_EP_ORT_H_
#define BROLLY_EP_ORT_H_

#include <onnxruntime_c_api.h>
#include <stdbool.h>
#include <stdint.h>

#include "src/base/status.h"

#define BROLLY_OLDEST_ORT_API 24
// ORT takes no more from one factory.
#define BROLLY_MAX_EP_DEVICES 8

typedef struct brolly_hardware_list_t {
  const OrtHardwareDevice* const* items;
  size_t count;
} brolly_hardware_list_t;

typedef struct brolly_ort_t {
  const OrtApiBase* base;
  const OrtApi* api;
  const OrtEpApi* ep_api;
  // The older of the runtime and our headers. Every struct that we hand over is stamped with it:
  // ORT calls whatever follows a struct that claims more, and ignores features when it claims less.
  uint32_t version;
  uint32_t release;  // N of the runtime's own 1.N
} brolly_ort_t;

OrtStatus* brolly_ort_negotiate(const OrtApiBase* base, brolly_ort_t* out_ort);

// Each consumes its status, and keeps NULL as NULL.
OrtStatus* brolly_status_to_ort(const brolly_ort_t* ort, brolly_status_t status);
brolly_status_t brolly_status_from_ort(const brolly_ort_t* ort, OrtStatus* status);

// Calls a function of OrtApi, and returns its error as ours.
#define BROLLY_TRY_ORT(ort, call) BROLLY_TRY(brolly_status_from_ort((ort), (ort)->api->call))

// For calls whose failure only means "no". Consumes the status.
bool brolly_ort_succeeded(const brolly_ort_t* ort, OrtStatus* status);

// `logger` may be NULL.
__attribute__((format(printf, 4, 5))) void brolly_ort_log(const brolly_ort_t* ort,
                                                          const OrtLogger* logger,
                                                          OrtLoggingLevel level, const char* format,
                                                          ...);

#endif  // BROLLY_EP_ORT_H_
