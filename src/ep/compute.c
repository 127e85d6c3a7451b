#include "src/ep/compute.h"

#include <stdlib.h>

#include "src/ep/allocator.h"
#include "src/ep/describe.h"
#include "src/ep/offers.h"
#include "src/onnx/compile.h"
#include "src/runtime/direct.h"

// Enough for the caches of 250 layers. A run with more inputs allocates.
#define INPUTS_ON_STACK 512

typedef struct compute_t {
  OrtNodeComputeInfo base;
  const brolly_ort_t* ort;
  brolly_shared_device_t* device;
  brolly_queue_t* queue;
  brolly_caller_stream_t caller;
  brolly_model_t* model;
  size_t input_count;
} compute_t;

typedef struct call_t {
  const brolly_ort_t* ort;
  OrtKernelContext* context;
  brolly_turn_t turn;
} call_t;

static brolly_status_t read_input(call_t* call, size_t index, brolly_run_input_t* out_input) {
  const brolly_ort_t* ort = call->ort;
  const OrtValue* tensor = NULL;
  ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  BROLLY_TRY_ORT(ort, KernelContext_GetInput(call->context, index, &tensor));
  if (!tensor) return brolly_error(BROLLY_INVALID_ARGUMENT, "input %zu has no value", index);
  BROLLY_TRY_ORT(ort, GetTensorElementTypeAndShapeDataReference(tensor, &type, &out_input->dims,
                                                                &out_input->rank));
  BROLLY_TRY_ORT(ort, GetTensorData(tensor, &out_input->data));
  BROLLY_TRY(brolly_turn_use(&call->turn, tensor));
  out_input->on_host = brolly_is_host_memory(ort, ort->ep_api->Value_GetMemoryDevice(tensor));
  return out_input->data ? NULL : brolly_check_tensor_memory(ort, tensor);
}

static brolly_status_t allocate_output(void* context, size_t index, const int64_t* dims,
                                       size_t rank, void** out_data) {
  call_t* call = context;
  OrtValue* tensor = NULL;
  brolly_status_t status = brolly_status_from_ort(
      call->ort,
      call->ort->api->KernelContext_GetOutput(call->context, index, dims, rank, &tensor));
  if (status) return brolly_status_join(brolly_allocator_take_failure(), status);
  BROLLY_TRY(brolly_turn_use(&call->turn, tensor));
  BROLLY_TRY_ORT(call->ort, GetTensorMutableData(tensor, out_data));
  return *out_data ? NULL : brolly_check_tensor_memory(call->ort, tensor);
}

static brolly_status_t run_and_wait(brolly_model_t* model, const brolly_run_request_t* request) {
  brolly_run_t* run = NULL;
  BROLLY_TRY(brolly_model_submit(model, request, &run));
  brolly_status_t status = brolly_direct_finish(request->queue);
  return brolly_status_join(status, brolly_run_finish(run));
}

static brolly_status_t run(const compute_t* compute, OrtKernelContext* context,
                           brolly_run_input_t* inputs) {
  void* native_stream = NULL;
  BROLLY_TRY_ORT(compute->ort, KernelContext_GetGPUComputeStream(context, &native_stream));
  brolly_stream_t* stream = brolly_stream_find(compute->device, native_stream);
  brolly_queue_t* queue = stream ? brolly_stream_queue(stream) : compute->queue;
  call_t call = {compute->ort, context, {compute->ort, queue, compute->caller}};
  BROLLY_TRY(brolly_turn_begin(&call.turn));
  for (size_t i = 0; i < compute->input_count; ++i) BROLLY_TRY(read_input(&call, i, &inputs[i]));

  brolly_run_request_t request = {
      .queue = queue, .inputs = inputs, .allocate_output = allocate_output, .context = &call};
  // ORT waits for a stream when its own run ends, after it has queued the outputs' copies.
  BROLLY_TRY(stream ? brolly_stream_run(stream, compute->model, &request)
                    : run_and_wait(compute->model, &request));
  return brolly_turn_end(&call.turn);
}

static OrtStatus* ORT_API_CALL compute_node(OrtNodeComputeInfo* base, void* state,
                                            OrtKernelContext* context) {
  (void)state;
  const compute_t* compute = (const compute_t*)base;
  brolly_run_input_t on_stack[INPUTS_ON_STACK];
  bool fits = compute->input_count <= INPUTS_ON_STACK;
  brolly_run_input_t* inputs = fits ? on_stack : calloc(compute->input_count, sizeof(*inputs));
  brolly_status_t status = inputs ? run(compute, context, inputs)
                                  : brolly_error(BROLLY_OUT_OF_MEMORY, "no host memory for a run");
  if (!fits) free(inputs);
  return brolly_status_to_ort(compute->ort, status);
}

// The model keeps the state of each run itself.
static OrtStatus* ORT_API_CALL create_state(OrtNodeComputeInfo* base,
                                            OrtNodeComputeContext* context, void** out_state) {
  (void)context;
  *out_state = base;
  return NULL;
}

static void ORT_API_CALL release_state(OrtNodeComputeInfo* base, void* state) {
  (void)base;
  (void)state;
}

brolly_status_t brolly_compute_create(const brolly_ort_t* ort, brolly_shared_device_t* device,
                                      brolly_queue_t* queue, brolly_caller_stream_t caller,
                                      brolly_workspace_t* workspace, const OrtGraph* graph,
                                      const OrtNode* fused_node, OrtNodeComputeInfo** out_compute) {
  compute_t* compute = malloc(sizeof(*compute));
  if (!compute) return brolly_error(BROLLY_OUT_OF_MEMORY, "no host memory for a fused node");
  *compute = (compute_t){.base = {.ort_version_supported = ort->version,
                                  .CreateState = create_state,
                                  .Compute = compute_node,
                                  .ReleaseState = release_state},
                         .ort = ort,
                         .device = device,
                         .queue = queue,
                         .caller = caller};
  brolly_arena_t arena = {0};
  brolly_describer_t describer = {.ort = ort, .arena = &arena};
  brolly_onnx_graph_t description = {0};
  brolly_status_t status = brolly_describe_fused_graph(&describer, graph, fused_node, &description);
  if (!status) {
    status =
        brolly_onnx_compile(&description, brolly_queue_device(queue), workspace, &compute->model);
  }
  compute->input_count = description.input_count;
  brolly_arena_clear(&arena);
  if (status) {
    free(compute);
    return status;
  }
  *out_compute = &compute->base;
  return NULL;
}

void brolly_compute_destroy(OrtNodeComputeInfo* base) {
  compute_t* compute = (compute_t*)base;
  if (!compute) return;
  brolly_shared_device_detach_runs(compute->device, compute->model);
  brolly_model_destroy(compute->model);
  free(compute);
}
