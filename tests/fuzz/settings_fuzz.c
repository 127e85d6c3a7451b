// Text that users write: provider options, their variables, and the list of delegates.
//
//   settings_fuzz options|delegates TRIALS
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "src/ep/delegates.h"
#include "src/ep/routing.h"
#include "tests/fuzz/campaign.h"

#define MAX_ENTRIES 20
#define MAX_TEXT 6000
#define EP_NAME "BrollyExecutionProvider"
// No library lies under a file, so no list that is made here can load one.
#define NOWHERE "/dev/null/"

typedef struct text_t {
  char bytes[MAX_TEXT];
} text_t;

static const char* const pieces[] = {"0",
                                     "1",
                                     "7",
                                     "1024",
                                     "32768",
                                     "99999999999999999999",
                                     "-",
                                     "+",
                                     " ",
                                     "\r\n",
                                     ".",
                                     "%s%n",
                                     "=",
                                     ":",
                                     ";",
                                     ",",
                                     "\xef\xbb\xbf",
                                     "\xff",
                                     "é",
                                     "true",
                                     "FALSE",
                                     "cpu",
                                     "HIP",
                                     "auto",
                                     "eager",
                                     "migraphx",
                                     "webnn",
                                     "a",
                                     "b_2",
                                     "\\"};

static text_t names[MAX_ENTRIES], values[MAX_ENTRIES];
static size_t entry_count;

static void append(text_t* text, const char* more) {
  size_t length = strlen(text->bytes);
  snprintf(text->bytes + length, MAX_TEXT - length, "%s", more);
}

// Mostly short, and now and then at the edge of a buffer.
static void append_noise(text_t* text) {
  static const size_t lengths[] = {62, 1022, 1534, 4080};
  for (size_t count = below(1 + below(5)) + !one_in(8); count--;) append(text, ANY_OF(pieces));
  if (!one_in(20)) return;
  size_t length = strlen(text->bytes), wanted = ANY_OF(lengths) + below(20);
  if (length >= wanted) return;
  memset(text->bytes + length, 'x', wanted - length);
  text->bytes[wanted] = '\0';
}

static void print_entries(void) {
  for (size_t i = 0; i < entry_count; ++i) {
    fprintf(stderr, "  '%s' = '%s'\n", names[i].bytes, values[i].bytes);
  }
}

// The four calls through which options are read from a session.
static OrtStatus* get_entries(const OrtSessionOptions* session, OrtKeyValuePairs** out) {
  (void)session;
  *out = NULL;
  return NULL;
}

static void list_entries(const OrtKeyValuePairs* entries, const char* const** out_names,
                         const char* const** out_values, size_t* out_count) {
  static const char *name_list[MAX_ENTRIES], *value_list[MAX_ENTRIES];
  (void)entries;
  for (size_t i = 0; i < entry_count; ++i) {
    name_list[i] = names[i].bytes;
    value_list[i] = values[i].bytes;
  }
  *out_names = name_list, *out_values = value_list, *out_count = entry_count;
}

static const char* find_entry(const OrtKeyValuePairs* entries, const char* key) {
  (void)entries, (void)key;
  return NULL;
}

static void release_entries(OrtKeyValuePairs* entries) {
  (void)entries;
}

static const OrtApi api = {.GetSessionOptionsConfigEntries = get_entries,
                           .GetKeyValuePairs = list_entries,
                           .GetKeyValue = find_entry,
                           .ReleaseKeyValuePairs = release_entries};
static const brolly_ort_t ort = {.api = &api};

static void expect_blame(brolly_status_t status) {
  if (status && brolly_status_code(status) != BROLLY_INVALID_ARGUMENT) {
    fail("an error that blames no input: %s", brolly_status_message(status));
  }
  brolly_status_free(status);
}

static void route(const brolly_options_t* options) {
  static const char* const architectures[] = {NULL, "", "gfx1170", "gfx942", "sm_90"};
  brolly_candidate_t delegates[] = {{"migraphx", one_in(2)}, {"directml", one_in(2)}, {"a", true}};
  brolly_route_request_t request = {options->profile,   below(3),  one_in(2), ANY_OF(architectures),
                                    options->for_webnn, delegates, below(4)};
  brolly_route_t chosen;
  expect_blame(brolly_route(&request, &chosen));
  if (chosen.delegate == BROLLY_OWN_ENGINE) return;
  if ((size_t)chosen.delegate >= request.delegate_count || !delegates[chosen.delegate].usable) {
    fail("routed to a delegate that cannot be used");
  }
}

// The last entry for the key, or NULL.
static const char* value_of(const char* key) {
  for (size_t i = entry_count; i--;) {
    const char* name = names[i].bytes;
    size_t length = strlen("ep." EP_NAME ".");
    if (!strncasecmp(name, "ep." EP_NAME ".", length) && !strcmp(name + length, key)) {
      return values[i].bytes;
    }
  }
  return NULL;
}

static void try_options(void) {
  static const char* const prefixes[] = {("ep." EP_NAME "."), "ep.brollyexecutionprovider.",
                                         ("ep." EP_NAME), "ep.", ""};
  static const char* const keys[] = {"profile",   "device_id",    "strict",
                                     "threads",   "model_arch",   "model_fw",
                                     "cache_dir", "memory_limit", ""};
  static const char* const variables[] = {"BROLLY_PROFILE", "BROLLY_DEVICE_ID", "BROLLY_STRICT",
                                          "BROLLY_THREADS", "BROLLY_MEMORY_LIMIT"};
  entry_count = 1 + below(4);
  for (size_t i = 0; i < entry_count; ++i) {
    names[i].bytes[0] = values[i].bytes[0] = '\0';
    append(&names[i], one_in(4) ? ANY_OF(prefixes) : prefixes[0]);
    append(&names[i], ANY_OF(keys));
    if (one_in(10)) append_noise(&names[i]);
    append_noise(&values[i]);
  }
  // putenv keeps no copy, where setenv would keep every value for good.
  static text_t assignment;
  const char* variable = ANY_OF(variables);
  snprintf(assignment.bytes, MAX_TEXT, "%s=%.5000s", variable, one_in(3) ? values[0].bytes : "");
  putenv(assignment.bytes);
  brolly_options_t options;
  brolly_status_t status = brolly_options_from_session(&ort, NULL, EP_NAME, &options);
  unsetenv(variable);
  if (!status) {
    const char *profile = value_of("profile"), *threads = value_of("threads");
    if (profile && strcmp(profile, options.profile) != 0) fail("the profile was misread");
    if (threads && strtod(threads, NULL) != options.threads) fail("the threads were misread");
    if (options.device_id < -1 || options.threads < 0) fail("a negative number was taken");
    expect_blame(brolly_options_check_keys(&options));
    route(&options);
  }
  expect_blame(status);
}

static void try_delegates(void) {
  static const char* const separators[] = {":", ";", ","};
  static const char* const path_pieces[] = {"a", " ", ":/", ",.", "; ", "é", "%s", ".=", "x.so"};
  static text_t list;
  strcpy(list.bytes, "BROLLY_DELEGATES=");
  bool well_formed = one_in(2);
  entry_count = 1 + below(one_in(8) ? MAX_ENTRIES : 3);
  for (size_t i = 0; i < entry_count; ++i) {
    snprintf(names[i].bytes, MAX_TEXT, "d%zu", i);
    strcpy(values[i].bytes, NOWHERE);
    for (size_t count = 1 + below(4); count--;) append(&values[i], ANY_OF(path_pieces));
    if (!well_formed) {
      if (one_in(2)) names[i].bytes[0] = '\0', append_noise(&names[i]);
      if (one_in(2)) values[i].bytes[below(2) * strlen(NOWHERE)] = '\0', append_noise(&values[i]);
    }
    append(&list, names[i].bytes);
    append(&list, well_formed || !one_in(8) ? "=" : "");
    append(&list, values[i].bytes);
    append(&list, i + 1 < entry_count || one_in(2) ? ANY_OF(separators) : "");
  }
  putenv(list.bytes);
  brolly_delegates_t loaded = {0};
  brolly_delegates_load(&ort, NULL, (brolly_hardware_list_t){0}, &loaded);
  if (well_formed &&
      (int64_t)loaded.count != brolly_min((int64_t)entry_count, BROLLY_MAX_DELEGATES)) {
    fail("%zu delegates were found in %s", loaded.count, list.bytes);
  }
  for (size_t i = 0; i < loaded.count; ++i) {
    const brolly_delegate_t* delegate = &loaded.items[i];
    if (!delegate->failure || delegate->library) fail("%s was loaded", delegate->name);
    if (well_formed && (strcmp(delegate->name, names[i].bytes) != 0 ||
                        !strstr(brolly_status_message(delegate->failure), values[i].bytes))) {
      fail("entry %zu was misread: %s", i, brolly_status_message(delegate->failure));
    }
  }
  brolly_delegates_unload(&ort, &loaded);
}

int main(int count, char** arguments) {
  if (count != 3) return 2;
  run_campaign(strtol(arguments[2], NULL, 10),
               strcmp(arguments[1], "options") == 0 ? try_options : try_delegates, print_entries);
  return 0;
}
