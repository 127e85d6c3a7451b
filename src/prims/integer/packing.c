#include "src/prims/integer/packing.h"

#include "kernels/gemm/cpu_args.h"
#include "src/base/checked.h"
#include "src/prims/core/simple.h"

static int64_t count_pieces(const brolly_pack_codes_t* pack) {
  return (int64_t)pack->filter.groups * pack->panels * pack->panel_lines *
         (pack->depth / BROLLY_CODE_PIECE);
}

// All but the work and the addresses.
static brolly_pack_codes_t lay_out(const brolly_target_t* target, const brolly_filter_t* filter) {
  brolly_pack_codes_t pack = {.filter = *filter, .panel_lines = 1};
  if (brolly_codes_are_depthwise(filter)) {
    // One matrix, with a line of all the channels for each tap.
    int32_t taps = filter->size[0] * filter->size[1] * filter->size[2];
    pack.filter = (brolly_filter_t){1, taps, filter->groups, {1, 1, 1}, 1, .type = filter->type};
  } else if (target->kind == BROLLY_TARGET_CPU) {
    pack.panel_lines = BROLLY_PANEL_LANES;
  }
  const int32_t* size = pack.filter.size;
  int64_t used = (int64_t)size[0] * size[2] * pack.filter.inputs;
  pack.run = (int32_t)brolly_ceil_div(used, BROLLY_CODE_PIECE) * BROLLY_CODE_PIECE;
  pack.depth = size[1] * pack.run;
  pack.panels = (int32_t)brolly_ceil_div(pack.filter.outputs, pack.panel_lines);
  return pack;
}

static brolly_pack_codes_t lay_out_at(const brolly_target_t* target, const brolly_filter_t* filter,
                                      void* packed) {
  brolly_pack_codes_t pack = lay_out(target, filter);
  pack.y = packed;
  pack.sums = brolly_offset(packed, count_pieces(&pack) * BROLLY_CODE_PIECE);
  return pack;
}

int64_t brolly_packed_codes_bytes(const brolly_target_t* target, const brolly_filter_t* filter) {
  brolly_pack_codes_t pack = lay_out(target, filter);
  return count_pieces(&pack) * BROLLY_CODE_PIECE +
         (int64_t)pack.filter.groups * pack.filter.outputs * (int64_t)sizeof(*pack.sums);
}

brolly_status_t brolly_emit_pack_codes(brolly_emitter_t* emitter, const brolly_filter_t* filter,
                                       const void* source, void* packed) {
  brolly_pack_codes_t pack = lay_out_at(emitter->target, filter, packed);
  if (count_pieces(&pack) == 0) return NULL;
  pack.x = source;
  brolly_item_kernel_t pieces = {BROLLY_KERNEL_cpu_pack_codes, BROLLY_KERNEL_pack_codes,
                                 .items = count_pieces(&pack), .elements = BROLLY_CODE_PIECE};
  BROLLY_TRY(brolly_emit_items(emitter, pieces, &pack, sizeof(pack)));
  if (brolly_codes_are_depthwise(filter)) return NULL;
  brolly_item_kernel_t sums = {BROLLY_KERNEL_cpu_sum_codes, BROLLY_KERNEL_sum_codes,
                               .items = (int64_t)filter->groups * filter->outputs *
                                        brolly_ceil_div(pack.depth, BROLLY_SUMMED_CODES),
                               .elements = BROLLY_SUMMED_CODES};
  return brolly_emit_items(emitter, sums, &pack, sizeof(pack));
}

brolly_status_t brolly_bind_packed_codes(brolly_emitter_t* emitter, const brolly_call_t* call,
                                         const brolly_filter_t* filter,
                                         brolly_pack_codes_t* out_packed) {
  void* source = call->inputs[BROLLY_INTEGER_B]->data;
  void* packed = source;
  if (!call->node->inputs[BROLLY_INTEGER_B]->packing) {
    int64_t bytes = brolly_packed_codes_bytes(emitter->target, filter);
    BROLLY_TRY(brolly_emitter_scratch(emitter, bytes, 1, &packed));
    BROLLY_TRY(brolly_emit_pack_codes(emitter, filter, source, packed));
  }
  *out_packed = lay_out_at(emitter->target, filter, packed);
  return NULL;
}
