"""Turns a request into the prompts to run, with the way to read each answer."""

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..chat_format import ChatFormat
from ..markup import HarmonyReader, QwenReader, Reader
from . import protocol
from .protocol import ApiError, ChatRequest, CompletionRequest, Function, blaming

_RESERVED_VARIABLES = ("self", "messages", "tools", "add_generation_prompt")


@dataclass(frozen=True)
class Prompt:
    tokens: list[int]
    schema: dict[str, Any] | None
    # Whether the answer goes on from the prompt's text.
    continues: bool = True
    keep_special: bool = False
    make_reader: Callable[[], Reader] = Reader


def _refuse(param: str, problem: str) -> ApiError:
    return ApiError(400, f"{param}: {problem}", param=param)


def _message(message: protocol.Message, is_harmony: bool) -> dict[str, Any]:
    """As templates expect it."""
    content = message.content
    result = message.model_dump(include={"role", "name", "tool_call_id"}, exclude_none=True)
    result["content"] = content if isinstance(content, str) else "\n".join(p.text for p in content)
    if message.role == "developer" and not is_harmony:
        result["role"] = "system"
    reasoning = message.reasoning_content or message.reasoning
    # gpt-oss's template takes the text beside a call for reasoning, and refuses to get both.
    if reasoning and not (is_harmony and message.tool_calls and result["content"]):
        result["reasoning_content"] = result["thinking"] = reasoning
    for call in message.tool_calls:
        try:
            arguments = json.loads(call.function.arguments or "{}")
        except (ValueError, RecursionError):
            raise _refuse("messages", "a tool call's arguments are not JSON") from None
        function = {"name": call.function.name, "arguments": arguments}
        result.setdefault("tool_calls", []).append(call.model_dump() | {"function": function})
    return result


def _variables(request: ChatRequest, source: str) -> dict[str, Any]:
    variables = dict(request.chat_template_kwargs)
    if taken := [name for name in _RESERVED_VARIABLES if name in variables]:
        raise _refuse("chat_template_kwargs", f"it may not set {taken[0]}")
    if (effort := request.reasoning_effort) is None:
        return variables
    if "reasoning_effort" in source and effort in ("low", "medium", "high"):
        return variables | {"reasoning_effort": effort}
    if effort == "none" and "enable_thinking" in source:
        return variables | {"enable_thinking": False}
    raise _refuse("reasoning_effort", f"this model's template has no way to ask for {effort!r}")


def _forced_functions(request: ChatRequest) -> list[Function]:
    """Those of which one must be called, if the request says so."""
    functions, choice = [tool.function for tool in request.tools], request.tool_choice
    if choice == "auto" and any(function.strict for function in functions):
        raise _refuse("tools", "strict is implemented only where tool_choice forces a call")
    if choice in ("auto", "none"):
        return []
    if not isinstance(choice, str):
        functions = [function for function in functions if function.name == choice.function.name]
    if not functions:
        raise _refuse("tool_choice", "it asks for a function that tools does not have")
    return functions


def _call_schema(functions: list[Function]) -> dict[str, Any]:
    calls = [
        {
            "type": "object",
            "properties": {
                "name": {"const": function.name},
                # With an id of its own, its references to #/$defs stay within it.
                "arguments": function.parameters | {"$id": f"urn:tool:{index}"},
            },
            "required": ["name", "arguments"],
            "additionalProperties": False,
        }
        for index, function in enumerate(functions)
    ]
    return {"anyOf": calls}


def _encode(chat_format: ChatFormat, text: str, limit: int, param: str, *, bare: bool) -> list[int]:
    protocol.check_characters(text, limit, param)
    with blaming(param):
        return chat_format.tokenizer.encode(text, add_special_tokens=bare)


def chat_prompt(request: ChatRequest, chat_format: ChatFormat, limit: int) -> Prompt:
    source = chat_format.source
    is_harmony, has_calls = chat_format.is_harmony, "<tool_call>" in source
    forced, schema = _forced_functions(request), request.response_format.definition()
    tools = [] if request.tool_choice == "none" else request.tools
    if tools and not (is_harmony or has_calls):
        raise _refuse("tools", "this model's template has neither Qwen's nor gpt-oss's tool calls")
    if tools and schema is not None:
        raise _refuse("response_format", "it does not go with tools, unless tool_choice is none")
    described = [tool.model_dump(exclude={"function": {"strict"}}) for tool in tools]
    messages = [_message(message, is_harmony) for message in request.messages]
    with blaming("messages"):
        text = chat_format.render(messages, tools=described or None, **_variables(request, source))

    # Where a schema holds from the first token, the prompt takes the answer up to that point.
    make_reader: Callable[[], Reader] = Reader
    if is_harmony:
        header = "" if schema is None else "<|channel|>final"
        if len(forced) > 1:
            raise _refuse("tool_choice", "with gpt-oss, name the one function to call")
        if forced:
            header = f"<|channel|>commentary to=functions.{forced[0].name} <|constrain|>json"
            schema = forced[0].parameters
        text += header and f"{header}<|message|>"
        make_reader = functools.partial(HarmonyReader, header)
    elif has_calls or "think>" in source:
        is_thinking = text.rstrip().endswith("<think>")
        state = "call" if forced else "reasoning" if is_thinking else "start"
        if is_thinking and (forced or schema is not None):
            text += "\n</think>\n\n"
        if schema is None:
            parameters = {tool.function.name: tool.function.parameters for tool in tools}
            make_reader = functools.partial(QwenReader, state, parameters)
        if forced:
            text, schema = text + "<tool_call>\n", _call_schema(forced)
    bare = not chat_format.has_template
    tokens = _encode(chat_format, text, limit, "messages", bare=bare)
    return Prompt(tokens, schema, bare, is_harmony, make_reader)


def text_prompts(request: CompletionRequest, chat_format: ChatFormat, limit: int) -> list[Prompt]:
    given: Any = request.prompt
    is_single = isinstance(given, str) or not given or isinstance(given[0], int)
    prompts, schema = [given] if is_single else given, request.response_format.definition()
    if len(prompts) * request.n > protocol.MAX_CHOICES:
        raise _refuse("prompt", f"a request may ask for {protocol.MAX_CHOICES} answers at most")
    return [
        Prompt(
            _encode(chat_format, p, limit, "prompt", bare=True) if isinstance(p, str) else p, schema
        )
        for p in prompts
    ]
