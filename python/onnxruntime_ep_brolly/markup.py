"""Splits an answer's text, as it comes, into content, reasoning and tool calls."""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from .completion import partial_match

# Each tool's JSON schema, by its name.
Tools = Mapping[str, Mapping[str, Any]]


class Part(NamedTuple):
    kind: Literal["content", "reasoning", "call"]
    # Of a call, its arguments as JSON.
    text: str
    name: str = ""


class Reader:
    """Reads text without markup. A subclass has states, which its markers switch between."""

    # The state that each marker leads to, for each state.
    _markers: Mapping[str, Mapping[str, str]] = {"content": {}}
    _state = "content"
    _unread = ""

    def _text(self, text: str) -> Iterator[Part]:
        yield Part("content", text)

    def _leave(self) -> Iterator[Part]:
        yield from ()

    def read(self, text: str, *, is_last: bool = False) -> list[Part]:
        self._unread += text
        parts: list[Part] = []
        while True:
            markers, unread = self._markers[self._state], self._unread
            found = [(at, marker) for marker in markers if (at := unread.find(marker)) >= 0]
            held = 0 if is_last else partial_match(unread, list(markers))
            end, marker = min(found, default=(len(unread) - held, ""))
            self._unread = unread[end + len(marker) :]
            parts += self._text(unread[:end])
            if marker or is_last:
                parts += self._leave()
            if not marker:
                return [part for part in parts if part.text]
            self._state = markers[marker]


def _json_call(text: str) -> Part | None:
    with contextlib.suppress(ValueError, RecursionError):
        call = json.loads(text)
        if isinstance(call, dict) and isinstance(call.get("name"), str):
            arguments = call.get("arguments", {})
            as_text = arguments if isinstance(arguments, str) else json.dumps(arguments)
            return Part("call", as_text or "{}", call["name"])
    return None


def _tagged_call(text: str, tools: Tools) -> Part | None:
    """Qwen3-Coder's form, in which only the schema tells the string "1" from the number."""
    call = re.fullmatch(r"\s*<function=([^>]+)>(.*)</function>\s*", text, re.DOTALL)
    if not call:
        return None
    arguments = dict(re.findall(r"<parameter=([^>]+)>\n?(.*?)\n?</parameter>", call[2], re.DOTALL))
    for key, value in arguments.items():
        with contextlib.suppress(LookupError, TypeError, ValueError, RecursionError):
            if "string" not in json.dumps(_types(tools[call[1]]["properties"][key])):
                arguments[key] = json.loads(value.lower() if value in ("True", "False") else value)
    return Part("call", json.dumps(arguments), call[1])


def _types(schema: Any) -> list[object]:
    members = [schema, *schema.get("anyOf", [])] if isinstance(schema, dict) else []
    return [member.get("type") for member in members if isinstance(member, dict)]


class QwenReader(Reader):
    """Reasoning is in <think> tags at the start, and each call in <tool_call> tags.

    `state` is "start", or "reasoning" or "call" where the prompt has opened that tag.
    """

    def __init__(self, state: str, tools: Tools) -> None:
        self._markers = {
            "reasoning": {"</think>": "content"},
            "content": {"<tool_call>": "call"} if tools else {},
            "call": {"</tool_call>": "content"},
        }
        self._state = state
        self._tools = tools
        self._call = ""
        # White space next to a tag belongs to the markup, so it waits for text to follow.
        self._space: str | None = None
        self._has_content = False

    def read(self, text: str, *, is_last: bool = False) -> list[Part]:
        if self._state == "start":
            self._unread, text = self._unread + text, ""
            begun = self._unread.lstrip()
            if begun.startswith("<think>"):
                self._state, self._unread = "reasoning", begun.removeprefix("<think>")
            elif is_last or not "<think>".startswith(begun):
                self._state = "content"
            else:
                return []
        return super().read(text, is_last=is_last)

    def _text(self, text: str) -> Iterator[Part]:
        if self._state == "call":
            self._call += text
            return
        text = text.lstrip("\n") if self._space is None else self._space + text
        body = text.rstrip("\n")
        if body:
            is_reasoning = self._state == "reasoning"
            gap = "\n" * (self._has_content and self._space is None)
            self._has_content |= not is_reasoning
            self._space = text[len(body) :]
            yield Part("reasoning" if is_reasoning else "content", gap + body)
        elif self._space is not None:
            self._space = text

    def _leave(self) -> Iterator[Part]:
        text, self._call, self._space = self._call, "", None
        if self._state == "call":
            # What is no call, or was cut short, is not lost.
            call = _json_call(text) or _tagged_call(text, self._tools)
            yield call or Part("content", f"<tool_call>{text}")


class HarmonyReader(Reader):
    """gpt-oss writes messages, whose headers name a channel and perhaps a function."""

    def __init__(self, header: str) -> None:
        ends = dict.fromkeys(("<|end|>", "<|call|>", "<|return|>"), "header")
        self._markers = {"header": {"<|message|>": "body"}, "body": ends}
        self._state = "body" if header else "header"
        self._header = header
        self._arguments = ""

    def _function(self) -> str | None:
        found = re.search(r"to=(?:functions\.)?([\w.-]+)", self._header)
        return found[1] if found else None

    def _text(self, text: str) -> Iterator[Part]:
        if self._state == "header":
            self._header += text
        elif self._function():
            self._arguments += text
        else:
            yield Part("reasoning" if "<|channel|>analysis" in self._header else "content", text)

    def _leave(self) -> Iterator[Part]:
        if self._state == "body":
            if name := self._function():
                yield Part("call", self._arguments or "{}", name)
            self._header = self._arguments = ""
