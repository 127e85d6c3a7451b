"""Moves the ONNX Runtime sessions of an unchanged program to brolly.

All settings travel in the environment, and `startup` is put on PYTHONPATH, so that Python children
do the same. No process starts a GPU's driver before its first session, since it may yet fork.
"""

import os
import re
import sys
from pathlib import Path
from typing import Any

from .. import library
from ..errors import BrollyError
from ..registration import BACKENDS, check_present, device_variables
from .import_hook import after_import

# Set to one of the two values below in every process that is redirected.
VARIABLE = "BROLLY_EXEC"
_TALKATIVE, _QUIET = "1", "quiet"

_STARTUP = Path(__file__).resolve().with_name("startup")


def say(message: str, quiet: bool = False) -> None:
    if not quiet and os.environ.get(VARIABLE) != _QUIET and sys.stderr:
        sys.stderr.write(f"brolly: {' '.join(message.split())}\n")


def _python_path(first: Path) -> str:
    if os.pathsep in str(first):
        raise BrollyError(f"PYTHONPATH cannot hold {first}; install brolly in another folder")
    rest = os.environ.get("PYTHONPATH")
    others = [entry for entry in rest.split(os.pathsep) if entry != str(first)] if rest else []
    return os.pathsep.join([str(first), *others])


def _find_devices() -> dict[str, Any]:
    """Asks another process, where this one could fork and can start a Python."""
    import json
    import subprocess

    if sys.platform == "win32" or getattr(sys, "frozen", False) or not sys.executable:
        return library.describe_devices()
    package = _STARTUP.parents[1]
    result = subprocess.run(
        [sys.executable, "-P", "-S", "-m", package.name, "devices", "--json"],
        env={**os.environ, "PYTHONPATH": _python_path(package.parent)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    try:
        report: dict[str, Any] = json.loads(result.stdout)
    except ValueError:
        cause = result.stderr.decode(errors="replace").strip().removeprefix("brolly: ")
        raise BrollyError(f"cannot list the devices: {cause}") from None
    return report


def variables_for(
    backend: str | None, device_id: int | None, *, quiet: bool, strict: bool
) -> dict[str, str]:
    """What to add to the environment. Nothing, having said so, if there is no GPU."""
    named = os.environ.get("BROLLY_PROFILE", "").lower()
    if backend is None and named in BACKENDS:
        backend = named
    if backend is None:
        devices = _find_devices()["devices"]
        if not any(device["usable"] and device["backend"] != "cpu" for device in devices):
            absence = "found no usable GPU (`brolly devices` says why)"
            if strict:
                raise BrollyError(absence)
            say(f"{absence}, so the program runs as it would without brolly", quiet)
            return {}
    elif (backend, device_id) != ("cpu", None):
        check_present(_find_devices(), backend, device_id)
    variables = device_variables(backend, device_id)
    variables |= {VARIABLE: _QUIET if quiet else _TALKATIVE, "PYTHONPATH": _python_path(_STARTUP)}
    return variables | ({"BROLLY_STRICT": "1"} if strict else {})


def _patch() -> None:
    if VARIABLE not in os.environ:
        return
    from .patches import apply

    apply()


def install() -> None:
    """Redirects ONNX Runtime now, or once it is imported."""
    after_import("onnxruntime", _patch)


def parse_device(text: str) -> tuple[str, int | None]:
    match = re.fullmatch(r"(cpu|cuda|hip)(?::(\d{1,4}))?", text.lower())
    if not match:
        raise BrollyError(f"{text!r} is not cpu, cuda or hip, or one like cuda:1")
    return match[1], int(match[2]) if match[2] else None


def enable(device: str | None = None, *, quiet: bool = False, strict: bool = False) -> bool:
    """Runs every later InferenceSession of this process and its Python children on brolly.

    The arguments are the options of `brolly exec`. Returns False if there is no GPU.
    """
    if VARIABLE not in os.environ or device or quiet or strict:
        backend, device_id = parse_device(device) if device else (None, None)
        os.environ.update(variables_for(backend, device_id, quiet=quiet, strict=strict))
    if VARIABLE in os.environ:
        install()
    return VARIABLE in os.environ
