"""`brolly explain`."""

import argparse
import json
import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .. import plan_report, tensors
from ..device import ORT_ERRORS
from ..errors import BrollyError
from .single_run import SingleRun, input_lines
from .text import printable, size_text

_ALIKE_NODES = 3
_LARGEST_BLOCKS = 5
_FAILURES: tuple[type[Exception], ...] = (BrollyError, MemoryError, *ORT_ERRORS)


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(name if count == 1 else f"{count} {name}" for name, count in counts.items())


def _declined(entries: list[dict[str, str]], in_full: bool) -> Iterator[str]:
    alike = defaultdict(list)
    for entry in entries:
        alike[entry["op_type"], entry["reason"]].append(entry["node"])
    for (_, reason), nodes in alike.items():
        shown = nodes if in_full else nodes[:_ALIKE_NODES]
        yield from (f"  {node}: {reason}" for node in shown)
        if len(shown) < len(nodes):
            yield f"    and {len(nodes) - len(shown)} more like that; --all lists them"


def _kernels(step: dict[str, Any]) -> str:
    return " + ".join(kernel["name"] for kernel in step["kernels"])


def _microseconds(step: dict[str, Any]) -> float:
    return float(sum(kernel["microseconds"] for kernel in step["kernels"]))


def _kernel_summary(steps: list[dict[str, Any]]) -> Iterator[str]:
    """Steps that are alike share a line, the slowest first."""
    alike = defaultdict(list)
    for step in steps:
        if step["kernels"]:
            op_types = Counter(sorted(node.partition(" node ")[0] for node in step["nodes"]))
            alike[_kernels(step), _counts(op_types)].append(_microseconds(step))
    if alike:
        yield f"  {'times':>5} {'us in all':>10}  kernels <- the nodes that they compute"
    for (kernels, nodes), times in sorted(alike.items(), key=lambda item: -sum(item[1])):
        yield f"  {len(times):5} {sum(times):10.1f}  {kernels} <- {nodes}"


def _every_step(steps: list[dict[str, Any]]) -> Iterator[str]:
    yield f"  {'step':>5} {'us':>10}  kernels <- the nodes that they compute"
    for step in steps:
        how = (
            _kernels(step) or f"({step['primitive']}, {'host' if step['on_host'] else 'no kernel'})"
        )
        yield f"  {step['step']:5} {_microseconds(step):10.1f}  {how} <- {', '.join(step['nodes'])}"


def _memory_plan(part: dict[str, Any], in_full: bool) -> Iterator[str]:
    yield f"  Weights take {size_text(part['weight_bytes'])}"
    for arena in filter(lambda arena: arena["blocks"], part["arenas"]):
        blocks = arena["blocks"]
        total = size_text(sum(block["bytes"] for block in blocks))
        yield (
            f"  From step {arena['first_step']}, {len(blocks)} blocks of {total} in all "
            f"share an arena of {size_text(arena['bytes'])}{'' if in_full else '; the largest:'}"
        )
        if not in_full:
            blocks = sorted(blocks, key=lambda block: -block["bytes"])[:_LARGEST_BLOCKS]
        for block in blocks:
            yield (
                f"  {size_text(block['bytes']):>12} at {block['offset']:<11} "
                f"steps {block['step']} to {block['last_step']}: {block['holds']}"
            )


def _lines(single: SingleRun, report: dict[str, Any], in_full: bool) -> Iterator[str]:
    yield single.headline()
    for place, counts in (("brolly", single.ours), ("CPU provider", single.others)):
        if counts:
            yield f"  {place}: {_counts(dict(counts.most_common()))}"
    if report["declined"]:
        yield from ("", "Declined")
        yield from _declined(report["declined"], in_full)
    yield from ("", *input_lines(report["inputs"]))
    for number, part in enumerate(report["parts"], 1):
        steps = part["steps"]
        launches = sum(len(step["kernels"]) for step in steps)
        on_host = sum(step["on_host"] for step in steps)
        yield ""
        yield f"Part {number}: {len(steps)} steps, {on_host} on the host; {launches} launches"
        yield from _every_step(steps) if in_full else _kernel_summary(steps)
        yield from _memory_plan(part, in_full)


def _examine(arguments: argparse.Namespace, trace: Path) -> tuple[SingleRun, dict[str, Any]]:
    single = SingleRun(arguments)
    inputs: list[dict[str, Any]] = []
    failure = None
    try:
        if single.ours and not arguments.no_run:
            feeds, inputs = single.feeds()
            tensors.run_session(single.session, feeds)
    except _FAILURES as error:
        failure = str(error)
    events = plan_report.read_events(trace)
    return single, single.report() | {
        "declined": plan_report.declined_nodes(events, single.others),
        "inputs": inputs,
        "parts": plan_report.fused_parts(events),
        "error": failure,
    }


def run(arguments: argparse.Namespace) -> int:
    # The library keeps its trace open, so Windows cannot delete it.
    with tempfile.TemporaryDirectory(prefix="brolly-", ignore_cleanup_errors=True) as folder:
        trace = os.environ.get("BROLLY_TRACE") or str(Path(folder) / "trace.json")
        os.environ["BROLLY_TRACE"] = trace
        single, report = _examine(arguments, Path(trace))
    if arguments.json:
        print(json.dumps(report, indent=2))
    else:
        print("\n".join(map(printable, _lines(single, report, arguments.all))))
    if report["error"]:
        raise BrollyError(f"no run, so no kernels (see --input and --dim): {report['error']}")
    if arguments.strict and single.others:
        total = single.ours.total() + single.others.total()
        raise BrollyError(f"{single.others.total()} of {total} nodes are left to the CPU provider")
    return 0
