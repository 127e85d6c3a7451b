"""Weights that the application replaces when it opens a session."""

import numpy as np
import onnxruntime as ort
import pytest
from onnx import helper, numpy_helper

from ep.log import warnings
from support.graph import Graph, save_with_weight_file
from support.provider import EP_NAME, ORT_RELEASE, assignment, raises

SIZE = 32
X = {"x": np.ones((1, SIZE), np.float32)}
FIVES = np.full((SIZE, SIZE), 5, np.float32)


def product():
    graph = Graph()
    x = graph.input(X["x"], name="x")
    return graph.model(graph.node("Neg", graph.node("MatMul", x, np.ones_like(FIVES))))


def product_in_a_branch(weight_inside):
    model = product()
    weights = list(model.graph.initializer)
    then = helper.make_graph(
        model.graph.node, "then", [], model.graph.output, weights * weight_inside
    )
    zeros = numpy_helper.from_array(np.zeros((1, SIZE), np.float32), "zeros")
    otherwise = helper.make_graph(
        [helper.make_node("Identity", ["zeros"], ["none"])],
        "else",
        [],
        [helper.make_empty_tensor_value_info("none")],
        [zeros],
    )
    graph = Graph()
    total = graph.node("ReduceSum", graph.input(X["x"], name="x"), keepdims=0)
    graph.constants += [] if weight_inside else weights
    graph.nodes.append(helper.make_node("Cast", [total], ["flag"], to=9))
    graph.nodes.append(
        helper.make_node("If", ["flag"], ["y"], then_branch=then, else_branch=otherwise)
    )
    graph.nodes[0].output[0] = graph.nodes[1].input[0] = "total"
    return graph.model("y")


@pytest.fixture(params=["inside", "in a file", "in a branch", "read by a branch"])
def path(request, tmp_path):
    path = tmp_path / "model.onnx"
    if request.param == "in a file":
        save_with_weight_file(product(), path)
    elif request.param == "inside":
        path.write_bytes(product().SerializeToString())
    else:
        path.write_bytes(product_in_a_branch(request.param == "in a branch").SerializeToString())
    return path


def settings(brolly, **options):
    settings = ort.SessionOptions()
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    settings.add_provider_for_devices(brolly.devices[:1], {"profile": brolly.backend, **options})
    return settings


@pytest.mark.parametrize("strict", ["0", "1"])
def test_add_initializer_is_honoured_or_refused(brolly, path, capfd, strict):
    options, value = settings(brolly, strict=strict), ort.OrtValue.ortvalue_from_numpy(FIVES)
    options.add_initializer("constant0", value)
    if brolly.backend != "cpu" or strict == "1":
        with raises("AddInitializer replaces the weight 'constant0'"):
            ort.InferenceSession(path, options)
        return
    [y] = ort.InferenceSession(path, options).run(None, X)
    assert (y == -5 * SIZE).all()
    [warning] = warnings(capfd)
    assert "AddInitializer" in warning


@pytest.mark.skipif(ORT_RELEASE < 25, reason="ONNX Runtime takes no plugin by name")
def test_add_initializer_is_seen_where_brolly_is_named(brolly):
    options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(FIVES)
    options.add_initializer("constant0", value)
    with raises("AddInitializer"):
        ort.InferenceSession(product().SerializeToString(), options, [(EP_NAME, {"strict": 1})])


def test_an_initializer_for_another_model_changes_nothing(brolly):
    options, value = settings(brolly, strict="1"), ort.OrtValue.ortvalue_from_numpy(FIVES)
    options.add_initializer("of another model", value)
    session = ort.InferenceSession(product().SerializeToString(), options)
    assert (brolly.run(session, X)[0] == -SIZE).all()


@pytest.mark.parametrize("whole_file", [False, True])
def test_external_initializers_are_honoured(brolly, tmp_path, whole_file):
    save_with_weight_file(product(), tmp_path / "model.onnx")
    options, value = settings(brolly), ort.OrtValue.ortvalue_from_numpy(FIVES)
    contents = FIVES.view(np.uint8).ravel()
    if whole_file:
        options.add_external_initializers_from_files_in_memory(
            ["weights.bin"], [contents], [contents.size]
        )
    else:
        options.add_external_initializers(["constant0"], [value])
    session = ort.InferenceSession(tmp_path / "model.onnx", options)
    assert assignment(session)[1] == []
    assert (brolly.run(session, X)[0] == -5 * SIZE).all()
