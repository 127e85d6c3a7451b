"""What a model's folder or repository holds, and what is amiss if that cannot be run."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from .errors import BrollyError

_MAX_DEPTH = 3
_MAX_FOLDERS = 2000
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_OTHER_FORMATS = {
    ".gguf": "GGUF",
    ".bin": "PyTorch's format",
    ".pt": "PyTorch's format",
    ".pth": "PyTorch's format",
}


def list_files(root: Path) -> list[str]:
    files = []
    for count, (folder, children, names) in enumerate(os.walk(root, followlinks=True)):
        if count == _MAX_FOLDERS:
            raise BrollyError(f"{root} holds over {_MAX_FOLDERS} folders; name the model's own")
        relative = Path(folder).relative_to(root)
        is_deepest = len(relative.parts) == _MAX_DEPTH
        children[:] = [] if is_deepest else [name for name in children if name[0] != "."]
        files += [(relative / name).as_posix() for name in names if name[0] != "."]
    return files


def check_downloaded(paths: Iterable[Path]) -> None:
    for path in paths:
        if path.is_symlink() and not path.exists():
            raise BrollyError(
                f"{path} is a link to {path.readlink()}, which is missing; "
                "copy a folder of links with `cp -rL`"
            )
        with path.open("rb") as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise BrollyError(f"{path} is only a Git LFS pointer; run `git lfs pull` there")


def checkpoint_folders(files: Sequence[str]) -> list[str]:
    """Those with a config.json and safetensors; the top one is "."."""
    folders = {PurePosixPath(file).parent for file in files if file.endswith(".safetensors")}
    return sorted(str(folder) for folder in folders if str(folder / "config.json") in files)


def no_model_error(name: str, files: Sequence[str]) -> BrollyError:
    if folders := checkpoint_folders(files):
        return BrollyError(
            f"{name} has models only in its folders; name one of: {', '.join(folders)}"
        )
    for file in files:
        if form := _OTHER_FORMATS.get(PurePosixPath(file).suffix.lower()):
            return BrollyError(
                f"{name} has only {file}, and brolly does not read {form}; "
                "get the model as safetensors or ONNX"
            )
    return BrollyError(f"{name} has no model: no .onnx file, and no config.json with .safetensors")
