// A whole list of launches is one numbered sequence of tasks, each a run of blocks. A thread draws
// the next number, waits until every task of the launches before it is done, and runs it. So there
// is no wake-up between launches, and a thread that holds no task never delays the others.
#include "src/drivers/cpu_team.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "brolly/cpu_kernel.h"
#include "src/base/checked.h"
#include "src/base/os.h"
#include "src/base/thread.h"

#define CACHE_LINE 64
#define TASKS_PER_THREAD 16
#define SPINS_BEFORE_YIELD 2000
// Long enough to span the gap between two steps of a decoder.
#define IDLE_SPIN_NS 1000000

typedef struct member_t {
  brolly_cpu_team_t* team;
  brolly_thread_t* thread;
  uint32_t index;
} member_t;

struct brolly_cpu_team_t {
  _Alignas(CACHE_LINE) _Atomic uint64_t next_task;
  _Alignas(CACHE_LINE) _Atomic uint64_t tasks_done;

  // Odd while a list is open. A helper counts itself in, and only then trusts this.
  _Alignas(CACHE_LINE) _Atomic uint64_t generation;
  atomic_uint helpers_inside;
  atomic_bool stopping;
  brolly_mutex_t sleep_lock;
  brolly_condition_t wake;

  // The rest changes under run_lock while no list is open.
  _Alignas(CACHE_LINE) brolly_mutex_t run_lock;
  const brolly_launch_t* launches;
  size_t launch_count;
  unsigned char* scratch;
  size_t scratch_stride;
  uint32_t threads;
  member_t members[];
};

static void back_off(unsigned* spins) {
  if (++*spins < SPINS_BEFORE_YIELD) {
    brolly_spin_pause();
  } else {
    brolly_thread_yield();
  }
}

static void wait_for_tasks(brolly_cpu_team_t* team, uint64_t count) {
  unsigned spins = 0;
  while (atomic_load_explicit(&team->tasks_done, memory_order_acquire) < count) back_off(&spins);
}

static uint64_t count_blocks(const brolly_launch_t* launch) {
  return (uint64_t)launch->grid[0] * launch->grid[1] * launch->grid[2];
}

static uint64_t count_tasks(const brolly_cpu_team_t* team, const brolly_launch_t* launch) {
  uint64_t blocks = count_blocks(launch);
  uint64_t most = team->threads == 1 ? 1 : (uint64_t)team->threads * TASKS_PER_THREAD;
  return blocks < most ? blocks : most;
}

static void run_task(const brolly_launch_t* launch, uint64_t task, uint64_t tasks, void* scratch) {
  const uint32_t* grid = launch->grid;
  uint64_t share = count_blocks(launch) / tasks, longer = count_blocks(launch) % tasks;
  uint64_t first = task * share + (task < longer ? task : longer);
  brolly_cpu_block_t block = {
      .index = {first % grid[0], first / grid[0] % grid[1], first / grid[0] / grid[1]},
      .grid = {grid[0], grid[1], grid[2]},
      .scratch = scratch,
  };
  for (uint64_t left = share + (task < longer); left; left--) {
    ((brolly_cpu_kernel_t)launch->function)(launch->arguments, &block);
    for (int axis = 0; axis < 3 && ++block.index[axis] == grid[axis]; axis++) block.index[axis] = 0;
  }
}

// Returns the number of tasks in the list, once none is left to draw.
static uint64_t work(brolly_cpu_team_t* team, uint32_t member) {
  void* scratch = team->scratch ? team->scratch + member * team->scratch_stride : NULL;
  uint64_t first_task = 0;
  uint64_t task = atomic_fetch_add_explicit(&team->next_task, 1, memory_order_relaxed);
  for (size_t i = 0; i < team->launch_count; i++) {
    const brolly_launch_t* launch = &team->launches[i];
    uint64_t tasks = count_tasks(team, launch);
    if (task - first_task < tasks) wait_for_tasks(team, first_task);
    uint64_t finished = 0;
    for (; task - first_task < tasks; finished++) {
      run_task(launch, task - first_task, tasks, scratch);
      task = atomic_fetch_add_explicit(&team->next_task, 1, memory_order_relaxed);
    }
    if (finished) atomic_fetch_add_explicit(&team->tasks_done, finished, memory_order_release);
    first_task += tasks;
  }
  return first_task;
}

static void wait_for_change(brolly_cpu_team_t* team, uint64_t seen) {
  uint64_t give_up = brolly_now() + IDLE_SPIN_NS;
  unsigned spins = 0;
  while (team->generation == seen) {
    back_off(&spins);
    if (spins < SPINS_BEFORE_YIELD || brolly_now() < give_up) continue;
    brolly_mutex_lock(&team->sleep_lock);
    while (team->generation == seen) {
      brolly_condition_wait(&team->wake, &team->sleep_lock, UINT64_MAX);
    }
    brolly_mutex_unlock(&team->sleep_lock);
  }
}

static void help(void* context) {
  const member_t* member = context;
  brolly_cpu_team_t* team = member->team;
  for (;;) {
    uint64_t generation = team->generation;
    if (team->stopping) return;
    if (generation % 2) {
      team->helpers_inside++;
      if (team->generation == generation) work(team, member->index);
      team->helpers_inside--;
    }
    wait_for_change(team, generation);
  }
}

static void announce(brolly_cpu_team_t* team) {
  brolly_mutex_lock(&team->sleep_lock);
  team->generation++;
  brolly_condition_wake_all(&team->wake);
  brolly_mutex_unlock(&team->sleep_lock);
}

static void initialise(brolly_cpu_team_t* team, uint32_t threads) {
  *team = (brolly_cpu_team_t){.threads = threads};
  for (uint32_t i = 0; i < threads; i++) team->members[i] = (member_t){.team = team, .index = i};
}

brolly_status_t brolly_cpu_team_create(uint32_t threads, brolly_cpu_team_t** out_team) {
  brolly_cpu_team_t* team = brolly_aligned_allocate(sizeof(*team) + threads * sizeof(member_t));
  if (!team) return brolly_status_from_code(BROLLY_OUT_OF_MEMORY);
  initialise(team, threads);
  *out_team = team;
  return NULL;
}

// The scratch memory is left behind, as a thread of the parent may have been replacing it.
void brolly_cpu_team_forget_threads(brolly_cpu_team_t* team) {
  initialise(team, team->threads);
}

void brolly_cpu_team_destroy(brolly_cpu_team_t* team) {
  team->stopping = true;
  announce(team);
  for (uint32_t i = 1; i < team->threads; i++) brolly_thread_join(team->members[i].thread);
  brolly_aligned_free(team->scratch);
  brolly_aligned_free(team);
}

static brolly_status_t reserve_scratch(brolly_cpu_team_t* team, size_t bytes) {
  if (bytes <= team->scratch_stride) return NULL;
  size_t stride = (bytes + CACHE_LINE - 1) & ~(size_t)(CACHE_LINE - 1);
  unsigned char* scratch = brolly_aligned_allocate(stride * team->threads);
  if (!scratch) {
    return brolly_error(BROLLY_OUT_OF_MEMORY, "no memory for %zu bytes of scratch on %u threads",
                        bytes, team->threads);
  }
  brolly_aligned_free(team->scratch);
  team->scratch = scratch;
  team->scratch_stride = stride;
  return NULL;
}

static brolly_status_t run_together(brolly_cpu_team_t* team) {
  for (uint32_t i = 1; i < team->threads; i++) {
    member_t* member = &team->members[i];
    if (member->thread) continue;
    BROLLY_TRY(brolly_thread_start("brolly-cpu", help, member, &member->thread));
  }
  announce(team);
  wait_for_tasks(team, work(team, 0));
  team->generation++;
  unsigned spins = 0;
  while (team->helpers_inside) back_off(&spins);
  return NULL;
}

brolly_status_t brolly_cpu_team_run(brolly_cpu_team_t* team, const brolly_launch_t* launches,
                                    size_t count) {
  size_t scratch_bytes = 0;
  bool parallel = false;
  for (size_t i = 0; i < count; i++) {
    scratch_bytes = brolly_max((int64_t)scratch_bytes, launches[i].shared_bytes);
    parallel = parallel || count_tasks(team, &launches[i]) > 1;
  }
  brolly_mutex_lock(&team->run_lock);
  team->launches = launches;
  team->launch_count = count;
  team->next_task = 0;
  team->tasks_done = 0;
  brolly_status_t status = reserve_scratch(team, scratch_bytes);
  if (!status && parallel) {
    status = run_together(team);
  } else if (!status) {
    work(team, 0);
  }
  brolly_mutex_unlock(&team->run_lock);
  return status;
}
