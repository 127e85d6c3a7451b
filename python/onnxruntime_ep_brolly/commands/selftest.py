"""`brolly selftest`."""

import argparse
import json
import platform
import time
from typing import Any

import onnxruntime as ort

from ..device import ORT_ERRORS, BrollyDevice, find_device
from ..errors import BrollyError
from ..library import describe_devices
from ..selftest import all_checks
from ..selftest.check import Check
from .devices import describe

_FAILURES: tuple[type[Exception], ...] = (BrollyError, MemoryError, *ORT_ERRORS)


def _select(checks: dict[str, Check], wishes: list[str]) -> dict[str, Check]:
    def matches(name: str, wish: str) -> bool:
        return f".{wish}." in f".{name}."

    for wish in wishes:
        if not any(matches(name, wish) for name in checks):
            groups = ", ".join(dict.fromkeys(name.partition(".")[0] for name in checks))
            raise BrollyError(f"no check is named {wish!r}; the groups are {groups}")
    return {name: checks[name] for name in checks if any(matches(name, wish) for wish in wishes)}


def _attempt(check: Check, device: BrollyDevice) -> dict[str, Any]:
    started = time.perf_counter()
    try:
        passed, remark = True, check(device) or ""
    except _FAILURES as error:
        passed, remark = False, " ".join(str(error).splitlines())
    return {"passed": passed, "remark": remark, "seconds": time.perf_counter() - started}


def run(arguments: argparse.Namespace) -> int:
    checks = _select(all_checks(), arguments.only) if arguments.only else all_checks()
    if arguments.list:
        print(json.dumps(list(checks)) if arguments.json else "\n".join(checks))
        return 0

    def say(text: str, end: str = "\n") -> None:
        if not arguments.json:
            print(text, end=end, flush=True)

    found = describe_devices()
    host = f"{platform.platform()}, Python {platform.python_version()}"
    say(f"{describe(found)}\n{host}, ONNX Runtime {ort.__version__}")
    device = find_device(*arguments.device)
    say(f"Checking {device.name}\n")
    results, width = {}, max(map(len, checks))
    for name, check in checks.items():
        # The name comes first, so that a report cut short by a driver's crash shows where.
        say(f"{name:{width}} ", end="")
        results[name] = result = _attempt(check, device)
        verdict = "ok" if result["passed"] else "FAILED"
        say(f"{verdict:6} {result['seconds']:6.2f} s  {result['remark']}".rstrip())
        if "device is lost" in result["remark"]:
            say("The other checks need a new process; choose them with --only.")
            break
    failed = [name for name, result in results.items() if not result["passed"]]
    say(f"\n{len(results) - len(failed)} of {len(checks)} checks passed")
    if arguments.json:
        setting = {"host": host, "onnxruntime": ort.__version__, "device": device.name}
        print(json.dumps(found | setting | {"checks": results, "failed": failed}, indent=2))
    return 1 if failed else 0
