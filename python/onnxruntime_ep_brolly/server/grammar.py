"""Holds an answer to a JSON schema, by ruling out the tokens that llguidance does not allow."""

import functools
from collections.abc import Collection
from typing import Any

import llguidance
import numpy as np
from numpy.typing import NDArray

from ..errors import BrollyError
from ..tokenizer import Tokenizer

# A model that may write any amount of white space sometimes never stops.
_LAYOUT: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


def _check(matcher: llguidance.LLMatcher) -> None:
    if matcher.is_error():
        reason = matcher.get_error().strip().partition("\n")[0]
        raise BrollyError(f"the JSON schema cannot be followed: {reason:.300}")


class JsonConstraint:
    def __init__(self, matcher: llguidance.LLMatcher) -> None:
        self._matcher = matcher

    def apply(self, logits: NDArray[Any]) -> None:
        allowed = np.frombuffer(self._matcher.compute_logit_bias(), np.uint8, len(logits))
        _check(self._matcher)
        np.copyto(logits, -np.inf, where=allowed == 0)

    def add(self, token: int) -> None:
        self._matcher.consume_token(token)
        _check(self._matcher)


class Grammars:
    def __init__(self, tokenizer: Tokenizer, vocab_size: int, end_tokens: Collection[int]) -> None:
        self._tokenizer = tokenizer
        self._vocab_size = vocab_size
        self._end_tokens = sorted(end_tokens)

    @functools.cached_property
    def _vocabulary(self) -> llguidance.LLTokenizer:
        """Made on first use, as that takes a second for a large one."""
        if not self._end_tokens:
            raise BrollyError("a JSON schema needs a model with an eos_token_id")
        try:
            return llguidance.LLTokenizer(self._tokenizer.json, self._vocab_size, self._end_tokens)
        except ValueError as error:
            raise BrollyError(
                f"a JSON schema cannot be used with this tokenizer: {error}"
            ) from error

    def constraint(self, schema: dict[str, Any]) -> JsonConstraint:
        try:
            grammar = llguidance.LLMatcher.grammar_from_json_schema(schema, _LAYOUT)
        except (ValueError, OverflowError) as error:
            raise BrollyError(f"the JSON schema is not valid: {error}") from error
        matcher = llguidance.LLMatcher(self._vocabulary, grammar, log_level=0)
        _check(matcher)
        return JsonConstraint(matcher)
