"""float64 and uint64 keep all their digits."""

import itertools
import math

import numpy as np
import pytest

from support.graph import Graph, element_type

EDGES = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    -2.5,
    3.0,
    5e-324,
    1e-300,
    709.7,
    -745.0,
    np.inf,
    -np.inf,
    np.nan,
]
erf = np.vectorize(math.erf)
UNARY = {
    "Abs": np.abs,
    "Atan": np.arctan,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "Erf": erf,
    "Exp": np.exp,
    "Floor": np.floor,
    "IsInf": np.isinf,
    "IsNaN": np.isnan,
    "Log": np.log,
    "Neg": np.negative,
    "Reciprocal": np.reciprocal,
    "Relu": lambda x: np.maximum(x, 0),
    "Round": np.rint,
    "Sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))),
    "Sign": np.sign,
    "Sin": np.sin,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Sqrt": np.sqrt,
    "Tanh": np.tanh,
}
BINARY = {
    "Add": np.add,
    "Equal": np.equal,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "Max": np.maximum,
    "Min": np.minimum,
    "Mul": np.multiply,
    "Sub": np.subtract,
}


def check(brolly, graph, cases, tolerance=0.0, opset=21):
    """`cases` maps a name to an output and its expected value."""
    model = graph.model(*(output for output, _ in cases.values()), opset=opset)
    results = brolly.run(brolly.session(model, optimised=False), graph.feeds)
    for actual, (name, (_, expected)) in zip(results, cases.items(), strict=True):
        assert actual.dtype == expected.dtype, name
        if tolerance and actual.dtype == np.float64:
            np.testing.assert_allclose(actual, expected, tolerance, 1e-322, err_msg=name)
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=name)


def draw_doubles(graph, count):
    return graph.rng.standard_normal(count) * 10 ** graph.rng.uniform(-4, 4, count)


@np.errstate(all="ignore")
def test_functions_of_a_double(brolly):
    graph = Graph()
    array = np.concatenate([EDGES, [123456789.0], draw_doubles(graph, 400)])
    x = graph.input(array)
    cases = {op: (graph.node(op, x), function(array)) for op, function in UNARY.items()}
    check(brolly, graph, cases, 4e-15)


@np.errstate(all="ignore")
def test_functions_of_two_doubles(brolly):
    graph = Graph()
    pairs = np.array(list(itertools.product(EDGES, EDGES))).T
    arrays = [np.concatenate([edges, draw_doubles(graph, 400)]) for edges in pairs]
    operands = [graph.input(array) for array in arrays]
    functions = BINARY | {"Div": np.divide, "Pow": np.power}
    cases = {op: (graph.node(op, *operands), f(*arrays)) for op, f in functions.items()}
    cases["Mod"] = graph.node("Mod", *operands, fmod=1), np.fmod(*arrays)
    check(brolly, graph, cases, 2e-15)


def test_whole_powers_are_exact(brolly):
    graph = Graph()
    bases, exponents = np.array([10, 3, 1369, 10000, 2]), np.float32([15, 33, 0.5, 0.5, -1])
    y = graph.node("Pow", graph.input(bases), graph.input(exponents))
    check(brolly, graph, {"Pow": (y, np.array([10**15, 3**33, 37, 100, 0]))})


def test_unsigned_arithmetic(brolly):
    graph = Graph()
    arrays = graph.rng.integers(1, 2**64, (2, 300), np.uint64)
    arrays[1, :100] >>= np.uint64(30)
    shifts = graph.rng.integers(0, 64, 300, np.uint64)
    operands = [graph.input(array) for array in arrays]
    functions = BINARY | {"Div": np.floor_divide, "Mod": np.mod, "BitwiseXor": np.bitwise_xor}
    cases = {op: (graph.node(op, *operands), f(*arrays)) for op, f in functions.items()}
    cases["Not"] = graph.node("BitwiseNot", operands[0]), ~arrays[0]
    for direction, shift in ("LEFT", np.left_shift), ("RIGHT", np.right_shift):
        y = graph.node("BitShift", operands[0], shifts, direction=direction)
        cases[direction] = y, shift(arrays[0], shifts)
    check(brolly, graph, cases)


@pytest.mark.parametrize("wide", [np.float64, np.uint64])
def test_casts(brolly, wide):
    graph = Graph()
    cases = {}
    for other in bool, np.int8, np.uint32, np.int64, np.uint64, np.float16, np.float32, np.float64:
        largest = {bool: 1, np.int8: 127, np.uint32: 2**32 - 1, np.float16: 2**11}.get(other, 2**62)
        numbers = np.array([0, 1e-3, 1, 0.7 * largest, largest])
        if other in (np.uint64, np.float32, np.float64):
            numbers[-1] = 1.5 * 2**63
        for source, target in (wide, other), (other, wide):
            array = numbers.astype(source)
            y = graph.node("Cast", graph.input(array), to=element_type(target))
            cases[f"{source} to {target}"] = y, array.astype(target)
    check(brolly, graph, cases)


def test_rotary_angles_at_a_late_position(brolly):
    """Models compute these in float64, since fp32 is off by a tenth here."""
    graph = Graph()
    start = graph.input(np.array(3e6), [])
    positions = graph.node("Range", start, graph.node("Add", start, 4.0), 1.0)
    exponents = graph.node("Div", graph.node("Range", 0.0, 16.0, 2.0), -16.0)
    rates = graph.node("Pow", 1e4, exponents)
    angles = graph.node("Mul", graph.node("Unsqueeze", positions, [1]), rates)
    y = graph.node("Cast", graph.node("Sin", angles), to=element_type(np.float32))
    expected = np.sin(np.outer(3e6 + np.arange(4), 1e4 ** (np.arange(0, 16, 2) / -16)))
    graph.check(brolly, y, expected=[expected], tolerance=1e-7, optimised=False)


def test_a_count_that_becomes_a_double(brolly):
    graph = Graph()
    counts = graph.node("ReduceSum", graph.input(np.array([[2**40, 1]])), [1])
    y = graph.node("Cast", counts, to=element_type(np.float64))
    check(brolly, graph, {"Cast": (y, np.array([[2.0**40 + 1]]))})


@pytest.mark.parametrize("axes", [(1,), (0, 2), (0, 1, 2)])
def test_reductions_of_doubles(brolly, axes):
    graph = Graph()
    array = graph.rng.uniform(0.9, 1.1, (3, 700, 5))
    x, over = graph.input(array), {"axis": axes, "keepdims": True}
    expected = {
        "Sum": array.sum(**over),
        "Mean": array.mean(**over),
        "Prod": array.prod(**over),
        "Max": array.max(**over),
        "Min": array.min(**over),
        "L1": array.sum(**over),
        "L2": np.sqrt((array**2).sum(**over)),
        "LogSum": np.log(array.sum(**over)),
        "LogSumExp": np.log(np.exp(array).sum(**over)),
    }
    cases = {op: (graph.node(f"Reduce{op}", x, axes), y) for op, y in expected.items()}
    cases["CumSum"] = graph.node("CumSum", x, axes[0]), array.cumsum(axes[0])
    check(brolly, graph, cases, 1e-12)


def test_softmax_of_doubles_keeps_a_tiny_loss(brolly):
    graph = Graph()
    x, tiny = graph.input(np.array([[1000.0, 950, -np.inf], [2, 2, 2]])), np.exp(-50)
    logarithms = np.array([[-tiny, -50, -np.inf], [-np.log(3)] * 3])
    cases = {"LogSoftmax": logarithms, "Softmax": np.exp(logarithms)}
    for opset in 11, 21:
        check(brolly, graph, {op: (graph.node(op, x), y) for op, y in cases.items()}, 1e-14, opset)


def test_a_norm_spelt_out_in_doubles_stays_in_them(brolly):
    graph = Graph()
    array = 1e9 + graph.rng.standard_normal((3, 64))
    x = graph.input(array)
    centred = graph.node("Sub", x, graph.node("ReduceMean", x, [-1]))
    variance = graph.node("ReduceMean", graph.node("Pow", centred, 2.0), [-1])
    y = graph.node("Div", centred, graph.node("Sqrt", graph.node("Add", variance, 1e-5)))
    array = array - 1e9
    expected = (array - array.mean(1)[:, None]) / np.sqrt(array.var(1)[:, None] + 1e-5)
    [actual] = brolly.run(brolly.session(graph.model(y), optimised=False), graph.feeds)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float64, np.int64, np.int32])
@pytest.mark.parametrize(("left", "right"), [((2, 5, 1), (1, 7)), ((4, 16), (3, 1, 16, 2))])
def test_short_product(brolly, dtype, left, right):
    graph = Graph()
    a, b = (graph.rng.integers(-9000, 9000, shape).astype(dtype) for shape in (left, right))
    y = graph.node("MatMul", graph.input(a), graph.input(b))
    graph.check(brolly, y, expected=[a @ b])


@pytest.mark.parametrize("axis", [-1, 1])
@pytest.mark.parametrize("op", ["LayerNormalization", "RMSNormalization"])
def test_norm(brolly, op, axis):
    graph = Graph()
    x, weight = 1e4 + graph.rng.standard_normal((2, 3, 5)), graph.rng.standard_normal(5)
    y = graph.node(op, graph.input(x), weight, axis=axis, epsilon=0.25)
    axes = tuple(range(axis % 3, 3))
    if op == "LayerNormalization":
        x = x - x.mean(axes, keepdims=True)
    (actual,) = brolly.run(brolly.session(graph.model(y, opset=23)), graph.feeds)
    expected = x / np.sqrt((x * x).mean(axes, keepdims=True) + 0.25) * weight
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-10)
