#include "src/ep/options.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "src/base/checked.h"
#include "src/base/os.h"
#include "src/ep/name_list.h"

#define MAX_THREADS 1024
#define DIGITS "0123456789"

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

// The bytes in one of that unit; 0 if it is none. A letter alone is binary, as other tools take it.
static uint64_t parse_unit(const char* text) {
  if (!*text || strcasecmp(text, "B") == 0) return 1;
  static const char prefixes[] = "KMGT";
  const char* prefix = strchr(prefixes, toupper((unsigned char)*text));
  bool is_binary = !text[1] || strcasecmp(text + 1, "i") == 0 || strcasecmp(text + 1, "iB") == 0;
  if (!prefix || (!is_binary && strcasecmp(text + 1, "B") != 0)) return 0;
  uint64_t unit = 1;
  for (const char* at = prefixes; at <= prefix; ++at) unit *= is_binary ? 1024 : 1000;
  return unit;
}

// strtod would take its decimal point from the application's locale.
static brolly_status_t set_memory_limit(brolly_options_t* options, const char* text) {
  const char* next = text + strspn(text, " ");
  size_t whole_digits = strspn(next, DIGITS);
  size_t fraction_digits = next[whole_digits] == '.' ? strspn(next + whole_digits + 1, DIGITS) : 0;
  const char* end = next + whole_digits + (fraction_digits ? fraction_digits + 1 : 0);
  double number = 0;
  double divisor = 1;
  for (size_t at = 0; next + at < end; ++at) {
    if (at != whole_digits) number = 10 * number + (next[at] - '0');
    if (at > whole_digits) divisor *= 10;
  }
  uint64_t unit = parse_unit(end + strspn(end, " "));
  double bytes = number * (double)unit / divisor;
  if (end == next || !unit || (unit == 1 && fraction_digits) || (bytes > 0 && bytes < 1) ||
      !(bytes < 0x1p64)) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "'%.64s' is not an amount of memory, such as 4000000000, 512MiB or 1.5GB",
                        text);
  }
  options->memory_limit = (uint64_t)bytes;
  return NULL;
}

static brolly_status_t parse_switch(const char* text, bool* out_is_on) {
  *out_is_on = strcmp(text, "1") == 0 || strcasecmp(text, "true") == 0;
  if (*out_is_on || strcmp(text, "0") == 0 || strcasecmp(text, "false") == 0) return NULL;
  return brolly_error(BROLLY_INVALID_ARGUMENT, "'%.64s' is neither 0 nor 1", text);
}

static brolly_status_t set_strict(brolly_options_t* options, const char* text) {
  return parse_switch(text, &options->strict);
}

static brolly_status_t set_quiet(brolly_options_t* options, const char* text) {
  return parse_switch(text, &options->quiet);
}

static brolly_status_t set_precision(brolly_options_t* options, const char* text) {
  static const char* const names[] = {[BROLLY_PRECISION_HIGH] = "high",
                                      [BROLLY_PRECISION_EXACT] = "exact",
                                      [BROLLY_PRECISION_FP16] = "fp16",
                                      [BROLLY_PRECISION_BF16] = "bf16"};
  for (size_t index = 0; index < BROLLY_COUNT_OF(names); ++index) {
    if (strcasecmp(text, names[index]) != 0) continue;
    options->precision = (brolly_precision_t)index;
    return NULL;
  }
  return brolly_error(BROLLY_INVALID_ARGUMENT, "'%.64s' is not high, exact, fp16 or bf16", text);
}

static brolly_status_t set_caller_stream(brolly_options_t* options, const char* text) {
  char* end = NULL;
  errno = 0;
  unsigned long long address = strtoull(text, &end, 0);
  if (errno || *text < '0' || *text > '9' || *end) {
    return brolly_error(BROLLY_INVALID_ARGUMENT, "'%.64s' is not the address of a stream", text);
  }
  options->caller_stream = (brolly_caller_stream_t){true, (void*)(uintptr_t)address};
  return NULL;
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
    {"memory_limit", "BROLLY_MEMORY_LIMIT", set_memory_limit},
    {"quiet", "BROLLY_QUIET", set_quiet},
    {"precision", "BROLLY_PRECISION", set_precision},
    {"user_compute_stream", NULL, set_caller_stream},
    {"model_arch", NULL, set_model_arch},
    {"model_fw", NULL, set_model_fw},
    // The other keys of AMD's umbrella, which mean nothing to our engine.
    {"cache_dir"},
    {"compute_mode"},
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
  if (strcmp(key, "user_compute_stream") == 0) return true;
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

static bool is_on(const brolly_ort_t* ort, const OrtKeyValuePairs* entries, const char* key) {
  const char* value = ort->api->GetKeyValue(entries, key);
  return value && strcmp(value, "1") == 0;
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

  out_options->cpu_fallback_disabled = is_on(ort, entries, "session.disable_cpu_ep_fallback");
  out_options->saves_context = is_on(ort, entries, "ep.context_enable");
  brolly_status_t status = NULL;
  for (size_t i = 0; i < count; ++i) {
    const char* key = brolly_option_key(names[i], ep_name);
    if (key) status = brolly_status_join(status, set_option(out_options, key, values[i]));
  }
  ort->api->ReleaseKeyValuePairs(entries);
  return status;
}
