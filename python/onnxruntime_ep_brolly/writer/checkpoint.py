"""Weights from a folder of safetensors files, whole or in shards."""

from pathlib import Path
from typing import Any

import numpy as np

from ..config_files import read_json
from ..errors import BrollyError
from .weights import Array, Format, Matrix, Quantized, quantize

_FLOAT_TYPES = ("BF16", "F16", "F32")
_FLOAT16_MAX = 65504.0


def _shards(folder: Path) -> list[Path]:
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


class CheckpointWeights:
    def __init__(self, folder: Path) -> None:
        # Importing ml_dtypes teaches numpy, and through it safetensors, about bfloat16.
        import ml_dtypes  # noqa: F401
        import safetensors

        self._folder = folder
        self._files: dict[str, Any] = {}
        for path in _shards(folder):
            try:
                file: Any = safetensors.safe_open(path, framework="np")
            except (OSError, safetensors.SafetensorError) as error:
                raise BrollyError(f"cannot read {path} ({error}); download it again") from error
            self._files.update(dict.fromkeys(file.keys(), file))

    def check(self, name: str, shape: tuple[int, ...]) -> None:
        if name not in self._files:
            raise BrollyError(f"the safetensors files in {self._folder} lack {name}")
        tensor = self._files[name].get_slice(name)
        if tuple(tensor.get_shape()) != shape:
            raise BrollyError(
                f"{name} has shape {tensor.get_shape()}, but config.json implies {list(shape)}"
            )
        if tensor.get_dtype() not in _FLOAT_TYPES:
            raise BrollyError(f"{name} is {tensor.get_dtype()}, not {' or '.join(_FLOAT_TYPES)}")

    def _read(self, name: str, part: slice | tuple[slice, slice]) -> Array:
        values = np.asarray(self._files[name].get_slice(name)[part], np.float32)
        if not np.abs(values).max() <= _FLOAT16_MAX:
            raise BrollyError(f"{name} holds NaN or a value beyond {_FLOAT16_MAX:.0f}")
        return values

    def vector(self, name: str, size: int) -> Array:
        return self._read(name, slice(0, size))

    def rows(self, matrix: Matrix, rows: range) -> Array:
        return self._read(matrix.name, slice(rows.start, rows.stop))

    def columns(self, matrix: Matrix, columns: range) -> Array:
        return self._read(matrix.name, (slice(None), slice(columns.start, columns.stop))).T

    def quantized_rows(self, matrix: Matrix, rows: range, weight_format: Format) -> Quantized:
        return quantize(self.rows(matrix, rows), weight_format)
