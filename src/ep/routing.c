#include "src/ep/routing.h"

#include <string.h>
#include <strings.h>

#include "src/base/checked.h"
#include "src/ep/name_list.h"

typedef enum kind_t { AUTOMATIC, ENGINE, ENGINE_ON_BACKEND, DELEGATE } kind_t;

typedef struct profile_t {
  kind_t kind;
  const char* spellings[6];  // ours first, then those of AMD's umbrella
} profile_t;

static const profile_t profiles[] = {
    {AUTOMATIC, {"auto", "0"}},
    {ENGINE, {"llm"}},
    {ENGINE, {"hip", "5"}},
    {ENGINE_ON_BACKEND, {"cuda"}},
    {ENGINE_ON_BACKEND, {"cpu"}},
    {DELEGATE, {"migraphx", "optimize", "2", "3"}},
    {DELEGATE, {"directml", "directx", "eager", "1", "4"}},
    {DELEGATE, {"hip-backend"}},
};

// For a GPU that our engine cannot run, the first usable row wins, and after them any delegate.
// The order is that of AMD's umbrella.
static const struct {
  const char* architecture_prefix;
  const char* delegate;
} preferences[] = {
    {"gfx117", "directml"}, {"gfx11", "migraphx"}, {"gfx12", "migraphx"},
    {"", "directml"},       {"", "migraphx"},
};

static const profile_t* find_profile(const char* name) {
  if (!*name) return &profiles[0];
  for (size_t i = 0; i < BROLLY_COUNT_OF(profiles); ++i) {
    for (const char* const* spelling = profiles[i].spellings; *spelling; ++spelling) {
      if (strcasecmp(name, *spelling) == 0) return &profiles[i];
    }
  }
  return NULL;
}

bool brolly_profile_prefers(const char* profile, brolly_backend_t* out_backend) {
  const brolly_backend_t backends[] = {BROLLY_BACKEND_CPU, BROLLY_BACKEND_CUDA, BROLLY_BACKEND_HIP};
  const profile_t* known = find_profile(profile);
  for (size_t i = 0; known && i < BROLLY_COUNT_OF(backends); ++i) {
    *out_backend = backends[i];
    if (strcmp(known->spellings[0], brolly_backend_name(backends[i])) == 0) return true;
  }
  return false;
}

const char* brolly_delegate_profile(const char* name) {
  const profile_t* known = find_profile(name);
  if (!known) return name;
  return known->kind == DELEGATE ? known->spellings[0] : NULL;
}

// A NULL name matches any.
static int find_usable(const brolly_route_request_t* request, const char* name) {
  for (size_t i = 0; i < request->delegate_count; ++i) {
    const brolly_candidate_t* delegate = &request->delegates[i];
    if (delegate->usable && (!name || strcasecmp(name, delegate->name) == 0)) return (int)i;
  }
  return BROLLY_OWN_ENGINE;
}

static int default_backend(const brolly_route_request_t* request) {
  if (!request->lacks_engine) return BROLLY_OWN_ENGINE;
  const char* architecture = request->architecture ? request->architecture : "";
  for (size_t i = 0; i < BROLLY_COUNT_OF(preferences); ++i) {
    const char* prefix = preferences[i].architecture_prefix;
    int delegate = find_usable(request, preferences[i].delegate);
    if (delegate != BROLLY_OWN_ENGINE && strncmp(architecture, prefix, strlen(prefix)) == 0) {
      return delegate;
    }
  }
  return find_usable(request, NULL);
}

static brolly_route_t route_automatically(const brolly_route_request_t* request) {
  int delegate = request->for_webnn ? find_usable(request, "directml") : BROLLY_OWN_ENGINE;
  if (delegate == BROLLY_OWN_ENGINE) delegate = default_backend(request);
  return (brolly_route_t){delegate, .decoders_only = request->backend == BROLLY_BACKEND_CPU};
}

static brolly_route_t route_to_delegate(const brolly_route_request_t* request, const char* name) {
  int delegate = find_usable(request, name);
  if (delegate != BROLLY_OWN_ENGINE) return (brolly_route_t){delegate};
  return (brolly_route_t){default_backend(request), .absent = name};
}

static brolly_route_t route_to_engine(const brolly_route_request_t* request,
                                      const profile_t* profile) {
  const char* name = profile->spellings[0];
  bool fits = profile->kind == ENGINE || strcmp(name, brolly_backend_name(request->backend)) == 0;
  return (brolly_route_t){default_backend(request),
                          .absent = fits && !request->lacks_engine ? NULL : name};
}

static brolly_status_t unknown_profile(const brolly_route_request_t* request) {
  brolly_name_list_t names = {0};
  for (size_t i = 0; i < BROLLY_COUNT_OF(profiles); ++i) {
    for (const char* const* spelling = profiles[i].spellings; *spelling; ++spelling) {
      brolly_name_list_add(&names, *spelling);
    }
  }
  for (size_t i = 0; i < request->delegate_count; ++i) {
    const char* name = request->delegates[i].name;
    if (!find_profile(name)) brolly_name_list_add(&names, name);
  }
  return brolly_error(BROLLY_INVALID_ARGUMENT, "unknown profile '%s'; the profiles are %s",
                      request->profile, names.text);
}

brolly_status_t brolly_route(const brolly_route_request_t* request, brolly_route_t* out_route) {
  const profile_t* profile = find_profile(request->profile);
  if (profile) {
    if (profile->kind == AUTOMATIC) {
      *out_route = route_automatically(request);
    } else if (profile->kind == DELEGATE) {
      *out_route = route_to_delegate(request, profile->spellings[0]);
    } else {
      *out_route = route_to_engine(request, profile);
    }
    return NULL;
  }
  for (size_t i = 0; i < request->delegate_count; ++i) {
    if (strcasecmp(request->profile, request->delegates[i].name) != 0) continue;
    *out_route = route_to_delegate(request, request->delegates[i].name);
    return NULL;
  }
  *out_route = (brolly_route_t){BROLLY_OWN_ENGINE};
  return unknown_profile(request);
}
