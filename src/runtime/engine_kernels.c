#include "src/runtime/engine_kernels.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zstd.h>

#include "kernels/ids.h"
#include "kernels/images.h"
#include "src/runtime/device.h"

#define BROLLY_CPU_KERNEL(name) void brolly_##name(const void*, const brolly_cpu_block_t*);
#define BROLLY_GPU_KERNEL(family, unit, name)
#include "kernels/list.inc"
#undef BROLLY_CPU_KERNEL

static void* const cpu_functions[BROLLY_KERNEL_COUNT + 1] = {
#define BROLLY_CPU_KERNEL(name) [BROLLY_KERNEL_##name] = (void*)brolly_##name,
#include "kernels/list.inc"
#undef BROLLY_CPU_KERNEL
#undef BROLLY_GPU_KERNEL
    [BROLLY_KERNEL_COUNT] = NULL};

typedef struct gpu_kernel_t {
  const char* family;
  const char* unit;
  const char* name;
} gpu_kernel_t;

static const gpu_kernel_t gpu_kernels[BROLLY_KERNEL_COUNT + 1] = {
#define BROLLY_CPU_KERNEL(name)
#define BROLLY_GPU_KERNEL(family, unit, name) [BROLLY_KERNEL_##name] = {#family, #unit, #name},
#include "kernels/list.inc"
#undef BROLLY_CPU_KERNEL
#undef BROLLY_GPU_KERNEL
    [BROLLY_KERNEL_COUNT] = {NULL}};

typedef struct module_t {
  char* code;  // a driver that loads lazily may read it later
  void* handle;
} module_t;

typedef struct brolly_engine_code_t {
  void* functions[BROLLY_KERNEL_COUNT + 1];
  size_t module_count;
  module_t modules[];
} brolly_engine_code_t;

static const brolly_kernel_image_t* find_images(const char* architecture) {
  for (const brolly_kernel_image_t* image = brolly_kernel_images; image->architecture; image++) {
    if (strcmp(image->architecture, architecture) == 0) return image;
  }
  return NULL;
}

static const char* amd_family(int32_t chip) {
  if (chip == 0x942 || chip == 0x950) return "gfx9-4-generic";
  if (chip >> 4 == 0x103) return "gfx10-3-generic";
  if (chip >> 4 == 0x110 || chip >> 4 == 0x115) return "gfx11-generic";
  return chip >> 4 == 0x120 ? "gfx12-generic" : "";
}

// The first of the images that serve the device best, or NULL.
static const brolly_kernel_image_t* choose_images(const brolly_device_info_t* info) {
  const brolly_kernel_image_t* images = find_images(info->architecture);
  if (images) return images;
  int32_t chip = brolly_architecture_number(info);
  if (info->backend == BROLLY_BACKEND_HIP) return find_images(amd_family(chip));
  char name[32];
  snprintf(name, sizeof(name), "sm_%d", chip / 10 * 10);
  images = find_images(name);
  return images || chip < 90 ? images : find_images("compute_90");
}

brolly_status_t brolly_engine_kernels_check(const brolly_device_info_t* info) {
  if (info->backend == BROLLY_BACKEND_CPU || choose_images(info)) return NULL;
  return brolly_error(BROLLY_UNSUPPORTED,
                      "this build has no kernels for %s; `brolly devices --json` lists the chips "
                      "that it was built for",
                      info->architecture);
}

// Overlap needs the wait in the kernel. All code that runs on a chip that can overlap is built for
// sm_90 or later, and so has it.
brolly_launch_mode_t brolly_engine_launch_mode(const brolly_device_t* device) {
  return device->driver->synchronous ? BROLLY_LAUNCH_SERIAL : BROLLY_LAUNCH_OVERLAPPED;
}

static brolly_status_t load_image(brolly_device_t* device, const brolly_kernel_image_t* image,
                                  module_t* module, void** functions) {
  size_t packed_bytes = (size_t)(image->end - image->begin);
  unsigned long long bytes = ZSTD_getFrameContentSize(image->begin, packed_bytes);
  module->code = bytes < ZSTD_CONTENTSIZE_ERROR ? malloc(bytes + 1) : NULL;
  if (!module->code || ZSTD_decompress(module->code, bytes, image->begin, packed_bytes) != bytes) {
    return brolly_error(BROLLY_OUT_OF_MEMORY, "no memory to unpack them");
  }
  module->code[bytes] = 0;
  void* handle;
  BROLLY_TRY(BROLLY_CALL_WITH_ROOM(device, load_module, module->code, &handle));
  module->handle = handle;
  for (int id = 0; id < BROLLY_KERNEL_COUNT; id++) {
    const gpu_kernel_t* kernel = &gpu_kernels[id];
    if (!kernel->name || strcmp(kernel->family, image->family) != 0 ||
        strcmp(kernel->unit, image->unit) != 0) {
      continue;
    }
    BROLLY_TRY(BROLLY_CALL_WITH_ROOM(device, find_function, handle, kernel->name,
                                     brolly_engine_launch_mode(device), &functions[id]));
  }
  return NULL;
}

static brolly_status_t load_code(brolly_device_t* device) {
  const brolly_device_info_t* info = &device->context->info;
  const brolly_kernel_image_t* images = choose_images(info);
  if (!images) return brolly_engine_kernels_check(info);
  size_t count = 1;
  while (images[count].architecture &&
         strcmp(images[count].architecture, images->architecture) == 0) {
    count++;
  }
  brolly_engine_code_t* code = calloc(1, sizeof(*code) + count * sizeof(module_t));
  if (!code) return brolly_status_from_code(BROLLY_OUT_OF_MEMORY);
  code->module_count = count;
  device->engine_code = code;
  for (size_t i = 0; i < count; i++) {
    BROLLY_TRY(
        brolly_status_prefix(load_image(device, &images[i], &code->modules[i], code->functions),
                             "cannot load the %s kernels for %s; a newer driver may help",
                             images[i].unit, images[i].architecture));
  }
  return NULL;
}

brolly_status_t brolly_engine_kernels(brolly_device_t* device, void* const** out_functions) {
  *out_functions = cpu_functions;
  BROLLY_BEGIN_CALL(device);
  if (device->driver->synchronous) return NULL;
  brolly_mutex_lock(&device->setup_lock);
  brolly_status_t status = device->engine_code ? NULL : load_code(device);
  if (status) brolly_engine_kernels_unload(device);
  *out_functions = device->engine_code ? device->engine_code->functions : NULL;
  brolly_mutex_unlock(&device->setup_lock);
  return status;
}

void brolly_engine_kernels_unload(brolly_device_t* device) {
  brolly_engine_code_t* code = device->engine_code;
  for (size_t i = 0; code && i < code->module_count; i++) {
    const module_t* module = &code->modules[i];
    if (module->handle) device->driver->unload_module(device->context, module->handle);
    free(module->code);
  }
  free(code);
  device->engine_code = NULL;
}
