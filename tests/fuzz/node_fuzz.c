// Attributes, types, shapes and data into every operator of the table.
//
//   node_fuzz BACKEND TRIALS [OPERATOR]
//
// A mutated node is kept if it ends in a way that its operator has not shown yet. Each check has a
// message of its own, so the search climbs through them without knowing any operator.
#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "src/base/status.h"
#include "tests/fuzz/campaign.h"
#include "tests/fuzz/node_trial.h"

#define MAX_KEPT 96
#define MAX_ALLOCATION (32 << 20)

typedef struct kept_t {
  node_case_t node;
  stage_t stage;
  uint64_t outcome;
} kept_t;

typedef struct family_t {
  kept_t* kept;
  size_t count;
  long reached[RAN + 1];
} family_t;

static brolly_queue_t* queue;
static family_t* families;
static const char* only;
static node_case_t current;

// The CPU device is kept as small as the fake GPUs, or a node could rightly work for minutes.
int __real_posix_memalign(void** out_memory, size_t alignment, size_t bytes);
int __wrap_posix_memalign(void** out_memory, size_t alignment, size_t bytes) {
  return bytes > MAX_ALLOCATION ? ENOMEM : __real_posix_memalign(out_memory, alignment, bytes);
}

static uint64_t mix(uint64_t hash, uint64_t value) {
  return (hash ^ value) * 1099511628211u;
}

// An error by its wording and the input that it names; a success by the form of the node.
static uint64_t outcome_of(const node_case_t* node, brolly_status_t status) {
  uint64_t hash = 1;
  if (!status) {
    hash = mix(mix(hash, (uint64_t)node->input_count), (uint64_t)node->inputs[0].dims.count);
    return mix(mix(hash, (uint64_t)node->inputs[0].type), (uint64_t)node->attribute_count);
  }
  const char* text = brolly_status_message(status);
  for (const char* at = text; *at && strncmp(at, "type ", 5) != 0; ++at) {
    if (isalpha(*at) || (at > text && at[-1] == 'x')) hash = mix(hash, (uint64_t)*at);
  }
  return hash;
}

// The further a node came, and the later it was found, the likelier it is chosen.
static kept_t* choose(const family_t* family) {
  kept_t* best = &family->kept[below(family->count)];
  for (size_t rounds = below(6); rounds--;) {
    kept_t* other = &family->kept[below(family->count)];
    if (other->stage > best->stage || (other->stage == best->stage && other > best)) best = other;
  }
  return best;
}

static void remember(family_t* family, kept_t found) {
  kept_t* weakest = &family->kept[below(MAX_KEPT)];
  for (kept_t* kept = family->kept; kept < family->kept + family->count; ++kept) {
    if (kept->outcome != found.outcome) continue;
    // Drifting among equal outcomes finds the next check where no single step does.
    if (found.stage >= kept->stage && one_in(4)) *kept = found;
    return;
  }
  if (family->count < MAX_KEPT) {
    family->kept[family->count++] = found;
  } else if (found.stage >= weakest->stage) {
    *weakest = found;
  }
}

static size_t choose_operator(void) {
  for (;;) {
    size_t index = below(operator_count);
    // Operators that have not run yet, or that end in many ways, have the most to explore.
    size_t weight = families[index].reached[RAN] ? families[index].count : MAX_KEPT;
    if (only ? !strcmp(only, operators[index].type) : below(MAX_KEPT) < weight) return index;
  }
}

static void trial(void) {
  static size_t started;
  size_t index = only || started == operator_count ? choose_operator() : started++;
  family_t* family = &families[index];
  current = family->count ? choose(family)->node : first_case(&operators[index]);
  for (size_t count = family->count ? 1 + below(1 + below(4)) : 0; count--;) mutate_case(&current);
  stage_t stage;
  brolly_status_t status = try_node(&current, queue, &stage);
  if (!family->count && stage != RAN) {
    fail("first_cases.c must give a node that runs: %s", brolly_status_message(status));
  }
  ++family->reached[stage];
  remember(family, (kept_t){current, stage, outcome_of(&current, status)});
  brolly_status_free(status);
}

static void print_current(void) {
  print_node_case(&current);
}

static bool report(void) {
  size_t ran = 0;
  long runs = 0;
  for (size_t i = 0; i < operator_count; ++i) {
    ran += families[i].reached[RAN] > 0;
    runs += families[i].reached[RAN];
    if (!families[i].reached[RAN] && !only) printf("never ran: %s\n", operators[i].type);
  }
  printf("%ld nodes ran, of %zu of the %zu operators\n", runs, ran, operator_count);
  return only ? ran > 0 : ran == operator_count;
}

int main(int count, char** arguments) {
  if (count < 3) return 2;
  only = arguments[3];
  brolly_device_desc_t device_desc = {.size = sizeof(device_desc)};
  while (device_desc.backend < BROLLY_BACKEND_HIP &&
         strcmp(arguments[1], brolly_backend_name(device_desc.backend)) != 0) {
    ++device_desc.backend;
  }
  brolly_device_t* device;
  brolly_queue_desc_t queue_desc = {.size = sizeof(queue_desc), .cpu_threads = 1};
  brolly_status_t status = brolly_device_open(&device_desc, &device);
  if (!status) status = brolly_queue_create(device, &queue_desc, &queue);
  if (status) return fprintf(stderr, "%s\n", brolly_status_message(status)), 1;

  families = calloc(operator_count, sizeof(*families));
  for (size_t i = 0; i < operator_count; ++i) families[i].kept = calloc(MAX_KEPT, sizeof(kept_t));
  run_campaign(strtol(arguments[2], NULL, 10), trial, print_current);
  bool passed = report();
  for (size_t i = 0; i < operator_count; ++i) free(families[i].kept);
  free(families);
  brolly_queue_release(queue);
  brolly_device_release(device);
  return !passed;
}
