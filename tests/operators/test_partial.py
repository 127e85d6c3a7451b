"""Graphs with a node that brolly leaves to the CPU provider."""

import numpy as np
import onnx
import pytest

from support import reference
from support.compare import FLOATS, assert_close
from support.decoder import LLAMA, Conversation, Decoder, SharedCache, fixture_path
from support.graph import DOMAINS, FOREIGN, Graph
from support.provider import LOG_WARNING, assignment
from support.quantized import random_quantized

WIDTH = 64


def project(graph, value):
    return random_quantized(graph, WIDTH, WIDTH).multiply(graph, value)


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
    signs = graph.node(FOREIGN, graph.node("Cast", before, to=onnx.TensorProto.FLOAT))
    check_partial(brolly, graph, [project(graph, graph.node("CastLike", signs, before))], parts=2)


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
    model = graph.model(graph.node("CDist", product, weight, domain="com.microsoft"))
    session = brolly.open(model, fallback=True)
    assert assignment(session) == ([["MatMul"]], ["CDist"])
    assert_close(brolly.run(session, graph.feeds)[0], reference.run(model, graph.feeds)[0])


def test_decoder_cut_in_two(brolly):
    decoder = Decoder(fixture_path(LLAMA))
    model = onnx.load(decoder.path)
    nodes = model.graph.node
    index, projection = next(
        (index, node) for index, node in enumerate(nodes) if "layers.0/mlp/down_proj" in node.name
    )
    # Scaler changes nothing with these attributes.
    neutral = {"scale": [1.0], "offset": [0.0], "domain": "ai.onnx.ml"}
    detour = [
        onnx.helper.make_node("Cast", ["cut"], ["wide"], to=onnx.TensorProto.FLOAT),
        onnx.helper.make_node("Scaler", ["wide"], ["same"], **neutral),
        onnx.helper.make_node(
            "Cast", ["same"], [projection.output[0]], to=onnx.TensorProto.FLOAT16
        ),
    ]
    projection.output[0] = "cut"
    for offset, node in enumerate(detour, 1):
        nodes.insert(index + offset, node)
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 1))
    session = brolly.open(model, fallback=True)
    ours, others = assignment(session)
    assert (len(ours), others) == (2, ["Scaler"])
    conversation = Conversation(SharedCache(brolly, decoder, session))
    with brolly.computing(2 * 3):
        for count in (5, 1, 1):
            conversation.step(count)
    conversation.compare_caches()


def chain(graph, value, length):
    for _ in range(length):
        value = graph.node("Sin", value)
    return value


@pytest.mark.parametrize(("length", "pays"), [(1, False), (5, False), (6, True)])
def test_island_must_pay_for_its_copies(brolly, capfd, length, pays):
    graph = Graph()
    before = graph.node(FOREIGN, project(graph, graph.random_input(1, 3, WIDTH)))
    model = graph.model(project(graph, graph.node(FOREIGN, chain(graph, before, length))))
    session = brolly.open(model, fallback=True, log_level=LOG_WARNING)
    # The CPU backend copies nothing.
    left = 0 if pays or brolly.backend == "cpu" else length
    ours, others = assignment(session)
    assert sorted(others) == [FOREIGN] * 2 + ["Sin"] * left
    [warning] = (line for line in capfd.readouterr().err.splitlines() if "brolly leaves" in line)
    assert f"{2 + left} of {4 + length} nodes" in warning
    [result] = brolly.run(session, graph.feeds, len(ours))
    assert_close(result, reference.run(model, graph.feeds)[0])


@pytest.mark.only_on("cuda", "hip")
def test_each_island_of_a_group_is_weighed_alone(brolly):
    graph = Graph()
    data = graph.node(FOREIGN, graph.random_input(3, WIDTH))
    sides = [graph.node(FOREIGN, side) for side in (project(graph, data), chain(graph, data, 1))]
    ours, others = assignment(brolly.open(graph.model(*sides), fallback=True))
    assert (ours, sorted(others)) == ([["MatMulNBits"]], [FOREIGN] * 3 + ["Sin"])


def test_island_that_the_cpu_provider_cannot_run(brolly):
    graph = Graph()
    data = graph.node(FOREIGN, graph.random_input(3, WIDTH))
    negated = graph.node("Neg", graph.node("Cast", data, to=onnx.TensorProto.BFLOAT16))
    model = graph.model(graph.node(FOREIGN, graph.node("Cast", negated, to=onnx.TensorProto.FLOAT)))
    session = brolly.open(model, fallback=True)
    assert assignment(session) == ([["Cast", "Neg", "Cast"]], [FOREIGN] * 2)
    assert_close(brolly.run(session, graph.feeds)[0], reference.run(model, graph.feeds)[0])


def test_one_warning_for_all_subgraphs(brolly, capfd):
    graph = Graph()
    data = project(graph, graph.random_input(3, WIDTH))
    sides = {
        side: onnx.helper.make_graph(
            [onnx.helper.make_node(FOREIGN, [data], [side], domain=DOMAINS[FOREIGN])],
            side,
            [],
            [onnx.helper.make_empty_tensor_value_info(side)],
        )
        for side in ("then_branch", "else_branch")
    }
    model = graph.model(graph.node("If", graph.input(np.array(True)), **sides))
    brolly.open(model, fallback=True, log_level=LOG_WARNING)
    [warning] = (line for line in capfd.readouterr().err.splitlines() if "brolly leaves" in line)
    assert "3 of 4 nodes" in warning


@pytest.mark.parametrize("strict", ["0", "1"])
def test_function_of_the_model_is_no_fallback(brolly, capfd, monkeypatch, strict):
    # ONNX Runtime offers the graph once before it inlines the function.
    monkeypatch.setenv("BROLLY_STRICT", strict)
    graph = Graph()
    product = project(graph, graph.random_input(3, WIDTH))
    model = graph.model(graph.node("Squash", product, domain="own"))
    body = [onnx.helper.make_node("Tanh", ["x"], ["y"])]
    model.functions.append(
        onnx.helper.make_function("own", "Squash", ["x"], ["y"], body, model.opset_import[:1])
    )
    model.opset_import.add(domain="own", version=1)
    session = brolly.open(model, fallback=True, log_level=LOG_WARNING)
    assert assignment(session) == ([["MatMulNBits", "Tanh"]], [])
    assert "brolly" not in capfd.readouterr().err
