"""Times whole models on brolly, beside ONNX Runtime's CUDA provider if that is installed.

A time is the host's, in milliseconds, with inputs and outputs on the device. "First" is brolly's
first run, and "Differ" the relative L2 distance from the provider's result. In float32 there are
two, brolly's and the provider's, each from its result without TF32. Exports stay in FOLDER.

Needs torch with CUDA, transformers, timm and onnxscript.
"""

import argparse
import multiprocessing
import statistics
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import peers  # isort: skip
import onnxruntime as ort
import torch
from compiled import time_compiled
from model_zoo import MODELS, TYPES, export


class Timing(NamedTuple):
    own: float
    first: float
    # Each peer that ran the model, by name.
    peers: dict[str, float]
    errors: list[float]


def exported(folder: Path, names: Sequence[str], precision: str) -> dict[str, Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = {name: folder / f"{name}-{precision}.onnx" for name in names}
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        jobs = {
            name: pool.submit(export, name, precision, path)
            for name, path in paths.items()
            if not path.with_suffix(".pt").exists()
        }
    for name, job in jobs.items():
        with peers.reported(f"The export of {name}"):
            job.result()
    return paths


def compare(path: Path, precision: str, library: str | None) -> Timing:
    session = peers.brolly_session(path, library)
    y = torch.zeros(session.get_outputs()[0].shape, dtype=TYPES[precision], device="cuda")
    tensors = {"x": torch.load(path.with_suffix(".pt")).cuda(), "y": y}
    run = peers.bound_run(session, tensors)
    first, own = peers.seconds_of(run), peers.seconds(run, budget=0.15)
    results = [y.clone()]
    peer = peers.time_cuda(path, tensors, budget=0.15)
    if not peer:
        return Timing(own, first, {}, [])
    if precision == "fp32":
        results.append(y.clone())
        peers.run_cuda_exactly(path, tensors)
    return Timing(own, first, {"CUDA": peer}, [peers.relative_error(got, y) for got in results])


def compare_all(
    paths: dict[str, Path], precision: str, with_compiler: bool, library: str | None = None
) -> Iterator[tuple[str, Timing]]:
    compiled = time_compiled(list(paths), precision) if with_compiler else {}
    for name, path in paths.items():
        with peers.reported(name):
            timing = compare(path, precision, library)
            if name in compiled:
                timing.peers["torch.compile"] = compiled[name]
            yield name, timing


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("words", nargs="*", help="run only the models whose name has one of these")
    parser.add_argument("--precision", choices=TYPES, default="fp16")
    parser.add_argument("--compile", action="store_true", help="time torch.compile too")
    parser.add_argument("--library", help="time this build of libbrolly.so")
    parser.add_argument("--export-only", action="store_true")
    o = parser.parse_args()
    names = [name for name in MODELS if not o.words or any(word in name for word in o.words)]
    paths = exported(o.folder, names, o.precision)
    if o.export_only:
        return

    ort.set_default_logger_severity(4)
    ratios: dict[str, list[float]] = {"CUDA": []} | ({"torch.compile": []} if o.compile else {})
    print(f"| {torch.cuda.get_device_name()} | brolly | First | Differ | {' | '.join(ratios)} |")
    print("|---" * (4 + len(ratios)) + "|")
    for name, timing in compare_all(paths, o.precision, o.compile, o.library):
        errors = ", ".join(f"{error:.1e}" for error in timing.errors)
        cells = [name, f"{timing.own * 1e3:.3f}", f"{timing.first * 1e3:.1f}", errors]
        cells += [f"{timing.peers[p] * 1e3:.3f}" if p in timing.peers else "" for p in ratios]
        print(f"| {' | '.join(cells)} |", flush=True)
        for peer, seconds in timing.peers.items():
            ratios[peer].append(seconds / timing.own)
    for peer, values in ratios.items():
        if values:
            speed = statistics.geometric_mean(values)
            print(f"\nbrolly's speed is {speed:.2f} of {peer}'s in geometric mean.")


if __name__ == "__main__":
    main()
