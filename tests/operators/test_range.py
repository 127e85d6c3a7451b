"""fp16 models whose results fit the type, though something on the way to them does not.

The reference computes the same graph in fp32.
"""

import numpy as np
import pytest

from support.graph import Graph


def half(number):
    return np.array(number, np.float16)


def near(graph, value, *shape):
    return (value * graph.rng.uniform(0.9, 1, shape)).astype(np.float16)


class Spelling:
    """The ways in which exporters write a norm over `axes`."""

    def __init__(self, graph, axes, count):
        self.op, self.axes, self.count = graph.node, axes, half(count)

    def mean(self, x):
        return self.op("ReduceMean", x, self.axes)

    def centred(self, x):
        return self.op("Sub", x, self.mean(x))

    def square(self, x):
        return self.op("Pow", x, half(2))

    def root(self, variance):
        return self.op("Sqrt", self.op("Add", variance, half(1e-5)))

    def layer(self, x):
        x = self.centred(x)
        return self.op("Div", x, self.root(self.mean(self.square(x))))

    def rms(self, x):
        variance = self.op("Add", self.mean(self.op("Mul", x, x)), half(1e-5))
        return self.op("Mul", self.op("Pow", variance, half(-0.5)), x)

    def moments(self, x):
        mean = self.mean(x)
        variance = self.op("Sub", self.mean(self.square(x)), self.square(mean))
        return self.op("Div", self.op("Sub", x, mean), self.root(variance))

    def unbiased(self, x):
        total = self.op("ReduceSum", self.op("Mul", self.centred(x), self.centred(x)), self.axes)
        deviation = self.op("Sqrt", self.op("Div", total, self.count - half(1)))
        return self.op("Div", self.centred(x), self.op("Add", deviation, half(1e-5)))

    def tensorflow(self, x):
        mean = self.mean(x)
        variance = self.mean(self.square(self.op("Sub", x, mean)))
        factor = self.op("Mul", self.op("Reciprocal", self.root(variance)), half(1.5))
        addend = self.op("Sub", half(0.5), self.op("Mul", mean, factor))
        return self.op("Add", self.op("Mul", x, factor), addend)

    def dropped_axes(self, x):
        variance = self.op("ReduceMean", self.op("Pow", x, np.int64(2)), self.axes, keepdims=0)
        return self.op("Div", x, self.root(self.op("Unsqueeze", variance, self.axes)))

    def sum_of_squares(self, x):
        total = self.op("ReduceSumSquare", x, self.axes)
        return self.op("Div", x, self.root(self.op("Div", total, self.count)))

    def unit_length(self, x):
        length = self.op("Sqrt", self.op("ReduceSum", self.square(x), self.axes))
        length = self.op("Expand", self.op("Clip", length, half(1e-4)), self.op("Shape", x))
        return self.op("Div", x, length)

    def all(self, x):
        forms = [self.layer, self.rms, self.moments, self.unbiased, self.tensorflow]
        return [f(x) for f in (*forms, self.dropped_axes, self.sum_of_squares, self.unit_length)]


@pytest.mark.parametrize("axes", [[1], [-1], [2, 3], [1, 2, 3], [0, 2, 3]], ids=str)
@pytest.mark.parametrize("source", ["input", "convolution"])
def test_norms_that_are_spelt_out(brolly, axes, source):
    graph = Graph(np.float16)
    image = graph.random(2, 16, 3, 4, scale=400)
    image[:, 5] += 2000
    x = graph.input(image, image.shape)
    if source == "convolution":
        x = graph.node("Conv", x, np.eye(16, dtype=np.float16).reshape(16, 16, 1, 1))
    count = np.prod([image.shape[axis] for axis in axes])
    graph.check(brolly, *Spelling(graph, axes, count).all(x), tolerance=3e-3)


def test_group_norm_that_is_spelt_out(brolly):
    graph = Graph(np.float16)
    x = graph.random_input(2, 16, 3, 4, scale=900)
    groups = graph.node("Reshape", x, [0, 4, 4, 3, 4])
    results = Spelling(graph, [2, 3, 4], 48).all(groups)
    graph.check(brolly, *(graph.node("Reshape", y, graph.node("Shape", x)) for y in results))


def test_mean_that_is_spelt_out(brolly):
    graph = Graph(np.float16)
    x = graph.input(near(graph, 3000, 2, 100, 8))
    graph.check(brolly, graph.node("Div", graph.node("ReduceSum", x, [1]), half(100)))


def test_statistic_that_is_also_an_output(brolly):
    graph = Graph(np.float16)
    x = graph.random_input(3, 8, 5)
    mean = graph.node("ReduceMean", x, [1])
    flat = graph.node("Reshape", graph.node("Abs", mean), [3, 5])
    product = graph.node("MatMul", flat, graph.random(5, 4))
    graph.check(brolly, mean, product, graph.node("Exp", flat), graph.node("Sub", x, mean))


def test_cast_of_a_statistic_still_rounds(brolly):
    graph = Graph()
    total = graph.node("ReduceSum", graph.input(np.float32([[2048, 1]])), [1])
    rounded = graph.node("Cast", total, to=10)
    graph.check(brolly, graph.node("Sub", rounded, half(2047)), expected=[half([[1]])])


@pytest.mark.parametrize("kind", ["Sum", "Mean"])
def test_many_addends(brolly, kind):
    graph = Graph(np.float16)
    signs = [1] * 9 if kind == "Mean" else [1] * 5 + [-1] * 4
    graph.check(brolly, graph.node(kind, *(graph.input(near(graph, 4e4 * s, 8)) for s in signs)))


@pytest.mark.parametrize("kind", ["Cosh", "Sinh"])
def test_formula_that_is_not_fused(brolly, kind, monkeypatch):
    monkeypatch.setenv("BROLLY_DISABLE", "fusion", prepend=",")
    graph = Graph(np.float16)
    graph.check(brolly, graph.node(kind, graph.input(half([11.5, -11.5]))))


@pytest.mark.parametrize("kind", ["Mul", "BatchNormalization"])
def test_large_factor_after_a_convolution(brolly, kind):
    graph = Graph(np.float16)
    x = graph.node("Conv", graph.random_input(1, 8, 4, 4, scale=1e-3), near(graph, 90, 8, 8, 1, 1))
    factors, zeros = near(graph, 2000, 8), np.zeros(8, np.float16)
    operands = [factors.reshape(8, 1, 1)] if kind == "Mul" else [factors, zeros, zeros, zeros + 1]
    graph.check(brolly, graph.node(kind, x, *operands), optimised=False)


def large_operands(graph, rows, is_constant):
    """Their product is about 120,000."""
    b = near(graph, 64, 64, 8)
    return graph.input(near(graph, 32, rows, 64)), b if is_constant else graph.input(b)


each_product = pytest.mark.parametrize(("rows", "is_constant"), [(1, True), (70, True), (4, False)])


@each_product
def test_product_with_a_scale(brolly, rows, is_constant):
    graph = Graph(np.float16)
    op = graph.node

    def operands():
        return large_operands(graph, rows, is_constant)

    results = [
        op("Gemm", *operands(), alpha=0.125),
        op("Gemm", *operands(), near(graph, 4000, 8), alpha=0.125),
        op("FusedMatMul", *operands(), alpha=0.125, domain="com.microsoft"),
        op("Div", op("MatMul", *operands()), half(8)),
        op("Mul", half([-0.1]), op("MatMul", *operands())),
        op("Div", op("Einsum", *operands(), equation="ij,jk->ki"), half(3)),
    ]
    if is_constant:
        results.append(op("Div", op("Gemm", *operands(), near(graph, 4000, 8)), half(8)))
    graph.check(brolly, *results, tolerance=2e-3)


@each_product
@pytest.mark.parametrize("beta", [1.0, 3.0])
def test_gemm_whose_addend_brings_it_back(brolly, rows, is_constant, beta):
    graph = Graph(np.float16)
    addends = [near(graph, -5e4, *shape) for shape in ((8,), (1, 8), (rows, 1), (rows, 8))]
    addends.append(graph.input(addends[0]))
    results = [
        graph.node("Gemm", *large_operands(graph, rows, is_constant), addend, alpha=0.8, beta=beta)
        for addend in addends
    ]
    graph.check(brolly, *results, tolerance=2e-3)


@pytest.mark.parametrize("rows", [1, 5, 70])
def test_norm_with_a_large_weight_before_a_product(brolly, rows):
    """The input times the norm's weight is out of range until it has been normalised."""
    graph = Graph(np.float16)
    x = graph.random_input(rows, 128, scale=5000)
    normed = graph.node("SimplifiedLayerNormalization", x, near(graph, 60, 128))
    graph.check(brolly, graph.node("MatMul", normed, graph.random(128, 64)))


def test_attention_keeps_the_scales_of_its_products(brolly):
    graph = Graph(np.float16)
    q, k, v = (graph.random_input(2, 8, 8) for _ in range(3))

    def multiply(a, b, alpha):
        return graph.node("FusedMatMul", a, b, alpha=alpha, domain="com.microsoft")

    results = [
        multiply(graph.node("Softmax", multiply(q, k, first)), v, last)
        for first, last in ((0.3, 1.0), (-0.3, 1.0), (0.3, 3.0))
    ]
    graph.check(brolly, *results)
