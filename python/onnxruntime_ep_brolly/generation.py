"""Runs a decoder step by step, with its key-value cache resident on the device.

The cache is bound once. A step rebinds only the token ids, the mask and, if the model has them,
the positions. It calls ONNX Runtime's extension module directly, because the Python wrappers cost
several microseconds a call and cannot name pinned memory.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import ArrayLike, NDArray

from .device import Device, HostBuffer
from .errors import BrollyError
from .model_facts import ModelFacts
from .tensors import dtype_of, onnx_type

_PAST_PREFIX = "past_key_values."
_STEP_INPUTS = ("input_ids", "attention_mask", "position_ids")
_LOGITS_TO_KEEP = "num_logits_to_keep"
# Prompts run in chunks, which bounds the activations. A GPU needs long ones to reach its speed.
_GPU_CHUNK = 4096
_SHORT_CHUNK = 512
_LOG_NOTHING = 4


@dataclass(frozen=True)
class _CacheTensor:
    past: str
    present: str
    heads: int
    head_size: int
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class _StepInput:
    name: str
    buffer: HostBuffer
    onnx_type: int


def _cache_tensors(
    inputs: dict[str, Any], outputs: Sequence[str], facts: ModelFacts
) -> list[_CacheTensor]:
    tensors = []
    for name, argument in inputs.items():
        if name in _STEP_INPUTS or name == _LOGITS_TO_KEEP:
            continue
        present, shape = "present." + name.removeprefix(_PAST_PREFIX), argument.shape
        if present not in outputs or len(shape) != 4 or not isinstance(shape[1], int):
            raise BrollyError(
                f"{facts.path} is not a decoder that brolly can drive: it takes {name}"
            )
        head_size = shape[3] if isinstance(shape[3], int) else facts.head_size()
        tensors.append(_CacheTensor(name, present, shape[1], head_size, dtype_of(argument)))
    if not tensors or not {"input_ids", "attention_mask"} <= set(inputs) or "logits" not in outputs:
        raise BrollyError(
            f"{facts.path} is not a decoder with input_ids, attention_mask, a cache and logits"
        )
    return tensors


class Generator:
    """`batch` sequences of equal length, each of up to `capacity` tokens.

    `append` and `step` return the logits of the last token, [batch, vocabulary], in a buffer that
    the next call overwrites.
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
        self._is_shared = facts.shares_cache()
        self._short_context = facts.short_context() or capacity
        self._is_pruned = logits_shape[1] == 1 or _LOGITS_TO_KEEP in inputs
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
        if _LOGITS_TO_KEEP in inputs:
            self._one = np.array(1, dtype_of(inputs[_LOGITS_TO_KEEP]))
            self._binding.bind_input(_LOGITS_TO_KEEP, self._one)
        self._logits = device.host_buffer((batch, self.vocab_size), dtype_of(outputs["logits"]))
        self._bind_logits()
        self._bind_empty_cache()

    @property
    def cache_bytes_per_token(self) -> int:
        return self.batch * sum(t.heads * t.head_size * t.dtype.itemsize for t in self._cache)

    @property
    def tokens(self) -> NDArray[np.int64]:
        """What the cache holds, [batch, length]."""
        return self._tokens[:, : self.length]

    def rewind(self, length: int) -> None:
        """Keeps at most `length` tokens. Fewer may be left: see `self.length` afterwards."""
        if length >= self.length:
            return
        changes_tables = length <= self._short_context < self.length
        self.length = length if self._is_shared and not changes_tables else 0
        if not self._is_shared:
            self._bind_empty_cache()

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
        if length in (self._short_context, self.capacity) or self._positions or not self._is_shared:
            return self.append(np.reshape(token, (-1, 1)))
        self._tokens[:, length] = self._ids.buffer.array[: self.batch] = token
        self._bind(self._ids, 1)
        self._bind(self._mask, length + 1)
        self._run(self._binding, self._run_options)
        self.length = length + 1
        return self._latest_logits()

    def _step_input(self, argument: Any) -> _StepInput:
        dtype = dtype_of(argument)
        buffer = self._device.host_buffer((self.batch * self.capacity,), dtype)
        return _StepInput(argument.name, buffer, onnx_type(dtype))

    def _latest_logits(self) -> NDArray[Any]:
        logits = self._logits.array
        return logits.astype(np.float32) if logits.dtype.name == "bfloat16" else logits

    def _bind(self, source: _StepInput, width: int) -> None:
        # ONNX Runtime may copy an input as it is bound, so new contents need a new binding.
        buffer, shape = source.buffer, (self.batch, width)
        self._binding.bind_input(source.name, buffer.place, source.onnx_type, shape, buffer.address)

    def _feed(self, source: _StepInput, values: NDArray[Any]) -> None:
        shape = (self.batch, values.shape[-1])
        source.buffer.array[: math.prod(shape)].reshape(shape)[:] = values
        self._bind(source, shape[1])

    def _bind_logits(self) -> None:
        logits, shape = self._logits, (self.batch, 1, self.vocab_size)
        kind = onnx_type(logits.array.dtype)
        self._binding.bind_output("logits", logits.place, kind, shape, logits.address)

    def _bind_empty_cache(self) -> None:
        length = self.capacity if self._is_shared else 0
        # The binding does not own the arrays behind host values.
        self._cache_values = [
            self._device.allocate(
                (self.batch, tensor.heads, length, tensor.head_size), tensor.dtype
            )
            for tensor in self._cache
        ]
        for tensor, value in zip(self._cache, self._cache_values, strict=True):
            self._binding.bind_ortvalue_input(tensor.past, value._get_c_value())
            if self._is_shared:
                self._binding.bind_ortvalue_output(tensor.present, value._get_c_value())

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
        self.length = end
