// Checks every kernel that one device has.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "src/base/checked.h"
#include "src/prims/attention/candidates.h"
#include "src/prims/core/modules.h"
#include "tests/kernels/attention.h"
#include "tests/kernels/drawn.h"
#include "tests/kernels/emitter.h"
#include "tests/kernels/primitive_cases.h"
#include "tests/kernels/product.h"

#define MAX_FILTERS 16
#define NAME_CAPACITY 320

static const char usage[] =
    "usage: kernel_test cpu|cuda|hip [--large] [--verbose] [--hide TEXT] [--every N] [FILTER...]\n"
    "  --large      add the shapes of real models\n"
    "  --verbose    print passing cases too, with their error and kernels\n"
    "  --hide TEXT  hide from the families the kernels whose names contain TEXT\n"
    "  --every N    run only one in N of the selected cases\n"
    "  FILTER       run only the cases whose names contain every FILTER, and none that follows a\n"
    "               '^'; for example: product/row_major f16 bits=4, m=1, ^lookup\n";

typedef struct family_t {
  const char* name;
  const brolly_product_family_t* product;
} family_t;

static const family_t families[] = {
#define PRODUCT_FAMILY(name) {#name, .product = &brolly_product_##name},
#include "families.inc"
};

typedef struct suite_t {
  device_t* device;
  const char* hidden;
  const char* filters[MAX_FILTERS];
  size_t filter_count;
  bool large;
  bool verbose;
  long every;
  long selected;
  long passed;
  long failed;
} suite_t;

static bool is_selected(suite_t* suite, const char* name) {
  for (size_t i = 0; i < suite->filter_count; ++i) {
    bool excludes = suite->filters[i][0] == '^';
    if ((strstr(name, suite->filters[i] + excludes) != NULL) == excludes) return false;
  }
  return suite->selected++ % suite->every == 0;
}

static void report(suite_t* suite, const char* name, const trial_t* trial) {
  bool failed = trial->failure[0];
  ++*(failed ? &suite->failed : &suite->passed);
  if (!failed && !suite->verbose) return;
  printf("%s %s: error %.2g%s%s [%s ]\n", failed ? "FAIL" : "ok", name, trial->worst_error,
         failed ? "; " : "", trial->failure, trial->kernels);
  (void)fflush(stdout);
  if (trial->has_lost_device) exit(1);
}

static void visit_product(const product_case_t* test, void* context) {
  suite_t* suite = context;
  char description[NAME_CAPACITY];
  product_describe(test, description, sizeof(description));
  brolly_weight_format_t format = product_format(test);
  if (!can_steer(device_target(suite->device), test->steering)) return;
  for (size_t i = 0; i < BROLLY_COUNT_OF(families); ++i) {
    const brolly_product_family_t* family = families[i].product;
    if (!family || !family->accepts(device_target(suite->device), &format)) continue;
    if (test->family && test->family != family) continue;
    char name[2 * NAME_CAPACITY];
    (void)snprintf(name, sizeof(name), "product/%s/%s,", families[i].name, description);
    if (!is_selected(suite, name)) continue;
    trial_t trial;
    trial_begin(&trial, suite->device, description);
    product_check(&trial, family, test);
    trial_end(&trial);
    report(suite, name, &trial);
  }
}

static void visit_attention(const attention_case_t* test, void* context) {
  suite_t* suite = context;
  char description[NAME_CAPACITY];
  attention_describe(test, description, sizeof(description));
  char name[2 * NAME_CAPACITY];
  (void)snprintf(name, sizeof(name), "attention/%s/%s,", test->kernel, description);
  if (!is_selected(suite, name)) return;
  trial_t trial;
  trial_begin(&trial, suite->device, description);
  attention_check(&trial, test);
  trial_end(&trial);
  report(suite, name, &trial);
}

static void visit_drawn(const drawn_case_t* cases, suite_t* suite) {
  for (const drawn_case_t* test = cases; test->name; ++test) {
    for (int round = 0; round < test->rounds; ++round) {
      char name[NAME_CAPACITY];
      (void)snprintf(name, sizeof(name), "%s/%d,", test->name, round);
      if (!is_selected(suite, name)) continue;
      trial_t trial;
      trial_begin(&trial, suite->device, name);
      test->check(&trial, round);
      trial_end(&trial);
      report(suite, name, &trial);
    }
  }
}

static void visit_primitive(const primitive_case_t* test, void* context) {
  suite_t* suite = context;
  char name[NAME_CAPACITY];
  (void)snprintf(name, sizeof(name), "%s", test->name);
  describe_steering(test->steering, name, sizeof(name));
  if (!can_steer(device_target(suite->device), test->steering) || !is_selected(suite, name)) return;
  trial_t trial;
  trial_begin(&trial, suite->device, name);
  steer(&trial, test->steering);
  test->check(&trial, test->parameters);
  trial_end(&trial);
  report(suite, name, &trial);
}

// Whether the next row is the same kernel for a wider instruction set that the processor has.
static bool has_wider_twin(const brolly_target_t* target, brolly_kernel_id_t kernel) {
  if (kernel + 1 == BROLLY_KERNEL_COUNT || !brolly_target_has(target, kernel + 1)) return false;
  brolly_chips_t next = brolly_kernel_rows[kernel + 1].chips;
  return next == BROLLY_CHIPS_AVX2 || next == BROLLY_CHIPS_AVX512;
}

static bool exceeds_shared_memory(const brolly_target_t* target, brolly_kernel_id_t kernel) {
  for (const brolly_prefill_kernel_t* row = brolly_prefill_kernels; row->type; ++row) {
    if (row->id == kernel) return row->shared_bytes > target->max_shared_bytes;
  }
  return false;
}

static void require_every_row(suite_t* suite) {
  const brolly_target_t* target = device_target(suite->device);
  for (brolly_kernel_id_t kernel = 0; kernel < BROLLY_KERNEL_COUNT; ++kernel) {
    if (!brolly_target_has(target, kernel) || has_wider_twin(target, kernel) ||
        exceeds_shared_memory(target, kernel) || was_launched(kernel))
      continue;
    printf("FAIL no case launches %s\n", kernel_name(kernel));
    ++suite->failed;
  }
}

static bool parse_options(suite_t* suite, char** words) {
  for (; *words; ++words) {
    if (strcmp(*words, "--large") == 0) {
      suite->large = true;
    } else if (strcmp(*words, "--verbose") == 0) {
      suite->verbose = true;
    } else if (strcmp(*words, "--hide") == 0 && words[1]) {
      suite->hidden = *++words;
    } else if (strcmp(*words, "--every") == 0 && words[1]) {
      suite->every = strtol(*++words, NULL, 10);
    } else if (**words != '-' && suite->filter_count < MAX_FILTERS) {
      suite->filters[suite->filter_count++] = *words;
    } else {
      return false;
    }
  }
  return suite->every > 0;
}

int main(int argc, char** argv) {
  suite_t suite = {.every = 1};
  if (argc < 2 || argv[1][0] == '-' || !parse_options(&suite, argv + 2)) {
    (void)fputs(usage, stderr);
    return 2;
  }
  suite.device = device_open(argv[1], suite.hidden);
  visit_drawn(elementwise_cases, &suite);
  visit_drawn(movement_cases, &suite);
  visit_drawn(image_cases, &suite);
  visit_drawn(recurrent_cases, &suite);
  visit_drawn(state_cases, &suite);
  visit_drawn(audio_cases, &suite);
  visit_drawn(random_cases, &suite);
  visit_drawn(reduce_cases, &suite);
  visit_drawn(sort_cases, &suite);
  visit_drawn(sample_cases, &suite);
  visit_drawn(compact_cases, &suite);
  product_visit_cases(suite.large, visit_product, &suite);
  attention_visit_cases(device_target(suite.device), suite.large, visit_attention, &suite);
  matmul_visit_cases(suite.large, visit_primitive, &suite);
  integer_visit_cases(suite.large, visit_primitive, &suite);
  experts_visit_cases(suite.large, visit_primitive, &suite);
  conv_visit_cases(suite.large, visit_primitive, &suite);
  if (!suite.filter_count && suite.every == 1) require_every_row(&suite);
  device_close(suite.device);
  printf("%ld passed, %ld failed\n", suite.passed, suite.failed);
  return suite.failed || !suite.passed;
}
