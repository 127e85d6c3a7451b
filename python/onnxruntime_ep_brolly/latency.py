"""Times whole runs of any model, and finds the peak of the memory that they take.

A peak belongs to a process, so each provider is measured in a new one, which runs this module.
"""

import contextlib
import os
import pickle
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from . import tensors
from .c_api import Runtime
from .device import ORT_ERRORS, CudaProvider, Device, find_device
from .errors import BrollyError
from .feeds import InputWishes, make_feeds
from .graph_walk import count_nodes
from .model_facts import ModelFacts

PERCENTILES = (50, 90, 99)
_WARM_UP_RUNS = 3
_SECONDS = 2
_FEWEST_RUNS = 10
_MOST_RUNS = 10000
_SAMPLE_SECONDS = 0.002
_FAILURES: tuple[type[Exception], ...] = (BrollyError, MemoryError, OSError, *ORT_ERRORS)


@dataclass(frozen=True)
class Trial:
    model: Path
    # "brolly", or ONNX Runtime's "cpu" or "cuda".
    provider: str
    backend: str
    device_id: int
    inputs: InputWishes
    threads: int = 0
    resident: bool = False
    repeats: int | None = None


def runner(
    device: Device, session: Any, feeds: tensors.Arrays, *, resident: bool
) -> Callable[[], Any]:
    """One run. With `resident` the inputs and outputs stay on the device, and else on the host."""
    values, names = tensors.to_values(feeds), [output.name for output in session.get_outputs()]
    if not resident:
        return lambda: session.run_with_ort_values(names, values)
    binding = ort.SessionIOBinding(session._sess)
    for name in names:
        binding.bind_output(name, device.place)
    # Binding copies an input to the device that reads it.
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value._get_c_value())
    binding.synchronize_inputs()

    def run(_owners: object = values) -> None:
        session._sess.run_with_iobinding(binding, None)

    return run


def seconds_of(run: Callable[[], object]) -> float:
    started = time.perf_counter()
    run()
    return time.perf_counter() - started


def time_runs(run: Callable[[], object], repeats: int | None = None) -> list[float]:
    """By default, as many as fit in two seconds."""
    times: list[float] = []
    end = time.perf_counter() + _SECONDS
    while len(times) < (repeats or _MOST_RUNS):
        times.append(seconds_of(run))
        if not repeats and len(times) >= _FEWEST_RUNS and time.perf_counter() > end:
            break
    return times


def _peak_host_bytes() -> int:
    if sys.platform == "win32":
        import psutil

        return int(psutil.Process().memory_info().peak_wset)
    # getrusage would count the process that started this one.
    status = Path("/proc/self/status").read_text(encoding="ascii", errors="replace")
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) << 10


class _GpuWatch:
    """The most by which the GPU's unused memory has fallen."""

    def __init__(self, runtime: Runtime | None) -> None:
        self._runtime = runtime
        self._readings: list[int] = []

    def _read(self) -> None:
        if self._runtime:
            self._readings.append(self._runtime.unused_memory())

    @contextlib.contextmanager
    def sampling(self) -> Iterator[None]:
        done = threading.Event()

        def sample() -> None:
            while not done.wait(_SAMPLE_SECONDS):
                self._read()

        self._read()
        thread = threading.Thread(target=sample)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def peak(self) -> int | None:
        self._read()
        return self._readings[0] - min(self._readings) if self._readings else None


def _measure_here(trial: Trial) -> dict[str, Any]:
    is_ours, device = trial.provider == "brolly", Device()
    ours = find_device(trial.backend, trial.device_id) if trial.provider != "cpu" else None
    if ours:
        device = ours if is_ours else CudaProvider(trial.device_id)
    facts, watch = (
        ModelFacts(trial.model),
        _GpuWatch(Runtime(ours) if ours and ours.is_gpu else None),
    )
    # Sampling would disturb the timed runs, which take no more memory than these.
    with watch.sampling():
        started = time.perf_counter()
        session = device.open(trial.model, threads=trial.threads, inspected=True)
        load_seconds = time.perf_counter() - started
        feeds, inputs = make_feeds(session, facts, trial.inputs)
        run = runner(device, session, feeds, resident=trial.resident)
        warm_up = [seconds_of(run) for _ in range(_WARM_UP_RUNS)]
    times = time_runs(run, trial.repeats)
    if ours and not is_ours and ours.runs():
        raise BrollyError(f"brolly ran what was meant for {device.name}")
    result: dict[str, Any] = {
        "provider": device.name,
        "inputs": inputs,
        "load_seconds": load_seconds,
        "first_run_seconds": warm_up[0],
        "seconds": times,
        **{f"p{share}_seconds": float(np.percentile(times, share)) for share in PERCENTILES},
        "peak_host_bytes": _peak_host_bytes(),
        "peak_device_bytes": watch.peak(),
    }
    if ours and is_ours:
        taken, left = count_nodes(session, facts)
        result |= {"nodes": {"brolly": dict(taken), "cpu": dict(left)}, "runs": ours.runs()}
    return result


def measure(trial: Trial) -> dict[str, Any]:
    program = f"from {__name__} import main; main()"
    paths = [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
    process = subprocess.run(
        [sys.executable, "-P", "-c", program],
        input=pickle.dumps(trial),
        capture_output=True,
        env=environment,
        check=False,
    )
    if process.returncode:
        last_words = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise BrollyError(f"the timed process ended with code {process.returncode}: {last_words}")
    result: dict[str, Any] = pickle.loads(process.stdout)
    if "error" in result:
        raise BrollyError(result["error"])
    return result


def main() -> None:
    # Whatever a library prints must not get into the result.
    with os.fdopen(os.dup(1), "wb") as results:
        os.dup2(2, 1)
        try:
            pickle.dump(_measure_here(pickle.load(sys.stdin.buffer)), results)
        except _FAILURES as error:
            pickle.dump({"error": str(error)}, results)
