#include "tests/kernels/steering.h"

#include <stdio.h>
#include <string.h>

#include "src/prims/gemm/gemm.h"

static brolly_kernel_id_t find_kernel(const char* name) {
  brolly_kernel_id_t kernel = 0;
  while (strcmp(kernel_name(kernel), name) != 0) ++kernel;
  return kernel;
}

void steer(trial_t* trial, steering_t steering) {
  if (steering.processors) trial->target.processors = steering.processors;
  if (!steering.kernel) return;
  for (size_t i = 0; i < brolly_gemm_row_count; ++i) {
    trial->target.has[brolly_gemm_rows[i].kernel] = false;
  }
  for (brolly_kernel_id_t kernel = 0; kernel < BROLLY_KERNEL_COUNT; ++kernel) {
    const char* name = kernel_name(kernel);
    if (strstr(name, "gemv") || strstr(name, "gemm_i8") || strstr(name, "grouped_gemm") ||
        strstr(name, "strips_") || kernel == BROLLY_KERNEL_depthwise) {
      trial->target.has[kernel] = false;
    }
  }
  trial->target.has[find_kernel(steering.kernel)] = true;
}

void describe_steering(steering_t steering, char* name, size_t capacity) {
  size_t used = strlen(name);
  if (!steering.kernel && !steering.processors) return;
  (void)snprintf(name + used, capacity - used, ",kernel=%s,processors=%d",
                 steering.kernel ? steering.kernel : "any", steering.processors);
}

bool can_steer(const brolly_target_t* target, steering_t steering) {
  return !steering.kernel || brolly_target_has(target, find_kernel(steering.kernel));
}
