"""Random weights, made from raw random bytes at about the speed at which a file takes them.

Every matrix has unit gain and every norm a weight near 1. So each layer adds about 1 to the
variance of the residual, and logits have a deviation of about 1, at any size.
"""

import functools
import math
import zlib

import numpy as np

from .weights import Array, Format, Matrix, Quantized, pack

# A random 16-bit number picks each value from a table, which is faster than any arithmetic in fp16.
_TABLE_SIZE = 1 << 16
_FP4_DEVIATION = 2.93


@functools.cache
def _normal_table(deviation: float) -> Array:
    half = np.random.default_rng(0).normal(0, deviation, _TABLE_SIZE // 2)
    return np.concatenate([half, -half]).astype(np.float16)


@functools.cache
def _scale_table(mean: float, signed: bool) -> Array:
    scales = np.linspace(0.5 * mean, 1.5 * mean, _TABLE_SIZE)
    if signed:
        scales[::2] *= -1
    return scales.astype(np.float16)


def _raw(bits: np.random.BitGenerator, shape: tuple[int, ...], dtype: type[np.generic]) -> Array:
    count = math.prod(shape)
    words: Array = np.asarray(bits.random_raw(-(-count * np.dtype(dtype).itemsize // 8)))
    return words.view(dtype)[:count].reshape(shape)


def _pick(bits: np.random.BitGenerator, table: Array, shape: tuple[int, ...]) -> Array:
    return table.take(_raw(bits, shape, np.uint16))


class RandomWeights:
    def __init__(self, seed: int) -> None:
        self._seed = seed

    def _bits(self, name: str, start: int) -> np.random.BitGenerator:
        return np.random.SFC64([self._seed, zlib.crc32(name.encode()), start])

    def check(self, name: str, shape: tuple[int, ...]) -> None:
        """Any tensor can be made."""

    def vector(self, name: str, size: int) -> Array:
        noise = _pick(self._bits(name, 0), _normal_table(0.1), (size,))
        return noise if name.endswith(".bias") else noise + 1

    def _normal(self, matrix: Matrix, part: range, width: int) -> Array:
        table = _normal_table(matrix.columns**-0.5)
        return _pick(self._bits(matrix.name, part.start), table, (len(part), width))

    def rows(self, matrix: Matrix, rows: range) -> Array:
        return self._normal(matrix, rows, matrix.columns)

    def columns(self, matrix: Matrix, columns: range) -> Array:
        return self._normal(matrix, columns, matrix.rows)

    def mxfp4_rows(self, matrix: Matrix, rows: range) -> Quantized:
        shape = (len(rows), matrix.columns // 32)
        packed = _raw(self._bits(matrix.name, rows.start), (*shape, 16), np.uint8)
        exponent = round(-math.log2(_FP4_DEVIATION * matrix.columns**0.5))
        return Quantized(packed, np.full(shape, 127 + exponent, np.uint8), None)

    def quantized_rows(self, matrix: Matrix, rows: range, weight_format: Format) -> Quantized:
        assert weight_format.bits is not None
        bits = self._bits(matrix.name, rows.start)
        shape = (len(rows), weight_format.blocks(matrix.columns))
        packed = _raw(bits, (*shape, weight_format.block * weight_format.bits // 8), np.uint8)
        levels = 1 << weight_format.bits
        level_deviation = levels / math.sqrt(12)
        # Uniform levels average half a step below the default zero. Signed scales cancel that, and
        # so do zero points spread evenly around their mean.
        mean_scale = matrix.columns**-0.5 / level_deviation
        scales = _pick(bits, _scale_table(mean_scale, not weight_format.zero_points), shape)
        if not weight_format.zero_points:
            return Quantized(packed, scales, None)
        zeros = (_raw(bits, shape, np.uint8) & 3) + (levels // 2 - 2)
        return Quantized(packed, scales, pack(zeros, weight_format.bits))
