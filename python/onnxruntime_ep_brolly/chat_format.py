"""A model's chat template: from messages to the token ids of a prompt."""

import datetime
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import jinja2.ext
import jinja2.parser
import jinja2.sandbox

from .config_files import read_optional_json, read_text
from .errors import BrollyError
from .model_facts import find_beside
from .tokenizer import Tokenizer

Message = dict[str, Any]

_TEMPLATE_FILES = {
    "default": "chat_template.jinja",
    "tool_use": "additional_chat_templates/tool_use.jinja",
}


def _template_sources(model: Path) -> dict[str, str]:
    """The templates by name, of which "default" and "tool_use" count."""
    paths = {name: find_beside(model, file) for name, file in _TEMPLATE_FILES.items()}
    if paths["default"].exists():
        return {name: read_text(path) for name, path in paths.items() if path.exists()}
    configs = (find_beside(model, name) for name in ("tokenizer_config.json", "chat_template.json"))
    source = next(filter(None, (read_optional_json(p).get("chat_template") for p in configs)), None)
    if source is None:
        return {}
    if isinstance(source, list):
        source = {str(e.get("name")): e.get("template") for e in source if isinstance(e, dict)}
    named = source if isinstance(source, dict) else {"default": source}
    if not isinstance(named.get("default"), str):
        raise BrollyError(f"the chat_template beside {model} is not text, and names no default")
    return {name: named[name] for name in _TEMPLATE_FILES if isinstance(named.get(name), str)}


class _GenerationTag(jinja2.ext.Extension):
    """{% generation %} marks the assistant's words for training. In a prompt it adds nothing."""

    tags = {"generation"}  # noqa: RUF012 (the base class declares it so)

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return jinja2.nodes.CallBlock(self.call_method("_render"), [], [], body, lineno=line)

    def _render(self, caller: Callable[[], str]) -> str:
        return caller()


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, indent: Any = None, **options: Any) -> str:
    """Jinja's own filter would escape HTML and sort the keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)


def _compile_template(source: str) -> jinja2.Template:
    """Templates come with models, so they run in a sandbox, set up as transformers does it."""
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, jinja2.ext.loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _refuse
    environment.globals["strftime_now"] = lambda form: datetime.datetime.now().strftime(form)
    try:
        return environment.from_string(source)
    except jinja2.TemplateSyntaxError as error:
        raise BrollyError(f"line {error.lineno} of the chat template: {error.message}") from error


class ChatFormat:
    def __init__(self, model: Path) -> None:
        self.tokenizer = Tokenizer(model)
        sources = _template_sources(model)
        self._templates = {name: _compile_template(text) for name, text in sources.items() if text}
        # All the templates' text, from which the markup of the answers can be told.
        self.source = "".join(sources.values())

    @property
    def has_template(self) -> bool:
        return "default" in self._templates

    @property
    def is_harmony(self) -> bool:
        """Whether answers come as gpt-oss's messages, each on a channel."""
        return "<|channel|>" in self.source

    def render(self, messages: Sequence[Message], **variables: Any) -> str:
        """The prompt for the next answer. Without a template, that is the messages' bare text."""
        if not self.has_template:
            return "".join(m["content"] + "\n\n" * (m["role"] == "system") for m in messages)
        has_tools = variables.get("tools") is not None and "tool_use" in self._templates
        defaults = {"add_generation_prompt": True, "tools": None, "documents": None}
        variables = self.tokenizer.special_tokens | defaults | variables | {"messages": messages}
        try:
            return self._templates["tool_use" if has_tools else "default"].render(variables)
        except Exception as error:  # A template is a program, and can fail in any way.
            raise BrollyError(f"the chat template failed: {error}") from error

    def encode(self, messages: Sequence[Message], **variables: Any) -> list[int]:
        # A template writes the special tokens itself.
        text = self.render(messages, **variables)
        return self.tokenizer.encode(text, add_special_tokens=not self.has_template)
