// Random tensors. The number of the draw is a value on the host that changes in every run, so the
// plan emits the launch anew and patches it into its graph, as it would for a new shape.
#include "kernels/random/args.h"
#include "src/base/checked.h"
#include "src/prims/core/simple.h"

static brolly_status_t infer_draw(const brolly_call_t* call) {
  call->outputs[0]->shape = (brolly_shape_t){0};
  return NULL;
}

// The plan does the counting, since emitting has no effects.
const brolly_primitive_t brolly_primitive_draw = {.infer = infer_draw, .runs_on_host = true};

static brolly_status_t infer_random(const brolly_call_t* call) {
  return brolly_host_shape(call->inputs[0], &call->outputs[0]->shape);
}

static brolly_status_t emit_random(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_random_params_t* params = &call->node->params.random;
  const brolly_tensor_t* y = call->outputs[0];
  brolly_random_t random = {.y = y->data,
                            .count = y->count,
                            .key = params->key,
                            .draw = (uint64_t)brolly_host_integer(call->inputs[1], 0),
                            .parameters = {params->parameters[0], params->parameters[1]},
                            .type = y->type,
                            .is_normal = params->is_normal};
  brolly_item_kernel_t kernel = {BROLLY_KERNEL_cpu_draw_random, BROLLY_KERNEL_draw_random,
                                 .items = brolly_ceil_div(y->count, BROLLY_RANDOM_LANES),
                                 .elements = BROLLY_RANDOM_LANES};
  return brolly_emit_items(emitter, kernel, &random, sizeof(random));
}

const brolly_primitive_t brolly_primitive_random = {
    .role = brolly_role_all_on_host, .infer = infer_random, .emit = emit_random};

static brolly_status_t infer_class(const brolly_call_t* call) {
  const brolly_shape_t* classes = &call->inputs[1]->shape;
  if (classes->rank != 2 || classes->dims[1] == 0) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "the input has shape %s, but must be [batch, classes] with a class or more",
                        BROLLY_SHAPE_TEXT(classes));
  }
  return brolly_infer_same_shape(call);
}

static brolly_status_t emit_class(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_tensor_t* y = call->outputs[0];
  brolly_choose_class_t choice = {.fractions = call->inputs[0]->data,
                                  .probabilities = call->inputs[1]->data,
                                  .cumulative = call->inputs[2]->data,
                                  .y = y->data,
                                  .samples = y->shape.dims[1],
                                  .classes = call->inputs[1]->shape.dims[1],
                                  .type = y->type};
  brolly_item_kernel_t kernel = {BROLLY_KERNEL_cpu_choose_class, BROLLY_KERNEL_choose_class,
                                 .items = y->count};
  return brolly_emit_items(emitter, kernel, &choice, sizeof(choice));
}

const brolly_primitive_t brolly_primitive_choose_class = {.infer = infer_class, .emit = emit_class};
