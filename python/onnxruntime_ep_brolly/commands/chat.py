"""`brolly chat`."""

import argparse
import contextlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..chat_format import ChatFormat
from ..config_files import Settings, decode_text
from ..conversation import Conversation, Statistics
from ..device import BrollyDevice, Device, find_device
from ..errors import BrollyError
from ..generation import Generator
from ..model_facts import ModelFacts, find_beside
from ..model_source import find_model
from ..progress import note, status
from ..sampling import Sampler
from .weight_format import weight_format

DEFAULT_CONTEXT = 8192
MAX_PROMPT_BYTES = 64 << 20


def _sampler(arguments: argparse.Namespace, defaults: Settings) -> Sampler:
    def choose(name: str, fallback: float, limit: float) -> float:
        given = getattr(arguments, name)
        return defaults.number(name, fallback, limit, least=0) if given is None else float(given)

    # The fallback temperature is low because small models lose their way at higher ones.
    temperature = choose("temperature", 0.2, 100)
    return Sampler(
        temperature, int(choose("top_k", 50, 2**24)), choose("top_p", 0.9, 1), arguments.seed
    )


def _capacity(wanted: int | None, facts: ModelFacts) -> int:
    limit = facts.context_length()
    if wanted and limit and wanted > limit:
        raise BrollyError(f"--context is {wanted}, but the model's limit is {limit}")
    return wanted or min(DEFAULT_CONTEXT, limit or DEFAULT_CONTEXT)


def _valid_unicode(argument: str) -> str:
    return os.fsencode(argument).decode(sys.getfilesystemencoding(), errors="replace")


def _start(arguments: argparse.Namespace, device: Device, model: Path) -> Conversation:
    facts = ModelFacts(model)
    defaults = Settings.read(find_beside(model, "generation_config.json"), optional=True)
    sampler, capacity = _sampler(arguments, defaults), _capacity(arguments.context, facts)
    # A large tokenizer takes as long to load as a large model does on a GPU.
    with ThreadPoolExecutor(1) as helper, status(f"Loading onto {device.name}"):
        loading = helper.submit(ChatFormat, model)
        session = device.open(model, threads=arguments.threads)
        generator = Generator(device, session, facts, capacity)
        chat_format = loading.result()
    if not chat_format.has_template:
        note("The model has no chat template, so it will continue your text.")
    end_tokens = facts.end_tokens() + chat_format.end_tokens() + defaults.token_ids("eos_token_id")
    system = arguments.system and _valid_unicode(arguments.system)
    return Conversation(generator, chat_format, sampler, end_tokens, system)


def _single_prompt(arguments: argparse.Namespace) -> str | None:
    if arguments.prompt is not None:
        prompt = _valid_unicode(arguments.prompt)
    elif sys.stdin.isatty():
        return None
    else:
        data = sys.stdin.buffer.read(MAX_PROMPT_BYTES + 1)
        if len(data) > MAX_PROMPT_BYTES:
            raise BrollyError(f"the prompt is larger than {MAX_PROMPT_BYTES >> 20} MiB")
        prompt = decode_text(data, "standard input").strip()
    if not prompt.strip():
        raise BrollyError("the prompt is empty; give --prompt TEXT, or run in a terminal to chat")
    return prompt


def _answer(conversation: Conversation, question: str, max_tokens: int) -> None:
    forgotten, has_text = conversation.forgotten_turns, False
    pieces = conversation.reply(question, max_tokens)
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


def _converse(conversation: Conversation, max_tokens: int) -> None:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401 (gives input() line editing and history)
    note("Ctrl-C stops an answer; Ctrl-D ends the chat.")
    while True:
        try:
            question = input("> " if sys.stdout.isatty() else "").strip()
        except EOFError:
            note("")
            return
        try:
            if question:
                _answer(conversation, question, max_tokens)
        except KeyboardInterrupt:
            note("[Stopped.]")
        except BrollyError as error:
            print(f"brolly: {error}", file=sys.stderr)


def _report(device: BrollyDevice, statistics: Statistics) -> None:
    if not statistics.prompt_tokens:
        return
    parts = [device.name if device.runs() else Device.name]
    if statistics.steps:
        rate = statistics.steps / statistics.step_seconds
        parts.append(f"{rate:,.1f} tokens/s over {statistics.steps} tokens")
    parts.append(f"{statistics.prompt_tokens} prompt tokens in {statistics.prompt_seconds:.3f} s")
    print(" | ".join(parts), file=sys.stderr)


def run(arguments: argparse.Namespace) -> int:
    device = find_device(*arguments.device)
    form = weight_format(arguments, device.is_gpu)
    model = find_model(arguments.model, form, for_gpu=device.is_gpu, file=arguments.file)
    prompt = _single_prompt(arguments)
    conversation = _start(arguments, device, model)
    try:
        if prompt is None:
            _converse(conversation, arguments.max_tokens)
        else:
            _answer(conversation, prompt, arguments.max_tokens)
    except KeyboardInterrupt:
        _report(device, conversation.statistics)
        raise
    _report(device, conversation.statistics)
    return 0
