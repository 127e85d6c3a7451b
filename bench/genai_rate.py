"""onnxruntime-genai's decode rate on brolly beside brolly's own loop, and what the gap is made of.

Usage: genai_rate.py FOLDER, where the folder holds model.onnx and genai_config.json.
"""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import onnxruntime_genai as og

from onnxruntime_ep_brolly import counter, genai
from onnxruntime_ep_brolly.device import find_device
from onnxruntime_ep_brolly.generation import Generator
from onnxruntime_ep_brolly.model_facts import ModelFacts

STEPS = 128
PROMPT = [1, 2, 3, 4]
CAPACITY = len(PROMPT) + 3 * STEPS
COUNTERS = ("bytes_to_device", "bytes_to_host", "graph.builds", "graph.patches")


def median_microseconds(*parts: Callable[[], object]) -> list[float]:
    """Calls the parts in turn, STEPS times."""
    seconds: list[list[float]] = [[] for _ in parts]
    for _ in range(STEPS):
        for part, samples in zip(parts, seconds, strict=True):
            begin = time.perf_counter()
            part()
            samples.append(time.perf_counter() - begin)
    return [1e6 * statistics.median(samples) for samples in seconds]


def report(name: str, step: Callable[[], object]) -> None:
    before = [counter(key) for key in COUNTERS]
    [microseconds] = median_microseconds(step)
    counts = {key: (counter(key) - old) / STEPS for key, old in zip(COUNTERS, before, strict=True)}
    print(f"{name}: {1e6 / microseconds:.1f} tokens/s, {microseconds:.0f} us; a token: {counts}")


def own_loop(model: Path) -> None:
    device = find_device()
    print(device.name)
    generator = Generator(device, device.open(model, whole=True), ModelFacts(model), CAPACITY)
    generator.append(PROMPT)
    report("brolly's loop, no sampling", lambda: generator.step(1))


def genai_loop(folder: Path) -> None:
    model = og.Model(genai.configure(folder, strict=1))
    parameters = og.GeneratorParams(model)
    parameters.set_search_options(do_sample=False, max_length=CAPACITY)
    generator = og.Generator(model, parameters)
    generator.append_tokens(PROMPT)
    generator.generate_next_token()
    report("genai, greedy", generator.generate_next_token)
    # Asking for the logits runs the model, and asking again only copies them.
    run_and_copy, copy, search = median_microseconds(
        generator.get_logits, generator.get_logits, generator.generate_next_token
    )
    print(f"  run and conversion to fp32: {run_and_copy - copy:.0f} us; search: {search:.0f} us")


if __name__ == "__main__":
    own_loop(Path(sys.argv[1]) / "model.onnx")
    genai_loop(Path(sys.argv[1]))
