"""Times float32 and fp16 models, decode and prefill, and draws each beside its fastest peer.

A dot is one model, and a bar the geometric mean. The peers are ONNX Runtime's CUDA provider and,
for the models of model_zoo.py, torch.compile. The models stay in FOLDER.

Needs onnxruntime-gpu, matplotlib, and what models.py needs.
"""

import argparse
import statistics
from pathlib import Path

import peers  # isort: skip
import decoders
import matplotlib.pyplot as plt
import onnxruntime as ort
import torch
from model_zoo import MODELS

import models
from onnxruntime_ep_brolly.writer import Format

DECODERS = ("llama-3.1-8b", "gpt-oss-20b", "qwen3-30b-a3b", "qwen3.5-9b", "qwen3.5-35b-a3b")
STEPS = {"int4 decode": decoders.DECODE, "int4 prefill of 2,048": decoders.PREFILL}


def measure(folder: Path) -> dict[str, dict[str, float]]:
    """For each job and model, brolly's speed as a multiple of the fastest peer's."""
    speeds: dict[str, dict[str, float]] = {}
    for precision in ("fp32", "fp16"):
        paths = models.exported(folder, list(MODELS), precision)
        speeds[f"{precision} models"] = {
            name: min(timing.peers.values()) / timing.own
            for name, timing in models.compare_all(paths, precision, with_compiler=True)
            if timing.peers
        }
    for shape in DECODERS:
        with peers.reported(shape):
            model = decoders.written(folder, shape, Format())
            results = decoders.compare(model, list(STEPS.values()))
            for job, (own, peer, _) in zip(STEPS, results, strict=True):
                if peer:
                    speeds.setdefault(job, {})[shape] = peer / own
    return speeds


def draw(speeds: dict[str, dict[str, float]], card: str, path: Path) -> None:
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(7.5, 3), layout="constrained")
    labels = []
    for row, (job, values) in enumerate(speeds.items()):
        mean = statistics.geometric_mean(values.values())
        axes.barh(row, mean, height=0.6, color="#8fbbe0")
        axes.plot(list(values.values()), [row] * len(values), "o", markersize=4, color="#123")
        labels.append(f"{job} ({len(values)}): {mean:.2f}")
    axes.axvline(1, color="#b22", linewidth=1)
    axes.set_yticks(range(len(labels)), labels)
    axes.invert_yaxis()
    axes.set(title=card, xlabel="brolly's speed as a multiple of the fastest peer's")
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("chart", type=Path, help="such as docs/manual/speed.svg")
    arguments = parser.parse_args()
    ort.set_default_logger_severity(4)
    speeds = measure(arguments.folder)
    for job, values in speeds.items():
        print(f"{job}:", ", ".join(f"{name} {speed:.2f}" for name, speed in values.items()))
    draw(speeds, torch.cuda.get_device_name(), arguments.chart)


if __name__ == "__main__":
    main()
