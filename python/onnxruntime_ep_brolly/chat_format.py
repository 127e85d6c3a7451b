"""A model's tokenizer and chat template: messages to token ids, and ids back to text."""

import datetime
import functools
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import jinja2.sandbox
import tokenizers

from .config_files import read_optional_json, read_text
from .errors import BrollyError
from .model_facts import find_beside

Message = dict[str, str]


def _load_tokenizer(path: Path) -> Any:
    if not path.exists():
        raise BrollyError(f"{path} is missing; copy it from the model's repository")
    text = read_text(path)
    try:
        tokenizer: Any = tokenizers.Tokenizer.from_str(text)
        # tokenizers 1.0 encodes only once compiled. A file may ask for cutting or padding.
        if hasattr(tokenizer, "compile"):
            tokenizer.truncation = tokenizer.padding = None
            return tokenizer.compile()
        tokenizer.no_truncation()
        tokenizer.no_padding()
    except Exception as error:  # The library raises the base class.
        raise BrollyError(f"{path} is not a valid tokenizer: {error}") from error
    return tokenizer


def _template_source(model: Path, config: dict[str, Any]) -> str | None:
    path = find_beside(model, "chat_template.jinja")
    if path.exists():
        return read_text(path)
    separate = read_optional_json(find_beside(model, "chat_template.json"))
    source = config.get("chat_template") or separate.get("chat_template")
    if isinstance(source, list):
        named = {entry.get("name"): entry for entry in source if isinstance(entry, dict)}
        source = named.get("default", {}).get("template", source)
    if source is not None and not isinstance(source, str):
        raise BrollyError(f"the chat_template beside {model} is not text, and names no default")
    return source


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _compile_template(source: str) -> jinja2.Template:
    """Templates come with models, so they run in a sandbox, set up as transformers does it."""
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    environment.globals["raise_exception"] = _refuse
    environment.globals["strftime_now"] = datetime.datetime.now().strftime
    try:
        return environment.from_string(source)
    except jinja2.TemplateSyntaxError as error:
        raise BrollyError(f"line {error.lineno} of the chat template: {error.message}") from error


class ChatFormat:
    def __init__(self, model: Path) -> None:
        self._tokenizer = _load_tokenizer(find_beside(model, "tokenizer.json"))
        config = read_optional_json(find_beside(model, "tokenizer_config.json"))
        older = read_optional_json(find_beside(model, "special_tokens_map.json"))
        self._special_tokens: dict[str, str] = {}
        for name in ("bos_token", "eos_token", "pad_token", "unk_token"):
            token = config.get(name) or older.get(name)
            token = token.get("content") if isinstance(token, dict) else token
            if isinstance(token, str):
                self._special_tokens[name] = token
        source = _template_source(model, config)
        self._template = _compile_template(source) if source else None

    @property
    def has_template(self) -> bool:
        return self._template is not None

    def end_tokens(self) -> list[int]:
        token = self._tokenizer.token_to_id(self._special_tokens.get("eos_token", ""))
        return [] if token is None else [token]

    def encode(self, messages: Sequence[Message]) -> list[int]:
        """The prompt for the next answer. Without a template, that is the messages' bare text."""
        if self._template is None:
            return list(self._tokenizer.encode("".join(m["content"] for m in messages)).ids)
        try:
            text = self._template.render(
                messages=messages, add_generation_prompt=True, **self._special_tokens
            )
        except Exception as error:  # A template is a program, and can fail in any way.
            raise BrollyError(f"the chat template failed: {error}") from error
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def text_stream(self) -> Callable[[int], str | None]:
        """A function from each next token to the text that it completes, if any."""
        stream: Callable[[int], str | None]
        if hasattr(self._tokenizer, "decode_stream"):
            stream = self._tokenizer.decode_stream(skip_special_tokens=True).step
        else:
            decoders: Any = tokenizers.decoders
            step = decoders.DecodeStream(skip_special_tokens=True).step
            stream = functools.partial(step, self._tokenizer)
        return stream
