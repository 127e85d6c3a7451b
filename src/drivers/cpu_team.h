// Threads that run the grids of CPU launches.
#ifndef BROLLY_DRIVERS_CPU_TEAM_H_
#define BROLLY_DRIVERS_CPU_TEAM_H_

#include <stddef.h>
#include <stdint.h>

#include "src/base/launch.h"
#include "src/base/status.h"

typedef struct brolly_cpu_team_t brolly_cpu_team_t;

// `threads` counts the caller of brolly_cpu_team_run. The others start when there is work for them.
brolly_status_t brolly_cpu_team_create(uint32_t threads, brolly_cpu_team_t** out_team);
void brolly_cpu_team_destroy(brolly_cpu_team_t* team);

// For a forked child, which has none of the threads. They start again when there is work.
void brolly_cpu_team_forget_threads(brolly_cpu_team_t* team);

// Runs the launches in order, and returns when they have ended. Concurrent calls take turns.
brolly_status_t brolly_cpu_team_run(brolly_cpu_team_t* team, const brolly_launch_t* launches,
                                    size_t count);

#endif  // BROLLY_DRIVERS_CPU_TEAM_H_
