"""What the small node tests leave out: wide rows, fp16, extreme values and fused operators."""

import math

import numpy as np
import pytest

from support.compare import FLOATS
from support.graph import Graph

each_float = pytest.mark.parametrize("dtype", FLOATS)


def microsoft_node(graph, *arguments, **attributes):
    result = graph.node(*arguments, **attributes)
    graph.nodes[-1].domain = "com.microsoft"
    return result


@each_float
@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize(
    ("shape", "axis", "opset"),
    [
        ((3, 2501), -1, 21),
        ((9, 300), 1, 21),
        ((2, 40, 7), 1, 21),
        ((1100, 3), 0, 21),
        ((2, 5, 9), 1, 12),
    ],
)
def test_softmax(brolly, dtype, op_type, shape, axis, opset):
    graph = Graph(dtype)
    graph.check(
        brolly, graph.node(op_type, graph.random_input(*shape, scale=4), axis=axis), opset=opset
    )


@pytest.mark.slow
@pytest.mark.only_on("cpu", "real")
def test_softmax_of_more_than_2_to_the_31_elements(brolly):
    graph = Graph(np.float16)
    logits = np.zeros(((1 << 21) + 1, 1024), np.float16)
    logits[-1, -1] = math.log(1023)
    result = graph.node("Softmax", graph.input(logits))
    (probabilities,) = brolly.run(brolly.session(graph.model(result)), graph.feeds)
    assert (probabilities[[0, 1 << 20, -2]] == 1 / 1024).all()
    np.testing.assert_allclose(probabilities[-1, -2:], [0.5 / 1023, 0.5], rtol=5e-3)


@each_float
@pytest.mark.parametrize("width", [5, 384, 1100])
def test_layer_norms(brolly, dtype, width):
    graph = Graph(dtype)
    x = graph.input(graph.random(2, 5, width) + dtype(8))
    normed = graph.node("LayerNormalization", x, graph.random(width), graph.random(width))
    weights = [graph.random(width) for _ in range(3)]
    outputs = microsoft_node(
        graph, "SkipLayerNormalization", normed, x, *weights, outputs=[True, False, False, True]
    )
    graph.check(brolly, *outputs)


@each_float
@pytest.mark.parametrize(
    ("a", "b"),
    [((2, 1, 9, 33), (3, 33, 300)), ((7,), (2, 7, 16)), ((2, 6, 7), (7,)), ((3, 0), (0, 5))],
)
def test_product_of_two_inputs(brolly, dtype, a, b):
    graph = Graph(dtype)
    product = graph.node("MatMul", graph.random_input(*a), graph.random_input(*b))
    left, right = (array.astype(np.float64) for array in graph.feeds.values())
    graph.check(brolly, product, expected=[left @ right])


@each_float
def test_activation_with_a_constant_after_a_product(brolly, dtype):
    graph = Graph(dtype)
    product = graph.node("MatMul", graph.random_input(1, 3, 16), graph.random(16, 24))
    biased = microsoft_node(graph, "BiasGelu", product, graph.random(24))
    quick = microsoft_node(graph, "QuickGelu", biased)
    graph.check(brolly, graph.node("Softsign", graph.node("MatMul", quick, graph.random(24, 8))))


MAGNITUDES = [
    0,
    1e-40,
    1e-30,
    1e-6,
    0.09,
    0.11,
    0.19,
    0.21,
    0.999,
    1,
    1.001,
    3,
    17,
    81,
    88,
    90,
    1e5,
    1e9,
]
FUNCTIONS = {
    "Exp": np.exp,
    "Log": np.log,
    "Sin": np.sin,
    "Cos": np.cos,
    "Sqrt": np.sqrt,
    "Tanh": np.tanh,
    "Sinh": np.sinh,
    "Erf": np.vectorize(math.erf),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
}


def check_values(brolly, op_type, function, *operands):
    graph = Graph()
    result = graph.node(op_type, *map(graph.input, operands))
    (actual,) = brolly.run(brolly.session(graph.model(result)), graph.feeds)
    with np.errstate(all="ignore"):
        expected = function(*(x.astype(np.float64) for x in operands)).astype(np.float32)
    np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=1e-37)


def signed(magnitudes):
    values = np.array([*magnitudes, np.inf, np.nan], np.float32)
    return np.concatenate([values, -values])


@pytest.mark.parametrize("op_type", FUNCTIONS)
def test_function_over_its_whole_range(brolly, op_type):
    check_values(brolly, op_type, FUNCTIONS[op_type], signed(MAGNITUDES))


def test_power_over_its_whole_range(brolly):
    bases, exponents = signed([0, 0.3, 1, 2, 1e10]), signed([0, 0.5, 1, 2, 3, 65, 66])
    check_values(brolly, "Pow", np.power, bases[:, None], exponents)


def test_choice_keeps_what_it_does_not_choose_out(brolly):
    graph = Graph()
    x, y = np.array([np.nan, -0.0, 1], np.float32), np.array([2, np.inf, np.nan], np.float32)
    result = graph.node("Where", *map(graph.input, (np.array([False, True, True]), x, y)))
    (actual,) = brolly.run(brolly.session(graph.model(result)), graph.feeds)
    assert actual.tobytes() == np.array([2, -0.0, 1], np.float32).tobytes()


@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize("op_type", ["ArgMax", "ArgMin"])
def test_ties_in_long_rows(brolly, op_type, last):
    graph = Graph()
    values = graph.input(graph.rng.integers(50, size=(3, 2000)).astype(np.float32))
    graph.check(brolly, graph.node(op_type, values, axis=1, select_last_index=last))


@pytest.mark.parametrize("length", [1, 255, 4097, 9000])
def test_sum_of_a_long_mask(brolly, length):
    graph = Graph()
    mask = graph.rng.integers(2, size=(2, length))
    graph.check(brolly, graph.node("ReduceSum", graph.input(mask), [1]))


def test_concatenation_of_many(brolly):
    graph = Graph(np.float16)
    x = graph.random_input(2, 40, 3)
    parts = [graph.node("Slice", x, [index % 40], [index % 43], [1]) for index in range(300)]
    graph.check(brolly, graph.node("Concat", *parts, axis=1))


def test_causal_mask_from_shapes_waits_for_nothing(brolly):
    graph = Graph()
    x = graph.random_input(70, 70)
    positions = graph.node(
        "Range", np.int64(0), graph.node("Gather", graph.node("Shape", x), np.int64(0)), np.int64(1)
    )
    future = graph.node("Less", graph.node("Unsqueeze", positions, [1]), positions)
    session = graph.check(
        brolly, graph.node("Softmax", graph.node("Where", future, np.float32("-inf"), x))
    )
    with brolly.counting() as rise:
        (result,) = brolly.run(session, graph.feeds)
    assert rise["bytes_to_host"] <= result.nbytes


@pytest.mark.parametrize("rows", [1, 3, 140])
@pytest.mark.parametrize("width", [1152, 2563, 6144, 6152])
def test_norms_around_an_fp32_residual(brolly, rows, width):
    graph = Graph()
    update = graph.node("Cast", graph.input(graph.random(rows, width).astype(np.float16)), to=1)
    normed = graph.node("SimplifiedLayerNormalization", update, graph.random(width))
    operands = graph.random_input(rows, width), normed, graph.random(width)
    y, _, _, total = graph.node(
        "SkipSimplifiedLayerNormalization", *operands, outputs=[True, False, False, True]
    )
    session = graph.check(brolly, graph.node("Cast", y, to=10), total)
    with brolly.counting() as rise:
        brolly.run(session, graph.feeds)
    assert rise["launches"] == 1
