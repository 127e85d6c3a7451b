"""What brolly does not implement exactly, or what contradicts itself, is refused with a reason."""

import re

import numpy as np
import pytest

from support import reference
from support.attention import Attention, rotary_tables
from support.compare import assert_close
from support.graph import FOREIGN, Graph
from support.provider import assignment, require_schema
from support.quantized import random_quantized


@pytest.fixture
def refused(brolly, capfd):
    def check(model, reason):
        told = brolly.refusal(model, capfd)
        assert re.search(reason, told, re.IGNORECASE), told
        graph = Graph()
        graph.check(brolly, graph.node("Tanh", graph.random_input(4)))

    return check


def test_unknown_operator(refused):
    graph = Graph()
    refused(graph.model(graph.node(FOREIGN, graph.random_input(2, 4))), FOREIGN)


def test_one_hot_past_the_highest_rank(refused):
    graph = Graph()
    indices = graph.input(np.zeros([1] * 8, np.int64))
    refused(graph.model(graph.node("OneHot", indices, [5], np.float32([0, 1]), axis=0)), "rank")


def test_declared_width_that_would_overflow(refused):
    graph = Graph()
    x = graph.input(graph.random(1, 2, 8), [1, 2, 1 << 62])
    y = graph.node(
        "MultiHeadAttention", x, x, x, graph.random(24), num_heads=2, domain="com.microsoft"
    )
    refused(graph.model(y), "queries of a declared width")


def test_unknown_type(refused):
    graph = Graph(np.float64)
    product = graph.node("MatMul", graph.random_input(2, 40), graph.random(40, 4))
    refused(graph.model(product), "double|float64|f64|type")


def test_declined_node_still_runs_on_the_cpu_provider(brolly):
    graph = Graph()
    weights = random_quantized(graph, 8, 64)
    weights.scales = graph.input(weights.scales)
    product = weights.multiply(graph, graph.random_input(2, 64))
    model = graph.model(graph.node("MatMul", product, graph.random(8, 4)))
    session = brolly.open(model, fallback=True)
    assert assignment(session) == ([["MatMul"]], ["MatMulNBits"])
    assert_close(brolly.run(session, graph.feeds)[0], reference.run(model, graph.feeds)[0])


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"weight_prepacked": 3}, "weight_prepacked"),
        ({"bits": 3}, "bits"),
        ({"bits": 8}, "bits|bytes|elements"),
        ({"block_size": 0}, "block_size"),
        ({"block_size": 24}, "block_size"),
        ({"block_size": 16}, "block_size|scales"),
        ({"N": 9}, r"\bN\b"),
        ({"N": 1 << 61}, r"\bN\b"),
        ({"K": 128}, r"\bK\b|incompatible dimensions"),
        ({"K": -64}, r"\bK\b|incompatible dimensions"),
    ],
    ids=str,
)
def test_quantised_product_attributes(refused, attributes, reason):
    require_schema("MatMulNBits", *attributes)
    graph = Graph()
    weights = random_quantized(graph, 8, 64)
    value = graph.input(graph.random(2, 64), ["rows", "columns"])
    refused(graph.model(weights.multiply(graph, value, **attributes)), reason)


@pytest.mark.parametrize("operator", ["multiply", "gather"])
@pytest.mark.parametrize(
    ("short", "reason"),
    [("data", "weight|data|scales"), ("scales", "scales"), ("zero_points", "zero")],
)
def test_quantised_operand_that_is_too_short(refused, operator, short, reason):
    graph = Graph()
    weights = random_quantized(graph, 8, 64, zero_points="packed")
    setattr(weights, short, getattr(weights, short)[:-1])
    value = graph.random_input(2, 64) if operator == "multiply" else graph.input(np.array([7]))
    refused(graph.model(getattr(weights, operator)(graph, value)), reason)


def test_bias_of_another_width(refused):
    graph = Graph()
    weights = random_quantized(graph, 8, 64)
    product = weights.multiply(graph, graph.random_input(2, 64), None, graph.random(7))
    refused(graph.model(product), "bias")


def test_norm_weight_of_another_width(refused):
    graph = Graph()
    normed = graph.node("SimplifiedLayerNormalization", graph.random_input(2, 16), graph.random(12))
    refused(graph.model(normed), "weight|scale")


def test_rotary_tables_wider_than_a_head(refused):
    graph = Graph()
    operands = graph.random_input(1, 2, 32), graph.input(np.array([[0, 1]]))
    tables = rotary_tables(graph, 4, 32)
    result = graph.node("RotaryEmbedding", *operands, *tables, num_heads=2, rotary_embedding_dim=32)
    refused(graph.model(result), "head")


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"causal": 0, "local_window_size": 4}, "causal"),
        ({"kv_cache_bit_width": 4}, "4-bit"),
        ({"q_norm_epsilon": 0.5}, "q_norm_epsilon"),
        ({"k_quant_type": "PER_TENSOR"}, "k_quant_type"),
        ({"kv_num_heads": 3}, "heads"),
        ({"kv_num_heads": 0}, "heads"),
        ({"num_heads": 6}, "heads"),
        ({"num_heads": -4}, "heads"),
        ({"do_rotary": 1}, "cos|rotary"),
    ],
    ids=str,
)
def test_attention_attributes(refused, attributes, reason):
    for name in attributes:
        require_schema("GroupQueryAttention", name)
    refused(Attention(attributes=attributes).model(), reason)


@pytest.mark.parametrize(
    ("name", "array", "reason"),
    [
        ("k_scale", np.ones(1, np.float32), "k_scale|input 12"),
        ("q_norm_weight", np.ones(64, np.float16), "norm"),
        ("head_sink", np.ones(3, np.float16), "head_sink"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_attention_inputs(refused, name, array, reason):
    require_schema("GroupQueryAttention", name)
    case = Attention()
    case.arrays[name] = array
    refused(case.model(), reason)


def test_attention_scores_as_an_output(refused):
    refused(Attention(attributes={"qk_output": 1}).model(outputs=4), "qk_output|output 3")
