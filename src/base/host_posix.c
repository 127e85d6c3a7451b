#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "src/base/checked.h"
#include "src/base/os.h"

#define HUGE_PAGE_BYTES ((size_t)2 << 20)
#define LINE_BYTES 256

const char* brolly_environment(const char* name) {
  const char* value = getenv(name);
  return value && *value ? value : NULL;
}

void* brolly_aligned_allocate(size_t bytes) {
  bool huge = bytes >= 2 * HUGE_PAGE_BYTES;
  void* memory;
  if (posix_memalign(&memory, huge ? HUGE_PAGE_BYTES : 256, bytes ? bytes : 1) != 0) return NULL;
  if (huge) madvise(memory, bytes & ~(HUGE_PAGE_BYTES - 1), MADV_HUGEPAGE);
  return memory;
}

void brolly_aligned_free(void* memory) {
  free(memory);
}

// Finds the first line of a file that starts with `prefix`.
static bool find_line(const char* path, const char* prefix, char line[LINE_BYTES]) {
  FILE* file = fopen(path, "re");
  if (!file) return false;
  bool found = false;
  while (!found && fgets(line, LINE_BYTES, file)) found = !strncmp(line, prefix, strlen(prefix));
  fclose(file);
  if (found) line[strcspn(line, "\n")] = 0;
  return found;
}

// A core is known by the lowest number among its hardware threads.
static uint32_t count_cores(const cpu_set_t* allowed) {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
    if (!CPU_ISSET(cpu, allowed)) continue;
    char path[96], line[LINE_BYTES];
    snprintf(path, sizeof(path), "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list",
             cpu);
    long core = find_line(path, "", line) ? strtol(line, NULL, 10) : cpu;
    CPU_SET(core, &cores);
  }
  return (uint32_t)CPU_COUNT(&cores);
}

// The file holds "QUOTA PERIOD", with "max" for no quota.
static uint32_t limit_to_quota(uint32_t cores) {
  char line[LINE_BYTES], *rest;
  if (!find_line("/sys/fs/cgroup/cpu.max", "", line)) return cores;
  long long quota = strtoll(line, &rest, 10);
  long long period = strtoll(rest, NULL, 10);
  return quota > 0 && period > 0 ? brolly_min(cores, brolly_ceil_div(quota, period)) : cores;
}

static brolly_host_t host = {.name = "CPU"};

static void describe_once(void) {
  char line[LINE_BYTES];
  const char* colon = find_line("/proc/cpuinfo", "model name", line) ? strchr(line, ':') : NULL;
  if (colon && colon[1] && strcmp(colon, ": unknown") != 0) {
    snprintf(host.name, sizeof(host.name), "%s", colon + 2);
  }
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) {
    host.threads = (uint32_t)CPU_COUNT(&allowed);
    host.cores = count_cores(&allowed);
  } else {
    host.threads = host.cores = (uint32_t)brolly_max(1, sysconf(_SC_NPROCESSORS_ONLN));
  }
  host.cores = limit_to_quota(brolly_max(1, host.cores));
  host.memory_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
}

brolly_host_t brolly_host_describe(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, describe_once);
  return host;
}

void brolly_os_on_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
  pthread_atfork(before, in_parent, in_child);
}
