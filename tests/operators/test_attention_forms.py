"""GroupQueryAttention over borrowed, quantised and sliding caches, and with padded chunks."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

from support import reference
from support.attention import Attention, Coding, run_in_place
from support.compare import assert_close
from support.provider import raises, require_schema

BIDIRECTIONAL = {"attributes": {"causal": 0}}
FORMS = {
    "borrowed_decode": {"borrowed": True, "past": (70, 3), "capacity": 80, "rotary_width": 64},
    "borrowed_prompt": {"borrowed": True, "tokens": 19, "attributes": {"local_window_size": 7}},
    "borrowed_further": {"borrowed": True, "tokens": 5, "past": (30,), "rotary_width": 32},
    "counted_chunks": {
        "counted": True,
        "tokens": 20,
        "past": (0, 41, 9, 3),
        "real_tokens": (7, 20, 0, 1),
        "capacity": 70,
        "rotary_width": 64,
    },
    "counted_decode": {"counted": True, "past": (9, 70), "real_tokens": (0, 1), "capacity": 71},
    "counted_positions": {
        "counted": True,
        "tokens": 4,
        "past": (0, 0),
        "real_tokens": (3, 4),
        "capacity": 4,
        "rotary_width": 64,
        "position_ids": True,
    },
    "bidirectional_prompts": {
        "tokens": 21,
        "past": (0, 0),
        "real_tokens": (21, 6),
        **BIDIRECTIONAL,
    },
    "bidirectional_further": {"tokens": 3, "past": (30,), "capacity": 40, **BIDIRECTIONAL},
}
CODINGS = [
    Coding("int8"),
    Coding("int4", ("PER_CHANNEL", "PER_TENSOR")),
    Coding("fp8", ("PER_CHANNEL", "PER_CHANNEL")),
]
each_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


@pytest.fixture(autouse=True)
def newest_schema():
    require_schema("GroupQueryAttention", "query_seqlens")


@pytest.mark.only_on("cpu")
@pytest.mark.parametrize(
    "form",
    [
        *FORMS.values(),
        {"past": (9,), "coding": Coding("int8", ("PER_TENSOR",) * 2)},
        {"past": (9,), "coding": Coding("int4", ("PER_CHANNEL",) * 2)},
    ],
    ids=[*FORMS, "int8", "int4"],
)
def test_numpy_reference_agrees_with_the_cpu_provider(form):
    case = Attention(np.float32, **form)
    model = case.model()
    feeds = {name: np.asarray(np.nan_to_num(array)) for name, array in case.graph.feeds.items()}
    case.compare(reference.run(model, feeds))


@each_form
@pytest.mark.parametrize(
    ("dtype", "shared"), [(np.float16, True), (np.float32, False), (bfloat16, False)]
)
def test_form(brolly, form, dtype, shared):
    form = {"capacity": max(form.get("past", (0,))) + form.get("tokens", 1)} | form
    Attention(dtype, **form, shared=shared).check(brolly)


def test_padding_gives_zeros(brolly):
    case = Attention(**FORMS["counted_chunks"])
    result = case.run(brolly, brolly.session(case.model()))[0]
    for rows, real in zip(result, case.real_tokens, strict=True):
        assert not rows[real:].any()


def test_a_borrowed_cache_is_read_where_it_lies(brolly):
    case = Attention(borrowed=True, past=(40,))
    session = brolly.session(case.model(outputs=1))
    with brolly.counting() as rise:
        [result] = case.run(brolly, session)
    assert rise["launches"] == 1
    case.compare_sequence(0, result[0], [case.arrays[f"past_{x}"][0] for x in ("key", "value")])


@pytest.mark.parametrize("coding", CODINGS, ids=str)
@pytest.mark.parametrize(
    ("dtype", "phase"),
    [
        (np.float16, {"past": (70, 2), "capacity": 80}),
        (np.float16, {"tokens": 37, "past": (11,), "head_size": 128}),
        (np.float32, {"past": (40,), "head_size": 72}),
        (np.float32, {"tokens": 19}),
        (bfloat16, {"tokens": 2, "past": (20,), "borrowed": True}),
    ],
    ids=["decode", "further_prompt", "decode_fp32", "prompt_fp32", "borrowed_bf16"],
)
def test_quantised_cache(brolly, coding, dtype, phase):
    Attention(dtype, **phase, coding=coding, rotary_width=48).check(brolly)


def test_nan_stays_nan_in_an_fp8_cache(brolly):
    case = Attention(past=(3,), coding=Coding("fp8"))
    case.arrays["value"][0, 0, 5] = np.nan
    result = case.run(brolly, brolly.session(case.model()))[0]
    assert np.flatnonzero(np.isnan(result)).tolist() == [5, 64 + 5]


def held_slots(length, capacity, window):
    return (
        length if length <= capacity else capacity - (capacity - length) % (capacity - window + 1)
    )


@pytest.mark.parametrize("coding", [None, CODINGS[1]], ids=str)
@pytest.mark.parametrize("capacity", [5, 9])
def test_sliding_cache_in_place(brolly, capacity, coding):
    """Two sequences advance at their own pace, by steps that fit beside the window or do not."""
    window, session, lengths = 5, None, np.zeros(2, int)
    attributes = {"local_window_size": window, "sliding_window_cache": 1}
    for counts in (3, 1), (1, 1), (4, 0), (1, 4), (1, 1), (2, 12), (5, 3), (1, 0):
        sizes = {"tokens": max(counts), "past": tuple(lengths), "real_tokens": counts}
        case = Attention(**sizes, counted=True, coding=coding, attributes=attributes, head_size=16)
        case.arrays["total_sequence_length"] = np.array(30, np.int32)
        if coding:
            case.arrays |= {
                "k_scale": np.full((2, 1, 16), 0.3, "f"),
                "v_scale": np.full(1, 0.4, "f"),
            }
        model = case.model()
        session = session or brolly.session(model)
        caches = {}
        for name in "past_key", "past_value":
            whole = case.arrays[name]
            cache = np.zeros((2, 2, capacity, whole.shape[3]), whole.dtype)
            for sequence, length in enumerate(lengths):
                held = held_slots(length, capacity, window)
                cache[sequence, :, :held] = whole[sequence, :, length - held : length]
            caches[name] = brolly.to_device(cache)
        result, *presents = run_in_place(brolly, session, case.graph.feeds, caches)
        lengths += counts
        for sequence, length in enumerate(lengths):
            live = [x[sequence, :, : held_slots(length, capacity, window)] for x in presents]
            case.compare_sequence(sequence, result[sequence, : counts[sequence]], live)


def test_a_sliding_cache_with_room_is_not_copied(brolly):
    attributes = {"local_window_size": 5, "sliding_window_cache": 1}
    case = Attention(past=(7,), capacity=12, shared=True, attributes=attributes)
    _, keys, _ = case.run(brolly, brolly.session(case.model()))
    # A copy would have cleared the dead slots.
    assert np.isnan(keys[:, :, 8:]).all()
    assert_close(keys[0, :, :8], case.live_cache("key", 0))


@pytest.mark.parametrize(
    ("form", "changes", "cause"),
    [
        ("counted_decode", {"query_seqlens": [2, 1]}, "2 new tokens"),
        ("counted_decode", {"query_seqlens": [0, -1]}, "-1 new tokens"),
        ("counted_decode", {"query_seqlens": [1]}, "query_seqlens"),
        ("counted_chunks", {"seqlens_k": [6, 70, 8, 3]}, "length"),
        ("borrowed_decode", {"seqlens_k": [80, 3]}, "length"),
        ("borrowed_decode", {"total_sequence_length": 81}, "cannot grow"),
    ],
)
def test_bad_input_is_named(brolly, form, changes, cause):
    case = Attention(**FORMS[form])
    session = case.check(brolly)
    with raises(f"node0.*{cause}"):
        case.run(brolly, session, **{k: np.array(v, np.int32) for k, v in changes.items()})


@pytest.mark.parametrize("head_size", [64, 128, 200])
@pytest.mark.parametrize("size", [1e-30, 1.0, 1e30])
def test_float32_keeps_its_range_and_precision(brolly, head_size, size):
    case = Attention(np.float32, tokens=70, past=(9,), heads=2, kv_heads=1, head_size=head_size)
    for name in "key", "value", "past_key", "past_value":
        case.arrays[name] *= np.float32(size)
    case.arrays["query"] /= np.float32(size)
    result = case.run(brolly, brolly.session(case.model()))[0]
    expected = case.attend(0, case.live_cache("key", 0), case.live_cache("value", 0))
    assert_close(result[0] / np.float32(size), expected / size, 3e-5)


def test_an_infinite_value_in_float32_spoils_only_its_channel(brolly):
    case = Attention(np.float32, tokens=70, past=(9,), heads=2, kv_heads=1)
    case.arrays["past_value"][0, 0, 2, 5] = -np.inf
    result = case.run(brolly, brolly.session(case.model()))[0].reshape(-1, 64)
    assert (result[:, 5] == -np.inf).all()
    assert np.isfinite(np.delete(result, 5, 1)).all()
