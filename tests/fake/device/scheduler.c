// Runs a grid, a block at a time, with a fiber for each thread. A wave runs alone until it reaches
// a block barrier or has to poll. Blocks run last to first, and waves change direction at each
// barrier, so that an order which merely tends to hold on hardware does not hold here.
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/fake/device/access.h"
#include "tests/fake/device/cluster.h"
#include "tests/fake/device/hopper.h"
#include "tests/fake/device/thread.h"
#include "tests/fake/system.h"

#define PAGE_BYTES 4096
#define CACHE_LINE_BYTES 64
#define SAVED_REGISTERS 6
#define UNUSED __attribute__((unused))
// The calling convention that the switch is written for, on Windows too.
#define SYSTEM_V __attribute__((sysv_abi))

typedef enum stop_t { AT_BARRIER, AT_COLLECTIVE, POLLING, EXITED } stop_t;

typedef struct fiber_t {
  void* stack;
  fake_collective_t collective;
  stop_t stop;
} fiber_t;

unsigned char* fake_private_memory;
int fake_current_thread;

static fiber_t cluster_fibers[FAKE_MAX_CLUSTER_THREADS];
static fiber_t* fibers;  // of the block that runs
static uint32_t threads_at_cluster_barrier;
static void* operands_of[FAKE_MAX_THREADS];
static void* scheduler_stack;
static const fake_kernel_t* kernel;
static int block[3];
static int wave_end;
static bool resumes_pollers_only;
static bool has_poll_ended;
static char fault[1024];

// Jumps where `ret` would do, since the processor would mispredict every such return.
__attribute__((naked, noinline)) SYSTEM_V static void switch_stack(UNUSED void** save,
                                                                   UNUSED void* load) {
  __asm__(
      "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
      "mov %rsp, (%rdi); mov %rsi, %rsp\n"
      "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
      "pop %rcx; jmp *%rcx");
}

static void switch_to_lane_from(int thread, void** save) {
  while (thread < wave_end &&
         (resumes_pollers_only ? fibers[thread].stop != POLLING : fibers[thread].stop == EXITED)) {
    ++thread;
  }
  fake_current_thread = thread;
  switch_stack(save, thread < wave_end ? fibers[thread].stack : scheduler_stack);
}

static void stop_at(stop_t stop) {
  fiber_t* fiber = &fibers[fake_current_thread];
  fiber->stop = stop;
  switch_to_lane_from(fake_current_thread + 1, &fiber->stack);
}

SYSTEM_V static void thread_main(void) {
  kernel->run(fake_private_memory);
  stop_at(EXITED);
}

int fake_thread_index(void) {
  return fake_current_thread;
}

int fake_block_index(int axis) {
  return block[axis];
}

void fake_block_barrier(void) {
  stop_at(AT_BARRIER);
}

void fake_cluster_barrier(void) {
  ++threads_at_cluster_barrier;
  stop_at(AT_BARRIER);
}

void fake_poll(bool (*has_ended)(const void*), const void* subject) {
  while (!has_ended(subject)) stop_at(POLLING);
  has_poll_ended = true;
}

void fake_wave_barrier(void) {
  fake_collective(NULL, NULL);
}

void fake_collective(fake_collective_t operation, void* operands) {
  fibers[fake_current_thread].collective = operation;
  operands_of[fake_current_thread] = operands;
  stop_at(AT_COLLECTIVE);
}

static void record_fault(const char* what) {
  snprintf(fault, sizeof fault, "%s, block (%d, %d, %d): %s", kernel->name, block[0], block[1],
           block[2], what);
}

void fake_kernel_fault(const void* site, const char* format, ...) {
  char cause[256];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(cause, sizeof cause, format, arguments);
  va_end(arguments);

  char place[512] = "";
  bool is_located = site && fake_locate_code((const char*)site - 1, place, sizeof place);
  char what[sizeof cause + sizeof place + 96];
  snprintf(what, sizeof what, "thread %d %s%s%s", fake_current_thread, cause,
           is_located ? "\n  to find the line: llvm-symbolizer-22 -p " : "", place);
  record_fault(what);
  switch_stack(&fibers[fake_current_thread].stack, scheduler_stack);
  __builtin_unreachable();
}

static void start_fiber(size_t index) {
  // The stagger keeps the tops of the stacks in different cache sets.
  size_t top = (index + 2) * FAKE_STACK_BYTES - index % 64 * 5 * CACHE_LINE_BYTES;
  void** stack = (void**)(fake_private_memory + top) - 2;
  *stack = (void*)thread_main;
  cluster_fibers[index] = (fiber_t){.stack = (void*)(stack - SAVED_REGISTERS), .stop = AT_BARRIER};
}

// Runs a wave from where it stopped until it next has to wait for others. A fault ends it.
static stop_t run_wave(int wave, stop_t stop) {
  int first = wave * FAKE_WAVE_SIZE;
  wave_end = first + FAKE_WAVE_SIZE;
  if (wave_end > (int)kernel->threads) wave_end = (int)kernel->threads;
  for (resumes_pollers_only = stop == POLLING;; resumes_pollers_only = false) {
    switch_to_lane_from(first, &scheduler_stack);
    if (*fault) return EXITED;
    fake_collective_t operation = fibers[first].collective;
    int stopped[EXITED + 1] = {0};
    bool agree = true;
    for (int thread = first; thread < wave_end; ++thread) {
      ++stopped[fibers[thread].stop];
      agree &= fibers[thread].collective == operation;
    }
    if (stopped[POLLING]) return POLLING;
    if (!stopped[AT_COLLECTIVE]) return stopped[AT_BARRIER] ? AT_BARRIER : EXITED;
    if (stopped[AT_COLLECTIVE] < FAKE_WAVE_SIZE || !agree) {
      record_fault("only some lanes of a wave reach a shuffle, wave barrier or matrix instruction");
      return EXITED;
    }
    if (operation) operation(&operands_of[first]);
    fake_access_collective(wave, !operation);
  }
}

// Runs the waves that stopped for `reason`. Returns whether any of them then has to poll.
static bool run_waves(stop_t* stops, int waves, stop_t reason, bool descending) {
  bool polls = false;
  for (int turn = 0; turn < waves && !*fault; ++turn) {
    int wave = descending ? waves - 1 - turn : turn;
    if (stops[wave] == reason) stops[wave] = run_wave(wave, reason);
    polls |= stops[wave] == POLLING;
  }
  return polls && !*fault;
}

// To its end, or to a cluster barrier.
static void run_block(bool resumes) {
  int waves = ((int)kernel->threads + FAKE_WAVE_SIZE - 1) / FAKE_WAVE_SIZE;
  threads_at_cluster_barrier = 0;
  fake_access_begin_block();
  if (resumes) fake_wait_for_previous_kernel();
  fake_hopper_begin_block();
  stop_t stops[FAKE_MAX_THREADS / FAKE_WAVE_SIZE] = {AT_BARRIER};
  bool descending = block[0] % 2 == 0;
  for (bool alive = true; alive && !threads_at_cluster_barrier; descending = !descending) {
    for (bool polls = run_waves(stops, waves, AT_BARRIER, descending); polls;) {
      has_poll_ended = false;
      polls = run_waves(stops, waves, POLLING, descending);
      if (!polls || has_poll_ended) continue;
      record_fault("every wave waits for another");
      return;
    }
    if (*fault) return;
    alive = false;
    for (int wave = 0; wave < waves; ++wave) alive |= stops[wave] != EXITED;
    fake_access_block_barrier();
  }
  const char* undone = fake_access_end_block();
  if (undone) record_fault(undone);
}

static void run_cluster(int first, int blocks) {
  uint32_t threads = (uint32_t)blocks * kernel->threads;
  for (size_t index = 0; index < threads; ++index) start_fiber(index);
  for (bool resumes = false; !*fault; resumes = true) {
    uint32_t waiting = 0;
    for (int rank = blocks - 1; rank >= 0 && !*fault; --rank) {
      block[0] = first + rank;
      fibers = cluster_fibers + (size_t)rank * kernel->threads;
      run_block(resumes);
      waiting += threads_at_cluster_barrier;
    }
    if (*fault || !waiting) return;
    if (waiting != threads) record_fault("only some threads reach a cluster barrier");
  }
}

// See kernels/arch/cluster.h. A survey runs one block alone.
static int cluster_blocks(const fake_grid_t* grid) {
  const char* suffix = strstr(kernel->name, "_cluster_");
  return suffix && !grid->sample ? (int)strtol(suffix + strlen("_cluster_"), NULL, 10) : 1;
}

static bool map_stacks(void) {
  unsigned char* memory = fake_allocate_pages(FAKE_PRIVATE_BYTES);
  if (!memory) return false;
  for (size_t guard = FAKE_STACK_BYTES; guard < FAKE_PRIVATE_BYTES; guard += FAKE_STACK_BYTES) {
    fake_protect_pages(memory + guard, PAGE_BYTES, false);
  }
  fake_private_memory = memory;
  return true;
}

static const char* run_grid(const fake_grid_t* grid, const fake_arena_t* arena) {
  if (!fake_private_memory && !map_stacks()) return "there is no memory for the threads' stacks";
  kernel = grid->kernel;
  *fault = '\0';
  memcpy(fake_private_memory, grid->arguments, kernel->argument_bytes);
  int cluster = cluster_blocks(grid);
  if (grid->blocks[0] % cluster || cluster * kernel->threads > FAKE_MAX_CLUSTER_THREADS) {
    return "the grid is not made of whole clusters, or they are larger than the fake can hold";
  }
  fake_access_begin_grid(grid, arena);
  for (block[2] = (int)grid->blocks[2] - 1; block[2] >= 0; --block[2]) {
    for (block[1] = (int)grid->blocks[1] - 1; block[1] >= 0; --block[1]) {
      for (int first = (int)grid->blocks[0] - cluster; first >= 0; first -= cluster) {
        run_cluster(first, cluster);
        if (*fault) return fault;
      }
    }
  }
  return NULL;
}

// The linker gathers a row from each KERNEL.
FAKE_SECTION_BOUNDS(fake_kernels, "dr", const fake_kernel_t, kernels_begin, kernels_end);

static const fake_kernel_t* find_kernel(const char* name) {
  for (const fake_kernel_t* row = kernels_begin; row < kernels_end; ++row) {
    if (strcmp(row->name, name) == 0) return row;
  }
  return NULL;
}

EXPORT const fake_executor_t fake_executor = {find_kernel, run_grid};
