// A session's options. docs/manual/options.md lists them.
#ifndef BROLLY_EP_OPTIONS_H_
#define BROLLY_EP_OPTIONS_H_

#include "src/ep/caller_work.h"
#include "src/ep/ort.h"
#include "src/plan/workspace.h"

#define BROLLY_MAX_PROFILE_LENGTH 63

typedef struct brolly_options_t {
  char profile[BROLLY_MAX_PROFILE_LENGTH + 1];  // as the user wrote it; empty if absent
  int32_t device_id;                            // -1 if absent
  int32_t threads;                              // 0 if absent
  uint64_t memory_limit;                        // in bytes; 0 if absent
  bool strict;
  bool quiet;
  brolly_precision_t precision;
  brolly_caller_stream_t caller_stream;
  bool has_model_arch;  // onnxruntime-genai sets it, and runs only decoders
  bool for_webnn;
  char unknown_key[64];        // one key that only a delegate could know; empty if none
  bool cpu_fallback_disabled;  // ORT's own session.disable_cpu_ep_fallback
  bool saves_context;          // ORT's own ep.context_enable, which ModelCompiler sets too
} brolly_options_t;

brolly_status_t brolly_options_from_environment(brolly_options_t* out_options);

// The environment's options, overridden by those that the session gives the provider `ep_name`.
brolly_status_t brolly_options_from_session(const brolly_ort_t* ort,
                                            const OrtSessionOptions* session, const char* ep_name,
                                            brolly_options_t* out_options);

// The key within a session config entry "ep.<ep_name>.<key>"; NULL for any other entry.
const char* brolly_option_key(const char* entry, const char* ep_name);

// Fails if there is an unknown key, for a session that no delegate runs.
brolly_status_t brolly_options_check_keys(const brolly_options_t* options);

// True if the key is passed on to that delegate: any that we do not know, and to MIGraphX those of
// AMD's umbrella.
bool brolly_option_is_for(const char* key, const char* delegate);

#endif  // BROLLY_EP_OPTIONS_H_
