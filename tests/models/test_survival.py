"""A long-lived process: its memory stays flat, and it outlives a full device."""

import gc
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from support import reference
from support.compare import assert_close
from support.decoder import LLAMA, Conversation, SharedCache, open_fixture
from support.graph import Graph
from support.memory import device_tensor, heap_bytes
from support.provider import raises

THREADS = 8
PHASES = 10
WARM_PHASES = 2
OUT_OF_MEMORY = "memory|allocat"


class Products:
    """Thousands of shapes. Rows are independent, so one reference serves them all."""

    def __init__(self, brolly):
        graph = Graph(np.float16)
        self.x = graph.random(64, 48, 32)
        hidden = graph.node("MatMul", graph.input(self.x, name="x"), graph.random(32, 32) / 4)
        model = graph.model(graph.node("Softmax", graph.node("Add", hidden, "x")))
        [self.expected] = reference.run(model, graph.feeds)
        self.session = brolly.session(model)

    def run(self, rng, largest):
        batch, rows = self.x.shape[:2] if largest else rng.integers(1, self.x.shape[:2])
        [actual] = self.session.run(None, {"x": self.x[:batch, :rows].copy()})
        assert_close(actual, self.expected[:batch, :rows])


class Prompts:
    """A decoder on prompts of every length up to 20."""

    def __init__(self, brolly):
        decoder, self.session = open_fixture(brolly, LLAMA)
        tokens = np.random.default_rng(0).integers(0, decoder.vocabulary, (1, 20))
        self.cases = []
        for length in range(1, tokens.shape[1] + 1):
            ids = tokens[:, :length]
            feeds = decoder.feeds(ids, np.ones_like(ids), np.zeros(1, np.int64))
            ours, theirs = (
                feeds | dict.fromkeys(decoder.present_of, decoder.cache(1, 0, 0, dtype))
                for dtype in (decoder.dtype, np.float32)
            )
            self.cases.append((ours, decoder.reference.run(["logits"], theirs)[0]))

    def run(self, rng, largest):
        feeds, expected = self.cases[-1 if largest else rng.integers(len(self.cases))]
        assert_close(self.session.run(["logits"], feeds)[0], expected)


def memory_now(brolly):
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return {
        "heap": heap_bytes(),
        "resident": pages * os.sysconf("SC_PAGE_SIZE"),
        "allocations": brolly.counter("driver_allocations"),
    }


def soak(brolly, runs, threads=THREADS):
    workloads = Products(brolly), Prompts(brolly)
    each = runs // (PHASES * threads)

    def work(seed):
        rng = np.random.default_rng(seed)
        for count in range(each):
            warming = seed < WARM_PHASES * threads and count % 4 < 2
            workloads[count % 2].run(rng, largest=warming)

    samples = []
    with ThreadPoolExecutor(threads) as pool, brolly.computing(runs):
        for phase in range(PHASES):
            list(pool.map(work, range(phase * threads, (phase + 1) * threads)))
            samples.append(memory_now(brolly))
            print(f"after {(phase + 1) * threads * each} runs: {samples[-1]}", flush=True)

    # A new peak of concurrent runs takes one more state, once. A leak shows in every phase.
    limits = {"heap": 8 * each * threads + 16384, "resident": 1 << 19, "allocations": 2}
    for name, limit in limits.items():
        growth = np.diff([sample[name] for sample in samples[WARM_PHASES:]])
        assert np.median(growth) <= limit, f"{name} grows by {growth}"


# A real driver's heap wanders by more than so few runs could leak, so it takes the long test.
@pytest.mark.only_on("cpu")
def test_memory_is_flat_on_eight_threads(brolly):
    soak(brolly, 4000)


@pytest.mark.slow
def test_memory_is_flat_for_long(brolly):
    if brolly.is_fake:
        # Each concurrent run has a state, which records launch graphs for its first 400 runs or
        # so. The fakes are too slow to warm up more than two.
        soak(brolly, 4000, threads=2)
    else:
        soak(brolly, 100_000)


def fill_device(brolly):
    """Tensors that leave no room for another megabyte."""
    tensors = []
    for shift in range(36, 19, -2):
        while (tensor := device_tensor(brolly, 1 << shift)).data_ptr():
            tensors.append(tensor)
    return tensors


@pytest.mark.only_on("cuda", "hip")
@pytest.mark.own_process(FAKE_GPU_MEMORY=str(256 << 20))
def test_a_full_device_is_an_error_until_there_is_room(brolly):
    graph = Graph(np.float32)
    table, indices = graph.random(1 << 12, 1 << 9), np.arange(1 << 12)
    rows = graph.node("Gather", table, graph.input(indices[:2], ["count"], "indices"))
    model = graph.model(rows, graph.node("ReduceMax", graph.node("Neg", rows), keepdims=0))

    def check(session, count):
        found, extreme = brolly.run(session, {"indices": indices[:count]})
        np.testing.assert_array_equal(found, table[:count])
        assert extreme == -table[:count].min()

    session = brolly.session(model)
    check(session, 2)
    conversation = Conversation(SharedCache(brolly, *open_fixture(brolly, LLAMA)))
    conversation.check(brolly, 3, 1)
    hoard = fill_device(brolly)
    for _ in range(2):
        with raises(OUT_OF_MEMORY):
            brolly.session(model)
        with raises(OUT_OF_MEMORY):
            session.run(None, {"indices": indices})
    # The allocator keeps these for reuse, and must give them up for weights and activations.
    del hoard
    check(brolly.session(model), len(indices))
    check(session, len(indices))
    conversation.check(brolly, 1, 5)
