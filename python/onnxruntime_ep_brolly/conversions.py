"""The cache of converted checkpoints, with one conversion for each checkpoint and format.

A conversion is named by what it is made from: the weights' contents and the architecture. It holds
no tokenizer or settings; those are read from the checkpoint, so editing them converts nothing.
"""

import contextlib
import dataclasses
import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .errors import BrollyError
from .hub import repository_of
from .model_facts import ORIGIN_FILE, read_origin
from .progress import byte_progress
from .writer import Format, convert
from .writer.checkpoint import weight_files
from .writer.families import read_architecture

# Raise this when the writer's output changes, so that older conversions are not used.
_VERSION = 2
# Holds the weights' stamp and their digest, which need not be computed while the stamp is the same.
_STAMP_FILE = "weights_stamp.txt"
_UNFINISHED = "unfinished-"
_CHUNK_BYTES = 16 << 20
_SAMPLES = 64
_SAMPLE_BYTES = 1024


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "brolly"


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def _hash_range(path: Path, start: int, count: int) -> str:
    with path.open("rb") as file:
        file.seek(start)
        return hashlib.sha256(file.read(count)).hexdigest()


def _stamp(files: Sequence[Path]) -> str:
    """Changes when a file is written, even if its size and date are put back."""
    marks = []
    for path in files:
        status = path.stat()
        # Windows and FAT give no time of the last change, so samples of the contents count too.
        starts = (status.st_size * index // _SAMPLES for index in range(_SAMPLES))
        samples = [_hash_range(path, start, _SAMPLE_BYTES) for start in starts]
        marks.append(
            (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino, samples)
        )
    return _digest(marks)


def _hash_contents(files: Sequence[Path]) -> str:
    chunks = [(path, at) for path in files for at in range(0, path.stat().st_size, _CHUNK_BYTES)]
    hashes = []
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 16))
    try:
        with byte_progress("Reading the weights") as progress:
            for result in pool.map(
                lambda chunk: _hash_range(chunk[0], chunk[1], _CHUNK_BYTES), chunks
            ):
                hashes.append(result)
                if progress:
                    progress(len(hashes) * _CHUNK_BYTES, len(chunks) * _CHUNK_BYTES)
    finally:
        pool.shutdown(cancel_futures=True)
    return _digest(hashes)


def source_of(checkpoint: Path) -> Path:
    """What stays the same when a checkpoint is updated: its folder, or its hub repository's."""
    folder = checkpoint.resolve()
    repository = repository_of(folder)
    return repository.joinpath(*folder.relative_to(repository).parts[2:]) if repository else folder


def list_conversions() -> dict[Path, Path]:
    """Each conversion's folder, and its checkpoint's."""
    origins = {folder: read_origin(folder) for folder in sorted(cache_folder().glob("*"))}
    return {f: o for f, o in origins.items() if o and not f.name.startswith(_UNFINISHED)}


def format_of(folder: Path) -> str:
    """The weight format in a conversion's name."""
    found = re.search(r"-((?:int\d-block\d+(?:-zp)?(?:-level\d)?-)?b?float\d+)-\w+$", folder.name)
    return found[1] if found else "unknown"


def remove_conversion(folder: Path) -> None:
    # Without its model a folder is not used, and with its origin it is still found to be removed.
    for path in sorted(
        folder.iterdir(), key=lambda p: (p.name == ORIGIN_FILE, p.suffix != ".onnx")
    ):
        path.unlink(missing_ok=True)
    folder.rmdir()


@contextlib.contextmanager
def _holding(scratch: Path) -> Iterator[None]:
    """Locks a folder against other processes and then removes it. TimeoutError if it is held."""
    from filelock import FileLock

    lock = scratch.with_suffix(".lock")
    try:
        with FileLock(lock, timeout=0):
            try:
                yield
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    finally:
        if not scratch.exists():
            with contextlib.suppress(OSError):
                lock.unlink()


def remove_abandoned() -> None:
    """Removes what killed conversions have left. Their locks ended with their processes."""
    for scratch in cache_folder().glob(f"{_UNFINISHED}*"):
        if scratch.is_dir():
            with contextlib.suppress(OSError), _holding(scratch):
                pass


def _recorded_digest(folders: Sequence[Path], stamp: str) -> str | None:
    for folder in folders:
        with contextlib.suppress(OSError, ValueError):
            recorded, digest = (folder / _STAMP_FILE).read_text(encoding="ascii").split()
            if recorded == stamp:
                return digest
    return None


def _update(path: Path, data: bytes) -> None:
    """Readers see the old contents or the new. What is up to date is not written."""
    if not path.exists() or path.read_bytes() != data:
        draft = path.with_name(secrets.token_hex(8))
        draft.write_bytes(data)
        draft.replace(path)


def converted(checkpoint: Path, label: str, weight_format: Format) -> Path:
    """The path of the checkpoint's ONNX model, which is written if the cache lacks it."""
    remove_abandoned()
    shape = dataclasses.replace(read_architecture(checkpoint / "config.json"), end_tokens=())
    files, source = weight_files(checkpoint), source_of(checkpoint)
    earlier = [
        folder for folder, origin in list_conversions().items() if source_of(origin) == source
    ]
    stamp = _stamp(files)
    weights = _recorded_digest(earlier, stamp) or _hash_contents(files)
    short_label = re.sub(r"[^A-Za-z0-9.]+", "_", label)[-64:]
    digest = _digest(_VERSION, str(source), shape, weight_format, weights)[:12]
    target = cache_folder() / f"{short_label}-{weight_format}-{digest}"
    model = target / "model.onnx"

    def record(folder: Path) -> None:
        _update(folder / ORIGIN_FILE, os.fsencode(checkpoint.resolve()))
        _update(folder / _STAMP_FILE, f"{stamp} {weights}\n".encode())

    if not model.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        # A conversion appears whole or not at all, also if two processes make it at once.
        scratch = target.with_name(_UNFINISHED + secrets.token_hex(8))
        with _holding(scratch), byte_progress(f"Converting to {weight_format}") as progress:
            convert(checkpoint, scratch, weight_format, architecture=shape, progress=progress)
            if _stamp(files) != stamp and _hash_contents(files) != weights:
                raise BrollyError(f"the weights in {checkpoint} changed while being converted")
            record(scratch)
            if not model.exists():
                shutil.rmtree(target, ignore_errors=True)
            try:
                scratch.rename(target)
            except OSError:
                if not model.exists():
                    raise
    record(target)
    for folder in earlier:
        if folder != target and format_of(folder) == str(weight_format):
            # On Windows a conversion that is in use stays until a later run.
            with contextlib.suppress(OSError):
                remove_conversion(folder)
    return model
