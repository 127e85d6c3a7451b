// What the fuzzers share: seeded choices, and a loop that says how to repeat a failure.
#ifndef BROLLY_TESTS_FUZZ_CAMPAIGN_H_
#define BROLLY_TESTS_FUZZ_CAMPAIGN_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "src/base/checked.h"

size_t below(size_t bound);

static inline bool one_in(size_t count) {
  return below(count) == 0;
}

#define ANY_OF(array) ((array)[below(BROLLY_COUNT_OF(array))])

// Calls `trial` so many times, or for FUZZ_SECONDS if that is set. FUZZ_SEED changes the choices.
// If the process crashes, or a trial does not end, `print_case` writes the case to stderr.
void run_campaign(long trials, void (*trial)(void), void (*print_case)(void));

__attribute__((format(printf, 1, 2), noreturn)) void fail(const char* format, ...);

#endif  // BROLLY_TESTS_FUZZ_CAMPAIGN_H_
