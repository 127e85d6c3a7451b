#include "src/prims/integer/epilogue.h"

#include "src/base/checked.h"
#include "src/prims/core/simple.h"

brolly_status_t brolly_infer_integer_epilogue(const brolly_call_t* call, const brolly_shape_t* sums,
                                              int64_t columns) {
  const brolly_tensor_t* bias = call->inputs[BROLLY_INTEGER_BIAS];
  if (bias && bias->count != columns) {
    return brolly_expect_shape(bias, "the bias", (brolly_shape_t){1, {columns}});
  }
  for (int slot = BROLLY_INTEGER_INNER_SCALE; slot <= BROLLY_INTEGER_Y_ZERO; ++slot) {
    BROLLY_TRY(brolly_expect_one(call->inputs[slot], "the result's scale or zero point"));
  }
  const brolly_tensor_t* residual = call->inputs[BROLLY_INTEGER_RESIDUAL];
  return brolly_shape_broadcast(sums, residual ? &residual->shape : sums, &call->outputs[0]->shape);
}

static brolly_type_t type_of(const brolly_tensor_t* tensor) {
  return tensor ? tensor->type : BROLLY_TYPE_NONE;
}

static brolly_coding_t coding_of(const brolly_call_t* call, int scale_slot, brolly_type_t type) {
  return (brolly_coding_t){brolly_input_data(call, scale_slot),
                           brolly_input_data(call, scale_slot + 1),
                           type_of(call->inputs[scale_slot]), type};
}

// `taken` is the type that the instructions take.
static brolly_code_operand_t operand_of(const brolly_call_t* call, int side, brolly_type_t taken) {
  brolly_type_t type = call->inputs[BROLLY_INTEGER_A + side]->type;
  return (brolly_code_operand_t){
      .zeros.data = brolly_input_data(call, BROLLY_INTEGER_A_ZERO + side),
      .scales.data = brolly_input_data(call, BROLLY_INTEGER_A_SCALE + side),
      .type = type,
      .shift = brolly_lowest_code(taken) - brolly_lowest_code(type)};
}

static brolly_epilogue_t whole_epilogue(const brolly_call_t* call) {
  const brolly_integer_params_t* params = &call->node->params.integer;
  return (brolly_epilogue_t){.bias = brolly_input_data(call, BROLLY_INTEGER_BIAS),
                             .residual = brolly_input_data(call, BROLLY_INTEGER_RESIDUAL),
                             .y = call->outputs[0]->data,
                             .activation = params->activation,
                             .scale = params->scale != 0 ? params->scale : 1,
                             .residual_is_first = !params->residual_is_last,
                             .type = call->outputs[0]->type};
}

static brolly_integer_epilogue_t whole_codes(const brolly_emitter_t* emitter,
                                             const brolly_call_t* call) {
  const brolly_integer_params_t* params = &call->node->params.integer;
  return (brolly_integer_epilogue_t){
      .a = operand_of(call, 0, brolly_emits_for_cpu(emitter) ? BROLLY_TYPE_U8 : BROLLY_TYPE_I8),
      .b = operand_of(call, 1, BROLLY_TYPE_I8),
      .inner = coding_of(call, BROLLY_INTEGER_INNER_SCALE, params->inner_type),
      .residual = coding_of(call, BROLLY_INTEGER_RESIDUAL_SCALE,
                            type_of(call->inputs[BROLLY_INTEGER_RESIDUAL])),
      .y = coding_of(call, BROLLY_INTEGER_Y_SCALE, call->outputs[0]->type),
      .bias_type = type_of(call->inputs[BROLLY_INTEGER_BIAS]),
      .needs_a_sums = !params->b_is_symmetric};
}

static bool adds_apart(const brolly_call_t* call, const brolly_shape_t* sums) {
  const brolly_tensor_t* residual = call->inputs[BROLLY_INTEGER_RESIDUAL];
  return residual && !brolly_shape_equal(&residual->shape, sums);
}

brolly_status_t brolly_begin_integer_epilogue(brolly_emitter_t* emitter, const brolly_call_t* call,
                                              const brolly_shape_t* sums, int32_t columns,
                                              brolly_integer_gemm_t* problem) {
  brolly_epilogue_t* epilogue = &problem->gemm.epilogue;
  *epilogue = whole_epilogue(call);
  epilogue->columns = columns;
  problem->codes = whole_codes(emitter, call);
  if (!adds_apart(call, sums)) return NULL;
  if (epilogue->residual_is_first) epilogue->activation.kind = BROLLY_ACTIVATION_NONE;
  epilogue->residual = NULL;
  epilogue->type = BROLLY_TYPE_F32;
  problem->codes.residual = problem->codes.y = (brolly_coding_t){0};
  return brolly_emitter_scratch(emitter, brolly_shape_count(sums), sizeof(float), &epilogue->y);
}

// The elements of `x`, broadcast to the shape of `y`.
static brolly_status_t expand(brolly_emitter_t* emitter, const brolly_tensor_t* x,
                              const brolly_tensor_t* y, const void** out_data) {
  *out_data = x->data;
  if (x->count == y->count) return NULL;
  int64_t strides[BROLLY_MAX_RANK] = {0};
  brolly_dense_strides(&x->shape, strides + y->shape.rank - x->shape.rank);
  brolly_tensor_t copy = {.count = y->count, .type = x->type, .shape = y->shape};
  BROLLY_TRY(
      brolly_emitter_scratch(emitter, copy.count, (size_t)brolly_type_size(x->type), &copy.data));
  *out_data = copy.data;
  return brolly_emit_strided_copy(emitter, x->data, strides, &copy.shape, &copy);
}

brolly_status_t brolly_end_integer_epilogue(brolly_emitter_t* emitter, const brolly_call_t* call,
                                            const brolly_shape_t* sums,
                                            const brolly_integer_gemm_t* problem) {
  if (!adds_apart(call, sums)) return NULL;
  const brolly_tensor_t* y = call->outputs[0];
  brolly_integer_finish_t finish = {
      .epilogue = whole_epilogue(call), .codes = whole_codes(emitter, call), .count = y->count};
  if (!finish.epilogue.residual_is_first) finish.epilogue.activation.kind = BROLLY_ACTIVATION_NONE;
  brolly_tensor_t values = {problem->gemm.epilogue.y, brolly_shape_count(sums), BROLLY_TYPE_F32,
                            *sums};
  BROLLY_TRY(expand(emitter, &values, y, &finish.values));
  BROLLY_TRY(expand(emitter, call->inputs[BROLLY_INTEGER_RESIDUAL], y, &finish.epilogue.residual));
  brolly_item_kernel_t kernel = {BROLLY_KERNEL_cpu_integer_finish, BROLLY_KERNEL_integer_finish,
                                 .items = brolly_ceil_div(y->count, brolly_lanes(emitter)),
                                 .elements = brolly_lanes(emitter)};
  return brolly_emit_items(emitter, kernel, &finish, sizeof(finish));
}
