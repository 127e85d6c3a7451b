"""A chat: it remembers the turns, and forgets the oldest when the context is full."""

import contextlib
import dataclasses
import random
import time
from collections.abc import Generator as Stream

from .chat_format import Message
from .completion import Completion
from .errors import BrollyError
from .generation_config import GenerationSettings
from .language_model import LanguageModel
from .markup import HarmonyReader, Part, Reader


class Conversation:
    def __init__(
        self, model: LanguageModel, settings: GenerationSettings, system: str | None = None
    ) -> None:
        # Whether the last answer stopped at a limit, and not where the model ended it.
        self.was_cut = False
        self.forgotten_turns = 0
        # Spent on answers, with their prompts and their printing.
        self.seconds = 0.0
        self._model = model
        self._settings = settings
        self._seeds = random.Random(settings.seed)
        self._system = [{"role": "system", "content": system}] if system else []
        self._turns: list[Message] = []
        probe = [{"role": "user", "content": "?"}]
        # The two messages differ in case the template trims or wraps them.
        rendered = (model.format.render([{"role": "system", "content": c}, *probe]) for c in "ab")
        if system and len(set(rendered)) == 1:
            raise BrollyError("the chat template leaves out system messages; put it in the prompt")

    def clear(self) -> None:
        self._turns.clear()

    def _prompt(self, question: Message) -> tuple[list[int], int]:
        """With room for an answer, and how many of the oldest messages are left out for that."""
        capacity = self._model.scheduler.capacity
        capacity = min(capacity, self._settings.max_length or capacity)
        room = min(self._settings.max_tokens or capacity, capacity // 4)
        for forgotten in range(0, len(self._turns) + 1, 2):
            prompt = self._model.format.encode([*self._system, *self._turns[forgotten:], question])
            if len(prompt) + room <= capacity:
                break
        return prompt, forgotten

    def _parts(self, completion: Completion) -> Stream[Part, None, None]:
        reader = HarmonyReader("") if self._model.format.is_harmony else Reader()
        with contextlib.closing(self._model.pieces(completion)) as pieces:
            for piece in pieces:
                yield from reader.read(piece)
        yield from reader.read("", is_last=True)

    def reply(self, text: str) -> Stream[str, None, None]:
        """Yields the answer in pieces. One that is stopped early is remembered as far as it got.

        gpt-oss's reasoning is shown in the tags in which Qwen writes its own, and not remembered.
        """
        model, question = self._model, {"role": "user", "content": text}
        prompt, forgotten = self._prompt(question)
        settings = dataclasses.replace(self._settings, seed=self._seeds.getrandbits(64))
        continues, is_harmony = not model.format.has_template, model.format.is_harmony
        completion = model.completion(
            prompt, settings, continues=continues, keep_special=is_harmony
        )
        del self._turns[:forgotten]
        self.forgotten_turns += forgotten // 2
        started, answer, was_reasoning = time.perf_counter(), "", False
        parts = self._parts(completion)
        try:
            for part in parts:
                is_reasoning = part.kind == "reasoning"
                tag = "<think>\n" if is_reasoning else "\n</think>\n\n"
                answer += "" if is_reasoning else part.text
                yield tag * (is_reasoning != was_reasoning) + part.text
                was_reasoning = is_reasoning
        finally:
            parts.close()
            self.seconds += time.perf_counter() - started
            self.was_cut = completion.finish_reason == "length"
            if completion.tokens:
                self._turns += [question, {"role": "assistant", "content": answer}]
