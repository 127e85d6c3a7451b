"""The generation loop. Completions join and leave between its steps, and share each step's run."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .completion import Completion
from .device import ORT_ERRORS, Device
from .device_sampling import NOT_FINITE, DeviceSampler
from .errors import BrollyError
from .generation import Generator, RaggedGenerator
from .model_facts import ModelFacts

# The prompt tokens that a step runs, where they could hold up other completions.
_GPU_CHUNK = 512
_CPU_CHUNK = 64
# Each prompt has a run of its own, so only this many share a step.
_PROMPTS = 8
# Past this many idle rows between two busy ones, a second run costs less than a wider one.
_GPU_GAP = 24
_CPU_GAP = 2
_FAILURES: tuple[type[Exception], ...] = (BrollyError, MemoryError, *ORT_ERRORS)


@dataclass
class Statistics:
    prompt_tokens: int = 0
    prompt_seconds: float = 0
    # An answer's first token comes from its prompt, and is not counted as a step.
    steps: int = 0


@dataclass
class _Slot:
    """A row of the cache. It keeps its tokens when its completion ends, for the next turn."""

    row: int
    generator: Generator
    completion: Completion | None = None
    last_used: int = 0

    def shared_length(self, prompt: NDArray[np.int64]) -> int:
        """Templates may rewrite earlier turns, so the cache serves only as far as it agrees."""
        cached = self.generator.tokens[0, : len(prompt) - 1]
        differences = np.flatnonzero(cached != prompt[: len(cached)])
        return int(differences[0]) if len(differences) else len(cached)


_Busy = tuple[_Slot, Completion]


def can_batch(facts: ModelFacts, capacity: int) -> bool:
    """Rows need a cache of fixed size, and the same rotary tables whatever their lengths."""
    return facts.shares_cache() and (facts.short_context() or capacity) >= capacity


class Scheduler:
    """Runs up to `slots` completions at once, and the others in turn. One thread may use it."""

    def __init__(
        self, device: Device, session: Any, facts: ModelFacts, capacity: int, slots: int = 1
    ) -> None:
        self._sampler: DeviceSampler | None = None
        if slots > 1 and can_batch(facts, capacity):
            self._batch = batch = RaggedGenerator(device, session, facts, capacity, slots)
            if device.is_gpu:
                self._sampler = DeviceSampler(device, slots, batch.vocab_size, batch.logits_dtype)
                self._helper = ThreadPoolExecutor(1, "sampling")
            generators = self._batch.rows
            self._chunk = _GPU_CHUNK if device.is_gpu else _CPU_CHUNK
        else:
            generators, self._chunk = [Generator(device, session, facts, capacity)], capacity
        self.capacity = capacity
        self.vocab_size = generators[0].vocab_size
        self.slots = len(generators)
        self.statistics = Statistics()
        self._slots = [_Slot(row, generator) for row, generator in enumerate(generators)]
        self._gap = _GPU_GAP if device.is_gpu else _CPU_GAP
        self._waiting: deque[Completion] = deque()
        self._clock = itertools.count(1)
        self._chore: Callable[[], None] | None = None

    def add(self, completion: Completion) -> None:
        self._waiting.append(completion)

    def step(self, chore: Callable[[], None] | None = None) -> list[Completion]:
        """Runs a chunk of prompts and a token of each answer, and returns those that it ran.

        A failure ends only the completions that it touches, and is left in their `error`.

        `chore` is done once, before any completion advances. If the step starts with a batch on a
        GPU, another thread does it while that runs.
        """
        self._chore = chore
        self._admit()
        busy = [(slot, slot.completion) for slot in self._slots if slot.completion]
        answering = [entry for entry in busy if entry[1].tokens]
        reading = [entry for entry in busy if not entry[1].tokens]
        reading = sorted(reading, key=lambda entry: entry[0].last_used)[:_PROMPTS]
        for group in self._neighbours(answering):
            self._decode(group)
        self._do_chore()
        for slot, completion in reading:
            # Prompts share the chunk and take turns, so that a long one holds up no short one.
            self._prefill(slot, completion, max(self._chunk // len(reading), 1))
            slot.last_used = next(self._clock)
        return [completion for _, completion in answering + reading]

    def _do_chore(self) -> None:
        chore, self._chore = self._chore, None
        if chore:
            chore()

    def _admit(self) -> None:
        for slot in self._slots:
            if slot.completion and slot.completion.finish_reason:
                slot.completion, slot.last_used = None, next(self._clock)
        if not self._waiting:
            return
        self._waiting = deque(c for c in self._waiting if not c.finish_reason)
        while self._waiting and (free := [slot for slot in self._slots if not slot.completion]):
            completion = self._waiting.popleft()
            prompt = np.array(completion.prompt, np.int64)
            shared = {slot.row: slot.shared_length(prompt) for slot in free}
            # Sharing just a system message is no reason to take another conversation's row.
            continued = [slot for slot in free if 2 * shared[slot.row] > slot.generator.length]
            if continued:
                slot = max(continued, key=lambda s: s.generator.kept_by_rewind(shared[s.row]))
            else:
                slot = min(free, key=lambda slot: slot.last_used)
            slot.generator.rewind(shared[slot.row])
            slot.last_used = next(self._clock)
            slot.completion, completion.cached_tokens = completion, slot.generator.length

    def _can_bridge(self, before: _Slot, after: _Slot) -> bool:
        """A batch runs the rows in between too, which would cost a prompt there its state."""
        if not (between := self._slots[before.row + 1 : after.row]):
            return True
        return len(between) <= self._gap and not any(
            slot.completion and slot.generator.has_state and slot.generator.length
            for slot in between
        )

    def _neighbours(self, busy: list[_Busy]) -> Iterator[list[_Busy]]:
        start = 0
        for end in range(1, len(busy) + 1):
            if end == len(busy) or not self._can_bridge(busy[end - 1][0], busy[end][0]):
                yield busy[start:end]
                start = end

    def _prefill(self, slot: _Slot, completion: Completion, count: int) -> None:
        generator, started = slot.generator, time.perf_counter()
        tokens = completion.prompt[generator.length : generator.length + count]
        try:
            logits = generator.append(tokens)
        except _FAILURES as error:
            self._fail(slot, completion, error)
            return
        if generator.length == len(completion.prompt):
            self._choose(slot, completion, logits[0])
        self.statistics.prompt_tokens += len(tokens)
        self.statistics.prompt_seconds += time.perf_counter() - started

    def _step_and_sample(
        self, sampler: DeviceSampler, tokens: Mapping[int, int], plain: Mapping[int, Completion]
    ) -> dict[int, int]:
        """The host's work would leave the device idle, so a helper does it during the run."""

        def meanwhile() -> Callable[[], dict[int, int]]:
            self._do_chore()
            return sampler.prepare(
                {at: c.sampler for at, c in plain.items()},
                {at: c.rules.edits() for at, c in plain.items() if c.rules},
            )

        begun: list[Future[Callable[[], dict[int, int]]]] = []
        try:
            self._batch.step_rows_into(
                tokens, sampler.address, lambda: begun.append(self._helper.submit(meanwhile))
            )
        except BaseException:
            wait(begun)
            raise
        return begun[0].result()()

    def _step(self, group: list[_Busy]) -> Mapping[int, int | NDArray[Any]]:
        """For each row of the cache, its next token or the logits from which to choose that."""
        (slot, leader), first = group[0], group[0][0].row
        if len(group) == 1:
            self._do_chore()
            return {first: slot.generator.step(leader.tokens[-1])[0]}
        tokens = {slot.row: completion.tokens[-1] for slot, completion in group}
        plain = {slot.row - first: c for slot, c in group if not c.constraint}
        if not (self._sampler and plain):
            self._do_chore()
            logits = self._batch.step_rows(tokens)
            return {row: logits[row - first] for row in tokens}
        results: dict[int, Any] = self._step_and_sample(self._sampler, tokens, plain)
        # The host's sampler says what is wrong with logits that are not finite.
        others = [row - first for row in tokens if results.get(row - first, NOT_FINITE) < 0]
        if others:
            results |= zip(others, self._sampler.fetch(others), strict=True)
        return {first + at: result for at, result in results.items()}

    def _decode(self, group: list[_Busy]) -> None:
        try:
            results = self._step(group)
        except _FAILURES as error:
            self._do_chore()
            for slot, completion in group:
                self._fail(slot, completion, error)
            return
        for slot, completion in group:
            self._choose(slot, completion, results[slot.row])
        self.statistics.steps += len(group)

    def _choose(self, slot: _Slot, completion: Completion, result: int | NDArray[Any]) -> None:
        try:
            if isinstance(result, int):
                completion.add(result)
            else:
                completion.choose(result)
        except BrollyError as error:
            self._fail(slot, completion, error)

    def _fail(self, slot: _Slot, completion: Completion, error: Exception) -> None:
        completion.fail(error)
        # The row may hold NaN, which must not reach the next prompt that begins alike.
        slot.generator.rewind(0)
