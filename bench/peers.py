"""Sessions on brolly and on ONNX Runtime's CUDA provider, timed over PyTorch's device tensors."""

import contextlib
import itertools
import re
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path

# PyTorch comes first, since the CUDA provider uses the cuBLAS and cuDNN that it loads.
import torch  # isort: skip
import onnx
import onnxruntime as ort

import onnxruntime_ep_brolly as brolly
from onnxruntime_ep_brolly.latency import seconds_of
from onnxruntime_ep_brolly.registration import entries_for

ONNX_TYPES = {
    torch.float64: onnx.TensorProto.DOUBLE,
    torch.float32: onnx.TensorProto.FLOAT,
    torch.float16: onnx.TensorProto.FLOAT16,
    torch.bfloat16: onnx.TensorProto.BFLOAT16,
    torch.uint8: onnx.TensorProto.UINT8,
    torch.int8: onnx.TensorProto.INT8,
    torch.int32: onnx.TensorProto.INT32,
    torch.int64: onnx.TensorProto.INT64,
    torch.bool: onnx.TensorProto.BOOL,
}
TORCH_TYPES = {number: dtype for dtype, number in ONNX_TYPES.items()}
_GRAPH_IDS = itertools.count(1)

# The CUDA provider's time is the best of these, for a model that has one of the operators named.
CUDA_SETTINGS: tuple[tuple[str, dict[str, int], dict[str, str]], ...] = (
    ("", {}, {}),
    ("", {"enable_cuda_graph": 1}, {}),
    ("Conv|Pool", {"enable_cuda_graph": 1, "prefer_nhwc": 1}, {}),
    ("MatMulNBits", {"enable_cuda_graph": 1}, {"ep.cuda.fpa_intb_gemm": "1"}),
)


@contextlib.contextmanager
def reported(what: str) -> Iterator[None]:
    """A failure leaves a comment in the table, and the other measurements go on."""
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        print(f"<!-- {what} failed: {str(error)[-100:]} -->", flush=True)


def _options(entries: dict[str, str]) -> ort.SessionOptions:
    options = ort.SessionOptions()
    for key, value in entries.items():
        options.add_session_config_entry(key, value)
    return options


def brolly_session(model: Path, library: str | None = None) -> ort.InferenceSession:
    """On the first GPU, with no node left to the CPU. The first call decides the library."""
    if not any(device.ep_name == brolly.get_ep_name() for device in ort.get_ep_devices()):
        path = str(Path(library).resolve()) if library else brolly.get_library_path()
        ort.register_execution_provider_library("brolly", path)
    gpus = [
        device
        for device in ort.get_ep_devices()
        if device.ep_name == brolly.get_ep_name() and device.ep_metadata["backend"] != "cpu"
    ]
    options = _options({"session.disable_cpu_ep_fallback": "1"} | entries_for(model))
    options.add_provider_for_devices(gpus[:1], {})
    return ort.InferenceSession(str(model), options, enable_fallback=False)


def cuda_sessions(model: Path) -> Iterator[ort.InferenceSession]:
    """One for each setting that suits the model and loads, or none without onnxruntime-gpu."""
    if "CUDAExecutionProvider" not in ort.get_available_providers():
        return
    nodes = onnx.load(model, load_external_data=False).graph.node
    for operators, settings, entries in CUDA_SETTINGS:
        if not any(re.search(operators, node.op_type) for node in nodes):
            continue
        providers = [("CUDAExecutionProvider", settings)]
        with reported(f"CUDA provider with {settings | entries}"):
            session = ort.InferenceSession(
                str(model), _options(entries), providers=providers, enable_fallback=False
            )
            if session.get_providers()[0] != "CUDAExecutionProvider":
                raise RuntimeError("it cannot load CUDA or cuDNN")
            yield session


def seconds(run: Callable[[], object], budget: float = 0.02) -> float:
    """The median of as many runs as fit the budget, after three that warm up."""
    warm = [seconds_of(run) for _ in range(3)][-1]
    return statistics.median(seconds_of(run) for _ in range(min(max(int(budget / warm), 3), 100)))


def bound_run(
    session: ort.InferenceSession, tensors: dict[str, torch.Tensor]
) -> Callable[[], None]:
    """A run whose inputs and outputs, named in `tensors`, stay on the device."""
    binding = session.io_binding()
    outputs = {output.name for output in session.get_outputs()}
    for name, tensor in tensors.items():
        bind = binding.bind_output if name in outputs else binding.bind_input
        bind(name, "cuda", 0, ONNX_TYPES[tensor.dtype], list(tensor.shape), tensor.data_ptr())
    torch.cuda.synchronize()
    # The provider replays the graph that it captured under this number, whatever is bound.
    options = ort.RunOptions()
    options.add_run_config_entry("gpu_graph_id", str(next(_GRAPH_IDS)))
    return lambda: session.run_with_iobinding(binding, options)


def time_cuda(model: Path, tensors: dict[str, torch.Tensor], budget: float = 0.02) -> float | None:
    """Seconds on the CUDA provider at its best. None if it is absent, or cannot run the model."""
    times = []
    for session in cuda_sessions(model):
        with reported("The CUDA provider"):
            times.append(seconds(bound_run(session, tensors), budget))
    return min(times, default=None)


def run_cuda_exactly(model: Path, tensors: dict[str, torch.Tensor]) -> None:
    """Fills the outputs from the CUDA provider in true float32, which is not its default."""
    providers = [("CUDAExecutionProvider", {"use_tf32": 0})]
    bound_run(ort.InferenceSession(model, providers=providers, enable_fallback=False), tensors)()


def relative_error(got: torch.Tensor, want: torch.Tensor) -> float:
    return float((got.double() - want.double()).norm() / want.double().norm().clamp_min(1e-30))
