// Every call into CUDA's driver or HIP's runtime. Each returns the vendor's error code.
//
// BROLLY_GPU_SYMBOL(need, field, CUDA name, HIP name, parameters)
//
// An empty name means that the vendor has no such call. `need` is REQUIRED, or OPTIONAL where the
// driver copes with its absence. Handles and device addresses are declared as void*.

// clang-format off
BROLLY_GPU_SYMBOL(REQUIRED, init, "cuInit", "hipInit", (unsigned flags))
BROLLY_GPU_SYMBOL(REQUIRED, version, "cuDriverGetVersion", "hipRuntimeGetVersion", (int* version))
BROLLY_GPU_SYMBOL(OPTIONAL, error_text, "cuGetErrorString", "hipDrvGetErrorString", (int error, const char** text))
BROLLY_GPU_SYMBOL(REQUIRED, take_last_error, "", "hipGetLastError", (void))

BROLLY_GPU_SYMBOL(REQUIRED, device_count, "cuDeviceGetCount", "hipGetDeviceCount", (int* count))
BROLLY_GPU_SYMBOL(REQUIRED, device_get, "cuDeviceGet", "hipDeviceGet", (int* device, int ordinal))
BROLLY_GPU_SYMBOL(REQUIRED, device_name, "cuDeviceGetName", "hipDeviceGetName", (char* name, int capacity, int device))
BROLLY_GPU_SYMBOL(REQUIRED, device_memory, "cuDeviceTotalMem_v2", "hipDeviceTotalMem", (size_t* bytes, int device))
BROLLY_GPU_SYMBOL(REQUIRED, device_attribute, "cuDeviceGetAttribute", "hipDeviceGetAttribute", (int* value, int attribute, int device))
BROLLY_GPU_SYMBOL(REQUIRED, device_pci_address, "cuDeviceGetPCIBusId", "hipDeviceGetPCIBusId", (char* address, int capacity, int device))
BROLLY_GPU_SYMBOL(REQUIRED, device_uuid, "cuDeviceGetUuid_v2", "", (uint8_t* uuid, int device))
BROLLY_GPU_SYMBOL(OPTIONAL, device_luid, "cuDeviceGetLuid", "", (char* luid, unsigned* node_mask, int device))
BROLLY_GPU_SYMBOL(REQUIRED, device_properties, "", "hipGetDevicePropertiesR0600", (brolly_hip_properties_t* properties, int device))

BROLLY_GPU_SYMBOL(REQUIRED, context_retain, "cuDevicePrimaryCtxRetain", "", (void** context, int device))
BROLLY_GPU_SYMBOL(REQUIRED, context_release, "cuDevicePrimaryCtxRelease_v2", "", (int device))
BROLLY_GPU_SYMBOL(REQUIRED, context_current, "cuCtxGetCurrent", "", (void** context))
BROLLY_GPU_SYMBOL(REQUIRED, context_push, "cuCtxPushCurrent_v2", "", (void* context))
BROLLY_GPU_SYMBOL(REQUIRED, context_pop, "cuCtxPopCurrent_v2", "", (void** context))
BROLLY_GPU_SYMBOL(REQUIRED, device_current, "", "hipGetDevice", (int* device))
BROLLY_GPU_SYMBOL(REQUIRED, device_select, "", "hipSetDevice", (int device))
BROLLY_GPU_SYMBOL(REQUIRED, device_synchronize, "cuCtxSynchronize", "hipDeviceSynchronize", (void))
BROLLY_GPU_SYMBOL(OPTIONAL, exchange_capture_mode, "cuThreadExchangeStreamCaptureMode", "hipThreadExchangeStreamCaptureMode", (int* mode))

BROLLY_GPU_SYMBOL(REQUIRED, memory_info, "cuMemGetInfo_v2", "hipMemGetInfo", (size_t* available, size_t* total))
BROLLY_GPU_SYMBOL(REQUIRED, device_allocate, "cuMemAlloc_v2", "hipMalloc", (void** memory, size_t bytes))
BROLLY_GPU_SYMBOL(REQUIRED, device_free, "cuMemFree_v2", "hipFree", (void* memory))
BROLLY_GPU_SYMBOL(REQUIRED, host_allocate, "cuMemHostAlloc", "hipHostMalloc", (void** memory, size_t bytes, unsigned flags))
BROLLY_GPU_SYMBOL(REQUIRED, host_free, "cuMemFreeHost", "hipHostFree", (void* memory))

BROLLY_GPU_SYMBOL(REQUIRED, copy_to_device, "cuMemcpyHtoDAsync_v2", "hipMemcpyHtoDAsync", (void* target, const void* source, size_t bytes, void* stream))
BROLLY_GPU_SYMBOL(REQUIRED, copy_to_host, "cuMemcpyDtoHAsync_v2", "hipMemcpyDtoHAsync", (void* target, const void* source, size_t bytes, void* stream))
BROLLY_GPU_SYMBOL(REQUIRED, copy_on_device, "cuMemcpyDtoDAsync_v2", "hipMemcpyDtoDAsync", (void* target, const void* source, size_t bytes, void* stream))
BROLLY_GPU_SYMBOL(REQUIRED, fill8, "cuMemsetD8Async", "hipMemsetD8Async", (void* target, unsigned char value, size_t count, void* stream))
BROLLY_GPU_SYMBOL(REQUIRED, fill16, "cuMemsetD16Async", "hipMemsetD16Async", (void* target, unsigned short value, size_t count, void* stream))
BROLLY_GPU_SYMBOL(REQUIRED, fill32, "cuMemsetD32Async", "hipMemsetD32Async", (void* target, unsigned value, size_t count, void* stream))

BROLLY_GPU_SYMBOL(REQUIRED, stream_create, "cuStreamCreate", "hipStreamCreateWithFlags", (void** stream, unsigned flags))
BROLLY_GPU_SYMBOL(REQUIRED, stream_destroy, "cuStreamDestroy_v2", "hipStreamDestroy", (void* stream))
BROLLY_GPU_SYMBOL(REQUIRED, stream_synchronize, "cuStreamSynchronize", "hipStreamSynchronize", (void* stream))
BROLLY_GPU_SYMBOL(REQUIRED, stream_wait_event, "cuStreamWaitEvent", "hipStreamWaitEvent", (void* stream, void* event, unsigned flags))

BROLLY_GPU_SYMBOL(REQUIRED, event_create, "cuEventCreate", "hipEventCreateWithFlags", (void** event, unsigned flags))
BROLLY_GPU_SYMBOL(REQUIRED, event_destroy, "cuEventDestroy_v2", "hipEventDestroy", (void* event))
BROLLY_GPU_SYMBOL(REQUIRED, event_record, "cuEventRecord", "hipEventRecord", (void* event, void* stream))
BROLLY_GPU_SYMBOL(REQUIRED, event_query, "cuEventQuery", "hipEventQuery", (void* event))
BROLLY_GPU_SYMBOL(REQUIRED, event_synchronize, "cuEventSynchronize", "hipEventSynchronize", (void* event))
BROLLY_GPU_SYMBOL(REQUIRED, event_elapsed, "cuEventElapsedTime", "hipEventElapsedTime", (float* milliseconds, void* start, void* end))

BROLLY_GPU_SYMBOL(REQUIRED, module_load, "cuModuleLoadData", "hipModuleLoadData", (void** module, const void* code))
BROLLY_GPU_SYMBOL(REQUIRED, module_unload, "cuModuleUnload", "hipModuleUnload", (void* module))
BROLLY_GPU_SYMBOL(REQUIRED, module_function, "cuModuleGetFunction", "hipModuleGetFunction", (void** function, void* module, const char* name))
BROLLY_GPU_SYMBOL(REQUIRED, function_attribute, "cuFuncGetAttribute", "", (int* value, int attribute, void* function))
BROLLY_GPU_SYMBOL(REQUIRED, function_set_attribute, "cuFuncSetAttribute", "", (void* function, int attribute, int value))
BROLLY_GPU_SYMBOL(REQUIRED, launch, "cuLaunchKernel", "hipModuleLaunchKernel", (void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes, void* stream, void** parameters, void** extra))
BROLLY_GPU_SYMBOL(REQUIRED, launch_with_attributes, "cuLaunchKernelEx", "", (const brolly_cuda_launch_config_t* config, void* function, void** parameters, void** extra))

// `node` is a brolly_cuda_kernel_node_t or a brolly_hip_kernel_node_t.
BROLLY_GPU_SYMBOL(REQUIRED, graph_create, "cuGraphCreate", "hipGraphCreate", (void** graph, unsigned flags))
BROLLY_GPU_SYMBOL(REQUIRED, graph_destroy, "cuGraphDestroy", "hipGraphDestroy", (void* graph))
BROLLY_GPU_SYMBOL(REQUIRED, graph_add_kernel, "cuGraphAddKernelNode_v2", "hipGraphAddKernelNode", (void** handle, void* graph, void* const* dependencies, size_t dependency_count, const void* node))
BROLLY_GPU_SYMBOL(OPTIONAL, graph_add_edges, "cuGraphAddDependencies_v2", "", (void* graph, void* const* from, void* const* to, const brolly_cuda_edge_t* edges, size_t count))
BROLLY_GPU_SYMBOL(REQUIRED, graph_instantiate, "cuGraphInstantiateWithFlags", "hipGraphInstantiateWithFlags", (void** instance, void* graph, unsigned long long flags))
BROLLY_GPU_SYMBOL(REQUIRED, instance_destroy, "cuGraphExecDestroy", "hipGraphExecDestroy", (void* instance))
BROLLY_GPU_SYMBOL(REQUIRED, instance_set_kernel, "cuGraphExecKernelNodeSetParams_v2", "hipGraphExecKernelNodeSetParams", (void* instance, void* handle, const void* node))
BROLLY_GPU_SYMBOL(REQUIRED, instance_launch, "cuGraphLaunch", "hipGraphLaunch", (void* instance, void* stream))

BROLLY_GPU_SYMBOL(OPTIONAL, pool_create, "cuMemPoolCreate", "hipMemPoolCreate", (void** pool, const brolly_gpu_pool_properties_t* properties))
BROLLY_GPU_SYMBOL(OPTIONAL, pool_destroy, "cuMemPoolDestroy", "hipMemPoolDestroy", (void* pool))
BROLLY_GPU_SYMBOL(OPTIONAL, pool_attribute, "cuMemPoolGetAttribute", "hipMemPoolGetAttribute", (void* pool, int attribute, void* value))
BROLLY_GPU_SYMBOL(OPTIONAL, pool_set_attribute, "cuMemPoolSetAttribute", "hipMemPoolSetAttribute", (void* pool, int attribute, void* value))
BROLLY_GPU_SYMBOL(OPTIONAL, pool_trim, "cuMemPoolTrimTo", "hipMemPoolTrimTo", (void* pool, size_t keep_bytes))
BROLLY_GPU_SYMBOL(OPTIONAL, pool_allocate, "cuMemAllocFromPoolAsync", "hipMallocFromPoolAsync", (void** memory, size_t bytes, void* pool, void* stream))
BROLLY_GPU_SYMBOL(OPTIONAL, pool_free, "cuMemFreeAsync", "hipFreeAsync", (void* memory, void* stream))

BROLLY_GPU_SYMBOL(OPTIONAL, memory_import, "cuImportExternalMemory", "hipImportExternalMemory", (void** object, const brolly_gpu_external_memory_t* desc))
BROLLY_GPU_SYMBOL(OPTIONAL, memory_map, "cuExternalMemoryGetMappedBuffer", "hipExternalMemoryGetMappedBuffer", (void** memory, void* object, const brolly_gpu_external_range_t* range))
BROLLY_GPU_SYMBOL(OPTIONAL, memory_destroy, "cuDestroyExternalMemory", "hipDestroyExternalMemory", (void* object))
BROLLY_GPU_SYMBOL(OPTIONAL, fence_import, "cuImportExternalSemaphore", "hipImportExternalSemaphore", (void** fence, const brolly_gpu_external_fence_t* desc))
BROLLY_GPU_SYMBOL(OPTIONAL, fence_destroy, "cuDestroyExternalSemaphore", "hipDestroyExternalSemaphore", (void* fence))
BROLLY_GPU_SYMBOL(OPTIONAL, fence_wait, "cuWaitExternalSemaphoresAsync", "hipWaitExternalSemaphoresAsync", (void* const* fences, const brolly_gpu_fence_value_t* values, unsigned count, void* stream))
BROLLY_GPU_SYMBOL(OPTIONAL, fence_signal, "cuSignalExternalSemaphoresAsync", "hipSignalExternalSemaphoresAsync", (void* const* fences, const brolly_gpu_fence_value_t* values, unsigned count, void* stream))
// clang-format on
