"""What products and convolutions share: one epilogue, any batching, and split float32."""

import numpy as np
import pytest

from support.compare import FLOATS
from support.graph import Graph
from support.provider import EP_NAME, raises

ACTIVATIONS = {
    "Relu": lambda graph, x: graph.node("Relu", x),
    "Clip": lambda graph, x: graph.node("Clip", x, *np.array([-0.5, 0.25], graph.dtype)),
    "LeakyRelu": lambda graph, x: graph.node("LeakyRelu", x, alpha=0.2),
    "SiLU": lambda graph, x: graph.node("Mul", x, graph.node("Sigmoid", x)),
    "Gelu": lambda graph, x: graph.node("Gelu", x),
    "FastGelu": lambda graph, x: graph.node("Gelu", x, approximate="tanh"),
}
LAYERS = {
    "MatMul": lambda graph: graph.node("MatMul", graph.random_input(20, 32), graph.random(32, 24)),
    "Conv": lambda graph: graph.node(
        "Conv", graph.random_input(1, 8, 5, 5), graph.random(16, 8, 3, 3)
    ),
}


def count_launches(brolly, graph, result):
    session = brolly.session(graph.model(result), optimised=False)
    with brolly.counting() as rise:
        session.run(None, graph.feeds)
    return rise["launches"]


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("layer", LAYERS)
def test_an_activation_costs_no_launch(brolly, layer, activation):
    graph = Graph(np.float16)
    sums = LAYERS[layer](graph)
    result = ACTIVATIONS[activation](graph, sums)
    graph.check(brolly, result)
    assert count_launches(brolly, graph, result) == count_launches(brolly, graph, sums)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((2, 1, 2, 1, 2, 1, 3, 9), (1, 2, 1, 2, 1, 2, 9, 5)),
        ((5, 3, 20, 16), (16, 24)),
        ((7, 1, 40), (40, 3)),
        ((40,), (3, 40, 9)),
        ((3, 9, 40), (40,)),
        ((4, 3000), (3000, 2)),
    ],
)
def test_batches_and_vectors(brolly, dtype, a, b):
    graph = Graph(dtype)
    a, b = graph.random(*a), graph.random(*b)
    result = graph.node("MatMul", graph.input(a), graph.input(b))
    graph.check(brolly, result, expected=[a.astype(np.float64) @ b])


def multiply(brolly, a, b, precision):
    graph = Graph(np.float32)
    result = graph.node("MatMul", graph.input(a), graph.input(b))
    config = {f"ep.{EP_NAME.lower()}.precision": precision}
    return brolly.run(brolly.session(graph.model(result), config=config), graph.feeds)[0]


def random_operands(seed):
    """Large enough that the matrix instructions pay."""
    return np.random.default_rng(seed).standard_normal((2, 256, 256), np.float32)


@pytest.mark.parametrize(("precision", "limit"), [("high", 1e-5), ("exact", 1e-6)])
@pytest.mark.parametrize("magnitude", [1, 1e30])
def test_float32_keeps_its_range_and_precision(brolly, precision, limit, magnitude):
    a, b = random_operands(0)
    a, b = a * np.float32(magnitude), b / np.float32(magnitude)
    expected = a.astype(np.float64) @ b
    error = multiply(brolly, a, b, precision) - expected
    assert np.linalg.norm(error) < limit * np.linalg.norm(expected)


@pytest.mark.parametrize("side", [0, 1])
def test_float32_keeps_infinities_and_nans(brolly, side):
    a, b = random_operands(1)
    a[0, 0], a[1, 1], a[2, 2], a[3, 3] = np.inf, -np.inf, np.nan, np.finfo(np.float32).min
    b[0, :4] = 0, np.inf, 1, 1000.3
    b[3] = np.arange(256) % 2 * 0.5
    a, b = (b.T.copy(), a.T.copy()) if side else (a, b)
    with np.errstate(invalid="ignore"):
        expected = np.einsum("ik,kj->ij", a.astype(np.float64), b.astype(np.float64))
    np.testing.assert_allclose(multiply(brolly, a, b, "high"), expected, rtol=1e-4, atol=2e-3)


def test_an_unknown_precision_is_refused(brolly):
    with raises("precision.*not high, exact, fp16 or bf16"):
        multiply(brolly, *random_operands(2), "low")
