#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

#include "src/base/os.h"
#include "src/base/text_windows.h"
#include "src/base/thread.h"

#define LONGEST_VALUE 32768
// Enough for one processor group with its caches.
#define MAX_PROCESSOR_RECORDS 512

// Like getenv's, a value that has been handed out is never freed. Each is kept once.
typedef struct known_value_t {
  struct known_value_t* next;
  char* text;
} known_value_t;

static const char* remember(char* text) {
  static brolly_mutex_t lock;
  static known_value_t* values;
  brolly_mutex_lock(&lock);
  known_value_t* value = values;
  while (value && strcmp(value->text, text) != 0) value = value->next;
  known_value_t* added = value ? NULL : malloc(sizeof(*added));
  if (added) {
    *added = (known_value_t){values, text};
    value = values = added;
    text = NULL;
  }
  brolly_mutex_unlock(&lock);
  free(text);
  return value ? value->text : NULL;
}

// The C library's copy of the environment is not UTF-8, and misses what other libraries set.
const char* brolly_environment(const char* name) {
  wchar_t* wide_name;
  brolly_status_free(brolly_widen(name, &wide_name));
  wchar_t* wide_value = malloc(LONGEST_VALUE * sizeof(wchar_t));
  char* text = NULL;
  if (wide_name && wide_value && GetEnvironmentVariableW(wide_name, wide_value, LONGEST_VALUE)) {
    brolly_status_free(brolly_narrow(wide_value, &text));
  }
  free(wide_name);
  free(wide_value);
  return text ? remember(text) : NULL;
}

void* brolly_aligned_allocate(size_t bytes) {
  return _aligned_malloc(bytes ? bytes : 1, 256);
}

void brolly_aligned_free(void* memory) {
  _aligned_free(memory);
}

static uint32_t count_cores(DWORD_PTR allowed) {
  SYSTEM_LOGICAL_PROCESSOR_INFORMATION records[MAX_PROCESSOR_RECORDS];
  DWORD bytes = sizeof(records);
  if (!GetLogicalProcessorInformation(records, &bytes)) return 0;
  uint32_t cores = 0;
  for (size_t i = 0; i < bytes / sizeof(records[0]); i++) {
    cores += records[i].Relationship == RelationProcessorCore && records[i].ProcessorMask & allowed;
  }
  return cores;
}

brolly_host_t brolly_host_describe(void) {
  brolly_host_t host = {0};
  DWORD bytes = sizeof(host.name);
  if (RegGetValueA(HKEY_LOCAL_MACHINE, "HARDWARE\\DESCRIPTION\\System\\CentralProcessor\\0",
                   "ProcessorNameString", RRF_RT_REG_SZ, NULL, host.name,
                   &bytes) != ERROR_SUCCESS) {
    snprintf(host.name, sizeof(host.name), "CPU");
  }
  DWORD_PTR allowed = 0, system;
  // A process that spans processor groups has no mask.
  if (!GetProcessAffinityMask(GetCurrentProcess(), &allowed, &system) || !allowed) {
    allowed = ~(DWORD_PTR)0;
    host.threads = GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
  } else {
    host.threads = __builtin_popcountll(allowed);
  }
  host.cores = count_cores(allowed);
  if (!host.cores) host.cores = host.threads;
  MEMORYSTATUSEX memory = {.dwLength = sizeof(memory)};
  host.memory_bytes = GlobalMemoryStatusEx(&memory) ? memory.ullTotalPhys : UINT64_MAX;
  return host;
}

// Windows has no fork.
void brolly_os_on_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
  (void)before;
  (void)in_parent;
  (void)in_child;
}
