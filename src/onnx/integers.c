#include "src/onnx/integers.h"

#include <string.h>

#include "kernels/gemm/args.h"
#include "src/base/checked.h"
#include "src/graph/constant.h"
#include "src/graph/passes.h"
#include "src/onnx/images.h"

// Whether b's zero points are known to be 0 once its codes are signed.
static bool is_symmetric(brolly_codes_t b) {
  uint8_t middle = b.codes->type == BROLLY_TYPE_U8 ? 128 : 0;
  if (!b.zero || !b.zero->is_constant) return !b.zero && middle == 0;
  uint8_t zeros[4096];
  for (size_t done = 0; done < b.zero->constant.bytes; done += sizeof(zeros)) {
    size_t count = (size_t)brolly_min(sizeof(zeros), (int64_t)(b.zero->constant.bytes - done));
    // Loading reports a file that cannot be read.
    brolly_status_t status = brolly_constant_read(b.zero, done, count, zeros);
    bool is_middle = !status && zeros[0] == middle && memcmp(zeros, zeros + 1, count - 1) == 0;
    brolly_status_free(status);
    if (!is_middle) return false;
  }
  return true;
}

static brolly_value_t* in_fp32(brolly_lowering_t* lowering, brolly_value_t* scale) {
  return scale ? CAST(scale, BROLLY_TYPE_F32) : NULL;
}

static brolly_node_t node_of(brolly_lowering_t* lowering, brolly_op_t op,
                             brolly_integer_product_t product) {
  return (brolly_node_t){
      .op = op,
      .inputs = {[BROLLY_INTEGER_A] = product.a.codes,
                 [BROLLY_INTEGER_B] = product.b.codes,
                 [BROLLY_INTEGER_A_ZERO] = product.a.zero,
                 [BROLLY_INTEGER_B_ZERO] = product.b.zero,
                 [BROLLY_INTEGER_A_SCALE] = in_fp32(lowering, product.a.scale),
                 [BROLLY_INTEGER_B_SCALE] = in_fp32(lowering, product.b.scale),
                 [BROLLY_INTEGER_BIAS] = product.bias,
                 [BROLLY_INTEGER_Y_SCALE] = product.y_scale,
                 [BROLLY_INTEGER_Y_ZERO] = product.y_zero},
      .params.integer = {.b_is_symmetric = !lowering->is_trial && is_symmetric(product.b),
                         .transposes_b = product.transposes_b}};
}

// A constant b is packed as the model loads, once for all the products that read it alike.
static brolly_status_t attach_packing(brolly_graph_t* graph, const brolly_filter_t* filter,
                                      brolly_value_t** b) {
  brolly_value_t* source = *b;
  if (!source->is_constant) return NULL;
  if (!source->packed || memcmp(&source->packed->packing->filter, filter, sizeof(*filter)) != 0) {
    BROLLY_TRY(brolly_constant_packed(graph, source, filter, &source->packed));
  }
  *b = source->packed;
  return NULL;
}

brolly_value_t* brolly_formula_integer_matmul(brolly_lowering_t* lowering,
                                              brolly_integer_product_t product) {
  brolly_node_t node = node_of(lowering, BROLLY_OP_INTEGER_MATMUL, product);
  const brolly_shape_t* shape = &product.b.codes->shape;
  int64_t count = brolly_shape_count(shape);
  if (!lowering->failure && count > 0 && count <= INT32_MAX &&
      (product.transposes_b ? shape->rank == 2 : shape->rank > 0)) {
    brolly_filter_t matrices =
        brolly_code_matrices(shape, product.b.codes->type, product.transposes_b);
    if (brolly_max(matrices.inputs, matrices.outputs) <= BROLLY_MAX_WEIGHT_EXTENT) {
      lowering->failure =
          attach_packing(lowering->graph, &matrices, &node.inputs[BROLLY_INTEGER_B]);
    }
  }
  return brolly_formula_node(lowering, node, product.type);
}

brolly_value_t* brolly_formula_integer_conv(brolly_lowering_t* lowering,
                                            brolly_integer_product_t product) {
  brolly_node_t node = node_of(lowering, BROLLY_OP_INTEGER_CONV, product);
  brolly_integer_params_t* params = &node.params.integer;
  if (!lowering->failure) {
    lowering->failure =
        brolly_read_filter(lowering, product.b.codes, false, &params->stencil, &params->filter);
  }
  if (!lowering->failure) {
    lowering->failure =
        attach_packing(lowering->graph, &params->filter, &node.inputs[BROLLY_INTEGER_B]);
  }
  if (lowering->failure) return product.a.codes;
  int axes = params->stencil.rank;
  node.inputs[BROLLY_INTEGER_A] = brolly_formula_channels_last(lowering, product.a.codes, axes);
  return brolly_formula_channels_first(lowering, brolly_formula_node(lowering, node, product.type),
                                       axes);
}

bool brolly_lower_dequantised_matmul(brolly_lowering_t* lowering, bool transposes_a,
                                     bool transposes_b) {
  const brolly_value_t* b = lowering->inputs[1];
  const brolly_node_t* turned = brolly_producer(b, BROLLY_OP_TRANSPOSE);
  if (brolly_is_matrix_transpose(turned) && turned->inputs[0]->shape.rank == 2) {
    b = turned->inputs[0];
    transposes_b = !transposes_b;
  }
  brolly_integer_product_t product = {.type = b->type, .transposes_b = transposes_b};
  if (!brolly_match_dequantised(lowering->inputs[0], transposes_a ? -1 : -2, &product.a) ||
      !brolly_match_dequantised(b, transposes_b ? -2 : -1, &product.b)) {
    return false;
  }
  if (transposes_a) {
    brolly_node_t transpose = {.op = BROLLY_OP_TRANSPOSE, .inputs = {product.a.codes}};
    product.a.codes = brolly_formula_node(lowering, transpose, product.a.codes->type);
  }
  lowering->outputs[0] = brolly_formula_integer_matmul(lowering, product);
  return true;
}

bool brolly_lower_dequantised_conv(brolly_lowering_t* lowering) {
  enum { X, FILTER, BIAS };
  brolly_value_t** inputs = lowering->inputs;
  brolly_integer_product_t product = {.bias = inputs[BIAS], .type = inputs[X]->type};
  if (!brolly_match_dequantised(inputs[X], BROLLY_MAX_RANK, &product.a) ||
      !brolly_match_dequantised(inputs[FILTER], 0, &product.b) ||
      brolly_shape_count(&product.b.codes->shape) < 1) {
    return false;
  }
  lowering->outputs[0] = brolly_formula_integer_conv(lowering, product);
  return true;
}

// The inputs of MatMulInteger and ConvInteger.
static brolly_status_t read_integers(const brolly_lowering_t* lowering,
                                     brolly_integer_product_t* out_product) {
  enum { A, B, A_ZERO, B_ZERO };
  brolly_value_t* const* inputs = lowering->inputs;
  *out_product = (brolly_integer_product_t){.a = {inputs[A], .zero = inputs[A_ZERO]},
                                            .b = {inputs[B], .zero = inputs[B_ZERO]},
                                            .type = BROLLY_TYPE_I32};
  for (int slot = A; slot <= B; ++slot) {
    BROLLY_TRY(brolly_require_type(lowering, slot, BROLLY_BYTES));
    BROLLY_TRY(brolly_require_type(lowering, slot + A_ZERO, BROLLY_TYPES(inputs[slot]->type)));
  }
  return NULL;
}

brolly_status_t brolly_lower_matmul_integer(brolly_lowering_t* lowering) {
  brolly_integer_product_t product;
  BROLLY_TRY(read_integers(lowering, &product));
  return brolly_result(lowering, brolly_formula_integer_matmul(lowering, product));
}

brolly_status_t brolly_lower_conv_integer(brolly_lowering_t* lowering) {
  brolly_integer_product_t product;
  BROLLY_TRY(read_integers(lowering, &product));
  return brolly_result(lowering, brolly_formula_integer_conv(lowering, product));
}
