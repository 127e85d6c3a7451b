"""Runs llama.cpp's own benchmark on the cases that brolly is timed on."""

import json
import statistics
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .benchmark import Case
from .errors import BrollyError


def _run(command: list[str]) -> dict[Case, dict[str, Any]]:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        last_line = done.stderr.strip().rpartition("\n")[2]
        raise BrollyError(f"{command[0]} failed with code {done.returncode}: {last_line}")
    results = {}
    try:
        for row in json.loads(done.stdout):
            kind = "decode" if row["n_gen"] else "prefill"
            case = Case(kind, row["n_gen"] or row["n_prompt"], row.get("n_depth", 0), batch=1)
            results[case] = {"tokens_per_second": statistics.median(row["samples_ts"])}
    except (ValueError, KeyError, TypeError) as error:
        raise BrollyError(f"{command[0]} did not print llama-bench's JSON: {error}") from error
    return results


def measure_llama_cpp(
    program: Path, gguf: Path, cases: Sequence[Case], *, repeats: int, threads: int, on_gpu: bool
) -> dict[Case, dict[str, Any]]:
    """llama-bench runs one sequence, so cases with a larger batch get no result."""
    command = [str(program.absolute()), "-m", str(gguf.absolute()), "-o", "json"]
    command += ["-r", str(repeats), "-fa", "1", "-ub", "2048"]
    command += [] if on_gpu else ["-ngl", "0"]
    command += ["-t", str(threads)] if threads else []
    decodes = [case for case in cases if case.batch == 1 and case.kind == "decode"]
    prefills = [case for case in cases if case.batch == 1 and case.kind == "prefill"]
    results: dict[Case, dict[str, Any]] = {}
    if decodes:
        depths = ",".join(str(case.depth) for case in decodes)
        results |= _run([*command, "-p", "0", "-n", str(decodes[0].tokens), "-d", depths])
    if prefills:
        lengths = ",".join(str(case.tokens) for case in prefills)
        results |= _run([*command, "-p", lengths, "-n", "0"])
    return results
