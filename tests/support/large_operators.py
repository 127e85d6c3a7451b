"""Each operator at a large size, in every aspect ratio that a kernel might handle badly.

Inputs have a type and a shape but no data, since these models are planned and never computed.
"""

import re
from pathlib import Path

import numpy as np
from onnx import helper

from support.graph import Graph, element_type

N = 1 << 22
# Operators that work along the middle axis meet it long, short, first and last.
SHAPES = [
    (1, N, 1),
    (3, N // 3, 1),
    (1, N // 3, 3),
    (N // 3, 3, 1),
    (1, 3, N // 3),
    (161, 161, 161),
]
IMAGES = [(1, 1, 2048, 2048), (1, 64, 256, 256), (64, 1024, 8, 8), (1, 4, 2, N // 8)]
# Batch, rows, depth and columns.
PRODUCTS = [
    (1, 2048, 512, 2048),
    (1, 4, N // 8, 4),
    (1, N // 64, 64, 1),
    (1, 1, 64, N // 64),
    (1, 1, N // 2, 1),
    (1, 64, 65536, 64),
    (N // 64, 8, 8, 8),
]
# Tokens, experts, those chosen, and the hidden and inner sizes.
MIXTURES = [
    (1, 2, 1, 2048, 512),
    (1, 64, 8, 512, 64),
    (16, 8, 2, 1024, 256),
    (1 << 16, 16, 4, 64, 64),
]
# Batch, heads, queries, keys and the size of a head.
ATTENTIONS = [
    (1, 1, 4096, 4096, 512),
    (1, 1, 1, 65536, 64),
    (1, 2, 5, 32768, 128),
    (1, 2, 64, 32768, 72),
    (2048, 3, 49, 49, 32),
]
F, H, U8, I8, I32, I64 = np.float32, np.float16, np.uint8, np.int8, np.int32, np.int64


def claimed_operators():
    rows = (Path(__file__).parents[2] / "src/onnx/operators.inc").read_text()
    return set(re.findall(r'^OPERATOR\("([\w.]*)", "(\w+)"', rows, re.MULTILINE))


class Blank:
    def __init__(self, dtype, *shape):
        self.dtype, self.shape = dtype, shape

    def __repr__(self):
        return f"{np.dtype(self.dtype)}{list(self.shape)}"


class Case:
    def __init__(self, operator, *operands, outputs=1, opset=23, **attributes):
        domain, _, self.op_type = operator.rpartition("/")
        self.domain = domain and "com.microsoft"
        self.operands, self.outputs, self.opset, self.attributes = (
            operands,
            outputs,
            opset,
            {name.rstrip("_"): value for name, value in attributes.items()},
        )

    def __repr__(self):
        operands = [
            Blank(x.dtype, *x.shape) if isinstance(x, np.ndarray) and x.size > 8 else x
            for x in self.operands
        ]
        return f"{self.op_type}{operands} {self.attributes}"

    def build(self):
        """The model, and its inputs by name."""
        graph, blanks, names = Graph(), {}, list(self.operands)
        for slot, x in enumerate(self.operands):
            if isinstance(x, Blank):
                names[slot] = name = f"input{slot}"
                blanks[name] = x
                graph.inputs.append(
                    helper.make_tensor_value_info(name, element_type(x.dtype), x.shape)
                )
        return graph.model(*self.add_nodes(graph, names), opset=self.opset), blanks

    def add_nodes(self, graph, names):
        return graph.node(
            self.op_type, *names, outputs=self.outputs, domain=self.domain, **self.attributes
        )


class SequenceCase(Case):
    """No sequence may leave a model, so each of the two operators comes with the other."""

    def add_nodes(self, graph, names):
        pieces = graph.node("SplitToSequence", *names, **self.attributes)
        return [graph.node("ConcatFromSequence", pieces, **self.attributes)]


def ints(*values):
    return np.array(values, I64)


UNARY = """
Abs Acos Asin Atan Ceil Celu Clip Cos Cosh Dropout Elu Erf Exp Flatten Floor Gelu HardSigmoid
HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Reciprocal Relu Round Selu Sigmoid Sign Sin
Sinh Softplus Softsign Sqrt Squeeze Tan Tanh ThresholdedRelu ms/FastGelu ms/Gelu ms/QuickGelu
Acosh Asinh Atanh Shrink
"""
BINARY = """
Add CastLike Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mul PRelu Pow Sub Sum
"""
REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
SCALE, ZERO = F(0.1), U8(3)


def elementwise():
    for op in UNARY.split():
        yield Case(op, Blank(F, N // 3, 3))
    for op in BINARY.split():
        yield Case(op, Blank(F, N // 3, 3), Blank(F, 3))
    for dtype, ops in (bool, "And Or Xor"), (I32, "BitwiseAnd BitwiseOr BitwiseXor Mod"):
        for op in ops.split():
            yield Case(op, Blank(dtype, N // 3, 3), Blank(dtype, 3))
    yield Case("BitCast", Blank(F, N), to=6, opset=26)
    for op in "BlackmanWindow", "HammingWindow", "HannWindow":
        yield Case(op, I64(N))
    yield Case("Pow", Blank(np.float64, N // 3, 3), Blank(np.float64, 3))
    for op in "Affine", "ParametricSoftplus", "ScaledTanh":
        yield Case(op, Blank(F, N), alpha=2.0, beta=0.5, opset=9)
    yield Case("ImageScaler", Blank(F, 1, 2, 2048, 1024), bias=[1.0, 2.0], opset=9)
    yield Case("Crop", Blank(F, 1, 1, 2048, 2048), border=[1, 2, 3, 4], opset=9)
    yield Case("DynamicSlice", Blank(F, N // 3, 3), ints(0, 1), ints(N, 3), opset=9)
    yield Case("MatMul", Blank(np.float64, 2048, 2), Blank(np.float64, 2, 2048))
    yield Case("Not", Blank(bool, N))
    yield Case("BitwiseNot", Blank(I64, N))
    yield Case("Swish", Blank(F, N), opset=24)
    yield Case("BitShift", Blank(U8, N), Blank(U8, N), direction="LEFT")
    yield Case("ms/BiasGelu", Blank(H, N // 3, 3), Blank(H, 3))
    yield Case("ms/BiasAdd", Blank(H, 1, 8192, 320), Blank(H, 320), Blank(H, 1, 8192, 320))
    yield Case("ms/BiasSplitGelu", Blank(H, 1, 2048, 2560), Blank(H, 2560))
    codes = Blank(U8, N), SCALE, ZERO
    for op in "ms/QLinearAdd", "ms/QLinearMul":
        yield Case(op, *codes, *codes, SCALE, ZERO)
    for op in "ms/QLinearLeakyRelu", "ms/QLinearSigmoid":
        yield Case(op, *codes, SCALE, ZERO)
    yield Case("ms/QLinearWhere", Blank(bool, N), *codes, *codes, SCALE, ZERO)
    for shape in SHAPES:
        x, scales = Blank(F, *shape), Blank(F, shape[1])
        yield Case("Where", Blank(bool, shape[1], 1), x, Blank(F))
        yield Case("Cast", Blank(U8, *shape), to=10)
        yield Case("DynamicQuantizeLinear", x, outputs=3)
        for domain in "", "ms/":
            yield Case(f"{domain}QuantizeLinear", x, scales, Blank(U8, shape[1]), axis=1)
            yield Case(
                f"{domain}DequantizeLinear", Blank(U8, *shape), scales, Blank(U8, shape[1]), axis=1
            )
    for heads, tokens in (1, 65536), (4096, 16):
        x, table = Blank(H, 1, heads, tokens, 64), Blank(H, tokens, 32)
        yield Case("RotaryEmbedding", x, table, table, Blank(I64, 1, tokens))
        yield Case("ms/RotaryEmbedding", x, Blank(I64, 1, tokens), table, table)


def movement():
    yield Case("Range", I64(0), I64(N), I64(1))
    yield Case("ConstantOfShape", ints(N))
    yield Case("EyeLike", Blank(F, 2048, 2048))
    yield Case("Reshape", Blank(F, N), ints(2, -1))
    yield Case("Unsqueeze", Blank(F, N), ints(0))
    for a, b, c in SHAPES:
        x = Blank(H, a, b, c)
        yield Case("Transpose", x)
        yield Case("Transpose", x, perm=[0, 2, 1])
        yield Case("Concat", x, x, axis=1)
        yield Case("ms/QLinearConcat", SCALE, ZERO, *[Blank(U8, a, b, c), F(0.2), ZERO] * 2, axis=1)
        yield Case("Split", x, outputs=2, axis=1, num_outputs=2)
        yield Case("Slice", x, ints(-1), ints(0), ints(1), ints(-2))
        yield SequenceCase("SplitToSequence", x, I64((b + 2) // 3), axis=1)
        yield SequenceCase("ConcatFromSequence", x, ints(1, b - 1), axis=1)
        yield Case("NonZero", x)
        yield Case("CenterCropPad", x, ints(b + 3), axes=[1])
        yield Case("Compress", x, Blank(bool, b), axis=1)
        yield Case("ReverseSequence", x, Blank(I64, b))
        yield Case("TensorScatter", x, x, Blank(I64, a), opset=24)
        yield Case("MaxUnpool", x, Blank(I64, a, b, c), kernel_shape=[2], strides=[2])
        yield Case("Expand", Blank(H, a, 1, c), ints(a, b, c))
        yield Case("Tile", Blank(H, a, 1, c), ints(1, b, 1))
        yield Case("Pad", x, ints(0, 1, 0, 0, 2, 0), mode="reflect")
        yield Case("Trilu", x)
        yield Case("ms/Trilu", x)
        yield Case("OneHot", Blank(I64, a, c), I64(b), np.array([0, 1], F), axis=1)
        yield Case("Gather", x, Blank(I64, b), axis=1)
        yield Case("GatherElements", x, Blank(I64, a, b, c), axis=1)
        yield Case("GatherND", x, Blank(I64, a * b, 2))
        yield Case("ms/GatherND", x, Blank(I64, a * b, 2))
        for reduction in "none", "add", "mul", "max":
            for rows in 2, b:
                table, updates = Blank(F, a, rows, c), Blank(F, a, b, c)
                yield Case(
                    "ScatterElements",
                    table,
                    Blank(I64, a, b, c),
                    updates,
                    axis=1,
                    reduction=reduction,
                )
                yield Case("ScatterND", table, Blank(I64, a, b, 2), updates, reduction=reduction)
    yield Case("Scatter", Blank(F, N), Blank(I64, N), Blank(F, N), opset=10)
    for rows, width in (N // 64, 64), (4, N // 4):
        table = np.zeros((2, width), U8), Blank(I64, rows), np.ones((2, width // 32), F)
        yield Case("ms/GatherBlockQuantized", *table, bits=8, block_size=32)


def reductions():
    for shape in SHAPES:
        a, b, c = shape
        x, along = Blank(F, *shape), Blank(F, b)
        for op in REDUCTIONS.split():
            yield Case(f"Reduce{op}", x, ints(1))
        yield Case("ReduceMax", x)
        yield Case("ReduceSum", Blank(I64, *shape), ints(0, 2))
        for op in "ArgMax", "ArgMin", "Softmax", "LogSoftmax", "Hardmax", "LpNormalization":
            yield Case(op, x, axis=1)
        yield Case("CumSum", x, I64(1))
        yield Case("CumProd", Blank(np.float64, *shape), I64(1), opset=26)
        yield Case("ReduceMean", Blank(np.float64, *shape), ints(1))
        yield Case("CumSum", Blank(I64, *shape), I64(1), reverse=1)
        for k in {1, min(b, 100), b}:
            yield Case("TopK", x, ints(k), outputs=2, axis=1)
        for op in "LayerNormalization", "RMSNormalization":
            yield Case(op, x, Blank(F, b, c), axis=1)
        rows = Blank(F, a, c, b)
        yield Case("SimplifiedLayerNormalization", rows, along)
        yield Case("ms/SkipLayerNormalization", rows, rows, along, along)
        yield Case("ms/SkipSimplifiedLayerNormalization", rows, rows, along)
        codes = Blank(U8, *shape), SCALE, ZERO, SCALE, ZERO
        yield Case("ms/QLinearSoftmax", *codes, axis=1, opset_=13)
        yield Case("ms/QLinearReduceMean", *codes, axes=[1], keepdims=1)
    ids, table, row = Blank(I32, 64, 512), Blank(F, 512, 128), Blank(F, 128)
    yield Case(
        "ms/EmbedLayerNormalization", ids, None, table, table, None, row, row, ids, outputs=2
    )


def images():
    for shape in IMAGES:
        batch, channels, height, width = shape
        x, each = Blank(H, *shape), Blank(H, channels)
        pixels, wide = Blank(H, batch, height, width, channels), Blank(F, channels)
        codes = Blank(U8, *shape), SCALE, ZERO, SCALE, ZERO
        for op in "MaxPool", "AveragePool", "LpPool":
            yield Case(op, x, kernel_shape=[2, 3])
            yield Case(op, x, kernel_shape=[height, width // 2], strides=[1, width // 4])
        yield Case("ms/QLinearAveragePool", *codes, kernel_shape=[2, 3])
        yield Case("ms/QLinearGlobalAveragePool", *codes)
        yield Case("GlobalAveragePool", x)
        yield Case("GlobalMaxPool", x)
        yield Case("GlobalLpPool", x)
        yield Case("MeanVarianceNormalization", x)
        yield Case("LRN", x, size=5)
        yield Case("BatchNormalization", x, each, each, each, each)
        yield Case("InstanceNormalization", x, each, each)
        yield Case("GroupNormalization", x, each, each, num_groups=1)
        yield Case("ms/GroupNorm", pixels, wide, wide, groups=1, activation=1)
        yield Case("ms/SkipGroupNorm", pixels, wide, wide, pixels, groups=1, activation=1)
        yield Case("SpaceToDepth", x, blocksize=2)
        yield Case(
            "DepthToSpace", Blank(H, batch, 4 * channels, height // 2, width // 2), blocksize=2
        )
        yield Case("Upsample", x, np.array([1, 1, 2, 2], F), opset=9)
        yield Case("Resize", x, None, np.array([1, 1, 2, 2], F), mode="cubic")
        sizes = ints(batch, channels, max(height // 64, 1), max(width // 64, 1))
        yield Case("Resize", x, None, None, sizes, mode="linear", antialias=1)
        sizes = ints(batch, channels, 1, 3)
        yield Case("Resize", x, None, None, sizes, mode="cubic", antialias=1)


def sampling():
    for batch, channels, height, width in IMAGES:
        x = Blank(H, batch, channels, height, width)
        for op in "GridSample", "ms/GridSample":
            yield Case(op, x, Blank(H, batch, height, width, 2))
        yield Case("AffineGrid", Blank(F, batch, 2, 3), ints(batch, channels, height, width))
        regions = Blank(H, 1000, 4), Blank(I64, 1000)
        yield Case("RoiAlign", x, *regions, output_height=7, output_width=7, sampling_ratio=2)
        offsets = Blank(H, batch, 8, height - 1, width - 1)
        yield Case("DeformConv", x, np.zeros((8, channels, 2, 2), H), offsets)
        columns = Blank(H, batch, 4 * channels, (height - 1) * (width - 1))
        yield Case("Col2Im", columns, ints(height, width), ints(2, 2))
        for window in [2, 3], [min(height, 128), min(width, 128)]:
            yield Case("MaxPool", x, outputs=2, kernel_shape=window, strides=window)
        yield Case("Resize", Blank(U8, *x.shape), None, np.array([1, 1, 2, 2], F), mode="linear")


def compaction():
    yield Case("Unique", Blank(I64, N), outputs=4)
    for shape in (N // 16, 4), (256, N // 256):
        yield Case("Unique", Blank(F, *shape), outputs=4, axis=0)
    for images, classes, count in (1, 1, 20000), (8, 80, 2000), (N // 1024, 4, 10):
        detections = Blank(F, images, count, 4), Blank(F, images, classes, count)
        yield Case("NonMaxSuppression", *detections, ints(count), F(0.5))


def convolutions():
    for shape in [*IMAGES[:2], (64, 256, 8, 8), IMAGES[3]]:
        channels = shape[1]
        for dtype in H, F:
            x = Blank(dtype, *shape)
            yield Case("Conv", x, np.zeros((16, channels, 2, 3), dtype))
            yield Case("Conv", x, np.zeros((channels, 1, 2, 3), dtype), group=channels)
            yield Case("ConvTranspose", x, np.zeros((channels, 2, 2, 2), dtype), strides=[2, 2])
    yield Case("ConvTranspose", Blank(F, 1, 64, 8192), np.zeros((64, 1, 12), F), group=64)
    yield Case("Conv", Blank(H, 1, 8, 64, 64, 64), np.zeros((8, 8, 3, 3, 3), H))
    yield Case("Conv", Blank(H, 1, 2048, 16, 16), np.zeros((8, 2048, 16, 16), H))
    x, filters = (1, 16, 512, 512), (16, 16, 3, 3)
    yield Case("ms/FusedConv", Blank(F, *x), np.zeros(filters, F), activation="Relu")
    yield Case("ms/NhwcConv", Blank(H, 1, 512, 512, 16), np.zeros((16, 3, 3, 16), H))
    yield Case("ConvInteger", Blank(U8, *x), np.zeros(filters, U8))
    yield Case("ConvInteger", Blank(U8, *x), np.zeros((16, 1, 3, 3), I8), group=16)
    yield Case("ConvInteger", Blank(I8, 1, 3, 1024, 1024), Blank(I8, 8, 3, 3, 3))
    yield Case("ConvInteger", Blank(U8, 1, 2048, 16, 16), np.zeros((8, 2048, 16, 16), I8))
    for op in "QLinearConv", "ms/QLinearConv":
        yield Case(op, Blank(U8, *x), SCALE, ZERO, np.zeros(filters, U8), SCALE, ZERO, SCALE, ZERO)


def products():
    for batch, m, k, n in PRODUCTS:
        for dtype in H, F:
            yield Case("MatMul", Blank(dtype, batch, m, k), Blank(dtype, batch, k, n))
            yield Case("MatMul", Blank(dtype, batch, m, k), np.zeros((k, n), dtype))
        a, b = Blank(H, batch, m, k), Blank(H, batch, n, k)
        yield Case("Einsum", a, b, equation="bmk,bnk->bmn")
        yield Case("Gemm", Blank(H, k, batch * m), Blank(H, n, k), Blank(H, n), transA=1, transB=1)
        yield Case("MatMulInteger", Blank(U8, batch, m, k), np.zeros((k, n), I8))
        yield Case("MatMulInteger", Blank(I8, batch, m, k), Blank(U8, batch, k, n))
        if k % 32 == 0:
            weights = np.zeros((n, k // 32, 16), U8), np.ones(n * k // 32, H)
            yield Case("ms/MatMulNBits", a, *weights, K=k, N=n, bits=4, block_size=32)
    m, k, n = 8192, 256, 256
    a, b, codes = Blank(F, m, k), np.zeros((k, n), F), np.zeros((k, n), U8)
    for op in "ms/FusedMatMul", "ms/TransposeMatMul", "ms/GemmFastGelu":
        yield Case(op, a, b)
    yield Case("ms/FusedGemm", a, b, activation="Relu")
    yield Case("ms/DynamicQuantizeMatMul", a, codes, SCALE)
    yield Case("ms/MatMulIntegerToFloat", Blank(U8, m, k), codes, SCALE, SCALE)
    yield Case("ms/QGemm", Blank(U8, m, k), SCALE, ZERO, codes, SCALE, ZERO)
    yield Case("QLinearMatMul", Blank(U8, m, k), SCALE, ZERO, codes, SCALE, ZERO, SCALE, ZERO)
    packed = np.zeros(k * n // 2, U8), np.ones(k * n // 64, F)
    yield Case("ms/MatMulBnb4", a, *packed, K=k, N=n, block_size=64, quant_type=1)


def attention():
    for batch, heads, queries, keys, size in ATTENTIONS:
        for dtype in H, F:
            q, kv = (
                Blank(dtype, batch, heads, queries, size),
                Blank(dtype, batch, heads, keys, size),
            )
            yield Case("Attention", q, kv, kv)
        q, kv = Blank(H, batch, queries, heads * size), Blank(H, batch, keys, heads * size)
        yield Case("ms/MultiHeadAttention", q, kv, kv, num_heads=heads)
        past = Blank(H, batch, heads, keys, size)
        lengths = np.full(batch, keys - 1, I32), I32(keys)
        yield Case(
            "ms/GroupQueryAttention",
            q,
            q,
            q,
            past,
            past,
            *lengths,
            outputs=3,
            num_heads=heads,
            kv_num_heads=heads,
        )
        rows, blocks = Blank(H, batch * queries, heads * size), -(-keys // 16)
        pool, offsets = Blank(H, batch * blocks, 16, heads, size), np.arange(batch + 1, dtype=I32)
        yield Case(
            "ms/PagedAttention",
            *(rows, rows, rows, pool, pool, offsets * queries, np.full(batch, keys - queries, I32)),
            np.arange(batch * blocks, dtype=I32).reshape(batch, blocks),
            outputs=3,
            num_heads=heads,
            kv_num_heads=heads,
        )
    for batch, length in (1, 4096), (1024, 49):
        rows, offsets = Blank(H, batch * length, 144), np.arange(batch + 1, dtype=I32) * length
        operands = rows, rows, rows, None, Blank(I32, batch, length), offsets
        yield Case("ms/PackedMultiHeadAttention", *operands, num_heads=2)
    yield Case(
        "ms/Attention",
        Blank(H, 1, 4096, 128),
        np.zeros((128, 384), H),
        np.zeros(384, H),
        num_heads=1,
    )
    weights = np.zeros((128, 384), I8), np.zeros(384, F)
    yield Case("ms/QAttention", Blank(U8, 1, 4096, 128), *weights, SCALE, SCALE, num_heads=1)


def recurrent():
    """Steps are serial whatever one does, so there are few, and the batch or the layer is large."""
    for op, gates in ("LSTM", 4), ("GRU", 3), ("RNN", 1):
        for batch, units in (8192, 16), (64, 256), (1, 1024), (32, 1024):
            w, r = Blank(H, 2, gates * units, 16), Blank(H, 2, gates * units, units)
            yield Case(
                op, Blank(H, 2, batch, 16), w, r, direction="bidirectional", hidden_size=units
            )
    codes, scaling = np.zeros((1, 64, 256), I8), (np.ones(1, F), np.zeros(1, I8))
    x = Blank(F, 2, 1024, 64)
    yield Case("ms/DynamicQuantizeLSTM", x, codes, codes, *[None] * 5, *scaling * 2, hidden_size=64)


def stateful():
    """Tokens are serial too, so a prompt is short."""
    for batch, tokens, heads, size in (1, 1, 32, 128), (1, 512, 48, 128), (256, 2, 8, 256):
        x, gate = Blank(H, batch, tokens, heads * size), Blank(H, batch, tokens, heads)
        counts = {"q_num_heads": heads, "kv_num_heads": heads}
        past = Blank(H, batch, heads, size, size)
        for op, opset in ("LinearAttention", 27), ("ms/LinearAttention", 23):
            yield Case(op, x, x, x, past, gate, gate, outputs=2, opset=opset, **counts)
        x, past = Blank(H, batch, tokens, heads, size), Blank(F, *past.shape)
        yield Case("ms/GatedDeltaNet", x, x, x, None, gate, gate, past, outputs=2)
    for batch, channels, tokens in (1, 8192, 512), (1, 2, N // 2), (512, 8192, 1):
        for taps in 4, 9:
            x, weight = Blank(H, batch, channels, tokens), Blank(H, channels, 1, taps)
            past = Blank(H, batch, channels, taps - 1)
            for op, opset in ("CausalConvWithState", 27), ("ms/CausalConvWithState", 23):
                yield Case(op, x, weight, None, past, outputs=2, opset=opset)
            offsets = np.arange(batch + 1, dtype=I32) * tokens
            x = Blank(H, batch * tokens, channels)
            yield Case("ms/VarlenCausalConvWithState", x, weight, offsets, None, past, outputs=2)
    for rows, width, group in (1024, 4096, 128), (N // 4, 4, 4), (1, N, 16384):
        x = Blank(H, 1, rows, width)
        yield Case("ms/GatedRMSNorm", x, Blank(H, group), x)
        yield Case("ms/GatedAdd", x, x, Blank(H, 1, rows, 1))
        yield Case("ms/LinearAttentionGate", x, Blank(F, width), Blank(F, width), x, outputs=2)
    table, positions = Blank(H, 64, 32), np.zeros((3, 1, 1024), I64)
    x = Blank(H, 1, 64, 1024, 64)
    yield Case("ms/MRotaryEmbedding", x, positions, table, table, mrope_section=[11, 11, 10])


def audio():
    for shape in *SHAPES[:1], *SHAPES[3:], (1, 1000003, 1), (1, 65536, 64):
        yield Case("DFT", Blank(F, *shape, 2), None, I64(1))
    for length, step in (20, 5), (400, 160), (4096, 1024):
        yield Case("STFT", Blank(F, 1, N // 4, 1), I64(step), Blank(F, length))
    yield Case("MelWeightMatrix", I64(512), I64(16384), I64(48000), F(0), F(24000))


def experts():
    for tokens, count, k, hidden, inner in MIXTURES:
        routed = Blank(H, tokens, hidden), Blank(H, tokens, count)
        attributes = {"k": k, "activation_type": "swiglu", "swiglu_fusion": 1}
        floats, codes = [], []
        for rows, columns in (2 * inner, hidden), (hidden, inner):
            floats += [np.zeros((count, rows, columns), H), None]
            codes += [np.zeros((count, rows, columns // 2), U8), np.ones((count, rows), H), None]
        yield Case("ms/MoE", *routed, *floats, **attributes)
        yield Case("ms/QMoE", *routed, *codes, **attributes)


def random():
    for op in "RandomNormal", "RandomUniform":
        yield Case(op, shape=[N])
        yield Case(f"{op}Like", Blank(H, N))
    yield Case("Bernoulli", Blank(F, N))
    for batch, classes, samples in (1, N, 1), (1, 3, N), (N // 4, 4, 1):
        yield Case("Multinomial", Blank(F, batch, classes), sample_size=samples)


FAMILIES = [elementwise, movement, reductions, images, convolutions, products, attention]
FAMILIES += [sampling, compaction, recurrent, stateful, audio, random, experts]
# They launch nothing that grows with their inputs, but for the nodes of their subgraphs.
WITHOUT_LAUNCHES = {("", op) for op in ("If", "Loop", "Scan", "Shape", "Size")}
# These are lowered to Concat and Slice, and launch nothing of their own.
WITHOUT_LAUNCHES |= {
    ("", f"Sequence{op}") for op in ("At", "Construct", "Empty", "Erase", "Insert", "Length")
}
