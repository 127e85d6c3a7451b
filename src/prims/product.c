// Products with a packed weight. The weight's family chooses the kernels.
#include "src/prims/product_family.h"
#include "src/prims/simple.h"

const brolly_product_family_t* brolly_choose_product_family(const brolly_target_t* target,
                                                            const brolly_weight_format_t* format) {
  if (target->kind == BROLLY_TARGET_CPU) return &brolly_product_cpu;
  if (brolly_product_nvidia.accepts(target, format)) return &brolly_product_nvidia;
  return &brolly_product_portable;
}

static brolly_status_t infer(const brolly_call_t* call) {
  const brolly_weight_format_t* format = &call->node->weight->format;
  const brolly_tensor_t* residual = call->inputs[BROLLY_PRODUCT_RESIDUAL];
  brolly_shape_t* shape = &call->outputs[0]->shape;
  *shape = call->inputs[BROLLY_PRODUCT_X]->shape;
  if (brolly_shape_last(shape) != format->k) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "input A has shape %s, but its last dimension must be K, which is %d",
                        BROLLY_SHAPE_TEXT(shape), format->k);
  }
  shape->dims[shape->rank - 1] = format->n;
  return residual ? brolly_shape_broadcast(shape, &residual->shape, shape) : NULL;
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_weight_t* weight = call->node->weight;
  const brolly_tensor_t* x = call->inputs[BROLLY_PRODUCT_X];
  const brolly_tensor_t* residual = call->inputs[BROLLY_PRODUCT_RESIDUAL];
  const brolly_tensor_t* y = call->outputs[0];
  brolly_product_t product = {.format = weight->format,
                              .packed = weight->packed,
                              .x = x->data,
                              .norm_weight = brolly_input_data(call, BROLLY_PRODUCT_NORM_WEIGHT),
                              .bias = brolly_input_data(call, BROLLY_PRODUCT_BIAS),
                              .y = y->data,
                              .m = x->count / weight->format.k,
                              .norm_epsilon = call->node->params.product.norm_epsilon,
                              .activation = call->node->params.product.activation};
  brolly_tensor_t own = {.count = product.m * weight->format.n, .type = y->type, .shape = x->shape};
  if (!residual || (residual->count == y->count && own.count == y->count)) {
    product.residual = brolly_input_data(call, BROLLY_PRODUCT_RESIDUAL);
    return weight->family->emit_product(emitter, &product);
  }

  // The kernels do not broadcast.
  own.shape.dims[own.shape.rank - 1] = weight->format.n;
  BROLLY_TRY(brolly_emitter_scratch(emitter, own.count, brolly_type_size(own.type), &own.data));
  product.y = own.data;
  BROLLY_TRY(weight->family->emit_product(emitter, &product));
  return brolly_emit_add(emitter, &own, residual, y);
}

const brolly_primitive_t brolly_primitive_product = {.infer = infer, .emit = emit};
