"""Times the models of model_zoo.py under torch.compile, frozen and replayed as a CUDA graph."""

import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from threading import Barrier, Lock

import peers  # isort: skip
import torch
from model_zoo import example


def compile_model(name: str, precision: str) -> Callable[[], object]:
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")
    model, x = (part.cuda() for part in example(name, precision))
    if x.dim() == 4:
        model, x = (part.to(memory_format=torch.channels_last) for part in (model, x))
    compiled, graph = torch.compile(model, options={"freezing": True}), torch.cuda.CUDAGraph()
    for _ in range(3):
        compiled(x)
    with torch.cuda.graph(graph):
        compiled(x)
    # The graph does not own the weights or the input that it reads.
    return lambda: (graph.replay(), torch.cuda.synchronize(), compiled, x)


def compile_and_time(name: str, precision: str, all_compiled: Barrier, turn: Lock) -> float:
    try:
        run = compile_model(name, precision)
    finally:
        all_compiled.wait()
    with turn:
        return peers.seconds(run, budget=0.15)


def time_compiled(names: Sequence[str], precision: str) -> dict[str, float]:
    """Seconds of those that compile. They compile at once, and are timed one at a time."""
    context = multiprocessing.get_context("spawn")
    with context.Manager() as shared, ProcessPoolExecutor(len(names), context) as pool:
        gates = shared.Barrier(len(names)), shared.Lock()
        jobs = {name: pool.submit(compile_and_time, name, precision, *gates) for name in names}
    times = {}
    for name, job in jobs.items():
        with peers.reported(f"torch.compile of {name}"):
            times[name] = job.result()
    return times
