"""Penalties, biases and bans, which change a few logits before a token is chosen."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .generation_config import GenerationSettings

# The columns of an edit, in transformers' order. The bias is added. The penalty then divides what
# is positive and multiplies what is negative, and the deduction is taken off.
AMOUNTS = ("bias", "penalty", "deduction")
_BIAS, _PENALTY, _DEDUCTION = range(len(AMOUNTS))
_UNCHANGED = [[0.0, 1.0, 0.0]]


class Edits(NamedTuple):
    """What one step does to its logits, on the host or on the device."""

    # No token is there twice, and each has a row of amounts.
    tokens: NDArray[np.int64]
    amounts: NDArray[np.float64]
    banned: list[int]

    def apply(self, logits: NDArray[Any]) -> None:
        """In place and in the logits' own type, as widening all is slow. Finite stays finite."""
        if len(self.tokens):
            bias, penalty, deduction = self.amounts.T
            values, largest = logits[self.tokens] + bias, np.finfo(logits.dtype).max
            values = np.where(values < 0, values * penalty, values / penalty) - deduction
            logits[self.tokens] = np.where(np.isinf(values), values, values.clip(-largest, largest))
        if self.banned:
            logits[self.banned] = -np.inf


def needs_rules(settings: GenerationSettings) -> bool:
    penalties = (
        settings.repetition_penalty - 1,
        settings.presence_penalty,
        settings.frequency_penalty,
    )
    bans = (settings.no_repeat_ngram_size, settings.begin_suppress_tokens, settings.biases)
    return any((*penalties, *bans, settings.min_tokens, settings.min_length))


class LogitRules:
    """For one answer."""

    def __init__(self, settings: GenerationSettings, prompt: Sequence[int]) -> None:
        self._settings = settings
        self._history: list[int] = []
        self._prompt_length = len(prompt)
        self._least_length = max(settings.min_length, len(prompt) + settings.min_tokens)
        self._answered: set[int] = set()
        self._has_penalty = bool(
            settings.repetition_penalty != 1
            or settings.presence_penalty
            or settings.frequency_penalty
        )
        repeated = dict.fromkeys(prompt if settings.repetition_penalty != 1 else ())
        edited = repeated | dict.fromkeys(tokens[-1] for tokens, _ in settings.biases)
        # Each token's row in the two arrays that follow.
        self._rows = {token: row for row, token in enumerate(edited)}
        self._tokens = np.fromiter(edited, np.int64)
        self._amounts = np.repeat(_UNCHANGED, len(edited), axis=0)
        self._amounts[: len(repeated), _PENALTY] = settings.repetition_penalty
        # By the tokens that must come just before.
        self._biases: dict[tuple[int, ...], list[tuple[int, float]]] = defaultdict(list)
        for tokens, bias in settings.biases:
            if len(tokens) == 1:
                self._amounts[self._rows[tokens[0]], _BIAS] += bias
            else:
                self._biases[tokens[:-1]].append((self._rows[tokens[-1]], bias))
        self._bias_reaches = sorted({len(before) for before in self._biases})
        self._ngram_ends: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for token in prompt:
            self._extend(token)

    def _last(self, count: int) -> tuple[int, ...]:
        return tuple(self._history[-count:]) if count else ()

    def _extend(self, token: int) -> None:
        if 0 < (size := self._settings.no_repeat_ngram_size) <= len(self._history) + 1:
            self._ngram_ends[self._last(size - 1)].append(token)
        self._history.append(token)

    def add(self, token: int) -> None:
        """Takes note of the answer's next token."""
        self._extend(token)
        if not self._has_penalty:
            return
        if token not in self._rows:
            self._rows[token] = len(self._tokens)
            self._tokens = np.concatenate((self._tokens, [token]))
            self._amounts = np.concatenate((self._amounts, _UNCHANGED))
        settings, amounts = self._settings, self._amounts[self._rows[token]]
        amounts[_PENALTY] = settings.repetition_penalty
        presence = 0 if token in self._answered else settings.presence_penalty
        amounts[_DEDUCTION] += presence + settings.frequency_penalty
        self._answered.add(token)

    def edits(self) -> Edits:
        """Those for the next token. They hold until `add`."""
        settings, length, amounts = self._settings, len(self._history), self._amounts
        for reach in self._bias_reaches:
            if reach <= length and (found := self._biases.get(self._last(reach))):
                amounts = amounts.copy()
                for row, bias in found:
                    amounts[row, _BIAS] += bias
        banned: list[int] = []
        if settings.no_repeat_ngram_size:
            banned += self._ngram_ends.get(self._last(settings.no_repeat_ngram_size - 1), [])
        if length < self._least_length:
            banned += settings.end_tokens
        if length == self._prompt_length:
            banned += settings.begin_suppress_tokens
        return Edits(self._tokens, amounts, banned)
