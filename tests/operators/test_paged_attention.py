"""PagedAttention and PackedMultiHeadAttention, for which ONNX Runtime's CPU has no kernel."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

from support import reference
from support.attention import Attention, Coding, run_in_place
from support.compare import FLOATS, assert_close
from support.graph import Graph
from support.paged import CACHES, Paged
from support.provider import raises, require_schema

BATCHES = {
    "decode": {"counts": (1, 1, 0, 1), "past": (150, 0, 7, 32)},
    "drafts": {"counts": (3, 1, 2), "past": (47, 16, 1)},
    "mixed": {"counts": (1, 70, 0, 1, 5), "past": (90, 0, 0, 15, 30)},
}
FEATURES = {
    "plain": {"bounded": False},
    "everything": {
        "features": {
            "packed": True,
            "rotary_width": 32,
            "head_sink": True,
            "head_norms": True,
            "attributes": {"local_window_size": 21, "softcap": 3.0, "rotary_interleaved": 1},
        }
    },
    "slots": {"slots": True, "block": 256, "features": {"head_size": 128, "rotary_width": 128}},
    "bidirectional": {"features": {"attributes": {"causal": 0, "scale": 0.3}}},
    "bfloat16": {"features": {"dtype": bfloat16, "rotary_width": 64}},
    "many_heads": {"features": {"heads": 9, "kv_heads": 1, "head_size": 32}},
    "odd_heads": {"features": {"heads": 2, "kv_heads": 2, "head_size": 12}},
    **{
        name: {"features": {"coding": Coding(name), "rotary_width": 64}}
        for name in ("int8", "int4", "fp8")
    },
}
each_batch = pytest.mark.parametrize("batch", BATCHES.values(), ids=BATCHES)


@pytest.fixture(autouse=True)
def newest_schema():
    require_schema("PagedAttention", "attention_metadata")


@each_batch
@pytest.mark.parametrize("feature", FEATURES.values(), ids=FEATURES)
def test_feature(brolly, batch, feature):
    Paged(**batch, **feature).check(brolly)


@pytest.mark.parametrize("head_size", [256, 512])
def test_wide_heads(brolly, head_size):
    features = {"heads": 2, "kv_heads": 1, "head_size": head_size}
    for counts in (1, 1), (20, 1):
        Paged(counts, (3, 40), features=features).check(brolly)


def test_each_sequence_gets_what_the_cpu_providers_group_query_attention_gives(brolly):
    paged = Paged(**BATCHES["mixed"], features={"rotary_width": 64})
    result = paged.run(brolly, brolly.session(paged.model()))[0]
    whole = paged.case.arrays
    for index, rows in enumerate(np.split(result, paged.arrays["offsets"][1:-1])):
        if len(rows):
            past = paged.past[index]
            alone = Attention(tokens=len(rows), past=(past,), rotary_width=64)
            alone.arrays |= {name: whole[name] for name in ("cos", "sin")}
            alone.arrays |= {x: whole[x][[index], : len(rows)] for x in ("query", "key", "value")}
            alone.arrays |= {x: whole[x][[index], :, :past] for x in ("past_key", "past_value")}
            assert_close(rows, reference.run(alone.model(), alone.graph.feeds)[0][0])


@each_batch
def test_blocks_behind_the_window_are_never_looked_at(brolly, batch):
    paged = Paged(**batch, features={"attributes": {"local_window_size": 9}})
    for row, past in zip(paged.arrays["block_table"], paged.past, strict=True):
        row[: max(past - 8, 0) // paged.block] = -1
    paged.check(brolly)


def test_a_slot_of_minus_one_leaves_the_cache_as_it_is(brolly):
    paged = Paged((2, 1), (20, 3), slots=True)
    session = brolly.session(paged.model())
    first = paged.run(brolly, session)
    changes = dict(zip(CACHES.values(), first[1:], strict=True))
    changes |= {"slots": np.full(3, -1, np.int32), "key": paged.arrays["value"]}
    paged.compare(paged.run(brolly, session, **changes))


@pytest.mark.parametrize("outputs", [1, 3])
def test_decode_updates_the_callers_cache_and_replays(brolly, outputs):
    paged = Paged(**BATCHES["decode"], features={"rotary_width": 64})
    session, feeds = brolly.session(paged.model(outputs)), paged.graph.feeds
    caches = {name: brolly.to_device(feeds[name]) for name in CACHES.values()}
    for _ in range(3):
        result = run_in_place(brolly, session, feeds, caches)[0]
    paged.compare([result, *(cache.numpy() for cache in caches.values())])
    feeds |= {"past_lengths": feeds["past_lengths"] + 1, "metadata": feeds["metadata"] + [0, 1, 1]}
    feeds["metadata"] = feeds["metadata"].astype(np.int32)
    with brolly.counting() as rise:
        run_in_place(brolly, session, feeds, caches)
    assert rise["launches"] == (2 if brolly.backend == "cpu" else 1)
    assert rise["graph.builds"] == 0


@pytest.mark.parametrize("counts", [(1, 1), (1, 40)], ids=["decode", "prefill"])
def test_bad_input_is_named(brolly, counts):
    paged = Paged(counts, (20, 3))
    session, tokens = paged.check(brolly), sum(counts)

    def changed(name, index, value):
        array = paged.arrays[name].copy()
        array[index] = value
        return {name: array}

    blocks = len(paged.arrays["key_cache"])
    for changes, cause in [
        *((changed("block_table", (0, 0), x), f"block_table holds {x}") for x in (-1, blocks)),
        (changed("block_table", (0, 1), 2**31 - 1), "block_table holds"),
        *((changed("past_lengths", 1, x), f"past length of {x}") for x in (-1, 2**31 - 1)),
        *(
            (changed("offsets", index, x), f"cumulative_sequence_length holds {x}")
            for index, x in [
                (0, 1),
                (1, -(2**31)),
                (1, 2**31 - 1),
                (2, tokens - 1),
                (2, tokens + 1),
            ]
        ),
        (changed("offsets", 1, 0) | changed("metadata", 0, 1), f"{tokens} new tokens"),
        (changed("metadata", 1, -1), "attention_metadata"),
        ({"past_lengths": np.zeros(3, np.int32)}, "past_seqlens"),
        ({"block_table": np.zeros((2, 0), np.int32)}, "block_table"),
        ({"key_cache": paged.arrays["key_cache"][:, :12]}, "key_cache"),
        ({"value_cache": paged.arrays["value_cache"][1:]}, "value_cache"),
    ]:
        with raises(f"node0.*{cause}"):
            paged.run(brolly, session, **changes)
    paged.compare(paged.run(brolly, session))


@pytest.mark.parametrize("slot", [-2, 80, 2**31 - 1])
def test_bad_slot_is_named(brolly, slot):
    paged = Paged((1, 1), (20, 3), slots=True)
    with raises(f"node0.*slot_mapping holds {slot}"):
        paged.run(brolly, brolly.session(paged.model()), slots=np.array([0, slot], np.int32))


def test_rotary_on_a_part_further_in_is_declined(brolly, capfd):
    assert "rotary_offset" in brolly.refusal(Paged((1,), (3,)).model(rotary_offset=8), capfd)


def packed_attention(dtype, lengths, size, value_size, *, packed=False, biased=False):
    """The graph, its result, and what numpy makes of it."""
    graph, heads, tokens, longest = Graph(dtype), 3, sum(lengths), max(lengths)
    qkv = [graph.random(tokens, heads, width) for width in (size, size, value_size)]
    operands = [graph.input(x.reshape(tokens, -1)) for x in qkv if not packed]
    if packed:
        operands = [graph.input(np.stack(qkv, 2), ["tokens", heads, 3, size]), None, None]
    biases = [graph.random(*x.shape[1:]) * biased for x in qkv]
    scores_bias = graph.random(len(lengths), 1, longest, longest) * biased
    offsets = np.cumsum([0, *lengths], dtype=np.int32)
    result = graph.node(
        "PackedMultiHeadAttention",
        *operands,
        np.concatenate(biases, axis=None) if biased else None,
        graph.input(np.zeros((len(lengths), longest), np.int32), ["batch", "length"], "padded"),
        graph.input(offsets, name="offsets"),
        graph.input(scores_bias) if biased else None,
        num_heads=heads,
    )
    expected = []
    for index, (start, length) in enumerate(zip(offsets, lengths, strict=False)):
        q, k, v = (
            (x[start : start + length].astype(np.float64) + bias).swapaxes(0, 1)
            for x, bias in zip(qkv, biases, strict=True)
        )
        weights = np.exp(q @ k.swapaxes(1, 2) / size**0.5 + scores_bias[index, :, :length, :length])
        mixed = weights / weights.sum(-1, keepdims=True) @ v
        expected.append(mixed.swapaxes(0, 1).reshape(length, heads * value_size))
    return graph, result, np.concatenate(expected)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("lengths", "size", "value_size", "form"),
    [
        ((1, 140, 0, 30), 72, 72, {}),
        ((5, 2, 7), 64, 64, {"packed": True}),
        ((40, 9), 32, 16, {"biased": True}),
        ((33, 70), 20, 20, {}),
    ],
    ids=["ragged", "packed", "biased", "odd_heads"],
)
def test_packed_multi_head_attention(brolly, dtype, lengths, size, value_size, form):
    graph, result, expected = packed_attention(dtype, lengths, size, value_size, **form)
    session = graph.check(brolly, result, expected=[expected])
    offsets = graph.feeds["offsets"].copy()
    offsets[1] = 1000
    with raises("node0.*cumulative_sequence_length holds 1000"):
        brolly.run(session, graph.feeds | {"offsets": offsets})
