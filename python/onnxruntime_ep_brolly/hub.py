"""Fetches files from the Hugging Face hub, or takes them from its cache when offline."""

import logging
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from .errors import BrollyError

_REPOSITORY_NAME = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)
_PAGE = re.compile(r"(?:https?://)?(?:huggingface|hf)\.co/([^/]+/[^/]+)(?:/|/tree/main/?)?")


def _explain(name: str, error: Exception) -> BrollyError:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if type(error).__name__ == "GatedRepoError":
        return BrollyError(
            f"{name} is gated: accept its terms on the hub, then run `hf auth login`"
        )
    if status in (401, 403, 404):
        return BrollyError(
            f"{name} is neither a folder nor a model on the Hugging Face hub; "
            "check the spelling, or run `hf auth login` if it is private"
        )
    if isinstance(error, OSError) and error.filename:
        return BrollyError(f"cannot store {name} in {error.filename}: {error.strerror}")
    cause = f"HTTP {status}" if status else type(error).__name__
    return BrollyError(
        f"cannot fetch {name} from the Hugging Face hub ({cause}); "
        "check the connection, or name a model folder"
    )


def repository_of(path: Path) -> Path | None:
    """The repository's folder in the hub's cache, if `path` is in one of its snapshots."""
    for folder in path.absolute().parents:
        if folder.name == "snapshots" and folder.parent.name.startswith("models--"):
            return folder.parent
    return None


def name_of(repository: Path) -> str:
    return repository.name.removeprefix("models--").replace("--", "/")


def _cached_snapshot(name: str) -> Path | None:
    from huggingface_hub.constants import HF_HUB_CACHE

    root = Path(HF_HUB_CACHE) / f"models--{name.replace('/', '--')}"
    try:
        snapshot = root / "snapshots" / (root / "refs" / "main").read_text(encoding="ascii").strip()
    except (OSError, ValueError):
        return None
    has_model = any(path.suffix in (".onnx", ".safetensors") for path in snapshot.rglob("*"))
    return snapshot if has_model else None


def open_repository(name: str) -> tuple[list[str], Callable[[Sequence[str]], Path]]:
    """The repository's files, and a function that fetches some and returns their folder."""
    if page := _PAGE.fullmatch(name):
        name = page[1]
    if not _REPOSITORY_NAME.fullmatch(name) or name.lower().endswith(".onnx"):
        raise BrollyError(
            f"there is no file or folder {name!r}, and a hub name looks like "
            "HuggingFaceTB/SmolLM2-135M-Instruct"
        )
    import huggingface_hub
    from huggingface_hub.constants import HF_HUB_ETAG_TIMEOUT
    from huggingface_hub.utils.tqdm import disable_progress_bars

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    if not sys.stderr.isatty():
        disable_progress_bars()

    # The hub's client lets through the exceptions of whichever HTTP library it is built on.
    try:
        info = huggingface_hub.model_info(name, timeout=HF_HUB_ETAG_TIMEOUT)
    except Exception as error:
        snapshot = _cached_snapshot(name)
        if snapshot is None:
            raise _explain(name, error) from error
        cached = [path for path in snapshot.rglob("*") if path.is_file()]
        return [path.relative_to(snapshot).as_posix() for path in cached], lambda _: snapshot

    def fetch(wanted: Sequence[str]) -> Path:
        try:
            paths = [Path(huggingface_hub.hf_hub_download(name, file)) for file in wanted]
        except Exception as error:
            raise _explain(name, error) from error
        return paths[0].parents[wanted[0].count("/")]

    return [file.rfilename for file in info.siblings or []], fetch
