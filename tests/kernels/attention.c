#include "tests/kernels/attention.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "src/base/checked.h"

// A problem with more multiplications than this is checked on a sample of its queries.
#define FULL_CHECK_WORK 100000000
#define SAMPLED_QUERIES 200
enum { QUERY, KEY, VALUE, ROLES };

typedef struct problem_t {
  trial_t* trial;
  const attention_case_t* test;
  brolly_attention_t a;
  tensor_t* inputs[ROLES];
  int64_t offsets[ROLES];  // of each role in a row of its input
  int64_t strides[ROLES];
  tensor_t* norm_weights[ROLES];
  tensor_t* pasts[ROLES];
  tensor_t* presents[ROLES];
  tensor_t* cos;
  tensor_t* sin;
  tensor_t* position_ids;
  tensor_t* bias;
  tensor_t* head_sink;
  tensor_t* output;
  int64_t bad_value;
  int64_t bad_limit;
} problem_t;

static bool has(const problem_t* p, int flags) {
  return (p->test->flags & flags) != 0;
}

static tensor_t* make_floats(problem_t* p, const char* name, int64_t count, double low,
                             double high) {
  return tensor_make_uniform(p->trial, name, p->a.type, count, has(p, ATTENTION_MISALIGNED), low,
                             high);
}

static tensor_t* make_blank(problem_t* p, const char* name, brolly_type_t type, int64_t count) {
  return tensor_make(p->trial, name, type, count, has(p, ATTENTION_MISALIGNED));
}

static int64_t past_of(const problem_t* p, int64_t sequence) {
  return has(p, ATTENTION_RAGGED) ? p->test->past / (1 + 4 * sequence * sequence) : p->test->past;
}

static void make_inputs(problem_t* p) {
  brolly_attention_t* a = &p->a;
  int64_t rows = (int64_t)a->batch * a->tokens;
  int64_t size = a->head_size;
  int64_t widths[ROLES] = {a->heads * size, a->kv_heads * size, a->kv_heads * size};
  const void** addresses[ROLES] = {&a->query, &a->key, &a->value};
  for (int role = 0; role < ROLES; ++role) {
    bool separate = has(p, ATTENTION_SEPARATE);
    p->strides[role] = separate ? widths[role] : widths[QUERY] + 2 * widths[KEY];
    if (separate || role == QUERY) {
      p->inputs[role] = make_floats(p, "input", rows * p->strides[role], -2, 2);
    } else {
      p->inputs[role] = p->inputs[QUERY];
      p->offsets[role] = p->offsets[role - 1] + widths[role - 1];
    }
    *addresses[role] =
        (char*)p->inputs[role]->device + p->offsets[role] * brolly_type_size(a->type);
  }
  a->query_stride = p->strides[QUERY];
  a->key_stride = p->strides[KEY];
  a->value_stride = p->strides[VALUE];
  if (!has(p, ATTENTION_NORM)) return;
  p->norm_weights[QUERY] = make_floats(p, "query norm weight", size, 0.5, 1.5);
  p->norm_weights[KEY] = make_floats(p, "key norm weight", size, 0.5, 1.5);
  a->query_norm_weight = p->norm_weights[QUERY]->device;
  a->key_norm_weight = p->norm_weights[KEY]->device;
  a->norm_epsilon = 0.1F;  // large enough that leaving it out shows
}

// Slots past the live length keep their NaN.
static void make_caches(problem_t* p) {
  brolly_attention_t* a = &p->a;
  a->capacity = p->test->past + a->tokens + p->test->spare;
  a->past_capacity = a->capacity - (has(p, ATTENTION_GROWING) ? a->tokens : 0);
  int64_t heads = (int64_t)a->batch * a->kv_heads;
  int64_t past_size = (int64_t)a->past_capacity * a->head_size;
  for (int role = KEY; role <= VALUE; ++role) {
    const char* name = role == KEY ? "keys" : "values";
    p->presents[role] = p->pasts[role] = make_blank(p, name, a->type, heads * past_size);
    for (int64_t head = 0; head < heads; ++head) {
      for (int64_t i = 0; i < past_of(p, head / a->kv_heads) * a->head_size; ++i) {
        tensor_set(p->pasts[role], head * past_size + i, trial_uniform(p->trial, -2, 2));
      }
    }
    if (has(p, ATTENTION_GROWING) || (role == VALUE && has(p, ATTENTION_GROWING_VALUES))) {
      p->presents[role] = make_blank(p, name, a->type, heads * a->capacity * a->head_size);
    }
  }
  a->past_key = p->pasts[KEY]->device;
  a->past_value = p->pasts[VALUE]->device;
  a->present_key = p->presents[KEY]->device;
  a->present_value = p->presents[VALUE]->device;
}

static void make_lengths(problem_t* p) {
  brolly_attention_t* a = &p->a;
  tensor_t* last_positions = make_blank(p, "last positions", BROLLY_TYPE_I32, a->batch);
  for (int64_t sequence = 0; sequence < a->batch; ++sequence) {
    int64_t length = past_of(p, sequence) + a->tokens;
    if (has(p, ATTENTION_RAGGED) && !p->test->past) length = brolly_ceil_div(length, 1 + sequence);
    tensor_set(last_positions, sequence, (double)(length - 1));
  }
  if (has(p, ATTENTION_BAD_LENGTH)) {
    p->bad_limit = a->capacity;
    p->bad_value = a->tokens == 1 ? a->capacity + 1 : p->test->past ? -1 : (int64_t)INT32_MAX + 1;
    tensor_set(last_positions, a->batch - 1, (double)(p->bad_value - 1));
  }
  a->last_positions = last_positions->device;
}

static void make_rotary(problem_t* p) {
  brolly_attention_t* a = &p->a;
  a->rotary_width = a->head_size / (has(p, ATTENTION_PARTIAL) ? 4 : 2) * 2;
  a->rotary_rows = p->test->past + a->tokens + (has(p, ATTENTION_POSITION_IDS) ? 20 : 0);
  a->rotary_interleaved = has(p, ATTENTION_INTERLEAVED);
  int64_t count = (int64_t)a->rotary_rows * (a->rotary_width / 2);
  p->cos = make_floats(p, "cos", count, -1, 1);
  p->sin = make_floats(p, "sin", count, -1, 1);
  a->cos = p->cos->device;
  a->sin = p->sin->device;
  if (!has(p, ATTENTION_POSITION_IDS)) return;
  a->position_stride = a->tokens;
  a->positions_count_up = !p->test->past && !has(p, ATTENTION_BAD_POSITION);
  p->position_ids = make_blank(p, "position ids", BROLLY_TYPE_I64, (int64_t)a->batch * a->tokens);
  for (int64_t i = 0; i < p->position_ids->count; ++i) {
    int64_t limit = a->positions_count_up ? 20 : a->rotary_rows;
    tensor_set(p->position_ids, i, (double)trial_random_below(p->trial, limit));
  }
  if (has(p, ATTENTION_BAD_POSITION)) {
    p->bad_limit = a->rotary_rows;
    p->bad_value = a->tokens == 1 ? a->rotary_rows : p->test->past ? -1 : (int64_t)1 << 40;
    tensor_set(p->position_ids, p->position_ids->count - 1, (double)p->bad_value);
  }
  a->position_ids = p->position_ids->device;
}

static void make_bias(problem_t* p) {
  brolly_attention_t* a = &p->a;
  a->bias_columns = p->test->past + a->tokens;
  int64_t plane = (int64_t)a->tokens * a->bias_columns;
  if (has(p, ATTENTION_BIAS)) {
    a->bias_head_stride = plane;
    a->bias_batch_stride = plane * a->heads;
    p->bias = make_floats(p, "bias", a->batch * a->bias_batch_stride, -2, 2);
  } else {
    // Like left padding: whole tiles of keys are masked before a token sees its first. The rest
    // overflow a softmax that does not subtract the largest score.
    p->bias = make_floats(p, "bias", plane, 99, 101);
    for (int64_t token = 0; token < a->tokens; ++token) {
      for (int64_t key = 0; key < brolly_min(p->test->past + token, 65); ++key) {
        tensor_set(p->bias, token * a->bias_columns + key, -INFINITY);
      }
    }
  }
  a->bias = p->bias->device;
}

static void make_problem(problem_t* p) {
  const attention_case_t* test = p->test;
  p->a = (brolly_attention_t){
      .fault = trial_fault_sink(p->trial),
      .type = test->type,
      .batch = test->batch,
      .tokens = test->tokens,
      .heads = test->heads,
      .kv_heads = test->kv_heads,
      .head_size = test->head_size,
      .window = test->window,
      .smooth_softmax = has(p, ATTENTION_SMOOTH),
      .past_is_input = !has(p, ATTENTION_SEPARATE),
      // Scores spread widely enough that a few keys matter, even in a long cache.
      .scale = 2 / sqrtf((float)test->head_size),
      .softcap = has(p, ATTENTION_SOFTCAP) ? 3 : 0,
  };
  make_inputs(p);
  make_caches(p);
  make_lengths(p);
  if (has(p, ATTENTION_ROTARY)) make_rotary(p);
  if (has(p, ATTENTION_BIAS | ATTENTION_BROADCAST_MASK)) make_bias(p);
  if (has(p, ATTENTION_SINK)) p->head_sink = make_floats(p, "head sink", test->heads, 0, 8);
  p->a.head_sink = tensor_address(p->head_sink);
  p->output = make_blank(p, "output", test->type,
                         (int64_t)test->batch * test->tokens * test->heads * test->head_size);
  p->a.output = p->output->device;
}

static void rotate(const problem_t* p, int64_t sequence, int64_t token, double* head) {
  const brolly_attention_t* a = &p->a;
  int64_t position = past_of(p, sequence) + token;
  if (p->position_ids && a->positions_count_up) {
    position = (int64_t)tensor_get(p->position_ids, sequence * a->tokens) + token;
  } else if (p->position_ids) {
    position = (int64_t)tensor_get(p->position_ids, sequence * a->tokens + token);
  }
  int64_t pairs = a->rotary_width / 2;
  for (int64_t i = 0; i < pairs; ++i) {
    double* first = &head[a->rotary_interleaved ? 2 * i : i];
    double* second = a->rotary_interleaved ? first + 1 : first + pairs;
    double cosine = tensor_get(p->cos, position * pairs + i);
    double sine = tensor_get(p->sin, position * pairs + i);
    double rotated = *first * cosine - *second * sine;
    *second = *first * sine + *second * cosine;
    *first = rotated;
  }
}

// A head of a new token, after norm and rotary.
static void read_head(const problem_t* p, int role, int64_t sequence, int64_t token, int64_t head,
                      double* out_head) {
  int64_t size = p->a.head_size;
  int64_t start = (sequence * p->a.tokens + token) * p->strides[role] + p->offsets[role];
  double squares = 0;
  for (int64_t i = 0; i < size; ++i) {
    out_head[i] = tensor_get(p->inputs[role], start + head * size + i);
    squares += out_head[i] * out_head[i];
  }
  for (int64_t i = 0; p->norm_weights[role] && i < size; ++i) {
    out_head[i] *=
        tensor_get(p->norm_weights[role], i) / sqrt(squares / (double)size + p->a.norm_epsilon);
  }
  if (p->cos && role != VALUE) rotate(p, sequence, token, out_head);
}

// What the present should hold. Call it before the download, which may overwrite the past.
static double* expected_cache(const problem_t* p, int role) {
  const brolly_attention_t* a = &p->a;
  int64_t size = a->head_size;
  double unused = p->pasts[role] == p->presents[role] ? NAN : 0;
  double* cache = allocate_or_exit((size_t)p->presents[role]->count, sizeof(double));
  for (int64_t head = 0; head < (int64_t)a->batch * a->kv_heads; ++head) {
    int64_t sequence = head / a->kv_heads;
    int64_t past = past_of(p, sequence);
    double* slots = cache + head * a->capacity * size;
    for (int64_t i = 0; i < a->capacity * size; ++i) {
      slots[i] =
          i < past * size ? tensor_get(p->pasts[role], head * a->past_capacity * size + i) : unused;
    }
    for (int64_t token = 0; token < a->tokens; ++token) {
      read_head(p, role, sequence, token, head % a->kv_heads, slots + (past + token) * size);
    }
  }
  return cache;
}

static void compare_cache(const problem_t* p, int role, const double* expected) {
  const brolly_attention_t* a = &p->a;
  tensor_t* present = p->presents[role];
  tensor_download(p->trial, present);
  for (int64_t slot = 0; slot < present->count / a->head_size; ++slot) {
    int64_t token = slot % a->capacity - past_of(p, slot / a->capacity / a->kv_heads);
    bool is_rounded = role == KEY && token >= 0 && token < a->tokens;
    for (int64_t i = slot * a->head_size; i < (slot + 1) * a->head_size; ++i) {
      (is_rounded ? trial_compare : trial_compare_exactly)(p->trial, present, i, expected[i]);
    }
  }
}

// `query` counts over sequences, tokens and heads. In double precision, scores need no shift.
static void compare_query(const problem_t* p, int64_t query, const double* keys,
                          const double* values) {
  const brolly_attention_t* a = &p->a;
  int64_t size = a->head_size;
  int64_t head = query % a->heads;
  int64_t token = query / a->heads % a->tokens;
  int64_t sequence = query / a->heads / a->tokens;
  int64_t first_slot = (sequence * a->kv_heads + head / (a->heads / a->kv_heads)) * a->capacity;
  double q[BROLLY_MAX_HEAD_SIZE] = {0};
  double sums[BROLLY_MAX_HEAD_SIZE] = {0};
  read_head(p, QUERY, sequence, token, head, q);
  double total = p->head_sink ? exp(tensor_get(p->head_sink, head)) : a->smooth_softmax;
  int64_t last = past_of(p, sequence) + token;
  for (int64_t key = a->window ? brolly_max(0, last - a->window + 1) : 0; key <= last; ++key) {
    double score = a->scale * dot(q, keys + (first_slot + key) * size, size);
    if (a->softcap > 0) score = a->softcap * tanh(score / a->softcap);
    if (p->bias) {
      score += tensor_get(p->bias, sequence * a->bias_batch_stride + head * a->bias_head_stride +
                                       token * a->bias_columns + key);
    }
    double weight = exp(score);
    total += weight;
    for (int64_t i = 0; i < size; ++i) sums[i] += weight * values[(first_slot + key) * size + i];
  }
  for (int64_t i = 0; i < size; ++i) {
    trial_compare(p->trial, p->output, query * size + i, sums[i] / total);
  }
}

static void compare_results(const problem_t* p) {
  double* keys = expected_cache(p, KEY);
  double* values = expected_cache(p, VALUE);
  compare_cache(p, KEY, keys);
  compare_cache(p, VALUE, values);
  tensor_download(p->trial, p->output);
  int64_t queries = p->output->count / p->a.head_size;
  bool is_full = p->output->count * (p->test->past + p->a.tokens) <= FULL_CHECK_WORK;
  int64_t count = is_full ? queries : brolly_min(queries, SAMPLED_QUERIES);
  for (int64_t i = 0; i < count; ++i) {
    compare_query(p, trial_sample(p->trial, i, count, queries), keys, values);
  }
  if (!is_full) trial_expect_written(p->trial, p->output);
  free(keys);
  free(values);
}

bool attention_check(trial_t* trial, const brolly_attention_family_t* family,
                     const attention_case_t* test) {
  problem_t p = {.trial = trial, .test = test};
  make_problem(&p);
  if (!family->accepts(brolly_emitter_target(trial->emitter), &p.a)) return false;
  if (!trial_run(trial, family->emit(trial->emitter, &p.a))) return true;
  brolly_fault_kind_t fault = has(&p, ATTENTION_BAD_LENGTH)     ? BROLLY_FAULT_SEQUENCE_LENGTH
                              : has(&p, ATTENTION_BAD_POSITION) ? BROLLY_FAULT_POSITION
                                                                : BROLLY_FAULT_NONE;
  trial_expect_fault(trial, fault, p.bad_value, p.bad_limit);
  if (fault == BROLLY_FAULT_NONE) compare_results(&p);
  return true;
}
