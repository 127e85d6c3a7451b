"""`brolly explain`. A process has one trace, so each call needs its own."""

import itertools
import json
from types import SimpleNamespace

import onnx
import pytest

from support.graph import FOREIGN, Graph
from support.provider import PASSES_CAPTURES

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
    value = graph.node(FOREIGN, graph.node("Tanh", graph.node("Neg", product)))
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
    assert report["nodes"] == {"brolly": ours, "cpu": {FOREIGN: 1}}
    [declined] = report["declined"]
    assert declined["node"] == f"{FOREIGN} node 'odd \x1b[2J one'"
    assert f"{FOREIGN} is not supported" in declined["reason"]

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
    assert f"{FOREIGN} is not supported" in result.out
    assert explain("--no-run").code == 0


@pytest.mark.skipif(not PASSES_CAPTURES, reason="this ONNX Runtime keeps such an If to itself")
def test_nodes_inside_control_flow_are_counted(explain, tmp_path):
    text = """<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 3]>
        g (float[4] x, bool c) => (float[4] y, float[4] z) {
            z = If(c) <
                then_branch = a () => (float[4] a1) { a1 = ai.onnx.ml.Binarizer(x) },
                else_branch = b () => (float[4] b1) { b1 = ai.onnx.ml.Binarizer(x) }>
            y = If(c) <
                then_branch = t () => (float[4] t2) { t1 = Neg(x) t2 = Tanh(t1) },
                else_branch = e () => (float[4] e1) { e1 = Neg(x) }>
        }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    nodes = json.loads(explain("--no-run", "--json").out)["nodes"]
    assert nodes == {"brolly": {"If": 1, "Neg": 2, "Tanh": 1}, "cpu": {"If": 1, "Binarizer": 2}}
