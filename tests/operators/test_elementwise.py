"""Arithmetic, activations, comparisons, casts, reductions and norms."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

from support.compare import FLOATS, assert_close
from support.graph import Graph, element_type
from support.provider import raises

each_float = pytest.mark.parametrize("dtype", FLOATS)
CAST_TYPES = (np.float32, np.float16, np.int64, np.int32, np.bool_)


@each_float
@pytest.mark.parametrize(
    ("left", "right"),
    [((3, 37), (3, 37)), ((2, 3, 8), (8,)), ((), (5, 4)), ((4, 1, 5), (3, 1)), ((0, 4), (4,))],
    ids=["equal", "row", "scalar", "both", "empty"],
)
def test_arithmetic_broadcasts(brolly, dtype, left, right):
    graph = Graph(dtype)
    a = graph.input(np.asarray(graph.random(*left)))
    b = graph.input(np.abs(graph.random(*right)) + 1)
    graph.check(brolly, *(graph.node(op, a, b) for op in ("Add", "Sub", "Mul", "Div")))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integers_are_exact(brolly, dtype):
    # These need more bits than the floating type of the same size has.
    graph = Graph()
    large = np.iinfo(dtype).max // 16
    a = graph.input(np.array([large, -large, 7, -7, large - 1, 0], dtype))
    b = graph.input(np.array([3, 3, -2, 2, 5, 1], dtype))
    results = [graph.node(op, a, b) for op in ("Add", "Sub", "Mul", "Div")]
    results += [graph.node(op, a, dtype(large - 1)) for op in ("Greater", "GreaterOrEqual")]
    graph.check(brolly, *results)


def test_integer_division_that_would_trap(brolly):
    graph = Graph()
    a, b = graph.input(np.array([5, -(1 << 63), 9])), graph.input(np.array([0, -1, 2]))
    session = brolly.session(graph.model(graph.node("Div", a, b)))
    assert brolly.run(session, graph.feeds)[0][2] == 4


@each_float
@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [("Sigmoid", {}), ("Tanh", {}), ("Gelu", {}), ("Gelu", {"approximate": "tanh"})],
    ids=["Sigmoid", "Tanh", "Gelu", "Gelu_tanh"],
)
@pytest.mark.parametrize("scale", [0.01, 2, 5000])
def test_activation(brolly, dtype, op_type, attributes, scale):
    graph = Graph(dtype)
    graph.check(brolly, graph.node(op_type, graph.random_input(3, 101, scale=scale), **attributes))


@pytest.mark.parametrize("source", CAST_TYPES)
def test_cast(brolly, source):
    graph = Graph()
    array = np.array([0, 1, -1, 2.75, -2.75, 0.4, 2049, -60000]).astype(source)
    value = graph.input(array)
    targets = [target for target in CAST_TYPES if target != source]
    results = [graph.node("Cast", value, to=element_type(target)) for target in targets]
    expected = [array.astype(target) for target in targets]
    graph.check(brolly, *results, expected=expected, tolerance=1e-9)


def test_cast_between_fp16_and_fp32_is_ieee(brolly):
    graph = Graph()
    halves = np.arange(0, 1 << 16, 7).astype(np.uint16).view(np.float16)
    singles = np.array([65519, 65520, -1e9, 2**-25, 1.5 * 2**-24, 1 + 2**-11, np.nan], np.float32)
    wide = graph.node("Cast", graph.input(halves), to=element_type(np.float32))
    narrow = graph.node("Cast", graph.input(singles), to=element_type(np.float16))
    results = brolly.run(brolly.session(graph.model(wide, narrow)), graph.feeds)
    with np.errstate(over="ignore", invalid="ignore"):
        np.testing.assert_array_equal(results[0], halves.astype(np.float32))
        np.testing.assert_array_equal(results[1], singles.astype(np.float16))


@pytest.mark.slow
@pytest.mark.only_on("cpu", "real")
def test_cast_of_more_than_2_to_the_31_elements(brolly):
    graph = Graph()
    flags = np.zeros((1 << 31) + 5, np.bool_)
    marked = [0, (1 << 31) - 1, 1 << 31, len(flags) - 1]
    flags[marked] = True
    result = graph.node("Cast", graph.input(flags, ["count"]), to=element_type(np.float16))
    (halves,) = brolly.run(brolly.session(graph.model(result)), graph.feeds)
    assert (halves[marked] == 1).all()
    assert np.count_nonzero(halves.view(np.uint16)) == len(marked)


def test_shapes_that_change_and_come_back(brolly):
    graph = Graph()
    value = graph.input(graph.random(1, 512, 16), [1, 512, "width"], "x")
    session = brolly.session(graph.model(graph.node("Mul", value, graph.node("Tanh", value))))
    for width in (16, 10, 16):
        x = graph.random(1, 512, width)
        assert_close(brolly.run(session, {"x": x})[0], x * np.tanh(x))


def test_shapes_that_do_not_broadcast(brolly):
    graph = Graph()
    total = graph.node("Add", graph.random_input(3, 4), graph.random_input(3, 4))
    session = graph.check(brolly, total)
    with raises("broadcast"):
        session.run(None, graph.feeds | {"input1": graph.random(2, 4)})
    assert_close(brolly.run(session, graph.feeds)[0], sum(graph.feeds.values()))


@pytest.mark.parametrize("dtype", [*FLOATS, np.int32, np.int64])
@pytest.mark.parametrize(("axes", "keep"), [([1], 0), ([-1], 1), ([0, 2], 0), (None, 0)])
def test_reductions(brolly, dtype, axes, keep):
    graph = Graph(dtype)
    value = graph.input(graph.random(3, 5, 300, scale=9) - 20 if keep else graph.random(3, 5, 300))
    axes = axes and np.array(axes)
    graph.check(
        brolly, *(graph.node(op, value, axes, keepdims=keep) for op in ("ReduceSum", "ReduceMax"))
    )


def test_sum_of_nothing(brolly):
    graph = Graph()
    mask = graph.input(np.zeros((2, 0), np.int64), ["batch", "length"])
    graph.check(brolly, graph.node("ReduceSum", mask, np.array([1]), keepdims=0))


@each_float
@pytest.mark.parametrize("shape", [(1, 1, 64), (2, 3, 37), (1, 2, 5000), (1, 0, 8)])
@pytest.mark.parametrize("scale", [1e-3, 3000], ids=["epsilon_matters", "squares_pass_fp16"])
def test_norms(brolly, dtype, shape, scale):
    graph = Graph(dtype)
    x, skip = graph.random(*shape, scale=scale), graph.random(*shape, scale=scale)
    weight = graph.random(shape[-1])
    value, other = graph.input(x), graph.input(skip)
    plain = graph.node("SimplifiedLayerNormalization", value, weight)
    operands = ("SkipSimplifiedLayerNormalization", value, other, weight)
    last = graph.node(*operands)
    inner = graph.node(*operands, outputs=[True, False, False, True], epsilon=1e-6)

    def norm(values, epsilon):
        return values / np.sqrt(np.mean(values**2, axis=-1, keepdims=True) + epsilon) * weight

    wide = x.astype(np.float64)
    expected = [norm(wide, 1e-5), norm(wide + skip, 1e-12), norm(wide + skip, 1e-6), wide + skip]
    graph.check(brolly, plain, last, *inner, expected=expected)


@each_float
def test_microsoft_gelus(brolly, dtype):
    graph = Graph(dtype)
    value = graph.random_input(2, 3, 40, scale=2)
    results = graph.node("FastGelu", value), graph.node("FastGelu", value, graph.random(40))
    graph.check(brolly, *results, graph.node("Gelu", value, domain="com.microsoft"))


@each_float
@pytest.mark.parametrize("skip", [(2, 3, 40), (1, 3, 40), (3, 40)])
def test_skip_norm_with_a_bias(brolly, dtype, skip):
    graph = Graph(dtype)
    operands = graph.random_input(2, 3, 40), graph.random_input(*skip)
    results = graph.node(
        "SkipSimplifiedLayerNormalization",
        *(*operands, graph.random(40), graph.random(40)),
        outputs=[True, False, False, True],
    )
    graph.check(brolly, *results)


@each_float
@pytest.mark.parametrize("is_centred", [False, True])
def test_statistics_of_a_skip_norm(brolly, dtype, is_centred):
    graph = Graph(dtype)
    x, skip = graph.random(2, 2, 3, 40)
    operator = "SkipLayerNormalization" if is_centred else "SkipSimplifiedLayerNormalization"
    operands = graph.input(x), graph.input(skip), np.ones(40, dtype)
    results = graph.node(operator, *operands, outputs=3, epsilon=0.5, domain="com.microsoft")
    total = (x + skip).astype(np.float32)
    mean = total.mean(-1, keepdims=True) * is_centred
    inverse = 1 / np.sqrt(((total - mean) ** 2).mean(-1, keepdims=True) + 0.5)
    graph.check(
        brolly, *results, expected=[((total - mean) * inverse).astype(dtype), mean, inverse]
    )


def test_bfloat16_between_casts(brolly):
    # ONNX Runtime's Python binding has no bfloat16 arrays.
    graph = Graph()
    x, weight = graph.random(3, 40), graph.random(40).astype(bfloat16)
    value = graph.node("Cast", graph.input(x), to=element_type(bfloat16))
    results = [value, graph.node("Mul", graph.node("Tanh", value), weight)]
    wide = [graph.node("Cast", result, to=element_type(np.float32)) for result in results]
    rounded, product = brolly.run(brolly.session(graph.model(*wide)), graph.feeds)
    np.testing.assert_array_equal(rounded, x.astype(bfloat16).astype(np.float32))
    assert_close(product, np.tanh(rounded) * weight.astype(np.float32), tolerance=1e-2)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16, np.uint32])
def test_narrow_integers_wrap_at_every_step(brolly, dtype):
    graph = Graph()
    limits = np.iinfo(dtype)
    array = np.array([limits.max, limits.min, 100, 3], dtype)
    value = graph.input(array)
    result = graph.node("Div", graph.node("Mul", value, value), dtype(2))
    graph.check(brolly, result, expected=[np.trunc(array * array / 2).astype(dtype)])


def test_attributes_of_older_opsets(brolly):
    graph = Graph()
    value = graph.random_input(2, 1, 6)
    results = [
        graph.node("ReduceSum", value, axes=[-1]),
        graph.node("ReduceMax", value, axes=[0], keepdims=0),
        graph.node("Squeeze", value, axes=[1]),
        graph.node("Unsqueeze", value, axes=[0]),
        *graph.node("Split", value, axis=2, split=[1, 5], outputs=2),
        *graph.node("Split", value, axis=0, outputs=2),
    ]
    graph.check(brolly, *results, opset=11)


@pytest.mark.parametrize(
    ("op_type", "function"), [("Atan", np.arctan), ("Asin", np.arcsin), ("Acos", np.arccos)]
)
def test_inverse_trigonometry(brolly, op_type, function):
    graph = Graph()
    magnitudes = [0, 1, 1 - 1e-6, np.inf, np.nan, *np.logspace(-30, 30, 99), *graph.rng.random(99)]
    x = np.float32([magnitudes, np.negative(magnitudes)])
    session = brolly.session(graph.model(graph.node(op_type, graph.input(x))))
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(brolly.run(session, graph.feeds)[0], function(x), 2e-6)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint32])
@pytest.mark.parametrize(
    ("direction", "shift"), [("LEFT", np.left_shift), ("RIGHT", np.right_shift)]
)
def test_bit_shift(brolly, dtype, direction, shift):
    graph = Graph()
    x = graph.rng.integers(np.iinfo(dtype).max, size=(5, 40), dtype=dtype)
    amounts = np.arange(40, dtype=dtype)
    result = graph.node("BitShift", graph.input(x), amounts, direction=direction)
    graph.check(brolly, result, expected=[shift(x, amounts)])


@pytest.mark.parametrize("op_type", ["Asinh", "Acosh", "Atanh"])
def test_area_functions_over_the_whole_range(brolly, op_type):
    sizes = np.float32([0, 1e-30, 1e-8, 3e-4, 0.5, 0.999, 1, 1.0001, 3, 4000, 5000, 3e38, np.inf])
    graph = Graph()
    x = graph.input(np.concatenate([sizes, -sizes]))
    [result] = brolly.run(brolly.session(graph.model(graph.node(op_type, x))), graph.feeds)
    with np.errstate(all="ignore"):
        expected = getattr(np, f"arc{op_type[1:]}")(graph.feeds[x].astype(np.float64))
    np.testing.assert_allclose(result, expected, rtol=2e-6)
