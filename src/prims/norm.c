// RMS norm over the last axis, alone or of a sum.
#include "src/prims/norm.h"

#include "src/prims/simple.h"

static brolly_status_t check_weight(const brolly_tensor_t* weight, const brolly_shape_t* shape) {
  if (!weight) return NULL;
  int64_t width = brolly_shape_last(shape);
  if (weight->count == width && brolly_shape_last(&weight->shape) == width) return NULL;
  return brolly_error(BROLLY_INVALID_ARGUMENT,
                      "a scale of shape %s does not fit an input of shape %s",
                      BROLLY_SHAPE_TEXT(&weight->shape), BROLLY_SHAPE_TEXT(shape));
}

brolly_status_t brolly_infer_norm(const brolly_call_t* call) {
  const brolly_tensor_t* skip = call->inputs[BROLLY_NORM_SKIP];
  brolly_shape_t* shape = &call->outputs[0]->shape;
  *shape = call->inputs[BROLLY_NORM_X]->shape;
  BROLLY_TRY(check_weight(call->inputs[BROLLY_NORM_INNER_WEIGHT], shape));
  if (skip) {
    BROLLY_TRY(brolly_shape_broadcast(shape, &skip->shape, shape));
    call->outputs[1]->shape = *shape;
  }
  return check_weight(call->inputs[BROLLY_NORM_WEIGHT], shape);
}

static brolly_operand_t operand(const brolly_tensor_t* tensor) {
  return tensor ? (brolly_operand_t){tensor->data, tensor->type} : (brolly_operand_t){0};
}

static brolly_norm_t plain_norm(const brolly_tensor_t* x, const brolly_tensor_t* weight,
                                float epsilon, const brolly_tensor_t* y) {
  return (brolly_norm_t){.x = operand(x),
                         .weight = operand(weight),
                         .y = operand(y),
                         .width = weight->count,
                         .epsilon = epsilon};
}

static bool has_constant_weights(const brolly_node_t* node) {
  const brolly_value_t* inner = node->inputs[BROLLY_NORM_INNER_WEIGHT];
  return node->inputs[BROLLY_NORM_WEIGHT]->is_constant && (!inner || inner->is_constant);
}

static brolly_status_t launch(brolly_emitter_t* emitter, const brolly_node_t* node,
                              brolly_norm_t norm, int64_t count) {
  brolly_item_kernel_t kernel =
      brolly_row_kernel(emitter, BROLLY_KERNEL_cpu_norm, BROLLY_KERNEL_norm_by_wave,
                        BROLLY_KERNEL_norm_by_block, count / norm.width, norm.width);
  if (kernel.gpu == BROLLY_KERNEL_norm_by_block && kernel.items <= emitter->target->processors &&
      norm.width <= BROLLY_HELD_NORM_PARTS * BROLLY_SIMPLE_THREADS * BROLLY_GPU_LANES &&
      has_constant_weights(node)) {
    kernel.gpu = BROLLY_KERNEL_norm_held;
  }
  return brolly_emit_items(emitter, kernel, &norm, sizeof(norm));
}

// The kernel does not broadcast, so such a sum is made by launches of its own.
static brolly_status_t emit_broadcast_sum(brolly_emitter_t* emitter, const brolly_call_t* call,
                                          float epsilon) {
  const brolly_tensor_t* x = call->inputs[BROLLY_NORM_X];
  const brolly_tensor_t* weight = call->inputs[BROLLY_NORM_INNER_WEIGHT];
  brolly_tensor_t addend = *x;
  if (weight) {
    addend.type = BROLLY_TYPE_F32;
    BROLLY_TRY(brolly_emitter_scratch(emitter, x->count, sizeof(float), &addend.data));
    BROLLY_TRY(launch(emitter, call->node, plain_norm(x, weight, epsilon, &addend), x->count));
  }
  return brolly_emit_add(emitter, &addend, call->inputs[BROLLY_NORM_SKIP], call->outputs[1]);
}

brolly_status_t brolly_emit_norm(brolly_emitter_t* emitter, const brolly_call_t* call,
                                 const brolly_norm_params_t* params, const brolly_tensor_t* y) {
  const brolly_tensor_t* x = call->inputs[BROLLY_NORM_X];
  const brolly_tensor_t* skip = call->inputs[BROLLY_NORM_SKIP];
  brolly_norm_t norm = plain_norm(x, call->inputs[BROLLY_NORM_WEIGHT], params->epsilon, y);
  if (skip && (x->count != y->count || skip->count != y->count)) {
    BROLLY_TRY(emit_broadcast_sum(emitter, call, params->inner_epsilon));
    norm.x = operand(call->outputs[1]);
  } else if (skip) {
    norm.inner_weight = operand(call->inputs[BROLLY_NORM_INNER_WEIGHT]);
    norm.inner_epsilon = params->inner_epsilon;
    norm.skip = operand(skip);
    norm.sum = operand(call->outputs[1]);
  }
  return launch(emitter, call->node, norm, y->count);
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  return brolly_emit_norm(emitter, call, &call->node->params.norm, call->outputs[0]);
}

const brolly_primitive_t brolly_primitive_norm = {.infer = brolly_infer_norm, .emit = emit};
