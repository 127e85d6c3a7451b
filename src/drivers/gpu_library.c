// Loads a vendor's library, explains its errors, and describes its devices.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "src/base/checked.h"
#include "src/base/os.h"
#include "src/drivers/gpu.h"
#include "src/drivers/gpu_search.h"

#define HIP_WITH_GENERIC_CODE 60400000

typedef enum need_t { NEED_REQUIRED, NEED_OPTIONAL } need_t;

typedef struct symbol_t {
  need_t need;
  size_t offset;
  const char* cuda_name;
  const char* hip_name;
} symbol_t;

static const symbol_t symbols[] = {
#define BROLLY_GPU_SYMBOL(need, field, cuda_name, hip_name, parameters) \
  {NEED_##need, offsetof(brolly_gpu_api_t, field), cuda_name, hip_name},
#include "src/drivers/gpu_symbols.inc"
#undef BROLLY_GPU_SYMBOL
};

typedef struct vendor_t {
  const char* product;
  const char* variable;
  const char* remedy;
  bool built;
  int oldest_version;
  uint32_t pci_vendor_id;
  int processors_attribute;
  int wave_size_attribute;
  int shared_bytes_attribute;
  int integrated_attribute;
  int pools_attribute;
} vendor_t;

static const vendor_t cuda = {
    .product = "CUDA",
    .variable = "BROLLY_CUDA_LIBRARY",
    .remedy = "install NVIDIA's driver, 525 or newer",
    .built = BROLLY_WITH_CUDA,
    .oldest_version = 12000,
    .pci_vendor_id = 0x10de,
    .processors_attribute = BROLLY_CUDA_ATTRIBUTE_PROCESSORS,
    .wave_size_attribute = BROLLY_CUDA_ATTRIBUTE_WAVE_SIZE,
    .shared_bytes_attribute = BROLLY_CUDA_ATTRIBUTE_SHARED_BYTES,
    .integrated_attribute = BROLLY_CUDA_ATTRIBUTE_INTEGRATED,
    .pools_attribute = BROLLY_CUDA_ATTRIBUTE_POOLS,
};

static const vendor_t hip = {
    .product = "HIP",
    .variable = "BROLLY_HIP_LIBRARY",
#ifdef _WIN32
    .remedy = "install AMD's HIP runtime, 6 or newer, which comes with the Adrenalin driver",
#else
    .remedy =
        "for an AMD GPU, install AMD's HIP runtime, 6 or newer (the package rocm-hip-runtime, "
        "the wheel rocm-sdk-core or conda-forge's hip-runtime-amd)",
#endif
    .built = BROLLY_WITH_HIP,
    .oldest_version = 60000000,
    .pci_vendor_id = 0x1002,
    .processors_attribute = BROLLY_HIP_ATTRIBUTE_PROCESSORS,
    .wave_size_attribute = BROLLY_HIP_ATTRIBUTE_WAVE_SIZE,
    .shared_bytes_attribute = BROLLY_HIP_ATTRIBUTE_SHARED_BYTES,
    .integrated_attribute = BROLLY_HIP_ATTRIBUTE_INTEGRATED,
    .pools_attribute = BROLLY_HIP_ATTRIBUTE_POOLS,
};

static const vendor_t* vendor_of(const brolly_gpu_api_t* api) {
  return api->backend == BROLLY_BACKEND_CUDA ? &cuda : &hip;
}

static const char* symbol_name(const brolly_gpu_api_t* api, const symbol_t* symbol) {
  return api->backend == BROLLY_BACKEND_CUDA ? symbol->cuda_name : symbol->hip_name;
}

// Errors after which the context stays broken. HIP's are a subset of CUDA's.
static bool is_sticky(int error) {
  static const int sticky[] = {214, 220, 226, 700, 702, 709, 710, 714,
                               715, 716, 717, 718, 719, 721, 810, 911};
  for (size_t i = 0; i < BROLLY_COUNT_OF(sticky); i++) {
    if (error == sticky[i]) return true;
  }
  return false;
}

// HIP answers a launch that it refuses with the code of a kernel that has crashed. Had one crashed,
// the next wait would tell us.
static bool is_refused_launch(const brolly_gpu_api_t* api, brolly_gpu_call_t call, int error) {
  return api->backend == BROLLY_BACKEND_HIP && error == BROLLY_GPU_ERROR_LAUNCH_FAILED &&
         (call == BROLLY_GPU_CALL_launch || call == BROLLY_GPU_CALL_graph_add_kernel ||
          call == BROLLY_GPU_CALL_instance_set_kernel);
}

brolly_status_t brolly_gpu_api_error(const brolly_gpu_api_t* api, brolly_gpu_call_t call,
                                     int error) {
  const char* text = NULL;
  if (!api->error_text || api->error_text(error, &text) != 0 || !text) text = "unknown error";
  brolly_gpu_api_forget(api, error);
  brolly_code_t code = BROLLY_DRIVER_ERROR;
  const char* advice = "";
  if (error == BROLLY_GPU_ERROR_OUT_OF_MEMORY) code = BROLLY_OUT_OF_MEMORY;
  if (error == BROLLY_GPU_ERROR_NOT_SUPPORTED) code = BROLLY_UNSUPPORTED;
  if (is_refused_launch(api, call, error)) {
    advice = "; the block may have more threads than the kernel's launch bounds allow";
  } else if (is_sticky(error)) {
    code = BROLLY_DEVICE_LOST;
    advice = "; the device is lost, restart the process";
  }
  return brolly_error(code, "%s failed: %s (%d)%s", symbol_name(api, &symbols[call]), text, error,
                      advice);
}

static brolly_status_t resolve_symbols(brolly_gpu_api_t* api, const char* file) {
  for (size_t i = 0; i < BROLLY_COUNT_OF(symbols); i++) {
    const char* name = symbol_name(api, &symbols[i]);
    if (!*name) continue;
    void* address = brolly_library_symbol(api->library, name);
    if (!address && symbols[i].need == NEED_REQUIRED) {
      return brolly_error(BROLLY_UNAVAILABLE, "%s is too old: it lacks %s", file, name);
    }
    memcpy((char*)api + symbols[i].offset, (const void*)&address, sizeof(address));
  }
  return NULL;
}

// Even one that we pass over stays resident: HIP 5 can abort the process when it is loaded again.
static brolly_status_t try_library(void* context, const char* file) {
  brolly_gpu_api_t* api = context;
  BROLLY_TRY(brolly_library_open(file, true, &api->library));
  brolly_status_t status = resolve_symbols(api, file);
  if (status) brolly_gpu_api_unload(api);
  return status;
}

static brolly_status_t open_library(brolly_gpu_api_t* api) {
  const vendor_t* vendor = vendor_of(api);
  if (!vendor->built) {
    return brolly_error(BROLLY_UNAVAILABLE, "brolly was built without %s", vendor->product);
  }
  const char* chosen = brolly_environment(vendor->variable);
  brolly_status_t cause =
      chosen ? try_library(api, chosen) : brolly_gpu_search(api->backend, try_library, api);
  if (!cause) return NULL;
  const char* why = brolly_status_message(cause);
  brolly_status_t status =
      chosen ? brolly_error(BROLLY_UNAVAILABLE, "cannot load the library that %s names (%s); %s",
                            vendor->variable, why, vendor->remedy)
             : brolly_error(BROLLY_UNAVAILABLE, "no usable %s library (%s); %s, or set %s",
                            vendor->product, why, vendor->remedy, vendor->variable);
  brolly_status_free(cause);
  return status;
}

// A driver's threads and queues do not survive a fork. CUDA then fails every call, and HIP hangs.
static atomic_bool started[BROLLY_BACKEND_COUNT];
static bool started_in_parent[BROLLY_BACKEND_COUNT];

static void note_fork(void) {
  for (int backend = 0; backend < BROLLY_BACKEND_COUNT; backend++) {
    started_in_parent[backend] = started[backend];
  }
}

static brolly_status_t explain_fork(const brolly_gpu_api_t* api) {
  return brolly_error(BROLLY_INVALID_STATE,
                      "%s does not work in a process that was forked after it had started; spawn "
                      "workers instead, or fork before registering brolly or using the GPU",
                      vendor_of(api)->product);
}

static brolly_status_t explain_no_device(const brolly_gpu_api_t* api) {
  if (api->backend == BROLLY_BACKEND_HIP && brolly_os_is_forbidden("/dev/kfd")) {
    return brolly_error(BROLLY_UNAVAILABLE,
                        "no permission to open /dev/kfd; join the groups render and video");
  }
  const char* product = vendor_of(api)->product;
  char variable[32];
  snprintf(variable, sizeof(variable), "%s_VISIBLE_DEVICES", product);
  if (getenv(variable)) {
    return brolly_error(BROLLY_UNAVAILABLE, "%s finds no device; %s is set and may hide them",
                        product, variable);
  }
  return brolly_error(BROLLY_UNAVAILABLE, "%s is installed but finds no device", product);
}

static brolly_status_t initialise(brolly_gpu_api_t* api) {
  const vendor_t* vendor = vendor_of(api);
  if (started_in_parent[api->backend]) return explain_fork(api);
  int error = brolly_gpu_api_forget(api, api->init(0));
  // The answer where another library started the driver in our parent.
  if (error == BROLLY_GPU_ERROR_NOT_INITIALIZED) return explain_fork(api);
  if (error == BROLLY_GPU_ERROR_NO_DEVICE) return explain_no_device(api);
  BROLLY_TRY(brolly_gpu_api_status(api, BROLLY_GPU_CALL_init, error));
  if (!atomic_exchange(&started[api->backend], true)) brolly_os_on_fork(NULL, NULL, note_fork);
  BROLLY_TRY(BROLLY_API_CALL(api, version, &api->version_number));
  if (api->version_number < vendor->oldest_version) {
    return brolly_error(BROLLY_UNAVAILABLE, "the %s library is too old: its version is %d; %s",
                        vendor->product, api->version_number, vendor->remedy);
  }
  error = brolly_gpu_api_forget(api, api->device_count(&api->devices));
  if (error == BROLLY_GPU_ERROR_NO_DEVICE || (!error && api->devices <= 0)) {
    return explain_no_device(api);
  }
  return brolly_gpu_api_status(api, BROLLY_GPU_CALL_device_count, error);
}

brolly_status_t brolly_gpu_api_load(brolly_backend_t backend, brolly_gpu_api_t* out_api) {
  *out_api = (brolly_gpu_api_t){.backend = backend};
  brolly_status_t cause = open_library(out_api);
  if (!cause) cause = initialise(out_api);
  if (!cause) return NULL;
  brolly_gpu_api_unload(out_api);
  if (brolly_status_code(cause) == BROLLY_INVALID_STATE) return cause;
  brolly_status_t status = brolly_error(BROLLY_UNAVAILABLE, "%s", brolly_status_message(cause));
  brolly_status_free(cause);
  return status;
}

void brolly_gpu_api_unload(brolly_gpu_api_t* api) {
  brolly_library_close(api->library);
  api->library = NULL;
}

char* brolly_gpu_library_path(brolly_backend_t backend) {
  brolly_gpu_api_t api = {.backend = backend};
  char* path = NULL;
  brolly_status_t status = open_library(&api);
  if (!status) status = brolly_library_path_of((const void*)api.init, &path);
  brolly_status_free(status);
  brolly_gpu_api_unload(&api);
  return path;
}

brolly_status_t brolly_hip_check_generic_code(void) {
  brolly_gpu_api_t api;
  BROLLY_TRY(brolly_gpu_api_load(BROLLY_BACKEND_HIP, &api));
  brolly_gpu_api_unload(&api);
  if (api.version_number >= HIP_WITH_GENERIC_CODE) return NULL;
  return brolly_error(BROLLY_UNSUPPORTED,
                      "this chip's kernels need HIP 6.4 or newer, and this is %d.%d; upgrade it",
                      api.version_number / 10000000, api.version_number / 100000 % 100);
}

brolly_status_t brolly_gpu_count(brolly_backend_t backend, int32_t* out_count) {
  brolly_gpu_api_t api;
  BROLLY_TRY(brolly_gpu_api_load(backend, &api));
  *out_count = api.devices;
  brolly_gpu_api_unload(&api);
  return NULL;
}

static brolly_status_t read_attribute(const brolly_gpu_api_t* api, int device, int attribute,
                                      uint32_t* out_value) {
  return BROLLY_API_CALL(api, device_attribute, (int*)out_value, attribute, device);
}

static brolly_status_t identify_cuda(const brolly_gpu_api_t* api, int device,
                                     brolly_device_info_t* info) {
  uint32_t major, minor;
  BROLLY_TRY(read_attribute(api, device, BROLLY_CUDA_ATTRIBUTE_MAJOR, &major));
  BROLLY_TRY(read_attribute(api, device, BROLLY_CUDA_ATTRIBUTE_MINOR, &minor));
  snprintf(info->architecture, sizeof(info->architecture), "sm_%u%u", major, minor);
#ifdef _WIN32
  unsigned node_mask;
  if (api->device_luid) api->device_luid((char*)info->luid, &node_mask, device);
#endif
  return BROLLY_API_CALL(api, device_uuid, info->uuid, device);
}

static brolly_status_t identify_hip(const brolly_gpu_api_t* api, int device,
                                    brolly_device_info_t* info) {
  brolly_hip_properties_t properties = {0};
  BROLLY_TRY(BROLLY_API_CALL(api, device_properties, &properties, device));
  // Features follow the chip's name, as in gfx942:sramecc+:xnack-.
  snprintf(info->architecture, sizeof(info->architecture), "%.*s",
           (int)strcspn(properties.architecture, ":"), properties.architecture);
  memcpy(info->uuid, properties.uuid, sizeof(info->uuid));
#ifdef _WIN32
  memcpy(info->luid, properties.luid, sizeof(info->luid));
#endif
  return NULL;
}

static bool has_vendor_pools(const brolly_gpu_api_t* api, int device) {
  int supported = 0;
  return api->pool_create && api->pool_destroy && api->pool_attribute && api->pool_set_attribute &&
         api->pool_trim && api->pool_allocate && api->pool_free &&
         !brolly_gpu_api_forget(
             api, api->device_attribute(&supported, vendor_of(api)->pools_attribute, device)) &&
         supported;
}

static brolly_status_t describe(const brolly_gpu_api_t* api, brolly_device_info_t* info) {
  const vendor_t* vendor = vendor_of(api);
  int device;
  size_t memory_bytes;
  BROLLY_TRY(BROLLY_API_CALL(api, device_get, &device, info->device_id));
  BROLLY_TRY(BROLLY_API_CALL(api, device_name, info->name, sizeof(info->name) - 1, device));
  BROLLY_TRY(BROLLY_API_CALL(api, device_memory, &memory_bytes, device));
  BROLLY_TRY(read_attribute(api, device, vendor->processors_attribute, &info->processors));
  BROLLY_TRY(read_attribute(api, device, vendor->wave_size_attribute, &info->wave_size));
  BROLLY_TRY(read_attribute(api, device, vendor->shared_bytes_attribute, &info->max_shared_bytes));
  BROLLY_TRY(read_attribute(api, device, vendor->integrated_attribute, &info->integrated));
  BROLLY_TRY(vendor == &cuda ? identify_cuda(api, device, info) : identify_hip(api, device, info));
  // A GPU that is not on a PCI bus has no address, and works all the same.
  int error = api->device_pci_address(info->pci_address, sizeof(info->pci_address) - 1, device);
  if (brolly_gpu_api_forget(api, error)) info->pci_address[0] = 0;
  for (char* digit = info->pci_address; *digit; digit++) {
    if (*digit >= 'A' && *digit <= 'F') *digit += 'a' - 'A';
  }
  if (!info->name[0]) snprintf(info->name, sizeof(info->name), "%s", info->architecture);
  info->memory_bytes = memory_bytes;
  info->pci_vendor_id = vendor->pci_vendor_id;
  info->vendor_pool_kinds = has_vendor_pools(api, device) ? 1U << BROLLY_MEMORY_DEVICE : 0;
  brolly_gpu_describe_imports(api, info);
  return NULL;
}

brolly_status_t brolly_gpu_query(brolly_backend_t backend, int32_t device_id,
                                 brolly_device_info_t* out_info) {
  brolly_gpu_api_t api;
  BROLLY_TRY(brolly_gpu_api_load(backend, &api));
  *out_info = (brolly_device_info_t){.backend = backend, .device_id = device_id};
  brolly_status_t status = describe(&api, out_info);
  brolly_gpu_api_unload(&api);
  return status;
}

int32_t brolly_architecture_number(const brolly_device_info_t* info) {
  if (info->backend == BROLLY_BACKEND_CPU) return 0;
  // Both "sm_" and "gfx" have three characters.
  return (int32_t)strtol(info->architecture + 3, NULL,
                         info->backend == BROLLY_BACKEND_CUDA ? 10 : 16);
}
