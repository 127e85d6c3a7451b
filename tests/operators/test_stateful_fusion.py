"""Layers of Qwen3.5 and LFM2, node for node as onnxruntime-genai's builder writes them."""

import numpy as np
import pytest

from support import reference
from support.compare import assert_close
from support.graph import Graph
from support.provider import require_schema
from support.quantized import random_quantized

MS = "com.microsoft"
WIDTH, KEY_HEADS, VALUE_HEADS, SIZE = 64, 2, 4, 32
KEYS, VALUES = KEY_HEADS * SIZE, VALUE_HEADS * SIZE


@pytest.fixture(autouse=True)
def _needs_the_operators():
    require_schema("GatedDeltaNet", "gate_lower_bound")


def tokens_input(graph, batch, tokens):
    return graph.input(graph.random(batch, tokens, WIDTH), ["batch", "tokens", WIDTH])


def project(graph, x, rows, depth=WIDTH, is_quantised=False):
    if not is_quantised:
        return graph.node("MatMul", x, graph.random(depth, rows, scale=depth**-0.5))
    return random_quantized(graph, rows, depth).multiply(graph, x)


def transpose(graph, x):
    return graph.node("Transpose", x, perm=[0, 2, 1])


def convolve(graph, x, batch, channels, taps, bias=None, **attributes):
    past = graph.input(graph.random(batch, channels, taps - 1), ["batch", channels, taps - 1])
    weight = graph.random(channels, 1, taps)
    return graph.node(
        "CausalConvWithState", x, weight, bias, past, outputs=2, domain=MS, **attributes
    )


def linear_attention(graph, q, k, v, a, b, past):
    def normalise(x):
        heads = graph.node("LpNormalization", graph.node("Reshape", x, [0, 0, KEY_HEADS, SIZE]))
        return graph.node("Reshape", heads, [0, 0, KEYS])

    q = graph.node("Mul", normalise(q), np.array(SIZE**-0.5, graph.dtype))
    bias, scale = np.float32(graph.random(2, VALUE_HEADS))
    gates = graph.node("LinearAttentionGate", a, bias, -np.exp(scale), b, outputs=2, domain=MS)
    heads = {"q_num_heads": KEY_HEADS, "kv_num_heads": VALUE_HEADS}
    inputs = q, normalise(k), v, graph.input(past), *gates
    return graph.node("LinearAttention", *inputs, outputs=2, domain=MS, scale=1.0, **heads)


def delta_net(graph, q, k, v, a, b, past):
    counts = (q, KEY_HEADS), (k, KEY_HEADS), (v, VALUE_HEADS)
    y, state = graph.node(
        "GatedDeltaNet",
        *(graph.node("Reshape", x, [0, 0, heads, SIZE]) for x, heads in counts),
        None,
        *(graph.node("Cast", gate, to=1) for gate in (a, b)),
        graph.input(np.float32(past)),
        *np.float32(graph.random(2, VALUE_HEADS)),
        outputs=2,
        domain=MS,
        gate_activation="qwen",
        beta_activation="sigmoid",
        qk_l2_norm=1,
    )
    return graph.node("Reshape", y, [0, 0, VALUES]), state


def count_launches(brolly, graph, *outputs):
    model = graph.model(*outputs)
    session = brolly.session(model)
    with brolly.computing() as rise:
        actual = session.run(None, graph.feeds)
    for ours, theirs in zip(actual, reference.run(model, graph.feeds), strict=True):
        assert_close(ours, theirs, 1e-2 if graph.dtype == np.float16 else None)
    binding = session.io_binding()
    for name, array in graph.feeds.items():
        binding.bind_ortvalue_input(name, brolly.to_device(array))
    for name, array in zip(outputs, actual, strict=True):
        binding.bind_ortvalue_output(name, brolly.to_device(array))
    with brolly.computing() as rise:
        session.run_with_iobinding(binding)
    return rise["launches"]


@pytest.mark.parametrize("recurrence", [linear_attention, delta_net])
@pytest.mark.parametrize(
    ("dtype", "is_quantised", "batch", "tokens"),
    [(np.float16, True, 1, 1), (np.float32, False, 2, 3), (np.float16, False, 1, 130)],
)
def test_qwen_linear_layer(brolly, recurrence, dtype, is_quantised, batch, tokens):
    graph = Graph(dtype)
    x, channels = tokens_input(graph, batch, tokens), 2 * KEYS + VALUES
    mixed, z = (project(graph, x, rows, WIDTH, is_quantised) for rows in (channels, VALUES))
    b, a = (project(graph, x, VALUE_HEADS) for _ in range(2))
    bias = graph.random(channels)
    mixed, kept = convolve(
        graph, transpose(graph, mixed), batch, channels, 4, bias, activation="silu"
    )
    parts = graph.node("Split", transpose(graph, mixed), [KEYS, KEYS, VALUES], axis=-1, outputs=3)
    y, state = recurrence(graph, *parts, a, b, graph.random(batch, VALUE_HEADS, SIZE, SIZE))
    y = graph.node("GatedRMSNorm", y, graph.random(SIZE), z, domain=MS)
    launches = count_launches(
        brolly, graph, project(graph, y, WIDTH, VALUES, is_quantised), kept, state
    )
    # The gates' weights are never quantised. A GPU's prompt takes two kernels, and then the norm.
    if brolly.backend != "cpu":
        assert launches == 2 + is_quantised + 1 + (3 if tokens > 16 else 1)


@pytest.mark.parametrize(("dtype", "batch", "tokens"), [(np.float16, 1, 1), (np.float32, 2, 19)])
def test_lfm2_convolution_layer(brolly, dtype, batch, tokens):
    graph = Graph(dtype)
    mixed = transpose(graph, project(graph, tokens_input(graph, batch, tokens), 3 * WIDTH))
    b, c, x = graph.node("Split", mixed, [WIDTH] * 3, axis=1, outputs=3)
    y, kept = convolve(graph, graph.node("Mul", b, x), batch, WIDTH, 3)
    y = project(graph, transpose(graph, graph.node("Mul", c, y)), WIDTH)
    # The CPU stages the rows of each product first.
    staging = 2 * (brolly.backend == "cpu" and tokens > 1)
    assert count_launches(brolly, graph, y, kept) == 3 + staging


def test_factors_that_broadcast_or_a_state_that_is_read_stay_apart(brolly):
    graph = Graph()
    mixed = graph.input(graph.random(2, 17, 5), ["batch", 17, "tokens"])
    b, c, x = graph.node("Split", mixed, [1, 8, 8], axis=1, outputs=3)
    y, _ = convolve(graph, graph.node("Mul", b, x), 2, 8, 3)
    other, kept = convolve(graph, x, 2, 8, 3)
    read = graph.node("Neg", kept)
    graph.check(brolly, graph.node("Mul", b, y), graph.node("Mul", c, other), read)
