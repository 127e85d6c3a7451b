"""Chooses the next token from logits. In numpy that would take a tenth of a GPU's step."""

import ctypes
import random
from typing import Any

from numpy.typing import NDArray

from .c_api import sample_desc
from .library import call

_TYPES = {"float32": 0, "float16": 1, "bfloat16": 2}


class Sampler:
    """Applies the temperature, top-k, top-p and min-p. Temperature 0 is greedy; top-k 0 is off."""

    def __init__(
        self,
        temperature: float,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int | None = None,
        min_p: float = 0.0,
    ) -> None:
        # To the library a top-p of 0 is off, but to users it is the narrowest.
        top_k = min(top_k, 2**32 - 1) if top_p else 1
        self.settings = sample_desc(temperature=temperature, top_k=top_k, top_p=top_p, min_p=min_p)
        # Each token takes one draw, wherever it is chosen.
        self.draw = random.Random(seed).random
        self._dtype: object = None

    def __call__(self, logits: NDArray[Any]) -> int:
        """`logits` is a contiguous vector."""
        if logits.dtype is not self._dtype:
            self.settings.type, self._dtype = _TYPES[logits.dtype.name], logits.dtype
        token = ctypes.c_uint32()
        call(
            "brolly_sample",
            ctypes.byref(self.settings),
            ctypes.c_void_p(logits.ctypes.data),
            len(logits),
            ctypes.c_double(self.draw()),
            ctypes.byref(token),
        )
        return token.value
