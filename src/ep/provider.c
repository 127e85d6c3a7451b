#include "src/ep/provider.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "src/ep/allocator.h"
#include "src/ep/capability.h"
#include "src/ep/compute.h"
#include "src/ep/guest.h"
#include "src/ep/options.h"
#include "src/ep/routing.h"
#include "src/ep/saved_model.h"
#include "src/ep/sync_stream.h"
#include "src/runtime/direct.h"

typedef struct provider_t {
  OrtEp base;
  brolly_factory_t* factory;
  const OrtLogger* logger;
  const brolly_offer_t* offer;
  OrtSessionOptions* session;  // a copy
  brolly_options_t options;
  brolly_route_t route;
  brolly_fallback_t fallback;
  brolly_status_t refusal;          // waits for Compile
  brolly_queue_t* queue;            // for runs with no stream; made by the first Compile
  brolly_session_memory_t* memory;  // NULL if the options were refused
} provider_t;

static const char* ORT_API_CALL get_name(const OrtEp* base) {
  return ((const provider_t*)base)->factory->name;
}

static OrtStatus* ORT_API_CALL get_capability(OrtEp* base, const OrtGraph* graph,
                                              OrtEpGraphSupportInfo* claims) {
  provider_t* provider = (provider_t*)base;
  const brolly_ort_t* ort = &provider->factory->ort;
  const brolly_options_t* options = &provider->options;
  if (!provider->refusal && options->saves_context) {
    provider->refusal = brolly_claim_node_to_save(ort, graph, claims);
  } else if (!provider->refusal) {
    bool is_whole = options->strict || options->cpu_fallback_disabled;
    bool has_own_memory = provider->offer->device_memory != NULL;
    brolly_claim_policy_t policy = {
        .strict = options->strict,
        .decoders_only = provider->route.decoders_only && !is_whole && !options->has_model_arch,
        .weighs_copies = has_own_memory && !is_whole,
        .leaves_overrides = !has_own_memory && !is_whole,
        .session = provider->session};
    provider->refusal = brolly_claim_supported_nodes(ort, provider->logger, policy, graph, claims,
                                                     &provider->fallback);
  }
  if (!provider->refusal) return NULL;
  return brolly_status_to_ort(ort, brolly_claim_any_node(ort, graph, claims));
}

static brolly_status_t open_queue(provider_t* provider) {
  if (provider->queue) return NULL;
  brolly_queue_t* shared = NULL;
  BROLLY_TRY(brolly_shared_device_open(provider->offer->device, &shared));
  brolly_queue_desc_t desc = {.size = sizeof(desc),
                              .cpu_threads = (uint32_t)provider->options.threads};
  return brolly_queue_create(brolly_queue_device(shared), &desc, &provider->queue);
}

// ORT takes the nodes that were made, also when a later one fails.
static OrtStatus* ORT_API_CALL compile(OrtEp* base, const OrtGraph** graphs,
                                       const OrtNode** fused_nodes, size_t count,
                                       OrtNodeComputeInfo** out_computes,
                                       OrtNode** out_context_nodes) {
  provider_t* provider = (provider_t*)base;
  const brolly_ort_t* ort = &provider->factory->ort;
  brolly_status_t status = brolly_status_share(provider->refusal);
  if (!status) {
    status = brolly_report_fallback(ort, provider->logger, provider->options.strict,
                                    &provider->fallback);
  }
  if (!status) status = open_queue(provider);
  brolly_workspace_t* workspace = NULL;
  // ORT has subgraphs compiled before their parent, which may read the same weights.
  bool among_several = count > 1 || !provider->fallback.is_complete;
  if (!status) {
    status = brolly_session_memory_workspace(provider->memory, among_several, &workspace);
  }
  for (size_t i = 0; !status && i < count; ++i) {
    status = brolly_compute_create(ort, provider->offer->device, provider->queue,
                                   provider->options.caller_stream, workspace, graphs[i],
                                   fused_nodes[i], &out_computes[i]);
    if (!status && provider->options.saves_context) {
      brolly_ort_log(ort, provider->logger, ORT_LOGGING_LEVEL_WARNING,
                     "a session that saves its model runs on the CPU; open the saved model to run "
                     "it on brolly");
      status = brolly_copy_node_to_save(ort, graphs[i], fused_nodes[i], &out_context_nodes[i]);
    }
  }
  return brolly_status_to_ort(ort, status);
}

static void ORT_API_CALL release_computes(OrtEp* base, OrtNodeComputeInfo** computes,
                                          size_t count) {
  (void)base;
  for (size_t i = 0; i < count; ++i) brolly_compute_destroy(computes[i]);
}

// A binding's synchronize_inputs and synchronize_outputs, which cover other libraries' streams too.
static OrtStatus* ORT_API_CALL sync_device(OrtEp* base) {
  const provider_t* provider = (const provider_t*)base;
  if (!provider->queue) return NULL;
  brolly_status_t status = brolly_direct_finish_device(provider->queue);
  if (!status) status = brolly_shared_device_finish(provider->offer->device);
  return brolly_status_to_ort(&provider->factory->ort, status);
}

// ORT asks for the memory of every device that it was given, not only of the session's.
static OrtStatus* ORT_API_CALL create_allocator(OrtEp* base, const OrtMemoryInfo* memory,
                                                OrtAllocator** out_allocator) {
  const provider_t* provider = (const provider_t*)base;
  brolly_factory_t* factory = provider->factory;
  const brolly_ort_t* ort = &factory->ort;
  const OrtMemoryDevice* label = ort->ep_api->MemoryInfo_GetMemoryDevice(memory);
  bool is_own = brolly_offer_for_memory(ort, &factory->offers, label) == provider->offer;
  return brolly_status_to_ort(
      ort,
      brolly_allocator_create(factory, memory, is_own ? provider->memory : NULL, out_allocator));
}

static OrtStatus* ORT_API_CALL end_run(OrtEp* base, const OrtRunOptions* options,
                                       bool synchronises) {
  (void)synchronises;
  const provider_t* provider = (const provider_t*)base;
  brolly_note_running(false);
  if (provider->offer->device_memory) return NULL;
  // A device that works on host memory has no allocator for ORT to shrink.
  const char* arenas = provider->factory->ort.api->GetRunConfigEntry(
      options, "memory.enable_memory_arena_shrinkage");
  if (arenas && strstr(arenas, "cpu")) brolly_session_memory_shrink(provider->memory);
  return NULL;
}

static OrtStatus* ORT_API_CALL start_run(OrtEp* base, const OrtRunOptions* options) {
  (void)base;
  (void)options;
  brolly_note_running(true);
  return NULL;
}

static brolly_status_t set_up_memory(provider_t* provider) {
  BROLLY_TRY(brolly_session_memory_create(provider->offer->device, provider->options.memory_limit,
                                          provider->options.precision, &provider->memory));
  provider->base.CreateAllocator = create_allocator;
  provider->base.OnRunStart = start_run;
  provider->base.OnRunEnd = end_run;
  return NULL;
}

// ORT keeps one maker of streams for all GPUs, and may name any of the devices that it was given.
static OrtStatus* ORT_API_CALL create_stream(OrtEp* base, const OrtMemoryDevice* named,
                                             OrtSyncStreamImpl** out_stream) {
  const provider_t* provider = (const provider_t*)base;
  const brolly_ort_t* ort = &provider->factory->ort;
  const OrtMemoryInfo* own = provider->offer ? provider->offer->device_memory : NULL;
  const OrtMemoryDevice* memory = own ? ort->ep_api->MemoryInfo_GetMemoryDevice(own) : named;
  return brolly_status_to_ort(
      ort, brolly_sync_stream_create(provider->factory, memory, &provider->options.caller_stream,
                                     out_stream));
}

// Of several devices, ORT puts the session's tensors on the first, unless it refuses the set.
static brolly_status_t choose_offer(provider_t* provider, const OrtKeyValuePairs* const* metadata,
                                    size_t count) {
  const brolly_factory_t* factory = provider->factory;
  int32_t wanted = provider->options.device_id;
  provider->offer =
      count ? brolly_offer_for_metadata(&factory->ort, &factory->offers, metadata[0]) : NULL;
  if (!provider->offer) {
    return brolly_error(BROLLY_INVALID_ARGUMENT, "the session was given none of our devices");
  }
  if (wanted < 0 || wanted == provider->offer->id) return NULL;
  return brolly_error(BROLLY_INVALID_ARGUMENT,
                      "device_id is %d, but the session's first device is %d; pass the wanted "
                      "OrtEpDevice alone, or set BROLLY_DEVICE_ID before registering the library",
                      wanted, provider->offer->id);
}

static brolly_status_t explain_absence(const brolly_delegates_t* delegates, const char* name) {
  for (size_t i = 0; i < delegates->count; ++i) {
    const brolly_delegate_t* delegate = &delegates->items[i];
    if (!delegate->failure || strcasecmp(delegate->name, name) != 0) continue;
    return brolly_error(BROLLY_UNAVAILABLE, "the %s backend is absent: %s", name,
                        brolly_status_message(delegate->failure));
  }
  return brolly_error(BROLLY_UNAVAILABLE,
                      "the %s backend is absent or cannot use this device's memory; where it is "
                      "installed, set BROLLY_PROFILE=%s before registering the library",
                      name, name);
}

static brolly_status_t choose_route(provider_t* provider) {
  const brolly_factory_t* factory = provider->factory;
  const brolly_delegates_t* delegates = &factory->delegates;
  const brolly_offer_t* offer = provider->offer;
  brolly_candidate_t candidates[BROLLY_MAX_DELEGATES];
  for (size_t i = 0; i < delegates->count; ++i) {
    const brolly_delegate_t* delegate = &delegates->items[i];
    candidates[i] = (brolly_candidate_t){
        delegate->name,
        brolly_offer_delegate_device(&factory->ort, &factory->offers, offer, delegate) != NULL};
  }
  brolly_route_request_t request = {.profile = provider->options.profile,
                                    .lacks_engine = !offer->device,
                                    .for_webnn = provider->options.for_webnn,
                                    .delegates = candidates,
                                    .delegate_count = delegates->count};
  if (offer->device) request.backend = brolly_shared_device_info(offer->device)->backend;
  BROLLY_TRY(brolly_route(&request, &provider->route));
  if (!provider->route.absent) {
    bool is_ours = provider->route.delegate == BROLLY_OWN_ENGINE;
    if (is_ours) return brolly_options_check_keys(&provider->options);
    if (!provider->options.memory_limit) return NULL;
    return brolly_error(
        BROLLY_UNSUPPORTED,
        "memory_limit cannot cap the delegate '%s'; set it to 0, or use the profile llm",
        delegates->items[provider->route.delegate].name);
  }

  // An unknown key is no error here: it may have been meant for the absent backend.
  brolly_status_t status = explain_absence(delegates, provider->route.absent);
  if (provider->options.strict) return status;
  brolly_ort_log(&factory->ort, provider->logger, ORT_LOGGING_LEVEL_WARNING,
                 "brolly uses %s instead, as %s", brolly_offer_backend(&factory->offers, offer),
                 brolly_status_message(status));
  brolly_status_free(status);
  return NULL;
}

brolly_status_t brolly_provider_create(brolly_factory_t* factory,
                                       const OrtKeyValuePairs* const* metadata, size_t count,
                                       const OrtSessionOptions* session, const OrtLogger* logger,
                                       OrtEp** out_provider) {
  provider_t* provider = malloc(sizeof(*provider));
  if (!provider) return brolly_error(BROLLY_OUT_OF_MEMORY, "no host memory for a provider");
  *provider = (provider_t){.base = {.ort_version_supported = factory->ort.version,
                                    .GetName = get_name,
                                    .GetCapability = get_capability,
                                    .Compile = compile,
                                    .ReleaseNodeComputeInfos = release_computes,
                                    .CreateSyncStreamForDevice = create_stream,
                                    .Sync = sync_device},
                           .factory = brolly_factory_retain(factory),
                           .logger = logger};
  brolly_status_t status =
      brolly_options_from_session(&factory->ort, session, factory->name, &provider->options);
  if (!status) status = choose_offer(provider, metadata, count);
  if (!status) status = choose_route(provider);
  if (!status && provider->route.delegate != BROLLY_OWN_ENGINE) {
    const brolly_delegate_t* delegate = &factory->delegates.items[provider->route.delegate];
    status = brolly_guest_create(factory, provider->offer, delegate, session, logger, out_provider);
    if (!status) {
      brolly_provider_destroy(&provider->base);
      return NULL;
    }
  }
  if (!status) {
    status = brolly_status_from_ort(
        &factory->ort, factory->ort.api->CloneSessionOptions(session, &provider->session));
  }
  if (!status) status = set_up_memory(provider);
  provider->fallback.has_warned = provider->options.quiet;
  provider->refusal = status;
  *out_provider = &provider->base;
  return NULL;
}

void brolly_provider_destroy(OrtEp* base) {
  provider_t* provider = (provider_t*)base;
  brolly_queue_release(provider->queue);
  if (provider->session) provider->factory->ort.api->ReleaseSessionOptions(provider->session);
  brolly_session_memory_close(provider->memory);
  brolly_status_free(provider->refusal);
  brolly_factory_release(provider->factory);
  free(provider);
}
