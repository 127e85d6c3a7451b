"""Linear quantisation, against NumPy."""

import numpy as np
import pytest
from ml_dtypes import int4, uint4

from support.compare import FLOATS, assert_close
from support.graph import Graph, save_with_weight_file
from support.provider import raises

RANGES = {int4: (-8, 8), uint4: (0, 16), np.int8: (-128, 128), np.uint8: (0, 256)}
K, N = 200, 70


def codes(graph, dtype, *shape):
    return graph.rng.integers(*RANGES[dtype], size=shape).astype(dtype)


def dequantised(graph, dtype, shape, axis, block, with_zeros):
    """A constant's DequantizeLinear, and its value. With no axis there is one scale."""
    values = codes(graph, dtype, *shape)
    dims = [size if at == axis or block else 1 for at, size in enumerate(shape)]
    if block:
        dims[axis] = -(-shape[axis] // block)
    scales = graph.random(*dims, scale=0.01)
    zeros = codes(graph, dtype, *dims) if with_zeros else np.zeros(dims, dtype)
    given = [a if block else a.reshape(-1 if axis is not None else ()) for a in (scales, zeros)]
    node = graph.node(
        "DequantizeLinear", values, *given[: 1 + with_zeros], axis=axis or 0, block_size=block
    )
    if block:
        scales, zeros = (a.take(np.arange(shape[axis]) // block, axis) for a in (scales, zeros))
    return node, (values.astype(np.float64) - zeros.astype(np.float64)) * scales


@pytest.mark.parametrize(
    ("dtype", "transposed", "axis", "block", "with_zeros", "is_packed"),
    [
        (np.int8, False, None, 0, False, True),
        (np.uint8, False, None, 0, True, True),
        (np.uint8, False, 1, 0, False, True),
        (np.int8, True, 0, 0, True, True),
        (np.int8, False, 0, 64, True, True),
        (int4, False, 0, 32, False, True),
        (uint4, False, 0, 16, True, True),
        (int4, True, 1, 128, True, True),
        (np.int8, False, 0, 0, True, False),
        (int4, False, 0, 24, True, False),
        (uint4, False, 1, 32, True, False),
    ],
)
@pytest.mark.parametrize("floats", FLOATS)
def test_dequantised_matrix(
    brolly, tmp_path, floats, dtype, transposed, axis, block, with_zeros, is_packed
):
    graph = Graph(floats)
    shape = (N, K) if transposed else (K, N)
    b, matrix = dequantised(graph, dtype, shape, axis, block, with_zeros)
    if transposed:
        b, matrix = graph.node("Transpose", b, perm=[1, 0]), matrix.T
    x = graph.random_input(1, K)
    model = graph.model(graph.node("MatMul", x, b))
    if transposed:
        save_with_weight_file(model, model := tmp_path / "model.onnx")
    with brolly.counting() as rise:
        session = brolly.session(model)
    # A packed weight has whole blocks, so it is longer than the file's.
    bits = 4 if dtype in (int4, uint4) else 8
    padded = -(-K // (block or 128)) * (block or 128)
    stored = sum(len(tensor.raw_data) for tensor in graph.constants)
    assert (rise["weight_bytes_loaded"] > stored) == is_packed
    assert rise["weight_bytes_loaded"] < N * padded * bits / 8 * 1.8
    for rows in (1, 20):
        feeds = {x: graph.random(rows, K)}
        assert_close(brolly.run(session, feeds)[0], feeds[x] @ matrix)


def test_matrix_with_two_consumers_is_loaded_once(brolly):
    graph = Graph()
    b, matrix = dequantised(graph, np.int8, (128, 128), 1, 0, False)
    x = graph.random_input(3, 128)
    result = graph.node("MatMul", graph.node("MatMul", x, b), b)
    with brolly.counting() as rise:
        graph.check(brolly, result, expected=[graph.feeds[x] @ matrix @ matrix])
    assert rise["weight_bytes_loaded"] < 2 * matrix.size


@pytest.mark.parametrize(("axis", "block"), [(0, 0), (1, 0), (-1, 0), (1, 4), (2, 2)])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_there_and_back(brolly, dtype, axis, block):
    graph = Graph()
    x = graph.random_input(3, 10, 5, scale=4)
    dims = (
        [-(-size // block) if at == axis else size for at, size in enumerate((3, 10, 5))]
        if block
        else [(3, 10, 5)[axis]]
    )
    rest = [np.abs(graph.random(*dims, scale=0.1)), codes(graph, dtype, *dims)]
    quantised = graph.node("QuantizeLinear", x, *rest, axis=axis, block_size=block)
    restored = graph.node("DequantizeLinear", quantised, *rest, axis=axis, block_size=block)
    graph.check(brolly, quantised, restored)


def test_scales_that_do_not_fit(brolly):
    graph = Graph()
    x = graph.input(codes(graph, np.int8, 3, 4))
    session = brolly.session(
        graph.model(graph.node("DequantizeLinear", x, graph.random(5), axis=0))
    )
    with raises(r"the scale has shape \[5\], but must have shape \[3\]"):
        session.run(None, graph.feeds)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1, 9), (1, -9), (0, 0)])
def test_dynamic(brolly, scale, offset):
    graph = Graph()
    x = graph.input(graph.random(7, 300, scale=scale) + offset)
    graph.check(brolly, *graph.node("DynamicQuantizeLinear", x, outputs=3))
