// The kernels behind operators whose results have a length that depends on their data.
#ifndef BROLLY_KERNELS_COMPACT_ARGS_H_
#define BROLLY_KERNELS_COMPACT_ARGS_H_

#include "kernels/iterator.h"

#define BROLLY_WORD_BITS 32

// Packs bools into words of bits, and counts those of each word. An item is a word.
typedef struct brolly_tally_t {
  brolly_work_t work;
  const uint8_t* mask;
  uint32_t* words;
  int64_t* counts;
  int64_t length;
} brolly_tally_t;

// Lists the coordinates of the set bits, in order. An item is a word on the CPU and a bit on a GPU.
typedef struct brolly_positions_t {
  brolly_work_t work;
  const uint32_t* words;
  const int64_t* ends;  // the running sum of the counts
  int64_t* y;           // [rank, total]
  int64_t total;
  int64_t rank;
  brolly_long_divisor_t dims[BROLLY_MAX_RANK];
} brolly_positions_t;

// Compares the slices of [outer, count, inner] along its middle axis, as words in a dictionary are.
// An item is a slice.
typedef struct brolly_slices_t {
  brolly_work_t work;
  const void* x;
  const int64_t* order;  // NULL for the one that they have
  void* y;
  int64_t width;  // outer times inner
  int64_t run;    // a merge joins pairs of sorted runs of this length, a power of two
  int64_t type;   // a brolly_type_t
  brolly_long_divisor_t inner;
} brolly_slices_t;

// A GPU decides on so many candidates of each list in a round of two launches.
#define BROLLY_NMS_ROUND 1024

typedef struct __attribute__((aligned(16))) brolly_box_t {
  float low[2];
  float high[2];
} brolly_box_t;

// Non-maximum suppression. There is a list of `length` candidates for each image and class.
typedef struct brolly_nms_t {
  brolly_work_t work;
  const float* boxes;    // [images, box_count, 4]
  const float* scores;   // [lists, box_count]
  const int64_t* order;  // [lists, length]: the boxes by falling score
  uint8_t* is_kept;      // [lists, length]; until its round ends, whether a candidate still may be
  brolly_box_t* candidates;  // [lists, length], on a GPU
  brolly_box_t* kept;        // [lists, most]
  int32_t* kept_counts;      // [lists], on a GPU
  // [lists, words of a round, candidates of a round]: the earlier ones of the round that overlap.
  uint32_t* overlaps;
  int64_t classes;
  int32_t box_count;
  int32_t length;
  int32_t most;  // that a list may keep; no more than its length
  int32_t has_centres;
  float iou_threshold;
  float score_threshold;  // NaN for none
  int32_t round_start;
  int32_t round_length;
  int32_t round_words;
  int32_t kept_words;  // enough for what the earlier rounds have kept
} brolly_nms_t;

#endif  // BROLLY_KERNELS_COMPACT_ARGS_H_
