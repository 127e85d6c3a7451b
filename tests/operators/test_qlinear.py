"""Operators on 8-bit codes, against the CPU provider."""

import numpy as np
import pytest

from support import reference
from support.compare import FLOATS, assert_close
from support.graph import Graph
from support.provider import ORT_RELEASE

MS = {"domain": "com.microsoft"}
codes = pytest.mark.parametrize("dtype", [np.uint8, np.int8])


class Quantised(Graph):
    def codes(self, *shape, limit=128):
        """Some CPUs saturate in sums of two products, unless the weights keep to a limit of 64."""
        centre = 128 * (self.dtype == np.uint8)
        return self.rng.integers(centre - limit, centre + limit, shape).astype(self.dtype)

    def parameters(self, scale, *shape):
        scales = scale * self.rng.uniform(0.5, 1, shape)
        return np.asarray(scales, np.float32), np.asarray(self.codes(*shape, limit=9))

    def activations(self, *shape):
        return self.input(self.codes(*shape)), *self.parameters(0.05)

    def weights(self, *shape, channels=()):
        return self.codes(*shape, limit=64), *self.parameters(0.02, *channels)

    def bias(self, count):
        return self.rng.integers(-3000, 3000, count).astype(np.int32)

    def check_codes(self, brolly, *outputs):
        """A value that lies half way between two codes may go either way."""
        model = self.model(*outputs)
        results = brolly.run(brolly.session(model), self.feeds)
        for ours, theirs in zip(results, reference.run(model, self.feeds), strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            assert len(np.unique(theirs)) > 4
            errors = np.abs(ours.astype(np.int32) - theirs)
            assert errors.max() <= 1
            assert errors.mean() < 0.03


@codes
@pytest.mark.parametrize("channels", [(), (24,)])
def test_matmul(brolly, dtype, channels):
    graph = Quantised(dtype)
    a, (b, *rest) = graph.activations(2, 5, 300), graph.weights(300, 24, channels=channels)
    y = graph.parameters(1.5)
    graph.check_codes(
        brolly,
        *(graph.node("QLinearMatMul", *a, matrix, *rest, *y) for matrix in (b, graph.input(b))),
    )


@codes
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("group", [1, 8])
def test_convolutions(brolly, dtype, channels_last, group):
    graph = Quantised(dtype)
    x, *parameters = graph.activations(2, 8, 7, 8)
    attributes = {"channels_last": 1, **MS} if channels_last else {}
    for scale in (0.6, 2.0):
        weight, scales, zeros = graph.weights(8, 8 // group, 3, 3, channels=(8,))
        operands = [x, *parameters, weight, scales, np.full(8, zeros[0])]
        parameters = graph.parameters(scale)
        operands += [*parameters, graph.bias(8)]
        x = graph.node("QLinearConv", *operands, group=group, pads=[1, 0, 1, 2], **attributes)
    graph.check_codes(brolly, x)


@codes
@pytest.mark.parametrize("transposes", [0, 1])
def test_gemm(brolly, dtype, transposes):
    graph = Quantised(dtype)
    operands = [*graph.activations(40, 40), *graph.weights(40, 40, channels=(40,)), graph.bias(40)]
    attributes = {"alpha": 0.5, "transA": transposes, "transB": transposes, **MS}
    graph.check(brolly, graph.node("QGemm", *operands, **attributes))
    graph.check_codes(brolly, graph.node("QGemm", *operands, *graph.parameters(0.3), **attributes))


@codes
@pytest.mark.parametrize("channels", [(), (24,)])
def test_products_that_give_floats(brolly, dtype, channels):
    graph = Quantised(dtype)
    a, a_scale, a_zero = graph.activations(2, 5, 70)
    b, b_scale, b_zero = graph.weights(70, 24, channels=channels)
    x, bias = (graph.rng.standard_normal(shape, np.float32) for shape in ((2, 5, 70), 24))
    graph.check(
        brolly,
        graph.node("MatMulIntegerToFloat", a, b, a_scale, b_scale, a_zero, b_zero, bias, **MS),
        graph.node("DynamicQuantizeMatMul", graph.input(x), b, b_scale, b_zero, bias, **MS),
    )


@codes
def test_elementwise(brolly, dtype):
    graph = Quantised(dtype)
    a, b, y = graph.activations(3, 4, 20), graph.activations(4, 1), graph.parameters(0.1)
    condition = graph.input(graph.rng.random(20) < 0.5)
    lowest = dtype(np.iinfo(dtype).min)
    # Before 1.29, the reference wraps around where an int8 probability should saturate.
    scale = np.float32(1 / 256 if ORT_RELEASE >= 29 else 1 / 128)
    graph.check_codes(
        brolly,
        graph.node("QLinearAdd", *a, *b, *y, **MS),
        graph.node("QLinearMul", *a, *b, *y, **MS),
        graph.node("QLinearSigmoid", *a, *graph.parameters(0.01), **MS),
        graph.node("QLinearLeakyRelu", *a, *y, alpha=0.2, **MS),
        graph.node("QLinearWhere", condition, *a, *b, *y, **MS),
        graph.node("QLinearConcat", *y, *a, *graph.activations(3, 2, 20), axis=1, **MS),
        *(
            graph.node("QLinearSoftmax", *a, scale, lowest, axis=1, opset=opset, **MS)
            for opset in (11, 13)
        ),
    )


@codes
@pytest.mark.parametrize("channels_last", [0, 1])
def test_pools(brolly, dtype, channels_last):
    graph = Quantised(dtype)
    operands = [*graph.activations(4, 8, 7, 9), *graph.parameters(0.03)]
    layout = {"channels_last": channels_last, **MS}
    graph.check_codes(
        brolly,
        graph.node("QLinearGlobalAveragePool", *operands, **layout),
        graph.node("QLinearAveragePool", *operands, kernel_shape=[3, 2], pads=[1] * 4, **layout),
    )


def test_mean(brolly):
    graph = Quantised(np.int8)
    x, scale, zero = graph.activations(4, 7, 9)
    y = graph.node("QLinearReduceMean", x, scale, zero, scale, zero, axes=[1], keepdims=0, **MS)
    graph.check(brolly, y, expected=[np.rint(graph.feeds[x].mean(1)).astype(np.int8)])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("kind", [0, 1])
def test_bitsandbytes_weight(brolly, dtype, kind):
    graph = Graph(dtype)
    n, k, block = 13, 35, 16
    packed = graph.rng.integers(256, size=(n * k + 1) // 2).astype(np.uint8)
    operands = graph.random_input(3, k), packed, graph.random(-(-n * k // block))
    model = graph.model(
        graph.node("MatMulBnb4", *operands, N=n, K=k, block_size=block, quant_type=kind, **MS)
    )
    [result] = brolly.run(brolly.session(model), graph.feeds)
    assert_close(result, reference.run(model, graph.feeds)[0])


@codes
def test_max_pool_of_codes(brolly, dtype):
    graph = Quantised(dtype)
    x = graph.input(graph.codes(2, 8, 7, 9))
    graph.check(brolly, graph.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4))
