"""Each primitive as a small ONNX model, against ONNX Runtime's CPU provider in fp32."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..device import BrollyDevice, Device
from ..writer.graph import Graph, value_info
from ..writer.weights import Array, Format, quantize
from .check import TOLERANCES, Check, relative_error, running_on


class _Model(Graph):
    """A graph with its inputs' values, which are the same in either type."""

    def __init__(self, dtype: str) -> None:
        super().__init__()
        self.dtype = dtype
        self.feeds: dict[str, Array] = {}
        self._random = np.random.default_rng(0)

    def normal(self, *shape: int) -> Array:
        return self._random.normal(size=shape).astype(np.float16).astype(self.dtype)

    def feed(self, values: Array, shape: Sequence[int | str] | None = None) -> str:
        name = f"input{len(self.feeds)}"
        self.feeds[name] = values
        self.inputs.append(value_info(name, values.dtype.name, shape or values.shape))
        return name

    def input(self, *shape: int) -> str:
        return self.feed(self.normal(*shape))

    def weight(self, *shape: int) -> str:
        return self.constant(self.normal(*shape), self.dtype)

    def quantized(self, rows: int, columns: int, form: Format, *, flat: bool = False) -> list[str]:
        packed, scales, zero_points = quantize(self.normal(rows, columns) / 8, form)
        packed = packed.reshape(rows, -1) if flat else packed
        names = [self.constant(packed, "uint8"), self.constant(scales, self.dtype)]
        return names if zero_points is None else [*names, self.constant(zero_points, "uint8")]

    def rotary_tables(self, positions: int, columns: int) -> list[str]:
        angles = self.normal(positions, columns).astype(np.float32)
        return [self.constant(f(angles).astype(np.float16), self.dtype) for f in (np.cos, np.sin)]


# Adds nodes to a model, and returns the values to compare.
_Build = Callable[[_Model], list[str]]


def _map(m: _Model) -> list[str]:
    x = m.apply("Add", m.input(3, 5, 67), m.input(67))
    silu = m.apply("Mul", x, m.apply("Sigmoid", x))
    return [silu, m.apply("Tanh", m.apply("Gelu", x, approximate="tanh"))]


def _copy(m: _Model) -> list[str]:
    x = m.apply("Transpose", m.input(3, 37, 10), perm=[1, 0, 2])
    m.node("Split", [x, m.constant([3, 7])], ["left", "right"], axis=-1)
    return ["left", m.apply("Reshape", "right", m.constant([0, -1]))]


def _gather(m: _Model) -> list[str]:
    return [m.apply("Gather", m.weight(20, 72), m.feed(np.array([[3, 19, 0, -2]])))]


def _quantized_gather(m: _Model) -> list[str]:
    table, *rest = m.quantized(20, 128, Format(zero_points=True), flat=True)
    ids = m.feed(np.array([[3, 19, 0]]))
    return [m.apply("GatherBlockQuantized", table, ids, *rest, bits=4, block_size=32)]


def _reduce(m: _Model) -> list[str]:
    return [m.apply("ReduceSum", m.input(3, 301), m.constant([1]), keepdims=0)]


def _norm(m: _Model) -> list[str]:
    x = m.apply("SimplifiedLayerNormalization", m.input(1, 3, 200), m.weight(200), axis=-1)
    inputs = [x, m.input(1, 3, 200), m.weight(200)]
    m.node("SkipSimplifiedLayerNormalization", inputs, ["y", "", "", "sum"], epsilon=1e-5)
    return ["y", "sum"]


def _rotary(m: _Model) -> list[str]:
    positions = m.feed(np.array([[4, 5, 6]]))
    return [m.apply("RotaryEmbedding", m.input(1, 3, 64), positions, *m.rotary_tables(8, 16))]


def _product(m: _Model, form: Format, tokens: int) -> list[str]:
    rows, columns = 40, 256
    x = m.input(1, tokens, columns)
    if form.bits is None:
        return [m.apply("MatMul", x, m.weight(columns, rows))]
    attributes = {"K": columns, "N": rows, "bits": form.bits, "block_size": form.block}
    return [m.apply("MatMulNBits", x, *m.quantized(rows, columns, form), **attributes)]


def _attention(m: _Model, past: int, tokens: int, head_size: int, **attributes: Any) -> list[str]:
    heads, kv_heads, total = 4, 2, past + tokens
    inputs = [m.input(1, tokens, (heads + 2 * kv_heads) * head_size), "", ""]
    # With a fixed past length, ONNX Runtime infers the same for the present and then warns.
    cache_shape: list[int | str] = [1, kv_heads, "past", head_size]
    inputs += [m.feed(m.normal(1, kv_heads, past, head_size), cache_shape) for _ in range(2)]
    inputs += [m.feed(np.array([total - 1], np.int32)), m.feed(np.array(total, np.int32))]
    inputs += m.rotary_tables(total, head_size // 2)
    outputs = ["attended", "keys", "values"]
    attributes |= {"num_heads": heads, "kv_num_heads": kv_heads, "do_rotary": 1}
    m.node("GroupQueryAttention", inputs, outputs, **attributes)
    return outputs


def _run(device: Device, build: _Build, dtype: str) -> list[Array]:
    model = _Model(dtype)
    model.outputs = [value_info(name, dtype, None) for name in build(model)]
    session = device.open(model.to_model().SerializeToString(), whole=True, threads=2)
    return list(session.run(None, model.feeds))


def _compare(build: _Build, device: BrollyDevice) -> str:
    expected = _run(Device(), build, "float32")
    remarks = []
    for dtype in TOLERANCES:
        with running_on(device):
            actual = _run(device, build, dtype)
        error = max(relative_error(a, e, dtype) for a, e in zip(actual, expected, strict=True))
        remarks.append(f"{error:.0e} in {dtype}")
    return "error " + ", ".join(remarks)


_FORMATS = {
    "int4": Format(),
    "int4-zero-points": Format(block=128, zero_points=True),
    "int8": Format(bits=8),
    "float": Format(bits=None),
}
# Each of these counts of tokens gets a different kernel.
_REGIMES = {"decode": 1, "batch": 5, "prefill": 70}

_BUILDS: dict[str, _Build] = {
    "map": _map,
    "copy": _copy,
    "gather.plain": _gather,
    "gather.quantized": _quantized_gather,
    "reduce": _reduce,
    "norm": _norm,
    "rotary": _rotary,
    **{
        f"product.{name}.{regime}": functools.partial(_product, form=form, tokens=tokens)
        for name, form in _FORMATS.items()
        for regime, tokens in _REGIMES.items()
    },
    "attention.decode": lambda m: _attention(m, past=9, tokens=1, head_size=64),
    "attention.decode-long": lambda m: _attention(m, past=300, tokens=1, head_size=128),
    "attention.prefill": lambda m: _attention(m, past=0, tokens=35, head_size=64),
    "attention.continued": lambda m: _attention(m, past=40, tokens=18, head_size=128),
    "attention.window": lambda m: _attention(m, 20, 5, 32, local_window_size=7, softcap=2.0),
}
CHECKS: dict[str, Check] = {
    name: functools.partial(_compare, build) for name, build in _BUILDS.items()
}
