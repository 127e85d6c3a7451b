"""The command line. This imports nothing heavy, so that help is instant."""

import argparse
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from ..errors import BrollyError
from ..library import version
from ..redirect import parse_device

EXAMPLE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAX_TOKENS = 1 << 24
_Number = TypeVar("_Number", int, float)


def _within(kind: type[_Number], low: _Number, high: _Number) -> Callable[[str], _Number]:
    def parse_number(text: str) -> _Number:
        try:
            if low <= (value := kind(text)) <= high:
                return value
        except ValueError:
            pass
        noun = "a whole number" if kind is int else "a number"
        raise argparse.ArgumentTypeError(f"{text!r} is not {noun} from {low} to {high}")

    return parse_number


def _list_within(low: int, high: int) -> Callable[[str], list[int]]:
    parse_one = _within(int, low, high)
    return lambda text: [] if text == "none" else [parse_one(part) for part in text.split(",")]


def _device(text: str) -> tuple[str, int | None]:
    try:
        return parse_device(text)
    except BrollyError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _dimension(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=SIZE, such as batch_size=8")
    return name, _within(int, 0, 1 << 40)(size)


def _shape(text: str) -> tuple[str, list[int]]:
    name, _, sizes = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=SHAPE, such as x=1x576")
    parts = re.split(r"[x,]", sizes.lower().strip("[]()").rstrip(","))
    return name, [_within(int, 0, 1 << 40)(part) for part in parts]


def _array_file(text: str) -> Path:
    if Path(text).suffix.lower() not in (".npy", ".npz"):
        raise argparse.ArgumentTypeError(f"{text!r} does not end in .npz or .npy")
    return Path(text)


def _add_command(commands: Any, name: str, summary: str, *examples: str) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = commands.add_parser(
        name,
        help=summary,
        description=summary[0].upper() + summary[1:] + ".",
        epilog="examples:\n" + "\n".join(f"  brolly {name} {line}".rstrip() for line in examples),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    return parser


def _add_device(
    parser: argparse.ArgumentParser, default: str = "the first GPU, or else the CPU"
) -> None:
    parser.add_argument(
        "--device",
        type=_device,
        default=(None, None),
        help=f"cpu, cuda or hip, or one like cuda:1 (default: {default})",
    )


def _add_precision(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--precision",
        choices=("high", "exact", "fp16", "bf16"),
        help="how float32 is computed; the last two run it as a 16-bit export (default: high)",
    )


def _add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")


def _add_model_options(parser: argparse.ArgumentParser, default_bits: int) -> None:
    _add_device(parser)
    _add_precision(parser)
    parser.add_argument(
        "--threads",
        type=_within(int, 1, 1024),
        default=0,
        metavar="N",
        help="threads on the CPU (default: one a core)",
    )
    parser.add_argument("--file", help="which ONNX file of a folder or repository to run")
    group = parser.add_argument_group("weights that brolly writes (an ONNX file runs as it is)")
    group.add_argument(
        "--bits",
        type=int,
        choices=(4, 8, 16, 32),
        default=default_bits,
        help="4 or 8 quantise; 16 and 32 do not (default: %(default)s)",
    )
    group.add_argument(
        "--block",
        type=int,
        choices=(16, 32, 64, 128, 256),
        default=32,
        help="weights that share a scale (default: %(default)s)",
    )
    group.add_argument("--zero-points", action="store_true", help="quantise asymmetrically")
    group.add_argument(
        "--dtype",
        choices=("float16", "bfloat16", "float32"),
        help="activations, and with --bits 16 the weights too (default: on a GPU float16, or "
        "bfloat16 for a checkpoint of that type; on the CPU float32 beside quantised weights)",
    )
    group.add_argument(
        "--accuracy-level",
        type=int,
        choices=(0, 4),
        help="4 allows int8 activations (default: 0 on a GPU, else 4, as in genai's builder)",
    )


def _add_chat(commands: Any) -> None:
    parser = _add_command(
        commands,
        "chat",
        "talk to a language model",
        EXAMPLE_MODEL,
        "./model --prompt 'Why is the sky blue?' --temperature 0",
        "./model --prompt Summarise < notes.txt > summary.txt",
    )
    add, count = parser.add_argument, _within(int, 1, MAX_TOKENS)
    add("model", help="a Hugging Face name, a folder or an .onnx file")
    add("--prompt", metavar="TEXT", help="answer this, after any text that is piped in, and exit")
    add("--system", metavar="TEXT", help="the system message")
    add("--context", type=count, metavar="N", help="tokens to remember (up to 8192 by default)")
    add = parser.add_argument_group(
        "generation (defaults: generation_config.json, then these)",
        "Answers are greedy, unless that file sets do_sample or one of the first four is given.",
    ).add_argument
    add("--temperature", type=_within(float, 0, 100), metavar="T", help="0 is greedy (1)")
    add("--top-k", type=_within(int, 0, MAX_TOKENS), metavar="K", help="0 is off (50)")
    add("--top-p", type=_within(float, 0, 1), metavar="P", help="1 is off (1)")
    add("--min-p", type=_within(float, 0, 1), metavar="P", help="0 is off (0)")
    add("--repetition-penalty", type=_within(float, 0.01, 100), metavar="R", help="1 is off (1)")
    add("--max-tokens", type=count, metavar="N", help="an answer's limit (1024)")
    add("--seed", type=int, metavar="N", help="makes sampling repeatable")
    _add_model_options(parser, default_bits=8)


def _key(text: str) -> str:
    if not re.fullmatch(r"[!-~]+", text):
        raise argparse.ArgumentTypeError("a key is ASCII without spaces, and not empty")
    return text


def _add_serve(commands: Any) -> None:
    parser = _add_command(
        commands,
        "serve",
        "serve a language or embedding model over OpenAI's HTTP API",
        EXAMPLE_MODEL,
        "./model --name assistant --parallel 32 --context 4096",
        "Xenova/all-MiniLM-L6-v2 --port 8001",
    )
    add, count = parser.add_argument, _within(int, 1, MAX_TOKENS)
    add("model", help="a Hugging Face name, a folder or an .onnx file")
    add("--name", help="the model's name in the API (default: as it is given)")
    add("--context", type=count, metavar="N", help="a request's tokens (up to 8192 by default)")
    add(
        "--parallel", type=_within(int, 1, 1024), default=8, metavar="N", help="answers at once (8)"
    )
    add(
        "--queue",
        type=_within(int, 0, 65536),
        default=64,
        metavar="N",
        help="requests that may wait (64)",
    )
    add("--pooling", choices=("mean", "cls", "last"), help="of embeddings (default: the model's)")
    access = parser.add_argument_group("access")
    add = access.add_argument
    add("--host", default="127.0.0.1", help="the address to listen on (%(default)s)")
    add("--port", type=_within(int, 0, 65535), default=8000, metavar="N", help="0 takes any (8000)")
    add(
        "--allow-origin",
        action="append",
        metavar="URL",
        help="let those web pages call; may be repeated",
    )
    add = access.add_mutually_exclusive_group().add_argument
    add(
        "--api-key",
        type=_key,
        metavar="KEY",
        help="what clients must send (default: BROLLY_API_KEY)",
    )
    add("--no-api-key", action="store_true", help="serve other machines without a key")
    _add_model_options(parser, default_bits=8)


def _add_cache(commands: Any) -> None:
    parser = _add_command(
        commands,
        "cache",
        "list or remove converted checkpoints",
        "",
        f"--remove {EXAMPLE_MODEL}",
        "--clear",
    )
    add = parser.add_mutually_exclusive_group().add_argument
    add("--remove", nargs="+", metavar="NAME", help="a conversion's name, or its checkpoint's")
    add("--clear", action="store_true", help="remove every conversion")
    _add_json(parser)


def _add_inputs(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("inputs (those not given are random)").add_argument
    add(
        "--input",
        action="append",
        metavar="[NAME=]FILE",
        help="an .npy file, an .npz file of named inputs, or a literal such as sr=16000; "
        "may be repeated",
    )
    add(
        "--shape",
        type=_shape,
        action="append",
        metavar="NAME=SHAPE",
        help="an input's shape, such as x=1x576; may be repeated",
    )
    add(
        "--dim",
        type=_dimension,
        action="append",
        metavar="NAME=SIZE",
        help="the size of a free dimension; may be repeated "
        "(default: 1 for a batch, 0 for a past, 224 for an image's side, else 16)",
    )
    add("--seed", type=_within(int, 0, 1 << 63), default=0, metavar="N", help="their seed (0)")


def _add_single_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="an .onnx file, a folder or a Hugging Face name")
    _add_json(parser)
    _add_inputs(parser)
    _add_model_options(parser, default_bits=8)


def _add_run(commands: Any) -> None:
    parser = _add_command(
        commands,
        "run",
        "run any model once, and check or save its outputs",
        "model.onnx --check",
        "model.onnx --input pixel_values=cat.npy --output results.npz",
        "model.onnx --dim batch_size=8 --dim sequence_length=128 --check --json",
    )
    add = parser.add_argument
    add("--output", type=_array_file, metavar="FILE", help="write an .npz, or one output's .npy")
    add("--check", action="store_true", help="compare with ONNX Runtime's CPU provider")
    add(
        "--tolerance",
        type=_within(float, 0, 1),
        metavar="T",
        help="the largest error of --check, as a share of an output's largest value "
        "(default: 0.001; 0.02 with 16-bit floats, 0.1 with --precision bf16 or quantised "
        "activations)",
    )
    _add_single_run(parser)


def _add_explain(commands: Any) -> None:
    parser = _add_command(
        commands,
        "explain",
        "show what runs where and why, the fused kernels and the memory plan",
        "model.onnx",
        "model.onnx --dim batch_size=32 --all",
        "model.onnx --no-run --strict",
    )
    add = parser.add_argument
    add("--all", action="store_true", help="list every declined node, step and block of memory")
    add("--no-run", action="store_true", help="only load the model: no kernels, no activations")
    add("--strict", action="store_true", help="exit with 1 if any node is left to the CPU")
    _add_single_run(parser)


def _add_bench(commands: Any) -> None:
    parser = _add_command(
        commands,
        "bench",
        "time any model's latency and peak memory, or a decoder's decode and prefill",
        "model.onnx --shape pixel_values=8x3x224x224",
        "llama-3.2-1b llama-3.1-8b --depth 0,8192 --prompt-length 512,2048",
        "qwen2.5-7b --bits 8 --block 128 --batch 1,8 --prompt-length none --json",
        f"{EXAMPLE_MODEL} --device cpu --threads 4",
    )
    add = parser.add_argument
    add(
        "models",
        nargs="+",
        metavar="model",
        help="a Hugging Face name, a folder, an .onnx file, or a shape to give random weights: "
        "llama-3.1-8b, llama-3.2-3b, llama-3.2-1b, smollm2-135m, qwen2.5-7b, phi-4-mini, "
        "gemma-3-4b, gpt-oss-20b, qwen3-30b-a3b, qwen3.5-9b, qwen3.5-35b-a3b or tiny",
    )
    for option, low, high, default, meaning in (
        ("--depth", 0, MAX_TOKENS, "0", "tokens cached before decoding, or none"),
        ("--prompt-length", 1, MAX_TOKENS, "512", "tokens to prefill, or none"),
        ("--batch", 1, 1024, "1", "sequences at once"),
    ):
        text = f"{meaning} ({default})"
        add(option, type=_list_within(low, high), default=default, metavar="N,...", help=text)
    count = _within(int, 1, 100000)
    add("--steps", type=count, default=128, metavar="N", help="tokens to decode (128)")
    add("--repeats", type=count, metavar="N", help="timings (5 of a decoder, else two seconds')")
    add(
        "--baseline",
        action=argparse.BooleanOptionalAction,
        help="also time a provider of ONNX Runtime's (default: yes, but for a decoder on a GPU)",
    )
    add("--against", choices=("cpu", "cuda"), help="which (default: cuda where it can be, or cpu)")
    add("--resident", action="store_true", help="keep inputs and outputs on the device")
    add("--profile", action="store_true", help="time each kernel in place of whole runs")
    add("--llama-bench", type=Path, metavar="PATH", help="also run this llama.cpp benchmark")
    add("--gguf", type=Path, action="append", help="llama-bench's file, once for each model")
    add("--keep", type=Path, metavar="FOLDER", help="keep random models here, and reuse them")
    _add_json(parser)
    _add_inputs(parser)
    _add_model_options(parser, default_bits=4)


def _add_selftest(commands: Any) -> None:
    parser = _add_command(
        commands,
        "selftest",
        "check a device against the CPU, and print a report",
        "",
        "--device hip --only attention",
    )
    parser.add_argument(
        "--only",
        action="append",
        metavar="NAME",
        help="run this check, or this group of checks; may be repeated",
    )
    parser.add_argument("--list", action="store_true", help="print the names of the checks")
    parser.add_argument(
        "--speed", action="store_true", help="then time the hot kernels against the card's limits"
    )
    _add_device(parser)
    _add_json(parser)


class _Program(argparse.Action):
    """All the remaining words, with or without `--` before them."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: Any, words: Any, option: Any = None
    ) -> None:
        namespace.program = words[1:] if words[:1] == ["--"] else words
        if not any(namespace.program[:1]):
            parser.error("name a program, as in: brolly exec -- python app.py")


def _add_exec(commands: Any) -> None:
    parser = _add_command(
        commands,
        "exec",
        "run a Python program, unchanged, with its ONNX Runtime sessions on the GPU",
        "-- python app.py",
        "--device hip:1 --strict -- rembg i in.png out.png",
    )
    _add_device(parser, default="the first GPU; with none, nothing changes")
    _add_precision(parser)
    parser.add_argument("--quiet", action="store_true", help="do not say where each session runs")
    parser.add_argument(
        "--strict", action="store_true", help="fail where anything would be left to the CPU"
    )
    parser.add_argument(
        "program", nargs=argparse.REMAINDER, action=_Program, help="the program and its arguments"
    )


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="brolly",
        description="Runs ONNX models on AMD and NVIDIA GPUs under stock ONNX Runtime.",
        epilog=f"example: brolly chat {EXAMPLE_MODEL}",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="command")
    _add_exec(commands)
    _add_chat(commands)
    _add_serve(commands)
    _add_run(commands)
    _add_explain(commands)
    summary = "list the devices found, and say why a vendor is missing"
    _add_json(_add_command(commands, "devices", summary, "", "--json"))
    _add_cache(commands)
    _add_bench(commands)
    _add_selftest(commands)
    arguments = parser.parse_args(argv)
    if arguments.version:
        print("brolly", version())
        parser.exit()
    if not arguments.command:
        parser.exit(2, parser.format_help())
    if arguments.command == "run" and arguments.tolerance is not None and not arguments.check:
        commands.choices["run"].error("--tolerance needs --check")
    if arguments.command == "bench":
        refuse = commands.choices["bench"].error
        if len(arguments.gguf or []) != (len(arguments.models) if arguments.llama_bench else 0):
            refuse("--llama-bench and --gguf go together, with one --gguf for each model")
        if arguments.profile and (arguments.llama_bench or arguments.baseline or arguments.against):
            refuse("--profile times brolly's kernels alone; leave out --llama-bench and --baseline")
        if arguments.against and arguments.baseline is False:
            refuse("--against names a baseline; leave out --no-baseline")
        if not arguments.batch:
            refuse("--batch cannot be none")
    return arguments
