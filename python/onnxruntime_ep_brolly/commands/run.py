"""`brolly run`."""

import argparse
import contextlib
import json
import math
import os
import time
from typing import Any

from .. import tensors
from ..comparison import error_of, first_difference
from ..device import ORT_ERRORS, Device
from ..errors import BrollyError
from ..model_facts import ModelFacts
from ..progress import status
from .single_run import SingleRun, input_lines, tensor_text
from .text import printable

_FAILURES: tuple[type[Exception], ...] = (BrollyError, *ORT_ERRORS)


def _default_tolerance(facts: ModelFacts) -> float:
    # A last bit that tips one rounding moves such a model's outputs by several per cent.
    precision = os.environ.get("BROLLY_PRECISION", "").lower()
    if facts.quantises_activations() or precision == "bf16":
        return 0.1
    return 2e-2 if facts.has_low_precision() or precision == "fp16" else 1e-3


def _locate(single: SingleRun, feeds: tensors.Arrays, tolerance: float) -> dict[str, Any] | None:
    # A piece of a model may not load or run, and the verdict on the whole still stands.
    with status("Finding the first node that differs"), contextlib.suppress(*_FAILURES):
        return first_difference(single.path, single.device, feeds, tolerance)
    return None


def _check(
    single: SingleRun, feeds: tensors.Arrays, results: tensors.Arrays, tolerance: float | None
) -> dict[str, Any]:
    if not single.ours:
        raise BrollyError("brolly took no node, so there is nothing to check; see `brolly explain`")
    if tolerance is None:
        tolerance = _default_tolerance(single.facts)
    try:
        expected = tensors.run_session(Device().open(single.path, inspected=True), feeds)
    except _FAILURES as error:
        raise BrollyError(f"the CPU provider gives no reference: {error}") from error
    errors = {name: error_of(results[name], expected[name]) for name in results}
    passed = all(error <= tolerance for error in errors.values())
    return {
        "tolerance": tolerance,
        "passed": passed,
        "errors": {name: error if error < math.inf else None for name, error in errors.items()},
        "first_difference": None if passed else _locate(single, feeds, tolerance),
    }


def _verdict(check: dict[str, Any] | None, name: str) -> str:
    if check is None:
        return ""
    if (error := check["errors"][name]) is None:
        return ", DIFFERS in its shape, its integers or where it is not finite"
    return f", error {error:.2g}{'' if error <= check['tolerance'] else ', DIFFERS'}"


def _difference_line(first: dict[str, Any] | None) -> str:
    if first is None:
        return "The difference could not be traced to a node"
    node = f"{first['op_type']} node '{first['node']}'" if first["node"] else first["op_type"]
    error = "" if first["error"] is None else f", error {first['error']:.2g}"
    return printable(f"The first node that differs is {node}, in '{first['value']}'{error}")


def _lines(single: SingleRun, report: dict[str, Any]) -> list[str]:
    check = report["check"]
    lines = [single.headline(), *input_lines(report["inputs"])]
    lines += [f"output {tensor_text(o)}{_verdict(check, o['name'])}" for o in report["outputs"]]
    lines.append(f"The run, a first one with its copies, took {report['seconds'] * 1e3:.1f} ms")
    if report["file"]:
        lines.append(f"Wrote {report['file']}")
    if check:
        verdict = "Matches" if check["passed"] else "DOES NOT MATCH"
        lines.append(f"{verdict} ONNX Runtime's CPU provider, to {check['tolerance']:g}")
    if check and not check["passed"]:
        lines.append(_difference_line(check["first_difference"]))
    return lines


def run(arguments: argparse.Namespace) -> int:
    single, file = SingleRun(arguments), arguments.output
    count = len(single.session.get_outputs())
    if file and file.suffix.lower() == ".npy" and count != 1:
        raise BrollyError(f"the model has {count} outputs, so it needs an .npz file")
    feeds, inputs = single.feeds()
    started = time.perf_counter()
    results = tensors.run_session(single.session, feeds)
    seconds = time.perf_counter() - started
    if file:
        tensors.save(file, results)
    check = _check(single, feeds, results, arguments.tolerance) if arguments.check else None
    report = single.report() | {
        "inputs": inputs,
        "outputs": tensors.describe(results),
        "seconds": seconds,
    }
    report |= {"file": file and str(file), "check": check}
    print(json.dumps(report, indent=2) if arguments.json else "\n".join(_lines(single, report)))
    return 1 if check and not check["passed"] else 0
