// This family's kernels on the CPU.
#include "kernels/arch/dialect_cpu.h"
#include "kernels/compact/boxes.h"
#include "kernels/compact/nonzero.h"
#include "kernels/compact/slices.h"

static void list_word(const brolly_positions_t* a, int64_t word) {
  for (uint32_t bits = a->words[word]; bits; bits &= bits - 1) {
    position_item(a, word * BROLLY_WORD_BITS + __builtin_ctz(bits));
  }
}

static void suppress_list(const brolly_nms_t* a, int64_t list) {
  brolly_box_t* kept = a->kept + list * a->most;
  int count = 0;
  for (int64_t at = list * a->length; at < (list + 1) * a->length; ++at) {
    a->is_kept[at] = false;
    if (count == a->most || !scores_enough(a, list, a->order[at])) continue;
    brolly_box_t box = load_box(a, list, a->order[at]);
    int rival = 0;
    while (rival < count && !boxes_overlap(box, kept[rival], a->iou_threshold)) ++rival;
    if (rival < count) continue;
    a->is_kept[at] = true;
    kept[count++] = box;
  }
}

ITEM_KERNEL(cpu_tally, brolly_tally_t, tally_item(a, item))
ITEM_KERNEL(cpu_list_positions, brolly_positions_t, list_word(a, item))
ITEM_KERNEL(cpu_merge_slices, brolly_slices_t, merge_slices_item(a, item, 0, 1))
ITEM_KERNEL(cpu_mark_changes, brolly_slices_t, mark_changes_item(a, item, 0, 1))
ITEM_KERNEL(cpu_nms, brolly_nms_t, suppress_list(a, item))
