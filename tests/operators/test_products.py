"""MatMul and MatMulNBits. Row counts straddle the decode and prefill kernels."""

import numpy as np
import pytest

from support.compare import FLOATS, assert_close
from support.graph import Graph
from support.quantized import Quantized, random_quantized

pytestmark = pytest.mark.parametrize("dtype", FLOATS)


def check_rows(brolly, graph, result, weights, row_counts, bias=0):
    """One session takes each row count in turn. `weights` is [K, N]."""
    session = brolly.session(graph.model(result))
    for rows in row_counts:
        activations = graph.random(rows, len(weights))
        (actual,) = brolly.run(session, {"input0": activations})
        expected = activations.astype(np.float64) @ weights + bias
        assert_close(actual, expected, what=f"{rows} rows")


def check_quantized(brolly, dtype, n, k, row_counts=(1, 3, 20), **layout):
    graph = Graph(dtype)
    weights = random_quantized(graph, n, k, **layout)
    result = weights.multiply(graph, graph.random_input(1, k))
    check_rows(brolly, graph, result, weights.values.T, row_counts)


@pytest.mark.parametrize(("n", "k"), [(64, 128), (1, 1), (37, 51), (130, 264)])
def test_constant_weights(brolly, dtype, n, k):
    graph = Graph(dtype)
    weights = graph.random(k, n)
    result = graph.node("MatMul", graph.random_input(1, k), weights)
    check_rows(brolly, graph, result, weights, (1, 0, 5, 70))


@pytest.mark.parametrize("shape", [(48,), (2, 3, 48), (2, 1, 3, 48), (2, 0, 48)])
def test_activations_of_any_rank(brolly, dtype, shape):
    graph = Graph(dtype)
    activations = graph.random(*shape)
    value = graph.input(activations)
    dense, quantized = graph.random(48, 24), random_quantized(graph, 24, 48)
    results = graph.node("MatMul", value, dense), quantized.multiply(graph, value)
    wide = activations.astype(np.float64)
    graph.check(brolly, *results, expected=[wide @ dense, wide @ quantized.values.T])


@pytest.mark.parametrize("zero_points", [None, "packed"])
@pytest.mark.parametrize("block_size", [16, 32, 64, 128, 256, 512])
@pytest.mark.parametrize("bits", [4, 8])
def test_block_sizes(brolly, dtype, bits, block_size, zero_points):
    # An odd count of blocks, so that rows of 4-bit zero points end in half a byte.
    k = 3 * block_size
    check_quantized(brolly, dtype, 40, k, bits=bits, block_size=block_size, zero_points=zero_points)


@pytest.mark.parametrize("bits", [4, 8])
def test_fractional_zero_points(brolly, dtype, bits):
    check_quantized(brolly, dtype, 24, 96, bits=bits, zero_points="float")


@pytest.mark.parametrize(("n", "k"), [(20, 4304), (33, 80), (7, 33), (1, 5)])
def test_last_block_is_partial(brolly, dtype, n, k):
    check_quantized(brolly, dtype, n, k, zero_points="packed")


def test_every_kernel_takes_the_same_default_zero_point(brolly, dtype):
    check_quantized(brolly, dtype, 48, 128, (1, 2, 4, 8, 9, 15, 16, 17, 33, 0, 129, 1))


@pytest.mark.only_on("cpu", "real")
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(("n", "k"), [(1536, 2048), (264, 8192), (8200, 256)])
def test_sizes_of_real_models(brolly, dtype, bits, n, k):
    check_quantized(brolly, dtype, n, k, (1, 8, 40, 300), bits=bits)


def test_block_of_512_is_exact(brolly, dtype):
    graph = Graph(dtype)
    data, zeros = np.full((4, 4, 256), 0x22, np.uint8), np.full((4, 2), 0x33, np.uint8)
    weights = Quantized(data, np.full((4, 4), 0.5, dtype), zeros, np.zeros((4, 2048)), 4, 512)
    result = weights.multiply(graph, graph.input(np.ones((1, 2048), dtype)))
    graph.check(brolly, result, expected=[np.full((1, 4), -1024.0)], tolerance=1e-9)


@pytest.mark.parametrize("rows", [1, 20])
def test_partial_sums_beyond_fp16(brolly, dtype, rows):
    # Every block sums to 224,000, and the second half of K takes nearly all of it back.
    graph = Graph(dtype)
    data = np.full((16, 16, 16), 0xFF, np.uint8)
    weights = Quantized(data, np.ones((16, 16), dtype), None, np.full((16, 512), 7.0), 4, 32)
    activations = np.tile(np.repeat([1000, -992], 256).astype(dtype), (rows, 1))
    value = graph.input(activations)
    dense = graph.node("MatMul", value, weights.values.T.astype(dtype))
    expected = [activations @ weights.values.T] * 2
    graph.check(brolly, weights.multiply(graph, value), dense, expected=expected)


def test_bias_input(brolly, dtype):
    graph = Graph(dtype)
    weights, bias = random_quantized(graph, 40, 64), graph.random(40, scale=3)
    result = weights.multiply(graph, graph.random_input(1, 64), None, bias)
    check_rows(brolly, graph, result, weights.values.T, (1, 20), bias)


def test_flat_scales_and_zero_points(brolly, dtype):
    graph = Graph(dtype)
    weights = random_quantized(graph, 24, 96, zero_points="packed")
    weights.data = weights.data.reshape(24, -1)
    weights.scales, weights.zero_points = weights.scales.ravel(), weights.zero_points.ravel()
    result = weights.multiply(graph, graph.random_input(1, 96))
    check_rows(brolly, graph, result, weights.values.T, (1, 20))


def test_nan_stays_in_its_row(brolly, dtype):
    # K ends inside a block, so a kernel that reads whole blocks would reach into the next row.
    graph = Graph(dtype)
    weights, activations = random_quantized(graph, 16, 40), graph.random(3, 40)
    activations[1] = np.nan
    session = brolly.session(graph.model(weights.multiply(graph, graph.input(activations))))
    (result,) = brolly.run(session, graph.feeds)
    assert np.isnan(result[1]).all()
    assert_close(result[::2], activations[::2] @ weights.values.T)


@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize("addend", [None, (24,), (1, 24), (3, 1), (3, 24), ()], ids=str)
def test_gemm(brolly, dtype, transposed, addend):
    graph = Graph(dtype)
    weights = graph.random(24, 40) if transposed else graph.random(40, 24)
    addend = None if addend is None else np.asarray(graph.random(*addend, scale=5))
    graph.check(
        brolly, graph.node("Gemm", graph.random_input(3, 40), weights, addend, transB=transposed)
    )


@pytest.mark.parametrize("batch", [(), (2, 3)])
@pytest.mark.parametrize(("turns_a", "turns_b"), [(0, 1), (1, 0), (1, 1)])
def test_fused_matmul(brolly, dtype, batch, turns_a, turns_b):
    graph = Graph(dtype)
    a = graph.random_input(*batch, *((7, 5) if turns_a else (5, 7)))
    b = graph.random(*batch, *((9, 7) if turns_b else (7, 9)))
    turns = {"transA": turns_a, "transB": turns_b}
    graph.check(brolly, graph.node("FusedMatMul", a, b, alpha=0.5, domain="com.microsoft", **turns))


@pytest.mark.parametrize("turns", [0, 1])
def test_fused_matmul_with_rows_before_the_batch(brolly, dtype, turns):
    graph = Graph(dtype)
    a, b = graph.random_input(5, 2, 3, 5), graph.random_input(5, 2, 3, 5)
    settings = {"transBatchA": 1, "transBatchB": 1, "transA": turns, "transB": 1 - turns}
    graph.check(brolly, graph.node("FusedMatMul", a, b, domain="com.microsoft", **settings))
