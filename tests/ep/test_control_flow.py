"""If is taken whole where it can be; otherwise ONNX Runtime runs it, and brolly its branches."""

import numpy as np
import pytest
from onnx import helper

from support import reference
from support.compare import assert_close
from support.graph import FOREIGN, Graph
from support.provider import PASSES_CAPTURES, assignment, raises

# Marks a value of an enclosing graph, whose name a branch may have too.
OUTER = "outer:"
takes_captures = pytest.mark.skipif(not PASSES_CAPTURES, reason="needs ONNX Runtime 1.27")


class Branch(Graph):
    """A subgraph. Its own names start with `prefix`, which sibling branches may share."""

    def __init__(self, prefix="inner"):
        super().__init__()
        self.prefix = prefix

    def result(self, *outputs):
        own = {name for node in self.nodes for name in node.output}
        own |= {tensor.name for tensor in self.constants}

        def rename(name):
            return f"{self.prefix}/{name}" if name in own else name.removeprefix(OUTER)

        for node in self.nodes:
            node.name = f"{self.prefix}/{node.name}"
            node.input[:] = map(rename, node.input)
            node.output[:] = map(rename, node.output)
        for tensor in self.constants:
            tensor.name = rename(tensor.name)
        results = [helper.make_empty_tensor_value_info(rename(name)) for name in outputs]
        return helper.make_graph(self.nodes, self.prefix, [], results, self.constants)


def branch(op_type, *inputs, prefix="inner", **attributes):
    inner = Branch(prefix)
    operands = [OUTER + value if isinstance(value, str) else value for value in inputs]
    return inner.result(inner.node(op_type, *operands, **attributes))


def check(brolly, graph, outputs, series):
    """One session, whole, over a series of changes to the graph's feeds."""
    model = graph.model(*outputs)
    session, expected_session = brolly.session(model), reference.session(model)
    for changes in series:
        feeds = {**graph.feeds, **{name: np.asarray(value) for name, value in changes.items()}}
        results = zip(brolly.run(session, feeds), expected_session.run(None, feeds), strict=True)
        for actual, expected in results:
            assert_close(actual, expected, what=str(list(changes.values())))


@takes_captures
def test_branches_that_read_the_enclosing_graph(brolly):
    graph = Graph()
    flag, data = graph.input(np.array(True)), graph.random_input(3, 4)
    doubled = graph.node("Add", data, data)
    # The two branches give one name to different constants, and another to different results.
    chosen = graph.node(
        "If",
        flag,
        then_branch=branch("Mul", doubled, graph.random(4)),
        else_branch=branch("Sub", data, graph.random(4)),
    )
    series = [
        {flag: side, data: graph.random(rows, 4)}
        for side, rows in [(True, 3), (True, 3), (False, 3), (False, 2000), (True, 2000), (True, 1)]
    ]
    check(brolly, graph, [graph.node("Add", chosen, data), chosen], series)


@takes_captures
def test_the_other_branch_does_not_run(brolly):
    # As exporters write `squeeze`. The ranks differ, and each branch would fail out of its turn.
    graph = Graph()
    data = graph.input(graph.random(1, 4), ["rows", 4])
    rows = graph.node("Gather", graph.node("Shape", data), np.int64(0))
    chosen = graph.node(
        "If",
        graph.node("Equal", rows, np.int64(1)),
        then_branch=branch("Squeeze", data, [0]),
        else_branch=branch("Gather", data, [1, 0]),
    )
    series = [{data: graph.random(count, 4)} for count in (1, 2, 5, 1, 1, 3)]
    check(brolly, graph, [graph.node("Tanh", chosen)], series)


@takes_captures
def test_nested_and_decided_by_a_kernel(brolly):
    graph = Graph()
    flag, data = graph.input(np.array(True)), graph.random_input(2, 4)
    dims = graph.input(np.array([4, 2]))
    middle = Branch("middle")
    total = middle.node("ReduceSum", OUTER + data, keepdims=0)
    nested = middle.node(
        "If",
        middle.node("Greater", total, np.float32(0)),
        then_branch=branch("Reshape", data, dims),
        else_branch=branch("Mul", data, f"middle/{total}"),
    )
    then_branch = middle.result(middle.node("Neg", nested))
    chosen = graph.node("If", flag, then_branch=then_branch, else_branch=branch("Identity", data))
    series = [
        {flag: side, data: sign * np.abs(graph.random(2, 4)), dims: shape}
        for side, sign, shape in [
            (False, 1, [7, 7]),
            (True, 1, [4, 2]),
            (True, -1, [7, 7]),
            (False, 1, [7, 7]),
            (True, 1, [1, 8]),
            (True, 1, [8, 1]),
            (True, -1, [8, 1]),
        ]
    ]
    check(brolly, graph, [chosen], series)


@takes_captures
def test_merged_decoder_holds_its_weights_once(brolly):
    """As Optimum merges a first and a later step: the past is empty, and unread, in the first."""
    graph = Graph()
    weight = graph.random(64, 64, scale=0.1)
    shared = graph.constant(weight)
    flag = graph.input(np.array([False]))
    data, past = graph.random_input(3, 64), graph.random_input(0, 64)
    first, later = Branch(), Branch()
    keys = first.node("MatMul", OUTER + data, OUTER + shared)
    first_branch = first.result(first.node("ReduceMax", keys, [0]), keys)
    keys = later.node("MatMul", OUTER + data, OUTER + shared)
    keys = later.node("Concat", OUTER + past, keys, axis=0)
    later_branch = later.result(later.node("ReduceMax", keys, [0]), keys)
    results = graph.node("If", flag, then_branch=later_branch, else_branch=first_branch, outputs=2)
    steps = [
        {flag: [True], data: graph.random(1, 64), past: graph.random(length, 64)}
        for length in (3, 4, 5)
    ]
    with brolly.counting() as rise:
        check(brolly, graph, results, [{}, *steps, {}])
    assert weight.nbytes <= rise["weight_bytes_loaded"] < 2 * weight.nbytes


@takes_captures
def test_error_in_a_branch_names_its_node_and_passes(brolly):
    graph = Graph()
    flag, data = graph.input(np.array(True)), graph.random_input(3, 4)
    sides = {"then_branch": branch("Reshape", data, [8]), "else_branch": branch("Neg", data)}
    session = brolly.session(graph.model(graph.node("If", flag, **sides)))
    with raises("Reshape node 'inner/node0'.*cannot reshape"):
        session.run(None, graph.feeds)
    [result] = brolly.run(session, {**graph.feeds, flag: np.array(False)})
    np.testing.assert_array_equal(result, -graph.feeds[data])


@pytest.mark.parametrize("condition", [True, False])
def test_branch_with_a_declined_node(brolly, condition):
    graph = Graph()
    data, weight = graph.random_input(3, 4), graph.random(4, 4)
    sides = {"then_branch": branch("MatMul", data, weight), "else_branch": branch(FOREIGN, data)}
    model = graph.model(graph.node("If", graph.input(np.array(condition)), **sides))
    session = brolly.open(model, fallback=True)
    ours, others = assignment(session)
    assert (ours, sorted(others)) == ([["MatMul"]], [FOREIGN, "If"])
    [result] = brolly.run(session, graph.feeds, parts=int(condition))
    assert_close(result, reference.run(model, graph.feeds)[0])
