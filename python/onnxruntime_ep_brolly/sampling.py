"""Chooses the next token from logits, in tens of microseconds.

numpy's fp16 arithmetic is slow, so fp16 logits are compared as integers, and only the few
candidates are converted.
"""

import math
import random
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import BrollyError

_LANES = 2048
# Without top-k, tokens that together hold less than this share of the probability are left out.
_NEGLIGIBLE = 1e-6


def _in_order(bits: NDArray[np.int16]) -> NDArray[np.int16]:
    """fp16 bits are in order as integers, except that the negative ones run backwards."""
    return np.asarray(bits ^ ((bits >> 15) & 0x7FFF))


def _floor_of_top(keys: NDArray[Any], count: int) -> Any:
    """A key that at least `count` keys reach, and usually few more."""
    if count <= _LANES // 4 and len(keys) >= 2 * _LANES:
        keys = keys[: len(keys) - len(keys) % _LANES].reshape(-1, _LANES).max(axis=0)
    return np.partition(keys, -count)[-count]


def _candidates(logits: NDArray[Any], count: int) -> NDArray[np.intp]:
    """Ids that include those of the `count` largest logits."""
    keys = logits.view(np.int16) if logits.dtype == np.float16 else logits
    floor = _floor_of_top(keys, count)
    if floor <= 0 and keys is not logits:
        keys = _in_order(keys)
        floor = _floor_of_top(keys, count)
    return np.flatnonzero(keys >= floor)


def _reaching(logits: NDArray[Any], floor: float) -> NDArray[np.intp]:
    """The ids of the logits that reach `floor`, once that is rounded to their type."""
    rounded = np.array(max(floor, float(np.finfo(logits.dtype).min)), logits.dtype)
    if logits.dtype != np.float16:
        return np.flatnonzero(logits >= rounded)
    bits, floor_bits = logits.view(np.int16), rounded.view(np.int16)
    if floor_bits >= 0:
        return np.flatnonzero(bits >= floor_bits)
    return np.flatnonzero(_in_order(bits) >= _in_order(floor_bits))


def _largest(logits: NDArray[Any]) -> int:
    if logits.dtype != np.float16:
        return int(logits.argmax())
    bits = logits.view(np.int16)
    token = bits.argmax()
    return int(token if bits[token] >= 0 else _in_order(bits).argmax())


def _check(logit: float) -> None:
    if not math.isfinite(logit):
        raise BrollyError("the model's logits are not finite; if it runs in fp16, try it in fp32")


class Sampler:
    """Applies the temperature, then top-k, then top-p. Temperature 0 is greedy; top-k 0 is off."""

    def __init__(
        self, temperature: float, top_k: int = 0, top_p: float = 1.0, seed: int | None = None
    ) -> None:
        self._temperature = temperature
        self._top_k = top_k
        self._top_p = top_p
        self._random = random.Random(seed).random

    def __call__(self, logits: NDArray[Any]) -> int:
        """`logits` is a contiguous vector."""
        best = _largest(logits)
        largest = float(logits[best])
        _check(largest)
        if self._temperature == 0:
            return best
        if 0 < self._top_k < len(logits):
            tokens = _candidates(logits, self._top_k)
        else:
            reach = self._temperature * math.log(len(logits) / _NEGLIGIBLE)
            tokens = _reaching(logits, largest - reach)
        values = logits[tokens].astype(np.float64)
        order = (-values).argsort(kind="stable")[: self._top_k or None]
        mass = np.exp((values[order] - largest) / self._temperature).cumsum()
        kept = mass[mass.searchsorted(self._top_p * mass[-1])]
        return int(tokens[order[mass.searchsorted(self._random() * kept)]])
