"""A decoder with its tokenizer and settings: text in, text out."""

import time
from collections.abc import Generator as Stream
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from .chat_format import ChatFormat, Message
from .completion import Completion, Constraint
from .device import Device, find_device
from .errors import BrollyError
from .generation_config import GenerationConfig, GenerationSettings
from .model_facts import ModelFacts
from .model_source import find_model
from .room import check_room_to_load
from .scheduler import Scheduler, can_batch
from .tokenizer import TextStream
from .writer import Format

DEFAULT_CONTEXT = 8192
# A screen shows no more pieces than this.
PIECE_SECONDS = 1 / 60

# Text to continue, or messages to answer.
Prompt = str | Sequence[Message]


def _capacity(wanted: int | None, facts: ModelFacts) -> int:
    limit = facts.context_length()
    if wanted and limit and wanted > limit:
        raise BrollyError(f"--context is {wanted}, but the model's limit is {limit}")
    return wanted or min(DEFAULT_CONTEXT, limit or DEFAULT_CONTEXT)


class LanguageModel:
    """One thread may use it at a time."""

    def __init__(
        self,
        path: Path,
        device: Device,
        *,
        context: int | None = None,
        parallel: int = 1,
        threads: int = 0,
    ) -> None:
        facts = ModelFacts(path)
        config, capacity = facts.generation_config(), _capacity(context, facts)
        # A large tokenizer takes as long to load as a large model does on a GPU.
        with ThreadPoolExecutor(1) as helper:
            loading = helper.submit(ChatFormat, path)
            rows = parallel if can_batch(facts, capacity) else 1
            sizing = "--context or --parallel" if rows > 1 else "--context"
            check_room_to_load(device, facts, rows * facts.cache_bytes(capacity), sizing)
            session = device.open(path, threads=threads)
            self.scheduler = Scheduler(device, session, facts, capacity, parallel)
            self.format = loading.result()
        end_tokens = facts.end_tokens() + self.format.tokenizer.named_ids("eos_token")
        self.config = GenerationConfig(config, self.scheduler.vocab_size, end_tokens)

    @classmethod
    def load(
        cls,
        name: str | Path,
        *,
        device: str | None = None,
        bits: int = 8,
        context: int | None = None,
        parallel: int = 1,
    ) -> "LanguageModel":
        """From a Hugging Face name, a folder or an .onnx file, with `brolly chat`'s options."""
        backend, _, number = (device or "").lower().partition(":")
        if backend not in ("", "cpu", "cuda", "hip") or not (number or "0").isdecimal():
            raise BrollyError(f"{device!r} is not cpu, cuda or hip, or one like cuda:1")
        if parallel < 1 or (context is not None and context < 1):
            raise BrollyError("context and parallel must be 1 or more")
        place = find_device(backend or None, int(number) if number else None)
        path = find_model(str(name), Format.usual(bits, place.is_gpu), device=place)
        return cls(path, place, context=context, parallel=parallel)

    def completion(
        self,
        prompt: Sequence[int],
        settings: GenerationSettings,
        *,
        continues: bool,
        keep_special: bool = False,
        constraint: Constraint | None = None,
    ) -> Completion:
        """One for the scheduler. Text that `continues` the prompt's may begin with a space."""
        limit = self.scheduler.vocab_size
        if outside := [token for token in prompt if not 0 <= token < limit]:
            raise BrollyError(
                f"the prompt has token {outside[0]}, but the model knows only {limit}"
            )
        after = prompt if continues else ()
        stream = TextStream(self.format.tokenizer, after, keep_special=keep_special)
        return Completion(prompt, settings, stream, self.scheduler.capacity, constraint)

    def _prepare(self, prompt: Prompt, settings: GenerationSettings) -> Completion:
        if isinstance(prompt, str):
            return self.completion(self.format.tokenizer.encode(prompt), settings, continues=True)
        continues = not self.format.has_template
        return self.completion(self.format.encode(prompt), settings, continues=continues)

    def pieces(self, completion: Completion) -> Stream[str, None, None]:
        """Runs a completion and yields its text. Closing the iterator cancels it."""
        self.scheduler.add(completion)
        next_piece_at = 0.0
        try:
            while not completion.finish_reason:
                self.scheduler.step()
                now = time.perf_counter()
                if now >= next_piece_at and (piece := completion.take_text()):
                    next_piece_at = now + PIECE_SECONDS
                    yield piece
            if piece := completion.take_text():
                yield piece
            if completion.error:
                raise completion.error
        finally:
            completion.cancel()

    def stream(self, prompt: Prompt, **settings: Any) -> Stream[str, None, None]:
        """The answer in pieces, as it is made."""
        return self.pieces(self._prepare(prompt, self.config.settings(**settings)))

    def generate(self, prompts: Sequence[Prompt], **settings: Any) -> list[Completion]:
        """Answers each prompt, `parallel` of them at a time."""
        if isinstance(prompts, str) or any(isinstance(p, dict) for p in prompts):
            raise BrollyError("generate takes a list of prompts; put a single one in a list")
        chosen = self.config.settings(**settings)
        completions = [self._prepare(prompt, chosen) for prompt in prompts]
        try:
            for completion in completions:
                self.scheduler.add(completion)
            while self.scheduler.step():
                pass
        finally:
            for completion in completions:
                completion.cancel()
        for completion in completions:
            if completion.error:
                raise completion.error
            completion.take_text()
        return completions
