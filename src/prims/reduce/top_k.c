// The k largest or smallest elements along an axis, in order, and their indices.
#include <inttypes.h>

#include "src/prims/core/simple.h"
#include "src/prims/reduce/sort.h"
#include "src/prims/reduce/units.h"

// A list this short is sorted as it is.
#define SHORT_LIST 256
// A part of a column is at least so many times k. Longer ones would leave no neighbouring teams.
#define COLUMN_SHRINKAGE 8

static brolly_status_t infer(const brolly_call_t* call) {
  brolly_shape_t shape = call->inputs[0]->shape;
  int axis;
  BROLLY_TRY(brolly_resolve_axis(call->node->params.top_k.axis, shape.rank, &axis));
  BROLLY_TRY(brolly_expect_one(call->inputs[1], "k"));
  int64_t k = brolly_host_integer(call->inputs[1], 0);
  if (k < 0 || k > shape.dims[axis]) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "k is %" PRId64 ", but axis %d of shape %s has %" PRId64 " elements", k,
                        axis, BROLLY_SHAPE_TEXT(&shape), shape.dims[axis]);
  }
  if (shape.dims[axis] > INT32_MAX) {
    return brolly_error(BROLLY_OUT_OF_RANGE, "the axis is above brolly's limit of %d", INT32_MAX);
  }
  shape.dims[axis] = k;
  call->outputs[0]->shape = call->outputs[1]->shape = shape;
  return NULL;
}

static brolly_status_t emit_for_cpu(brolly_emitter_t* emitter, const brolly_sort_t* sort,
                                    brolly_key_order_t order) {
  void* heaps;
  BROLLY_TRY(
      brolly_emitter_scratch(emitter, sort->count * sort->k, sizeof(brolly_ranked_t), &heaps));
  brolly_cpu_top_k_t top_k = {.top_k = sort->top_k, .heaps = heaps, .order = order, .k = sort->k};
  brolly_item_kernel_t kernel = {BROLLY_KERNEL_cpu_top_k, .items = sort->count,
                                 .elements = sort->top_k.length};
  return brolly_emit_items(emitter, kernel, &top_k, sizeof(top_k));
}

// Each pass keeps the best k of each part, for as long as that at least halves the lists. The first
// also turns the elements into keys.
static brolly_status_t emit_selection(brolly_emitter_t* emitter, const brolly_sort_t* sort,
                                      brolly_key_order_t order, brolly_lists_t* out_lists) {
  brolly_select_t select = {.x = sort->top_k.x, .order = order, .k = sort->k};
  brolly_lines_t lines = {sort->count, sort->top_k.length, sort->top_k.inner};
  for (;;) {
    brolly_add_operand(&lines, select.x);
    lines.least_part_length =
        lines.inner == 1 ? lines.length : brolly_max(COLUMN_SHRINKAGE * sort->k, SHORT_LIST);
    brolly_line_plan_t plan =
        brolly_plan_lines(brolly_emitter_target(emitter), &brolly_unit_select, &lines);
    int64_t part_length = plan.division.part_length;
    int64_t full_parts = plan.division.parts - 1;
    int64_t length = full_parts * brolly_min(sort->k, part_length) +
                     brolly_min(sort->k, lines.length - full_parts * part_length);
    BROLLY_TRY(brolly_take_lists(emitter, sort, length, &select.to));
    BROLLY_TRY(brolly_emit_lines(emitter, &plan, &select, sizeof(select)));
    *out_lists = select.to;
    if (length <= brolly_max(sort->k, SHORT_LIST) || 2 * sort->k > part_length) return NULL;
    brolly_type_t type = sort->key_bytes == 8 ? BROLLY_TYPE_U64 : BROLLY_TYPE_U32;
    select.x = (brolly_operand_t){select.to.keys, type, sort->key_bytes};
    select.indices = select.to.indices;
    select.order = brolly_key_order(type, false);
    lines = (brolly_lines_t){sort->count, length, 1};
  }
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_tensor_t* x = call->inputs[0];
  int axis = brolly_wrap_axis(call->node->params.top_k.axis, x->shape.rank);
  brolly_lines_t lines = brolly_lines_along(&x->shape, axis, axis + 1);
  brolly_sort_t sort = {.count = lines.count,
                        .key_bytes = x->type == BROLLY_TYPE_I64 ? 8 : 4,
                        .k = call->outputs[0]->shape.dims[axis],
                        .top_k = {brolly_operand(x), call->outputs[0]->data, call->outputs[1]->data,
                                  lines.length, lines.inner}};
  brolly_key_order_t order = brolly_key_order(x->type, !call->node->params.top_k.largest_first);
  if (brolly_emitter_target(emitter)->kind == BROLLY_TARGET_CPU) {
    return emit_for_cpu(emitter, &sort, order);
  }
  brolly_lists_t lists;
  BROLLY_TRY(emit_selection(emitter, &sort, order, &lists));
  return brolly_emit_sort(emitter, &sort, &lists);
}

const brolly_primitive_t brolly_primitive_top_k = {
    .role = brolly_role_rest_on_host, .infer = infer, .emit = emit};
