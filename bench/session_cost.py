"""What a decoder's session costs on an NVIDIA GPU, in time and memory, beyond a started driver.

Usage: session_cost.py MODEL.onnx [PROMPT_TOKENS]. Nothing else may use the GPU meanwhile.
"""

import ctypes
import gc
import re
import sys
import time
from pathlib import Path

import numpy as np

from onnxruntime_ep_brolly.device import find_device
from onnxruntime_ep_brolly.generation import Generator
from onnxruntime_ep_brolly.model_facts import ModelFacts

REPLAYS = 1000


def start_driver() -> ctypes.CDLL:
    cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    if cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0):
        sys.exit("the CUDA driver did not start")
    cuda.cuCtxSetCurrent(context)
    return cuda


def device_megabytes(cuda: ctypes.CDLL) -> float:
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    if cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)):
        sys.exit("the CUDA driver did not report its memory")
    return (total.value - free.value) / 1e6


def host_megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024e-6


def main(model: Path, prompt_tokens: int) -> None:
    weights = sum(file.stat().st_size for file in model.parent.glob(f"{model.name}?*")) / 1e6
    begin = time.perf_counter()
    cuda = start_driver()
    print(f"driver start: {time.perf_counter() - begin:.3f} s; weights: {weights:.0f} MB")
    device = find_device("cuda")
    idle_device, idle_host = device_megabytes(cuda), host_megabytes("VmRSS")

    for _ in range(3):
        begin = time.perf_counter()
        session = device.open(model, whole=True)
        seconds, held = time.perf_counter() - begin, device_megabytes(cuda) - idle_device
        del session
        gc.collect()
        print(
            f"open: {seconds:.3f} s, device {held / weights:.3f} times the weights, "
            f"peak host +{host_megabytes('VmHWM') - idle_host:.0f} MB, "
            f"device after release +{device_megabytes(cuda) - idle_device:.0f} MB"
        )

    session = device.open(model, whole=True)
    generator = Generator(
        device, session, ModelFacts(model), prompt_tokens + 1, chunk=prompt_tokens
    )
    before, begin = device_megabytes(cuda), time.perf_counter()
    generator.append(np.random.default_rng(0).integers(generator.vocab_size, size=prompt_tokens))
    print(
        f"{prompt_tokens} tokens in one run: {time.perf_counter() - begin:.3f} s, "
        f"{device_megabytes(cuda) - before:.0f} MB beyond weights and cache"
    )

    results = set()
    for _ in range(REPLAYS):
        generator.rewind(min(prompt_tokens, 1000))
        logits = generator.step(1)
        results.add(logits.tobytes())
    print(f"{REPLAYS} replays: {len(results)} distinct, finite: {np.isfinite(logits).all()}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 32768)
