"""Threads, sessions and devices do not disturb one another."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.decoder import (
    LLAMA,
    Conversation,
    Decoder,
    GrowingCache,
    SharedCache,
    fixture_path,
    open_fixture,
)
from support.provider import raises

DECODE_STEPS = 3


def in_threads(*tasks):
    start = threading.Barrier(len(tasks))

    def run(task):
        start.wait()
        task()

    with ThreadPoolExecutor(len(tasks)) as pool:
        list(pool.map(run, tasks, timeout=120))


def converse(cache, seed):
    conversation = Conversation(cache, seed=seed)
    for count in (2 + seed, *[1] * DECODE_STEPS):
        conversation.step(count)
    conversation.compare_caches()


def test_one_session_on_four_threads(brolly):
    loaded = (brolly, *open_fixture(brolly, LLAMA))
    with brolly.computing(4 * (1 + DECODE_STEPS)):
        in_threads(
            lambda: converse(SharedCache(*loaded), 0),
            lambda: converse(SharedCache(*loaded), 1),
            lambda: converse(GrowingCache(*loaded), 2),
            lambda: converse(GrowingCache(*loaded), 3),
        )


def test_an_error_reaches_only_the_thread_that_caused_it(brolly):
    loaded = (brolly, *open_fixture(brolly, LLAMA))

    def fail_repeatedly():
        cache = GrowingCache(*loaded)
        feeds = Conversation(cache).next_feeds([1])
        feeds["input_ids"][:] = 12345
        for _ in range(DECODE_STEPS):
            with raises("12345"):
                cache.run(feeds)

    in_threads(fail_repeatedly, lambda: converse(SharedCache(*loaded), 0))


def open_and_converse(brolly, name, device):
    decoder = Decoder(fixture_path(name))
    session = brolly.session(decoder.path, device=device)
    converse(SharedCache(brolly, decoder, session, device=device), device)


def check_two_sessions(brolly, second_device):
    with brolly.computing(2 * (1 + DECODE_STEPS)):
        in_threads(
            lambda: open_and_converse(brolly, LLAMA, 0),
            lambda: open_and_converse(brolly, "qwen2-cuda-fp16", second_device),
        )


def test_two_sessions_created_and_run_on_two_threads(brolly):
    check_two_sessions(brolly, second_device=0)


@pytest.mark.only_on("fake")
@pytest.mark.own_process(FAKE_GPU_COUNT="2")
def test_each_session_stays_on_its_gpu(brolly):
    # A fake GPU refuses to run a kernel on the memory of another.
    assert [device.ep_metadata["device_id"] for device in brolly.devices] == ["0", "1"]
    check_two_sessions(brolly, second_device=1)


def test_a_session_outlives_another_of_the_same_model(brolly):
    decoder, first = open_fixture(brolly, LLAMA)
    conversation = Conversation(SharedCache(brolly, decoder, first))
    conversation.check(brolly, 4, 1)
    # The cache belongs to the application, so a new session can go on with it.
    conversation.cache.session = brolly.session(decoder.path)
    del first
    conversation.check(brolly, 1, 1)


@pytest.mark.only_on("fake")
def test_a_gpu_that_onnx_runtime_did_not_find_is_offered(brolly):
    # No hardware list knows a fake GPU, just as none knows the GPU under WSL.
    assert brolly.devices[0].device.type.name == "GPU"
