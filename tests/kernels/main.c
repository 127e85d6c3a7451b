// Checks every family of product and attention kernels that accepts a case, on one device.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "src/base/checked.h"
#include "tests/kernels/attention.h"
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
    "               '^'; for example: product/portable f16 bits=4, m=1, ^lookup\n";

typedef struct family_t {
  const char* name;
  const brolly_product_family_t* product;
  const brolly_attention_family_t* attention;
} family_t;

static const family_t families[] = {
#define PRODUCT_FAMILY(name) {#name, .product = &brolly_product_##name},
#define ATTENTION_FAMILY(name) {#name, .attention = &brolly_attention_##name},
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
  for (size_t i = 0; i < BROLLY_COUNT_OF(families); ++i) {
    const brolly_product_family_t* family = families[i].product;
    if (!family || !family->accepts(device_target(suite->device), &format)) continue;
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
  bool on_cpu = device_target(suite->device)->kind == BROLLY_TARGET_CPU;
  for (size_t i = 0; i < BROLLY_COUNT_OF(families); ++i) {
    const brolly_attention_family_t* family = families[i].attention;
    // Asking the family needs the tensors, which take time to make.
    if (!family || on_cpu != (strcmp(families[i].name, "cpu") == 0)) continue;
    char name[2 * NAME_CAPACITY];
    (void)snprintf(name, sizeof(name), "attention/%s/%s,", families[i].name, description);
    if (!is_selected(suite, name)) continue;
    trial_t trial;
    trial_begin(&trial, suite->device, description);
    bool accepted = attention_check(&trial, family, test);
    trial_end(&trial);
    if (accepted) report(suite, name, &trial);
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
  product_visit_cases(suite.large, visit_product, &suite);
  attention_visit_cases(suite.large, visit_attention, &suite);
  device_close(suite.device);
  printf("%ld passed, %ld failed\n", suite.passed, suite.failed);
  return suite.failed || !suite.passed;
}
