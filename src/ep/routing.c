#include "src/ep/routing.h"

#include <string.h>
#include <strings.h>

#include "src/base/checked.h"
#include "src/ep/name_list.h"

// The numbers, and the names after each backend's own, are those of AMD's umbrella.
static const struct {
  const char* spelling;
  const char* meaning;
} profiles[] = {
    {"auto", "auto"},
    {"0", "auto"},
    {"llm", "llm"},
    {"hip", "hip"},
    {"5", "hip"},
    {"cuda", "cuda"},
    {"cpu", "cpu"},
    {"migraphx", "migraphx"},
    {"optimize", "migraphx"},
    {"2", "migraphx"},
    {"3", "migraphx"},
    {"directml", "directml"},
    {"directx", "directml"},
    {"eager", "directml"},
    {"1", "directml"},
    {"4", "directml"},
};

static const char* meaning_of(const char* profile) {
  if (!*profile) return "auto";
  for (size_t i = 0; i < BROLLY_COUNT_OF(profiles); ++i) {
    if (strcasecmp(profile, profiles[i].spelling) == 0) return profiles[i].meaning;
  }
  return NULL;
}

bool brolly_profile_prefers(const char* profile, brolly_backend_t* out_backend) {
  const brolly_backend_t backends[] = {BROLLY_BACKEND_CPU, BROLLY_BACKEND_CUDA, BROLLY_BACKEND_HIP};
  const char* meaning = meaning_of(profile);
  for (size_t i = 0; meaning && i < BROLLY_COUNT_OF(backends); ++i) {
    *out_backend = backends[i];
    if (strcmp(meaning, brolly_backend_name(backends[i])) == 0) return true;
  }
  return false;
}

static brolly_status_t unknown_profile(const brolly_route_request_t* request) {
  brolly_name_list_t names = {0};
  for (size_t i = 0; i < BROLLY_COUNT_OF(profiles); ++i) {
    brolly_name_list_add(&names, profiles[i].spelling);
  }
  return brolly_error(BROLLY_INVALID_ARGUMENT, "unknown profile '%s'; the profiles are %s",
                      request->profile, names.text);
}

brolly_status_t brolly_route(const brolly_route_request_t* request, brolly_route_t* out_route) {
  *out_route = (brolly_route_t){0};
  const char* meaning = meaning_of(request->profile);
  if (!meaning) return unknown_profile(request);
  if (strcmp(meaning, "auto") == 0) {
    out_route->decoders_only = request->backend == BROLLY_BACKEND_CPU;
  } else if (strcmp(meaning, "llm") != 0 && strcmp(meaning, "hip") != 0 &&
             strcmp(meaning, brolly_backend_name(request->backend)) != 0) {
    out_route->absent = meaning;
  }
  return NULL;
}
