#include "src/prims/image/filter.h"

#include "src/base/checked.h"
#include "src/prims/core/simple.h"
#include "src/prims/integer/packing.h"

brolly_pack_filter_t brolly_filter_layout(const brolly_target_t* target,
                                          const brolly_filter_t* filter) {
  brolly_pack_filter_t pack = {
      .filter = *filter, .panel_rows = 1, .run = brolly_filter_run(filter), .y_type = filter->type};
  int32_t alignment = 1;
  if (brolly_filter_is_depthwise(filter)) {
    // One panel of all the channels, whose taps are one run, in their own order.
    pack.run = filter->size[0] * filter->size[1] * filter->size[2];
    pack.filter = (brolly_filter_t){1, filter->groups, 1, {1, 1, pack.run}, .type = filter->type};
    pack.panel_rows = filter->groups;
  } else if (target->kind == BROLLY_TARGET_CPU) {
    pack.panel_rows = BROLLY_CPU_FILTER_ROWS;
    pack.y_type = BROLLY_TYPE_F32;
  } else {
    alignment = BROLLY_FILTER_DEPTH_ALIGNMENT;
  }
  pack.panels = (int32_t)brolly_ceil_div(pack.filter.outputs, pack.panel_rows);
  pack.depth =
      (int32_t)brolly_ceil_div((int64_t)pack.filter.size[1] * pack.run, alignment) * alignment;
  return pack;
}

static int64_t packed_count(const brolly_pack_filter_t* pack) {
  return (int64_t)pack->filter.groups * pack->panels * pack->panel_rows * pack->depth;
}

int64_t brolly_packed_filter_bytes(const brolly_target_t* target, const brolly_filter_t* filter) {
  if (brolly_type_is_byte(filter->type)) return brolly_packed_codes_bytes(target, filter);
  brolly_pack_filter_t pack = brolly_filter_layout(target, filter);
  return packed_count(&pack) * brolly_type_size(pack.y_type);
}

brolly_status_t brolly_emit_pack_filter(brolly_emitter_t* emitter, const brolly_filter_t* filter,
                                        const void* source, const float* factors, void* packed) {
  if (brolly_type_is_byte(filter->type)) {
    return brolly_emit_pack_codes(emitter, filter, source, packed);
  }
  brolly_pack_filter_t pack = brolly_filter_layout(emitter->target, filter);
  pack.x = source;
  pack.factors = factors;
  pack.y = packed;
  brolly_item_kernel_t kernel = {BROLLY_KERNEL_cpu_pack_filter, BROLLY_KERNEL_pack_filter,
                                 .items = packed_count(&pack)};
  return brolly_emit_items(emitter, kernel, &pack, sizeof(pack));
}
