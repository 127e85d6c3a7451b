// Which boxes non-maximum suppression keeps, given their order.
#include <math.h>

#include "kernels/compact/args.h"
#include "kernels/extent.h"
#include "src/prims/core/iterator.h"

static brolly_role_t role(const brolly_node_t* node, int slot) {
  (void)node;
  bool is_number = slot >= BROLLY_NMS_MOST && slot <= BROLLY_NMS_SCORE_THRESHOLD;
  return is_number ? BROLLY_ROLE_HOST : BROLLY_ROLE_DATA;
}

static float host_float(const brolly_tensor_t* tensor, float fallback) {
  return tensor ? *(const float*)tensor->data : fallback;
}

static brolly_status_t infer(const brolly_call_t* call) {
  const brolly_tensor_t* const* inputs = call->inputs;
  const brolly_shape_t* scores = &inputs[BROLLY_NMS_SCORES]->shape;
  if (scores->rank != 3) {
    return brolly_error(BROLLY_INVALID_ARGUMENT, "scores has shape %s, but must have 3 axes",
                        BROLLY_SHAPE_TEXT(scores));
  }
  BROLLY_TRY(brolly_expect_shape(inputs[BROLLY_NMS_BOXES], "boxes",
                                 (brolly_shape_t){3, {scores->dims[0], scores->dims[2], 4}}));
  BROLLY_TRY(brolly_expect_one(inputs[BROLLY_NMS_MOST], "max_output_boxes_per_class"));
  BROLLY_TRY(brolly_expect_one(inputs[BROLLY_NMS_IOU_THRESHOLD], "iou_threshold"));
  BROLLY_TRY(brolly_expect_one(inputs[BROLLY_NMS_SCORE_THRESHOLD], "score_threshold"));
  float iou = host_float(inputs[BROLLY_NMS_IOU_THRESHOLD], 0);
  if (!(iou >= 0 && iou <= 1)) {
    return brolly_error(BROLLY_INVALID_ARGUMENT, "iou_threshold is %g, but must be from 0 to 1",
                        iou);
  }
  call->outputs[0]->shape = inputs[BROLLY_NMS_ORDER]->shape;
  return NULL;
}

static brolly_status_t emit_items(brolly_emitter_t* emitter, brolly_kernel_id_t kernel,
                                  int64_t items, brolly_nms_t* nms) {
  brolly_iterator_t iterator =
      brolly_iterate(emitter, &(brolly_extent_t){{items}, 1}, (brolly_lane_rule_t){.most = 1});
  return brolly_emit_teams(emitter, &iterator, kernel, 1, nms, sizeof(*nms));
}

static int32_t count_words(int64_t boxes) {
  return (int32_t)brolly_ceil_div(boxes, BROLLY_WORD_BITS);
}

static brolly_status_t emit_rounds(brolly_emitter_t* emitter, int64_t lists, brolly_nms_t nms) {
  int64_t longest = brolly_min(nms.length, BROLLY_NMS_ROUND);
  void* candidates;
  void* counts;
  void* overlaps;
  BROLLY_TRY(
      brolly_emitter_scratch(emitter, lists * nms.length, sizeof(brolly_box_t), &candidates));
  BROLLY_TRY(brolly_emitter_scratch(emitter, lists, sizeof(int32_t), &counts));
  BROLLY_TRY(brolly_emitter_scratch(emitter, lists * longest * count_words(longest),
                                    sizeof(uint32_t), &overlaps));
  nms.candidates = candidates;
  nms.kept_counts = counts;
  nms.overlaps = overlaps;
  BROLLY_TRY(emit_items(emitter, BROLLY_KERNEL_nms_prepare, lists * nms.length, &nms));
  for (; nms.round_start < nms.length; nms.round_start += nms.round_length) {
    nms.round_length = (int32_t)brolly_min(nms.length - nms.round_start, longest);
    nms.round_words = count_words(nms.round_length);
    nms.kept_words = count_words(brolly_min(nms.round_start, nms.most));
    BROLLY_TRY(emit_items(emitter, BROLLY_KERNEL_nms_compare,
                          lists * (nms.round_words + nms.kept_words) * nms.round_length, &nms));
    brolly_grid_t grid = {.x = lists, .threads = BROLLY_NMS_ROUND};
    BROLLY_TRY(brolly_emit(emitter, BROLLY_KERNEL_nms_decide, grid, &nms, sizeof(nms)));
  }
  return NULL;
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_tensor_t* const* inputs = call->inputs;
  const int64_t* dims = call->outputs[0]->shape.dims;
  int64_t lists = dims[0] * dims[1];
  int64_t most = inputs[BROLLY_NMS_MOST] ? brolly_host_integer(inputs[BROLLY_NMS_MOST], 0) : 0;
  brolly_nms_t nms = {.boxes = inputs[BROLLY_NMS_BOXES]->data,
                      .scores = inputs[BROLLY_NMS_SCORES]->data,
                      .order = inputs[BROLLY_NMS_ORDER]->data,
                      .is_kept = call->outputs[0]->data,
                      .classes = dims[1],
                      .box_count = (int32_t)inputs[BROLLY_NMS_SCORES]->shape.dims[2],
                      .length = (int32_t)dims[2],
                      .most = (int32_t)brolly_min(brolly_max(most, 0), dims[2]),
                      .has_centres = call->node->params.boxes_have_centres,
                      .iou_threshold = host_float(inputs[BROLLY_NMS_IOU_THRESHOLD], 0),
                      .score_threshold = host_float(inputs[BROLLY_NMS_SCORE_THRESHOLD], NAN)};
  void* kept;
  BROLLY_TRY(brolly_emitter_scratch(emitter, lists * brolly_max(nms.most, 1), sizeof(brolly_box_t),
                                    &kept));
  nms.kept = kept;
  if (!brolly_emits_for_cpu(emitter)) return emit_rounds(emitter, lists, nms);
  brolly_item_kernel_t kernel = {BROLLY_KERNEL_cpu_nms, .items = lists,
                                 .elements = (int64_t)nms.length * nms.most};
  return brolly_emit_items(emitter, kernel, &nms, sizeof(nms));
}

const brolly_primitive_t brolly_primitive_nms = {.role = role, .infer = infer, .emit = emit};
