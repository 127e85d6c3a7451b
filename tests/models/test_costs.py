"""What makes decoding fast, pinned by counters instead of clocks."""

import numpy as np
import pytest

from support.decoder import LLAMA, Conversation, SharedCache, fixture_path, open_fixture

STEPS = 6


def count_steady_decode(brolly, name, mask_width=None):
    cache = SharedCache(brolly, *open_fixture(brolly, name), capacity=40)
    conversation = Conversation(cache, mask_width=mask_width)
    conversation.check(brolly, 3, 1, 1, 1)
    with brolly.computing(STEPS) as rise:
        for _ in range(STEPS):
            conversation.step(1)
    return cache.decoder, rise


@pytest.mark.parametrize("mask_width", [None, 40], ids=["growing_mask", "fixed_mask"])
@pytest.mark.parametrize("name", [LLAMA, "phi4-cuda-int4-tuned", "gemma2-cuda-int4-tuned"])
def test_steady_decode_builds_allocates_and_copies_nothing(brolly, name, mask_width):
    decoder, rise = count_steady_decode(brolly, name, mask_width)
    assert rise["driver_allocations"] == 0
    assert rise["graph.builds"] == 0
    assert rise["weight_bytes_loaded"] == 0
    if brolly.backend != "cpu":
        assert rise["graph.replays"] == STEPS
        assert rise["bytes_to_host"] == STEPS * decoder.vocabulary * decoder.dtype.itemsize
        assert rise["bytes_to_device"] <= STEPS * (1 + 40) * 8  # a token and the mask


@pytest.mark.only_on("cuda")
def test_a_llama_layer_takes_at_most_five_launches(brolly):
    _, two_layers = count_steady_decode(brolly, LLAMA)
    _, three_layers = count_steady_decode(brolly, f"{LLAMA}_deeper")
    assert 0 < three_layers["launches"] - two_layers["launches"] <= 5 * STEPS


@pytest.mark.only_on("cuda")
def test_so_does_a_gemma_layer_with_its_four_norms(brolly):
    _, rise = count_steady_decode(brolly, "gemma3-cuda-int4-tuned")
    layers, before_and_after = 6, 9
    assert rise["launches"] <= (5 * layers + before_and_after) * STEPS


@pytest.mark.parametrize("name", [LLAMA, "qwen3-cuda-int4"], ids=["untied", "tied"])
def test_weights_are_loaded_once(brolly, name):
    with brolly.counting() as rise:
        open_fixture(brolly, name)
    file_size = fixture_path(name).with_suffix(".onnx.data").stat().st_size
    assert 0.9 * file_size <= rise["weight_bytes_loaded"] <= 1.02 * file_size


def test_repeating_a_step_gives_identical_logits(brolly):
    cache = SharedCache(brolly, *open_fixture(brolly, LLAMA))
    conversation = Conversation(cache)
    conversation.check(brolly, 9)
    feeds = conversation.next_feeds([1])
    first = cache.run(feeds)
    for _ in range(4 if brolly.is_fake else 200):
        np.testing.assert_array_equal(cache.run(feeds), first)
