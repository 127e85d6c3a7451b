"""The forms of MatMulNBits that are transcoded as they load: 2 bits, shuffled codes and g_idx."""

import numpy as np
import pytest

from support.compare import FLOATS
from support.graph import Graph
from support.provider import raises, require_schema
from support.quantized import random_quantized


def check(brolly, dtype, n, k, groups=None, layout=0, **quantisation):
    graph = Graph(dtype)
    weights = random_quantized(graph, n, k, layout=layout, groups=groups, **quantisation)
    attributes = {"weight_prepacked": layout} if layout else {}
    if layout:
        require_schema("MatMulNBits", "weight_prepacked")
        weights.data = weights.data.reshape(k, -1)
    x = graph.random(2, 2, k)
    result = weights.multiply(graph, graph.input(x), groups, **attributes)
    graph.check(brolly, result, expected=[x.astype(np.float64) @ weights.values.T])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("zero_points", [None, "packed", "float"])
def test_two_bits(brolly, dtype, zero_points):
    check(brolly, dtype, 70, 152, bits=2, zero_points=zero_points)


@pytest.mark.parametrize("layout", [1, 2])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_shuffled_codes(brolly, layout, bits):
    check(brolly, np.float16, 192, 192, layout=layout, bits=bits, block_size=64)


@pytest.mark.parametrize("zero_points", [None, "packed", "float"])
@pytest.mark.parametrize("order", ["unchanged", "permuted", "uneven"])
def test_group_indices(brolly, order, zero_points):
    rng = np.random.default_rng(1)
    groups = np.arange(152) // 32
    groups = {"permuted": rng.permutation(groups), "uneven": rng.integers(0, 5, 152)}.get(
        order, groups
    )
    check(brolly, np.float16, 70, 152, groups.astype(np.int32), zero_points=zero_points)


@pytest.mark.parametrize("form", [{"bits": 2}, {"layout": 1}], ids=str)
def test_gate_and_up_are_transcoded_together(brolly, form):
    require_schema("MatMulNBits", "weight_prepacked")
    graph = Graph()
    x = graph.random(3, 64)
    value = graph.input(x)
    pair = [random_quantized(graph, 80, 64, **form) for _ in range(2)]
    gate, up = (w.multiply(graph, value, weight_prepacked=form.get("layout", 0)) for w in pair)
    result = graph.node("Mul", graph.node("Mul", gate, graph.node("Sigmoid", gate)), up)
    gate, up = (x @ weights.values.T for weights in pair)
    graph.check(brolly, result, expected=[gate / (1 + np.exp(-gate)) * up])


@pytest.mark.parametrize("index", [-1, 2])
def test_group_index_out_of_range(brolly, index):
    graph = Graph()
    groups = np.full(64, index, np.int32)
    product = random_quantized(graph, 8, 64).multiply(graph, graph.random_input(2, 64), groups)
    with raises(f"g_idx holds {index}"):
        brolly.open(graph.model(product), fallback=True)


@pytest.mark.parametrize("misread", ["shuffled weights", "g_idx with zero points"])
def test_is_not_left_to_a_provider_that_misreads_it(brolly, misread):
    require_schema("MatMulNBits", "weight_prepacked")
    graph = Graph()
    weights = random_quantized(graph, 8, 64, zero_points="packed")
    weights.scales = graph.input(weights.scales)
    groups = np.arange(64, dtype=np.int32) % 2 if "g_idx" in misread else None
    x = graph.random_input(2, 64)
    product = weights.multiply(graph, x, groups, weight_prepacked=int(groups is None))
    with raises(f"not a constant.*misreads.*{misread}"):
        brolly.open(graph.model(product), fallback=True)
