"""Rotations, rolls, paddings and indices as PyTorch spells them, and near misses of each."""

import numpy as np
import onnx
import pytest

from support import reference
from support.compare import FLOATS
from support.graph import Graph, element_type, save_with_weight_file

END = np.iinfo(np.int64).max


def launches(graph, brolly, *outputs):
    """Checks the results too."""
    session = graph.check(brolly, *outputs)
    with brolly.counting() as rise:
        brolly.run(session, graph.feeds)
    return rise["launches"]


def cut(graph, x, start, end, axis=-1, step=1):
    bounds = [at if isinstance(at, str) else np.array([at]) for at in (start, end, axis, step)]
    return graph.node("Slice", x, *bounds)


def rotate(graph, x, low, high, table_shape, table_type=None, axis=-1):
    turned = graph.node("Concat", graph.node("Neg", high), low, axis=axis)
    cos, sin = (graph.random_input(*table_shape) for _ in range(2))
    if table_type:
        cos, sin = (graph.node("Cast", table, to=table_type) for table in (cos, sin))
    return graph.node("Add", graph.node("Mul", sin, turned), graph.node("Mul", x, cos))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("form", ["slices", "split", "computed cut", "in float32"])
def test_a_rotation_of_transposed_heads_is_one_launch(brolly, dtype, form):
    graph = Graph(dtype)
    x = graph.node("Transpose", graph.random_input(2, 9, 3, 32), perm=[0, 2, 1, 3])
    wide = element_type(np.float32) if form == "in float32" else None
    x = graph.node("Cast", x, to=wide) if wide else x
    middle = 16
    if form == "computed cut":
        middle = graph.node("Shape", graph.input(np.zeros(16, dtype), ["pairs"]))
    halves = [cut(graph, x, 0, middle), cut(graph, x, middle, END, axis=3)]
    if form == "split":
        del graph.nodes[-2:]
        halves = graph.node("Split", x, axis=-1, num_outputs=2, outputs=2)
    y = rotate(graph, x, *halves, (2, 1, 9, 32), wide)
    y = graph.node("Cast", y, to=element_type(dtype)) if wide else y
    assert launches(graph, brolly, y) == 1


@pytest.mark.parametrize(
    ("width", "middle", "table_shape"),
    [
        (7, 3, (7,)),
        (12, -4, (3, 1, 1, 12)),
        (6, 0, (5, 1)),
        (6, 9, (6,)),
        (1, 0, (4,)),
        (1, 1, (4,)),
    ],
)
def test_rotation_at_any_cut_and_broadcast(brolly, width, middle, table_shape):
    graph = Graph()
    x = graph.random_input(2, 5, width)
    halves = cut(graph, x, 0, middle), cut(graph, x, middle, END)
    assert launches(graph, brolly, rotate(graph, x, *halves, table_shape)) == 1


@pytest.mark.parametrize(
    ("low", "high", "axis"),
    [
        ((0, 4), (0, 4), -1),
        ((4, 8), (0, 4), -1),
        ((0, 5), (4, 7), -1),
        ((0, 8, -1, 2), (1, 8, -1, 2), -1),
        ((0, 4, 1), (4, END, 1), 1),
    ],
    ids=["same half", "swapped", "overlapping", "interleaved", "another axis"],
)
def test_near_misses_of_a_rotation(brolly, low, high, axis):
    graph = Graph()
    x = graph.random_input(2, 8, 8)
    y = rotate(graph, x, cut(graph, x, *low), cut(graph, x, *high), (8, 8), axis=axis)
    assert launches(graph, brolly, y) > 1


@pytest.mark.parametrize("axis", [1, 2])
def test_a_roll_is_one_launch(brolly, axis):
    graph = Graph()
    x = graph.random_input(2, 7, 7, 6)
    parts = cut(graph, x, 3, END, axis), cut(graph, x, 0, 3, axis)
    assert launches(graph, brolly, graph.node("Concat", *parts, axis=axis)) == 1


def test_parts_that_are_joined_along_another_axis(brolly):
    graph = Graph()
    x = graph.random_input(2, 6, 8, 3)
    parts = cut(graph, x, 0, 8, 2, 2), cut(graph, x, 7, 3, 2, -1), cut(graph, x, 1, 5, 2)
    graph.check(brolly, graph.node("Concat", *parts, axis=1), graph.node("Concat", *parts, axis=0))


@pytest.mark.parametrize(("amounts", "expected"), [((0, 0, 0, 0), 1), ((0, 1, 0, -1), 2)])
def test_padding_by_nothing_is_a_view(brolly, amounts, expected):
    graph = Graph()
    padded = graph.node("Pad", graph.random_input(3, 5), np.array(amounts))
    assert launches(graph, brolly, graph.node("Neg", padded)) == expected


def test_an_image_stays_channels_last_after_the_models_own_transposition(brolly):
    graph = Graph()
    skip, branch = (
        graph.node("Transpose", graph.random_input(2, 5, 6, 8), perm=[0, 3, 1, 2]) for _ in range(2)
    )
    y = graph.node("Add", graph.node("Mul", branch, graph.random(8, 1, 1)), skip)
    assert launches(graph, brolly, graph.node("Conv", y, graph.random(8, 8, 1, 1))) <= 3


def test_expanded_indices_are_read_in_place(brolly):
    graph = Graph()
    indices = graph.input(graph.rng.integers(-9, 9, (1, 5, 7)))
    expanded = graph.node("Expand", indices, np.array([4, 5, 7]))
    y = graph.node("GatherElements", graph.random_input(4, 5, 9), expanded, axis=-1)
    assert launches(graph, brolly, y) == 1


@pytest.mark.parametrize("in_file", [False, True])
@pytest.mark.parametrize("repeats", [False, True])
def test_large_constant_indices_that_may_repeat(brolly, tmp_path, in_file, repeats):
    graph = Graph()
    indices = np.tile(graph.rng.integers(0, 8, (1, 64, 128)), (17, 1, 1))
    indices[-1, -1, -1] ^= not repeats
    model = graph.model(
        graph.node("GatherElements", graph.random_input(17, 64, 8), indices, axis=2)
    )
    [expected] = reference.run(model, graph.feeds)
    path = tmp_path / "model.onnx"
    (save_with_weight_file if in_file else onnx.save)(model, path)
    [actual] = brolly.run(brolly.session(path), graph.feeds)
    np.testing.assert_array_equal(actual, expected)
