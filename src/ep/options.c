#include "src/ep/options.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "src/base/checked.h"
#include "src/base/os.h"
#include "src/ep/name_list.h"

#define MAX_THREADS 1024

static brolly_status_t parse_number(const char* text, int32_t most, int32_t* out_number) {
  char* end = NULL;
  errno = 0;
  long number = strtol(text, &end, 10);
  if (errno || end == text || *end || number < 0 || number > most) {
    return brolly_error(BROLLY_INVALID_ARGUMENT, "'%.64s' is not a whole number from 0 to %d", text,
                        most);
  }
  *out_number = (int32_t)number;
  return NULL;
}

static brolly_status_t set_profile(brolly_options_t* options, const char* text) {
  size_t length = strlen(text);
  if (length > BROLLY_MAX_PROFILE_LENGTH) {
    return brolly_error(BROLLY_INVALID_ARGUMENT, "no profile has more than %d characters",
                        BROLLY_MAX_PROFILE_LENGTH);
  }
  memcpy(options->profile, text, length + 1);
  return NULL;
}

static brolly_status_t set_device_id(brolly_options_t* options, const char* text) {
  return parse_number(text, INT16_MAX, &options->device_id);
}

static brolly_status_t set_threads(brolly_options_t* options, const char* text) {
  return parse_number(text, MAX_THREADS, &options->threads);
}

static brolly_status_t set_strict(brolly_options_t* options, const char* text) {
  options->strict = strcmp(text, "1") == 0 || strcasecmp(text, "true") == 0;
  if (options->strict || strcmp(text, "0") == 0 || strcasecmp(text, "false") == 0) return NULL;
  return brolly_error(BROLLY_INVALID_ARGUMENT, "'%.64s' is neither 0 nor 1", text);
}

static brolly_status_t set_model_arch(brolly_options_t* options, const char* text) {
  options->has_model_arch = *text != '\0';
  return NULL;
}

static brolly_status_t set_model_fw(brolly_options_t* options, const char* text) {
  options->for_webnn = strcasecmp(text, "webnn") == 0;
  return NULL;
}

static const struct {
  const char* key;
  const char* variable;
  brolly_status_t (*set)(brolly_options_t* options, const char* text);
} known_options[] = {
    {"profile", "BROLLY_PROFILE", set_profile},
    {"device_id", "BROLLY_DEVICE_ID", set_device_id},
    {"strict", "BROLLY_STRICT", set_strict},
    {"threads", "BROLLY_THREADS", set_threads},
    {"model_arch", NULL, set_model_arch},
    {"model_fw", NULL, set_model_fw},
    // The other keys of AMD's umbrella, which mean nothing to our engine.
    {"cache_dir"},
    {"cpu_control_flow"},
    {"disable_caching"},
    {"exhaustive_tune"},
    {"force_recompile"},
    {"hip_graph_enable"},
    {"mlss_use_specific_ops"},
    {"static_pad_inputs"},
    {"static_pad_outputs"},
    {"static_pad_seq"},
    {"static_pad_seq_len"},
};

brolly_status_t brolly_options_from_environment(brolly_options_t* out_options) {
  *out_options = (brolly_options_t){.device_id = -1};
  for (size_t i = 0; i < BROLLY_COUNT_OF(known_options); ++i) {
    const char* variable = known_options[i].variable;
    const char* text = variable ? brolly_environment(variable) : NULL;
    if (!text) continue;
    BROLLY_TRY(brolly_status_prefix(known_options[i].set(out_options, text), "%s", variable));
  }
  return NULL;
}

brolly_status_t brolly_options_check_keys(const brolly_options_t* options) {
  if (!*options->unknown_key) return NULL;
  brolly_name_list_t keys = {0};
  for (size_t i = 0; i < BROLLY_COUNT_OF(known_options); ++i) {
    brolly_name_list_add(&keys, known_options[i].key);
  }
  return brolly_error(BROLLY_INVALID_ARGUMENT, "unknown option '%s'; the options are %s",
                      options->unknown_key, keys.text);
}

static brolly_status_t set_option(brolly_options_t* options, const char* key, const char* text) {
  for (size_t i = 0; i < BROLLY_COUNT_OF(known_options); ++i) {
    if (strcmp(key, known_options[i].key) != 0) continue;
    if (!known_options[i].set) return NULL;
    return brolly_status_prefix(known_options[i].set(options, text), "option %s", key);
  }
  snprintf(options->unknown_key, sizeof(options->unknown_key), "%s", key);
  return NULL;
}

bool brolly_option_is_for(const char* key, const char* delegate) {
  for (size_t i = 0; i < BROLLY_COUNT_OF(known_options); ++i) {
    if (strcmp(key, known_options[i].key) != 0) continue;
    return !known_options[i].variable && strcmp(delegate, "migraphx") == 0;
  }
  return true;
}

const char* brolly_option_key(const char* entry, const char* ep_name) {
  size_t length = strlen(ep_name);
  if (strncmp(entry, "ep.", 3) != 0 || strncasecmp(entry + 3, ep_name, length) != 0) return NULL;
  return entry[3 + length] == '.' ? entry + 4 + length : NULL;
}

brolly_status_t brolly_options_from_session(const brolly_ort_t* ort,
                                            const OrtSessionOptions* session, const char* ep_name,
                                            brolly_options_t* out_options) {
  BROLLY_TRY(brolly_options_from_environment(out_options));
  OrtKeyValuePairs* entries = NULL;
  const char* const* names = NULL;
  const char* const* values = NULL;
  size_t count = 0;
  BROLLY_TRY_ORT(ort, GetSessionOptionsConfigEntries(session, &entries));
  ort->api->GetKeyValuePairs(entries, &names, &values, &count);

  const char* disabled = ort->api->GetKeyValue(entries, "session.disable_cpu_ep_fallback");
  out_options->cpu_fallback_disabled = disabled && strcmp(disabled, "1") == 0;
  brolly_status_t status = NULL;
  for (size_t i = 0; i < count; ++i) {
    const char* key = brolly_option_key(names[i], ep_name);
    if (key) status = brolly_status_join(status, set_option(out_options, key, values[i]));
  }
  ort->api->ReleaseKeyValuePairs(entries);
  return status;
}
