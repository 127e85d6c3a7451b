"""GroupQueryAttention with each of its inputs and attributes, and RotaryEmbedding."""

import numpy as np
import pytest

from support import reference
from support.attention import Attention, rotary_tables
from support.compare import FLOATS, assert_close
from support.graph import Graph
from support.provider import raises, require_schema

PHASES = {
    "prompt": {"tokens": 19},
    "decode": {"tokens": 1, "past": (70,), "capacity": 80, "shared": True},
    "further_prompt": {"tokens": 5, "past": (30,)},
}
FEATURES = {
    "plain": {},
    "packed_rotary": {"packed": True, "rotary_width": 64},
    "partial_rotary": {"rotary_width": 48},
    "interleaved": {"rotary_width": 32, "attributes": {"rotary_interleaved": 1}},
    "position_ids": {"rotary_width": 64, "position_ids": True},
    "scale_softcap": {"attributes": {"scale": 0.4, "softcap": 2.5}},
    "window": {"attributes": {"local_window_size": 7}},
    "bias": {"bias": (1, 4)},
    "head_sink": {"head_sink": True},
    "smooth_softmax": {"attributes": {"smooth_softmax": 1}},
}
each_phase = pytest.mark.parametrize("phase", PHASES.values(), ids=PHASES)
each_feature = pytest.mark.parametrize("feature", FEATURES.values(), ids=FEATURES)
each_float = pytest.mark.parametrize("dtype", FLOATS)


@pytest.mark.only_on("cpu")
@each_phase
@each_feature
def test_numpy_reference_agrees_with_the_cpu_provider(phase, feature):
    case = Attention(np.float32, **phase, **feature)
    case.compare(reference.run(case.model(), case.graph.feeds))


@each_float
@each_phase
@each_feature
def test_feature(brolly, dtype, phase, feature):
    Attention(dtype, **phase, **feature).check(brolly)


@each_float
@each_phase
def test_all_features_at_once(brolly, dtype, phase):
    require_schema("GroupQueryAttention", "q_norm_weight")
    attributes = {"softcap": 3.0, "local_window_size": 11, "qk_norm_epsilon": 0.25}
    features = {"rotary_width": 32, "bias": (1, 1), "head_sink": True, "head_norms": True}
    Attention(dtype, **phase, **features, packed=True, attributes=attributes).check(brolly)


@each_phase
@pytest.mark.parametrize("head_size", [2, 6, 24, 80, 96, 128, 256, 320])
def test_head_size(brolly, phase, head_size):
    Attention(**phase, heads=2, kv_heads=1, head_size=head_size, rotary_width=head_size).check(
        brolly
    )


@each_phase
@pytest.mark.parametrize(("heads", "kv_heads"), [(1, 1), (3, 3), (6, 2), (7, 1), (18, 1)])
def test_head_grouping(brolly, phase, heads, kv_heads):
    Attention(**phase, heads=heads, kv_heads=kv_heads).check(brolly)


@each_float
@pytest.mark.parametrize("shared", [False, True], ids=["copied", "shared"])
@pytest.mark.parametrize(
    "batch",
    [
        {"tokens": 9, "past": (0, 0, 0), "real_tokens": (9, 1, 4)},
        {"tokens": 1, "past": (33, 0, 7)},
        {"tokens": 4, "past": (2, 35)},
    ],
    ids=["right_padded_prompts", "decode", "further_prompts"],
)
def test_sequences_of_unequal_length(brolly, dtype, shared, batch):
    Attention(dtype, **batch, capacity=41, shared=shared, packed=True, rotary_width=64).check(
        brolly
    )


@pytest.mark.parametrize("bias", [(1, 1), (2, 1), (2, 4)])
def test_bias_broadcasts(brolly, bias):
    Attention(tokens=3, past=(6, 6), bias=bias).check(brolly)


@each_float
def test_bias_that_masks_whole_tiles_of_keys(brolly, dtype):
    # Left padding is expressed this way.
    case = Attention(dtype, tokens=2, past=(150,), bias=(1, 1))
    case.arrays["attention_bias"][..., :140] = -np.inf
    case.check(brolly)


@each_float
def test_scores_too_large_for_exp(brolly, dtype):
    Attention(dtype, tokens=5, past=(40,), attributes={"scale": 4.0}).check(brolly)


@pytest.mark.parametrize("head_size", [64, 128])
@pytest.mark.parametrize("window", [-1, 100])
@pytest.mark.parametrize(("tokens", "past"), [(150, 0), (1, 700), (70, 190)])
def test_many_tiles(brolly, head_size, window, tokens, past):
    sizes = {"heads": 2, "kv_heads": 1, "head_size": head_size, "capacity": 777, "shared": True}
    attributes = {"local_window_size": window}
    Attention(tokens=tokens, past=(past,), **sizes, attributes=attributes).check(brolly)


@pytest.mark.only_on("cpu", "real")
@pytest.mark.parametrize(("tokens", "past"), [(600, 0), (1, 9000), (130, 2100)])
def test_long_sequences(brolly, tokens, past):
    sizes = {"heads": 8, "kv_heads": 2, "head_size": 128, "rotary_width": 128}
    Attention(tokens=tokens, past=(past,), **sizes, capacity=9100, shared=True).check(brolly)


def test_window_of_three_sees_three_keys(brolly):
    case = Attention(past=(9,), heads=1, kv_heads=1, attributes={"local_window_size": 3})
    # Equal scores and one-hot values make the result the attention weights themselves.
    one_hot = np.eye(10, 64, dtype=np.float16)
    case.arrays["query"][:] = 0
    case.arrays["past_value"][0, 0], case.arrays["value"][0] = one_hot[:9], one_hot[9]
    result = case.run(brolly, brolly.session(case.model()))[0]
    assert_close(result[0, 0], one_hot[7:].sum(axis=0) / 3)


def test_lengths_with_a_trailing_dimension(brolly):
    case = Attention(past=(5, 2))
    case.arrays["seqlens_k"] = case.arrays["seqlens_k"][:, None]
    case.arrays["total_sequence_length"] = case.arrays["total_sequence_length"][None]
    case.check(brolly)


def test_no_past_inputs(brolly):
    case = Attention(tokens=6)
    past = {name: case.arrays.pop(name) for name in ("past_key", "past_value")}
    session = brolly.session(case.model())
    case.arrays |= past
    case.compare(case.run(brolly, session))


@pytest.mark.parametrize(("capacity", "steps"), [(5, (3, 1, 1, 1, 9, 2)), (8, (7, 1, 1, 3, 14, 1))])
def test_cache_that_holds_only_the_window(brolly, capacity, steps):
    require_schema("GroupQueryAttention", "sliding_window_cache")
    attributes = {"local_window_size": 5, "sliding_window_cache": 1}
    case = Attention(np.float32, capacity=capacity, rotary_width=64, attributes=attributes)
    model = case.model()
    session, expected_session = brolly.session(model), reference.session(model)
    caches = {name: case.arrays[name] for name in ("past_key", "past_value")}
    expected_caches = {name: cache[:, :, :0] for name, cache in caches.items()}
    total, eviction = 0, capacity - 5 + 1
    for tokens in steps:
        total += tokens
        feeds = Attention(np.float32, tokens=tokens, past=(total - tokens,)).arrays
        result, *presents = brolly.run(session, feeds | caches)
        expected, *expected_presents = expected_session.run(None, feeds | expected_caches)
        assert_close(result, expected)
        kept = total if total <= capacity else capacity - (capacity - total) % eviction
        for present, full in zip(presents, expected_presents, strict=True):
            assert_close(present[:, :, :kept], full[:, :, -kept:], what=f"cache of {total}")
        caches = dict(zip(caches, presents, strict=True))
        expected_caches = dict(zip(caches, expected_presents, strict=True))


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("seqlens_k", np.array([8], np.int32), "length|seqlens_k"),
        ("seqlens_k", np.array([-2], np.int32), "length|seqlens_k"),
        ("seqlens_k", np.array([2**31 - 1], np.int32), "length|seqlens_k"),
        ("seqlens_k", np.array([3, 3], np.int32), "seqlens_k"),
        ("total_sequence_length", np.array(-1, np.int32), "total"),
        ("position_ids", np.array([[1000]]), "position"),
        ("position_ids", np.array([[-1]]), "position"),
        ("position_ids", np.zeros((1, 0), np.int64), "position"),
        ("attention_bias", np.zeros((1, 1, 1, 2), np.float16), "bias|length"),
        ("attention_bias", np.zeros((1, 3, 1, 6), np.float16), "bias"),
        ("key", np.zeros((1, 2, 128), np.float16), "key"),
    ],
)
def test_bad_input_is_named(brolly, name, value, cause):
    case = Attention(past=(5,), rotary_width=64, position_ids=True, bias=(1, 1))
    session = case.check(brolly)
    with raises(cause):
        case.run(brolly, session, **{name: value})
    case.compare(case.run(brolly, session))


@each_float
@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(
    ("shape", "width", "attributes"),
    [
        ((2, 5, 96), 32, {}),
        ((2, 5, 96), 16, {"num_heads": 3, "rotary_embedding_dim": 16}),
        ((2, 3, 5, 32), 32, {}),
    ],
    ids=["whole", "partial", "heads_first"],
)
@pytest.mark.parametrize("positions", [(2, 5), (1,)], ids=["each", "offset"])
def test_rotary_embedding(brolly, dtype, interleaved, shape, width, attributes, positions):
    graph = Graph(dtype)
    operands = graph.random_input(*shape), graph.input(graph.rng.integers(0, 20, positions))
    tables = rotary_tables(graph, 30, width)
    result = graph.node(
        "RotaryEmbedding", *operands, *tables, interleaved=interleaved, **attributes
    )
    graph.check(brolly, result)


@pytest.mark.parametrize("seed", range(24))
def test_random_combination(brolly, seed):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    past = tuple(rng.integers(0, 140, pick(1, 1, 3)))
    tokens, kv_heads, head_size = pick(1, 1, 2, 17, 66), pick(1, 2), pick(16, 40, 64, 64, 128)
    Attention(
        dtype=pick(np.float16, np.float16, np.float32),
        tokens=tokens,
        past=past,
        capacity=max(past) + tokens + pick(0, 1, 70),
        shared=pick(False, True),
        heads=kv_heads * pick(1, 3, 4),
        kv_heads=kv_heads,
        head_size=head_size,
        packed=pick(False, True),
        rotary_width=pick(0, 10, head_size),
        bias=pick(None, None, (1, 1)),
        head_sink=pick(False, True),
        attributes={
            "local_window_size": pick(-1, -1, 1, 33, 64),
            "softcap": pick(0.0, 0.0, 2.0),
            "rotary_interleaved": pick(0, 1),
        },
    ).check(brolly)
