"""Norms and sums keep their digits under a large offset, over many terms, and in any layout."""

import numpy as np
import pytest

from support.graph import Graph


def standardised(x, axes, epsilon=1e-5):
    x = x.astype(np.float64)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def ones_and_zeros(count):
    return np.ones(count, np.float32), np.zeros(count, np.float32)


@pytest.mark.parametrize("value", [0.1, 12345.678])
@pytest.mark.parametrize("width", [384, 777, 20001])
def test_a_constant_row_has_no_deviation(brolly, value, width):
    graph = Graph()
    x = graph.input(np.full((2, width), value, np.float32))
    y = graph.node("LayerNormalization", x, *ones_and_zeros(width), epsilon=1e-12)
    assert np.abs(brolly.run(brolly.session(graph.model(y)), graph.feeds)[0]).max() < 1e-8


@pytest.mark.parametrize("width", [768, 50001])
def test_layer_norm_with_a_large_offset(brolly, width):
    graph = Graph()
    x = graph.random(2, width) + np.float32(1e5)
    y = graph.node("LayerNormalization", graph.input(x), *ones_and_zeros(width))
    graph.check(brolly, y, expected=[standardised(x, 1)], tolerance=1e-5)


@pytest.mark.parametrize("are_last", [False, True])
@pytest.mark.parametrize("groups", [2, 8])
def test_channel_norms_with_a_large_offset(brolly, groups, are_last):
    graph = Graph()
    x = graph.random(2, 8, 30, 35) + np.float32(1e5)
    x[1] = np.float32(1e5 / 3)
    expected = standardised(x.reshape(2, groups, -1), 2).reshape(x.shape)
    vectors = ones_and_zeros(8)
    if are_last:
        image, expected = graph.input(np.moveaxis(x, 1, 3).copy()), np.moveaxis(expected, 1, 3)
        y = graph.node(
            "GroupNorm", image, *vectors, groups=groups, activation=0, domain="com.microsoft"
        )
    elif groups == 8:
        y = graph.node("InstanceNormalization", graph.input(x), *vectors)
    else:
        y = graph.node("GroupNormalization", graph.input(x), *vectors, num_groups=groups)
    graph.check(brolly, y, expected=[expected], tolerance=1e-5, optimised=False)


@pytest.mark.parametrize("is_constant", [False, True])
def test_batch_norm_with_a_large_mean(brolly, is_constant):
    graph = Graph()
    means, variances = np.float32([1e5, -3e5, 7]), np.float32([0.7, 1.3, 2])
    x = graph.random(2, 3, 5, 5) + means[:, None, None]
    statistics = (means, variances) if is_constant else map(graph.input, (means, variances))
    y = graph.node("BatchNormalization", graph.input(x), *ones_and_zeros(3), *statistics)
    expected = (x - means[:, None, None]) / np.sqrt(variances + 1e-5)[:, None, None]
    graph.check(brolly, y, expected=[expected], tolerance=1e-5)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((1 << 21,), [0]), ((1 << 19, 4), [0]), ((600, 3, 601), [0, 2])],
    ids=["all", "columns", "outer_and_inner"],
)
def test_a_mean_of_millions(brolly, shape, axes):
    graph = Graph()
    x = np.full(shape, 0.1, np.float32)
    y = graph.node("ReduceMean", graph.input(x), axes, keepdims=0)
    graph.check(brolly, y, expected=[x.mean(tuple(axes), np.float64)], tolerance=2e-6)


def test_running_sums_of_many_terms(brolly):
    graph = Graph()
    x = np.full(300_000, 0.1, np.float32)
    y = graph.node("CumSum", graph.input(x), np.int64(0))
    graph.check(brolly, y, expected=[x.cumsum(dtype=np.float64)], tolerance=2e-6)


@pytest.mark.parametrize("op_type", ["ScatterElements", "ScatterND"])
def test_a_scatter_counts_past_the_digits_of_fp16(brolly, op_type):
    graph = Graph()
    indices = np.zeros((5000, 1), np.int64)
    table, updates = np.zeros((2, 1), np.float16), np.ones((5000, 1), np.float16)
    y = graph.node(op_type, *map(graph.input, (table, indices, updates)), reduction="add")
    graph.check(brolly, y, expected=[np.array([[5000], [0]])], tolerance=1e-9)


@pytest.mark.parametrize("source", ["input", "product", "broadcast", "long_rows"])
@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("op_type", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_the_sum_of_a_skip_norm_may_pass_the_range_of_fp16(brolly, op_type, has_bias, source):
    graph = Graph(np.float16)
    width = 16500 if source == "long_rows" else 64
    x, skip, bias = (
        graph.rng.uniform(2e4, 6e4, shape).astype(np.float16)
        for shape in [(2, 3, width), (1 if source == "broadcast" else 2, 3, width), width]
    )
    first = graph.input(x)
    if source == "product":
        first = graph.node("MatMul", first, np.eye(width, dtype=np.float16))
    is_centred = op_type == "SkipLayerNormalization"
    vectors = [np.ones(width, np.float16), *[None] * is_centred, bias if has_bias else None]
    y = graph.node(op_type, first, graph.input(skip), *vectors, domain="com.microsoft")
    total = x.astype(np.float64) + skip + bias * has_bias
    rms = total / np.sqrt(np.square(total).mean(-1, keepdims=True))
    graph.check(brolly, y, expected=[standardised(total, -1) if is_centred else rms])


@pytest.mark.parametrize("tables", [2, 3])
def test_the_sum_of_embeddings_may_pass_the_range_of_fp16(brolly, tables):
    graph = Graph(np.float16)
    rows = graph.rng.uniform(2e4, 6e4, (3, 4, 32)).astype(np.float16)
    ids = np.int32([[3, 0, 1, 1]])
    names = graph.input(ids), graph.input(ids) if tables == 3 else None
    operands = rows[0], rows[1], rows[2] if tables == 3 else None
    vectors = np.ones(32, np.float16), np.zeros(32, np.float16)
    y, _ = graph.node("EmbedLayerNormalization", *names, *operands, *vectors, outputs=2)
    total = rows[0, ids].astype(np.float64) + rows[1] + rows[2, ids] * (tables == 3)
    graph.check(brolly, y, expected=[standardised(total, -1)])
