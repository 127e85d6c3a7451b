"""Reductions, softmax, TopK and scatters at their edges. kernel_test has their sizes and types."""

import itertools

import numpy as np
import pytest

from support.graph import Graph
from support.provider import raises, require_schema

INF, NAN = np.inf, np.nan


def assert_results(brolly, graph, results, rtol=0.0):
    """`results` maps each output to its expected value, in which NaN and infinities count too."""
    actual = brolly.run(brolly.session(graph.model(*results)), graph.feeds)
    for ours, (name, expected) in zip(actual, results.items(), strict=True):
        assert ours.shape == expected.shape, name
        if rtol:
            np.testing.assert_allclose(ours, expected, rtol=rtol, atol=1e-7, err_msg=name)
        else:
            np.testing.assert_array_equal(ours, expected, err_msg=name)


@pytest.mark.parametrize(
    ("op_type", "dtype", "function"),
    [
        ("ReduceSum", np.int64, np.sum),
        ("ReduceMean", np.int32, lambda x, axes: x.mean(axes).astype(np.int32)),
        ("ReduceMax", np.int8, np.max),
        ("ReduceMin", np.uint8, np.min),
        ("ReduceMin", np.bool_, np.min),
        ("ReduceProd", np.int32, lambda x, axes: x.prod(axes, np.int32)),
        ("ReduceL1", np.float32, lambda x, axes: np.abs(x).sum(axes)),
        ("ReduceL2", np.float32, lambda x, axes: np.sqrt(np.square(x).sum(axes))),
        ("ReduceLogSumExp", np.float32, lambda x, axes: np.log(np.exp(x, dtype=float).sum(axes))),
    ],
)
def test_every_set_of_axes(brolly, op_type, dtype, function):
    graph = Graph()
    x = graph.rng.integers(-60, 60, (3, 4, 1, 5, 2)).astype(dtype)
    name = graph.input(x)
    results = {
        graph.node(op_type, name, axes, keepdims=0): np.asarray(function(x, axes))
        for count in range(1, 6)
        for axes in itertools.combinations(range(5), count)
    }
    assert_results(brolly, graph, results, rtol=1e-5 if dtype == np.float32 else 0)


def test_reductions_of_nothing(brolly):
    graph = Graph()
    floats, integers = (graph.input(np.zeros((2, 0, 3), t)) for t in (np.float32, np.int32))
    results = {
        graph.node(op_type, x, [1], keepdims=0): np.full((2, 3), value)
        for op_type, x, value in [
            ("ReduceSum", floats, 0),
            ("ReduceProd", floats, 1),
            ("ReduceMax", floats, -INF),
            ("ReduceMin", integers, 2**31 - 1),
            ("ReduceLogSumExp", floats, -INF),
        ]
    }
    assert_results(brolly, graph, results)


def test_norms_of_nothing(brolly):
    graph = Graph()
    empty = np.zeros((2, 0), np.float32)
    x, scale = graph.input(empty, shape=[2, "width"]), graph.input(empty[0], shape=["width"])
    nodes = graph.node("LayerNormalization", x, scale), graph.node("LpNormalization", x)
    assert_results(brolly, graph, dict.fromkeys(nodes, empty))


def test_casts_after_both_outputs_of_a_skip_norm(brolly):
    graph = Graph()
    operands = graph.random_input(3, 64), graph.random_input(3, 64), graph.random(64)
    y, _, _, total = graph.node(
        "SkipLayerNormalization",
        *operands,
        outputs=[True, False, False, True],
        domain="com.microsoft",
    )
    graph.check(brolly, *(graph.node("Cast", value, to=10) for value in (y, total)))


@pytest.mark.parametrize("place", [0, 70_000, 99_999])
def test_any_among_many(brolly, place):
    graph = Graph()
    flags = np.arange(100_000) == place
    results = {graph.node("ReduceMax", graph.input(flags), keepdims=0): np.array(True)}
    results[graph.node("ReduceMin", graph.input(~flags), keepdims=0)] = np.array(False)
    assert_results(brolly, graph, results)


@pytest.mark.parametrize("length", [8, 20_001])
@pytest.mark.parametrize("axis", [0, 1])
def test_infinities_and_nan(brolly, length, axis):
    graph = Graph()
    x = graph.random(4, length)
    x[0, [3, -2]], x[1, -3], x[2], x[3, :-1] = NAN, INF, -INF, -INF
    name = graph.input(x if axis else x.T.copy())
    with np.errstate(invalid="ignore"):
        powers = np.exp(x - x.max(1, keepdims=True))
    softmax = powers / powers.sum(1, keepdims=True)
    results = {
        graph.node("ReduceMax", name, [axis], keepdims=0): x.max(1),
        graph.node("ReduceMin", name, [axis], keepdims=0): x.min(1),
        graph.node("ArgMax", name, axis=axis, keepdims=0): x.argmax(1),
        graph.node("ArgMin", name, axis=axis, keepdims=0): x.argmin(1),
        graph.node("ReduceLogSumExp", name, [axis], keepdims=0): np.array(
            [NAN, INF, -INF, x[3, -1]]
        ),
        graph.node("Softmax", name, axis=axis): softmax if axis else softmax.T,
    }
    assert_results(brolly, graph, results, rtol=1e-6)


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("axis", [0, -1])
def test_lp_norm_keeps_zeros_and_range(brolly, p, axis):
    graph = Graph(np.float16)
    x = graph.random(70, 36, scale=5000)
    x[3], x[:, 5] = 0, 0
    norms = np.linalg.norm(x.astype(np.float64), p, axis, keepdims=True)
    y = graph.node("LpNormalization", graph.input(x), axis=axis, p=p)
    graph.check(brolly, y, expected=[x / np.maximum(norms, 1e-30)], tolerance=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("largest", "order"), [(1, [2, 6, 4, 5, 0, 1, 7, 3]), (0, [3, 7, 0, 1, 5, 4, 2, 6])]
)
def test_top_k_orders_nan_and_zeros(brolly, dtype, largest, order):
    graph = Graph()
    x = np.array([0.0, -0.0, -NAN, -INF, INF, 1e-7, NAN, -1e-7], dtype)
    values, indices = graph.node("TopK", graph.input(x), [7], largest=largest, outputs=2)
    assert_results(brolly, graph, {values: x[order[:7]], indices: np.array(order[:7])})


# The second table is so much larger than its updates that a GPU sorts them.
each_table = pytest.mark.parametrize("rows", [10, 200_000])


@each_table
@pytest.mark.parametrize(
    ("reduction", "combine"),
    [("add", np.add), ("mul", np.multiply), ("max", np.maximum), ("min", np.minimum)],
)
def test_scatter_of_extreme_updates(brolly, rows, reduction, combine):
    graph = Graph()
    pairs = [
        (INF, 1),
        (INF, -INF),
        (NAN, 1),
        (-INF, -INF),
        (1e-40, 3e-40),
        (1e30, 3e30),
        (1e-20, 0),
        (INF, 0),
        (-5, 7),
        (2.0**-140, 2.0**120),
    ]
    updates = np.float32(pairs).T.ravel()
    indices = np.tile(np.arange(len(pairs)), 2)
    table = np.full(rows, -3 if reduction == "mul" else 0, np.float32)
    y = graph.node(
        "ScatterElements", *map(graph.input, (table, indices, updates)), reduction=reduction
    )
    expected = table.copy()
    with np.errstate(all="ignore"):
        combine.at(expected, indices, updates)
    assert_results(brolly, graph, {y: expected})


@each_table
def test_the_last_of_several_updates_stays(brolly, rows):
    graph = Graph()
    table, updates = graph.random(rows), graph.random(3000)
    indices = graph.rng.integers(8, size=3000)
    expected = table.copy()
    expected[indices] = updates
    x, new = graph.input(table), graph.input(updates)
    results = {graph.node("ScatterElements", x, graph.input(indices), new): expected}
    results[graph.node("ScatterND", x, graph.input(indices[:, None]), new)] = expected
    assert_results(brolly, graph, results)


def test_a_scatter_adds_alike_in_any_order(brolly):
    graph = Graph()
    indices, updates = graph.rng.integers(3, size=4000), graph.random(4000)
    order = graph.rng.permutation(4000)
    table = graph.input(np.zeros(3, np.float32))
    expected = np.bincount(indices, updates.astype(np.float64)).astype(np.float32)
    results = {
        graph.node("ScatterElements", table, *map(graph.input, operands), reduction="add"): expected
        for operands in [(indices, updates), (indices[order], updates[order])]
    }
    assert_results(brolly, graph, results)


@pytest.mark.parametrize("reduction", ["none", "add", "mul"])
def test_scatter_out_of_range(brolly, reduction):
    graph = Graph()
    operands = graph.random(5), np.array([1, 5]), np.zeros(2, np.float32)
    y = graph.node("ScatterElements", *map(graph.input, operands), reduction=reduction)
    session = brolly.session(graph.model(y))
    with raises("index"):
        session.run(None, graph.feeds)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.uint64])
def test_running_product(brolly, dtype):
    require_schema("CumProd", "exclusive")
    graph = Graph()
    factors = graph.rng.uniform(0.99, 1.01, (2, 9000))
    is_integer = np.issubdtype(dtype, np.integer)
    array = (2 * (99 * factors).astype(int) + 1 if is_integer else factors).astype(dtype)
    expected = np.cumprod(np.insert(array[:, :0:-1], 0, 1, axis=1), axis=1, dtype=dtype)[:, ::-1]
    y = graph.node("CumProd", graph.input(array), 1, exclusive=1, reverse=1)
    [actual] = brolly.run(brolly.session(graph.model(y, opset=26)), graph.feeds)
    if is_integer:
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual, expected, 300 * np.finfo(dtype).eps)
