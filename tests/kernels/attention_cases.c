// Which attention problems are checked.
#include "src/base/checked.h"
#include "src/prims/attention/candidates.h"
#include "tests/kernels/attention.h"
#include "tests/kernels/names.h"

// The decode loops are tried on up to so many queries for each key head.
enum { MAX_DECODED_QUERIES = 24 };

typedef struct walk_t {
  attention_visitor_t visit;
  void* context;
  attention_case_t test;  // its type, heads, window and flags stand until they are set again
  bool large;
  const brolly_target_t* target;
} walk_t;

static void set_heads(walk_t* walk, int heads, int kv_heads, int head_size, int flags) {
  walk->test.heads = heads;
  walk->test.kv_heads = kv_heads;
  walk->test.head_size = head_size;
  walk->test.flags = flags;
}

static void visit_with(const walk_t* walk, attention_case_t test, const char* kernel) {
  test.kernel = kernel;
  walk->visit(&test, walk->context);
}

// Unless the walk names a kernel, a GPU runs the case with each kind of loop.
static void add(const walk_t* walk, int batch, int tokens, int past, int spare) {
  attention_case_t test = walk->test;
  if (!test.is_row &&
      is_left_out(test.type, walk->large, batch + tokens + past + test.head_size + test.flags))
    return;
  test.batch = batch;
  test.tokens = tokens;
  test.past = past;
  test.spare = spare;
  if (test.kernel || walk->target->kind == BROLLY_TARGET_CPU) {
    visit_with(walk, test, test.kernel ? test.kernel : "");
    return;
  }
  if (tokens * (test.heads / test.kv_heads) <= MAX_DECODED_QUERIES)
    visit_with(walk, test, "decode");
  if (tokens > 1) visit_with(walk, test, "prefill");
}

// Decode, a first prompt, and a further prompt on a filled cache.
static void add_phases(const walk_t* walk, int batch) {
  add(walk, batch, 1, 70, 9);
  add(walk, batch, 19, 0, walk->test.flags & ATTENTION_GROWING ? 0 : 50);
  add(walk, batch, 5, 62, 0);
}

static void add_shapes(walk_t* walk) {
  static const int head_sizes[] = {1, 7, 8, 16, 20, 32, 33, 64, 80, 96, 128, 256, 320};
  for (size_t i = 0; i < BROLLY_COUNT_OF(head_sizes); ++i) {
    set_heads(walk, 2, 1, head_sizes[i], head_sizes[i] > 1 ? ATTENTION_ROTARY : 0);
    add_phases(walk, 1);
  }
  static const int groups[] = {1, 3, 4, 7, 8, 16, 17};
  for (size_t i = 0; i < BROLLY_COUNT_OF(groups); ++i) {
    set_heads(walk, 2 * groups[i], 2, 64, ATTENTION_ROTARY);
    add(walk, 1, 1, 40, 3);
    add(walk, 1, 9, 4, 3);
  }
  set_heads(walk, 14, 2, 20, ATTENTION_ROTARY);
  add(walk, 1, 1, 300, 5);
  set_heads(walk, 1, 1, BROLLY_MAX_HEAD_SIZE, ATTENTION_ROTARY | ATTENTION_NORM);
  add(walk, 1, 2, 5, 1);
}

static void add_lengths(walk_t* walk) {
  static const int pasts[] = {0, 1, 15, 16, 31, 32, 63, 64, 127, 128, 255, 256, 1100};
  set_heads(walk, 4, 2, 64, ATTENTION_ROTARY);
  for (size_t i = 0; i < BROLLY_COUNT_OF(pasts); ++i) add(walk, 1, 1, pasts[i], i % 2 ? 0 : 20);
  add(walk, 1, 1, 2, 2000);
  add(walk, 1, 2, 600, 100);
  set_heads(walk, 2, 1, 64, ATTENTION_ROTARY);
  add(walk, 1, 64, 0, 0);
  add(walk, 1, 150, 0, 7);
  add(walk, 1, 70, 100, 7);
  set_heads(walk, 4, 1, 128, ATTENTION_ROTARY | ATTENTION_RAGGED | ATTENTION_SINK);
  add(walk, 3, 1, 700, 30);
  set_heads(walk, 2, 1, 128, ATTENTION_ROTARY | ATTENTION_GROWING);
  add(walk, 1, 1, 0, 0);
  add(walk, 1, 1, 600, 0);
  add(walk, 1, 130, 3, 0);
}

static void add_features(walk_t* walk) {
  static const int features[] = {
      0,
      ATTENTION_GROWING | ATTENTION_ROTARY,
      ATTENTION_GROWING_VALUES | ATTENTION_SEPARATE,
      ATTENTION_ROTARY | ATTENTION_RAGGED,
      ATTENTION_ROTARY | ATTENTION_RAGGED | ATTENTION_GROWING,
      ATTENTION_ROTARY | ATTENTION_PARTIAL,
      ATTENTION_ROTARY | ATTENTION_INTERLEAVED,
      ATTENTION_ROTARY | ATTENTION_POSITION_IDS,
      ATTENTION_ROTARY | ATTENTION_NORM,
      ATTENTION_NORM,
      ATTENTION_BIAS,
      ATTENTION_BROADCAST_MASK,
      ATTENTION_SINK,
      ATTENTION_SMOOTH,
      ATTENTION_SOFTCAP,
      ATTENTION_ROTARY | ATTENTION_MISALIGNED,
      ATTENTION_GROWING | ATTENTION_SEPARATE | ATTENTION_ROTARY | ATTENTION_PARTIAL |
          ATTENTION_INTERLEAVED | ATTENTION_POSITION_IDS | ATTENTION_NORM | ATTENTION_BIAS |
          ATTENTION_SINK | ATTENTION_SOFTCAP | ATTENTION_RAGGED | ATTENTION_MISALIGNED,
      ATTENTION_BAD_LENGTH | ATTENTION_ROTARY,
      ATTENTION_BAD_LENGTH | ATTENTION_GROWING,
      ATTENTION_BAD_POSITION | ATTENTION_ROTARY | ATTENTION_POSITION_IDS,
  };
  for (size_t i = 0; i < BROLLY_COUNT_OF(features); ++i) {
    set_heads(walk, 4, 2, 64, features[i]);
    add_phases(walk, 2);
  }
}

static void add_windows(walk_t* walk) {
  static const int windows[] = {1, 3, 64, 100};
  for (size_t i = 0; i < BROLLY_COUNT_OF(windows); ++i) {
    set_heads(walk, 2, 1, 64, i % 2 ? ATTENTION_ROTARY : ATTENTION_SINK | ATTENTION_SOFTCAP);
    walk->test.window = windows[i];
    add(walk, 1, 1, 9, 0);
    add(walk, 1, 1, 600, 8);
    add(walk, 1, 70, 90, 8);
  }
  set_heads(walk, 4, 2, 16, ATTENTION_ROTARY);
  walk->test.window = 7;
  add(walk, 2, 1, 10, -1);
  add(walk, 2, 15, 9, -14);
  // The tokens fit beside the window, and the first of them sees slots that the last drops.
  add(walk, 2, 4, 10, -2);
  // Several runs of rows move onto each other.
  set_heads(walk, 1, 1, 24, 0);
  walk->test.window = 700;
  add(walk, 1, 1, 700, -1);
  walk->test.window = 0;
}

static void add_uncached(walk_t* walk) {
  static const int features[] = {
      ATTENTION_BIDIRECTIONAL,
      ATTENTION_RAGGED | ATTENTION_NARROW_VALUES,
      ATTENTION_BIDIRECTIONAL | ATTENTION_BIAS | ATTENTION_PENALTY,
      ATTENTION_BIDIRECTIONAL | ATTENTION_REPLACE | ATTENTION_GUARDED,
      ATTENTION_BIDIRECTIONAL | ATTENTION_PENALTY | ATTENTION_MISALIGNED | ATTENTION_SOFTCAP,
  };
  for (size_t i = 0; i < BROLLY_COUNT_OF(features); ++i) {
    set_heads(walk, 2, i % 2 ? 1 : 2, 48, features[i] | ATTENTION_UNCACHED);
    add(walk, 2, 3, 77, 0);
    add(walk, 1, 37, 91, 2);
  }
  // More splits than the portable loop merges in one step.
  set_heads(walk, 1, 1, 12, ATTENTION_UNCACHED | ATTENTION_SPLIT);
  add(walk, 1, 1, 17400, 0);
}

static void add_paged(const walk_t* walk, int batch, int tokens, int past) {
  add(walk, batch, tokens, past, -(past + tokens) & (ATTENTION_BLOCK - 1));
}

// A window makes the first step start within a block.
static void add_general(walk_t* walk, brolly_problems_t problems, int size, int tokens, int past) {
  if (problems == BROLLY_PROBLEMS_DENSE) return;
  walk->test.window = past - 5;
  set_heads(walk, 4, 2, size,
            ATTENTION_PAGED | ATTENTION_RAGGED | ATTENTION_ROTARY | ATTENTION_SPLIT);
  add_paged(walk, 2, tokens, past);
  walk->test.window = 0;
  if (problems != BROLLY_PROBLEMS_GENERAL) return;
  set_heads(walk, 2, 1, size, ATTENTION_PAGED | ATTENTION_UNCACHED | ATTENTION_CODED);
  add_paged(walk, 1, 3, past);
}

// Kernels that pad their heads get some that need it.
static int head_size_for(int padded_size, int otherwise) {
  return padded_size ? padded_size - BROLLY_PIECE : otherwise;
}

static bool start_row(walk_t* walk, brolly_kernel_id_t kernel, brolly_type_t type,
                      int shared_bytes) {
  walk->test = (attention_case_t){.type = type, .kernel = kernel_name(kernel), .is_row = true};
  return brolly_target_has(walk->target, kernel) && shared_bytes <= walk->target->max_shared_bytes;
}

static void add_decode_row(walk_t* walk, const brolly_decode_kernel_t* row) {
  if (!start_row(walk, row->id, row->type, row->shared_bytes + 1)) return;
  int size = head_size_for(row->head_size, 72);
  set_heads(walk, 6, 2, size, ATTENTION_ROTARY | ATTENTION_BIAS | ATTENTION_SINK | ATTENTION_SPLIT);
  add(walk, 1, 1, 3 * row->keys + 5, 9);
  if (row->needs_update) return;
  set_heads(walk, 3, 1, size,
            ATTENTION_UNCACHED | ATTENTION_BIAS | ATTENTION_PENALTY | ATTENTION_GUARDED |
                ATTENTION_SPLIT);
  add(walk, 1, 3, 3 * row->keys, 0);
  add_general(walk, row->problems, size, 1, 2 * row->keys + 20);
}

static void add_prefill_row(walk_t* walk, const brolly_prefill_kernel_t* row) {
  if (!start_row(walk, row->id, row->type, row->shared_bytes)) return;
  int size = head_size_for(row->head_size, row->channels + BROLLY_PIECE);
  int masks = row->adjusts_scores ? ATTENTION_BIAS | ATTENTION_REPLACE | ATTENTION_GUARDED : 0;
  set_heads(walk, 3, 1, size, ATTENTION_ROTARY | ATTENTION_SINK);
  walk->test.window = 40;
  add(walk, 1, row->queries / 3 + 2, 30, 5);
  walk->test.window = 0;
  // Enough splits for two levels of merging.
  set_heads(walk, 1, 1, size,
            ATTENTION_UNCACHED | ATTENTION_BIDIRECTIONAL | ATTENTION_SPLIT | masks);
  add(walk, 1, 16, 6 * row->keys - 8, 0);
  add_general(walk, row->problems, size, 5, row->keys + 20);
}

// Every row that the device has, whether or not the selector would choose it.
static void add_rows(walk_t* walk) {
  for (const brolly_decode_kernel_t* row = brolly_decode_kernels; row->type; ++row)
    add_decode_row(walk, row);
  for (const brolly_prefill_kernel_t* row = brolly_prefill_kernels; row->type; ++row)
    add_prefill_row(walk, row);
}

// The heads of Llama 8B and 1B, SmolLM2-135M, Qwen2.5-7B, Qwen3, Phi-3 and Gemma 3.
static void add_models(walk_t* walk) {
  static const struct {
    int heads, kv_heads, head_size, window, flags;
  } models[] = {
      {32, 8, 128, 0, 0},
      {32, 8, 64, 0, 0},
      {9, 3, 64, 0, ATTENTION_GROWING},
      {28, 4, 128, 0, 0},
      {16, 8, 128, 0, ATTENTION_NORM},
      {32, 32, 96, 0, 0},
      {8, 4, 256, 1024, ATTENTION_NORM | ATTENTION_SOFTCAP},
  };
  walk->test.kernel = "";
  size_t count = walk->test.type == BROLLY_TYPE_F16 ? BROLLY_COUNT_OF(models) : 3;
  for (size_t i = 0; i < count; ++i) {
    set_heads(walk, models[i].heads, models[i].kv_heads, models[i].head_size,
              models[i].flags | ATTENTION_ROTARY | ATTENTION_RAGGED);
    walk->test.window = models[i].window;
    add(walk, 1, 1, 128, 4000);
    add(walk, 1, 1, 8191, 100);
    add(walk, 8, 1, 300, 100);
    add(walk, 1, 2048, 0, 100);
    add(walk, 2, 333, 1500, 0);
    add(walk, 1, 4, 8000, 100);
    add(walk, 1, 17, 8000, 100);
  }
  walk->test.window = 0;
  static const int sizes[] = {36, 64, 128, 160, 512};
  for (size_t i = 0; i < BROLLY_COUNT_OF(sizes); ++i) {
    set_heads(walk, 1, 1, sizes[i], ATTENTION_UNCACHED | ATTENTION_BIDIRECTIONAL);
    add(walk, 1, 2048, 0, 0);
    add(walk, 1, 40, 30000, 0);
    set_heads(walk, 6, 6, sizes[i], walk->test.flags | ATTENTION_BIAS | ATTENTION_REPLACE);
    add(walk, 3, 512, 0, 0);
  }
}

void attention_visit_cases(const brolly_target_t* target, bool large, attention_visitor_t visit,
                           void* context) {
  static const brolly_type_t types[] = {BROLLY_TYPE_F16, BROLLY_TYPE_F32, BROLLY_TYPE_BF16};
  for (size_t t = 0; t < BROLLY_COUNT_OF(types); ++t) {
    walk_t walk = {visit, context, {.type = types[t]}, large, target};
    add_shapes(&walk);
    add_lengths(&walk);
    add_features(&walk);
    add_windows(&walk);
    add_uncached(&walk);
    if (large) add_models(&walk);
  }
  add_rows(&(walk_t){visit, context, .target = target});
  if (target->kind != BROLLY_TARGET_CPU) return;
  walk_t walk = {visit, context, {.type = BROLLY_TYPE_F16}, large, target};
  add_general(&walk, BROLLY_PROBLEMS_GENERAL, 24, 1, 130);
  add_general(&walk, BROLLY_PROBLEMS_GENERAL, 24, 20, 130);
}

void attention_describe(const attention_case_t* test, char* name, size_t capacity) {
  static const char* const words[] = {
      "growing",       "growing_values", "separate",   "rotary",     "partial",      "interleaved",
      "position_ids",  "norm",           "bias",       "mask",       "sink",         "smooth",
      "softcap",       "ragged",         "misaligned", "bad_length", "bad_position", "uncached",
      "bidirectional", "narrow_values",  "penalty",    "replace",    "guarded",      "split",
      "paged",         "coded"};
  (void)snprintf(name, capacity,
                 "%s,batch=%d,tokens=%d,past=%d,spare=%d,heads=%d/%d,size=%d,window=%d",
                 float_name(test->type), test->batch, test->tokens, test->past, test->spare,
                 test->heads, test->kv_heads, test->head_size, test->window);
  append_flags(name, capacity, test->flags, words);
}
