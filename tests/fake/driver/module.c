#include "tests/fake/driver/module.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/fake/driver/image.h"
#include "tests/fake/driver/memory.h"

#define MAX_BLOCKS_IN_Y_OR_Z 65535

typedef struct module_t {
  void* image;
  int device;
  function_t* functions;
} module_t;

static const fake_executor_t* executors[FAKE_MAX_DEVICES];

static void load_executor(void) {
  char name[64];
  snprintf(name, sizeof name, "fake_kernels_%s", current_chip()->kernels);
  executors[current_device] = fake_load_neighbour(name, "fake_executor");
  if (!executors[current_device])
    misuse("this build has no kernels to run as %s", current_chip()->name);
}

result_t load_module(void** out_module, const void* image) {
  if (!image) return refuse(INVALID_VALUE, "the image is NULL");
  size_t size;
  result_t result = check_image(image, &size);
  if (result) return result;
  if (!has_room_for_object()) return OUT_OF_MEMORY;
  if (!executors[current_device]) load_executor();
  module_t module = {.image = duplicate(image, size), .device = current_device};
  *out_module = create_handle(MODULE, duplicate(&module, sizeof module));
  return SUCCESS;
}

result_t unload_module(void* handle) {
  module_t* module = destroy_handle(MODULE, handle);
  while (module->functions) {
    function_t* function = module->functions;
    module->functions = function->next;
    free(destroy_handle(FUNCTION, function->handle));
  }
  free(module->image);
  free(module);
  return SUCCESS;
}

result_t get_function(void** out_function, void* handle, const char* name) {
  module_t* module = object_of(MODULE, handle);
  const fake_kernel_t* kernel = executors[module->device]->find(name);
  kernel_needs_t needs;
  if (!kernel || !find_in_image(module->image, name, &needs)) return NOT_FOUND;
  if (needs.argument_bytes >= 0 && (uint32_t)needs.argument_bytes != kernel->argument_bytes) {
    misuse("%s takes %d bytes of arguments on the GPU and %u on the host", name,
           needs.argument_bytes, kernel->argument_bytes);
  }

  function_t* function = module->functions;
  while (function && function->kernel != kernel) function = function->next;
  if (!function) {
    int static_bytes = needs.static_shared_bytes > 0 ? needs.static_shared_bytes : 0;
    function = allocate(sizeof *function);
    *function =
        (function_t){module->functions, create_handle(FUNCTION, function),  kernel, module->device,
                     static_bytes,      DEFAULT_SHARED_BYTES - static_bytes};
    module->functions = function;
  }
  *out_function = function->handle;
  return SUCCESS;
}

result_t allow_shared_bytes(void* handle, int bytes) {
  function_t* function = object_of(FUNCTION, handle);
  if (bytes < 0 || bytes > current_chip()->shared_bytes - function->static_shared_bytes) {
    return refuse(INVALID_VALUE, "%s cannot have %d bytes of shared memory beside its own %d",
                  function->kernel->name, bytes, function->static_shared_bytes);
  }
  function->max_dynamic_shared_bytes = bytes;
  return SUCCESS;
}

static bool is_valid_grid(const launch_request_t* request) {
  const uint32_t* blocks = request->blocks;
  // HIP counts a grid in threads, with 32 bits.
  uint64_t most = FAKE_HIP ? UINT32_MAX / request->threads[0] : INT32_MAX;
  return blocks[0] && blocks[1] && blocks[2] && blocks[0] <= most &&
         blocks[1] <= MAX_BLOCKS_IN_Y_OR_Z && blocks[2] <= MAX_BLOCKS_IN_Y_OR_Z;
}

// NULL unless the request holds exactly the kernel's one struct.
static const void* find_arguments(const launch_request_t* request, size_t size) {
  enum { BUFFER_POINTER = 1, BUFFER_SIZE = 2, END = FAKE_HIP ? 3 : 0 };
  void** extra = request->extra;
  if (!extra) return request->parameters ? request->parameters[0] : NULL;
  bool valid = !request->parameters && (uintptr_t)extra[0] == BUFFER_POINTER &&
               (uintptr_t)extra[2] == BUFFER_SIZE && (uintptr_t)extra[4] == END &&
               *(const size_t*)extra[3] == size;
  return valid ? extra[1] : NULL;
}

result_t prepare_launch(const launch_request_t* request, launch_t* out_launch) {
  const function_t* function = object_of(FUNCTION, request->function);
  const fake_kernel_t* kernel = function->kernel;
  const uint32_t* blocks = request->blocks;
  const uint32_t* threads = request->threads;
  if (function->device != current_device) misuse("%s belongs to another device", kernel->name);
  if (threads[0] != kernel->threads || threads[1] != 1 || threads[2] != 1) {
    bool exceeds_bounds = FAKE_HIP && threads[0] > kernel->threads;
    return refuse(exceeds_bounds ? LAUNCH_FAILED : INVALID_VALUE,
                  "%s has %u threads, not (%u, %u, %u)", kernel->name, kernel->threads, threads[0],
                  threads[1], threads[2]);
  }
  if (!is_valid_grid(request)) {
    return refuse(INVALID_VALUE, "%s cannot have a grid of (%u, %u, %u)", kernel->name, blocks[0],
                  blocks[1], blocks[2]);
  }
  if (request->shared_bytes > (uint32_t)function->max_dynamic_shared_bytes) {
    return refuse(INVALID_VALUE, "%s asks for %u bytes of shared memory and is allowed %d",
                  kernel->name, request->shared_bytes, function->max_dynamic_shared_bytes);
  }
  const void* arguments = find_arguments(request, kernel->argument_bytes);
  if (!arguments || kernel->argument_bytes > FAKE_MAX_ARGUMENT_BYTES) {
    return refuse(INVALID_VALUE, "%s takes one argument of %u bytes", kernel->name,
                  kernel->argument_bytes);
  }
  *out_launch = (launch_t){.function = request->function,
                           .blocks = {blocks[0], blocks[1], blocks[2]},
                           .shared_bytes = request->shared_bytes,
                           .arguments = duplicate(arguments, kernel->argument_bytes)};
  return SUCCESS;
}

launch_t copy_launch(const launch_t* launch) {
  const function_t* function = object_of(FUNCTION, launch->function);
  launch_t copy = *launch;
  copy.arguments = duplicate(launch->arguments, function->kernel->argument_bytes);
  return copy;
}

// Reports the grid in place of running it. Its first block shows how much work each has. Since
// earlier launches did not run either, a fault only ends that sample.
static void survey(const fake_executor_t* executor, fake_grid_t grid, const char* path) {
  uint64_t blocks = (uint64_t)grid.blocks[0] * grid.blocks[1] * grid.blocks[2];
  fake_sample_t sample = {0};
  grid.sample = &sample;
  grid.blocks[0] = grid.blocks[1] = grid.blocks[2] = 1;
  executor->run(&grid, &arena);
  uint32_t most = 0;
  for (uint32_t thread = 0; thread < grid.kernel->threads; ++thread) {
    if (sample.accesses[thread] > most) most = sample.accesses[thread];
  }
  FILE* report = fopen(path, "a");
  if (!report) misuse("cannot write FAKE_GPU_SURVEY's file, %s", path);
  fprintf(report, "%s %" PRIu64 " %" PRIu64 " %" PRIu32 "\n", grid.kernel->name, blocks,
          sample.bytes, most);
  fclose(report);
}

void run_launch(const launch_t* launch, uint32_t chain) {
  const function_t* function = object_of(FUNCTION, launch->function);
  fake_grid_t grid = {.kernel = function->kernel,
                      .arguments = launch->arguments,
                      .blocks = {launch->blocks[0], launch->blocks[1], launch->blocks[2]},
                      .shared_bytes = launch->shared_bytes,
                      .chain = chain};
  const char* report = getenv("FAKE_GPU_SURVEY");
  if (report) {
    survey(executors[function->device], grid, report);
    return;
  }
  const char* fault = executors[function->device]->run(&grid, &arena);
  if (fault) lose_device(fault);
}
