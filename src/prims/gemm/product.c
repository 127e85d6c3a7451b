// Products with a packed weight. The weight's family chooses the kernels.
#include "src/prims/core/simple.h"
#include "src/prims/gemm/product_family.h"
#include "src/prims/gemm/steps.h"
#include "src/prims/reduce/norm.h"

const brolly_product_family_t* brolly_choose_product_family(const brolly_target_t* target,
                                                            const brolly_weight_format_t* format) {
  if (target->kind == BROLLY_TARGET_CPU) return &brolly_product_cpu;
  if (brolly_product_fragments.accepts(target, format)) return &brolly_product_fragments;
  return &brolly_product_row_major;
}

static brolly_status_t infer(const brolly_call_t* call) {
  const brolly_weight_format_t* format = &call->node->weight->format;
  const brolly_tensor_t* residual = call->inputs[BROLLY_PRODUCT_RESIDUAL];
  brolly_shape_t* shape = &call->outputs[0]->shape;
  *shape = call->inputs[BROLLY_PRODUCT_X]->shape;
  if (call->inputs[BROLLY_PRODUCT_SKIP]) BROLLY_TRY(brolly_infer_norm(call));
  if (brolly_shape_last(shape) != format->k) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "input A has shape %s, but its last dimension must be K, which is %d",
                        BROLLY_SHAPE_TEXT(shape), format->k);
  }
  shape->dims[shape->rank - 1] = format->n;
  return residual ? brolly_shape_broadcast(shape, &residual->shape, shape) : NULL;
}

static bool is_aligned_row(const brolly_tensor_t* tensor, brolly_type_t type, int64_t length) {
  return tensor->type == type && tensor->count == length && (uintptr_t)tensor->data % 16 == 0;
}

static bool takes_sandwich_in(const brolly_call_t* call) {
  const brolly_weight_t* weight = call->node->weight;
  int32_t k = weight->format.k;
  bool fits = k <= weight->family->max_sandwich_columns &&
              is_aligned_row(call->inputs[BROLLY_PRODUCT_X], weight->format.type, k) &&
              is_aligned_row(call->outputs[1], BROLLY_TYPE_F32, k) &&
              call->node->inputs[BROLLY_PRODUCT_INNER_WEIGHT]->is_constant;
  for (int slot = BROLLY_PRODUCT_NORM_WEIGHT; slot <= BROLLY_PRODUCT_INNER_WEIGHT; ++slot) {
    fits = fits && is_aligned_row(call->inputs[slot], BROLLY_TYPE_F32, k);
  }
  return fits;
}

static brolly_status_t emit_with_sandwich(brolly_emitter_t* emitter, const brolly_call_t* call,
                                          brolly_product_t product) {
  const brolly_product_family_t* family = call->node->weight->family;
  const brolly_norm_params_t* params = &call->node->params.product.norm;
  const brolly_tensor_t* sum = call->outputs[1];
  brolly_sandwich_t sandwich = {
      .inner_weight = call->inputs[BROLLY_PRODUCT_INNER_WEIGHT]->data,
      .weight = product.norm_weight,
      .skip = call->inputs[BROLLY_PRODUCT_SKIP]->data,
      .sum = sum->data,
      .inner_epsilon = params->inner_epsilon,
      .epsilon = params->epsilon,
  };
  product.norm_weight = NULL;
  if (sum->count / product.format.k > BROLLY_MAX_GEMM_EXTENT) return brolly_product_too_large();
  product.m = (int32_t)(sum->count / product.format.k);
  if (takes_sandwich_in(call)) return family->emit_sandwich(emitter, &product, &sandwich);

  brolly_tensor_t h = {.count = sum->count, .type = product.format.type, .shape = sum->shape};
  BROLLY_TRY(brolly_emitter_scratch(emitter, h.count, brolly_type_size(h.type), &h.data));
  BROLLY_TRY(brolly_emit_norm(emitter, call, params, &h));
  product.x = h.data;
  return family->emit_product(emitter, &product);
}

static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  const brolly_weight_t* weight = call->node->weight;
  const brolly_tensor_t* x = call->inputs[BROLLY_PRODUCT_X];
  const brolly_tensor_t* residual = call->inputs[BROLLY_PRODUCT_RESIDUAL];
  const brolly_tensor_t* y = call->outputs[0];
  const brolly_product_params_t* params = &call->node->params.product;
  int64_t m = x->count / weight->format.k;
  if (m > BROLLY_MAX_GEMM_EXTENT) return brolly_product_too_large();
  brolly_product_t product = {.format = weight->format,
                              .packed = weight->packed,
                              .x = x->data,
                              .norm_weight = brolly_input_data(call, BROLLY_PRODUCT_NORM_WEIGHT),
                              .epilogue = {.bias = brolly_input_data(call, BROLLY_PRODUCT_BIAS),
                                           .y = y->data,
                                           .activation = params->activation,
                                           .scale = params->scale != 0 ? params->scale : 1,
                                           .columns = weight->format.n,
                                           .gated = weight->format.gated,
                                           .type = weight->format.type},
                              .m = (int32_t)m,
                              .norm_epsilon = params->norm.epsilon};
  if (call->inputs[BROLLY_PRODUCT_SKIP]) return emit_with_sandwich(emitter, call, product);
  brolly_tensor_t own = {.count = m * weight->format.n, .type = y->type, .shape = x->shape};
  if (!residual || (residual->count == y->count && own.count == y->count)) {
    product.epilogue.residual = brolly_input_data(call, BROLLY_PRODUCT_RESIDUAL);
    return weight->family->emit_product(emitter, &product);
  }

  // The kernels do not broadcast.
  own.shape.dims[own.shape.rank - 1] = weight->format.n;
  BROLLY_TRY(brolly_emitter_scratch(emitter, own.count, brolly_type_size(own.type), &own.data));
  product.epilogue.y = own.data;
  BROLLY_TRY(weight->family->emit_product(emitter, &product));
  return brolly_emit_add(emitter, &own, residual, y);
}

const brolly_primitive_t brolly_primitive_product = {.infer = infer, .emit = emit};
