// Every operator that brolly takes.
//
// OPERATOR(domain, type, first_version, last_version, min_inputs, max_inputs, lower, variant)
// calls brolly_lower_<lower>. A form newer than last_version is declined until someone has read it.
// A row's comment gives the types taken and, after a bar, the forms declined. From the rows,
// tools/operator_table.py writes the table in docs/manual/operators.md.
// clang-format off
OPERATOR("", "Abs", 6, 13, 1, 1, on_numbers, BROLLY_MAP_ABS)  // Numbers
OPERATOR("", "Acos", 7, 22, 1, 1, acos, 0)  // Floats
OPERATOR("", "Acosh", 9, 22, 1, 1, acosh, 0)  // Floats
OPERATOR("", "Add", 7, 14, 2, 2, on_numbers, BROLLY_MAP_ADD)  // Numbers
OPERATOR("", "Affine", 1, 1, 1, 1, affine, 0)  // Floats
OPERATOR("", "AffineGrid", 20, 20, 2, 2, affine_grid, 0)  // Floats | A grid of unknown rank
OPERATOR("", "And", 7, 7, 2, 2, on_bits, BROLLY_MAP_AND)  // bool
OPERATOR("", "ArgMax", 1, 13, 1, 1, arg_extreme, BROLLY_REDUCTION_MAX)  // Numbers
OPERATOR("", "ArgMin", 1, 13, 1, 1, arg_extreme, BROLLY_REDUCTION_MIN)  // Numbers
OPERATOR("", "Asin", 7, 22, 1, 1, asin, 0)  // Floats
OPERATOR("", "Asinh", 9, 22, 1, 1, asinh, 0)  // Floats
OPERATOR("", "Atan", 7, 22, 1, 1, on_floats, BROLLY_MAP_ATAN)  // Floats
OPERATOR("", "Atanh", 9, 22, 1, 1, atanh, 0)  // Floats
OPERATOR("", "Attention", 23, 25, 3, 7, attention, 0)  // Floats | the scores as an output; a softmax in double
OPERATOR("", "BitShift", 11, 28, 2, 2, bit_shift, 0)  // Integers
OPERATOR("", "AveragePool", 1, 22, 1, 1, average_pool, 0)  // Floats | More than 3 image axes; dilations with both `ceil_mode` and `count_include_pad`
OPERATOR("", "BatchNormalization", 7, 15, 5, 5, batch_norm, 0)  // Floats | `training_mode`
OPERATOR("", "Bernoulli", 15, 22, 1, 1, bernoulli, 0)  // Floats, to numbers or bool
OPERATOR("", "BitCast", 26, 26, 1, 1, bit_cast, 0)  // Any | To bool
OPERATOR("", "BitwiseAnd", 18, 18, 2, 2, on_bits, BROLLY_MAP_AND)  // Integers
OPERATOR("", "BitwiseNot", 18, 18, 1, 1, not, -1)  // Integers
OPERATOR("", "BitwiseOr", 18, 18, 2, 2, on_bits, BROLLY_MAP_OR)  // Integers
OPERATOR("", "BitwiseXor", 18, 18, 2, 2, on_bits, BROLLY_MAP_XOR)  // Integers
OPERATOR("", "BlackmanWindow", 17, 17, 1, 1, cosine_window, 2)  // Floats
OPERATOR("", "Cast", 6, 28, 1, 1, cast, 0)  // Numbers, bool
OPERATOR("", "CastLike", 15, 25, 2, 2, cast, 0)  // Numbers, bool
OPERATOR("", "CausalConvWithState", 27, 27, 2, 4, causal_conv, 0)  // Floats
OPERATOR("", "Ceil", 6, 13, 1, 1, on_floats, BROLLY_MAP_CEIL)  // Floats
OPERATOR("", "Celu", 12, 28, 1, 1, celu, 0)  // Floats
OPERATOR("", "CenterCropPad", 18, 18, 2, 2, center_crop_pad, 0)  // Any
OPERATOR("", "Clip", 6, 13, 1, 3, clip, 0)  // Numbers
OPERATOR("", "Col2Im", 18, 18, 3, 3, col2im, 0)  // Floats | More than 3 image axes, or an unknown number
OPERATOR("", "Compress", 9, 28, 2, 2, compress, 0)  // Any
OPERATOR("", "Concat", 4, 13, 1, INT32_MAX, concat, 0)  // Any
OPERATOR("", "ConcatFromSequence", 11, 11, 1, 1, concat_from_sequence, 0)  // Any
OPERATOR("", "ConstantOfShape", 9, 25, 1, 1, constant_of_shape, 0)  // Any
OPERATOR("", "Conv", 1, 22, 2, 3, conv, 0)  // Floats | More than 3 image axes; a filter of unknown shape
OPERATOR("", "ConvInteger", 10, 10, 2, 4, conv_integer, 0)  // int8, uint8 | As `Conv`
OPERATOR("", "ConvTranspose", 1, 22, 2, 3, conv_transpose, 0)  // Floats | More than 3 image axes; a filter of unknown shape
OPERATOR("", "Cos", 7, 22, 1, 1, on_floats, BROLLY_MAP_COS)  // Floats
OPERATOR("", "Cosh", 9, 22, 1, 1, cosh, 0)  // Floats
OPERATOR("", "Crop", 1, 1, 1, 1, crop, 0)  // Any
OPERATOR("", "CumProd", 26, 26, 2, 2, cumulative, true)  // Numbers, float64, uint64
OPERATOR("", "CumSum", 11, 14, 2, 2, cumulative, false)  // Numbers, float64, uint64
OPERATOR("", "DFT", 17, 20, 1, 3, dft, 0)  // Floats
OPERATOR("", "DeformConv", 19, 22, 3, 5, deform_conv, 0)  // As `Conv`
OPERATOR("", "DequantizeLinear", 10, 28, 2, 3, dequantise, 0)  // Floats from 8 and 16 bits, int32, and constants of 4 bits | Codes that are floats, or of 2 bits
OPERATOR("", "DepthToSpace", 1, 28, 1, 1, blocks, true)  // Any
OPERATOR("", "Div", 7, 14, 2, 2, on_numbers, BROLLY_MAP_DIV)  // Numbers
OPERATOR("", "Dropout", 7, 22, 1, 3, dropout, 0)  // Any | `training_mode` other than a constant false; the mask before version 12
OPERATOR("", "DynamicQuantizeLinear", 11, 11, 1, 1, dynamic_quantise, 0)  // float32
OPERATOR("", "DynamicSlice", 1, 1, 3, 4, slice, 0)  // Any
OPERATOR("", "Einsum", 12, 28, 1, INT32_MAX, einsum, 0)  // Numbers, float64 | More than 16 inputs; an ellipsis in an input of unknown rank
OPERATOR("", "Elu", 6, 22, 1, 1, elu, 0)  // Floats
OPERATOR("", "Equal", 7, 19, 2, 2, equal, BROLLY_MAP_EQUAL)  // Numbers, bool
OPERATOR("", "Erf", 9, 13, 1, 1, on_floats, BROLLY_MAP_ERF)  // Floats
OPERATOR("", "Exp", 6, 13, 1, 1, on_floats, BROLLY_MAP_EXP)  // Floats
OPERATOR("", "Expand", 8, 13, 2, 2, repeat, BROLLY_OP_EXPAND)  // Any
OPERATOR("", "EyeLike", 9, 22, 1, 1, eye_like, 0)  // Any
OPERATOR("", "Flatten", 1, 25, 1, 1, flatten, 0)  // Any
OPERATOR("", "Floor", 6, 13, 1, 1, on_floats, BROLLY_MAP_FLOOR)  // Floats
OPERATOR("", "GRU", 7, 22, 3, 6, recurrent, BROLLY_CELL_GRU)  // Floats
OPERATOR("", "Gather", 1, 13, 2, 2, gather, 0)  // Any
OPERATOR("", "GatherElements", 11, 13, 2, 2, indexed, false)  // Any
OPERATOR("", "GatherND", 11, 13, 2, 2, indexed, true)  // Any
OPERATOR("", "Gelu", 20, 20, 1, 1, gelu, 0)  // Floats
OPERATOR("", "Gemm", 7, 13, 2, 3, gemm, 0)  // Floats
OPERATOR("", "GlobalAveragePool", 1, 22, 1, 1, global_pool, false)  // Floats
OPERATOR("", "GlobalLpPool", 2, 22, 1, 1, global_lp_pool, 0)  // Floats
OPERATOR("", "GlobalMaxPool", 1, 22, 1, 1, global_pool, true)  // Floats
OPERATOR("", "Greater", 7, 13, 2, 2, on_numbers, BROLLY_MAP_GREATER)  // Numbers
OPERATOR("", "GreaterOrEqual", 12, 16, 2, 2, on_numbers, BROLLY_MAP_GREATER_OR_EQUAL)  // Numbers
OPERATOR("", "GridSample", 16, 22, 2, 2, grid_sample, 0)  // Floats | More than 3 image axes
OPERATOR("", "GroupNormalization", 18, 21, 3, 3, group_norm, 0)  // Floats | `stash_type` other than 1
OPERATOR("", "HammingWindow", 17, 17, 1, 1, cosine_window, 1)  // Floats
OPERATOR("", "HannWindow", 17, 17, 1, 1, cosine_window, 0)  // Floats
OPERATOR("", "HardSigmoid", 6, 22, 1, 1, hard_sigmoid, 0)  // Floats
OPERATOR("", "HardSwish", 14, 22, 1, 1, hard_swish, 0)  // Floats
OPERATOR("", "Hardmax", 1, 13, 1, 1, hardmax, 0)  // Floats
OPERATOR("", "Identity", 1, 25, 1, 1, identity, 0)  // Any
OPERATOR("", "If", 1, 25, 1, 1, if, 0)  // Any, and sequences | A branch with a node that is declined
OPERATOR("", "ImageScaler", 1, 1, 1, 1, image_scaler, 0)  // Floats
OPERATOR("", "InstanceNormalization", 6, 22, 3, 3, instance_norm, 0)  // Floats
OPERATOR("", "IsInf", 10, 20, 1, 1, is_inf, 0)  // Floats
OPERATOR("", "IsNaN", 9, 20, 1, 1, is_nan, 0)  // Floats
OPERATOR("", "LRN", 1, 13, 1, 1, lrn, 0)  // Floats
OPERATOR("", "LSTM", 7, 22, 3, 8, recurrent, BROLLY_CELL_LSTM)  // Floats
OPERATOR("", "LayerNormalization", 1, 17, 2, 3, layer_norm, true)  // Floats, float64 | `stash_type` other than 1; the statistics of float64
OPERATOR("", "LeakyRelu", 6, 16, 1, 1, leaky_relu, 0)  // Floats
OPERATOR("", "Less", 7, 13, 2, 2, swapped, BROLLY_MAP_GREATER)  // Numbers
OPERATOR("", "LessOrEqual", 12, 16, 2, 2, swapped, BROLLY_MAP_GREATER_OR_EQUAL)  // Numbers
OPERATOR("", "LinearAttention", 27, 27, 3, 6, linear_attention, 0)  // Floats | Keys of more than 512 elements
OPERATOR("", "Log", 6, 13, 1, 1, on_floats, BROLLY_MAP_LOG)  // Floats
OPERATOR("", "LogSoftmax", 1, 13, 1, 1, softmax, true)  // Floats, float64
OPERATOR("", "Loop", 1, 25, 0, INT32_MAX, loop, 0)  // Any, and sequences | A body with a node that is declined
OPERATOR("", "LpNormalization", 1, 22, 1, 1, lp_norm, 0)  // Floats
OPERATOR("", "LpPool", 2, 22, 1, 1, lp_pool, 0)  // Floats | More than 3 image axes
OPERATOR("", "MatMulInteger", 10, 10, 2, 4, matmul_integer, 0)  // int8, uint8
OPERATOR("", "MatMul", 1, 13, 2, 2, matmul, 0)  // Numbers, float64 | Integers and float64, unless they are matrices with a known K of at most 16
OPERATOR("", "Max", 6, 13, 1, INT32_MAX, on_numbers, BROLLY_MAP_MAX)  // Numbers
OPERATOR("", "MaxPool", 1, 22, 1, 1, max_pool, 0)  // Floats, int8, uint8 | More than 3 image axes
OPERATOR("", "MaxUnpool", 9, 22, 2, 3, max_unpool, 0)  // Floats
OPERATOR("", "Mean", 6, 13, 1, INT32_MAX, sum, true)  // Floats
OPERATOR("", "MelWeightMatrix", 17, 17, 5, 5, mel_weight_matrix, 0)  // Numbers
OPERATOR("", "MeanVarianceNormalization", 9, 13, 1, 1, mean_variance_norm, 0)  // Floats
OPERATOR("", "Min", 6, 13, 1, INT32_MAX, on_numbers, BROLLY_MAP_MIN)  // Numbers
OPERATOR("", "Mish", 18, 22, 1, 1, mish, 0)  // Floats
OPERATOR("", "Mod", 10, 28, 2, 2, mod, 0)  // Numbers
OPERATOR("", "Mul", 7, 14, 2, 2, on_numbers, BROLLY_MAP_MUL)  // Numbers
OPERATOR("", "Multinomial", 7, 22, 1, 1, multinomial, 0)  // Floats
OPERATOR("", "Neg", 6, 13, 1, 1, on_numbers, BROLLY_MAP_NEG)  // Numbers
OPERATOR("", "NonMaxSuppression", 10, 11, 2, 5, non_max_suppression, 0)  // float32
OPERATOR("", "NonZero", 9, 13, 1, 1, non_zero, 0)  // Any
OPERATOR("", "Not", 1, 1, 1, 1, not, 1)  // bool
OPERATOR("", "OneHot", 9, 28, 3, 3, one_hot, 0)  // Any, by indices that are numbers
OPERATOR("", "Or", 7, 7, 2, 2, on_bits, BROLLY_MAP_OR)  // bool
OPERATOR("", "PRelu", 7, 16, 2, 2, on_floats, BROLLY_MAP_PRELU)  // Floats
OPERATOR("", "Pad", 2, 25, 1, 4, pad, 0)  // Any
OPERATOR("", "ParametricSoftplus", 1, 1, 1, 1, scaled, BROLLY_MAP_SOFTPLUS)  // Floats
OPERATOR("", "Pow", 7, 15, 2, 2, pow, 0)  // Numbers
OPERATOR("", "QLinearConv", 10, 10, 8, 9, qlinear_conv, 0)  // int8, uint8 | As `Conv`
OPERATOR("", "QLinearMatMul", 10, 21, 8, 8, qlinear_matmul, 0)  // int8, uint8
OPERATOR("", "QuantizeLinear", 10, 28, 2, 3, quantise, 0)  // Floats to 8 and 16 bits | Codes that are floats, or of 2 or 4 bits; `precision` other than float32
OPERATOR("", "RMSNormalization", 23, 23, 2, 2, layer_norm, false)  // Floats, float64 | `stash_type` other than 1
OPERATOR("", "RNN", 7, 22, 3, 6, recurrent, BROLLY_CELL_RNN)  // Floats
OPERATOR("", "RandomNormal", 1, 22, 0, 0, random, true)  // Floats
OPERATOR("", "RandomNormalLike", 1, 22, 1, 1, random, true)  // Floats, like any
OPERATOR("", "RandomUniform", 1, 22, 0, 0, random, false)  // Floats
OPERATOR("", "RandomUniformLike", 1, 22, 1, 1, random, false)  // Floats, like any
OPERATOR("", "Range", 11, 27, 3, 3, range, 0)  // float32, float64, int32, int64
OPERATOR("", "Reciprocal", 6, 13, 1, 1, reciprocal, 0)  // Floats
OPERATOR("", "ReduceL1", 1, 18, 1, 2, reduce_formula, BROLLY_MAP_ABS)  // Floats, float64
OPERATOR("", "ReduceL2", 1, 18, 1, 2, reduce_formula, BROLLY_MAP_SQRT)  // Floats, float64
OPERATOR("", "ReduceLogSum", 1, 28, 1, 2, reduce_formula, BROLLY_MAP_LOG)  // Floats, float64
OPERATOR("", "ReduceLogSumExp", 1, 28, 1, 2, reduce_formula, BROLLY_MAP_EXP)  // Floats, float64
OPERATOR("", "ReduceMax", 1, 20, 1, 2, reduce, BROLLY_REDUCTION_MAX)  // Numbers, float64, bool
OPERATOR("", "ReduceMean", 1, 18, 1, 2, reduce_mean, 0)  // Numbers, float64
OPERATOR("", "ReduceMin", 1, 20, 1, 2, reduce, BROLLY_REDUCTION_MIN)  // Numbers, float64, bool
OPERATOR("", "ReduceProd", 1, 18, 1, 2, reduce, BROLLY_REDUCTION_PRODUCT)  // Numbers, float64, bool
OPERATOR("", "ReduceSum", 1, 13, 1, 2, reduce, BROLLY_REDUCTION_SUM)  // Numbers, float64, bool
OPERATOR("", "ReduceSumSquare", 1, 18, 1, 2, reduce_formula, BROLLY_MAP_MUL)  // Floats, float64
OPERATOR("", "Relu", 6, 14, 1, 1, relu, 0)  // Numbers
OPERATOR("", "Reshape", 5, 25, 2, 2, reshape, 0)  // Any
OPERATOR("", "Resize", 10, 19, 1, 4, resize, 0)  // Floats, int8, uint8
OPERATOR("", "ReverseSequence", 10, 28, 2, 2, reverse_sequence, 0)  // Any
OPERATOR("", "RoiAlign", 10, 22, 3, 3, roi_align, 0)  // Floats | `sampling_ratio` above 1,024
OPERATOR("", "RotaryEmbedding", 23, 23, 3, 4, rotary_embedding, true)  // Floats
OPERATOR("", "Round", 11, 22, 1, 1, on_floats, BROLLY_MAP_ROUND)  // Floats
OPERATOR("", "STFT", 17, 17, 2, 4, stft, 0)  // Floats
OPERATOR("", "ScaledTanh", 1, 1, 1, 1, scaled, BROLLY_MAP_TANH)  // Floats
OPERATOR("", "Scan", 9, 25, 1, INT32_MAX, scan, 0)  // Any | A body with a node that is declined; an axis but the first, of unknown rank
OPERATOR("", "Scatter", 9, 9, 3, 3, indexed, false)  // Any
OPERATOR("", "ScatterElements", 11, 18, 3, 3, indexed, false)  // Any; numbers with a `reduction`
OPERATOR("", "ScatterND", 11, 18, 3, 3, indexed, true)  // Any; numbers with a `reduction`
OPERATOR("", "Selu", 6, 22, 1, 1, selu, 0)  // Floats
OPERATOR("", "SequenceAt", 11, 11, 2, 2, sequence_at, 0)  // Any
OPERATOR("", "SequenceConstruct", 11, 11, 1, INT32_MAX, sequence_construct, 0)  // Any
OPERATOR("", "SequenceEmpty", 11, 11, 0, 0, sequence_empty, 0)  // Any
OPERATOR("", "SequenceErase", 11, 11, 1, 2, sequence_erase, 0)  // Any
OPERATOR("", "SequenceInsert", 11, 11, 2, 3, sequence_insert, 0)  // Any
OPERATOR("", "SequenceLength", 11, 11, 1, 1, sequence_length, 0)  // Any
OPERATOR("", "Shape", 1, 25, 1, 1, shape, 0)  // Any
OPERATOR("", "Shrink", 9, 9, 1, 1, shrink, 0)  // Floats
OPERATOR("", "Sigmoid", 6, 13, 1, 1, on_floats, BROLLY_MAP_SIGMOID)  // Floats
OPERATOR("", "Sign", 9, 13, 1, 1, on_numbers, BROLLY_MAP_SIGN)  // Numbers
OPERATOR("", "SimplifiedLayerNormalization", 1, 1, 2, 2, rms_norm, 0)  // Floats | `stash_type` other than 1; the statistics; an axis but the last
OPERATOR("", "Sin", 7, 22, 1, 1, on_floats, BROLLY_MAP_SIN)  // Floats
OPERATOR("", "Sinh", 9, 22, 1, 1, sinh, 0)  // Floats
OPERATOR("", "Size", 1, 25, 1, 1, size, 0)  // Any
OPERATOR("", "Slice", 1, 13, 1, 5, slice, 0)  // Any
OPERATOR("", "Softmax", 1, 13, 1, 1, softmax, false)  // Floats, float64
OPERATOR("", "Softplus", 1, 22, 1, 1, on_floats, BROLLY_MAP_SOFTPLUS)  // Floats
OPERATOR("", "Softsign", 1, 22, 1, 1, softsign, 0)  // Floats
OPERATOR("", "SpaceToDepth", 1, 28, 1, 1, blocks, false)  // Any
OPERATOR("", "Split", 2, 18, 1, 2, split, 0)  // Any
OPERATOR("", "SplitToSequence", 11, 24, 1, 2, split_to_sequence, 0)  // Any | `split` of unknown rank; `keepdims` 0 with a scalar `split` other than a constant 1
OPERATOR("", "Sqrt", 6, 13, 1, 1, on_floats, BROLLY_MAP_SQRT)  // Floats
OPERATOR("", "Squeeze", 1, 25, 1, 2, change_rank, BROLLY_RESHAPE_SQUEEZE)  // Any
OPERATOR("", "Sub", 7, 14, 2, 2, on_numbers, BROLLY_MAP_SUB)  // Numbers
OPERATOR("", "Sum", 6, 13, 1, INT32_MAX, sum, false)  // Floats
OPERATOR("", "Swish", 24, 24, 1, 1, swish, 0)  // Floats
OPERATOR("", "Tan", 7, 22, 1, 1, tan, 0)  // Floats
OPERATOR("", "Tanh", 6, 13, 1, 1, on_floats, BROLLY_MAP_TANH)  // Floats
OPERATOR("", "TensorScatter", 24, 24, 2, 3, tensor_scatter, 0)  // Any | A cache of unknown rank
OPERATOR("", "ThresholdedRelu", 1, 22, 1, 1, thresholded_relu, 0)  // Floats
OPERATOR("", "Tile", 6, 13, 2, 2, repeat, BROLLY_OP_TILE)  // Any
OPERATOR("", "TopK", 1, 24, 1, 2, top_k, 0)  // Numbers
OPERATOR("", "Transpose", 1, 25, 1, 1, transpose, 0)  // Any
OPERATOR("", "Trilu", 14, 14, 1, 2, trilu, 0)  // Any
OPERATOR("", "Unique", 11, 28, 1, 1, unique, 0)  // Any
OPERATOR("", "Unsqueeze", 1, 25, 1, 2, change_rank, BROLLY_RESHAPE_UNSQUEEZE)  // Any
OPERATOR("", "Upsample", 7, 9, 1, 2, resize, 0)  // Floats, int8, uint8
OPERATOR("", "Where", 9, 16, 3, 3, where, 0)  // Numbers, bool
OPERATOR("", "Xor", 7, 7, 2, 2, on_bits, BROLLY_MAP_XOR)  // bool
OPERATOR("com.microsoft", "Attention", 1, 1, 2, 6, projected_attention, 0)  // Floats | `do_rotary`; a shared past; a mask of 4 axes
OPERATOR("com.microsoft", "BiasAdd", 1, 1, 3, 3, bias_add, 0)  // Floats
OPERATOR("com.microsoft", "BiasGelu", 1, 1, 2, 2, biased, BROLLY_MAP_GELU)  // Floats
OPERATOR("com.microsoft", "BiasSplitGelu", 1, 1, 2, 2, bias_split_gelu, 0)  // Floats
OPERATOR("com.microsoft", "CausalConvWithState", 1, 1, 2, 4, causal_conv, 0)  // Floats | `ndim` other than 1; `state_window`; state updates; `state_length`; a slice of the channels
OPERATOR("com.microsoft", "DequantizeLinear", 1, 1, 2, 3, dequantise, 0)  // As `DequantizeLinear`
OPERATOR("com.microsoft", "DynamicQuantizeLSTM", 1, 1, 3, 12, quantised_lstm, BROLLY_CELL_LSTM)  // float32 by int8, uint8
OPERATOR("com.microsoft", "DynamicQuantizeMatMul", 1, 1, 3, 5, dynamic_quantise_matmul, 0)  // float32 by int8, uint8
OPERATOR("com.microsoft", "EmbedLayerNormalization", 1, 1, 1, 9, embed_layer_norm, 0)  // Floats
OPERATOR("com.microsoft", "FastGelu", 1, 1, 1, 2, biased, BROLLY_MAP_GELU_TANH)  // Floats
OPERATOR("com.microsoft", "FusedConv", 1, 1, 2, 4, fused_conv, 0)  // As `Conv`
OPERATOR("com.microsoft", "FusedGemm", 1, 1, 2, 3, fused_gemm, 0)  // Floats
OPERATOR("com.microsoft", "FusedMatMul", 1, 1, 2, 2, fused_matmul, 0)  // Floats | Transposing an operand of unknown rank
OPERATOR("com.microsoft", "GatedAdd", 1, 1, 3, 4, gated_add, 0)  // Floats
OPERATOR("com.microsoft", "GatedDeltaNet", 1, 1, 1, 11, gated_delta_net, 0)  // Floats | Keys of more than 512 elements; state updates
OPERATOR("com.microsoft", "GatedRMSNorm", 1, 1, 3, 3, gated_rms_norm, 0)  // Floats
OPERATOR("com.microsoft", "GatherBlockQuantized", 1, 1, 3, 4, gather_block_quantized, 0)  // Floats | Anything but the rows of a matrix
OPERATOR("com.microsoft", "GatherND", 1, 1, 2, 2, indexed, true)  // Any
OPERATOR("com.microsoft", "Gelu", 1, 1, 1, 1, on_floats, BROLLY_MAP_GELU)  // Floats
OPERATOR("com.microsoft", "GemmFastGelu", 1, 1, 2, 3, gemm_fast_gelu, 0)  // Floats
OPERATOR("com.microsoft", "GridSample", 1, 1, 2, 2, grid_sample, 0)  // As `GridSample`
OPERATOR("com.microsoft", "GroupNorm", 1, 1, 3, 3, activated_group_norm, 0)  // Floats
OPERATOR("com.microsoft", "GroupQueryAttention", 1, 1, 1, 17, group_query_attention, 0)  // Floats | [See below](#msgroupqueryattention)
OPERATOR("com.microsoft", "LinearAttention", 1, 1, 3, 6, linear_attention, 0)  // Floats | Keys of more than 512 elements; `state_window`
OPERATOR("com.microsoft", "LinearAttentionGate", 1, 1, 3, 4, linear_attention_gate, 0)  // Floats
OPERATOR("com.microsoft", "MRotaryEmbedding", 1, 1, 4, 4, multimodal_rotary, 0)  // Floats | `scale` other than 1; packed batching
OPERATOR("com.microsoft", "MatMulBnb4", 1, 1, 3, 3, matmul_bnb4, 0)  // Floats | `transB` 0; `training_mode`
OPERATOR("com.microsoft", "MatMulIntegerToFloat", 1, 1, 4, 7, matmul_integer_to_float, 0)  // int8, uint8
OPERATOR("com.microsoft", "MatMulNBits", 1, 1, 3, 6, matmul_nbits, 0)  // Floats
OPERATOR("com.microsoft", "MoE", 1, 1, 3, 8, experts, false)  // Floats | [See below](#msmoe-and-msqmoe)
OPERATOR("com.microsoft", "MultiHeadAttention", 1, 1, 1, 8, multi_head_attention, 0)  // Floats | a shared past; beams; the scores as an output
OPERATOR("com.microsoft", "NhwcConv", 1, 1, 2, 3, nhwc_conv, 0)  // As `Conv`
OPERATOR("com.microsoft", "PackedMultiHeadAttention", 1, 1, 1, 7, packed_multi_head_attention, 0)  // Floats | a bias with packed QKV, or one that is no constant
OPERATOR("com.microsoft", "PagedAttention", 1, 1, 1, 17, paged_attention, 0)  // Floats | [See below](#mspagedattention)
OPERATOR("com.microsoft", "QAttention", 1, 1, 5, 9, quantised_attention, 0)  // int8, uint8 | As `ms.Attention`
OPERATOR("com.microsoft", "QGemm", 1, 1, 6, 9, qgemm, 0)  // int8, uint8
OPERATOR("com.microsoft", "QLinearAdd", 1, 1, 2, 8, qlinear_binary, BROLLY_MAP_ADD)  // int8, uint8
OPERATOR("com.microsoft", "QLinearAveragePool", 1, 1, 2, 5, qlinear_pool, 0)  // int8, uint8 | As `AveragePool`
OPERATOR("com.microsoft", "QLinearConcat", 1, 1, 5, INT32_MAX, qlinear_concat, 0)  // int8, uint8
OPERATOR("com.microsoft", "QLinearConv", 1, 1, 8, 9, qlinear_conv, 0)  // int8, uint8 | As `Conv`
OPERATOR("com.microsoft", "QLinearGlobalAveragePool", 1, 1, 5, 5, qlinear_pool, 0)  // int8, uint8
OPERATOR("com.microsoft", "QLinearLeakyRelu", 1, 1, 2, 5, qlinear_unary, 0)  // int8, uint8
OPERATOR("com.microsoft", "QLinearMul", 1, 1, 2, 8, qlinear_binary, BROLLY_MAP_MUL)  // int8, uint8
OPERATOR("com.microsoft", "QLinearReduceMean", 1, 1, 2, 5, qlinear_unary, 0)  // int8, uint8
OPERATOR("com.microsoft", "QLinearSigmoid", 1, 1, 2, 5, qlinear_unary, 0)  // int8, uint8
OPERATOR("com.microsoft", "QLinearSoftmax", 1, 1, 2, 5, qlinear_softmax, 0)  // int8, uint8
OPERATOR("com.microsoft", "QLinearWhere", 1, 1, 9, 9, qlinear_where, 0)  // int8, uint8
OPERATOR("com.microsoft", "QMoE", 1, 1, 3, 17, experts, true)  // Floats | [See below](#msmoe-and-msqmoe)
OPERATOR("com.microsoft", "QuantizeLinear", 1, 1, 2, 3, quantise, 0)  // As `QuantizeLinear`
OPERATOR("com.microsoft", "QuickGelu", 1, 1, 1, 1, quick_gelu, 0)  // Floats
OPERATOR("com.microsoft", "RotaryEmbedding", 1, 1, 4, 4, rotary_embedding, 0)  // Floats | `scale` other than 1; packed batching
OPERATOR("com.microsoft", "SkipGroupNorm", 1, 1, 4, 5, skip_group_norm, 0)  // Floats | `channels_last` 0
OPERATOR("com.microsoft", "SkipLayerNormalization", 1, 1, 3, 5, skip_layer_norm, 0)  // Floats
OPERATOR("com.microsoft", "SkipSimplifiedLayerNormalization", 1, 1, 3, 4, skip_rms_norm, 0)  // Floats
OPERATOR("com.microsoft", "TransposeMatMul", 1, 1, 2, 2, fused_matmul, 0)  // As `ms.FusedMatMul`
OPERATOR("com.microsoft", "Trilu", 1, 1, 1, 2, trilu, 0)  // Any
OPERATOR("com.microsoft", "VarlenCausalConvWithState", 1, 1, 3, 8, ragged_causal_conv, 0)  // Floats | State updates; `kernel_delta`
