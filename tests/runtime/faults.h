// Counts and fails the library's calls to the system, which the linker routes through here.
#ifndef BROLLY_TESTS_RUNTIME_FAULTS_H_
#define BROLLY_TESTS_RUNTIME_FAULTS_H_

#include <stdbool.h>
#include <stdint.h>

// Fails the nth allocation, thread start or file call from now, and all later ones if persistent.
// Zero stops that.
void fail_system_call(uint64_t nth, bool persistent);
// Since the last fail_system_call that was given a number.
uint64_t failed_system_calls(void);

typedef enum file_trouble_t {
  FILES_WORK,
  FILES_STUTTER,  // short counts and EINTR
  FILES_ARE_SLOW,
  FILES_GIVE_EIO,
  FILES_GIVE_ENOSPC,
} file_trouble_t;

void set_file_trouble(file_trouble_t trouble);

uint64_t allocations_made(void);
int64_t allocations_alive(void);
int64_t threads_alive(void);
uint64_t file_calls_made(void);
uint64_t syncs_made(void);

#endif  // BROLLY_TESTS_RUNTIME_FAULTS_H_
