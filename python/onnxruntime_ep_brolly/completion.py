"""One answer in the making: its tokens, its text, and the reason why it ended."""

from collections.abc import Sequence
from typing import Any, Literal, Protocol

from numpy.typing import NDArray

from .errors import BrollyError
from .generation_config import GenerationSettings
from .logit_rules import LogitRules, needs_rules
from .sampling import Sampler
from .tokenizer import TextStream

FinishReason = Literal["stop", "length", "cancelled", "error"]


class Constraint(Protocol):
    """Keeps an answer within a grammar."""

    def apply(self, logits: NDArray[Any]) -> None: ...

    def add(self, token: int) -> None: ...


def partial_match(text: str, markers: Sequence[str]) -> int:
    """The length of the longest end of `text` that could still grow into one of the markers."""
    lengths = (n for m in markers for n in range(1, len(m)) if text.endswith(m[:n]))
    return max(lengths, default=0)


class Completion:
    def __init__(
        self,
        prompt: Sequence[int],
        settings: GenerationSettings,
        stream: TextStream,
        capacity: int,
        constraint: Constraint | None = None,
    ) -> None:
        if not prompt:
            raise BrollyError("the prompt is empty")
        if len(prompt) > capacity:
            raise BrollyError(
                f"the prompt has {len(prompt)} tokens, but the context holds {capacity}; "
                "shorten it or raise --context"
            )
        if settings.max_length and len(prompt) >= settings.max_length:
            raise BrollyError(
                f"the prompt has {len(prompt)} tokens, but the model's config sets max_length to "
                f"{settings.max_length}; set a limit of your own, such as --max-tokens"
            )
        self.prompt = list(prompt)
        # How many of the prompt's tokens were in the cache already.
        self.cached_tokens = 0
        # With the token that ended the answer, if one did.
        self.tokens: list[int] = []
        # What `take_text` has given out.
        self.text = ""
        self.finish_reason: FinishReason | None = None
        self.error: Exception | None = None
        self._settings = settings
        # The last token is never run, so it needs no room in the cache.
        room = min(capacity + 1, settings.max_length or capacity + 1) - len(prompt)
        self._limit = min(room, settings.max_tokens or room)
        self.rules = LogitRules(settings, prompt) if needs_rules(settings) else None
        # With one of these, a token can be chosen only on the host.
        self.constraint = constraint
        self.sampler = Sampler(
            settings.temperature, settings.top_k, settings.top_p, settings.seed, settings.min_p
        )
        self._stream = stream
        # Making text of each token alone would slow a GPU's loop, so they wait until it is needed.
        self._undecoded: list[int] = []
        self._untaken = ""

    def choose(self, logits: NDArray[Any]) -> None:
        """Adds the next token. The logits are overwritten."""
        if self.rules:
            self.rules.edits().apply(logits)
        if self.constraint:
            self.constraint.apply(logits)
        self.add(self.sampler(logits))

    def add(self, token: int) -> None:
        settings = self._settings
        self.tokens.append(token)
        if token in settings.end_tokens:
            self.finish_reason = "stop"
            return
        if self.rules:
            self.rules.add(token)
        if self.constraint:
            self.constraint.add(token)
        self._undecoded.append(token)
        if len(self.tokens) == self._limit:
            self.finish_reason = "length"
        if settings.stop or settings.stop_strings:
            self._decode()

    def cancel(self) -> None:
        self.finish_reason = self.finish_reason or "cancelled"

    def fail(self, error: Exception) -> None:
        self.error, self.finish_reason = error, "error"

    def _decode(self) -> None:
        settings, is_last = self._settings, self.finish_reason is not None
        piece = self._stream.add(self._undecoded, is_last=is_last)
        self._undecoded = []
        self._untaken += piece
        if not piece:
            return
        if found := [at for stop in settings.stop if (at := self._untaken.find(stop)) >= 0]:
            self._untaken, self.finish_reason = self._untaken[: min(found)], "stop"
        if any(stop in self.text[-len(stop) :] + self._untaken for stop in settings.stop_strings):
            self.finish_reason = "stop"

    def take_text(self) -> str:
        """The text since the last call, but for an end that may yet turn into a stop string."""
        self._decode()
        held = 0 if self.finish_reason else partial_match(self._untaken, self._settings.stop)
        end = len(self._untaken) - held
        piece, self._untaken = self._untaken[:end], self._untaken[end:]
        self.text += piece
        return piece
