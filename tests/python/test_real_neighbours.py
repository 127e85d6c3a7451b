"""brolly beside PyTorch and CuPy, on hardware. Their kernels still run when brolly is called."""

import sys

import numpy as np
import onnxruntime as ort
import pytest

import onnxruntime_ep_brolly as package
from support.graph import Graph

pytestmark = [pytest.mark.only_on("real"), pytest.mark.slow]

COUNT = 1 << 20


@pytest.fixture(scope="module")
def negation():
    graph = Graph()
    graph.node("Neg", graph.input(np.zeros(COUNT, np.float32), name="x"))
    graph.nodes[-1].output[0] = "y"
    return graph.model("y").SerializeToString()


@pytest.fixture
def torch():
    import torch

    return torch


def keep_busy(torch):
    """Queues about 100 ms of work on the current stream."""
    square = torch.ones(8192, 8192, device="cuda")
    for _ in range(5):
        square @ square


def bind(session, x, y):
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", package.from_dlpack(x))
    binding.bind_ortvalue_output("y", package.from_dlpack(y))
    return binding


@pytest.mark.parametrize("on_side_stream", [False, True])
def test_pytorchs_queued_work_is_awaited(brolly, torch, negation, on_side_stream):
    session = brolly.session(negation)
    x, y = torch.ones(COUNT, device="cuda"), torch.zeros(COUNT, device="cuda")
    binding = bind(session, x, y)
    session.run_with_iobinding(binding)
    stream = torch.cuda.Stream() if on_side_stream else torch.cuda.default_stream()
    with torch.cuda.stream(stream):
        # The first use of a kernel loads it, which may wait for the device.
        for value in (6, 7):
            keep_busy(torch)
            x.fill_(value)
            assert value == 6 or not stream.query()
            if on_side_stream:
                binding.synchronize_inputs()
            with brolly.computing():
                session.run_with_iobinding(binding)
            assert y.unique().tolist() == [-value]


def test_a_session_in_the_callers_stream_does_not_wait(brolly, torch, negation):
    stream = torch.cuda.Stream()
    session = package.session(negation, strict=True, user_compute_stream=stream.cuda_stream)
    options = ort.RunOptions()
    options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    with torch.cuda.stream(stream):
        x, y = torch.ones(COUNT, device="cuda"), torch.zeros(COUNT, device="cuda")
        binding = bind(session, x, y)
        for is_warm in (False, True):
            stream.synchronize()
            keep_busy(torch)
            sums = []
            for value in range(10):
                x.fill_(value)
                session.run_with_iobinding(binding, options)
                sums.append(y.mean())
            assert not (is_warm and stream.query())
            assert [float(total) for total in sums] == [-value for value in range(10)]


@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_tensors_go_in_and_out_without_copies(brolly, negation, name):
    library = __import__(name)
    session = brolly.session(negation)
    x = library.full((COUNT,), 3, dtype=library.float32)
    x = x.cuda() if name == "torch" else x
    binding = session.io_binding()
    with brolly.computing() as rise:
        binding.bind_ortvalue_input("x", package.from_dlpack(x))
        place = ort.OrtDevice.make("gpu", 0, int(brolly.devices[0].ep_metadata["memory_vendor_id"]))
        binding._iobinding.bind_output("y", place._get_c_device())
        session.run_with_iobinding(binding)
        y = library.from_dlpack(package.to_dlpack(binding.get_outputs()[0]))
    assert rise["bytes_to_device"] == rise["bytes_to_host"] == 0
    assert float(y.min()) == float(y.max()) == -3


def test_a_program_for_the_cuda_provider_binds_pointers(spawn, negation, tmp_path):
    (tmp_path / "model.onnx").write_bytes(negation)
    program = f"""
import numpy as np, onnxruntime as ort, torch
providers = [("CUDAExecutionProvider", {{"device_id": 0}})]
session = ort.InferenceSession("model.onnx", providers=providers)
square = torch.ones(8192, 8192, device="cuda")
for value in range(4):
    for _ in range(5):
        square @ square
    x, y = torch.full(({COUNT},), value + 4.0, device="cuda"), torch.empty({COUNT}, device="cuda")
    binding = session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, x.shape, x.data_ptr())
    binding.bind_output("y", "cuda", 0, np.float32, y.shape, y.data_ptr())
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    print(y.unique().tolist())
"""
    command = ["-m", "onnxruntime_ep_brolly", "exec", "--strict", sys.executable, "-c", program]
    out, err = spawn(*command, cwd=tmp_path).communicate(timeout=200)
    assert out.split() == ["[-4.0]", "[-5.0]", "[-6.0]", "[-7.0]"], err
