#include "src/prims/core/target.h"

#include "src/base/features.h"
#include "src/prims/core/modules.h"
#include "src/runtime/device.h"

const brolly_target_t brolly_host_target = {.kind = BROLLY_TARGET_CPU,
                                            .processors = 1,
                                            .wave_size = 1,
                                            .has = {
#define ROW(name, chips) [BROLLY_KERNEL_##name] = BROLLY_CHIPS_##chips == BROLLY_CHIPS_CPU,
#include "kernels/cpu_rows.inc"
#undef ROW
                                            }};

static void find_instruction_sets(uint32_t disabled, bool* belongs) {
  belongs[BROLLY_CHIPS_CPU] = true;
  if (disabled & BROLLY_FEATURE_VENDOR) return;
#ifdef __x86_64__
  // Every processor with AVX2 and FMA has F16C too.
  belongs[BROLLY_CHIPS_AVX2] = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  belongs[BROLLY_CHIPS_AVX512] =
      belongs[BROLLY_CHIPS_AVX2] && !(disabled & BROLLY_FEATURE_AVX512) &&
      __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512vnni");
#endif
}

static void find_gpu_sets(const brolly_target_t* target, uint32_t disabled, bool* belongs) {
  belongs[BROLLY_CHIPS_GPU] = true;
  if (disabled & BROLLY_FEATURE_VENDOR) return;
  if (target->kind == BROLLY_TARGET_NVIDIA) {
    belongs[BROLLY_CHIPS_NVIDIA] = true;
    belongs[BROLLY_CHIPS_AMPERE] = target->architecture >= 80;
    belongs[BROLLY_CHIPS_HOPPER] = target->architecture == 90 &&
                                   brolly_has_own_images(target->device) &&
                                   !(disabled & BROLLY_FEATURE_HOPPER);
    return;
  }
  int32_t generation = target->architecture >> 8;
  belongs[BROLLY_CHIPS_AMD] = true;
  belongs[BROLLY_CHIPS_CDNA] = generation == 0x9;
  belongs[BROLLY_CHIPS_RDNA2] = generation == 0x10;
  belongs[BROLLY_CHIPS_AMD_MATRIX] = generation != 0x10;
}

brolly_target_t brolly_device_target(brolly_device_t* device) {
  static const brolly_target_kind_t kinds[] = {[BROLLY_BACKEND_CPU] = BROLLY_TARGET_CPU,
                                               [BROLLY_BACKEND_CUDA] = BROLLY_TARGET_NVIDIA,
                                               [BROLLY_BACKEND_HIP] = BROLLY_TARGET_AMD};
  const brolly_device_info_t* info = brolly_device_info(device);
  brolly_target_t target = {.device = device,
                            .kind = kinds[info->backend],
                            .architecture = brolly_architecture_number(info),
                            .processors = (int32_t)info->processors,
                            .wave_size = (int32_t)info->wave_size,
                            .max_shared_bytes = (int32_t)info->max_shared_bytes};
  target.has_bf16 = target.kind == BROLLY_TARGET_NVIDIA ? target.architecture >= 80
                                                        : target.architecture >> 8 != 0x10;
  bool belongs[BROLLY_CHIPS_COUNT] = {0};
  if (target.kind == BROLLY_TARGET_CPU) {
    find_instruction_sets(device->disabled_features, belongs);
  } else {
    find_gpu_sets(&target, device->disabled_features, belongs);
  }
  for (int kernel = 0; kernel < BROLLY_KERNEL_COUNT; ++kernel) {
    target.has[kernel] = belongs[brolly_kernel_rows[kernel].chips];
  }
  return target;
}
