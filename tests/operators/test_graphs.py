"""Graphs that only resemble a decoder: fusion must not assume one, and parts may be left out."""

import numpy as np
import onnx
import pytest

from support import reference
from support.compare import FLOATS, assert_close
from support.decoder import LLAMA, Conversation, Decoder, SharedCache, fixture_path
from support.graph import Graph
from support.provider import assignment
from support.quantized import random_quantized

WIDTH = 64
# An operator that brolly does not implement.
FOREIGN = "Hardmax"


def project(graph, value):
    return random_quantized(graph, WIDTH, WIDTH).multiply(graph, value)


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


@pytest.mark.parametrize("rows", [1, 20])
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


def add_random_node(graph, values):
    a, b = (str(name) for name in graph.rng.choice(values[-5:], 2))
    choices = [
        lambda: [graph.node("Add", a, b)],
        lambda: [graph.node("Sub", a, graph.random(WIDTH))],
        lambda: [graph.node("Add", project(graph, a), graph.random(WIDTH))],
        lambda: [graph.node("Mul", graph.node("Sigmoid", a), b)],
        lambda: [graph.node("Gelu", a, approximate="tanh")],
        lambda: [project(graph, a), project(graph, a)],
        lambda: [graph.node("MatMul", a, graph.random(WIDTH, WIDTH, scale=WIDTH**-0.5))],
        lambda: [graph.node("SimplifiedLayerNormalization", a, graph.random(WIDTH))],
        lambda: [graph.node("Reshape", graph.node("Unsqueeze", a, [0]), [1, -1, WIDTH])],
        lambda: graph.node(
            "Split",
            graph.node("MatMul", a, graph.random(WIDTH, 2 * WIDTH, scale=0.1)),
            axis=-1,
            num_outputs=2,
            outputs=2,
        ),
        lambda: gated_block(graph, a, b)[-2:],
    ]
    values += choices[graph.rng.integers(len(choices))]()


@pytest.mark.parametrize("seed", range(24))
def test_random_graph(brolly, seed):
    graph = Graph(np.float32, seed)
    values = [graph.random_input(1, (1, 3, 18)[seed % 3], WIDTH)]
    for _ in range(10):
        add_random_node(graph, values)
    # Summing all that nothing else uses keeps the graph connected, and many values alive at once.
    used = {name for node in graph.nodes for name in node.input}
    result = values[0]
    for loose in (name for name in values if name not in used):
        result = graph.node("Add", result, loose)
    graph.check(brolly, result, str(graph.rng.choice(values[1:])))


def check_partial(brolly, graph, results, parts):
    model = graph.model(*results)
    session = brolly.open(model, fallback=True)
    ours, others = assignment(session)
    assert len(ours) == parts
    assert not any(FOREIGN in part for part in ours)
    assert set(others) <= {FOREIGN, "Cast"}
    expected = reference.run(model, graph.feeds)
    for _ in range(2):
        for index, actual in enumerate(brolly.run(session, graph.feeds, parts)):
            assert_close(actual, expected[index])


@pytest.mark.parametrize("dtype", FLOATS)
def test_unsupported_node_in_a_chain(brolly, dtype):
    graph = Graph(dtype)
    before = project(graph, graph.random_input(1, 3, WIDTH))
    check_partial(brolly, graph, [project(graph, graph.node(FOREIGN, before))], parts=2)


def test_path_around_an_unsupported_node(brolly):
    # The two products touch, but one fused node would have to both feed and await the CPU.
    graph = Graph()
    before = project(graph, graph.random_input(1, 3, WIDTH))
    joined = graph.node("Add", before, graph.node(FOREIGN, before))
    check_partial(brolly, graph, [project(graph, joined), before], parts=2)


def test_weight_that_both_providers_use(brolly):
    graph = Graph()
    weight = graph.constant(graph.random(WIDTH, WIDTH))
    product = graph.node("MatMul", graph.random_input(3, WIDTH), weight)
    model = graph.model(graph.node("Einsum", product, weight, equation="ij,kj->ik"))
    session = brolly.open(model, fallback=True)
    assert assignment(session) == ([["MatMul"]], ["Einsum"])
    assert_close(brolly.run(session, graph.feeds)[0], reference.run(model, graph.feeds)[0])


def test_decoder_cut_in_two(brolly):
    decoder = Decoder(fixture_path(LLAMA))
    model = onnx.load(decoder.path)
    nodes = model.graph.node
    index, projection = next(
        (index, node) for index, node in enumerate(nodes) if "layers.0/mlp/down_proj" in node.name
    )
    # Shrink changes nothing with these attributes.
    foreign = onnx.helper.make_node("Shrink", ["cut"], [projection.output[0]], lambd=0.0)
    projection.output[0] = "cut"
    model.graph.node.insert(index + 1, foreign)
    session = brolly.open(model, fallback=True)
    ours, others = assignment(session)
    assert (len(ours), others) == (2, ["Shrink"])
    conversation = Conversation(SharedCache(brolly, decoder, session))
    with brolly.computing(2 * 3):
        for count in (5, 1, 1):
            conversation.step(count)
    conversation.compare_caches()
