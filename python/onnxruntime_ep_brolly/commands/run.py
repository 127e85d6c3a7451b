"""`brolly run`."""

import argparse
import json
import math
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import tensors
from ..device import ORT_ERRORS, Device
from ..errors import BrollyError
from ..model_facts import ModelFacts
from .single_run import SingleRun, describe, input_lines, tensor_text

_FAILURES: tuple[type[Exception], ...] = (BrollyError, *ORT_ERRORS)


def _default_tolerance(facts: ModelFacts) -> float:
    # A last bit that tips one rounding moves such a model's outputs by several per cent.
    if facts.quantises_activations():
        return 0.1
    return 2e-2 if facts.has_low_precision() else 1e-3


def _error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """The largest difference over the largest magnitude; infinite if something else differs."""
    if actual.shape != expected.shape:
        return math.inf
    if not tensors.is_float(actual.dtype):
        return 0.0 if np.array_equal(actual, expected) else math.inf
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected) & np.isfinite(actual)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return math.inf
    difference = float(np.abs(actual[finite] - expected[finite]).max(initial=0))
    return difference / max(float(np.abs(expected[finite]).max(initial=0)), 1e-30)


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
    errors = {name: _error(results[name], expected[name]) for name in results}
    return {
        "tolerance": tolerance,
        "passed": all(error <= tolerance for error in errors.values()),
        "errors": {name: error if error < math.inf else None for name, error in errors.items()},
    }


def _verdict(check: dict[str, Any] | None, name: str) -> str:
    if check is None:
        return ""
    if (error := check["errors"][name]) is None:
        return ", DIFFERS in its shape, its integers or where it is not finite"
    return f", error {error:.2g}{'' if error <= check['tolerance'] else ', DIFFERS'}"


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
    report = single.report() | {"inputs": inputs, "outputs": describe(results), "seconds": seconds}
    report |= {"file": file and str(file), "check": check}
    print(json.dumps(report, indent=2) if arguments.json else "\n".join(_lines(single, report)))
    return 1 if check and not check["passed"] else 0
