"""The kernels in which models spend their time, beside what the card can do."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import kernel_profile, latency
from ..device import BrollyDevice
from ..writer.graph import value_info
from ..writer.weights import Array
from .model import Model

_RUNS = 5
# Of a problem's long axes. Those that are bound by memory then exceed any card's cache.
_EXTENT = 4096


@dataclasses.dataclass(frozen=True)
class _Work:
    output: str
    # The least that must cross the memory bus, and the multiplications and additions.
    bytes: int
    operations: int = 0


class _LargeModel(Model):
    def normal(self, *shape: int) -> Array:
        """Repeats a short pattern, which is quicker than drawing so many."""
        return np.resize(super().normal(65521) / 16, shape)

    def random_bytes(self, *shape: int) -> Array:
        return np.resize(self._random.integers(0, 256, 65521, np.uint8), shape)


def _quantised_product(m: _LargeModel, size: int, *, tokens: int, bits: int) -> _Work:
    n, k = size * (128 // bits if tokens < 64 else 1), size
    codes, scales = m.random_bytes(n, k // 32, 4 * bits), m.normal(n * k // 32)
    inputs = [m.input(tokens, k), m.constant(codes, "uint8"), m.constant(scales, m.dtype)]
    y = m.apply("MatMulNBits", *inputs, K=k, N=n, bits=bits, block_size=32)
    return _Work(y, codes.nbytes + scales.nbytes, 2 * tokens * n * k)


def _product(m: _LargeModel, size: int, *, tokens: int) -> _Work:
    n, k = size * (9 if tokens < 64 else 1), size
    y = m.apply("MatMul", m.input(tokens, k), m.weight(k, n))
    return _Work(y, n * k * np.dtype(m.dtype).itemsize, 2 * tokens * n * k)


def _convolution(m: _LargeModel, size: int) -> _Work:
    channels, side = max(size // 16, 8), math.isqrt(16 * size)
    x, weight = m.input(1, channels, side, side), m.weight(channels, channels, 3, 3)
    return _Work(m.apply("Conv", x, weight, pads=[1] * 4), 0, 18 * (channels * side) ** 2)


def _attention(m: _LargeModel, size: int, *, batch: int, queries: int) -> _Work:
    heads, channels = 8, 128
    keys = [m.input(batch, heads, size, channels) for _ in range(2)]
    query = m.input(batch, queries, heads * channels)
    y = m.apply("MultiHeadAttention", query, *keys, num_heads=heads)
    elements = 2 * batch * heads * size * channels
    return _Work(y, 2 * elements, 2 * queries * elements)


def _rows(m: _LargeModel, size: int, *, operator: str) -> _Work:
    x = m.input(8 * size, size)
    weights = [m.weight(size)] if operator == "LayerNormalization" else []
    return _Work(m.apply(operator, x, *weights), 2 * m.feeds[x].nbytes)


def _problems(size: int) -> dict[str, tuple[str, Callable[[_LargeModel, int], _Work]]]:
    half, bind = "float16", functools.partial
    return {
        "int4 GEMV": (half, bind(_quantised_product, tokens=1, bits=4)),
        "int8 GEMV": (half, bind(_quantised_product, tokens=1, bits=8)),
        "fp16 GEMV": (half, bind(_product, tokens=1)),
        "int4, 4 rows": (half, bind(_quantised_product, tokens=4, bits=4)),
        "int4, 16 rows": (half, bind(_quantised_product, tokens=16, bits=4)),
        "int4 GEMM": (half, bind(_quantised_product, tokens=size, bits=4)),
        "fp16 GEMM": (half, bind(_product, tokens=size)),
        "fp32 GEMM": ("float32", bind(_product, tokens=size)),
        "convolution": (half, _convolution),
        "attention, prefill": (half, bind(_attention, batch=2, queries=size)),
        "attention, decode": (half, bind(_attention, batch=24, queries=1)),
        "norm": (half, bind(_rows, operator="LayerNormalization")),
        "softmax": (half, bind(_rows, operator="Softmax")),
        "map": (half, bind(_rows, operator="Sigmoid")),
        "transpose": (half, bind(_rows, operator="Transpose")),
    }


def measure(device: BrollyDevice) -> dict[str, Any]:
    """The card's limits, and a row for the longest kernel of each problem."""
    limits, rows = kernel_profile.find_limits(device), []
    with kernel_profile.tracing() as trace:
        for name, (dtype, build) in _problems(_EXTENT).items():
            model = _LargeModel(dtype)
            work = build(model, _EXTENT)
            model.outputs = [value_info(work.output, dtype, None)]
            session = device.open(model.to_model().SerializeToString(), whole=True)
            latency.time_runs(latency.runner(device, session, model.feeds, resident=True), _RUNS)
            longest = kernel_profile.summarise(trace, _RUNS - 1, limits)[0]
            row = {"problem": name, "kernel": longest["kernel"], "seconds": longest["seconds"]}
            rows.append(row | {"bytes": work.bytes, "operations": work.operations})
    rows = [row | {"seconds": max(row["seconds"], 1e-9)} for row in rows]
    is_rated = limits.operations_per_second is not None
    if not is_rated:
        fastest = max(row["operations"] / row["seconds"] for row in rows)
        limits = dataclasses.replace(limits, operations_per_second=fastest)
    for row in rows:
        row["share_of_limit"] = limits.seconds_for(row["bytes"], row["operations"]) / row["seconds"]
    arithmetic = "the maker's fp16 figure" if is_rated else "the fastest kernel below"
    return {"limits": dataclasses.asdict(limits) | {"arithmetic": arithmetic}, "kernels": rows}


def table(report: dict[str, Any]) -> Iterator[str]:
    limits, rows = report["limits"], report["kernels"]
    yield f"Memory: {limits['bytes_per_second'] / 1e9:,.0f} GB/s, by the driver's copy"
    teraflops = limits["operations_per_second"] / 1e12
    yield f"Arithmetic: {teraflops:,.1f} TFLOP/s, {limits['arithmetic']}"
    width = max(len(row["kernel"]) for row in rows)
    yield f"{'problem':19}{'kernel':{width}}        us     GB/s  TFLOP/s  of limit"
    for row in rows:
        seconds = row["seconds"]
        yield (
            f"{row['problem']:19}{row['kernel']:{width}} {seconds * 1e6:9.1f}"
            f" {row['bytes'] / seconds / 1e9:8,.0f} {row['operations'] / seconds / 1e12:8.1f}"
            f" {row['share_of_limit']:9.0%}"
        )
