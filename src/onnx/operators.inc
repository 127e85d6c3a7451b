// Every operator that brolly takes.
//
// OPERATOR(domain, type, first_version, last_version, min_inputs, max_inputs, lower, variant)
// calls brolly_lower_<lower>. A form newer than last_version is declined until someone has read it.
// A row's comment gives the types taken and, after a bar, the forms declined. From the rows,
// tools/operator_table.py writes the table in docs/operators.md.
// clang-format off
OPERATOR("", "Abs", 6, 13, 1, 1, on_numbers, BROLLY_MAP_ABS)  // Numbers
OPERATOR("", "Acos", 7, 22, 1, 1, acos, 0)  // Floats
OPERATOR("", "Add", 7, 14, 2, 2, on_numbers, BROLLY_MAP_ADD)  // Numbers
OPERATOR("", "And", 7, 7, 2, 2, on_bits, BROLLY_MAP_AND)  // bool
OPERATOR("", "ArgMax", 1, 13, 1, 1, arg_extreme, BROLLY_REDUCTION_MAX)  // Numbers
OPERATOR("", "ArgMin", 1, 13, 1, 1, arg_extreme, BROLLY_REDUCTION_MIN)  // Numbers
OPERATOR("", "Asin", 7, 22, 1, 1, asin, 0)  // Floats
OPERATOR("", "Atan", 7, 22, 1, 1, on_floats, BROLLY_MAP_ATAN)  // Floats
OPERATOR("", "Attention", 23, 25, 3, 7, attention, 0)  // Floats | the scores as an output; a softmax in double
OPERATOR("", "BitShift", 11, 11, 2, 2, bit_shift, 0)  // uint8, uint16, uint32
OPERATOR("", "AveragePool", 1, 22, 1, 1, pool, BROLLY_POOL_MEAN)  // Floats | More than 3 image axes; dilations with both `ceil_mode` and `count_include_pad`
OPERATOR("", "BatchNormalization", 7, 15, 5, 5, batch_norm, 0)  // Floats | `training_mode`
OPERATOR("", "BitwiseAnd", 18, 18, 2, 2, on_bits, BROLLY_MAP_AND)  // Integers
OPERATOR("", "BitwiseNot", 18, 18, 1, 1, not, -1)  // Integers
OPERATOR("", "BitwiseOr", 18, 18, 2, 2, on_bits, BROLLY_MAP_OR)  // Integers
OPERATOR("", "BitwiseXor", 18, 18, 2, 2, on_bits, BROLLY_MAP_XOR)  // Integers
OPERATOR("", "Cast", 6, 28, 1, 1, cast, 0)  // Numbers, bool
OPERATOR("", "CastLike", 15, 25, 2, 2, cast, 0)  // Numbers, bool
OPERATOR("", "Ceil", 6, 13, 1, 1, on_floats, BROLLY_MAP_CEIL)  // Floats
OPERATOR("", "Celu", 12, 28, 1, 1, celu, 0)  // Floats
OPERATOR("", "Clip", 6, 13, 1, 3, clip, 0)  // Numbers
OPERATOR("", "Concat", 4, 13, 1, INT32_MAX, concat, 0)  // Any
OPERATOR("", "ConstantOfShape", 9, 25, 1, 1, constant_of_shape, 0)  // Any
OPERATOR("", "Conv", 1, 22, 2, 3, conv, 0)  // float32, float16 | More than 3 image axes; a filter of unknown shape
OPERATOR("", "ConvInteger", 10, 10, 2, 4, conv_integer, 0)  // int8, uint8 | As `Conv`; more than 32,896 products in a sum
OPERATOR("", "ConvTranspose", 1, 22, 2, 3, conv_transpose, 0)  // float32, float16 | More than 3 image axes; a filter of unknown shape
OPERATOR("", "Cos", 7, 22, 1, 1, on_floats, BROLLY_MAP_COS)  // Floats
OPERATOR("", "Cosh", 9, 22, 1, 1, cosh, 0)  // Floats
OPERATOR("", "CumSum", 11, 14, 2, 2, cum_sum, 0)  // Numbers
OPERATOR("", "DequantizeLinear", 10, 28, 2, 3, dequantise, 0)  // Floats from 8 and 16 bits, int32, and constants of 4 bits | Codes that are floats, or of 2 bits
OPERATOR("", "DepthToSpace", 1, 28, 1, 1, blocks, true)  // Any
OPERATOR("", "Div", 7, 14, 2, 2, on_numbers, BROLLY_MAP_DIV)  // Numbers
OPERATOR("", "Dropout", 7, 22, 1, 2, dropout, 0)  // Any | `training_mode`; the mask
OPERATOR("", "DynamicQuantizeLinear", 11, 11, 1, 1, dynamic_quantise, 0)  // float32
OPERATOR("", "Elu", 6, 22, 1, 1, elu, 0)  // Floats
OPERATOR("", "Equal", 7, 19, 2, 2, equal, BROLLY_MAP_EQUAL)  // Numbers, bool
OPERATOR("", "Erf", 9, 13, 1, 1, on_floats, BROLLY_MAP_ERF)  // Floats
OPERATOR("", "Exp", 6, 13, 1, 1, on_floats, BROLLY_MAP_EXP)  // Floats
OPERATOR("", "Expand", 8, 13, 2, 2, repeat, BROLLY_OP_EXPAND)  // Any
OPERATOR("", "EyeLike", 9, 22, 1, 1, eye_like, 0)  // Numbers, bool
OPERATOR("", "Flatten", 1, 25, 1, 1, flatten, 0)  // Any
OPERATOR("", "Floor", 6, 13, 1, 1, on_floats, BROLLY_MAP_FLOOR)  // Floats
OPERATOR("", "Gather", 1, 13, 2, 2, gather, 0)  // Any
OPERATOR("", "GatherElements", 11, 13, 2, 2, indexed, false)  // Any
OPERATOR("", "GatherND", 11, 13, 2, 2, indexed, true)  // Any
OPERATOR("", "Gelu", 20, 20, 1, 1, gelu, 0)  // Floats
OPERATOR("", "Gemm", 7, 13, 2, 3, gemm, 0)  // Floats
OPERATOR("", "GlobalAveragePool", 1, 22, 1, 1, global_pool, false)  // Floats
OPERATOR("", "GlobalMaxPool", 1, 22, 1, 1, global_pool, true)  // Floats
OPERATOR("", "Greater", 7, 13, 2, 2, on_numbers, BROLLY_MAP_GREATER)  // Numbers
OPERATOR("", "GreaterOrEqual", 12, 16, 2, 2, on_numbers, BROLLY_MAP_GREATER_OR_EQUAL)  // Numbers
OPERATOR("", "GroupNormalization", 18, 21, 3, 3, group_norm, 0)  // Floats | `stash_type` other than 1
OPERATOR("", "HardSigmoid", 6, 22, 1, 1, hard_sigmoid, 0)  // Floats
OPERATOR("", "HardSwish", 14, 22, 1, 1, hard_swish, 0)  // Floats
OPERATOR("", "Identity", 1, 25, 1, 1, identity, 0)  // Any
OPERATOR("", "If", 1, 25, 1, 1, if, 0)  // Any | A branch with a node that is declined
OPERATOR("", "InstanceNormalization", 6, 22, 3, 3, instance_norm, 0)  // Floats
OPERATOR("", "IsInf", 10, 20, 1, 1, is_inf, 0)  // Floats
OPERATOR("", "IsNaN", 9, 20, 1, 1, is_nan, 0)  // Floats
OPERATOR("", "LRN", 1, 13, 1, 1, lrn, 0)  // Floats
OPERATOR("", "LayerNormalization", 17, 17, 2, 3, layer_norm, true)  // Floats | `stash_type` other than 1
OPERATOR("", "LeakyRelu", 6, 16, 1, 1, leaky_relu, 0)  // Floats
OPERATOR("", "Less", 7, 13, 2, 2, swapped, BROLLY_MAP_GREATER)  // Numbers
OPERATOR("", "LessOrEqual", 12, 16, 2, 2, swapped, BROLLY_MAP_GREATER_OR_EQUAL)  // Numbers
OPERATOR("", "Log", 6, 13, 1, 1, on_floats, BROLLY_MAP_LOG)  // Floats
OPERATOR("", "LogSoftmax", 1, 13, 1, 1, softmax, true)  // Floats
OPERATOR("", "LpNormalization", 1, 22, 1, 1, lp_norm, 0)  // Floats
OPERATOR("", "LpPool", 2, 22, 1, 1, lp_pool, 0)  // Floats | More than 3 image axes
OPERATOR("", "MatMul", 1, 13, 2, 2, matmul, 0)  // Floats
OPERATOR("", "MatMulInteger", 10, 10, 2, 4, matmul_integer, 0)  // int8, uint8 | A zero point for each row of A; K unknown or above 32,896
OPERATOR("", "Max", 6, 13, 1, INT32_MAX, on_numbers, BROLLY_MAP_MAX)  // Numbers
OPERATOR("", "MaxPool", 1, 22, 1, 1, pool, BROLLY_POOL_MAX)  // Floats | More than 3 image axes; the indices
OPERATOR("", "Mean", 6, 13, 1, INT32_MAX, mean, BROLLY_MAP_ADD)  // Floats
OPERATOR("", "Min", 6, 13, 1, INT32_MAX, on_numbers, BROLLY_MAP_MIN)  // Numbers
OPERATOR("", "Mish", 18, 22, 1, 1, mish, 0)  // Floats
OPERATOR("", "Mod", 10, 28, 2, 2, mod, 0)  // Numbers | Floats without `fmod`
OPERATOR("", "Mul", 7, 14, 2, 2, on_numbers, BROLLY_MAP_MUL)  // Numbers
OPERATOR("", "Neg", 6, 13, 1, 1, on_numbers, BROLLY_MAP_NEG)  // Numbers
OPERATOR("", "Not", 1, 1, 1, 1, not, 1)  // bool
OPERATOR("", "OneHot", 11, 28, 3, 3, one_hot, 0)  // Any, by indices that are numbers
OPERATOR("", "Or", 7, 7, 2, 2, on_bits, BROLLY_MAP_OR)  // bool
OPERATOR("", "PRelu", 7, 16, 2, 2, on_floats, BROLLY_MAP_PRELU)  // Floats
OPERATOR("", "Pad", 2, 25, 1, 4, pad, 0)  // Any
OPERATOR("", "Pow", 7, 15, 2, 2, pow, 0)  // Numbers | An integer to a float power
OPERATOR("", "QuantizeLinear", 10, 28, 2, 3, quantise, 0)  // Floats to 8 and 16 bits | Codes that are floats, or of 2 or 4 bits; `precision` other than float32
OPERATOR("", "RMSNormalization", 23, 23, 2, 2, layer_norm, false)  // Floats | `stash_type` other than 1
OPERATOR("", "Range", 11, 27, 3, 3, range, 0)  // float32, int32, int64
OPERATOR("", "Reciprocal", 6, 13, 1, 1, reciprocal, 0)  // Floats
OPERATOR("", "ReduceL1", 1, 18, 1, 2, reduce_formula, BROLLY_MAP_ABS)  // Floats
OPERATOR("", "ReduceL2", 1, 18, 1, 2, reduce_formula, BROLLY_MAP_SQRT)  // Floats
OPERATOR("", "ReduceLogSum", 1, 28, 1, 2, reduce_formula, BROLLY_MAP_LOG)  // Floats
OPERATOR("", "ReduceLogSumExp", 1, 28, 1, 2, reduce_formula, BROLLY_MAP_EXP)  // Floats
OPERATOR("", "ReduceMax", 1, 20, 1, 2, reduce, BROLLY_REDUCTION_MAX)  // Numbers, bool
OPERATOR("", "ReduceMean", 1, 18, 1, 2, reduce_mean, 0)  // Numbers
OPERATOR("", "ReduceMin", 1, 20, 1, 2, reduce, BROLLY_REDUCTION_MIN)  // Numbers, bool
OPERATOR("", "ReduceProd", 1, 18, 1, 2, reduce, BROLLY_REDUCTION_PRODUCT)  // Numbers, bool
OPERATOR("", "ReduceSum", 1, 13, 1, 2, reduce, BROLLY_REDUCTION_SUM)  // Numbers, bool
OPERATOR("", "ReduceSumSquare", 1, 18, 1, 2, reduce_formula, BROLLY_MAP_MUL)  // Floats
OPERATOR("", "Relu", 6, 14, 1, 1, relu, 0)  // Numbers
OPERATOR("", "Reshape", 5, 25, 2, 2, reshape, 0)  // Any
OPERATOR("", "Resize", 10, 19, 1, 4, resize, 0)  // Floats
OPERATOR("", "RotaryEmbedding", 23, 23, 3, 4, rotary_embedding, true)  // Floats
OPERATOR("", "Round", 11, 22, 1, 1, on_floats, BROLLY_MAP_ROUND)  // Floats
OPERATOR("", "Scatter", 9, 9, 3, 3, indexed, false)  // Any
OPERATOR("", "ScatterElements", 11, 18, 3, 3, indexed, false)  // Any; numbers with a `reduction`
OPERATOR("", "ScatterND", 11, 18, 3, 3, indexed, true)  // Any; numbers with a `reduction`
OPERATOR("", "Selu", 6, 22, 1, 1, selu, 0)  // Floats
OPERATOR("", "Shape", 1, 25, 1, 1, shape, 0)  // Any
OPERATOR("", "Sigmoid", 6, 13, 1, 1, on_floats, BROLLY_MAP_SIGMOID)  // Floats
OPERATOR("", "Sign", 9, 13, 1, 1, on_numbers, BROLLY_MAP_SIGN)  // Numbers
OPERATOR("", "SimplifiedLayerNormalization", 1, 1, 2, 2, rms_norm, 0)  // Floats | `stash_type` other than 1; the statistics; an axis but the last
OPERATOR("", "Sin", 7, 22, 1, 1, on_floats, BROLLY_MAP_SIN)  // Floats
OPERATOR("", "Sinh", 9, 22, 1, 1, sinh, 0)  // Floats
OPERATOR("", "Size", 1, 25, 1, 1, size, 0)  // Any
OPERATOR("", "Slice", 1, 13, 1, 5, slice, 0)  // Any
OPERATOR("", "Softmax", 1, 13, 1, 1, softmax, false)  // Floats
OPERATOR("", "Softplus", 1, 22, 1, 1, on_floats, BROLLY_MAP_SOFTPLUS)  // Floats
OPERATOR("", "Softsign", 1, 22, 1, 1, softsign, 0)  // Floats
OPERATOR("", "SpaceToDepth", 1, 28, 1, 1, blocks, false)  // Any
OPERATOR("", "Split", 2, 18, 1, 2, split, 0)  // Any
OPERATOR("", "Sqrt", 6, 13, 1, 1, on_floats, BROLLY_MAP_SQRT)  // Floats
OPERATOR("", "Squeeze", 1, 25, 1, 2, change_rank, BROLLY_RESHAPE_SQUEEZE)  // Any
OPERATOR("", "Sub", 7, 14, 2, 2, on_numbers, BROLLY_MAP_SUB)  // Numbers
OPERATOR("", "Sum", 6, 13, 1, INT32_MAX, on_floats, BROLLY_MAP_ADD)  // Floats
OPERATOR("", "Swish", 24, 24, 1, 1, swish, 0)  // Floats
OPERATOR("", "Tan", 7, 22, 1, 1, tan, 0)  // Floats
OPERATOR("", "Tanh", 6, 13, 1, 1, on_floats, BROLLY_MAP_TANH)  // Floats
OPERATOR("", "ThresholdedRelu", 10, 22, 1, 1, thresholded_relu, 0)  // Floats
OPERATOR("", "Tile", 6, 13, 2, 2, repeat, BROLLY_OP_TILE)  // Any
OPERATOR("", "TopK", 1, 24, 1, 2, top_k, 0)  // Numbers
OPERATOR("", "Transpose", 1, 25, 1, 1, transpose, 0)  // Any
OPERATOR("", "Trilu", 14, 14, 1, 2, trilu, 0)  // Any
OPERATOR("", "Unsqueeze", 1, 25, 1, 2, change_rank, BROLLY_RESHAPE_UNSQUEEZE)  // Any
OPERATOR("", "Upsample", 7, 9, 1, 2, resize, 0)  // Floats
OPERATOR("", "Where", 9, 16, 3, 3, where, 0)  // Numbers, bool
OPERATOR("", "Xor", 7, 7, 2, 2, on_bits, BROLLY_MAP_XOR)  // bool
OPERATOR("com.microsoft", "Attention", 1, 1, 2, 6, projected_attention, 0)  // Floats | `do_rotary`; a shared past; a mask of 4 axes
OPERATOR("com.microsoft", "BiasGelu", 1, 1, 2, 2, biased, BROLLY_MAP_GELU)  // Floats
OPERATOR("com.microsoft", "EmbedLayerNormalization", 1, 1, 1, 9, embed_layer_norm, 0)  // Floats
OPERATOR("com.microsoft", "FastGelu", 1, 1, 1, 2, biased, BROLLY_MAP_GELU_TANH)  // Floats
OPERATOR("com.microsoft", "FusedMatMul", 1, 1, 2, 2, fused_matmul, 0)  // Floats | `transBatchA`, `transBatchB`; transposing an operand of unknown rank
OPERATOR("com.microsoft", "GatherBlockQuantized", 1, 1, 3, 4, gather_block_quantized, 0)  // Floats | Anything but the rows of a matrix
OPERATOR("com.microsoft", "Gelu", 1, 1, 1, 1, on_floats, BROLLY_MAP_GELU)  // Floats
OPERATOR("com.microsoft", "GroupQueryAttention", 1, 1, 1, 16, group_query_attention, 0)  // Floats | [See below](#msgroupqueryattention)
OPERATOR("com.microsoft", "MatMulNBits", 1, 1, 3, 6, matmul_nbits, 0)  // Floats | 2 bits; `g_idx`; `weight_prepacked`
OPERATOR("com.microsoft", "MultiHeadAttention", 1, 1, 1, 8, multi_head_attention, 0)  // Floats | a shared past; beams; the scores as an output
OPERATOR("com.microsoft", "QuickGelu", 1, 1, 1, 1, quick_gelu, 0)  // Floats
OPERATOR("com.microsoft", "RotaryEmbedding", 1, 1, 4, 4, rotary_embedding, 0)  // Floats | `scale` other than 1; packed batching
OPERATOR("com.microsoft", "SkipLayerNormalization", 1, 1, 3, 5, skip_layer_norm, 0)  // Floats | The statistics
OPERATOR("com.microsoft", "SkipSimplifiedLayerNormalization", 1, 1, 3, 4, skip_rms_norm, 0)  // Floats | The statistics
