"""How weights are stored in a model, and what the writer asks of their source."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
from ml_dtypes import bfloat16
from numpy.typing import NDArray

from ..errors import BrollyError

Array = NDArray[Any]

EMBEDDING = "model.embed_tokens.weight"
HEAD = "lm_head.weight"


@dataclass(frozen=True)
class Format:
    # The type of activations, of the cache and of whatever is not quantised.
    dtype: str = "float16"
    # 4 or 8, or None to leave the matrices in `dtype`.
    bits: int | None = 4
    block: int = 32
    zero_points: bool = False
    # MatMulNBits' attribute. 4 lets a provider round activations to int8.
    accuracy_level: int = 0
    # Compute logits for the last token only.
    prune_head: bool = True
    # Nobody asked for float16, so a checkpoint that needs more range may have another type.
    may_widen: bool = field(default=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.dtype not in ("float16", "bfloat16", "float32"):
            raise BrollyError(f"dtype must be float16, bfloat16 or float32, not {self.dtype}")
        if self.bits not in (4, 8, None):
            raise BrollyError(f"weights are quantised to 4 or 8 bits, not {self.bits}")
        if not 16 <= self.block <= 65536 or self.block & (self.block - 1):
            raise BrollyError(f"the block must be a power of two, 16 to 65536, not {self.block}")

    @classmethod
    def usual(cls, bits: int, for_gpu: bool) -> "Format":
        """4 or 8 bits quantise, as genai's builder would for that device; 16 and 32 do not."""
        if bits in (16, 32):
            return cls(f"float{bits}", bits=None, may_widen=bits == 16)
        if for_gpu:
            return cls("float16", bits, may_widen=True)
        return cls("float32", bits, accuracy_level=4)

    def __str__(self) -> str:
        if self.bits is None:
            return self.dtype
        zero_points = "-zp" if self.zero_points else ""
        level = f"-level{self.accuracy_level}" if self.accuracy_level else ""
        return f"int{self.bits}-block{self.block}{zero_points}{level}-{self.dtype}"

    @property
    def dtype_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def bytes_per_weight(self) -> float:
        return self.bits / 8 + self.dtype_bytes / self.block if self.bits else self.dtype_bytes

    def blocks(self, columns: int) -> int:
        return -(-columns // self.block)


class Matrix(NamedTuple):
    """A checkpoint's weight, with a row for each output."""

    name: str
    rows: int
    columns: int


class Quantized(NamedTuple):
    """Rows in the layout of MatMulNBits."""

    packed: Array
    scales: Array
    zero_points: Array | None


class Weights(Protocol):
    """A source of weights, named as layouts.py says. Threads call it concurrently."""

    def check(self, name: str, shape: tuple[int, ...]) -> None:
        """Raises unless the source has this tensor. It precedes any reading or writing."""

    def vector(self, name: str, size: int) -> Array: ...

    def rows(self, matrix: Matrix, rows: range) -> Array: ...

    def columns(self, matrix: Matrix, columns: range) -> Array:
        """Those rows of the transposed matrix."""

    def quantized_rows(self, matrix: Matrix, rows: range, weight_format: Format) -> Quantized: ...

    def mxfp4_rows(self, matrix: Matrix, rows: range) -> Quantized:
        """Codes in pairs, [rows, blocks, 16], and each block's exponent plus 127."""


def pack(values: Array, bits: int) -> Array:
    """Packs along the last axis, lowest bits first, and pads that axis to a whole byte."""
    values = values.astype(np.uint8)
    if bits == 8:
        return values
    packed = values[..., 0::2].copy()
    packed[..., : values.shape[-1] // 2] |= values[..., 1::2] << 4
    return packed


def quantize(rows: Array, weight_format: Format) -> Quantized:
    """Rounds each block of each row to the nearest of its 2^bits levels."""
    bits, block = weight_format.bits, weight_format.block
    assert bits is not None
    top, middle = (1 << bits) - 1, 1 << (bits - 1)
    padded = np.pad(rows.astype(np.float32), ((0, 0), (0, -rows.shape[1] % block)))
    blocks = padded.reshape(len(rows), -1, block)
    low = np.minimum(blocks.min(axis=-1), 0)
    high = np.maximum(blocks.max(axis=-1), 0)
    if weight_format.zero_points:
        exact_scales = (high - low) / top
    else:
        # There is one more level below zero than above. The scale's sign gives it to the extreme.
        exact_scales = np.where(high > -low, high, low) / -middle
    # Scales are fp16 values in fp32 too, so that those two kinds of model have equal weights.
    scales = exact_scales.astype(bfloat16 if weight_format.dtype == "bfloat16" else np.float16)
    inverse = 1 / np.where(scales == 0, np.inf, scales).astype(np.float32)
    zeros = np.full_like(inverse, middle)
    if weight_format.zero_points:
        zeros = np.rint(-low * inverse).clip(0, top)
    levels = (np.rint(blocks * inverse[..., None]) + zeros[..., None]).clip(0, top)
    zero_points = pack(zeros, bits) if weight_format.zero_points else None
    return Quantized(pack(levels, bits), scales, zero_points)
