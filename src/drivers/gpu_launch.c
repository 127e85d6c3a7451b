// The GPU driver's modules, launches and graphs.
#include <stdlib.h>

#include "src/drivers/gpu.h"

// Kernels that split an SM's memory differently cannot share it, and so cannot overlap.
// Half measured 4% faster in decode than all. A launch that needs more still gets it.
#define SHARED_CARVEOUT_PERCENT 50

typedef struct graph_t {
  // Nodes are handles into the definition, so it lives as long as the instance.
  void* definition;
  void* instance;
  bool may_be_running;
  void* nodes[];
} graph_t;

typedef union kernel_node_t {
  brolly_cuda_kernel_node_t cuda;
  brolly_hip_kernel_node_t hip;
} kernel_node_t;

brolly_status_t brolly_gpu_load_module(brolly_context_t* context, const void* code,
                                       void** out_module) {
  return BROLLY_GPU_CALL(brolly_gpu(context), module_load, out_module, code);
}

void brolly_gpu_unload_module(brolly_context_t* context, void* module) {
  BROLLY_GPU_DISCARD(brolly_gpu(context), module_unload, module);
}

static bool overlaps(const brolly_gpu_t* gpu, brolly_launch_mode_t mode) {
  return mode == BROLLY_LAUNCH_OVERLAPPED && gpu->dependent_launch;
}

static brolly_status_t find_function(const brolly_gpu_t* gpu, void* module, const char* name,
                                     brolly_launch_mode_t mode, void** out_function) {
  const brolly_gpu_api_t* api = &gpu->api;
  void* function;
  int error = api->module_function(&function, module, name);
  if (brolly_gpu_api_forget(api, error) == BROLLY_GPU_ERROR_NOT_FOUND) return NULL;
  BROLLY_TRY(brolly_gpu_api_status(api, BROLLY_GPU_CALL_module_function, error));
  if (brolly_gpu_is_cuda(gpu)) {
    int static_bytes;
    BROLLY_TRY(BROLLY_API_CALL(api, function_attribute, &static_bytes,
                               BROLLY_CUDA_FUNCTION_STATIC_SHARED_BYTES, function));
    BROLLY_TRY(BROLLY_API_CALL(api, function_set_attribute, function,
                               BROLLY_CUDA_FUNCTION_MAX_DYNAMIC_SHARED_BYTES,
                               (int)gpu->base.info.max_shared_bytes - static_bytes));
  }
  if (overlaps(gpu, mode)) {
    BROLLY_TRY(BROLLY_API_CALL(api, function_set_attribute, function,
                               BROLLY_CUDA_FUNCTION_SHARED_CARVEOUT, SHARED_CARVEOUT_PERCENT));
  }
  *out_function = function;
  return NULL;
}

brolly_status_t brolly_gpu_find_function(brolly_context_t* context, void* module, const char* name,
                                         brolly_launch_mode_t mode, void** out_function) {
  const brolly_gpu_t* gpu = brolly_gpu(context);
  *out_function = NULL;
  brolly_gpu_visit_t visit;
  brolly_status_t status = brolly_gpu_enter(gpu, &visit);
  if (!status) status = find_function(gpu, module, name, mode, out_function);
  brolly_gpu_leave(gpu, visit);
  return status;
}

static brolly_status_t launch_dependent(const brolly_gpu_t* gpu, void* stream,
                                        const brolly_launch_t* launch) {
  void* parameters[] = {(void*)launch->arguments};
  brolly_cuda_launch_attribute_t attribute = {.id = BROLLY_CUDA_LAUNCH_PROGRAMMATIC, .value = 1};
  brolly_cuda_launch_config_t config = {
      .grid = {launch->grid[0], launch->grid[1], launch->grid[2]},
      .block = {launch->threads, 1, 1},
      .shared_bytes = launch->shared_bytes,
      .stream = stream,
      .attributes = &attribute,
      .attribute_count = 1,
  };
  return BROLLY_API_CALL(&gpu->api, launch_with_attributes, &config, launch->function, parameters,
                         NULL);
}

static brolly_status_t launch_plain(const brolly_gpu_t* gpu, void* stream,
                                    const brolly_launch_t* launch, bool packed) {
  size_t bytes = launch->argument_bytes;
  uintptr_t end = brolly_gpu_is_cuda(gpu) ? BROLLY_CUDA_LAUNCH_END : BROLLY_HIP_LAUNCH_END;
  void* parameters[] = {(void*)launch->arguments};
  void* extra[] = {(void*)BROLLY_GPU_LAUNCH_BUFFER, parameters[0],
                   (void*)BROLLY_GPU_LAUNCH_BUFFER_SIZE, &bytes, (void*)end};
  return BROLLY_API_CALL(&gpu->api, launch, launch->function, launch->grid[0], launch->grid[1],
                         launch->grid[2], launch->threads, 1, 1, launch->shared_bytes, stream,
                         packed ? NULL : parameters, packed && bytes ? extra : NULL);
}

brolly_status_t brolly_gpu_launch(brolly_context_t* context, void* stream,
                                  const brolly_launch_t* launches, size_t count,
                                  brolly_launch_mode_t mode) {
  const brolly_gpu_t* gpu = brolly_gpu(context);
  brolly_gpu_visit_t visit;
  brolly_status_t status = brolly_gpu_enter(gpu, &visit);
  for (size_t i = 0; i < count && !status; i++) {
    // The first waits in full, so that all earlier work is a constant to the whole list.
    status = i > 0 && overlaps(gpu, mode)
                 ? launch_dependent(gpu, stream, &launches[i])
                 : launch_plain(gpu, stream, &launches[i], mode == BROLLY_LAUNCH_PACKED);
  }
  brolly_gpu_leave(gpu, visit);
  return status;
}

static kernel_node_t describe_node(const brolly_gpu_t* gpu, const brolly_launch_t* launch,
                                   void** parameters) {
  const uint32_t* grid = launch->grid;
  if (brolly_gpu_is_cuda(gpu)) {
    return (kernel_node_t){.cuda = {.function = launch->function,
                                    .grid = {grid[0], grid[1], grid[2]},
                                    .block = {launch->threads, 1, 1},
                                    .shared_bytes = launch->shared_bytes,
                                    .parameters = parameters}};
  }
  return (kernel_node_t){.hip = {.block = {launch->threads, 1, 1},
                                 .function = launch->function,
                                 .grid = {grid[0], grid[1], grid[2]},
                                 .parameters = parameters,
                                 .shared_bytes = launch->shared_bytes}};
}

static brolly_status_t build_chain(const brolly_gpu_t* gpu, graph_t* graph,
                                   const brolly_launch_t* launches, size_t count, bool overlapped) {
  static const brolly_cuda_edge_t programmatic = {.from_port = BROLLY_CUDA_PORT_PROGRAMMATIC,
                                                  .type = BROLLY_CUDA_EDGE_PROGRAMMATIC};
  const brolly_gpu_api_t* api = &gpu->api;
  void* handle;
  BROLLY_TRY(BROLLY_API_CALL(api, graph_create, &handle, 0));
  graph->definition = handle;
  for (size_t i = 0; i < count; i++) {
    void* parameters[] = {(void*)launches[i].arguments};
    kernel_node_t node = describe_node(gpu, &launches[i], parameters);
    size_t plain_edges = i > 0 && !overlapped;
    BROLLY_TRY(BROLLY_API_CALL(api, graph_add_kernel, &graph->nodes[i], graph->definition,
                               plain_edges ? &graph->nodes[i - 1] : NULL, plain_edges, &node));
    if (i > 0 && overlapped) {
      BROLLY_TRY(BROLLY_API_CALL(api, graph_add_edges, graph->definition, &graph->nodes[i - 1],
                                 &graph->nodes[i], &programmatic, 1));
    }
  }
  BROLLY_TRY(BROLLY_API_CALL(api, graph_instantiate, &handle, graph->definition, 0));
  graph->instance = handle;
  return NULL;
}

brolly_status_t brolly_gpu_build_graph(brolly_context_t* context, const brolly_launch_t* launches,
                                       size_t count, brolly_launch_mode_t mode, void** out_graph) {
  const brolly_gpu_t* gpu = brolly_gpu(context);
  graph_t* graph = calloc(1, sizeof(*graph) + count * sizeof(void*));
  if (!graph) return brolly_status_from_code(BROLLY_OUT_OF_MEMORY);
  brolly_gpu_visit_t visit;
  brolly_status_t status = brolly_gpu_enter(gpu, &visit);
  if (!status) status = build_chain(gpu, graph, launches, count, overlaps(gpu, mode));
  brolly_gpu_leave(gpu, visit);
  if (status) {
    brolly_gpu_destroy_graph(context, graph);
    return status;
  }
  *out_graph = graph;
  return NULL;
}

brolly_status_t brolly_gpu_patch_graph(brolly_context_t* context, void* stream, void* graph,
                                       size_t index, const brolly_launch_t* launch) {
  const brolly_gpu_t* gpu = brolly_gpu(context);
  graph_t* chain = graph;
  // CUDA promises that a patch spares launches already queued. HIP does not.
  if (chain->may_be_running && !brolly_gpu_is_cuda(gpu)) {
    BROLLY_TRY(brolly_gpu_finish(context, stream));
    chain->may_be_running = false;
  }
  void* parameters[] = {(void*)launch->arguments};
  kernel_node_t node = describe_node(gpu, launch, parameters);
  return BROLLY_GPU_CALL(gpu, instance_set_kernel, chain->instance, chain->nodes[index], &node);
}

brolly_status_t brolly_gpu_launch_graph(brolly_context_t* context, void* stream, void* graph) {
  graph_t* chain = graph;
  chain->may_be_running = true;
  return BROLLY_GPU_CALL(brolly_gpu(context), instance_launch, chain->instance, stream);
}

void brolly_gpu_destroy_graph(brolly_context_t* context, void* graph) {
  graph_t* chain = graph;
  if (chain->instance) BROLLY_GPU_DISCARD(brolly_gpu(context), instance_destroy, chain->instance);
  if (chain->definition) BROLLY_GPU_DISCARD(brolly_gpu(context), graph_destroy, chain->definition);
  free(chain);
}
