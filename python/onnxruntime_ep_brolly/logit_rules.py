"""Penalties, biases and bans, which change a few logits before a token is chosen."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .generation_config import GenerationSettings


def _add(logits: NDArray[Any], tokens: NDArray[np.int64], amounts: NDArray[np.float64]) -> None:
    _store(logits, tokens, logits[tokens] + amounts)


def _store(logits: NDArray[Any], tokens: NDArray[np.int64], values: NDArray[Any]) -> None:
    """What was finite stays finite in the logits' type."""
    largest = np.finfo(logits.dtype).max
    logits[tokens] = np.where(np.isfinite(values), values.clip(-largest, largest), values)


def _arrays(amounts: dict[int, Any]) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    return np.fromiter(amounts, np.int64), np.fromiter(amounts.values(), np.float64)


def needs_rules(settings: GenerationSettings) -> bool:
    penalties = (
        settings.repetition_penalty - 1,
        settings.presence_penalty,
        settings.frequency_penalty,
    )
    bans = (settings.no_repeat_ngram_size, settings.begin_suppress_tokens, settings.biases)
    return any((*penalties, *bans, settings.min_tokens, settings.min_length))


class LogitRules:
    """For one answer. Logits change in place and in their own type, as widening all is slow."""

    def __init__(self, settings: GenerationSettings, prompt: Sequence[int]) -> None:
        self._settings = settings
        self._history: list[int] = []
        self._prompt_length = len(prompt)
        self._least_length = max(settings.min_length, len(prompt) + settings.min_tokens)
        self._seen = np.unique(np.asarray(prompt, np.int64))
        self._answer_counts: Counter[int] = Counter()
        biases: dict[tuple[int, ...], dict[int, float]] = defaultdict(lambda: defaultdict(float))
        for tokens, bias in settings.biases:
            biases[tokens[:-1]][tokens[-1]] += bias
        # By the tokens that must come just before.
        self._biases = {before: _arrays(amounts) for before, amounts in biases.items()}
        self._bias_reaches = sorted({len(before) for before in biases})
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
        self._answer_counts[token] += 1
        if self._settings.repetition_penalty != 1 and token not in self._seen:
            self._seen = np.append(self._seen, token)

    def apply(self, logits: NDArray[Any]) -> None:
        """In transformers' order, where biases come before the repetition penalty."""
        settings, length = self._settings, len(self._history)
        for reach in self._bias_reaches:
            if reach <= length and (found := self._biases.get(self._last(reach))):
                _add(logits, *found)
        if (penalty := settings.repetition_penalty) != 1:
            values = logits[self._seen].astype(np.float32)
            _store(logits, self._seen, np.where(values < 0, values * penalty, values / penalty))
        if settings.presence_penalty or settings.frequency_penalty:
            tokens, counts = _arrays(self._answer_counts)
            _add(logits, tokens, -settings.presence_penalty - settings.frequency_penalty * counts)
        banned: list[int] = []
        if settings.no_repeat_ngram_size:
            banned += self._ngram_ends.get(self._last(settings.no_repeat_ngram_size - 1), [])
        if length < self._least_length:
            banned += settings.end_tokens
        if length == self._prompt_length:
            banned += settings.begin_suppress_tokens
        if banned:
            logits[banned] = -np.inf
