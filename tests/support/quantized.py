"""Random block-quantised weights, with their exact values worked out by numpy."""

from dataclasses import dataclass

import numpy as np


def pack(values, bits):
    """Pack the last axis into bytes, lowest bits first, padding each row to a whole byte."""
    per_byte = 8 // bits
    padded = np.pad(values, [(0, 0), (0, -values.shape[1] % per_byte)])
    fields = padded.reshape(len(values), -1, per_byte) << (bits * np.arange(per_byte))
    return fields.sum(axis=2).astype(np.uint8)


def shuffle(codes, bits, layout=1):
    """Codes [rows, columns] as ONNX Runtime packs them for sm_80 (layout 1) or sm_90, in bytes."""
    rows, columns = codes.shape
    word = 32 // bits
    # Of each 128 bits, word p has columns 2p and 2p + 1 of every eight, the even ones first.
    codes = codes.reshape(rows, -1, word // 2, 4, 2).transpose(0, 1, 3, 4, 2)
    if layout == 1:
        codes = codes.reshape(-1, 16 // bits, columns // 64, 64).transpose(0, 2, 1, 3)
    return pack(codes.reshape(rows, columns), bits)


@dataclass
class Quantized:
    data: np.ndarray  # uint8 [rows, blocks, bytes of a block]
    scales: np.ndarray  # [rows, blocks]
    zero_points: np.ndarray | None
    values: np.ndarray  # float64 [rows, columns]
    bits: int
    block_size: int

    def multiply(self, graph, activations, *extra_inputs, **attributes):
        rows, columns = self.values.shape
        sizes = {"N": rows, "K": columns, "bits": self.bits, "block_size": self.block_size}
        operands = (activations, self.data, self.scales, self.zero_points, *extra_inputs)
        return graph.node("MatMulNBits", *operands, **{**sizes, **attributes})

    def gather(self, graph, indices, **attributes):
        row_bytes = self.values.shape[1] * self.bits // 8
        table = self.data.reshape(len(self.data), -1)[:, :row_bytes]
        layout = {"bits": self.bits, "block_size": self.block_size, "quantize_axis": 1}
        operands = (table, indices, self.scales, self.zero_points)
        return graph.node("GatherBlockQuantized", *operands, **{**layout, **attributes})


def random_quantized(
    graph, rows, columns, bits=4, block_size=32, zero_points=None, *, layout=0, groups=None
):
    """`zero_points` is None, "packed" or "float". Scales take both signs, and padding is random.

    `layout` is MatMulNBits' weight_prepacked, and `groups` its g_idx.
    """
    blocks = -(-columns // block_size)
    levels = 1 << bits
    codes = graph.rng.integers(0, levels, (rows, blocks * block_size))
    scales = graph.random(rows, blocks, scale=1 / levels)
    if zero_points == "packed":
        zeros = graph.rng.integers(0, levels, (rows, blocks))
        stored_zeros = pack(zeros, bits)
    elif zero_points == "float":
        zeros = stored_zeros = graph.rng.uniform(0, levels, (rows, blocks)).astype(graph.dtype)
    else:
        zeros, stored_zeros = np.full((rows, blocks), levels // 2), None
    groups = np.arange(columns) // block_size if groups is None else groups
    values = (codes[:, :columns] - zeros[:, groups].astype(np.float64)) * scales[:, groups]
    data = (shuffle(codes, bits, layout) if layout else pack(codes, bits)).reshape(rows, blocks, -1)
    return Quantized(data, scales, stored_zeros, values, bits, block_size)
