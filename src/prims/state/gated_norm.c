// An RMS norm of each group of elements, times the activation of a gate.
#include "src/base/checked.h"
#include "src/prims/core/selector.h"
#include "src/prims/core/simple.h"
#include "src/prims/core/vector_cpu.h"
#include "src/prims/state/state.h"

// A thread waits for each of its pieces twice, and a block's threads also wait for each other.
#define PIECE_CYCLES 1000.0
#define BARRIER_CYCLES 100.0

brolly_status_t brolly_check_gated_norm(const brolly_tensor_t* weight, const brolly_tensor_t* gate,
                                        int64_t count) {
  int64_t row = brolly_shape_last(&gate->shape);
  if (row > BROLLY_MAX_STATE_WIDTH || count / brolly_max(weight->count, 1) > INT32_MAX) {
    return brolly_error(BROLLY_OUT_OF_RANGE,
                        "rows of more than %d elements, or more than %d groups, are not supported",
                        BROLLY_MAX_STATE_WIDTH, INT32_MAX);
  }
  if (weight->shape.rank == 1 && weight->count > 0 && row >= 0 && row % weight->count == 0 &&
      gate->count == count) {
    return NULL;
  }
  return brolly_error(BROLLY_INVALID_ARGUMENT,
                      "the gate has shape %s and the scale %s, but the gate must be shaped like X, "
                      "and the scale be a vector that divides its rows",
                      BROLLY_SHAPE_TEXT(&gate->shape), BROLLY_SHAPE_TEXT(&weight->shape));
}

brolly_status_t brolly_bind_gated_norm(brolly_emitter_t* emitter, const brolly_tensor_t* weight,
                                       const brolly_tensor_t* gate,
                                       brolly_gated_norm_params_t params,
                                       brolly_gated_norm_t* out_norm) {
  int64_t row = brolly_shape_last(&gate->shape);
  *out_norm = (brolly_gated_norm_t){.weight = weight->data,
                                    .groups = gate->count / weight->count,
                                    .groups_a_row = (int32_t)(row / weight->count),
                                    .width = (int32_t)weight->count,
                                    .epsilon = params.epsilon,
                                    .type = gate->type,
                                    .gate_is_silu = params.gate_is_silu};
  return brolly_bind_rows(emitter, gate, gate->count / row, &out_norm->gate);
}

brolly_status_t brolly_emit_gated_norm(brolly_emitter_t* emitter, const brolly_gated_norm_t* norm) {
  const brolly_target_t* target = emitter->target;
  int64_t group_bytes = 3 * (int64_t)norm->width * brolly_type_size(norm->type);
  if (brolly_emits_for_cpu(emitter)) {
    return brolly_emit(emitter, brolly_simd_kernel(target, BROLLY_KERNEL_cpu_gated_norm_portable),
                       (brolly_grid_t){brolly_cpu_blocks(target, norm->groups, group_bytes)}, norm,
                       sizeof(*norm));
  }
  static const struct {
    brolly_kernel_id_t kernel;
    int64_t sharers;
  } candidates[] = {
#define ROW(name, chips, sharers) {BROLLY_KERNEL_##name, sharers},
#include "kernels/state/gated_norm.inc"
#undef ROW
  };
  brolly_selector_t selector = {target};
  brolly_grid_t grid = {.threads = BROLLY_PORTABLE_THREADS};
  for (size_t index = 0; index < BROLLY_COUNT_OF(candidates); ++index) {
    int64_t sharers = candidates[index].sharers;
    brolly_cost_t cost = {
        .blocks = brolly_ceil_div(norm->groups, grid.threads / sharers),
        .resident = 4,
        .latency = PIECE_CYCLES * (double)brolly_ceil_div(norm->width, sharers * BROLLY_PIECE) +
                   (sharers == grid.threads ? BARRIER_CYCLES : 0),
        .bytes = (double)norm->groups * (double)group_bytes};
    if (brolly_offer(&selector, candidates[index].kernel, cost)) grid.x = cost.blocks;
  }
  BROLLY_TRY(brolly_check_choice(&selector, "a gated norm"));
  return brolly_emit(emitter, selector.kernel, grid, norm, sizeof(*norm));
}

static brolly_role_t role(const brolly_node_t* node, int slot) {
  (void)node;
  return slot == BROLLY_GATED_NORM_GATE ? BROLLY_ROLE_STRIDED : BROLLY_ROLE_DATA;
}

static brolly_status_t infer(const brolly_call_t* call) {
  const brolly_tensor_t* x = call->inputs[BROLLY_GATED_NORM_X];
  const brolly_tensor_t* gate = call->inputs[BROLLY_GATED_NORM_GATE];
  BROLLY_TRY(brolly_expect_shape(gate, "gate", x->shape));
  BROLLY_TRY(brolly_check_gated_norm(call->inputs[BROLLY_GATED_NORM_WEIGHT], gate, x->count));
  return brolly_infer_same_shape(call);
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  brolly_gated_norm_t norm;
  BROLLY_TRY(brolly_bind_gated_norm(emitter, call->inputs[BROLLY_GATED_NORM_WEIGHT],
                                    call->inputs[BROLLY_GATED_NORM_GATE],
                                    call->node->params.gated_norm, &norm));
  norm.x = call->inputs[BROLLY_GATED_NORM_X]->data;
  norm.y = call->outputs[0]->data;
  return brolly_emit_gated_norm(emitter, &norm);
}

const brolly_primitive_t brolly_primitive_gated_norm = {.role = role, .infer = infer, .emit = emit};
