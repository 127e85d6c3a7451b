#include "tests/fuzz/campaign.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

// Of processor time, so that a busy machine does not count.
#define MOST_SECONDS_A_TRIAL 10

static uint64_t state;
static long seed, trial_number;
static void (*print_current_case)(void);

size_t below(size_t bound) {
  state = state * 6364136223846793005u + 1442695040888963407u;
  return (size_t)(state >> 33) % bound;
}

void fail(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vfprintf(stderr, format, arguments);
  va_end(arguments);
  fprintf(stderr, "\nin trial %ld of FUZZ_SEED=%ld:\n", trial_number, seed);
  print_current_case();
  _exit(1);
}

// Printing is not safe here, but the process ends, and a garbled report beats none.
static void on_signal(int number) {
  fail("%s", number == SIGPROF ? "no end" : "a crash");
}

// The sanitizers end a report with SIGABRT, and so with the case.
const char* __asan_default_options(void) {
  return "abort_on_error=1:allocator_may_return_null=1";
}
const char* __ubsan_default_options(void) {
  return "abort_on_error=1:print_stacktrace=1";
}

static long number_in(const char* variable) {
  const char* text = getenv(variable);
  return text ? strtol(text, NULL, 10) : 0;
}

void run_campaign(long trials, void (*trial)(void), void (*print_case)(void)) {
  const int signals[] = {SIGABRT, SIGFPE, SIGILL, SIGPROF, SIGSEGV, SIGTRAP};
  for (size_t i = 0; i < BROLLY_COUNT_OF(signals); ++i) {
    struct sigaction before;
    sigaction(signals[i], NULL, &before);
    if (before.sa_handler == SIG_DFL)
      sigaction(signals[i], &(struct sigaction){.sa_handler = on_signal}, NULL);
  }
  print_current_case = print_case;
  seed = number_in("FUZZ_SEED");
  state = (uint64_t)seed;
  long seconds = number_in("FUZZ_SECONDS");
  time_t end = time(NULL) + seconds;
  for (trial_number = 0; seconds ? time(NULL) < end : trial_number < trials; ++trial_number) {
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_sec = MOST_SECONDS_A_TRIAL}, NULL);
    trial();
  }
  setitimer(ITIMER_PROF, &(struct itimerval){0}, NULL);
  printf("%ld trials\n", trial_number);
}
