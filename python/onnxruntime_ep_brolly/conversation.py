"""A chat that continues on the filled cache, so that each turn runs only its new tokens."""

import time
from collections.abc import Collection
from collections.abc import Generator as Stream
from dataclasses import dataclass

import numpy as np

from .chat_format import ChatFormat, Message
from .errors import BrollyError
from .generation import Generator
from .sampling import Sampler

# A terminal shows no more than this, and making text of each token alone would slow a GPU's loop.
_PIECE_SECONDS = 1 / 60


@dataclass
class Statistics:
    prompt_tokens: int = 0
    prompt_seconds: float = 0
    # An answer's first token comes from its prompt, and is not counted as a step.
    steps: int = 0
    step_seconds: float = 0


class Conversation:
    def __init__(
        self,
        generator: Generator,
        chat_format: ChatFormat,
        sampler: Sampler,
        end_tokens: Collection[int],
        system: str | None = None,
    ) -> None:
        self.statistics = Statistics()
        # Whether the last answer stopped at a limit, and not where the model ended it.
        self.was_cut = False
        self.forgotten_turns = 0
        self._generator = generator
        self._format = chat_format
        self._sampler = sampler
        self._end_tokens = frozenset(end_tokens)
        self._system = [{"role": "system", "content": system}] if system else []
        self._turns: list[Message] = []

    def _prompt(self, question: Message, max_tokens: int) -> list[int]:
        """Forgets the oldest turns until there is room for an answer."""
        capacity = self._generator.capacity
        room = min(max_tokens, capacity // 4)
        for forgotten in range(0, len(self._turns) + 1, 2):
            prompt = self._format.encode([*self._system, *self._turns[forgotten:], question])
            if len(prompt) + room <= capacity:
                break
        if len(prompt) > capacity:
            raise BrollyError(
                f"the prompt has {len(prompt)} tokens, but the context holds {capacity}; "
                "shorten it or raise --context"
            )
        del self._turns[:forgotten]
        self.forgotten_turns += forgotten // 2
        return prompt

    def _rewind_to(self, prompt: list[int]) -> None:
        """Templates may rewrite earlier turns, so the cache is kept only as far as it agrees."""
        cached = self._generator.tokens[0, : len(prompt) - 1]
        differences = np.flatnonzero(cached != prompt[: len(cached)])
        self._generator.rewind(int(differences[0]) if len(differences) else len(cached))

    def reply(self, text: str, max_tokens: int) -> Stream[str, None, None]:
        """Yields the answer in pieces. One that is stopped early is remembered as far as it got."""
        generator, statistics, sample = self._generator, self.statistics, self._sampler
        question = {"role": "user", "content": text}
        prompt = self._prompt(question, max_tokens)
        self._rewind_to(prompt)
        new_tokens = prompt[generator.length :]
        started = time.perf_counter()
        token = sample(generator.append(new_tokens)[0])
        first_token_at = time.perf_counter()
        statistics.prompt_tokens += len(new_tokens)
        statistics.prompt_seconds += first_token_at - started

        last_length = min(generator.capacity, generator.length + max_tokens - 1)
        decode, next_piece_at = self._format.text_stream(), 0.0
        pieces: list[str] = []
        waiting: list[int] = []

        def take_piece() -> str:
            pieces.append("".join(filter(None, map(decode, waiting))))
            waiting.clear()
            return pieces[-1]

        self.was_cut = False
        try:
            while token not in self._end_tokens:
                waiting.append(token)
                if (now := time.perf_counter()) >= next_piece_at and (piece := take_piece()):
                    next_piece_at = now + _PIECE_SECONDS
                    yield piece
                if generator.length == last_length:
                    self.was_cut = True
                    break
                token = sample(generator.step(token)[0])
                statistics.steps += 1
            if piece := take_piece():
                yield piece
        finally:
            statistics.step_seconds += time.perf_counter() - first_token_at
            self._turns += [question, {"role": "assistant", "content": "".join(pieces)}]
