"""BROLLY_DISABLE."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from support.graph import Graph
from support.provider import raises


def chips_of_kernels():
    rows = "".join(path.read_text() for path in Path(__file__).parents[2].glob("kernels/*/*.inc"))
    return dict(re.findall(r"^ROW\((\w+), (\w+)", rows, re.MULTILINE))


def small_model():
    graph = Graph(np.float16)
    product = graph.node("MatMul", graph.random_input(512, 768), graph.random(768, 256, scale=0.03))
    return graph, graph.node("Softmax", graph.node("Tanh", product))


def chips_that_ran(brolly, path, monkeypatch):
    monkeypatch.setenv("BROLLY_TRACE", str(path))
    graph, result = small_model()
    graph.check(brolly, result)
    chips = chips_of_kernels()
    names = {
        event["name"] for event in json.loads(path.read_text()) if event.get("cat") == "kernel"
    }
    return {chips.get(name) or name.rpartition("_")[2] for name in names}


def replays(brolly):
    graph = Graph()
    result = graph.random_input(2, 8)
    for _ in range(4):
        result = graph.node("Softmax", graph.node("Tanh", result))
    session = graph.check(brolly, result)
    with brolly.counting() as rise:
        for _ in range(4):
            brolly.run(session, graph.feeds)
    return rise["graph.replays"]


@pytest.mark.only_on("fake")
@pytest.mark.own_process(BROLLY_DISABLE="")
def test_nothing_is_disabled_by_default(brolly, tmp_path, monkeypatch):
    assert replays(brolly) > 0
    own = {"cuda": {"HOPPER"}, "hip": {"AMD_MATRIX", "CDNA"}}[brolly.backend]
    assert chips_that_ran(brolly, tmp_path / "trace.json", monkeypatch) & own


@pytest.mark.only_on("cuda")
@pytest.mark.own_process(BROLLY_DISABLE="hopper")
def test_without_hopper(brolly, tmp_path, monkeypatch):
    chips = chips_that_ran(brolly, tmp_path / "trace.json", monkeypatch)
    assert "HOPPER" not in chips
    assert chips & {"NVIDIA", "AMPERE"}


@pytest.mark.own_process(BROLLY_DISABLE=" Vendor, replay;overlap,fusion,")
def test_without_anything(brolly, tmp_path, monkeypatch):
    assert replays(brolly) == 0
    assert chips_that_ran(brolly, tmp_path / "trace.json", monkeypatch) <= {
        "GPU",
        "CPU",
        "portable",
    }


@pytest.mark.own_process
def test_an_unknown_feature_is_named(brolly, monkeypatch):
    monkeypatch.setenv("BROLLY_DISABLE", "replay,hoper")
    graph, result = small_model()
    with raises("BROLLY_DISABLE holds 'hoper'.*hopper"):
        graph.check(brolly, result)
