"""Times decode and prefill through ONNX Runtime, with logits delivered to the host."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .device import BrollyDevice, Device
from .errors import BrollyError
from .generation import Generator
from .library import counter
from .model_facts import ModelFacts
from .registration import BACKENDS

_RUN_COUNTERS = tuple(f"runs.{backend}" for backend in BACKENDS)
_WORK_COUNTERS = (
    "launches",
    "graph.builds",
    "graph.patches",
    "graph.replays",
    "driver_allocations",
    "bytes_to_device",
    "bytes_to_host",
)
# Lets the threads of one contestant stop spinning before the next starts.
_SETTLE_SECONDS = 0.05


@dataclass(frozen=True)
class Case:
    """Decodes `tokens` steps after `depth` cached tokens, or prefills `tokens` tokens."""

    kind: str
    tokens: int
    depth: int
    batch: int

    def __str__(self) -> str:
        depth = f" at depth {self.depth}" if self.depth else ""
        batch = f", batch {self.batch}" if self.batch > 1 else ""
        return f"{self.kind} {self.tokens}{depth}{batch}"


@dataclass(frozen=True)
class Contestant:
    device: Device
    session: Any


def _read_counters() -> dict[str, int]:
    return {name: counter(name) for name in _RUN_COUNTERS + _WORK_COUNTERS}


class _Trial:
    """One contestant, ready to run one case again and again."""

    def __init__(self, contestant: Contestant, facts: ModelFacts, case: Case) -> None:
        self.device = device = contestant.device
        self._case = case
        capacity = case.depth + case.tokens
        # ONNX Runtime's CPU provider takes a batch of prompts only in one piece.
        chunk = capacity if case.batch > 1 and not isinstance(device, BrollyDevice) else None
        self.generator = Generator(
            device, contestant.session, facts, capacity, batch=case.batch, chunk=chunk
        )
        random = np.random.default_rng(0)
        self._tokens = random.integers(self.generator.vocab_size, size=(case.batch, capacity))
        self._steps = list(self._tokens.T[case.depth :].copy())
        self.seconds: list[float] = []
        self.counts: dict[str, int] = {}

    def _decode(self) -> NDArray[Any]:
        step = self.generator.step
        for tokens in self._steps:
            logits = step(tokens)
        return logits

    def _prefill(self) -> NDArray[Any]:
        return self.generator.append(self._tokens)

    def _check_backend(self) -> None:
        ran = {name for name in _RUN_COUNTERS if self.counts[name]}
        expected = {f"runs.{self.device.backend}"} & set(_RUN_COUNTERS)
        if ran != expected:
            runs = {name: self.counts[name] for name in _RUN_COUNTERS}
            raise BrollyError(
                f"the work was meant for {self.device.name}, but brolly counts {runs}"
            )

    def run(self) -> None:
        generator, case = self.generator, self._case
        generator.rewind(case.depth)
        if generator.length < case.depth:
            generator.append(self._tokens[:, generator.length : case.depth])
        work: Callable[[], NDArray[Any]] = self._decode if case.kind == "decode" else self._prefill
        before = _read_counters()
        started = time.perf_counter()
        logits = work()
        self.seconds.append(time.perf_counter() - started)
        self.counts = {name: value - before[name] for name, value in _read_counters().items()}
        self._check_backend()
        if not np.isfinite(logits).all():
            raise BrollyError(f"{self.device.name} gave logits that are not finite in {case}")


def _result(trial: _Trial, facts: ModelFacts, case: Case) -> dict[str, Any]:
    warm_up, *timings = trial.seconds
    seconds = statistics.median(timings)
    result: dict[str, Any] = {
        "tokens_per_second": case.batch * case.tokens / seconds,
        "seconds": timings,
        "warm_up_seconds": warm_up,
    }
    if case.kind == "decode":
        mean_length = case.depth + (case.tokens + 1) // 2
        states = trial.generator.cache_bytes(0)
        attended = (trial.generator.cache_bytes(mean_length) - states) * facts.attended_share(
            mean_length
        )
        # A state is read and written.
        step_bytes = facts.weight_bytes(case.batch) + round(attended) + 2 * states
        result["bytes_per_step"] = step_bytes
        result["bytes_per_second"] = step_bytes * case.tokens / seconds
    if isinstance(trial.device, BrollyDevice):
        result["counters"] = trial.counts
    return result


def measure(
    contestants: Sequence[Contestant], facts: ModelFacts, case: Case, repeats: int
) -> list[dict[str, Any]]:
    """A result for each contestant. They take turns, so that noise meets all of them alike."""
    trials = [_Trial(contestant, facts, case) for contestant in contestants]
    for _ in range(1 + repeats):
        for trial in trials:
            if len(trials) > 1:
                time.sleep(_SETTLE_SECONDS)
            trial.run()
    return [_result(trial, facts, case) for trial in trials]
