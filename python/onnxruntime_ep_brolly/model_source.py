"""Turns what a user calls a model, a path or a hub name, into an ONNX file on this machine."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from . import hub
from .conversions import converted
from .device import Device
from .errors import BrollyError
from .model_folder import check_downloaded, checkpoint_folders, list_files, no_model_error
from .progress import note
from .room import check_room_to_write
from .writer import Format
from .writer.checkpoint import CheckpointWeights
from .writer.families import read_architecture

_CHAT_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "tokenizer.model",
    "generation_config.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/tool_use.jinja",
)
_CONFIG_FILES = (
    "config.json",
    "genai_config.json",
    "model.safetensors.index.json",
    "modules.json",
    "1_Pooling/config.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
)
# Words in the path of a variant, best first.
_GPU_WORDS = ("cuda", "gpu", "q4f16", "fp16", "q4")
_CPU_WORDS = ("cpu", "q4")
# Words in a path that tell variants of one graph apart, rather than different graphs.
_VARIANT_WORD = re.compile(
    r"(b?fp?|b?float|q?u?int|[qo]|bnb|opset|avx|arm)\d+(f16)?|onnx|model|quant(i[sz]ed)?|qdq|vnni"
    r"|optimi[sz]ed|opt|sim|half|cpu|gpu|cuda|dml|directml|webgpu|"
)

# Makes those files of a repository local, and returns its folder.
_Fetch = Callable[[Sequence[str]], Path]


def _words(path: str) -> list[str]:
    return re.split(r"[\W_]+", path.lower())


def _check_one_graph(name: str, files: Sequence[str], *, by_folder: bool) -> None:
    """`by_folder` is for the builder's files, where each variant has a folder of any name."""
    if by_folder:
        are_several = len({PurePosixPath(file).parent for file in files}) < len(files)
    else:
        graphs = {tuple(w for w in _words(f) if not _VARIANT_WORD.fullmatch(w)) for f in files}
        are_several = len(graphs) > 1
    if are_several:
        raise BrollyError(
            f"{name} has several graphs; pick one with --file: {', '.join(sorted(files))}"
        )


def _best_variant(variants: Sequence[str], for_gpu: bool) -> str:
    preferred = _GPU_WORDS if for_gpu else _CPU_WORDS

    def rank(path: str) -> tuple[list[bool], int, str]:
        words = _words(path)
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


def _choose(
    name: str, files: Sequence[str], fetch: _Fetch, form: Format, device: Device, any_graph: bool
) -> Path:
    """Prefers the genai builder's files, then a conversion into their layout, then other ONNX."""
    variants = [file for file in files if file.lower().endswith(".onnx")]
    built = [v for v in variants if str(PurePosixPath(v).with_name("genai_config.json")) in files]
    if built:
        if any_graph:
            _check_one_graph(name, built, by_folder=True)
        return _fetch_onnx(files, fetch, _best_variant(built, device.is_gpu))
    weights = [file for file in files if file.endswith(".safetensors") and "/" not in file]
    if weights and "config.json" in files:
        try:
            shape = read_architecture(fetch(["config.json"]) / "config.json")
        except BrollyError:
            if not variants:
                raise
        else:
            if "adapter_config.json" in files:
                raise BrollyError(
                    f"{name} has an adapter_config.json, and brolly does not apply adapters; "
                    "merge it into the weights with PEFT's merge_and_unload"
                )
            check_room_to_write(device, shape, form)
            # Some repositories hold the weights a second time, under another name.
            weights = [file for file in weights if file.startswith("model")] or weights
            checkpoint = fetch(weights + [f for f in files if f in _CHAT_FILES + _CONFIG_FILES])
            if form.may_widen and CheckpointWeights(checkpoint, shape).has_bfloat16:
                # A model that was trained in that range may overflow fp16.
                form = replace(form, dtype="float32" if device.lacks_bfloat16 else "bfloat16")
                check_room_to_write(device, shape, form)
            return converted(checkpoint, Path(name).absolute().name, form)
    if variants:
        if any_graph:
            _check_one_graph(name, variants, by_folder=False)
        return _fetch_onnx(files, fetch, _best_variant(variants, device.is_gpu))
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


def find_model(
    name: str,
    weight_format: Format,
    *,
    device: Device,
    file: str | None = None,
    any_graph: bool = False,
) -> Path:
    """`weight_format` applies if safetensors have to be converted; `file` picks an ONNX file.

    With `any_graph` nothing tells which of several graphs is meant, so having several is an error.
    """
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's own raises for an unknown user)
    if path.is_file():
        if path.suffix.lower() != ".onnx":
            raise BrollyError(f"{name} is not an .onnx file; name the model's folder")
        check_downloaded(p for p in path.parent.iterdir() if _is_part_of(path.name, p.name))
        return path
    files, fetch = _open_folder(path) if name and path.is_dir() else hub.open_repository(name)
    if file is None:
        return _choose(name, files, fetch, weight_format, device, any_graph)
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
