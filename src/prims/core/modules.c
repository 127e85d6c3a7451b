#include "src/prims/core/modules.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zstd.h>

#include "brolly/cpu_kernel.h"
#include "kernels/images.h"
#include "src/base/trace.h"
#include "src/runtime/device.h"
#include "src/runtime/direct.h"

#define ROW(name, chips) void brolly_##name(const void*, const brolly_cpu_block_t*);
#include "kernels/cpu_rows.inc"
#undef ROW

const brolly_kernel_row_t brolly_kernel_rows[BROLLY_KERNEL_COUNT] = {
#define ROW(name, chips) {#name, BROLLY_CHIPS_##chips, NULL, (void*)brolly_##name},
#include "kernels/cpu_rows.inc"
#undef ROW
#define ROW(name, chips, ...) {#name, BROLLY_CHIPS_##chips, UNIT, NULL},
#include "kernels/gpu_rows.inc"
#undef ROW
};

typedef struct module_t {
  struct module_t* next;
  const brolly_kernel_image_t* image;
  void* handle;
  _Alignas(16) char code[];  // a driver that loads lazily may read it later
} module_t;

// Changed under the device's setup_lock. Functions are read without it.
typedef struct modules_t {
  brolly_attachment_t attachment;
  module_t* first;
  void* _Atomic functions[BROLLY_KERNEL_COUNT];
} modules_t;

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

brolly_status_t brolly_check_images(const brolly_device_info_t* info) {
  if (info->backend == BROLLY_BACKEND_CPU) return NULL;
  const brolly_kernel_image_t* images = choose_images(info);
  if (images) {
    return strstr(images->architecture, "generic") ? brolly_hip_check_generic_code() : NULL;
  }
  return brolly_error(BROLLY_UNSUPPORTED,
                      "this build has no kernels for %s; build brolly again on this machine, or "
                      "with that chip or `all` in BROLLY_CHIPS",
                      info->architecture);
}

bool brolly_has_own_images(const brolly_device_t* device) {
  return find_images(brolly_device_info(device)->architecture) != NULL;
}

static void unload_modules(brolly_device_t* device) {
  modules_t* modules = (modules_t*)device->attachment;
  while (modules->first) {
    module_t* module = modules->first;
    modules->first = module->next;
    device->driver->unload_module(device->context, module->handle);
    free(module);
  }
  free(modules);
}

static size_t unpacked_bytes(const brolly_kernel_image_t* image) {
  return ZSTD_getFrameContentSize(image->begin, (size_t)(image->end - image->begin));
}

// A module that is not loaded yet, which the caller frees, or NULL if memory ran out.
static module_t* unpack(const brolly_kernel_image_t* image) {
  module_t* base = image->base ? unpack(image->base) : NULL;
  if (image->base && !base) return NULL;
  size_t bytes = unpacked_bytes(image);
  module_t* module = malloc(sizeof(*module) + bytes + 1);
  ZSTD_DCtx* decoder = ZSTD_createDCtx();
  if (module && decoder &&
      ZSTD_decompress_usingDict(decoder, module->code, bytes, image->begin,
                                (size_t)(image->end - image->begin), base ? base->code : NULL,
                                base ? unpacked_bytes(image->base) : 0) == bytes) {
    module->code[bytes] = 0;
  } else {
    free(module);
    module = NULL;
  }
  ZSTD_freeDCtx(decoder);
  free(base);
  return module;
}

static brolly_status_t load_module(brolly_device_t* device, const brolly_kernel_image_t* image,
                                   modules_t* modules, void** out_handle) {
  uint64_t start = brolly_now();
  module_t* module = unpack(image);
  if (!module) return brolly_error(BROLLY_OUT_OF_MEMORY, "no memory to unpack them");
  brolly_status_t status =
      BROLLY_CALL_WITH_ROOM(device, load_module, module->code, &module->handle);
  if (status) {
    free(module);
    return status;
  }
  module->image = image;
  module->next = modules->first;
  modules->first = module;
  *out_handle = module->handle;
  brolly_trace((brolly_trace_event_t){"load", "load kernels", .start = start, .end = brolly_now()});
  return NULL;
}

static brolly_status_t find_module(brolly_device_t* device, const char* unit, modules_t* modules,
                                   void** out_handle) {
  for (const module_t* module = modules->first; module; module = module->next) {
    *out_handle = module->handle;
    if (strcmp(module->image->unit, unit) == 0) return NULL;
  }
  const brolly_kernel_image_t* first = choose_images(brolly_device_info(device));
  if (!first) return brolly_check_images(brolly_device_info(device));
  for (const brolly_kernel_image_t* image = first;
       image->architecture && strcmp(image->architecture, first->architecture) == 0; image++) {
    if (strcmp(image->unit, unit) != 0) continue;
    return brolly_status_prefix(load_module(device, image, modules, out_handle),
                                "cannot load the %s kernels for %s; a newer driver may help", unit,
                                image->architecture);
  }
  return brolly_error(BROLLY_INTERNAL, "the code for %s lacks %s", first->architecture, unit);
}

static brolly_status_t load_function_locked(brolly_device_t* device, brolly_kernel_id_t kernel,
                                            void** out_function) {
  modules_t* modules = (modules_t*)device->attachment;
  if (!modules) {
    modules = calloc(1, sizeof(*modules));
    if (!modules) return brolly_status_from_code(BROLLY_OUT_OF_MEMORY);
    modules->attachment.destroy = unload_modules;
    device->attachment = &modules->attachment;
  }
  const brolly_kernel_row_t* row = &brolly_kernel_rows[kernel];
  void* module = NULL;
  BROLLY_TRY(find_module(device, row->unit, modules, &module));
  BROLLY_TRY(BROLLY_CALL_WITH_ROOM(device, find_function, module, row->name,
                                   brolly_direct_launch_mode(device), out_function));
  if (!*out_function) return brolly_error(BROLLY_INTERNAL, "%s lacks %s", row->unit, row->name);
  modules->functions[kernel] = *out_function;
  return NULL;
}

// NULL if it has not been loaded.
static void* loaded_function(const brolly_target_t* target, brolly_kernel_id_t kernel) {
  if (target->kind == BROLLY_TARGET_CPU) return brolly_kernel_rows[kernel].cpu_function;
  modules_t* modules = (modules_t*)target->device->attachment;
  return modules ? modules->functions[kernel] : NULL;
}

brolly_status_t brolly_load_kernel(const brolly_target_t* target, brolly_kernel_id_t kernel,
                                   void** out_function) {
  if (!brolly_target_has(target, kernel)) {
    return brolly_error(BROLLY_INTERNAL, "this device cannot run %s",
                        brolly_kernel_rows[kernel].name);
  }
  *out_function = loaded_function(target, kernel);
  if (*out_function) return NULL;
  brolly_device_t* device = target->device;
  BROLLY_BEGIN_CALL(device);
  brolly_mutex_lock(&device->setup_lock);
  brolly_status_t status = load_function_locked(device, kernel, out_function);
  brolly_mutex_unlock(&device->setup_lock);
  return brolly_device_watch(device, status);
}

brolly_kernel_id_t brolly_kernel_of(const brolly_target_t* target, const void* function) {
  brolly_kernel_id_t kernel = 0;
  while (loaded_function(target, kernel) != function) ++kernel;
  return kernel;
}
