#include "tests/kernels/attention.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "src/base/checked.h"
#include "src/prims/attention/candidates.h"

// A problem with more multiplications than this is checked on a sample of its queries.
#define FULL_CHECK_WORK 100000000
#define SAMPLED_QUERIES 200
#define SPARE_PROCESSORS 80
enum { QUERY, KEY, VALUE, ROLES };

typedef struct problem_t {
  trial_t* trial;
  const attention_case_t* test;
  brolly_sdpa_t a;
  brolly_kv_update_t u;
  tensor_t* inputs[ROLES];
  int64_t offsets[ROLES];  // of each role in a row of its input
  int64_t strides[ROLES];
  tensor_t* norm_weights[ROLES];
  tensor_t* pasts[ROLES];
  tensor_t* presents[ROLES];
  tensor_t* cos;
  tensor_t* sin;
  tensor_t* position_ids;
  tensor_t* masks[BROLLY_MAX_MASKS];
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
  brolly_sdpa_t* a = &p->a;
  int64_t rows = (int64_t)a->batch * a->queries;
  int64_t size = a->head_size;
  int64_t widths[ROLES] = {a->heads * size, p->u.kv_heads * size, p->u.kv_heads * size};
  const void** addresses[ROLES] = {&p->u.query, &p->u.key, &p->u.value};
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
  p->u.query_stride = p->strides[QUERY];
  p->u.key_stride = p->strides[KEY];
  p->u.value_stride = p->strides[VALUE];
  if (!has(p, ATTENTION_NORM)) return;
  p->norm_weights[QUERY] = make_floats(p, "query norm weight", size, 0.5, 1.5);
  p->norm_weights[KEY] = make_floats(p, "key norm weight", size, 0.5, 1.5);
  p->u.query_norm_weight = p->norm_weights[QUERY]->device;
  p->u.key_norm_weight = p->norm_weights[KEY]->device;
  p->u.norm_epsilon = 0.1F;  // large enough that leaving it out shows
}

// Slots of a sequence that hold keys before the run.
static int64_t stored(const problem_t* p, int64_t sequence) {
  return past_of(p, sequence) + (has(p, ATTENTION_UNCACHED) ? p->a.queries : 0);
}

// Slots past the live length keep their NaN.
static void make_caches(problem_t* p) {
  brolly_sdpa_t* a = &p->a;
  int32_t capacity = p->test->past + a->queries + p->test->spare;
  p->u.past_capacity = capacity - (has(p, ATTENTION_GROWING) ? a->queries : 0);
  int64_t heads = (int64_t)a->batch * p->u.kv_heads;
  int64_t past_size = (int64_t)p->u.past_capacity * a->head_size;
  for (int role = KEY; role <= VALUE; ++role) {
    const char* name = role == KEY ? "keys" : "values";
    p->presents[role] = p->pasts[role] = make_blank(p, name, a->type, heads * past_size);
    for (int64_t head = 0; head < heads; ++head) {
      for (int64_t i = 0; i < stored(p, head / p->u.kv_heads) * a->head_size; ++i) {
        tensor_set(p->pasts[role], head * past_size + i, trial_uniform(p->trial, -2, 2));
      }
    }
    if (has(p, ATTENTION_GROWING) || (role == VALUE && has(p, ATTENTION_GROWING_VALUES))) {
      p->presents[role] = make_blank(p, name, a->type, heads * capacity * a->head_size);
    }
  }
  p->u.past_key = p->pasts[KEY]->device;
  p->u.past_value = p->pasts[VALUE]->device;
  brolly_attention_t bound = {*a, p->u};
  brolly_bind_kv_cache(&bound, p->presents[KEY]->device, p->presents[VALUE]->device, capacity,
                       p->test->window);
  *a = bound.sdpa;
  p->u = bound.update;
}

static void make_lengths(problem_t* p) {
  brolly_sdpa_t* a = &p->a;
  tensor_t* last_positions = make_blank(p, "last positions", BROLLY_TYPE_I32, a->batch);
  for (int64_t sequence = 0; sequence < a->batch; ++sequence) {
    int64_t length = past_of(p, sequence) + a->queries;
    if (has(p, ATTENTION_RAGGED) && !p->test->past) length = brolly_ceil_div(length, 1 + sequence);
    tensor_set(last_positions, sequence, (double)(length - 1));
  }
  if (has(p, ATTENTION_BAD_LENGTH)) {
    p->bad_limit = p->u.capacity;
    p->bad_value = a->queries == 1 ? p->u.capacity + 1
                   : p->test->past ? -1
                                   : (int64_t)INT32_MAX + 1;
    tensor_set(last_positions, a->batch - 1, (double)(p->bad_value - 1));
  }
  a->lengths = last_positions->device;
}

static void make_rotary(problem_t* p) {
  brolly_sdpa_t* a = &p->a;
  p->u.rotary_width = a->head_size / (has(p, ATTENTION_PARTIAL) ? 4 : 2) * 2;
  p->u.rotary_rows = p->test->past + a->queries + (has(p, ATTENTION_POSITION_IDS) ? 20 : 0);
  p->u.rotary_interleaved = has(p, ATTENTION_INTERLEAVED);
  int64_t count = (int64_t)p->u.rotary_rows * (p->u.rotary_width / 2);
  p->cos = make_floats(p, "cos", count, -1, 1);
  p->sin = make_floats(p, "sin", count, -1, 1);
  p->u.cos = p->cos->device;
  p->u.sin = p->sin->device;
  if (!has(p, ATTENTION_POSITION_IDS)) return;
  p->u.position_stride = a->queries;
  p->u.positions_count_up = !p->test->past && !has(p, ATTENTION_BAD_POSITION);
  p->position_ids = make_blank(p, "position ids", BROLLY_TYPE_I64, (int64_t)a->batch * a->queries);
  for (int64_t i = 0; i < p->position_ids->count; ++i) {
    int64_t limit = p->u.positions_count_up ? 20 : p->u.rotary_rows;
    tensor_set(p->position_ids, i, (double)trial_random_below(p->trial, limit));
  }
  if (has(p, ATTENTION_BAD_POSITION)) {
    p->bad_limit = p->u.rotary_rows;
    p->bad_value = a->queries == 1 ? p->u.rotary_rows : p->test->past ? -1 : (int64_t)1 << 40;
    tensor_set(p->position_ids, p->position_ids->count - 1, (double)p->bad_value);
  }
  p->u.position_ids = p->position_ids->device;
}

static tensor_t* make_bias(problem_t* p, brolly_mask_t* mask) {
  const brolly_sdpa_t* a = &p->a;
  int64_t keys = p->test->past + a->queries;
  int64_t plane = a->queries * keys;
  if (has(p, ATTENTION_BIAS)) {
    tensor_t* bias = make_floats(p, "bias", plane * a->batch * a->heads, -2, 2);
    *mask = (brolly_mask_t){{bias->device, plane * a->heads, plane, keys}, 1};
    return bias;
  }
  // Like left padding: whole tiles of keys are masked before a token sees its first. The rest
  // overflow a softmax that does not subtract the largest score.
  tensor_t* bias = make_floats(p, "bias", plane, 99, 101);
  for (int64_t token = 0; token < a->queries; ++token) {
    for (int64_t key = 0; key < brolly_min(p->test->past + token, 65); ++key) {
      tensor_set(bias, token * keys + key, -INFINITY);
    }
  }
  *mask = (brolly_mask_t){{bias->device, 0, 0, keys}, 1};
  return bias;
}

static tensor_t* make_flags(problem_t* p, brolly_mask_t* mask) {
  int64_t keys = p->test->past + p->a.queries;
  int64_t plane = p->a.queries * keys;
  bool replaces = has(p, ATTENTION_REPLACE);
  tensor_t* flags = make_blank(p, "flags", BROLLY_TYPE_BOOL, p->a.batch * plane);
  for (int64_t i = 0; i < flags->count; ++i) {
    tensor_set(flags, i, (replaces && i / keys == 1) || trial_random_below(p->trial, 2));
  }
  *mask = (brolly_mask_t){{flags->device, plane, 0, keys}, 1, {BROLLY_MASK_PENALTY, false, -3}};
  if (replaces) mask->rule = (brolly_mask_rule_t){BROLLY_MASK_REPLACE, true, -FLT_MAX};
  return flags;
}

static void make_masks(problem_t* p) {
  int count = has(p, ATTENTION_BIAS | ATTENTION_BROADCAST_MASK);
  if (count) p->masks[0] = make_bias(p, &p->a.masks[0]);
  if (has(p, ATTENTION_PENALTY | ATTENTION_REPLACE))
    p->masks[count] = make_flags(p, &p->a.masks[count]);
}

// The cache already holds the new tokens, and the queries are read where they are.
static void drop_update(problem_t* p) {
  brolly_sdpa_t* a = &p->a;
  a->query = (brolly_heads_t){(void*)p->u.query, a->queries * p->u.query_stride, a->head_size,
                              p->u.query_stride};
  a->keys = p->test->past + a->queries;
  a->past = p->test->past;
  a->lengths_kind = has(p, ATTENTION_RAGGED) ? BROLLY_LENGTHS_FILLED : BROLLY_LENGTHS_NONE;
  tensor_t* filled = make_blank(p, "filled", BROLLY_TYPE_I64, a->batch);
  for (int64_t i = 0; i < a->batch; ++i)
    tensor_set(filled, i, (double)(past_of(p, i) + a->queries));
  a->lengths = filled->device;
  if (has(p, ATTENTION_BIDIRECTIONAL)) a->after = BROLLY_UNBOUNDED;
  if (has(p, ATTENTION_NARROW_VALUES)) a->value_size = (a->head_size + 1) / 2;
  if (!has(p, ATTENTION_GUARDED)) return;
  a->nan_rule = BROLLY_ZERO_IF_NAN;
  tensor_set(p->inputs[QUERY], 0, NAN);
}

// Its own inverse. It works on the host's mirror.
static void reverse_blocks(const problem_t* p, tensor_t* cache) {
  if (!has(p, ATTENTION_PAGED)) return;
  int64_t size = (int64_t)ATTENTION_BLOCK * p->a.head_size;
  int64_t blocks = p->u.capacity / ATTENTION_BLOCK;
  for (int64_t i = 0; i < cache->count; ++i) {
    int64_t other = i + (blocks - 1 - 2 * (i / size % blocks)) * size;
    if (other <= i) continue;
    double value = tensor_get(cache, i);
    tensor_set(cache, i, tensor_get(cache, other));
    tensor_set(cache, other, value);
  }
}

// The views keep their strides for heads and slots, so a sequence's blocks start at its first head.
static void make_pages(problem_t* p) {
  brolly_sdpa_t* a = &p->a;
  int32_t blocks = p->u.capacity / ATTENTION_BLOCK;
  tensor_t* table = make_blank(p, "block table", BROLLY_TYPE_I32, (int64_t)a->batch * blocks);
  tensor_t* offsets = make_blank(p, "offsets", BROLLY_TYPE_I32, a->batch + 1);
  tensor_t* pasts = make_blank(p, "past lengths", BROLLY_TYPE_I32, a->batch);
  for (int64_t i = 0; i <= a->batch; ++i) tensor_set(offsets, i, (double)(i * a->queries));
  for (int64_t i = 0; i < a->batch; ++i) {
    tensor_set(pasts, i, (double)past_of(p, i));
    for (int64_t block = 0; block * ATTENTION_BLOCK < past_of(p, i) + a->queries; ++block) {
      tensor_set(table, i * blocks + block, (double)((i * p->u.kv_heads + 1) * blocks - 1 - block));
    }
  }
  a->storage = (brolly_kv_storage_t){.block_table = table->device,
                                     .table_stride = blocks,
                                     .block_shift = ATTENTION_BLOCK_SHIFT,
                                     .blocks = ((a->batch - 1) * p->u.kv_heads + 1) * blocks};
  a->lengths_kind = BROLLY_LENGTHS_PACKED;
  a->lengths = pasts->device;
  a->query_counts = offsets->device;
  a->tokens = a->batch * a->queries;
  a->key.batch_stride = a->value.batch_stride = 0;
  a->query.batch_stride = a->query.row_stride;
  a->output.batch_stride = a->output.row_stride;
  for (int role = KEY; role <= VALUE; ++role) reverse_blocks(p, p->pasts[role]);
}

// The reference goes on reading the floats, which become just what the codes stand for.
static void make_codes(problem_t* p) {
  p->a.storage.coding = BROLLY_KV_INT8;
  for (int role = KEY; role <= VALUE; ++role) {
    double scale = role == KEY ? 1.0 / 32 : 1.0 / 16;
    tensor_t* floats = p->pasts[role];
    tensor_t* codes = make_blank(p, "codes", BROLLY_TYPE_I8, floats->count);
    tensor_t* scales = make_blank(p, "scale", BROLLY_TYPE_F32, 1);
    tensor_set(scales, 0, scale);
    for (int64_t i = 0; i < floats->count; ++i) {
      double code = round(tensor_get(floats, i) / scale);
      tensor_set(floats, i, code * scale);
      tensor_set(codes, i, isnan(code) ? INT8_MAX : code);
    }
    (role == KEY ? &p->a.key : &p->a.value)->data = codes->device;
    p->a.storage.scales[role - KEY] = scales->device;
  }
}

static void make_problem(problem_t* p) {
  const attention_case_t* test = p->test;
  p->a = (brolly_sdpa_t){
      .fault = trial_fault_sink(p->trial),
      .type = test->type,
      .batch = test->batch,
      .queries = test->tokens,
      .heads = test->heads,
      .head_size = test->head_size,
      .has_sink = has(p, ATTENTION_SMOOTH | ATTENTION_SINK),
      // Scores spread widely enough that a few keys matter, even in a long cache.
      .scale = 2 / sqrtf((float)test->head_size),
      .softcap = has(p, ATTENTION_SOFTCAP) ? 3 : 0,
  };
  p->u = (brolly_kv_update_t){.kv_heads = test->kv_heads,
                              .past_is_input = !has(p, ATTENTION_SEPARATE)};
  make_inputs(p);
  make_masks(p);
  make_caches(p);
  make_lengths(p);
  if (has(p, ATTENTION_ROTARY)) make_rotary(p);
  if (has(p, ATTENTION_SINK)) p->head_sink = make_floats(p, "head sink", test->heads, 0, 8);
  p->a.sinks = tensor_address(p->head_sink);
  if (has(p, ATTENTION_UNCACHED)) drop_update(p);
  p->output = make_blank(p, "output", test->type,
                         (int64_t)test->batch * test->tokens * test->heads * p->a.value_size);
  p->a.output =
      brolly_token_major_heads(p->output->device, test->tokens, test->heads, p->a.value_size);
  if (has(p, ATTENTION_PAGED)) make_pages(p);
  if (has(p, ATTENTION_CODED)) make_codes(p);
}

static void rotate(const problem_t* p, int64_t sequence, int64_t token, double* head) {
  const brolly_sdpa_t* a = &p->a;
  int64_t position = past_of(p, sequence) + token;
  if (p->position_ids && p->u.positions_count_up) {
    position = (int64_t)tensor_get(p->position_ids, sequence * a->queries) + token;
  } else if (p->position_ids) {
    position = (int64_t)tensor_get(p->position_ids, sequence * a->queries + token);
  }
  int64_t pairs = p->u.rotary_width / 2;
  for (int64_t i = 0; i < pairs; ++i) {
    double* first = &head[p->u.rotary_interleaved ? 2 * i : i];
    double* second = p->u.rotary_interleaved ? first + 1 : first + pairs;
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
  int64_t start = (sequence * p->a.queries + token) * p->strides[role] + p->offsets[role];
  double squares = 0;
  for (int64_t i = 0; i < size; ++i) {
    out_head[i] = tensor_get(p->inputs[role], start + head * size + i);
    squares += out_head[i] * out_head[i];
  }
  for (int64_t i = 0; p->norm_weights[role] && i < size; ++i) {
    out_head[i] *=
        tensor_get(p->norm_weights[role], i) / sqrt(squares / (double)size + p->u.norm_epsilon);
  }
  if (p->cos && role != VALUE) rotate(p, sequence, token, out_head);
}

// Slots that hold keys or would, had a window not evicted them.
static int64_t all_slots(const problem_t* p) {
  return brolly_max(p->u.capacity, p->test->past + p->a.queries);
}

// What the present should hold, and before that whatever it evicts. Call it before the download,
// which may overwrite the past.
static double* expected_cache(const problem_t* p, int role) {
  const brolly_sdpa_t* a = &p->a;
  int64_t size = a->head_size;
  int64_t heads = (int64_t)a->batch * p->u.kv_heads;
  double unused = p->pasts[role] == p->presents[role] ? NAN : 0;
  double* cache = allocate_or_exit((size_t)(heads * all_slots(p) * size), sizeof(double));
  for (int64_t head = 0; head < heads; ++head) {
    int64_t sequence = head / p->u.kv_heads;
    int64_t past = stored(p, sequence);
    double* slots = cache + head * all_slots(p) * size;
    for (int64_t i = 0; i < all_slots(p) * size; ++i) {
      slots[i] = i < past * size ? tensor_get(p->pasts[role], head * p->u.past_capacity * size + i)
                                 : unused;
    }
    for (int64_t token = 0; token < a->queries && !has(p, ATTENTION_UNCACHED); ++token) {
      read_head(p, role, sequence, token, head % p->u.kv_heads, slots + (past + token) * size);
    }
  }
  return cache;
}

// A window that overflows drops all that the next token cannot see, as often as it takes.
static int64_t evicted_slots(const problem_t* p) {
  int64_t evicted = 0;
  while (all_slots(p) - evicted > p->u.capacity) evicted += p->u.capacity - p->test->window + 1;
  return evicted;
}

static void compare_cache(const problem_t* p, int role, const double* expected) {
  int64_t size = p->a.head_size;
  tensor_t* present = p->presents[role];
  tensor_download(p->trial, present);
  reverse_blocks(p, present);
  for (int64_t slot = 0; slot < present->count / size; ++slot) {
    int64_t head = slot / p->u.capacity;
    int64_t position = slot % p->u.capacity + evicted_slots(p);
    int64_t token = position - past_of(p, head / p->u.kv_heads);
    bool is_rounded = role == KEY && token >= 0 && token < p->a.queries;
    // What a window leaves in its dead slots is unspecified.
    for (int64_t i = 0; position < all_slots(p) && i < size; ++i) {
      double value = expected[(head * all_slots(p) + position) * size + i];
      (is_rounded ? trial_compare : trial_compare_exactly)(p->trial, present, slot * size + i,
                                                           value);
    }
  }
}

static double mask_score(const problem_t* p, int64_t sequence, int64_t head, int64_t token,
                         int64_t key, double score) {
  for (int i = 0; i < BROLLY_MAX_MASKS && p->masks[i]; ++i) {
    const brolly_heads_t* rows = &p->a.masks[i].rows;
    brolly_mask_rule_t rule = p->a.masks[i].rule;
    double value =
        tensor_get(p->masks[i], sequence * rows->batch_stride + head * rows->head_stride +
                                    token * rows->row_stride + key);
    if (rule.kind == BROLLY_MASK_BIAS) {
      score += value;
    } else if (value == rule.selecting) {
      score = rule.fill + (rule.kind == BROLLY_MASK_PENALTY ? score : 0);
    }
  }
  return score;
}

// `query` counts over sequences, tokens and heads.
static void compare_query(const problem_t* p, int64_t query, const double* keys,
                          const double* values) {
  const brolly_sdpa_t* a = &p->a;
  int64_t size = a->head_size;
  int64_t head = query % a->heads;
  int64_t token = query / a->heads % a->queries;
  int64_t sequence = query / a->heads / a->queries;
  int64_t first_slot =
      (sequence * p->u.kv_heads + head / (a->heads / p->u.kv_heads)) * all_slots(p);
  double q[BROLLY_MAX_HEAD_SIZE] = {0};
  double sums[BROLLY_MAX_HEAD_SIZE] = {0};
  read_head(p, QUERY, sequence, token, head, q);
  int64_t position = past_of(p, sequence) + token;
  int64_t first = p->test->window ? brolly_max(0, position - p->test->window + 1) : 0;
  int64_t end = has(p, ATTENTION_BIDIRECTIONAL) ? position - token + a->queries : position + 1;
  double* scores = allocate_or_exit((size_t)end, sizeof(double));
  double peak = -INFINITY;
  for (int64_t key = first; key < end; ++key) {
    double score = a->scale * dot(q, keys + (first_slot + key) * size, size);
    if (a->softcap > 0) score = a->softcap * tanh(score / a->softcap);
    scores[key] = mask_score(p, sequence, head, token, key, score);
    peak = fmax(peak, scores[key]);
  }
  double total = a->has_sink ? exp((p->head_sink ? tensor_get(p->head_sink, head) : 0) - peak) : 0;
  for (int64_t key = first; key < end; ++key) {
    double weight = exp(scores[key] - peak);
    total += weight;
    for (int64_t i = 0; i < size; ++i) sums[i] += weight * values[(first_slot + key) * size + i];
  }
  bool is_zeroed = has(p, ATTENTION_GUARDED) && isnan(total);
  for (int64_t i = 0; i < a->value_size; ++i) {
    trial_compare(p->trial, p->output, query * a->value_size + i, is_zeroed ? 0 : sums[i] / total);
  }
  free(scores);
}

static void compare_results(const problem_t* p) {
  for (int role = KEY; role <= VALUE; ++role) reverse_blocks(p, p->pasts[role]);
  double* keys = expected_cache(p, KEY);
  double* values = expected_cache(p, VALUE);
  compare_cache(p, KEY, keys);
  compare_cache(p, VALUE, values);
  tensor_download(p->trial, p->output);
  int64_t queries = p->output->count / p->a.value_size;
  bool is_full = p->output->count * (p->test->past + p->a.queries) <= FULL_CHECK_WORK;
  int64_t count = is_full ? queries : brolly_min(queries, SAMPLED_QUERIES);
  for (int64_t i = 0; i < count; ++i) {
    compare_query(p, trial_sample(p->trial, i, count, queries), keys, values);
  }
  if (!is_full) trial_expect_written(p->trial, p->output);
  free(keys);
  free(values);
}

static void hide_unless_wanted(trial_t* trial, const attention_case_t* test,
                               brolly_kernel_id_t kernel) {
  const char* name = kernel_name(kernel);
  trial->target.has[kernel] &=
      test->is_row ? strcmp(name, test->kernel) == 0 : !!strstr(name, test->kernel);
}

static void steer_selector(trial_t* trial, const attention_case_t* test) {
  if (trial->target.kind == BROLLY_TARGET_CPU) return;
  if (test->flags & ATTENTION_SPLIT) trial->target.processors = SPARE_PROCESSORS;
  for (const brolly_decode_kernel_t* row = brolly_decode_kernels; row->type; ++row)
    hide_unless_wanted(trial, test, row->id);
  for (const brolly_prefill_kernel_t* row = brolly_prefill_kernels; row->type; ++row)
    hide_unless_wanted(trial, test, row->id);
}

void attention_check(trial_t* trial, const attention_case_t* test) {
  problem_t p = {.trial = trial, .test = test};
  make_problem(&p);
  steer_selector(trial, test);
  brolly_attention_t attention = {p.a};
  if (!has(&p, ATTENTION_UNCACHED)) attention.update = p.u;
  bool is_emitted =
      trial_run(trial, test->spare < 0 ? brolly_emit_windowed_attention(trial->emitter, attention)
                                       : brolly_emit_attention(trial->emitter, &attention));
  if (!is_emitted) return;
  brolly_fault_kind_t fault = has(&p, ATTENTION_BAD_LENGTH)     ? BROLLY_FAULT_SEQUENCE_LENGTH
                              : has(&p, ATTENTION_BAD_POSITION) ? BROLLY_FAULT_POSITION
                                                                : BROLLY_FAULT_NONE;
  trial_expect_fault(trial, fault, p.bad_value, p.bad_limit);
  if (fault == BROLLY_FAULT_NONE) compare_results(&p);
}
