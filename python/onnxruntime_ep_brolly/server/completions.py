"""/v1/chat/completions and /v1/completions."""

import asyncio
import dataclasses
import itertools
import json
import math
import secrets
import time
from collections.abc import AsyncIterator
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from ..completion import Completion
from ..language_model import LanguageModel
from ..markup import Part, Reader
from .grammar import Grammars
from .prompts import Prompt, chat_prompt, text_prompts
from .protocol import (
    ApiError,
    ChatRequest,
    CompletionRequest,
    GenerationRequest,
    blaming,
    json_response,
    too_long,
)
from .worker import Job, Piece, Worker

_Json = dict[str, Any]


class _Choice:
    """One answer, in OpenAI's terms."""

    def __init__(
        self, index: int, completion: Completion, reader: Reader, max_calls: float
    ) -> None:
        self.index = index
        self.completion = completion
        self.parts: list[Part] = []
        self.finish_reason: str | None = None
        self._reader = reader
        self._max_calls = max_calls
        self._calls = 0

    def read(self, piece: Piece) -> list[Part]:
        if piece.is_last and self.completion.error:
            raise ApiError(500, str(self.completion.error))
        parts = []
        for part in self._reader.read(piece.text, is_last=piece.is_last):
            if part.kind != "call" or self._calls < self._max_calls:
                parts.append(part)
                self._calls += part.kind == "call"
        if piece.is_last:
            reason = self.completion.finish_reason
            self.finish_reason = "tool_calls" if self._calls and reason == "stop" else reason
        self.parts += parts
        return parts

    def _message(self, parts: list[Part], *, is_delta: bool) -> _Json:
        content, reasoning = (
            "".join(part.text for part in parts if part.kind == kind)
            for kind in ("content", "reasoning")
        )
        calls = [part for part in parts if part.kind == "call"]
        message: _Json = {} if is_delta else {"role": "assistant", "content": None if calls else ""}
        if content:
            message["content"] = content
        if reasoning:
            # Clients look for one name or the other.
            message["reasoning_content"] = message["reasoning"] = reasoning
        for index, call in enumerate(calls, self._calls - len(calls)):
            function = {"name": call.name, "arguments": call.text}
            entry = {
                "id": f"call_{secrets.token_hex(12)}",
                "type": "function",
                "function": function,
            }
            message.setdefault("tool_calls", []).append(
                entry | ({"index": index} if is_delta else {})
            )
        return message

    def describe(self, parts: list[Part], *, is_chat: bool, is_delta: bool) -> _Json:
        result = {"index": self.index, "logprobs": None, "finish_reason": self.finish_reason}
        if not is_chat:
            return result | {"text": "".join(part.text for part in parts)}
        return result | {
            "delta" if is_delta else "message": self._message(parts, is_delta=is_delta)
        }


def _usage(choices: list[_Choice], each: int) -> _Json:
    prompts = [choice.completion for choice in choices[::each]]
    read = sum(len(completion.prompt) for completion in prompts)
    written = sum(len(choice.completion.tokens) for choice in choices)
    return {
        "prompt_tokens": read,
        "completion_tokens": written,
        "total_tokens": read + written,
        "prompt_tokens_details": {"cached_tokens": sum(c.cached_tokens for c in prompts)},
    }


async def _read(job: Job, choices: list[_Choice]) -> AsyncIterator[tuple[_Choice, list[Part]]]:
    while not all(choice.finish_reason for choice in choices):
        # With pieces waiting nothing here would suspend, and a hang-up would go unnoticed.
        await asyncio.sleep(0)
        piece = await job.pieces.get()
        yield choices[piece.choice], choices[piece.choice].read(piece)


def _event(value: object) -> str:
    return f"data: {json.dumps(value)}\n\n"


async def _events(
    head: _Json, body: GenerationRequest, job: Job, choices: list[_Choice]
) -> AsyncIterator[str]:
    is_chat = isinstance(body, ChatRequest)
    if is_chat:
        head = head | {"object": "chat.completion.chunk"}
        opening = {"delta": {"role": "assistant", "content": ""}, "finish_reason": None}
        yield "".join(_event(head | {"choices": [{"index": c.index, **opening}]}) for c in choices)
    try:
        async for choice, parts in _read(job, choices):
            if parts or choice.finish_reason:
                delta = choice.describe(parts, is_chat=is_chat, is_delta=True)
                yield _event(head | {"choices": [delta]})
    except ApiError as error:
        yield _event(error.body)
        return
    if body.stream_options.include_usage:
        yield _event(head | {"choices": [], "usage": _usage(choices, body.n)})
    yield "data: [DONE]\n\n"


class Completions:
    def __init__(self, model: LanguageModel, name: str) -> None:
        self._model = model
        self._name = name
        end_tokens = model.config.settings().end_tokens
        self._grammars = Grammars(model.format.tokenizer, model.scheduler.vocab_size, end_tokens)
        self.worker = Worker(model.scheduler)

    def _completion(self, body: GenerationRequest, prompt: Prompt, number: int) -> Completion:
        model, is_chat = self._model, isinstance(body, ChatRequest)
        param, capacity = "messages" if is_chat else "prompt", model.scheduler.capacity
        if len(prompt.tokens) > capacity:
            raise too_long(param, f"{len(prompt.tokens)} tokens", capacity)
        with blaming(None):
            settings = model.config.settings(**body.wishes())
        if settings.seed is not None:
            settings = dataclasses.replace(settings, seed=settings.seed + (number << 64))
        with blaming("response_format" if body.response_format.type != "text" else "tools"):
            constraint = None if prompt.schema is None else self._grammars.constraint(prompt.schema)
        with blaming(param):
            return model.completion(
                prompt.tokens,
                settings,
                continues=prompt.continues,
                keep_special=prompt.keep_special,
                constraint=constraint,
            )

    def _prepare(
        self, kind: type[ChatRequest | CompletionRequest], data: bytes
    ) -> tuple[GenerationRequest, list[_Choice]]:
        body, chat_format, limit = (
            kind.parse(data),
            self._model.format,
            self._model.scheduler.capacity,
        )
        body.check_model(self._name)
        max_calls = math.inf
        if isinstance(body, ChatRequest):
            prompts = [chat_prompt(body, chat_format, limit)]
            max_calls = max_calls if body.parallel_tool_calls else 1
        else:
            prompts = text_prompts(body, chat_format, limit)
        return body, [
            _Choice(index, self._completion(body, prompt, number), prompt.make_reader(), max_calls)
            for index, (prompt, number) in enumerate(itertools.product(prompts, range(body.n)))
        ]

    async def _answer(
        self, request: Request, kind: type[ChatRequest | CompletionRequest]
    ) -> Response:
        body, choices = await run_in_threadpool(self._prepare, kind, request.state.body)
        job, is_chat = (
            Job([c.completion for c in choices], streams=body.stream),
            kind is ChatRequest,
        )
        self.worker.start(job)
        request.state.cleanup.callback(self.worker.cancel, job)
        head = {
            "id": f"{'chatcmpl' if is_chat else 'cmpl'}-{secrets.token_hex(12)}",
            "object": "chat.completion" if is_chat else "text_completion",
            "created": int(time.time()),
            "model": self._name,
        }
        if body.stream:
            # The second header keeps nginx from holding the events back.
            headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
            events = _events(head, body, job, choices)
            return StreamingResponse(events, headers=headers, media_type="text/event-stream")
        async for _ in _read(job, choices):
            pass
        described = [c.describe(c.parts, is_chat=is_chat, is_delta=False) for c in choices]
        return json_response(head | {"choices": described, "usage": _usage(choices, body.n)})

    async def chat(self, request: Request) -> Response:
        return await self._answer(request, ChatRequest)

    async def text(self, request: Request) -> Response:
        return await self._answer(request, CompletionRequest)
