"""Patterns that decoders hold, and near misses of them that must not be fused the same way."""

import numpy as np
import pytest

from support.attention import rotary_tables
from support.graph import Graph, element_type
from support.quantized import random_quantized

WIDTH = 64
HEAD = 32
each_row_count = pytest.mark.parametrize("rows", [1, 18])


def project(graph, value, width=WIDTH, biased=False, **layout):
    weights = random_quantized(graph, width, WIDTH, **layout)
    return weights.multiply(graph, value, None, graph.random(width) if biased else None)


def norm(graph, value, width=WIDTH, **attributes):
    return graph.node("SimplifiedLayerNormalization", value, graph.random(width), **attributes)


def gated_block(graph, value, residual):
    """The feed-forward half of a Llama layer. Returns every value in it, the result last."""
    normed, _, _, total = graph.node(
        "SkipSimplifiedLayerNormalization",
        *(value, residual, graph.random(WIDTH)),
        outputs=[True, False, False, True],
    )
    gate, up = project(graph, normed), project(graph, normed)
    sigmoid = graph.node("Sigmoid", gate)
    silu = graph.node("Mul", gate, sigmoid)
    gated = graph.node("Mul", silu, up)
    down = project(graph, gated)
    return [total, normed, gate, up, sigmoid, silu, gated, down, graph.node("Add", down, total)]


@each_row_count
@pytest.mark.parametrize("exposed", range(8))
def test_any_value_in_a_fusable_block_can_be_an_output(brolly, rows, exposed):
    graph = Graph(np.float16)
    value = graph.random_input(1, rows, WIDTH)
    values = gated_block(graph, project(graph, value), value)
    graph.check(brolly, values[exposed], values[-1])


@pytest.mark.parametrize("shape", [(1, 1, WIDTH), (1, 5, 1), (2, 5, WIDTH), (1,)])
def test_addend_that_broadcasts_against_a_product(brolly, shape):
    graph = Graph()
    product = project(graph, graph.random_input(1, 5, WIDTH))
    graph.check(brolly, graph.node("Add", product, graph.random_input(*shape)))


@each_row_count
@pytest.mark.parametrize(
    ("gate", "up"),
    [
        ({"biased": True}, {}),
        ({}, {"biased": True}),
        ({"bits": 8}, {}),
        ({"block_size": 16}, {}),
        ({}, {"zero_points": "packed"}),
        ({"zero_points": "float"}, {"zero_points": "float"}),
        ({"width": 1}, {}),
        ({"width": 37, "biased": True}, {"width": 37}),
    ],
    ids=["gate_bias", "up_bias", "bits", "blocks", "zeros", "float_zeros", "broadcast", "odd"],
)
def test_gate_and_up_that_differ(brolly, rows, gate, up):
    graph = Graph(np.float16)
    value = norm(graph, graph.random_input(1, rows, WIDTH))
    activated = graph.node("Gelu", project(graph, value, **gate), approximate="tanh")
    graph.check(brolly, graph.node("Mul", project(graph, value, **up), activated))


@pytest.mark.parametrize(
    "other", [(1, 3, WIDTH), (3, WIDTH), (WIDTH,), (2, 3, 1), (4, 2, 3, WIDTH)]
)
@pytest.mark.parametrize("inner_norm", [False, True])
def test_addition_that_broadcasts_before_a_norm(brolly, other, inner_norm):
    graph = Graph()
    addend = graph.random_input(*other)
    if inner_norm and other[-1] == WIDTH:
        addend = norm(graph, addend, epsilon=0.5)
    total = graph.node("Add", addend, graph.random_input(2, 3, WIDTH))
    graph.check(brolly, norm(graph, total), norm(graph, total), total)


@pytest.mark.parametrize(
    ("x", "skip"),
    [((1, 8), (1, 8)), ((1, 2120), (1, 2120)), ((3, 72), (3, 72)), ((1, 72), (2, 1, 72))],
)
def test_norms_around_a_residual_before_a_product(brolly, x, skip):
    """Gemma's, whose residual stream is in fp32."""
    graph, width = Graph(np.float16), x[-1]

    def wide_norm(value, epsilon):
        weight = graph.random(width).astype(np.float32)
        return graph.node("SimplifiedLayerNormalization", value, weight, epsilon=epsilon)

    widened = graph.node("Cast", graph.random_input(*x), to=element_type(np.float32))
    stream = graph.input(graph.random(*skip).astype(np.float32))
    total = graph.node("Add", stream, wide_norm(widened, 0.5))
    early_use = graph.node("Neg", total)
    normed = graph.node("Cast", wide_norm(total, 2.0), to=element_type(np.float16))
    graph.check(brolly, random_quantized(graph, 200, width).multiply(graph, normed), early_use)


@pytest.mark.parametrize(("axis", "index"), [(0, 1), (1, -1), (2, 3), (-1, 3), (2, [3, 4])])
def test_gather_after_a_norm(brolly, axis, index):
    graph = Graph()
    picked = graph.node("Gather", norm(graph, graph.random_input(2, 3, WIDTH)), index, axis=axis)
    graph.check(brolly, graph.node("Unsqueeze", picked, [-1]))


def test_casts_round_even_when_fused(brolly):
    graph = Graph()
    x, weight = graph.random(3, WIDTH), np.ones(WIDTH, np.float32)

    def through_fp16(value):
        narrow = graph.node("Cast", value, to=element_type(np.float16))
        return graph.node("Cast", narrow, to=element_type(np.float32))

    doubled = through_fp16(graph.node("Mul", graph.input(x), np.float32(2)))
    session = brolly.session(
        graph.model(
            graph.node("Add", doubled, np.float32(0.5)),
            through_fp16(graph.node("SimplifiedLayerNormalization", doubled, weight)),
        )
    )
    shifted, normed = brolly.run(session, graph.feeds)
    np.testing.assert_array_equal(shifted, (2 * x).astype(np.float16).astype(np.float32) + 0.5)
    np.testing.assert_array_equal(normed, normed.astype(np.float16))


@pytest.mark.parametrize("differs", ["nothing", "data", "scales", "zero_points", "has_zero_points"])
def test_quantised_embedding_that_nearly_equals_the_head(brolly, differs):
    head = random_quantized(Graph(), 48, WIDTH, zero_points="packed")
    graph = Graph()
    table = random_quantized(graph, 48, WIDTH, zero_points="packed")
    if differs == "has_zero_points":
        table.zero_points = None
    elif differs != "nothing":
        getattr(table, differs)[-1, -1] += 17
    graph.check(brolly, head.multiply(graph, table.gather(graph, graph.input(np.array([[47, 0]])))))


@pytest.mark.parametrize("table", ["transposed", "last_value_differs", "same", "same_bytes"])
def test_embedding_that_nearly_equals_the_head(brolly, table):
    graph = Graph()
    values = graph.random(WIDTH, WIDTH)
    head, changed = graph.constant(values), values.T.copy()
    changed[-1, -1] += 3
    tables = {"transposed": values.T, "last_value_differs": changed, "same": head}
    rows = graph.node("Gather", tables.get(table, values), graph.input(np.array([[WIDTH - 1, 0]])))
    graph.check(brolly, graph.node("MatMul", rows, head))


def attention_heads(graph, value, heads, positions, tables, **changes):
    """Queries or keys as the builder makes them for DirectML: project, norm, rotate."""
    width = heads * HEAD
    value = project(graph, value, width, changes.get("biased"), bits=changes.get("bits", 4))

    def normalize(value):
        size = changes.get("norm_size", HEAD)
        by_head = graph.node("Reshape", value, [0, -1, size])
        normed = norm(graph, by_head, size, epsilon=changes.get("epsilon", 1e-6))
        return graph.node("Reshape", normed, [0, -1, width])

    def rotate(value):
        own_tables = rotary_tables(graph, 40, HEAD) if changes.get("own_tables") else tables
        interleaved = changes.get("interleaved", 0)
        return graph.node("RotaryEmbedding", value, positions, *own_tables, interleaved=interleaved)

    return normalize(rotate(value)) if changes.get("norm_last") else rotate(normalize(value))


@each_row_count
@pytest.mark.parametrize(
    ("query", "key"),
    [
        ({}, {}),
        ({}, {"biased": True}),
        ({}, {"bits": 8}),
        ({}, {"epsilon": 2.0}),
        ({}, {"own_tables": True}),
        ({}, {"interleaved": 1}),
        ({"norm_size": 2 * HEAD}, {}),
        ({"norm_size": 16}, {"norm_size": 16}),
        ({"norm_last": True}, {"norm_last": True}),
    ],
    ids=str,
)
def test_queries_and_keys_prepared_outside_attention(brolly, rows, query, key):
    graph = Graph()
    value = graph.input(graph.random(2, rows, WIDTH), ["batch", "tokens", WIDTH])
    # Unlike attention's own position_ids, each of these counts on a first prompt.
    positions = graph.input(graph.rng.integers(0, 40, (2, rows)), ["batch", "tokens"])
    tables = [graph.constant(table) for table in rotary_tables(graph, 40, HEAD)]
    empty = np.zeros((2, 1, 0, HEAD), np.float32)
    results = graph.node(
        "GroupQueryAttention",
        attention_heads(graph, value, 2, positions, tables, **query),
        attention_heads(graph, value, 1, positions, tables, **key),
        project(graph, value, HEAD),
        *(graph.input(empty, ["batch", 1, "past", HEAD]) for _ in range(2)),
        graph.input(np.full(2, rows - 1, np.int32)),
        graph.input(np.array(rows, np.int32)),
        num_heads=2,
        kv_num_heads=1,
        outputs=3,
    )
    graph.check(brolly, *results)
