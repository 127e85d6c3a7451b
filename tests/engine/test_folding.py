"""Nodes that read only constants are computed as the model loads, whatever ONNX Runtime folds."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from support import reference
from support.compare import FLOATS, assert_close
from support.graph import Graph, save_with_weight_file
from support.provider import raises


def costs(brolly, graph, y, path=None):
    """The bytes that are loaded, and the launches of a run, whose result is checked."""
    model = graph.model(y)
    if path:
        save_with_weight_file(model, path)
    with brolly.counting() as loading:
        session = brolly.session(path or model, optimised=False)
    with brolly.counting() as running:
        [result] = brolly.run(session, graph.feeds)
    assert_close(result, reference.run(model, graph.feeds)[0])
    return loading["weight_bytes_loaded"], running["launches"]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("in_file", [False, True])
@pytest.mark.parametrize("side", [16, 272])
def test_derived_weight_costs_what_a_stored_one_does(brolly, tmp_path, dtype, in_file, side):
    def measure(derive):
        graph = Graph(dtype)
        weight, bias = derive(graph, graph.random(side, side, scale=0.1), graph.random(side))
        y = graph.node("Add", graph.node("MatMul", graph.random_input(2, side), weight), bias)
        return costs(brolly, graph, y, tmp_path / "model.onnx" if in_file else None)

    def derive(graph, weight, bias):
        shape, axes = (graph.node("Constant", value_ints=ints) for ints in ([side, side], [0]))
        weight = graph.node("Mul", graph.node("Tanh", weight.reshape(2, -1)), dtype(0.5))
        weight = graph.node("Transpose", graph.node("Reshape", weight, shape))
        return weight, graph.node("ReduceSum", np.stack([bias, bias]), axes, keepdims=0)

    assert measure(derive) == measure(lambda _, *stored: stored)


def test_quantised_filter_is_packed_once(brolly):
    def measure(is_quantised):
        graph = Graph()
        weight = graph.rng.integers(-128, 128, (8, 8, 3, 3)).astype(np.int8)
        if is_quantised:
            weight = graph.node("DequantizeLinear", weight, graph.random(8), axis=0)
        else:
            weight = weight.astype(np.float32)
        return costs(brolly, graph, graph.node("Conv", graph.random_input(1, 8, 5, 5), weight))

    assert measure(True) == measure(False)


def test_large_expansion_is_left_to_the_run(brolly):
    graph = Graph()
    table = graph.node("Add", graph.random(600, 1), graph.random(600))
    loaded, _ = costs(brolly, graph, graph.node("Mul", table, graph.random_input(600)))
    assert loaded == 2 * 600 * 4


def test_constant_that_fails_in_a_branch(brolly):
    def branch(index):
        name = f"picked{index}"
        constants = [
            helper.make_tensor(f"{name}/table", TensorProto.FLOAT, [2], [5, 6]),
            helper.make_tensor(f"{name}/index", TensorProto.INT64, [2], [0, index]),
        ]
        gather = helper.make_node("Gather", [tensor.name for tensor in constants], [name], name)
        results = [helper.make_empty_tensor_value_info(name)]
        return helper.make_graph([gather], name, [], results, constants)

    graph = Graph()
    flag = graph.input(np.array(True))
    y = graph.node("If", flag, then_branch=branch(1), else_branch=branch(7))
    session = graph.check(brolly, y, expected=[np.float32([5, 6])], optimised=False)
    with raises("picked7.*index 7 is out of range"):
        session.run(None, {flag: np.array(False)})
