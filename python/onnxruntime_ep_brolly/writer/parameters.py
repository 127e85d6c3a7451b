"""Turns a source's weights into initializers, and into the nodes that read them."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from .data_file import DataFile
from .graph import Graph
from .weights import Array, Format, Matrix, Weights


class Parameters:
    def __init__(self, graph: Graph, data: DataFile, weights: Weights, form: Format) -> None:
        self._graph = graph
        self._data = data
        self._weights = weights
        self._format = form
        self._stored: dict[str, list[str]] = {}

    def vector(self, name: str, dtype: str, parts: dict[str, int]) -> str:
        """Stores the source's vectors, given by name and size, end to end."""
        for part, size in parts.items():
            self._weights.check(part, (size,))
        slot = self._data.reserve(name, dtype, (sum(parts.values()),))

        def produce(rows: range) -> list[Array]:
            whole = np.concatenate([self._weights.vector(*part) for part in parts.items()])
            return [whole[rows.start : rows.stop]]

        self._data.fill([slot], produce, slot.shape[0])
        return name

    def _store_transposed(self, name: str, parts: Sequence[Matrix], rows: int) -> list[str]:
        slot = self._data.reserve(name, self._format.dtype, (parts[0].columns, rows))

        def produce(columns: range) -> list[Array]:
            return [np.hstack([self._weights.columns(part, columns) for part in parts])]

        self._data.fill([slot], produce, slot.shape[0])
        return [name]

    def _store_quantized(self, name: str, parts: Sequence[Matrix], rows: int) -> list[str]:
        form = self._format
        assert form.bits is not None
        blocks = form.blocks(parts[0].columns)
        block_bytes = form.block * form.bits // 8
        slots = [
            self._data.reserve(f"{name}_Q{form.bits}", "uint8", (rows, blocks, block_bytes)),
            self._data.reserve(f"{name}_scales", form.dtype, (rows, blocks)),
        ]
        if form.zero_points:
            shape = (rows, -(-blocks * form.bits // 8))
            slots.append(self._data.reserve(f"{name}_zero_points", "uint8", shape))

        def produce(part: Matrix, part_rows: range) -> list[Array]:
            arrays = self._weights.quantized_rows(part, part_rows, form)
            return [array for array in arrays if array is not None]

        first_row = 0
        for part in parts:
            self._data.fill(slots, functools.partial(produce, part), part.rows, first_row)
            first_row += part.rows
        return [slot.name for slot in slots]

    def _matrix(self, name: str, parts: Sequence[Matrix]) -> list[str]:
        """Stores the parts one below the other, once, and returns the inputs of their product."""
        if name not in self._stored:
            for part in parts:
                self._weights.check(part.name, (part.rows, part.columns))
            store = self._store_quantized if self._format.bits else self._store_transposed
            rows = sum(part.rows for part in parts)
            self._stored[name] = store(f"{name}.MatMul.weight", parts, rows)
        return self._stored[name]

    def product(self, x: str, name: str, parts: Sequence[Matrix]) -> str:
        form = self._format
        inputs = [x, *self._matrix(name, parts)]
        output = self._graph.new_name(name.rpartition(".")[2]) + "/output"
        if form.bits is None:
            self._graph.node("MatMul", inputs, [output])
            return output
        self._graph.node(
            "MatMulNBits",
            inputs,
            [output],
            K=parts[0].columns,
            N=sum(part.rows for part in parts),
            bits=form.bits,
            block_size=form.block,
            accuracy_level=form.accuracy_level,
        )
        return output

    def linear(self, x: str, name: str, widths: dict[str, int], columns: int, bias: bool) -> str:
        """One product for the source's layers, given by name and width, side by side."""
        parts = [Matrix(f"{part}.weight", rows, columns) for part, rows in widths.items()]
        y = self.product(x, name, parts)
        if not bias:
            return y
        biases = {f"{part}.bias": rows for part, rows in widths.items()}
        return self._graph.apply("Add", y, self.vector(f"{name}.bias", self._format.dtype, biases))

    def unquantized(self) -> "Parameters":
        """For routers and gates, which are small and feel every rounding."""
        form = dataclasses.replace(self._format, bits=None)
        return Parameters(self._graph, self._data, self._weights, form)

    def table(self, matrix: Matrix, shape: tuple[int, ...]) -> str:
        """Stores a matrix as it is, under a shape whose first axis is its rows."""
        self._weights.check(matrix.name, (matrix.rows, matrix.columns))
        slot = self._data.reserve(matrix.name, self._format.dtype, shape)
        self._data.fill([slot], lambda rows: [self._weights.rows(matrix, rows)], matrix.rows)
        return slot.name

    def lookup(self, ids: str, table: Matrix) -> str:
        return self._graph.apply("Gather", self.table(table, (table.rows, table.columns)), ids)

    def tied_lookup(self, ids: str, name: str, table: Matrix) -> str:
        """Looks rows up in the weight that `product` uses under the same name."""
        graph, form = self._graph, self._format
        weight, *scales_and_zeros = self._matrix(name, [table])
        if form.bits is None:
            return graph.apply("Gather", graph.apply("Transpose", weight, perm=[1, 0]), ids)
        shape = graph.constant([table.rows, table.columns * form.bits // 8])
        return graph.apply(
            "GatherBlockQuantized",
            graph.apply("Reshape", weight, shape),
            ids,
            *scales_and_zeros,
            bits=form.bits,
            block_size=form.block,
            gather_axis=0,
            quantize_axis=1,
        )

    def can_tie(self, table: Matrix) -> bool:
        """Rows that are padded to whole blocks would come out of the lookup too long."""
        return self._format.bits is None or table.columns % self._format.block == 0
