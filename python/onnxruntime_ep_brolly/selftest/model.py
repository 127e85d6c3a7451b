"""A small ONNX model, and its comparison with ONNX Runtime's CPU provider in fp32."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ..device import BrollyDevice, Device
from ..writer.graph import Graph, element_type, value_info
from ..writer.weights import Array, Format, quantize
from .check import relative_error, running_on, running_reference


class Model(Graph):
    """A graph with its inputs' values, which are the same in either type."""

    def __init__(self, dtype: str, is_reference: bool = False) -> None:
        super().__init__()
        self.dtype = dtype
        # The CPU provider lacks some operators, and then gets an equivalent graph.
        self.is_reference = is_reference
        self.feeds: dict[str, Array] = {}
        self._random = np.random.default_rng(0)

    def normal(self, *shape: int) -> Array:
        return self._random.normal(size=shape).astype(np.float16).astype(self.dtype)

    def codes(self, low: int, high: int, *shape: int) -> Array:
        return self._random.integers(low, high, shape)

    def feed(self, values: Array, shape: Sequence[int | str] | None = None) -> str:
        name = f"input{len(self.feeds)}"
        self.feeds[name] = values
        self.inputs.append(value_info(name, values.dtype.name, shape or values.shape))
        return name

    def input(self, *shape: int) -> str:
        return self.feed(self.normal(*shape))

    def integers(self, values: Sequence[int] | Sequence[Sequence[int]]) -> str:
        """An input, so that nothing which reads it is folded."""
        return self.feed(np.array(values, np.int64))

    def to_float(self, value: str) -> str:
        return self.apply("Cast", value, to=element_type(self.dtype))

    def to_float32(self, value: str) -> str:
        return self.cast(value, self.dtype, "float32")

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
Build = Callable[[Model], list[str]]


def _run(device: Device, build: Build, dtype: str) -> list[Array]:
    model = Model(dtype, is_reference=not isinstance(device, BrollyDevice))
    model.outputs = [value_info(name, dtype, None) for name in build(model)]
    model.check_supported()
    session = device.open(model.to_model().SerializeToString(), whole=True, threads=2)
    return list(session.run(None, model.feeds))


def compare(build: Build, dtypes: Iterable[str], device: BrollyDevice) -> str:
    with running_reference():
        expected = _run(Device(), build, "float32")
    remarks = []
    for dtype in dtypes:
        with running_on(device):
            actual = _run(device, build, dtype)
        error = max(relative_error(a, e, dtype) for a, e in zip(actual, expected, strict=True))
        remarks.append(f"{error:.0e} in {dtype}")
    return "error " + ", ".join(remarks)
