"""A GPU that shares the host's memory must not leave a second copy of the weights in it."""

import ctypes
import mmap
import os
import tempfile
from pathlib import Path

import numpy as np
import pytest

from support.compare import assert_close
from support.graph import Graph, save_with_weight_file

pytestmark = [pytest.mark.only_on("hip"), pytest.mark.only_on("fake")]


def cached_share(path):
    view = np.memmap(path, np.uint8, "r")
    pages = np.zeros(-(-view.size // mmap.PAGESIZE), np.uint8)
    address, size = ctypes.c_void_p(view.ctypes.data), ctypes.c_size_t(view.size)
    assert ctypes.CDLL(None).mincore(address, size, ctypes.c_void_p(pages.ctypes.data)) == 0
    return np.mean(pages & 1)


def cached_share_after_loading(brolly, pytestconfig):
    graph = Graph(np.float32)
    weight, activations = graph.random(256, 256), graph.random(1, 256)
    model = graph.model(graph.node("MatMul", graph.input(activations), weight))
    # Beside the library, since the usual temporary folder may have no disk behind it.
    beside = Path(pytestconfig.getoption("--library")).parent
    with tempfile.TemporaryDirectory(dir=beside) as folder:
        path = Path(folder).resolve() / "model.onnx"
        save_with_weight_file(model, path)
        weights = max(path.parent.iterdir(), key=lambda file: file.stat().st_size)
        with weights.open("rb") as file:
            os.fsync(file.fileno())
        assert cached_share(weights) == 1
        (result,) = brolly.run(brolly.session(path), graph.feeds)
        assert_close(result, activations @ weight)
        return cached_share(weights)


@pytest.mark.own_process(FAKE_GPU_ARCH="gfx1151")
def test_an_integrated_gpu_drops_the_file_from_the_cache(brolly, pytestconfig):
    assert cached_share_after_loading(brolly, pytestconfig) == 0


@pytest.mark.own_process(FAKE_GPU_ARCH="gfx942")
def test_a_discrete_gpu_leaves_it_for_the_next_load(brolly, pytestconfig):
    assert cached_share_after_loading(brolly, pytestconfig) == 1
