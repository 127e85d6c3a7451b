"""A bad run names its cause, and the conversation goes on as if it had not happened."""

import numpy as np
import pytest

from support.compare import assert_close
from support.decoder import LLAMA, Conversation, GrowingCache, SharedCache, open_fixture
from support.graph import Graph
from support.provider import raises

OUT_OF_MEMORY = "memory|allocat"


def check_recovers(brolly, cache, cause, spoil):
    """`spoil` turns the feeds of a good decoding step into bad ones."""
    conversation = Conversation(cache)
    conversation.check(brolly, 3, 1)
    feeds = conversation.next_feeds([1])
    with raises(cause):
        cache.run(feeds | spoil(feeds))
    conversation.check(brolly, 1, 1)


@pytest.mark.parametrize("token", [200, -201, 1 << 32, -(1 << 63)])
@pytest.mark.parametrize("name", [LLAMA, "smollm2-cpu-fp32", "phi4-cuda-int4-tuned"])
def test_token_out_of_range(brolly, name, token):
    cache = SharedCache(brolly, *open_fixture(brolly, name))
    check_recovers(brolly, cache, f"{token}.*200", lambda _: {"input_ids": np.array([[token]])})


@pytest.mark.parametrize("mask_value", [9, -3, 1 << 28])
def test_length_out_of_range(brolly, mask_value):
    cache = GrowingCache(brolly, *open_fixture(brolly, LLAMA))
    mask = np.full((1, 5), mask_value)
    check_recovers(brolly, cache, "length|seqlens_k", lambda _: {"attention_mask": mask})


def test_full_cache(brolly):
    cache = SharedCache(brolly, *open_fixture(brolly, LLAMA), capacity=6)
    conversation = Conversation(cache)
    conversation.check(brolly, 5, 1)
    with raises("length|shape|capacity"):
        cache.run(conversation.next_feeds([1]))
    Conversation(cache).check(brolly, 4, 1)


def test_sequence_longer_than_the_rotary_tables(brolly):
    cache = SharedCache(brolly, *open_fixture(brolly, LLAMA), capacity=200)
    feeds = {"input_ids": np.array([[7]]), "attention_mask": np.ones((1, 161), np.int64)}
    with raises("160"):
        cache.run(feeds)
    Conversation(cache).check(brolly, 4, 1)


@pytest.mark.parametrize("position", [160, -1, 1 << 40])
def test_position_out_of_range(brolly, position):
    cache = SharedCache(brolly, *open_fixture(brolly, "llama3-dml-int4"))
    check_recovers(brolly, cache, "position", lambda _: {"position_ids": np.array([[position]])})


def test_mask_of_another_batch(brolly):
    cache = SharedCache(brolly, *open_fixture(brolly, LLAMA))
    mask = np.ones((2, 5), np.int64)
    check_recovers(brolly, cache, "batch|seqlens_k", lambda _: {"attention_mask": mask})


@pytest.mark.parametrize(
    "shape", [(2, 1, 0, 64), (1, 1, 0, 32), (1, 1, 3, 64)], ids=["batch", "head_size", "length"]
)
def test_cache_of_another_shape(brolly, shape):
    decoder, session = open_fixture(brolly, LLAMA)
    cache = GrowingCache(brolly, decoder, session)
    cache.caches["past_key_values.1.value"] = np.zeros(shape, decoder.dtype)
    with raises("past|cache"):
        Conversation(cache).step(2)
    Conversation(GrowingCache(brolly, decoder, session)).check(brolly, 2, 1)


@pytest.mark.parametrize(("batch", "tokens"), [(0, 3), (1, 0)])
def test_empty_prompt(brolly, batch, tokens):
    decoder, session = open_fixture(brolly, "llama3-cuda-fp16")
    cache = GrowingCache(brolly, decoder, session, batch)
    empty = np.ones((batch, tokens), np.int64)
    logits = cache.run({"input_ids": empty, "attention_mask": empty})
    assert logits.shape == (batch, tokens, decoder.vocabulary)
    Conversation(GrowingCache(brolly, decoder, session)).check(brolly, 2, 1)


def test_empty_prompt_has_no_last_token(brolly):
    cache = GrowingCache(brolly, *open_fixture(brolly, LLAMA))
    empty = np.ones((1, 0), np.int64)
    check_recovers(brolly, cache, "index|empty|range", lambda _: {"input_ids": empty})


# On the CPU, ONNX Runtime allocates outputs itself.
@pytest.mark.parametrize(
    "huge", [pytest.param("output", marks=pytest.mark.only_on("cuda", "hip")), "intermediate"]
)
def test_run_that_needs_a_terabyte(brolly, huge):
    graph = Graph(np.float32)
    column, row, weight = graph.random(2, 1), graph.random(1 << 14), graph.random(1 << 14, 8)
    value, expected = graph.node("Add", graph.input(column, name="column"), row), column + row
    if huge == "intermediate":
        value, expected = graph.node("MatMul", value, weight), expected @ weight
    session = brolly.session(graph.model(value))
    with raises(OUT_OF_MEMORY):
        session.run(None, {"column": np.zeros((1 << 24, 1), np.float32)})
    assert_close(brolly.run(session, graph.feeds)[0], expected)


@pytest.mark.only_on("fake")
@pytest.mark.own_process(FAKE_GPU_MEMORY=str(48 << 20))
def test_weights_larger_than_the_device(brolly):
    graph = Graph(np.float32)
    table = np.zeros((1 << 14, 1 << 10), np.float32)
    model = graph.model(graph.node("Gather", table, graph.input(np.array([1]))))
    for _ in range(2):
        with raises(OUT_OF_MEMORY):
            brolly.session(model)
    Conversation(SharedCache(brolly, *open_fixture(brolly, LLAMA))).check(brolly, 3, 1)
