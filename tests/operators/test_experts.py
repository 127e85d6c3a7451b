"""MoE and QMoE. Token counts straddle the GEMV and the grouped GEMM."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

from support import reference
from support.compare import assert_close
from support.experts import Mixture
from support.graph import Graph, save_with_weight_file
from support.provider import assignment, raises, require_schema

GPT_OSS = {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 1.5}


def build(mixture, dtype=np.float16, has_router_weights=False):
    graph = Graph(dtype)
    inputs = [graph.random_input(1, mixture.hidden), graph.random_input(1, mixture.experts)]
    if has_router_weights:
        require_schema("QMoE", "router_weights")
        inputs.append(graph.random_input(1, mixture.experts))
    result = mixture.node(graph, *inputs)
    for attribute in graph.nodes[0].attribute:
        require_schema(graph.nodes[0].op_type, attribute.name)
    return graph, graph.model(result)


def draw_feeds(graph, mixture, tokens):
    arrays = [graph.random(tokens, mixture.hidden), graph.random(tokens, mixture.experts)]
    arrays.append(graph.rng.uniform(0.1, 1, (tokens, mixture.experts)).astype(graph.dtype))
    return dict(zip(graph.feeds, arrays, strict=False))


def check(brolly, mixture, dtype=np.float16, counts=(1, 90), **arguments):
    graph, model = build(mixture, dtype, **arguments)
    session = brolly.session(model)
    for tokens in counts:
        feeds = draw_feeds(graph, mixture, tokens)
        (actual,) = brolly.run(session, feeds)
        assert_close(actual, mixture.result(*feeds.values()), what=f"{tokens} tokens")


@pytest.mark.parametrize("dtype", [np.float32, np.float16, bfloat16])
@pytest.mark.parametrize("bits", [0, 4, 8])
def test_types(brolly, dtype, bits):
    mixture = Mixture(bits=bits, attributes=GPT_OSS)
    if dtype is not bfloat16:
        return check(brolly, mixture, dtype)
    # numpy's arrays of bf16 cannot pass through ONNX Runtime.
    graph = Graph(dtype)
    inputs = [graph.input(np.zeros((1, size), np.float32)) for size in (64, 5)]
    result = mixture.node(graph, *(graph.node("Cast", name, to=16) for name in inputs))
    session = brolly.session(graph.model(graph.node("Cast", result, to=1)))
    for tokens in (1, 90):
        feeds = {k: v.astype(np.float32) for k, v in draw_feeds(graph, mixture, tokens).items()}
        assert_close(brolly.run(session, feeds)[0], mixture.result(*feeds.values()), 3e-2)
    return None


STORED = {
    "2 bits": {"bits": 2},
    "2 bits and zero points": {"bits": 2, "zero_points": True, "block": 16},
    "zero points": {"zero_points": True},
    "8 bits and zero points": {"bits": 8, "zero_points": True},
    "mixed bits": {"bits": (2, 8)},
    "a scale a row": {"block": 0, "hidden": 200},
    "a zero point a row": {"block": 0, "zero_points": True, "inner": 50, "hidden": 22},
    "a partial block": {"block": 128, "hidden": 192, "zero_points": True},
    "float32 scales": {"scale_type": np.float32, "attributes": {"weights_prepacked": 0}},
    **{f"shuffled, {n} bits": {"bits": n, "shuffled": True, "inner": 192} for n in (2, 4, 8)},
    "shuffled, square FC1": {"shuffled": True, "hidden": 128, "inner": 64, "block": 0},
    "shuffled, square FC2": {"shuffled": True, "inner": 64, "attributes": {"swiglu_fusion": 2}},
    "plain, square FC1": {"inner": 32},
    "plain, square FC2": {"inner": 64},
    "MXFP4": {"kind": "fp4"},
    "NVFP4": {"kind": "nvfp4", "block": 16},
    "NVFP4 in rows": {"kind": "nvfp4", "block": 16, "attributes": {"weights_prepacked": 1}},
    "odd floats": {"bits": 0, "hidden": 37, "inner": 21},
}


@pytest.mark.parametrize("form", STORED)
def test_stored_forms(brolly, form):
    check(brolly, Mixture(**STORED[form]))


@pytest.mark.parametrize("form", ["MXFP4", "NVFP4", "a zero point a row", "odd floats"])
def test_stored_forms_in_float32(brolly, form):
    check(brolly, Mixture(**STORED[form]), np.float32, counts=(1, 40))


@pytest.mark.parametrize(
    ("attributes", "fc3"),
    [
        ({"swiglu_fusion": 2, **GPT_OSS}, False),
        ({"swiglu_fusion": 0}, False),
        ({"swiglu_limit_after_activation": 1, **GPT_OSS}, False),
        ({"activation_type": "geglu", **GPT_OSS}, False),
        ({"activation_type": "geglu", "swiglu_fusion": 2}, False),
        (GPT_OSS, True),
        ({"activation_type": "silu"}, True),
        *(
            ({"activation_type": name}, False)
            for name in ("relu", "relu2", "gelu", "silu", "identity")
        ),
    ],
    ids=str,
)
def test_activations(brolly, attributes, fc3):
    check(brolly, Mixture(inner=32, experts=3, fc3=fc3, attributes=attributes), counts=(1, 150))


@pytest.mark.parametrize("normalises", [0, 1])
@pytest.mark.parametrize("has_router_weights", [False, True])
def test_routing(brolly, normalises, has_router_weights):
    attributes = {"k": 3, "normalize_routing_weights": normalises}
    mixture = Mixture(inner=32, biases=False, attributes=attributes)
    check(brolly, mixture, counts=(2, 60), has_router_weights=has_router_weights)


@pytest.mark.parametrize(("experts", "k"), [(1, 1), (300, 8), (34, 34)])
def test_numbers_of_experts(brolly, experts, k):
    check(brolly, Mixture(32, 32, experts, attributes={"k": k}), counts=(1, 3))


@pytest.mark.parametrize(("hidden", "inner"), [(2880, 64), (64, 704)])
def test_widths_of_published_models(brolly, hidden, inner):
    check(brolly, Mixture(hidden, inner, experts=2, shuffled=True), counts=(1, 30))


@pytest.mark.parametrize(
    "form",
    [
        {"bits": 0, "attributes": {"activation_type": "gelu", "normalize_routing_weights": 0}},
        {"block": 0, "zero_points": True, "attributes": GPT_OSS},
        {"shuffled": True, "inner": 128, "attributes": {"weights_prepacked": 1}},
    ],
    ids=str,
)
def test_agrees_with_the_cpu_provider(brolly, form):
    mixture = Mixture(**form)
    graph, model = build(mixture, np.float32)
    feeds = draw_feeds(graph, mixture, 3)
    assert_close(brolly.run(brolly.session(model), feeds)[0], reference.run(model, feeds)[0])


def test_batches_and_no_tokens(brolly):
    mixture, graph = Mixture(), Graph(np.float16)
    x, logits = graph.random(2, 3, 64), graph.random(6, 5)
    result = mixture.node(graph, graph.input(x), graph.input(logits))
    session = graph.check(brolly, result, expected=[mixture.result(x, logits)])
    assert brolly.run(session, {"input0": x[:, :0], "input1": logits[:0]})[0].shape == (2, 0, 64)
    with raises("router_probs.*6 tokens"):
        session.run(None, {"input0": x, "input1": logits[:5]})


def test_more_choices_than_one_batch_takes(brolly):
    if brolly.is_fake:
        pytest.skip("too slow for a fake GPU")
    check(brolly, Mixture(32, 32, attributes={"k": 4}), counts=[8200])


def test_the_first_experts_may_be_the_best_the_worst_or_tied(brolly):
    mixture = Mixture(32, 32, 300, attributes={"k": 8})
    graph, model = build(mixture)
    rising = np.linspace(-2, 2, 300)
    logits = np.array([rising, -rising, rising.round(), -rising.round()], np.float16)
    x = graph.random(len(logits), 32)
    (actual,) = brolly.run(brolly.session(model), {"input0": x, "input1": logits})
    assert_close(actual, mixture.result(x, logits))


@pytest.mark.parametrize("tokens", [4, 150])
def test_uneven_and_bad_logits(brolly, tokens):
    """Ties go to the first experts, so those get every token. A NaN spoils its own token alone."""
    mixture = Mixture()
    graph, model = build(mixture)
    session = brolly.session(model)
    x, logits = graph.random(tokens, 64), np.zeros((tokens, 5), np.float16)
    logits[3] = [-np.inf, -np.inf, -np.inf, -10000, -np.inf]
    expected = mixture.result(x, logits)
    logits[0], logits[1, 3], logits[2] = np.nan, -np.nan, -np.inf
    (actual,) = brolly.run(session, {"input0": x, "input1": logits})
    assert np.isnan(actual[:3]).all()
    assert_close(actual[3:], expected[3:])


@pytest.mark.parametrize(("tokens", "launches"), [(1, 3), (120, 6)])
def test_runs_repeat_whatever_the_routing_between(brolly, tokens, launches):
    mixture = Mixture()
    graph, model = build(mixture)
    session = brolly.session(model)
    feeds, other = (draw_feeds(graph, mixture, tokens) for _ in range(2))
    (first,) = brolly.run(session, feeds)
    assert_close(brolly.run(session, other)[0], mixture.result(*other.values()))
    with brolly.counting() as rise:
        np.testing.assert_array_equal(brolly.run(session, feeds)[0], first)
    assert rise["launches"] <= (6 if brolly.backend == "cpu" else launches)


def test_weights_stream_from_a_file_once(brolly, tmp_path):
    """On the CPU, these take several batches of the staging area."""
    sizes = (1024, 512, 24) if brolly.backend == "cpu" else (128, 64, 6)
    mixture = Mixture(*sizes, bits=8, fc3=True, zero_points=True)
    graph, model = build(mixture)
    weights = save_with_weight_file(model, tmp_path / "model.onnx", gap=3)
    with brolly.counting() as rise:
        session = brolly.session(tmp_path / "model.onnx")
    assert 0.9 < rise["weight_bytes_loaded"] / weights.stat().st_size <= 1
    feeds = draw_feeds(graph, mixture, 50)
    assert_close(brolly.run(session, feeds)[0], mixture.result(*feeds.values()))


@pytest.mark.parametrize(
    ("form", "reason"),
    [
        ({"attributes": {"use_sparse_mixer": 1}}, "misreads use_sparse_mixer"),
        ({"bits": 0, "attributes": {"use_sparse_mixer": 1}}, "misreads use_sparse_mixer"),
        ({"inner": 64, "attributes": {"activation_type": "relu"}}, "set weights_prepacked"),
        ({"shuffled": True, "inner": 64, "attributes": {"weights_prepacked": 0}}, "do not fit"),
        ({"attributes": {"weights_prepacked": 1}}, "multiples of 4 rows and 64 columns"),
        ({"attributes": {"expert_weight_bits": 8}}, "do not fit"),
        ({"attributes": {"block_size": 16}}, "block_size call for"),
        ({"attributes": {"block_size": 24}}, "power of two"),
        ({"attributes": {"k": 6}}, "k is 6"),
        ({"attributes": {"k": 0}}, "k is 0"),
    ],
    ids=str,
)
def test_fails_the_session(brolly, form, reason):
    with raises(reason):
        brolly.open(build(Mixture(**form))[1], fallback=True)


@pytest.mark.parametrize(
    ("form", "misread"),
    [
        ({}, None),
        ({"shuffled": True, "inner": 64}, "laid out for CUDA"),
        ({"attributes": {"normalize_routing_weights": 0}}, "normalize_routing_weights"),
    ],
    ids=str,
)
def test_is_declined_only_if_the_cpu_provider_reads_it_right(brolly, form, misread):
    graph, _ = build(Mixture(**form), np.float32)
    scales = graph.constants.pop(1)
    graph.input(np.zeros(scales.dims, np.float32), list(scales.dims), scales.name)
    model = graph.model(graph.nodes[0].output[0])
    if misread:
        with raises(f"not a constant.*misreads.*{misread}"):
            brolly.open(model, fallback=True)
    else:
        assert assignment(brolly.open(model, fallback=True)) == ([], ["QMoE"])
