// The steps around the experts' products, on the CPU or a GPU. Where a function takes a thread, all
// `threads` of a block call it, and on the CPU that is one.
#ifndef BROLLY_KERNELS_EXPERTS_ROUTING_H_
#define BROLLY_KERNELS_EXPERTS_ROUTING_H_

#include "kernels/arch/element.h"
#include "kernels/experts/args.h"

// Orders all floats, with NaN the largest and the two zeros equal. One more still fits.
DEVICE int32_t key_of_logit(float logit) {
  if (__builtin_isnan(logit)) return INT32_MAX - 1;
  int32_t magnitude = (int32_t)(bits_from_float(logit) & 0x7fffffff);
  return logit < 0 ? -magnitude : magnitude;
}

// An expert's rank is the number that come before it. Ranks are distinct whatever the logits, so
// each choice is written once. `keys` is shared memory for two words an expert, and one more.
//
// Most experts have k before them among the first few. The others are listed, in any order, and
// ranked among themselves, since whatever comes before one of them is listed too.
DEVICE void route_token(const brolly_route_t* a, int64_t token, int thread, int threads,
                        int32_t* keys) {
  enum { FIRST_FEW = 48 };
  int64_t start = token * a->experts;
  int32_t* listed = keys + a->experts;
  int32_t* listed_count = listed + a->experts;
  if (thread == 0) *listed_count = 0;
  brolly_choice_t* choices = a->choices + token * a->k;
  float top = -__builtin_inff();
  for (int e = thread; e < a->experts; e += threads) {
    float logit = load_float(a->logits, a->type, start + e);
    keys[e] = key_of_logit(logit);
    top = logit > top ? logit : top;
  }
  top = max_over_threads(top, threads);
  int few = a->experts < FIRST_FEW ? a->experts : FIRST_FEW;
  for (int e = thread; e < a->experts; e += threads) {
    int32_t key = keys[e];
    int rank = 0;
    for (int other = 0; other < few; ++other) rank += keys[other] + (other < e) > key;
    if (rank < a->k) listed[count_one(listed_count)] = e;
  }
  block_barrier();
  int count = *listed_count;
  float total = 0;
  for (int e = thread; e < a->experts; e += threads) {
    float weight = a->weights ? load_float(a->weights, a->type, start + e)
                              : fast_exp(load_float(a->logits, a->type, start + e) - top);
    int32_t key = keys[e];
    int rank = 0;
    for (int i = 0; i < count; ++i) rank += keys[listed[i]] + (listed[i] < e) > key;
    if (rank < a->k) {
      choices[rank].expert = e;
      choices[rank].weight = weight;
    }
    if (rank < a->k || !a->normalises) total += weight;
  }
  if (a->weights && !a->normalises) return;
  total = sum_over_threads(total, threads);
  for (int i = thread; i < a->k; i += threads) {
    choices[i].weight = total == 0 ? 0 : choices[i].weight / total;
  }
}

DEVICE int32_t count_groups(const brolly_sort_choices_t* a, int32_t rows) {
  rows += a->group_rows.value - 1;
  brolly_take_digit(&rows, a->group_rows);
  return rows;
}

// One block sorts, so each of its threads loads so many choices at once.
enum { CHOICES_AT_ONCE = 8 };

// Those from `first` on, `step` apart. The last choice stands in for any past it.
DEVICE void load_experts(const brolly_sort_choices_t* a, int first, int step, int32_t* experts) {
  UNROLL for (int i = 0; i < CHOICES_AT_ONCE; ++i) {
    experts[i] = a->choices[i * step < a->count - first ? first + i * step : a->count - 1].expert;
  }
}

// A counting sort. `counts` is shared memory for two words an expert.
DEVICE void sort_choices(const brolly_sort_choices_t* a, int thread, int threads, int32_t* counts) {
  int32_t* next_rows = counts + a->experts;
  for (int e = thread; e < a->experts; e += threads) counts[e] = 0;
  block_barrier();
  int32_t experts[CHOICES_AT_ONCE];
  for (int first = thread; first < a->count; first += CHOICES_AT_ONCE * threads) {
    load_experts(a, first, threads, experts);
    UNROLL for (int i = 0; i < CHOICES_AT_ONCE; ++i) {
      if (i * threads < a->count - first) count_one(&counts[experts[i]]);
    }
  }
  block_barrier();
  int32_t row = 0;
  int32_t group = 0;
  for (int e = thread, earlier = 0; e < a->experts; e += threads) {
    for (; earlier < e; ++earlier) {
      row += counts[earlier];
      group += count_groups(a, counts[earlier]);
    }
    next_rows[e] = row;
    int32_t end = row + counts[e];
    int32_t at = group;
    for (int32_t first = row; first < end; first += a->group_rows.value) {
      brolly_group_t made = {e, first,
                             end - first < a->group_rows.value ? end : first + a->group_rows.value};
      a->groups[at++] = made;
    }
    if (e == a->experts - 1) *a->group_count = at;
  }
  block_barrier();
  for (int first = thread; first < a->count; first += CHOICES_AT_ONCE * threads) {
    load_experts(a, first, threads, experts);
    UNROLL for (int i = 0; i < CHOICES_AT_ONCE; ++i) {
      if (i * threads >= a->count - first) break;
      int32_t choice = first + i * threads;
      int32_t token = choice;
      brolly_take_digit(&token, a->k);
      row = count_one(&next_rows[experts[i]]);
      a->rows[choice] = row;
      a->tokens[row] = token;
    }
  }
}

DEVICE void gather_item(const brolly_move_rows_t* a, int64_t item) {
  int64_t row_items = (a->width + LANES - 1) / LANES;
  int64_t row = quotient(item, row_items);
  int64_t column = (item - row * row_items) * LANES;
  int count = lanes_within(((a->width + BROLLY_PIECE - 1) & -BROLLY_PIECE) - column);
  float values[LANES];
  FOR_LANES(i, count) values[i] = 0;
  load_floats(values, lanes_within(a->width - column), a->x, a->type,
              (int64_t)a->indices[row] * a->width + column);
  store_floats(values, count, a->y, a->type, row * a->pitch + column);
}

DEVICE void combine_item(const brolly_move_rows_t* a, int64_t item) {
  int64_t token_items = (a->width + LANES - 1) / LANES;
  int64_t token = quotient(item, token_items);
  int64_t column = (item - token * token_items) * LANES;
  int count = lanes_within(a->width - column);
  float sums[LANES];
  FOR_LANES(i, count) sums[i] = 0;
  for (int64_t choice = token * a->k; choice < (token + 1) * a->k; ++choice) {
    float values[LANES];
    float weight = a->choices[choice].weight;
    load_floats(values, count, a->x, a->type, (int64_t)a->indices[choice] * a->pitch + column);
    // NOLINTNEXTLINE(clang-analyzer-core.*): it loses track of how many lanes were loaded.
    FOR_LANES(i, count) sums[i] += weight * values[i];
  }
  store_floats(sums, count, a->y, a->type, token * a->width + column);
}

#endif  // BROLLY_KERNELS_EXPERTS_ROUTING_H_
