"""The `brolly` command. A subcommand's module, and what that needs, loads only when it runs."""

import importlib
import io
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from .. import redirect
from ..errors import BrollyError
from .arguments import parse
from .interrupts import held_during_imports

EXIT_FAILURE = 1
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141
_SERVE_MODULES = ("llguidance", "pydantic", "starlette", "uvicorn")
_ORT_PREFIX = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : (brolly: )?")


def _explain(error: Exception) -> str | None:
    """One line for a failure that is not a fault in this package."""
    if isinstance(error, ModuleNotFoundError):
        extra = "serve" if error.name in _SERVE_MODULES else "cli"
        return f"this needs {error.name}; run: pip install 'onnxruntime-ep-brolly[{extra}]'"
    if isinstance(error, MemoryError):
        return f"out of memory: {error}"
    # A bound run of ONNX Runtime raises RuntimeError, and any other call one of its own classes.
    from_ort = type(error) is RuntimeError or type(error).__module__.startswith("onnxruntime.")
    return str(error) if from_ort or isinstance(error, BrollyError | OSError) else None


def _prepare_environment() -> None:
    # numpy's BLAS would start a thread for each core, and nothing here uses it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # ONNX Runtime's wheels report their use to Microsoft, which a user of brolly did not ask for.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    # Under `brolly exec`, the sessions that we compare with must stay on the CPU provider.
    os.environ.pop(redirect.VARIABLE, None)


def _run(argv: Sequence[str] | None) -> int:
    arguments = parse(argv)
    if arguments.command != "exec":
        _prepare_environment()
    # The variable also reaches the processes that a command starts.
    if getattr(arguments, "precision", None):
        os.environ["BROLLY_PRECISION"] = arguments.precision
    command = importlib.import_module(f".{arguments.command}", __name__)
    code: int = command.run(arguments)
    sys.stdout.flush()
    return code


def main(argv: Sequence[str] | None = None) -> int:
    # A daemon may start a program with a stream closed.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115
    for stream in (sys.stdin, sys.stdout):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    try:
        with held_during_imports():
            return _run(argv)
    except KeyboardInterrupt:
        if sys.stderr.isatty():
            print(file=sys.stderr)
        return EXIT_INTERRUPTED
    except BrokenPipeError:
        # Python flushes stdout once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_BROKEN_PIPE
    except Exception as error:
        explanation = _explain(error)
        if explanation is None:
            raise
        print("brolly:", *_ORT_PREFIX.sub("", explanation).splitlines(), file=sys.stderr)
        return EXIT_FAILURE
