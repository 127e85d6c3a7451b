"""If is taken whole where it can be; otherwise ONNX Runtime runs it, and brolly its branches."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from support.graph import Graph
from support.provider import assignment


def branch(op_type, inputs, name, **attributes):
    node = helper.make_node(op_type, inputs, [name], **attributes)
    output = helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
    return helper.make_graph([node], name, [], [output])


@pytest.mark.parametrize("condition", [True, False])
def test_branches_that_read_the_enclosing_graph(brolly, condition):
    graph = Graph()
    weight = graph.random(4)
    data = graph.random_input(3, 4)
    operands = [graph.node("Add", data, data), graph.constant(weight)]
    chosen = graph.node(
        "If",
        graph.input(np.array(condition)),
        then_branch=branch("Mul", operands, "product"),
        else_branch=branch("Sub", operands, "difference"),
    )
    session = brolly.open(graph.model(graph.node("Add", chosen, data)), fallback=True)
    assert assignment(session)[1] == ["If"]
    [result] = brolly.run(session, graph.feeds, parts=3)
    x = graph.feeds[data]
    np.testing.assert_allclose(result, (2 * x * weight if condition else 2 * x - weight) + x, 1e-5)


def test_loop_body_runs_once_an_iteration(brolly):
    graph = Graph()
    step = graph.random(4)
    body = helper.make_graph(
        [helper.make_node("Add", ["total", graph.constant(step)], ["next"])],
        "body",
        [
            helper.make_tensor_value_info("iteration", TensorProto.INT64, []),
            helper.make_tensor_value_info("go", TensorProto.BOOL, []),
            helper.make_tensor_value_info("total", TensorProto.FLOAT, [4]),
        ],
        [
            helper.make_tensor_value_info("go", TensorProto.BOOL, []),
            helper.make_tensor_value_info("next", TensorProto.FLOAT, [4]),
        ],
    )
    start = graph.random_input(4)
    total = graph.node("Loop", np.array(5), np.array(True), start, body=body)
    [result] = brolly.run(brolly.open(graph.model(total), fallback=True), graph.feeds, parts=5)
    np.testing.assert_allclose(result, graph.feeds[start] + 5 * step, atol=1e-5)
