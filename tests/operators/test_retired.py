"""Operators and versions that only old models have."""

import re
from pathlib import Path

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

from support.compare import FLOATS
from support.graph import Graph


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions(brolly, dtype):
    graph = Graph(dtype)
    x = graph.random_input(2, 3, 5, 7, scale=3)
    results = [
        graph.node(op, x, alpha=1.7, beta=-0.6)
        for op in ("Affine", "ParametricSoftplus", "ScaledTanh")
    ]
    results.append(graph.node("ThresholdedRelu", x, alpha=0.5))
    results.append(graph.node("ImageScaler", x, scale=0.25, bias=[1.0, -2.0, 0.5]))
    graph.check(brolly, *results, opset=9)


@pytest.mark.parametrize("border", [[1, 2, 3, 1], [2, 0, 0, 0]])
@pytest.mark.parametrize("size", [{}, {"scale": [3, 4]}])
def test_crop(brolly, border, size):
    graph = Graph()
    y = graph.node("Crop", graph.random_input(2, 3, 6, 9), border=border, **size)
    graph.check(brolly, y, opset=9)


def test_indexing(brolly):
    graph = Graph()
    lists = [graph.input(np.array(entries)) for entries in ([1, -4], [9, -1], [0, 2])]
    part = graph.node("DynamicSlice", graph.random_input(3, 2, 6), *lists)
    hot = graph.node(
        "OneHot", graph.input(np.array([[0, 3, 7]])), np.array([4]), np.float32([2, 5])
    )
    graph.check(brolly, part, hot, opset=9)


def test_layer_norm_before_it_was_standard(brolly):
    """ONNX Runtime's optimisers write it into models of any opset."""
    graph = Graph()
    x = graph.random_input(2, 3, 8)
    graph.check(brolly, graph.node("LayerNormalization", x, *graph.random(2, 8)), opset=14)


def test_every_version_that_the_cpu_provider_runs_is_taken():
    table = (Path(__file__).parents[2] / "src/onnx/operators.inc").read_text()
    rows = re.findall(r'^OPERATOR\("(.*?)", "(\w+)", (\d+)', table, re.MULTILINE)
    first = {(domain, name): int(version) for domain, name, version in rows}
    missed = {
        kernel.op_name
        for kernel in get_all_opkernel_def()
        if kernel.version_range[0] < first.get((kernel.domain, kernel.op_name), 0)
    }
    # The first versions of these have other inputs or attributes than the later ones.
    assert missed <= {"MeanVarianceNormalization", "Reshape", "Scan"}
