"""The requests of OpenAI's API as far as they are implemented, and its form of errors."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic
from pydantic import Field
from starlette.responses import Response

from ..errors import BrollyError

MAX_CHOICES = 16
MAX_TEXTS = 2048
# No tokenizer averages this many, so a longer text is refused without tokenising it.
MAX_CHARACTERS_PER_TOKEN = 32
# Fields that change no answer.
_IGNORED = {
    "user",
    "metadata",
    "store",
    "service_tier",
    "safety_identifier",
    "prompt_cache_key",
    "cache_control",
    "parsed",
}
# pydantic puts the members of a union into an error's path.
_UNION_MEMBER = re.compile(r"^(constrained-)?str$|\[|^Tool$")
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def json_response(
    value: object, status: int = 200, headers: dict[str, str] | None = None
) -> Response:
    """In ASCII, since a model's JSON escapes can yield text that UTF-8 cannot hold."""
    return Response(json.dumps(value), status, headers, "application/json")


class ApiError(Exception):
    def __init__(
        self, status: int, message: str, *, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        kind = _ERROR_TYPES.get(
            status, "server_error" if status >= 500 else "invalid_request_error"
        )
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}

    def response(self) -> Response:
        headers = {429: {"Retry-After": "1"}, 401: {"WWW-Authenticate": "Bearer"}}
        return json_response(self.body, self.status, headers.get(self.status))


@contextmanager
def blaming(param: str | None) -> Iterator[None]:
    """Makes a BrollyError the client's fault."""
    try:
        yield
    except BrollyError as error:
        raise ApiError(400, str(error), param=param) from error


def too_long(param: str, size: str, limit: int) -> ApiError:
    message = f"{param} has {size}, but the limit is {limit} tokens"
    return ApiError(400, message, param=param, code="context_length_exceeded")


def check_characters(text: str, limit: int, param: str) -> None:
    if len(text) > limit * MAX_CHARACTERS_PER_TOKEN:
        raise too_long(param, f"{len(text)} characters", limit)


class _Object(pydantic.BaseModel):
    """An unknown field is an error, since it could change the answer. A null one is absent."""

    model_config = pydantic.ConfigDict(extra="forbid", strict=True)
    # Fields that are not implemented, with the values that ask for nothing.
    HARMLESS: ClassVar[dict[str, object]] = {}

    @pydantic.model_validator(mode="before")
    @classmethod
    def _drop_idle_fields(cls, fields: object) -> object:
        if not isinstance(fields, dict):
            return fields
        return {
            key: value
            for key, value in fields.items()
            if value is not None and key not in _IGNORED and not cls._is_harmless(key, value)
        }

    @classmethod
    def _is_harmless(cls, key: str, value: object) -> bool:
        harmless = cls.HARMLESS.get(key)
        return type(value) is type(harmless) and value == harmless

    @classmethod
    def parse(cls, body: bytes) -> Self:
        try:
            return cls.model_validate_json(body)
        except pydantic.ValidationError as failure:
            # Of a union's complaints, the deepest is about the member that was meant.
            error = max(failure.errors(), key=lambda error: len(error["loc"]))
            path = (str(part) for part in error["loc"] if not _UNION_MEMBER.search(str(part)))
            param = ".".join(path)[:200]
            is_unknown = error["type"] == "extra_forbidden"
            problem = "this is not supported" if is_unknown else error["msg"]
            raise ApiError(400, f"{param or 'the body'}: {problem}", param=param or None) from None


class TextPart(_Object):
    model_config = pydantic.ConfigDict(extra="ignore")
    type: Literal["text"]
    text: str = ""


class FunctionCall(_Object):
    model_config = pydantic.ConfigDict(extra="ignore")
    name: str
    arguments: str = "{}"


class ToolCall(_Object):
    model_config = pydantic.ConfigDict(extra="ignore")
    id: str = ""
    type: Literal["function"] = "function"
    function: FunctionCall


class Message(_Object):
    # Clients send back the messages that they got.
    HARMLESS: ClassVar[dict[str, object]] = {"annotations": []}
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[TextPart] = ""
    name: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[ToolCall] = []
    tool_call_id: str | None = None


class Function(_Object):
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,128}$")]
    description: str = ""
    parameters: dict[str, Any] = {"type": "object", "properties": {}}
    strict: bool = False


class Tool(_Object):
    type: Literal["function"]
    function: Function


class JsonSchema(_Object):
    name: str = ""
    description: str = ""
    strict: bool = True
    definition: dict[str, Any] = Field({}, alias="schema")


class ResponseFormat(_Object):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None

    def definition(self) -> dict[str, Any] | None:
        if self.type != "json_schema":
            return {"type": "object"} if self.type == "json_object" else None
        if not self.json_schema:
            raise ApiError(400, "response_format lacks its json_schema", param="response_format")
        return self.json_schema.definition


class StreamOptions(_Object):
    HARMLESS: ClassVar[dict[str, object]] = {"include_obfuscation": False}
    include_usage: bool = False


class ModelRequest(_Object):
    model: str | None = None

    def check_model(self, name: str) -> None:
        if self.model and self.model != name:
            message = f"this server has the model {name!r}, not {self.model!r:.200}; see --name"
            raise ApiError(404, message, param="model", code="model_not_found")


_Stop = Annotated[str, Field(max_length=256)]


class Sampled(_Object):
    """The fields that go to the generation config under their own names."""

    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    seed: int | None = None
    repetition_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    logit_bias: Annotated[dict[str, float], Field(max_length=1024)] | None = None
    stop: _Stop | Annotated[list[_Stop], Field(max_length=16)] | None = None
    min_tokens: int | None = None
    max_tokens: int | None = None


class GenerationRequest(ModelRequest, Sampled):
    n: Annotated[int, Field(ge=1, le=MAX_CHOICES)] = 1
    response_format: ResponseFormat = ResponseFormat(type="text")
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()

    def wishes(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Sampled.model_fields}


class ChatRequest(GenerationRequest):
    HARMLESS: ClassVar[dict[str, object]] = {
        "logprobs": False,
        "top_logprobs": 0,
        "modalities": ["text"],
    }
    messages: Annotated[list[Message], Field(min_length=1, max_length=4096)]
    max_completion_tokens: int | None = None
    tools: Annotated[list[Tool], Field(max_length=512)] = []
    tool_choice: Literal["auto", "none", "required"] | Tool = "auto"
    parallel_tool_calls: bool = True
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high"] | None = None
    chat_template_kwargs: dict[str, Any] = {}

    def wishes(self) -> dict[str, Any]:
        limit = self.max_completion_tokens
        return super().wishes() | ({} if limit is None else {"max_tokens": limit})


class CompletionRequest(GenerationRequest):
    HARMLESS: ClassVar[dict[str, object]] = {"best_of": 1, "echo": False, "suffix": ""}
    prompt: str | list[str] | list[int] | list[list[int]]
    max_tokens: int | None = 16


class EmbeddingRequest(ModelRequest):
    # Token ids are left out: clients that send them take them from OpenAI's vocabulary.
    input: str | Annotated[list[str], Field(min_length=1, max_length=MAX_TEXTS)]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = None
