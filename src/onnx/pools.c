// Pools, and the norm across neighbouring channels, which is one.
#include <inttypes.h>

#include "kernels/reduce/args.h"
#include "src/onnx/images.h"

static brolly_status_t read_pool(brolly_lowering_t* lowering, brolly_pooling_t pooling,
                                 brolly_node_t* out_pool) {
  BROLLY_TRY(brolly_require_type(lowering, 0,
                                 BROLLY_FLOATS | (pooling == BROLLY_POOL_MAX ? BROLLY_BYTES : 0)));
  *out_pool = (brolly_node_t){.op = BROLLY_OP_POOL,
                              .params.pool = {.pooling = pooling, .channels_are_first = true}};
  const brolly_onnx_attribute_t* kernel =
      brolly_attribute(lowering, "kernel_shape", BROLLY_ONNX_ATTRIBUTE_INTS);
  if (!kernel) return BROLLY_MALFORMED("kernel_shape is missing");
  brolly_stencil_params_t* stencil = &out_pool->params.pool.stencil;
  BROLLY_TRY(brolly_read_stencil(lowering, (int64_t)kernel->count, NULL, stencil));
  stencil->rounds_up = brolly_int_attribute(lowering, "ceil_mode", 0) != 0;
  return NULL;
}

// fp16 holds every byte.
brolly_status_t brolly_lower_max_pool(brolly_lowering_t* lowering) {
  brolly_node_t pool;
  BROLLY_TRY(read_pool(lowering, BROLLY_POOL_MAX, &pool));
  brolly_value_t* x = lowering->inputs[0];
  pool.params.pool.is_column_major = brolly_int_attribute(lowering, "storage_order", 0) != 0;
  pool.inputs[0] = brolly_type_is_float(x->type) ? x : CAST(x, BROLLY_TYPE_F16);
  lowering->outputs[0] = CAST(brolly_formula_node(lowering, pool, pool.inputs[0]->type), x->type);
  if (lowering->node->output_count > 1) {
    pool.op = BROLLY_OP_POOL_INDICES;
    lowering->outputs[1] = brolly_formula_node(lowering, pool, BROLLY_TYPE_I64);
  }
  return NULL;
}

brolly_status_t brolly_lower_average_pool(brolly_lowering_t* lowering) {
  brolly_pooling_t pooling = brolly_int_attribute(lowering, "count_include_pad", 0)
                                 ? BROLLY_POOL_PADDED_MEAN
                                 : BROLLY_POOL_MEAN;
  brolly_node_t pool;
  BROLLY_TRY(read_pool(lowering, pooling, &pool));
  // ONNX's own test of this counts taps beyond the padding, which ONNX Runtime does not.
  const brolly_stencil_params_t* stencil = &pool.params.pool.stencil;
  for (int index = 0; index < BROLLY_STENCIL_AXES; ++index) {
    if (pooling == BROLLY_POOL_PADDED_MEAN && stencil->rounds_up &&
        stencil->axes[index].dilation > 1) {
      return BROLLY_DECLINE(
          "dilations with both ceil_mode and count_include_pad are not supported");
    }
  }
  return brolly_lower_same_type(lowering, pool);
}

brolly_status_t brolly_lower_lp_pool(brolly_lowering_t* lowering) {
  brolly_node_t pool;
  BROLLY_TRY(read_pool(lowering, BROLLY_POOL_SUM, &pool));
  float power = (float)brolly_int_attribute(lowering, "p", 2);
  brolly_value_t* x = lowering->inputs[0];
  pool.inputs[0] = BINARY(POW, UNARY(ABS, CAST(x, BROLLY_TYPE_F32)), NUMBER(power));
  brolly_value_t* sums = brolly_formula_node(lowering, pool, BROLLY_TYPE_F32);
  return brolly_result(lowering, CAST(BINARY(POW, sums, NUMBER(1 / power)), x->type));
}

// A reduction serves either layout. The variant says whether it is the maximum.
brolly_status_t brolly_lower_global_pool(brolly_lowering_t* lowering) {
  static const int64_t axes[] = {2, 3, 4, 5, 6, 7};
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_FLOATS));
  BROLLY_TRY(brolly_require_rank(lowering, 3));
  brolly_node_t reduce = {
      .op = BROLLY_OP_REDUCE,
      .inputs[1] = brolly_formula_integers(lowering, axes, lowering->inputs[0]->shape.rank - 2),
      .params.reduce = {lowering->variant ? BROLLY_REDUCTION_MAX : BROLLY_REDUCTION_SUM,
                        lowering->variant ? BROLLY_REDUCE_VALUE : BROLLY_REDUCE_MEAN,
                        .keep_dims = true}};
  return brolly_lower_same_type(lowering, reduce);
}

brolly_status_t brolly_lower_global_lp_pool(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_FLOATS));
  BROLLY_TRY(brolly_require_rank(lowering, 3));
  static const int64_t axes[] = {2, 3, 4, 5, 6, 7};
  float power = (float)brolly_int_attribute(lowering, "p", 2);
  brolly_value_t* x = lowering->inputs[0];
  brolly_value_t* powers = BINARY(POW, UNARY(ABS, CAST(x, BROLLY_TYPE_F32)), NUMBER(power));
  brolly_value_t* sums =
      OPERATOR_OF("ReduceSum", powers, brolly_formula_integers(lowering, axes, x->shape.rank - 2));
  return brolly_result(lowering, CAST(BINARY(POW, sums, NUMBER(1 / power)), x->type));
}

// To the pool, the channels are the image's one axis and the pixels are its channels.
brolly_status_t brolly_lower_lrn(brolly_lowering_t* lowering) {
  BROLLY_TRY(brolly_require_type(lowering, 0, BROLLY_FLOATS));
  int64_t size = brolly_int_attribute(lowering, "size", 0);
  if (size < 1 || size > BROLLY_MAX_STENCIL_EXTENT) {
    return BROLLY_DECLINE("size = %" PRId64 " is not supported", size);
  }
  const brolly_stencil_axis_t point = {.size = 1, .stride = 1, .dilation = 1};
  brolly_stencil_axis_t across = point;
  across.size = (int32_t)size;
  across.before = (across.size - 1) / 2;
  across.after = across.size / 2;
  brolly_value_t* x = lowering->inputs[0];
  brolly_value_t* wide = CAST(x, BROLLY_TYPE_F32);
  brolly_node_t pool = {.op = BROLLY_OP_POOL,
                        .params.pool = {{{point, point, across}, 1}, BROLLY_POOL_PADDED_MEAN}};
  pool.inputs[0] =
      brolly_formula_reshape(lowering, BINARY(MUL, wide, wide),
                             brolly_formula_integers(lowering, (int64_t[]){0, 0, -1}, 3));
  brolly_node_t shape = {.op = BROLLY_OP_SHAPE, .inputs = {x}, .params.shape.end = BROLLY_MAX_RANK};
  brolly_value_t* means = brolly_formula_node(lowering, pool, BROLLY_TYPE_F32);
  means = brolly_formula_reshape(lowering, means,
                                 brolly_formula_node(lowering, shape, BROLLY_TYPE_I64));
  means = BINARY(MUL, means, NUMBER(brolly_float_attribute(lowering, "alpha", 1e-4f)));
  means = BINARY(ADD, means, NUMBER(brolly_float_attribute(lowering, "bias", 1.0f)));
  means = BINARY(POW, means, NUMBER(brolly_float_attribute(lowering, "beta", 0.75f)));
  return brolly_result(lowering, BINARY(DIV, x, means));
}
