"""A model's external data file. It is laid out first, then filled by threads in bounded memory."""

import math
import os
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from ..errors import BrollyError
from ..progress import Progress
from .weights import Array

_PAGE_BYTES = 4096
_SMALL_ALIGNMENT = 64
_VALUES_PER_JOB = 1 << 21
_MAX_THREADS = 16


@dataclass(frozen=True)
class Slot:
    """The place of one tensor in the file."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    offset: int

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * np.dtype(self.dtype).itemsize

    @property
    def size(self) -> int:
        return self.shape[0] * self.row_bytes

    def with_rows(self, rows: int) -> "Slot":
        """The same bytes as a matrix."""
        return Slot(self.name, self.dtype, (rows, math.prod(self.shape) // rows), self.offset)


@dataclass(frozen=True)
class _Job:
    slots: Sequence[Slot]
    produce: Callable[[range], Sequence[Array]]
    rows: range
    first_row: int


class DataFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._slots: list[Slot] = []
        self._jobs: list[_Job] = []
        self._size = 0

    def reserve(self, name: str, dtype: str, shape: tuple[int, ...]) -> Slot:
        alignment = _PAGE_BYTES if math.prod(shape) >= _VALUES_PER_JOB else _SMALL_ALIGNMENT
        slot = Slot(name, dtype, shape, self._size + -self._size % alignment)
        self._slots.append(slot)
        self._size = slot.offset + slot.size
        return slot

    def fill(
        self,
        slots: Sequence[Slot],
        produce: Callable[[range], Sequence[Array]],
        rows: int,
        first_row: int = 0,
    ) -> None:
        """Has `write` store produce(part), an array for each slot, for each part of range(rows)."""
        step = max(1, _VALUES_PER_JOB // math.prod(slots[0].shape[1:]))
        for start in range(0, rows, step):
            part = range(start, min(start + step, rows))
            self._jobs.append(_Job(slots, produce, part, first_row))

    def initializers(self) -> list[onnx.TensorProto]:
        tensors = []
        for slot in self._slots:
            tensor = onnx.TensorProto(
                name=slot.name,
                dims=slot.shape,
                data_type=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(slot.dtype)),
                data_location=onnx.TensorProto.EXTERNAL,
            )
            place = {"location": self._path.name, "offset": slot.offset, "length": slot.size}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            tensors.append(tensor)
        return tensors

    def _run(self, job: _Job) -> int:
        written = 0
        with self._path.open("r+b") as file:
            for slot, values in zip(job.slots, job.produce(job.rows), strict=True):
                data = np.ascontiguousarray(values, slot.dtype)
                assert data.nbytes == len(job.rows) * slot.row_bytes, slot.name
                file.seek(slot.offset + (job.first_row + job.rows.start) * slot.row_bytes)
                written += file.write(data.reshape(-1).view(np.uint8).data)
        return written

    def write(self, progress: Progress | None) -> None:
        self._path.unlink(missing_ok=True)
        free = shutil.disk_usage(self._path.parent).free
        if self._size > free:
            raise BrollyError(
                f"the model needs {self._size / 1e9:.1f} GB in {self._path.parent}, "
                f"which has {free / 1e9:.1f} GB free"
            )
        with self._path.open("wb") as file:
            file.truncate(self._size)
        written, total = 0, sum(slot.size for slot in self._slots)
        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS))
        try:
            for size in pool.map(self._run, self._jobs):
                written += size
                if progress:
                    progress(written, total)
        finally:
            pool.shutdown(cancel_futures=True)
