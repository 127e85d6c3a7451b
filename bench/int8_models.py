"""Times two int8 models beside their float32 originals, on any of brolly's devices.

They are all-MiniLM-L6-v2 as it is published, with dynamic quantisation, and a ResNet-50 with random
weights that ONNX Runtime's quantiser turns into a QDQ model. Each pair's runs alternate, with
inputs and outputs on the device, and a time is the median in milliseconds. With --threads 1 on the
CPU it is the process's CPU time, which other programs disturb less. ResNet's files stay in FOLDER.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from onnxruntime_ep_brolly.device import find_device
from onnxruntime_ep_brolly.latency import runner

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import vision
from support.static_quantisation import quantise_statically

Pair = tuple[str, list[Path], dict[str, np.ndarray]]


def minilm(batch: int, tokens: int) -> Pair:
    files = "onnx/model.onnx", "onnx/model_quantized.onnx"
    paths = [Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", file)) for file in files]
    ids = np.random.default_rng(0).integers(1000, 30000, (batch, tokens))
    feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    return f"MiniLM, {batch} x {tokens}", paths, feeds


def resnet(batch: int, side: int, folder: Path) -> Pair:
    images = np.random.default_rng(0).standard_normal((batch, 3, side, side), np.float32)
    paths = [folder / "float.onnx", folder / "quantised.onnx"]
    if not paths[1].exists():
        folder.mkdir(parents=True, exist_ok=True)
        _, model = vision.build("resnet50", np.float32)
        quantise_statically(model, {"x": images[:1]}, folder, per_channel=True)
    return f"ResNet-50, {batch} x {side} x {side}", paths, {"x": images}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", choices=["cpu", "cuda", "hip"], default="cpu")
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--tokens", type=int, default=128, help="of MiniLM; 0 leaves it out")
    parser.add_argument("--side", type=int, default=224, help="of ResNet's images; likewise")
    parser.add_argument("--repeats", type=int, default=21)
    arguments = parser.parse_args()
    device = find_device(arguments.device, 0)
    is_alone = arguments.device == "cpu" and arguments.threads == 1
    clock = time.process_time if is_alone else time.perf_counter
    pairs = [minilm(arguments.batch, arguments.tokens)] if arguments.tokens else []
    if arguments.side:
        pairs.append(resnet(arguments.batch, arguments.side, arguments.folder))
    print(f"| {device.name} | float32 | int8 | Speed-up |\n|---|---|---|---|")
    for name, paths, feeds in pairs:
        sessions = [device.open(path, threads=arguments.threads, whole=True) for path in paths]
        runs = [runner(device, session, feeds, resident=device.is_gpu) for session in sessions]
        times: list[list[float]] = [[], []]
        for _ in range(arguments.repeats + 1):
            for run, own in zip(runs, times, strict=True):
                started = clock()
                run()
                own.append(1e3 * (clock() - started))
        floats, codes = (statistics.median(own[1:]) for own in times)
        print(f"| {name} | {floats:.3g} | {codes:.3g} | {floats / codes:.2f} |", flush=True)


if __name__ == "__main__":
    main()
