// Logits are compared as integers, a block at a time, and only the few candidates are converted.
#include "brolly/sampling.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/arch/half.h"
#include "src/base/checked.h"
#include "src/runtime/object.h"

enum { BLOCK = 32, F16_INFINITY = 0x7c00, BF16_INFINITY = 0x7f80, F32_INFINITY = 0x7f800000 };

static const double NEGLIGIBLE_SHARE = 1e-6;

typedef struct logits_t {
  const void* data;
  size_t count;
  brolly_logit_type_t type;
} logits_t;

typedef struct candidate_t {
  int32_t key;
  uint32_t token;
  double mass;  // of this candidate and the likelier ones
} candidate_t;

// A heap, with the least likely on top.
typedef struct shortlist_t {
  candidate_t* items;
  size_t count;
  size_t capacity;
} shortlist_t;

// Keys are in the order of the numbers, with any NaN above them all.
static int16_t short_key(int16_t bits, int16_t infinity) {
  int16_t magnitude = (int16_t)(bits & INT16_MAX);
  return (int16_t)(bits < 0 && magnitude <= infinity ? -magnitude : magnitude);
}

static int32_t long_key(uint32_t bits) {
  int32_t magnitude = (int32_t)(bits & INT32_MAX);
  return bits >> 31 && magnitude <= F32_INFINITY ? -magnitude : magnitude;
}

static int16_t short_infinity(brolly_logit_type_t type) {
  return type == BROLLY_LOGITS_FLOAT16 ? F16_INFINITY : BF16_INFINITY;
}

// The largest key in a range.
static inline int32_t peak(logits_t logits, size_t first, size_t count) {
  if (logits.type == BROLLY_LOGITS_FLOAT32) {
    int32_t largest = INT32_MIN;
    for (size_t i = 0; i < count; i++) {
      int32_t key = long_key(bits_from_float(((const float*)logits.data)[first + i]));
      largest = key > largest ? key : largest;
    }
    return largest;
  }
  int16_t largest = INT16_MIN;
  for (size_t i = 0; i < count; i++) {
    int16_t key = short_key(((const int16_t*)logits.data)[first + i], short_infinity(logits.type));
    largest = (int16_t)(key > largest ? key : largest);
  }
  return largest;
}

static int32_t key_of(float value, brolly_logit_type_t type) {
  if (type == BROLLY_LOGITS_FLOAT32) return long_key(bits_from_float(value));
  uint32_t bits =
      type == BROLLY_LOGITS_FLOAT16 ? f16_from_float(value) : bits_from_float(value) >> 16;
  return short_key((int16_t)bits, short_infinity(type));
}

static double value_of(logits_t logits, uint32_t token) {
  if (logits.type == BROLLY_LOGITS_FLOAT32) return ((const float*)logits.data)[token];
  uint16_t bits = ((const uint16_t*)logits.data)[token];
  return logits.type == BROLLY_LOGITS_FLOAT16 ? float_from_f16(bits)
                                              : float_from_bits((uint32_t)bits << 16);
}

static bool is_behind(candidate_t a, candidate_t b) {
  return a.key != b.key ? a.key < b.key : a.token > b.token;
}

static void replace_top(candidate_t* items, size_t count, candidate_t item) {
  size_t at = 0;
  for (size_t child = 1; child < count; at = child, child = 2 * at + 1) {
    child += child + 1 < count && is_behind(items[child + 1], items[child]);
    if (!is_behind(items[child], item)) break;
    items[at] = items[child];
  }
  items[at] = item;
}

static void admit(shortlist_t* list, candidate_t item) {
  if (list->count == list->capacity) {
    replace_top(list->items, list->count, item);
    return;
  }
  size_t at = list->count++;
  for (; at && is_behind(item, list->items[(at - 1) / 2]); at = (at - 1) / 2) {
    list->items[at] = list->items[(at - 1) / 2];
  }
  list->items[at] = item;
}

// Lists the likeliest tokens whose keys are above `floor`, in order.
static void shortlist(logits_t logits, int32_t floor, shortlist_t* list) {
  for (size_t first = 0; first < logits.count; first += BLOCK) {
    size_t end = brolly_min(first + BLOCK, logits.count);
    if (end == first + BLOCK && peak(logits, first, BLOCK) <= floor) continue;
    for (size_t token = first; token < end; token++) {
      int32_t key = peak(logits, token, 1);
      if (key <= floor) continue;
      admit(list, (candidate_t){.key = key, .token = (uint32_t)token});
      if (list->count == list->capacity) floor = list->items[0].key;
    }
  }
  for (size_t count = list->count; count > 1; count--) {
    candidate_t last = list->items[0];
    replace_top(list->items, count - 1, list->items[count - 1]);
    list->items[count - 1] = last;
  }
}

static const candidate_t* first_with_mass(const shortlist_t* list, double mass) {
  const candidate_t* item = list->items;
  while (item->mass < mass) item++;
  return item;
}

static brolly_status_t choose(const brolly_sample_desc_t* desc, logits_t logits, double draw,
                              shortlist_t* list, uint32_t* out_token) {
  int32_t floor = key_of(-INFINITY, logits.type);
  if (list->capacity == logits.count) {
    candidate_t best = {0};
    shortlist(logits, floor, &(shortlist_t){.items = &best, .capacity = 1});
    double reach = desc->temperature * log((double)logits.count / NEGLIGIBLE_SHARE);
    double least = value_of(logits, best.token) - reach;
    if (least > -FLT_MAX && least < FLT_MAX) {
      floor = (int32_t)brolly_max(floor, key_of((float)least, logits.type) - 1);
    }
  }
  shortlist(logits, floor, list);
  double largest = list->count ? value_of(logits, list->items[0].token) : NAN;
  if (!isfinite(largest)) {
    return brolly_error(BROLLY_OUT_OF_RANGE,
                        "the model's logits are not finite; if it runs in fp16, try it in fp32");
  }
  double mass = list->items[0].mass = 1;
  for (size_t i = 1; i < list->count; i++) {
    mass += exp((value_of(logits, list->items[i].token) - largest) / desc->temperature);
    list->items[i].mass = mass;
  }
  if (desc->top_p > 0) mass = first_with_mass(list, desc->top_p * mass)->mass;
  if (desc->min_p > 0) {
    double least = largest + desc->temperature * log(desc->min_p);
    size_t kept = 1;
    while (kept < list->count && value_of(logits, list->items[kept].token) >= least) kept++;
    mass = fmin(mass, list->items[kept - 1].mass);
  }
  *out_token = first_with_mass(list, draw * mass)->token;
  return NULL;
}

static bool is_share(double value) {
  return value >= 0 && value <= 1;
}

brolly_status_t brolly_sample(const brolly_sample_desc_t* desc, const void* logits, uint32_t count,
                              double draw, uint32_t* out_token) {
  if (!desc || !logits || !out_token) return brolly_refuse_call(__func__);
  *out_token = 0;
  // The struct of release 0.1.0 ends before min_p.
  brolly_sample_desc_t whole = {0};
  size_t known = desc->size < sizeof(whole) ? offsetof(brolly_sample_desc_t, min_p) : sizeof(whole);
  BROLLY_TRY(brolly_check_struct(desc, known, true));
  desc = memcpy(&whole, desc, known);
  if ((unsigned)desc->type > BROLLY_LOGITS_BFLOAT16) {
    return brolly_error(BROLLY_INVALID_ARGUMENT, "there is no logit type %d", (int)desc->type);
  }
  if (!count) return brolly_error(BROLLY_INVALID_ARGUMENT, "there are no logits");
  if (!isfinite(desc->temperature) || desc->temperature < 0 || !is_share(desc->top_p) ||
      !is_share(desc->min_p) || !is_share(draw)) {
    return brolly_error(
        BROLLY_INVALID_ARGUMENT,
        "the temperature must be 0 or more, and top-p, min-p and the draw from 0 to 1");
  }
  shortlist_t list = {.capacity = desc->top_k ? brolly_min(desc->top_k, count) : count};
  if (desc->temperature == 0) list.capacity = 1;
  list.items = malloc(list.capacity * sizeof(candidate_t));
  if (!list.items) return brolly_status_from_code(BROLLY_OUT_OF_MEMORY);
  brolly_status_t status =
      choose(desc, (logits_t){logits, count, desc->type}, draw, &list, out_token);
  free(list.items);
  return status;
}
