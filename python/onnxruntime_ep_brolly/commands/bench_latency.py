"""`brolly bench` for a model that it does not drive as a decoder."""

import argparse
import dataclasses
from pathlib import Path
from typing import Any

import onnxruntime as ort

from .. import kernel_profile, latency
from ..device import BrollyDevice, CudaProvider
from ..errors import BrollyError
from ..feeds import make_feeds
from ..model_facts import ModelFacts
from ..progress import status
from .single_run import input_lines, input_wishes
from .text import printable, size_text


def _baseline(arguments: argparse.Namespace, device: BrollyDevice) -> str | None:
    if arguments.against == "cuda" and device.backend != "cuda":
        raise BrollyError("--against cuda needs brolly on the same NVIDIA GPU; see --device")
    has_cuda = device.backend == "cuda" and CudaProvider.KEY in ort.get_available_providers()
    usual = "cuda" if has_cuda else "cpu"
    return None if arguments.baseline is False else arguments.against or usual


def time_model(arguments: argparse.Namespace, device: BrollyDevice, model: Path) -> dict[str, Any]:
    baseline = _baseline(arguments, device)
    trial = latency.Trial(
        model,
        "brolly",
        device.backend,
        device.device_id,
        input_wishes(arguments),
        arguments.threads,
        arguments.resident,
        arguments.repeats,
    )
    with status(f"Timing {device.name}"):
        ours = latency.measure(trial)
    report = {"inputs": ours.pop("inputs"), "nodes": ours.pop("nodes"), "latency": {"brolly": ours}}
    if not ours["runs"]:
        raise BrollyError("brolly ran no node, so there is nothing to time; see `brolly explain`")
    if baseline:
        try:
            with status(f"Timing the {baseline.upper()} provider"):
                theirs = latency.measure(dataclasses.replace(trial, provider=baseline))
            del theirs["inputs"]
        except BrollyError as error:
            if arguments.baseline or arguments.against:
                raise
            theirs = {"provider": f"The {baseline.upper()} provider", "error": str(error)}
        report["latency"][f"onnxruntime_{baseline}"] = theirs
    return report


def profile_model(
    arguments: argparse.Namespace, device: BrollyDevice, model: Path
) -> dict[str, Any]:
    limits = kernel_profile.find_limits(device)
    session = device.open(model, threads=arguments.threads, inspected=True)
    feeds, _ = make_feeds(session, ModelFacts(model), input_wishes(arguments))
    run = latency.runner(device, session, feeds, resident=arguments.resident)
    run()
    before = device.runs()
    run()
    runs = device.runs() - before
    if not (runs and (kernels := kernel_profile.summarise(arguments.trace, runs, limits))):
        raise BrollyError("brolly ran no kernel, so there is nothing to time; see `brolly explain`")
    return {"limits": dataclasses.asdict(limits), "cases": [{"kind": "run", "kernels": kernels}]}


def table(report: dict[str, Any]) -> str:
    ours, others = (sum(report["nodes"][place].values()) for place in ("brolly", "cpu"))
    lines = [f"{report['weights']}: {ours} of {ours + others} nodes on brolly"]
    lines += input_lines(report["inputs"])
    times = [f"p{share}" for share in latency.PERCENTILES] + ["first_run", "load"]
    titles = [f"{name.removesuffix('_run')} ms" for name in times] + ["host peak", "GPU peak"]
    lines.append(f"{'':18}{'runs':>6}" + "".join(f"{title:>11}" for title in titles))
    median, verdicts = report["latency"]["brolly"]["p50_seconds"], []
    for key, result in report["latency"].items():
        if "error" in result:
            verdicts.append(f"{result['provider']} gives no baseline: {result['error']}")
            continue
        cells = [f"{result[f'{name}_seconds'] * 1e3:,.3f}" for name in times]
        peaks = (result["peak_host_bytes"], result["peak_device_bytes"])
        cells += ["-" if peak is None else size_text(peak) for peak in peaks]
        label = key if key == "brolly" else f"{key.rpartition('_')[2].upper()} provider"
        lines.append(
            f"  {label:16}{len(result['seconds']):6}" + "".join(f" {c:>10}" for c in cells)
        )
        if key != "brolly":
            ratio = result["p50_seconds"] / median
            verdicts.append(f"At the median, brolly has {ratio:.2f}x the speed of the {label}")
    return "\n" + "\n".join(map(printable, lines + verdicts))
