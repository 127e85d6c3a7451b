// Rotary embedding outside attention.
#include "kernels/elementwise/rotary_args.h"
#include "src/prims/core/iterator.h"

static brolly_status_t describe_streams(const brolly_call_t* call, brolly_rotary_t* rotary) {
  const brolly_rotary_params_t* params = &call->node->params.rotary;
  int64_t batch = call->inputs[BROLLY_ROTARY_X]->shape.dims[0];
  if (brolly_sectioned_pairs(params) != rotary->width / 2) {
    return brolly_error(
        BROLLY_INVALID_ARGUMENT, "mrope_section adds up to %d, but cos_cache has shape %s",
        brolly_sectioned_pairs(params), BROLLY_SHAPE_TEXT(&call->inputs[BROLLY_ROTARY_COS]->shape));
  }
  rotary->stream_stride = batch * rotary->tokens;
  rotary->sections_alternate = params->sections_alternate;
  for (int stream = 0; stream < 3; ++stream) rotary->sections[stream] = params->sections[stream];
  return brolly_expect_shape(call->inputs[BROLLY_ROTARY_POSITIONS], "position_ids",
                             (brolly_shape_t){3, {3, batch, rotary->tokens}});
}

// All but the addresses.
static brolly_status_t describe(const brolly_call_t* call, brolly_rotary_t* rotary) {
  const brolly_rotary_params_t* params = &call->node->params.rotary;
  const brolly_shape_t* x = &call->inputs[BROLLY_ROTARY_X]->shape;
  const brolly_shape_t* table = &call->inputs[BROLLY_ROTARY_COS]->shape;
  const brolly_tensor_t* positions = call->inputs[BROLLY_ROTARY_POSITIONS];
  *rotary = (brolly_rotary_t){.interleaved = params->interleaved, .heads_first = x->rank == 4};
  if (x->rank != 3 && x->rank != 4) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "the input has shape %s, but must have 3 or 4 axes", BROLLY_SHAPE_TEXT(x));
  }
  rotary->tokens = x->dims[x->rank - 2];
  bool fits = positions ? table->rank == 2 && table->dims[0] > 0
                        : table->rank == 3 && table->dims[1] == rotary->tokens &&
                              (table->dims[0] == 1 || table->dims[0] == x->dims[0]);
  if (!fits || brolly_shape_last(table) == 0) {
    return brolly_error(BROLLY_INVALID_ARGUMENT, "cos_cache has shape %s, but must be %s",
                        BROLLY_SHAPE_TEXT(table),
                        positions ? "a matrix" : "[batch, tokens, pairs]");
  }
  BROLLY_TRY(brolly_expect_shape(call->inputs[BROLLY_ROTARY_SIN], "sin_cache", *table));
  rotary->table_rows = brolly_shape_span(table, 0, table->rank - 1);
  rotary->width = 2 * brolly_shape_last(table);
  if (rotary->heads_first) {
    rotary->heads = x->dims[1];
    rotary->head_size = x->dims[3];
  } else {
    rotary->heads = params->width ? params->heads : x->dims[2] / rotary->width;
    rotary->head_size =
        params->width ? x->dims[2] / (params->heads ? params->heads : 1) : rotary->width;
  }
  if ((!rotary->heads_first && rotary->heads * rotary->head_size != x->dims[2]) ||
      rotary->width > rotary->head_size ||
      rotary->width != (params->width ? params->width : rotary->head_size)) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "an input of shape %s and a cos_cache of shape %s contradict num_heads %d "
                        "and rotary_embedding_dim %d",
                        BROLLY_SHAPE_TEXT(x), BROLLY_SHAPE_TEXT(table), params->heads,
                        params->width);
  }
  if (brolly_sectioned_pairs(params)) return describe_streams(call, rotary);
  rotary->positions_count_up = positions && positions->count == 1 && positions->shape.rank < 2;
  if (rotary->positions_count_up) return NULL;
  return brolly_expect_shape(positions, "position_ids",
                             (brolly_shape_t){2, {x->dims[0], rotary->tokens}});
}

static brolly_status_t infer(const brolly_call_t* call) {
  brolly_rotary_t rotary;
  BROLLY_TRY(describe(call, &rotary));
  return brolly_infer_same_shape(call);
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  brolly_rotary_t rotary;
  BROLLY_TRY(describe(call, &rotary));
  rotary.x = call->inputs[BROLLY_ROTARY_X]->data;
  rotary.positions = brolly_input_data(call, BROLLY_ROTARY_POSITIONS);
  rotary.cos = call->inputs[BROLLY_ROTARY_COS]->data;
  rotary.sin = call->inputs[BROLLY_ROTARY_SIN]->data;
  rotary.y = call->outputs[0]->data;
  rotary.type = call->outputs[0]->type;
  rotary.fault = call->fault;
  int head_axis = rotary.heads_first ? 2 : 1;
  brolly_extent_t extent = {
      {rotary.head_size, rotary.tokens, rotary.tokens, call->outputs[0]->shape.dims[0]}, 4};
  extent.dims[head_axis] = rotary.heads;
  rotary.iterator = brolly_iterate(emitter, &extent, (brolly_lane_rule_t){.axes = 1u << head_axis});
  return brolly_emit_iteration(emitter, &rotary.iterator, BROLLY_KERNEL_cpu_rotary,
                               BROLLY_KERNEL_rotary, 1, &rotary, sizeof(rotary));
}

const brolly_primitive_t brolly_primitive_rotary = {.infer = infer, .emit = emit};
