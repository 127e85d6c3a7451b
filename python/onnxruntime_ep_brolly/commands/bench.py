"""`brolly bench`."""

import argparse
import contextlib
import dataclasses
import difflib
import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnxruntime as ort

from .. import kernel_profile
from ..benchmark import Case, Contestant, measure
from ..device import BrollyDevice, Device, find_device
from ..errors import BrollyError
from ..library import describe_devices
from ..llama_bench import measure_llama_cpp
from ..model_facts import ModelFacts
from ..model_source import find_model
from ..progress import byte_progress, status
from ..room import check_room_to_load, check_room_to_write
from ..writer import SHAPES, Format, write_random
from . import bench_latency
from .weight_format import weight_format

_REPEATS = 5
_RIVALS = {"onnxruntime_cpu": "ONNX Runtime CPU", "llama_cpp": "llama.cpp"}


def _cases(arguments: argparse.Namespace) -> list[Case]:
    cases = []
    for batch in arguments.batch:
        cases += [Case("decode", arguments.steps, depth, batch) for depth in arguments.depth]
        cases += [Case("prefill", length, 0, batch) for length in arguments.prompt_length]
    return cases


def _is_shape(name: str) -> bool:
    if Path(name).exists() or "/" in name:
        return False
    if name.lower() in SHAPES:
        return True
    guesses = difflib.get_close_matches(name.lower(), SHAPES, n=1)
    hint = f"did you mean {guesses[0]}?" if guesses else f"the shapes are {', '.join(SHAPES)}"
    raise BrollyError(f"there is no folder or shape {name!r}; {hint}")


@contextlib.contextmanager
def _random_model(name: str, form: Format, keep: Path | None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="brolly-") as scratch:
        model = (keep or Path(scratch)) / f"{name}-{form}" / "model.onnx"
        if not model.exists():
            with byte_progress(f"Writing {name}") as progress:
                write_random(model.parent, SHAPES[name], form, progress=progress)
        yield model


def _check_cases(device: BrollyDevice, facts: ModelFacts, cases: list[Case]) -> None:
    limit = facts.context_length()
    for case in cases:
        if limit and case.depth + case.tokens > limit:
            raise BrollyError(
                f"{case} does not fit in the model's context of {limit} tokens; "
                "lower --prompt-length, --depth or --steps"
            )
    caches = (case.batch * facts.cache_bytes(case.depth + case.tokens) for case in cases)
    sizing = "--batch, --depth or --prompt-length"
    check_room_to_load(device, facts, max(caches, default=0), sizing)


def _profile_model(
    arguments: argparse.Namespace, device: BrollyDevice, model: Path
) -> dict[str, Any]:
    facts, cases = ModelFacts(model), _cases(arguments)
    _check_cases(device, facts, cases)
    limits, rows = kernel_profile.find_limits(device), []
    with status(f"Loading onto {device.name}"):
        contestant = Contestant(device, device.open(model, threads=arguments.threads, whole=True))
    for case in cases:
        with status(f"Profiling {case}"):
            (result,) = measure([contestant], facts, case, repeats=1)
        runs = result["counters"][f"runs.{device.backend}"]
        kernels = kernel_profile.summarise(arguments.trace, runs, limits)
        rows.append(dataclasses.asdict(case) | {"kernels": kernels})
    return {"limits": dataclasses.asdict(limits), "cases": rows}


def _time_model(arguments: argparse.Namespace, device: BrollyDevice, model: Path) -> dict[str, Any]:
    facts, cases = ModelFacts(model), _cases(arguments)
    _check_cases(device, facts, cases)
    devices: dict[str, Device] = {"brolly": device}
    if arguments.against or (
        not device.is_gpu if arguments.baseline is None else arguments.baseline
    ):
        devices["onnxruntime_cpu"] = Device()

    contestants, load_seconds = [], {}
    for key, place in devices.items():
        with status(f"Loading onto {place.name}"):
            started = time.perf_counter()
            session = place.open(model, threads=arguments.threads, whole=True)
            load_seconds[key] = time.perf_counter() - started
        contestants.append(Contestant(place, session))
    rows = []
    for case in cases:
        with status(f"Timing {case}"):
            results = measure(contestants, facts, case, arguments.repeats or _REPEATS)
        rows.append(dataclasses.asdict(case) | dict(zip(devices, results, strict=True)))
    return {"weight_bytes": facts.weight_bytes(), "load_seconds": load_seconds, "cases": rows}


def _examine(arguments: argparse.Namespace, device: BrollyDevice, model: Path) -> dict[str, Any]:
    asks_for_latency = arguments.input or arguments.dim or arguments.shape or arguments.resident
    if not asks_for_latency and ModelFacts(model).is_decoder():
        if arguments.against == "cuda":
            raise BrollyError("a decoder is timed against the CUDA provider only with --dim")
        return (_profile_model if arguments.profile else _time_model)(arguments, device, model)
    if arguments.llama_bench:
        raise BrollyError(f"{model} is not timed as a decoder, so leave out --llama-bench")
    examine = bench_latency.profile_model if arguments.profile else bench_latency.time_model
    return examine(arguments, device, model)


def _bench(arguments: argparse.Namespace, device: BrollyDevice, index: int) -> dict[str, Any]:
    name, form = arguments.models[index], weight_format(arguments, device.is_gpu)
    report: dict[str, Any]
    if _is_shape(name):
        check_room_to_write(device, SHAPES[name.lower()], form)
        with _random_model(name.lower(), form, arguments.keep) as model:
            report = {"weights": f"random {form}"} | _examine(arguments, device, model)
    else:
        model = find_model(name, form, device=device, file=arguments.file, any_graph=True)
        report = {"weights": str(model)} | _examine(arguments, device, model)
    if arguments.llama_bench:
        cases = _cases(arguments)
        with status("Running llama-bench"):
            results = measure_llama_cpp(
                arguments.llama_bench,
                arguments.gguf[index],
                cases,
                repeats=arguments.repeats or _REPEATS,
                threads=arguments.threads,
                on_gpu=device.is_gpu,
            )
        for case, row in zip(cases, report["cases"], strict=True):
            if case in results:
                row["llama_cpp"] = results[case]
    return {"model": name} | report


def _profile_table(report: dict[str, Any], cases: list[Case]) -> str:
    lines = [f"\n{report['model']} ({report['weights']}), one kernel at a time"]
    if rate := report["limits"]["bytes_per_second"]:
        peak = report["limits"]["operations_per_second"]
        arithmetic = f"{peak / 1e12:,.0f} TFLOP/s" if peak else "arithmetic not known"
        lines.append(f"Limits: {rate / 1e9:,.0f} GB/s as the driver copies; {arithmetic}")
    for index, row in enumerate(report["cases"]):
        case = "one run" if row["kind"] == "run" else cases[index]
        lines += [f"  {case}", *(f"    {line}" for line in kernel_profile.table(row["kernels"]))]
    return "\n".join(lines)


def _table(report: dict[str, Any], cases: list[Case]) -> str:
    if "latency" in report:
        return bench_latency.table(report)
    lines = [
        f"\n{report['model']} ({report['weights']}): {report['weight_bytes'] / 1e9:.3f} GB "
        f"of weights a step, loaded in {report['load_seconds']['brolly']:.2f} s"
    ]
    width = max((len(str(case)) for case in cases), default=0)
    for case, row in zip(cases, report["cases"], strict=True):
        ours = row["brolly"]
        rate = ours["tokens_per_second"]
        milliseconds = 1000 * case.batch / rate
        if case.kind == "decode":
            detail = f"{milliseconds:9.3f} ms a step {ours['bytes_per_second'] / 1e9:7,.1f} GB/s"
        else:
            detail = f"{milliseconds * case.tokens:9.3f} ms"
        line = f"  {case!s:{width}} {rate:11,.1f} tokens/s {detail:32}"
        for key, label in _RIVALS.items():
            if key in row:
                theirs = row[key]["tokens_per_second"]
                line += f"  {rate / theirs:.2f}x {label} ({theirs:,.1f})"
        lines.append(line.rstrip())
    return "\n".join(lines)


def run(arguments: argparse.Namespace) -> int:
    # A mistake should show before the first model has taken its minutes.
    for name in arguments.models:
        _is_shape(name)
    for path in [arguments.llama_bench, *arguments.gguf] if arguments.llama_bench else []:
        if not path.is_file():
            raise BrollyError(f"there is no file {path}")

    started = time.perf_counter()
    device = find_device(*arguments.device)
    # The first allocation starts the driver, which is no part of loading a model.
    device.allocate((1,), "uint8")
    report: dict[str, Any] = {
        "driver_start_seconds": time.perf_counter() - started,
        "brolly": describe_devices()["version"],
        "onnxruntime": ort.__version__,
        "device": device.name,
        "backend": device.backend,
        "threads": arguments.threads or None,
        "models": [],
    }
    if not arguments.json:
        print(f"brolly {report['brolly']} on {device.name}, ONNX Runtime {ort.__version__}")
    table = _profile_table if arguments.profile else _table
    with kernel_profile.tracing() if arguments.profile else contextlib.nullcontext() as trace:
        arguments.trace = trace
        for index in range(len(arguments.models)):
            report["models"].append(_bench(arguments, device, index))
            if not arguments.json:
                print(table(report["models"][-1], _cases(arguments)), flush=True)
    if arguments.json:
        print(json.dumps(report, indent=2))
    return 0
