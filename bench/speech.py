"""Times speech models and recurrent layers on brolly, beside ONNX Runtime's CUDA provider.

    python bench/speech.py FOLDER --fetch   # needs the network, and onnx-asr
    python bench/speech.py FOLDER           # needs neither; onnxruntime-gpu gives the comparison

FOLDER gets the published graphs without their large weights, which are drawn at random later, so it
is small enough to carry to another machine.

Speech models are called with numpy in and out, on the provider's defaults. "New" is the median over
lengths that a session has not seen, and "Again" that of one length repeated. Recurrent layers have
their inputs and outputs on the device, and the provider's time is its best. Times are in ms.
"""

import argparse
import importlib.util
import math
import shutil
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

import onnxruntime_ep_brolly as brolly
from onnxruntime_ep_brolly.device import ORT_ERRORS, CudaProvider, Device, find_device
from onnxruntime_ep_brolly.latency import runner, seconds_of, time_runs
from onnxruntime_ep_brolly.tensors import Arrays

VOICES = {
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
}
FRONT_ENDS = ("gigaam_v2", "kaldi", "nemo128", "whisper80", "resample_44_16", "wespeaker")
MOST_KEPT_ELEMENTS = 1 << 15
generator = np.random.default_rng(0)


def fetch(folder: Path) -> None:
    from huggingface_hub import hf_hub_download

    folder.mkdir(parents=True, exist_ok=True)
    for name, source in VOICES.items():
        model = onnx.load(hf_hub_download(*source))
        for tensor in model.graph.initializer:
            if math.prod(tensor.dims) > MOST_KEPT_ELEMENTS:
                tensor.doc_string = f"deviation {numpy_helper.to_array(tensor).std()}"
                tensor.ClearField("raw_data")
        onnx.save(model, folder / f"{name}.onnx")
    package = importlib.util.find_spec("onnx_asr")
    if not package or not package.origin:
        raise SystemExit("The front ends come with a wheel: pip install --no-deps onnx-asr")
    for name in FRONT_ENDS:
        shutil.copy(Path(package.origin).parent / f"preprocessors/data/{name}.onnx", folder)


def with_random_weights(path: Path) -> bytes:
    model = onnx.load(path)
    for tensor in model.graph.initializer:
        if tensor.doc_string.startswith("deviation "):
            weights = generator.standard_normal(tuple(tensor.dims), np.float32)
            tensor.raw_data = (float(tensor.doc_string.split()[1]) * weights).tobytes()
    return model.SerializeToString()


def speech_inputs(name: str, seconds: float) -> Arrays:
    """About that much speech. Piper has no noise, so that both providers give the same length."""
    if name in FRONT_ENDS:
        count = int(16000 * seconds)
        waveforms = 0.1 * generator.standard_normal((1, count), np.float32)
        return {"waveforms": waveforms, "waveforms_lens": np.array([count])}
    ids = generator.integers(3, 150, (1, math.ceil((30 if name == "piper" else 15) * seconds)))
    if name == "piper":
        scales = np.array([0, 1, 0], np.float32)
        return {"input": ids, "input_lengths": np.array([ids.size]), "scales": scales}
    style = 0.1 * generator.standard_normal((1, 256), np.float32)
    return {"input_ids": ids, "style": style, "speed": np.ones(1, np.float32)}


def time_speech(session: Any, runs: list[Arrays]) -> list[float]:
    session.run(None, runs[0])
    new = [seconds_of(partial(session.run, None, feeds)) for feeds in runs[1:]]
    again = time_runs(partial(session.run, None, runs[0]), len(new) + 2)[2:]
    return [statistics.median(new), statistics.median(again)]


def recurrent_layers(op: str, dtype: DTypeLike, shape: tuple[int, int, int]) -> bytes:
    """Two bidirectional layers, as PyTorch exports them with the batch first."""
    units = shape[2]
    rows = (4 if op == "LSTM" else 3) * units
    settings = {"linear_before_reset": 1} if op == "GRU" else {}
    settings |= {"direction": "bidirectional", "hidden_size": units}
    constants = [numpy_helper.from_array(np.array([0, 0, -1]), "joined")]
    nodes = [helper.make_node("Transpose", ["x"], ["x0"], perm=[1, 0, 2])]
    for layer, inputs in enumerate([units, 2 * units]):
        shapes = {f"w{layer}": (2, rows, inputs), f"r{layer}": (2, rows, units)}
        shapes[f"b{layer}"] = (2, 2 * rows)
        for name, dims in shapes.items():
            weights = generator.uniform(-1, 1, dims) / units**0.5
            constants.append(numpy_helper.from_array(weights.astype(dtype), name))
        nodes += [
            helper.make_node(op, [f"x{layer}", *shapes], [f"y{layer}"], **settings),
            helper.make_node("Transpose", [f"y{layer}"], [f"z{layer}"], perm=[0, 2, 1, 3]),
            helper.make_node("Reshape", [f"z{layer}", "joined"], [f"x{layer + 1}"]),
        ]
    nodes.append(helper.make_node("Transpose", ["x2"], ["y"], perm=[1, 0, 2]))
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    x = helper.make_tensor_value_info("x", element, shape)
    y = helper.make_tensor_value_info("y", element, (*shape[:2], 2 * units))
    graph = helper.make_graph(nodes, op, [x], [y], constants)
    opsets = [helper.make_opsetid("", 17)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def time_resident(device: Device, session: Any, feeds: Arrays, repeats: int) -> float:
    run = runner(device, session, feeds, resident=True)
    return statistics.median(time_runs(run, repeats + 3)[3:])


def cuda_sessions(peer: CudaProvider, model: bytes) -> Iterator[Any]:
    yield peer.open(model)
    try:
        providers = [(peer.KEY, {"enable_cuda_graph": 1})]
        yield ort.InferenceSession(model, providers=providers, enable_fallback=False)
    except ORT_ERRORS as error:
        print(f"<!-- The CUDA provider with graph replay: {str(error)[-100:]} -->")


def best_resident(peer: CudaProvider, model: bytes, feeds: Arrays, repeats: int) -> float:
    times = []
    for session in cuda_sessions(peer, model):
        try:
            times.append(time_resident(peer, session, feeds, repeats))
        except ORT_ERRORS as error:
            print(f"<!-- The CUDA provider: {str(error)[-100:]} -->")
    return min(times, default=math.nan)


def count_launches(run: Callable[[], object]) -> int:
    before = brolly.counter("launches")
    run()
    return brolly.counter("launches") - before


def print_row(name: str, launches: int, ours: list[float], theirs: list[float]) -> None:
    cells = [f"{seconds * 1e3:.3f}" for seconds in ours + theirs]
    cells += [f"{peer / own:.2f}" for own, peer in zip(ours, theirs, strict=True)]
    print(f"| {name} | {launches} | {' | '.join(cells)} |", flush=True)


def compare_speech(device: Device, peer: CudaProvider | None, arguments: Any) -> None:
    print(f"| {device.name} | Launches | New | Again | CUDA, new | Again | Times, new | Again |")
    print("|---" * 8 + "|")
    for name in chosen([*VOICES, *FRONT_ENDS], arguments.words):
        model = with_random_weights(arguments.folder / f"{name}.onnx")
        shares = generator.permutation(np.linspace(0.5, 1.5, arguments.repeats))
        runs = [speech_inputs(name, arguments.seconds * share) for share in (1.55, *shares)]
        session = device.open(model, whole=True)
        ours = time_speech(session, runs)
        theirs = time_speech(peer.open(model), runs) if peer else [math.nan] * 2
        print_row(name, count_launches(partial(session.run, None, runs[0])), ours, theirs)


def compare_recurrent(device: Device, peer: CudaProvider | None, arguments: Any) -> None:
    print(f"\n| {arguments.shape} | Launches | brolly | CUDA | Times |")
    print("|---" * 5 + "|")
    names = [f"{op}-{dtype}" for op in ("lstm", "gru") for dtype in ("float32", "float16")]
    for name in chosen(names, arguments.words):
        op, dtype = name.split("-")
        model = recurrent_layers(op.upper(), dtype, arguments.shape)
        feeds = {"x": generator.standard_normal(arguments.shape).astype(dtype)}
        session = device.open(model, whole=True)
        ours = time_resident(device, session, feeds, arguments.repeats)
        theirs = best_resident(peer, model, feeds, arguments.repeats) if peer else math.nan
        print_row(name, count_launches(partial(session.run, None, feeds)), [ours], [theirs])


def chosen(names: list[str], words: list[str]) -> list[str]:
    return [name for name in names if not words or any(word in name for word in words)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("words", nargs="*", help="run only the models whose name has one of these")
    parser.add_argument("--fetch", action="store_true", help="fill the folder, and time nothing")
    parser.add_argument("--seconds", type=float, default=5, help="of speech, on average")
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument(
        "--shape", type=int, nargs=3, default=[16, 200, 256], metavar=("BATCH", "STEPS", "UNITS")
    )
    arguments = parser.parse_args()
    if arguments.fetch:
        fetch(arguments.folder)
        return
    ort.set_default_logger_severity(3)
    device = find_device()
    has_peer = CudaProvider.KEY in ort.get_available_providers()
    peer = CudaProvider(device.device_id) if has_peer else None
    compare_speech(device, peer, arguments)
    compare_recurrent(device, peer, arguments)


if __name__ == "__main__":
    main()
