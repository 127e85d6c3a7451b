// Chooses among the attention kernels for NVIDIA's tensor cores.
#include "kernels/args/nvidia.h"
#include "src/base/checked.h"
#include "src/prims/attention_family.h"

// What a step kernel's static shared memory can take.
enum { STEP_SHARED_RESERVE = 8192 };

#define NO_KERNEL BROLLY_KERNEL_COUNT

typedef struct head_kernels_t {
  int32_t head_size;
  brolly_kernel_id_t step;
  brolly_kernel_id_t prompt;
  brolly_kernel_id_t adjusted_prompt;  // this and the next are NO_KERNEL where there is none
  brolly_kernel_id_t wide_prompt;
} head_kernels_t;

static const head_kernels_t head_kernels[] = {
    {64, BROLLY_KERNEL_step_attention_64, BROLLY_KERNEL_prompt_attention_64, NO_KERNEL,
     BROLLY_KERNEL_wide_attention_64},
    {128, BROLLY_KERNEL_step_attention_128, BROLLY_KERNEL_prompt_attention_128,
     BROLLY_KERNEL_prompt_attention_adjusted_128, BROLLY_KERNEL_wide_attention_128},
    {256, BROLLY_KERNEL_step_attention_256, BROLLY_KERNEL_prompt_attention_256,
     BROLLY_KERNEL_prompt_attention_adjusted_256, NO_KERNEL},
};

static const head_kernels_t* kernels_for(const brolly_attention_t* attention) {
  return &head_kernels[(attention->head_size > 64) + (attention->head_size > 128)];
}

static bool accepts(const brolly_target_t* target, const brolly_attention_t* a) {
  uintptr_t addresses = (uintptr_t)a->past_key | (uintptr_t)a->past_value |
                        (uintptr_t)a->present_key | (uintptr_t)a->present_value |
                        (uintptr_t)a->output;
  bool fits =
      a->tokens > 1 || target->max_shared_bytes >= BROLLY_STEP_CACHE_BYTES + STEP_SHARED_RESERVE;
  return brolly_target_has(target, BROLLY_KERNEL_step_attention_64) && a->type == BROLLY_TYPE_F16 &&
         a->head_size % 8 == 0 && a->head_size <= 256 && a->scale > 0 && addresses % 16 == 0 &&
         fits && (int64_t)a->batch * a->tokens * a->heads <= INT32_MAX / 2;
}

static brolly_status_t emit_step(brolly_emitter_t* emitter, const brolly_attention_t* attention) {
  const head_kernels_t* kernels = kernels_for(attention);
  int32_t head_runs =
      (int32_t)brolly_ceil_div(attention->heads / attention->kv_heads, BROLLY_STEP_HEADS);
  int64_t teams = (int64_t)attention->batch * attention->kv_heads * head_runs;
  // Enough blocks for the longest cache. Those that the live length leaves without keys end at
  // once.
  int64_t keys =
      attention->window ? brolly_min(attention->window, attention->capacity) : attention->capacity;
  int64_t passes = brolly_ceil_div(keys, BROLLY_STEP_KEYS(kernels->head_size));
  // The kernel never splits two passes.
  if (passes <= 2) passes = 1;
  int64_t fitting =
      brolly_min(brolly_emitter_target(emitter)->processors, BROLLY_EMITTER_COUNTERS) / teams;
  brolly_step_attention_t arguments = {
      .attention = *attention,
      .arrivals = brolly_emitter_counters(emitter),
      .splits = (int32_t)brolly_max(1, brolly_min(passes, fitting)),
      .head_runs = head_runs,
  };
  if (arguments.splits > 1) {
    void* partials = NULL;
    size_t partial_bytes = BROLLY_STEP_HEADS * ((size_t)kernels->head_size + 4) * sizeof(float);
    BROLLY_TRY(brolly_emitter_scratch(emitter, teams * arguments.splits, partial_bytes, &partials));
    arguments.partials = partials;
  }
  brolly_grid_t grid = {
      .x = teams,
      .y = arguments.splits,
      .threads = BROLLY_STEP_WAVES(kernels->head_size) * 32,
      .shared_bytes = BROLLY_STEP_CACHE_BYTES,
  };
  return brolly_emit(emitter, kernels->step, grid, &arguments, sizeof arguments);
}

static brolly_status_t emit_prompt(brolly_emitter_t* emitter, const brolly_attention_t* attention) {
  const head_kernels_t* kernels = kernels_for(attention);
  bool adjusted = attention->softcap != 0 || attention->bias;
  if (adjusted && kernels->adjusted_prompt == NO_KERNEL) kernels++;
  void* queries = NULL;
  BROLLY_TRY(brolly_emit_cache_append(emitter, attention, &queries));
  int32_t size = kernels->head_size;
  int64_t rows = (int64_t)attention->tokens * (attention->heads / attention->kv_heads);
  int64_t caches = (int64_t)attention->batch * attention->kv_heads;
  int64_t runs = brolly_ceil_div(rows, BROLLY_PROMPT_ROWS(size)) * caches;
  brolly_kernel_id_t kernel = adjusted ? kernels->adjusted_prompt : kernels->prompt;
  brolly_grid_t grid = {
      .x = runs,
      .threads = BROLLY_PROMPT_WAVES * 32,
      .shared_bytes = (BROLLY_PROMPT_ROWS(size) + 2 * BROLLY_PROMPT_KEYS(size)) * size * 2,
  };
  const brolly_target_t* target = brolly_emitter_target(emitter);
  if (!adjusted && kernels->wide_prompt != NO_KERNEL &&
      brolly_target_has(target, kernels->wide_prompt)) {
    kernel = kernels->wide_prompt;
    runs = brolly_ceil_div(rows, BROLLY_WIDE_ROWS) * caches;
    grid = (brolly_grid_t){
        .x = brolly_min(runs, target->processors),
        .threads = BROLLY_RING_THREADS,
        .shared_bytes =
            BROLLY_WIDE_STAGES * BROLLY_WIDE_KEYS * size * 2 + BROLLY_RING_BARRIER_BYTES,
    };
  }
  brolly_prompt_attention_t arguments = {*attention, queries, (int32_t)runs, (int32_t)grid.x};
  return brolly_emit(emitter, kernel, grid, &arguments, sizeof arguments);
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_attention_t* attention) {
  BROLLY_TRY(brolly_emit_cache_carry(emitter, attention));
  return attention->tokens == 1 ? emit_step(emitter, attention) : emit_prompt(emitter, attention);
}

const brolly_attention_family_t brolly_attention_nvidia = {.accepts = accepts, .emit = emit};
