"""Gathers, changes of shape, and the arithmetic on shapes that steers them."""

import numpy as np
import pytest
from ml_dtypes import int4, uint4
from onnx import helper, numpy_helper

from support import reference
from support.compare import FLOATS, assert_close
from support.graph import Graph, element_type
from support.provider import raises
from support.quantized import random_quantized

each_float = pytest.mark.parametrize("dtype", FLOATS)


@each_float
@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("indices", [[[0, 4], [-1, -5]], -1, []], ids=["matrix", "scalar", "none"])
def test_gather(brolly, dtype, index_type, axis, indices):
    graph = Graph(dtype)
    data, indices = graph.random(5, 6, 7), np.array(indices, index_type)
    from_table = graph.node("Gather", data, graph.input(indices), axis=axis)
    from_input = graph.node("Gather", graph.input(data), indices, axis=axis)
    total = graph.node("Add", from_table, from_input)
    graph.check(brolly, total, expected=[2 * data.take(indices, axis)])


@each_float
@pytest.mark.parametrize("zero_points", [None, "packed"])
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(
    ("columns", "block_size"),
    [(128, 32), (48, 32), (96, 32), (256, 128), (32, 16)],
    ids=["even_blocks", "partial_block", "odd_blocks", "block128", "block16"],
)
def test_gather_block_quantized(brolly, dtype, zero_points, bits, columns, block_size):
    graph = Graph(dtype)
    table = random_quantized(graph, 21, columns, bits, block_size, zero_points)
    indices = np.array([[0, 20, 7], [-1, 1, -21]])
    graph.check(brolly, table.gather(graph, graph.input(indices)), expected=[table.values[indices]])


@each_float
def test_embedding_tied_to_a_quantised_head(brolly, dtype):
    graph = Graph(dtype)
    table = random_quantized(graph, 50, 96, zero_points="packed")
    indices = np.array([[3, 49, 0]], np.int32)
    table.data = graph.constant(table.data.reshape(50, -1))
    table.scales, table.zero_points = map(graph.constant, (table.scales, table.zero_points))
    operands = (table.data, graph.input(indices), table.scales, table.zero_points)
    rows = graph.node("GatherBlockQuantized", *operands, bits=4, block_size=32, quantize_axis=1)
    expected = [table.values[indices] @ table.values.T]
    graph.check(brolly, table.multiply(graph, rows), expected=expected)


@pytest.mark.parametrize("index", [5, -6, 1 << 32])
def test_index_out_of_range(brolly, index):
    graph = Graph()
    data = graph.random(5, 8)
    session = graph.check(brolly, graph.node("Gather", data, graph.input(np.array([1, 2]))))
    with raises(f"{index}"):
        session.run(None, {"input0": np.array([1, index])})
    assert_close(brolly.run(session, graph.feeds)[0], data[1:3])


@each_float
@pytest.mark.parametrize("rows", [3, 0])
def test_changes_of_shape(brolly, dtype, rows):
    graph = Graph(dtype)
    value = graph.random_input(2, rows, 24)
    results = [
        graph.node("Reshape", value, np.array([0, -1, 8])),
        graph.node("Reshape", value, np.array([-1])),
        graph.node("Unsqueeze", value, np.array([1, -1])),
        graph.node("Transpose", value, perm=[2, 0, 1]),
        graph.node("Transpose", value),
        graph.node("Identity", value),
        graph.node("Squeeze", graph.node("Reshape", value, [1, -1, 1]), [-1]),
        *graph.node("Split", value, np.array([16, 3, 5]), axis=-1, outputs=3),
        *graph.node("Split", value, axis=2, num_outputs=5, outputs=5),
    ]
    graph.check(brolly, *results)


def test_reshape_to_another_size(brolly):
    graph = Graph()
    value = graph.input(graph.random(12), ["count"], "x")
    session = graph.check(brolly, graph.node("Reshape", value, np.array([-1, 4])))
    with raises("reshape"):
        session.run(None, {"x": graph.random(13)})
    assert brolly.run(session, {"x": graph.random(8)})[0].shape == (2, 4)


def check_lengths(brolly, graph, results, lengths):
    model = graph.model(*results)
    session = brolly.session(model)
    for length in lengths:
        feeds = {"x": graph.random(2, length)}
        outputs = brolly.run(session, feeds)
        for actual, expected in zip(outputs, reference.run(model, feeds), strict=True):
            assert_close(actual, expected, what=f"length {length}")


def test_shape_arithmetic_as_outputs_and_operands(brolly):
    graph = Graph()
    value = graph.input(graph.random(2, 3), ["batch", "length"], "x")
    shape = graph.node("Shape", value)
    length = graph.node("Gather", shape, np.int64(1))
    last = graph.node("Sub", length, np.int64(1))
    results = [
        shape,
        graph.node("Shape", value, start=-1),
        graph.node("Cast", length, to=element_type(np.int32)),
        graph.node("Gather", value, last, axis=1),
        graph.node("Div", value, graph.node("Cast", length, to=element_type(np.float32))),
    ]
    check_lengths(brolly, graph, results, (3, 9, 3))


def constant_branch(array):
    node = helper.make_node("Constant", [], ["table"], value=numpy_helper.from_array(array))
    result = helper.make_tensor_value_info("table", element_type(array.dtype), array.shape)
    return helper.make_graph([node], "branch", [], [result])


def test_if_chooses_between_constants(brolly):
    graph = Graph()
    value = graph.input(graph.random(2, 3), ["batch", "length"], "x")
    length = graph.node("Gather", graph.node("Shape", value), np.int64(1))
    table = graph.node(
        "If",
        graph.node("Greater", length, np.int64(4)),
        then_branch=constant_branch(graph.random(9, 6)),
        else_branch=constant_branch(graph.random(4, 6)),
    )
    check_lengths(brolly, graph, [graph.node("Tanh", table)], (4, 5, 2))


@pytest.mark.parametrize("code_type", [int4, uint4])
@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize("columns", [64, 37])
def test_gather_from_a_table_of_4_bit_type(brolly, code_type, has_zero_points, columns):
    graph = Graph()
    lowest, blocks = -8 if code_type is int4 else 0, -(-columns // 16)
    codes, zeros = (
        graph.rng.integers(lowest, lowest + 16, (5, width)).astype(code_type)
        for width in (columns, blocks)
    )
    operands = codes, graph.input(np.array([1, -1, 3, 0])), graph.random(5, blocks)
    zeros = zeros if has_zero_points else None
    graph.check(brolly, graph.node("GatherBlockQuantized", *operands, zeros, block_size=16))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int32, np.uint8])
@pytest.mark.parametrize(
    ("reduction", "combine"),
    [("add", np.add), ("mul", np.multiply), ("max", np.maximum), ("min", np.minimum)],
)
def test_scatter_with_updates_that_meet(brolly, dtype, reduction, combine):
    graph = Graph()
    table, updates = ((2 * graph.random(3, rows, 70)).astype(int).astype(dtype) for rows in (4, 9))
    indices = graph.rng.integers(-4, 4, updates.shape)
    tuples = graph.rng.integers(3, size=(3, 9, 2))
    x, new = graph.input(table), graph.input(updates)
    results = [
        graph.node("ScatterElements", x, graph.input(indices), new, axis=-2, reduction=reduction),
        graph.node("ScatterND", x, graph.input(tuples), new, reduction=reduction),
    ]
    expected = [table.copy(), table.copy()]
    outer, _, inner = np.indices(indices.shape)
    combine.at(expected[0], (outer, indices, inner), updates)
    combine.at(expected[1], (tuples[..., 0], tuples[..., 1]), updates)
    graph.check(brolly, *results, expected=expected, tolerance=1e-9)


@pytest.mark.parametrize("axis", [0, 1, -1, -3])
def test_one_hot(brolly, axis):
    graph = Graph()
    indices = graph.input(graph.rng.integers(-7, 7, (4, 6)))
    graph.check(brolly, graph.node("OneHot", indices, [5], np.float32([2, 3]), axis=axis))


def test_pad_by_attributes(brolly):
    graph = Graph()
    padded = graph.node("Pad", graph.random_input(2, 3), pads=[1, 0, 0, 2], value=1.5)
    graph.check(brolly, padded, opset=10)


@pytest.mark.parametrize(("shape", "axes"), [([3, 9, 4], None), ([7, 2], [-1, 1])])
def test_center_crop_pad(brolly, shape, axes):
    graph = Graph()
    x, sizes = graph.random_input(6, 5, 4), graph.input(np.array(shape))
    graph.check(brolly, graph.node("CenterCropPad", x, sizes, axes=axes))


def test_expanded_columns_are_joined_in_one_launch(brolly):
    """That is how exports make the indices for an assignment such as x[..., 0] = y."""
    graph = Graph()
    shape = graph.input(np.array([5, 1]))
    number, row, table = graph.random_input(1), graph.random_input(3), graph.random_input(5, 4)
    parts = [graph.node("Expand", x, shape) for x in (number, row)]
    parts.append(graph.node("Slice", table, [2], [3], [1]))
    session = graph.check(brolly, graph.node("Concat", *parts, axis=-1))
    with brolly.counting() as rise:
        brolly.run(session, graph.feeds)
    assert rise["launches"] == 1
