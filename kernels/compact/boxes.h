// What non-maximum suppression asks of a box, on the CPU and on a GPU.
#ifndef BROLLY_KERNELS_COMPACT_BOXES_H_
#define BROLLY_KERNELS_COMPACT_BOXES_H_

#include "kernels/arch/element.h"
#include "kernels/compact/args.h"

DEVICE bool scores_enough(const brolly_nms_t* a, int64_t list, int64_t box) {
  return __builtin_isnan(a->score_threshold) ||
         a->scores[list * a->box_count + box] > a->score_threshold;
}

DEVICE brolly_box_t load_box(const brolly_nms_t* a, int64_t list, int64_t box) {
  const float* numbers = a->boxes + 4 * (quotient(list, a->classes) * a->box_count + box);
  brolly_box_t result;
  UNROLL for (int axis = 0; axis < 2; ++axis) {
    float first = numbers[axis];
    float second = numbers[2 + axis];
    result.low[axis] = a->has_centres ? first - 0.5f * second : (first < second ? first : second);
    result.high[axis] = a->has_centres ? first + 0.5f * second : (first < second ? second : first);
  }
  return result;
}

DEVICE float area_of(brolly_box_t box) {
  return (box.high[0] - box.low[0]) * (box.high[1] - box.low[1]);
}

// Whether the intersection over the union is above the threshold. An empty box overlaps nothing.
DEVICE bool boxes_overlap(brolly_box_t a, brolly_box_t b, float threshold) {
  brolly_box_t common;
  UNROLL for (int axis = 0; axis < 2; ++axis) {
    common.low[axis] = a.low[axis] > b.low[axis] ? a.low[axis] : b.low[axis];
    common.high[axis] = a.high[axis] < b.high[axis] ? a.high[axis] : b.high[axis];
  }
  if (!(common.high[0] > common.low[0] && common.high[1] > common.low[1])) return false;
  float intersection = area_of(common);
  return intersection / (area_of(a) + area_of(b) - intersection) > threshold;
}

#endif  // BROLLY_KERNELS_COMPACT_BOXES_H_
