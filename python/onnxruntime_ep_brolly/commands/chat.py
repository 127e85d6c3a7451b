"""`brolly chat`."""

import argparse
import dataclasses
import os
import re
import sys
from pathlib import Path

from ..config_files import decode_text
from ..conversation import Conversation
from ..device import BrollyDevice, Device, find_device
from ..errors import BrollyError
from ..generation_config import DEFAULT_MAX_TOKENS
from ..language_model import LanguageModel
from ..model_source import find_model
from ..progress import note, status
from ..scheduler import Statistics
from .weight_format import weight_format

MAX_PROMPT_BYTES = 64 << 20
_WISHES = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty", "seed", "max_tokens")


def _valid_unicode(argument: str) -> str:
    return os.fsencode(argument).decode(sys.getfilesystemencoding(), errors="replace")


def _start(
    arguments: argparse.Namespace, device: Device, path: Path
) -> tuple[Conversation, Statistics]:
    with status(f"Loading onto {device.name}"):
        model = LanguageModel(path, device, context=arguments.context, threads=arguments.threads)
    if not model.format.has_template:
        note("The model has no chat template, so it will continue your text.")
    settings = model.config.settings(**{name: getattr(arguments, name) for name in _WISHES})
    if not (settings.max_tokens or settings.max_length):
        settings = dataclasses.replace(settings, max_tokens=DEFAULT_MAX_TOKENS)
    system = arguments.system and _valid_unicode(arguments.system)
    return Conversation(model, settings, system), model.scheduler.statistics


def _piped_text() -> str:
    with status("Reading standard input"):
        data = sys.stdin.buffer.read(MAX_PROMPT_BYTES + 1)
    if len(data) > MAX_PROMPT_BYTES:
        raise BrollyError(f"the prompt is larger than {MAX_PROMPT_BYTES >> 20} MiB")
    # The first line keeps its indentation, which matters in code.
    return re.sub(r"\A\s*\n", "", decode_text(data, "standard input").rstrip())


def _single_prompt(arguments: argparse.Namespace) -> str | None:
    if sys.stdin.isatty() and arguments.prompt is None:
        return None
    parts = ["" if sys.stdin.isatty() else _piped_text(), _valid_unicode(arguments.prompt or "")]
    prompt = "\n\n".join(filter(None, parts))
    if not prompt.strip():
        raise BrollyError("the prompt is empty; give --prompt TEXT, or run in a terminal to chat")
    return prompt


def _answer(conversation: Conversation, question: str) -> None:
    forgotten, has_text = conversation.forgotten_turns, False
    pieces = conversation.reply(question)
    try:
        for piece in pieces:
            has_text = True
            print(piece, end="", flush=True)
    finally:
        pieces.close()
        if has_text:
            print(flush=True)
    if conversation.forgotten_turns > forgotten:
        note("[The context was full, so the oldest turns are forgotten.]")
    if conversation.was_cut:
        note("[The answer was cut at --max-tokens or --context.]")


def _converse(conversation: Conversation) -> None:
    from .line_editor import LineEditor

    editor = LineEditor()
    while (line := editor.read()) != "/exit":
        try:
            if line == "/clear":
                conversation.clear()
                editor.say("[The conversation is forgotten.]")
            else:
                _answer(conversation, line)
        except KeyboardInterrupt:
            note("[Stopped.]")
        except BrollyError as error:
            print(f"brolly: {error}", file=sys.stderr)


def _report(device: BrollyDevice, statistics: Statistics, seconds: float) -> None:
    if not statistics.prompt_tokens:
        return
    parts = [device.name if device.runs() else Device.name]
    if statistics.steps:
        rate = statistics.steps / (seconds - statistics.prompt_seconds)
        parts.append(f"{rate:,.1f} tokens/s over {statistics.steps} tokens")
    parts.append(f"{statistics.prompt_tokens} prompt tokens in {statistics.prompt_seconds:.3f} s")
    print(" | ".join(parts), file=sys.stderr)


def run(arguments: argparse.Namespace) -> int:
    device = find_device(*arguments.device)
    form = weight_format(arguments, device.is_gpu)
    path = find_model(arguments.model, form, device=device, file=arguments.file)
    prompt = _single_prompt(arguments)
    conversation, statistics = _start(arguments, device, path)
    try:
        if prompt is None:
            _converse(conversation)
        else:
            _answer(conversation, prompt)
    except KeyboardInterrupt:
        _report(device, statistics, conversation.seconds)
        raise
    _report(device, statistics, conversation.seconds)
    return 0
