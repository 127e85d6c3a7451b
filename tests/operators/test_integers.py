"""Products and convolutions of 8-bit codes, against NumPy in int64.

Scales are powers of two, so results are exact even where a value lies half way between two codes.
"""

import itertools

import numpy as np
import pytest

from support.graph import Graph
from support.provider import raises

MS = {"domain": "com.microsoft"}
each_sign = pytest.mark.parametrize(
    ("a_type", "b_type"), list(itertools.product([np.uint8, np.int8], repeat=2))
)


class Codes(Graph):
    def codes(self, dtype, *shape):
        limits = np.iinfo(dtype)
        return np.asarray(self.rng.integers(limits.min, limits.max + 1, shape), dtype)

    def scales(self, exponent, *shape):
        return np.asarray(2.0 ** (exponent - self.rng.integers(2, size=shape)), np.float32)

    def fixed_input(self, array):
        return self.input(array, array.shape)

    def check_exactly(self, brolly, outputs, expected):
        """Returns the number of launches."""
        session = brolly.session(self.model(*outputs), optimised=False)
        with brolly.counting() as rise:
            results = brolly.run(session, self.feeds)
        for ours, theirs in zip(results, expected, strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)
        return rise["launches"]


def centred(codes, zero):
    return codes.astype(np.int64) - zero


def quantise(values, scale, zero):
    limits = np.iinfo(zero.dtype)
    return np.clip(np.rint(values / scale) + zero, limits.min, limits.max).astype(zero.dtype)


def convolve(x, weight, group=1, pads=None, strides=None, dilations=None):
    axes = x.ndim - 2
    pads, strides, dilations = (
        pads or [0] * 2 * axes,
        strides or [1] * axes,
        dilations or [1] * axes,
    )
    x = np.pad(x, [(0, 0), (0, 0), *zip(pads[:axes], pads[axes:], strict=True)])
    reach = [(size - 1) * step + 1 for size, step in zip(weight.shape[2:], dilations, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, reach, range(2, x.ndim))
    windows = windows[(..., *(slice(None, None, step) for step in (*strides, *dilations)))]
    pixels = windows.shape[2 : 2 + axes]
    windows = windows.reshape(len(x), group, weight.shape[1], np.prod(pixels), -1)
    weight = weight.reshape(group, len(weight) // group, weight.shape[1], -1)
    return np.einsum("bgcpt,goct->bgop", windows, weight).reshape(len(x), -1, *pixels)


@each_sign
def test_products_of_every_shape(brolly, a_type, b_type):
    graph = Codes()
    outputs, expected = [], []
    for a_shape, a_zeros, b_shape, b_zeros in (
        ((70, 150), (), (150, 41), ()),
        ((2, 5, 32), (2, 5, 1), (32, 9), (9,)),
        ((2, 5, 33), (5,), (33, 9), (1, 9)),
        ((2, 1, 5, 7), (2, 1, 5, 1), (3, 7, 4), (3, 1, 4)),
        ((17,), (1,), (2, 17, 3), (3,)),
        ((2, 3, 17), (), (17,), ()),
        ((4, 1), (), (1, 1), ()),
        ((3, 0), (), (0, 2), (2,)),
    ):
        a, b = graph.codes(a_type, *a_shape), graph.codes(b_type, *b_shape)
        a_zero, b_zero = graph.codes(a_type, *a_zeros), graph.codes(b_type, *b_zeros)
        rows = a_zero[:, None] if a_zero.ndim == 1 and a_zero.size > 1 else a_zero
        x = graph.input(a)
        outputs += [
            graph.node("MatMulInteger", x, b, a_zero, b_zero),
            graph.node("MatMulInteger", x, *map(graph.input, (b, a_zero, b_zero))),
            graph.node("MatMulInteger", x, b),
        ]
        expected += [centred(a, rows) @ centred(b, b_zero)] * 2 + [centred(a, 0) @ centred(b, 0)]
    graph.check_exactly(brolly, outputs, [np.asarray(sums, np.int32) for sums in expected])


@each_sign
@pytest.mark.parametrize("rows", [2, 40])
def test_extreme_sums(brolly, a_type, b_type, rows):
    """The sums fill int32, and they are odd, so that rounding or saturating would show."""
    graph, k = Codes(), 33001
    a_limits, b_limits = np.iinfo(a_type), np.iinfo(b_type)
    a, b = graph.codes(a_type, rows, k), graph.codes(b_type, k, 3)
    a[0], a[1], b[:, 0], b[:, 1] = a_limits.max, a_limits.min, b_limits.max, b_limits.min
    a_zeros = np.resize(np.array([a_limits.min, a_limits.max], a_type), rows)
    b_zeros = np.array([b_limits.min, b_limits.max, 1], b_type)
    expected = centred(a, a_zeros[:, None]) @ centred(b, b_zeros)
    assert expected[0, 0] == -expected[1, 0] == k * 255**2 > 0.999 * 2**31
    product = graph.node("MatMulInteger", graph.input(a), b, a_zeros, b_zeros)
    graph.check_exactly(brolly, [product], [expected.astype(np.int32)])


CONVOLUTIONS = (
    ((2, 32, 7, 6), (40, 32, 3, 3), {"pads": [1, 0, 2, 1], "strides": [2, 1]}),
    ((1, 32, 6, 5), (6, 16, 2, 3), {"group": 2, "pads": [1] * 4, "dilations": [2, 1]}),
    ((2, 3, 9, 8), (5, 3, 5, 5), {"pads": [2] * 4, "strides": [2, 2]}),
    ((1, 4, 5, 5), (8, 1, 3, 3), {"group": 4, "pads": [1] * 4}),
    ((2, 19, 6, 5), (19, 1, 3, 2), {"group": 19, "pads": [1, 1, 0, 1], "strides": [1, 2]}),
    ((1, 16, 21), (7, 16, 4), {"pads": [3, 1]}),
    ((1, 16, 3, 4, 3), (4, 16, 2, 2, 2), {"pads": [1] * 6}),
)


@each_sign
def test_convolutions(brolly, a_type, b_type):
    graph = Codes()
    outputs, expected = [], []
    for index, (image, shape, layout) in enumerate(CONVOLUTIONS):
        x, weight = graph.codes(a_type, *image), graph.codes(b_type, *shape)
        zero, zeros = graph.codes(a_type), graph.codes(b_type, shape[0])
        operand = graph.fixed_input(weight) if index % 2 else weight
        outputs += [graph.node("ConvInteger", graph.input(x), operand, zero, zeros, **layout)]
        weight = centred(weight, zeros.reshape(-1, *[1] * (len(shape) - 1)))
        expected += [convolve(centred(x, zero), weight, **layout).astype(np.int32)]
    graph.check_exactly(brolly, outputs, expected)


@each_sign
def test_scales_of_rows_and_columns(brolly, a_type, b_type):
    graph = Codes()
    a, a_scale, a_zero = graph.codes(a_type, 2, 9, 50), graph.scales(-4, 2, 9, 1), a_type(3)
    b, b_scale, b_zero = graph.codes(b_type, 50, 21), graph.scales(-6, 21), graph.codes(b_type, 21)
    y = np.float32(2), graph.codes(a_type)
    a_zero = np.full(a_scale.shape, a_zero)
    node = graph.node("QLinearMatMul", graph.input(a), a_scale, a_zero, b, b_scale, b_zero, *y)
    sums = centred(a, a_zero) @ centred(b, b_zero)
    graph.check_exactly(brolly, [node], [quantise(sums * a_scale * b_scale, *y)])


@pytest.mark.parametrize("bias_shape", [(), (6,), (5, 1), (5, 6)])
def test_the_bias_of_a_gemm_is_broadcast(brolly, bias_shape):
    graph = Codes()
    a, b = graph.codes(np.uint8, 5, 20), graph.codes(np.int8, 6, 20)
    bias, scales = graph.rng.integers(-9999, 9999, bias_shape, np.int32), graph.scales(-3, 6)
    operands = np.float32(0.5), np.uint8(9), b, scales, np.zeros(6, np.int8), bias
    node = graph.node("QGemm", graph.input(a), *operands, transB=1, alpha=0.25, **MS)
    expected = (centred(a, 9) @ centred(b, 0).T + bias) * scales / 8
    graph.check_exactly(brolly, [node], [expected.astype(np.float32)])


def dynamic_input(graph, *shape):
    """Values whose codes have a scale of 1/4 and a zero point of 82."""
    x = graph.rng.uniform(-20, 43, shape).astype(np.float32)
    x.flat[:2] = -20.5, 43.25
    return x, centred(quantise(x, 0.25, np.uint8(82)), 82)


def dynamic_launches(brolly):
    """Of a small tensor's range and codes."""
    return 2 if brolly.backend == "cpu" else 1


@pytest.mark.parametrize("residual_shape", [(2, 9, 24), (1, 9, 24), (3, 2, 9, 24)])
def test_dynamic_quantisation_joins_the_product(brolly, residual_shape):
    graph = Codes()
    x, a = dynamic_input(graph, 2, 9, 48)
    b, scales = graph.codes(np.int8, 48, 24), graph.scales(-7, 24)
    bias, residual = (graph.codes(np.int8, *s).astype(np.float32) for s in ([24], residual_shape))
    codes, scale, zero = graph.node("DynamicQuantizeLinear", graph.input(x), outputs=3)
    y = graph.node("MatMulInteger", codes, b, zero, np.zeros(24, np.int8))
    y = graph.node("Mul", graph.node("Cast", y, to=1), graph.node("Mul", scale, scales))
    y = graph.node("Add", graph.node("Relu", graph.node("Add", bias, y)), graph.input(residual))
    expected = np.maximum(a @ b * scales / 4 + bias, 0) + residual
    launches = graph.check_exactly(brolly, [y], [expected.astype(np.float32)])
    assert launches == dynamic_launches(brolly) + 1 or residual_shape != (2, 9, 24)


def test_dynamic_quantisation_joins_a_convolution(brolly):
    graph = Codes()
    x, a = dynamic_input(graph, 1, 16, 5, 6)
    weight, bias = graph.codes(np.uint8, 8, 16, 3, 3), graph.scales(3, 1, 8, 1, 1)
    codes, scale, zero = graph.node("DynamicQuantizeLinear", graph.input(x), outputs=3)
    y = graph.node("ConvInteger", codes, weight, zero, np.uint8(120), pads=[1] * 4)
    y = graph.node("Mul", graph.node("Cast", y, to=1), graph.node("Mul", scale, np.float32(2**-6)))
    y = graph.node("Relu", graph.node("Add", y, bias))
    expected = np.maximum(convolve(a, centred(weight, 120), pads=[1] * 4) / 256 + bias, 0)
    # The image is transposed on its way in and on its way out.
    launches = graph.check_exactly(brolly, [y], [expected.astype(np.float32)])
    assert launches == dynamic_launches(brolly) + 3


@pytest.mark.parametrize("count", [1, 7, 2048, 2049, 300_001])
def test_dynamic_codes_of_any_count(brolly, count):
    graph = Codes()
    x, a = dynamic_input(graph, count + 2)
    x[2], a[2] = np.nan, -82
    outputs = graph.node("DynamicQuantizeLinear", graph.input(x), outputs=3)
    expected = [(a + 82).astype(np.uint8), np.array(0.25, np.float32), np.array(82, np.uint8)]
    graph.check_exactly(brolly, outputs, expected)


def quantised_projections(each):
    """Queries, keys and values from dynamically quantised products, and what NumPy gives."""
    graph = Codes()
    x, a = dynamic_input(graph, 2, 9, 48)
    codes, scale, zero = graph.node("DynamicQuantizeLinear", graph.fixed_input(x), outputs=3)
    projections, expected = [], []
    for width, is_for_each_column in zip((32, 16, 24), each, strict=True):
        shape = (width,) if is_for_each_column else ()
        b, scales = graph.codes(np.uint8, 48, width), graph.scales(-13, *shape)
        # Only the queries' zero points are the middle code.
        zeros = graph.codes(np.uint8, *shape) if projections else np.full(shape, 128, np.uint8)
        bias = graph.scales(-1, width)
        y = graph.node("Cast", graph.node("MatMulInteger", codes, b, zero, zeros), to=1)
        y = graph.node("Mul", y, graph.node("Mul", scale, scales))
        projections.append(graph.node("Add", y, bias))
        expected.append((a @ centred(b, zeros) * scales / 4 + bias).astype(np.float32))
    return graph, projections, expected


@pytest.mark.parametrize("each", [(False,) * 3, (True,) * 3, (False, True, False)])
def test_quantised_projections_are_one_product(brolly, each):
    graph, projections, expected = quantised_projections(each)
    y = graph.node("Attention", *projections, q_num_heads=4, kv_num_heads=2)
    session = brolly.session(graph.model(y, *projections, opset=23), optimised=False)
    for ours, theirs in zip(brolly.run(session, graph.feeds)[1:], expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    graph.check(brolly, y, opset=23)
    session = brolly.session(graph.model(y, opset=23), optimised=False)
    with brolly.counting() as rise:
        brolly.run(session, graph.feeds)
    # One product, and attention in at most two launches.
    assert rise["launches"] <= dynamic_launches(brolly) + 3


class Qdq(Codes):
    """A tensor is its name and the values that NumPy gives it."""

    def dequantised(self, codes, exponent, axis=None, name=None):
        shape = () if axis is None else codes.shape[axis : axis + 1]
        scale, zero = self.scales(exponent, *shape), self.codes(codes.dtype, *shape) // 8
        zero = np.asarray(zero + codes.dtype.type(112 * (codes.dtype == np.uint8)))
        node = self.node("DequantizeLinear", name or codes, scale, zero, axis=axis or 0)
        along = [-1 if index == axis else 1 for index in range(codes.ndim)]
        return node, centred(codes, zero.reshape(along)) * scale.reshape(along)

    def activations(self, dtype, *shape, axis=None):
        codes = self.codes(dtype, *shape)
        return self.dequantised(codes, -3, axis, self.input(codes))

    def quantised(self, x, scale, zero):
        return self.node("QuantizeLinear", x[0], np.float32(scale), zero), quantise(
            x[1], scale, zero
        )

    def rounded(self, x, scale, zero):
        name, codes = self.quantised(x, scale, zero)
        name = self.node("DequantizeLinear", name, np.float32(scale), zero)
        return name, centred(codes, zero) * scale

    def conv(self, x, dtype, group=1):
        channels = x[1].shape[1]
        weight = self.dequantised(self.codes(dtype, channels, channels // group, 3, 3), -9, axis=0)
        bias = self.rng.integers(-999, 999, channels, np.int32)
        operands = x[0], weight[0], self.node("DequantizeLinear", bias, np.float32(2**-7))
        layout = {"group": group, "pads": [1] * 4}
        values = convolve(x[1], weight[1], **layout) + bias[:, None, None] / 128
        return self.node("Conv", *operands, **layout), values

    def relu(self, x):
        return self.node("Relu", x[0]), np.maximum(x[1], 0)

    def add(self, a, b):
        return self.node("Add", a[0], b[0]), a[1] + b[1]


@each_sign
@pytest.mark.parametrize("group", [1, 16])
def test_a_qdq_block_is_a_launch_for_each_convolution(brolly, a_type, b_type, group):
    graph = Qdq()
    zero = a_type(100 if a_type == np.uint8 else -28)
    x = graph.activations(a_type, 2, 16, 5, 4)
    x = graph.rounded(graph.relu(graph.conv(x, b_type)), 0.125, zero)
    y = graph.rounded(graph.conv(x, b_type, group), 0.25, zero)
    name, expected = graph.quantised(graph.relu(graph.add(y, x)), 0.5, zero)
    assert len(np.unique(expected)) > 20
    # The image is transposed on its way in and on its way out.
    assert graph.check_exactly(brolly, [name], [expected]) == 4


@pytest.mark.parametrize("exposed", range(3))
def test_qdq_values_with_other_uses_survive(brolly, exposed):
    graph = Qdq()
    x = graph.activations(np.uint8, 1, 16, 4, 4)
    sums = graph.conv(x, np.int8)
    rounded = graph.rounded(sums, 0.25, np.uint8(128))
    total = graph.add(rounded, x)
    name, values = (sums, rounded, total)[exposed]
    last = graph.quantised(total, 0.5, np.int8(3))
    graph.check_exactly(brolly, [name, last[0]], [values.astype(np.float32), last[1]])


def test_codes_may_be_read_with_another_scale(brolly):
    graph = Qdq()
    x = graph.activations(np.uint8, 1, 16, 4, 4)
    name, codes = graph.quantised(graph.conv(x, np.int8), 0.25, np.uint8(128))
    y = graph.relu(graph.dequantised(codes, 1, name=name))
    graph.check_exactly(brolly, [y[0]], [y[1].astype(np.float32)])


@pytest.mark.parametrize("a_axis", [None, 0, 1])
@pytest.mark.parametrize("b_axis", [None, 0, 1])
def test_qdq_products(brolly, a_axis, b_axis):
    """A scale that changes along k cannot follow the sums, and leaves the product in floats."""
    graph = Qdq()
    a = graph.activations(np.uint8, 16, 16, axis=a_axis)
    b = graph.dequantised(graph.codes(np.int8, 16, 16), -5, b_axis)
    bias = graph.scales(2, 16)
    outputs = [
        graph.node("MatMul", a[0], b[0]),
        graph.node("MatMul", a[0], graph.node("Transpose", b[0])),
        graph.node("MatMul", a[0], a[0]),
        graph.node("Gemm", a[0], b[0], bias, transA=1, transB=1, alpha=0.5),
    ]
    expected = [a[1] @ b[1], a[1] @ b[1].T, a[1] @ a[1], a[1].T @ b[1].T / 2 + bias]
    graph.check(brolly, *outputs, expected=expected, optimised=False)


def test_a_qdq_gemm_is_one_launch(brolly):
    graph = Qdq()
    a = graph.activations(np.int8, 5, 64)
    b, bias = graph.dequantised(graph.codes(np.int8, 24, 64), -8, 0), graph.scales(2, 24)
    y = graph.node("Gemm", a[0], b[0], bias, transB=1), a[1] @ b[1].T + bias
    name, expected = graph.quantised(graph.relu(y), 0.125, np.uint8(0))
    assert graph.check_exactly(brolly, [name], [expected]) == 1


def test_a_shared_weight_is_loaded_once(brolly):
    graph = Codes()
    weight = graph.constant(graph.codes(np.int8, 256, 256))
    products = [
        graph.node("MatMulInteger", graph.input(graph.codes(np.uint8, 2, 256)), weight)
        for _ in range(3)
    ]
    with brolly.counting() as rise:
        brolly.session(graph.model(*products))
    assert rise["weight_bytes_loaded"] == 256 * 256


@pytest.mark.parametrize(
    ("a_zeros", "b_zeros", "message"),
    [((4,), (), "zero point of A.*3 rows"), ((), (5, 1), "zero point of B.*5 columns")],
)
def test_zero_points_of_another_shape_are_refused(brolly, a_zeros, b_zeros, message):
    graph = Codes()
    shapes = (3, 5), (5, 5), a_zeros, b_zeros
    node = graph.node("MatMulInteger", *(graph.input(graph.codes(np.uint8, *s)) for s in shapes))
    with raises(message):
        brolly.session(graph.model(node)).run(None, graph.feeds)
