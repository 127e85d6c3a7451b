// One item of the random kernels.
#ifndef BROLLY_KERNELS_RANDOM_ITEMS_H_
#define BROLLY_KERNELS_RANDOM_ITEMS_H_

#include "kernels/elementwise/functions.h"
#include "kernels/random/args.h"

// Philox4x32-10, the counter-based generator of Salmon, Moraes, Dror and Shaw.
DEVICE void philox(uint64_t key, uint64_t low, uint64_t high, uint32_t* out_words) {
  uint32_t words[] = {(uint32_t)low, (uint32_t)(low >> 32), (uint32_t)high, (uint32_t)(high >> 32)};
  UNROLL for (uint32_t round = 0; round < 10; ++round) {
    uint64_t first = (uint64_t)0xD2511F53u * words[0];
    uint64_t second = (uint64_t)0xCD9E8D57u * words[2];
    words[0] = (uint32_t)(second >> 32) ^ words[1] ^ ((uint32_t)key + round * 0x9E3779B9u);
    words[1] = (uint32_t)second;
    words[2] = (uint32_t)(first >> 32) ^ words[3] ^ ((uint32_t)(key >> 32) + round * 0xBB67AE85u);
    words[3] = (uint32_t)first;
  }
  UNROLL for (int i = 0; i < 4; ++i) out_words[i] = words[i];
}

// In [0, 1).
DEVICE float fraction_of(uint32_t word) {
  return (float)(word >> 8) * 0x1p-24f;
}

// Box and Muller's transform. All 32 bits go into the radius, whose tail then reaches 6.7.
DEVICE void make_normal_pair(const brolly_random_t* a, const uint32_t* words, float* out_values) {
  float radius = __builtin_sqrtf(-2.0f * logarithm(((float)words[0] + 0.5f) * 0x1p-32f));
  UNROLL for (int i = 0; i < 2; ++i) {
    float side = radius * sine(6.28318531f * fraction_of(words[1]), i);
    out_values[i] = a->parameters[0] + a->parameters[1] * side;
  }
}

// What would round to the upper bound wraps around to the lower.
DEVICE float make_uniform(const brolly_random_t* a, uint32_t word) {
  float low = a->parameters[0];
  float high = a->parameters[1];
  // Two products, since the bounds' difference may overflow.
  float value = (low - low * fraction_of(word)) + high * fraction_of(word);
  bool is_outside = round_float(a->type, value) >= high || value < low;
  return low <= high && is_outside ? low : value;
}

DEVICE void random_item(const brolly_random_t* a, int64_t item) {
  enum { COUNT = BROLLY_RANDOM_LANES };
  uint32_t words[COUNT];
  UNROLL for (int i = 0; i < COUNT; i += 4) {
    philox(a->key, (uint64_t)(item * COUNT + i) / 4, a->draw, &words[i]);
  }
  float values[COUNT];
  if (a->is_normal) {
    UNROLL for (int i = 0; i < COUNT; i += 2) make_normal_pair(a, &words[i], &values[i]);
  } else {
    UNROLL for (int i = 0; i < COUNT; ++i) values[i] = make_uniform(a, words[i]);
  }
  int64_t left = a->count - item * COUNT;
  store_floats(values, left < COUNT ? (int)left : COUNT, a->y, a->type, item * COUNT);
}

// The first class whose cumulative sum exceeds `target`, or else the last.
DEVICE int64_t find_class(const float* cumulative, int64_t classes, float target) {
  int64_t low = 0;
  for (int64_t high = classes - 1; low < high;) {
    int64_t middle = (low + high) / 2;
    if (cumulative[middle] > target) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

DEVICE void choose_class_item(const brolly_choose_class_t* a, int64_t item) {
  int64_t row = quotient(item, a->samples) * a->classes;
  const float* sums = a->cumulative + row;
  int64_t chosen = find_class(sums, a->classes, a->fractions[item] * sums[a->classes - 1]);
  // The rounding of a parallel sum can give a sliver to a class that cannot occur. The first that
  // can takes it.
  if (a->probabilities[row + chosen] == 0) chosen = find_class(sums, a->classes, 0);
  store_integer(a->y, (brolly_type_t)a->type, item, chosen);
}

#endif  // BROLLY_KERNELS_RANDOM_ITEMS_H_
