"""Each kernel's time in a traced run, and how near it comes to the card's limits."""

import contextlib
import json
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .c_api import PATIENCE_NS, Runtime, api
from .device import BrollyDevice

_TRACE_VARIABLE = "BROLLY_TRACE"
# Several times the largest cache of any card.
_COPY_BYTES = 512 << 20
_COPY_REPEATS = 4
# The makers' figures for dense fp16 on the matrix units, which no driver reports.
_PEAK_TERAFLOPS = {
    "H100 80GB HBM3": 989,
    "H100 PCIe": 756,
    "H200 NVL": 835,
    "H200": 989,
    "A100": 312,
    "MI300X": 1307,
}


@dataclass(frozen=True)
class Limits:
    bytes_per_second: float | None = None
    operations_per_second: float | None = None

    def seconds_for(self, size: int, operations: int) -> float:
        """The least time that the card needs for both; 0 if it is not known."""
        demands = ((size, self.bytes_per_second), (operations, self.operations_per_second))
        return max(amount / rate if rate else 0 for amount, rate in demands)


def _copy_rate(device: BrollyDevice) -> float:
    """The bytes that the driver's own copy reads and writes in a second."""
    with contextlib.closing(Runtime(device)) as runtime:
        queue, halves, seconds = runtime.queue(), runtime.buffer(2 * _COPY_BYTES), []
        for _ in range(_COPY_REPEATS):
            started = time.perf_counter()
            api("queue_copy", queue, None, halves, 0, halves, _COPY_BYTES, _COPY_BYTES)
            api("queue_wait_idle", queue, PATIENCE_NS)
            seconds.append(time.perf_counter() - started)
    return 2 * _COPY_BYTES / min(seconds)


def find_limits(device: BrollyDevice) -> Limits:
    if not device.is_gpu:
        return Limits()
    peaks = (1e12 * peak for card, peak in _PEAK_TERAFLOPS.items() if card in device.name)
    return Limits(_copy_rate(device), next(peaks, None))


@contextlib.contextmanager
def tracing() -> Iterator[Path]:
    """Traces the models that load meanwhile, into the user's file if the variable names one."""
    if chosen := os.environ.get(_TRACE_VARIABLE):
        yield Path(chosen)
        return
    with tempfile.TemporaryDirectory(prefix="brolly-", ignore_cleanup_errors=True) as scratch:
        trace = Path(scratch) / "trace.json"
        os.environ[_TRACE_VARIABLE] = str(trace)
        try:
            yield trace
        finally:
            del os.environ[_TRACE_VARIABLE]


def summarise(trace: Path, runs: int, limits: Limits) -> list[dict[str, Any]]:
    """A row for each kernel and size of weight in the trace's last `runs` runs, slowest first."""
    events = json.loads(trace.read_text(encoding="utf-8", errors="replace"))
    starts = [index for index, event in enumerate(events) if event.get("cat") == "run"]
    microseconds = defaultdict(list)
    for event in events[starts[-runs] :]:
        if event["cat"] == "kernel":
            work = event["args"]
            microseconds[event["name"], work["bytes"], work["operations"]].append(event["dur"])
    rows = []
    for (name, size, operations), times in microseconds.items():
        seconds, least = sum(times) / len(times) / 1e6, limits.seconds_for(size, operations)
        rows.append(
            {
                "kernel": name,
                "launches": len(times),
                "seconds": seconds,
                "bytes": size,
                "operations": operations,
                "share_of_limit": least / seconds if least and seconds else None,
            }
        )
    return sorted(rows, key=lambda row: -row["launches"] * row["seconds"])


def table(rows: list[dict[str, Any]]) -> Iterator[str]:
    total = sum(row["launches"] * row["seconds"] for row in rows)
    width = max(len(row["kernel"]) for row in rows)
    yield f"{'kernel':{width}} launches    us each  of time      GB/s  TFLOP/s  of limit"
    for row in rows:
        seconds, launches = row["seconds"], row["launches"]
        line = f"{row['kernel']:{width}} {launches:8} {seconds * 1e6:10.1f}"
        line += f" {launches * seconds / total:8.1%}"
        if row["bytes"] and seconds:
            line += f" {row['bytes'] / seconds / 1e9:9,.0f}"
            line += f" {row['operations'] / seconds / 1e12:8.1f}"
        if row["share_of_limit"]:
            line += f" {row['share_of_limit']:9.0%}"
        yield line
