// The entry points that describe and select devices, and others that only one vendor has.
#include <stdio.h>
#include <string.h>

#include "tests/fake/driver/entry.h"
#include "tests/fake/driver/stream.h"

#ifdef _WIN32
#include "tests/fake/shared_object.h"
#endif

#define UUID_BYTES 16
#define MAX_CONTEXT_DEPTH 16

static result_t check_device(int device) {
  if (device >= 0 && device < driver.device_count) return SUCCESS;
  return refuse(INVALID_DEVICE, "there is no device %d", device);
}

// An invalid device is refused after the answer has been written.
static const chip_t* chip_of(int device) {
  return driver.chips[(unsigned)device % FAKE_MAX_DEVICES];
}

static result_t give(int* out_value, int value) {
  *out_value = value;
  return SUCCESS;
}

static result_t get_error_text(int error, const char** out_text) {
  *out_text = "an error of the fake driver";
  if (error == OUT_OF_MEMORY) *out_text = "out of memory";
  if (error == NO_DEVICE) *out_text = "no device is detected";
  if (error == ILLEGAL_ADDRESS) *out_text = "an illegal memory access was encountered";
  return SUCCESS;
}

static result_t get_device(int* out_device, int ordinal) {
  *out_device = ordinal;
  return check_device(ordinal);
}

static result_t get_name(char* name, int capacity, int device) {
  snprintf(name, (size_t)capacity, "Fake %s", chip_of(device)->name);
  return check_device(device);
}

static result_t get_total_memory(size_t* out_bytes, int device) {
  *out_bytes = driver.memory_bytes;
  return check_device(device);
}

static result_t get_pci_address(char* address, int capacity, int device) {
  snprintf(address, (size_t)capacity, "0000:%02x:00.0", NAMED(0xc0, 0xe0) + device);
  return check_device(device);
}

static result_t get_uuid(uint8_t* uuid, int device) {
  memset(uuid, NAMED(0xc0, 0xe0), UUID_BYTES);
  uuid[UUID_BYTES - 1] = (uint8_t)device;
  return check_device(device);
}

#ifdef _WIN32
static result_t get_luid(void* luid, int device) {
  memcpy(luid, &(uint64_t){FAKE_LUID(FAKE_HIP, device)}, sizeof(uint64_t));
  return check_device(device);
}
#endif

#define ATTRIBUTE(name) NAMED(BROLLY_CUDA_ATTRIBUTE_##name, BROLLY_HIP_ATTRIBUTE_##name)

static int attribute_value(int attribute, int device) {
  switch (attribute) {
    case ATTRIBUTE(WAVE_SIZE):
      return chip_of(device)->wave_size;
    case ATTRIBUTE(PROCESSORS):
      return chip_of(device)->multiprocessors ? chip_of(device)->multiprocessors
                                              : driver.multiprocessors;
    case ATTRIBUTE(INTEGRATED):
      return chip_of(device)->integrated;
    case ATTRIBUTE(SHARED_BYTES):
      return chip_of(device)->shared_bytes;
    case ATTRIBUTE(POOLS):
      return !driver.behaviour.no_pools;
#if !FAKE_HIP
    case BROLLY_CUDA_ATTRIBUTE_MAJOR:
      return chip_of(device)->major;
    case BROLLY_CUDA_ATTRIBUTE_MINOR:
      return chip_of(device)->minor;
#endif
    default:
      misuse("attribute %d is not modelled", attribute);
  }
}

static result_t get_attribute(int* out_value, int attribute, int device) {
  *out_value = attribute_value(attribute, device);
  return check_device(device);
}

static result_t exchange_capture_mode(int* mode) {
  static _Thread_local int current_mode;
  int old_mode = current_mode;
  current_mode = *mode;
  return give(mode, old_mode);
}

// clang-format off
SHARED_ENTRY(cuInit, hipInit, (unsigned flags), BEFORE_INIT, initialise(flags))
SHARED_ENTRY(cuDriverGetVersion, hipRuntimeGetVersion, (int* version),
             DESCRIBES, give(version, driver.version))
SHARED_ENTRY(cuGetErrorString, hipDrvGetErrorString, (int error, const char** text),
             BEFORE_INIT | NEVER_FAILS, get_error_text(error, text))
SHARED_ENTRY(cuDeviceGetCount, hipGetDeviceCount, (int* count),
             DESCRIBES, give(count, driver.device_count))
SHARED_ENTRY(cuDeviceGet, hipDeviceGet, (int* device, int ordinal),
             DESCRIBES, get_device(device, ordinal))
SHARED_ENTRY(cuDeviceGetName, hipDeviceGetName, (char* name, int capacity, int device),
             DESCRIBES, get_name(name, capacity, device))
SHARED_ENTRY(cuDeviceTotalMem_v2, hipDeviceTotalMem, (size_t* bytes, int device),
             DESCRIBES, get_total_memory(bytes, device))
SHARED_ENTRY(cuDeviceGetAttribute, hipDeviceGetAttribute, (int* value, int attribute, int device),
             DESCRIBES, get_attribute(value, attribute, device))
SHARED_ENTRY(cuDeviceGetPCIBusId, hipDeviceGetPCIBusId, (char* address, int capacity, int device),
             DESCRIBES, get_pci_address(address, capacity, device))
SHARED_ENTRY(cuThreadExchangeStreamCaptureMode, hipThreadExchangeStreamCaptureMode, (int* mode),
             DESCRIBES | NEVER_FAILS, exchange_capture_mode(mode))
// clang-format on

#if FAKE_HIP

static result_t get_properties(brolly_hip_properties_t* properties, int device) {
  *properties = (brolly_hip_properties_t){0};
  snprintf(properties->architecture, sizeof properties->architecture, "%s%s", chip_of(device)->name,
           chip_of(device)->major == 9 ? ":sramecc+:xnack-" : "");
  get_uuid(properties->uuid, device);
#ifdef _WIN32
  get_luid(properties->luid, device);
#endif
  return get_name(properties->name, sizeof properties->name, device);
}

static result_t select_device(int device) {
  result_t result = check_device(device);
  return result ? result : give(&current_device, device);
}

ENTRY(hipGetDevicePropertiesR0600, (brolly_hip_properties_t * properties, int device), DESCRIBES,
      get_properties(properties, device))
EXPORT result_t hipGetLastError(void) {
  return take_last_error();
}

ENTRY(hipGetDevice, (int* device), DESCRIBES | NEVER_FAILS, give(device, current_device))
ENTRY(hipSetDevice, (int device), DESCRIBES | NEVER_FAILS, select_device(device))

#else

// A device's context is the address of its count.
static int context_references[FAKE_MAX_DEVICES];
static _Thread_local int earlier_devices[MAX_CONTEXT_DEPTH];
static _Thread_local int context_depth;

static result_t retain_context(void** out_context, int device) {
  result_t result = check_device(device);
  if (result) return result;
  *out_context = &context_references[device];
  ++context_references[device];
  ++driver.usage.contexts;
  return SUCCESS;
}

static result_t release_context(int device) {
  if (check_device(device) || !context_references[device]) misuse("the context is not retained");
  --context_references[device];
  --driver.usage.contexts;
  return SUCCESS;
}

static result_t get_context(void** out_context) {
  if (out_context) *out_context = current_device < 0 ? NULL : &context_references[current_device];
  return SUCCESS;
}

static result_t push_context(const int* context) {
  size_t device = ((uintptr_t)context - (uintptr_t)context_references) / sizeof *context;
  if (device >= FAKE_MAX_DEVICES || !*context)
    misuse("%p is no live context", (const void*)context);
  if (context_depth == MAX_CONTEXT_DEPTH) misuse("contexts are pushed and not popped");
  earlier_devices[context_depth++] = current_device;
  return give(&current_device, (int)device);
}

static result_t pop_context(void** out_context) {
  get_context(out_context);
  return give(&current_device, earlier_devices[--context_depth]);
}

static result_t get_function_attribute(int* out_value, int attribute, void* handle) {
  if (attribute != BROLLY_CUDA_FUNCTION_STATIC_SHARED_BYTES)
    misuse("the attribute is not modelled");
  return give(out_value, ((const function_t*)object_of(FUNCTION, handle))->static_shared_bytes);
}

static result_t set_function_attribute(void* function, int attribute, int value) {
  if (attribute == BROLLY_CUDA_FUNCTION_SHARED_CARVEOUT) {
    object_of(FUNCTION, function);
    return value >= -1 && value <= 100 ? SUCCESS : refuse(INVALID_VALUE, "no such percentage");
  }
  if (attribute != BROLLY_CUDA_FUNCTION_MAX_DYNAMIC_SHARED_BYTES) {
    misuse("the attribute is not modelled");
  }
  return allow_shared_bytes(function, value);
}

static result_t launch_configured(const brolly_cuda_launch_config_t* config, void* function,
                                  void** parameters, void** extra) {
  bool dependent = false;
  for (unsigned i = 0; i < config->attribute_count; ++i) {
    if (config->attributes[i].id != BROLLY_CUDA_LAUNCH_PROGRAMMATIC) {
      misuse("the attribute is not modelled");
    }
    dependent = config->attributes[i].value;
  }
  if (dependent && !has_dependent_launch()) misuse("dependent launch needs sm_90");
  launch_request_t request = {function,
                              {config->grid[0], config->grid[1], config->grid[2]},
                              {config->block[0], config->block[1], config->block[2]},
                              config->shared_bytes,
                              parameters,
                              extra};
  return launch_kernel(config->stream, &request, dependent);
}

// clang-format off
ENTRY(cuDeviceGetUuid_v2, (uint8_t* uuid, int device), DESCRIBES, get_uuid(uuid, device))
#ifdef _WIN32
ENTRY(cuDeviceGetLuid, (char* luid, unsigned* node_mask, int device),
      DESCRIBES, (*node_mask = 1, get_luid(luid, device)))
#endif
ENTRY(cuDevicePrimaryCtxRetain, (void** context, int device), 0, retain_context(context, device))
ENTRY(cuDevicePrimaryCtxRelease_v2, (int device), RELEASES, release_context(device))
ENTRY(cuCtxGetCurrent, (void** context), DESCRIBES | NEVER_FAILS, get_context(context))
ENTRY(cuCtxPushCurrent_v2, (void* context), DESCRIBES | NEVER_FAILS, push_context(context))
ENTRY(cuCtxPopCurrent_v2, (void** context),
      DESCRIBES | NEVER_FAILS | NEEDS_CONTEXT, pop_context(context))
ENTRY(cuFuncGetAttribute, (int* value, int attribute, void* function),
      NEEDS_CONTEXT, get_function_attribute(value, attribute, function))
ENTRY(cuFuncSetAttribute, (void* function, int attribute, int value),
      NEEDS_CONTEXT, set_function_attribute(function, attribute, value))
ENTRY(cuLaunchKernelEx,
      (const brolly_cuda_launch_config_t* config, void* function, void** parameters, void** extra),
      NEEDS_CONTEXT, launch_configured(config, function, parameters, extra))
// clang-format on

#endif
