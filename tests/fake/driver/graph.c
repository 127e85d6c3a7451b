// Graphs. Only a line of kernels is modelled, so a missing edge is refused when it is instantiated.
#include <stdlib.h>
#include <string.h>

#include "tests/fake/driver/entry.h"
#include "tests/fake/driver/memory.h"
#include "tests/fake/driver/stream.h"

#define HIDDEN_ARGUMENT_BYTES 256

typedef NAMED(brolly_cuda_kernel_node_t, brolly_hip_kernel_node_t) kernel_node_t;

typedef struct node_t {
  struct node_t* previous;
  void* handle;
  void* graph;
  size_t index;
  bool follows_previous;
  launch_t launch;
} node_t;

typedef struct graph_t {
  node_t* last;
  size_t count;
} graph_t;

typedef struct instance_t {
  void* graph;
  size_t count;
  int device;
  int64_t patch_bytes;
  launch_t launches[];
} instance_t;

static result_t create_graph(void** out_graph, unsigned flags) {
  if (flags) return refuse(INVALID_VALUE, "the flags must be zero");
  *out_graph = create_handle(GRAPH, allocate(sizeof(graph_t)));
  return SUCCESS;
}

static result_t destroy_graph(void* handle) {
  graph_t* graph = destroy_handle(GRAPH, handle);
  while (graph->last) {
    node_t* node = destroy_handle(NODE, graph->last->handle);
    graph->last = node->previous;
    free(node->launch.arguments);
    free(node);
  }
  free(graph);
  return SUCCESS;
}

static result_t prepare_node(const kernel_node_t* node, launch_t* out_launch) {
  launch_request_t request = {node->function,
                              {node->grid[0], node->grid[1], node->grid[2]},
                              {node->block[0], node->block[1], node->block[2]},
                              node->shared_bytes,
                              node->parameters,
                              node->extra};
  return prepare_launch(&request, out_launch);
}

static void add_edge(void* from, node_t* to) {
  if (object_of(NODE, from) != to->previous || to->follows_previous) {
    misuse("a node must follow the one added before it, by one edge");
  }
  to->follows_previous = true;
}

static result_t add_kernel(void** out_node, void* graph_handle, void* const* dependencies,
                           size_t dependency_count, const kernel_node_t* parameters) {
  graph_t* graph = object_of(GRAPH, graph_handle);
  node_t node = {.previous = graph->last, .graph = graph_handle, .index = graph->count};
  result_t result = prepare_node(parameters, &node.launch);
  if (result) return result;
  for (size_t i = 0; i < dependency_count; ++i) add_edge(dependencies[i], &node);
  graph->last = duplicate(&node, sizeof node);
  ++graph->count;
  *out_node = graph->last->handle = create_handle(NODE, graph->last);
  return SUCCESS;
}

static result_t instantiate(void** out_instance, void* handle, unsigned long long flags) {
  if (flags) misuse("the flags are not modelled");
  const graph_t* graph = object_of(GRAPH, handle);
  if (!has_room_for_object()) return OUT_OF_MEMORY;
  instance_t* instance = allocate(sizeof *instance + graph->count * sizeof(launch_t));
  *instance = (instance_t){handle, graph->count, current_device};
  for (const node_t* node = graph->last; node; node = node->previous) {
    if (node->previous && !node->follows_previous) misuse("node %zu follows no other", node->index);
    instance->launches[node->index] = copy_launch(&node->launch);
  }
  *out_instance = create_handle(GRAPH_EXEC, instance);
  return SUCCESS;
}

static result_t destroy_instance(void* handle) {
  instance_t* instance = destroy_handle(GRAPH_EXEC, handle);
  for (size_t i = 0; i < instance->count; ++i) free(instance->launches[i].arguments);
  charge_device(instance->device, -instance->patch_bytes);
  free(instance);
  return SUCCESS;
}

static result_t patch_instance(void* handle, void* node_handle, const kernel_node_t* parameters) {
  instance_t* instance = object_of(GRAPH_EXEC, handle);
  const node_t* node = object_of(NODE, node_handle);
  if (node->graph != instance->graph || node->index >= instance->count) {
    misuse("the node is not part of this executable graph");
  }
  launch_t patched;
  result_t result = prepare_node(parameters, &patched);
  if (result) return result;
  if (FAKE_HIP) {
    // HIP gives each patch a new slot for its arguments, and frees none before the graph goes.
    const function_t* function = object_of(FUNCTION, patched.function);
    instance->patch_bytes += function->kernel->argument_bytes + HIDDEN_ARGUMENT_BYTES;
    charge_device(instance->device, function->kernel->argument_bytes + HIDDEN_ARGUMENT_BYTES);
  }
  launch_t* launch = &instance->launches[node->index];
  patched.dependent = launch->dependent;
  free(launch->arguments);
  *launch = patched;
  return SUCCESS;
}

static result_t launch_instance(void* handle, void* stream) {
  const instance_t* instance = object_of(GRAPH_EXEC, handle);
  for (size_t i = 0; i < instance->count; ++i) {
    enqueue_launch(stream, copy_launch(&instance->launches[i]));
  }
  return SUCCESS;
}

// clang-format off
SHARED_ENTRY(cuGraphCreate, hipGraphCreate, (void** graph, unsigned flags),
             0, create_graph(graph, flags))
SHARED_ENTRY(cuGraphDestroy, hipGraphDestroy, (void* graph), RELEASES, destroy_graph(graph))
SHARED_ENTRY(cuGraphAddKernelNode_v2, hipGraphAddKernelNode,
             (void** node, void* graph, void* const* dependencies, size_t dependency_count,
              const kernel_node_t* parameters),
             NEEDS_CONTEXT, add_kernel(node, graph, dependencies, dependency_count, parameters))
SHARED_ENTRY(cuGraphInstantiateWithFlags, hipGraphInstantiateWithFlags,
             (void** instance, void* graph, unsigned long long flags),
             NEEDS_CONTEXT, instantiate(instance, graph, flags))
SHARED_ENTRY(cuGraphExecDestroy, hipGraphExecDestroy, (void* instance),
             RELEASES, destroy_instance(instance))
SHARED_ENTRY(cuGraphExecKernelNodeSetParams_v2, hipGraphExecKernelNodeSetParams,
             (void* instance, void* node, const kernel_node_t* parameters),
             NEEDS_CONTEXT, patch_instance(instance, node, parameters))
SHARED_ENTRY(cuGraphLaunch, hipGraphLaunch, (void* instance, void* stream),
             NEEDS_CONTEXT, launch_instance(instance, stream))
// clang-format on

#if !FAKE_HIP

static result_t add_edges(void* graph, void* const* from, void* const* to,
                          const brolly_cuda_edge_t* edges, size_t count) {
  static const brolly_cuda_edge_t ordinary;
  static const brolly_cuda_edge_t programmatic = {.from_port = BROLLY_CUDA_PORT_PROGRAMMATIC,
                                                  .type = BROLLY_CUDA_EDGE_PROGRAMMATIC};
  for (size_t i = 0; i < count; ++i) {
    node_t* node = object_of(NODE, to[i]);
    if (node->graph != graph) misuse("the node is not part of this graph");
    add_edge(from[i], node);
    if (!edges || memcmp(&edges[i], &ordinary, sizeof ordinary) == 0) continue;
    if (memcmp(&edges[i], &programmatic, sizeof programmatic) != 0 || !has_dependent_launch()) {
      misuse("%s has no such edge", current_chip()->name);
    }
    node->launch.dependent = true;
  }
  return SUCCESS;
}

ENTRY(cuGraphAddDependencies_v2,
      (void* graph, void* const* from, void* const* to, const brolly_cuda_edge_t* edges,
       size_t count),
      0, add_edges(graph, from, to, edges, count))

#endif
