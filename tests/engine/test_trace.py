"""BROLLY_TRACE."""

import json

import pytest

from support.graph import Graph
from support.provider import raises

HOSTILE_NAME = 'a "node"\\\n\x01 ü%s'


@pytest.mark.own_process
def test_trace(brolly, tmp_path, monkeypatch):
    graph = Graph()
    weight = graph.random(64, 128)
    result = graph.node("Tanh", graph.node("MatMul", graph.random_input(1, 64), weight))
    graph.nodes[0].name = HOSTILE_NAME

    monkeypatch.setenv("BROLLY_TRACE", str(tmp_path / "absent" / "trace.json"))
    with raises("absent.*BROLLY_TRACE"):
        graph.check(brolly, result)

    path = tmp_path / "trace.json"
    path.write_text("an older and longer trace" * 1000)
    monkeypatch.setenv("BROLLY_TRACE", str(path))
    session = graph.check(brolly, result)
    before = json.loads(path.read_text())
    assert [e["args"]["bytes"] for e in before if e["name"] == "load weights"] == [weight.nbytes]

    with brolly.counting() as rise:
        brolly.run(session, graph.feeds)
    events = json.loads(path.read_text())[len(before) :]
    (run,) = (event for event in events if event["cat"] == "run")
    kernels = [event for event in events if event["cat"] == "kernel"]
    assert len(kernels) == rise["launches"]
    assert HOSTILE_NAME in kernels[0]["args"]["node"]
    (product,) = (kernel["args"] for kernel in kernels if kernel["args"]["bytes"])
    assert product["bytes"] >= weight.nbytes
    assert product["operations"] == 2 * weight.size
    assert "map" in kernels[-1]["name"]
    assert run["ts"] <= kernels[0]["ts"] <= kernels[-1]["ts"] <= run["ts"] + run["dur"]
