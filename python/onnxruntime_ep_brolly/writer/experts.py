"""Writes the experts of a layer as one MoE or QMoE node."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from ml_dtypes import float8_e8m0fnu

from ..errors import BrollyError
from .architecture import Experts
from .data_file import DataFile, Slot
from .graph import Graph
from .weights import Array, Format, Matrix, Weights

_MXFP4_BLOCK = 32

# Gives some rows of a matrix, as an array for each slot.
_Read = Callable[[Matrix, range], Sequence[Array]]


class _Product(NamedTuple):
    """The first or the second product of all the experts."""

    name: str
    # The matrices of each expert. The rows of gate and up alternate in the node's weight.
    matrices: list[list[Matrix]]
    shape: tuple[int, int, int]


class _Inputs(NamedTuple):
    weight: str
    scales: str = ""
    zero_points: str = ""


def _alternate(parts: Sequence[Array]) -> Array:
    return np.stack(parts, axis=1).reshape(-1, *parts[0].shape[1:])


class ExpertsWriter:
    def __init__(self, graph: Graph, data: DataFile, weights: Weights, form: Format) -> None:
        self._graph = graph
        self._data = data
        self._weights = weights
        self._format = form

    def _product(
        self, prefix: str, parts: Sequence[str], count: int, rows: int, columns: int
    ) -> _Product:
        matrices = [
            [Matrix(f"{prefix}.{expert}.{part}_proj.weight", rows, columns) for part in parts]
            for expert in range(count)
        ]
        for of_expert in matrices:
            for matrix in of_expert:
                self._weights.check(matrix.name, (rows, columns))
        name = f"{prefix}.{'_'.join(parts)}_proj"
        return _Product(name, matrices, (count, len(parts) * rows, columns))

    def _fill(self, product: _Product, slots: Sequence[Slot], read: _Read) -> _Inputs:
        def produce(matrices: list[Matrix], rows: range) -> list[Array]:
            by_matrix = [read(matrix, rows) for matrix in matrices]
            return [_alternate(arrays) for arrays in zip(*by_matrix, strict=True)]

        height = product.matrices[0][0].rows
        flat = [slot.with_rows(len(product.matrices) * height) for slot in slots]
        for expert, matrices in enumerate(product.matrices):
            self._data.fill(flat, functools.partial(produce, matrices), height, expert * height)
        return _Inputs(*(slot.name for slot in slots))

    def _store_bias(self, product: _Product) -> str:
        def name_of(matrix: Matrix) -> str:
            return matrix.name.removesuffix("weight") + "bias"

        def read(matrix: Matrix, rows: range) -> list[Array]:
            return [self._weights.vector(name_of(matrix), matrix.rows)[rows.start : rows.stop]]

        for matrix in product.matrices[0]:
            self._weights.check(name_of(matrix), (matrix.rows,))
        slot = self._data.reserve(f"{product.name}.bias", self._format.dtype, product.shape[:2])
        return self._fill(product, [slot], read).weight

    def _store_floats(self, product: _Product) -> _Inputs:
        slot = self._data.reserve(f"{product.name}.weight", self._format.dtype, product.shape)
        return self._fill(product, [slot], lambda *part: [self._weights.rows(*part)])

    def _store_integers(self, product: _Product, form: Format) -> _Inputs:
        assert form.bits is not None
        count, rows, columns = product.shape
        blocks = form.blocks(columns)
        tensors = {
            "qweight": ("uint8", columns * form.bits // 8),
            "scales": (form.dtype, blocks),
            **({"zero_points": ("uint8", -(-blocks * form.bits // 8))} if form.zero_points else {}),
        }
        slots = [
            self._data.reserve(f"{product.name}.{kind}", dtype, (count, rows, width))
            for kind, (dtype, width) in tensors.items()
        ]

        def read(matrix: Matrix, part: range) -> list[Array]:
            return [a for a in self._weights.quantized_rows(matrix, part, form) if a is not None]

        return self._fill(product, slots, read)

    def _store_mxfp4(self, product: _Product) -> _Inputs:
        """A checkpoint pairs codes along K. QMoE wants them transposed, and paired along N."""
        count, rows, columns = product.shape
        shapes = (count, columns, rows // 2), (count, rows, columns // _MXFP4_BLOCK)
        slots = [
            self._data.reserve(f"{product.name}.qweight", "uint8", shapes[0]),
            self._data.reserve(f"{product.name}.scales", "float8_e8m0fnu", shapes[1]),
        ]

        def repack(matrices: list[Matrix]) -> tuple[Array, Array]:
            parts = [self._weights.mxfp4_rows(matrix, range(matrix.rows)) for matrix in matrices]
            codes = _alternate([part.packed for part in parts]).reshape(rows, -1)
            even, odd = codes[0::2].T, codes[1::2].T
            paired = _alternate([even & 0x0F | odd << 4, even >> 4 | odd & 0xF0])
            return paired, _alternate([part.scales for part in parts]).view(float8_e8m0fnu)

        def produce(experts: range) -> list[Array]:
            by_expert = [repack(product.matrices[expert]) for expert in experts]
            return [np.stack(arrays) for arrays in zip(*by_expert, strict=True)]

        self._data.fill(slots, produce, count)
        return _Inputs(*(slot.name for slot in slots))

    def _dividing_format(self, *widths: int) -> Format:
        """QMoE takes no partial blocks, so the experts may need smaller ones."""
        block = math.gcd(self._format.block, *widths)
        if block < 16:
            raise BrollyError(
                f"experts of {widths[0]} by {widths[1]} have no whole blocks of 16 to quantise; "
                "use --bits 16"
            )
        return dataclasses.replace(self._format, block=block)

    def mix(self, x: str, scores: str, prefix: str, experts: Experts, hidden_size: int) -> str:
        """`scores` are the router's logits, [tokens, experts]."""
        graph, count, width = self._graph, experts.count, experts.width
        products = [
            self._product(prefix, ("gate", "up"), count, width, hidden_size),
            self._product(prefix, ("down",), count, hidden_size, width),
        ]
        attributes: dict[str, Any] = {
            "k": experts.chosen,
            "normalize_routing_weights": int(experts.normalize),
            "activation_type": "swiglu",
            "swiglu_fusion": 1,
            "activation_alpha": float(experts.alpha),
            "activation_beta": float(experts.beta),
            "swiglu_limit": experts.limit and float(experts.limit),
        }
        biases = [self._store_bias(product) if experts.bias else "" for product in products]
        if experts.mxfp4:
            first, second = map(self._store_mxfp4, products)
            ones = graph.constant(np.ones(count), "float32")
            last = ["", "", "", "", ones, ones]
            attributes |= {"quant_type": "fp4", "expert_weight_bits": 4, "block_size": _MXFP4_BLOCK}
        elif self._format.bits:
            form = self._dividing_format(width, hidden_size)
            first, second = (self._store_integers(product, form) for product in products)
            last = [first.zero_points, second.zero_points]
            attributes |= {"expert_weight_bits": form.bits, "block_size": form.block}
            # The CUDA provider would otherwise take the weights for shuffled ones.
            attributes["weights_prepacked"] = 0
        else:
            first, second = map(self._store_floats, products)
            inputs = [first.weight, biases[0], second.weight, biases[1]]
            return graph.apply("MoE", x, scores, *inputs, **attributes)
        inputs = [first.weight, first.scales, biases[0], second.weight, second.scales, biases[1]]
        no_third_product = ["", "", ""]
        return graph.apply("QMoE", x, scores, *inputs, *no_third_product, *last, **attributes)
