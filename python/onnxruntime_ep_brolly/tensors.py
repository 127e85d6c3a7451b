"""A session's inputs and outputs as numpy arrays, bfloat16 among them, and their files."""

import ctypes
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from ml_dtypes import bfloat16
from numpy.typing import DTypeLike, NDArray

from .errors import BrollyError

Arrays = dict[str, NDArray[Any]]

# ONNX's name and number for each type.
_TYPES: list[tuple[str, int, np.dtype[Any]]] = [
    ("float", 1, np.dtype(np.float32)),
    ("double", 11, np.dtype(np.float64)),
    ("bfloat16", 16, np.dtype(bfloat16)),
    ("float16", 10, np.dtype(np.float16)),
    *((f"int{8 << n}", number, np.dtype(f"i{1 << n}")) for n, number in enumerate((3, 5, 6, 7))),
    *((f"uint{8 << n}", number, np.dtype(f"u{1 << n}")) for n, number in enumerate((2, 4, 12, 13))),
    ("bool", 9, np.dtype(bool)),
]
_DTYPES = {f"tensor({name})": dtype for name, _, dtype in _TYPES}
_NUMBERS = {dtype: number for _, number, dtype in _TYPES}


def onnx_type(dtype: DTypeLike) -> int:
    return _NUMBERS[np.dtype(dtype)]


def is_numeric(argument: Any) -> bool:
    return argument.type in _DTYPES


def dtype_of(argument: Any) -> np.dtype[Any]:
    """Of one of a session's inputs or outputs."""
    if not is_numeric(argument):
        raise BrollyError(f"'{argument.name}' is a {argument.type}, and not a tensor of numbers")
    return _DTYPES[argument.type]


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or dtype == bfloat16


def to_value(array: NDArray[Any]) -> Any:
    """An OrtValue over the memory of a contiguous array."""
    if array.dtype != bfloat16:
        return ort.OrtValue.ortvalue_from_numpy(array)
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(
        array.view(np.uint16), onnx_type(bfloat16)
    )


def to_array(value: Any) -> NDArray[Any]:
    """Of an OrtValue, which must be in host memory if it is bfloat16."""
    if value.data_type() != "tensor(bfloat16)":
        return np.asarray(value.numpy())
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return np.frombuffer(data, bfloat16).reshape(value.shape())


def to_values(feeds: Arrays) -> dict[str, Any]:
    return {name: to_value(np.require(a, requirements=["C", "A"])) for name, a in feeds.items()}


def run_session(session: Any, feeds: Arrays, names: list[str] | None = None) -> Arrays:
    """By default, all the outputs."""
    if names is None:
        names = list({output.name: dtype_of(output) for output in session.get_outputs()})
    results = zip(names, session.run_with_ort_values(names, to_values(feeds)), strict=True)
    return {name: to_array(value) for name, value in results}


def describe(arrays: Arrays) -> list[dict[str, Any]]:
    return [{"name": n, "type": a.dtype.name, "shape": list(a.shape)} for n, a in arrays.items()]


def load(path: Path) -> NDArray[Any] | Arrays:
    """The array of an .npy file, or those of an .npz file."""
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return loaded
            return {name: np.asarray(loaded[name]) for name in loaded.files}
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise BrollyError(f"{path} is not a whole .npy or .npz file of numbers") from error
    except OSError as error:
        raise BrollyError(f"cannot read {path}: {error.strerror or error}") from error


def save(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    """To an .npz file, or one array to an .npy file. Neither has bfloat16, so that is widened."""
    plain = {name: a.astype(np.float32) if a.dtype == bfloat16 else a for name, a in arrays.items()}
    if path.suffix.lower() == ".npy":
        (array,) = plain.values()
        with path.open("wb") as file:
            np.save(file, array)
        return
    # np.savez would take an output named "file" for its own parameter.
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in plain.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
