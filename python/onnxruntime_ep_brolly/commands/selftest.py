"""`brolly selftest`."""

import argparse
import json
import platform
import time
from typing import Any

import onnxruntime as ort

from ..device import ORT_ERRORS, BrollyDevice, find_device
from ..errors import BrollyError, OldRuntimeError
from ..library import describe_devices
from ..selftest import all_checks, speed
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
    passed: bool | None  # None if it cannot run
    try:
        passed, remark = True, check(device) or ""
    except OldRuntimeError as error:
        passed, remark = None, str(error)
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
    if arguments.speed and not device.is_gpu:
        raise BrollyError("--speed measures a GPU, and brolly has none here; see `brolly devices`")
    say(f"Checking {device.name}\n")
    results, width = {}, max(map(len, checks))
    for name, check in checks.items():
        # The name comes first, so that a report cut short by a driver's crash shows where.
        say(f"{name:{width}} ", end="")
        results[name] = result = _attempt(check, device)
        verdict = {True: "ok", False: "FAILED", None: "absent"}[result["passed"]]
        say(f"{verdict:6} {result['seconds']:6.2f} s  {result['remark']}".rstrip())
        if "device is lost" in result["remark"]:
            say("The other checks need a new process; choose them with --only.")
            break
    failed = [name for name, result in results.items() if result["passed"] is False]
    passed = sum(bool(result["passed"]) for result in results.values())
    say(f"\n{passed} of {len(checks)} checks passed")
    rates = speed.measure(device) if arguments.speed and not failed else None
    if rates:
        say("\n" + "\n".join(speed.table(rates)))
    if arguments.json:
        setting = {"host": host, "onnxruntime": ort.__version__, "device": device.name}
        outcome = {"checks": results, "failed": failed} | ({"speed": rates} if rates else {})
        print(json.dumps(found | setting | outcome, indent=2))
    return 1 if failed else 0
