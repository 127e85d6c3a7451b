#include "src/ep/cache_watch.h"

#define ROUND_TRIPS_BEFORE_WARNING 4

static void warn(const brolly_ort_t* ort, const OrtLogger* logger) {
  // onnxruntime-genai, whose users need this most, shows nothing below ERROR.
  OrtLoggingLevel level = ORT_LOGGING_LEVEL_WARNING;
  brolly_ort_succeeded(ort, ort->api->Logger_GetLoggingSeverityLevel(logger, &level));
  brolly_ort_log(
      ort, logger, level == ORT_LOGGING_LEVEL_ERROR ? level : ORT_LOGGING_LEVEL_WARNING,
      "brolly copies what looks like a KV cache to the host and back in every run, which is slow. "
      "Bind it to device memory. For onnxruntime-genai, register brolly as "
      "AMDGPUExecutionProvider, "
      "as onnxruntime_ep_brolly.genai.configure does.");
}

void brolly_cache_watch_note(brolly_cache_watch_t* watch, const brolly_ort_t* ort,
                             const OrtLogger* logger, const OrtValue* host_tensor, bool is_upload) {
  ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  const int64_t* dims = NULL;
  const void* data = NULL;
  size_t rank = 0;
  size_t bytes = 0;
  if (!logger || watch->round_trips >= ROUND_TRIPS_BEFORE_WARNING) return;
  brolly_ort_succeeded(
      ort, ort->api->GetTensorElementTypeAndShapeDataReference(host_tensor, &type, &dims, &rank));
  if (rank != 4) return;
  brolly_ort_succeeded(ort, ort->api->GetTensorData(host_tensor, &data));
  brolly_ort_succeeded(ort, ort->api->GetTensorSizeInBytes(host_tensor, &bytes));
  if (!is_upload) {
    watch->last_download = data;
    watch->last_download_bytes = bytes;
  } else if (watch->last_download == data && watch->last_download_bytes == bytes &&
             ++watch->round_trips == ROUND_TRIPS_BEFORE_WARNING) {
    warn(ort, logger);
  }
}
