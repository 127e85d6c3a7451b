// Which attention problems are checked.
#include "src/base/checked.h"
#include "tests/kernels/attention.h"
#include "tests/kernels/names.h"

typedef struct walk_t {
  attention_visitor_t visit;
  void* context;
  attention_case_t test;  // its type, heads, window and flags stand until they are set again
  bool large;
} walk_t;

static void set_heads(walk_t* walk, int heads, int kv_heads, int head_size, int flags) {
  walk->test.heads = heads;
  walk->test.kv_heads = kv_heads;
  walk->test.head_size = head_size;
  walk->test.flags = flags;
}

static void add(const walk_t* walk, int batch, int tokens, int past, int spare) {
  attention_case_t test = walk->test;
  if (is_left_out(test.type, walk->large, batch + tokens + past + test.head_size + test.flags))
    return;
  test.batch = batch;
  test.tokens = tokens;
  test.past = past;
  test.spare = spare;
  walk->visit(&test, walk->context);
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
  walk->test.window = 0;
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
  }
  walk->test.window = 0;
}

void attention_visit_cases(bool large, attention_visitor_t visit, void* context) {
  static const brolly_type_t types[] = {BROLLY_TYPE_F16, BROLLY_TYPE_F32, BROLLY_TYPE_BF16};
  for (size_t t = 0; t < BROLLY_COUNT_OF(types); ++t) {
    walk_t walk = {visit, context, {.type = types[t]}, large};
    add_shapes(&walk);
    add_lengths(&walk);
    add_features(&walk);
    add_windows(&walk);
    if (large) add_models(&walk);
  }
}

void attention_describe(const attention_case_t* test, char* name, size_t capacity) {
  static const char* const words[] = {
      "growing",      "growing_values", "separate",   "rotary",     "partial",     "interleaved",
      "position_ids", "norm",           "bias",       "mask",       "sink",        "smooth",
      "softcap",      "ragged",         "misaligned", "bad_length", "bad_position"};
  (void)snprintf(name, capacity,
                 "%s,batch=%d,tokens=%d,past=%d,spare=%d,heads=%d/%d,size=%d,window=%d",
                 float_name(test->type), test->batch, test->tokens, test->past, test->spare,
                 test->heads, test->kv_heads, test->head_size, test->window);
  append_flags(name, capacity, test->flags, words);
}
