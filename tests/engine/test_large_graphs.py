"""Loading, and the first run, take time and memory in proportion to the number of nodes.

Each load has a process of its own, which reports its processor time: that varies far less than the
clock does on a busy machine. Weights are shared, since ONNX Runtime's own time grows with the
square of their number; scale_test.c gives each layer its own.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

from support.graph import Graph
from support.provider import Provider

WIDTH = 8
# A cost that went with the square of the nodes would make each so many times dearer.
GROWTH = 10
# The larger graph misses the processor's caches, which about doubles its time a node.
TIME_SLACK = 5.0
MEMORY_SLACK = 1.5


def chain(graph, x, count):
    """Elementwise operations, all of which fusion would like to join."""
    for index in range(count):
        x = graph.node("Add", x, "x") if index % 2 else graph.node("Tanh", x)
    return x


def layers(graph, x, count):
    """Products and norms."""
    vector = graph.constant(graph.random(WIDTH, scale=0.01))
    matrix = graph.constant(graph.random(WIDTH, WIDTH, scale=0.01))
    for _ in range(count // 5):
        product = graph.node(
            "MatMul", graph.node("SimplifiedLayerNormalization", x, vector), matrix
        )
        x = graph.node("Add", x, graph.node("Gelu", graph.node("Add", product, vector)))
    return x


def fan(graph, x, count):
    """One value and one weight with very many readers, whose results all live at once."""
    weight = graph.constant(graph.random(WIDTH, WIDTH))
    products = [graph.node("MatMul", graph.node("Sin", x), weight) for _ in range(count // 2)]
    return graph.node("ReduceMax", graph.node("Concat", *products, axis=0), [0])


def images(graph, x, count):
    """Convolutions, whose layout spreads to their neighbours."""
    weight = graph.constant(graph.random(WIDTH, WIDTH, 1, 1, scale=0.01))
    x = graph.node("Reshape", x, [-1, WIDTH, 1, 1])
    for _ in range(count // 4):
        y = graph.node("Relu", graph.node("Conv", graph.node("Tanh", x), weight))
        x = graph.node("Add", x, y)
    return graph.node("Flatten", x)


def attention(graph, x, count):
    """As exports write it, with a norm that is spelt out too."""
    weight, half = graph.constant(graph.random(WIDTH, WIDTH)), graph.constant(np.float32(0.5))
    heads, rows, last = (graph.constant(dims) for dims in ([1, -1, 1, WIDTH], [-1, WIDTH], [-1]))
    for _ in range(count // 21):
        centred = graph.node("Sub", x, graph.node("ReduceMean", x, last))
        variance = graph.node("ReduceMean", graph.node("Mul", centred, centred), last)
        x = graph.node("Div", centred, graph.node("Sqrt", graph.node("Add", variance, half)))
        q, k, v = (
            graph.node(
                "Transpose",
                graph.node("Reshape", graph.node("MatMul", x, weight), heads),
                perm=perm,
            )
            for perm in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        shares = graph.node("Softmax", graph.node("Mul", graph.node("MatMul", q, k), half))
        x = graph.node("Reshape", graph.node("MatMul", shares, v), rows)
    return x


def shapes(graph, x, count):
    """Views, and arithmetic on the host."""
    for _ in range(count // 4):
        turned = graph.node("Transpose", graph.node("Sin", x))
        x = graph.node("Reshape", turned, graph.node("Shape", x))
    return x


KINDS = (chain, layers, images, attention, shapes, fan)


def mixture(graph, x, count):
    for kind in KINDS:
        x = kind(graph, x, count // len(KINDS))
    return x


def measure(library, path):
    brolly = Provider(Path(library), "cpu", is_fake=False)
    feeds = {"x": np.ones((2, WIDTH), np.float32)}

    def usage():
        status = Path("/proc/self/status").read_text()
        return np.array([time.process_time(), 1024 * int(status.split("VmHWM:")[1].split()[0])])

    before = usage()
    # ONNX Runtime's own rewrites are not ours to answer for.
    session = brolly.session(path, optimised=False)
    [result] = brolly.run(session, feeds)
    assert np.isfinite(result).all()
    print(json.dumps(list(usage() - before)))


def cost_a_node(config, folder, build, count):
    graph = Graph()
    x = graph.input(graph.random(2, WIDTH), name="x")
    onnx.save(graph.model(build(graph, x, count)), folder / "model.onnx")
    arguments = [Path(config.getoption("--library")).resolve(), folder / "model.onnx"]
    command = [sys.executable, "-m", "engine.test_large_graphs", *arguments]
    output = subprocess.check_output(command, cwd=Path(__file__).parent.parent, timeout=600)
    return np.array(json.loads(output)) / count


@pytest.mark.only_on("cpu")
@pytest.mark.parametrize(
    "build", [mixture, *(pytest.param(k, marks=pytest.mark.slow) for k in KINDS)]
)
def test_cost_is_linear_up_to_100000_nodes(pytestconfig, tmp_path, build):
    small, large = (
        cost_a_node(pytestconfig, tmp_path, build, n) for n in (100000 // GROWTH, 100000)
    )
    for seconds, size in (small, large):
        print(f"{seconds * 1e6:.0f} us and {size:.0f} bytes a node")
    assert large[0] < TIME_SLACK * small[0]
    assert large[1] < MEMORY_SLACK * small[1]


if __name__ == "__main__":
    measure(*sys.argv[1:])
