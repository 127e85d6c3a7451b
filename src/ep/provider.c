#include "src/ep/provider.h"

#include <stdlib.h>
#include <strings.h>

#include "src/ep/capability.h"
#include "src/ep/compute.h"
#include "src/ep/guest.h"
#include "src/ep/options.h"
#include "src/ep/routing.h"
#include "src/ep/sync_stream.h"

typedef struct provider_t {
  OrtEp base;
  brolly_factory_t* factory;
  const OrtLogger* logger;
  const brolly_offer_t* offer;
  brolly_options_t options;
  brolly_route_t route;
  brolly_fallback_t fallback;
  brolly_status_t refusal;  // waits for Compile
  brolly_queue_t* queue;    // for runs with no stream; made by the first Compile
} provider_t;

static const char* ORT_API_CALL get_name(const OrtEp* base) {
  return ((const provider_t*)base)->factory->name;
}

static OrtStatus* ORT_API_CALL get_capability(OrtEp* base, const OrtGraph* graph,
                                              OrtEpGraphSupportInfo* claims) {
  provider_t* provider = (provider_t*)base;
  const brolly_ort_t* ort = &provider->factory->ort;
  const brolly_options_t* options = &provider->options;
  if (!provider->refusal) {
    bool wants_all = options->strict || options->cpu_fallback_disabled || options->has_model_arch;
    brolly_claim_policy_t policy = {.strict = options->strict,
                                    .decoders_only = provider->route.decoders_only && !wants_all,
                                    .weighs_copies = provider->offer->device_memory &&
                                                     !options->strict &&
                                                     !options->cpu_fallback_disabled};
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
  (void)out_context_nodes;
  provider_t* provider = (provider_t*)base;
  const brolly_ort_t* ort = &provider->factory->ort;
  brolly_status_t status = brolly_status_share(provider->refusal);
  if (!status) {
    status = brolly_report_fallback(ort, provider->logger, provider->options.strict,
                                    &provider->fallback);
  }
  if (!status) status = open_queue(provider);
  for (size_t i = 0; !status && i < count; ++i) {
    status = brolly_compute_create(ort, provider->offer->device, provider->queue, graphs[i],
                                   fused_nodes[i], &out_computes[i]);
  }
  return brolly_status_to_ort(ort, status);
}

static void ORT_API_CALL release_computes(OrtEp* base, OrtNodeComputeInfo** computes,
                                          size_t count) {
  (void)base;
  for (size_t i = 0; i < count; ++i) brolly_compute_destroy(computes[i]);
}

static OrtStatus* ORT_API_CALL sync_device(OrtEp* base) {
  const provider_t* provider = (const provider_t*)base;
  if (provider->refusal) return NULL;
  return brolly_status_to_ort(&provider->factory->ort,
                              brolly_shared_device_finish(provider->offer->device));
}

// ORT keeps one maker of streams for all GPUs, and may name any of the devices that it was given.
static OrtStatus* ORT_API_CALL create_stream(OrtEp* base, const OrtMemoryDevice* named,
                                             OrtSyncStreamImpl** out_stream) {
  const provider_t* provider = (const provider_t*)base;
  const brolly_ort_t* ort = &provider->factory->ort;
  const OrtMemoryInfo* own = provider->offer ? provider->offer->device_memory : NULL;
  const OrtMemoryDevice* memory = own ? ort->ep_api->MemoryInfo_GetMemoryDevice(own) : named;
  return brolly_status_to_ort(ort,
                              brolly_sync_stream_create(provider->factory, memory, out_stream));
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
    return is_ours ? brolly_options_check_keys(&provider->options) : NULL;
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
  provider->refusal = status;
  *out_provider = &provider->base;
  return NULL;
}

void brolly_provider_destroy(OrtEp* base) {
  provider_t* provider = (provider_t*)base;
  brolly_queue_release(provider->queue);
  brolly_status_free(provider->refusal);
  brolly_factory_release(provider->factory);
  free(provider);
}
