"""Operators whose positions or shapes come from data."""

import numpy as np
import pytest

from support import reference
from support.compare import assert_close
from support.graph import Graph
from support.provider import raises


@pytest.mark.parametrize("dtype", [np.float16, np.int64, np.uint8, bool])
@pytest.mark.parametrize("shape", [(9000,), (3, 1, 5, 7), (2, 0, 3)])
def test_non_zero(brolly, dtype, shape):
    graph = Graph()
    x = graph.input(np.zeros(shape, dtype))
    session = brolly.session(graph.model(graph.node("NonZero", x)))
    for density in (0.3, 0, 1, 0.01):
        array = ((graph.rng.random(shape) < density) * 3).astype(dtype)
        [result] = brolly.run(session, {x: array})
        np.testing.assert_array_equal(result, np.array(np.nonzero(array)), strict=True)


def test_non_zero_of_any_rank(brolly):
    graph = Graph()
    x = graph.random_input(1)
    graph.inputs[0].type.tensor_type.ClearField("shape")
    model = graph.model(graph.node("NonZero", x))
    session = brolly.session(model)
    for shape in (5,), (2, 1, 3, 2, 1, 2, 1, 2):
        feeds = {x: np.round(graph.random(*shape))}
        assert_close(brolly.run(session, feeds)[0], reference.run(model, feeds)[0])


def test_nan_is_not_zero_and_minus_zero_is(brolly):
    graph = Graph()
    y = graph.node("NonZero", graph.input(np.float32([-0.0, np.nan, 0, 1e-40])))
    graph.check(brolly, y, expected=[np.array([[1, 3]])])


@pytest.mark.parametrize("axis", [{}, {"axis": 0}, {"axis": -2}])
@pytest.mark.parametrize("length", [3, 5, 200])
def test_compress(brolly, axis, length):
    graph = Graph()
    condition = graph.input(graph.rng.random(length) < 0.6)
    graph.check(brolly, graph.node("Compress", graph.random_input(4, 5, 3), condition, **axis))


@pytest.mark.parametrize("time", [0, 1])
def test_reverse_sequence(brolly, time):
    graph = Graph()
    x = graph.random_input(*((4, 6, 2, 3) if time else (6, 4, 2, 3)))
    lengths = graph.input(np.array([6, 1, 4, 2]))
    y = graph.node("ReverseSequence", x, lengths, time_axis=time, batch_axis=1 - time)
    session = graph.check(brolly, y)
    with raises("ReverseSequence.*index 7 is out of range"):
        session.run(None, graph.feeds | {lengths: np.array([7, 1, 1, 1])})


@pytest.mark.parametrize(
    ("mode", "starts"), [("linear", None), ("linear", [3, 0]), ("circular", [4, 9])]
)
def test_tensor_scatter(brolly, mode, starts):
    graph = Graph(np.float16)
    cache, update = graph.random_input(2, 3, 6, 4), graph.random_input(2, 3, 3, 4)
    expected = graph.feeds[cache].copy()
    for row, start in enumerate(starts or [0, 0]):
        expected[row][:, (start + np.arange(3)) % 6] = graph.feeds[update][row]
    y = graph.node(
        "TensorScatter", cache, update, starts and graph.input(np.array(starts)), mode=mode
    )
    graph.check(brolly, y, expected=[expected], opset=24)


@pytest.mark.parametrize("shape", [None, [2, 3, 9, 7]])
def test_max_unpool(brolly, shape):
    graph = Graph()
    indices = graph.input(graph.rng.permutation(2 * 3 * 8 * 6)[:72].reshape(2, 3, 4, 3))
    operands = graph.random_input(2, 3, 4, 3), indices, shape
    graph.check(brolly, graph.node("MaxUnpool", *operands, kernel_shape=[2, 2], strides=[2, 2]))


def test_non_zero_of_an_unknown_rank(brolly):
    graph = Graph()
    x, shape = graph.input(np.arange(12) % 3), graph.input(np.array([3, 4]), [None])
    session = graph.check(brolly, graph.node("NonZero", graph.node("Reshape", x, shape)))
    [result] = brolly.run(session, graph.feeds | {shape: np.array([2, 1, 6])})
    np.testing.assert_array_equal(result, np.nonzero(graph.feeds[x].reshape(2, 1, 6)))


@pytest.mark.parametrize("value", [0, 5])
def test_non_zero_of_a_scalar(brolly, value):
    graph = Graph()
    graph.check(brolly, graph.node("NonZero", graph.input(np.array(value), [])))
