"""Single operators at the sizes of real models, and at awkward ones."""
# ruff: noqa: E501

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch


@dataclass
class Fed:
    """An input of the model. Integers are drawn from [low, high)."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    low: int = 0
    high: int = 0

    def draw(self) -> torch.Tensor:
        if self.dtype.is_floating_point:
            return torch.randn(self.shape, device="cuda").to(self.dtype)
        return torch.randint(self.low, self.high, self.shape, device="cuda").to(self.dtype)


# A function makes a weight only when its case runs.
Operand = Fed | np.ndarray | Callable[[], np.ndarray] | None


@dataclass
class Case:
    op: str
    label: str
    operands: tuple[Operand, ...]
    attributes: dict[str, Any] = field(default_factory=dict)


def case(op: str, label: str, *operands: Operand, **attributes: Any) -> Case:
    return Case(op, label, operands, attributes)


def h(*shape: int) -> Fed:
    return Fed(torch.float16, shape)


def f(*shape: int) -> Fed:
    return Fed(torch.float32, shape)


def u8(*shape: int) -> Fed:
    return Fed(torch.uint8, shape, 0, 256)


def mask(*shape: int) -> Fed:
    return Fed(torch.bool, shape, 0, 2)


def boxes(count: int) -> np.ndarray:
    corners = np.random.default_rng(0).uniform(0, 200, (count, 2, 2))
    return np.sort(corners, axis=1).reshape(count, 4).astype(np.float32)


def index(high: int, *shape: int) -> Fed:
    return Fed(torch.int64, shape, 0, high)


def weight(*shape: int, dtype: type = np.float16, scale: float = 0.05) -> Operand:
    return lambda: (np.random.default_rng(0).standard_normal(shape, np.float32) * scale).astype(
        dtype
    )


def w32(*shape: int) -> Operand:
    return weight(*shape, dtype=np.float32)


def ints(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


def floats(*values: float) -> np.ndarray:
    return np.array(values, np.float32)


def scalar(value: float, dtype: type = np.float32) -> np.ndarray:
    return np.array(value, dtype)


def recurrent(op: str, fed: Callable[..., Fed], steps: int, batch: int, units: int) -> Case:
    """One bidirectional layer, as PyTorch exports it."""
    dtype = np.float16 if fed is h else np.float32
    rows = (4 if op == "LSTM" else 3) * units
    matrix = weight(2, rows, units, dtype=dtype, scale=0.5 / units**0.5)
    attributes = {"direction": "bidirectional", "hidden_size": units}
    if op == "GRU":
        attributes["linear_before_reset"] = 1
    operands = fed(steps, batch, units), matrix, matrix, weight(2, 2 * rows, dtype=dtype)
    return Case(op, f"{np.dtype(dtype)} {steps} x {batch} x {units}", operands, attributes)


# fmt: off
COMMON = [
    case("Add", "broadcast", h(64, 512, 768), h(64, 1, 768)),
    case("Mul", "fp32", f(64, 512, 768), f(64, 512, 768)),
    case("Where", "broadcast mask", mask(8, 1, 512, 512), h(8, 12, 512, 512), h(1)),
    case("Cast", "to fp32", h(64, 512, 768), to=1),
    case("Cast", "of bytes", u8(8, 1080, 1920, 3), to=10),
    case("Pow", "square", f(64, 512, 768), scalar(2)),
    case("ReduceMean", "rows", f(64, 512, 768), ints(-1)),
    case("ReduceSum", "middle", f(64, 512, 768), ints(1)),
    case("ReduceMax", "all", f(64, 512, 768)),
    case("ArgMax", "vocabulary", f(8, 128256), axis=1),
    case("ArgMax", "channels", f(1, 150, 512, 512), axis=1),
    case("Softmax", "long rows", h(16, 1500, 1500)),
    case("Softmax", "vocabulary", f(8, 128256)),
    case("Softmax", "channels", f(8, 16, 4, 8400), axis=1),
    case("LayerNormalization", "4096", h(4096, 4096), weight(4096), weight(4096)),
    case("InstanceNormalization", "image", f(1, 64, 512, 512), w32(64), w32(64)),
    case("Transpose", "matrices", h(64, 512, 768), perm=[0, 2, 1]),
    case("Transpose", "heads", h(64, 512, 12, 64), perm=[0, 2, 1, 3]),
    case("Transpose", "image", f(8, 1080, 1920, 3), perm=[0, 3, 1, 2]),
    case("Concat", "last axis", h(64, 12, 512, 32), h(64, 12, 512, 32), axis=3),
    case("Slice", "stride 2", h(8, 32, 640, 640), ints(0, 1), ints(640, 640), ints(2, 3), ints(2, 2)),
    case("Pad", "reflect", f(1, 64, 512, 512), ints(0, 0, 3, 3, 0, 0, 3, 3), mode="reflect"),
    case("Gather", "rows", h(50000, 768), index(50000, 64, 512)),
    case("GatherElements", "last axis", h(96, 256, 512), index(512, 96, 256, 256), axis=2),
    case("ScatterND", "add", f(10000, 64), index(10000, 100000, 1), f(100000, 64), reduction="add"),
    case("ScatterElements", "add", f(10000, 16), index(10000, 100000, 16), f(100000, 16), reduction="add"),
    case("TopK", "detections", f(4, 672000), ints(300)),
    case("TopK", "router", f(4096, 128), ints(8)),
    case("CumSum", "long rows", f(1, 9, 200000), scalar(2, np.int64)),
    case("Resize", "linear", h(1, 256, 128, 128), None, floats(1, 1, 4, 4), mode="linear"),
    case("Resize", "nearest", h(8, 256, 80, 80), None, floats(1, 1, 2, 2)),
    case("MaxPool", "3 x 3", f(32, 64, 112, 112), kernel_shape=[3, 3], strides=[2, 2]),
    case("Conv", "depthwise 7", f(8, 96, 128, 128), w32(96, 1, 7, 7), group=96, pads=[3] * 4),
    case("Conv", "3 x 3 at 512 channels", h(2, 512, 128, 128), weight(512, 512, 3, 3), pads=[1] * 4),
    case("Conv", "audio", h(1, 128, 48000), weight(128, 128, 11), dilations=[5], pads=[25, 25]),
    case("Conv", "volume", h(1, 32, 96, 96, 96), weight(32, 32, 3, 3, 3), pads=[1] * 6),
    case("ConvTranspose", "audio", h(1, 256, 4000), weight(256, 128, 16), strides=[8], pads=[4, 4]),
    case("MatMul", "weights", h(4096, 4096), weight(4096, 4096)),
    case("MatMul", "activations", h(4096, 4096), h(4096, 4096)),
    case("MatMul", "a vector", f(100000, 768), f(768)),
    case("MatMulInteger", "weights", Fed(torch.int8, (4096, 768), -128, 128), weight(768, 3072, dtype=np.int8, scale=20)),
    case("Attention", "4096 tokens", *[h(2, 24, 4096, 128)] * 3),
    case("Attention", "heads of 40", *[h(2, 8, 4096, 40)] * 3),
    case("Attention", "one head of 512", *[h(1, 1, 4096, 512)] * 3),
    case("Attention", "one query", h(1, 12, 1, 64), *[h(1, 12, 1500, 64)] * 2),
]

AWKWARD = [
    case("Add", "odd rows", h(64, 12, 197, 197), h(1, 12, 197, 197)),
    case("Add", "odd mask", h(256, 12, 77, 77), h(256, 1, 1, 77)),
    case("Sub", "three channels", f(4, 1080, 1920, 3), f(3)),
    case("Mul", "by channel", h(256, 2048, 7, 7), h(256, 2048, 1, 1)),
    case("Sub", "outer", f(5001, 1), f(1, 5001)),
    case("Add", "int64", index(1000, 4096, 4096), index(1000, 4096)),
    case("Greater", "fp16", h(64, 512, 768), h(64, 512, 768)),
    case("And", "masks", mask(64, 1024, 1024), mask(64, 1, 1024)),
    case("Cast", "to bytes", u8(8, 1080, 1920, 3), to=3),
    case("Erf", "fp16", h(64, 512, 768)),
    case("Sigmoid", "odd", h(499, 50257)),
    case("Log", "fp32", f(64, 512, 768)),
    case("Sin", "fp32", f(64, 512, 768)),
    case("Pow", "tensors", f(32, 512, 768), f(32, 512, 768)),
    case("QuantizeLinear", "tensor", f(64, 512, 768), scalar(0.02), scalar(3, np.int8)),
    case("DequantizeLinear", "tensor", u8(64, 512, 768), scalar(0.02), scalar(3, np.uint8)),
    case("ReduceSum", "short rows", f(8000000, 3), ints(1)),
    case("ReduceSum", "few columns", f(8000000, 3), ints(0)),
    case("ReduceMean", "planes", h(256, 2048, 7, 7), ints(2, 3)),
    case("ReduceMax", "outer and inner", h(64, 512, 768), ints(0, 2)),
    case("ReduceL2", "odd rows", f(30000, 777), ints(1)),
    case("ArgMax", "short rows", h(2000000, 10), axis=1),
    case("Softmax", "short rows", h(1000000, 17)),
    case("Softmax", "odd rows", h(64, 12, 197, 197)),
    case("LogSoftmax", "first axis", f(50000, 400), axis=0),
    case("LayerNormalization", "96", h(262144, 96), weight(96), weight(96)),
    case("LayerNormalization", "few rows", f(4, 4000000), w32(4000000), w32(4000000)),
    case("CumSum", "columns", f(20000, 1000), scalar(0, np.int64)),
    case("CumSum", "short rows", index(2, 400000, 20), scalar(1, np.int64)),
    case("TopK", "vocabulary", f(32, 128256), ints(50)),
    case("TopK", "sort", f(64, 20000), ints(20000)),
    case("Transpose", "odd", h(256, 2048, 49), perm=[0, 2, 1]),
    case("Transpose", "boxes", f(32, 84, 8400), perm=[0, 2, 1]),
    case("Transpose", "to pixels", u8(16, 3, 1080, 1920), perm=[0, 2, 3, 1]),
    case("Transpose", "reversed", f(300, 300, 300), perm=[2, 1, 0]),
    case("DepthToSpace", "shuffle", h(4, 256, 160, 160), blocksize=2, mode="CRD"),
    case("Concat", "narrow", *[f(4000000, 1)] * 4, axis=1),
    case("Concat", "odd", h(64, 1, 400, 333), h(64, 3, 400, 333), axis=1),
    case("Slice", "odd", h(512, 50257), ints(1), ints(50000), ints(1)),
    case("Pad", "zeros", h(32, 64, 111, 111), ints(0, 0, 1, 1, 0, 0, 2, 2)),
    case("Tile", "rows", h(512, 1, 768), ints(2, 32, 1)),
    case("Expand", "columns", f(200000, 1), ints(200000, 101)),
    case("Trilu", "masks", h(8, 2001, 2001)),
    case("Gather", "columns", f(4096, 8192), index(8192, 4000), axis=1),
    case("GatherND", "rows", h(1000, 100, 256), index(100, 100000, 2)),
    case("ScatterND", "one row", f(4, 256), index(4, 50000, 1), f(50000, 256), reduction="add"),
    case("Resize", "photo", f(1, 3, 3000, 4000), None, None, ints(1, 3, 224, 224), mode="linear", antialias=1),
    case("Resize", "cubic", f(1, 3, 540, 960), None, floats(1, 1, 4, 4), mode="cubic"),
    case("Resize", "audio", h(1, 512, 4000), None, floats(1, 1, 10)),
    case("AveragePool", "2 x 2", h(32, 128, 112, 112), kernel_shape=[2, 2], strides=[2, 2]),
    case("AveragePool", "quarters", f(1, 64, 600, 600), kernel_shape=[300, 300], strides=[300, 300]),
    case("MaxPool", "13 x 13", h(16, 512, 20, 20), kernel_shape=[13, 13], pads=[6] * 4),
    case("MatMul", "long K", h(16, 1000000), h(1000000, 16)),
    case("MatMul", "many small", h(50000, 16, 16), h(50000, 16, 16)),
    case("MatMul", "odd", h(8, 1001, 777), h(8, 777, 1003)),
    case("MatMul", "narrow", h(500000, 64), weight(64, 4)),
    case("Attention", "heads of 160", *[h(2, 8, 1024, 160)] * 3),
    case("Attention", "few queries", h(1, 8, 4, 128), *[h(1, 8, 32768, 128)] * 2),
    case("GridSample", "flow", f(4, 64, 256, 256), f(4, 256, 256, 2)),
    case("GridSample", "deformable attention", f(16, 32, 100, 150), f(16, 20000, 4, 2)),
    case("RoiAlign", "boxes", f(1, 256, 200, 300), boxes(1000), index(1, 1000), output_height=7, output_width=7, sampling_ratio=2),
    case("DeformConv", "3 x 3", f(2, 256, 100, 150), w32(256, 256, 3, 3), f(2, 18, 100, 150), pads=[1] * 4),
    case("Col2Im", "3 x 3", f(8, 576, 126 * 126), ints(128, 128), ints(3, 3)),
    case("NonZero", "mask", mask(4096, 4096)),
    case("NonMaxSuppression", "classes", f(1, 8400, 4), f(1, 80, 8400), ints(100), floats(0.5), floats(2.5)),
    case("NonMaxSuppression", "proposals", f(1, 5000, 4), f(1, 1, 5000), ints(5000), floats(0.7)),
    case("Sin", "float64", Fed(torch.float64, (4096, 4096))),
    case("Attention", "windows", *[h(4096, 3, 49, 32)] * 3),
    *(recurrent(op, dtype, 200, 16, 256) for op in ("LSTM", "GRU") for dtype in (h, f)),
    recurrent("LSTM", f, 500, 1, 128),
    recurrent("LSTM", f, 200, 1, 256),
    recurrent("LSTM", f, 200, 1, 512),
    recurrent("LSTM", h, 100, 1, 1024),
    recurrent("LSTM", h, 100, 64, 1024),
    recurrent("LSTM", h, 100, 512, 256),
    case("STFT", "400 by 160", f(8, 480000, 1), scalar(160, np.int64), w32(400), onesided=1),
    case("STFT", "4096 by 1024", f(8, 480000, 1), scalar(1024, np.int64), w32(4096), onesided=1),
    case("DFT", "a prime", f(256, 4099, 2)),
    case("DFT", "long", f(4, 1 << 20, 2)),
    case("RandomNormalLike", "fp32", f(64, 512, 768)),
]
# fmt: on
