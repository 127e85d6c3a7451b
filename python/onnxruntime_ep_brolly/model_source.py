"""Turns what a user calls a model, a path or a hub name, into an ONNX file on this machine."""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from . import hub
from .errors import BrollyError
from .model_facts import ORIGIN_FILE
from .model_folder import check_downloaded, checkpoint_folders, list_files, no_model_error
from .progress import byte_progress, note
from .writer import Format, convert
from .writer.architecture import read_architecture

# Raise this when the writer's output changes, so that older conversions are not used.
_CONVERSION_VERSION = 1
_CHAT_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "generation_config.json",
    "chat_template.jinja",
    "chat_template.json",
)
_CONFIG_FILES = ("config.json", "genai_config.json", "model.safetensors.index.json")
# Words in the path of a variant, best first.
_GPU_WORDS = ("cuda", "gpu", "q4f16", "fp16", "q4")
_CPU_WORDS = ("cpu", "q4")

# Makes those files of a repository local, and returns its folder.
_Fetch = Callable[[Sequence[str]], Path]


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "brolly"


def _best_variant(variants: Sequence[str], for_gpu: bool) -> str:
    preferred = _GPU_WORDS if for_gpu else _CPU_WORDS

    def rank(path: str) -> tuple[list[bool], int, str]:
        words = re.split(r"[^a-z0-9]+", path.lower())
        return [word not in words for word in (*preferred, "model")], len(path), path

    best = min(variants, key=rank)
    if len(variants) > 1:
        note(f"Using {best}, one of {len(variants)} ONNX files; --file picks another.")
    return best


def _is_part_of(model: str, name: str) -> bool:
    return bool(re.fullmatch(re.escape(model) + r"([._]data(_\d+)?)?", name))


def _fetch_onnx(files: Sequence[str], fetch: _Fetch, chosen: str) -> Path:
    folder = PurePosixPath(chosen).parent
    companions = {
        str(parent / name)
        for parent in (folder, folder.parent)
        for name in _CHAT_FILES + _CONFIG_FILES
    }
    return (
        fetch([name for name in files if name in companions or _is_part_of(chosen, name)]) / chosen
    )


def _converted(checkpoint: Path, label: str, weight_format: Format) -> Path:
    sources = [checkpoint / name for name in _CHAT_FILES + _CONFIG_FILES]
    sources = [path for path in sources + sorted(checkpoint.glob("*.safetensors")) if path.exists()]
    stamps = [
        (str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in sources
    ]
    digest = hashlib.sha256(ascii((_CONVERSION_VERSION, stamps)).encode()).hexdigest()[:12]
    short_label = re.sub(r"[^A-Za-z0-9.]+", "-", label)[-64:]
    target = cache_folder() / f"{short_label}-{weight_format}-{digest}"
    model = target / "model.onnx"
    if model.exists():
        return model
    target.parent.mkdir(parents=True, exist_ok=True)
    # A conversion appears whole or not at all, also if two processes make it at once.
    with tempfile.TemporaryDirectory(prefix="unfinished-", dir=target.parent) as scratch:
        staged = Path(scratch) / "model"
        with byte_progress(f"Converting to {weight_format}") as progress:
            convert(checkpoint, staged, weight_format, progress=progress)
        for path in sources:
            if path.name in _CHAT_FILES:
                shutil.copyfile(path, staged / path.name)
        (staged / ORIGIN_FILE).write_bytes(os.fsencode(checkpoint.absolute()))
        if not model.exists():
            shutil.rmtree(target, ignore_errors=True)
        try:
            staged.rename(target)
        except OSError:
            if not model.exists():
                raise
    return model


def _choose(
    name: str, files: Sequence[str], fetch: _Fetch, weight_format: Format, for_gpu: bool
) -> Path:
    """Prefers the genai builder's files, then a conversion into their layout, then other ONNX."""
    variants = [file for file in files if file.lower().endswith(".onnx")]
    built = [v for v in variants if str(PurePosixPath(v).with_name("genai_config.json")) in files]
    if built:
        return _fetch_onnx(files, fetch, _best_variant(built, for_gpu))
    weights = [file for file in files if file.endswith(".safetensors") and "/" not in file]
    if weights and "config.json" in files:
        try:
            read_architecture(fetch(["config.json"]) / "config.json")
        except BrollyError:
            if not variants:
                raise
        else:
            # Some repositories hold the weights a second time, under another name.
            weights = [file for file in weights if file.startswith("model")] or weights
            checkpoint = fetch(weights + [f for f in files if f in _CHAT_FILES + _CONFIG_FILES])
            return _converted(checkpoint, Path(name).absolute().name, weight_format)
    if variants:
        return _fetch_onnx(files, fetch, _best_variant(variants, for_gpu))
    raise no_model_error(name, files)


def _open_folder(folder: Path) -> tuple[list[str], _Fetch]:
    files = list_files(folder)
    # An unpacked archive, or a model's folder in the hub's cache, has the checkpoint further down.
    inner = checkpoint_folders(files)
    if len(inner) == 1 and inner != ["."] and not any(f.lower().endswith(".onnx") for f in files):
        return _open_folder(folder / inner[0])

    def fetch(wanted: Sequence[str]) -> Path:
        check_downloaded(folder / name for name in wanted)
        return folder

    return files, fetch


def find_model(name: str, weight_format: Format, *, for_gpu: bool, file: str | None = None) -> Path:
    """`weight_format` applies if safetensors have to be converted; `file` picks an ONNX variant."""
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's own raises for an unknown user)
    if path.is_file():
        if path.suffix.lower() != ".onnx":
            raise BrollyError(f"{name} is not an .onnx file; name the model's folder")
        check_downloaded(p for p in path.parent.iterdir() if _is_part_of(path.name, p.name))
        return path
    files, fetch = _open_folder(path) if name and path.is_dir() else hub.open_repository(name)
    if file is None:
        return _choose(name, files, fetch, weight_format, for_gpu)
    variants = sorted(found for found in files if found.lower().endswith(".onnx"))
    wanted = PurePosixPath(file.replace("\\", "/"))
    matches = [v for v in variants if v == str(wanted)] or [
        v for v in variants if v.endswith(f"/{wanted}")
    ]
    if len(matches) != 1:
        raise BrollyError(
            f"{name} has {'more than one' if matches else 'no'} {file}; "
            f"its ONNX files are: {', '.join(variants) or 'none'}"
        )
    return _fetch_onnx(files, fetch, matches[0])
