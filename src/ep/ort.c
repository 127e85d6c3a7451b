#include "src/ep/ort.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define MESSAGE_BYTES 1024

// Release 1.N has API N. Asking for more than a runtime has makes it print, so the text is read.
static uint32_t newest_api(const char* release) {
  char* rest = NULL;
  if (strtoul(release, &rest, 10) > 1) return UINT32_MAX;
  return *rest == '.' ? (uint32_t)strtoul(rest + 1, NULL, 10) : 0;
}

OrtStatus* brolly_ort_negotiate(const OrtApiBase* base, brolly_ort_t* out_ort) {
  const char* release = base->GetVersionString();
  uint32_t version = newest_api(release);
  if (version > ORT_API_VERSION) version = ORT_API_VERSION;
  const OrtApi* api = version >= BROLLY_OLDEST_ORT_API ? base->GetApi(version) : NULL;
  if (!api) {
    char message[MESSAGE_BYTES];
    snprintf(message, sizeof(message), "brolly needs ONNX Runtime 1.%d or newer, and this is %s",
             BROLLY_OLDEST_ORT_API, release);
    return base->GetApi(1)->CreateStatus(ORT_FAIL, message);
  }
  *out_ort = (brolly_ort_t){.base = base,
                            .api = api,
                            .ep_api = api->GetEpApi(),
                            .version = version,
                            .release = newest_api(release)};
  return NULL;
}

// Never ORT_EP_FAIL: Python answers that by running the model on the CPU, and hides the error.
OrtStatus* brolly_status_to_ort(const brolly_ort_t* ort, brolly_status_t status) {
  if (!status) return NULL;
  brolly_code_t code = brolly_status_code(status);
  bool bad_input = code == BROLLY_INVALID_ARGUMENT || code == BROLLY_OUT_OF_RANGE;
  status = brolly_status_prefix(status, "brolly");
  OrtStatus* result = ort->api->CreateStatus(bad_input ? ORT_INVALID_ARGUMENT : ORT_FAIL,
                                             brolly_status_message(status));
  brolly_status_free(status);
  return result;
}

brolly_status_t brolly_status_from_ort(const brolly_ort_t* ort, OrtStatus* status) {
  if (!status) return NULL;
  bool bad_input = ort->api->GetErrorCode(status) == ORT_INVALID_ARGUMENT;
  brolly_status_t result = brolly_error(bad_input ? BROLLY_INVALID_ARGUMENT : BROLLY_INTERNAL, "%s",
                                        ort->api->GetErrorMessage(status));
  ort->api->ReleaseStatus(status);
  return result;
}

bool brolly_ort_succeeded(const brolly_ort_t* ort, OrtStatus* status) {
  if (!status) return true;
  ort->api->ReleaseStatus(status);
  return false;
}

void brolly_ort_log(const brolly_ort_t* ort, const OrtLogger* logger, OrtLoggingLevel level,
                    const char* format, ...) {
  OrtLoggingLevel threshold = ORT_LOGGING_LEVEL_FATAL;
  if (!logger) return;
  brolly_ort_succeeded(ort, ort->api->Logger_GetLoggingSeverityLevel(logger, &threshold));
  if (level < threshold) return;

  char message[MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof(message), format, arguments);
  va_end(arguments);
  brolly_ort_succeeded(
      ort, ort->api->Logger_LogMessage(logger, level, message, ORT_TSTR("brolly"), 0, "brolly"));
}
