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


@pytest.mark.only_on("cuda", "hip")
@pytest.mark.own_process
@pytest.mark.parametrize("batch", [3, "batch"])
def test_kernels_load_with_the_session_and_not_in_its_first_run(
    brolly, tmp_path, monkeypatch, batch
):
    graph = Graph()
    x = graph.input(graph.random(1 if batch == "batch" else batch, 40, 64), name="x")
    hidden = graph.node("Softmax", graph.node("MatMul", x, graph.random(64, 128)))
    model = graph.model(
        graph.node("Reshape", graph.node("Erf", hidden), graph.node("Shape", hidden))
    )
    dims = model.graph.input[0].type.tensor_type.shape.dim
    for dim, size in zip(dims, (batch, 40, 64), strict=True):
        setattr(dim, "dim_param" if isinstance(size, str) else "dim_value", size)
    monkeypatch.setenv("BROLLY_TRACE", str(path := tmp_path / "trace.json"))

    def count(name):
        return sum(name in (e["name"], e.get("cat")) for e in json.loads(path.read_text()))

    session = brolly.session(model)
    loaded = count("load kernels")
    assert loaded >= 3
    assert count("kernel") == 0
    brolly.run(session, graph.feeds)
    assert count("kernel") >= 3
    assert count("load kernels") == loaded
