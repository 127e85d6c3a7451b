"""ONNX's Attention and RotaryEmbedding, and ONNX Runtime's fused operators for encoders."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from support import reference
from support.compare import FLOATS
from support.graph import Graph
from support.provider import raises, require_schema

floats = pytest.mark.parametrize("dtype", FLOATS)


def check_by_onnx(graph, brolly, *outputs, opset):
    """ONNX Runtime's CPU provider refuses some valid masks, so ONNX's own code is the reference."""
    evaluator = ReferenceEvaluator(graph.model(*outputs, opset=opset))
    expected = evaluator.run(None, reference.widen(graph.feeds))
    graph.check(brolly, *outputs, expected=expected, opset=opset)


def heads(graph, queries, keys, size=16, value_size=None, batch=2, count=2, kv_count=None):
    return (
        graph.random_input(batch, count, queries, size),
        graph.random_input(batch, kv_count or count, keys, size),
        graph.random_input(batch, kv_count or count, keys, value_size or size),
    )


@floats
@pytest.mark.parametrize(
    ("queries", "keys", "size", "value_size"),
    [
        (1, 200, 64, 64),
        (130, 67, 32, 32),
        (17, 70, 128, 80),
        (9, 33, 20, 7),
        (7, 40, 200, 136),
        (3, 1, 1, 1),
    ],
)
def test_sizes(brolly, dtype, queries, keys, size, value_size):
    graph = Graph(dtype)
    operands = heads(graph, queries, keys, size, value_size, batch=1)
    mask = graph.random_input(queries, keys)
    graph.check(brolly, graph.node("Attention", *operands, mask), opset=23)


@floats
@pytest.mark.parametrize("shape", [(2, 1, 1, 128), (1, 2, 9, 128), (9, 1), (128,)])
@pytest.mark.parametrize("is_bool", [False, True])
def test_masks_broadcast(brolly, dtype, shape, is_bool):
    graph = Graph(dtype)
    mask = graph.random(*shape)
    operands = heads(graph, 9, 128)
    mask = graph.input(mask > 0 if is_bool else mask)
    if shape[-1] == 1:
        mask = graph.node("Expand", mask, np.array([9, 128]))
    check_by_onnx(graph, brolly, graph.node("Attention", *operands, mask), opset=23)


@floats
@pytest.mark.parametrize(
    "attributes", [{"is_causal": 1}, {"is_causal": 1, "softcap": 2.0, "scale": 0.5}]
)
def test_past_with_grouped_heads(brolly, dtype, attributes):
    graph = Graph(dtype)
    operands = heads(graph, 70, 70, batch=1, count=4, kv_count=2)
    past = [graph.random_input(1, 2, 61, 16) for _ in range(2)]
    outputs = graph.node("Attention", *operands, None, *past, outputs=3, **attributes)
    # ONNX Runtime 1.24 differs from ONNX's code where a mask meets softcap.
    check_by_onnx(graph, brolly, *outputs, opset=23)


@floats
def test_window_over_a_cache_that_is_partly_filled(brolly, dtype):
    require_schema("Attention", "left_window_size")
    graph = Graph(dtype)
    operands = heads(graph, 66, 200, batch=3, count=1)
    lengths = graph.input(np.array([200, 90, 20]))
    y = graph.node(
        "Attention", *operands, None, None, None, lengths, left_window_size=40, right_window_size=3
    )
    check_by_onnx(graph, brolly, y, opset=25)


@floats
def test_no_keys_give_zeros(brolly, dtype):
    graph = Graph(dtype)
    y = graph.node("Attention", *heads(graph, 8, 0))
    graph.check(brolly, y, expected=[np.zeros((2, 2, 8, 16))], opset=23)


def test_heads_that_do_not_fit(brolly):
    graph = Graph()
    y = graph.node("Attention", *heads(graph, 3, 5))
    session = brolly.session(graph.model(y, opset=23))
    with raises("do not fit together"):
        session.run(None, {**graph.feeds, "input2": graph.random(2, 2, 4, 16)})


PADDING = {
    "none": None,
    "lengths": [11, 4, 0],
    "ends and starts": [11, 9, 5, 0, 3, 4],
    "flags": np.arange(11) < np.array([[11], [4], [1]]),
    "flags for each query": np.random.default_rng(0).random((3, 11, 11)) < 0.6,
}


def padding(graph, name):
    return None if PADDING[name] is None else graph.input(np.array(PADDING[name], np.int32))


@floats
@pytest.mark.parametrize("mask", PADDING)
def test_attention_with_weights(brolly, dtype, mask):
    graph = Graph(dtype)
    y = graph.node(
        "Attention",
        graph.random_input(3, 11, 24),
        graph.random(24, 80, scale=0.2),
        graph.random(80),
        padding(graph, mask),
        None,
        graph.random_input(1, 2, 11, 11),
        domain="com.microsoft",
        num_heads=2,
        qkv_hidden_sizes=[32, 32, 16],
    )
    # A row of padding alone has scores near -10000, which are coarse even in fp32.
    graph.check(brolly, y, tolerance=1e-2 if dtype == np.float16 else 1e-3)


@floats
def test_attention_with_weights_and_a_past(brolly, dtype):
    graph = Graph(dtype)
    x, past = graph.random_input(2, 5, 32), graph.random_input(2, 2, 2, 7, 16)
    weights, bias = graph.random(32, 96, scale=0.2), graph.random(96)
    attributes = {"domain": "com.microsoft", "num_heads": 2, "unidirectional": 1}
    graph.check(
        brolly, *graph.node("Attention", x, weights, bias, None, past, outputs=2, **attributes)
    )


@floats
@pytest.mark.parametrize("mask", ["none", "lengths", "flags"])
def test_multi_head_attention(brolly, dtype, mask):
    graph = Graph(dtype)
    operands = [graph.random_input(3, *shape) for shape in ((6, 32), (11, 32), (11, 16))]
    extras = (graph.random(80), padding(graph, mask), graph.random_input(3, 2, 6, 11))
    y = graph.node("MultiHeadAttention", *operands, *extras, num_heads=2, scale=0.3)
    graph.check(brolly, y, tolerance=1e-2 if dtype == np.float16 else 1e-3)


@pytest.mark.parametrize("op_type", ["Attention", "MultiHeadAttention"])
def test_padding_alone_keeps_the_bias_in_fp16(brolly, op_type):
    graph = Graph(np.float16)
    x = graph.random_input(2, 11, 32, scale=0.1)
    flags = graph.input(np.int32(np.arange(11) < np.array([[0], [5]])))
    bias = graph.random_input(2, 2, 11, 11)
    if op_type == "Attention":
        inputs = (x, graph.random(32, 96), graph.random(96, scale=0.1), flags, None, bias)
    else:
        inputs = (x, x, x, None, flags, bias)
    graph.check(brolly, graph.node(op_type, *inputs, domain="com.microsoft", num_heads=2))


@floats
def test_multi_head_attention_as_whisper_decodes(brolly, dtype):
    graph = Graph(dtype)
    operands = [graph.random_input(2, 3, 32) for _ in range(3)]
    past = [graph.random_input(2, 2, 5, 16) for _ in range(2)]
    heard = [graph.random_input(2, 2, 20, 16) for _ in range(2)]
    own = graph.node(
        "MultiHeadAttention",
        *operands,
        *[None] * 3,
        *past,
        outputs=3,
        num_heads=2,
        unidirectional=1,
    )
    cross = graph.node("MultiHeadAttention", own[0], *heard, graph.random(96), num_heads=2)
    graph.check(brolly, cross, *own[1:])


@pytest.mark.parametrize("packed", [2, 3])
def test_multi_head_attention_of_packed_operands(brolly, packed):
    """The CPU provider refuses them, so it gets the same numbers apart."""
    apart = Graph(np.float16)
    names = [apart.random_input(2, 9, 32) for _ in range(3)]
    y = apart.node("MultiHeadAttention", *names, num_heads=2)
    arrays = list(apart.feeds.values())
    stacked = np.stack([array.reshape(2, 9, 2, 16) for array in arrays[-packed:]], 3)
    graph = Graph(np.float16)
    operands = [graph.input(array, array.shape) for array in (*arrays[:-packed], stacked)]
    expected = reference.run(apart.model(y), apart.feeds)
    graph.check(brolly, graph.node("MultiHeadAttention", *operands, num_heads=2), expected=expected)


@floats
@pytest.mark.parametrize("has_positions", [False, True])
def test_fused_bert(brolly, dtype, has_positions):
    """One layer, as ONNX Runtime's optimiser leaves it."""
    graph = Graph(dtype)

    def ids(limit):
        return graph.input(graph.rng.integers(limit, size=(2, 13), dtype=np.int32))

    def norm(x, skip):
        vectors = [graph.random(64) for _ in range(3)]
        return graph.node("SkipLayerNormalization", x, skip, *vectors, domain="com.microsoft")

    def product(x, *shape):
        return graph.node("MatMul", x, graph.random(*shape, scale=0.1))

    tables = [graph.random(rows, 64) for rows in (50, 20, 2)]
    mask = graph.input((np.arange(13) < np.array([[13], [6]])).astype(np.int32))
    x, lengths = graph.node(
        "EmbedLayerNormalization",
        *(ids(50), ids(2), *tables, graph.random(64), graph.random(64), mask),
        ids(20) if has_positions else None,
        outputs=2,
    )
    projection = (graph.random(64, 192, scale=0.1), graph.random(192))
    attended = graph.node("Attention", x, *projection, lengths, domain="com.microsoft", num_heads=4)
    x = norm(product(attended, 64, 64), x)
    wide = graph.node("BiasGelu", product(x, 64, 96), graph.random(96), domain="com.microsoft")
    graph.check(brolly, norm(product(wide, 96, 64), x), lengths)


@floats
@pytest.mark.parametrize("shape", [(2, 3, 5, 16), (2, 5, 48)])
@pytest.mark.parametrize("has_positions", [False, True])
def test_rotary_embedding(brolly, dtype, shape, has_positions):
    graph = Graph(dtype)
    x = graph.random_input(*shape)
    tables = [graph.random_input(*((9, 4) if has_positions else (2, 5, 4))) for _ in range(2)]
    positions = graph.input(graph.rng.integers(9, size=(2, 5))) if has_positions else None
    y = graph.node(
        "RotaryEmbedding", x, *tables, positions, domain="", num_heads=3, rotary_embedding_dim=8
    )
    graph.check(brolly, y, opset=23)


@pytest.mark.parametrize("per_column", [False, True])
@pytest.mark.parametrize("mask", [[7, 4], [[1] * 7, [1] * 4 + [0] * 3]], ids=["lengths", "flags"])
def test_quantised_projection(brolly, per_column, mask):
    graph = Graph()
    x = graph.input(graph.rng.integers(0, 256, (2, 7, 32), np.uint8))
    weights = graph.rng.integers(0, 256, (32, 96), np.uint8)
    each = (96,) if per_column else ()
    scales = np.float32(0.02), graph.rng.uniform(1e-3, 2e-3, each).astype(np.float32)
    zeros = np.uint8(120), graph.rng.integers(110, 140, each, np.uint8)
    operands = x, weights, graph.random(96), *scales, graph.input(np.int32(mask)), *zeros
    graph.check(brolly, graph.node("QAttention", *operands, num_heads=2, domain="com.microsoft"))
