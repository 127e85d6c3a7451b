"""Runs a decoder step by step, with its cache resident on the device.

The cache is bound once. A step rebinds only the token ids, the mask and, if the model has them,
the positions. It calls ONNX Runtime's extension module directly, because the Python wrappers cost
several microseconds a call and cannot name pinned memory.

Besides keys and values, the cache may hold recurrent states. A state has absorbed every token that
was run, so it can neither skip padding nor be rewound: it can only start again from zeros.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import ArrayLike, NDArray

from .device import Device, HostBuffer
from .errors import BrollyError
from .model_facts import LOGITS_TO_KEEP, CacheTensor, ModelFacts
from .tensors import dtype_of, onnx_type

_STEP_INPUTS = ("input_ids", "attention_mask", "position_ids")
# Prompts run in chunks, which bounds the activations. A GPU needs long ones to reach its speed.
_GPU_CHUNK = 4096
_SHORT_CHUNK = 512
_LOG_NOTHING = 4


@dataclass(frozen=True)
class _StepInput:
    name: str
    buffer: HostBuffer
    onnx_type: int
    # The axes before the batch. Positions may come as three streams, which are equal for text.
    leading: tuple[int, ...]


def _cache_tensors(
    inputs: dict[str, Any], outputs: Sequence[str], facts: ModelFacts
) -> list[CacheTensor]:
    tensors = []
    for name, argument in inputs.items():
        if name in _STEP_INPUTS or name == LOGITS_TO_KEEP:
            continue
        tensor = facts.cache_tensor(name, argument.shape, dtype_of(argument))
        if tensor is None or tensor.present not in outputs:
            raise BrollyError(
                f"{facts.path} is not a decoder that brolly can drive: it takes {name}"
            )
        tensors.append(tensor)
    if not tensors or not {"input_ids", "attention_mask"} <= set(inputs) or "logits" not in outputs:
        raise BrollyError(
            f"{facts.path} is not a decoder with input_ids, attention_mask, a cache and logits"
        )
    return tensors


class Generator:
    """`batch` sequences of equal length, each of up to `capacity` tokens.

    `append` and `step` return the logits of the last token, [batch, vocabulary], in a buffer that
    the next call overwrites. With `row_of`, it runs one row of another generator's cache.
    """

    def __init__(
        self,
        device: Device,
        session: Any,
        facts: ModelFacts,
        capacity: int,
        *,
        batch: int = 1,
        chunk: int | None = None,
        row_of: "tuple[Generator, int] | None" = None,
    ) -> None:
        inputs = {argument.name: argument for argument in session.get_inputs()}
        outputs = {argument.name: argument for argument in session.get_outputs()}
        self._cache = _cache_tensors(inputs, list(outputs), facts)
        logits_shape = outputs["logits"].shape
        if len(logits_shape) != 3 or not isinstance(logits_shape[2], int):
            raise BrollyError(f"the logits of {facts.path} have no fixed vocabulary size")
        self.vocab_size: int = logits_shape[2]
        self.capacity = capacity
        self.batch = batch
        self.length = 0
        self._device = device
        self.has_state = any(tensor.is_state for tensor in self._cache)
        self._is_shared = facts.shares_cache()
        self._short_context = facts.short_context() or capacity
        self._is_pruned = logits_shape[1] == 1 or LOGITS_TO_KEEP in inputs
        self._chunk = chunk or (_GPU_CHUNK if device.is_gpu and self._is_pruned else _SHORT_CHUNK)
        self._tokens = np.zeros((batch, capacity), np.int64)

        self._session = session
        self._run = session._sess.run_with_iobinding
        self._binding = ort.SessionIOBinding(session._sess)
        self._run_options = ort.RunOptions()
        # A failed run raises its message, so logging it would say it twice.
        self._run_options.log_severity_level = _LOG_NOTHING

        self._ids, self._mask = (self._step_input(inputs[name]) for name in _STEP_INPUTS[:2])
        # Any prefix of this is a mask of ones, whatever its shape.
        self._mask.buffer.array[:] = 1
        positions = inputs.get("position_ids")
        self._positions = self._step_input(positions) if positions else None
        if LOGITS_TO_KEEP in inputs:
            self._one = np.array(1, dtype_of(inputs[LOGITS_TO_KEEP]))
            self._binding.bind_input(LOGITS_TO_KEEP, self._one)
        self.logits_dtype = dtype_of(outputs["logits"])
        self._widens_logits = self.logits_dtype.name == "bfloat16"
        self._logits = device.host_buffer((batch, self.vocab_size), self.logits_dtype)
        self._bind_logits()
        if row_of:
            owner, row = row_of
            self._zeros: Any = owner._zeros
            self._bind_cache(owner._row_addresses(row))
        else:
            state_bytes = max(tensor.row_bytes(0) for tensor in self._cache)
            self._zeros = (
                device.upload(np.zeros(batch * state_bytes, np.uint8)) if state_bytes else None
            )
            self._bind_empty_cache()

    def cache_bytes(self, length: int) -> int:
        """What sequences of that length take."""
        return self.batch * sum(tensor.row_bytes(length) for tensor in self._cache)

    @property
    def tokens(self) -> NDArray[np.int64]:
        """What the cache holds, [batch, length]."""
        return self._tokens[:, : self.length]

    def kept_by_rewind(self, length: int) -> int:
        if length >= self.length:
            return self.length
        changes_tables = length <= self._short_context < self.length
        return length if self._is_shared and not (changes_tables or self.has_state) else 0

    def rewind(self, length: int) -> None:
        """Keeps at most `length` tokens. Fewer may be left: see `self.length` afterwards."""
        self.length = self.kept_by_rewind(length)

    def append(self, tokens: ArrayLike) -> NDArray[Any]:
        """Runs a prompt, [count] for every sequence or [batch, count], after what is cached."""
        new = np.asarray(tokens, np.int64)
        start, end = self.length, self.length + new.shape[-1]
        if end == start:
            raise BrollyError("the prompt is empty")
        if end > self.capacity:
            raise BrollyError(f"{end} tokens do not fit in a context of {self.capacity}")
        self._tokens[:, start:end] = new
        if start <= self._short_context < end:
            self.rewind(0)
        # Without a pruned head the last token runs alone, so that only its logits reach the host.
        bulk_end = end if self._is_pruned else end - 1
        while self.length < bulk_end:
            self._advance(min(self.length + self._chunk, bulk_end), end)
        if self.length < end:
            self._advance(end, end)
        return self._latest_logits()

    def step(self, token: int | NDArray[np.int64]) -> NDArray[Any]:
        """`append` for one token a sequence, with less work on the host."""
        length = self.length
        is_plain = self._is_shared and not self._positions
        if length in (0, self._short_context, self.capacity) or not is_plain:
            return self.append(np.reshape(token, (-1, 1)))
        self._tokens[:, length] = self._ids.buffer.array[: self.batch] = token
        self._bind(self._ids, 1)
        self._bind(self._mask, length + 1)
        self._distrust_state()
        self._run(self._binding, self._run_options)
        self.length = length + 1
        return self._latest_logits()

    def _distrust_state(self) -> None:
        """Precedes a run. If that fails or is interrupted, the state may be ahead of the tokens."""
        if self.has_state:
            self.length = 0

    def _step_input(self, argument: Any) -> _StepInput:
        dtype, leading = dtype_of(argument), (3,) if len(argument.shape) == 3 else ()
        buffer = self._device.host_buffer((math.prod(leading) * self.batch * self.capacity,), dtype)
        return _StepInput(argument.name, buffer, onnx_type(dtype), leading)

    def _latest_logits(self) -> NDArray[Any]:
        logits = self._logits.array[: self.batch]
        return logits.astype(np.float32) if self._widens_logits else logits

    def _bind(self, source: _StepInput, width: int) -> None:
        # ONNX Runtime may copy an input as it is bound, so new contents need a new binding.
        buffer, shape = source.buffer, (*source.leading, self.batch, width)
        self._binding.bind_input(source.name, buffer.place, source.onnx_type, shape, buffer.address)

    def _feed(self, source: _StepInput, values: NDArray[Any]) -> None:
        shape = (*source.leading, self.batch, values.shape[-1])
        source.buffer.array[: math.prod(shape)].reshape(shape)[:] = values
        self._bind(source, shape[-1])

    def _bind_logits(self, memory: tuple[Any, int] | None = None) -> None:
        """By default to the host's buffer, or else to a place and an address there."""
        place, address = memory or (self._logits.place, self._logits.address)
        shape, kind = (self.batch, 1, self.vocab_size), onnx_type(self.logits_dtype)
        self._binding.bind_output("logits", place, kind, shape, address)

    def _memory(self, tensor: CacheTensor, address: int) -> tuple[Any, ...]:
        shape = tensor.shape(self.batch, self.capacity if self._is_shared else 0)
        return self._device.place, onnx_type(tensor.dtype), shape, address

    def _bind_empty_cache(self) -> None:
        length = self.capacity if self._is_shared else 0
        self._cache_values = [
            self._device.allocate(tensor.shape(self.batch, length), tensor.dtype)
            for tensor in self._cache
        ]
        self._bind_cache(self._row_addresses(0))

    def _row_addresses(self, row: int) -> list[int]:
        return [
            value.data_ptr() + row * tensor.row_bytes(self.capacity)
            for tensor, value in zip(self._cache, self._cache_values, strict=True)
        ]

    def _bind_cache(self, addresses: Sequence[int]) -> None:
        self._addresses = addresses
        if self._is_shared:
            for tensor, address in zip(self._cache, addresses, strict=True):
                self._binding.bind_input(tensor.past, *self._memory(tensor, address))
                self._binding.bind_output(tensor.present, *self._memory(tensor, address))

    def _bind_first_pasts(self) -> None:
        """A sequence's first run reads zeros in place of its states, so none needs clearing."""
        for index, tensor in enumerate(self._cache):
            if tensor.is_state:
                self._binding.bind_input(tensor.past, *self._memory(tensor, self._zeros.data_ptr()))
            elif not self._is_shared:
                empty = self._cache_values[index]._get_c_value()
                self._binding.bind_ortvalue_input(tensor.past, empty)

    def _run_growing(self) -> None:
        for tensor in self._cache:
            self._binding.bind_output(tensor.present, self._device.place)
        self._run(self._binding, self._run_options)
        # Outputs keep the order of their first binding, in which the logits lead.
        outputs = self._binding.get_outputs()
        for index, tensor in enumerate(self._cache, start=1):
            self._binding.bind_ortvalue_input(tensor.past, outputs[index])

    def _advance(self, end: int, prompt_end: int) -> None:
        """Runs the stored tokens up to `end`."""
        start = self.length
        # The mask's width chooses the rotary tables, and all of a prompt needs the same ones.
        is_padded = end <= self._short_context < prompt_end
        drops_logits = end - start > 1 and not self._is_pruned
        self._feed(self._ids, self._tokens[:, start:end])
        if is_padded:
            self._feed(self._mask, np.arange(prompt_end) < end)
        else:
            self._bind(self._mask, end)
        if self._positions:
            self._feed(self._positions, np.arange(start, end))
        if drops_logits:
            self._binding.bind_output("logits", self._device.place)
        if start == 0:
            self._bind_first_pasts()
        self._distrust_state()
        try:
            if self._is_shared:
                self._run(self._binding, self._run_options)
            else:
                self._run_growing()
        finally:
            if is_padded:
                self._mask.buffer.array[:] = 1
            if drops_logits:
                self._bind_logits()
        if start == 0 and self.has_state:
            self._bind_cache(self._addresses)
        self.length = end


class RaggedGenerator(Generator):
    """Owns a cache with a row for each of several sequences, whose lengths differ.

    Each of `rows` runs its own sequence alone. `step_rows` runs neighbouring ones as a batch.
    """

    def __init__(
        self, device: Device, session: Any, facts: ModelFacts, capacity: int, rows: int
    ) -> None:
        super().__init__(device, session, facts, capacity, batch=rows)
        self.rows = [
            Generator(device, session, facts, capacity, row_of=(self, row)) for row in range(rows)
        ]
        self._bound: tuple[range, int | None] = range(rows), None

    def step_rows(self, tokens: Mapping[int, int]) -> NDArray[Any]:
        """Adds a token to each of those rows. The logits' rows start with the lowest of them."""
        self.step_rows_into(tokens, None)
        return self._latest_logits()

    def step_rows_into(
        self,
        tokens: Mapping[int, int],
        logits_address: int | None,
        on_start: Callable[[], object] = lambda: None,
    ) -> None:
        """`step_rows` that leaves the logits at an address in the device's memory.

        `on_start` is called last before the run, which lets go of the interpreter.

        Those rows must have begun. A row in between runs a token too, which lands past its end and
        is not kept. If it has a state, that loses it all its tokens.
        """
        span = range(min(tokens), max(tokens) + 1)
        if (span, logits_address) != self._bound:
            self.batch, self._bound = len(span), (span, logits_address)
            self._bind_cache(self._row_addresses(span.start))
            self._bind_logits((self._device.place, logits_address) if logits_address else None)
        for row in span:
            if row not in tokens:
                self.rows[row].rewind(0 if self.has_state else self.capacity - 1)
        lengths = [self.rows[row].length for row in span]
        positions = np.array(lengths, np.int32)[:, None]
        self._feed(self._ids, np.array([tokens.get(row, 0) for row in span])[:, None])
        self._feed(self._mask, np.arange(max(lengths) + 1, dtype=np.int32) <= positions)
        if self._positions:
            self._feed(self._positions, positions)
        for row in tokens:
            self.rows[row]._distrust_state()
        on_start()
        self._run(self._binding, self._run_options)
        for row, token in tokens.items():
            generator, length = self.rows[row], lengths[row - span.start]
            generator._tokens[0, length] = token
            generator.length = length + 1
