"""`brolly explain`. A process has one trace, so each call needs its own."""

import itertools
import json
from types import SimpleNamespace

import onnx
import pytest

from support.graph import Graph

WIDTH = 64
# The command, on the library under test.
PROGRAM = """
import sys
from onnxruntime_ep_brolly import commands, library
path = sys.argv.pop(1)
library.get_library_path = lambda: path
sys.exit(commands.main())
"""


@pytest.fixture
def explain(brolly, spawn, pytestconfig, tmp_path):
    """On a product with a bias, a declined node, and a chain that wants its rows in pairs."""
    graph = Graph()
    product = graph.node("MatMul", graph.random_input(1, WIDTH), graph.random(WIDTH, WIDTH))
    value = graph.node("Hardmax", graph.node("Tanh", graph.node("Neg", product)))
    graph.nodes[-1].name = "odd \x1b[2J one"
    value = graph.node("Reshape", value, [-1, 2 * WIDTH])
    for _ in range(4):
        value = graph.node("MatMul", value, graph.random(2 * WIDTH, 2 * WIDTH))
    onnx.save(graph.model(value), tmp_path / "model.onnx")
    library = pytestconfig.invocation_params.dir / pytestconfig.getoption("--library")

    def run(*options):
        command = ["explain", tmp_path / "model.onnx", "--device", brolly.backend, *options]
        process = spawn("-c", PROGRAM, library, *command)
        out, err = process.communicate()
        return SimpleNamespace(code=process.returncode, out=out, err=err)

    return run


def test_report(explain):
    result = explain("--dim", "input0_0=40", "--json")
    assert (result.code, result.err) == (0, "")
    report = json.loads(result.out)
    ours = {"MatMul": 5, "Neg": 1, "Tanh": 1, "Reshape": 1}
    assert report["nodes"] == {"brolly": ours, "cpu": {"Hardmax": 1}}
    [declined] = report["declined"]
    assert declined["node"] == "Hardmax node 'odd \x1b[2J one'"
    assert "Hardmax is not supported" in declined["reason"]

    before, after = report["parts"]
    assert [sorted(step["nodes"]) for step in before["steps"]] == [
        ["MatMul node 'node0'"],
        ["Neg node 'node1'", "Tanh node 'node2'"],
    ]
    assert "map" in before["steps"][1]["kernels"][0]["name"]
    assert [bool(step["kernels"]) for step in after["steps"]] == [False] + [True] * 4
    assert after["weight_bytes"] >= 4 * (2 * WIDTH) ** 2 * 4

    [arena] = after["arenas"]
    blocks = arena["blocks"]
    assert [block["holds"] for block in blocks].count("float32 [20, 128]") == 3
    assert max(b["offset"] + b["bytes"] for b in blocks) == arena["bytes"]
    assert arena["bytes"] < sum(block["bytes"] for block in blocks)
    for a, b in itertools.combinations(blocks, 2):
        if b["step"] <= a["last_step"]:
            assert (
                a["offset"] + a["bytes"] <= b["offset"] or b["offset"] + b["bytes"] <= a["offset"]
            )


@pytest.mark.only_on("cpu", "real")
def test_text_and_strict(explain):
    result = explain("--dim", "input0_0=2", "--strict")
    assert (result.code, result.err) == (1, "brolly: 1 of 9 nodes are left to the CPU provider\n")
    for text in ("8 of 9 nodes on", r"'odd \x1b[2J one'", "<- Neg, Tanh", "share an arena"):
        assert text in result.out


@pytest.mark.only_on("cpu")
def test_model_that_does_not_run(explain):
    result = explain("--all")
    assert (result.code, result.err.count("\n")) == (1, 1)
    assert "cannot reshape" in result.err
    assert "Hardmax is not supported" in result.out
    assert explain("--no-run").code == 0
