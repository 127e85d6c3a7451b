"""Weights from a folder of safetensors files, whole or in shards."""

from pathlib import Path
from typing import Any

import numpy as np

from ..config_files import read_json
from ..errors import BrollyError
from .architecture import Architecture
from .layouts import Place, aliases, locate
from .weights import EMBEDDING, HEAD, Array, Format, Matrix, Quantized, quantize

_FLOAT_TYPES = ("BF16", "F16", "F32", "F64")
_FLOAT16_MAX = 65504.0
# The largest code is 6, and 6 * 2^13 is the last such value within fp16.
_MXFP4_MAX_EXPONENT = 127 + 13
_COMPARED_ROWS = 1024


def weight_files(folder: Path) -> list[Path]:
    whole, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
    if whole.exists():
        return [whole]
    if not index.exists():
        return sorted(folder.glob("*.safetensors"))
    weight_map = read_json(index).get("weight_map")
    if not isinstance(weight_map, dict):
        raise BrollyError(f"{index} has no weight_map")
    present = {path.name for path in folder.iterdir() if path.is_file()}
    for name in weight_map.values():
        if not isinstance(name, str) or name not in present:
            raise BrollyError(f"{index} names {name!r:.200}, which is not a file in its folder")
    return [folder / name for name in sorted(set(weight_map.values()))]


def _exponents_of(codes: Place) -> Place:
    key = codes.key.removesuffix("_blocks") + "_scales"
    return codes._replace(key=key, stored_shape=codes.stored_shape[:-1])


class CheckpointWeights:
    def __init__(self, folder: Path, model: Architecture) -> None:
        # Importing ml_dtypes teaches numpy, and through it safetensors, about bfloat16.
        import ml_dtypes  # noqa: F401
        import safetensors

        self._folder = folder
        self._model = model
        self._tensors: dict[str, Any] = {}
        for path in weight_files(folder):
            try:
                file: Any = safetensors.safe_open(path, framework="np")
            except (OSError, safetensors.SafetensorError) as error:
                raise BrollyError(f"cannot read {path} ({error}); download it again") from error
            for key in file.keys():  # noqa: SIM118 (it is no dictionary)
                self._tensors[key] = (file, key)
                for alias in aliases(key):
                    self._tensors.setdefault(alias, (file, key))

    def _tensor(self, name: str) -> Any:
        file, key = self._tensors[name]
        return file.get_slice(key)

    @property
    def has_bfloat16(self) -> bool:
        return any(self._tensor(name).get_dtype() == "BF16" for name in self._tensors)

    def tie(self, shape: tuple[int, int]) -> bool:
        """Makes one table of the embedding and the head, unless both are stored and they differ."""
        if HEAD not in self._tensors:
            return True
        if self._tensors.setdefault(EMBEDDING, self._tensors[HEAD]) is self._tensors[HEAD]:
            return True
        for name in (EMBEDDING, HEAD):
            self.check(name, shape)
        embedding, head = (Matrix(name, *shape) for name in (EMBEDDING, HEAD))
        starts = range(0, shape[0], _COMPARED_ROWS)
        parts = (range(start, min(start + _COMPARED_ROWS, shape[0])) for start in starts)
        return all(np.array_equal(self.rows(embedding, p), self.rows(head, p)) for p in parts)

    def _locate(self, name: str, *shape: int) -> Place:
        return locate(self._model, self._tensors, name, shape)

    def _check_stored(self, place: Place, types: tuple[str, ...]) -> None:
        name, shape = place.key, place.stored_shape
        if name not in self._tensors:
            is_table = name in (EMBEDDING, HEAD)
            hint = "; if the head is the embedding, set tie_word_embeddings" if is_table else ""
            raise BrollyError(f"the safetensors files in {self._folder} lack {name}{hint}")
        tensor = self._tensor(name)
        if tuple(tensor.get_shape()) != shape:
            raise BrollyError(
                f"{name} has shape {tensor.get_shape()}, but config.json implies {list(shape)}"
            )
        if tensor.get_dtype() not in types:
            raise BrollyError(f"{name} is {tensor.get_dtype()}, not {' or '.join(types)}")

    def check(self, name: str, shape: tuple[int, ...]) -> None:
        place = self._locate(name, *shape)
        if place.key.endswith("_blocks"):
            self._check_stored(place, ("U8",))
            self._check_stored(_exponents_of(place), ("U8",))
        else:
            self._check_stored(place, _FLOAT_TYPES)

    def _read(self, place: Place, rows: range, *columns: slice) -> Array:
        """Reads no more of the tensor than the span of those rows."""
        part = slice(rows.start, rows.stop)
        picked = None if place.rows is None else place.rows[part]
        span = part if picked is None else slice(int(picked[0]), int(picked[-1]) + 1)
        index = (*(columns or [slice(None)]), span) if place.is_transposed else (span, *columns)
        if place.expert is None:
            values: Array = self._tensor(place.key)[index]
        else:
            values = self._tensor(place.key)[(slice(place.expert, place.expert + 1), *index)][0]
        values = values.T if place.is_transposed else values
        return values if picked is None else values[picked - span.start]

    def _floats(self, place: Place, rows: range, *columns: slice) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            values = np.ascontiguousarray(self._read(place, rows, *columns), np.float32)
        if not np.abs(values).max() <= _FLOAT16_MAX:
            raise BrollyError(f"{place.key} holds NaN or a value beyond {_FLOAT16_MAX:.0f}")
        return values + place.addend if place.addend else values

    def vector(self, name: str, size: int) -> Array:
        return self._floats(self._locate(name, size), range(size))

    def rows(self, matrix: Matrix, rows: range) -> Array:
        return self._floats(self._locate(*matrix), rows).reshape(len(rows), -1)

    def columns(self, matrix: Matrix, columns: range) -> Array:
        part = slice(columns.start, columns.stop)
        return self._floats(self._locate(*matrix), range(matrix.rows), part).T

    def quantized_rows(self, matrix: Matrix, rows: range, weight_format: Format) -> Quantized:
        return quantize(self.rows(matrix, rows), weight_format)

    def mxfp4_rows(self, matrix: Matrix, rows: range) -> Quantized:
        place = self._locate(*matrix)
        exponents = self._read(_exponents_of(place), rows)
        if exponents.max() > _MXFP4_MAX_EXPONENT:
            raise BrollyError(f"{place.key} holds NaN or a value beyond {_FLOAT16_MAX:.0f}")
        return Quantized(self._read(place, rows), exponents, None)
